"""The cells of an event table, as `pandas.read_csv` gives it."""

from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import columns

_COMMENT = r"(?i)[C#@]"


class EventTable:
    """Columns by name in any letter case, and errors that name the subject and the row."""

    def __init__(self, table: Any) -> None:
        if not isinstance(table, pd.DataFrame):
            raise TypeError(
                f"The event table must be a DataFrame, not {type(table).__name__}. "
                "Read a file with pandas.read_csv."
            )
        if table.empty:
            raise ValueError("The event table is empty. Pass a row for each dose and sample.")
        self.table = table
        self.keys = [key(name) for name in table.columns]
        for name in ("ID", "TIME", "DV", "AMT"):
            self.require(name)
        is_comment = self._comments()
        self.table, self.n_comments = table[~is_comment], is_comment.sum()
        self.subject, self.subjects = columns.codes(self.cells("ID").rename("ID"), "ID")

    def _comments(self) -> np.ndarray:
        """The rows that NONMEM's IGNORE=C leaves out. Less certain marks are refused."""
        marks = self.cells("C")
        is_comment = _matches(marks, _COMMENT)
        values = pd.to_numeric(marks.astype(object), errors="coerce").astype(float)
        # Numbers other than 0 and 1 are some measurement that happens to be called C.
        unclear = values == 1 if values.dropna().isin([0, 1]).all() else False
        unclear = (unclear | (marks.notna() & values.isna())).to_numpy(bool) & ~is_comment
        fault = "the comment column C holds marks other than C"
        remedy = 'Write C to leave a row out and "." to keep it, or rename the column.'
        columns.refuse(unclear, marks, "In the event table,", fault, remedy)
        if is_comment.all():
            raise ValueError(f"Column C marks every row as a comment. {remedy}")
        ids = self.cells("ID")
        if _matches(ids, r"\d+").any():
            marked = _matches(ids, rf"{_COMMENT}\s*\d+") & ~is_comment
            fault = "an ID among numbers begins with a comment mark"
            remedy = "Move the mark to a column C, or rename the subject."
            columns.refuse(marked, ids, "In the event table,", fault, remedy)
        return is_comment

    def __contains__(self, name: str) -> bool:
        return key(name) in self.keys

    def require(self, name: str) -> None:
        if name not in self:
            raise ValueError(
                f"The event table has no column {name}, in any letter case, among "
                f"{list(self.table.columns)}. Add or rename one."
            )

    def cells(self, name: str) -> pd.Series:
        """A column with its "." and blank cells missing; all missing if there is no such column."""
        if name not in self:
            return pd.Series(np.nan, self.table.index)
        if self.keys.count(key(name)) > 1:
            raise ValueError(f"The event table has more than one column {name}. Keep one.")
        column = self.table.iloc[:, self.keys.index(key(name))]
        if pd.api.types.is_numeric_dtype(column):
            return column
        return column.mask(column.astype(str).str.strip().isin([".", ""]).to_numpy())

    def numbers(self, name: str, cells: pd.Series | None = None) -> np.ndarray:
        cells = self.cells(name) if cells is None else cells
        if cells.dtype.kind in "mM":
            raise TypeError(f"{name} holds dates or durations. Convert them to numbers, as hours.")
        values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(
            float, na_value=np.nan
        )
        wrong = cells.notna().to_numpy() & ~np.isfinite(values)
        self.refuse(wrong, f"{name} is not a finite number", 'Correct it, or write "." for none.')
        return values

    def amounts(self, name: str) -> np.ndarray:
        """Numbers, with 0 for none."""
        return np.nan_to_num(self.numbers(name))

    def flags(self, name: str, remedy: str = "Correct those rows.") -> np.ndarray:
        values = self.numbers(name)
        self.refuse(~np.isin(values, [0, 1]) & ~np.isnan(values), f"{name} is not 0 or 1", remedy)
        return values

    def refuse(self, bad: np.ndarray, fault: str, remedy: str) -> None:
        if bad.any():
            whose = pd.Series(
                [f"subject {x}" for x in self.subjects[self.subject]], self.table.index
            )
            columns.refuse(bad, whose, "In the event table,", fault, remedy)

    def firsts(self, of_subjects: np.ndarray) -> np.ndarray:
        """Marks the first row of each marked subject."""
        return of_subjects[self.subject] & ~pd.Index(self.subject).duplicated()


def _matches(cells: pd.Series, pattern: str) -> np.ndarray:
    return cells.astype(str).str.strip().str.fullmatch(pattern, na=False).to_numpy(bool)


def key(name: Any) -> str:
    return str(name).strip().lstrip("#").strip().upper()
