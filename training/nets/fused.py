"""A `SummingNet`'s arithmetic, arranged for ONNX Runtime. `check_parity` holds it to the original.

Its kernels are slow on a short last axis, and each node has a fixed cost. So after self-attention
the axes are (feature, finding), with all bags end to end, and each bias rides in its product.
"""

from typing import Any

import torch
from torch import Tensor, nn

from aminet.findings.vocabulary import PADDING
from training.nets.ami_net import LEAST_SIZE, Explained, SummingNet, leads, size
from training.nets.blocks import GatedAttention, SelfAdaptivePooling


class _Attention(torch.autograd.Function):
    """ONNX Runtime's own operator: the projections, and attention over each bag's first `sizes`."""

    @staticmethod
    def forward(_: Any, instances: Tensor, *rest: Any) -> Tensor:
        return instances.clone()  # The tracer needs only its shape.

    @staticmethod
    def symbolic(graph: Any, instances: Any, weight: Any, bias: Any, sizes: Any, heads: int) -> Any:
        node = graph.op(
            "com.microsoft::Attention", instances, weight, bias, sizes, num_heads_i=heads
        )
        return node.setType(instances.type())


def _dense(layer: nn.Module, columns: Tensor) -> Tensor:
    assert isinstance(layer, nn.Linear)
    return torch.addmm(layer.bias[:, None], layer.weight, columns)


class Fused(nn.Module):
    def __init__(self, network: SummingNet) -> None:
        super().__init__()
        self.body, self.scale = network.body, network.scale
        for name, rows in (("embed", network.embed.rows), ("main", network.main.rows)):
            self.register_buffer(f"{name}_rows", rows.detach()[:-1].clone())
            self.register_buffer(f"{name}_steps", rows.detach().diff(dim=0))

    def forward(self, tokens: Tensor, fractions: Tensor) -> Explained:
        body, mask = self.body, (tokens != PADDING).float()
        relate, attend, pool = body.relate, body.attend, body.pool
        assert relate is not None
        assert isinstance(attend, GatedAttention)
        assert isinstance(pool, SelfAdaptivePooling)
        assert attend.gate is not None
        rows = {name: nn.functional.embedding(tokens, own) for name, own in self.named_buffers()}
        instances = rows["embed_rows"] + fractions.unsqueeze(-1) * rows["embed_steps"]
        main = rows["main_rows"] + fractions.unsqueeze(-1) * rows["main_steps"]

        project, width = relate.project, relate.merge.in_features
        lengths = mask.sum(dim=1).int()
        heads = _Attention.apply(instances, project.weight.T, project.bias, lengths, relate.heads)  # type: ignore[no-untyped-call]
        related = relate.norm(relate.merge(heads.reshape(-1, width)) + instances.reshape(-1, width))
        hidden = _dense(body.layers[2], body.layers[1](_dense(body.layers[0], related.T)))

        by_class = hidden.reshape(body.outputs, body.features, -1)
        top, total = by_class.amax(dim=1, keepdim=True), by_class.sum(dim=1)
        beyond = (by_class - top).exp().sum(dim=1).log()
        of_top, of_mean, of_sum, of_lse = pool.mix.weight[0].tolist()
        pooled = (of_top + of_lse) * top.squeeze(1) + (of_mean / body.features + of_sum) * total
        pooled = pooled + of_lse * beyond + pool.mix.bias

        gated = _dense(attend.content, hidden).tanh() * _dense(attend.gate, hidden).sigmoid()
        gates = torch.mm(attend.weigh.weight, gated).exp() * mask.reshape(1, -1)
        columns = main.reshape(-1, body.outputs + 1).T
        shares = torch.tensor([[1 / body.outputs] * body.outputs + [1]])
        sizes = torch.addmm(torch.tensor([[LEAST_SIZE**2]]), shares, columns * columns).sqrt()
        flat = gates * self.scale * (columns[: body.outputs] + sizes * pooled)

        contributions = flat.T.reshape(tokens.shape[0], -1, body.outputs)
        logits = body.bias + contributions.sum(dim=1)
        if body.outputs > 1:
            effects, spreads = main[..., :-1], main[..., -1:]
            sizes = size(leads(effects, logits), spreads).reshape(1, -1)
        weights = (gates * sizes).reshape_as(tokens)
        return Explained(
            logits, weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-20), contributions
        )
