"""Put each subject's doses and samples on one clock, in the order that NONMEM gives them.

At equal times the order of the rows decides, and a dose that ADDL adds comes after them all.
"""

import re

import numpy as np
import pandas as pd

from pymix_stan.models.pk.table import EventTable

_OCCASION = re.compile(r"OCC\d*|OCCASION|PERIOD|DAY")
_ONE_CLOCK = (
    "Count TIME from the subject's first event through all its periods, or give each period an "
    "ID of its own."
)
_DOUBLE_ROUNDING = 1e-14
_SINGLE_ROUNDING = 2e-7
_INSTANT = 1e-12
"""Of the study's last time: far above rounding error, and too short for any drug to be lost."""


def check_clock(
    events: EventTable, time: np.ndarray, is_dose: np.ndarray, is_sample: np.ndarray
) -> list[str]:
    """Refuse a TIME that starts again within a subject, which would stack its periods' doses."""
    rows = pd.DataFrame({"subject": events.subject, "time": time, "is_dose": is_dose})
    rows = rows[is_dose | is_sample]
    subjects = np.arange(len(events.subjects))
    for name in filter(_OCCASION.fullmatch, events.keys):
        occasion = events.cells(name).to_numpy(object)[rows.index]
        spans = rows.groupby(["subject", occasion], sort=False)["time"].agg(["min", "max"])
        spans = spans.sort_values(["subject", "min", "max"])
        overlaps = spans["min"] < spans["max"].groupby("subject").shift()
        fault = f"TIME restarts with {name}, as a subject's occasions overlap"
        remedy = f"{_ONE_CLOCK} If TIME does not restart, drop the column {name}."
        overlapping = np.isin(subjects, spans[overlaps].index.get_level_values("subject"))
        events.refuse(events.firsts(overlapping), fault, remedy)

    # A period is a run of rising times that holds a dose and then a sample. Shuffled rows form
    # periods only by chance, and so in few of their subjects.
    run = _goes_back(rows).groupby(rows["subject"]).cumsum()
    dosed = rows["is_dose"].groupby([rows["subject"], run]).cummax()
    is_period = (dosed & ~rows["is_dose"]).groupby([rows["subject"], run]).any()
    disordered = run.groupby(rows["subject"]).max().to_numpy() > 0
    restarts = disordered & is_period.groupby("subject").all().to_numpy()
    restarts &= restarts.sum() > disordered.sum() / 2

    # Sorting or shuffling hides the periods, but their first doses still share a time.
    repeated = rows.duplicated()
    stacked = np.isin(subjects, rows["subject"][repeated & rows["is_dose"]])
    resampled = np.isin(subjects, rows["subject"][repeated & ~rows["is_dose"]])
    restarts |= stacked & (disordered | resampled)
    remedy = (
        f"{_ONE_CLOCK} If it does not restart, sort the rows by TIME, and give doses that share "
        "a time one row or slightly different times."
    )
    events.refuse(events.firsts(restarts), "TIME seems to restart within a subject", remedy)
    samples = rows[~rows["is_dose"]]
    n_unsorted = samples["subject"][_goes_back(samples)].nunique()
    doubts = {
        "more than one dose at the same TIME, which are added up": stacked.sum(),
        "samples that are not listed in order of TIME": n_unsorted,
    }
    remedy = "If these are different periods, count TIME on through the periods."
    return [f"{n} subjects have {what}. {remedy}" for what, n in doubts.items() if n]


def _goes_back(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("subject")["time"].diff() < -_DOUBLE_ROUNDING * rows["time"]


def arranged(
    events: EventTable, doses: pd.DataFrame, samples: pd.DataFrame, jumps: bool
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The doses' and samples' times, such that a sample follows just the doses at lower times.

    Both frames have ``subject``, ``time`` and ``row``, the position in the table. `doses` has the
    ``interval`` of each added dose, and 0 for the others; `samples` has ``is_measured``.
    The order at equal times matters only if the concentration `jumps` at a dose.
    """
    doses = doses.assign(time=_snapped(doses, samples))
    if not jumps:
        return doses["time"].to_numpy(), samples["time"].to_numpy(), []
    place = doses["row"].where(doses["interval"] == 0, len(events.table))
    # A sample on a dose's own row was taken just before it.
    both = pd.concat(
        [
            doses.assign(is_dose=1, place=place + 0.5),
            samples.assign(is_dose=0, place=samples["row"]),
        ],
        ignore_index=True,
    ).sort_values("place", kind="stable")
    n_before = both.groupby(["subject", "time"])["is_dose"].cumsum() - both["is_dose"]
    listed = both[both["place"] < len(events.table)]
    disordered = both["subject"].isin(listed["subject"][_goes_back(listed)])
    follows = (n_before > 0) & (both["is_dose"] == 0)
    peaks = follows & both["is_measured"].eq(True)

    def refuse(bad: pd.Series, but: str, remedy: str) -> None:
        marks = np.isin(np.arange(len(events.table)), both["row"][bad])
        events.refuse(
            marks, f"a sample is listed after a bolus at the same TIME, but {but}", remedy
        )

    remedy = "List each sample taken before a dose above it, and each taken after it below."
    refuse(
        peaks & disordered, "its subject's rows are not in order of TIME", f"Sort them. {remedy}"
    )
    # No bolus leaves nothing to measure, so such samples are troughs, and the order is no guide.
    if peaks.any():
        later = " If this one did follow its dose, give it a slightly later TIME."
        refuse(follows & ~peaks, "is 0 or below the limit, unlike other such", remedy + later)
        if peaks.sum() == len(samples):
            refuse(peaks, "so is every other, and none shows the drug's decline", remedy)
    shifted = (both["time"] + n_before * peaks.any() * _INSTANT * both["time"].max()).sort_index()
    note = (
        f"{peaks.sum()} samples are listed after a bolus at the same TIME, and are fitted as taken "
        "just after it. If they are troughs, list them above their doses."
    )
    dose_time, sample_time = np.split(shifted.to_numpy(), [len(doses)])
    return dose_time, sample_time, [note] if peaks.any() else []


def _snapped(doses: pd.DataFrame, samples: pd.DataFrame) -> pd.Series:
    """Each dose's time, or that of a sample of its subject if only rounding separates them."""
    doses = doses.sort_values("time")
    sampled = samples[["subject", "time"]].sort_values("time").assign(near=lambda x: x["time"])
    found = pd.merge_asof(doses, sampled, on="time", by="subject", direction="nearest")
    time, near = found["time"], found["near"]
    # TIME + n II inherits the rounding of a table that was kept in single precision.
    inherited = np.minimum(_SINGLE_ROUNDING * time, 1e-4 * found["interval"])
    is_same = (near - time).abs() <= _DOUBLE_ROUNDING * time + inherited
    return near.where(is_same, time).set_axis(doses.index)
