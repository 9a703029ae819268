"""Undo label switching in the draws of a mixture, whichever sampler made them.

Every method returns ``permutations``, an integer array of shape (draws, K) in which
``permutations[d, j]`` is the old component that becomes component ``j`` in draw ``d``.
Apply it to each of a component's variables with `permute`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from pymix_stan.data import arrays

__all__ = ["assign", "ecr", "order", "permute", "pivot", "stephens"]

_Floats = NDArray[np.float64]
_Ints = NDArray[np.intp]
# Turns a template (K, F) into the slope (K, F) and offset (K,) of the cost of taking each label.
_Pricing = Callable[[_Floats], tuple[_Floats, _Floats]]

_STARTS = 8
_TRIAL_DRAWS = 256  # starts are compared on this many draws
_FINALISTS = 3  # distinct optima of that trial that go on to all the draws
_BLOCK_COSTS = 2**22  # entries of the (draws, K, K) costs held at once
_MEMBERSHIP_FLOOR = 1e-6  # so that a membership of zero cannot veto a label


def assign(cost: ArrayLike, groups: ArrayLike | None = None) -> _Ints:
    """Find the cheapest permutation of each draw.

    Parameters
    ----------
    cost : array_like, shape (draws, K, K)
        ``cost[d, j, k]`` is the finite cost of old component ``k`` becoming ``j`` in draw ``d``.
    groups : array_like, shape (K,), optional
        A label for each component. Only components of one group are exchanged.

    Returns
    -------
    ndarray of int, shape (draws, K)

    Examples
    --------
    >>> assign([[[5, 1], [1, 5]], [[1, 2], [3, 9]], [[0, 1], [1, 0]]]).tolist()
    [[1, 0], [1, 0], [0, 1]]
    """
    cost = _finite(cost, "cost", ("draws", "K", "K"))
    if cost.shape[1] != cost.shape[2]:
        raise ValueError(f"cost must have shape (draws, K, K), not {cost.shape}.")
    return _assign(cost, _members(groups, cost.shape[1]))


def order(values: ArrayLike, *, groups: ArrayLike | None = None) -> _Ints:
    """Sort the components of each draw by one quantity, smallest first.

    This suits only a quantity whose posterior does not overlap between components.

    Parameters
    ----------
    values : array_like, shape (draws, K)
        A parameter or the weights. Negate them to put the largest first.
    groups : array_like, shape (K,), optional
        A label for each component. Only components of one group are exchanged.

    Returns
    -------
    ndarray of int, shape (draws, K)

    Examples
    --------
    >>> order([[3.0, 1.0, 2.0]]).tolist()
    [[1, 2, 0]]
    """
    values = _finite(values, "values", ("draws", "K"))
    permutations = np.empty(values.shape, dtype=np.intp)
    for group in _members(groups, values.shape[1]):
        permutations[:, group] = group[np.argsort(values[:, group], axis=1, kind="stable")]
    return permutations


def pivot(
    parameters: ArrayLike, reference: ArrayLike | None = None, *, groups: ArrayLike | None = None
) -> _Ints:
    """Bring each draw's parameters closest to a reference, in squared distance.

    Each parameter is measured by how far its sorted values vary between draws, so its units do
    not matter, and one that sets the components apart outweighs one that is only noise.

    Parameters
    ----------
    parameters : array_like, shape (draws, K, P)
    reference : array_like, shape (K, P), optional
        Such as the posterior mode. By default, the mean of the relabelled draws.
    groups : array_like, shape (K,), optional
        A label for each component. Only components of one group are exchanged.

    Returns
    -------
    ndarray of int, shape (draws, K)

    Examples
    --------
    >>> pivot([[[0.1, 1], [0, 5]], [[0.1, 5], [0, 1]]], reference=[[0, 1], [0, 5]]).tolist()
    [[0, 1], [1, 0]]
    """
    parameters = _finite(parameters, "parameters", ("draws", "K", "P"))
    _, k, width = parameters.shape
    members = _members(groups, k)
    centre, scale = np.empty((2, k, width))
    for group in members:
        centre[group] = parameters[:, group].mean(axis=(0, 1))
        # Sorted values do not depend on the labels. Less the first draw, a constant is exactly 0.
        ranked = np.sort(parameters[:, group], axis=1)
        scale[group] = np.sqrt((ranked - ranked[0]).var(axis=0).mean(axis=0))
    scale[scale == 0] = 1
    features = ((parameters - centre) / scale).reshape(-1, width)

    def price(template: _Floats) -> tuple[_Floats, _Floats]:
        return -2 * template, (template**2).sum(axis=1)

    if reference is None:
        return _align(features, k, price, members)
    reference = _finite(reference, "reference", ("K", "P"))
    if reference.shape != (k, width):
        raise ValueError(f"reference must have one draw's shape {k, width}, not {reference.shape}.")
    return _match(features, *price((reference - centre) / scale), members)


def stephens(
    memberships: ArrayLike, *, counts: ArrayLike | None = None, groups: ArrayLike | None = None
) -> _Ints:
    """Minimise the Kullback-Leibler divergence of each draw's memberships from their mean.

    This is Stephens' method, run from several starts. It tells components apart by the rows
    they explain, so it works when their means coincide.

    Parameters
    ----------
    memberships : array_like, shape (draws, rows, K)
        The probability that each row belongs to each component, in each draw.
    counts : array_like, shape (rows,), optional
        Non-negative weights, for rows that stand for several.
    groups : array_like, shape (K,), optional
        A label for each component. Only components of one group are exchanged.

    Returns
    -------
    ndarray of int, shape (draws, K)

    Examples
    --------
    >>> draw = np.array([[0.9, 0.1], [0.2, 0.8]])
    >>> stephens([draw, draw[:, ::-1], draw]).tolist()
    [[0, 1], [1, 0], [0, 1]]
    """
    memberships = _finite(memberships, "memberships", ("draws", "rows", "K"))
    _, rows, k = memberships.shape
    if memberships.min() < 0 or memberships.max() > 1 + _MEMBERSHIP_FLOOR:
        raise ValueError("memberships must lie in [0, 1]: pass probabilities, not their logs.")
    shares = _shares(counts, rows)

    def price(template: _Floats) -> tuple[_Floats, _Floats]:
        return -shares * np.log(template + _MEMBERSHIP_FLOOR), np.zeros(k)

    return _align(memberships.transpose(0, 2, 1).reshape(-1, rows), k, price, _members(groups, k))


def ecr(
    allocations: ArrayLike,
    reference: ArrayLike | None = None,
    *,
    k: int | None = None,
    counts: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> _Ints:
    """Make each draw's allocations agree with a reference on as many rows as possible.

    This is Papastamoulis and Iliopoulos's method of equivalence class representatives.

    Parameters
    ----------
    allocations : array_like of int, shape (draws, rows)
        The component of each row in each draw, from 0.
    reference : array_like of int, shape (rows,), optional
        By default, each row's most frequent component in the relabelled draws.
    k : int, optional
        The number of components. By default the length of `groups`, or else one more than
        the largest label, which is too few if the last component is never occupied.
    counts : array_like, shape (rows,), optional
        Non-negative weights, for rows that stand for several.
    groups : array_like, shape (K,), optional
        A label for each component. Only components of one group are exchanged.

    Returns
    -------
    ndarray of int, shape (draws, K)

    Examples
    --------
    >>> ecr([[0, 0, 1, 1], [1, 1, 1, 0]], reference=[0, 0, 1, 1]).tolist()
    [[0, 1], [1, 0]]
    """
    allocations = _labels(allocations, "allocations", ("draws", "rows"))
    draws, rows = allocations.shape
    needed = int(allocations.max()) + 1
    if reference is not None:
        reference = _labels(reference, "reference", ("rows",))
        if len(reference) != rows:
            raise ValueError(f"reference needs one label per row: {rows}, not {len(reference)}.")
        needed = max(needed, int(reference.max()) + 1)
    if k is None:
        k = needed if groups is None else np.size(groups)
    if k < needed:
        raise ValueError(f"Label {needed - 1} is too large for {k} components: count from 0.")
    members, shares = _members(groups, k), _shares(counts, rows)
    holders = (allocations + k * np.arange(draws)[:, None]).ravel()
    features = scipy.sparse.csr_array(
        (np.ones(draws * rows), (holders, np.tile(np.arange(rows), draws))), (draws * k, rows)
    )

    def price(template: _Floats) -> tuple[_Floats, _Floats]:
        return -shares * (template.argmax(axis=0) == np.arange(k)[:, None]), np.zeros(k)

    if reference is None:
        return _align(features, k, price, members)
    return _match(features, *price(np.eye(k)[:, reference]), members)


def permute(values: ArrayLike, permutations: ArrayLike) -> NDArray[Any]:
    """Reorder the components of each draw.

    Parameters
    ----------
    values : array_like, shape (draws, K, ...)
    permutations : array_like of int, shape (draws, K)

    Returns
    -------
    ndarray
        A copy of `values` in the new order.

    Notes
    -----
    Allocations hold labels, so they take the inverse:
    ``np.take_along_axis(np.argsort(permutations), allocations, axis=1)``.

    Examples
    --------
    >>> permute([[30, 10, 20]], [[1, 2, 0]]).tolist()
    [[10, 20, 30]]
    """
    values = np.asarray(values)
    permutations = _labels(permutations, "permutations", ("draws", "K"))
    if values.shape[:2] != permutations.shape:
        raise ValueError(
            f"values has shape {values.shape} and permutations {permutations.shape}: "
            "move draws and components to the first two axes."
        )
    if (np.sort(permutations) != np.arange(permutations.shape[1])).any():
        raise ValueError("Each row of permutations must hold each of 0..K-1 once.")
    return values[np.arange(len(values))[:, None], permutations]


def _assign(cost: _Floats, members: list[_Ints]) -> _Ints:
    permutations = np.empty(cost.shape[:2], dtype=np.intp)
    for group in members:
        block = cost if len(members) == 1 else cost[:, group[:, None], group]
        # Where the old components all prefer different labels, that is already the optimum.
        preferred = block.argmin(axis=1)
        chosen = np.full(preferred.shape, -1)
        chosen[np.arange(len(cost))[:, None], preferred] = np.arange(len(group))
        collided = np.flatnonzero((chosen < 0).any(axis=1))
        if collided.size:
            chosen[collided] = [
                scipy.optimize.linear_sum_assignment(draw)[1] for draw in block[collided]
            ]
        permutations[:, group] = group[chosen]
    return permutations


def _match(features: Any, slope: _Floats, offset: _Floats, members: list[_Ints]) -> _Ints:
    """Label every draw at fixed prices. `features` is (draws * K, F), dense or sparse."""
    k = len(slope)
    step = k * max(1, _BLOCK_COSTS // k**2)
    costs = (features[i : i + step] @ slope.T + offset for i in range(0, features.shape[0], step))
    return np.concatenate([_assign(c.reshape(-1, k, k).swapaxes(1, 2), members) for c in costs])


def _settle(
    features: Any, template: _Floats, price: _Pricing, members: list[_Ints]
) -> tuple[float, _Floats, _Ints]:
    """Match the draws to the template and average them, in turn, until the loss stops falling."""
    k, previous = len(template), np.inf
    slope, offset = price(template)
    while True:
        permutations = _match(features, slope, offset, members)
        destinations = np.zeros((k, permutations.size))
        destinations[np.arange(k), permutations + np.arange(0, permutations.size, k)[:, None]] = 1
        template = destinations @ features / len(permutations)
        slope, offset = price(template)
        loss = float(np.vdot(slope, template) + offset.sum())
        if loss >= previous - 1e-10:
            return loss, template, permutations
        previous = loss


def _align(features: Any, k: int, price: _Pricing, members: list[_Ints]) -> _Ints:
    """Label the draws to suit their own mean."""
    draws = features.shape[0] // k
    picked = np.linspace(0, draws - 1, min(draws, _TRIAL_DRAWS)).astype(np.intp)
    trial = features[(k * picked[:, None] + np.arange(k)).ravel()]
    # Start from single draws: the mean of swapped chains is a fixed point that separates nothing.
    firsts = k * np.linspace(0, len(picked) - 1, min(draws, _STARTS)).astype(np.intp)
    fits = [_settle(trial, np.eye(k) @ trial[i : i + k], price, members) for i in firsts]
    optima = {round(loss, 8): template for loss, template, _ in fits}
    fits = [_settle(features, optima[loss], price, members) for loss in sorted(optima)[:_FINALISTS]]
    permutations = min(fits, key=lambda fit: fit[0])[2]
    # The loss ignores a swap made in every draw, so keep as many of the given labels as possible.
    kept = np.bincount((k * permutations + np.arange(k)).ravel(), minlength=k * k)
    return permutations[:, _assign(-kept.reshape(1, k, k).astype(float), members)[0]]


def _finite(values: ArrayLike, name: str, axes: tuple[str, ...]) -> _Floats:
    return arrays.checked(values, name, axes).astype(np.float64, copy=False)


def _labels(values: ArrayLike, name: str, axes: tuple[str, ...]) -> _Ints:
    array = _finite(values, name, axes)
    if array.min() < 0 or (array != np.floor(array)).any():
        raise ValueError(f"{name} must hold whole numbers that count components from 0.")
    return array.astype(np.intp)


def _shares(counts: ArrayLike | None, rows: int) -> _Floats:
    counts = np.ones(rows) if counts is None else _finite(counts, "counts", ("rows",))
    if len(counts) != rows or counts.min() < 0 or counts.max() == 0:
        raise ValueError(f"counts must be {rows} non-negative numbers, one per row, not all 0.")
    return counts / counts.sum()


def _members(groups: ArrayLike | None, k: int) -> list[_Ints]:
    """List the components of each group."""
    groups = np.zeros(k) if groups is None else np.asarray(groups)
    if groups.shape != (k,):
        raise ValueError(f"groups needs one label per component: shape ({k},), not {groups.shape}.")
    codes = np.unique(groups, return_inverse=True)[1]
    return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
