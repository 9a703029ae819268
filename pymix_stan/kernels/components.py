"""A mixture's kernels taken together, with every prior filled in.

Parameters are held by name, in arrays whose last axis is the component. Where a component's kernel
has no such parameter the entry is NaN.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.kernels.base import Kernel
from pymix_stan.kernels.continuous import LogNormal, Normal, StudentT
from pymix_stan.kernels.discrete import PointMass
from pymix_stan.kernels.spread import Spread, least_sd, resolution
from pymix_stan.priors import HierarchicalPrecision, Prior
from pymix_stan.rows import Rows

Parameters = dict[str, np.ndarray]

AXES = {"linear": np.asarray, "log": np.log, "logit": lambda y: np.log(y) - np.log1p(-y)}
INVERSE_AXES = {"linear": np.asarray, "log": np.exp, "logit": lambda x: scipy.special.expit(x)}


def _spread(kernel: Kernel, rows: Rows, truncated: bool) -> Spread:
    """The spread of distinct, sorted rows that `kernel` could have given."""
    if kernel.discrete:
        rates = kernel.values(rows)
        return Spread(float(rates.min()), float(rates.max()))
    if kernel.axis == "log" and rows.points.min() <= 0:
        rows = rows.take(rows.points > 0)
    if not len(rows):
        return Spread(0.0, 0.0)
    exact = rows.take(~rows.is_interval) if rows.is_interval.any() else rows
    narrowest = least_sd(*resolution(exact.y, exact.count)) if len(exact) else 0.0
    if not len(exact):
        # Bins cannot show a component much narrower than themselves.
        widths = rows.extras["upper"] - rows.y
        narrowest = widths.min() / 10 if np.isfinite(widths).any() else 0.0
    ends = np.array([rows.points.min(), rows.points.max()])
    # Where the scale stretches, the limit is the loosest that any row needs.
    stretch = {"linear": 1.0, "log": 1 / max(ends[1], 1e-300), "logit": 4.0}[kernel.axis]
    low, high = AXES[kernel.axis](ends).tolist()
    values = AXES[kernel.axis](rows.points)
    mean = float(np.average(values, weights=rows.count))
    sd = math.sqrt(np.average((values - mean) ** 2, weights=rows.count))
    reach = max(sd, (high - mean) / 3, (mean - low) / 3) or abs(mean) or 1.0
    # Components can lie beyond data that were cut off.
    is_cut = truncated or np.isinf([rows.y, rows.extras.get("upper", rows.y)]).any()
    return Spread(low, high, float(narrowest * stretch), mean, reach * (3 if is_cut else 1))


@dataclass(frozen=True)
class Components:
    """One kernel for all components, or one for each."""

    kernels: tuple[Kernel, ...]

    def with_defaults(self, rows: Rows, truncated: bool) -> "Components":
        """Fill in the priors that were left out, from distinct rows in sorted order."""
        filled = []
        for kernel in self.kernels:
            possible = self.possible(kernel, rows)
            own = rows.take(possible) if possible.any() and not possible.all() else rows
            if self._unlike_scales and isinstance(kernel, LogNormal) and kernel.sigma is None:
                # One precision rate cannot serve y and log y at once.
                kernel = replace(kernel, sigma=priors.LogNormal(math.log(0.5), 1.5))
            is_open = any(getattr(kernel, name) is None for name in kernel.domains)
            filled.append(kernel.with_defaults(_spread(kernel, own, truncated)) if is_open else kernel)
        return Components(tuple(filled))

    @property
    def _unlike_scales(self) -> bool:
        return any(isinstance(kernel, Normal | StudentT) for kernel in self.kernels)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for kernel in self.kernels for name in kernel.domains))

    @cached_property
    def discrete(self) -> bool:
        return all(kernel.discrete for kernel in self.kernels)

    @cached_property
    def atoms(self) -> list[float]:
        """The values of the point masses."""
        return [kernel.value for kernel in self.kernels if isinstance(kernel, PointMass)]

    @cached_property
    def rate_priors(self) -> list[priors.Gamma]:
        """The distinct priors on a precision rate; a valid model has at most one."""
        inner = [priors.untruncated(p) for kernel in self.kernels for p in kernel.learned.values()]
        return list({p.rate: 0 for p in inner if isinstance(p, HierarchicalPrecision)})

    @cached_property
    def conjugate(self) -> bool:
        """Whether the Gibbs sampler can draw every parameter exactly."""
        return all(
            isinstance(priors.untruncated(prior), kernel.conjugate_priors.get(name, ()))
            for kernel in self.kernels
            for name, prior in kernel.learned.items()
        )

    @property
    def needs_trials(self) -> bool:
        return any(kernel.takes == "trials" for kernel in self.kernels)

    def check_arguments(self, given: dict[str, Any]) -> None:
        """Refuse trials, exposures or errors that these kernels have no use for."""
        takers = {"trials": "Binomial", "exposure": "Poisson", "se": "Normal"}
        for name, taker in takers.items():
            # A point mass is the same at any exposure, but an error would blur it.
            users = [k for k in self.kernels if name == "se" or not isinstance(k, PointMass)]
            others = [kernel for kernel in users if kernel.takes != name]
            if given.get(name) is not None and (others or not users):
                raise ValueError(
                    f"{name}= goes with {taker} kernels only, not with "
                    f"{type((others or self.kernels)[0]).__name__}. Leave it out."
                )

    def blocks(self) -> Iterator[tuple[Kernel, slice]]:
        """Each kernel, and the components that it serves."""
        for b, kernel in enumerate(self.kernels):
            yield kernel, slice(None) if len(self.kernels) == 1 else slice(b, b + 1)

    def groups(self, k: int) -> np.ndarray:
        """A number for each component; equal numbers mark equal kernels and priors."""
        return np.broadcast_to([self.kernels.index(kernel) for kernel in self.kernels], k).copy()

    def learned(self, name: str, k: int) -> np.ndarray:
        """Whether each component learns this parameter."""
        return np.broadcast_to([name in kernel.learned for kernel in self.kernels], k)

    def sharing(self, name: str, k: int) -> np.ndarray:
        """Whether each component takes part in a common value of this parameter."""
        flags = [name in kernel.shared for kernel in self.kernels]
        return self.learned(name, k) & np.broadcast_to(flags, k)

    def possible(self, kernel: Kernel, rows: Rows) -> np.ndarray:
        """Whether `kernel` could have given each row's point."""
        possible = kernel.supports(rows)
        if self.atoms and not kernel.discrete:
            # A density cannot compete with a probability, or results would depend on the units.
            possible = possible & (rows.is_interval | ~np.isin(rows.y, self.atoms))
        return possible

    def reaches(self, kernel: Kernel, rows: Rows) -> np.ndarray:
        """Whether `kernel` could have given each row, be it a point or an interval."""
        possible = self.possible(kernel, rows)
        if not rows.is_interval.any():
            return possible
        low, high = kernel.support(rows)
        first, last = np.maximum(rows.y, low), np.minimum(rows.extras["upper"], high)
        if kernel.discrete and low is not high:
            first, last = np.ceil(first), np.floor(last)
        return np.where(
            rows.is_interval, first <= last if kernel.discrete else first < last, possible
        )

    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        """Log densities, or log probabilities of intervals, shaped (draw, component, row)."""
        pieces = []
        with np.errstate(all="ignore"):
            for kernel, at in self.blocks():
                own = [parameters[name][:, at, None] for name in kernel.domains]
                if rows.is_interval.all():
                    pieces.append(kernel.log_interval(rows, *own))
                    continue
                piece = kernel.log_density(rows, *own)
                if not (possible := self.possible(kernel, rows)).all():
                    piece[..., ~possible] = -np.inf
                if rows.is_interval.any():
                    intervals = rows.take(rows.is_interval)
                    piece[..., rows.is_interval] = kernel.log_interval(intervals, *own)
                pieces.append(piece)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)

    def blank(self, shape: tuple[int, ...]) -> Parameters:
        """Parameters with the fixed values filled in."""
        parameters = {name: np.full(shape, np.nan) for name in self.names}
        for kernel, at in self.blocks():
            for name in kernel.domains.keys() - kernel.learned.keys():
                parameters[name][:, at] = getattr(kernel, name)
        return parameters

    def precision_rate(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        """The mean of the precision rate, given the components that hold rows."""
        shape, rate = self.rate_priors[0].shape, self.rate_priors[0].rate
        for kernel, at in self.blocks():
            prior = priors.untruncated(kernel.learned.get("sigma"))
            if isinstance(prior, HierarchicalPrecision):
                held = sizes[:, at] > 0.5
                shape = shape + prior.shape * held.sum(axis=1)
                rate = rate + np.sum(held / parameters["sigma"][:, at] ** 2, axis=1)
        return np.broadcast_to(shape / rate, len(sizes))

    def log_occam(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        """Roughly, the log prior mass of the parameter values that fit as well as these.

        Added to the log-likelihood, it gives the posterior mass of a mode to a few log units.
        """
        total = np.zeros(len(sizes))
        rate = None
        if self.rate_priors:
            rate = self.precision_rate(parameters, sizes)[:, None]
            total += self.rate_priors[0].shape * np.log(rate[:, 0])
        for kernel, at in self.blocks():
            for name, prior in kernel.learned.items():
                values = parameters[name][:, at]
                if isinstance(inner := priors.untruncated(prior), HierarchicalPrecision):
                    assert rate is not None
                    prior = inner.given(rate)
                is_location = name == "mu" and "sigma" in kernel.domains
                reach = parameters["sigma"][:, at] if is_location else np.abs(values)
                with np.errstate(all="ignore"):
                    mass = prior.log_density(values) + np.log(reach * np.sqrt(6 / sizes[:, at]))
                mass = np.where(sizes[:, at] > 0.5, np.minimum(mass, 0), 0)
                total += mass.min(axis=1) if name in kernel.shared else mass.sum(axis=1)
        return total

    def sample_prior(
        self, rng: np.random.Generator, n_draws: int, k: int, rate: np.ndarray | None = None
    ) -> tuple[Parameters, dict[str, np.ndarray]]:
        """Draws of the parameters, and of the precision rate unless it is given."""
        parameters = self.blank((n_draws, k))
        if self.rate_priors and rate is None:
            rate = self.rate_priors[0].sample(rng, n_draws)
        for kernel, at in self.blocks():
            for name, prior in kernel.learned.items():
                if isinstance(priors.untruncated(prior), HierarchicalPrecision):
                    prior = prior.given(rate[:, None])  # type: ignore[attr-defined,index]
                target = parameters[name][:, at]
                target[:] = inside(prior.sample(rng, target.shape), kernel.learned[name])
        for name in self.names:
            if (sharing := self.sharing(name, k)).any():
                parameters[name][:, sharing] = parameters[name][:, [sharing.argmax()]]
        return parameters, {} if rate is None else {"precision_rate": rate}

    def simulate(
        self, rng: np.random.Generator, parameters: Parameters, component: np.ndarray, rows: Rows
    ) -> np.ndarray:
        """A value for each row, from its own component, whose parameters lie along the rows."""
        y = np.empty(len(component))
        for b, kernel in enumerate(self.kernels):
            at = (component == b) | (len(self.kernels) == 1)
            own = [parameters[name][at] for name in kernel.domains]
            if at.any():
                y[at] = kernel.simulate(rng, rows.take(at).extras, *own)
        return y

    def location(self, parameters: Parameters) -> np.ndarray:
        """What components are ordered by, shaped (draw, component)."""
        pieces = [
            kernel.location(*(parameters[name][:, at] for name in kernel.domains))
            for kernel, at in self.blocks()
        ]
        return np.concatenate(pieces, axis=1)

    def pool(self, parameters: Parameters, shares: np.ndarray) -> Parameters:
        """The parameters of clusters, from their `shares` (draw, cluster, component)."""
        (kernel,) = self.kernels
        pooled = kernel.pool(shares, *(parameters[name][:, None] for name in kernel.domains))
        return dict(zip(kernel.domains, pooled, strict=True))

    def coordinates(self, rows: Rows) -> np.ndarray:
        """The rows as points, shaped (row, dimension), whose distances suggest clusters."""
        kernel = next((kernel for kernel in self.kernels if kernel.learned), self.kernels[0])
        if kernel.discrete:
            return np.sqrt(np.abs(kernel.values(rows)))[:, None]
        inside = kernel.supports(rows) & (rows.points > 0) | (kernel.axis == "linear")
        points = np.full(len(rows), np.nan)
        points[inside] = AXES[kernel.axis](rows.points[inside])
        return np.where(inside, points, points[inside].min() - 1 if inside.any() else 0)[:, None]

    def smooth_runs(self, rows: Rows) -> Iterator[tuple[np.ndarray | slice, str]]:
        """Split rows into sets that differ only in a value on which the likelihood is smooth.

        Each comes with the scale on which it is smooth, or with "" if it is not such a set.
        """
        if self.discrete or rows.subject is not None:
            yield slice(None), ""
            return
        keys = [rows.extras[name] for name in rows.extras if name != "upper"]
        keys += [np.asarray(self.possible(kernel, rows)) for kernel in self.kernels]
        if "upper" in rows.extras:
            open_ends = np.isinf(rows.y) + 2 * np.isinf(rows.extras["upper"])
            keys += [np.where(rows.is_interval & (open_ends == 0), 3, open_ends)]
        keys = [key for key in keys if (key != key[0]).any()]
        runs: list[np.ndarray | slice] = [slice(None)]
        if keys:
            order = np.lexsort(keys)
            changes = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
            runs = list(np.split(order, np.flatnonzero(changes) + 1))
        for run in runs:
            first = rows.take(run if isinstance(run, slice) else run[:1]).take(slice(1))
            n_open = np.isinf([first.y, first.extras.get("upper", first.y)]).sum()
            axes = {kernel.axis for kernel in self.kernels if kernel.supports(first)[0]}
            has_steps = first.is_interval[0] and (n_open != 1 or len(self.kernels) > 1)
            if has_steps or not np.isfinite(first.points[0]) or not axes:
                yield run, ""
            else:
                yield run, next(axis for axis in ("logit", "log", "linear") if axis in axes)


def limits(prior: Prior) -> tuple[float, float]:
    """The least and greatest values strictly inside the prior's support and short of overflow."""
    low, high = prior.support
    least = low + max(1e-12 * abs(low), 1e-100) if low > -np.inf else -1e100
    most = high - max(1e-12 * abs(high), 1e-100) if high < np.inf else 1e100
    return least, most


def inside(values: np.ndarray, prior: Prior) -> np.ndarray:
    return np.clip(values, *limits(prior))
