"""The experiments of both papers, with their figures beside ours. A run resumes where it stopped.

Example:
  python -m benchmarks.papers DATA --out papers
  python -m benchmarks.papers DATA --out papers --only classic time
"""

import argparse
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks import published
from benchmarks.cohorts import studies
from benchmarks.measure import print_table
from training.cli.command import PrintedProgress
from training.comparison import jobs
from training.comparison.candidates import MI_NETS, parse_candidates
from training.comparison.inputs import Data, cohort_of, prepare
from training.comparison.jobs import make_splits, run_jobs
from training.comparison.results import FIGURES, Results, measure, shown
from training.comparison.vectors import VectorBags, read_vector_bags
from training.options import CohortOptions

# These sets are balanced, so both classes weigh the same.
AMI_NET_PLUS = "ami-net-plus:positive-weight=0.5"
SMALL_LAYERS = dict.fromkeys((*MI_NETS, "attention", "gated-attention"), "64-32-16")
SMALL_LAYERS["mi-net-rc"] = "32-32-32"
BAR = 0.03


class Experiments:
    def __init__(self, data: Path, out: Path) -> None:
        self._data, self._out = data, out
        self._read = cache(self._read_once)

    def _read_once(self, name: str) -> Data:
        if name == "relapse":
            return studies(self._data / "clinical")[name].read()
        path = self._data / "mil" / f"{name}.csv.gz"
        return read_vector_bags([path], CohortOptions(label="label"), "bag")

    def _run(
        self, name: str, models: Sequence[str], *, repeats: int = 1, first: int | None = None
    ) -> Results:
        data = self._read(name)
        vectors = isinstance(data, VectorBags)
        splits = make_splits(data, folds=10 if vectors else 5, repeats=repeats)[:first]
        candidates = parse_candidates(models, vectors=vectors, epochs=None)
        return measure(
            cohort_of(data),
            splits,
            run_jobs(data, candidates, splits, self._out, progress=PrintedProgress()),
        )

    def relapse(self) -> None:
        """Tables 2 and 3, and figures 3 and 4, of the AMI-Net+ paper."""
        typed = {
            name: f"{name}:layers={SMALL_LAYERS[name]}" if name in SMALL_LAYERS else name
            for name in published.RELAPSE
        }
        typed["ami-net-plus"] = plus = "ami-net-plus:heads=8"
        typed["ami-net"] = "ami-net:heads=8"
        variants = [f"ami-net-plus:heads={heads}" for heads in (0, 4, 16, 32)]
        variants += [f"{plus}:view=max", f"{plus}:view=attention", f"{plus}:loss=cross-entropy"]
        variants += ["ami-net-plus-slot-gate:heads=8", "ami-net-plus-taught"]
        found = self._run("relapse", [*typed.values(), *variants])
        rows = [
            [name, *_beside(found, model, published.RELAPSE[name])] for name, model in typed.items()
        ]
        print_table(["Model", "AUC", "Accuracy", "Precision", "Recall"], rows)
        rows = [
            [
                model,
                *(_value(found, model, name) for name in FIGURES),
                shown(found.lead(model, plus, "auc"), "+.3f"),
            ]
            for model in (plus, *variants)
        ]
        print_table(["Variant", "AUC", "Accuracy", "Precision", "Recall", "AUC lead"], rows)

    def full_size(self) -> None:
        """AMI-Net+ as published, on the first fold, beside others on that fold."""
        models = ["ami-net-plus-paper", "ami-net-plus:heads=8", "ami-net-plus-taught", "rf"]
        found = self._run("relapse", models, first=1)
        rows = [
            [m, shown(found.figure(m, "auc")), *(_value(found, m, name) for name in FIGURES[1:])]
            for m in models
        ]
        print_table(["First fold", "AUC", "Accuracy", "Precision", "Recall"], rows)

    def classic(self) -> None:
        """Table II of the second paper, which holds its tables V and VI too."""
        figures = published.CLASSIC | {AMI_NET_PLUS: None}
        found = self._accuracies(published.CLASSIC_SETS, figures, repeats=5)
        rows = [
            [model, *(shown(each.lead(model, "mi-net", "accuracy"), "+.3f") for each in found)]
            for model in figures
            if model != "mi-net"
        ]
        print_table(["Lead over mi-net", *published.CLASSIC_SETS], rows)
        for model, theirs in published.CLASSIC.items():
            ours = statistics.mean(each.figure(model, "accuracy")["value"] or 0 for each in found)
            gap = ours - statistics.mean(theirs)
            print(
                f"{model}: {gap:+.3f} from the paper, {'within' if gap >= -BAR else 'past'} {BAR}"
            )

    def newsgroups(self) -> None:
        """With the authors' settings for these sets, then with our defaults."""
        figures = published.NEWSGROUPS
        theirs = {f"{name}:{published.NEWSGROUP_SETTINGS}": each for name, each in figures.items()}
        self._accuracies(published.NEWSGROUP_SETS, theirs)
        self._accuracies(published.NEWSGROUP_SETS, figures | {AMI_NET_PLUS: None})

    def pooling(self) -> None:
        self._accuracies(published.CLASSIC_SETS, published.POOLING)

    def size(self) -> None:
        """Depth and width. The paper gives the residual network's only as plots."""
        shapes = ("128-128", "128-128-128-128-128", "16-16-16", "256-256-256")
        residual = {f"mi-net-rc:layers={shape}": None for shape in shapes}
        self._accuracies(published.CLASSIC_SETS, published.SIZES | {"mi-net-rc": None} | residual)

    def _accuracies(
        self, sets: Sequence[str], figures: Mapping[str, Sequence[float] | None], repeats: int = 1
    ) -> list[Results]:
        found = [self._run(name, list(figures), repeats=repeats) for name in sets]
        rows = []
        for model, theirs in figures.items():
            ours = [each.figure(model, "accuracy")["value"] or 0 for each in found]
            cells = [f"{value:.3f}" for value in (*ours, statistics.mean(ours))]
            if theirs:
                theirs = (*theirs, statistics.mean(theirs))
                cells = [f"{a} [{b:.3f}]" for a, b in zip(cells, theirs, strict=True)]
            rows.append([model, *cells])
        print_table(["Accuracy", *sets, "Mean"], rows)
        return found

    def time(self) -> None:
        """On MUSK1 and one thread, as in the paper."""
        torch.set_num_threads(1)
        data, rows = self._read("musk1"), []
        cohort = cohort_of(data)
        everyone = np.arange(len(cohort))
        inputs = prepare(data, everyone >= 0)
        for candidate in parse_candidates([*MI_NETS, AMI_NET_PLUS], vectors=True, epochs=None):
            rounds = []
            for _ in range(5):
                network, start = (
                    jobs.CandidateNetwork(candidate, inputs, 2),
                    time.perf_counter(),
                )
                jobs.train_network(network, candidate, everyone, cohort.y, cohort.groups, seed=0)
                trained = time.perf_counter()
                network.probabilities(everyone)
                together = time.perf_counter()
                for row in everyone:
                    network.probabilities(everyone[row : row + 1])
                training = (trained - start) / candidate.settings.epochs
                rounds.append([training, together - trained, time.perf_counter() - together])
            each = 1000 * np.median(rounds, axis=0) / len(cohort)
            rows.append([candidate.label, *(f"{ms:.3f} ms" for ms in each)])
        print_table(["Per bag", "Training [0.8 ms]", "Prediction [0.3 ms]", "One at a time"], rows)


def _value(found: Results, model: str, name: str) -> str:
    value = found.figure(model, name)["value"]
    return "–" if value is None else f"{value:.3f}"


def _beside(found: Results, model: str, theirs: Sequence[float]) -> list[str]:
    ours = [shown(found.figure(model, "auc")), *(_value(found, model, n) for n in FIGURES[1:])]
    return [f"{a} [{b:.3f}]" for a, b in zip(ours, theirs, strict=True)]


def main() -> None:
    every = ("relapse", "full-size", "classic", "newsgroups", "pooling", "size", "time")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder that holds clinical/ and mil/.")
    parser.add_argument("--out", type=Path, required=True, help="Where finished jobs are kept.")
    parser.add_argument("--only", nargs="+", choices=every, default=every)
    arguments = parser.parse_args()
    experiments = Experiments(arguments.data, arguments.out)
    for name in arguments.only:
        print(f"\n## {name}", flush=True)
        getattr(experiments, name.replace("-", "_"))()


if __name__ == "__main__":
    main()
