"""The design matrices that formulas give, for training rows and new rows alike."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import columns, formulas, frames, levels, limits
from pymix_stan.data.formulas import State
from pymix_stan.data.observations import Observations

MOST_TERMS = 2000
"""The work of a fit grows with the cube of their number."""


def parse(formula: Any, *, response: bool) -> None:
    """Refuse a model's formula if it cannot be used, unless the model is a saved fit's."""
    if not isinstance(formula, formulas.Saved):
        formulas.read(formula, response=response)


def _plain(column: pd.Series, name: str) -> pd.Index:
    """A column as floats, or as categories if it is declared so, or is text that is no amount."""
    is_factor = isinstance(column.dtype, pd.CategoricalDtype)
    if not is_factor and not pd.api.types.is_numeric_dtype(column):
        text = column.dropna().astype(object)
        is_factor = pd.api.types.infer_dtype(text) == "string" and (
            text.str.isdigit().all() or pd.to_numeric(text, errors="coerce").isna().mean() > 0.5
        )
    if not is_factor:
        return pd.Index(columns.numbers(column, name))
    known = levels.levels(column, name)
    codes = levels.codes(column, known, name, missing=False)
    return pd.CategoricalIndex(pd.Categorical.from_codes(codes, known))


def _training(table: pd.DataFrame, names: set[str]) -> dict[str, pd.Index]:
    frames.require(table, sorted(names))
    return {name: _plain(table[name], name) for name in sorted(names)}


def _table(training: dict[str, pd.Index], n_rows: int) -> pd.DataFrame:
    return pd.DataFrame({name: x.array for name, x in training.items()}, pd.RangeIndex(n_rows))


def _like(training: dict[str, pd.Index], table: pd.DataFrame) -> pd.DataFrame:
    """The columns of new rows, with the types and levels that they had in training."""
    frames.require(table, list(training))
    given = {}
    for name, known in training.items():
        if isinstance(known, pd.CategoricalIndex):
            codes = levels.codes(table[name], known.categories, name, missing=False)
            given[name] = pd.Categorical.from_codes(codes, dtype=known.dtype)
        else:
            given[name] = columns.numbers(table[name], name)
    return pd.DataFrame(given, pd.RangeIndex(len(table)))


@dataclass(frozen=True, eq=False)
class Design:
    """A formula, with the training columns that fix its levels, centres and knots.

    Those are kept, and not the library's own record of them, so that a fit saves as plain data.

    Attributes
    ----------
    training : dict of Index
        The columns that the right side reads.
    outcomes : dict of Index, or None
        The same for a left side that is more than a column's name; None if there is no left side.
    values : ndarray
        The design of the training rows, with a column for each of `terms`.
    """

    formula: str
    training: dict[str, pd.Index]
    outcomes: dict[str, pd.Index] | None
    terms: list[str]
    values: np.ndarray

    @classmethod
    def of(cls, formula: str, table: pd.DataFrame, *, response: bool) -> Design:
        parsed = formulas.read(formula, response=response)
        training = _training(table, {x for each in parsed.factors.values() for x in each.columns})
        outcomes = None
        if (left := parsed.response) is not None:
            outcomes = _training(table, left.columns if left.is_code else set())
        matrix = _evaluate(parsed, _table(training, len(table)), {})
        design = cls(formula, training, outcomes, list(matrix), _finite(matrix, table.index))
        if not design.terms:
            raise ValueError(f"The formula {formula!r} has no terms. Use 1 for an intercept alone.")
        if len(dependent := frames.dependent_columns(design.values)):
            raise ValueError(
                f"In {formula!r} the terms {[design.terms[j] for j in dependent]} are constant or "
                "collinear, so their coefficients cannot be told apart. Drop one of them."
            )
        return design

    @cached_property
    def table(self) -> pd.DataFrame:
        return _table(self.training, len(self.values))

    @property
    def _parsed(self) -> formulas.Formula:
        return formulas.read(self.formula, response=self.outcomes is not None)

    @cached_property
    def _learned(self) -> tuple[Any, State]:
        """What the right side learns from the training rows: its coding and functions' state."""
        state: State = {}
        matrix = _evaluate(self._parsed, self.table, state)
        again, reach = np.asarray(matrix, float), np.abs(self.values).max(axis=0)
        if again.shape != self.values.shape or (abs(again - self.values) > 1e-6 * reach).any():
            raise ValueError(
                f"The formula {self.formula!r} no longer gives the design that was fitted, so new "
                "rows cannot be coded. Fit again."
            )
        return matrix.model_spec, state

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        spec, state = self._learned
        parsed = self._parsed._replace(terms=spec)
        return _finite(_evaluate(parsed, _like(self.training, table), state), table.index)

    def response(self, table: pd.DataFrame) -> pd.Series:
        """The left side of the formula."""
        left, state = self._parsed.response, dict[str, Any]()
        assert left is not None
        if left.is_stateful and not self.outcomes:
            raise ValueError(
                f"This fit was saved without the training rows that {left.text} learned from, so "
                "new responses cannot be scored. Fit again, or use predict()."
            )
        known = self.outcomes or dict.fromkeys(sorted(left.columns), pd.Index([], float))
        if left.is_stateful:
            left(_table(known, len(self.values)), state)
        given = _like(known, table)
        values = np.asarray(left(given, state))
        if values.size != len(table) or values.ndim == 0:
            raise ValueError(f"The left side of {self.formula!r} must give one column of numbers.")
        return pd.Series(values.ravel(), table.index, name=left.text)


def _evaluate(parsed: formulas.Formula, table: pd.DataFrame, state: State) -> pd.DataFrame:
    """A model matrix with every row kept."""
    import formulaic

    factors = {text: each(table, state) for text, each in parsed.factors.items()}
    is_training = not isinstance(parsed.terms, formulaic.ModelSpec)
    if is_training:
        _check_size(parsed.terms, factors, len(table))
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            options = {"na_action": "ignore"} if is_training else {}
            return parsed.terms.get_model_matrix(table[[]], context=factors, **options)
    except (formulaic.errors.FormulaicError, formulaic.errors.DataMismatchWarning) as error:
        raise ValueError(f"The formula cannot be evaluated on these data: {error}") from error


def _width(factor: Any) -> int:
    """How many levels or columns an evaluated factor has."""
    values = getattr(factor, "__wrapped__", factor)
    if isinstance(values, dict):
        return len(values)
    kind = getattr(getattr(factor, "__formulaic_metadata__", None), "kind", None)
    if getattr(kind, "value", "") == "categorical" or not pd.api.types.is_numeric_dtype(values):
        return pd.Series(values).nunique()
    return math.prod(np.shape(values)[1:])


def _check_size(terms: Any, factors: dict[str, Any], n_rows: int) -> None:
    widths = {text: _width(factor) for text, factor in factors.items()}
    by_term = {str(term): math.prod(widths.get(x.expr, 1) for x in term.factors) for term in terms}
    if by_term:
        widest, total = max(by_term, key=lambda term: by_term[term]), sum(by_term.values())
        remedy = (
            f"The term {widest} alone has {by_term[widest]:,} levels. Drop it or merge its levels; "
            "if it says whose row this is, pass it as subject=."
        )
        limits.check(total, "the number of columns that the formula gives", remedy, MOST_TERMS)
        limits.check(total * n_rows, "rows times the formula's columns", remedy)


def _finite(matrix: pd.DataFrame, index: pd.Index) -> np.ndarray:
    values = np.asarray(matrix, float)
    for term, column in zip(matrix, values.T, strict=True):
        columns.numbers(pd.Series(column, index), f"The term {term}")
    return values


def with_weight_covariates(
    observed: Observations, data: Any, coding: Design | None
) -> Observations:
    """Add the design of the weights, ``z``, if they have one."""
    if coding is None:
        return observed
    z, rows = coding.matrix(frames.frame(data)), observed.rows
    varies = (z != rows.by_unit(z)[rows.units]).any(axis=1)
    fault = f"has a subject whose covariates in {coding.formula!r} vary"
    observed.refuse(varies, fault, "A subject has one component, so use covariates of the subject.")
    rows = replace(rows, extras=rows.extras | {"z": z})
    return replace(observed, rows=rows, codings=observed.codings | {"z": coding})
