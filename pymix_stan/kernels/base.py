"""What every kernel provides, whatever the shape of its data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from pymix_stan import priors
from pymix_stan.data import frames
from pymix_stan.data.draws import Parameters, Variable
from pymix_stan.data.observations import Intervals, Observations, attach, refuse_unused
from pymix_stan.data.rows import Rows
from pymix_stan.priors import Specification

Estimator = Callable[[np.ndarray, Parameters | None], Parameters]
"""EM's M step: from the rows taken, (start, component, row), and the last parameters."""

MOST_COMPONENTS = 2000

REGISTRY: dict[str, type[Kernel]] = {}
"""Every public kernel, by its snake-case name."""


class Kernel(Specification, ABC):
    """The distribution of a row given its component, with a prior for each parameter."""

    def __init_subclass__(cls) -> None:
        if not cls.__name__.startswith("_") and not cls.__name__.endswith("Kernel"):
            REGISTRY[re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()] = cls

    @classmethod
    def family(cls) -> str:
        return next(name for name, kind in REGISTRY.items() if kind is cls)

    def __repr__(self) -> str:
        ordered = sorted(fields(self), key=lambda item: item.kw_only is True)
        values = {item.name: getattr(self, item.name) for item in ordered}
        shown = [
            f"{name}={priors.show(x)}" for name, x in values.items() if x is not None and x != ()
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False)
class Components(ABC):
    """A mixture's kernels taken together. The last serves all the components that are left.

    There is a subclass for each shape of data. Methods that take parameters need the defaults
    filled in first.
    """

    kernels: tuple[Any, ...]

    has_shapely_clusters: ClassVar[bool] = True
    """Whether components are blobs in `coordinates`, so that k-means++ gives good starts."""

    imputes_rows: ClassVar[bool] = False
    """Whether Stan reads rounded values by drawing each row's own within its cell."""

    reads_covariates: ClassVar[bool] = False
    """Whether a formula picks the kernel's columns, so that the weights' may be among them."""

    is_ordered: ClassVar[bool] = False
    """Whether the prior orders the components, so that they are never relabelled."""

    rows_are_estimates: ClassVar[bool] = False
    """Whether the rows only stand in for the data, so that EM on them proves nothing."""

    def by_component(self, by_kernel: Any, k: int) -> np.ndarray:
        """A value for each of `k` components; the last kernel serves all those that are left."""
        return np.asarray(by_kernel)[np.minimum(np.arange(k), len(self.kernels) - 1)]

    # The data

    @abstractmethod
    def observe(
        self, data: Any, given: dict[str, Any], like: Observations | None = None
    ) -> Observations:
        """Read training data, or with `like`, new rows coded as the training rows were."""

    def check_model(self, k: int | None) -> None:
        """Refuse kernels that make no sense together, or as `k` components."""
        if len(self.kernels) > 1:
            raise ValueError(
                f"{type(self.kernels[0]).__name__} cannot be in a list of kernels. Give one, and "
                "the number of components."
            )

    def refuse_arguments(self, given: dict[str, Any], *names: str) -> None:
        for name in names:
            if given.get(name) is not None:
                kernel = max(self.kernels, key=lambda each: len(fields(each)))
                raise ValueError(f"{kernel!r} does not take {name}=. Leave it out.")

    @property
    def most_components(self) -> int:
        """How many components' draws can be held."""
        return MOST_COMPONENTS

    @property
    def n_free(self) -> int:
        """About how many parameters each component has to itself."""
        return 2

    def possible_rows(self, observed: Observations) -> np.ndarray:
        """Whether each kernel could have given each row, shaped (kernel, row)."""
        return np.ones((len(self.kernels), len(observed.rows)), bool)

    @property
    def needs(self) -> str:
        """What rows must be like, for an error message."""
        return ""

    @abstractmethod
    def with_defaults(self, observed: Observations) -> Self:
        """These kernels with a prior, scaled to the data, for each one that was left out."""

    @abstractmethod
    def template(
        self, n: int, given: dict[str, Any], like: Observations, rng: np.random.Generator
    ) -> Rows:
        """`n` rows whose values are yet to be simulated."""

    def as_data(self, y: np.ndarray, rows: Rows, like: Observations) -> Any:
        """Simulated values in the form in which the user gave the data."""
        return y

    def is_mass(self, rows: Rows) -> np.ndarray:
        """Whether each row is scored by a probability and not a density."""
        return np.zeros(len(rows), bool)

    # The likelihood

    @abstractmethod
    def log_density(self, parameters: Parameters, rows: Rows) -> np.ndarray:
        """Each row's log-likelihood, shaped (draw, component, row)."""

    @abstractmethod
    def simulate(
        self, rng: np.random.Generator, parameters: Parameters, component: np.ndarray, rows: Rows
    ) -> np.ndarray:
        """A value for each row. Here the first axis of the parameters is the row."""

    def smooth_runs(self, rows: Rows) -> Iterator[tuple[np.ndarray | slice, str]]:
        """Split rows into sets that differ only in one value, on which the likelihood is smooth.

        Each comes with the scale on which it is smooth, or with "" if it is not such a set.
        """
        yield slice(None), ""

    # The prior

    @abstractmethod
    def priors(self) -> dict[str, Any]:
        """The prior or fixed value of each parameter, by name."""

    @abstractmethod
    def sample_prior(
        self, rng: np.random.Generator, n_draws: int, k: int, common: Parameters | None = None
    ) -> tuple[Parameters, Parameters]:
        """Draws of the parameters, and of what they have in common unless that is given."""

    def start_common(self, parameters: Parameters, sizes: np.ndarray) -> Parameters:
        """Likely values of what the components have in common, given those that hold rows."""
        return {}

    @abstractmethod
    def log_occam(self, parameters: Parameters, sizes: np.ndarray) -> np.ndarray:
        """Roughly, the log prior mass of the parameter values that fit as well as these.

        Added to the log-likelihood, it gives the posterior mass of a mode to a few log units.
        """

    # Starts and results

    @abstractmethod
    def estimator(self, rows: Rows) -> Estimator: ...

    @abstractmethod
    def coordinates(self, rows: Rows) -> np.ndarray:
        """The rows as points, shaped (row, dimension), whose distances suggest clusters."""

    def metrics(self, rows: Rows) -> list[np.ndarray]:
        """`coordinates`, then the same points under other metrics that may show other clusters."""
        return [self.coordinates(rows)]

    @abstractmethod
    def location(self, parameters: Parameters) -> np.ndarray:
        """What components are ordered by, shaped (draw, component)."""

    @abstractmethod
    def variables(self, parameters: Parameters) -> dict[str, Variable]:
        """The parameters as they are reported."""

    def common_coords(self, name: str) -> dict[str, Any]:
        """The labels of something that the components have in common, if it is not one number."""
        return {}

    def groups(self, k: int) -> np.ndarray:
        """A number for each component; equal numbers mark equal kernels and priors."""
        return self.by_component([self.kernels.index(kernel) for kernel in self.kernels], k)

    def sharing(self, name: str, k: int) -> np.ndarray:
        """Whether each component takes part in a common value of this parameter."""
        return np.zeros(k, bool)

    def pool(self, parameters: Parameters, shares: np.ndarray) -> Parameters:
        """The parameters of clusters, from their `shares` (draw, cluster, component)."""
        return {name: np.einsum("sck,sk...->sc...", shares, x) for name, x in parameters.items()}

    def unidentified(self, rows: Rows, k: int) -> list[str]:
        """Say so if no amount of such data could tell `k` components apart."""
        return []

    def notes(self, rows: Rows) -> list[str]:
        """What the user should know about these kernels on these rows."""
        return []


class TableComponents(Components):
    """Components whose data are the columns of a table, remembered under ``codings["columns"]``."""

    @abstractmethod
    def code(self, table: pd.DataFrame, codings: dict[str, Any], is_new: bool) -> np.ndarray:
        """The table as numbers. Training data also add to `codings` what new rows will need."""

    def observe(
        self, data: Any, given: dict[str, Any], like: Observations | None = None
    ) -> Observations:
        self.refuse_arguments(given, "trials", "exposure", "se", "truncate")
        if isinstance(data, Intervals):
            raise TypeError(f"{type(self.kernels[0]).__name__} does not take Intervals.")
        table = frames.frame(data, like.codings["columns"] if like else None)
        codings = like.codings if like else {"columns": table.columns}
        y = self.code(table, codings, like is not None)
        names = list(map(str, table.columns))
        name = ", ".join(names) if len(names) <= 4 else f"{len(names)} columns"
        return replace(attach(y, {}, table.index, name, given), codings=codings)

    def template(
        self, n: int, given: dict[str, Any], like: Observations, rng: np.random.Generator
    ) -> Rows:
        refuse_unused(given, "simulate()", "labels", "trials", "exposure", "se")
        return attach(np.zeros((n, like.rows.y.shape[1])), {}, pd.RangeIndex(n), "", given).rows

    def as_data(self, y: np.ndarray, rows: Rows, like: Observations) -> Any:
        return pd.DataFrame(y, columns=like.codings["columns"])
