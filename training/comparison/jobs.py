"""One job trains one candidate on one fold. Results are saved as they arrive, so runs resume."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

from service.drafts import replacing
from service.inference.findings.bags import Array
from training.comparison.candidates import RECIPES, Candidate
from training.comparison.inputs import Data, Findings, Vectors, cohort_of, prepare
from training.comparison.networks import CandidateNetwork, train_network
from training.data.cohort import Cohort
from training.data.folds import held_out_folds
from training.data.vectors import VectorBags
from training.evaluation.baselines import BASELINES, fit_tuned
from training.pipeline.learn import learn
from training.pipeline.options import FitOptions
from training.recipes.calibration import two_sided
from training.recipes.matrix import DENSE_COLUMNS, AllClasses
from training.recipes.paper import validation_score
from training.runtime.progress import Progress
from training.runtime.torch_state import training_state
from training.runtime.workers import on_cores

SVM_ROWS = 5000  # Its time grows with their square, so a larger fold is sampled.


class Split(NamedTuple):
    test: Array
    seed: int


class FoldJob(NamedTuple):
    candidate: Candidate
    split: Split


def make_splits(data: Data, *, folds: int, repeats: int = 1, seed: int = 0) -> list[Split]:
    """The first repeat has the folds that `fit` has with this seed."""
    cohort = cohort_of(data)
    return [
        Split(fold.test, each)
        for each in range(seed, seed + repeats)
        for fold in held_out_folds(cohort.y, cohort.groups, folds, each)
    ]


def run_jobs(
    data: Data,
    candidates: Sequence[Candidate],
    splits: Sequence[Split],
    folder: Path,
    *,
    progress: Progress,
    processes: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Array]:
    """For each candidate, the (row, class) probabilities of each split's test rows, end to end."""
    content = _fingerprint(data)

    def saved(job: FoldJob) -> Path:
        candidate = job.candidate.name, job.candidate.settings.model_dump_json()
        return folder / f"{joblib.hash((content, repr(candidate), *job.split))}.npy"

    jobs = [FoldJob(candidate, split) for candidate in candidates for split in splits]
    left = list({path: job for job in jobs if not (path := saved(job)).exists()}.values())
    done = len(jobs) - len(left)
    progress.say(f"{len(jobs)} jobs" + (f", of which {done} were done before" if done else ""))
    if scheduler and left:
        from training.runtime.cluster import on_cluster

        finished = on_cluster(scheduler, _numbered, data, left, progress)
    else:
        workers = max(1, min(processes or joblib.cpu_count(), len(left)))
        finished = on_cores(workers, _numbered, data, left)
    for count, (number, shares) in enumerate(finished, start=done + 1):
        with replacing(saved(left[number])) as draft, draft.open("wb") as file:
            np.save(file, shares)
        news = f"{count} of {len(jobs)} done, the last {left[number].candidate.label}"
        (progress.say if count in (done + 1, len(jobs)) else progress.tick)(news)
    return {
        candidate.label: np.concatenate(
            [np.load(saved(FoldJob(candidate, split))) for split in splits]
        )
        for candidate in candidates
    }


def _fingerprint(data: Data) -> str:
    """Of all that a result depends on, so that other data or options never reuse one."""
    cohort = cohort_of(data)
    parts: list[object] = [version("aminet"), cohort.y, cohort.groups]
    if isinstance(data, VectorBags):
        parts += [data.instances, data.sizes]
    else:
        vocabulary, table = cohort.vocabulary.model_dump_json(), cohort.table
        parts += [vocabulary, repr(table.statements), table.rows, table.statement_ids]
    return str(joblib.hash(parts))


def _numbered(data: Data, number: int, job: FoldJob) -> tuple[int, Array]:
    # On one thread, so that a result is the same wherever it is computed.
    with training_state(job.split.seed):
        return number, _test_probabilities(data, job)


def _test_probabilities(data: Data, job: FoldJob) -> Array:
    (candidate, (test, seed)), cohort = job, cohort_of(data)
    if candidate.name in RECIPES:
        return _by_recipe(cohort, job)
    inputs = prepare(data, ~test, scaled=candidate.settings.scaling != "none")
    if candidate.name in BASELINES:
        return _by_baseline(cohort, inputs, job)
    network = CandidateNetwork(candidate, inputs, len(cohort.labels.counts))
    train_network(network, candidate, np.flatnonzero(~test), cohort.y, cohort.groups, seed=seed)
    return network.probabilities(np.flatnonzero(test))


def _by_recipe(cohort: Cohort, job: FoldJob) -> Array:
    candidate, (test, seed) = job
    options = FitOptions(recipe=RECIPES[candidate.name], seed=seed)
    predictor = learn(cohort[~test], options, progress=Progress()).predictor()
    logits = predictor.network(cohort.table[test].encode(predictor.encoder).bags).logits
    # The paper reports the network's own probabilities, on which its focal loss leaves a mark.
    if options.recipe == "default":
        logits = predictor.scoring.calibration.apply(logits)
    return np.asarray(softmax(two_sided(logits.astype(np.float64)), axis=1))


def _by_baseline(cohort: Cohort, inputs: Findings | Vectors, job: FoldJob) -> Array:
    (candidate, (test, seed)), baseline = job, BASELINES[job.candidate.name]
    features, rows = inputs.matrix(baseline.encoding), np.flatnonzero(~test)
    if candidate.name == "svm":
        rows = np.sort(np.random.default_rng(seed).permutation(rows)[:SVM_ROWS])
        if issparse(features) and features.shape[1] <= DENSE_COLUMNS:
            features = features.toarray()
    model = AllClasses(baseline.new(seed, 1), len(cohort.labels.counts))
    known = features[rows], cohort.y[rows], cohort.groups[rows]
    tuned = fit_tuned(model, baseline.grid, *known, seed=seed, score=validation_score)
    return tuned.predict_proba(features[np.flatnonzero(test)])
