"""Scalar kernels taken together. Where a component's kernel lacks a parameter it is NaN."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymix_stan import priors
from pymix_stan.data import frames
from pymix_stan.data.observations import Observations, observe, refuse_unused
from pymix_stan.data.rows import Rows
from pymix_stan.kernels.base import Components, Estimator, Parameters, Variable
from pymix_stan.kernels.scalar import checks
from pymix_stan.kernels.scalar.axes import AXES
from pymix_stan.kernels.scalar.continuous import LogNormal, Normal, StudentT
from pymix_stan.kernels.scalar.discrete import PointMass
from pymix_stan.kernels.scalar.kernel import ScalarKernel, inside
from pymix_stan.kernels.scalar.moments import MomentMatcher
from pymix_stan.priors import Gamma, HierarchicalPrecision


@dataclass(frozen=True)
class ScalarComponents(Components):
    kernels: tuple[ScalarKernel, ...]

    def observe(
        self, data: Any, given: dict[str, Any], like: Observations | None = None
    ) -> Observations:
        checks.check_arguments(self.kernels, given)
        if like is not None and frames.has_names(data) and like.name in frames.frame(data):
            data = frames.frame(data)[like.name]
        observed = observe(data, given, infinite=like is not None)
        self.fill_sizes(observed.rows, like)
        return observed

    def fill_sizes(self, rows: Rows, like: Observations | None) -> None:
        """Trials or exposure that never varied in training need not be given again."""
        sizes = None if like is None else like.rows.extras.get("size")
        if sizes is not None and np.ptp(sizes) == 0:
            rows.extras.setdefault("size", np.full(len(rows), sizes[0]))
        if self.needs_trials and "size" not in rows.extras:
            raise ValueError(
                "Binomial kernels need the number of trials of each row: trials=, "
                "which is 1 for a yes or no."
            )
        if sizes is not None and "size" not in rows.extras:
            raise ValueError(
                "The exposure varied among the training rows, so new rows need theirs: exposure=, "
                "which is 1 for a rate."
            )

    def check_model(self, k: int | None) -> None:
        checks.check_kernels(self.kernels, k)

    def possible_rows(self, observed: Observations) -> np.ndarray:
        return np.array([self.reaches(kernel, observed.rows) for kernel in self.kernels])

    @property
    def needs(self) -> str:
        return "; ".join(dict.fromkeys(f"{type(k).__name__} needs {k.needs}" for k in self.kernels))

    def template(
        self, n: int, given: dict[str, Any], like: Observations, rng: np.random.Generator
    ) -> Rows:
        refuse_unused(given, "simulate()", "labels")
        return self.observe(np.zeros(n), given, like).rows

    def is_mass(self, rows: Rows) -> np.ndarray:
        return self.discrete | rows.is_interval | np.isin(rows.y, self.atoms)

    def with_defaults(self, observed: Observations) -> Self:
        rows, truncated = observed.distinct, observed.truncate is not None
        filled = []
        for kernel in self.kernels:
            possible = self.possible(kernel, rows)
            own = rows.take(possible) if possible.any() and not possible.all() else rows
            if self._unlike_scales and isinstance(kernel, LogNormal) and kernel.sigma is None:
                # One precision rate cannot serve y and log y at once.
                kernel = replace(kernel, sigma=priors.LogNormal(math.log(0.5), 1.5))
            if kernel.lacks_priors:
                kernel = kernel.with_defaults(kernel.spread(own, truncated))
            filled.append(kernel)
        result = replace(self, kernels=tuple(filled))
        checks.check_ties(result.kernels, result.rate_priors)
        return result

    def priors(self) -> dict[str, Any]:
        listed = {}
        for b, kernel in enumerate(self.kernels):
            for name in kernel.domains:
                is_own = len(self.kernels) > 1 and name not in kernel.shared
                listed[f"{name}[{b}]" if is_own else name] = getattr(kernel, name)
        return listed

    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        result = {}
        for name in self.names:
            values = parameters[name]
            k = values.shape[1]
            learned, sharing = self.learned(name, k), self.sharing(name, k)
            if sharing.any() and (sharing == learned).all():
                result[name] = Variable(values[:, sharing.argmax()], {})
            elif learned.any():
                result[name] = Variable(values, {"component": np.arange(k)}, learned)
        return result

    def estimator(self, rows: Rows) -> Estimator:
        blocks = [(k, at, self.possible(k, rows)) for k, at in self.blocks() if k.learned]
        return MomentMatcher(self, self.blank, blocks, rows)

    def unidentified(self, rows: Rows, k: int) -> list[str]:
        return (
            checks.too_few_trials(rows, k, int(self.learned("p", k).sum()))
            if self.needs_trials
            else []
        )

    def notes(self, rows: Rows) -> list[str]:
        return checks.recurring_values(rows, self.is_mass(rows))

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
    def rate_priors(self) -> list[Gamma]:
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

    def blocks(self) -> Iterator[tuple[ScalarKernel, slice]]:
        """Each kernel, and the components that it serves."""
        for b, kernel in enumerate(self.kernels):
            yield kernel, slice(b, b + 1 if b + 1 < len(self.kernels) else None)

    def learned(self, name: str, k: int) -> np.ndarray:
        """Whether each component learns this parameter."""
        return self.by_component([name in kernel.learned for kernel in self.kernels], k)

    def sharing(self, name: str, k: int) -> np.ndarray:
        flags = [name in kernel.shared for kernel in self.kernels]
        return self.learned(name, k) & self.by_component(flags, k)

    def possible(self, kernel: ScalarKernel, rows: Rows) -> np.ndarray:
        """Whether `kernel` could have given each row's point."""
        possible = kernel.supports(rows)
        if self.atoms and not kernel.discrete:
            # A density cannot compete with a probability, or results would depend on the units.
            possible = possible & (rows.is_interval | ~np.isin(rows.y, self.atoms))
        return possible

    def reaches(self, kernel: ScalarKernel, rows: Rows) -> np.ndarray:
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
        pieces = []
        with np.errstate(all="ignore"):
            for kernel, at in self.blocks():
                own = [parameters[name][:, at, None] for name in kernel.domains]
                if rows.is_interval.all():
                    pieces.append(kernel.log_interval(rows, *own))
                    continue
                piece = kernel.log_recorded(rows, *own)
                if not (possible := self.possible(kernel, rows)).all():
                    piece[..., ~possible] = -np.inf
                if rows.is_interval.any():
                    intervals = rows.take(rows.is_interval)
                    piece[..., rows.is_interval] = kernel.log_interval(intervals, *own)
                pieces.append(piece)
            result = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
            if rows.is_interval.any():
                self._mend_far_intervals(result, parameters, rows)
        return result

    def _mend_far_intervals(self, result: np.ndarray, parameters: Parameters, rows: Rows) -> None:
        """Redo, the slow way, the intervals whose probability underflowed in every component."""
        lost = (result.max(axis=1, keepdims=True) == -np.inf) & rows.is_interval
        for kernel, at in self.blocks() if lost.any() else ():
            own = result[:, at]
            cells = np.argwhere(np.broadcast_to(lost & self.reaches(kernel, rows), own.shape))
            for first in range(0, len(cells), 1000):
                draw, k, row = cells[first : first + 1000].T
                values = [parameters[name][:, at][draw, k] for name in kernel.domains]
                own[draw, k, row] = kernel.log_far_interval(rows.take(row), *values)

    def blank(self, shape: tuple[int, ...]) -> Parameters:
        """Parameters with the fixed values filled in."""
        parameters = {name: np.full(shape, np.nan) for name in self.names}
        for kernel, at in self.blocks():
            for name in kernel.domains.keys() - kernel.learned.keys():
                parameters[name][:, at] = getattr(kernel, name)
        return parameters

    def _precision_rate(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        """The mean of the precision rate, given the components that hold rows."""
        first = self.rate_priors[0]
        shape, rate = np.full(len(sizes), first.shape), np.full(len(sizes), first.rate)
        for kernel, at in self.blocks():
            prior = priors.untruncated(kernel.learned.get("sigma"))
            if isinstance(prior, HierarchicalPrecision):
                held = sizes[:, at] > 0.5
                shape = shape + prior.shape * held.sum(axis=1)
                rate = rate + np.sum(held / parameters["sigma"][:, at] ** 2, axis=1)
        return shape / rate

    def start_common(self, parameters: Parameters, sizes: np.ndarray) -> Parameters:
        return (
            {"precision_rate": self._precision_rate(parameters, sizes)} if self.rate_priors else {}
        )

    def log_occam(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        total = np.zeros(len(sizes))
        rate = None
        if self.rate_priors:
            rate = self._precision_rate(parameters, sizes)[:, None]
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
        self, rng: np.random.Generator, n_draws: int, k: int, common: Parameters | None = None
    ) -> tuple[Parameters, dict[str, np.ndarray]]:
        parameters = self.blank((n_draws, k))
        rate = (common or {}).get("precision_rate")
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
        y = np.empty(len(component))
        for b, kernel in enumerate(self.kernels):
            at = np.minimum(component, len(self.kernels) - 1) == b
            own = [parameters[name][at] for name in kernel.domains]
            if at.any():
                y[at] = kernel.simulate(rng, rows.take(at).extras, *own)
        return y

    def location(self, parameters: Parameters) -> np.ndarray:
        pieces = [
            kernel.location(*(parameters[name][:, at] for name in kernel.domains))
            for kernel, at in self.blocks()
        ]
        return np.concatenate(pieces, axis=1)

    def pool(self, parameters: Parameters, shares: np.ndarray) -> Parameters:
        (kernel,) = self.kernels
        pooled = kernel.pool(shares, *(parameters[name][:, None] for name in kernel.domains))
        return dict(zip(kernel.domains, pooled, strict=True))

    def coordinates(self, rows: Rows) -> np.ndarray:
        kernel = next((kernel for kernel in self.kernels if kernel.learned), self.kernels[0])
        if kernel.discrete:
            return np.sqrt(np.abs(kernel.values(rows)))[:, None]
        inside = kernel.supports(rows) & (rows.points > 0) | (kernel.axis == "linear")
        points = np.full(len(rows), np.nan)
        points[inside] = AXES[kernel.axis](rows.points[inside])
        return np.where(inside, points, points[inside].min() - 1 if inside.any() else 0)[:, None]

    def smooth_runs(self, rows: Rows) -> Iterator[tuple[np.ndarray | slice, str]]:
        if self.discrete or rows.extras.keys() & {"subject", "coords", "z"}:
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
            n_open = np.isinf(np.append(first.y, first.extras.get("upper", first.y))).sum()
            axes = {kernel.axis for kernel in self.kernels if kernel.supports(first)[0]}
            has_steps = first.is_interval[0] and (n_open != 1 or len(self.kernels) > 1)
            if has_steps or not np.isfinite(first.points[0]) or not axes:
                yield run, ""
            else:
                yield run, next(axis for axis in ("logit", "log", "linear") if axis in axes)
