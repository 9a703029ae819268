"""The multivariate normal kernel."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from pymix_stan import priors
from pymix_stan.data import columns, frames
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.base import Estimator, Kernel, Parameters, TableComponents, Variable
from pymix_stan.kernels.multivariate import gaussian
from pymix_stan.kernels.scalar.spread import spread_of
from pymix_stan.priors import HierarchicalWishart, InverseWishart

COVARIANCES = ("full", "shared", "diagonal")

MOST_COVARIANCE_CELLS = 12_000
"""Components times columns squared: at this many, the default draws take about 400 MB."""

_MOST_COLUMNS_IN_FULL = 10


@dataclass(frozen=True, repr=False)
class MultivariateNormal(Kernel):
    """A row of several columns ~ Normal(mu, cov). Missing cells are summed out.

    Parameters
    ----------
    covariance : {"full", "shared", "diagonal"}
        Each component's own matrix, one for all of them, or independent columns.
    mu : priors.Normal, or a list with one for each column, optional
    cov : priors.InverseWishart or priors.HierarchicalWishart, optional

    Examples
    --------
    >>> MultivariateNormal(covariance="shared")
    MultivariateNormal(covariance='shared')
    """

    covariance: str = "full"
    mu: Any = None
    cov: InverseWishart | HierarchicalWishart | None = None

    def __post_init__(self) -> None:
        self._set("covariance", str(self.covariance).lower())
        if self.covariance not in COVARIANCES:
            raise ValueError(f"covariance must be one of {COVARIANCES}, not {self.covariance!r}.")
        if self.mu is not None:
            self._set("mu", tuple(self.mu) if isinstance(self.mu, list | tuple) else (self.mu,))
            if not all(isinstance(prior, priors.Normal) for prior in self.mu):
                raise TypeError(f"{self._label('mu')} must be a priors.Normal, or one per column.")
        if not isinstance(self.cov, InverseWishart | HierarchicalWishart | None):
            raise TypeError(f"{self._label('cov')} must be a priors.InverseWishart.")


@dataclass(frozen=True, eq=False)
class MultivariateComponents(TableComponents):
    """Parameters are `mu` (draw, component, column) and `cov`, as in `gaussian`."""

    names: tuple[str, ...] = ()
    steps: tuple[float, ...] = ()
    """The finest resolution of each column, or nothing if all are exact."""

    imputes_rows: ClassVar = True

    @property
    def kernel(self) -> Any:
        return self.kernels[0]

    @property
    def centre(self) -> np.ndarray:
        return np.array([prior.mu for prior in self.kernel.mu])

    @property
    def scale(self) -> np.ndarray:
        return np.array([prior.sigma for prior in self.kernel.mu])

    @property
    def is_hierarchical(self) -> bool:
        return isinstance(self.kernel.cov, HierarchicalWishart)

    @property
    def rounding(self) -> np.ndarray:
        """The variance of each column's rounding error."""
        return np.square(self.steps or np.zeros(len(self.names))) / 12

    @property
    def guard(self) -> np.ndarray:
        """The width over which Stan averages the log density, so that no variance reaches 0."""
        return np.sqrt(12 * self.rounding) / 30

    def code(self, table: pd.DataFrame, codings: dict[str, Any], is_new: bool) -> np.ndarray:
        each = [columns.numbers(table[name], f"column {name!r}", missing=True) for name in table]
        return np.column_stack(each)

    def with_defaults(self, observed: Observations) -> Self:
        rows, kernel = observed.distinct, self.kernel
        names = tuple(map(str, observed.codings["columns"]))
        each = [Rows(x, rows.count).take(~np.isnan(x)) for x in rows.y.T]
        if dull := [name for name, x in zip(names, each, strict=True) if len(np.unique(x.y)) < 2]:
            raise ValueError(f"The columns {dull} are constant or empty, so drop them.")
        self._check_rank(rows, names)
        named = zip(each, names, strict=True)
        spreads = [spread_of(x, "linear", False, f"column {name!r}") for x, name in named]
        mu = kernel.mu or tuple(priors.Normal(s.mean, s.reach) for s in spreads)
        d = len(names)
        cov = kernel.cov or HierarchicalWishart(
            # Each variance then has Richardson and Green's prior.
            4 if kernel.covariance == "diagonal" else d + 3,
            [priors.Gamma(0.2, 10 / s.width**2) for s in spreads],
        )
        if isinstance(cov, InverseWishart):
            cov = replace(cov, scale=_one_each(cov.scale, names, "cov's scale"))
        elif len(cov.rate) != d:
            raise ValueError(f"HierarchicalWishart needs a rate for each of {list(names)}.")
        if kernel.covariance != "diagonal" and cov.df <= d - 1:
            raise ValueError(f"cov's df must exceed {d - 1} for {d} columns, not {cov.df:g}.")
        filled = replace(kernel, mu=_one_each(mu, names, "mu"), cov=cov)
        return replace(self, kernels=(filled,), names=names)

    def _check_rank(self, rows: Rows, names: tuple[str, ...]) -> None:
        complete = rows.y[~np.isnan(rows.y).any(axis=1)]
        if self.kernel.covariance == "diagonal" or len(complete) <= len(names) + 1:
            return
        varying = np.flatnonzero(np.ptp(complete, axis=0) > 0)
        values = complete[:, varying]
        if len(varying) and len(
            dependent := frames.dependent_columns(values - values.mean(axis=0))
        ):
            raise ValueError(
                f"The columns {[names[j] for j in varying[dependent]]} are collinear: one is a "
                "linear function of the others, so no covariance fits them. Drop one of them."
            )

    @property
    def most_components(self) -> int:
        if self.kernel.covariance == "diagonal":
            return super().most_components
        return min(MOST_COVARIANCE_CELLS // len(self.names) ** 2, super().most_components)

    @property
    def n_free(self) -> int:
        d = len(self.names)
        return d + {"full": d * (d + 1) // 2, "shared": 0, "diagonal": d}[self.kernel.covariance]

    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        return gaussian.log_density(parameters["mu"], parameters["cov"], rows.y)

    def simulate(
        self, rng: np.random.Generator, parameters: Parameters, component: np.ndarray, rows: Rows
    ) -> np.ndarray:
        mu, cov = parameters["mu"], parameters["cov"]
        noise = rng.normal(size=mu.shape)
        if gaussian.is_diagonal(mu, cov):
            return mu + np.sqrt(cov) * noise
        return mu + np.einsum("nij,nj->ni", gaussian.cholesky(cov), noise)

    def priors(self) -> dict[str, Any]:
        return {"mu": self.kernel.mu, "cov": self.kernel.cov}

    def sharing(self, name: str, k: int) -> np.ndarray:
        return np.full(k, name == "cov" and self.kernel.covariance == "shared")

    def _rate(self, common: Parameters, n: int) -> np.ndarray:
        if self.is_hierarchical:
            return common["precision_rate"]
        return np.tile(self.kernel.cov.scale, (n, 1)) / 2

    def sample_prior(
        self, rng: np.random.Generator, n_draws: int, k: int, common: Parameters | None = None
    ) -> tuple[Parameters, Parameters]:
        d, prior = len(self.names), self.kernel.cov
        if self.is_hierarchical and not common:
            rates = np.column_stack([rate.sample(rng, n_draws) for rate in prior.rate])
            common = {"precision_rate": np.maximum(rates, 1e-100)}
        scale = 2 * self._rate(common or {}, n_draws)[:, None]
        if self.kernel.covariance == "diagonal":
            cov = scale / rng.chisquare(prior.df, (n_draws, k, d))
        else:
            n = 1 if self.kernel.covariance == "shared" else k
            bartlett = np.tril(rng.normal(size=(n_draws, n, d, d)), -1)
            bartlett[..., range(d), range(d)] = np.sqrt(
                rng.chisquare(prior.df - d + 1 + np.arange(d), (n_draws, n, d))
            )
            root = np.sqrt(scale)[..., None] * np.linalg.inv(bartlett)
            cov = np.repeat(root @ root.swapaxes(-1, -2), k // n, axis=1)
        mu = rng.normal(self.centre, self.scale, (n_draws, k, d))
        rate = {"precision_rate": scale[:, 0] / 2} if self.is_hierarchical else {}
        return {"mu": mu, "cov": cov}, rate

    def _precisions(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal of each precision, and its log determinant."""
        mu, cov = parameters["mu"], parameters["cov"]
        if gaussian.is_diagonal(mu, cov):
            return 1 / cov, -np.log(cov).sum(axis=-1)
        whitener = np.linalg.inv(gaussian.cholesky(cov))
        log_det = 2 * np.log(np.diagonal(whitener, axis1=-2, axis2=-1)).sum(axis=-1)
        return np.square(whitener).sum(axis=-2), log_det

    def _owners(self, sizes: np.ndarray) -> np.ndarray:
        """How many rows inform each component's covariance; a shared one is counted once."""
        if self.kernel.covariance != "shared":
            return np.where(sizes > 0.5, sizes, 0)
        return np.pad(sizes.sum(axis=1, keepdims=True), ((0, 0), (0, sizes.shape[1] - 1)))

    def start_common(self, parameters: Parameters, sizes: np.ndarray) -> Parameters:
        if not self.is_hierarchical:
            return {}
        prior, held = self.kernel.cov, self._owners(sizes) > 0
        shape = [rate.shape for rate in prior.rate] + prior.df / 2 * held.sum(axis=1)[:, None]
        total = np.einsum("sk,skd->sd", held, self._precisions(parameters)[0])
        return {"precision_rate": shape / ([rate.rate for rate in prior.rate] + total)}

    def log_occam(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        d, df = len(self.names), self.kernel.cov.df
        precision, log_det = self._precisions(parameters)
        standard = (parameters["mu"] - self.centre) / self.scale
        shrinkage = np.log1p(sizes[..., None] * precision * self.scale**2)
        total = -0.5 * np.sum((standard**2 + shrinkage).sum(axis=-1) * (sizes > 0.5), axis=1)
        # The Wishart density against that at its own mean, and how much the rows narrow it.
        rate = 2 * self._rate(self.start_common(parameters, sizes), len(sizes))[:, None] / df
        misfit = (
            df / 2 * (log_det + np.log(rate).sum(axis=-1) - (rate * precision).sum(axis=-1) + d)
        )
        n_free = d if self.kernel.covariance == "diagonal" else d * (d + 1) / 2
        owners = self._owners(sizes)
        each = (
            misfit - n_free / 2 * np.log1p(owners / df) - 0.5 * owners * (precision @ self.rounding)
        )
        return total + np.sum(each * (owners > 0), axis=1)

    def estimator(self, rows: Rows) -> Estimator:
        return partial(self._estimate, np.ascontiguousarray((rows.y - self.centre).T))

    def _estimate(self, y: np.ndarray, taken: np.ndarray, last: Parameters | None) -> Parameters:
        """Moments of `y` (column, row); a gap takes its component's mean and variance."""
        gaps, d = np.isnan(y), len(y)
        taken = taken + 1e-200
        sizes = taken.sum(axis=-1)
        counted = taken @ ~gaps.T + 1e-200
        mu = taken @ np.where(gaps, 0, y).T / counted
        residual = y - mu[..., None]
        if gaps.any():
            residual[..., gaps] = 0
        weighted = residual * taken[:, :, None]
        own = np.vecdot(weighted, residual) / counted + self.rounding
        evidence = np.maximum(sizes - 1.5, 1e-9)[..., None]
        floor = (1e-9 * self.scale) ** 2
        usual = np.exp(np.sum(evidence * np.log(own + floor), axis=1) / evidence.sum(axis=1))[
            :, None
        ]
        # A component with few rows for its columns borrows the usual variances.
        borrowed = np.maximum((3 if self.kernel.covariance == "diagonal" else 2 * d + 2) - sizes, 0)
        kept = (sizes / (sizes + borrowed))[..., None]
        cov = variance = kept * own + (1 - kept) * usual + floor
        if self.kernel.covariance != "diagonal":
            cov = weighted @ residual.swapaxes(-1, -2) / sizes[..., None, None]
            cov[..., range(d), range(d)] = own * (1 + 1e-9) + floor
            cov = self._shrunk(cov, sizes[..., None, None], kept, variance)
        return {
            "mu": mu + self.centre,
            "cov": np.broadcast_to(cov, mu.shape[:2] + cov.shape[2:]).copy(),
        }

    def _shrunk(
        self, cov: np.ndarray, sizes: np.ndarray, kept: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """Sample covariances drawn towards the prior's scale, as the posterior draws them.

        A learned scale follows each column's variance given the others. Its marginal variance
        would swamp the narrow directions of correlated columns.
        """
        prior, eye = self.kernel.cov, np.eye(cov.shape[-1])
        filled = np.where(eye, variance[..., None], kept[..., None] * cov)
        if self.kernel.covariance == "shared":
            total = sizes.sum(axis=1, keepdims=True)
            cov, filled = (np.sum(sizes * x, axis=1, keepdims=True) / total for x in (cov, filled))
            sizes, kept = total, np.ones((len(cov), 1, 1))
        if self.is_hierarchical:
            precision = np.diagonal(np.linalg.inv(filled * (1 + 1e-9 * eye)), axis1=-2, axis2=-1)
            scale = prior.df * kept.sum(axis=1) / np.sum(kept * precision, axis=1)
        else:
            scale = np.array([prior.scale])
        return (sizes * cov + scale[:, None, None] * eye) / (sizes + prior.df)

    def coordinates(self, rows: Rows) -> np.ndarray:
        return np.nan_to_num((rows.y - self.centre) / self.scale)

    def metrics(self, rows: Rows) -> list[np.ndarray]:
        standard = self.coordinates(rows)
        covariance = np.atleast_2d(np.cov(standard.T, aweights=rows.count, bias=True))
        variances, axes = np.linalg.eigh(covariance)
        white = standard @ axes / np.sqrt(variances + 1e-10 * variances.max() + 1e-300)
        return [standard, white, standard * self.scale / self.scale.max()]

    def location(self, parameters: Parameters) -> np.ndarray:
        return parameters["mu"][..., 0]

    def pool(self, parameters: Parameters, shares: np.ndarray) -> Parameters:
        pooled = super().pool(parameters, shares)
        if self.kernel.covariance != "shared":
            apart = parameters["mu"][:, None] - pooled["mu"][:, :, None]
            weighted = shares[..., None] * apart
            is_diagonal = self.kernel.covariance == "diagonal"
            pooled["cov"] += (
                (weighted * apart).sum(axis=2) if is_diagonal else weighted.swapaxes(-1, -2) @ apart
            )
        return pooled

    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        mu, cov, d = parameters["mu"], parameters["cov"], len(self.names)
        coords = {"component": np.arange(mu.shape[1]), "column": list(self.names)}
        if gaussian.is_diagonal(mu, cov):
            return {"mu": Variable(mu, coords), "cov": Variable(cov, coords)}
        # The summary leaves out the mirror image, and for many columns all but the variances.
        shown = np.tri(d, dtype=bool) if d <= _MOST_COLUMNS_IN_FULL else np.eye(d, dtype=bool)
        square = coords | {"other_column": list(self.names)}
        if self.kernel.covariance == "shared":
            cov, square = cov[:, 0], {dim: x for dim, x in square.items() if dim != "component"}
        return {"mu": Variable(mu, coords), "cov": Variable(cov, square, shown)}

    def notes(self, rows: Rows) -> list[str]:
        steps = np.diff(np.sort(rows.y, axis=0), axis=0)
        counts_up = np.all(steps == 1, axis=0) & np.isin(rows.y.min(axis=0), (0, 1))
        return [
            f"The column {name!r} only numbers the rows. If it is no measurement, leave it out."
            for name in compress(self.names, counts_up & (len(rows) >= 20))
        ]

    def common_coords(self, name: str) -> dict[str, Any]:
        return {"column": list(self.names)}


def _one_each(values: tuple[Any, ...], names: tuple[str, ...], what: str) -> tuple[Any, ...]:
    if len(values) not in (1, len(names)):
        raise ValueError(
            f"MultivariateNormal's {what} must have one entry for each of {list(names)}."
        )
    return values * (len(names) // len(values))
