"""Formulas, and the design matrices that they give for training rows and new rows alike."""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan import columns, frames, levels
from pymix_stan.observations import Observations


def parse(formula: Any, *, response: bool) -> tuple[Any, Any]:
    """The left and right side of a formula, which has a left side exactly when `response`."""
    import formulaic

    example = "'y ~ x'" if response else "'~ z'"
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as {example}, not {formula!r}.")
    if re.search(r"(^|[~+])\s*\.\s*($|[+-])", formula):
        raise ValueError(f"The formula {formula!r} has a '.'. Name each of the columns instead.")
    try:
        parsed = formulaic.Formula(formula)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The formula {formula!r} cannot be read: {reason}") from error
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    is_plain = all(isinstance(side, formulaic.SimpleFormula) for side in (left or right, right))
    if (left is not None) != response or not is_plain or (left and len(left) != 1):
        raise ValueError(f"The formula must look like {example}, not {formula!r}.")
    return left, right


def variables(side: Any, table: pd.DataFrame) -> list[str]:
    """The columns that one side of a formula reads."""
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.variables import get_required_variables

    names = set()
    for factor in (factor for term in side for factor in term.factors):
        if factor.eval_method.value == "lookup":
            names.add(factor.expr)
        elif factor.eval_method.value == "python":
            names |= {str(name).partition(".")[0] for name in get_required_variables(factor.expr)}
    needed = sorted(name for name in names if name in table or name not in TRANSFORMS)
    frames.require(table, needed)
    return needed


def _plain(column: pd.Series, name: str) -> pd.Index:
    """A column as floats, or as categories if it is declared so or is mostly words."""
    is_text = pd.api.types.infer_dtype(column) == "string"
    is_words = is_text and pd.to_numeric(column, errors="coerce").isna().mean() > 0.5
    if not is_words and not isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Index(columns.numbers(column, name))
    known = levels.levels(column, name)
    codes = levels.codes(column, known, name, missing=False)
    return pd.CategoricalIndex(pd.Categorical.from_codes(codes, known))


@dataclass(frozen=True, eq=False)
class Design:
    """The right side of a formula, with the training columns that fix its levels and knots.

    Those are kept, and not the library's own record of them, so that a fit saves as plain data.
    """

    formula: str
    has_response: bool
    training: dict[str, pd.Index]
    n_rows: int

    @classmethod
    def of(cls, formula: str, table: pd.DataFrame, *, response: bool) -> "Design":
        names = variables(parse(formula, response=response)[1], table)
        training = {name: _plain(table[name], name) for name in names}
        design = cls(formula, response, training, len(table))
        if not design.terms:
            raise ValueError(f"The formula {formula!r} has no terms. Use 1 for an intercept alone.")
        if len(dependent := frames.dependent_columns(design.matrix(table))):
            raise ValueError(
                f"In {formula!r} the terms {[design.terms[j] for j in dependent]} are constant or "
                "collinear, so their coefficients cannot be told apart. Drop one of them."
            )
        return design

    @cached_property
    def table(self) -> pd.DataFrame:
        values = {name: column.array for name, column in self.training.items()}
        return pd.DataFrame(values, pd.RangeIndex(self.n_rows))

    @cached_property
    def _spec(self) -> Any:
        return evaluate(parse(self.formula, response=self.has_response)[1], self.table).model_spec

    @property
    def terms(self) -> list[str]:
        return list(self._spec.column_names)

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        frames.require(table, list(self.training))
        given = {}
        for name, known in self.training.items():
            column = table[name]
            if isinstance(known, pd.CategoricalIndex):
                codes = levels.codes(column, known.categories, name, missing=False)
                given[name] = pd.Categorical.from_codes(codes, dtype=known.dtype)
            else:
                given[name] = columns.numbers(column, name)
        values = np.asarray(
            evaluate(self._spec, pd.DataFrame(given, pd.RangeIndex(len(table)))), float
        )
        for term, column in zip(self.terms, values.T, strict=True):
            columns.numbers(pd.Series(column, table.index), f"The term {term}")
        return values


def evaluate(side: Any, table: pd.DataFrame) -> Any:
    """A model matrix with every row kept. The formula sees the columns and nothing else."""
    import formulaic

    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            if isinstance(side, formulaic.ModelSpec):
                return side.get_model_matrix(table, context={})
            return side.get_model_matrix(table, context={}, na_action="ignore")
    except (formulaic.errors.FormulaicError, formulaic.errors.DataMismatchWarning) as error:
        raise ValueError(f"The formula cannot be evaluated on these data: {error}") from error


def response(formula: str, table: pd.DataFrame) -> pd.Series:
    """The left side of a formula."""
    left = parse(formula, response=True)[0]
    names = variables(left, table)
    given = {name: columns.numbers(table[name], name) for name in names}
    values = evaluate(left, pd.DataFrame(given))
    if values.shape[1] != 1:
        raise ValueError(f"The left side of {formula!r} must give one column of numbers.")
    return values.iloc[:, 0].set_axis(table.index)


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
