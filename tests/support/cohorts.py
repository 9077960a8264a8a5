"""Made-up tables, and quick ways to read and train on them."""

import csv
import json
import shutil

import numpy as np

from aminet.model.scorer import ONNX_FILE, REPORT_FILE
from aminet.model.store import ModelStore
from tests.support.commands import run_module
from training.cohort.cohort import read_cohort
from training.options import CohortOptions, FitOptions
from training.pipeline import train as pipeline
from training.runtime.progress import Progress
from training.synthetic import make_cohort

PATIENT = {
    "symptoms": ["missed doses", "insomnia", "cough"],
    "values": {"age": 58, "sex": "male", "admissions": 2},
}
FOLLOW_UP = {
    "label": "status",
    "id": "patient",
    "drop": ["true_risk"],
    "positive": ["relapse"],
    "competing": ["death"],
    "follow_up": "days",
    "horizon_days": 730,
}
SIGNS = {
    "flu": ["fever", "cough", "aches"],
    "migraine": ["headache", "aura", "nausea"],
    "胃炎": ["腹痛", "nausea", "<script>bloating"],
}


def trial(patients=1500, seed=0):
    return make_cohort(patients, seed)


def diagnoses(patients=300, seed=0):
    random, rows = np.random.default_rng(seed), []
    every = sorted({sign for signs in SIGNS.values() for sign in signs})
    for number in range(patients):
        name = list(SIGNS)[number % 3]
        present = [s for s in every if random.random() < (0.7 if s in SIGNS[name] else 0.1)]
        present = present or SIGNS[name][:1]
        absent = [s for s in ("fever", "rash") if s not in present and random.random() < 0.4]
        rows.append({"symptoms": present, "absent": absent, "dx": name})
    return rows


def write_csv(path, rows, *, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def read(*paths, **options):
    return read_cohort(paths, CohortOptions(**{"label": "relapse"} | options))


def understood(cohort):
    """All that training gets from a table, in a form that can be compared."""
    vocabulary = cohort.vocabulary
    bags = cohort.bags
    findings = [
        (f.name.lower(), f.kind, f.states, [c.lower() for c in f.categories], f.knots)
        for f in vocabulary.findings
    ]
    return findings, bags.tokens.tolist(), bags.fractions.tolist(), cohort.y.tolist()


def train(path, models, **options):
    options = FitOptions(
        **{"label": "relapse", "folds": 0, "steps": 5, "models_dir": models} | options
    )
    draft, _ = pipeline.train(read_cohort([path], options), options, [], Progress())
    return draft.publish(options.store, promote=options.promote)


def copy_model(model, models):
    """Into another models folder, which is returned."""
    shutil.copytree(model.folder.parent, models / model.manifest.name)
    return models


def another_version(models, version, name="trial", *, horizon_days=None, promote=False):
    """A copy of the active version, with another threshold."""
    store = ModelStore(models)
    model = store.load(name)
    target = model.manifest.target.model_copy(update={"horizon_days": horizon_days})
    changes = {"version": version, "threshold": 0.987, "target": target}
    manifest = model.manifest.model_copy(update=changes)
    files = {file: (model.folder / file).read_bytes() for file in (ONNX_FILE, REPORT_FILE)}
    return store.publish(manifest, files, promote=promote)


def another_horizon(models, name, version, days):
    """Promotes a copy of a follow-up model, whose curve has two points."""
    store = ModelStore(models)
    model = store.load(name)
    curve = {"horizon_days": days, "offsets": {days // 3: -1.0, days: 0.0}}
    changes = {"version": version, "target": model.manifest.target.model_copy(update=curve)}
    files = {file: (model.folder / file).read_bytes() for file in (ONNX_FILE, REPORT_FILE)}
    return store.publish(model.manifest.model_copy(update=changes), files, promote=True)


def run(module, *arguments, cwd):
    """A training command, as a user runs it."""
    return run_module(f"training.{module}", arguments, cwd)
