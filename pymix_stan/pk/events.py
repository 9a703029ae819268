"""Read an event table, as `pandas.read_csv` gives it, into a checked study."""

from typing import Any

import numpy as np
import pandas as pd

from pymix_stan import columns, frames
from pymix_stan.pk.study import Doses, Schedule, Study, parameter_names
from pymix_stan.priors import positive

_BELOW_LIMIT = r"(?i)^(?:<|BLQ$|BQL$|BLOQ$)"
_MOST_ADDITIONAL_DOSES = 10_000


class _Table:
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
        self.keys = [_key(name) for name in table.columns]
        for name in ("ID", "TIME", "DV", "AMT"):
            self.require(name)
        self.subject, self.subjects = columns.codes(self.cells("ID").rename("ID"), "ID")

    def __contains__(self, name: str) -> bool:
        return _key(name) in self.keys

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
        if self.keys.count(_key(name)) > 1:
            raise ValueError(f"The event table has more than one column {name}. Keep one.")
        column = self.table.iloc[:, self.keys.index(_key(name))]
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


def _key(name: Any) -> str:
    return str(name).strip().lstrip("#").strip().upper()


def read(table: Any, route: str, error: str, covariates: Any = (), lloq: Any = None) -> Study:
    events = _Table(table)
    time = events.numbers("TIME")
    events.refuse(np.isnan(time), "TIME is missing", "Give every event its time.")
    events.refuse(time < 0, "TIME is negative", "Count from the subject's first event.")
    is_dose = _dose_rows(events)
    doses = _doses(events, is_dose, time, route)
    y, censored = _concentrations(events, is_dose, lloq)

    mdv = events.flags("MDV")
    empty = np.isnan(y)
    events.refuse(empty & (mdv == 0) & ~is_dose, "DV is missing though MDV is 0", "Set MDV to 1.")
    is_sample = ~empty & ((mdv != 1) | censored)
    # Tables fill a dose's DV with 0. Without EVID, any other value is a sample taken just before.
    is_sample &= ~is_dose | ((y != 0) & ("EVID" not in events))
    first_dose = doses.time[np.searchsorted(doses.subject, events.subject)]
    used = is_sample & (time > first_dose)
    if error == "lognormal":
        remedy = "Give lloq= so that they are censored, or use error='combined'."
        events.refuse(used & (y <= 0), "DV is not positive, as lognormal error needs", remedy)
    if not (used & ~censored & (y > 0)).any():
        raise ValueError("The event table has no measured, positive DV after a dose. Check DV.")
    for group, name in ((is_dose, "doses"), (used, "samples")):
        compartment = events.cells("CMT").astype(str).to_numpy()
        other = group & events.cells("CMT").notna().to_numpy()
        other &= compartment != compartment[other.argmax()]
        events.refuse(other, f"CMT differs among the {name}", "Keep one route and one analyte.")

    early = is_sample & ~used
    left_out = {
        "samples taken at or before their subject's first dose, where the model predicts 0 "
        f"({np.sum(early & ~censored & (y > 0))} of them above 0)": early,
        "rows that are not doses and have no DV, or have MDV = 1": ~is_dose & ~is_sample,
        "values of DV on dose rows": is_dose & ~is_sample & (y > 0) & (mdv != 1),
    }
    notes = [f"Not fitted: {rows.sum()} {what}." for what, rows in left_out.items() if rows.any()]
    if n_zeros := np.sum(used & (y == 0)):
        notes.append(
            f"{n_zeros} samples after a dose are fitted as exactly 0. If they were below a limit "
            "of quantification, give lloq=."
        )
    at = np.flatnonzero(used)
    at = at[np.lexsort([y[at], time[at], events.subject[at]])]
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    return Study(
        events.subjects,
        Schedule(route, doses, events.subject[at], time[at]),
        y[at],
        censored[at],
        table.index[at],
        _covariates(events, names, route),
        list(map(str, names)),
        notes,
    )


def _dose_rows(events: _Table) -> np.ndarray:
    evid = events.flags("EVID", "Only samples (0) and doses (1) are supported: remove the others.")
    amount = events.numbers("AMT")
    events.refuse(amount < 0, "AMT is negative", "Correct those doses.")
    events.refuse((evid == 0) & (amount > 0), "a sample (EVID 0) has an AMT", "Set EVID to 1.")
    is_dose = (evid == 1) | (amount > 0)
    is_dose |= np.isnan(evid) & (events.numbers("RATE") > 0) & events.cells("DV").isna().to_numpy()
    events.refuse(is_dose & ~(amount > 0), "a dose's AMT is missing or 0", "Give its amount.")
    undosed = np.bincount(events.subject, is_dose) == 0
    remedy = "Add a row with its AMT, or remove that subject."
    events.refuse(events.firsts(undosed), "a subject's dose is missing", remedy)
    steady = is_dose & (np.nan_to_num(events.numbers("SS")) != 0)
    events.refuse(steady, "steady state (SS) is not supported", "List the doses, or use ADDL.")
    return is_dose


def _doses(events: _Table, is_dose: np.ndarray, time: np.ndarray, route: str) -> Doses:
    amount = events.numbers("AMT")
    rate, extra, interval = (
        np.nan_to_num(events.numbers(name)) * is_dose for name in ("RATE", "ADDL", "II")
    )
    events.refuse(rate < 0, "a modelled RATE (below 0) is not supported", "Give the real rate.")
    if route == "infusion":
        remedy = "Give AMT over its duration, or choose route='bolus' or 'oral'."
        events.refuse(is_dose & (rate == 0), "an infusion's RATE is missing or 0", remedy)
    else:
        events.refuse(rate > 0, f"a dose has a RATE, but route is {route!r}", "Use 'infusion'.")
    wrong = (extra < 0) | (extra % 1 != 0) | (extra > _MOST_ADDITIONAL_DOSES)
    fault = f"ADDL is not a whole number from 0 to {_MOST_ADDITIONAL_DOSES}"
    events.refuse(wrong, fault, "Correct those doses.")
    events.refuse((extra > 0) & (interval <= 0), "ADDL has no positive II", "Give the interval.")

    copies = (is_dose + extra).astype(int)
    row = np.repeat(np.arange(len(time)), copies)
    given = time[row] + interval[row] * (np.arange(len(row)) - np.searchsorted(row, row))
    order = np.lexsort([amount[row], given, events.subject[row]])
    row = row[order]
    duration = amount[row] / rate[row] if route == "infusion" else np.zeros(len(row))
    return Doses(events.subject[row], given[order], amount[row], duration)


def _concentrations(
    events: _Table, is_dose: np.ndarray, lloq: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's DV, or its limit, and whether it is below that limit."""
    cells = events.cells("DV")
    text = cells.astype(str).str.strip()
    marked = text.str.contains(_BELOW_LIMIT, na=False).to_numpy(bool)
    y = events.numbers("DV", cells.mask(marked))
    written = pd.to_numeric(text.str.lstrip("< "), errors="coerce").to_numpy(float, na_value=np.nan)
    limit = events.numbers("LLOQ")
    if lloq is not None:
        limit = np.where(np.isnan(limit), positive(lloq, "lloq"), limit)
    limit = np.where(marked & np.isfinite(written), written, limit)

    remedy = "Only values below a limit can be censored: write 1 for those."
    flagged = marked | (events.flags("BLQ", remedy) == 1) | (events.flags("CENS", remedy) == 1)
    excluded = events.flags("MDV") == 1
    censored = ~is_dose & (flagged | ((y < limit) & ~excluded))
    y = np.where(censored & ~np.isnan(limit), limit, y)
    remedy = "Give lloq=, or the limit in a column LLOQ."
    events.refuse(censored & ~(y > 0), "a value below the limit has no positive limit", remedy)
    return y, censored


def _covariates(events: _Table, names: list[Any], route: str) -> np.ndarray:
    taken = [*parameter_names(route), "log_clearance", *map(str, names)]
    if len(set(map(_key, taken))) < len(taken):
        raise ValueError(f"covariates={names} repeats a name, or has a parameter's. Rename it.")
    result = np.empty((len(events.subjects), len(names)))
    for j, name in enumerate(names):
        events.require(name)
        values = events.numbers(name)
        result[:, j] = pd.Series(values).groupby(events.subject).first()
        remedy = "Give it on any of the subject's rows."
        events.refuse(events.firsts(np.isnan(result[:, j])), f"{name} is missing", remedy)
        changes = ~np.isnan(values) & (values != result[events.subject, j])
        events.refuse(changes, f"{name} changes within a subject", "Use its baseline value.")
        # A component could sit on each value with no spread at all.
        if (n := len(np.unique(result[:, j]))) < np.clip(len(result) / 2, 3, 6):
            raise ValueError(
                f"The covariate {name} takes only {n} values, and covariates are modelled as "
                "continuous. Leave it out and compare membership() with it, or fit each group."
            )
    if names and len(tied := frames.dependent_columns(result - result.mean(axis=0))):
        raise ValueError(f"The covariates {[names[j] for j in tied]} are collinear. Drop one.")
    return result
