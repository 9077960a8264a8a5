"""Sepsis hour by hour, on held-out stays: accuracy, alerts, time and memory.

Examples:
  python -m benchmarks.sepsis DATA/history
  python -m benchmarks.sepsis DATA/history --parts accuracy --tune
  python -m benchmarks.sepsis DATA/history --parts size --scheduler tcp://127.0.0.1:8786
"""

import argparse
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from aminet.arrays import Array
from aminet.model.scorer import Model
from benchmarks.measure import Cost, cost_of, print_table
from benchmarks.peers import sepsis_script
from service import load_model
from training.cohort.history_reader import open_reader
from training.options import CohortOptions
from training.recipes.matrix import Columns

STUDY = Path(__file__).with_suffix(".toml")
FILES = ("sepsis_hours.parquet", "sepsis_stays.csv")
PARTS = ("accuracy", "speed", "size")
SNOOZE_HOURS, COPIES = 8, 10


def split(data: Path, folder: Path, *, tune: bool) -> tuple[Path, Path]:
    """A fifth of the stays is held out. Tuning tests on another fifth, and never sees that one."""
    hours, stays = pl.read_parquet(data / FILES[0]), pl.read_csv(data / FILES[1])
    fifth = np.random.default_rng(0).permutation(len(stays)) % 5
    for name, chosen in (("train", fifth > tune), ("test", fifth == tune)):
        _write(folder / name, hours, stays.filter(chosen))
    return folder / "train", folder / "test"


def _write(folder: Path, hours: pl.DataFrame, stays: pl.DataFrame) -> None:
    folder.mkdir(exist_ok=True)
    stays.write_csv(folder / FILES[1])
    own = hours.filter(pl.col("patient").cast(pl.Int64).is_in(stays["patient"].implode()))
    own.write_parquet(folder / FILES[0])


def fit(train: Path, *flags: object) -> Cost:
    own = ("--config", STUDY, "--name", "sepsis", "--folds", 0, "--promote", *flags)
    files = (train / name for name in FILES)
    return cost_of("training.fit", *files, *own, "--models-dir", train.parent / "models")


def score(test: Path, *flags: object) -> Cost:
    own = ("--out", test / "scores.csv", "--models-dir", test.parent / "models", *flags)
    return cost_of("training.score", "sepsis", *(test / name for name in FILES), *own)


def _same_findings(model: Model, folder: Path) -> tuple[Array, Array]:
    """Every prediction as a row of the model's own findings, and its outcome."""
    options, vocabulary = (
        CohortOptions.among(tomllib.loads(STUDY.read_text())),
        model.encoder.vocabulary,
    )
    reader, columns = open_reader(options, model=vocabulary, labelled=False), Columns(vocabulary)
    parts = [
        (columns.matrix(table.encode(model.encoder).bags, "forest"), table.records["truth"])
        for table in reader.stream([folder / name for name in FILES])
    ]
    return np.concatenate([x for x, _ in parts]), np.concatenate([y for _, y in parts])


def utility(risks: Array, hours_to_onset: Array) -> float:
    """The PhysioNet 2019 challenge's, at the best threshold, over the hours before an onset."""
    to_onset = np.nan_to_num(hours_to_onset, nan=np.inf)
    flagged = np.maximum(np.interp(to_onset, [-3, 6, 12, 12.3], [0, 1, 0, -0.05]), -0.05)
    missed = np.interp(to_onset, [-3, 6], [-2, 0])
    gains = (flagged - missed)[np.argsort(-risks)]
    return float(np.cumsum(gains).max() / gains.clip(0).sum())


def _alerts_per_100_days(scores: pl.DataFrame) -> float:
    """Counted plainly here, to check the product's own rule."""
    last, alerts = dict[int, tuple[float, float]](), 0
    for patient, hour, risk in scores.filter("flagged")["patient", "hour", "probability"].rows():
        (alerted, odds_then), odds = last.get(patient, (-np.inf, 0)), risk / (1 - risk)
        if hour - alerted >= SNOOZE_HOURS or odds >= 2 * odds_then:
            last[patient], alerts = (hour, odds), alerts + 1
    return 100 * alerts / (len(scores) / 24)


def accuracy(train: Path, test: Path) -> Iterator[list[str]]:
    scores = pl.read_csv(test / "scores.csv", try_parse_dates=True, infer_schema_length=10**5)
    stays = pl.read_csv(test / FILES[1], try_parse_dates=True)
    scores = scores.rename({"subject_id": "patient"}).join(stays, "patient", maintain_order="left")
    scores = scores.with_columns(hour=pl.col("prediction_time").dt.epoch("s") / 3600)
    to_onset = (scores["sepsis_onset"].dt.epoch("s") / 3600 - scores["hour"]).to_numpy()
    model = load_model("sepsis", models_dir=train.parent / "models")
    peer = sepsis_script.new_model().fit(*_same_findings(model, train))
    features, events = _same_findings(model, test)
    assert (events == scores["boolean_value"].to_numpy()).all()
    for name, risks, alerts in (
        ("AMI-Net+", scores["probability"].to_numpy(), f"{_alerts_per_100_days(scores):.1f}"),
        ("XGBoost, same findings", peer.predict_proba(features)[:, 1], ""),
    ):
        figures = (
            roc_auc_score(events, risks),
            utility(risks, to_onset),
            risks.mean() / events.mean(),
        )
        yield [name, f"{len(events):,}", *(f"{each:.3f}" for each in figures), alerts]


def size(data: Path, folder: Path, flags: list[str]) -> Iterator[tuple[str, Cost]]:
    hours, stays = pl.read_parquet(data / FILES[0]), pl.read_csv(data / FILES[1])
    ids = [pl.col("patient") + copy * 10**6 for copy in range(COPIES)]
    hours, stays = (pl.concat(each.with_columns(own) for own in ids) for each in (hours, stays))
    _write(large := folder / "large", hours, stays)
    del hours
    yield f"`fit`, {len(stays):,} stays", fit(large, *flags)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of histories.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:2])
    parser.add_argument("--tune", action="store_true", help="Within the training stays alone.")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="As for `fit` and `score`.")
    arguments = parser.parse_args()
    flags = ["--scheduler", arguments.scheduler] if arguments.scheduler else []
    with tempfile.TemporaryDirectory() as scratch:
        folder, costs = Path(scratch), dict[str, Cost]()
        if {"accuracy", "speed"}.intersection(arguments.parts):
            train, test = split(arguments.data, folder, tune=arguments.tune)
            costs |= {"`fit`": fit(train, *flags), "`score`": score(test, *flags)}
        if "accuracy" in arguments.parts:
            header = ["Model", "Predictions", "AUC", "Utility", "Mean risk ÷ rate"]
            print_table([*header, "Alerts for each 100 patient-days"], accuracy(train, test))
        if "speed" in arguments.parts:
            for step, own in (("fit", train), ("score", test)):
                cost = cost_of(sepsis_script.__name__, step, own, folder / "peer.json")
                costs[f"The plain script's {step}"] = cost
        if "size" in arguments.parts:
            costs |= size(arguments.data, folder, flags)
        rows = ((name, f"{c.seconds:.1f} s", f"{c.megabytes:,.0f} MB") for name, c in costs.items())
        print_table(["Step", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
