"""The published recipe: the full-size network, trained on the labels with focal loss."""

import copy

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from aminet.arrays import Array
from aminet.findings.bags import Bags
from training.cohort.folds import assign_folds
from training.nets.ami_net import Architecture, FindingsNet
from training.nets.blocks import focal_loss
from training.recipes.augment import Consultations
from training.recipes.training_set import Trained, TrainingSet

SHAPE = Architecture(width=512, heads=8, layers=(256, 128), gate=128, embedding_spread=0.03)
EPOCHS = 500
BATCH = 64
PATIENCE_STEPS = 1000


def train(data: TrainingSet) -> Trained:
    """Early stopping is on a fifth of the training fold. The authors' code used the test fold."""
    random = np.random.default_rng(data.seed)
    held = assign_folds(data.y, data.groups, 5, data.seed) == 0
    bags, labels = data.bags[~held], torch.as_tensor(data.y[~held], device=data.device)
    weights, consult = data.labels.weights, Consultations(data.vocabulary, bags, data.outputs)
    network = FindingsNet(SHAPE, tokens=data.vocabulary.size, outputs=data.outputs)
    network.to(data.device)
    optimiser = torch.optim.Adam(
        network.parameters(), 1e-5, betas=(0.9, 0.98), eps=1e-8, fused=True
    )
    known = held & (weights > 0)
    best_score, best_step, best, step = -np.inf, 0, network, 0
    for epoch in range(EPOCHS):
        for rows in np.array_split(_epoch(weights[~held], random), -(-len(bags) // BATCH)):
            optimiser.zero_grad()
            logits = network.run(consult(bags[rows], random)).logits
            focal_loss(logits, labels[rows]).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            if (step := step + 1) == data.steps:
                break
        reached = validation_score(_logits(network, data.bags[known]), data.y[known])
        if reached > best_score:
            best_score, best_step, best = reached, step, copy.deepcopy(network)
        data.progress.tick(f"epoch {epoch + 1} of at most {EPOCHS}", (epoch + 1) / EPOCHS)
        if step == data.steps or step - best_step >= PATIENCE_STEPS:
            break
    return Trained(best, _logits(best, data.bags[held]), data.labels[held])


def _epoch(weights: Array, random: np.random.Generator) -> Array:
    """Every row once or, where some are censored, a sample by their IPCW weights."""
    if (weights == 1).all():
        return random.permutation(len(weights))
    return random.choice(len(weights), len(weights), p=weights / weights.sum())


@torch.no_grad()
def _logits(network: FindingsNet, bags: Bags) -> Array:
    starts = range(0, len(bags), 4 * BATCH)
    return torch.cat([network.run(bags[i : i + 4 * BATCH]).logits for i in starts]).cpu().numpy()


def validation_score(logits: Array, labels: Array) -> float:
    """Of (row, output) logits and (row,) labels: the AUC, or else the negative focal loss."""
    logits = np.diff(logits) if logits.shape[1] == 2 else logits
    if logits.shape[1] == 1 and len(np.unique(labels)) == 2:
        return float(roc_auc_score(labels, logits[:, 0]))
    return -float(focal_loss(torch.as_tensor(logits), torch.as_tensor(labels)))
