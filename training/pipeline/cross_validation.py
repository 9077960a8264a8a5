"""Cross-validation, with the folds and the final model spread over cores or a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from aminet.errors import TableError
from training.cohort.cohort import Cohort, check_classes
from training.cohort.folds import Fold, folds_by, held_out_folds
from training.options import FitOptions
from training.pipeline.cores import Cores, share_cores
from training.pipeline.learn import Learned, learn
from training.runtime.progress import News, Parts, Progress, Relay
from training.runtime.workers import local_news, on_cores
from training.validation.held_out import HeldOut, predict_held_out, with_baselines

LEARNING_SHARE = 0.8  # Of a fold's time. Testing and the baselines take the rest.
MOST_SITES = 50


def plan_folds(cohort: Cohort, options: FitOptions) -> list[Fold]:
    if not (column := options.folds_by):
        return held_out_folds(cohort.y, cohort.groups, options.folds, options.seed)
    sites = cohort.table.cells_of(column, options.missing)
    if (unplaced := sites == "").any():
        raise TableError(
            f"{cohort.table.place(int(unplaced.argmax()))}, --folds-by: no {column!r}."
        )
    if not 2 <= (count := len(set(sites))) <= MOST_SITES:
        raise TableError(
            f"--folds-by: {column!r} has {count:,} values, and needs 2 to {MOST_SITES}."
        )
    folds = folds_by(sites, cohort.table.records["id"])
    for fold in folds:
        try:
            check_classes(cohort[fold.train])
        except TableError as error:
            raise TableError(f"--folds-by: without {fold.name!r}, {error}") from None
    return folds


_Job = tuple[Fold | None, bool]  # And whether the baselines are fitted too.


class _Shared(NamedTuple):
    cohort: Cohort
    options: FitOptions
    cores: Cores
    send: Callable[[News], None]


class Validated(NamedTuple):
    final: Learned | None
    held: HeldOut | None
    later: HeldOut | None


def cross_validate(
    cohort: Cohort,
    options: FitOptions,
    folds: Sequence[Fold],
    progress: Progress,
    *,
    final: bool,
    later: Fold | None = None,
) -> Validated:
    """A model for each fold, with `final` one trained on everyone, and one for `later`."""
    names = [f"fold {i + 1} of {len(folds)}" for i in range(len(folds))] + ["final model"] * final
    jobs = [
        *((fold, True) for fold in folds),
        *[(None, False)] * final,
        *[(later, False)] * bool(later),
    ]
    parts, results = Parts(names + ["later patients"] * bool(later), progress), {}
    for number, result in _run(cohort, options, jobs, parts, progress):
        results[number] = result
        parts.finish(number)
    held = [results[number] for number in range(len(folds))]
    return Validated(
        results[len(folds)] if final else None,
        HeldOut.join(held) if held else None,
        results[len(jobs) - 1] if later else None,
    )


def _run(
    cohort: Cohort,
    options: FitOptions,
    jobs: Sequence[_Job],
    parts: Parts,
    progress: Progress,
) -> Iterator[tuple[int, Any]]:
    # A cluster's workers get this machine's numbers of threads, so that results are equal.
    cores = share_cores(cohort, options, len(jobs))
    if (address := options.scheduler) and any(fold for fold, _ in jobs):
        from training.runtime.cluster import cluster_news, on_cluster

        with cluster_news(address, parts.hear) as send:
            shared = _Shared(cohort, options, cores, send)
            yield from on_cluster(address, _job, shared, jobs, progress)
    else:
        with local_news(parts.hear) if cores.workers > 1 else nullcontext(parts.hear) as send:
            yield from on_cores(cores.workers, _job, _Shared(cohort, options, cores, send), jobs)


def _job(shared: _Shared, number: int, job: _Job) -> tuple[int, Learned | HeldOut]:
    """With no fold, the final model."""
    cohort, options, (_, threads, torch_threads), send = shared
    fold, has_baselines = job
    progress = Relay(number, send, LEARNING_SHARE if fold else 1.0)
    known = cohort[fold.train] if fold else cohort
    learned = learn(known, options, progress=progress, threads=threads, torch_threads=torch_threads)
    if not fold:
        return number, learned
    fold = fold._replace(test=fold.test & ~cohort.is_extra)
    progress.say("testing, beside the baselines")
    held = predict_held_out(learned.predictor(), cohort, fold.test, seed=options.seed)
    if not has_baselines:
        return number, held
    if options.repeats:
        held = replace(held, models=((learned.scoring, learned.onnx),))
    vocabulary = learned.scoring.vocabulary
    return number, with_baselines(
        held, vocabulary, cohort, fold, seed=options.seed, threads=threads
    )
