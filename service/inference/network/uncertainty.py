"""How far a risk may be from the true risk of patients like this one."""

import base64
from functools import cached_property
from typing import Self

import numpy as np

from service.inference.findings.bags import Array, Bags
from service.inference.findings.vocabulary import Stored

Z = 2.04  # For 95%, by Student's t, as the variance comes from 32 draws.


class Uncertainty(Stored):
    """Of the calibrated logit: sampling error, as posterior draws, and model misspecification."""

    draws: int
    errors: str  # (token, draw) in base64 float16. The padding's row is the intercept's.
    misfit: float  # A standard deviation.

    @classmethod
    def of(cls, errors: Array, misfit: float) -> Self:
        packed = base64.b64encode(errors.astype("<f2").tobytes()).decode()
        return cls(draws=errors.shape[1], errors=packed, misfit=round(misfit, 4))

    @cached_property
    def _rows(self) -> Array:
        rows = np.frombuffer(base64.b64decode(self.errors), "<f2").reshape(-1, self.draws)
        return rows.astype(np.float32)

    def recalibrated(self, scale: float, variance: float) -> Self:
        """`variance` is that of the new calibration itself."""
        scale = max(scale, 1)
        return self.of(self._rows * scale, ((self.misfit * scale) ** 2 + variance) ** 0.5)

    def intervals(self, bags: Bags, risks: Array) -> Array:
        """(bag, 2): the 95% interval around each of the (bag,) calibrated `risks`."""
        rows, (tokens, fractions) = self._rows, (bags.tokens, bags.fractions[:, None])
        errors = ((tokens > 0)[:, None] - fractions) @ rows.take(tokens, axis=0) + rows[0]
        if fractions.any():
            errors += fractions @ rows.take(tokens + 1, axis=0)
        variance = np.einsum("bid,bid->b", errors, errors) / self.draws + self.misfit**2
        ratios = np.exp(np.sqrt(variance)[:, None] * (Z, -Z))
        risks = risks[:, None]
        return np.asarray(risks / (risks + (1 - risks) * ratios))
