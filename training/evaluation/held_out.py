"""The exported model's out-of-fold predictions, beside the baselines'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.stats import rankdata

from service.inference.encoding.encoder import Encoder
from service.inference.findings.bags import Array, Bags, by_size
from service.inference.findings.vocabulary import Vocabulary
from service.inference.network.manifest import Scoring
from service.inference.network.predictor import Predictor
from training.data.cohort import Cohort
from training.data.folds import Fold
from training.data.follow_up import FollowUpLabels
from training.evaluation.baselines import follow_up_baselines, tuned_baselines
from training.recipes.augment import drop_findings
from training.recipes.matrix import Columns

NETWORK = "AMI-Net+"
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
        *_faithfulness(predictor, bags[sample]),
        listed=predictor.target.listed(full),
    )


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
