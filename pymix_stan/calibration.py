"""Simulation-based calibration: check that a sampler draws from the posterior it claims.

Parameters are drawn from the prior, data from the parameters, and a chain is run on those data.
If all is right the true parameters are one more posterior draw, so their rank among the chain's
draws is uniform. As a command::

    python -m pymix_stan.calibration --kernel gamma --weights DirichletProcess --sampler gibbs
"""

import argparse
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymix_stan import kernels, priors, weights
from pymix_stan.backend.threads import one_blas_thread
from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import Rows
from pymix_stan.data.stan_data import Data
from pymix_stan.inference import grouped, latent, starting
from pymix_stan.inference.nuts import Nuts
from pymix_stan.inference.programs import program_for
from pymix_stan.inference.samplers import Gibbs
from pymix_stan.inference.settings import checked_seed
from pymix_stan.models.mixture import Mixture
from pymix_stan.posterior import predict
from pymix_stan.posterior.likelihood import unit_log_lik
from pymix_stan.posterior.problem import Posterior, Problem

LEVEL = 0.001
"""The chance that a correct sampler fails."""

_DRAWS = 63
_THIN = {"gibbs": 12, "nuts": 4}
_MOVES = 4
_WARMUP = 300
_PROBES = 2
_DEGREES = np.arange(1, 4)
_REGRESSIONS: dict[str, dict[str, Any]] = {
    "normal": {"sigma": priors.HierarchicalPrecision(2, priors.Gamma(3, 6))},
    "student_t": {"sigma": priors.LogNormal(-0.5, 0.4), "nu": priors.Gamma(6, 1), "shared": "nu"},
    "poisson": {},
    "negative_binomial": {"phi": priors.LogNormal(1, 0.4)},
    "binomial": {},
}


@dataclass(frozen=True)
class Calibration:
    """The ranks of the truth, scaled to lie between 0 and 1, by replication and test quantity."""

    ranks: pd.DataFrame

    @property
    def p_values(self) -> pd.Series:
        """Neyman's smooth test of each quantity, which sees a shift, a wrong spread or a skew."""
        centred = 2 * self.ranks.to_numpy()[..., None] - 1
        totals = scipy.special.eval_legendre(_DEGREES, centred).sum(axis=0)
        statistic = totals**2 @ (2 * _DEGREES + 1) / len(self.ranks)
        p = scipy.stats.chi2.sf(statistic, len(_DEGREES))
        return pd.Series(p, self.ranks.columns, name="p")

    @property
    def p_value(self) -> float:
        """The least p-value, times the number of quantities."""
        return min(1.0, float(self.p_values.min()) * len(self.p_values))

    @property
    def ok(self) -> bool:
        """Whether the ranks pass for uniform."""
        return self.p_value > LEVEL


def calibrate(
    model: Mixture,
    like: Any,
    *,
    sampler: str,
    replications: int = 200,
    seed: int | None = None,
    truth: Mixture | None = None,
    **observed: Any,
) -> Calibration:
    """Fit data simulated from a model's own prior, and rank the truth among the draws.

    Parameters
    ----------
    model : Mixture
    like : list, array, Series or DataFrame
        Example data, whose shape each simulated data set takes. Priors that `model` leaves out
        are scaled to these once, and then held fixed.
    sampler : {"gibbs", "nuts"}
    replications : int
    seed : int, optional
    truth : Mixture, optional
        Simulate from this model instead, to see whether a wrong prior would be noticed.
    **observed
        ``trials``, ``exposure``, ``se``, ``subject``, ``groups``, ``coords`` or ``truncate``, as
        in `Mixture.fit`.

    Examples
    --------
    >>> model = Mixture(kernels.Poisson(priors.Gamma(2, 0.3)), 2)
    >>> calibrate(model, range(10), sampler="gibbs", replications=10, seed=1).ok
    True
    """
    if sampler not in _THIN:
        raise ValueError(f"sampler must be 'gibbs' or 'nuts', not {sampler!r}.")
    problem = model._problem(like, observed, sampler)
    source = problem if truth is None else truth._problem(like, observed, None)
    rows = problem.observed.rows
    if {"upper", "label"} & rows.extras.keys() or (rows.count != 1).any():
        raise ValueError("Calibration simulates single, exact, unlabelled rows. Pass such rows.")
    rng = np.random.default_rng(checked_seed(seed))
    k = problem.weights.size or starting.prior_truncation(problem.weights, rows.n_units, rng)
    with one_blas_thread():
        ranks = [
            _replicate(problem, source, k, sampler, rng)
            for _ in range(priors.whole(replications, "replications"))
        ]
    return Calibration(pd.DataFrame(ranks))


class _GibbsWithMoves(Gibbs):
    """A fit makes Metropolis moves only on many rows, where the prior hides little."""

    def standalone(self, n_draws: int = _DRAWS) -> tuple[str, Data, list[Data], str]:
        name, data, inits, method = super().standalone(n_draws)
        moves = {"tuning": [_MOVES, _MOVES]} if "tuning" in data else {}
        return name, data | moves | {"n_warmup": _WARMUP}, inits, method


class _GroupedWithMoves(_GibbsWithMoves, grouped.GroupedGibbs):
    pass


_GIBBS = {None: _GibbsWithMoves, "groups": _GroupedWithMoves, "coords": latent.LatentGibbs}


def _replicate(
    problem: Problem, source: Problem, k: int, sampler: str, rng: np.random.Generator
) -> dict[str, float]:
    true = starting.prior_draws(source, k, 1, rng)
    problem = replace(problem, observed=replace(problem.observed, rows=_rows(source, true, rng)))
    # The chain starts from a draw of its own, so one that stays put cannot pass.
    start = starting.prior_draws(problem, k, 1, rng)
    program = program_for(problem.components)(problem, problem.compressed, start.k)
    gibbs = _GIBBS[problem.weights.argument]
    chain = (gibbs if sampler == "gibbs" else Nuts)(program, start, rng)
    chain.thin = _THIN[sampler]
    probes = _rows(problem, starting.prior_draws(problem, k, 1, rng), rng).take_units(
        np.arange(_PROBES)
    )
    drawn = _quantities(problem, chain.run(_DRAWS), probes)
    actual = _quantities(problem, true, probes)
    return {name: _rank(actual[name][0], drawn[name], rng) for name in drawn if name in actual}


def _rows(problem: Problem, draw: Draws, rng: np.random.Generator) -> Rows:
    like = problem.observed.rows
    y = predict.simulate(Posterior(problem, draw), like, rng)
    return replace(like, y=np.where(np.isnan(like.y), np.nan, y))


def _quantities(problem: Problem, draws: Draws, probes: Rows) -> dict[str, np.ndarray]:
    """What does not depend on the labels, by draw."""
    rows, weight = problem.observed.rows, draws.weight
    log_lik = unit_log_lik(problem.components, draws, rows, problem.observed.truncate)
    at_probes = unit_log_lik(problem.components, draws, probes, None)
    quantities = {
        "log-likelihood": log_lik.sum(axis=1),
        "log-likelihood of one unit": log_lik[:, 0],
        **{f"log density at probe {i}": column for i, column in enumerate(at_probes.T)},
        "sum of squared weights": np.sum(weight**2, axis=1),
    }
    common = dict(draws.common)
    if (chosen := common.pop("distribution", None)) is not None:
        quantities["groups like the first"] = np.sum(chosen == chosen[:, :1], axis=1)
    for name in sorted(draws.parameters.keys() - {"part", "lower_edge", "upper_edge"}):
        values = draws.parameters[name]
        first = values.reshape(len(draws), draws.k, -1)[..., 0]
        quantities[f"weighted mean of {name}"] = np.nansum(weight * first, axis=1)
    return quantities | {name: x.reshape(len(draws), -1)[:, 0] for name, x in common.items()}


def _rank(actual: float, drawn: np.ndarray, rng: np.random.Generator) -> float:
    """A rank spread evenly over its ties, which makes it exactly uniform."""
    tied = np.isclose(drawn, actual, rtol=1e-9, atol=0)
    below = np.sum((drawn < actual) & ~tied)
    return float((below + rng.uniform(0, tied.sum() + 1)) / (len(drawn) + 1))


def _examples() -> dict[str, tuple[Any, Any, dict[str, Any]]]:
    """For each kernel's name: the kernel with its priors, example rows and their arguments."""
    mu, positive, shape = priors.Normal(0, 2), priors.Gamma(2, 0.5), priors.LogNormal(1, 0.4)
    sigma = priors.Truncated(priors.HierarchicalPrecision(2, priors.Gamma(3, 3)), low=0.4)
    reals, counts = np.linspace(0.1, 0.9, 20), np.arange(20)
    beta = kernels.Beta(shape, priors.Truncated(positive, low=1))
    table = pd.DataFrame({"x": reals, "y": np.cos(9 * reals) / 3 + 0.5, "z": counts % 3})
    items = pd.DataFrame({"a": counts % 2, "b": counts % 3, "c": counts // 10, "z": counts % 4})
    wishart = priors.HierarchicalWishart(5, [priors.Gamma(3, 3)] * 2)
    points = table[["x", "y"]]
    lines = {
        f"{family}_regression": (
            kernels.Regression("y ~ x", family, priors.Normal(0, 1), **own),
            table.assign(y=counts),
            {"trials": 20} if family == "binomial" else {},
        )
        for family, own in _REGRESSIONS.items()
    }
    return lines | {
        "multivariate_normal": (kernels.MultivariateNormal("full", mu, wishart), points, {}),
        "shared_normal": (
            kernels.MultivariateNormal("shared", mu, wishart),
            points.mask(np.eye(20, 2) + np.eye(20, 2, -9) > 0),
            {},
        ),
        "diagonal_normal": (kernels.MultivariateNormal("diagonal", mu, wishart), points, {}),
        "bivariate_beta": (kernels.BivariateBeta(shape=priors.LogNormal(1, 0.5)), points, {}),
        "latent_class": (kernels.LatentClass(), items, {}),
        "normal": (kernels.Normal(mu, sigma), reals, {}),
        "student_t": (
            kernels.StudentT(mu, priors.LogNormal(0, 0.4), priors.Gamma(6, 1)),
            reals,
            {},
        ),
        "log_normal": (kernels.LogNormal(mu, priors.Precision(priors.Gamma(3, 2))), reals, {}),
        "gamma": (kernels.Gamma(shape, positive), reals, {}),
        "weibull": (kernels.Weibull(shape, priors.InverseGamma(4, 6)), reals, {}),
        "exponential": (kernels.Exponential(positive), reals, {}),
        "beta": (beta, reals, {}),
        "poisson": (kernels.Poisson(priors.HalfNormal(6)), counts, {"exposure": 1 + reals}),
        "negative_binomial": (kernels.NegativeBinomial(positive, shape), counts, {}),
        "binomial": (kernels.Binomial(priors.Beta(2, 2)), counts, {"trials": 20}),
        "point_mass": ([kernels.PointMass(0), kernels.Poisson(positive)], counts, {}),
        "uniform": ([kernels.Uniform(0, 1), beta], reals, {}),
    }


def _weight_priors(k: int) -> dict[str, weights.WeightPrior]:
    alpha = priors.Gamma(4, 4)
    return {
        "Dirichlet": weights.Dirichlet(k, 2),
        "SparseDirichlet": weights.SparseDirichlet(5, priors.Gamma(6, 3)),
        "StickBreaking": weights.StickBreaking(2, np.linspace(3, 1, k - 1).tolist()),
        "DirichletProcess": weights.DirichletProcess(alpha, truncation=8),
        "PitmanYor": weights.PitmanYor(0.25, alpha, truncation=8),
        "RandomK": weights.RandomK(priors.DiscreteUniform(1, 6), alpha),
        "LogitWeights": weights.LogitWeights(k, "~ z", 1),
        "ProbitSticks": weights.ProbitSticks("~ z", truncation=5),
        "HierarchicalDP": weights.HierarchicalDP(priors.Gamma(3, 1), alpha, truncation=6),
        "CommonPlusGroupDP": weights.CommonPlusGroupDP(alpha, priors.Beta(2, 2), truncation=4),
        "NestedDP": weights.NestedDP(alpha, alpha, truncation=4),
        "LatentSticks": weights.LatentSticks(alpha, priors.LogNormal(1, 0.7), truncation=6),
    }


def main(words: list[str] | None = None) -> int:
    """Run the command, and return 1 if the calibration fails."""
    parser = argparse.ArgumentParser("python -m pymix_stan.calibration")
    parser.description = "Simulation-based calibration on 20 rows, with fixed example priors."
    parser.add_argument("--kernel", choices=_examples(), default="normal")
    parser.add_argument("--weights", choices=_weight_priors(2), default="Dirichlet")
    parser.add_argument("--sampler", choices=_THIN, default="gibbs")
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    chosen = parser.parse_args(words)
    kernel, like, observed = _examples()[chosen.kernel]
    k = len(kernel) if isinstance(kernel, list) else 3
    try:
        model = Mixture(kernel, _weight_priors(k)[chosen.weights])
        if hasattr(model.weights, "formula"):
            like = like if isinstance(like, pd.DataFrame) else pd.DataFrame({"y": like})
            like = like.assign(z=like.get("z", np.arange(len(like)) % 3))
        if model.weights.argument:
            observed = observed | {model.weights.argument: np.repeat([0, 1, 2, 4], [8, 6, 5, 1])}
        options = {name: getattr(chosen, name) for name in ("sampler", "replications", "seed")}
        result = calibrate(model, like, **options, **observed)
    except ValueError as error:
        parser.error(str(error))
    print(model, result.p_values.round(4).to_string(), sep="\n")
    print(f"{'Passed' if result.ok else 'FAILED'}: adjusted p = {result.p_value:.3g}")
    return int(not result.ok)


if __name__ == "__main__":
    sys.exit(main())
