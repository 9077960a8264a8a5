"""Kinds of columns, labels, rows left out, and folds."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.errors import TableError
from aminet.findings.bags import Bags
from benchmarks.cohorts import studies
from tests.support import cohorts
from tests.support.cohorts import read, write_csv
from training.cohort.cautions import cautions
from training.cohort.duplicates import find_groups, same_bags
from training.cohort.folds import assign_folds

ROWS = cohorts.trial(200)


@pytest.fixture
def with_column(tmp_path):
    def read_with(name, cell, delimiter=",", **options):
        rows = [row | {name: cell(n)} for n, row in enumerate(ROWS)]
        return read(write_csv(tmp_path / "t.csv", rows, delimiter=delimiter), **options)

    return read_with


def finding(cohort, name):
    return next(f for f in cohort.vocabulary.findings if f.name == name)


def warnings_of(cohort):
    return " ".join(cautions(cohort))


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("x", lambda n: n + 1, "row numbers"),
        ("x", lambda n: n * 37 % 200, "row numbers"),
        ("", lambda n: n, "no header"),
        ("x", lambda n: 10**9 + n // 2 * 7919, "identifiers"),
        ("MRN", lambda n: n // 3 * 17, "identifiers"),
        ("x", lambda n: f"AB-{n * 7}", "identifiers"),
        ("x", lambda n: f"2026-01-{n % 5 + 1:02}", "dates"),
        ("x", lambda n: f"{n % 28 + 1}/3/26 10:15", "dates"),
        ("x", lambda n: 20260101 + n % 28, "dates"),
        ("x", lambda n: f"{n % 28 + 1}-Mar-2026", "dates"),
        ("x", lambda n: 46000 + n % 50, "day numbers"),
        ("admission date", lambda n: 46000 + n % 50, "dates"),
        ("x", lambda n: f"Seen today, slept for {n} hours", "free text"),
        ("x", lambda n: f"{100 + n % 40}/{60 + n % 7}", "two numbers"),
        ("x", lambda n: f"sign {n % 7}; sign {n % 5}", "--symptoms"),
        ("x", lambda n: "same", "same for everyone"),
    ],
)
def test_what_is_no_finding(with_column, name, cell, reason):
    cohort = with_column(name, cell, id="patient")
    (why,) = (r for n, r in cohort.columns_left_out.items() if n not in ("patient", "relapse"))
    assert reason in why
    assert len(cohort.vocabulary.findings) == 14


@pytest.mark.parametrize(
    ("name", "cell", "kind"),
    [
        ("ward_id", lambda n: n % 4, "category"),
        ("diag_1", lambda n: 250 + n % 30, "category"),
        ("x", lambda n: f"{n % 30:03}", "category"),
        ("x", lambda n: ["None", ">7", ">8", "Norm"][n % 4], "category"),
        ("x", lambda n: f"[{n % 9}0-{n % 9 + 1}0)", "category"),
        ("x", lambda n: f"{n % 14 * 5}-{n % 14 * 5 + 4}", "category"),
        ("x", lambda n: "FM"[n % 2], "category"),
        ("age at diagnosis", lambda n: 20 + n % 50, "number"),
        ("x", lambda n: 150_000 + n * 7919 % 300_000, "number"),
        ("x", lambda n: n * 0.37 if n % 9 else ["<0.5", "> 100", "N/A"][n % 27 // 9], "number"),
        ("x", lambda n: f"{50 + n % 40} kg", "number"),
        ("x", lambda n: ["Y", "no", "", "NA"][n % 4], "symptom"),
    ],
)
def test_a_columns_kind(with_column, name, cell, kind):
    assert finding(with_column(name, cell), name).kind == kind


def test_a_kind_can_be_declared(with_column):
    assert finding(with_column("x", lambda n: n, numeric="X"), "x").kind == "number"
    declared = with_column("x", lambda n: ["Y", "no", "", "yes"][n % 4], categorical="x")
    assert finding(declared, "x").shares == [0.25, 0.5]
    assert "--categorical" not in warnings_of(declared)
    assert "--categorical" in warnings_of(with_column("x", lambda n: ["Y", "no", ""][n % 3]))


def test_a_word_among_numbers_stops_the_run(with_column):
    def cell(n):
        return "haemolysed" if n == 40 else n % 50 / 10

    with pytest.raises(TableError, match=r"t\.csv, line 42: 'haemolysed' in 'k'.*--missing"):
        with_column("k", cell)
    assert sum(finding(with_column("k", cell, missing="Haemolysed"), "k").shares) == pytest.approx(
        0.995
    )


@pytest.mark.parametrize(
    ("cells", "delimiter", "options", "knots"),
    [
        (["1,250", "2,5"], ";", {}, [1.25, 2.5]),
        (["1.250", "2,5"], ";", {}, [2.5, 1250]),
        (["1.250,5", "980"], ";", {}, [980, 1250.5]),
        (["1,250", "980.5"], ",", {}, [980.5, 1250]),
        (["1,250,000", "980"], ",", {}, [980, 1250000]),
        (["1\u00a0250", "12'500"], ",", {}, [1250, 12500]),
        (["1.025", "1.030"], ",", {}, [1.025, 1.03]),
        (["1,250", "980"], "\t", {"decimal": "comma"}, [1.25, 980]),
    ],
)
def test_thousands_and_decimal_marks(with_column, cells, delimiter, options, knots):
    cohort = with_column("x", lambda n: cells[n % 2], delimiter, **options)
    assert finding(cohort, "x").knots == knots


def test_an_ambiguous_number_is_not_guessed(with_column):
    assert "--decimal comma" in warnings_of(with_column("x", lambda n: ["1.025", "1.010"][n % 2]))
    with pytest.raises(TableError, match=r"line 2: '1.250'.*--decimal"):
        with_column("x", lambda n: ["1.250", "980"][n % 2])
    with pytest.raises(TableError, match=r"line 2: '1,250'.*--decimal"):
        with_column("sodium", lambda n: ["1,250", "980"][n % 2])


def test_a_missing_label_is_counted_and_never_negative(with_column):
    cohort = with_column("relapse", lambda n: ["Y", "0", "", "?", "NA", "no", "1.0", "N"][n % 8])
    assert cohort.labels.counts.tolist() == [75, 50]
    assert cohort.rows_left_out == {"no label": 75}


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (["no"], {}, "only one class"),
        (["a"], {}, "every label is 'a'"),
        (["yes"] + ["no"] * 39, {}, "too few events. There are 5"),
        (["well", "ill"], {}, "--positive"),
        (["well", "ill"], {"positive": "il"}, "Did you mean 'ill'"),
        (["yes", "no", "perhaps"], {}, "--missing"),
        (["a", "b"] * 49 + ["c"], {}, "class 'c'"),
        (["yes", "no"], {"label": "relaps"}, "Did you mean 'relapse'"),
        (["yes", "no"], {"drop": "sodum"}, "--drop: .*Did you mean 'sodium'"),
        (["yes", "no"], {"exclude": ["sx=male"]}, "--exclude: no column 'sx'"),
    ],
)
def test_a_table_that_cannot_be_trained_on(with_column, labels, options, cause):
    with pytest.raises(TableError, match=rf"t\.csv.*{cause}"):
        with_column("relapse", lambda n: labels[n % len(labels)], **options)


def test_positive_values_or_classes(with_column):
    def label(n):
        return ["NO", "<30", ">30", "None"][n % 4]

    assert with_column("relapse", label, positive="<30,>30").y[:4].tolist() == [0, 1, 1, 0]
    assert with_column("relapse", label).labels.classes == ["<30", ">30", "NO", "None"]


def test_letters_are_classes_where_they_are_not_all_yes_or_no(with_column):
    assert with_column("relapse", lambda n: "NFSV"[n % 4]).labels.classes == ["F", "N", "S", "V"]
    assert with_column("relapse", lambda n: "NFSV"[n % 4], positive="N").y.sum() == 50
    assert len(with_column("x", lambda n: "NFSV"[n % 4], exclude=["x=F"])) == 150


def test_another_columns_commas_do_not_rescale_a_number(tmp_path):
    rows = [r | {"sodium": ["1.025", "1.031"][n % 2], "sites": "1,2"} for n, r in enumerate(ROWS)]
    assert finding(read(write_csv(tmp_path / "t.csv", rows)), "sodium").knots == [1.025, 1.031]


def test_numbers_that_were_read_as_codes_are_pointed_out(with_column):
    assert "'x' were read as codes" in warnings_of(with_column("x", lambda n: f"{n % 40:02}"))


def test_a_period_and_exclusions(with_column):
    period = {"date": "day", "since": datetime.date(2026, 2, 1), "until": datetime.date(2026, 3, 1)}
    cohort = with_column("day", lambda n: f"2026-0{n % 4 + 1}-01 23:59" if n else "", **period)
    assert cohort.rows_left_out == {"outside the period": 99, "no date": 1}
    with pytest.raises(TableError, match=r"line 2: .*'01/01/2026'.*--date-format"):
        with_column("day", lambda n: f"01/0{n % 4 + 1}/2026", **period)
    cohort = with_column("day", lambda n: f"01/0{n % 4 + 1}/2026", date_format="%d/%m/%Y", **period)
    assert len(cohort) == 100
    assert len(with_column("ward", lambda n: f"{n % 4}.0", exclude=["Ward=1, 3"])) == 100


def test_a_column_that_gives_the_label_away_is_left_out_unless_it_is_declared(with_column):
    assert "leakage" not in warnings_of(with_column("x", lambda n: n % 3))

    def copied(n):
        return ROWS[n]["relapse"] if n % 40 else "no"

    assert "alone has an AUC" in with_column("readmitted", copied).columns_left_out["readmitted"]
    kept = with_column("readmitted", copied, categorical=["readmitted"])
    assert "Possible leakage: 'readmitted'" in warnings_of(kept)
    assert "'row' looks like" in warnings_of(with_column("row", lambda n: n))


@given(st.integers(0, 10**6), st.sampled_from([200, 200, 12_000]))
def test_a_patients_rows_and_unnamed_copies_stay_in_one_fold(seed, count):
    random = np.random.default_rng(seed)
    tokens = random.integers(1, 5 * count, count)
    patients = random.integers(0, 2 * count, count)
    labels = (random.random(count) < 0.2).astype(int)
    bags = Bags.from_flat(np.ones(count, int), tokens, np.zeros(count))
    ids = pl.Series([str(each) if each % 7 else None for each in patients])
    folds = assign_folds(labels, find_groups(same_bags(bags), ids), 5, seed)
    frame = pl.DataFrame({"token": tokens, "id": ids, "fold": folds})
    for key, rows in (("token", pl.col("id").is_null()), ("id", pl.col("id").is_not_null())):
        assert frame.filter(rows).group_by(key).agg(pl.n_unique("fold"))["fold"].max() == 1
    events = np.bincount(folds, labels)
    assert events == pytest.approx([labels.sum() / 5] * 5, rel=0.1, abs=4)


@pytest.mark.parametrize(
    ("name", "records", "events"),
    [
        ("relapse", 3181, 183),
        ("infarction-relapse", 1700, 159),
        ("infarction-death", 1700, 271),
        ("thyroid", 357, 108),
        ("early-diabetes", 251, 173),
        ("mdd", 2151, 173),
        ("muzhi", 710, 200),
        ("diabetes-130", 99343, 11314),
    ],
)
def test_the_public_cohorts_read_as_they_are(clinical: Path, name, records, events):
    cohort = studies(clinical)[name].read()
    assert (len(cohort), cohort.labels.counts[1]) == (records, events)
    assert not {"dates", "free text", "identifiers"} & set(cohort.columns_left_out.values())
