"""A database's URL in place of files: PostgreSQL, SQLite and MariaDB."""

import gc
import shutil
import zipfile
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from aminet.errors import TableError
from aminet.model.store import bundled
from tests.support import cohorts, mariadb
from tests.support.server import free_port
from tests.support.warehouse import execute, load
from tests.training.running.conftest import ILL, MODEL, WELL_SIGNS, Hospital, at
from training.address import Address
from training.options import CohortOptions
from training.sources import database
from training.sources.extract import extract
from training.sources.files import read_chunks
from training.sources.source import Window


@pytest.fixture(scope="module")
def maria():
    with mariadb.running() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ehr.db"
    if request.param == "mariadb":
        return request.getfixturevalue("maria")
    return request.getfixturevalue("postgres").new_database()


def rows(url, **options):
    chunks = read_chunks(Address(url), CohortOptions.of(options), ())
    return [row[1:] for chunk in chunks for row in chunk.frame.rows()]


def test_a_table_scores_as_its_file_does(url, workshop, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "CELLS_AT_ONCE", 900)
    load(url, 'Odd "name"; --', pl.read_csv(workshop / "trial.csv"))
    common = ("--models-dir", workshop / "models", "--out")
    cohorts.run("score", "trial", workshop / "trial.csv", *common, "a.csv", cwd=tmp_path)
    done = cohorts.run(
        "score", "trial", url, "--table", 'odd "name"; --', *common, "b.csv", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert_frame_equal(
        *(pl.read_csv(tmp_path / name)["patient", "probability"] for name in ("a.csv", "b.csv"))
    )


def test_types_are_kept(postgres, monkeypatch):
    monkeypatch.setattr(database, "CELLS_AT_ONCE", 1)
    sql = """SELECT * FROM (VALUES
        (1::numeric, 9007199254740993, 2::numeric, NULL, '2025-03-01 08:00'::timestamp, NULL,
         '0389'),
        (123456789012345678901234, NULL, 1.250, '2025-03-01'::date, NULL,
         '2025-03-01 08:00+09'::timestamptz, '100% :x')) AS t; -- Two rows."""
    assert rows(postgres.new_database(), query=sql) == [
        ("1", "9007199254740993", "2", None, "2025-03-01 08:00:00.000000", None, "0389"),
        (
            "123456789012345678901234",
            None,
            "1.25",
            "2025-03-01",
            None,
            "2025-02-28 23:00:00.000000+00:00",
            "100% :x",
        ),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--table NAME or --query"),
        ({"table": "kpet"}, "no table or view 'kpet'.*'kept'"),
        ({"table": "kept", "schema": "nowhere"}, "no schema 'nowhere'"),
        ({"query": "SELECT nothing_such FROM kept"}, "nothing_such"),
        ({"query": "DELETE FROM kept"}, "only read"),
        ({"query": "SELECT 1 AS a) AS b; DELETE FROM kept; SELECT * FROM (SELECT 1"}, "only read"),
        ({"query": "WITH gone AS (DELETE FROM kept RETURNING a) SELECT * FROM gone"}, "be read"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(url, options, message):
    load(url, "kept", pl.DataFrame({"a": [1]}))
    with pytest.raises(TableError, match=message):
        rows(url, **options)
    assert rows(url, table="kept") == [("1",)]


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # A lost connection's cursor stays open.
def test_a_function_cannot_write_and_all_is_of_one_moment(postgres, tmp_path):
    url = postgres.new_database()
    load(url, "kept", pl.DataFrame({"a": [1]}))
    execute(
        url, "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM kept RETURNING 1'"
    )
    with pytest.raises(TableError, match="read-only"):
        rows(url, query="SELECT wipe()")
    with database.snapshot(Address(url), []) as opened:
        (kept,) = opened.find("kept")
        execute(url, "INSERT INTO kept VALUES (2)")
        opened.copy(kept, tmp_path / "copy", ["a"])
    assert pl.read_parquet(tmp_path / "copy").rows() == [(1,)]
    with pytest.raises(TableError, match="connection was lost"):
        rows(url, query="SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(1)")
    gc.collect()


def test_no_password_is_shown_or_stored(postgres, workshop, tmp_path):
    place = postgres.guarded_database("SECRET/1")
    load(
        good := f"postgresql://aminet:SECRET%2F1@{place}",
        "cohort",
        pl.read_csv(workshop / "trial.csv"),
    )
    fit = ("--table", "cohort", "--label", "relapse", "--name", "m", "--folds", 0, "--steps", 5)
    for source, said in {
        good.replace("%2F1", ""): "password authentication failed",
        good.replace("%2F", "@SECRET"): "%40",
        f"postgresql://aminet@127.0.0.1:{free_port()}/x?password=SECRET": "refused",
        "mssql+pymssql://me:SECRET@127.0.0.1/x": "pip install pymssql",
        "snowflake://me:SECRET@127.0.0.1/x": "dialect for snowflake",
        "sqlite:///nothing.db": "no such file",
        good: "Wrote m@",
    }.items():
        done = cohorts.run("fit", source, *fit, "--models-dir", "models", cwd=tmp_path)
        assert said in done.stdout + done.stderr
        assert "SECRET" not in done.stdout + done.stderr
    assert "SECRET" not in cohorts.run("fit", "a", "--label", "x", good, cwd=tmp_path).stderr
    assert not any(b"SECRET" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_run_reads_only_what_it_needs_and_lists_what_its_files_do(
    url, serve, tmp_path, monkeypatch
):
    shutil.copytree(bundled("models") / MODEL, tmp_path / "models" / MODEL)
    by_files = Hospital(serve(default_model=None))
    by_files.admit("long", -70 * 24)
    by_files.admit("past", -300 * 24, left=at(-299 * 24))
    for patient, hours in (("long", -69 * 24), ("long", -1), ("past", -299.5 * 24)):
        by_files.chart(patient, hours, WELL_SIGNS)
    expected = by_files.run(0, "--since", at(-15))
    for name in ("flowsheet", "stays"):
        load(url, name, pl.read_csv(tmp_path / "export" / f"{name}.csv", try_parse_dates=True))
    server, copied, copy = (
        serve(default_model=None, database_url=f"sqlite:///{tmp_path}/2.db"),
        {},
        database.Snapshot.copy,
    )

    def noted(self, relation, file, *rest):
        copy(self, relation, file, *rest)
        copied[relation.name] = pl.read_parquet(file)["patient"].to_list()

    def run():
        flags = (
            "--url",
            server.url,
            "--models-dir",
            "models",
            "--as-of",
            at(0),
            "--since",
            at(-15),
        )
        return cohorts.run("run", MODEL, url, *flags, cwd=tmp_path), Hospital(server).worklist(0)

    monkeypatch.setattr(database.Snapshot, "copy", noted)
    done, found = run()
    assert done.stdout == expected["said"]
    assert (copied["flowsheet"].count("long"), "past" in copied["stays"]) == (1, False)
    for key in ("probability", "name", "bed", "observed_at"):
        assert [r[key] for r in found["patients"].values()] == [
            r[key] for r in expected["patients"].values()
        ]
    execute(url, "ALTER TABLE stays RENAME COLUMN admitted TO came")
    done, found = run()
    assert "no column 'admitted'" in found["problem"]
    assert (done.returncode, found["patients"][ILL]["stale"]) == (1, True)


def test_a_long_table_keeps_its_old_stays_and_births_for_a_run(url, tmp_path):
    events = [
        ("A", 1950, "MEDS_BIRTH"),
        ("A", 2020, "IN"),
        ("A", 2020, "Pulse"),
        ("A", 2025, "Pulse"),
    ]
    events += [("A", None, "GENDER//F"), ("B", 2020, "IN")]
    frame = pl.DataFrame(events, ["subject_id", "year", "code"], orient="row")
    load(
        url,
        "events",
        frame.select("subject_id", "code", time=pl.datetime("year", 3, 1, 9), secret=1),
    )
    study = {"events": {"all": {"query": "SELECT * FROM events"}}, "stay": {"start": "IN"}}
    window = Window(date(2025, 2, 1), date(2025, 3, 2), [], True, date(2025, 1, 1), 0)
    (file,) = extract(Address(url), CohortOptions.of(study), tmp_path, window, ())
    found = pl.read_parquet(file.path)
    assert (set(found["subject_id"]), "secret" in found) == ({"A"}, False)
    assert sorted(found["code"]) == ["GENDER//F", "IN", "MEDS_BIRTH", "Pulse"]


BY_CODES = '[index]\ncodes = ["omop|1118084"]\n[outcome]\ncodes = ["omop|192671"]\n'


def test_omop_gives_its_files_risks_by_codes_and_by_atlas_cohorts(
    public_data, postgres, serve, tmp_path
):
    url, archive = postgres.new_database(), public_data / "history" / "omop_gibleed.zip"
    execute(url, "CREATE SCHEMA omop", "CREATE SCHEMA vocabulary", "CREATE SCHEMA results")
    with zipfile.ZipFile(archive) as files:
        tables = {
            name[:-4].lower(): pl.read_csv(
                files.read(name), try_parse_dates=True, infer_schema_length=None
            )
            for name in files.namelist()
        }
    for name, frame in tables.items():
        load(url, name, frame, "vocabulary" if name.startswith("concept") else "omop")
    entries = [
        tables[table].rename(str.lower).filter(pl.col(f"{kind}_concept_id") == concept)
        .group_by(subject_id="person_id").agg(cohort_start_date=pl.min(start).cast(pl.Date))
        .with_columns(cohort_definition_id=id)
        for id, table, kind, concept, start in (
            (1, "drug_exposure", "drug", 1118084, "drug_exposure_start_date"),
            (3, "condition_occurrence", "condition", 192671, "condition_start_date"),
        )
    ]  # fmt: skip
    load(url, "cohort", atlas := pl.concat(entries), "results")
    atlas.write_csv(tmp_path / "cohort.csv")
    for name, rules in (
        ("codes", BY_CODES),
        ("atlas", "[index]\ncohort = 1\n[outcome]\ncohort = 3\n"),
    ):
        (tmp_path / f"{name}.toml").write_text(
            f"horizon_days = 1095\nlook_back_days = 3650\n{rules}"
        )
    schemas = ("--schema", "omop", "--schema", "vocabulary", "--schema", "results")

    def run(command, *arguments):
        done = cohorts.run(command, *arguments, "--models-dir", "models", cwd=tmp_path)
        return done.stdout + done.stderr

    assert "must not be pooled" in run("fit", archive, "--at", "cohort.csv", "--dry-run")
    quick = ("--name", "bleed", "--folds", 0, "--steps", 5)
    assert "1,800 patients" in run("fit", url, *schemas, "--config", "atlas.toml", *quick)
    scores = []
    for source in ((url,), (archive, "cohort.csv"), (url, *schemas, "--config", "codes.toml")):
        assert "Scored 1,844" in run("score", "bleed", *source, "--out", "out.csv")
        scores.append(
            pl.read_csv(tmp_path / "out.csv").drop("line", strict=False).sort("subject_id")
        )
        assert_frame_equal(
            *(
                each["subject_id", "probability", "boolean_value"]
                for each in (scores[0], scores[-1])
            )
        )
    assert scores[0]["boolean_value"].sum() == 355

    server = serve()
    flags = ("--url", server.url, "--as-of", "2010-01-01")
    assert "Error" not in run("run", "bleed", url, *flags)
    listed = server.get("/models/bleed/worklist?as_of=2010-01-02&limit=999").json()["patients"]
    risks = dict(scores[0]["subject_id", "probability"].rows())
    assert len(listed) > 50
    for row in listed:
        assert row["probability"] == pytest.approx(risks[int(row["patient_id"])], abs=1e-5)
