"""One test serves every kind of drift: does a share of patients differ from training's?"""

import math
from typing import NamedTuple

# The family-wise error rate of a window's tests, held by Bonferroni's correction.
FALSE_ALARMS = 0.005
# Cohen's h for a "small" difference: 30% against 21%, or 5% against 1.5%. With thousands of
# patients, less than that is real and yet not worth an alarm.
SMALLEST_SHIFT = 0.2


class Shift(NamedTuple):
    """A proportion in training and live, each with its effective number of patients."""

    training: float
    training_patients: float
    live: float
    live_patients: float

    @property
    def size(self) -> float:
        """The effect size, as Cohen's h."""
        angles = [2 * math.asin(math.sqrt(min(max(p, 0), 1))) for p in (self.training, self.live)]
        return abs(angles[0] - angles[1])

    @property
    def chance(self) -> float:
        """The p-value of a G-test, with Yates's correction, as rare findings give small counts."""
        before, now = self.training_patients, self.live_patients
        if min(before, now) < 1:
            return 1.0
        pooled = (self.training * before + self.live * now) / (before + now)
        excess = max(abs(self.live - pooled) * now - 0.5, 0)
        excess = math.copysign(excess, self.live - pooled)
        cells = [
            (size * share, sign * side * excess)
            for size, side in ((now, 1), (before, -1))
            for share, sign in ((pooled, 1), (1 - pooled, -1))
        ]
        half_g = sum((e + d) * math.log((e + d) / e) for e, d in cells if e > 0 and e + d > 0)
        return math.erfc(math.sqrt(max(half_g, 0)))

    def thinned(self, training: float, live: float) -> "Shift":
        """With these shares of each side's patients."""
        return self._replace(
            training_patients=training * self.training_patients,
            live_patients=live * self.live_patients,
        )

    def is_alarming(self, tests: int) -> bool:
        return self.size >= SMALLEST_SHIFT and self.chance * tests < FALSE_ALARMS

    def __str__(self) -> str:
        return f"{self.live:.1%} of patients, against {self.training:.1%} in training"
