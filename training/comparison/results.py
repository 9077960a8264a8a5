"""What a comparison found: figures with intervals, paired differences, and a plot.

Every model gets the same folds. A table with follow-up is not taken. The same command resumes an
interrupted run, from the jobs in `DIR/jobs`. `--out DIR` then holds:

- `results.csv`: each model's AUC, accuracy, precision and recall, with 95% intervals.
- `differences.csv`: paired differences between models. Each interval allows for chance in training,
  but not for the number of pairs.
- `results.png`: the plot.
"""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from aminet.arrays import Array
from aminet.drafts import replacing
from aminet.metrics.figures import Mean, MeanOf, Statistic, macro_auc, mean_auc
from aminet.metrics.intervals import Estimate, interval, paired_difference, resample
from training.cohort.cohort import Cohort
from training.comparison.jobs import Split
from training.report.html import GREY, INK

FIGURES = ("auc", "accuracy", "precision", "recall")


@dataclass(frozen=True)
class Results:
    drawn: dict[str, Array]  # By "model figure". Every one was drawn on the same resamples.
    models: list[str]
    headline: str
    folds: int  # In each repeat.

    def figure(self, model: str, name: str) -> Estimate:
        return interval(self.drawn[f"{model} {name}"])

    def lead(self, model: str, other: str, name: str) -> Estimate:
        pair = self.drawn[f"{model} {name}"], self.drawn[f"{other} {name}"]
        return paired_difference(*pair, folds=self.folds)

    @property
    def ranked(self) -> list[str]:
        return sorted(self.models, key=lambda m: -(self.figure(m, self.headline)["value"] or 0))


def measure(
    cohort: Cohort, splits: Sequence[Split], shares: Mapping[str, Array], *, seed: int = 0
) -> Results:
    """`shares` are as `run_jobs` gives them. The bootstrap takes a patient's repeats together."""
    tests = [np.flatnonzero(split.test) for split in splits]
    rows, folds = np.concatenate(tests), np.repeat(range(len(tests)), list(map(len, tests)))
    statistics = {
        f"{model} {name}": statistic
        for model, each in shares.items()
        for name, statistic in _statistics(each, cohort.y[rows], folds).items()
    }
    drawn = resample(statistics, cohort.groups[rows], seed=seed)
    each_repeat = sum(split.seed == splits[0].seed for split in splits)
    return Results(drawn, list(shares), cohort.labels.target("", None).headline, each_repeat)


def _statistics(shares: Array, labels: Array, folds: Array) -> dict[str, Statistic]:
    """As in both papers, the prediction is the likeliest class: a risk over a half."""
    predicted, is_binary = shares.argmax(axis=1), shares.shape[1] == 2
    classes = [1] if is_binary else range(shares.shape[1])
    return {
        "auc": mean_auc(shares[:, 1], labels == 1, folds)
        if is_binary
        else macro_auc(shares, labels[:, None] == np.arange(shares.shape[1])),
        "accuracy": Mean(predicted == labels),
        "precision": MeanOf([Mean(labels == c, predicted == c) for c in classes]),
        "recall": MeanOf([Mean(predicted == c, labels == c) for c in classes]),
    }


def write(results: Results, folder: Path) -> None:
    table = [
        {"model": model, **_cells({name: results.figure(model, name) for name in FIGURES})}
        for model in results.models
    ]
    _write_csv(folder / "results.csv", table, list(table[0]))
    differences = [
        {"model": a, "minus": b, **_cells({name: results.lead(a, b, name) for name in FIGURES[:2]})}
        for a, b in permutations(results.models, 2)
    ]
    _write_csv(folder / "differences.csv", differences, ["model", "minus", *list(table[0])[1:7]])
    with replacing(folder / "results.png") as draft:
        _plot(results).savefig(draft, format="png", dpi=150)


def _cells(figures: Mapping[str, Estimate]) -> dict[str, float | None]:
    return {
        name + suffix: None if value is None else round(value, 4)
        for name, each in figures.items()
        for suffix, value in (("", each["value"]), ("_low", each["low"]), ("_high", each["high"]))
    }


def _write_csv(path: Path, rows: Sequence[Mapping[str, Any]], header: Sequence[str]) -> None:
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, header)
        writer.writeheader()
        writer.writerows(rows)


def shown(figure: Estimate, form: str = ".3f") -> str:
    if figure["value"] is None:
        return "–"
    ends = "" if figure["low"] is None else f" ({figure['low']:{form}} to {figure['high']:{form}})"
    return f"{figure['value']:{form}}{ends}"


def lines(results: Results) -> Iterator[str]:
    best, width = results.ranked[0], max(map(len, [*results.models, "Model"]))
    yield f"{'Model':{width}}  {'AUC':22}  {'Accuracy':22}  {results.headline}, less the best's"
    for model in results.ranked:
        auc, accuracy = (shown(results.figure(model, name)) for name in FIGURES[:2])
        lead = "" if model == best else shown(results.lead(model, best, results.headline), "+.3f")
        yield f"{model:{width}}  {auc:22}  {accuracy:22}  {lead}".rstrip()
    yield "Intervals are 95%. A difference whose interval includes 0 may be chance."


def _plot(results: Results) -> Figure:
    models, name = results.ranked[::-1], results.headline
    figure = Figure(figsize=(9, 1.2 + 0.32 * len(models)), layout="constrained")
    scores, leads = figure.subplots(1, 2, sharey=True)
    for row, model in enumerate(models):
        pair = results.figure(model, name), results.lead(model, models[-1], name)
        for axes, each in zip((scores, leads), pair, strict=True):
            value, low, high = np.array([each["value"], each["low"], each["high"]], float)
            axes.hlines(row, low, high, color=INK, alpha=0.5)
            axes.plot(value, row, "o", color=INK)
            axes.spines[["top", "right"]].set_visible(False)
    scores.set_yticks(range(len(models)), models)
    scores.set_xlabel(f"{'AUC' if name == 'auc' else 'Accuracy'}, with its 95% interval")
    leads.axvline(0, linestyle=":", color=GREY)
    leads.set_xlabel(f"Paired difference from {models[-1]}")
    return figure
