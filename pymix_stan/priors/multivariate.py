"""Priors on covariance matrices and on regression coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymix_stan.priors.continuous import Gamma
from pymix_stan.priors.specification import Specification, positive


@dataclass(frozen=True, repr=False)
class InverseWishart(Specification):
    """A covariance ~ inverse Wishart(`df`, diag(`scale`)); `scale` is one number or one per column.

    Under a diagonal covariance each variance is InverseGamma(df / 2, scale / 2).

    Examples
    --------
    >>> InverseWishart(5, [1, 100])
    InverseWishart(df=5, scale=[1, 100])
    """

    df: float
    scale: Any

    def __post_init__(self) -> None:
        self._check_positive("df")
        each = tuple(positive(x, self._label("scale")) for x in np.atleast_1d(self.scale).tolist())
        self._set("scale", each)


@dataclass(frozen=True, repr=False)
class HierarchicalWishart(Specification):
    """`HierarchicalPrecision` for a covariance: InverseWishart(`df`, 2 b), with b[j] ~ `rate`[j].

    Examples
    --------
    >>> HierarchicalWishart(5, [Gamma(0.2, 1), Gamma(0.2, 3)]).rate[1]
    Gamma(shape=0.2, rate=3)
    """

    df: float
    rate: Any

    def __post_init__(self) -> None:
        self._check_positive("df")
        self._set("rate", tuple(self.rate))
        if not all(isinstance(rate, Gamma) for rate in self.rate):
            raise TypeError("HierarchicalWishart's rate must hold a Gamma for each column.")


@dataclass(frozen=True, repr=False)
class FittedValues(Specification):
    """A prior on regression coefficients, stated through the line that they give.

    The linear predictor is centred on `mu`, and each term adds a root mean square of `sigma` over
    the training rows, with far covariates drawn in. The units and origin of the covariates do not
    change it. It is normal, or with `nu` a multivariate Student-t of that scale.

    Examples
    --------
    >>> FittedValues(0, 2.5)
    FittedValues(mu=0, sigma=2.5)
    """

    mu: float
    sigma: float
    nu: float | None = None

    def __post_init__(self) -> None:
        self._check_real("mu")
        self._check_positive("sigma", *["nu"] * (self.nu is not None))
