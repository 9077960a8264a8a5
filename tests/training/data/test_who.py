"""Who each row is about, and which rows are no one's."""

import random

import pytest
import xlsxwriter

from aminet.errors import TableError
from tests.support import cohorts
from tests.support.cohorts import read, read_csv, run, understood, write_csv
from training.cohort.cautions import cautions

ROWS = cohorts.trial(200)


def ticked(count, seed=0):
    """Five rare symptoms, so that many patients are alike and many have none."""
    draw = random.Random(seed).random
    return [
        {name: "yes" if draw() < 0.2 else "no" for name in ("a", "b", "c", "d", "e", "relapse")}
        for _ in range(count)
    ]


def named(rows, visits=1, column="patient"):
    return [{column: f"p{n // visits}"} | row for n, row in enumerate(rows)]


def test_visits_with_equal_findings_do_not_chain_patients_together(tmp_path):
    rows = [row | {"visit": n} for n, row in enumerate(named(ticked(320), visits=4))]
    cohort = read(write_csv(tmp_path / "t.csv", rows), id="patient", encounter="visit")
    assert (len(cohort), cohort.patients, len(set(cohort.groups))) == (320, 80, 80)


def test_a_patient_who_denies_everything_is_trained_on_and_scored(tmp_path, serve, models):
    path = write_csv(tmp_path / "t.csv", named(ticked(400)))
    cohort = read(path, id="patient")
    assert len(cohort) == 400
    assert (cohort.bags.sizes == 0).sum() > 100
    cohorts.train(path, models, name="ticked", id="patient")
    run("score", "ticked", path, "--models-dir", models, "--out", "s.csv", cwd=tmp_path)
    scored = float(read_csv(tmp_path / "s.csv")[cohort.bags.sizes.argmin()]["probability"])
    client = serve(default_model="ticked").client
    for body in ({"values": dict.fromkeys("abcde", "no")}, {"absent": ["a"]}):
        answer = client.post("/predict", json=body).json()
        assert answer["probability"] == pytest.approx(scored, abs=1e-5)
    assert client.post("/predict", json={"absent": ["unheard of"]}).status_code == 422


@pytest.mark.parametrize("options", [{"id": "patient"}, {}])
def test_different_patients_are_never_merged(tmp_path, options):
    rows = named(ticked(400))
    path = write_csv(tmp_path / "t.csv", rows + rows[:7])
    assert len(read(path, drop_duplicates=True, **options)) == 400
    path = write_csv(tmp_path / "t.csv", rows)
    assert "--drop-duplicates" not in " ".join(cautions(read(path, **options)))


def test_rows_that_are_alike_by_chance_are_not_taken_for_copies(tmp_path):
    path = write_csv(tmp_path / "t.csv", ticked(400))
    assert "--drop-duplicates" not in " ".join(cautions(read(path)))
    with pytest.raises(TableError, match=r"alike by chance.*--id"):
        read(path, drop_duplicates=True)


def test_a_merged_cell_fills_its_range_and_a_blank_id_is_named(tmp_path):
    rows = named(ticked(120), visits=3)
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, list(rows[0]))
        for line, row in enumerate(rows, start=1):
            sheet.write_row(line, 1, list(row.values())[1:])
            if line % 3 == 1:
                sheet.merge_range(line, 0, line + 2, 0, row["patient"])
    assert read(tmp_path / "t.xlsx", id="patient").patients == 40
    gaps = [row | {"patient": ""} if n % 3 else row for n, row in enumerate(rows)]
    path = write_csv(tmp_path / "t.csv", gaps)
    assert "80 rows have no 'patient'" in " ".join(cautions(read(path, id="patient")))
    assert read(path, id="patient", fill_down=["patient"]).patients == 40


def test_a_patient_whose_label_is_on_a_later_row(tmp_path):
    split = [
        part
        for row in ROWS
        for part in (
            row | {"relapse": ""},
            dict.fromkeys(row, "") | {"patient": row["patient"], "relapse": row["relapse"]},
        )
    ]
    path = write_csv(tmp_path / "t.csv", split)
    with pytest.raises(TableError, match=r"line 2: this row has no label.*'age'.*--join"):
        read(path, id="patient")
    whole = read(write_csv(tmp_path / "whole.csv", ROWS), id="patient")
    assert understood(read(path, id="patient", join=True)) == understood(whole)


def test_files_about_the_same_patients_are_joined(tmp_path):
    stays = [{"who": n // 2, "stay": n, "age": 20 + n % 60, "relapse": n % 2} for n in range(80)]
    codes = [{"who": n // 2, "stay": n, "dx": f"I{n % k}"} for n in range(80) for k in (3, 7)]
    paths = write_csv(tmp_path / "a.csv", stays), write_csv(tmp_path / "b.csv", codes)
    options = {"id": "who", "encounter": "stay", "long": "dx"}
    with pytest.raises(TableError, match=r"stacked.*--join"):
        read(*paths, **options)
    cohort = read(*paths, join=True, **options)
    assert (len(cohort), cohort.patients) == (80, 40)
    assert {(name, cell) for name, _, cell in cohort.table.statements_of(5)} == {
        ("age", "25"),
        ("I2", ""),
        ("I5", ""),
    }


@pytest.mark.parametrize(
    ("place", "cells", "why"),
    [
        (200, {"patient": "Total", "age": 9000}, "line 202 holds totals"),
        (200, {"patient": "Mean", "age": 44.2}, "line 202 holds totals"),
        (200, {"admissions": sum(int(r["admissions"] or 0) for r in ROWS)}, "202 holds totals"),
        (0, {"age": "years", "admissions": "count"}, "line 2 holds units"),
    ],
)
def test_rows_of_totals_and_units_get_no_risk(tmp_path, workshop, place, cells, why):
    rows = [*ROWS[:place], dict.fromkeys(ROWS[0], "") | cells, *ROWS[place:]]
    path, models = write_csv(tmp_path / "t.csv", rows), workshop / "models"
    done = run("score", "trial", path, "--models-dir", models, "--out", "s.csv", cwd=tmp_path)
    assert why in done.stderr
    assert [row["patient"] for row in read_csv(tmp_path / "s.csv")] == [r["patient"] for r in ROWS]


def test_five_patients_in_each_class_train_or_get_a_message(tmp_path):
    path = cohorts.write_jsonl(tmp_path / "t.jsonl", named(cohorts.diagnoses(15)))
    flags = "--label dx --id patient --name few --steps 2 --models-dir m --folds 5"
    done = run("fit", path, *flags.split(), cwd=tmp_path)
    assert done.returncode == 0 or done.stderr.splitlines()[-1].startswith("Error: ")


def test_ids_and_codes_are_neither_served_nor_amounts(tmp_path):
    more = [
        {"uniquepid": f"002-{31000 + n // 4}", "patientstayid": n * 311, "wardid": 90 + n % 23}
        for n in range(200)
    ]
    rows = [row | own for row, own in zip(ROWS, more, strict=True)]
    cohort = read(write_csv(tmp_path / "t.csv", rows))
    assert "002-" not in cohort.vocabulary.model_dump_json()
    assert {"uniquepid", "patientstayid"} <= cohort.columns_left_out.keys()
    assert {f.name: f.kind for f in cohort.vocabulary.findings}["wardid"] == "category"


def test_nothing_is_stored_that_under_five_patients_have(tmp_path):
    rows = [
        {"patient": f"p{n // 2}", "symptoms": ["a", "b"][: n % 3], "relapse": n // 2 % 2}
        | {"values": {"level": 10 + n % 50, "job": ["clerk", "nurse"][n % 2]}}
        for n in range(200)
    ]
    for row in rows[:8]:  # Eight visits, of four patients.
        row["symptoms"] = ["bitten by a zebra"]
        row["values"] |= {"job": "astronaut", "zinc": 12.345}
    rows[9]["values"]["level"] = 987.654
    path = cohorts.write_jsonl(tmp_path / "t.jsonl", rows)
    cohorts.train(path, tmp_path / "m", name="m", id="patient", folds=2)
    stored = "".join(
        file.read_text()
        for ending in ("json", "html")
        for file in tmp_path.rglob(f"m/*/*.{ending}")
    )
    assert "nurse" in stored
    assert not [s for s in ("zebra", "astronaut", "zinc", "12.345", "987.65") if s in stored]
