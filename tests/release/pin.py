"""Record what a release stores and answers, using that commit's own code and made-up patients.

Example:
  python -m tests.release.pin 50e495a
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.load import source_at
from tests.support import cohorts, records
from tests.support.commands import run_module, run_process
from tests.support.postgres import Postgres
from tests.support.server import ServerProcess, query
from training.synthetic import make_followed_cohort, write_history, write_ward

HERE = Path(__file__).parent
TRAINING = ("fit", "score", "evaluate", "compare", "replay", "run", "synthetic")
AMINET = (
    *("serve", "migrate", "export", "purge", "erase", "audit", "reproduce", "backup", "restore"),
    *(f"outcomes {name}" for name in ("import", "status")),
    *(f"keys {name}" for name in ("add", "list", "revoke")),
    *(f"models {name}" for name in ("list", "promote", "rollback", "shadow", "silence", "aliases")),
)
CONFIG = """
label = "relapse"
id = "patient"
target-name = "relapse"
horizon-days = 90
threshold = "sensitivity=0.8"
drop = ["rash"]
subgroups = ["sex"]
units = {sodium = "mmol/L"}
aliases = {sleeplessness = "insomnia"}
fhir = {conditions = ["provisional"]}
about = {setting = "Made-up patients"}
"""
FOLLOW_UP = """
label = "status"
id = "patient"
drop = ["true_risk"]
positive = ["relapse"]
competing = ["death"]
follow_up = "days"
horizon_days = 730
"""
STUDY = """
look_back_days = 365
horizon_days = 180
index = {codes = ["http://loinc.org|2160-0"], every = true}
outcome = {codes = ["http://snomed.info/sct|84114007"], until = 2027-01-01}
"""
WARD = """
look_back_hours = 24
horizon_hours = 12
snooze_hours = 8
threshold = "alerts=20"
summaries = ["last", "change"]
drop = ["NEWS"]
units = {Temperature = "°C"}
stay = {start = ["ADMITTED"], end = ["LEFT"]}
index = {every_hours = 4}
outcome = {codes = ["DETERIORATED"], first = true, during_stay = true}
events."flowsheet.csv" = {subject_id = "patient", time = "time", wide = true}

[events."stays.csv"]
subject_id = "patient"
always = ["age", "sex"]
times = {ADMITTED = "admitted", LEFT = "left", DETERIORATED = "deteriorated"}
"""
RUN_SINCE, RUN_AS_OF = "2025-03-31T12:00:00Z", "2025-04-01T08:00:00Z"
WORKLIST = f"/models/ward/worklist?as_of={RUN_AS_OF}"
# Each model's files, as `fit` and `score` take them, and the options that it is trained with.
MODELS = {
    "binary": (["binary.csv"], ["--config", "binary.toml"]),
    "classes": (["classes.jsonl"], ["--label", "dx"]),
    "followed": (["followed.csv"], ["--config", "followed.toml"]),
    "dated": (["events.csv", "--at", "labels.csv"], ["--look-back-days", "365"]),
    "studied": (["events.csv"], ["--config", "studied.toml"]),
    "ward": (["ward"], ["--config", "ward.toml"]),
}
PYTHON_NAMES = """
import inspect, json, service
from service.settings import Settings
predict = service.load_model("binary", models_dir="models").predict
print(json.dumps({
    "names": service.__all__,
    "load_model": list(inspect.signature(service.load_model).parameters),
    "predict": list(inspect.signature(predict).parameters),
    "settings": list(Settings.model_fields),
}))
"""
EVENT = {"model": "binary", **cohorts.PATIENT}
CLASSES = {"model": "classes", "symptoms": ["headache", "aura"], "absent": ["fever"]}
RESOURCES = [
    records.person(birthDate=None),
    records.condition("insomnia", "provisional"),
    records.measured("sodium", 133, "mmol/L"),
]
EVENTS = [
    {"time": "1951-07-02", "code": "MEDS_BIRTH"},
    {"code": "GENDER//F"},
    {"time": "2025-02-11", "code": "http://loinc.org|2160-0", "value": 1.9, "unit": "mg/dL"},
    {"time": "2025-05-11T08:00:00Z", "code": "http://loinc.org|2160-0", "value": 1.2},
    {"time": "2025-07-01", "code": "http://loinc.org|2160-0", "value": 4, "unit": "mg/dL"},
    {"time": "2025-03-01", "code": "LOCAL//7"},
]
DATED_RESOURCES = [
    records.person(birthDate="1951-07-02"),
    records.measured(records.coded("2160-0", "http://loinc.org"), 19, "mg/L", "2025-02-11"),
]
REQUESTS = [
    ("/predict", EVENT | {"patient_id": "A", "encounter_id": "1", "as_of": "2025-01-01"}),
    ("/predict", CLASSES | {"patient_id": "B", "effects": True}),
    ("/predict", EVENT | {"symptoms": ["Sleeplessness", "cugh"], "effects": True}),
    ("/predict", EVENT | {"values": {"age": 200, "sodium": "131,5 mmol/L", "rash": "yes"}}),
    ("/predict", EVENT | {"values": {"age": "old"}}),
    ("/predict/batch", {"patients": [EVENT | {"patient_id": "C"}, {"model": "gone"}, CLASSES]}),
    ("/fhir/Patient/$predict?model=binary", records.bundle(*RESOURCES)),
    ("/predict", CLASSES | {"absent": [], "questions": 2, "skip": ["aches"], "origin": "page"}),
    ("/predict", EVENT | {"questions": 3, "origin": "replay"}),
    ("/predict", {"model": "dated", "as_of": "2025-06-01", "events": EVENTS, "effects": True}),
    ("/predict", {"model": "studied", "as_of": "2025-06-01T10:00:00Z", "events": EVENTS}),
    ("/fhir/Patient/$predict?model=dated&as_of=2025-06-01", records.bundle(*DATED_RESOURCES)),
    ("/cds-services/binary", records.patient_view(*RESOURCES)),
]
# Of a prediction that was made on 2023-01-01, with a horizon of 730 days.
OUTCOMES = {
    "event": {"outcome": True, "observed_at": "2023-06-01T12:30:00Z"},
    "undated": {"outcome": True},
    "late": {"outcome": True, "observed_at": "2025-06-01"},
    "free": {"outcome": False, "observed_at": "2025-06-01"},
    "censored": {"outcome": False, "observed_at": "2023-09-01"},
    "competing": {"outcome": False, "competing": True, "observed_at": "2023-09-01"},
    "earlier": {"outcome": True, "observed_at": "2022-01-01"},
    "withdrawn": {"outcome": True},
}
READS = (
    *("/models", "/models/binary", "/models/classes/vocabulary", "/models/binary/vocabulary"),
    *("/models/binary/monitoring", "/cds-services", "/fhir/metadata", "/health/ready"),
    *("/models/followed", "/models/followed/monitoring", "/models/dated"),
    *("/models/dated/vocabulary", "/models/ward", WORKLIST),
)


def flags(help_text):
    return sorted(set(re.findall(r"--[a-z][a-z-]+", help_text)))


def pin(commit, work):
    out, release = HERE / commit, {"PYTHONPATH": str(source_at(commit, work)), "COLUMNS": "200"}

    def python(*arguments):
        command, environment = [sys.executable, *arguments], os.environ | release
        return subprocess.check_output(command, cwd=work, env=environment, text=True)

    out.mkdir()
    cohorts.write_csv(out / "binary.csv", cohorts.trial(200))
    cohorts.write_jsonl(out / "classes.jsonl", cohorts.diagnoses(90))
    cohorts.write_csv(out / "followed.csv", make_followed_cohort(300, 0))
    write_history(out, 120, 0)
    write_ward(out / "ward", 140, 0)
    configs = {"binary": CONFIG, "followed": FOLLOW_UP, "studied": STUDY, "ward": WARD}
    for name, config in configs.items():
        (out / f"{name}.toml").write_text(config, "utf-8")
    shutil.copytree(out, work, dirs_exist_ok=True)
    scores = {}
    for name, (files, options) in MODELS.items():
        python("-m", "training.fit", *files, *options, "--folds=2", "--steps=60", "--name", name)
        python("-m", "training.score", name, *files, "--out", "scores.csv")
        scores[name] = cohorts.read_csv(work / "scores.csv")[:10]
    python("-m", "service", "models", "silence", "ward")
    shutil.copytree(work / "models", out / "models", ignore=shutil.ignore_patterns(".*"))
    surface = {
        "python": json.loads(python("-c", PYTHON_NAMES)),
        "training": {c: flags(python("-m", f"training.{c}", "--help")) for c in TRAINING},
        "aminet": {c: flags(python("-m", "service", *c.split(), "--help")) for c in AMINET},
        "scores": scores,
        "estimator": json.loads(python("-c", (HERE / "estimator_calls.py").read_text())),
    }
    with Postgres.running() as postgres:
        urls = {"sqlite": f"sqlite:///{work}/aminet.db", "postgresql": postgres.new_database()}
        for dialect, url in urls.items():
            server = ServerProcess(work, environment=release, models_dir="models", database_url=url)
            try:
                used = use(server.wait())
                surface["openapi"] = server.get("/openapi.json").json()
                surface["metrics"] = re.findall(r"# TYPE (aminet_\w+)", server.get("/metrics").text)
            finally:
                server.close()
            (out / f"{dialect}.sql").write_text(dump(url))
            write_json(out / f"{dialect}.json", used | {"rows": row_counts(url)})
    write_json(out / "surface.json", surface)


def use(server):
    """Fill every table, and keep the answers."""
    revoked = server.key("left", "predict")
    server.command("keys", "revoke", "left")
    key = server.key("ward", "predict", "read", "outcomes", "worklist")
    server.client.headers.update(key)
    exchanges = []
    for number, (route, body) in enumerate(REQUESTS):
        response = server.post(route, json=body, headers={"Idempotency-Key": str(number)})
        exchanges.append([route, body, response.status_code, response.json()])
    event, classes = (answer["id"] for *_, answer in exchanges[:2])
    for made, outcome in ((event, False), (event, True), (classes, "migraine")):
        server.client.put(f"/predictions/{made}/outcome", json={"outcome": outcome})
    for patient, report in OUTCOMES.items():
        who = {"model": "followed", "patient_id": patient, "encounter_id": "1"}
        made = server.predict(**who, as_of="2023-01-01").json()["id"]
        server.client.put(f"/predictions/{made}/outcome", json=report).raise_for_status()
    server.client.delete(f"/predictions/{made}/outcome").raise_for_status()
    dated = next(answer["id"] for _, body, _, answer in exchanges if "events" in body)
    server.client.put(f"/predictions/{dated}/outcome", json={"outcome": True}).raise_for_status()
    exports = {}
    for name in ("followed", "dated"):
        server.command("export", name, "--out", f"{name}.jsonl")
        lines = (server.folder / f"{name}.jsonl").read_text().splitlines()
        exports[name] = list(map(json.loads, lines))
    card = exchanges[-1][-1]["cards"][0]["uuid"]
    reaction = {"card": card, "outcome": "accepted", "outcomeTimestamp": "2026-03-01T09:30:00Z"}
    server.post("/cds-services/binary/feedback", json={"feedback": [reaction]}).raise_for_status()
    return {
        "erased": use_ward(server, key),
        "key": key,
        "revoked": revoked,
        "exchanges": exchanges,
        "exports": exports,
        "reads": {route: server.get(route).raise_for_status().json() for route in READS},
        "log": server.get("/predictions?limit=500").json()["predictions"],
        "audit": server.command("audit").splitlines(),
    }


def run_ward(server, key, export="ward", *flags):
    arguments = (
        "ward",
        export,
        "--url",
        server.url,
        "--since",
        RUN_SINCE,
        "--as-of",
        RUN_AS_OF,
        *flags,
    )
    secret = {"AMINET_API_KEY": key["Authorization"].removeprefix("Bearer ")}
    run = run_process if "PYTHONPATH" in server.environment else run_module
    done = run("training.run", arguments, server.folder, server.environment | secret)
    assert done.returncode == 0, done.stderr


def use_ward(server, key):
    """Run the silent model, review one patient, and erase another, whose id is returned."""
    run_ward(server, key)
    first, *_, last = server.get(WORKLIST).raise_for_status().json()["patients"]
    review = {"status": "acted", "note": "Cultures sent."}
    server.client.put(f"/predictions/{first['id']}/review", json=review).raise_for_status()
    server.command("erase", last["patient_id"])
    return last["patient_id"]


def dump(url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return "\n".join(connection.iterdump()) + "\n"
    text = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    return re.sub(r"(?m)^(--.*|\\.*)?\n", "", text)


def row_counts(url):
    tables = re.findall(r"CREATE TABLE (?:public\.)?(\w+)", dump(url))
    return {table: query(url, f"SELECT count(*) FROM {table}")[0][0] for table in tables}


def write_json(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pin(sys.argv[1], Path(folder))
