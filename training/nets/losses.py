"""Losses. Logits are (bag, class), with one class for a binary target. Labels are (bag,)."""

import torch
from torch import Tensor
from torch.nn import functional


def log_probabilities(logits: Tensor) -> Tensor:
    """(bag, class), where a binary target now has two classes: no event, then event."""
    if logits.shape[-1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim=-1)
    return functional.log_softmax(logits, dim=-1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """-log p, where p is the probability given to the true class."""
    return functional.nll_loss(log_probabilities(logits), labels)


def focal_loss(
    logits: Tensor, labels: Tensor, *, positive_weight: float = 0.75, focusing: float = 2.0
) -> Tensor:
    """-w (1 - p)^γ log p, where p is the probability given to the true class (equation 13).

    The paper's α = 0.25 weighs the patients without the event, so those with it weigh 0.75.
    Several classes all weigh 1.
    """
    log_p = log_probabilities(logits).gather(1, labels[:, None]).squeeze(1)
    losses = -((1 - log_p.exp()) ** focusing) * log_p
    if logits.shape[-1] == 1:
        losses = losses * torch.where(labels == 1, positive_weight, 1 - positive_weight)
    return losses.mean()
