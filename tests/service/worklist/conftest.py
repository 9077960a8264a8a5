import shutil
from datetime import UTC, datetime, timedelta

import pytest

from aminet.model.store import bundled

MODEL = "ward-deterioration"  # Hourly, within 12 hours and the stay, with a snooze of 8.
MIDNIGHT = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=5)


def at(hours):
    return (MIDNIGHT + timedelta(hours=hours)).isoformat().replace("+00:00", "Z")


def asked(patient, hours, rate=16, **fields):
    whose = {"model": MODEL, "patient_id": patient, "encounter_id": "stay", "origin": "run"}
    values = {"Respiratory rate, last": rate, "Respiratory rate, change": rate - 16, "age": 70}
    return whose | {"as_of": at(hours), "values": values} | fields


def stay(patient, *, is_open=True, ended=None, encounter="stay"):
    ended_at = None if ended is None else at(ended)
    return {"patient_id": patient, "encounter_id": encounter, "open": is_open, "ended_at": ended_at}


class Ward:
    def __init__(self, server):
        self.server = server

    def send(self, *patients, headers=None):
        sent = self.server.post("/predict/batch", json={"patients": patients}, headers=headers)
        return sent.raise_for_status().json()["results"]

    def end_cycle(self, hours, *stays, **fields):
        body = {"as_of": at(hours), "stays": stays} | fields
        self.server.post(f"/models/{MODEL}/runs", json=body).raise_for_status()

    def report(self, *outcomes):
        sent = self.server.post(f"/models/{MODEL}/runs/outcomes", json={"outcomes": outcomes})
        return sent.raise_for_status().json()

    def review(self, id, headers=None, **body):
        return self.server.client.put(f"/predictions/{id}/review", json=body, headers=headers)

    def worklist(self, hours=None, **query):
        query |= {} if hours is None else {"as_of": at(hours)}
        return self.server.get(f"/models/{MODEL}/worklist", params=query).raise_for_status().json()

    def listed(self, hours=None):
        return {each["patient_id"]: each for each in self.worklist(hours)["patients"]}


@pytest.fixture
def models(tmp_path):
    return shutil.copytree(bundled("models") / MODEL, tmp_path / "models" / MODEL).parent


@pytest.fixture
def ward(serve):
    return Ward(serve(default_model=None))


@pytest.fixture
def each_ward(serve, database_url):
    """On SQLite and on PostgreSQL."""
    return Ward(serve(default_model=None, database_url=database_url))
