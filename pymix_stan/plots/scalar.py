"""Pictures of a fit to one column."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pymix_stan import predict
from pymix_stan.draws import log_terms, normalise
from pymix_stan.plots.common import DATA, FIT, MOST_IN_LEGEND, coarse, colour, label_values, noun
from pymix_stan.posterior import Posterior
from pymix_stan.rows import Rows

if TYPE_CHECKING:
    from pymix_stan.fit import Fit

_GRID = 300
_MOST_SIMULATED = 5000


def _window(posterior: Posterior) -> tuple[float, float]:
    """The range to show: all the data, unless a few far values would squash the rest."""
    rows = posterior.problem.rows
    low, high = rows.points.min(), rows.points.max()
    inner = np.quantile(rows.points, [0.01, 0.99], weights=rows.count, method="inverted_cdf")
    reach = 3 * np.ptp(inner) or np.inf
    return max(low, inner[0] - reach), min(high, inner[1] + reach)


def _grid(posterior: Posterior) -> Rows:
    """Points to draw curves at, with the usual trials or exposure."""
    problem = posterior.problem
    low, high = _window(posterior)
    first, last = problem.observed.truncate or (-np.inf, np.inf)
    extras = {}
    if "size" in problem.rows.extras:
        size = np.quantile(problem.rows.extras["size"], 0.5, method="lower")
        rates = problem.rows.points / np.maximum(problem.rows.extras["size"], 1e-300)
        low, high = np.quantile(rates, [0, 0.995]) * size
        last = min(last, size) if problem.components.needs_trials else last
    if problem.components.discrete:
        ends = max(low - 2, first, 0), min(high + 2, last)
        y = np.unique(np.round(np.linspace(np.ceil(ends[0]), np.floor(ends[1]), _GRID)))
    else:
        margin = 0.08 * (high - low)
        y = np.linspace(max(low - margin, first), min(high + margin, last), _GRID)
        # Tight clusters need points of their own.
        points = problem.sketch.sample_units(_GRID).points
        y = np.union1d(y, points[(points >= y[0]) & (points <= y[-1])])
        y = y[~np.isin(y, problem.components.atoms)]
    if "size" in problem.rows.extras:
        extras["size"] = np.full(len(y), size)
    rows = Rows.of(y, **extras)
    return rows.take(np.any([k.supports(rows) for k in problem.components.kernels], axis=0))


def _histogram(posterior: Posterior, grid: Rows, ax: Axes) -> None:
    problem = posterior.problem
    rows, total = problem.rows, problem.rows.count.sum()
    if "size" in rows.extras and np.ptp(rows.extras["size"]) > 0:
        ax.set_title(f"At {grid.extras['size'][0]:g} trials or units of exposure", loc="left")
        return
    shown = ~rows.is_interval
    if problem.components.discrete:
        step = np.ceil(np.ptp(grid.y) / 100) or 1
        edges = np.arange(grid.y[0] - 0.5, grid.y[-1] + step, step)
    else:
        shown &= ~np.isin(rows.y, problem.components.atoms)
        edges = _edges(rows.y[shown], total, *_window(posterior))
    heights = np.histogram(rows.y[shown], edges, weights=rows.count[shown])[0].astype(float)
    bins = rows.take(
        rows.is_interval & np.isfinite(rows.y) & np.isfinite(rows.extras.get("upper", rows.y))
    )
    if len(bins):
        # Each bin's count is spread evenly over it.
        pad = 0.5 * problem.components.discrete
        first, last = bins.y - pad, bins.extras["upper"] + pad
        if not shown.any() and len(bins) <= 200:
            edges, heights = np.union1d(first, last), 0
        heights = heights + np.diff(
            np.clip((edges[:, None] - first) / (last - first), 0, 1) @ bins.count
        )
    ax.stairs(heights / total / np.diff(edges), edges, fill=True, color=DATA, label="data")


def _edges(values: np.ndarray, total: float, low: float, high: float) -> np.ndarray:
    """Bins that hold equally many steps of the recording, so that rounding draws no comb."""
    width = (high - low) / np.clip(2.5 * total**0.45, 12, 90) or 1.0
    distinct = np.unique(values)
    step = np.median(np.diff(distinct)) if 1 < len(distinct) < total / 3 else 0.0
    width = np.ceil(width / step) * step if step else width
    return np.arange(low - step / 2, high + width, width)


def density(fit: "Fit", ax: Axes) -> None:
    posterior = coarse(fit)
    problem, grid = posterior.problem, _grid(posterior)
    discrete = problem.components.discrete
    _histogram(posterior, grid, ax)
    mean, lower, upper = predict.band(posterior, grid, 0.95).T
    style: dict[str, Any] = {"marker": "o", "markersize": 3} if discrete and len(grid) < 80 else {}
    ax.fill_between(grid.y, lower, upper, color=FIT, alpha=0.18, linewidth=0, label="95% band")
    ax.plot(grid.y, mean, color=FIT, label="posterior mean", **style)

    described = fit._described.thinned(400)
    parts = log_terms(problem.components, described, grid)
    if problem.observed.truncate is not None:
        seen = grid.take(slice(1)).within(*problem.observed.truncate)
        parts -= normalise(log_terms(problem.components, described, seen))[..., None]
    for k, curve in enumerate(np.exp(parts).mean(axis=0)):
        if curve.any() and fit.sampling.sampler != "prior":
            label = f"{noun(fit)} {k}" if described.k <= MOST_IN_LEGEND else None
            ax.plot(grid.y, curve, "--", color=colour(k), linewidth=1.2, label=label, **style)
    for value in [] if discrete else problem.components.atoms:
        mass = predict.band(posterior, Rows.of(np.array([value])), 0.95)[0, 0]
        ax.axvline(value, color=FIT, linestyle=":", label=f"mass {mass:.2f} at {value:g}")
    hidden = problem.rows.count[
        (problem.rows.points < grid.y[0]) | (problem.rows.points > grid.y[-1])
    ]
    low, high = _window(posterior)
    if high < problem.rows.points.max() or low > problem.rows.points.min():
        ax.set_title(
            f"{hidden.sum():.0f} far values lie off the plot", loc="right", fontsize="small"
        )
    if discrete:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_values(fit, ax)
    ax.set(ylabel="probability" if discrete else "density", ylim=(0, None))
    ax.legend(frameon=False, fontsize="small")


def membership(fit: "Fit", ax: Axes) -> None:
    grid = _grid(fit._posterior)
    if fit._by_cluster:
        shares = fit._clustering().membership(grid)
    else:
        shares = predict.membership(coarse(fit), grid)
    for k, curve in enumerate(shares.T):
        ax.plot(grid.y, curve, color=colour(k), label=f"{noun(fit)} {k}")
    points = fit._posterior.problem.sketch.points
    points = points[(points >= grid.y[0]) & (points <= grid.y[-1])]
    ax.plot(points, np.full(len(points), -0.04), "|", color="0.4", alpha=0.5)
    label_values(fit, ax)
    ax.set_ylabel("membership")
    if shares.shape[1] <= MOST_IN_LEGEND:
        ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))


def predictive(fit: "Fit", ax: Axes) -> None:
    """The data's distribution function among those of data sets simulated from single draws."""
    posterior, rng = fit._posterior, np.random.default_rng(0)
    rows = posterior.problem.rows
    n = int(min(rows.count.sum(), _MOST_SIMULATED))
    ends = np.cumsum(rows.count)
    like = rows.take(np.searchsorted(ends, (np.arange(n) + 0.5) * ends[-1] / n))
    like = like.without("upper", "label").with_count(np.ones(n))
    for i, draw in enumerate(rng.integers(len(posterior.draws), size=50)):
        values = predict.simulate(posterior, like, rng, int(draw))
        ax.ecdf(values, color="C0", alpha=0.25, linewidth=0.7, label=None if i else "simulated")
    x = np.union1d(_grid(posterior).y, posterior.problem.components.atoms)
    # Of an interval it is only known that it is counted no sooner than its start.
    surely, perhaps = (
        _share_up_to(x, end, rows.count) for end in (rows.extras.get("upper", rows.y), rows.y)
    )
    if rows.is_interval.any():
        ax.fill_between(
            x, surely, perhaps, step="post", color=FIT, alpha=0.25, label="data's bounds"
        )
    else:
        ax.step(x, surely, where="post", color=FIT, label="data")
    label_values(fit, ax)
    ax.set(xlim=(x[0], x[-1]), ylabel="share at or below")
    ax.legend(frameon=False, loc="lower right")


def _share_up_to(x: np.ndarray, values: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.cumsum(np.bincount(np.searchsorted(x, values), count, len(x) + 1))[:-1] / count.sum()
