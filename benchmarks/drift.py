"""False alarms on real cohorts' held-out patients, and how often a planted fault is named.

Example:
  python -m benchmarks.drift DATA/clinical
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import Statement
from aminet.model.scorer import Model
from aminet.study.labels import Horizon, Observed
from aminet.text import normalise, number
from benchmarks.cohorts import Study, studies
from benchmarks.measure import print_table
from service.db import ids
from service.db.logged import Logged
from service.monitoring.drift import Window, drift
from service.monitoring.report import Alarm
from service.outcomes.visits import Labelled, visits_of
from training.cohort.cohort import Cohort
from training.cohort.folds import held_out_folds
from training.options import FitOptions
from training.pipeline.cross_validation import cross_validate
from training.pipeline.versions import new_manifest
from training.runtime.progress import Progress

COHORTS = ("relapse", "infarction-death", "early-diabetes", "thyroid", "mdd", "diabetes-130")
SPLITS, WINDOWS, LARGEST_WINDOW, MOST_PATIENTS = 5, 20, 1000, 12_000
STEPS = 200  # Drift is judged against the version's own profile, however well it was trained.
Change = Callable[[Statement], Statement]


class Trial(NamedTuple):
    model: Model
    held_out: Cohort

    def alarms(self, rows: Array, change: Change = lambda said: said) -> list[Alarm]:
        model, classes, now = self.model, self.held_out.labels.classes, ids.now()
        bags, kept, sent = [], [], []
        for row in rows.tolist():
            said = [change(each) for each in self.held_out.table.statements_of(row)]
            if any((each := model.encoder.read(s)) and each.instance for s in said):
                bags.append(model.encoder.bag(said))
                kept.append(row)
                sent += said
        labels, whose = self.held_out.y[kept], self.held_out.table.records[kept]
        outcomes = (classes[y] if classes else bool(y) for y in labels)
        visits = [
            Logged(each, now, "", patient, encounter, "replay", 0, None, Observed(outcome))
            for each, patient, encounter, outcome in zip(
                ids.new_ids(now, len(bags)), whose["id"], whose["encounter"], outcomes, strict=True
            )
        ]
        counted, _ = visits_of(visits, lambda _: Horizon(None))
        labelled = Labelled(now, len(visits), 0, len(visits), counted)
        return drift(Window(model.explain(bags), sent), visits, labelled, model.manifest).alarms


def _trials(study: Study) -> Iterator[Trial]:
    cohort = study.read()
    cohort = cohort[cohort.groups % -(-cohort.patients // MOST_PATIENTS) == 0]
    for seed in range(SPLITS):
        test = held_out_folds(cohort.y, cohort.groups, 3, seed)[0].test
        options = FitOptions(seed=seed, steps=STEPS)
        learned = cross_validate(cohort[~test], options, [], Progress(), final=True).final
        assert learned is not None
        manifest = new_manifest(learned.scoring, learned.onnx, cohort[~test], name="trial")
        yield Trial(Model(Path(), manifest, learned.onnx), cohort[test])


def _window(trial: Trial, random: np.random.Generator) -> dict[str, bool]:
    """Whether each kind of window came out right."""
    cohort, findings = trial.held_out, trial.model.manifest.vocabulary.findings
    everyone = random.permutation(len(cohort))  # Each record is an encounter, as in a replay.
    rows = everyone[:LARGEST_WINDOW]
    found = {"quiet": not trial.alarms(rows[: random.integers(50, len(rows) + 1)])}

    def named(alarms: list[Alarm], finding: str | None, word: str) -> bool:
        return any(alarm.finding == finding and word in alarm.message for alarm in alarms)

    def one_of(*kinds: str) -> Any:
        common = [f.name for f in findings if f.kind in kinds and sum(f.shares) >= 0.1]
        return common[random.integers(len(common))] if common else None

    if name := one_of("symptom", "category"):
        alarms = trial.alarms(
            rows, lambda s: ("new", *s[1:]) if normalise(s[0]) == normalise(name) else s
        )
        found["renamed"] = named(alarms, name, "renamed to 'new'")
    if name := one_of("number"):

        def rescaled(said: Statement) -> Statement:
            value = (
                number(normalise(str(said[2]))) if normalise(said[0]) == normalise(name) else None
            )
            return said if value is None else (*said[:2], str(2.2 * value))

        found["unit"] = named(trial.alarms(rows, rescaled), name, "unit")
    if not cohort.labels.classes and (rate := cohort.y.mean()) < 0.45:
        events = everyone[cohort.y[everyone] == 1][: int(2 * rate * LARGEST_WINDOW)]
        others = everyone[cohort.y[everyone] == 0][: int(len(events) * (0.5 / rate - 1))]
        found["doubled"] = named(trial.alarms(np.concatenate([events, others])), None, "event rate")
    return found


def _row(name: str, study: Study) -> list[str]:
    random, windows, size = np.random.default_rng(0), [], 0
    for trial in _trials(study):
        windows += [_window(trial, random) for _ in range(WINDOWS)]
        size = min(len(trial.held_out), LARGEST_WINDOW)
    each = ([w[k] for w in windows if k in w] for k in ("quiet", "renamed", "unit", "doubled"))
    return [name, f"{size:,}", *(f"{np.mean(hits):.0%}" if hits else "–" for hits in each)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    parser.add_argument("--cohorts", nargs="+", default=COHORTS)
    arguments = parser.parse_args()
    every = studies(arguments.data)
    header = ["Cohort", "Window", "No alarm", "Renamed", "Unit ×2.2", "Event rate ×2"]
    print_table(header, (_row(name, every[name]) for name in arguments.cohorts))


if __name__ == "__main__":
    main()
