"""Scores all of a repeating study's predictions, since a snooze cannot be applied to a sample."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.errors import TableError
from aminet.findings.vocabulary import History, Vocabulary
from aminet.model.network import Predictor
from training.cohort.cohort import Cohort
from training.cohort.folds import Fold
from training.cohort.history_reader import open_reader
from training.cohort.table import Table
from training.options import NEEDS_REPEATS, ReportOptions
from training.report.subgroups import group_cells
from training.runtime.progress import Progress
from training.validation.held_out import (
    NETWORK,
    HeldOut,
    ScoredTimeline,
    Scorer,
    cohort_scores,
    scores_in,
)

MOST_PREDICTIONS = 1_000_000
FOR_A_THRESHOLD = 100_000  # With no folds. It sets a rate of alerts to within about a twentieth.
_ID = pl.col("id").str.to_lowercase()

RisksOf = Callable[[Table], Array]


def repeats(cohort: Cohort, options: ReportOptions) -> bool:
    """Whether the records are a repeating study's, and not those of a table or of --at."""
    return options.repeats and "truth" in cohort.table.records


def check_options(cohort: Cohort, options: ReportOptions, history: History | None) -> None:
    """Refuse, before any training, a --threshold or an --against that this cohort cannot meet."""
    options.check_alert_rate()
    if options.alert_rate and not repeats(cohort, options):
        raise TableError(NEEDS_REPEATS)
    cohort_scores(cohort, options.against, history)


def already(held: HeldOut, cohort: Cohort, others: RisksOf) -> RisksOf:
    """A cohort that is no sample has all its own risks."""
    own = held.probabilities[NETWORK][:, 0]
    return lambda table: own if table is cohort.table and not cohort.whole else others(table)


def by_one_model(predictor: Predictor) -> RisksOf:
    def risks_of(table: Table) -> Array:
        bags, threads = table.encode(predictor.encoder).bags, pl.thread_pool_size()
        with ThreadPoolExecutor(threads) as pool:  # onnxruntime releases the GIL.
            parts = (bags[rows] for rows in np.array_split(np.arange(len(bags)), threads))
            return np.concatenate(list(pool.map(predictor.probabilities, parts)))[:, 0]

    return risks_of


def out_of_fold(
    cohort: Cohort, folds: Sequence[Fold], predictors: Sequence[Predictor], site: str | None
) -> RisksOf:
    """Each patient is scored by the model of the fold that held them out. One who is not in the
    sample is new to every model, and gets that of their `site`, or else any."""
    tested = np.argmax([fold.test for fold in folds], axis=0)
    known = cohort.table.records.select(_ID, fold=pl.Series(tested)).unique("id", keep="first")
    by_site = {fold.name: number for number, fold in enumerate(folds)}

    def risks_of(table: Table) -> Array:
        own = table.records.select(_ID).join(known, "id", "left", maintain_order="left")
        choices = [pl.col("fold"), (_ID.hash() % len(folds)).cast(pl.Int64)]
        if site:
            sites = table.cells_of(site, cohort.options.missing)
            choices.insert(1, pl.lit(pl.Series(list(map(by_site.get, sites)), dtype=pl.Int64)))
        chosen, risks = own.select(pl.coalesce(choices)).to_series(), np.empty(len(table))
        for number in chosen.unique():
            rows = (chosen == number).to_numpy()
            risks[rows] = by_one_model(predictors[number])(table[rows])
        return risks

    return risks_of


def watch(
    cohort: Cohort,
    options: ReportOptions,
    vocabulary: Vocabulary,
    risks_of: RisksOf,
    scorer: Scorer,
    progress: Progress,
    most: int = MOST_PREDICTIONS,
) -> ScoredTimeline:
    """`risks_of` is given the cohort's own table, unless that is a sample, and then the files'
    other predictions, a few patients at a time."""
    share = most / len(cohort.whole) if cohort.whole else 1
    tables = _read_again(cohort, options, vocabulary, share, progress)
    parts = []
    for table in chain([] if cohort.whole else [cohort.table], tables):
        scores = np.full(len(table), np.nan)
        if options.against:
            scores = scores_in(table, options.against, vocabulary.history, options.missing)
        cells = {
            f"cells:{name}": pl.Series(group_cells(table, name, options.missing), dtype=pl.String)
            for name in options.groupings
        }
        is_interim = table.records.get_column("is_interim", default=False)
        part = table.records.select(
            "id", "date", "truth", "days", risk=risks_of(table), score=scores, **cells
        ).with_columns(is_interim=is_interim)
        parts.append(part.filter(_of_study(table)))
    return ScoredTimeline.of(parts, options, scorer, is_sample=share < 1)


def _of_study(table: Table) -> pl.Series:
    """A row of the log, or of any table, is not on the study's clock if it is beside a history."""
    is_own = pl.col("version").is_null() | pl.col("version").is_not_null().all()
    is_censored = pl.col("days").is_not_null() & is_own
    return table.records.select(pl.col("truth").is_not_null() | is_censored).to_series()


def _read_again(
    cohort: Cohort, options: ReportOptions, vocabulary: Vocabulary, share: float, progress: Progress
) -> Iterator[Table]:
    if not (cohort.whole or cohort.provenance.has_events):
        return
    progress.say("scoring every prediction, to count alerts")
    reader = open_reader(options, vocabulary, progress, labelled=True, share=share, interim=True)
    is_wanted = pl.col("excluded").is_null()
    if not cohort.whole:
        is_wanted &= pl.col("is_interim")
    for table in reader.stream(cohort.paths):
        if "truth" not in table.records:
            continue
        wanted = table.records.select(is_wanted.fill_null(False)).to_series().to_numpy()
        if wanted.any():
            yield table if wanted.all() else table[wanted]
