"""Chooses the findings that matter, by what boosted trees gain from each on the training records.

The network's cost grows with the square of a bag, and each test is one more for a hospital to map.

A model of a history keeps the findings that give all but 1% of the trees' gain in likelihood, and a
fifth more. A whole test is dropped sooner than one of its summaries, a test that stays keeps its
last value, and a rare finding that is decisive stays. If over a third are needed and the study does
not repeat, all stay. A model of a table keeps all, as does one whose findings `--keep` names.
`--most-findings N` sets the number for any.

The choice is made inside each training fold, and the report says what it cost. A test that was
dropped is `not_used` in a request, and raises no warning and no drift.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xgboost
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_matrix
from scipy.special import log_softmax, softmax

from aminet.arrays import Array
from aminet.findings.encoder import MAX_BAG
from aminet.findings.vocabulary import Vocabulary
from aminet.metrics.figures import macro_auc
from training.cohort.folds import deal_folds
from training.recipes.calibration import two_sided
from training.recipes.matrix import Columns
from training.recipes.training_set import TrainingSet

FOLDS, ROUNDS, CELLS_AT_ONCE = 3, 100, 10_000_000
TOLERATED_LOSS = 0.01  # Of what all the findings gain in likelihood.
MARGIN, FEWEST = 1.2, 12  # The teacher's other members use more than these trees do.
SMOOTHED = 5  # Neighbouring sizes.
# Where more than this share is needed, the rest still tell a little. They then stay, unless each
# patient is scored many times.
WORTH_CHOOSING = 1 / 3
NEW_TEST = 0.5  # The worth of a finding's gain, if no other summary of its test is kept.
RARE, DECISIVE = 0.05, 10.8  # A share of records, and a chi-squared of p = 0.001.


class Selection(NamedTuple):
    kept: list[str]
    candidates: int
    auc_of_all: float  # Of the trees, on patients whom they did not see.
    auc_of_kept: float


class _Fold(NamedTuple):
    held: Array
    trees: xgboost.Booster
    gains: Array  # By finding.


def select(
    data: TrainingSet, most: int | None, wanted: Collection[str], *, repeats: bool
) -> Selection:
    """At `most` so many, or else those that are needed and those that are `wanted` anyway. The
    bags of `data` are whole, however large."""
    vocabulary, columns = data.vocabulary, Columns(data.vocabulary)
    rows = np.flatnonzero(data.labels.weights > 0)
    features, labels = columns.matrix(data.bags[rows], "boosting"), data.labels[rows]
    fold_of = deal_folds(labels.values, data.groups[rows], FOLDS, data.seed)
    owners, tests, latest = columns.finding_by_column, _tests(vocabulary), _latest(vocabulary)
    folds = []
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        trees = _boosted(data, features[~held], labels.values[~held], labels.weights[~held])
        gains = np.zeros(len(tests))
        for column, gain in trees.get_score(importance_type="total_gain").items():
            gains[owners[int(column[1:])]] += gain
        folds.append(_Fold(held, trees, gains / max(gains.sum(), 1e-9)))

    # Each fold's own order is judged on the patients whom it did not see.
    sizes = np.unique(np.r_[np.geomspace(1, len(tests), 40).round(), min(most or 1, len(tests))])
    sizes = sizes.astype(int)
    logits = np.zeros((len(sizes), len(rows), data.classes), np.float32)
    for held, trees, gains in folds:
        places = np.argsort(_latest_first(_order(gains, tests), latest))[owners]
        logits[:, held] = np.hstack(list(_with_first(sizes, places, trees, features[held])))
    truth = np.eye(data.classes, dtype=bool)[labels.values]
    fits = np.einsum("srk,rk,r->s", log_softmax(logits, axis=2), truth, labels.weights)
    null = labels.weights @ np.log(np.average(truth, 0, labels.weights)[labels.values])
    fits = uniform_filter1d(fits, SMOOTHED, mode="nearest")  # Or the best size is the luckiest.
    is_enough = fits >= fits.max() - TOLERATED_LOSS * abs(fits.max() - null)
    count = max(round(MARGIN * sizes[is_enough.argmax()]), FEWEST)
    if count > WORTH_CHOOSING * len(tests) and not repeats:
        count = len(tests)

    gains = np.mean([fold.gains for fold in folds], axis=0)
    residuals = labels.weights[:, None] * (truth - softmax(logits[0], axis=1))
    first = set(owners[_are_decisive(features, residuals, data.groups[rows], columns)].tolist())
    if not most:
        first |= {n for n, finding in enumerate(vocabulary.findings) if finding.name in wanted}
    order = _latest_first(_order(gains, tests), latest)
    ranked = _latest_first([*order[:1], *sorted(first), *order], latest)
    places = np.argsort(ranked)[columns.finding_of[data.bags.tokens]]
    # No training record is to overfill a bag, which would then go by something else.
    places = np.sort(np.where(data.bags.mask, places, len(ranked)), axis=1)[:, MAX_BAG:]
    kept = ranked[: places.min(initial=most or len({*first, *latest[list(first)], *order[:count]}))]
    at = min(int(np.searchsorted(sizes, len(kept))), len(sizes) - 1)
    every, own = (macro_auc(softmax(logits[n], axis=1), truth)(labels.weights) for n in (-1, at))
    return Selection(
        kept=[vocabulary.findings[n].name for n in sorted(kept)],
        candidates=len(tests),
        auc_of_all=every,
        auc_of_kept=own,
    )


def _tests(vocabulary: Vocabulary) -> list[str]:
    """By finding, the concept that it summarises, or else itself."""
    concepts = vocabulary.history.concepts if vocabulary.history else ()
    names = {name: concept.name for concept in concepts for name in concept.findings}
    return [names.get(finding.name, finding.name) for finding in vocabulary.findings]


def _latest(vocabulary: Vocabulary) -> Array:
    """By finding, the one that is its test's last value, or else itself."""
    concepts = vocabulary.history.concepts if vocabulary.history else ()
    lasts = {part.name for each in concepts for part in each.parts if part.summary == "last"}
    tests = _tests(vocabulary)
    by_test = {tests[n]: n for n, each in enumerate(vocabulary.findings) if each.name in lasts}
    return np.array([by_test.get(test, n) for n, test in enumerate(tests)])


def _latest_first(order: Sequence[int], latest: Array) -> list[int]:
    """A model that weighs a test must see its newest result, which a mean would blur."""
    return list(dict.fromkeys(each for n in order for each in (int(latest[n]), n)))


def _boosted(data: TrainingSet, features: csr_matrix, labels: Array, weights: Array) -> Any:
    shape = {"max_depth": 4, "subsample": 0.7, "colsample_bynode": 0.3, "max_bin": 32}
    shape |= {"eta": 0.07, "lambda": 10, "min_child_weight": 0.5 * min(data.copies, 5) ** 2}
    classes = {"objective": "multi:softprob", "num_class": data.classes}
    goal = {"objective": "binary:logistic"} if data.classes == 2 else classes
    table = xgboost.DMatrix(features, labels, weight=weights, nthread=data.threads)
    return xgboost.train(shape | goal | {"seed": data.seed, "nthread": data.threads}, table, ROUNDS)


def _order(gains: Array, tests: Sequence[str]) -> list[int]:
    """From the finding that is most worth keeping. None comes before the best of its own test."""
    totals, worth, leaders = Counter[str](), gains.copy(), dict[str, float]()
    for gain, test in zip(gains, tests, strict=True):
        totals[test] += gain
    for n in np.argsort(-gains, kind="stable").tolist():
        worth[n] = min(gains[n], leaders.setdefault(tests[n], NEW_TEST * totals[tests[n]]))
    order: list[int] = np.lexsort((-gains, -worth)).tolist()
    return order


def _with_first(
    sizes: Array, places: Array, trees: xgboost.Booster, features: csr_matrix
) -> Iterator[Array]:
    """(size, row, class) logits from only the first so many findings, for some rows at a time.
    `places` are by column. Trees that were fitted again would make up for some of the rest."""
    is_in = np.vstack([places[:, None] < sizes, np.ones(len(sizes))]).astype(np.float32)
    step = max(CELLS_AT_ONCE // features.shape[1], 1)
    for start in range(0, features.shape[0], step):
        rows = xgboost.DMatrix(features[start : start + step])
        parts = trees.predict(rows, pred_contribs=True, approx_contribs=True) @ is_in
        by_size = np.moveaxis(parts.reshape(len(parts), -1, len(sizes)), 2, 0)
        yield np.array([two_sided(each) for each in by_size])


def _are_decisive(features: csr_matrix, residuals: Array, groups: Array, columns: Columns) -> Array:
    """By column, whether it is rare, and tells of the outcome past chance. Trees may never split on
    such a one. It is a score test, in which a patient's records count as one."""
    has = (features != 0).astype(np.float32)
    _, patients, copies = np.unique(groups, return_inverse=True, return_counts=True)
    counts, shares = has.T @ (1 / copies[patients]), np.ravel(has.mean(axis=0))
    residuals = residuals - residuals.mean(axis=0)
    scores = has.T @ (residuals / copies[patients, None])
    variances = np.outer(counts, residuals.var(axis=0)) + 0.5  # So that two events prove nothing.
    is_telling = (scores**2 / variances).max(axis=1) > DECISIVE
    return np.asarray(is_telling & (shares < RARE) & ~columns.holds_number)
