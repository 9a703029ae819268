"""Start, run and resize the Gibbs sampler for `LatentSticks`."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.stan_data import Data, bounded_prior_row, unconstrain
from pymix_stan.inference.programs import Program
from pymix_stan.inference.programs.base import stats
from pymix_stan.inference.samplers import ONE_ITERATION, Gibbs, by_chain
from pymix_stan.inference.settings import DRAWS
from pymix_stan.kernels.scalar.kernel import inside
from pymix_stan.posterior.likelihood import log_terms
from pymix_stan.posterior.problem import Problem
from pymix_stan.priors import Prior
from pymix_stan.weights import LatentSticks, sites

_NEAR = 4
"""How many of the nearest sites say whether a site is at a boundary, and where its field starts."""


def _weights(problem: Problem) -> LatentSticks:
    assert isinstance(problem.weights, LatentSticks)
    return problem.weights


def _assembled(problem: Problem, weight: np.ndarray, parameters: Arrays, common: Arrays) -> Draws:
    """Draws whose `log_weight` is each component's share of the training rows."""
    places, rows = problem.observed.codings["sites"], problem.rows
    parameters = parameters | sites.slices(weight)
    common = common | {"sites": np.broadcast_to(places, (len(weight), *places.shape))}
    held = sites.holds(parameters, common["field"])
    sizes = np.einsum("sku,u->sk", held, np.bincount(rows.extras["site"], rows.count, len(places)))
    with np.errstate(divide="ignore"):
        return Draws(
            np.log(sizes / rows.count.sum()), parameters, common, weighting=problem.weights
        )


def _ranges(problem: Problem, levels: np.ndarray) -> np.ndarray:
    """The priors' quantiles at `levels`, which are shaped (draw, coordinate)."""
    pairs = zip(_weights(problem).range, levels.T, strict=True)
    return np.column_stack([p.quantile(x) if isinstance(p, Prior) else p + 0 * x for p, x in pairs])


def _continued(problem: Problem, mu: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Ordered means followed by more from the prior, each above the last, to make up `k`."""
    prior = problem.components.kernels[0].mu
    last = scipy.special.log_ndtr((prior.mu - mu[:, -1:]) / prior.sigma) if mu.size else 0
    log_tails = last - np.cumsum(rng.exponential(size=(len(mu), k - mu.shape[1])), axis=1)
    return np.hstack([mu, prior.mu - prior.sigma * scipy.special.ndtri_exp(log_tails)])


def _around(problem: Problem) -> np.ndarray:
    """The mean of the rows at each site, then at its nearest sites: (site, neighbour)."""
    places, rows = problem.observed.codings["sites"], problem.rows
    total, n = (
        np.bincount(rows.extras["site"], x, len(places)) for x in (rows.y * rows.count, rows.count)
    )
    means = np.where(n > 0, total / np.maximum(n, 1), total.sum() / n.sum())
    scaled = places / _ranges(problem, np.full((1, places.shape[1]), 0.5))
    return means[scipy.spatial.KDTree(scaled).query(scaled, min(_NEAR + 1, len(places)))[1]]


def spread(problem: Problem, pooled: Draws, k: int, rng: np.random.Generator) -> Draws:
    """Starts for the field, from starts that were fitted to all the rows as one sample."""
    pooled = pooled.permuted(np.argsort(pooled.parameters["mu"], axis=1))
    rows, around = problem.rows, _around(problem)
    by_site = np.zeros((len(pooled), pooled.k, len(around)))
    terms = log_terms(problem.components, replace(pooled, log_weight=0 * pooled.weight), rows)
    np.add.at(by_site.T, rows.extras["site"], (terms * rows.count).T)
    label = np.argmax(by_site + pooled.log_weight[..., None], axis=1)
    # Within a slice, sites start in the order of the values around them.
    rank = np.array([np.argsort(np.lexsort([around.mean(axis=1), each])) for each in label])
    weight = np.mean(label[:, None] == np.arange(pooled.k)[:, None], axis=2) + 1e-6
    sizes = pooled.weight * problem.observed.n_units
    common = problem.components.start_common(pooled.parameters, sizes) | {
        "field": scipy.special.ndtri((rank + 0.5) / len(around)),
        "range": _ranges(
            problem, rng.uniform(0.05, 0.6, (len(pooled), len(_weights(problem).range)))
        ),
    }
    return _padded(problem, weight, pooled.parameters, common, k, rng)


def _padded(
    problem: Problem,
    weight: np.ndarray,
    own: Arrays,
    common: Arrays,
    k: int,
    rng: np.random.Generator,
) -> Draws:
    """States with `k` components; the new ones lie above the others, and hold next to nothing."""
    more = (0, 0), (0, k - weight.shape[1])
    parameters = {
        "mu": _continued(problem, own["mu"], k, rng),
        "sigma": np.pad(own["sigma"], more, mode="edge"),
    }
    return _assembled(problem, np.pad(weight, more, constant_values=1e-9), parameters, common)


def _increasing(values: np.ndarray) -> np.ndarray:
    """Values that are in order, with the ties that rounding made broken."""
    return np.maximum.accumulate(values, axis=1) + 1e-9 * np.arange(values.shape[1])


class LatentGibbs(Gibbs):
    def __init__(self, program: Program, states: Draws, rng: np.random.Generator) -> None:
        super().__init__(program, states, rng)
        self.thin = int(np.clip(1e-3 / self.seconds_per_step(), 1, 5))

    @staticmethod
    def from_prior(problem: Problem, k: int, n_draws: int, rng: np.random.Generator) -> Draws:
        places = problem.observed.codings["sites"]
        log_weight, common = problem.weights.sample(rng, n_draws, k)
        parameters, more = problem.components.sample_prior(rng, n_draws, k)
        parameters["mu"] = _continued(problem, np.zeros((n_draws, 0)), k, rng)
        ranges = _ranges(problem, rng.random((n_draws, places.shape[1])))
        roots = (np.linalg.cholesky(sites.correlation(places, each)) for each in ranges)
        field = np.array([root @ rng.normal(size=len(root)) for root in roots])
        common |= more | {"range": ranges, "field": field}
        draws = _assembled(problem, np.exp(log_weight), parameters, common)
        return replace(draws, stats={"n_clusters": np.count_nonzero(draws.weight, axis=1)})

    @cached_property
    def order(self) -> np.ndarray:
        """The sites, with those that differ most from their neighbours first."""
        around = _around(self.program.problem)
        return np.argsort(-np.abs(around - around[:, :1]).max(axis=1), kind="stable")

    def seconds_per_step(self) -> float:
        n, d = self.program.problem.observed.codings["sites"].shape
        return 4e-5 + 2e-6 * n + (2e-9 + 3e-9 * d) * n**2 + 2e-11 * (1 + d / 2) * n**3

    def lengthened(self, states: Draws, k: int) -> Self:
        own, problem = states.parameters, self.program.problem
        return self.restarted(
            _padded(problem, own["stick_weight"], own, states.common, k, self.rng)
        )

    def standalone(self, n_draws: int = DRAWS) -> tuple[str, Data, list[Data], str]:
        problem, rows = self.program.problem, self.program.rows
        kernel, coords = problem.components.kernels[0], problem.observed.codings["sites"]
        data = {
            "S": len(coords),
            "D": coords.shape[1],
            "coords": coords[self.order],
            "N": len(rows),
            "y": rows.y,
            "count": rows.count,
            "site": np.argsort(self.order)[rows.extras["site"]] + 1,
            "K": self.program.k,
            "mu_prior": [kernel.mu.mu, kernel.mu.sigma],
            "sigma_prior": bounded_prior_row(kernel.sigma),
            "alpha_prior": bounded_prior_row(problem.weights.concentration),
            "range_prior": [bounded_prior_row(each) for each in _weights(problem).range],
            "shares_sigma": int("sigma" in kernel.shared),
            "n_warmup": 100 * (self.thin + 1),
            "n_draws": n_draws,
            "thin": self.thin,
        }
        if isinstance(inner := priors.untruncated(kernel.sigma), priors.HierarchicalPrecision):
            data["rate_prior"] = [inner.rate.shape, inner.rate.rate]
        return "latent_sticks_gibbs", data, by_chain(self._start()), ONE_ITERATION

    def _start(self) -> Arrays:
        problem, own, common = self.program.problem, self.states.parameters, self.states.common
        mu, alpha = problem.components.kernels[0].mu, problem.weights.concentration

        def raw(values: np.ndarray | None, prior: Prior | float) -> np.ndarray:
            if not isinstance(prior, Prior):
                return np.zeros(len(self.states))
            usual = np.full(len(self.states), prior.quantile(0.5))
            return unconstrain(usual if values is None else values, prior)

        start = {
            "start_edge": _increasing(np.clip(own["lower_edge"][:, 1:], -37, 37)),
            "start_mu": _increasing((own["mu"] - mu.mu) / mu.sigma),
            "start_sigma": own["sigma"] / mu.sigma,
            "start_field": common["field"][:, self.order],
            "raw_range": np.column_stack(
                list(map(raw, common["range"].T, _weights(problem).range, strict=True))
            ),
            "raw_alpha": raw(common.get("alpha"), alpha),
        }
        if "precision_rate" in common:
            start["log_precision_rate"] = np.log(common["precision_rate"])[:, None]
        return start

    def read(self, values: Arrays, chains: int) -> Draws:
        problem, back = self.program.problem, np.argsort(self.order)
        mu, sigma = np.moveaxis(values["theta"], -1, 0)
        prior = problem.components.kernels[0].sigma
        sigma = inside(sigma, prior) if isinstance(prior, Prior) else np.full(sigma.shape, prior)
        common = {name: values[name] for name in {"precision_rate"} & values.keys()}
        if isinstance(problem.weights.concentration, Prior):
            common = {"alpha": values["alpha"], **common}
        # Rounding must not carry a site out of its slice.
        edges, label = sites.slices(values["weight"]), values["component"].astype(int) - 1
        low, high = (np.take_along_axis(edges[n], label, 1) for n in ("lower_edge", "upper_edge"))
        common |= {
            "range": values["field_range"],
            "field": np.clip(values["field"], low + 1e-12, high)[:, back],
            "left_out_mean": values["left_out_mean"][:, back],
            "left_out_sd": values["left_out_sd"][:, back],
        }
        draws = _assembled(problem, values["weight"], {"mu": mu, "sigma": sigma}, common)
        return replace(draws, stats=stats(values), chains=chains)
