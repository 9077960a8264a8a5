"""Earlier multiple-instance networks, which `compare` measures AMI-Net+ against."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from training.nets.blocks import (
    BagPooling,
    GatedAttention,
    HalfDropout,
    dense,
    log_probabilities,
    pool_bags,
    relu_layers,
)

# The four networks of "Revisiting Multiple Instance Neural Networks" (Wang et al., 2018).
# Each gives logits as (level, bag, class). Every level is trained, and a prediction is the mean of
# their probabilities. Padding is dropped on the way in, because these bags differ most in size.


class MiNet(nn.Module):
    """MI-Net (equation 2): pools the last layer's instance vectors, then scores the bag.

    logit = w · pool_j(x_j^L) + b
    """

    def __init__(self, widths: Sequence[int], outputs: int, pooling: BagPooling) -> None:
        super().__init__()
        self.pooling = pooling
        self.layers = relu_layers(widths)
        self.drop = HalfDropout()
        self.heads = nn.ModuleList(dense(width, outputs) for width in self._scored(widths))

    def _scored(self, widths: Sequence[int]) -> Sequence[int]:
        return widths[-1:]

    def _pooled_levels(self, instances: Tensor, mask: Tensor) -> Iterator[Tensor]:
        rows, sizes = instances[mask], mask.sum(dim=1)
        for layer in self.layers:
            rows = layer(rows)
            yield pool_bags(self.drop(rows), sizes, self.pooling)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        rows = self.drop(self.layers(instances[mask]))
        return torch.stack([self.heads[0](pool_bags(rows, mask.sum(dim=1), self.pooling))])


class InstanceMiNet(MiNet):
    """mi-Net (equation 1): gives each instance a probability, then pools those.

    P = pool_j(sigmoid(w · x_j^L + b))

    Several classes take a softmax instead, and the pooled shares are scaled to sum to 1.
    """

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        scores = self.heads[0](self.drop(self.layers(instances[mask])))
        # In double precision, where a sure instance's probability is still short of 1.
        shares = log_probabilities(scores.double().clamp(-30, 30)).exp()
        if scores.shape[1] == 1:
            logits = pool_bags(shares[:, 1:], mask.sum(dim=1), self.pooling).logit(eps=1e-14)
        else:
            logits = pool_bags(shares, mask.sum(dim=1), self.pooling).clamp(min=1e-30).log()
        return logits.float().unsqueeze(0)


class DeeplySupervisedMiNet(MiNet):
    """MI-Net with deep supervision (equation 3): every layer is pooled and scored.

    logit^l = w^l · pool_j(x_j^l) + b^l
    """

    def _scored(self, widths: Sequence[int]) -> Sequence[int]:
        return widths[1:]

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        levels = zip(self.heads, self._pooled_levels(instances, mask), strict=True)
        return torch.stack([head(pooled) for head, pooled in levels])


class ResidualMiNet(MiNet):
    """MI-Net with residual connections (equation 4): each layer adds to the bag's vector.

    X^l = pool_j(x_j^l) + X^(l-1),   logit = w · X^L + b
    """

    def __init__(self, widths: Sequence[int], outputs: int, pooling: BagPooling) -> None:
        if len(set(widths[1:])) > 1:
            raise ValueError(f"Residual layers must be equally wide; got {widths[1:]}.")
        super().__init__(widths, outputs, pooling)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        return torch.stack([self.heads[0](sum(self._pooled_levels(instances, mask)))])


class AttentionNet(nn.Module):
    """logit = w · Σ_j a_j x_j^L + b, where a is plain or gated attention over x^L.

    Logits are (level, bag, class), with one level.
    """

    def __init__(self, widths: Sequence[int], outputs: int, *, gated: bool) -> None:
        super().__init__()
        self.layers = relu_layers(widths)
        self.drop = HalfDropout()
        self.attend = GatedAttention(widths[-1], widths[-1], gated=gated)
        self.head = dense(widths[-1], outputs)

    def forward(self, instances: Tensor, mask: Tensor) -> Tensor:
        hidden = self.drop(self.layers(instances))
        pooled = (self.attend(hidden, mask).unsqueeze(-1) * hidden).sum(dim=1)
        return torch.stack([self.head(pooled)])
