"""Pictures of a fit to groups, or to sites in time or space."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pymix_stan.data import places
from pymix_stan.data.rows import Rows
from pymix_stan.posterior import predict
from pymix_stan.posterior.problem import Posterior
from pymix_stan.results import differences
from pymix_stan.results.described import Described
from pymix_stan.results.plots import scalar
from pymix_stan.results.plots.common import BAND, FIT, colour, label_values

_MOST_NAMED = 40
_MOST_RIDGES = 25


def _name_rows(ax: Axes, at: np.ndarray, names: list) -> None:
    step = 1 + (len(names) - 1) // _MOST_NAMED
    # A group's name is text, not mathtext.
    ax.set_yticks(at[::step], map(str, names[::step]), fontsize="small", parse_math=False)


def ridges(described: Described, ax: Axes) -> None:
    """Each group's density with its band, over its rows; the largest groups, if there are many."""
    posterior, names = described.coarse, described.observed.codings["groups"]
    rows, grid = posterior.problem.rows, scalar.curve_points(posterior)
    sizes = places.group_sizes(described.observed)[:-1]
    shown = [*np.sort(np.argsort(-sizes, kind="stable")[:_MOST_RIDGES]), len(names)]
    bands = np.array([predict.band(posterior, places.in_group(grid, j), 0.95).T for j in shown])
    # A wild band, as that of a new group can be, is cut off so as not to squash the rest.
    tallest = min(bands[:-1].max(), 2 * bands[:, 0].max())
    bands = 0.95 * np.minimum(bands / tallest, 1)
    floors = np.arange(len(shown))[::-1]
    for j, floor, (mean, lower, upper) in zip(shown, floors, bands, strict=True):
        tint = colour(0) if j < len(names) else "0.4"
        ax.fill_between(grid.y, floor + lower, floor + upper, color=tint, alpha=0.25, linewidth=0)
        ax.plot(grid.y, floor + mean, color=tint, linewidth=1.2)
        own = rows.points[rows.extras["group"] == j]
        own = own[:: 1 + len(own) // 500]
        ax.plot(own, np.full(len(own), floor), "|", color=FIT, alpha=0.35, markersize=4)
    _name_rows(ax, floors, [*names[shown[:-1]], "a new group"])
    some = f"The {_MOST_RIDGES} largest groups: density" if len(names) > _MOST_RIDGES else "Density"
    ax.set_title(f"{some} with 95% band", loc="left", fontsize="small")
    ax.set_xlim(grid.y[0], grid.y[-1])
    label_values(described, ax)


def _heat(table: pd.DataFrame, ax: Axes, label: str) -> None:
    image = ax.imshow(table, vmin=0, vmax=1, cmap="Blues", aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=label)
    _name_rows(ax, np.arange(len(table)), list(table.index))


def weights(described: Described, ax: Axes) -> None:
    _heat(described.weights(), ax, "weight")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set_xlabel("cluster")


def group_similarity(described: Described, ax: Axes) -> None:
    table = differences.similarity(described.posterior)
    order = np.argsort((table.to_numpy() > 0.5).argmax(axis=1), kind="stable")
    _heat(table.iloc[order, order], ax, "probability of the same distribution")
    ax.set(xticks=[], xlabel="the groups in the same order")


def levels(described: Described, ax: Axes) -> None:
    """The mean at each site: along the one coordinate, or on a map of the first two."""
    observed = described.observed
    places, names = observed.codings["sites"], observed.codings["coords"]

    def level(own: Posterior, rows: Rows) -> np.ndarray:
        draws = own.draws
        return np.einsum("sku,sk->su", np.exp(draws.log_weights(rows)), draws.parameters["mu"])

    every = Rows.of(np.zeros(len(places)), site=np.arange(len(places)))
    mean, lower, upper = predict.summarise(described.coarse, every, 0.95, level).T
    ax.set_xlabel(str(names[0]), parse_math=False)
    if places.shape[1] > 1:
        points = ax.scatter(places[:, 0], places[:, 1], np.clip(12_000 / len(places), 10, 80), mean)
        ax.figure.colorbar(points, ax=ax).set_label(f"mean {observed.name}", parse_math=False)
        ax.set_ylabel(str(names[1]), parse_math=False)
        return
    x = places[:, 0]
    ax.plot(x[observed.rows.extras["site"]], observed.rows.y, ".", color="0.6", label="data")
    ax.fill_between(x, lower, upper, step="mid", color=BAND, alpha=0.3, lw=0, label="95% band")
    ax.step(x, mean, where="mid", color=FIT, label="posterior mean")
    ax.set_ylabel(observed.name, parse_math=False)
    ax.legend(frameon=False, fontsize="small")
