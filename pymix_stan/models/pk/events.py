"""Read an event table, as `pandas.read_csv` gives it, into a checked study."""

from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.data import frames
from pymix_stan.models.pk import conventions, timing
from pymix_stan.models.pk.study import Doses, Schedule, Study, parameter_names
from pymix_stan.models.pk.table import EventTable, key
from pymix_stan.priors import positive

_BELOW_LIMIT = r"(?i)^(?:<|BLQ$|BQL$|BLOQ$)"
_MOST_ADDITIONAL_DOSES = 10_000
_BELOW_LIMIT_FLAGS = ("BLQ", "BQL", "BLOQ")
_CENSORING_FLAGS = ("CENS", "CENSORING")
_DURATIONS = ("DUR", "TINF", "DURATION")


def read(table: Any, route: str, error: str, covariates: Any = (), lloq: Any = None) -> Study:
    events = EventTable(table)
    conventions.check_rows(events)
    time = events.numbers("TIME")
    events.refuse(np.isnan(time), "TIME is missing", "Give every event its time.")
    events.refuse(time < 0, "TIME is negative", "Count from the subject's first event.")
    is_dose, is_other = _kinds(events, time)
    conventions.check_doses(events, is_dose)
    doses = _doses(events, is_dose, time, route)
    y, censored = _concentrations(events, is_dose | is_other, lloq)

    mdv = events.flags("MDV")
    empty = np.isnan(y)
    lacking = empty & (mdv == 0) & ~is_dose & ~is_other
    events.refuse(lacking, "DV is missing though MDV is 0", "Set MDV to 1.")
    is_sample = ~empty & ((mdv != 1) | censored) & ~is_other
    # Tables fill a dose's DV with 0. Without EVID, any other value is a sample taken just before.
    is_sample &= ~is_dose | ((y != 0) & ("EVID" not in events))
    conventions.check_samples(events, is_sample, error)
    on_clock = timing.check_clock(events, time, is_dose, is_sample)

    rows = {"subject": events.subject, "time": time, "row": np.arange(len(time))}
    samples = pd.DataFrame(rows).assign(is_measured=~censored & (y > 0))[is_sample]
    time = time.copy()
    doses["time"], time[is_sample], on_order = timing.arranged(
        events, doses, samples, jumps=route == "bolus"
    )
    doses = doses.sort_values(["subject", "time", "amount"])
    first_dose = doses.groupby("subject")["time"].min().to_numpy()[events.subject]
    used = is_sample & (time > first_dose)
    if error == "lognormal":
        remedy = "Give lloq= so that they are censored, or use error='combined'."
        events.refuse(used & (y <= 0), "DV is not positive, as lognormal error needs", remedy)
    if not (used & ~censored & (y > 0)).any():
        raise ValueError("The event table has no measured, positive DV after a dose. Check DV.")

    early = is_sample & ~used
    left_out = {
        "samples taken at or before their subject's first dose, where the model predicts 0 "
        f"({np.sum(early & ~censored & (y > 0))} of them above 0)": early,
        "rows that are not doses and have no DV, MDV = 1 or EVID above 1": ~is_dose & ~is_sample,
        "values of DV on dose rows": is_dose & ~is_sample & (y > 0) & (mdv != 1),
        "rows marked as comments in column C": events.n_comments,
    }
    notes = [f"Not fitted: {n.sum()} {what}." for what, n in left_out.items() if n.any()]
    notes += on_clock + on_order
    if n_zeros := np.sum(used & (y == 0)):
        notes.append(
            f"{n_zeros} samples after a dose are fitted as exactly 0. If they were below a limit "
            "of quantification, give lloq=."
        )
    at = np.flatnonzero(used)
    at = at[np.lexsort([y[at], time[at], events.subject[at]])]
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    given = Doses(*(doses[name].to_numpy() for name in ("subject", "time", "amount", "duration")))
    return Study(
        events.subjects,
        Schedule(route, given, events.subject[at], time[at]),
        y[at],
        censored[at],
        events.table.index[at],
        _covariates(events, names, route),
        list(map(str, names)),
        notes,
    )


def _kinds(events: EventTable, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Marks the doses, and the events that are neither a dose nor a sample."""
    evid = events.numbers("EVID")
    remedy = (
        "Codes such as 101 and 10101 are nlmixr2's for doses: write each dose as EVID 1, with its "
        "amount as AMT and an infusion's RATE."
    )
    unknown = ~np.isin(evid, range(5)) & ~np.isnan(evid)
    events.refuse(unknown, "EVID is not one of NONMEM's 0 to 4", remedy)
    amount = events.numbers("AMT")
    events.refuse(amount < 0, "AMT is negative", "Correct those doses.")
    fault = "a row that is not a dose (EVID 0, 2 or 3) has an AMT"
    events.refuse(np.isin(evid, [0, 2, 3]) & (amount > 0), fault, "Set EVID to 1 if it is one.")
    is_dose = np.isin(evid, [1, 4]) | (amount > 0)
    is_dose |= np.isnan(evid) & (events.numbers("RATE") > 0) & events.cells("DV").isna().to_numpy()
    events.refuse(is_dose & ~(amount > 0), "a dose's AMT is missing or 0", "Give its amount.")
    undosed = np.bincount(events.subject, is_dose) == 0
    remedy = "Add a row with its AMT, or remove that subject."
    events.refuse(events.firsts(undosed), "a subject's dose is missing", remedy)

    # Until the first dose there is nothing to reset.
    dose_time = pd.Series(time).where(is_dose).groupby(events.subject)
    n_above = pd.Series(is_dose).groupby(events.subject).cumsum() - is_dose
    dosed = ((n_above > 0) | (dose_time.transform("min") < time)).to_numpy()
    remedy = (
        "Give each period an ID of its own; or count TIME on through the washout, and write "
        "EVID 1 for 4 and 2 for 3."
    )
    events.refuse((evid > 2) & dosed, "a reset (EVID 3 or 4) after a dose is not supported", remedy)
    compartment = pd.to_numeric(events.cells("CMT").astype(object), errors="coerce").astype(float)
    emptied = (evid == 2) & (compartment < 0).to_numpy()
    fault = "turning a compartment off (EVID 2, CMT below 0) is not supported"
    events.refuse(emptied, fault, "Clear CMT there, unless the doses or samples are in that one.")
    return is_dose, np.isin(evid, [2, 3])


def _durations(events: EventTable, is_dose: np.ndarray, route: str) -> np.ndarray:
    """The length of each row's infusion, from its RATE or a column of durations; otherwise 0."""
    rate = events.amounts("RATE") * is_dose
    by_rate = np.divide(events.amounts("AMT"), rate, out=np.zeros(len(rate)), where=rate > 0)
    stated = {name: events.amounts(name) * is_dose for name in _DURATIONS if name in events}
    duration = np.zeros(len(rate))
    for name, own in ({"RATE": by_rate} | stated).items():
        remedy = "Use route='infusion', or rename the column if it means something else."
        fault = f"a dose has a {name}, but route is {route!r}"
        events.refuse((own != 0) & (route != "infusion"), fault, remedy)
        events.refuse(own < 0, f"{name} is negative", "Give the infusion's duration.")
        duration = np.where(duration > 0, duration, own)
        # Either of a rate and a duration is often rounded from the other.
        differs = (own > 0) & ~np.isclose(own, duration, rtol=0.05, atol=0)
        fault = f"{name} disagrees with AMT / RATE, or with another duration"
        events.refuse(differs, fault, "Keep the column that is right, in the units of TIME.")
    # NONMEM's RATE = -2 asks for a duration, which the table may hold.
    modelled = (rate < 0) & ~((rate == -2) & (duration > 0))
    events.refuse(modelled, "a modelled RATE (below 0) is not supported", "Give the real rate.")
    lacking = is_dose & (duration == 0) & (route == "infusion")
    remedy = "Give RATE or its duration DUR, or choose route='bolus' or 'oral'."
    events.refuse(lacking, "an infusion's RATE is missing or 0", remedy)
    return duration


def _doses(events: EventTable, is_dose: np.ndarray, time: np.ndarray, route: str) -> pd.DataFrame:
    """A row for each dose, with those that ADDL adds."""
    duration = _durations(events, is_dose, route)
    extra, interval = (events.amounts(name) * is_dose for name in ("ADDL", "II"))
    wrong = (extra < 0) | (extra % 1 != 0) | (extra > _MOST_ADDITIONAL_DOSES)
    fault = f"ADDL is not a whole number from 0 to {_MOST_ADDITIONAL_DOSES}"
    events.refuse(wrong, fault, "Correct those doses.")
    events.refuse((extra > 0) & (interval <= 0), "ADDL has no positive II", "Give the interval.")

    copies = (is_dose + extra).astype(int)
    row = np.repeat(np.arange(len(time)), copies)
    repeat = np.arange(len(row)) - np.searchsorted(row, row)
    return pd.DataFrame(
        {
            "row": row,
            "subject": events.subject[row],
            "time": time[row] + interval[row] * repeat,
            "interval": interval[row] * (repeat > 0),
            "amount": events.numbers("AMT")[row],
            "duration": duration[row],
        }
    )


def _concentrations(
    events: EventTable, is_event: np.ndarray, lloq: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's DV, or its limit, and whether it is below that limit."""
    cells = events.cells("DV")
    text = cells.astype(str).str.strip().where(cells.notna(), "")  # pandas 2 writes "<NA>"
    marked = text.str.contains(_BELOW_LIMIT, na=False).to_numpy(bool)
    y = events.numbers("DV", cells.mask(marked))
    written = pd.to_numeric(text.str.lstrip("< "), errors="coerce").to_numpy(float, na_value=np.nan)
    limit = events.numbers("LLOQ")
    if lloq is not None:
        limit = np.where(np.isnan(limit), positive(lloq, "lloq"), limit)
    limit = np.where(marked & np.isfinite(written), written, limit)

    remedy = "Only values below a limit can be censored: write 1 for those."
    below, at_limit = (
        np.any([events.flags(name, remedy) == 1 for name in names], axis=0)
        for names in (_BELOW_LIMIT_FLAGS, _CENSORING_FLAGS)
    )
    # With CENS, DV holds the limit. With BLQ it is often a stand-in, such as half the limit.
    limit = np.where(at_limit & (y > 0), y, limit)
    flagged = marked | below | at_limit
    excluded = events.flags("MDV") == 1
    censored = ~is_event & (flagged | ((y < limit) & ~excluded))
    y = np.where(censored & ~np.isnan(limit), limit, y)
    remedy = "Give lloq=, or the limit in a column LLOQ."
    events.refuse(censored & ~(y > 0), "a value below the limit has no positive limit", remedy)
    return y, censored


def _covariates(events: EventTable, names: list[Any], route: str) -> np.ndarray:
    taken = [*parameter_names(route), "log_clearance", *map(str, names)]
    if len(set(map(key, taken))) < len(taken):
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
