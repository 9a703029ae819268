"""Tell a posterior's modes apart in its draws, and share the draws among them by mass."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import Rows
from pymix_stan.posterior import predict, report
from pymix_stan.posterior.problem import Posterior

_PROBES = 128
_FEW_DRAWS = 64
_APART = 2.5
"""Two sets of draws are modes if their means lie this many times their two sds apart. The halves
of one normal cloud come to 1.3, and of a uniform one to 1.7."""
_MANY_CROSSINGS = 8
_HEAVY = 0.05
_NAMED = 4


@dataclass(frozen=True, eq=False)
class Modes:
    """The mode of each draw, and its basin: the modes between which the chains pass freely."""

    mode: np.ndarray
    basin: np.ndarray

    @classmethod
    def one(cls, n_draws: int) -> Modes:
        return cls(np.zeros(n_draws, int), np.zeros(n_draws, int))

    @property
    def n_basins(self) -> int:
        return int(self.basin.max()) + 1

    def take(self, at: np.ndarray) -> Modes:
        return Modes(self.mode[at], self.basin[at])

    def listed(self, draws: Draws) -> list[list[float]]:
        """Each mode's share of the draws and its mean log-likelihood, heaviest first."""
        each = [self.mode == mode for mode in np.unique(self.mode)]
        rows = [[float(own.mean()), float(draws.stats["log_lik"][own].mean())] for own in each]
        return sorted(rows, reverse=True)


def found(posterior: Posterior) -> Modes:
    """Cut the draws by k-means, and join again the pieces that no gap divides."""
    draws, points = posterior.draws, _signatures(posterior)
    mode = np.arange(len(draws)) * min(4 * draws.chains, len(draws) // 25 + 1) // len(draws)
    for _ in range(4):
        distance = scipy.spatial.distance.cdist(points, _means(points, mode), "sqeuclidean")
        mode = np.unique(distance.argmin(axis=1), return_inverse=True)[1]
    while (joined := _connected(_separation(points, mode) < _APART)).max() < mode.max():
        mode = joined[mode]
    paths, crossings = draws.by_chain(mode), np.zeros((mode.max() + 1,) * 2)
    np.add.at(crossings, (paths[:, :-1], paths[:, 1:]), 1)
    crossings = (crossings + crossings.T) * (1 - np.eye(len(crossings)))
    linked = crossings >= _MANY_CROSSINGS
    # A mode that a chain soon leaves has no barrier around it.
    is_brief = (np.bincount(mode) < paths.shape[1] / 5) & crossings.any(axis=1)
    linked[is_brief, crossings[is_brief].argmax(axis=1)] = True
    return Modes(mode, _connected(linked)[mode])


def _signatures(posterior: Posterior) -> np.ndarray:
    """What each draw says of the rows that the draws least agree on, whatever its labels."""
    problem, draws = posterior.problem, posterior.draws
    rows = problem.sketch.without("label")
    few = Posterior(problem, draws.thinned(_FEW_DRAWS))
    rows = rows.take_units(np.sort(np.argsort(-_by_unit(few, rows).var(axis=1).sum(0))[:_PROBES]))
    values = np.vstack([draws.stats["log_lik"], *_by_unit(posterior, rows).swapaxes(1, 2)]).T
    # The steps within chains give a scale that the gaps between modes do not inflate.
    step = np.abs(np.diff(values, axis=0)).mean(axis=0) if len(values) > 1 else 0
    return (values - values.mean(axis=0)) / (step + 0.02)


def _by_unit(posterior: Posterior, rows: Rows) -> np.ndarray:
    """The log density, and each unlike kernel's membership, shaped (quantity, draw, unit)."""
    result = [np.maximum(predict.log_density_draws(posterior, rows), -1e10)]
    alike = posterior.problem.components.groups(posterior.draws.k)
    if alike.any() and not posterior.problem.weights.clusters_unknown:
        shares = np.nan_to_num(predict.shares(posterior, rows))
        result += [shares[:, alike == group].sum(axis=1) for group in np.unique(alike)[1:]]
    return np.array(result)


def _means(points: np.ndarray, mode: np.ndarray) -> np.ndarray:
    return np.array([points[mode == each].mean(axis=0) for each in range(mode.max() + 1)])


def _separation(points: np.ndarray, mode: np.ndarray) -> np.ndarray:
    """For each two sets, the distance between their means over their two sds along that line."""
    means, sizes = _means(points, mode), np.bincount(mode)
    squares = scipy.spatial.distance.cdist(means, means, "sqeuclidean")
    spread = np.array(
        [(points[mode == each] @ (means - mean).T).std(axis=0) for each, mean in enumerate(means)]
    )
    result = squares / (spread + spread.T + 1e-300)
    # A few stray draws show no spread of their own, and go with the nearest larger set.
    for each in np.flatnonzero((sizes < 20) & (sizes < sizes.max())):
        result[each] = result[:, each] = np.inf
        result[each, np.where(sizes > sizes[each], squares[each], np.inf).argmin()] = 0
    return result


def _connected(linked: np.ndarray) -> np.ndarray:
    return scipy.sparse.csgraph.connected_components(linked, directed=False)[1]


def shared(basin: np.ndarray, mass: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `n` draws, from each basin in proportion to its mass and in their own order."""
    slots = rng.permutation(np.searchsorted(np.cumsum(mass), (np.arange(n) + 0.5) / n))
    chosen = np.empty(n, int)
    for each in np.unique(slots):
        own = np.flatnonzero(basin == each)
        chosen[slots == each] = own[np.linspace(0, len(own) - 1, np.sum(slots == each)).astype(int)]
    return chosen


def described(posterior: Posterior, modes: Modes, has_masses: bool) -> list[str]:
    """Say how the two heaviest modes of relabelled draws differ, if both matter."""
    share = np.bincount(modes.mode) / len(modes.mode)
    heavy = [mode for mode in np.argsort(-share, kind="stable") if share[mode] >= _HEAVY]
    if len(heavy) < 2:
        return []
    pair = [replace(posterior, draws=posterior.draws.take(modes.mode == m)) for m in heavy[:2]]
    masses = ", ".join(f"{share[mode]:.2f}" for mode in heavy)
    opening = (
        f"The posterior has {len(heavy)} modes with masses {masses}, and summaries average them"
        if has_masses
        else f"The chains found {len(heavy)} modes whose masses could not be estimated"
    )
    differences = " and in ".join(filter(None, [_parameter_apart(*pair), _rows_apart(*pair)]))
    return [f"{opening}; see modes(). The first two differ most in {differences}."]


def _parameter_apart(first: Posterior, second: Posterior) -> str:
    problem = first.problem
    if problem.weights.clusters_unknown:
        return ""
    a, b = (dict(report.scalars(report.variables(problem, x.draws))) for x in (first, second))
    gap = {n: abs(a[n].mean() - b[n].mean()) / (a[n].std() + b[n].std() + 1e-300) for n in a}
    name = max(gap, key=gap.__getitem__)
    return f"{name} ({a[name].mean():.3g} against {b[name].mean():.3g})"


def _rows_apart(first: Posterior, second: Posterior) -> str:
    observed = first.problem.observed
    units = np.unique(np.linspace(0, observed.rows.n_units - 1, 2000).astype(int))
    rows = observed.rows.take_units(units)
    pair = [replace(each, draws=each.draws.thinned(_FEW_DRAWS)) for each in (first, second)]
    if first.problem.weights.clusters_unknown:
        a, b = (predict.log_density_draws(each, rows).mean(axis=0) for each in pair)
        gap, what = np.nan_to_num(np.abs(a - b)), "the density at"
    else:
        a, b = (np.nan_to_num(predict.shares(each, rows)).mean(axis=0) for each in pair)
        gap = np.abs(a - b).max(axis=0)
        what = f"the component of {np.average(gap, weights=rows.unit_count):.0%} of the"
    named = ", ".join(map(str, observed.unit_index[units[np.argsort(-gap)[:_NAMED]]]))
    return f"{what} {observed.unit_noun} such as {named}"
