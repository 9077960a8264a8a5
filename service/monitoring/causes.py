"""Why a finding drifted. A cause is named only if undoing it gives back training's distribution.

- A new name: a finding has become rarer, and an unknown name would restore it. If several would,
  spelling decides, or none is named. An unrelated symptom that is just as common can be mistaken
  for it.
- A change of unit: the values differ by one factor of 1.75 or more, or as °C does from °F. Or 5% of
  patients had a result that could not be used.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.errors import RefusalError
from aminet.findings.encoder import Encoder
from aminet.findings.vocabulary import Finding, Statement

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
    def p_value(self) -> float:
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
        return self.size >= SMALLEST_SHIFT and self.p_value * tests < FALSE_ALARMS

    def __str__(self) -> str:
        return f"{self.live:.1%} of patients, against {self.training:.1%} in training"


MISFIT_CHANCE = 0.01
# Units differ by at least this much, as °C and °F do. Less is more often a change of patients.
SMALLEST_FACTOR = 1.75
FEWEST_VALUES = 20
# Knots are coarse, so the factor is sought on both sides of the medians' ratio.
_NEAR = 2 ** np.linspace(-1, 1, 81)


def _agree(shifts: Sequence[Shift], tolerated: float) -> bool:
    return all(s.size < tolerated or s.p_value * len(shifts) > MISFIT_CHANCE for s in shifts)


def _spread(finding: Finding, values: Array, trained: float) -> list[Shift]:
    """The share of values under each cut between knots, and far outside them all."""
    knots, known = np.array(finding.knots), max(sum(finding.shares), 1e-12)
    margin = (knots[-1] - knots[0]) / 2
    cuts = [knots[0] - margin, *(knots[1:] + knots[:-1]) / 2, knots[-1] + margin]
    before = [0, *np.cumsum(finding.shares) / known]
    now = np.searchsorted(np.sort(values), cuts) / len(values)
    return [
        Shift(min(b, 1), trained * known, n, len(values)) for b, n in zip(before, now, strict=True)
    ]


def changed_unit(finding: Finding, values: Array, trained: float) -> str:
    """How the values moved and, if a change of scale explains it, advice to check the unit.

    `values` are the (patient,) live ones, and `trained` is the number of training patients.
    """
    knots = np.array(finding.knots)
    # Zero is zero in any unit, and would hide a change in a number that is mostly zero.
    below = np.cumsum(np.where(knots == 0, 0, finding.shares))
    usual = knots[np.argmax(below >= below[-1] / 2)]
    if not (usual and values.any()):
        return ""

    def median(some: Array) -> float:
        return float(np.quantile(some[some != 0], 0.5, method="lower"))

    def is_as_trained(some: Array) -> bool:
        return _agree(_spread(finding, some, trained), SMALLEST_SHIFT)

    def is_rescaled(some: Array) -> bool:
        if len(some) < FEWEST_VALUES or not some.any():
            return False
        factors = _NEAR * median(some) / usual
        undone = [some / f for f in factors if f > 0 and max(f, 1 / f) >= SMALLEST_FACTOR]
        undone += [(some - 32) / 1.8, some * 1.8 + 32] if 30 < usual < 110 else []  # Temperatures.
        return any(map(is_as_trained, undone))

    aside = ", zeros aside," if 0 in knots else ""
    moved = f" Its median{aside} is {median(values):g}, and was about {usual:g}."
    # Perhaps only some callers have changed theirs, and the others' values are as they were.
    inside = (knots[0] <= values) & (values <= knots[-1])
    is_mixed = inside.any() and is_as_trained(values[inside]) and is_rescaled(values[~inside])
    if not (is_mixed or is_rescaled(values)):
        return moved
    unit = f" ({finding.unit})" if finding.unit else ""
    return f"{moved} Values look like training's on another scale. Check its unit{unit}."


def _fits(
    finding: Finding, recorded: list[Any], patients: int, trained: float, ignored: Collection[str]
) -> bool:
    if finding.kind == "number":
        shifts = _spread(finding, np.array(recorded, float), trained)
        pairs = [(sum(finding.shares), len(recorded))]
    else:
        shifts, counts = [], Counter(recorded)
        answers = zip(finding.shares, (*finding.states, *finding.categories), strict=True)
        pairs = [(share, counts[answer]) for share, answer in answers if answer not in ignored]
    shifts += [Shift(min(before, 1), trained, n / patients, patients) for before, n in pairs]
    return _agree(shifts, SMALLEST_SHIFT / 2)


def _read_as(finding: Finding, said: Counter[Statement], encoder: Encoder) -> list[Any]:
    """What would have been recorded, had these been said of that finding."""
    found: list[Any] = []
    for (_, state, text), times in said.items():
        try:
            reading = encoder.read((finding.name, state, text))
        except RefusalError:
            continue
        if reading and (each := reading.instance):
            found += [each.state if each.value is None else each.value] * times
    return found


def new_names(
    lost: Sequence[tuple[Finding, list[Any]]],
    unknown: Mapping[str, Counter[Statement]],
    spelt_like: Mapping[str, Sequence[str]],
    encoder: Encoder,
    patients: int,
    trained: float,
) -> dict[str, str]:
    """For each lost finding, the one unknown name whose values would restore its distribution.

    Args:
        lost: findings that became rarer, each with its live values.
        unknown, spelt_like: by unknown name, its statements and the findings spelt like it.
        patients, trained: how many are in the window, and were in training.
    """
    # How often a symptom is denied then depends on what was asked.
    asked = {"absent"} if encoder.vocabulary.denial_tokens else set()
    pairs = [
        (finding.name, name)
        for finding, recorded in lost
        for name, said in unknown.items()
        if (read := _read_as(finding, said, encoder))
        and _fits(finding, recorded + read, patients, trained, asked.intersection(finding.states))
    ]
    # Values alone cannot tell two like columns apart. Their spelling may.
    alike = [(old, new) for old, new in pairs if old in spelt_like[new]]
    taken = {name for pair in alike for name in pair}
    pairs = alike + [pair for pair in pairs if taken.isdisjoint(pair)]
    uses = Counter(name for pair in pairs for name in pair)
    return {old: new for old, new in pairs if uses[old] == uses[new] == 1}
