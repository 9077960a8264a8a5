"""One job trains one candidate on one fold. Results are saved as they arrive, so runs resume."""

import copy
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
from scipy.sparse import issparse
from scipy.special import softmax
from torch import Tensor, nn

from aminet.arrays import Array
from aminet.drafts import replacing
from aminet.findings.bags import by_size
from training.cohort.cohort import Cohort
from training.cohort.folds import assign_folds, held_out_folds
from training.comparison.candidates import (
    ATTENTION_NETS,
    MI_NETS,
    RECIPES,
    Candidate,
    Hyperparameters,
)
from training.comparison.inputs import Data, Findings, Vectors, cohort_of, prepare
from training.comparison.vectors import VectorBags
from training.nets import mi_nets
from training.nets.ami_net import AmiNetPlus, Architecture, Explained
from training.nets.blocks import (
    HalfDropout,
    cross_entropy,
    focal_loss,
    log_probabilities,
    relu_layers,
)
from training.nets.mi_nets import AttentionNet
from training.options import FitOptions
from training.pipeline.learn import learn
from training.recipes.calibration import two_sided
from training.recipes.matrix import DENSE_COLUMNS, AllClasses
from training.recipes.paper import validation_score
from training.runtime.progress import Progress
from training.runtime.torch_state import training_state
from training.runtime.workers import on_cores
from training.validation.baselines import BASELINES, fit_tuned

# With fewer training bags, a fifth of them is too few to stop by and too many to give up.
ENOUGH_TO_STOP = 500
SMALL_BATCH, BATCH = 16, 64
PATIENCE = 5
MOMENTUM, SLOWING = 0.9, 1e-4  # Of SGD, whose rate is divided by 1 + SLOWING * steps.
CALL_CELLS = 2**17  # Slot pairs in one call.
_MI_NETS = (
    mi_nets.InstanceMiNet,
    mi_nets.MiNet,
    mi_nets.DeeplySupervisedMiNet,
    mi_nets.ResidualMiNet,
)


class CandidateNetwork(nn.Module):
    """A candidate's network over one fold's inputs. From rows, it gives (level, row, class)."""

    def __init__(self, candidate: Candidate, inputs: Findings | Vectors, classes: int) -> None:
        super().__init__()
        self.inputs, (_, name, settings) = inputs, candidate
        self.embed, features = inputs.embedding(settings.width)
        outputs, width = 1 if classes == 2 else classes, settings.width
        self.body: nn.Module
        if name in MI_NETS or name in ATTENTION_NETS:
            published = (128, 128, 128) if name == "mi-net-rc" else (256, 128, 64)
            widths = (features, *(settings.layers or published))
            if name in MI_NETS:
                self.body = _MI_NETS[MI_NETS.index(name)](widths, outputs, settings.pooling)
            else:
                self.body = AttentionNet(widths, outputs, gated=name == "gated-attention")
            return
        if isinstance(inputs, Vectors):
            self.embed = nn.Sequential(relu_layers((features, width)), HalfDropout())
        hidden, last = settings.layers or (max(width // 2, 1), max(width // 4, 1))
        shape = Architecture(
            width=width,
            heads=settings.heads,
            layers=(hidden, last),
            gate=last,
            embedding_spread=0,
            pooling=settings.view,
            slots=int(inputs.sizes.max()) if name == "ami-net-plus-slot-gate" else None,
        )
        self.body = AmiNetPlus(shape, outputs)

    def forward(self, rows: Array) -> Tensor:
        parts, logits = list(by_size(self.inputs.sizes[rows], CALL_CELLS)), []
        for part in parts:
            instances = self.embed(*self.inputs.batch(rows[part]))
            sizes = torch.as_tensor(self.inputs.sizes[rows[part], None])
            output = self.body(instances, torch.arange(instances.shape[1]) < sizes)
            logits.append(output.logits[None] if isinstance(output, Explained) else output)
        return torch.cat(logits, dim=1)[:, np.argsort(np.concatenate(parts))]

    @torch.no_grad()
    def probabilities(self, rows: Array) -> Array:
        self.eval()
        return log_probabilities(self(rows).double()).exp().mean(dim=0).numpy()


def train_network(
    network: CandidateNetwork,
    candidate: Candidate,
    rows: Array,
    labels: Array,
    groups: Array,
    *,
    seed: int,
) -> None:
    """`rows` index the cohort's (bag,) `labels` and `groups`. A large fold stops early."""
    settings, random = candidate.settings, np.random.default_rng(seed)
    held, batch = rows[:0], SMALL_BATCH
    if len(rows) >= ENOUGH_TO_STOP:
        aside = assign_folds(labels[rows], groups[rows], 5, seed) == 0
        rows, held, batch = rows[~aside], rows[aside], BATCH
    focal = partial(focal_loss, positive_weight=settings.positive_weight)
    loss = focal if settings.loss == "focal" else cross_entropy
    # As Wang et al. (2018) train: one bag at a time, on the sum of the levels' losses.
    if is_sgd := settings.optimiser == "sgd":
        batch = 1
    optimiser = _optimiser(network, settings)
    best_score, best_epoch, best = -np.inf, 0, None
    for epoch in range(settings.epochs):
        network.train()
        for some in np.array_split(random.permutation(rows), -(-len(rows) // batch)):
            levels = network(some)
            truth = torch.as_tensor(labels[some]).repeat(len(levels))
            optimiser.zero_grad()
            (loss(levels.flatten(0, 1), truth) * (len(levels) if is_sgd else 1)).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
        for group in optimiser.param_groups:
            group["lr"] = settings.rate * _pace(settings, epoch + 1, len(rows))
        if len(held):
            logs = np.log(network.probabilities(held) + 1e-300)
            reached = validation_score(logs, labels[held])
            if reached > best_score:
                best_score, best_epoch, best = reached, epoch, copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= PATIENCE:
                break
    if best is not None:
        network.load_state_dict(best)


def _optimiser(network: nn.Module, settings: Hyperparameters) -> torch.optim.Optimizer:
    every = list(network.parameters())
    if settings.optimiser == "adamw":
        return torch.optim.AdamW(every, settings.rate, weight_decay=settings.decay, fused=True)
    # The gradient of a penalty of `decay` times the squared weights, which spares the biases.
    groups: list[dict[str, Any]] = [
        {"params": [p for p in every if p.ndim > 1], "weight_decay": 2 * settings.decay},
        {"params": [p for p in every if p.ndim <= 1]},
    ]
    return torch.optim.SGD(groups, settings.rate, MOMENTUM, nesterov=True, fused=True)


def _pace(settings: Hyperparameters, epochs: int, bags: int) -> float:
    """The share of the rate that is left after so many epochs."""
    if settings.optimiser == "sgd":
        return 1 / (1 + SLOWING * epochs * bags)
    return float(1 + np.cos(np.pi * epochs / settings.epochs)) / 2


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
