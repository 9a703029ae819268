"""Weight priors with finitely many components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from pymix_stan import priors
from pymix_stan.data.draws import Arrays, Draws
from pymix_stan.data.observations import Observations
from pymix_stan.data.stan_data import Data
from pymix_stan.priors import CountPrior, Prior, positive
from pymix_stan.weights import occupancy
from pymix_stan.weights.base import BesideFixed, WeightPrior, sample_log_gamma


def _positive_tuple(values: Any, name: str) -> tuple[float, ...]:
    return tuple(positive(value, f"Each of {name}") for value in values)


@dataclass(frozen=True, repr=False)
class Dirichlet(WeightPrior):
    """Weights ~ Dirichlet(alpha_1, ..., alpha_k).

    Parameters
    ----------
    k : int
        The number of components.
    alpha : float, sequence of float or Prior
        One value for every component, a value for each, or a prior on a common value.

    Examples
    --------
    >>> Dirichlet(2, alpha=[5, 1])
    Dirichlet(k=2, alpha=[5, 1])
    """

    k: int
    alpha: float | Sequence[float] | Prior = 1.0

    is_dirichlet = True

    def __post_init__(self) -> None:
        self._check_whole("k")
        if not np.iterable(self.alpha) or isinstance(self.alpha, str):
            self._check_concentration(self.alpha)
            return
        alpha = _positive_tuple(self.alpha, self._label("alpha"))
        if len(alpha) != self.k:
            raise ValueError(
                f"Dirichlet's alpha has {len(alpha)} values for {self.k} components. "
                "Give one for each, or a single number."
            )
        self._set("alpha", alpha)

    @property
    def size(self) -> int:
        return self.k

    @property
    def concentration(self) -> float | Prior:
        return 1.0 if isinstance(self.alpha, Sequence) else self.alpha

    @property
    def exchangeable(self) -> bool:
        return not isinstance(self.alpha, Sequence) or len(set(self.alpha)) == 1

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        if isinstance(self.alpha, Sequence):
            return self.alpha[:-1], 0, np.cumsum(self.alpha[:0:-1])[::-1], 0
        return 0, 1, 0, self.k - stick

    def _occupancy(self, n: int, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
        if isinstance(self.alpha, Sequence):
            return super()._occupancy(n, alpha, mass)
        return mass @ occupancy.of_dirichlet(n, alpha, {self.k: 1.0})


@dataclass(frozen=True, repr=False)
class SparseDirichlet(WeightPrior):
    """Weights ~ Dirichlet(alpha / k, ..., alpha / k), which empties the components not needed.

    Parameters
    ----------
    k : int
        An upper limit on the number of clusters.
    alpha : float or Prior
        The total concentration. As `k` grows the prior tends to ``DirichletProcess(alpha)``.

    Examples
    --------
    >>> print(SparseDirichlet(10, alpha=0.1).prior_clusters(82).idxmax())
    1
    """

    k: int
    alpha: float | Prior = priors.Gamma(1, 2)  # noqa: RUF009 (frozen)

    clusters_unknown = True
    is_dirichlet = True

    def __post_init__(self) -> None:
        self._check_whole("k")
        self._check_concentration(self.alpha)

    @property
    def size(self) -> int:
        return self.k

    @property
    def concentration(self) -> float | Prior:
        return self.alpha

    @property
    def exchangeable(self) -> bool:
        return True

    def beside(self, n_fixed: int) -> WeightPrior:
        return BesideFixed(n_fixed, self)

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        return 0, 1 / self.k, 0, (self.k - stick) / self.k

    def _occupancy(self, n: int, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return mass @ occupancy.of_dirichlet(n, alpha / self.k, {self.k: 1.0})


@dataclass(frozen=True, repr=False)
class StickBreaking(WeightPrior):
    """The generalised Dirichlet: component k takes a Beta(a_k, b_k) share of what is left.

    Parameters
    ----------
    a, b : sequence of float
        One value for each component but the last. One of the two may be a single number.

    Examples
    --------
    >>> StickBreaking(1, [3, 2]).size
    3
    """

    a: float | Sequence[float]
    b: float | Sequence[float]

    def __post_init__(self) -> None:
        lengths = {np.size(shapes) for shapes in (self.a, self.b) if np.ndim(shapes) > 0}
        if len(lengths) != 1:
            raise ValueError(
                "StickBreaking needs a and b of one length, a value for each component but the "
                f"last; only one of them may be a single number. Got {self.a!r} and {self.b!r}."
            )
        (length,) = lengths
        for name in ("a", "b"):
            shapes = getattr(self, name)
            shapes = shapes if np.ndim(shapes) else [shapes] * length
            self._set(name, _positive_tuple(shapes, self._label(name)))

    @property
    def size(self) -> int:
        return np.size(self.a) + 1

    @property
    def concentration(self) -> float:
        return 1.0

    @property
    def exchangeable(self) -> bool:
        # Only when the sticks spell out a symmetric Dirichlet.
        a, b = np.asarray(self.a), np.asarray(self.b)
        ratios = np.concatenate([a, b / np.arange(len(b), 0, -1)])
        return bool(np.allclose(ratios, ratios[:1], rtol=1e-12, atol=0))

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        return self.a, 0, self.b, 0


@dataclass(frozen=True, repr=False)
class RandomK(WeightPrior):
    """A mixture of finite mixtures: K ~ `k`, then weights ~ Dirichlet(alpha, ..., alpha).

    Parameters
    ----------
    k : CountPrior, range or frozen SciPy discrete distribution
        The prior on the number of components, empty ones included. A range is uniform.
    alpha : float or Prior
        The concentration of each component.

    Examples
    --------
    >>> RandomK(range(1, 31))
    RandomK(k=DiscreteUniform(low=1, high=30), alpha=1)
    """

    k: CountPrior = priors.Geometric(0.2, high=30)  # noqa: RUF009 (frozen)
    alpha: float | Prior = 1.0

    clusters_unknown = True
    has_nuts = False

    def __post_init__(self) -> None:
        self._set("k", _count_prior(self.k))
        self.k.probabilities()  # refuses a prior that reaches too far to be held
        self._check_concentration(self.alpha)

    @property
    def size(self) -> int:
        return len(self.k.probabilities())

    @property
    def concentration(self) -> float | Prior:
        return self.alpha

    @property
    def exchangeable(self) -> bool:
        """True: given K, the components that are present can be permuted."""
        return True

    def _resizable(self) -> bool:
        return True

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        return 0, 1, 0, stick[::-1]

    def at_most(self, k: int) -> str:
        return f"RandomK(priors.Geometric(0.2, high={k}))"

    def in_use(self, k: int) -> int:
        return min(k, 10)

    def _own_data(self, k: int, observed: Observations) -> Data:
        return {"k_prior": self.k.probabilities()}

    def read(self, draws: Draws, values: Arrays) -> Draws:
        common = draws.common | {"n_components": values["n_components"].astype(int)}
        return super().read(replace(draws, common=common), values)

    def sample(
        self, rng: np.random.Generator, n_draws: int, size: int | None = None
    ) -> tuple[np.ndarray, Arrays]:
        size = self._checked_size(size)
        if size < self.size:
            raise ValueError(f"{self!r} needs room for {self.size} components, not {size}.")
        alpha, learned = self._sample_concentration(rng, n_draws)
        n_components = 1 + rng.choice(self.size, n_draws, p=self.k.probabilities())
        log_gamma = sample_log_gamma(rng, np.repeat(alpha[:, None], size, axis=1))
        log_gamma[np.arange(size) >= n_components[:, None]] = -np.inf
        log_weight = scipy.special.log_softmax(log_gamma, axis=1)
        return log_weight, {**learned, "n_components": n_components}

    def _occupancy(self, n: int, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return mass @ occupancy.of_dirichlet(n, alpha, dict(enumerate(self.k.probabilities(), 1)))


def _count_prior(k: Any) -> CountPrior:
    if isinstance(k, CountPrior):
        return k
    if isinstance(k, range):
        if not k or min(k[0], k[-1]) < 1 or max(k[0], k[-1]) > priors.MOST_COMPONENTS:
            raise ValueError(
                f"RandomK's k must hold numbers from 1 to {priors.MOST_COMPONENTS}, such as "
                f"range(1, 31), not {k!r}."
            )
        if abs(k.step) == 1:
            return priors.DiscreteUniform(min(k), max(k))
        return priors.Categorical(tuple(np.bincount(k)[1:] / len(k)))
    if isinstance(getattr(k, "dist", None), scipy.stats.rv_discrete):
        if not k.cdf(0) == 0:
            raise ValueError(
                "RandomK's k must be a valid distribution on 1, 2, ...; shift one that starts at "
                "0 with loc=1, as in scipy.stats.poisson(3, loc=1)."
            )
        return priors.Categorical(tuple(priors.tabulate(k)))
    raise TypeError(
        "RandomK's k must be a prior on the number of components, such as priors.Poisson(3), "
        f"range(1, 31) or a frozen SciPy discrete distribution, not {k!r}. "
        "For a fixed number use Dirichlet(k)."
    )
