"""AMI-Net+ (Wang, Poon and Poon, 2019), and AMI-Net before it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from service.inference.findings.bags import Bags
from service.inference.findings.vocabulary import PADDING
from training.nets.attention import GatedAttention, SelfAttention, SlotGate
from training.nets.embedding import FindingEmbedding
from training.nets.pooling import FeaturePooling, OneViewPooling, SelfAdaptivePooling


@dataclass(frozen=True, kw_only=True)
class Architecture:
    width: int
    heads: int  # With 0 there is no self-attention.
    layers: tuple[int, int]
    gate: int
    embedding_spread: float
    pooling: FeaturePooling = "adaptive"
    activation: type[nn.Module] = nn.ReLU
    slots: int | None = None  # The longest bag, for the published gate.


class Explained(NamedTuple):
    logits: Tensor  # (bag, class)
    attention: Tensor  # (bag, slot)
    contributions: Tensor  # (bag, slot, class)


class AmiNetPlus(nn.Module):
    """logit = bias + Σ_j c_j, where c_j = a_j s_j.

    h_j = FC(FC(SelfAttention(X)_j)), s_j = SelfAdaptivePooling(h_j), a = GatedAttention(h).
    Each class has its own h_j, s_j and bias. Attention is shared.

    AMI-Net is the same with a plain sum as its pooling. With the published gate, a = SlotGate(s).
    """

    def __init__(self, shape: Architecture, outputs: int) -> None:
        super().__init__()
        hidden, self.features = shape.layers
        self.outputs = outputs
        self.relate = SelfAttention(shape.width, shape.heads) if shape.heads else None
        self.layers = nn.Sequential(
            nn.Linear(shape.width, hidden),
            shape.activation(),
            nn.Linear(hidden, outputs * self.features),
        )
        self.pool: SelfAdaptivePooling | OneViewPooling = (
            SelfAdaptivePooling(self.features)
            if shape.pooling == "adaptive"
            else OneViewPooling(self.features, shape.pooling)
        )
        self.attend = (
            SlotGate(shape.slots, outputs)
            if shape.slots
            else GatedAttention(outputs * self.features, shape.gate)
        )
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, instances: Tensor, mask: Tensor) -> Explained:
        """`instances` are (bag, slot, width), and the (bag, slot) `mask` is false for padding."""
        hidden, scores = self.score(instances, mask)
        attention = self.attend(scores if isinstance(self.attend, SlotGate) else hidden, mask)
        contributions = attention.unsqueeze(-1) * scores
        return Explained(self.bias + contributions.sum(dim=1), attention, contributions)

    def score(self, instances: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """h as (bag, slot, feature), and s as (bag, slot, class)."""
        hidden = self.layers(self.relate(instances, mask) if self.relate else instances)
        by_class = hidden.reshape(mask.shape[0], mask.shape[1], self.outputs, self.features)
        return hidden, self.pool(by_class)


class FindingsNet(nn.Module):
    """AMI-Net+ over bags of findings: the network that is exported and served."""

    def __init__(self, shape: Architecture, *, tokens: int, outputs: int) -> None:
        super().__init__()
        self.embed = FindingEmbedding(tokens, shape.width, spread=shape.embedding_spread)
        self.body = AmiNetPlus(shape, outputs)

    def forward(self, tokens: Tensor, fractions: Tensor) -> Explained:
        """Both are (bag, slot), as `Bags` has them."""
        explained: Explained = self.body(self.embed(tokens, fractions), tokens != PADDING)
        return explained

    def run(self, bags: Bags) -> Explained:
        return self.forward(*as_tensors(bags, self.body.bias.device))


def as_tensors(bags: Bags, device: torch.device) -> tuple[Tensor, Tensor]:
    """The tokens and the fractions."""
    tokens = torch.as_tensor(bags.tokens, dtype=torch.int64, device=device)
    return tokens, torch.as_tensor(bags.fractions, device=device)
