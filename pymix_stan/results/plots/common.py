"""Pictures that suit every kernel, and what the others have in common."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pymix_stan.results.described import Described

DATA, FIT, BAND = "0.86", "0.1", "#4a6fa5"
MOST_IN_LEGEND = 8


def colour(component: int) -> str:
    return f"C{component % 10}"


def label_values(described: Described, ax: Axes) -> None:
    # A column's name is text, not mathtext.
    ax.set_xlabel(described.observed.name, parse_math=False)


def similarity(described: Described, ax: Axes) -> None:
    matrix, units = described.clustering().panel_similarity()
    image = ax.imshow(matrix, vmin=0, vmax=1, cmap="Blues", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster")
    some = "" if len(units) == described.observed.n_units else "a sample of the "
    ax.set(xlabel=f"{some}rows, in order of cluster", xticks=[], yticks=[])


def clusters(described: Described, ax: Axes) -> None:
    problem, rng = described.problem, np.random.default_rng(0)
    n_units = problem.observed.n_units
    if problem.weights.argument:
        # This prior depends on where the rows come from; sample_prior() gives it.
        prior = np.zeros(0)
    elif problem.weights.size is None and not (
        problem.weights.varies_by_row or problem.weights.n_fixed
    ):
        prior = problem.weights.prior_clusters(n_units).to_numpy()
    else:
        weight = np.exp(problem.weights.sample(rng, 20_000, described.sampled.draws.k)[0]) * (
            1 - 1e-12
        )
        prior = np.bincount((rng.multinomial(n_units, weight) > 0).sum(axis=1))[1:] / len(weight)
    posterior = described.n_clusters().to_numpy()
    most = max(len(posterior), np.searchsorted(np.cumsum(prior), 0.99) + 1)
    for shift, shares, name, colour in (
        (-0.2, prior, "prior", "0.7"),
        (0.2, posterior, "posterior", "C0"),
    ):
        if len(shown := shares[:most]):
            ax.bar(np.arange(len(shown)) + 1 + shift, shown, 0.4, color=colour, label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="number of clusters", ylabel="probability")
    ax.legend(frameon=False)


def trace(described: Described, axes: Any) -> None:
    if np.size(axes) != 2:
        raise ValueError("The trace plot needs two axes, for before and after relabelling.")
    problem = described.problem
    both = {"as sampled": described.sampled.draws, "relabelled": described.draws}
    for ax, (title, draws) in zip(np.ravel(axes), both.items(), strict=True):
        location = problem.components.location(draws.parameters)
        # An empty component wanders through its prior.
        location = np.where(draws.weight * problem.observed.n_units > 1, location, np.nan)
        for k, values in enumerate(location.T):
            ax.plot(values, ".", markersize=1.5, color=colour(k), rasterized=True)
        length = len(draws) / draws.chains
        for chain in range(1, draws.chains):
            ax.axvline(chain * length, color="0.8", linewidth=0.8)
        ax.set_xticks((np.arange(draws.chains) + 0.5) * length, map(str, range(draws.chains)))
        ax.set(title=title, xlabel="chain")
    np.ravel(axes)[0].set_ylabel("location")
