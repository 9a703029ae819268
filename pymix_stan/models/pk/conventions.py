"""Refuse the columns of NONMEM, Monolix and nlmixr2 that would change what rows mean."""

import numpy as np
import pandas as pd

from pymix_stan.models.pk.table import EventTable

_DATES = ("DATE", "DAT1", "DAT2", "DAT3")
_EXCLUSIONS = ("IGNORE", "IGNOREDLINE", "EXCL", "EXCLUDE")
_STEADY_STATES = ("SS", "STEADY", "STEADYSTATE", "STEADY_STATE", "STEADY STATE")
_ROUTES = ("CMT", "ADM", "ADMID", "ROUTE", "INPUT")
_ENDPOINTS = ("CMT", "DVID", "YTYPE", "OBSID", "OUTEQ", "ANALYTE")


def check_rows(events: EventTable) -> None:
    for name in filter(events.__contains__, _DATES):
        remedy = f"Make TIME the time since the subject's first event, and drop the column {name}."
        fault = f"{name} changes within a subject, and dates are not read"
        events.refuse(_differs(events.cells(name), events.subject), fault, remedy)
    for name in filter(events.__contains__, _EXCLUSIONS):
        cells = events.cells(name)
        marked = cells.notna().to_numpy() & (_values(cells) != 0).to_numpy()
        remedy = f"Mark the rows to leave out with C in a column C, and drop the column {name}."
        events.refuse(marked, f"{name} marks rows, and is not read", remedy)


def check_doses(events: EventTable, is_dose: np.ndarray) -> None:
    explained = ~np.isnan(events.numbers("ADDL"))
    for name in filter(events.__contains__, _STEADY_STATES):
        values = events.numbers(name)
        fault = f"steady state ({name}) is not supported"
        remedy = "List the doses that led up to it, or give their number as ADDL."
        events.refuse(is_dose & (np.nan_to_num(values) != 0), fault, remedy)
        explained |= values == 0
    alone = is_dose & (events.amounts("II") > 0) & ~explained
    remedy = "Give the number of further doses as ADDL, or 0 for none."
    events.refuse(alone, "a dose has an interval II but no ADDL", remedy)
    for name in filter(events.__contains__, _ROUTES):
        remedy = "Only one route can be fitted: give each route's subjects or periods a table."
        fault = f"{name} differs among the doses"
        events.refuse(_differs(events.cells(name), is_dose) & is_dose, fault, remedy)


def check_samples(events: EventTable, is_sample: np.ndarray, error: str) -> None:
    for name in filter(events.__contains__, _ENDPOINTS):
        remedy = "Only one endpoint can be fitted: keep the doses, and one drug's concentrations."
        fault = f"{name} differs among the samples"
        events.refuse(_differs(events.cells(name), is_sample) & is_sample, fault, remedy)
    # Lognormal error already keeps a concentration above 0.
    bounded = events.numbers("LIMIT") > (0 if error == "lognormal" else -np.inf)
    remedy = "Drop the column to let a censored value lie anywhere below its limit."
    events.refuse(is_sample & bounded, "a second bound (LIMIT) is not supported", remedy)
    above = is_sample & (events.amounts("ALQ") != 0)
    remedy = "Give the value measured after dilution, or set MDV to 1."
    events.refuse(above, "a value above the upper limit (ALQ) is not supported", remedy)


def _values(cells: pd.Series) -> pd.Series:
    """Numbers where the cells have them, so that 1, 1.0 and "1" agree; otherwise text."""
    cells = cells.astype(object).reset_index(drop=True)
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    return numbers.astype(object).where(numbers.notna() | cells.isna(), cells.map(str).str.strip())


def _differs(cells: pd.Series, group: np.ndarray) -> np.ndarray:
    """Marks the cells that are not empty, and not the same as the first such in their group."""
    codes = pd.Series(pd.factorize(_values(cells))[0]).replace(-1, np.nan)
    return (codes.notna() & (codes != codes.groupby(group).transform("first"))).to_numpy()
