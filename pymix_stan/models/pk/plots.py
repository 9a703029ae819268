"""Pictures of a population model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pymix_stan.data.rows import Rows
from pymix_stan.models.pk import population
from pymix_stan.models.pk.population import CLEARANCE
from pymix_stan.models.pk.study import Study
from pymix_stan.posterior import predict
from pymix_stan.posterior.problem import Posterior
from pymix_stan.results import conditionals, plots
from pymix_stan.results.described import Described
from pymix_stan.results.plots import tables
from pymix_stan.results.plots.common import DATA, FIT, MOST_IN_LEGEND, colour

_GENERAL = ("similarity", "clusters", "trace")
_MOST_CURVES = 40


@dataclass(frozen=True)
class Pictures:
    described: Described
    study: Study
    predictive_check: Callable[[], pd.DataFrame]

    def draw(self, kind: str, ax: Any) -> Any:
        described, study = self.described, self.study
        if kind == "pairs":
            ax = plots.new_axes(described, kind) if ax is None else ax
            tables.pairs(described, ax)
            return ax
        if kind in _GENERAL:
            whole = population.projected(described.sampled, study, study.names)
            return plots.draw(replace(described, sampled=whole), kind, ax)
        pictures: dict[str, Callable[[Axes], None]] = {
            name: partial(self.regression, name) for name in study.covariate_names
        }
        pictures |= {
            "curves": self.curves,
            "population": self.density,
            "clearance": self.clearance,
            "predictive": self.predictive,
        }
        if kind not in pictures:
            choices = [*pictures, "pairs", *_GENERAL]
            raise ValueError(f"There is no plot {kind!r} for this fit. Choose from {choices}.")
        if ax is None:
            ax = plt.subplots(figsize=(7, 4.2), layout="constrained")[1]
        pictures[kind](ax)
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    def _colours(self) -> np.ndarray:
        return np.array(
            [
                colour(k)
                for k in self.described.membership(self.described.observed.rows).argmax(axis=1)
            ]
        )

    def _quick(self, names: list[str]) -> Posterior:
        return Described(population.projected(self.described.sampled, self.study, names)).coarse

    def _samples(self, ax: Axes, shown: np.ndarray, colours: np.ndarray) -> None:
        study = self.study
        for held, marker, label in (
            (~study.censored, "o", ""),
            (study.censored, "v", "below limit"),
        ):
            if (at := held & shown).any():
                time, y = study.schedule.time[at], study.y[at]
                ax.scatter(time, y, 12, colours[at], marker=marker, linewidths=0, label=label)
        ax.set(xlabel="time", ylabel="concentration")

    def curves(self, ax: Axes) -> None:
        """Samples and fitted curves, of an even sample of the subjects if there are many."""
        study, colours = self.study, self._colours()
        schedule, doses = study.schedule, study.schedule.doses
        sampled = np.unique(schedule.subject)
        shown = np.unique(sampled[np.linspace(0, len(sampled) - 1, _MOST_CURVES).astype(int)])
        points = population.subject_draws(self.described.sampled)
        theta = points[:: max(1, len(points) // 100), :, : len(study.parameters)]
        for i in shown:
            given, end = doses.subject == i, schedule.time[schedule.subject == i].max()
            corners = np.append(doses.time[given], (doses.time + doses.duration)[given])
            corners = np.append(corners, np.nextafter(corners, np.inf))  # the top of a bolus's jump
            time = np.union1d(np.linspace(corners[0], end, 150), corners[corners < end])
            level = schedule.of_one(i, time).concentration(theta[:, [i]]).mean(axis=0)
            ax.plot(time, level, color=colours[i], linewidth=0.7, alpha=0.6)
        self._samples(ax, np.isin(schedule.subject, shown), colours[schedule.subject])
        for k, weight in enumerate(self.described.draws.weight.mean(axis=0)[:MOST_IN_LEGEND]):
            ax.plot([], [], color=colour(k), label=f"{self.described.noun} {k} ({weight:.0%})")
        if len(shown) < len(sampled):
            ax.set_title(f"{len(shown)} of {len(sampled)} subjects", loc="left", fontsize="small")
        ax.legend(frameon=False, fontsize="small")

    def density(self, ax: Axes) -> None:
        """Contours of the population's density, and the subjects' posterior means."""
        over = self._quick(self.study.parameters[:2])
        points = over.problem.observed.rows.y
        across, up = np.meshgrid(*(_grid(values, 0.4, 60) for values in points.T))
        grid = Rows.of(np.column_stack([across.ravel(), up.ravel()]))
        height = np.exp(predict.log_density(over, grid)).reshape(across.shape)
        ax.contour(across, up, height, 8, colors=FIT, linewidths=0.7)
        ax.scatter(points[:, 0], points[:, 1], 16, self._colours(), linewidths=0)
        ax.set(xlabel="log volume", ylabel="log elimination rate")

    def clearance(self, ax: Axes) -> None:
        """The predictive density of a new subject's log clearance."""
        over = self._quick([CLEARANCE])
        values = over.problem.observed.rows.y[:, 0]
        x = _grid(values, 0.4)
        band = conditionals.marginal(over, pd.DataFrame({CLEARANCE: x}), 0.95)
        _band(ax, x, band, label="95% band")
        ax.plot(x, band["mean"], color=FIT, label="a new subject")
        ax.scatter(values, np.zeros(len(values)), 120, self._colours(), marker="|")
        ax.set(xlabel="log clearance", ylabel="density")
        ax.legend(frameon=False, fontsize="small")

    def regression(self, name: str, ax: Axes) -> None:
        over = self._quick([name, CLEARANCE])
        covariate, values = over.problem.observed.rows.y.T
        x = _grid(covariate, 0)
        band = conditionals.conditional(over, CLEARANCE, pd.DataFrame({name: x}), 0.95)
        _band(ax, x, band, label="95% band")
        ax.plot(x, band["mean"], color=FIT, label="mean")
        ax.scatter(covariate, values, 16, self._colours(), linewidths=0)
        ax.set_xlabel(name, parse_math=False)  # a column's name is text, not mathtext
        ax.set_ylabel("log clearance")
        ax.legend(frameon=False, fontsize="small")

    def predictive(self, ax: Axes) -> None:
        """The samples' percentiles over time, against their bands in simulated studies."""
        n_samples = len(self.study.y)
        self._samples(ax, np.ones(n_samples, bool), np.full(n_samples, DATA))
        for percentile, band in self.predictive_check().groupby("percentile"):
            time, is_median = band.index.get_level_values("TIME"), percentile == 50
            _band(ax, time, band, "C3" if is_median else "C0", "simulated, 95% band" * is_median)
            label = "observed 10th, 50th and 90th percentiles" * is_median
            style = "o-" if is_median else "o--"
            ax.plot(
                time, band["observed"], style, color=FIT, markersize=3, linewidth=1, label=label
            )
        ax.legend(frameon=False, fontsize="small")


def _grid(values: np.ndarray, margin: float, n: int = 120) -> np.ndarray:
    beyond = margin * max(np.ptp(values), 0.3)
    return np.linspace(values.min() - beyond, values.max() + beyond, n)


def _band(ax: Axes, x: Any, band: pd.DataFrame, shade: str = FIT, label: str = "") -> None:
    ax.fill_between(x, band["lower"], band["upper"], color=shade, alpha=0.18, lw=0, label=label)
