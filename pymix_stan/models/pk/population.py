"""The subjects as the rows of a multivariate normal mixture, whose results they then share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import Rows
from pymix_stan.kernels import MultivariateComponents, MultivariateNormal, Parameters, Variable
from pymix_stan.models.pk.study import Study
from pymix_stan.posterior.problem import Posterior, Problem
from pymix_stan.priors import InverseWishart, Normal, Prior
from pymix_stan.weights import WeightPrior

CLEARANCE = "log_clearance"


@dataclass(frozen=True, eq=False)
class SubjectComponents(MultivariateComponents):
    """Normal components whose training rows, the subjects, move from draw to draw.

    A row with the extra ``number`` is that subject, at its place in `points` (draw, subject,
    column). The parameter ``draw`` says which draw that is, as results thin and permute the draws.
    Other rows are ordinary points.
    """

    theta_labels: dict[str, Any] = field(default_factory=dict)
    """Of the subjects' draws while sampling, when the diagnostics find them among the common."""
    points: np.ndarray | None = None

    rows_are_estimates: ClassVar = True

    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        if self.points is None or "number" not in rows.extras:
            return super().log_density(parameters, rows)
        draw = np.rint(parameters["draw"][:, 0]).astype(int)
        points = self.points[draw[:, None], rows.extras["number"]]
        return normal_log_density(parameters["mu"], parameters["cov"][:, 0], points)

    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        mu, cov = parameters["mu"], parameters["cov"][:, 0]
        sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
        component, names = {"component": np.arange(mu.shape[1])}, list(self.names)
        return {
            "mu": Variable(mu, component | {"column": names}),
            CLEARANCE: Variable(self.location(parameters), component),
            "sd": Variable(sd, {"column": names}),
            "correlation": Variable(
                cov / sd[:, None] / sd[..., None],
                {"column": names, "other_column": names},
                np.tri(len(names), k=-1, dtype=bool),
            ),
        }

    def common_coords(self, name: str) -> dict[str, Any]:
        return self.theta_labels

    def location(self, parameters: Parameters) -> np.ndarray:
        """Log clearance, so that the slow metabolisers come first."""
        return parameters["mu"][..., :2].sum(axis=-1)


def normal_log_density(mu: np.ndarray, cov: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Shaped (draw, component, point), for one `cov` and one set of `points` in each draw."""
    root = np.linalg.cholesky(cov)
    whitener = np.linalg.inv(root).swapaxes(1, 2)
    origin = points[:, :1]
    centres, white = (mu - origin) @ whitener, (points - origin) @ whitener
    peak = -np.log(np.sqrt(2 * np.pi) * np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    result = centres @ white.swapaxes(1, 2)
    result += (peak[:, None] - 0.5 * np.square(centres).sum(axis=2))[..., None]
    result -= 0.5 * np.einsum("snd,snd->sn", white, white)[:, None]
    return result


def problem_of(
    points: pd.DataFrame,
    mu: list[Normal],
    sd: np.ndarray,
    weights: WeightPrior,
    kind: Callable[..., MultivariateComponents] = MultivariateComponents,
) -> Problem:
    """A mixture over estimates of the subjects, whose sds within a component are about `sd`."""
    # Only the search for starts reads this prior on the covariance.
    df = len(mu) + 1
    kernel = MultivariateNormal("shared", mu, InverseWishart(df, 2 * sd**2))
    components = kind((kernel,), tuple(points.columns))
    observed = components.observe(points, {})
    return Problem(components, weights, observed)


def medians(priors: Iterable[Prior]) -> np.ndarray:
    return np.array([prior.quantile(0.5) for prior in priors])


def with_subjects(posterior: Posterior, study: Study) -> Posterior:
    """Move the subjects' draws from among the common unknowns into the training rows."""
    problem, draws = posterior.problem, posterior.draws
    covariates = np.broadcast_to(study.covariates, (len(draws), *study.covariates.shape))
    points = np.concatenate([draws.common["theta"], covariates], axis=2)
    components = SubjectComponents(problem.components.kernels, tuple(study.names), points=points)
    rows = Rows.of(points.mean(axis=0), number=np.arange(len(study.subjects)))
    numbers = np.broadcast_to(np.arange(len(draws), dtype=float)[:, None], draws.log_weight.shape)
    return Posterior(
        Problem(components, problem.weights, replace(problem.observed, rows=rows)),
        replace(
            draws,
            parameters=draws.parameters | {"draw": numbers},
            common={name: x for name, x in draws.common.items() if name != "theta"},
        ),
    )


def subject_draws(posterior: Posterior) -> np.ndarray:
    """The points that `with_subjects` put away, shaped (draw, subject, column)."""
    components: Any = posterior.problem.components
    return components.points


def selector(study: Study, names: list[str]) -> np.ndarray:
    """The matrix that turns a subject's point into the named columns, log clearance among them."""
    identity = np.eye(len(study.names))
    known = dict(zip(study.names, identity, strict=True)) | {CLEARANCE: identity[:2].sum(axis=0)}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"The population has no columns {unknown}. Choose from {list(known)}.")
    return np.array([known[name] for name in names])


def projected(posterior: Posterior, study: Study, names: list[str]) -> Posterior:
    """An ordinary mixture over the named columns, whose rows are the subjects' posterior means."""
    chosen = selector(study, names)
    if not names or np.linalg.matrix_rank(chosen) < len(names):
        raise ValueError(
            f"The columns {names} have no joint density. Name each once, and at most two of "
            f"log_volume, log_elimination and their sum, {CLEARANCE}."
        )
    problem, draws = posterior.problem, posterior.draws
    mu = draws.parameters["mu"] @ chosen.T
    cov = chosen @ draws.parameters["cov"][:, :1] @ chosen.T
    priors = problem.components.kernels[0].mu
    centre = chosen @ [prior.mu for prior in priors]
    scale = np.sqrt(chosen @ [prior.sigma**2 for prior in priors])
    plain = problem_of(
        pd.DataFrame(problem.observed.rows.y @ chosen.T, study.subjects, names),
        list(map(Normal, centre, scale, strict=True)),
        np.sqrt(np.diag(cov.mean(axis=(0, 1)))),
        problem.weights,
    )
    parameters = {"mu": mu, "cov": np.repeat(cov, draws.k, axis=1)}
    common = {name: x for name, x in draws.common.items() if name == "alpha"}
    return Posterior(plain, Draws(draws.log_weight, parameters, common, draws.stats, draws.chains))
