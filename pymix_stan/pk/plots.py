"""Pictures of a population model."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pymix_stan import plots, predict
from pymix_stan.fit import Fit
from pymix_stan.pk.population import CLEARANCE
from pymix_stan.plots import tables
from pymix_stan.plots.common import DATA, FIT, MOST_IN_LEGEND, coarse, colour, noun
from pymix_stan.rows import Rows

if TYPE_CHECKING:
    from pymix_stan.pk.fit import PKFit

_GENERAL = ("similarity", "clusters", "trace")
_MOST_CURVES = 40


def draw(fit: "PKFit", kind: str, ax: Any) -> Any:
    study = fit._study
    if kind == "pairs":
        ax = plots.new_axes(fit, kind) if ax is None else ax
        tables.pairs(fit, ax)
        return ax
    if kind in _GENERAL:
        return plots.draw(
            replace(fit._over(study.names), _permutations=fit._permutations), kind, ax
        )
    pictures = {name: partial(regression, name) for name in study.covariate_names} | _PICTURES
    if kind not in pictures:
        choices = [*pictures, "pairs", *_GENERAL]
        raise ValueError(f"There is no plot {kind!r} for this fit. Choose from {choices}.")
    if ax is None:
        ax = plt.subplots(figsize=(7, 4.2), layout="constrained")[1]
    pictures[kind](fit, ax)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _colours(fit: "PKFit") -> np.ndarray:
    return np.array([colour(k) for k in fit.membership().to_numpy().argmax(axis=1)])


def _quick(fit: "PKFit", names: list[str]) -> Fit:
    over = fit._over(names)
    return replace(over, _sampled=coarse(over))


def _grid(values: np.ndarray, margin: float, n: int = 120) -> np.ndarray:
    beyond = margin * max(np.ptp(values), 0.3)
    return np.linspace(values.min() - beyond, values.max() + beyond, n)


def _band(ax: Axes, x: Any, band: pd.DataFrame, shade: str = FIT, label: str = "") -> None:
    ax.fill_between(x, band["lower"], band["upper"], color=shade, alpha=0.18, lw=0, label=label)


def _samples(fit: "PKFit", ax: Axes, shown: np.ndarray, colours: np.ndarray) -> None:
    study = fit._study
    for held, marker, label in ((~study.censored, "o", ""), (study.censored, "v", "below limit")):
        if (at := held & shown).any():
            time, y = study.schedule.time[at], study.y[at]
            ax.scatter(time, y, 12, colours[at], marker=marker, linewidths=0, label=label)
    ax.set(xlabel="time", ylabel="concentration")


def curves(fit: "PKFit", ax: Axes) -> None:
    """Samples and fitted curves, of an even sample of the subjects if there are many."""
    study, colours = fit._study, _colours(fit)
    schedule, doses = study.schedule, study.schedule.doses
    sampled = np.unique(schedule.subject)
    shown = np.unique(sampled[np.linspace(0, len(sampled) - 1, _MOST_CURVES).astype(int)])
    theta = fit._subject_draws[
        :: max(1, len(fit._subject_draws) // 100), :, : len(study.parameters)
    ]
    for i in shown:
        given, end = doses.subject == i, schedule.time[schedule.subject == i].max()
        corners = np.append(doses.time[given], (doses.time + doses.duration)[given])
        corners = np.append(corners, np.nextafter(corners, np.inf))  # the top of a bolus's jump
        time = np.union1d(np.linspace(corners[0], end, 150), corners[corners < end])
        level = schedule.of_one(i, time).concentration(theta[:, [i]]).mean(axis=0)
        ax.plot(time, level, color=colours[i], linewidth=0.7, alpha=0.6)
    _samples(fit, ax, np.isin(schedule.subject, shown), colours[schedule.subject])
    for k, weight in enumerate(fit._described.weight.mean(axis=0)[:MOST_IN_LEGEND]):
        ax.plot([], [], color=colour(k), label=f"{noun(fit)} {k} ({weight:.0%})")
    if len(shown) < len(sampled):
        ax.set_title(f"{len(shown)} of {len(sampled)} subjects", loc="left", fontsize="small")
    ax.legend(frameon=False, fontsize="small")


def density(fit: "PKFit", ax: Axes) -> None:
    """Contours of the population's density, and the subjects' posterior means."""
    over = _quick(fit, fit._study.parameters[:2])
    points = over._observed.rows.y
    across, up = np.meshgrid(*(_grid(values, 0.4, 60) for values in points.T))
    grid = Rows.of(np.column_stack([across.ravel(), up.ravel()]))
    height = np.exp(predict.log_density(over._posterior, grid)).reshape(across.shape)
    ax.contour(across, up, height, 8, colors=FIT, linewidths=0.7)
    ax.scatter(points[:, 0], points[:, 1], 16, _colours(fit), linewidths=0)
    ax.set(xlabel="log volume", ylabel="log elimination rate")


def clearance(fit: "PKFit", ax: Axes) -> None:
    """The predictive density of a new subject's log clearance."""
    over = _quick(fit, [CLEARANCE])
    values = over._observed.rows.y[:, 0]
    x = _grid(values, 0.4)
    band = over.density(pd.DataFrame({CLEARANCE: x}))
    _band(ax, x, band, label="95% band")
    ax.plot(x, band["mean"], color=FIT, label="a new subject")
    ax.scatter(values, np.zeros(len(values)), 120, _colours(fit), marker="|")
    ax.set(xlabel="log clearance", ylabel="density")
    ax.legend(frameon=False, fontsize="small")


def regression(name: str, fit: "PKFit", ax: Axes) -> None:
    over = _quick(fit, [name, CLEARANCE])
    covariate, values = over._observed.rows.y.T
    x = _grid(covariate, 0)
    band = over.conditional(CLEARANCE, pd.DataFrame({name: x}))
    _band(ax, x, band, label="95% band")
    ax.plot(x, band["mean"], color=FIT, label="mean")
    ax.scatter(covariate, values, 16, _colours(fit), linewidths=0)
    ax.set_xlabel(name, parse_math=False)  # a column's name is text, not mathtext
    ax.set_ylabel("log clearance")
    ax.legend(frameon=False, fontsize="small")


def predictive(fit: "PKFit", ax: Axes) -> None:
    """The samples' percentiles over time, against their bands in simulated studies."""
    n_samples = len(fit._study.y)
    _samples(fit, ax, np.ones(n_samples, bool), np.full(n_samples, DATA))
    for percentile, band in fit.predictive_check().groupby("percentile"):
        time, is_median = band.index.get_level_values("TIME"), percentile == 50
        _band(ax, time, band, "C3" if is_median else "C0", "simulated, 95% band" * is_median)
        label = "observed 10th, 50th and 90th percentiles" * is_median
        style = "o-" if is_median else "o--"
        ax.plot(time, band["observed"], style, color=FIT, markersize=3, linewidth=1, label=label)
    ax.legend(frameon=False, fontsize="small")


_PICTURES: dict[str, Any] = {
    "curves": curves,
    "population": density,
    "clearance": clearance,
    "predictive": predictive,
}
