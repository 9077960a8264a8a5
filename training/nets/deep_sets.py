"""Deep Sets (Zaheer et al., 2017): the default recipe's intermediate teacher, never served."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from service.inference.findings.vocabulary import PADDING
from training.nets.embedding import FindingEmbedding

CODE_WIDTH = 32


class DeepSets(nn.Module):
    """logit = bias + Σ_j u_j + f(Σ_j e_j) - f(0), for main effects u_j and codes e_j.

    Each finding's part in the interactions starts from its leave-one-out effect d_j, and the
    parts add up to exactly f(Σ e) - f(0):

    d_j = f(Σ e) - f(Σ e - e_j)
    part_j = d_j + (f(Σ e) - f(0) - Σ d) |d_j| / Σ |d|
    """

    def __init__(self, *, tokens: int, outputs: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.main = FindingEmbedding(tokens, outputs, spread=0)
        self.codes = FindingEmbedding(tokens, CODE_WIDTH, spread=0)
        self.offsets = nn.Parameter(torch.randn(CODE_WIDTH) / 2)
        self.mix = nn.Linear(CODE_WIDTH, CODE_WIDTH)
        self.out = nn.Linear(CODE_WIDTH, outputs)
        for weights in (self.mix.bias, *self.out.parameters()):
            nn.init.zeros_(weights)
        nn.init.normal_(self.mix.weight, std=CODE_WIDTH**-0.5)

    def of_sum(self, codes: Tensor) -> Tensor:
        hidden = silu(codes + self.offsets)
        effect: Tensor = self.out(hidden + silu(self.mix(hidden)))
        return effect

    def of_nothing(self) -> Tensor:
        return self.of_sum(torch.zeros_like(self.offsets))

    @torch.no_grad()
    def contributions(self, tokens: Tensor, fractions: Tensor) -> Tensor:
        """(bag, slot, class): each finding's main effect plus its part in the interactions."""
        mask = (tokens != PADDING).unsqueeze(-1).float()
        codes = self.codes(tokens, fractions) * mask
        total = codes.sum(dim=1, keepdim=True)
        both = self.of_sum(torch.cat([total, total - codes], dim=1))
        whole, effects = both[:, :1], (both[:, :1] - both[:, 1:]) * mask
        rest = whole - self.of_nothing() - effects.sum(dim=1, keepdim=True)
        sizes = (effects.abs() + 1e-4) * mask
        parts = effects + sizes * (rest / sizes.sum(dim=1, keepdim=True).clamp(min=1e-20))
        main: Tensor = self.main(tokens, fractions)
        return main * mask + parts
