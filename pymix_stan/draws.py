"""Values of a mixture's unknowns, and the likelihood of rows under them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pymix_stan import relabel
from pymix_stan.kernels import Components, Parameters
from pymix_stan.rows import UNKNOWN, Rows
from pymix_stan.weights import covariates, groups, sites

_LEAST_LOG = -700


@dataclass(frozen=True, eq=False)
class Draws:
    """Posterior draws, chain after chain along the first axis; or starts, or chains' states.

    Attributes
    ----------
    log_weight : ndarray of shape (draw, component)
    parameters : dict of ndarray of shape (draw, component)
    common : dict of ndarray
        Unknowns that belong to no component, such as ``alpha``.
    stats : dict of ndarray
        What the sampler reported of each draw.
    """

    log_weight: np.ndarray
    parameters: Parameters
    common: dict[str, np.ndarray] = field(default_factory=dict)
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    chains: int = 1

    def __len__(self) -> int:
        return len(self.log_weight)

    @property
    def k(self) -> int:
        return self.log_weight.shape[1]

    @property
    def weight(self) -> np.ndarray:
        return np.exp(self.log_weight)

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        """Split the first axis into chain and draw."""
        return values.reshape(self.chains, -1, *values.shape[1:])

    def take(self, at: np.ndarray | slice | list[int]) -> "Draws":
        common, stats, parameters = (
            {name: values[at] for name, values in group.items()}
            for group in (self.common, self.stats, self.parameters)
        )
        return Draws(self.log_weight[at], parameters, common, stats)

    def thinned(self, most: int) -> "Draws":
        """At most `most` draws, evenly spaced."""
        return self.take(np.linspace(0, len(self) - 1, min(most, len(self))).astype(int))

    def blocks(self, depth: int, cells: int = 1_000_000) -> Iterator[tuple[slice, "Draws"]]:
        """Consecutive draws, so few that a (draw, component, `depth`) array has about `cells`."""
        step = max(1, cells // (self.k * depth))
        for first in range(0, len(self), step):
            yield slice(first, first + step), self.take(slice(first, first + step))

    def last(self) -> "Draws":
        """The final draw of each chain."""
        length = len(self) // self.chains
        return self.take(slice(length - 1, None, length))

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Draws":
        """Apply one change along the component axis to everything that has one."""
        parameters = {name: move(values) for name, values in self.parameters.items()}
        return replace(self, log_weight=move(self.log_weight), parameters=parameters)

    @property
    def source(self) -> np.ndarray:
        """Each component's number, which for a piece from `by_reach` is its number in the whole."""
        return self.parameters.get("source", np.broadcast_to(range(self.k), self.log_weight.shape))

    def permuted(self, permutations: np.ndarray) -> "Draws":
        return self.rearranged(lambda values: relabel.permute(values, permutations))


def concatenate(pieces: list[Draws]) -> Draws:
    def join(groups: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}

    return Draws(
        np.concatenate([piece.log_weight for piece in pieces]),
        join([piece.parameters for piece in pieces]),
        join([piece.common for piece in pieces]),
        join([piece.stats for piece in pieces]),
    )


def log_weights(draws: Draws, rows: Rows) -> np.ndarray:
    """The log weights of each unit, shaped (draw, component, unit), or 1 if they are all alike.

    Weights that depend on covariates have coefficients among the parameters, named by their link;
    those of groups have parts, and those of sites have edges. Starts have none of these yet, and
    `draws.log_weight` is the average over the training rows.
    """
    for link in ("logit", "probit"):
        if (coef := draws.parameters.get(f"{link}_coef")) is not None:
            return covariates.log_weights(link, coef @ rows.by_unit(rows.extras["z"]).T)
    if "group" in rows.extras and "part" in draws.parameters:
        group, place = np.unique(rows.extras["group"], return_inverse=True)
        with np.errstate(divide="ignore"):
            return np.log(groups.weights_of(draws.parameters, draws.common, group))[..., place]
    if rows.extras.keys() & {"site", "coords"} and "lower_edge" in draws.parameters:
        with np.errstate(divide="ignore"):
            return np.log(sites.weights_at(draws.parameters, draws.common, rows.extras))
    return draws.log_weight[..., None]


def by_reach(draws: Draws, rows: Rows) -> Iterator[tuple[np.ndarray | slice, Draws]]:
    """Split rows into sets, each with the draws of only those components that it can join.

    Groups may have components of their own, and the work must not grow with rows times groups.
    """
    group = rows.extras.get("group")
    if group is None or not groups.has_parts(draws.parameters):
        yield slice(None), draws
        return
    each = np.arange(len(draws))[:, None]
    for j in np.unique(group):
        source = groups.components_of(draws.parameters, draws.common, j)
        own = draws.rearranged(lambda values: values[each, source])  # noqa: B023
        log_weight = log_weights(own, Rows.of(np.zeros(1), group=np.array([j])))[..., 0]
        del own.parameters["part"]
        own.parameters["source"] = source
        yield np.flatnonzero(group == j), replace(own, log_weight=log_weight)


def log_terms(components: Components, draws: Draws, rows: Rows) -> np.ndarray:
    """log(weight) + log-likelihood, shaped (draw, component, unit)."""
    terms = rows.sum_by_unit(components.log_density(draws.parameters, rows))
    terms += log_weights(draws, rows)
    if (label := rows.unit_label) is not None:
        terms[:, (label != UNKNOWN) & (label != np.arange(draws.k)[:, None])] = -np.inf
    return terms


def _exponentiate(terms: np.ndarray) -> np.ndarray:
    """Replace log terms by their ratios to each unit's largest, and return the log of that."""
    top = terms.max(axis=1, keepdims=True)
    terms -= np.maximum(top, -1e300)
    # exp() is several times slower on arguments that underflow.
    np.exp(np.maximum(terms, _LEAST_LOG, out=terms), out=terms)
    return top[:, 0]


def log_total(terms: np.ndarray) -> np.ndarray:
    """Each unit's log-likelihood from its log terms, which are overwritten."""
    return _exponentiate(terms) + np.log(terms.sum(axis=1))


def normalise(terms: np.ndarray) -> np.ndarray:
    """Turn log terms into memberships, in place, and return each unit's log-likelihood.

    A unit that no component can give has log-likelihood minus infinity and memberships NaN.
    """
    top = _exponentiate(terms)
    terms *= terms > 2 * np.exp(_LEAST_LOG)
    total = terms.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms *= 1 / total[:, None]
        return np.log(total) + top


def unit_log_lik(
    components: Components, draws: Draws, rows: Rows, truncate: tuple[float, float] | None
) -> np.ndarray:
    """Each unit's log-likelihood, shaped (draw, unit), given that it lay within `truncate`."""
    log_lik = log_total(log_terms(components, draws, rows))
    if truncate is not None:
        seen, place = rows.within(*truncate).merge()
        log_lik -= log_total(log_terms(components, draws, seen))[:, place]
    return log_lik


def total_log_lik(
    components: Components, draws: Draws, rows: Rows, truncate: tuple[float, float] | None = None
) -> np.ndarray:
    """The log-likelihood of all the rows under each draw."""
    return sum(
        (
            unit_log_lik(components, draws, chunk, truncate) @ chunk.unit_count
            for chunk in rows.chunks(chunk_size(draws))
        ),
        np.zeros(len(draws)),
    )


def chunk_size(draws: Draws) -> int:
    """How many rows keep a (draw, component, row) array small enough to stay in cache."""
    return max(16 * draws.log_weight.size, 250_000) // draws.log_weight.size
