"""Self-attention among a bag's instances, and attention pooling over them.

Instances are (bag, slot, width). A mask is (bag, slot), and false for padding.
"""

import torch
from torch import Tensor, nn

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
