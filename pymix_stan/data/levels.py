"""Categorical columns: their levels, and the code of each value."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data.columns import refuse

MISSING = -1


def _answers(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the distinct values, or MISSING, and those as plain objects."""
    positions, distinct = pd.factorize(column)
    found = distinct.astype(object).tolist()
    # Blank text is a gap, as a spreadsheet would have it.
    is_blank = np.array([isinstance(x, str) and not x.strip() for x in found], bool)
    kept = np.append(np.where(is_blank, MISSING, np.cumsum(~is_blank) - 1), MISSING)
    return kept[positions], list(compress(found, ~is_blank))


def levels(column: pd.Series, name: str) -> pd.Index:
    """The distinct values that occur: in a categorical's own order, and otherwise sorted."""
    found = _answers(column)[1]
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = set(found)
        found = [level for level in column.cat.categories if level in present]
    else:
        found = sorted(found, key=lambda level: (isinstance(level, str), level))
    # A column of whole numbers with gaps arrives as floats.
    found = [int(x) if isinstance(x, float) and x.is_integer() else x for x in found]
    spellings: dict[str, object] = {}
    for level in found:
        if (twin := spellings.setdefault(str(level).strip().casefold(), level)) is not level:
            raise ValueError(
                f"{name} has both {twin!r} and {level!r}. If they are one level, spell them alike; "
                "if not, rename one."
            )
    return pd.Index(found, dtype=object)


def codes(column: pd.Series, known: pd.Index, name: str, *, missing: bool) -> np.ndarray:
    """The position of each value among the `known` levels."""
    positions, distinct = _answers(column)
    gaps = positions == MISSING
    if not missing:
        refuse(gaps, column, name, "has missing values", "Remove those rows or fill them.")
    lookup = {level: i for i, level in enumerate(known)}
    # No two levels are spelled alike, and format 1 kept only the spelling of intervals and times.
    found = (lookup.get(value, lookup.get(str(value), MISSING)) for value in distinct)
    result = np.array([*found, MISSING])[positions]
    fault = "has a level that the fit never saw"
    refuse((result == MISSING) & ~gaps, column, name, fault, f"Its levels are {list(known)}.")
    return result
