"""Whether each Synthea patient gets one risk from files, `events`, `$predict` and CDS Hooks.

Example:
  python -m benchmarks.parity DATA/history/fhir_bulk_synthea.zip
"""

import argparse
import csv
import json
import math
import re
import sys
import tempfile
import zipfile
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import httpx

from aminet.fhir.bundles import item_of
from aminet.fhir.codes import LeftOutError
from aminet.fhir.facts import as_event, code_of, facts_in, personal_events
from aminet.fhir.identity import Record
from aminet.findings.vocabulary import FhirPolicy
from aminet.time import ALWAYS, UTC_CLOCK
from benchmarks.load import service
from benchmarks.measure import cost_of, print_table
from service.api.cds import EXAMPLE

MODEL = "synthea-mortality"
YEARS_AGO = (0, 12)  # Multiples of four, so that a record can be moved without losing a leap day.
TOLERANCE = 1e-6  # The network sums in 32 bits, in an order that depends on the batch.
Json = dict[str, Any]


def _records(path: Path) -> dict[str, list[Json]]:
    """By patient, with the Patient first."""
    records: defaultdict[str, list[Json]] = defaultdict(list)
    with zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist(), key=lambda name: name != "Patient.ndjson"):
            for each in map(json.loads, archive.read(name).splitlines()):
                about = each["subject"]["reference"] if "subject" in each else each["id"]
                records[about.removeprefix("Patient/")].append(each)
    return records


def _bundle(resources: list[Json]) -> Json:
    return {"resourceType": "Bundle", "entry": [{"resource": each} for each in resources]}


def _by_files(path: Path, rows: list[tuple[str, datetime]], folder: Path) -> list[float]:
    at, out = folder / "at.csv", folder / "scores.csv"
    at.write_text("subject_id,prediction_time\n" + "".join(f"{p},{t}\n" for p, t in rows))
    cost_of("training.score", MODEL, path, "--at", at, "--out", out)
    with out.open(encoding="utf-8-sig") as file:
        return [float(row["probability"] or "nan") for row in csv.DictReader(file)]


def _by_events(client: httpx.Client, resources: list[Json], as_of: datetime) -> float:
    """All of them, later ones too."""
    record = Record([item_of(each, "resource") for each in resources])
    assert record.person is not None
    events = list(personal_events(record.person))
    for item in record.items[1:]:
        for fact in facts_in(item, record, FhirPolicy(), UTC_CLOCK):
            with suppress(LeftOutError):
                events.append(as_event(fact, code_of(fact, lambda _: False)[0])[0])
    sent = [
        each._asdict() | {"time": None if each.time == ALWAYS else str(each.time)}
        for each in events
        if each.code
    ]
    answer = client.post("/predict", json={"model": MODEL, "as_of": str(as_of), "events": sent})
    return float(answer.raise_for_status().json()["probability"])


def _by_fhir(client: httpx.Client, resources: list[Json], as_of: datetime) -> float:
    query = {"model": MODEL, "as_of": as_of.isoformat()}
    answer = client.post("/fhir/Patient/$predict", params=query, json=_bundle(resources))
    return float(answer.raise_for_status().json()["prediction"][0]["probabilityDecimal"])


def _searched(query: str, resources: list[Json]) -> Json:
    """As a server would answer: by kind and by code."""
    kind, _, search = query.partition("?")
    found = [each for each in resources if each["resourceType"] == kind]
    for name, (wanted,) in parse_qs(search).items():
        if name in ("code", "component-code"):
            codes = {each.rpartition("|")[2] for each in wanted.split(",")}
            found = [each for each in found if codes & _codes(each, name)]
    return _bundle(found) | {"type": "searchset"}


def _codes(resource: Json, parameter: str) -> set[str]:
    parts = [resource] if parameter == "code" else resource.get("component", [])
    return {coding["code"] for each in parts for coding in each["code"]["coding"]}


def _by_cds(client: httpx.Client, queries: Json, resources: list[Json], years: int) -> float:
    """A hook is always as of now, so the record is moved forward. The dead get no card, so a
    death is taken out."""
    moved = re.sub(
        r'(?<=")\d{4}(?=-\d\d-\d\d["T])', lambda y: str(int(y[0]) + years), json.dumps(resources)
    )
    patient, *rest = json.loads(moved)
    patient.pop("deceasedDateTime", None)
    prefetch = {key: _searched(query, rest) for key, query in queries.items()}
    call = {"context": {"patientId": patient["id"]}, "prefetch": prefetch | {"Patient": patient}}
    answer = client.post(f"/cds-services/{MODEL}", json=EXAMPLE | call).raise_for_status()
    logged = client.get(f"/predictions/{answer.json()['cards'][0]['uuid']}").json()
    return float(logged["probability"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The bulk export.")
    path, now = parser.parse_args().data, datetime.now(UTC)
    records = _records(path)
    times = [now.replace(year=now.year - years) for years in YEARS_AGO]
    rows = [(p, t) for t in times for p, own in records.items() if own[0]["birthDate"] < f"{t:%F}"]
    gaps: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        risks = _by_files(path, rows, Path(scratch))
        with (
            service(Path(scratch), f"sqlite:///{scratch}/aminet.db") as running,
            httpx.Client(base_url=running.url, trust_env=False, timeout=60) as client,
        ):
            client.headers["Authorization"] = running.authorization
            services = client.get("/cds-services").json()["services"]
            queries = next(each["prefetch"] for each in services if each["id"] == MODEL)
            for (patient, as_of), risk in zip(rows, risks, strict=True):
                if math.isnan(risk):  # `score` gives the dead no risk.
                    continue
                own = records[patient]
                for way, other in (
                    ("`events`", _by_events(client, own, as_of)),
                    ("`$predict`", _by_fhir(client, own, as_of)),
                    ("CDS Hooks", _by_cds(client, queries, own, now.year - as_of.year)),
                ):
                    gaps[f"{as_of:%F}", way].append(abs(other - risk))
    table = (
        (*key, len(own), sum(gap <= TOLERANCE for gap in own), f"{max(own):.1g}")
        for key, own in gaps.items()
    )
    print_table(("As of", "Way in", "Patients", "Same risk as from files", "Largest gap"), table)
    sys.exit(max(map(max, gaps.values())) > TOLERANCE)


if __name__ == "__main__":
    main()
