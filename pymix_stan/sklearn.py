"""A Bayesian normal mixture as a scikit-learn estimator. Needs the ``sklearn`` extra."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pymix_stan.inference.settings import BUDGET
from pymix_stan.kernels import Kernel, MultivariateNormal, Normal
from pymix_stan.models.mixture import Mixture
from pymix_stan.weights import DirichletProcess


class BayesianMixture(DensityMixin, BaseEstimator):
    """A mixture of normals with its whole posterior, behind GaussianMixture's methods.

    Predictions and scores average over the posterior draws. With several columns, NaN cells are
    summed out.

    Parameters
    ----------
    n_components : int or None
        The number of components; None is a Dirichlet process, which finds the clusters itself.
    covariance : {"full", "shared", "diagonal"}
    resolution, chains, draws, budget
        As in `Mixture.fit`.
    random_state : int, RandomState or None

    Attributes
    ----------
    fit_ : Fit
        The whole fit, with its diagnostics.
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
        Posterior means; under a Dirichlet process, those of the clusters.

    Examples
    --------
    >>> import pymix_stan as mx
    >>> eruptions = mx.datasets.faithful()
    >>> BayesianMixture(2, random_state=0).fit(eruptions).predict(eruptions[:3]).tolist()
    [1, 0, 1]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        covariance: str = "full",
        resolution: Any = None,
        chains: int = 4,
        draws: int | None = None,
        budget: float = BUDGET,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.covariance = covariance
        self.resolution = resolution
        self.chains = chains
        self.draws = draws
        self.budget = budget
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _table(self, X: Any, *, reset: bool) -> pd.DataFrame:
        values = validate_data(
            self, X, reset=reset, ensure_all_finite="allow-nan", ensure_min_samples=1 + reset
        )
        return pd.DataFrame(values, columns=getattr(self, "feature_names_in_", None))

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior. `y` is ignored."""
        table = self._table(X, reset=True)
        kernel: Kernel = MultivariateNormal(self.covariance)
        if table.shape[1] == 1 and table.notna().all(axis=None):
            kernel = Normal(shared="sigma" if self.covariance == "shared" else ())
        weights = DirichletProcess() if self.n_components is None else self.n_components
        names = ("resolution", "chains", "draws", "budget")
        settings = {name: getattr(self, name) for name in names}
        self.fit_ = Mixture(kernel, weights).fit(
            table, seed=self._seed(), progress=False, **settings
        )
        draws = self.fit_._described.draws
        self.weights_ = draws.weight.mean(axis=0)
        self.means_ = draws.parameters["mu"].mean(axis=0).reshape(draws.k, -1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability that each row belongs to each component."""
        check_is_fitted(self)
        return self.fit_.membership(self._table(X, reset=False)).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable component of each row."""
        return self.predict_proba(X).argmax(axis=1)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and give the most probable component of each row."""
        return self.fit(X).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log posterior predictive density of each row."""
        check_is_fitted(self)
        return self.fit_.log_density(self._table(X, reset=False))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """New rows from the posterior predictive distribution, and a component for each."""
        check_is_fitted(self)
        rng = np.random.default_rng(self._seed())
        rows = pd.DataFrame(self.fit_.simulate(n_samples, seed=int(rng.integers(2**31))))
        odds = self.fit_.membership(rows).to_numpy()
        return rows.to_numpy(), rng.multinomial(1, odds * (1 - 1e-12)).argmax(axis=1)
