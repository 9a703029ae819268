"""Undo label switching in a finite mixture's draws."""

import numpy as np

from pymix_stan import relabel
from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import UNKNOWN, Rows
from pymix_stan.kernels import Components
from pymix_stan.posterior import predict
from pymix_stan.posterior.problem import Posterior

_FEW_ROWS = 48
_FEW_DRAWS = 20


def groups(posterior: Posterior) -> np.ndarray:
    """A number for each component; those with equal numbers may be exchanged."""
    problem, k = posterior.problem, posterior.draws.k
    numbers = problem.components.groups(k)
    if len(problem.components.kernels) > 1 and not problem.weights.exchangeable:
        return np.arange(k)
    if (label := problem.rows.unit_label) is not None:
        known = np.unique(label[label != UNKNOWN])
        numbers[known] = k + known
    return numbers


def position(components: Components, draws: Draws) -> np.ndarray:
    """What components are numbered by: their location or, if they share it, what they do not."""
    location = components.location(draws.parameters)
    if draws.k == 1 or _differ(location):
        return location
    candidates = np.dstack([location, _features(components, draws)])
    return candidates[..., _differ(candidates).argmax()]


def _features(components: Components, draws: Draws) -> np.ndarray:
    """The kernel's reported parameters, shaped (draw, component, parameter)."""
    named = components.variables(draws.parameters).values()
    own = [x.reshape(len(draws), draws.k, -1) for x, coords, _ in named if "component" in coords]
    return np.nan_to_num(np.dstack([np.empty((len(draws), draws.k, 0)), *own]))


def _differ(features: np.ndarray) -> np.ndarray:
    """Whether each feature differs between components by more than rounding error."""
    return np.any(np.ptp(features, axis=1) > 1e-14 * np.abs(features).max(axis=1), axis=0)


def _only_difference(posterior: Posterior, alike: np.ndarray) -> np.ndarray | None:
    """The one parameter in which exchangeable components differ, if there is only one."""
    components, draws = posterior.problem.components, posterior.draws
    some = _features(components, draws.thinned(_FEW_DRAWS))
    differs = np.array([_differ(some[:, alike == group]) for group in alike])
    if differs.sum(axis=1).max() > 1:
        return None
    return np.sum(_features(components, draws) * differs, axis=2)


def permutations(posterior: Posterior, method: str | None = None) -> np.ndarray:
    """For each draw, the old number of each new component.

    By default components that differ in one parameter are sorted by it, and others are matched by
    Stephens' method.
    """
    draws, components = posterior.draws, posterior.problem.components
    alike = groups(posterior)
    location = position(components, draws)
    flat = {name: x.reshape(len(x), draws.k, -1) for name, x in draws.parameters.items()}
    keys = {"order": location, "weight": draws.log_weight}
    keys |= {name: values[..., 0] for name, values in flat.items()}
    if method not in (*keys, "stephens", "ecr", "pivot", None):
        raise ValueError(
            f"There is no relabelling method {method!r}. Use 'stephens', 'ecr' or 'pivot', "
            f"or order by one of {list(keys)} ('order' is the location)."
        )
    if len(set(alike)) == draws.k:
        return np.tile(np.arange(draws.k), (len(draws), 1))
    if method in keys:
        return relabel.order(np.nan_to_num(keys[method]), groups=alike)
    if method is None and (key := _only_difference(posterior, alike)) is not None:
        found = relabel.order(key, groups=alike)
    elif method == "pivot":
        features = np.concatenate([draws.weight[..., None], *flat.values()], axis=-1)
        found = relabel.pivot(np.nan_to_num(features), groups=alike)
    else:
        rows = _probes(posterior)
        shares = np.nan_to_num(predict.shares(posterior, rows), copy=False)
        # The square root lets a rare cluster's rows count.
        counts = np.sqrt(rows.unit_count)
        if method != "ecr":
            found = relabel.stephens(shares.transpose(0, 2, 1), counts=counts, groups=alike)
        else:
            allocations = predict.choose(np.random.default_rng(0), shares + 1e-300)
            found = relabel.ecr(allocations, k=draws.k, counts=counts, groups=alike)
    typical = relabel.permute(location, found).mean(axis=0, keepdims=True)
    return found[:, relabel.order(typical, groups=alike)[0]]


def _probes(posterior: Posterior) -> Rows:
    sketch = posterior.problem.sketch
    n = min(sketch.n_units, max(_FEW_ROWS, 4 * posterior.draws.k))
    return sketch.take_units(np.unique(np.linspace(0, sketch.n_units - 1, n).astype(int)))
