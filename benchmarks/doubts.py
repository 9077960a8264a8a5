"""What `/predict` refuses: real patients as they are, misspelt, in the wrong unit, and very ill.

Examples:
  python -m benchmarks.doubts DATA/clinical
  python -m benchmarks.doubts DATA/clinical --tune
"""

import argparse
import random
import string
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import Statement
from aminet.model.scorer import ONNX_FILE, REPORT_FILE, Model
from aminet.model.store import ModelStore
from benchmarks.cohorts import Study, studies
from benchmarks.load import service
from benchmarks.measure import print_table
from training.cohort.cohort import Cohort
from training.cohort.folds import stratified_folds
from training.options import FitOptions
from training.pipeline.learn import learn
from training.pipeline.versions import new_manifest
from training.runtime.progress import Progress

MOST_PATIENTS, BATCH = 4000, 200
ICU_UNITS = {"Temp": "°C", "Height": "cm", "SaO2": "%", "HCT": "%", "Na": "mmol/L"}
ICU_UNITS |= {"Weight": "kg", "Glucose": "mg/dL", "HR": "/min", "Age": "years"}
WRONG_UNITS: dict[str, tuple[str, Callable[[float], float]]] = {
    "Temperatures in °F": ("Temp", lambda value: value * 1.8 + 32),
    "Heights in metres": ("Height", lambda value: value / 100),
    "Saturations as fractions": ("SaO2", lambda value: value / 100),
    "Haematocrits as fractions": ("HCT", lambda value: value / 100),
}
EXTREMES = {"SaO2": 60, "Na": 105, "Weight": 190, "Glucose": 20, "Temp": 43, "HR": 250}

Patient = Sequence[Statement]
Answer = dict[str, Any]
Ask = Callable[[Sequence[Patient]], list[Answer]]


def split(study: Study, cohort: Cohort, seed: int) -> tuple[Array, Array]:
    """The training rows and the test rows. With another seed than 0, no stated test row is used."""
    stated = study.test_rows(cohort)
    if stated is not None and not seed:
        return ~stated, stated
    fold = stratified_folds(cohort.y, cohort.groups, 5, seed)[0]
    usable = np.ones(len(cohort), bool) if stated is None else ~stated
    return fold.train & usable, fold.test & usable


def trained(store: ModelStore, name: str, cohort: Cohort) -> Model:
    if name not in store.names():
        scoring, onnx, _ = learn(cohort, FitOptions(), progress=Progress())
        manifest = new_manifest(scoring, onnx, cohort, name=name)
        store.publish(manifest, {ONNX_FILE: onnx, REPORT_FILE: b""})
    return store.load(name)


def asking(client: httpx.Client, model: str, **more: str) -> Ask:
    def request(patient: Patient) -> dict[str, Any]:
        return {
            "model": model,
            "symptoms": [name for name, state, _ in patient if state == "present"],
            "absent": [name for name, state, _ in patient if state == "absent"],
            "values": {name: cell for name, state, cell in patient if state == "value"},
            **more,
        }

    def ask(patients: Sequence[Patient]) -> list[Answer]:
        batches = (patients[at : at + BATCH] for at in range(0, len(patients), BATCH))
        bodies = ({"patients": list(map(request, each))} for each in batches)
        sent = (client.post("/predict/batch", json=body).raise_for_status() for body in bodies)
        return [answer for each in sent for answer in each.json()["results"]]

    return ask


def mistyped(name: str, keys: int, chance: random.Random) -> str:
    """Each wrong key drops a character, adds or changes a letter, or swaps two characters."""
    for _ in range(keys):
        at, letter = chance.randrange(len(name)), chance.choice(string.ascii_lowercase)
        before, own, after = name[:at], name[at], name[at + 1 :]
        slips = (after, letter + own + after, letter + after, after[:1] + own + after[1:])
        name = before + chance.choice(slips) or letter
    return name


def misspelt(model: Model, patient: Patient, chance: random.Random) -> Patient | None:
    """With one of the symptoms that they have under a name that the model lacks."""
    readings = enumerate(map(model.encoder.read, patient))
    places = [at for at, r in readings if r and r.instance and r.instance.state == "present"]
    if not places:
        return None
    name, state, value = patient[at := chance.choice(places)]
    taken = {each[0] for each in patient}
    while (typed := mistyped(name, chance.choice((1, 2)), chance)) in taken or model.knows(typed):
        pass
    return [*patient[:at], (typed, state, value), *patient[at + 1 :]]


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.2%})" if total else "-"


def spelling_row(
    name: str, model: Model, patients: Sequence[Patient], client: httpx.Client
) -> list[str]:
    ask, chance = asking(client, name), random.Random(0)
    answers = ask(patients)
    codes = Counter(answer.get("code") for answer in answers)
    pairs = [
        (typed, answer)
        for patient, answer in zip(patients, answers, strict=True)
        if "id" in answer and (typed := misspelt(model, patient, chance))
    ]

    def wrong(given: list[Answer]) -> int:
        return sum(
            "id" in new and (new["flagged"], new["target"]) != (old["flagged"], old["target"])
            for new, (_, old) in zip(given, pairs, strict=True)
        )

    typed_patients = [typed for typed, _ in pairs]
    checked, ignored = ask(typed_patients), asking(client, name, unknown="ignore")(typed_patients)
    return [
        name,
        f"{len(patients):,}",
        _share(codes["doubtful_findings"] + codes["implausible_value"], len(patients)),
        _share(codes["no_known_findings"], len(patients)),
        f"{len(pairs):,}",
        _share(sum("id" not in each for each in checked), len(pairs)),
        _share(wrong(checked), len(pairs)),
        _share(wrong(ignored), len(pairs)),
    ]


def changed(patient: Patient, test: str, change: Callable[[float], float]) -> Patient:
    return [
        (name, state, f"{change(float(cell)):.4g}" if name.split(",")[0] == test else cell)
        for name, state, cell in patient
    ]


def unit_rows(patients: Sequence[Patient], ask: Ask) -> Iterator[list[object]]:
    for title, (test, change) in WRONG_UNITS.items():
        own = [new for each in patients if (new := changed(each, test, change)) != list(each)]
        codes = Counter(answer.get("code", "scored") for answer in ask(own))
        yield [title, len(own), codes["implausible_value"], codes["scored"]]


def extreme_rows(patients: Sequence[Patient], ask: Ask) -> Iterator[list[object]]:
    flagged = [
        p for p, answer in zip(patients, ask(patients), strict=True) if answer.get("flagged")
    ]
    for test, value in EXTREMES.items():
        own = [each for each in flagged if any(name.split(",")[0] == test for name, _, _ in each)]
        answers = ask([changed(each, test, lambda _, to=value: to) for each in own])  # type: ignore[misc]
        scored = [answer for answer in answers if "id" in answer]
        yield [f"{test} of {value}", len(own), len(scored), sum(each["flagged"] for each in scored)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    parser.add_argument("--tune", action="store_true", help="On other patients than the test's.")
    parser.add_argument("--models", type=Path, help="Keeps the trained models between runs.")
    arguments = parser.parse_args()
    every = studies(arguments.data)
    icu = every["icu"]
    every["icu"] = replace(icu, options=icu.options.model_copy(update={"units": ICU_UNITS}))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        store, tested = ModelStore(arguments.models or folder / "models"), {}
        for name, study in every.items():
            train, test = split(study, cohort := study.read(), 10 * arguments.tune)
            rows = np.flatnonzero(test)[:MOST_PATIENTS].tolist()
            model = trained(store, name, cohort[train])
            tested[name] = model, [cohort.table.statements_of(row) for row in rows]
        with service(folder, f"sqlite:///{folder}/log.db", models=store.root) as running:
            headers = {"Authorization": running.authorization}
            client = httpx.Client(
                base_url=running.url, headers=headers, timeout=60, trust_env=False
            )
            print_table(
                (
                    *("Cohort", "Patients", "Refused as doubtful or implausible", "Nothing known"),
                    *("Misspelt", "Refused", "Another flag or class", 'With `"unknown": "ignore"`'),
                ),
                (spelling_row(name, *each, client) for name, each in tested.items()),
            )
            patients, ask = tested["icu"][1], asking(client, "icu")
            print_table(("Sent", "Patients", "Refused", "Scored"), unit_rows(patients, ask))
            header = ("Flagged patients, given", "Patients", "Scored", "Still flagged")
            print_table(header, extreme_rows(patients, ask))


if __name__ == "__main__":
    main()
