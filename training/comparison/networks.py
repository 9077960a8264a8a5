"""Any of the networks, trained on labels."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from service.inference.findings.bags import Array, by_size
from training.comparison.candidates import ATTENTION_NETS, MI_NETS, Candidate, Hyperparameters
from training.comparison.inputs import Findings, Vectors
from training.data.folds import assign_folds
from training.nets import mi_net
from training.nets.ami_net import AmiNetPlus, Architecture, Explained
from training.nets.attention_net import AttentionNet
from training.nets.layers import HalfDropout, relu_layers
from training.nets.losses import cross_entropy, focal_loss, log_probabilities
from training.recipes.paper import validation_score

# With fewer training bags, a fifth of them is too few to stop by and too many to give up.
ENOUGH_TO_STOP = 500
SMALL_BATCH, BATCH = 16, 64
PATIENCE = 5
MOMENTUM, SLOWING = 0.9, 1e-4  # Of SGD, whose rate is divided by 1 + SLOWING * steps.
CALL_CELLS = 2**17  # Slot pairs in one call.
_MI_NETS = (mi_net.InstanceMiNet, mi_net.MiNet, mi_net.DeeplySupervisedMiNet, mi_net.ResidualMiNet)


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
