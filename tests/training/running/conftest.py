"""A made-up ward of about 35 patients, one of them very ill, and a service to run it against."""

import json
import shutil
import threading
from datetime import datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from aminet.model.store import bundled
from tests.support.commands import run_module
from training.sources.synthetic import make_ward

MODEL, ILL = "ward-deterioration", "ILL-1"
NOW = datetime(2025, 4, 1, 8)
SIGNS = ["Heart rate", "Respiratory rate", "Systolic pressure", "Oxygen saturation", "Temperature"]
WELL_SIGNS, BAD_SIGNS = (72, 15, 128, 98, 36.7), (128, 29, 88, 89, 38.6)
PATIENT, TIME = pl.col("patient"), pl.col("time")


def at(hours):
    return (NOW + timedelta(hours=hours)).isoformat()


@cache
def records():
    signs, stays = (pl.DataFrame(rows) for rows in make_ward(2000, 1))
    stays = stays.filter(pl.col("left") > at(-16 * 24), pl.col("admitted") < at(48))
    return signs.join(stays, "patient", "semi").filter(pl.lit(at(-20 * 24)) < TIME), stays


class Hospital:
    """Change `signs` and `stays`, whose cells are text, and then `run`."""

    def __init__(self, server):
        self.server, (self.signs, self.stays) = server, records()
        self.admit(ILL, -30.5)
        for hours in range(-30, -5, 4):
            self.chart(ILL, hours, WELL_SIGNS)
        self.chart(ILL, -4, BAD_SIGNS)
        self.chart(ILL, -1, BAD_SIGNS)

    def admit(self, patient, hours, **cells):
        row = {"patient": patient, "age": "80", "sex": "male", "admitted": at(hours)}
        row |= {"name": f"Zoë O'{patient}", "ward": "North", "bed": "99"} | cells
        self.stays = pl.concat([self.stays, pl.DataFrame([row])], how="diagonal")

    def chart(self, patient, hours, values):
        row = {"patient": patient, "time": at(hours)} | dict(
            zip(SIGNS, map(str, values), strict=True)
        )
        self.signs = pl.concat([self.signs, pl.DataFrame([row])], how="diagonal")

    def change(self, patient, **cells):
        changes = {
            k: pl.when(patient == PATIENT).then(pl.lit(v)).otherwise(k) for k, v in cells.items()
        }
        self.stays = self.stays.with_columns(**changes)

    def freeze_stays(self, hours):
        ends = pl.col("left", "deteriorated")
        stays = self.stays.filter(pl.col("admitted") <= at(hours))
        self.stays = stays.with_columns(pl.when(ends <= at(hours)).then(ends))

    def arguments(self, hours, *flags):
        export = self.server.folder / "export"
        export.mkdir(exist_ok=True)
        self.signs.write_csv(export / "flowsheet.csv")
        self.stays.write_csv(export / "stays.csv")
        own = ["--url", self.server.url, "--models-dir", "models", "--as-of", at(hours)]
        return [MODEL, "export", *own, *flags]

    def run(self, hours, *flags, code=0, environment=None):
        """The worklist after it, with what it printed as `said`."""
        arguments = self.arguments(hours, *flags)
        done = run_module("training.run", arguments, self.server.folder, environment)
        said = done.stdout + done.stderr
        assert (done.returncode, ILL in said, "Example-" in said) == (code, False, False), said
        return self.worklist(hours) | {"said": said}

    def worklist(self, hours, **query):
        path, query = f"/models/{MODEL}/worklist", query | {"as_of": at(hours)}
        found = self.server.get(path, params=query).raise_for_status().json()
        for name in ("patients", "unscored", "left"):
            found[name] = {row["patient_id"]: row for row in found[name]}
        return found

    def review(self, row, status="dismissed", **note):
        path = f"/predictions/{row['id']}/review"
        return self.server.client.put(path, json={"status": status} | note).raise_for_status()

    def checks(self):
        report = self.server.get(f"/models/{MODEL}/monitoring").json()
        return {alarm["check"] for alarm in report["traffic"]["alarms"]}


@pytest.fixture
def models(tmp_path):
    return shutil.copytree(bundled("models") / MODEL, tmp_path / "models" / MODEL).parent


@pytest.fixture
def hospital(serve):
    return Hospital(serve(default_model=None))


@pytest.fixture
def receiver():
    """Takes Apprise's JSON on loopback. It answers with `status`, once it is `answering`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.called.set()
            is_dropped = not server.answering.is_set()
            server.answering.wait()
            if server.status == 200 and not is_dropped:
                server.messages.append(message["title"] + message["message"])
            if not is_dropped:
                self.send_response(server.status)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.status = [], 200
        server.answering, server.called = threading.Event(), threading.Event()
        server.answering.set()
        server.url = f"json://127.0.0.1:{server.server_port}/SECRET"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.answering.set()
        server.shutdown()
