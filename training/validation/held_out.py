"""The exported model's out-of-fold predictions, beside the baselines'."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import polars as pl
from scipy.stats import rankdata

from aminet import text
from aminet.arrays import Array
from aminet.codes import key_of
from aminet.errors import TableError
from aminet.findings.bags import Bags, by_size
from aminet.findings.encoder import Encoder
from aminet.findings.vocabulary import History, Vocabulary
from aminet.metrics.alerts import Timeline
from aminet.metrics.subgroups import is_obvious
from aminet.model.manifest import Scoring
from aminet.model.network import Predictor
from aminet.study.definition import Study
from training.cohort.cohort import Cohort
from training.cohort.folds import Fold
from training.cohort.follow_up import FollowUpLabels
from training.cohort.table import Table
from training.recipes.augment import drop_findings
from training.recipes.matrix import Columns
from training.validation.baselines import follow_up_baselines, obvious_baseline, tuned_baselines

NETWORK = "AMI-Net+"
OBVIOUS = "Age, sex and time in the stay alone"
REMOVED_SHARE = 0.3
# Leaving out each finding costs a bag's size in predictions, so a sample is explained.
EXPLAINED_PATIENTS, FEWEST_EXPLAINED, EXPLAINED_FINDINGS = 1000, 12, 100_000


@dataclass(frozen=True)
class HeldOut:
    """Probabilities are (record, output), by model."""

    rows: Array
    folds: Array
    probabilities: dict[str, Array]
    with_removed: dict[str, Array]  # With some of each patient's findings removed.
    flagged: Array
    leaders: Array  # Of some flagged records, the finding that raises the risk most. Else empty.
    rank_agreement: Array  # By explained patient.
    sign_agreement: Array  # By leading contribution.
    listed: Array | None = None  # (record, output): whether it is in the differential.
    # By fold, its model and network, where a sampled cohort's other records are still to be scored.
    models: tuple[tuple[Scoring, bytes], ...] = ()

    def __getitem__(self, chosen: Array) -> Self:
        return replace(
            self,
            rows=self.rows[chosen],
            folds=self.folds[chosen],
            probabilities={name: each[chosen] for name, each in self.probabilities.items()},
            flagged=self.flagged[chosen],
            leaders=self.leaders[chosen],
            listed=None if self.listed is None else self.listed[chosen],
        )

    def flagged_from(self, threshold: float) -> Self:
        return replace(self, flagged=self.probabilities[NETWORK][:, 0] >= threshold)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Folds as one, in the cohort's order."""
        order = np.argsort(np.concatenate([part.rows for part in parts]))

        def stacked(arrays: Sequence[Array]) -> Array:
            return np.concatenate(arrays)[order]

        listed = [part.listed for part in parts if part.listed is not None]
        return cls(
            stacked([part.rows for part in parts]),
            stacked([np.full(len(part.rows), fold) for fold, part in enumerate(parts)]),
            {m: stacked([p.probabilities[m] for p in parts]) for m in parts[0].probabilities},
            {m: stacked([p.with_removed[m] for p in parts]) for m in parts[0].with_removed},
            stacked([part.flagged for part in parts]),
            stacked([part.leaders for part in parts]),
            np.concatenate([part.rank_agreement for part in parts]),
            np.concatenate([part.sign_agreement for part in parts]),
            stacked(listed) if listed else None,
            tuple(model for part in parts for model in part.models),
        )


def predict_held_out(predictor: Predictor, cohort: Cohort, test: Array, *, seed: int) -> HeldOut:
    """`test` is a (record,) mask of the cohort, none of which the predictor was fitted to."""
    bags, thinned = _test_bags(predictor.encoder, cohort, test, seed)
    full, removed = predictor.probabilities(bags), predictor.probabilities(thinned)
    threshold = predictor.scoring.threshold
    sample = np.random.default_rng(seed).permutation(np.flatnonzero(bags.sizes))
    affordable = np.searchsorted(np.cumsum(bags.sizes[sample] ** 2), EXPLAINED_FINDINGS)
    sample = sample[: np.clip(affordable, FEWEST_EXPLAINED, EXPLAINED_PATIENTS)]
    return HeldOut(
        np.flatnonzero(test),
        np.zeros(len(bags), np.int64),
        {NETWORK: full},
        {NETWORK: removed},
        full[:, 0] >= (np.inf if threshold is None else threshold),
        _leaders(predictor, bags, full),
        *_faithfulness(predictor, bags[sample]),
        listed=predictor.target.listed(full),
    )


def _leaders(predictor: Predictor, bags: Bags, risks: Array) -> Array:
    """For the riskier half, since a threshold may yet be set by a rate of alerts."""
    found, vocabulary = np.full(len(bags), "", object), predictor.scoring.vocabulary
    if predictor.target.classes:
        return found
    least = min(predictor.scoring.threshold or 1, np.median(risks))
    rows = np.flatnonzero((risks[:, 0] >= least) & (bags.sizes > 0))
    names = np.array([finding.name for finding in vocabulary.findings], object)
    for some in np.array_split(rows, len(rows) // 5000 + 1):
        own = bags[some]
        slots = np.where(own.mask, predictor.network(own).contributions[..., 0], -np.inf).argmax(1)
        tokens = own.tokens[np.arange(len(own)), slots]
        found[some] = names[np.searchsorted(vocabulary.first_tokens, tokens, "right") - 1]
    return found


def with_baselines(
    held: HeldOut,
    vocabulary: Vocabulary,
    cohort: Cohort,
    fold: Fold,
    *,
    seed: int,
    threads: int = 1,
) -> HeldOut:
    encoder, columns, train = Encoder(vocabulary), Columns(vocabulary), cohort[fold.train]
    known, tested = train.table.encode(encoder).bags, _test_bags(encoder, cohort, fold.test, seed)
    if isinstance(train.labels, FollowUpLabels):
        models = follow_up_baselines(columns, known, train.labels, seed, threads)
    else:
        models = tuned_baselines(columns, known, train, seed, threads)
    outputs, full, thinned = train.labels.truth.shape[1], {}, {}
    for title, encoding, model in models:
        full[title], thinned[title] = (
            model.predict_proba(columns.matrix(bags, encoding))[:, -outputs:] for bags in tested
        )
    kept = np.array([is_obvious(finding.name) for finding in vocabulary.findings])
    if kept.any() and not kept.all():
        own = kept[columns.finding_by_column] & (columns.finding_by_column >= 0)
        model = obvious_baseline(columns.matrix(known, "boosting")[:, own], train.labels, seed)
        full[OBVIOUS], thinned[OBVIOUS] = (
            model.predict_proba(columns.matrix(bags, "boosting")[:, own])[:, -outputs:]
            for bags in tested
        )
    return replace(
        held, probabilities=held.probabilities | full, with_removed=held.with_removed | thinned
    )


def _test_bags(encoder: Encoder, cohort: Cohort, test: Array, seed: int) -> tuple[Bags, Bags]:
    bags = cohort.table[test].encode(encoder).bags
    return bags, drop_findings(bags, REMOVED_SHARE, np.random.default_rng(seed))


def _faithfulness(predictor: Predictor, bags: Bags) -> tuple[Array, Array]:
    """Each patient's Spearman correlation of attention with absolute effect, and whether each of
    their three largest contributions has the sign of its effect."""
    ranks, signs = [], []
    for rows in by_size(bags.sizes, 50_000):
        part = bags[rows]
        scores = predictor.score(part)
        effects = predictor.effects(part, scores)
        for row, size in enumerate(part.sizes):
            effect, contribution = effects[row, :size], scores.contributions[row, :size]
            leading = np.argsort(-np.abs(contribution))[:3]
            signs.extend(np.sign(contribution[leading]) == np.sign(effect[leading]))
            pair = rankdata([scores.attention[row, :size], np.abs(effect)], axis=1)
            if size > 1:
                ranks.append(np.corrcoef(pair)[0, 1] if np.ptp(pair, axis=1).all() else 0.0)
    return np.array(ranks), np.array(signs)


# Whose risks they are: fold models', a model's on its own training patients, or a saved model's.
Scorer = Literal["out of fold", "apparent", "saved"]


@dataclass(frozen=True)
class ScoredTimeline:
    """Arrays are (prediction,), in the timeline's order."""

    timeline: Timeline
    risks: Array
    scores: Array  # Those of --against, or NaN.
    cells: Callable[[str], Array]  # Of a column that the report breaks figures down by.
    scorer: Scorer
    is_sample: bool  # Of the patients, each with all their predictions.

    @classmethod
    def of(
        cls, parts: Sequence[pl.DataFrame], study: Study, scorer: Scorer, *, is_sample: bool
    ) -> Self:
        """`parts` have a study's `id`, `date`, `truth`, `days` and `is_interim`, with `risk`,
        `score`, and a `cells:NAME` for each breakdown."""
        assert study.interval_days
        rows = pl.concat(parts).sort("id", "date")
        hours = rows.select(pl.when("truth").then(pl.col("days") * 24)).to_series()
        timeline = Timeline(
            patients=rows["id"].rle_id().to_numpy().astype(np.int64),
            seconds=rows["date"].dt.epoch("s").to_numpy(),
            hours_to_event=hours.fill_null(np.nan).to_numpy(),
            is_known=rows["truth"].is_not_null().to_numpy(),
            interval_days=study.interval_days,
            snooze_hours=study.snooze_hours or 0,
            risks=rows["risk"].to_numpy(),
            is_interim=rows["is_interim"].to_numpy(),
        )
        columns = rows.select(pl.selectors.starts_with("cells:"))
        return cls(
            timeline,
            rows["risk"].to_numpy(),
            rows["score"].to_numpy(),
            lambda name: columns[f"cells:{name}"].to_numpy(),
            scorer,
            is_sample,
        )


def scores_in(table: Table, name: str, history: History | None, missing: list[str]) -> Array:
    """(record,) the column's number or the code's last value, and NaN where there is none."""
    cells = table.cells_of(_stated_as(name, history), missing)
    numbers = {cell: _number(cell, name) for cell in set(cells.tolist())}
    return np.array([numbers[cell] for cell in cells], float)


def cohort_scores(cohort: Cohort, name: str | None, history: History | None) -> Array | None:
    """None without a `name`, or where it is a version's and these files lack it."""
    if not name:
        return None
    if cohort.labels.classes:
        raise TableError("--against compares risks of one event. Name its labels with --positive.")
    scores = scores_in(cohort.table, name, history, cohort.options.missing)
    if len(np.unique(scores[~np.isnan(scores)])) > 1:
        return scores
    if "against" in cohort.options.inherited:
        return None
    raise TableError(
        f"--against: no column or code {name!r} has values that differ between predictions."
    )


def is_finding(name: str, vocabulary: Vocabulary) -> bool:
    """Only a saved model can have been trained on the score that it is compared with."""
    own = text.normalise(_stated_as(name, vocabulary.history))
    return any(text.normalise(finding.name) == own for finding in vocabulary.findings)


def _stated_as(name: str, history: History | None) -> str:
    for concept in history.concepts if history else ():
        if not concept.is_clock and key_of(name) in map(key_of, (concept.name, *concept.codes)):
            return next((part.name for part in concept.parts if part.summary == "last"), name)
        if len(concept.parts) > 1 and key_of(name) in map(key_of, concept.findings):
            raise TableError(f"--against: {name!r} is one summary. Name {concept.name!r} itself.")
    return name


def _number(cell: str, name: str) -> float:
    if not cell or cell in text.MISSING_NUMBER:
        return np.nan
    if parsed := text.quantity(cell):
        return parsed[0]
    if (answer := text.yes_no(cell)) is not None:
        return float(answer)
    raise TableError(
        f"--against: {name!r} holds {cell!r}, which is no number. Give it one with --codes, or "
        "name it with --missing."
    )
