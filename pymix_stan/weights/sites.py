"""Weights that vary over time or space, through a latent Gaussian field."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy

from pymix_stan.data import places
from pymix_stan.data.draws import Arrays, Draws, Variable
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.priors import LogNormal, Prior, positive
from pymix_stan.weights.processes import DirichletProcess
from pymix_stan.weights.related import RelatedWeights

NEIGHBOURS = 20
"""The field at a new site is predicted from this many of the nearest sites."""

_NUGGET = 1e-8


@dataclass(frozen=True, repr=False)
class LatentSticks(RelatedWeights):
    """A Gaussian field over time or space picks each site's component.

    The components are in order of their means and have DP(alpha) sticks. Site s takes the one whose
    slice of the cumulative weights holds Phi(z(s)). The field z has unit variance, and correlation
    exp(-distance), with each coordinate measured in units of its range.

    Parameters
    ----------
    alpha : float or Prior
        The concentration.
    range : float, Prior or list of them, optional
        For all coordinates, or for each, in their units. By default a quarter of the coordinate's
        extent, give or take a factor of e.
    truncation : int, optional
        The number of components held. By default the fit chooses it.

    Examples
    --------
    >>> LatentSticks(alpha=1, range=[10, LogNormal(0, 1)])
    LatentSticks(alpha=1, range=[10, LogNormal(mu=0, sigma=1)])
    """

    alpha: float | Prior = DirichletProcess.alpha
    range: Any = None
    truncation: int | None = None

    argument: ClassVar = "coords"

    def __post_init__(self) -> None:
        self._check_sticks()
        if self.truncation == 1:
            raise ValueError("LatentSticks needs a truncation of at least 2.")
        if self.range is None:
            return
        ranges = self.range if np.iterable(self.range) else [self.range]
        if any(isinstance(each, Prior) and each.support[0] < 0 for each in ranges):
            raise ValueError(
                f"{self._label('range')} needs priors on the positive numbers, such as "
                f"LogNormal(0, 1), not {self.range!r}."
            )
        label = self._label("range")
        self._set("range", tuple(x if isinstance(x, Prior) else positive(x, label) for x in ranges))

    def with_defaults(self, observed: Observations) -> LatentSticks:
        extents = np.ptp(observed.codings["sites"], axis=0)
        if self.range is None:
            return replace(self, range=[LogNormal(math.log(x / 4), 1) for x in extents])
        if len(self.range) not in (1, len(extents)):
            raise ValueError(
                f"LatentSticks has {len(self.range)} ranges but coords has {len(extents)} columns. "
                "Give one range, or one for each column."
            )
        return replace(self, range=self.range * (len(extents) // len(self.range)))

    def placed(self, observed: Observations, data: Any) -> tuple[Rows, pd.Index]:
        names = observed.codings["coords"]
        table = pd.DataFrame(observed.codings["sites"], columns=names) if data is None else data
        points = places.coordinates(table, observed)
        index = pd.MultiIndex.from_arrays(points.T, names=names)
        rows = Rows.of(np.zeros(len(points)), coords=points)
        return rows, index if index.nlevels > 1 else index.get_level_values(0)

    def log_weights(self, draws: Draws, rows: Rows) -> np.ndarray:
        if not rows.extras.keys() & {"site", "coords"}:
            return super().log_weights(draws, rows)
        with np.errstate(divide="ignore"):
            return np.log(_weights_at(draws.parameters, draws.common, rows.extras))

    def variables(self, draws: Draws, observed: Observations) -> dict[str, Variable]:
        by_coordinate = {"coordinate": list(map(str, observed.codings["coords"]))}
        is_learned = np.array([isinstance(each, Prior) for each in self.range])
        field = draws.common["field"]
        return {
            "range": Variable(draws.common["range"], by_coordinate, is_learned),
            "field": Variable(field, {"site": np.arange(field.shape[1])}, False),
        }


def correlation(points: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Among points shaped (point, coordinate), for ranges shaped (..., coordinate)."""
    squares = np.tensordot(ranges**-2.0, np.square(points[:, None] - points), (-1, -1))
    return np.exp(-np.sqrt(squares)) + _NUGGET * np.eye(len(points))


def slices(weight: np.ndarray) -> Arrays:
    """Each component's weight and the two edges of its slice, from weights in order."""
    weight = weight / weight.sum(axis=1, keepdims=True)
    below, above = np.cumsum(weight, axis=1)[:, :-1], np.cumsum(weight[:, ::-1], axis=1)[:, -2::-1]
    edges = np.sign(below - above) * -scipy.special.ndtri(np.minimum(below, above))
    edges = np.pad(edges, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    return {"stick_weight": weight, "lower_edge": edges[:, :-1], "upper_edge": edges[:, 1:]}


def holds(parameters: Arrays, field: np.ndarray) -> np.ndarray:
    """Whether each component's slice holds a (draw, site) field: (draw, component, site)."""
    low, high = (parameters[name][..., None] for name in ("lower_edge", "upper_edge"))
    return (low < field[:, None]) & (field[:, None] <= high)


def chances(parameters: Arrays, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The probability of each slice, where the field is normal with this mean and sd."""
    low, high = (
        (parameters[name][..., None] - mean[:, None]) / sd[:, None]
        for name in ("lower_edge", "upper_edge")
    )
    # The lower tail has the digits, so a slice above the mean is seen in a mirror.
    mirror = np.where(low > 0, -1, 1)
    return np.abs(scipy.special.ndtr(mirror * high) - scipy.special.ndtr(mirror * low))


def _weights_at(parameters: Arrays, common: Arrays, extras: Arrays) -> np.ndarray:
    """The weights of rows, shaped (draw, component, row).

    Training rows have a ``site``, and new rows ``coords``, which are NaN for a site far from all.
    """
    if "site" in extras:
        return holds(parameters, common["field"][:, extras["site"]]).astype(float)
    if np.isnan(extras["coords"]).all():
        return np.repeat(parameters["stick_weight"][..., None], len(extras["coords"]), axis=2)
    points, place = np.unique(extras["coords"], axis=0, return_inverse=True)
    mean, sd = np.stack([_kriged(common, point) for point in points], axis=-1)
    return chances(parameters, mean, sd)[..., place.ravel()]


def _kriged(common: Arrays, point: np.ndarray) -> np.ndarray:
    """The mean and sd of the field at one point, by draw."""
    sites, ranges = common["sites"][0], common["range"]
    distance = np.linalg.norm((sites - point) / np.median(ranges, axis=0), axis=1)
    near = np.argsort(distance)[: NEIGHBOURS if distance.min() > 0 else 1]
    joint = correlation(np.vstack([point, sites[near]]), ranges)
    pull = np.linalg.solve(joint[:, 1:, 1:], joint[:, 1:, :1])[..., 0]
    variance = np.maximum(1 - np.sum(pull * joint[:, 0, 1:], axis=1), _NUGGET)
    return np.array([np.sum(pull * common["field"][:, near], axis=1), np.sqrt(variance)])
