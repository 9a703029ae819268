"""Reading the event table, and checking the model; nothing here runs Stan."""

import io

import numpy as np
import pandas as pd
import pytest

import pymix_stan as mx
from pymix_stan import priors
from pymix_stan.models.pk.events import read

CSV = """\
id,Time,dv,AMT,rate,evid,Mdv
7,0,0,.,.,0,0
7,0,.,100,50,1,1
7,1,4.5,.,.,0,0
7,3,6.0,.,.,0,0
3,4,2.5,.,.,0,0
3,2,.,60,60,1,1
3,0,.,80,20,1,1
3,5,.,.,.,0,1
"""


def table(**changes):
    """The table, with ``column=(row, value)`` changed or added."""
    result = pd.read_csv(io.StringIO(CSV)).astype(object)
    for column, (row, value) in changes.items():
        result[column] = result.get(column, pd.Series(".", result.index, object))
        result.loc[row, column] = value
    return result


@pytest.mark.parametrize("backend", [{}, {"dtype_backend": "pyarrow"}, {"na_values": "."}])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_table_is_read_as_read_csv_gives_it_in_any_order(backend, seed):
    shuffled = pd.read_csv(io.StringIO(CSV), **backend).sample(frac=1, random_state=seed)
    study = read(shuffled, "infusion", "lognormal")
    doses = study.schedule.doses
    assert study.subjects.tolist() == [3, 7]
    assert [x.tolist() for x in (doses.subject, doses.time, doses.amount, doses.duration)] == [
        [0, 0, 1],
        [0, 2, 0],
        [80, 60, 100],
        [4, 1, 2],
    ]
    assert study.y.tolist() == [2.5, 4.5, 6]
    assert study.rows.tolist() == [4, 2, 3]
    assert "1 samples taken at or before" in study.notes[0]
    assert "1 rows" in study.notes[1]


def test_without_evid_the_amount_marks_a_dose():
    plain = read(table().drop(columns=["evid", "Mdv"]), "infusion", "combined")
    assert plain.y.tolist() == [2.5, 4.5, 6]
    assert plain.schedule.doses.amount.tolist() == [80, 60, 100]


@pytest.mark.parametrize(
    "changes",
    [
        {"evid": (1, 4)},
        {"evid": (0, 3)},
        {"evid": (7, 2), "dv": (7, 9), "Mdv": (7, 0)},
        {"rate": (1, "."), "TINF": (1, 2)},
        {"rate": (1, -2), "DUR": (1, 2)},
        {"DUR": (1, 2.01)},
        {"II": (1, 12), "ADDL": (1, 0)},
        {"DVID": ([1, 2, 3, 4], [0, 1, "1", 1.0])},
        {"DATE": ([1, 2, 4], ["1/3", "1/3", "1/9"])},
        {"OCC": ([6, 5, 4], [1, 2, 2])},
        {"C": ([2, 3], [1, 37.5])},
        {"C": (7, "C"), "AMT": (7, 500), "Time": (7, "unknown"), "id": (7, "note")},
    ],
)
def test_other_ways_to_write_the_same_study(changes):
    study = read(table(**changes), "infusion", "lognormal")
    assert study.y.tolist() == [2.5, 4.5, 6]
    assert study.rows.tolist() == [4, 2, 3]
    assert study.schedule.doses.amount.tolist() == [80, 60, 100]
    assert study.schedule.doses.duration.tolist() == [4, 1, 2]


def test_comments_are_counted():
    study = read(table(C=(3, "C")), "infusion", "lognormal")
    assert study.y.tolist() == [2.5, 4.5]
    assert "Not fitted: 1 rows marked as comments in column C." in study.notes


def test_a_duration_is_refused_for_a_bolus_and_a_bound_of_zero_for_normal_error():
    with pytest.raises(ValueError, match="has a DUR, but route is 'bolus'"):
        read(table(DUR=(1, 2)).drop(columns="rate"), "bolus", "combined")
    with pytest.raises(ValueError, match="LIMIT"):
        read(table(CENS=(2, 1), LIMIT=(2, 0)), "infusion", "combined")


def test_additional_doses_are_written_out():
    doses = read(table(ADDL=(1, 2), II=(1, 12)), "infusion", "combined").schedule.doses
    assert doses.time[doses.subject == 1].tolist() == [0, 12, 24]


@pytest.mark.parametrize(
    ("changes", "lloq", "limit"),
    [
        ({}, 3, 3),
        ({"dv": (4, 0)}, 3, 3),
        ({"dv": (4, "<2")}, None, 2),
        ({"dv": (4, "BLQ")}, 1, 1),
        ({"CENS": (4, 1)}, None, 2.5),
        ({"CENS": (4, 1)}, 1, 2.5),
        ({"CENS": (4, 1), "LLOQ": (4, 4)}, None, 2.5),
        ({"CENS": (4, 1), "dv": (4, 0)}, 1, 1),
        ({"CENS": (4, 1), "LIMIT": (4, 0)}, None, 2.5),
        ({"BQL": (4, 1)}, 4, 4),
        ({"lloq": (4, 2.7)}, None, 2.7),
        ({"dv": (4, "."), "Mdv": (4, 1), "BLQ": (4, 1)}, 1.5, 1.5),
    ],
)
def test_values_below_the_limit_are_censored(changes, lloq, limit):
    study = read(table(**changes), "infusion", "lognormal", lloq=lloq)
    assert study.censored.tolist() == [True, False, False]
    assert study.y.tolist() == [limit, 4.5, 6]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"AMT": (5, ".")}, r"AMT is missing.*row 5 \(subject 3\)"),
        ({"AMT": (5, -1)}, r"AMT is negative.*row 5 \(subject 3\)"),
        ({"AMT": (2, 10)}, r"has an AMT.*row 2 \(subject 7\)"),
        ({"id": (4, 9)}, r"dose is missing.*row 4 \(subject 9\)"),
        ({"id": (4, ".")}, r"ID has missing values: row 4"),
        ({"Time": (2, -1)}, r"TIME is negative.*row 2 \(subject 7\)"),
        ({"Time": (2, ".")}, r"TIME is missing.*row 2 \(subject 7\)"),
        ({"Time": (2, "8:30")}, r"TIME is not a finite number.*row 2 \(subject 7\)"),
        ({"evid": (5, 4)}, r"reset \(EVID 3 or 4\).*row 5 \(subject 3\).*write EVID 1"),
        ({"evid": (7, 3)}, r"reset.*row 7 \(subject 3\)"),
        ({"evid": (1, 101)}, r"EVID.*row 1 \(subject 7\).*write each dose as EVID 1"),
        ({"evid": (1, 2)}, r"has an AMT.*row 1 "),
        ({"evid": (7, 2), "CMT": (7, -1)}, r"compartment off.*row 7 "),
        ({"STEADY": (1, 1), "II": (1, 12)}, r"steady state \(STEADY\).*row 1 "),
        ({"II": (1, 12)}, r"II but no ADDL.*row 1 "),
        ({"DVID": ([2, 3], [1, 2])}, r"DVID differs.*row 3 "),
        ({"ytype": ([2, 3], ["cp", "pca"])}, r"YTYPE differs.*row 3 "),
        ({"ADM": ([1, 5], [1, 2])}, r"ADM differs.*row 5 "),
        ({"DATE": ([1, 2], ["1/3", "1/4"]), "Time": (2, "8:30")}, r"DATE changes.*row 2 "),
        ({"DAT2": ([1, 2], [1, 2])}, r"DAT2 changes.*row 2 "),
        ({"CENS": (2, 1), "LIMIT": (2, 1)}, r"LIMIT.*row 2 "),
        ({"ALQ": (2, 1)}, r"ALQ.*row 2 "),
        ({"DUR": (1, 120)}, r"DUR disagrees.*row 1 "),
        ({"TINF": (1, -1)}, r"TINF is negative.*row 1 "),
        ({"C": (2, "x")}, r"comment column C.*row 2 "),
        ({"C": ([2, 3], [0, 1])}, r"comment column C.*row 3 "),
        ({"C": (slice(None), "C")}, r"every row as a comment"),
        ({"id": (2, "#7")}, r"comment mark.*row 2 "),
        ({"IGNORE": ([2, 3], [0, 1])}, r"IGNORE marks.*row 3 "),
        ({"rate": (1, -2)}, r"modelled RATE.*row 1 \(subject 7\)"),
        ({"rate": (1, ".")}, r"RATE is missing.*row 1 \(subject 7\)"),
        ({"SS": (1, 1)}, r"steady state.*row 1 \(subject 7\)"),
        ({"ADDL": (1, 3)}, r"no positive II.*row 1 \(subject 7\)"),
        ({"CMT": ([2, 3], [1, 2])}, r"CMT differs.*row 3 \(subject 7\)"),
        ({"dv": (2, ".")}, r"DV is missing.*row 2 \(subject 7\)"),
        ({"dv": (2, 0)}, r"not positive.*row 2 \(subject 7\).*lloq="),
        ({"dv": (2, "BLQ")}, r"no positive limit.*row 2 \(subject 7\)"),
        ({"CENS": (2, -1)}, r"CENS.*row 2 \(subject 7\)"),
        ({"TIME": (0, 1)}, "more than one column TIME"),
    ],
)
def test_a_bad_event_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        mx.PopulationPK(1, error="lognormal").fit(table(**changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "no column wt"),
        ({"WT": (0, 70)}, r"wt is missing.*subject 3"),
        ({"WT": ([0, 1, 4], [70, 71, 60])}, r"changes within a subject: row 1 \(subject 7\)"),
        ({"WT": ([0, 4], [0, 1])}, "only 2 values"),
    ],
)
def test_a_bad_covariate_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        mx.PopulationPK(1).fit(table(**changes), covariates="wt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": mx.RandomK()}, "number of components"),
        ({"weights": 3}, "at least 3 subjects"),
        ({"route": "iv"}, "route must be one of"),
        ({"route": "oral"}, "has a RATE"),
        ({"flip_flop": True}, "needs route='oral'"),
        ({"sigma": priors.HalfNormal(1)}, "a prior for each"),
        ({"sd": {"log_volume": priors.Normal(0, 1)}}, "positive numbers"),
        ({"mu": {"volume": priors.Normal(0, 1)}}, "the names are"),
    ],
)
def test_a_bad_model_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mx.PopulationPK(**{"weights": 1} | arguments).fit(table())


def test_the_table_must_be_a_frame_with_the_four_columns():
    with pytest.raises(TypeError, match="read_csv"):
        mx.PopulationPK(1).fit(np.ones((3, 4)))
    with pytest.raises(ValueError, match="no column AMT"):
        mx.PopulationPK(1).fit(table().drop(columns="AMT"))
