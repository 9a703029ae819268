"""Pictures of a fit to one column."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pymix_stan.data.rows import Rows
from pymix_stan.kernels import PointMass, ScalarComponents
from pymix_stan.posterior import predict
from pymix_stan.posterior.likelihood import log_terms, normalise
from pymix_stan.posterior.problem import Posterior
from pymix_stan.results.described import Described
from pymix_stan.results.plots.common import (
    BAND,
    DATA,
    FIT,
    MOST_IN_LEGEND,
    colour,
    label_values,
)
from pymix_stan.results.plots.turnbull import Turnbull

_GRID = 300
_MOST_SIMULATED = 5000


def _components(posterior: Posterior) -> ScalarComponents:
    """The components, or for a regression the same ones without covariates."""
    components = getattr(posterior.problem.components, "scalars", posterior.problem.components)
    assert isinstance(components, ScalarComponents)
    return components


def _window(posterior: Posterior) -> tuple[float, float]:
    """The range to show: all the data, unless a few far values would squash the rest."""
    rows = posterior.problem.rows
    inner = np.quantile(rows.points, [0.05, 0.95], weights=rows.count, method="inverted_cdf")
    reach = 6 * np.ptp(inner) or np.inf
    near = rows.points[(rows.points >= inner[0] - reach) & (rows.points <= inner[1] + reach)]
    ends = np.append(rows.y, rows.extras.get("upper", []))
    near = np.append(near, ends[np.isfinite(ends) & (np.abs(ends - inner.mean()) <= reach)])
    return near.min(), near.max()


def curve_points(posterior: Posterior) -> Rows:
    """Points to draw curves at, with the usual trials or exposure."""
    problem = posterior.problem
    low, high = _window(posterior)
    first, last = problem.observed.truncate or (-np.inf, np.inf)
    extras = {}
    if "size" in problem.rows.extras:
        size = np.quantile(problem.rows.extras["size"], 0.5, method="lower")
        rates = problem.rows.points / np.maximum(problem.rows.extras["size"], 1e-300)
        low, high = np.quantile(rates, [0, 0.995]) * size
        last = min(last, size) if _components(posterior).needs_trials else last
    if _components(posterior).discrete:
        ends = max(low - 2, first, 0), min(high + 2, last)
        y = np.unique(np.round(np.linspace(np.ceil(ends[0]), np.floor(ends[1]), _GRID)))
    else:
        margin = 0.08 * (high - low)
        y = np.linspace(max(low - margin, first), min(high + margin, last), _GRID)
        # Tight clusters need points of their own.
        points = problem.sketch.sample_units(_GRID).points
        y = np.union1d(y, points[(points >= y[0]) & (points <= y[-1])])
        y = y[~np.isin(y, _components(posterior).atoms)]
    if "size" in problem.rows.extras:
        extras["size"] = np.full(len(y), size)
    rows = Rows.of(y, **extras)
    return rows.take(np.any([k.supports(rows) for k in problem.components.kernels], axis=0))


def _histogram(posterior: Posterior, grid: Rows, ax: Axes) -> float:
    """Draw the data, and return the tallest bar."""
    components, rows = _components(posterior), posterior.problem.rows
    total = rows.count.sum()
    if "size" in rows.extras and np.ptp(rows.extras["size"]) > 0:
        what = "{:g} trials" if components.needs_trials else "an exposure of {:.3g}"
        ax.set_title("At " + what.format(grid.extras["size"][0]), loc="left", fontsize="small")
        return np.inf
    is_atom = np.isin(rows.y, components.atoms) & (not components.discrete)
    exact = rows.take(~rows.is_interval & ~is_atom)
    estimate = Turnbull.of(rows.take(~is_atom), components.discrete)
    ends = np.union1d(estimate.low, estimate.high)
    ends = ends[np.isfinite(ends)]
    if not len(exact) and 1 < len(ends) <= 100:
        edges = ends
    elif components.discrete:
        step = np.ceil(np.ptp(grid.y) / 100) or 1
        edges = np.arange(grid.y[0] - 0.5, grid.y[-1] + step, step)
    else:
        edges = _edges(exact.y, total, *_window(posterior))
    if rows.is_interval.any():
        # What lies in an open interval is off the plot.
        known = np.clip(edges, *ends[[0, -1]]) if len(ends) else edges
        below = estimate.cdf(known) * (known > estimate.low[0])
        shares = np.nan_to_num(np.diff(below)) * rows.count[~is_atom].sum() / total
    else:
        shares = np.histogram(exact.y, edges, weights=exact.count)[0] / total
    heights = shares / np.diff(edges)
    label = (
        "data, allowing for intervals" if rows.is_interval.any() and edges is not ends else "data"
    )
    ax.stairs(heights, edges, fill=True, color=DATA, label=label)
    return heights.max()


def _edges(values: np.ndarray, total: float, low: float, high: float) -> np.ndarray:
    """Bins that hold equally many steps of the recording, so that rounding draws no comb."""
    width = (high - low) / np.clip(2.5 * total**0.45, 12, 90) or 1.0
    distinct = np.unique(values)
    step = np.median(np.diff(distinct)) if 1 < len(distinct) < total / 3 else 0.0
    width = np.ceil(width / step) * step if step else width
    return np.arange(low - step / 2, high + width, width)


def _markers(posterior: Posterior, grid: Rows) -> dict[str, Any]:
    """Counts are drawn as points, while there are few enough to tell apart."""
    is_few = _components(posterior).discrete and len(grid) < 60
    return {"marker": "o", "markersize": 3} if is_few else {}


def _finish(described: Described, ax: Axes) -> None:
    rows, (low, high) = described.problem.rows, _window(described.posterior)
    if hidden := rows.count[(rows.points < low) | (rows.points > high)].sum():
        ax.set_title(f"Far values off the plot: {hidden:.0f}", loc="right", fontsize="small")
    if _components(described.posterior).discrete:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_values(described, ax)


def density(described: Described, ax: Axes) -> None:
    posterior = described.coarse
    problem, grid = posterior.problem, curve_points(posterior)
    discrete = _components(posterior).discrete
    tallest = _histogram(posterior, grid, ax)
    mean, lower, upper = predict.band(posterior, grid, 0.95).T
    if style := _markers(posterior, grid):
        ax.vlines(grid.y, lower, upper, color=FIT, linewidth=1, label="95% interval")
        ax.plot(grid.y, mean, "o", color=FIT, markersize=5, label="posterior mean")
    else:
        ax.fill_between(grid.y, lower, upper, color=BAND, alpha=0.3, linewidth=0, label="95% band")
        ax.plot(grid.y, mean, color=FIT, label="posterior mean")

    shown = described.draws.thinned(400)
    parts = log_terms(problem.components, shown, grid)
    if problem.observed.truncate is not None:
        seen = grid.take(slice(1)).within(*problem.observed.truncate)
        parts -= normalise(log_terms(problem.components, shown, seen))[..., None]
    for k, curve in enumerate(np.exp(parts).mean(axis=0)):
        if curve.any() and shown.k > 1 and not described.is_prior:
            label = f"{described.noun} {k}" if shown.k <= MOST_IN_LEGEND else None
            curve = np.where(curve > 0, curve, np.nan)
            ax.plot(grid.y, curve, "--", color=colour(k), linewidth=1.2, label=label, **style)
    for value in [] if discrete else _components(posterior).atoms:
        mass = predict.band(posterior, Rows.of(np.array([value])), 0.95)[0, 0]
        ax.axvline(value, color=FIT, linestyle=":", label=f"mass {mass:.2f} at {value:g}")
    _finish(described, ax)
    # A pole at the edge of the support, or a wild band, must not squash the rest.
    peaks = mean[1:-1][(mean[1:-1] >= mean[:-2]) & (mean[1:-1] >= mean[2:])]
    top = min(ax.get_ylim()[1], 1.7 * peaks.max(initial=tallest))
    ax.set(ylabel="probability" if discrete else "density", ylim=(0, top or None))
    ax.legend(frameon=False, fontsize="small")


def membership(described: Described, ax: Axes) -> None:
    grid = curve_points(described.posterior)
    shares = described.membership(grid, coarse=True)
    style = _markers(described.posterior, grid)
    for k, curve in enumerate(shares.T):
        ax.plot(grid.y, curve, color=colour(k), label=f"{described.noun} {k}", **style)
    components = _components(described.posterior)
    for k, kernel in enumerate(components.kernels):
        if isinstance(kernel, PointMass) and not components.discrete:
            ax.plot(kernel.value, 1, "o", color=colour(k))
    points = described.problem.sketch.points
    points = points[(points >= grid.y[0]) & (points <= grid.y[-1])]
    ax.plot(points, np.full(len(points), -0.04), "|", color="0.4", alpha=0.5)
    _finish(described, ax)
    ax.set_ylabel("membership")
    if shares.shape[1] <= MOST_IN_LEGEND:
        ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))


def predictive(described: Described, ax: Axes) -> None:
    """The data's distribution function among those of data sets simulated from single draws."""
    posterior, rng = described.posterior, np.random.default_rng(0)
    rows = posterior.problem.rows
    n = int(min(rows.count.sum(), _MOST_SIMULATED))
    ends = np.cumsum(rows.count)
    like = rows.take(np.searchsorted(ends, (np.arange(n) + 0.5) * ends[-1] / n))
    like = like.without("upper", "label").with_count(np.ones(n))
    for i, draw in enumerate(rng.integers(len(posterior.draws), size=50)):
        values = predict.simulate(posterior, like, rng, int(draw))
        ax.ecdf(values, color="C0", alpha=0.25, linewidth=0.7, label=None if i else "simulated")
    (low, high), discrete = _window(posterior), _components(posterior).discrete
    margin = 0.08 * (high - low) or 1
    x = np.union1d(
        np.linspace(low - margin, high + margin, 2 * _GRID), _components(posterior).atoms
    )
    # A count's mass is spread over the unit around it, and the curve is to jump at the count.
    shares = Turnbull.of(rows, discrete).cdf(np.floor(x) + 0.5 if discrete else x)
    label = "data (Turnbull's estimate)" if rows.is_interval.any() else "data"
    ax.step(x, shares, where="post", color=FIT, label=label)
    _finish(described, ax)
    ax.set(xlim=(x[0], x[-1]), ylabel="share at or below")
    ax.legend(frameon=False, loc="lower right")
