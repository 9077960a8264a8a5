"""MEDS datasets and event tables, with the folders and archives that they come in."""

import json
import resource
import tarfile
import zipfile
from datetime import date, datetime

import httpx
import openpyxl
import polars as pl
import pytest

from aminet.codes import BIRTH, DEATH
from aminet.dates import iso_time
from aminet.errors import TableError
from aminet.events import Events, read_events
from aminet.findings.interpreter import OTHER_UNIT, Interpreter
from aminet.study.labels import COMPETING, EVENT
from aminet.time import Time
from tests.support.cohorts import write_csv
from training.cli import command
from training.cohort.cohort import read_cohort
from training.cohort.history_reader import open_reader
from training.options import FitOptions, ReplayOptions
from training.pipeline.score_sheet import write_predictions
from training.replay import replay

PATIENTS, LAB, LOINC = range(60), "LAB//50912//mg/dL", "http://loinc.org|2160-0"
AS_OF = datetime(2020, 1, 1, 9)
STUDY = {"index": {"codes": ["VISIT"]}, "outcome": {"codes": ["STROKE"]}, "horizon_days": 365}


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(rows).write_parquet(path)
    return path


def events(birth=BIRTH, deaths=(DEATH, DEATH)):
    """After a visit, a third have a stroke and a third die."""
    rows = []
    for n in PATIENTS:
        last = ("2021-06-01", "SEEN"), ("2020-03-01", "STROKE"), ("2020-04-01", deaths[n % 2])
        rows += [
            (n, None, f"GENDER//{'FM'[n % 2]}", None),
            (n, f"{1940 + n}-06-01", birth, None),
            (n, "2019-05-01T08:00", LAB, 1 + n % 7 / 2),
            (n, AS_OF.isoformat(), "VISIT", None),
            (n, *last[n % 3], None),
        ]
    rows = [(n, when and datetime.fromisoformat(when), *rest) for n, when, *rest in rows]
    return pl.DataFrame(rows, ["subject_id", "time", "code", "numeric_value"], orient="row")


def labels(patients=PATIENTS):
    return [
        {"subject_id": n, "prediction_time": AS_OF, "boolean_value": n % 3 == 1} for n in patients
    ]


@pytest.fixture
def meds(tmp_path):
    save(tmp_path / "meds/data/0.parquet", events())
    codes = {"code": [LAB], "description": ["Creatinine"], "parent_codes": [["LOINC/2160-0"]]}
    save(tmp_path / "meds/metadata/codes.parquet", codes)
    splits = {"subject_id": PATIENTS, "split": ["train"] * 45 + ["held_out"] * 15}
    save(tmp_path / "meds/metadata/subject_splits.parquet", splits)
    return tmp_path / "meds"


@pytest.fixture
def at(tmp_path):
    return save(tmp_path / "at.parquet", labels())


def read(path, **options):
    return read_cohort([path], FitOptions.of(options))


def names(cohort):
    return {finding.name for finding in cohort.vocabulary.findings}


def notes(path, **options):
    reader = open_reader(FitOptions.of(options), labelled=True, learns=True)
    reader.read([path])
    return " ".join(reader.provenance.notes)


@pytest.mark.parametrize(
    ("birth", "death"),
    [("MEDS_BIRTH//YEAR", "MEDS_DEATH//HOME"), ("SNOMED/184099003", "SNOMED/419620001")],
)
def test_birth_and_death_in_each_spelling(tmp_path, birth, death):
    cohort = read(save(tmp_path / "e.parquet", events(birth, [death] * 2)), **STUDY)
    assert "Age" in names(cohort)
    assert (cohort.labels.follow_up.ends == COMPETING).sum() == 20
    sent = [{"time": "1950", "code": birth}, {"time": "2020-01-01", "code": death}]
    expected = [(date(1950, 7, 1), BIRTH), (date(2020, 1, 1), DEATH)]
    assert [each[:2] for each in read_events(sent)] == expected


def test_one_cause_of_death_as_the_outcome_competes_with_the_others(tmp_path):
    path = save(tmp_path / "e.parquet", events(deaths=["MEDS_DEATH//HEART", "MEDS_DEATH//OTHER"]))
    outcome = {"codes": ["MEDS_DEATH//HEA*"], "until": "last event"}
    ends = read(path, **STUDY | {"outcome": outcome}).labels.follow_up.ends
    assert ((ends == EVENT).sum(), (ends == COMPETING).sum()) == (10, 10)


def test_a_parent_code_reaches_its_finding_in_the_codes_own_unit(meds, at):
    interpreter = Interpreter(read(meds, at=at).vocabulary.history.concepts, {})
    assert interpreter.concept(LOINC).name == "Creatinine"
    assert len(read(meds, **STUDY | {"index": {"codes": [LOINC]}})) == 60
    sent = read_events([{"code": LOINC, "value": 20, "unit": u} for u in ("mg/L", "umol/L")])
    outcomes, values, _ = interpreter.values(Events.of(sent, [Time(0, 0)] * 2))
    assert (values[0], outcomes[1]) == (pytest.approx(2), OTHER_UNIT)


def test_a_parent_of_two_codes_is_named_and_given_to_neither(meds, at):
    codes = {"code": [LAB, "VISIT"], "parent_codes": [["LOINC/2160-0"]] * 2}
    save(meds / "metadata/codes.parquet", codes)
    assert not Interpreter(read(meds, at=at).vocabulary.history.concepts, {}).concept(LOINC)
    assert "[aliases]" in notes(meds, at=at)


def test_descriptions_need_no_parents_and_outlast_a_pattern_in_the_config(meds, at):
    save(meds / "metadata/codes.parquet", {"code": [LAB], "description": ["Creatinine"]})
    own = {"*.parquet": {"numeric_value": "numeric_value"}}
    assert {"Creatinine", "Sex: male"} <= names(read(meds, at=at, events=own))


def test_at_may_be_a_folder_and_may_repeat(meds, monkeypatch):
    save(meds / "labels/train/0.parquet", labels(range(30)))
    save(meds / "labels/train/1.parquet", pl.DataFrame(labels()).clear())
    rest = save(meds.parent / "rest.parquet", labels(range(30, 60)))
    flags = [each for path in (meds / "labels", rest, rest) for each in ("--at", str(path))]
    monkeypatch.setattr("sys.argv", ["fit", str(meds), *flags])
    given = command.parse("fit", "", FitOptions).given
    assert len(read(meds, **given)) == 60
    assert not notes(meds, **given)


@pytest.mark.parametrize("is_listed", [True, False])
def test_splits_are_a_column_and_no_finding(meds, at, is_listed):
    study = {"at": at} if is_listed else STUDY
    kept = read(meds, exclude=["split=held_out"], **study)
    assert (len(kept), kept.rows_left_out) == (45, {"excluded by split": 15})
    assert "--folds-by" in kept.columns_left_out["split"]
    for option in ("folds_by", "subgroups"):
        cohort = read(meds, **{option: "split"}, **study)
        assert "split" not in names(cohort)
        assert (cohort.table.cells_of("split", []) == "held out").sum() == 15
    with pytest.raises(TableError, match="no split 'test'"):
        read(meds, exclude=["split=test"], **study)


def test_the_split_that_training_left_out_can_be_evaluated(meds, at):
    options = FitOptions.of({"at": at, "exclude": ["split=held_out"]})
    table = open_reader(options.inheriting(["exclude"]), labelled=True).read([meds])
    assert table.records["excluded"].null_count() == 60
    with pytest.raises(TableError, match="no metadata/subject_splits"):
        read(meds / "data", exclude=options.exclude, **STUDY)


def test_value_is_read_and_other_columns_are_counted(tmp_path, at):
    rows = events().rename({"numeric_value": "value"}).with_columns(ward=pl.lit("A"))
    path = save(tmp_path / "e.parquet", rows)
    assert "number" in [f.kind for f in read(path, at=at).vocabulary.findings if "LAB" in f.name]
    assert "not used: 'ward' (300 cells). To use one" in notes(path, at=at)


@pytest.mark.parametrize("form", ["xlsx", pl.Date, pl.Datetime])
def test_a_date_cell_is_a_whole_day(tmp_path, at, form):
    rows = [(n, date(2019, 1, 1), "AB"[n % 2]) for n in PATIENTS]
    rows += [(n, AS_OF.date(), "Later that day") for n in range(20)]
    header, path = ["subject_id", "time", "code"], tmp_path / "e.xlsx"
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in (header, *rows):
            book.active.append(row)
        book.save(path)
    else:
        frame = pl.DataFrame(rows, header, orient="row").cast({"time": form})
        path = save(tmp_path / "e.parquet", frame)
    assert names(read(path, at=at)) == {"A", "B"}


def test_links_and_archives_in_a_folder_are_read_or_named(meds, at, tmp_path):
    def more(code):
        rows = [{"subject_id": n, "time": "2019-01-01", "code": code} for n in range(20)]
        (tmp_path / code).mkdir()
        return write_csv(tmp_path / code / "more.csv", rows)

    (meds / "linked").symlink_to(more("Linked").parent)
    (meds / "loop").symlink_to(meds)
    (meds / "gone.csv").symlink_to(tmp_path / "nowhere")
    (meds / "broken.zip").write_text("no zip")
    (meds / "labs.7z").write_text("unknown")
    with zipfile.ZipFile(meds / "more.zip", "w") as archive:
        archive.write(more("Zipped"), "more.csv")
    for lost in ("gone.csv", "broken.zip"):
        with pytest.raises(TableError, match=lost):
            read(meds, at=at)
        (meds / lost).unlink()
    assert {"Linked", "Zipped"} <= names(read(meds, at=at))
    assert "labs.7z" in notes(meds, at=at)


@pytest.mark.parametrize("into_header", [0, 100])
def test_a_tar_that_was_cut_between_files_is_refused(meds, at, tmp_path, into_header):
    with tarfile.open(path := tmp_path / "meds.tar", "w") as tar:
        tar.add(meds, "meds")
    assert len(read(path, at=at)) == 60
    with tarfile.open(path) as tar:
        end = tar.getmember("meds/metadata").offset
    path.write_bytes(path.read_bytes()[: end + into_header])
    with pytest.raises(TableError, match="damaged"):
        read(path, at=at)


def test_no_room_for_temporary_files_names_tmpdir(meds, at):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(TableError, match="Set TMPDIR"):
            read(meds, at=at)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_scores_for_meds_evaluation_keep_each_rows_label(at, tmp_path):
    rows = pl.DataFrame(labels()).select(
        pl.col("prediction_time").dt.replace_time_zone("UTC"),
        id=pl.col("subject_id").cast(pl.String),
        probability=pl.when(pl.col("subject_id") > 0).then(0.5),
        flagged=True,
        problem=pl.lit("no event yet"),
    )
    with (out := tmp_path / "out.parquet").open("wb") as file:
        (warning,) = write_predictions([rows], file, FitOptions.of({"at": at}))
    assert warning.startswith("1 records have no score")
    expected = pl.DataFrame(labels()[1:]).with_columns(
        predicted_boolean_value=True, predicted_boolean_probability=0.5
    )
    written = pl.read_parquet(out)
    assert (written.schema, written.rows()) == (expected.schema, expected.rows())


def test_a_replay_sends_what_was_known_at_each_prediction(meds, at):
    model = {"horizon_days": 30, "classes": [], "history": {"look_back_days": 30}, "findings": []}
    model, sent = model | {"timezone": None}, []

    def answer(request):
        assert request.method != "GET" or request.url.path in ("/models/m", "/models/m/vocabulary")
        sent.extend([json.loads(request.content)] if request.content else [])
        return httpx.Response(200, json=model if request.method == "GET" else {"id": "1"})

    with httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(answer)) as client:
        replay("m", [meds], ReplayOptions.of({"at": at, "rate": 1e6}), client)
    assert sum(each.get("outcome", 0) for each in sent) == 20
    times = {each.code: each.time for each in read_events(sent[0]["events"])}
    assert len(times) == 3  # With sex. The test is too old, and the stroke is yet to come.
    assert times[BIRTH] < times["VISIT"] == iso_time(sent[0]["as_of"])
