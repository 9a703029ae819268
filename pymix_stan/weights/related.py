"""What the weight priors for groups and for sites share."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymix_stan.data.draws import Draws
from pymix_stan.data.rows import Rows
from pymix_stan.priors import Prior
from pymix_stan.weights.base import UnboundedWeights


class RelatedWeights(UnboundedWeights, is_base=True):
    """Dirichlet process sticks that rows from several groups or sites use in different ways."""

    stick_name: ClassVar[str] = "alpha"
    """The field that holds the concentration of the sticks."""

    varies_by_row = True
    has_nuts = False
    is_dirichlet_process = True
    most_moves = 0

    @property
    def concentration(self) -> float | Prior:
        return getattr(self, self.stick_name)

    def _shapes(self, stick: np.ndarray) -> tuple[Any, Any, Any, Any]:
        return 1, 0, 0, 1

    def _check_sticks(self) -> None:
        self._check_concentration(self.concentration, self.stick_name)
        self._check_truncation()

    def prior_clusters(self, n: int) -> pd.Series:
        raise ValueError(
            f"Under {type(self).__name__} the number of clusters depends on the {self.argument}. "
            f"Use model.sample_prior(data, {self.argument}=...).n_clusters()."
        )

    def own_weights(self, draws: Draws, which: np.ndarray, rows: Rows) -> np.ndarray:
        weight = draws.weight[which]
        for name in rows.extras.keys() & {"group", "site", "coords"}:
            column = rows.by_unit(rows.extras[name])
            keys = np.nan_to_num(column).reshape(len(column), -1)
            _, firsts, place = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            for number, first in enumerate(firsts):
                at, one = place.ravel() == number, Rows.of(np.zeros(1), **{name: column[[first]]})
                weight[at] = np.exp(self.log_weights(draws, one))[which[at], :, 0]
        return weight
