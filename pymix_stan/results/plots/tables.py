"""Pictures of a fit to several columns."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pymix_stan.data.rows import Rows
from pymix_stan.kernels.multivariate import gaussian
from pymix_stan.posterior import predict
from pymix_stan.results import conditionals
from pymix_stan.results.described import Described
from pymix_stan.results.plots.common import DATA, FIT, MOST_IN_LEGEND, colour

MOST_PAIRED = 6

_MOST_POINTS = 3000
_RADIUS = np.sqrt(-2 * np.log(0.05))
"""Of the ellipse that holds 95% of a bivariate normal."""


def _points(described: Described) -> tuple[np.ndarray, list[str]]:
    """The positions of an even sample of the rows, and the colour of each one's component."""
    rows = described.observed.rows
    at = np.unique(np.linspace(0, len(rows) - 1, _MOST_POINTS).astype(int))
    some = rows.take(at)
    shares = described.membership(some, coarse=True)
    return at, [colour(k) for k in shares.argmax(axis=1)[some.units]]


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, colours: list[str]) -> None:
    ax.scatter(x, y, c=colours, s=np.clip(3000 / len(x), 2, 14), alpha=0.55, linewidths=0)


def _label(ax: Axes, x: Any = "", y: Any = "") -> None:
    # A column's name is text, not mathtext.
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)


def pairs(described: Described, axes: Any) -> None:
    """Each pair of columns with 95% ellipses, and each column's density on the diagonal."""
    names, y = described.observed.codings["columns"], described.observed.rows.y
    d = min(len(names), MOST_PAIRED)
    if np.size(axes) != d * d:
        raise ValueError(f"The pair plot needs a {d} by {d} array of axes.")
    axes = np.reshape(axes, (d, d))
    at, colours = _points(described)
    mu, cov = (np.median(described.draws.parameters[name], axis=0) for name in ("mu", "cov"))
    cov = gaussian.as_matrices(mu, cov)
    sizes = described.draws.weight.mean(axis=0) * described.observed.n_units
    angle = np.linspace(0, 2 * np.pi, 100)
    circle = _RADIUS * np.array([np.cos(angle), np.sin(angle)])
    lows, highs = np.nanmin(y, axis=0), np.nanmax(y, axis=0)
    limits = np.column_stack([lows, highs]) + np.outer(highs - lows, [-0.1, 0.1])
    for (i, j), ax in np.ndenumerate(axes):
        if j > i:
            ax.set_visible(False)
            continue
        if i == j:
            grid = pd.DataFrame({names[i]: np.linspace(limits[i, 0], limits[i, 1], 120)})
            band, seen = conditionals.marginal(described.coarse, grid, 0.95), ~np.isnan(y[:, i])
            ax.hist(
                y[seen, i],
                25,
                weights=described.observed.rows.count[seen],
                density=True,
                color=DATA,
            )
            ax.fill_between(
                grid[names[i]], band["lower"], band["upper"], color=FIT, alpha=0.2, lw=0
            )
            ax.plot(grid[names[i]], band["mean"], color=FIT, linewidth=1.2)
            ax.set_yticks([])
        else:
            _scatter(ax, y[at, j], y[at, i], colours)
            for k in np.flatnonzero(sizes >= 3):
                spread, directions = np.linalg.eigh(cov[k][np.ix_([j, i], [j, i])])
                outline = mu[k, [j, i], None] + directions * np.sqrt(np.abs(spread)) @ circle
                ax.plot(*outline, color=colour(int(k)), linewidth=1.2)
            ax.set_ylim(*limits[i])
            ax.tick_params(labelleft=j == 0)
        ax.set_xlim(*limits[j])
        ax.tick_params(labelbottom=i == d - 1, labelsize="small")
        _label(ax, names[j] if i == d - 1 else "", names[i] if j == 0 < i else "")
    if len(names) > d:
        axes[0, 0].set_title(f"The first {d} of {len(names)} columns", loc="left", fontsize="small")


def contours(described: Described, ax: Axes) -> None:
    """Points in their rectangle, under the contours of the mean density."""
    bounds = described.problem.components.kernels[0].bounds
    across, up = np.meshgrid(*(np.linspace(low, high, 62)[1:-1] for low, high in bounds))
    grid = Rows.of(np.column_stack([across.ravel(), up.ravel()]))
    density = np.exp(predict.log_density(described.coarse, grid)).reshape(across.shape)
    at, colours = _points(described)
    x, y = described.observed.rows.y[at].T
    _scatter(ax, x, y, colours)
    ax.contour(across, up, density, 8, colors=FIT, linewidths=0.7)
    ax.set(xlim=bounds[0], ylim=bounds[1])
    _label(ax, *described.observed.codings["columns"])


def profiles(described: Described, ax: Axes) -> None:
    """Each class's probability of each answer; of a binary item's two, only the second."""
    components: Any = described.problem.components
    draws = described.draws
    answers = components.variables(draws.parameters)["p"].coords["answer"]
    shown = np.delete(np.arange(len(answers)), components.firsts[components.n_levels == 2])
    p = draws.parameters["p"][..., shown]
    mean, (lower, upper) = p.mean(axis=0), np.quantile(p, [0.025, 0.975], axis=0)
    for k, weight in enumerate(draws.weight.mean(axis=0)):
        x = np.arange(len(shown)) + 0.4 * ((k + 0.5) / draws.k - 0.5)
        ax.vlines(x, lower[k], upper[k], color=colour(k), linewidth=1.5)
        label = f"{described.noun} {k} ({weight:.0%})" if draws.k <= MOST_IN_LEGEND else None
        ax.plot(x, mean[k], "o-", color=colour(k), markersize=4, linewidth=0.6, label=label)
    ax.set_xticks(
        range(len(shown)), [answers[j] for j in shown], rotation=45, ha="right", parse_math=False
    )
    ax.set(ylabel="probability", ylim=(-0.02, 1.02))
    if draws.k <= MOST_IN_LEGEND:
        ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def lines(described: Described, ax: Axes) -> None:
    """The response against the covariate that moves it most, the others held typical."""
    observed, posterior = described.observed, described.coarse
    components: Any = posterior.problem.components
    table = pd.concat(
        [coding.table for name, coding in observed.codings.items() if name in ("x", "z")], axis=1
    )
    table = table.loc[:, ~table.columns.duplicated()]
    numeric = table.select_dtypes("number")
    if numeric.empty:
        raise ValueError("This plot needs a numeric covariate. Try plot('similarity').")
    typical = {
        name: numeric[name].median() if name in numeric else table[name].mode()[0] for name in table
    }
    size = observed.rows.extras.get("size", np.ones(len(table)))
    given = {components.line.scalar.takes: 1} if "size" in observed.rows.extras else {}
    grids = {
        name: pd.DataFrame(typical | {name: np.linspace(column.min(), column.max(), 120)})
        for name, column in numeric.items()
    }
    placed = given | {"groups": None}
    bands = {
        name: conditionals.regression(posterior, grid, placed, 0.95) for name, grid in grids.items()
    }
    along = max(bands, key=lambda name: np.ptp(bands[name]["mean"]))
    grid, band = grids[along], bands[along]
    at, colours = _points(described)
    _scatter(
        ax, table[along].to_numpy()[at], (observed.rows.y / np.maximum(size, 1e-300))[at], colours
    )
    limits = ax.get_ylim()

    draws = described.draws.thinned(400)
    own = np.median(
        components.means(draws.parameters, components.covariates(grid, given, observed).rows), 0
    )
    for k, curve in enumerate(own):
        # A line is drawn only as far as its own rows reach.
        reach = table[along].to_numpy()[at][np.array(colours) == colour(k)]
        near = grid[along].between(reach.min(), reach.max()) if len(reach) else slice(None)
        label = f"{described.noun} {k}" if draws.k <= MOST_IN_LEGEND else None
        ax.plot(grid[along][near], curve[near], "--", color=colour(k), linewidth=1.3, label=label)
    ax.fill_between(
        grid[along], band["lower"], band["upper"], color=FIT, alpha=0.18, lw=0, label="95% band"
    )
    ax.plot(grid[along], band["mean"], color=FIT, label="mean")
    if table.shape[1] > 1:
        held = (f"{name} = {_short(x)}" for name, x in typical.items() if name != along)
        title = textwrap.shorten(f"Lines are for {', '.join(held)}", 90, placeholder=" ...")
        ax.set_title(title, loc="left", fontsize="small", parse_math=False)
    ax.set_ylim(*limits)
    _label(ax, along, observed.name + " (rate)" * bool(given))
    ax.legend(frameon=False, fontsize="small")
