"""A consultation on MDD and Muzhi: accuracy by questions asked, the differential, and the time.

Examples:
  python -m benchmarks.consultation DATA/clinical
  python -m benchmarks.consultation DATA/clinical --tune
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np

from aminet.findings.prediction import Prediction
from aminet.model.scorer import ONNX_FILE, REPORT_FILE, Model
from aminet.model.store import ModelStore
from benchmarks.cohorts import studies
from benchmarks.load import service
from benchmarks.measure import print_table
from service import RefusalError
from training.cohort.cohort import Cohort, read_cohort
from training.cohort.folds import held_out_folds
from training.options import FitOptions
from training.pipeline.learn import learn
from training.pipeline.versions import new_manifest
from training.runtime.progress import Progress

COHORTS = ("mdd", "muzhi")
FOLDS, TIMES = 3, 1000
SHOWN = (0, 3, 6, 8, 10)
FIELDS = ("symptoms", "absent")
# What a user does about a finding that the patient's record does not have.
WAYS = {'"no"': "absent", "skip": "skip"}
SUGGESTED = "The first of `questions`"
Record = dict[str, Any]
Visit = tuple[Model, Record, list[str]]  # With the names that the patient volunteers.
Answers = list[Prediction | None]
Row = list[str]
# The next question, given the answer so far and the findings not yet asked about.
Rule = Callable[[Prediction, list[str]], str]


def trained(store: ModelStore, name: str, cohort: Cohort) -> Model:
    if name not in store.names():
        scoring, onnx, *_ = learn(cohort, FitOptions(label="diagnosis"), progress=Progress())
        manifest = new_manifest(scoring, onnx, cohort, name=name)
        store.publish(manifest, {ONNX_FILE: onnx, REPORT_FILE: b""}, promote=True)
    return store.load(name)


def volunteered(record: Record, names: list[str]) -> Record:
    """The record with only these findings. Half of what MDD's patients volunteer is a denial."""
    return record | {field: [n for n in record[field] if n in names] for field in FIELDS}


def consult(model: Model, record: Record, opening: list[str], rule: Rule, lacking: str) -> Answers:
    """The answer after each number of questions. A refusal is None, and ends the consultation.

    `lacking` is the field that takes a finding which the record does not have.
    """
    said: Record = volunteered(record, opening) | {"skip": []}
    findings, answers = model.manifest.vocabulary.findings, Answers()
    unasked = [f.name for f in sorted(findings, key=lambda f: -sum(f.shares))]
    unasked = [name for name in unasked if name not in opening]
    for _ in range(SHOWN[-1] + 1):
        answers.append(answer := _answer(model, said))
        if not (answer and answer["questions"]):
            return answers + [answer] * (SHOWN[-1] + 1 - len(answers))
        name = rule(answer, unasked)
        unasked.remove(name)
        said[next((f for f in FIELDS if name in record[f]), lacking)].append(name)
    return answers


def _answer(model: Model, said: Record) -> Prediction | None:
    try:
        return model.predict(
            symptoms=said["symptoms"], absent=said["absent"], skip=said.get("skip", ()), questions=1
        )
    except RefusalError:
        return None


def _right(answers: Sequence[Prediction | None], records: Sequence[Record]) -> float:
    pairs = zip(answers, records, strict=True)
    return float(np.mean([bool(a) and a["target"] == r["diagnosis"] for a, r in pairs]))  # type: ignore[index]


def differentials(
    title: str, answers: Sequence[Prediction | None], records: Sequence[Record]
) -> Row:
    lists = [(answer and answer["differential"]) or [] for answer in answers]
    held = np.mean([r["diagnosis"] in names for r, names in zip(records, lists, strict=True)])
    size = np.mean([len(names) for names in lists if names])
    return [title, f"{_right(answers, records):.3f}", f"{held:.1%}", f"{size:.2f}"]


def consultations(name: str, visits: list[Visit]) -> tuple[list[Row], list[Row]]:
    """The accuracy by questions asked, and the differential."""
    random, records = np.random.default_rng(0), [record for _, record, _ in visits]
    rules: dict[str, Rule] = {
        SUGGESTED: lambda answer, _: (answer["questions"] or [])[0]["name"],
        "The most often recorded": lambda _, unasked: unasked[0],
        "At random": lambda _, unasked: unasked[random.integers(len(unasked))],
    }
    asked, whole = [], [_answer(model, record) for model, record, _ in visits]
    listed = [differentials(f"{name}, whole records", whole, records)]
    for (way, lacking), (title, rule) in product(WAYS.items(), rules.items()):
        steps = list(zip(*(consult(*visit, rule, lacking) for visit in visits), strict=True))
        right = [_right(answers, records) for answers in steps]
        asked.append(
            [name, way, title, *(f"{x:.3f}" for x in (*np.take(right, SHOWN), min(right)))]
        )
        if title == SUGGESTED:
            listed.append(differentials(f"{name}, ten questions, {way}", steps[-1], records))
    listed.append(differentials(f"{name}, what was volunteered", steps[0], records))
    for title, rule in list(rules.items())[:2]:
        steps = list(zip(*(consult(*v[:2], [], rule, "absent") for v in visits), strict=True))
        right = [_right(answers, records) for answers in steps]
        figures = (f"{x:.3f}" for x in (*np.take(right, SHOWN), min(right)))
        asked.append([f"{name}, from nothing", '"no"', title, *figures])
    return asked, listed


def times(store: ModelStore, name: str, records: list[Record]) -> list[str]:
    """One client's requests, with and without questions in turn."""
    seconds: dict[int, list[float]] = {0: [], 3: []}
    with (
        tempfile.TemporaryDirectory() as scratch,
        service(store.root.parent, f"sqlite:///{scratch}/aminet.db") as running,
        httpx.Client(base_url=running.url, trust_env=False) as client,
    ):
        client.headers["Authorization"] = running.authorization
        for record in (records * TIMES)[:TIMES]:
            patient = {"model": name, "symptoms": record["symptoms"], "absent": record["absent"]}
            for count, own in seconds.items():
                start = time.perf_counter()
                response = client.post("/predict", json=patient | {"questions": count})
                if response.is_success:
                    own.append(time.perf_counter() - start)
    plain, asking = map(median, seconds.values())
    return [name, f"{plain * 1000:.2f} ms", f"{asking * 1000:.2f} ms", f"{asking / plain:.2f}×"]


def _records(path: Path) -> list[Record]:
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def run(data: Path, store: ModelStore, names: list[str], *, tune: bool) -> None:
    asked, listed, timed = (list[list[str]]() for _ in range(3))
    random = np.random.default_rng(0)
    for name in names:
        study = studies(data)[name]
        cohort, records = read_cohort(study.files[:1], study.options), _records(study.files[0])
        if tune:
            lines, visits = cohort.table.records["line"].to_numpy(), list[Visit]()
            for fold in held_out_folds(cohort.y, cohort.groups, FOLDS, 0):
                model = trained(store, f"{name}-{fold.name}", cohort[fold.train])
                for record in (records[line - 1] for line in lines[fold.test]):
                    # The training files do not say what was volunteered, so three are drawn.
                    opening = random.permutation(record["symptoms"] + record["absent"])[:3]
                    visits.append((model, record, opening.tolist()))
        else:
            model, tests = trained(store, name, cohort), _records(study.files[1])
            openings = json.loads((data / f"{name}_test_volunteered.json").read_bytes())
            visits = [(model, *each) for each in zip(tests, openings, strict=True)]
            timed.append(times(store, name, tests))
        for rows, more in zip((asked, listed), consultations(name, visits), strict=True):
            rows += more
    print_table(["Cohort", "If lacking", "Question", *map(str, SHOWN), "Lowest"], asked)
    print_table(["Records", "Accuracy", "The differential holds it", "Mean size"], listed)
    if timed:
        print_table(["Model", "No questions", "Three", "Ratio"], timed)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    parser.add_argument("--cohorts", nargs="+", choices=COHORTS, default=COHORTS)
    parser.add_argument("--tune", action="store_true", help="On the training files' folds alone.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Keeps the models, for reuse.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        models = (arguments.keep or Path(scratch)).resolve() / "models"
        run(arguments.data, ModelStore(models), arguments.cohorts, tune=arguments.tune)


if __name__ == "__main__":
    main()
