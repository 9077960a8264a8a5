"""HL7 v2 messages, a listener to send them to, and the events that they leave."""

import itertools
import os
import socket
import subprocess
import sys
from contextlib import suppress
from datetime import datetime, timedelta

import polars as pl
from hl7.client import MLLPClient

from aminet.time import ALWAYS, HOUR, NEVER, wall_of
from service.db import feed
from service.db.engine import migrated, writing
from service.feed.reading import Reader
from tests.support.server import eventually, free_port
from training.address import Address
from training.options import CohortOptions
from training.sources.history import find_sources, scratch_folder
from training.sources.source import SCHEMA, Problems
from training.sources.times import TimeReader

ZERO = datetime(2025, 4, 1, 8)
ALIASES = '[aliases]\n"ADMISSION//I" = "ADMITTED"\n"DISCHARGE//*" = "LEFT"\n'
_CONTROL_IDS = itertools.count(10**6)


def stamp(hours):
    return "" if hours is None else f"{ZERO + timedelta(hours=hours):%Y%m%d%H%M%S}"


def segment(name, fields):
    return "|".join([name, *(str(fields.get(n, "")) for n in range(1, max(fields) + 1))])


def message(kind, hours, *segments, patient="A1", person=None):
    header = f"MSH|^~\\&|EHR|HERE|AMINET||{stamp(hours)}||{kind}|{next(_CONTROL_IDS)}|P|2.5.1"
    pid = segment("PID", {3: f"{patient}^^^HERE^MR"} | (person or {}))
    return "\r".join([header, pid, *segments]) + "\r"


def pv1(visit="V1", kind="I", place="", admitted=None, left=None, to=""):
    return segment(
        "PV1", {2: kind, 3: place, 19: visit, 36: to, 44: stamp(admitted), 45: stamp(left)}
    )


def adt(trigger, hours, patient="A1", person=None, **visit):
    return message(f"ADT^{trigger}", hours, pv1(**visit), patient=patient, person=person)


def merge(hours, old, new, trigger="A40"):
    return message(f"ADT^{trigger}", hours, f"MRG|{old}^^^HERE^MR", patient=new)


def obx(value, status="F", code="HR", kind="NM", unit="", taken=None):
    return segment("OBX", {2: kind, 3: code, 5: value, 6: unit, 11: status, 14: stamp(taken)})


def oru(hours, value, status="F", taken=0, order="O1", patient="A1", visit=(), **result):
    request = segment("OBR", {3: order, 7: stamp(taken)})
    return message("ORU^R01", hours, *visit, request, obx(value, status, **result), patient=patient)


def load(url, messages, is_live=False, **reading):
    """Their outcomes."""
    reader = Reader(**{"timezone": "UTC"} | reading)
    blocks = (each if isinstance(each, bytes) else each.encode() for each in messages)
    with migrated(url) as engine, writing(engine) as connection:
        return feed.store(connection, [reader.read(b)[0] for b in blocks], is_live=is_live)


def events_in(url, timezone=None):
    """As training reads them, with times in hours from `ZERO`."""
    options, problems = CohortOptions.of({"timezone": timezone}), Problems()
    with scratch_folder() as folder:
        (source,), _ = find_sources(
            [Address(url)], options, folder, problems, bool, TimeReader(timezone)
        )
        events = pl.concat([pl.DataFrame(schema=SCHEMA), *source.events()], how="diagonal_relaxed")
    times = pl.col("time", "known", "until")
    hours = pl.when(~times.is_in([ALWAYS, NEVER])).then((times - wall_of(ZERO)) / HOUR).name.keep()
    return events.with_columns(hours).sort("subject", "time", "known", "code")


class Line:
    """`aminet feed`, as a process."""

    def __init__(self, folder, database_url, *flags):
        self.port, self._log = free_port(), folder / "feed.log"
        self._command = [sys.executable, "-m", "service", "feed", "--port", str(self.port), *flags]
        self._environment = os.environ | {"AMINET_DATABASE_URL": database_url}
        self._environment["AMINET_DATABASE_TIMEOUT_SECONDS"] = "1"

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stderr=log)
        eventually(lambda: "feed_listening" in self.log or self.process.poll())
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def send(self, *messages):
        """Each one's MSA, as its fields. It ends early if the line closes."""
        answers = []
        with suppress(OSError), MLLPClient("127.0.0.1", self.port) as client:
            for each in messages:
                if not (answer := client.send_message(each)):
                    break
                answers.append(answer.decode().split("\r")[1].split("|"))
        return answers

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)
