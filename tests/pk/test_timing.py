"""Which doses each sample follows; nothing here runs Stan."""

import numpy as np
import pandas as pd
import pytest

from pymix_stan.models.pk.events import read


def dose(time, **more):
    return {"TIME": time, "AMT": 1, **more}


def sample(time, y=1, **more):
    return {"TIME": time, "DV": y, **more}


def table(*rows, n=1):
    return pd.DataFrame([{"ID": i, **row} for i in range(n) for row in rows])


def doses_before(events, **options):
    """By the label of each fitted sample: with no elimination, its level counts the doses."""
    study = read(events, "bolus", "combined", **options)
    level = study.schedule.concentration(np.tile([0, -100], (len(study.subjects), 1)))
    return dict(zip(study.rows, level.round(9), strict=True))


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0, 1e-6), (1.7e9, 3600)])
def test_at_equal_times_the_order_of_rows_decides(origin, unit):
    events = table(
        *(sample(0), dose(0), sample(0), sample(5)),
        *(sample(12), dose(12), sample(12), dose(12 + 6), sample(12 + 6)),
    )
    events["TIME"] = origin + unit * events["TIME"]
    assert doses_before(events) == {2: 1, 3: 1, 4: 1, 6: 2, 8: 3}
    assert "3 samples are listed after a bolus" in read(events, "bolus", "combined").notes[-1]


def test_times_that_differ_by_rounding_are_equal():
    assert doses_before(table(dose(0), sample(0.1 + 0.2), dose(0.3))) == {1: 1}
    assert doses_before(table(dose(0), dose(0.1 + 0.2), sample(0.3), sample(1))) == {2: 2, 3: 2}


def test_a_sample_on_the_row_of_a_dose_precedes_it():
    assert doses_before(table(dose(0), dose(12, DV=3), sample(13))) == {1: 1, 2: 2}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_sample_precedes_an_added_dose_whatever_the_rounding(dtype):
    rows = []
    for i, start in enumerate(np.arange(0, 24, 0.07).round(2)):
        rows.append(dose(start, ID=i, ADDL=20, II=7.9))
        for n, later in ((1, 0), (3, 0), (3, 0.001), (20, 0)):
            rows.append(sample(round(start + n * 7.9 + later, 3), ID=i))
    found = doses_before(pd.DataFrame(rows).astype({"TIME": dtype, "II": dtype}))
    assert list(found.values()) == [1, 3, 4, 20] * (i + 1)


@pytest.mark.parametrize("y", [0, "BLQ"])
def test_nothing_measured_after_a_bolus_was_sampled_before_it(y):
    rows = [dose(0), sample(0, y), sample(1), dose(90), sample(90, y)]
    assert doses_before(table(*rows), lloq=0.1) == {2: 1, 4: 1}
    with pytest.raises(ValueError, match=r"0 or below the limit.*row 1 .*above it"):
        doses_before(table(*rows[:-1], sample(90, 0.2)), lloq=0.1)


def test_troughs_sorted_below_their_doses_are_not_all_taken_for_peaks():
    with pytest.raises(ValueError, match=r"so is every other.*above it"):
        doses_before(table(dose(0), dose(12), sample(12), dose(24), sample(24)))


def test_unsorted_rows_are_refused_only_where_their_order_would_decide():
    doses, samples = [dose(0), dose(12)], [sample(1), sample(12), sample(15)]
    assert doses_before(table(*samples, *doses)) == {0: 1, 1: 1, 2: 2}
    with pytest.raises(ValueError, match=r"not in order of TIME: row 3 "):
        doses_before(table(*doses, *samples))
    oral = read(table(*doses, *samples), "oral", "combined")
    assert oral.schedule.since_dose.tolist() == [1, 12, 3]


def test_a_shuffled_table_is_not_taken_for_a_crossover():
    events = table(dose(0), sample(1), dose(12), sample(13), n=40)
    for seed in range(10):
        assert doses_before(events.sample(frac=1, random_state=seed)) == doses_before(events)


def crossover(second_dose=0, later=0):
    first = [dose(0, OCC=1), sample(1, OCC=1), sample(4, OCC=1)]
    second = [dose(second_dose, OCC=2), sample(1 + later, OCC=2), sample(4 + later, OCC=2)]
    return table(*first, *second, n=3)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (crossover(), "restarts with OCC"),
        (crossover(0.2, 0.1).sort_values("TIME"), "restarts with OCC"),
        (crossover().rename(columns={"OCC": "Period"}), "restarts with PERIOD"),
        (crossover(0.2, 0.1).drop(columns="OCC"), "seems to restart"),
        (crossover(0.2, 0.1).sort_values("OCC", kind="stable").drop(columns="OCC"), "seems to"),
        (crossover().drop(columns="OCC").sort_values(["ID", "TIME"]), "seems to restart"),
        (crossover(0, 0.1).drop(columns="OCC").sample(frac=1, random_state=0), "seems to restart"),
    ],
)
def test_a_time_that_restarts_is_refused(events, message):
    with pytest.raises(ValueError, match=f"{message}.*an ID of its own"):
        doses_before(events)


def test_occasions_on_one_clock_are_read():
    assert list(doses_before(crossover(4, 24)).values()) == [1, 1, 2, 2] * 3


@pytest.mark.parametrize(
    ("rows", "counts", "note"),
    [
        ([dose(0), dose(0), sample(1)], {2: 2}, "more than one dose at the same TIME"),
        ([dose(0), sample(2), sample(1)], {1: 1, 2: 1}, "not listed in order"),
    ],
)
def test_what_may_be_a_restart_is_noted(rows, counts, note):
    assert doses_before(table(*rows)) == counts
    assert note in read(table(*rows), "bolus", "combined").notes[0]
