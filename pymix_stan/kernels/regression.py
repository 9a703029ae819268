"""Regression kernels: a scalar family whose mean is linked to a formula."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy

from pymix_stan import priors
from pymix_stan.data import design, frames
from pymix_stan.data.observations import Intervals, Observations, whole_table
from pymix_stan.data.rows import Rows
from pymix_stan.data.whitening import whitening
from pymix_stan.kernels.base import REGISTRY, Components, Estimator, Kernel, Parameters, Variable
from pymix_stan.kernels.scalar.components import ScalarComponents
from pymix_stan.kernels.scalar.discrete import PointMass
from pymix_stan.kernels.scalar.kernel import Parameter, ScalarKernel, inside

FAMILIES = ("normal", "student_t", "poisson", "negative_binomial", "binomial")

_PLACEHOLDER = 0.5
"""Stands for the linked parameter in the scalar kernel, as a value that every family allows."""


@dataclass(frozen=True, repr=False)
class Regression(Kernel):
    """y ~ family, with its mean given by a formula through the identity, log or logit link.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + I(x**2) + group"``, in formulaic's syntax, with arithmetic,
        comparisons and a fixed list of functions.
    family : {"normal", "student_t", "poisson", "negative_binomial", "binomial"}
    coef : priors.Normal, dict of them by term, or priors.FittedValues, optional
    sigma, nu, phi : prior or number, optional
        The family's other parameters.
    shared : str or list of str
        Which of those are common to all components.

    Examples
    --------
    >>> Regression("visits ~ age", family="poisson")
    Regression(formula='visits ~ age', family='poisson')
    """

    formula: str
    family: Any = "normal"
    coef: Any = None
    sigma: Parameter = None
    nu: Parameter = None
    phi: Parameter = None
    shared: Any = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        design.parse(self.formula, response=True)
        self._set("family", str(self.family).lower().replace("-", "_").replace(" ", "_"))
        if self.family not in FAMILIES:
            raise ValueError(f"family must be one of {FAMILIES}, not {self.family!r}.")
        if isinstance(self.coef, Mapping):
            self._set("coef", tuple(self.coef.items()))
        each = [prior for _, prior in self.coef] if isinstance(self.coef, tuple) else [self.coef]
        if not all(isinstance(p, priors.Normal | priors.FittedValues | None) for p in each):
            raise TypeError(
                f"{self._label('coef')} must be a priors.Normal, or a dict of them by term."
            )
        self._set("shared", self.scalar.shared)
        if self.linked in self.shared:
            raise ValueError(f"The formula sets {self.linked}, so it cannot be shared.")

    @property
    def linked(self) -> str:
        """The parameter of the family that the formula sets."""
        return next(iter(REGISTRY[self.family].domains))  # type: ignore[attr-defined]

    @cached_property
    def scalar(self) -> ScalarKernel:
        """The family as a scalar kernel, which holds the priors of its other parameters."""
        kind: Any = REGISTRY[self.family]
        given = {
            name: x for name in ("sigma", "nu", "phi") if (x := getattr(self, name)) is not None
        }
        if foreign := given.keys() - kind.domains.keys():
            raise ValueError(f"The {self.family} family has no parameter {foreign.pop()}.")
        return kind(**{self.linked: _PLACEHOLDER}, **given, shared=self.shared)


@dataclass(frozen=True, eq=False)
class RegressionComponents(Components):
    """Rows have a design `x`. Parameters are `coef` (draw, component, term) and the family's.

    A priori ``coef = coef_mean + coef_root @ standard normal``, or a standard Student-t vector.
    """

    terms: tuple[str, ...] = ()
    mean_row: np.ndarray = field(default_factory=lambda: np.zeros(0))
    coef_mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    coef_root: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))

    has_shapely_clusters: ClassVar = False
    imputes_rows: ClassVar = True
    reads_covariates: ClassVar = True

    @cached_property
    def line(self) -> Regression:
        return next(kernel for kernel in self.kernels if isinstance(kernel, Regression))

    @cached_property
    def scalars(self) -> ScalarComponents:
        """The same mixture without covariates."""
        return ScalarComponents(tuple(getattr(k, "scalar", k) for k in self.kernels))

    @property
    def coef_df(self) -> float | None:
        """The degrees of freedom of the prior on the coefficients, if it is not normal."""
        return getattr(self.line.coef, "nu", None)

    def is_line(self, k: int) -> np.ndarray:
        return self.by_component([isinstance(kernel, Regression) for kernel in self.kernels], k)

    def check_model(self, k: int | None) -> None:
        if any(
            kernel != self.line and not isinstance(kernel, PointMass) for kernel in self.kernels
        ):
            raise ValueError(
                "A list with a Regression may hold only copies of that Regression, and PointMass."
            )
        if k != len(self.kernels) and self.kernels[-1] != self.line:
            raise ValueError("The last kernel serves the process, so put the Regression last.")
        self.scalars.check_model(len(self.kernels))

    def observe(
        self, data: Any, given: dict[str, Any], like: Observations | None = None
    ) -> Observations:
        self.refuse_arguments(given, "se", "truncate")
        if not frames.has_names(data):
            kind = "Intervals" if isinstance(data, Intervals) else type(data).__name__
            raise TypeError(
                f"A Regression needs a DataFrame with the formula's columns, not {kind}."
            )
        table = whole_table(data, given)
        coding = (
            like.codings["x"] if like else design.Design.of(self.line.formula, table, response=True)
        )
        observed = self.scalars.observe(coding.response(table), given, like)
        observed.rows.extras["x"] = coding.matrix(table) if like else coding.values
        return replace(observed, codings={"x": coding})

    def covariates(self, data: Any, given: dict[str, Any], like: Observations) -> Observations:
        """New rows that have no response yet."""
        table = whole_table(data, given)
        if (
            self.scalars.needs_trials
            and given.get("trials") is None
            and np.ptp(like.rows.extras["size"])
        ):
            given = given | {"trials": 1}
        observed = self.scalars.observe(pd.Series(0.0, table.index), given, like)
        observed.rows.extras["x"] = like.codings["x"].matrix(table)
        return observed

    def template(
        self, n: int, given: dict[str, Any], like: Observations, rng: np.random.Generator
    ) -> Rows:
        self.refuse_arguments(given, *given)
        at = rng.choice(len(like.rows), n, p=like.rows.count / like.rows.count.sum())
        chosen = like.rows.take(at).without("label", "subject", "group")
        return Rows.of(chosen.y, **chosen.extras, source=at)

    def as_data(self, y: np.ndarray, rows: Rows, like: Observations) -> Any:
        table = like.codings["x"].table.iloc[rows.extras["source"]].reset_index(drop=True)
        if "size" in rows.extras:
            argument = str(self.line.scalar.takes)
            table[like.named.get(argument, argument)] = rows.extras["size"]
        return table.assign(**{like.name: y})

    def possible_rows(self, observed: Observations) -> np.ndarray:
        return self.scalars.possible_rows(observed)

    @property
    def needs(self) -> str:
        return self.scalars.needs

    def is_mass(self, rows: Rows) -> np.ndarray:
        return self.scalars.is_mass(rows)

    def with_defaults(self, observed: Observations) -> Self:
        rows, line = observed.distinct, self.line
        terms = tuple(observed.codings["x"].terms)
        plain = rows.without("x", "z", "label", "subject", "group").distinct()
        own = plain.take(self.scalars.possible(line.scalar, plain))
        own = own if len(own) else plain
        spread = line.scalar.spread(own, False)
        if line.scalar.discrete:
            mean = (own.y @ own.count + 0.5) / (
                own.extras.get("size", np.ones(len(own))) @ own.count + 1
            )
            # Under a log link, heavy tails would give an empty component an infinite mean.
            nu = 4 if line.family == "binomial" else None
            default = priors.FittedValues(float(self.link(mean)), 2.5, nu)
        else:
            default = priors.FittedValues(spread.mean, 2.5 * spread.reach)
        # Lines that pass through the cells at different places can show a very small sigma.
        scalar = line.scalar.with_defaults(replace(spread, least_sd=spread.least_sd / 100))
        others = {name: getattr(scalar, name) for name in scalar.domains if name != line.linked}
        filled = replace(line, coef=line.coef or default, **others)
        kernels = tuple(filled if kernel == line else kernel for kernel in self.kernels)
        mean, root = _coefficient_prior(filled.coef, terms, rows)
        row = np.average(rows.extras["x"], axis=0, weights=rows.count)
        return replace(
            self, kernels=kernels, terms=terms, mean_row=row, coef_mean=mean, coef_root=root
        )

    def link(self, mean: Any) -> Any:
        if self.line.family == "binomial":
            return scipy.special.logit(mean)
        return np.log(mean) if self.line.scalar.discrete else mean

    def linked(self, eta: np.ndarray) -> np.ndarray:
        """The family's first parameter, from the linear predictor."""
        if self.line.family == "binomial":
            return scipy.special.expit(np.clip(eta, -600, 36))
        return np.exp(np.clip(eta, -600, 200)) if self.line.scalar.discrete else eta

    def _own(self, parameters: Parameters, at: Any, x: np.ndarray) -> list[np.ndarray]:
        """The family's parameters for some components, shaped (draw, component, row)."""
        coef = parameters["coef"][:, at]
        eta = (coef.reshape(-1, coef.shape[-1]) @ x.T).reshape(*coef.shape[:2], len(x))
        others = list(self.line.scalar.domains)[1:]
        return [self.linked(eta), *(parameters[name][:, at, None] for name in others)]

    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        pieces = []
        with np.errstate(all="ignore"):
            for kernel, at in self.scalars.blocks():
                if isinstance(kernel, PointMass):
                    own = [np.full((*parameters["coef"][:, at].shape[:2], 1), kernel.value)]
                else:
                    own = self._own(parameters, at, rows.extras["x"])
                if rows.is_interval.all():
                    pieces.append(kernel.log_interval(rows, *own))
                else:
                    possible = self.scalars.possible(kernel, rows)
                    piece = kernel.log_recorded(rows, *own)
                    pieces.append(piece if possible.all() else np.where(possible, piece, -np.inf))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)

    def means(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        """The mean response of each row under each component, shaped (draw, component, row)."""
        means = self._own(parameters, slice(None), rows.extras["x"])[0] * rows.extras.get("size", 1)
        for kernel, at in self.scalars.blocks():
            if isinstance(kernel, PointMass):
                means[:, at] = kernel.value
        return means

    def simulate(
        self, rng: np.random.Generator, parameters: Parameters, component: np.ndarray, rows: Rows
    ) -> np.ndarray:
        eta = np.einsum("np,np->n", parameters["coef"], rows.extras["x"])
        # NumPy cannot draw counts beyond about 1e18.
        first = np.minimum(self.linked(eta), 1e12 if self.line.scalar.discrete else np.inf)
        return self.scalars.simulate(rng, parameters | {self.line.linked: first}, component, rows)

    def priors(self) -> dict[str, Any]:
        coef = self.line.coef
        listed = (
            {f"coef[{term}]": p for term, p in coef} if isinstance(coef, tuple) else {"coef": coef}
        )
        others = ScalarComponents((self.line.scalar,)).priors()
        return listed | {name: prior for name, prior in others.items() if name != self.line.linked}

    def sharing(self, name: str, k: int) -> np.ndarray:
        return self.scalars.sharing(name, k)

    def sample_prior(
        self, rng: np.random.Generator, n_draws: int, k: int, common: Parameters | None = None
    ) -> tuple[Parameters, Parameters]:
        parameters, common = self.scalars.sample_prior(rng, n_draws, k, common)
        white = rng.normal(size=(n_draws, k, len(self.terms))) * self.is_line(k)[:, None]
        if nu := self.coef_df:
            white *= np.sqrt(nu / rng.chisquare(nu, (n_draws, k, 1)))
        return {"coef": self.coef_mean + white @ self.coef_root.T, **parameters}, common

    def whitened(self, coef: np.ndarray) -> np.ndarray:
        return (coef - self.coef_mean) @ np.linalg.inv(self.coef_root).T

    def start_common(self, parameters: Parameters, sizes: np.ndarray) -> Parameters:
        return self.scalars.start_common(parameters, sizes)

    def log_occam(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        reach = getattr(self.line.coef, "sigma", 2.5)
        noise = np.nan_to_num(parameters["sigma"], nan=1.0) if "sigma" in parameters else 1.0
        narrowing = len(self.terms) * np.log1p(sizes * (reach / noise) ** 2)
        squares = np.square(self.whitened(parameters["coef"])).sum(axis=-1)
        if nu := self.coef_df:
            squares = (nu + len(self.terms)) * np.log1p(squares / nu)
        each = squares + narrowing
        held = (sizes > 0.5) & self.is_line(sizes.shape[1])
        return self.scalars.log_occam(parameters, sizes) - 0.5 * np.sum(each * held, axis=1)

    def estimator(self, rows: Rows) -> Estimator:
        return partial(self._estimate, rows)

    def _estimate(self, rows: Rows, taken: np.ndarray, last: Parameters | None) -> Parameters:
        """One round of reweighted least squares, then the family's other parameters."""
        scalar, x, y = self.line.scalar, rows.extras["x"], rows.y
        size = rows.extras.get("size", np.ones(len(y)))
        white = x @ self.coef_root
        base = x @ self.coef_mean
        taken = taken * self.scalars.possible(scalar, rows) + 1e-200
        sizes = taken.sum(axis=-1)
        parameters = self.scalars.blank(taken.shape[:2])
        if scalar.discrete:
            eta = (
                last["coef"] @ x.T
                if last
                else self.link((y + 0.5) / (size + (scalar.takes == "trials")))
            )
            mean = self.linked(np.clip(eta, -25, 25))
            slope = size * mean * (1 - mean if scalar.takes == "trials" else 1) + 1e-12
            working = eta + np.clip((y - size * mean) / slope, -3, 3)
            damping = (
                1 / (1 + mean / np.nan_to_num(last["phi"], nan=1)[..., None])
                if last and "phi" in last
                else 1
            )
            weight = taken * slope * damping
        else:
            working, weight = y, taken
            sigma = np.nan_to_num(last["sigma"], nan=1)[..., None] if last else y.std() / 2
            if last and "nu" in last:
                weight = taken * 5 / (4 + ((y - last["coef"] @ x.T) / sigma) ** 2)
            weight = weight / sigma**2
        gram = (white.T * weight[:, :, None]) @ white
        gram += np.eye(white.shape[1]) * (
            1 + 1e-12 * np.trace(gram, axis1=-2, axis2=-1)[..., None, None]
        )
        solved = np.linalg.solve(gram, ((weight * (working - base)) @ white)[..., None])[..., 0]
        is_line = self.is_line(taken.shape[1])
        coef = self.coef_mean + (solved * is_line[:, None]) @ self.coef_root.T
        estimates = {"nu": np.full(sizes.shape, 4.0)}
        if "sigma" in scalar.learned:
            squares = np.sum(weight * sigma**2 * (y - coef @ x.T) ** 2, axis=-1)
            usual = (squares @ is_line / (sizes @ is_line))[:, None] + (1e-9 * y.std()) ** 2
            # A line through a few rows fits them exactly, so it borrows the usual variance.
            borrowed = np.maximum(2 * x.shape[1] + 3 - sizes, 1e-9)
            own = (squares + borrowed * usual) / (sizes + borrowed)
            estimates["sigma"] = np.sqrt(usual + 0 * own if "sigma" in scalar.shared else own)
        if "phi" in scalar.learned:
            mean = self.linked(np.clip(coef @ x.T, -25, 25))
            excess = np.sum(taken * ((y - mean) ** 2 - mean) / (1 + mean) ** 2, axis=-1)
            scale = np.sum(taken * (mean / (1 + mean)) ** 2, axis=-1)
            if "phi" in scalar.shared:
                excess, scale = (0 * a + (a @ is_line)[:, None] for a in (excess, scale))
            estimates["phi"] = np.clip(scale / np.maximum(excess, scale / 50 + 1e-300), 0.05, 50)
        for name, prior in scalar.learned.items():
            parameters[name][:, is_line] = inside(estimates[name][:, is_line], prior)
        return {"coef": coef, **parameters}

    def coordinates(self, rows: Rows) -> np.ndarray:
        """The response's residual from one line, then the covariates, which count for less."""
        x = rows.extras["x"]
        y = self.scalars.kernels[self.kernels.index(self.line)].values(rows)
        y = np.sqrt(np.abs(y)) if self.line.scalar.discrete else y
        points = np.column_stack([y - x @ np.linalg.lstsq(x, y)[0], x])
        emphasis = np.append(1, np.full(x.shape[1], 0.7 / math.sqrt(x.shape[1])))
        return points * emphasis / (points.std(axis=0) + 1e-9 * np.abs(points).max(axis=0) + 1e-300)

    def location(self, parameters: Parameters) -> np.ndarray:
        """The linear predictor at the mean of the training rows."""
        return parameters["coef"] @ self.mean_row

    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        k = parameters["coef"].shape[1]
        is_line = self.is_line(k)[:, None]
        coords = {"component": np.arange(k), "term": list(self.terms)}
        coef = Variable(np.where(is_line, parameters["coef"], np.nan), coords, is_line)
        return {"coef": coef, **self.scalars.variables(parameters)}


def _coefficient_prior(
    prior: Any, terms: tuple[str, ...], rows: Rows
) -> tuple[np.ndarray, np.ndarray]:
    x = rows.extras["x"]
    if isinstance(prior, priors.FittedValues):
        root, flat = whitening(x, rows.count)
        return prior.mu * flat, prior.sigma * root
    by_term = dict(prior) if isinstance(prior, tuple) else dict.fromkeys(terms, prior)
    if by_term.keys() != set(terms):
        raise ValueError(f"coef must give a prior for each of {list(terms)}, not {list(by_term)}.")
    mean, sd = np.array([(by_term[term].mu, by_term[term].sigma) for term in terms]).T
    return mean, np.diag(sd)
