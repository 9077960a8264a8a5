"""Whether a model trained on OMOP gives a patient the same risk when they come as FHIR.

Example:
  python -m benchmarks.omop_as_fhir DATA/history/omop_gibleed.zip
"""

import argparse
import csv
import io
import random
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import httpx

from aminet.codes import SYSTEMS
from benchmarks.load import service
from benchmarks.measure import cost_of, print_table
from benchmarks.parity import TOLERANCE, Json

MODEL = "osteoporosis"
# From a year after the first celecoxib or diclofenac. By then stays, drugs in NDC and bleeds in
# ICD-10-CM are all findings, which they would not be in the data's own study of bleeds.
STUDY = """horizon_days = 10950
index = {codes = ["omop|1118084", "omop|1124300"], after_hours = 8760}
outcome = {codes = ["omop|80502"]}
"""
SMALL = ("--folds", 0, "--steps", 200)
INPATIENT = {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "IMP"}
# By table: how its concept's column and its date's begin, and its kind of resource.
TABLES = {
    "CONDITION_OCCURRENCE": ("CONDITION", "CONDITION_START", "Condition"),
    "DRUG_EXPOSURE": ("DRUG", "DRUG_EXPOSURE_START", "MedicationRequest"),
    "PROCEDURE_OCCURRENCE": ("PROCEDURE", "PROCEDURE", "Procedure"),
    "MEASUREMENT": ("MEASUREMENT", "MEASUREMENT", "Observation"),
    "OBSERVATION": ("OBSERVATION", "OBSERVATION", "Observation"),
}
# By kind of resource: the elements of its code and its date, and the rest. The tests in this data
# have no results, so an Observation says only that there was one.
ELEMENTS: dict[str, tuple[str, str, Json]] = {
    "Condition": ("code", "recordedDate", {}),
    "MedicationRequest": ("medicationCodeableConcept", "authoredOn", {"status": "active"}),
    "Immunization": ("vaccineCode", "occurrenceDateTime", {"status": "completed"}),
    "Procedure": ("code", "performedDateTime", {"status": "completed"}),
    "Observation": ("code", "effectiveDateTime", {"status": "final", "valueBoolean": True}),
}


def _rows(path: Path, table: str) -> Iterator[dict[str, str]]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{table}.csv") as file:
        yield from csv.DictReader(io.TextIOWrapper(file, "utf-8"))


def _records(path: Path) -> dict[str, list[Json]]:
    """By patient. Each resource has only its row's source code, or the standard code where CONCEPT
    lacks that. None of this goes through aminet's reader of OMOP."""
    concepts = {row["CONCEPT_ID"]: row for row in _rows(path, "CONCEPT")}
    records: defaultdict[str, list[Json]] = defaultdict(list)

    def add(row: dict[str, str], kind: str, elements: Json) -> None:
        about = {"reference": f"Patient/{row['PERSON_ID']}"}
        subject = {"patient" if kind == "Immunization" else "subject": about}
        records[row["PERSON_ID"]].append({"resourceType": kind} | subject | elements)

    for row in _rows(path, "PERSON"):
        gender = {"8507": "male", "8532": "female"}[row["GENDER_CONCEPT_ID"]]
        person = {"id": row["PERSON_ID"], "gender": gender, "birthDate": row["BIRTH_DATETIME"]}
        records[row["PERSON_ID"]].append({"resourceType": "Patient"} | person)
    for row in _rows(path, "VISIT_OCCURRENCE"):  # All are stays.
        period = {"start": row["VISIT_START_DATE"], "end": row["VISIT_END_DATE"]}
        add(row, "Encounter", {"status": "finished", "class": INPATIENT, "period": period})
    for table, (prefix, date, usual) in TABLES.items():
        for row in _rows(path, table):
            standard = concepts[row[f"{prefix}_CONCEPT_ID"]]
            sent = concepts.get(row[f"{prefix}_SOURCE_CONCEPT_ID"], standard)
            vocabulary, code = sent["VOCABULARY_ID"], sent["CONCEPT_CODE"]
            kind = "Immunization" if vocabulary == "CVX" else usual
            what, when, rest = ELEMENTS[kind]
            coding = {"system": SYSTEMS[vocabulary], "code": code}
            add(row, kind, {what: {"coding": [coding]}, when: row[f"{date}_DATE"]} | rest)
    return records


def _predictions(path: Path, patients: int) -> list[tuple[str, str]]:
    """A sample of the patients, each at the end of their record."""
    known = {row["PERSON_ID"] for row in _rows(path, "PERSON")}
    periods = _rows(path, "OBSERVATION_PERIOD")
    ends = {row["PERSON_ID"]: row["OBSERVATION_PERIOD_END_DATE"] for row in periods}
    sample = random.Random(0).sample(sorted(known), min(patients, len(known)))
    return [(patient, ends[patient]) for patient in sample]


def _by_omop(path: Path, rows: list[tuple[str, str]], folder: Path) -> list[float]:
    config, at, out = folder / "study.toml", folder / "at.csv", folder / "scores.csv"
    config.write_text(STUDY)
    at.write_text("subject_id,prediction_time\n" + "".join(f"{p},{t}\n" for p, t in rows))
    models = "--models-dir", folder / "models"
    cost_of("training.fit", path, "--config", config, "--name", MODEL, *SMALL, *models)
    cost_of("training.score", MODEL, path, "--at", at, "--out", out, *models)
    with out.open(encoding="utf-8-sig") as file:
        return [float(row["probability"]) for row in csv.DictReader(file)]


def _by_fhir(client: httpx.Client, resources: list[Json], as_of: str) -> float:
    bundle = {"resourceType": "Bundle", "entry": [{"resource": each} for each in resources]}
    query = {"model": MODEL, "as_of": as_of}
    answer = client.post("/fhir/Patient/$predict", params=query, json=bundle)
    return float(answer.raise_for_status().json()["prediction"][0]["probabilityDecimal"])


def _standard(resources: list[Json]) -> list[Json]:
    """The control: without what is coded in NDC or ICD-10-CM."""
    sources = SYSTEMS["NDC"], SYSTEMS["ICD10CM"]
    return [each for each in resources if not any(system in str(each) for system in sources)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="Eunomia's GiBleed, as a zip.")
    parser.add_argument("--patients", type=int, default=200)
    arguments = parser.parse_args()
    records, rows = _records(arguments.data), _predictions(arguments.data, arguments.patients)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        risks = _by_omop(arguments.data, rows, folder)
        with (
            service(folder, f"sqlite:///{folder}/aminet.db", models=folder / "models") as running,
            httpx.Client(base_url=running.url, trust_env=False, timeout=60) as client,
        ):
            client.headers["Authorization"] = running.authorization
            served = [_by_fhir(client, records[patient], as_of) for patient, as_of in rows]
            partly = [_by_fhir(client, _standard(records[p]), as_of) for p, as_of in rows]
    moved = sum(abs(one - other) > TOLERANCE for one, other in zip(risks, partly, strict=True))
    gaps = [abs(one - other) for one, other in zip(risks, served, strict=True)]
    same, span = sum(gap <= TOLERANCE for gap in gaps), f"{min(risks):.3f} to {max(risks):.3f}"
    print_table(
        ("Patients", "Risks", "The same from FHIR", "Largest gap", "Differ without source codes"),
        [(len(gaps), span, same, f"{max(gaps):.1g}", moved)],
    )
    sys.exit(same < len(gaps))


if __name__ == "__main__":
    main()
