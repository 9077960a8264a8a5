"""What each pinned release stored still opens, and all that it offered still works."""

import inspect
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

import service
from service.db.engine import migrated
from service.settings import Settings
from tests.release import estimator_calls
from tests.release.pin import HERE, MODELS, WORKLIST, flags, run_ward
from tests.support import cohorts
from tests.support.server import query

RELEASES = sorted(path.parent for path in HERE.glob("*/surface.json"))
# The oldest version of each kind of model. A version's name begins with its date.
_BY_AGE = sorted(HERE.glob("*/models/*/2*"), key=lambda version: version.name, reverse=True)
OLDEST = {version.parent.name: version.parents[2] for version in _BY_AGE}
# These differ from one call to the next, or are prose.
NOT_COMPARED = {
    *("id", "uuid", "created_at", "occurrenceDateTime", "whenPeriod", "date", "since"),
    *("computed_at", "detail", "documentation", "usageRequirements", "software", "contained"),
}
# These stand for the upgrade steps in CHANGELOG.md, each of which a pinned program must take.
IGNORE_UNKNOWN = {"unknown": "ignore"}
WITH_HORIZON = re.compile(r" within \d+ \w+(?=: )")  # In a card's summary.
UNIT_ADVICE = " Check its unit."  # No longer said of a value that is merely extreme.
UNTIL = 'outcome = {codes = ["http://snomed.info/sct|84114007"], until = 2027-01-01}'
ALL_FINDINGS = ("--most-findings", 5000)
STAY_START = "ADMITTED"  # No longer a finding.
FLAGS_GONE = {
    "run": flags(
        "--label --positive --follow-up --follow-up-unit --competing --id --encounter --keep "
        "--exclude --drop-duplicates --join --fill-down --date --until --at --categorical "
        "--numeric --symptoms --absent --denials --list-separator --long --value --unit --codes "
        "--scheduler"
    )
}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.fixture
def surface(release):
    return json.loads((release / "surface.json").read_bytes())


def restore(release, url):
    dialect = url.partition(":")[0]
    script = (release / f"{dialect}.sql").read_text("utf-8")
    if dialect == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(script)
    return json.loads((release / f"{dialect}.json").read_bytes())


def assert_still_holds(old, new, place=""):
    """Every old field has its old value. New fields may stand beside them."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place}.{key}"
            if key == "warnings":  # A later release may warn of more.
                codes = {each["code"] for each in value}
                assert_still_holds(value, [w for w in new[key] if w["code"] in codes], place)
            elif key not in NOT_COMPARED:
                assert_still_holds(value, new[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_still_holds(*pair, f"{place}[{index}]")
    elif isinstance(old, str) and old.endswith(UNIT_ADVICE):
        assert new in (old, old.removesuffix(UNIT_ADVICE)), place
    elif place.endswith("].summary") and "cards" in place:
        assert old in (new, WITH_HORIZON.sub("", new)), place
    elif ".prefetch." in place:  # A query's dates count back from today.
        assert re.sub(r"=ge[\d-]+", "", new) == re.sub(r"=ge[\d-]+", "", old), place
    else:
        assert new == (pytest.approx(old, abs=1e-5) if isinstance(old, float) else old), place


def test_its_database_opens_whole_and_its_versions_answer_as_before(release, database_url, serve):
    pinned = restore(release, database_url)
    with migrated(database_url):
        counts = {t: query(database_url, f"SELECT count(*) FROM {t}")[0][0] for t in pinned["rows"]}
    assert counts == pinned["rows"]
    server = serve(database_url=database_url, models_dir=release / "models", default_model=None)
    assert server.get("/models", headers=pinned["revoked"]).status_code == 401
    server.client.headers.update(pinned["key"])
    for old, new in zip(pinned["audit"], server.command("audit").splitlines(), strict=True):
        assert json.loads(old).items() <= json.loads(new).items()
    log = server.get("/predictions?limit=500").json()["predictions"]
    for old, new in zip(pinned["log"], log, strict=True):
        assert ({"horizon_days": None, "risks": None} | old).items() <= new.items()
        server.command("reproduce", old["id"])

    for number, (route, body, _, answer) in enumerate(pinned["exchanges"]):
        retried = server.post(route, json=body, headers={"Idempotency-Key": str(number)}).json()
        assert retried.get("id") == answer.get("id")
        assert_still_holds(answer, retried, route)
    if erased := pinned.get("erased"):
        assert_still_holds(pinned["reads"].pop(WORKLIST), server.get(WORKLIST).json(), WORKLIST)
        # It finds all logged, and the erased patient barred.
        run_ward(
            server, pinned["key"], release / "ward", "--timezone", "UTC"
        )  # The changelog's step.
        assert erased not in {
            each["patient_id"] for each in server.get(WORKLIST).json()["patients"]
        }
    regular = query(database_url, "SELECT id FROM predictions WHERE origin != 'interim'")
    assert {id for (id,) in regular} == {each["id"] for each in pinned["log"]}
    for route, body, status, answer in pinned["exchanges"]:
        response = server.post(route, json=body)
        if response.json().get("code") == "doubtful_findings":
            assert "cugh" in body["symptoms"]
            response = server.post(route, json=body | IGNORE_UNKNOWN)
        assert response.status_code == status
        assert_still_holds(answer, response.json(), route)
    for route, answer in pinned["reads"].items():
        now = server.get(route).raise_for_status().json()
        if route.endswith("monitoring"):  # Its figures move with the date.
            assert all(answer[part].keys() <= now[part].keys() for part in ("performance", "drift"))
        else:
            assert_still_holds(answer, now, route)
    assert "Wrote 1 labelled" in server.command("export", "binary", "--out", "out.jsonl")
    for name, rows in pinned.get("exports", {}).items():
        server.command("export", name, "--out", f"{name}.jsonl")
        lines = (server.folder / f"{name}.jsonl").read_text().splitlines()
        assert_still_holds(rows, list(map(json.loads, lines)), name)


@pytest.mark.parametrize(
    ("name", "release"), OLDEST.items(), indirect=["release"], ids=lambda x: Path(x).name
)
def test_its_versions_retrain(release, name):
    old = service.load_model(name, models_dir=release / "models").manifest
    arguments = (
        *MODELS[name][0],
        "--from",
        name,
        "--folds",
        0,
        "--steps",
        5,
        "--promote",
        *ALL_FINDINGS,
    )
    (release / "until.toml").write_text(UNTIL if name == "studied" else "")
    assert cohorts.run("fit", *arguments, "--config", "until.toml", cwd=release).returncode == 0
    new = service.load_model(name, models_dir=release / "models").manifest
    assert new.version != old.version
    assert (new.target.name, new.target.classes) == (old.target.name, old.target.classes)
    assert [(f.name, f.kind, f.unit) for f in new.vocabulary.findings] == [
        (f.name, f.kind, f.unit) for f in old.vocabulary.findings if f.name != STAY_START
    ]
    assert set(old.training.subgroups) <= set(new.training.subgroups)
    changed = {"folds": 0, "steps": 5, "subgroups": new.training.subgroups}
    assert_still_holds(old.options | changed, new.options)


def test_score_writes_the_same_columns(release, surface):
    scores = surface["scores"]
    for model, rows in (scores if isinstance(scores, dict) else {"binary": scores}).items():
        cohorts.run("score", model, *MODELS[model][0], "--out", f"{model}.out.csv", cwd=release)
        for old, new in zip(rows, cohorts.read_csv(release / f"{model}.out.csv"), strict=False):
            for name, cell in old.items():
                if name == "warnings":  # A later release may add some.
                    assert set(cell.split("; ")) - {""} <= set(new[name].split("; "))
                elif new[name] != cell:
                    assert float(new[name]) == pytest.approx(float(cell), abs=2e-4), name


@pytest.mark.parametrize(
    "release",
    [p for p in RELEASES if p.name != "50e495a"],
    indirect=True,
    ids=lambda path: path.name,
)
def test_a_program_that_uses_the_estimator_still_runs(release, surface, monkeypatch):
    monkeypatch.chdir(release)
    assert_still_holds(surface["estimator"], json.loads(json.dumps(estimator_calls.calls())))


def test_every_flag_setting_and_python_name_is_still_there(release, surface, server):
    for command, old in surface["training"].items():
        now = flags(cohorts.run(command, "--help", cwd=release).stdout)
        assert set(old) <= {*now, *FLAGS_GONE.get(command, ())}
    for command, old in surface["aminet"].items():
        assert set(old) <= set(flags(server.command(*command.split(), "--help")))
    predict = service.load_model("binary", models_dir=release / "models").predict
    now = {
        "names": [name for name in service.__all__ if hasattr(service, name)],
        "load_model": inspect.signature(service.load_model).parameters,
        "predict": inspect.signature(predict).parameters,
        "settings": Settings.model_fields,
    }
    for part, old in surface["python"].items():
        assert set(old) <= set(now[part])
    for route, body, _, answer in json.loads((release / "sqlite.json").read_bytes())["exchanges"]:
        if route == "/predict" and body["model"] == "binary" and "id" in answer:
            fields = {k: v for k, v in body.items() if k in surface["python"]["predict"]}
            assert_still_holds(
                answer, predict(**fields, **IGNORE_UNKNOWN) | {"id": "", "created_at": ""}
            )


def fields_of(schema, document, seen=()):
    """The path of every field in a part of an OpenAPI document."""
    if isinstance(schema, list):
        for each in schema:
            yield from fields_of(each, document, seen)
    elif isinstance(schema, dict):
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in seen:
            yield from fields_of(document["components"]["schemas"][name], document, (*seen, name))
        if "in" in schema:
            yield (schema["in"], schema["name"])
        for key, value in schema.items():
            if key in ("properties", "responses"):
                for field, part in value.items():
                    yield (field,)
                    yield from ((field, *rest) for rest in fields_of(part, document, seen))
            elif key != "example":
                yield from fields_of(value, document, seen)


def test_every_route_field_and_metric_is_still_there(surface, server):
    old, new = surface["openapi"], server.get("/openapi.json").json()
    for route, methods in old["paths"].items():
        for method, operation in methods.items():
            now = set(fields_of(new["paths"][route][method], new))
            assert set(fields_of(operation, old)) <= now, (method, route)
    exposed = server.get("/metrics").text
    # The library adds `_created` only once a series exists.
    names = [name for name in surface["metrics"] if not name.endswith("_created")]
    assert [name for name in names if f"# TYPE {name} " not in exposed] == []
