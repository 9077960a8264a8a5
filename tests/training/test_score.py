import pytest

from aminet.errors import TableError
from service import RefusalError, load_model
from tests.support import cohorts
from tests.support.cohorts import read_csv, run, write_csv, write_jsonl


@pytest.fixture
def score(workshop, tmp_path):
    def scored(model, table, *options):
        out = tmp_path / "scores.csv"
        result = run("score", model, table, *options, "--out", out, cwd=workshop)
        return (read_csv(out) if out.exists() else None), result

    return scored


def test_it_agrees_with_the_service(score, server, workshop):
    rows = read_csv(workshop / "trial.csv")[:1000]
    scores, _ = score("trial", "trial.csv")
    patients = [{"values": row} for row in rows]
    answers = server.post("/predict/batch", json={"patients": patients}).json()["results"]
    assert len(scores) == 1500
    for row, scored, answer in zip(rows, scores, answers, strict=False):
        leading = max(answer["findings"], key=lambda finding: abs(finding["contribution"]))
        assert (scored["patient"], scored["target"]) == (row["patient"], "trial")
        assert float(scored["probability"]) == pytest.approx(answer["probability"], abs=1e-5)
        assert scored["flagged"] == str(answer["flagged"]).lower()
        assert scored["finding_1"].startswith(leading["name"])


def test_no_row_is_dropped_and_no_cell_is_a_formula(score, trial, tmp_path):
    row = {"patient": "007", "age": "50", "admissions": "1", "insomia": "yes", "cough": "Y"}
    rows = [
        row,  # Here `admissions` looks like yes or no; the model knows that it is a number.
        row | {"patient": "=1+1", "age": "old"},
        dict.fromkeys(row, "") | {"patient": "@home"},
        row | {"patient": "-2", "age": "500", "admissions": "0"},
    ]
    lacking = {f.name for f in trial.manifest.vocabulary.findings} - row.keys()
    flags = "--drop", ",".join(lacking), "--unknown", "ignore"
    scores, result = score("trial", write_csv(tmp_path / "t.csv", rows), *flags)
    expected = trial.predict(symptoms=["cough"], values={"age": 50, "admissions": 1})
    assert [s["patient"] for s in scores] == ["007", "'=1+1", "'@home", "'-2"]
    assert float(scores[0]["probability"]) == pytest.approx(expected["probability"], abs=1e-5)
    assert [(s["probability"], s["flagged"], s["finding_1"]) for s in scores[1:3]] == [
        ("",) * 3
    ] * 2
    assert "'age' takes a number" in scores[1]["problem"]
    assert "knows none" in scores[2]["problem"]
    assert scores[0]["unknown"] == "insomia"
    assert "missing_columns" in scores[0]["warnings"]
    assert "value_out_of_range: age" in scores[3]["warnings"]
    assert "'insomia' (is it 'insomnia'?)" in result.stderr
    assert "'missed doses'" in result.stderr


def changed(rows, change):
    return [{k: v for k, v in (row | change(row)).items() if v is not None} for row in rows]


@pytest.mark.parametrize(
    ("change", "column", "cause"),
    [
        (lambda row: {"insomnia": None}, "insomnia", "no column 'insomnia'"),
        (lambda row: {"insomnia": None, "insomia": row["insomnia"]}, "insomnia", "Is 'insomia'"),
        (lambda row: {"age": None}, "age", "no column 'age'"),
        (lambda row: {"insomnia": ""}, "insomnia", "every cell of 'insomnia' is blank"),
        (lambda row: {"sex": 1 + (row["sex"] == "male")}, "sex", "none of the model's categories"),
    ],
)
def test_a_column_that_gives_nothing_stops_it_until_it_is_dropped(
    score, tmp_path, change, column, cause
):
    table = write_csv(tmp_path / "t.csv", changed(cohorts.trial(200, 5), change))
    scores, result = score("trial", table)
    assert (scores, result.returncode) == (None, 1)
    assert cause in result.stderr
    scores, _ = score("trial", table, "--drop", column, "--unknown", "ignore")
    assert all(row["probability"] for row in scores)


def test_each_of_several_files_needs_its_yes_or_no_columns(score, tmp_path):
    rows = cohorts.trial(400, 5)
    whole = write_csv(tmp_path / "a.csv", rows[:200])
    short = write_csv(tmp_path / "b.csv", changed(rows[200:], lambda _: {"cough": None}))
    assert "b.csv: no column 'cough'" in score("trial", whole, short)[1].stderr
    with pytest.raises(TableError, match=r"b\.csv: no column 'cough'"):
        cohorts.read(whole, short)
    assert len(cohorts.read(whole, short, drop=["cough"])) == 400


def test_a_yes_or_no_column_beside_lists_is_needed_too(tmp_path):
    rows = [
        {"symptoms": "; ".join(row["symptoms"]), "smoker": "YN"[n % 4 > 0], "dx": row["dx"]}
        for n, row in enumerate(cohorts.diagnoses(90))
    ]
    cohorts.train(write_csv(tmp_path / "t.csv", rows), tmp_path / "models", name="m", label="dx")

    def scored(change):
        write_csv(tmp_path / "new.csv", changed(rows[:3], change))
        return run("score", "m", "new.csv", "--out", "s.csv", cwd=tmp_path)

    assert "no column 'smoker'" in scored(lambda _: {"smoker": None}).stderr
    assert scored(lambda _: {}).returncode == 0
    assert scored(lambda row: {"smoker": None, "symptoms": "smoker; cough"}).returncode == 0


def test_a_value_that_is_often_not_recorded_may_lack_its_column(score, tmp_path):
    table = write_csv(tmp_path / "t.csv", changed(cohorts.trial(50, 5), lambda _: {"sodium": None}))
    assert all(row["probability"] for row in score("trial", table)[0])


VISITS = [
    {"symptoms": ["Cough", "Fever", "Chills"]},
    {"absent": ["Cough", "Fever", "Chills"]},
    {"symptoms": ["Cough"], "absent": ["Fever", "Chills"]},
    {"symptoms": ["Cough", "Fevr"]},
    {"symptoms": ["Cough", "ingrown toenail"]},
    {"symptoms": ["Cough"], "values": {"Temperature": 98.2}},
    {"symptoms": ["Cough"], "values": {"Temperature": "98.2 F"}},
    {"symptoms": ["Cough"], "values": {"Temperature": 42}},
]


@pytest.mark.parametrize("unknown", ["check", "ignore"])
def test_each_row_gets_its_own_warnings_or_refusal(score, tmp_path, unknown):
    model, table = load_model("everyday-diagnoses"), write_jsonl(tmp_path / "t.jsonl", VISITS)
    scores, _ = score("everyday-diagnoses", table, "--unknown", unknown)
    refusals = []
    for visit, row in zip(VISITS, scores, strict=True):
        try:
            answer = model.predict(**visit, unknown=unknown)
        except RefusalError as refusal:
            refusals.append((refusal.code, row["probability"], row["problem"][:20] in str(refusal)))
            continue
        codes = [each.split(":")[0] for each in row["warnings"].split("; ")]
        assert codes == [each["code"] for each in answer["warnings"]]
        assert float(row["probability"]) == pytest.approx(answer["probability"], abs=1e-5)
    expected = ["doubtful_findings"] * (unknown == "check") + ["implausible_value"]
    assert refusals == [(code, "", True) for code in expected]
    assert scores[0]["warnings"] != scores[1]["warnings"]


def test_a_column_in_another_unit_stops_it_and_a_few_very_ill_patients_do_not(score, tmp_path):
    def visits(temperatures):
        rows = [{"symptoms": ["Cough"], "values": {"Temperature": each}} for each in temperatures]
        return score("everyday-diagnoses", write_jsonl(tmp_path / "t.jsonl", rows))

    assert "seem to be in °F" in visits([97.5, 98, 98.6, 99, 101, 103])[1].stderr
    assert all(row["probability"] for row in visits([41 + n / 10 for n in range(20)])[0])


def test_several_classes_and_a_long_table(score, diagnosis, tmp_path):
    rows = cohorts.diagnoses(6, seed=3)
    long = [
        {"who": number, "sign": sign, "state": state}
        for number, row in enumerate(rows)
        for state, signs in (("present", row["symptoms"]), ("absent", row["absent"]))
        for sign in signs
    ]
    options = ("--id", "who", "--long", "sign", "--value", "state")
    listed, _ = score("diagnosis", write_jsonl(tmp_path / "t.jsonl", rows))
    gathered, _ = score("diagnosis", write_csv(tmp_path / "t.csv", long), *options)
    for row, *scores in zip(rows, listed, gathered, strict=True):
        answer = diagnosis.predict(symptoms=row["symptoms"], absent=row["absent"])
        for scored in scores:
            assert (scored["target"], scored["flagged"]) == (answer["target"], "")
            flu = answer["probabilities"]["flu"]
            assert float(scored["probability_flu"]) == pytest.approx(flu, abs=1e-5)


def test_a_failed_run_writes_no_file_and_never_over_its_table(score, tmp_path):
    (tmp_path / "t.csv").write_text("age,cough\n50,yes\n60\n")
    scores, result = score("trial", tmp_path / "t.csv")
    assert (scores, result.returncode) == (None, 1)
    assert "line 3" in result.stderr
    rows = [{"age": "50"}]
    scores, result = score("trial", write_csv(tmp_path / "scores.csv", rows))
    assert (scores, result.returncode) == (rows, 1)
