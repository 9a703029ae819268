"""The syntax of formulas, and the expressions that they may hold.

A formula can come from a saved file, so its text is never run as Python. Each expression's syntax
tree is turned into calls of the functions listed here, all of which work on one row at a time once
their training state is fixed. formulaic only arranges the results into terms.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.BitXor: np.logical_xor,
    ast.Invert: np.logical_not,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
NUMERIC = (
    *("abs", "sign", "sqrt", "cbrt", "square", "power", "floor", "ceil", "minimum", "maximum"),
    *("clip", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arctanh"),
)
"""NumPy's functions of numbers. They, those below and ``where`` may be written with ``np.``."""
WITH_SETTINGS = ("round", "isin", "digitize")
STATEFUL = ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
"""formulaic's functions that learn means, knots and the like from the training rows."""
STATELESS = ("I", "C", "exp10")
CONTRASTS = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *(f"contr.{name}" for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")),
)
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf}

State = dict[str, Any]
Value = Callable[[pd.DataFrame, State], Any]


class Saved(str):
    """A formula from a file. It is not read until it is needed, so that the fit always opens."""


@dataclass
class Expression:
    """One factor of a formula, such as ``log(x + 1)``, checked and ready to be evaluated."""

    text: str
    is_code: bool
    columns: set[str] = field(default_factory=set)
    is_stateful: bool = False

    def __post_init__(self) -> None:
        from formulaic.utils.code import sanitize_variable_names

        self._quoted: dict[str, str] = {}
        node: ast.expr = ast.Name(self.text)
        if self.is_code:
            code = sanitize_variable_names(self.text, {}, self._quoted, template="_quoted_{}")
            node = ast.parse(code, mode="eval").body
        self._value = self._of_rows(node)

    def __call__(self, table: pd.DataFrame, state: State) -> Any:
        """The value of each row. An empty `state` is filled in, and a filled one is used."""
        try:
            with np.errstate(all="ignore"):
                return self._value(table, state.setdefault(self.text, {}))
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise ValueError(f"{self.text} cannot be evaluated on these data: {error}") from error

    def _of_rows(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                self.columns.add(column := self._quoted.get(name, name))
                return lambda table, _: table[column]
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._applied(partial(_on_floats, _ARITHMETIC[type(op)]), left, right)
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                return self._applied(partial(_on_floats, _ARITHMETIC[type(op)]), operand)
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                return self._applied(_COMPARISONS[type(op)], left, right)
            case ast.Call(function, [_, *_]):
                return self._call(ast.unparse(function), node)
        constant = self._setting(node)
        if not isinstance(constant, int | float | str | None):
            raise self._refusal(node)
        return lambda *_: constant

    def _applied(self, function: Callable[..., Any], *operands: ast.expr) -> Value:
        values = [self._of_rows(operand) for operand in operands]
        return lambda table, state: function(*(value(table, state) for value in values))

    def _call(self, name: str, node: ast.Call) -> Value:
        from formulaic.transforms import TRANSFORMS

        short = name.removeprefix("np.")
        if short in NUMERIC and not node.keywords:
            return self._applied(partial(_on_floats, getattr(np, short)), *node.args)
        if short == "where" and len(node.args) == 3 and not node.keywords:
            return self._applied(lambda *values: pd.Series(np.where(*values)), *node.args)
        if short not in WITH_SETTINGS and name not in STATEFUL + STATELESS:
            raise self._refusal(node)
        function = getattr(np, short) if short in WITH_SETTINGS else TRANSFORMS[name]
        # Only the first argument may read columns: as knots, say, they would tie rows together.
        first = self._of_rows(node.args[0])
        settings, options = self._settings(node.args[1:], node.keywords)
        if name not in STATEFUL:
            return lambda table, state: function(first(table, state), *settings, **options)
        self.is_stateful, place = True, ast.unparse(node)
        return lambda table, state: function(
            np.asarray(first(table, state), float),
            *settings,
            **options,
            _state=state.setdefault(place, {}),
        )

    def _settings(
        self, args: list[ast.expr], keywords: list[ast.keyword]
    ) -> tuple[list[Any], dict[str, Any]]:
        for keyword in keywords:
            if keyword.arg is None or keyword.arg.startswith("_"):
                raise self._refusal(keyword)
        options = {str(keyword.arg): self._setting(keyword.value) for keyword in keywords}
        return [self._setting(arg) for arg in args], options

    def _setting(self, node: ast.expr) -> Any:
        """Something that reads no column: a literal, a named constant or contrasts."""
        from formulaic.transforms import TRANSFORMS

        name = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        if name in CONTRASTS:
            first, *rest = name.split(".")
            kind = reduce(getattr, rest, TRANSFORMS[first])
            if not isinstance(node, ast.Call):
                return kind
            settings, options = self._settings(node.args, node.keywords)
            return kind(*settings, **options)
        try:
            return _CONSTANTS.get(ast.unparse(node)) or ast.literal_eval(node)
        except ValueError:
            raise self._refusal(node) from None

    def _refusal(self, node: ast.AST) -> ValueError:
        functions = ", ".join((*STATELESS, *STATEFUL, *NUMERIC, *WITH_SETTINGS, "where"))
        return ValueError(
            f"A formula cannot hold {ast.unparse(node)} (in {self.text}). Compute that as a column "
            "of the data, or use center() or scale(), which remember the training rows. Formulas "
            f"have arithmetic, comparisons, &, |, ~ and the functions {functions}."
        )


def _on_floats(function: Callable[..., Any], *values: Any) -> Any:
    """Booleans count as 0 and 1; NumPy's own sum of two would be their logical or."""
    if len(values) != getattr(function, "nin", len(values)):
        raise TypeError(f"{function.__name__} was given {len(values)} arguments")
    return function(*(None if x is None else np.asarray(x, float) for x in values))


class Formula(NamedTuple):
    response: Expression | None
    terms: Any
    """formulaic's right side, whose factors are looked up by their text."""
    factors: dict[str, Expression]


def read(formula: Any, *, response: bool) -> Formula:
    """Check a formula, which has a left side exactly when `response`."""
    import formulaic
    from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
    from formulaic.parser.algos.tokenize import tokenize

    example = "'y ~ x'" if response else "'~ z'"
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as {example}, not {formula!r}.")
    if re.search(r"(^|[~+])\s*\.\s*($|[+-])", formula):
        raise ValueError(f"The formula {formula!r} has a '.'. Name each of the columns instead.")
    misshapen = ValueError(f"The formula must look like {example}, not {formula!r}.")
    try:
        tokens: list[Any] = list(sanitize_tokens(tokenize(formula)))
        tildes = [x for x in tokens if x.kind.value == "operator" and "~" in x.token]
        start = tildes[0].source_start if tildes else 0
        left = [x for x in tokens if x.source_start < start and x.kind.value != "context"]
        kinds = [x.kind.value for x in left]
        if len(tildes) > 1 or kinds not in ([["name"], ["python"]] if response else [[]]):
            raise misshapen
        outcome = Expression(left[0].token, kinds == ["python"]) if response else None
        # formulaic would evaluate parts of a left side while parsing it, so it is shown none.
        terms: Any = formulaic.Formula(formula[start:])
        if not isinstance(terms, formulaic.SimpleFormula):
            raise misshapen
        factors = {}
        for factor in (factor for term in terms for factor in term.factors):
            if (method := factor.eval_method.value) != "literal" and factor.expr not in factors:
                factors[factor.expr] = Expression(factor.expr, method == "python")
            if method == "python":
                factor.eval_method = "lookup"
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The formula {formula!r} cannot be read: {reason}") from error
    return Formula(outcome, terms, factors)
