"""Whether a finite mixture has components that the data neither need nor fill."""

import numpy as np
import scipy

from pymix_stan.data.draws import Draws, concatenate
from pymix_stan.inference import switching
from pymix_stan.inference.em import Search, Starts
from pymix_stan.posterior import predict
from pymix_stan.posterior.likelihood import chunk_size, log_total, total_log_lik
from pymix_stan.posterior.problem import Posterior, Problem

_DRAWS = 100
_VAGUE = 0.35
"""A weight is ill-determined if its posterior sd is above this share of its mean."""
_AS_WELL = 2.0
"""A gain in the expected log predictive density of all the rows that is too small to matter."""
_FEW_UNITS = 5
_SURELY_FILLED = 100


def _has_twin(posterior: Posterior) -> np.ndarray:
    alike = switching.groups(posterior)
    return np.bincount(alike)[alike] > 1


def _vague(posterior: Posterior) -> list[int]:
    """The exchangeable components whose weights are ill-determined."""
    if posterior.problem.weights.clusters_unknown:
        return []
    weight = posterior.draws.weight
    is_vague = weight.std(axis=0) > _VAGUE * weight.mean(axis=0)
    return np.flatnonzero(is_vague & _has_twin(posterior)).tolist()


def redundant(posterior: Posterior) -> list[str]:
    """Say so if some weights are ill-determined, and one component fewer predicts as well."""
    if not (vague := _vague(posterior)) or not _one_fewer_does_as_well(posterior):
        return []
    return [
        f"Components {vague} are empty or duplicates of others: the data fit as well with "
        f"{posterior.draws.k - 1}. The density is sound, but not each component's weight and "
        "parameters. Use fewer components, or DirichletProcess()."
    ]


def ill_determined(posterior: Posterior) -> list[str]:
    """What can be said in place of `redundant` where the rows are themselves estimates."""
    if not (vague := _vague(posterior)):
        return []
    return [
        f"The weights of components {vague} are ill-determined. Use compare() to see whether "
        f"{posterior.draws.k - 1} would do as well."
    ]


def nearly_empty(posterior: Posterior) -> list[str]:
    """Say so if most draws have a component with next to no rows, whichever one that is."""
    problem, draws = posterior.problem, posterior.draws.thinned(_DRAWS)
    n_units = problem.observed.n_units
    lightest = np.median(draws.weight.min(axis=1))
    if problem.weights.clusters_unknown or lightest * n_units > _SURELY_FILLED:
        return []
    sizes = np.zeros(draws.log_weight.shape)
    for chunk in problem.compressed.chunks(chunk_size(draws)):
        sizes += np.nan_to_num(predict.shares(posterior, chunk, draws)) @ chunk.unit_count
    few = min(_FEW_UNITS, n_units / (4 * draws.k))
    n_empty = int(np.median(np.sum(sizes < few, axis=1)))
    if not n_empty:
        return []
    which = np.sort(np.argsort(-np.mean(sizes < few, axis=0))[:n_empty]).tolist()
    held = np.median(np.sort(sizes)[:, :n_empty].sum(axis=1))
    return [
        f"Components {which} are all but empty, with about {held:.1f} of the {n_units:,} "
        f"{problem.observed.unit_noun}, so the data say little about their parameters. Look for "
        "outliers, or use fewer components."
    ]


def _one_fewer_does_as_well(posterior: Posterior) -> bool:
    """Whether draws of the smaller mixture can be found that predict as well as the fit's own.

    Both are scored in the same way, under the fit's likelihood and on all the rows.
    """
    problem, draws = posterior.problem, posterior.draws.thinned(4 * _DRAWS)
    enough = _waic(problem, draws) - _AS_WELL
    twins = np.flatnonzero(_has_twin(posterior))
    if _waic(problem, _pruned(problem, draws, twins)) >= enough:
        return True
    components, rows, rng = problem.components, problem.compressed, np.random.default_rng(0)
    search, whole = Search(components, problem.sketch, rng), Search(components, rows, rng)
    best = draws.take([int(total_log_lik(components, draws, problem.sketch).argmax())])
    one_of_each = twins[
        np.unique(switching.groups(posterior)[twins], return_index=True)[1]
    ].tolist()
    found = [search.without_one(best, twins), *(search.fixed(draws.k, k) for k in one_of_each)]
    smaller = max(found, key=lambda each: each.score[0]).draws.take([0])
    smaller = whole.climb(Starts(whole.solution(smaller).share, smaller), 5).draws
    # No posterior predicts new rows better than the maximum fits the old ones.
    if not _waic(problem, smaller) >= enough:
        return False
    copies = smaller.take([0] * _DRAWS).blocks(rows.y.size)
    refitted = concatenate([whole.bootstrapped(each) for _, each in copies])
    # The bootstrap spreads small components less than a posterior does, so it gets half the margin.
    return _waic(problem, refitted) >= enough + _AS_WELL / 2


def _pruned(problem: Problem, draws: Draws, among: np.ndarray) -> Draws:
    """The tenth of the draws that one component matters least to, without that component.

    Unlike EM, this suits every likelihood; but it finds only what the chains came near.
    """
    components, rows, truncate = problem.components, problem.sketch, problem.observed.truncate
    own = {name: x for name, x in draws.parameters.items() if not name.endswith("_coef")}
    log_weight = np.where(np.arange(draws.k) == among[:, None, None], -np.inf, draws.log_weight)
    each = [Draws(x, own) for x in scipy.special.log_softmax(log_weight, axis=2)]
    before, *after = (total_log_lik(components, x, rows, truncate) for x in (draws, *each))
    change = np.nan_to_num(np.abs(np.array(after) - before), nan=np.inf)
    kept = np.argsort(change.min(axis=0))[: len(draws) // 10 + 1]
    return concatenate(each).take(change.argmin(axis=0)[kept] * len(draws) + kept)


def _waic(problem: Problem, draws: Draws) -> float:
    """Watanabe's estimate of the expected log predictive density.

    The penalty is the gap between the log of the mean and the mean of the log. The usual one, a
    variance, is far noisier for rows in a tail.
    """
    total, posterior = 0.0, Posterior(problem, draws)
    for chunk in problem.compressed.chunks(chunk_size(draws)):
        log_lik = predict.log_lik(posterior, chunk)
        mean = log_lik.mean(axis=0)
        total += (2 * mean - log_total(log_lik[None])[0] + np.log(len(draws))) @ chunk.unit_count
    return float(total)
