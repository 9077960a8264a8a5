"""Adam, with Muon for the weight matrices.

Torch's own import its compiler, which takes longer than a small cohort's training, and step one
tensor at a time.
"""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.99
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024.
WARM_UP, COOL_DOWN = 0.06, 0.7  # Shares of the steps.


def paces(steps: int) -> Iterator[float]:
    """The learning-rate schedule, as a factor for each step: linear warm-up, then linear decay."""
    for step in range(steps):
        yield min((step + 1) / (WARM_UP * steps), 1, (1 - step / steps) / COOL_DOWN)


class Optimiser:
    def __init__(self, rates: Mapping[Tensor, float], matrices: Mapping[Tensor, float]) -> None:
        """Learning rates, for Adam and for Muon. The parameters become views of one vector."""
        every = {**rates, **matrices}
        self._parameters = list(every)
        self._flat = torch.cat([each.detach().ravel() for each in every])
        self._rates = torch.cat([torch.full_like(p.detach(), r).ravel() for p, r in every.items()])
        self._mean, self._square, self._change = (torch.zeros_like(self._flat) for _ in range(3))
        sizes = [each.numel() for each in every]
        for parameter, own in zip(every, torch.split(self._flat, sizes), strict=True):
            parameter.data = own.view_as(parameter)
        parts = zip(
            every, torch.split(self._mean, sizes), torch.split(self._change, sizes), strict=True
        )
        self._matrices = [(m.view_as(p), c.view_as(p)) for p, m, c in parts][len(rates) :]
        self._steps = 0

    def step(self, loss: Tensor, pace: float) -> None:
        """`pace` multiplies every learning rate."""
        gradient = torch.cat([g.ravel() for g in torch.autograd.grad(loss, self._parameters)])
        gradient /= gradient.norm().clamp(min=1)
        self._steps += 1
        self._mean.lerp_(gradient, 1 - MOMENTUM)
        self._square.lerp_(gradient.square(), 1 - SQUARE_MOMENTUM)
        spread = (self._square / (1 - SQUARE_MOMENTUM**self._steps)).sqrt_().add_(1e-8)
        torch.div(self._mean / (1 - MOMENTUM**self._steps), spread, out=self._change)
        for mean, change in self._matrices:
            change.copy_(_orthogonal(mean))
        self._flat.addcmul_(self._change, self._rates, value=-pace)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton-Schulz orthogonalisation: every singular value is brought near 1."""
    rows, columns = matrix.shape
    wide = matrix.T if rows > columns else matrix
    wide, (a, b, c) = wide / wide.norm().clamp(min=1e-12), NEWTON_SCHULZ
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T * (rows / columns) ** 0.5 if rows > columns else wide
