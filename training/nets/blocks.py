"""The networks' blocks: embedding, attention, pooling, dense layers and losses."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class FindingEmbedding(nn.Module):
    """x_j = (1 - f_j) E[t_j] + f_j E[t_j + 1]

    A symptom or category has f = 0. A number lies between the rows of two neighbouring knots.
    """

    def __init__(self, tokens: int, width: int, *, spread: float) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.randn(tokens + 1, width) * spread)

    def forward(self, tokens: Tensor, fractions: Tensor) -> Tensor:
        flat = tokens.flatten()
        # Several times faster than `nn.Embedding` to differentiate on a CPU.
        low, high = self.rows.index_select(0, flat), self.rows.index_select(0, flat + 1)
        mixed = low + fractions.reshape(-1, 1) * (high - low)
        return mixed.reshape(tokens.shape[0], tokens.shape[1], self.rows.shape[1])


# Self-attention among a bag's instances, and attention pooling over them.
# Instances are (bag, slot, width). A mask is (bag, slot), and false for padding.

# Finite, so that a bag with nothing in it gives zeros rather than NaN.
MASKED = -1e9


class SelfAttention(nn.Module):
    """Multi-head self-attention with a residual connection and layer norm (equations 3 to 6).

    head_i = softmax(X Wq_i (X Wk_i)ᵀ / √d) X Wv_i
    output = LayerNorm(X + concat(head_1 … head_H) Wo)

    Written out because `nn.MultiheadAttention` freezes the example's shape on export.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"The width must be a multiple of the heads; got {width} and {heads}.")
        self.heads, self.head_width = heads, width // heads
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        bags, slots, width = instances.shape
        projected = self.project(instances).reshape(bags, slots, 3, self.heads, self.head_width)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        padding = torch.where(mask, 0.0, MASKED)[:, None, None, :]
        heads = nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=padding)
        merged = self.merge(heads.transpose(1, 2).reshape(bags, slots, width))
        output: Tensor = self.norm(instances + merged)
        return output


class GatedAttention(nn.Module):
    """Weights over a bag's instances that sum to 1 (equations 10 and 11).

    a = softmax_j(w · (tanh(V h_j) * sigmoid(U h_j))), or without the sigmoid if not `gated`
    """

    def __init__(self, width: int, hidden: int, *, gated: bool = True) -> None:
        super().__init__()
        self.content = nn.Linear(width, hidden)
        self.gate = nn.Linear(width, hidden) if gated else None
        self.weigh = nn.Linear(hidden, 1, bias=False)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        return masked_softmax(self.scores(instances), mask)

    def scores(self, instances: Tensor) -> Tensor:
        """Before the softmax."""
        gated = torch.tanh(self.content(instances))
        if self.gate is not None:
            gated = gated * torch.sigmoid(self.gate(instances))
        scores: Tensor = self.weigh(gated).squeeze(-1)
        return scores


class SlotGate(nn.Module):
    """The gate of the authors' code: dense layers across the scores s of a bag's padded slots.

    a = softmax_j(w_j (tanh(V s) * sigmoid(U s))_j)

    Each slot has weights of its own, so the result depends on the order of the instances.
    """

    def __init__(self, slots: int, outputs: int) -> None:
        super().__init__()
        self.content = nn.Linear(slots * outputs, slots)
        self.gate = nn.Linear(slots * outputs, slots)
        self.weigh = nn.Parameter(torch.ones(slots))

    def forward(self, scores: Tensor, mask: Tensor) -> Tensor:
        filled = (scores * mask.unsqueeze(-1)).flatten(1)
        across = nn.functional.pad(filled, (0, self.content.in_features - filled.shape[1]))
        gated = self.weigh * torch.tanh(self.content(across)) * torch.sigmoid(self.gate(across))
        return masked_softmax(gated[:, : mask.shape[1]], mask)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.masked_fill(~mask, MASKED).softmax(dim=1) * mask


BagPooling = Literal["max", "mean", "lse"]
FeaturePooling = Literal["adaptive", "max", "sum", "attention"]
LSE_SHARPNESS = 4.0


def pool_bags(rows: Tensor, sizes: Tensor, how: BagPooling) -> Tensor:
    """From every bag's instances, end to end and without padding, to (bag, feature).

    max_j x_j,   (1/m) Σ_j x_j,   or   (1/r) log((1/m) Σ_j exp(r x_j))   (Wang et al. 2018, eq. 5)
    """
    if how != "lse":
        return torch.segment_reduce(rows, how, lengths=sizes)
    top = torch.segment_reduce(rows.detach(), "max", lengths=sizes)
    shifted = LSE_SHARPNESS * (rows - top.repeat_interleave(sizes, dim=0))
    return top + torch.segment_reduce(shifted.exp(), "mean", lengths=sizes).log() / LSE_SHARPNESS


class SelfAdaptivePooling(nn.Module):
    """A learned mix of four views of each instance (equations 7 and 8).

    s_j = W · (max_k h_jk, mean_k h_jk, Σ_k h_jk, log Σ_k exp h_jk) + b
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.mix = nn.Linear(4, 1)
        # The sum is `features` times the mean, and would drown the other views at the start.
        with torch.no_grad():
            self.mix.weight.copy_(torch.tensor([[0.1, 0.5, 0.5 / features, 0.1]]))
            self.mix.bias.fill_(-0.1 * torch.tensor(float(features)).log().item())

    def forward(self, instances: Tensor) -> Tensor:
        total = instances.sum(dim=-1)
        views = (
            instances.max(dim=-1).values,
            total / instances.shape[-1],
            total,
            instances.logsumexp(dim=-1),
        )
        scores: Tensor = self.mix(torch.stack(views, dim=-1)).squeeze(-1)
        return scores


class OneViewPooling(nn.Module):
    """What self-adaptive pooling is compared with.

    s_j = w v_j + b, where v_j is max_k h_jk, or Σ_k h_jk, or Σ_k softmax_k(A h_j + c) h_jk
    """

    def __init__(self, features: int, view: FeaturePooling) -> None:
        super().__init__()
        self.view = view
        self.weigh = nn.Linear(features, features) if view == "attention" else None
        self.mix = nn.Linear(1, 1)
        nn.init.constant_(self.mix.weight, 1 / features if view == "sum" else 1)
        nn.init.zeros_(self.mix.bias)

    def forward(self, instances: Tensor) -> Tensor:
        if self.weigh is not None:
            instances = instances * self.weigh(instances).softmax(dim=-1)
        view = instances.amax(dim=-1) if self.view == "max" else instances.sum(dim=-1)
        scores: Tensor = self.mix(view.unsqueeze(-1)).squeeze(-1)
        return scores


# Fully connected layers, as Wang et al. (2018) set them up.


class HalfDropout(nn.Module):
    """Dropout of a half, from one random bit for each value. Torch's own draws a whole number for
    each, which takes a third of these networks' time on a CPU."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        words = torch.empty(-(-values.numel() // 64), dtype=torch.int64).random_(-(2**63), None)
        bits = np.unpackbits(words.numpy().view(np.uint8), count=values.numel())
        return values * torch.as_tensor(2 * bits).to(values).reshape(values.shape)


def dense(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def relu_layers(widths: Sequence[int]) -> nn.Sequential:
    """x^l = ReLU(W^l x^(l-1) + b^l), from the first width through each of the others."""
    return nn.Sequential(*(nn.Sequential(dense(a, b), nn.ReLU()) for a, b in pairwise(widths)))


# Losses. Logits are (bag, class), with one class for a binary target. Labels are (bag,).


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
