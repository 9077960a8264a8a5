"""Which numbers a patient can have, and which were more likely measured in another unit.

The limits are wide on purpose: past the most extreme cases in the literature, and far past any
reference range, so that they catch a wrong unit or a slip of the finger and never the sickest
patient. A finding with no stated unit has none.

A number gets 422 `implausible_value` if it is impossible in the model's unit, as an age of 580 or
98.2 °C is. So does a number with no unit, if another customary unit is far likelier, as for a
height of 69 in a model of adults in cm. The message names that unit.

- With its unit, a possible value is always scored. So is one that is merely extreme, such as 190 kg
  or a glucose of 20 mg/dL.
- Nothing inside the model's training range is implausible.
- Only a finding with a stated unit is checked. It is recognised by its name: age, body size, vital
  signs and common blood tests. Under any other name, only temperatures, percentages and lengths are
  checked.
- A whole record, in `events`, FHIR or a run, is never refused for one result. An impossible one is
  left out and a possible one is scored, each with a warning.

A language model wrote the limits, and no clinician has reviewed them.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.text import normalise
from aminet.units import convert, same_unit

Span = tuple[float, float]
OLDEST = 130  # Years.
ANY, NOTHING = (-math.inf, math.inf), (math.inf, -math.inf)
FRACTION = "fractions of 1"
FAR = 10  # Times, between a number and the training range, if its quantity is not listed.


class Linear(NamedTuple):
    scale: float
    shift: float = 0

    def __call__(self, values: Array | float) -> Array:
        return np.asarray(np.multiply(values, self.scale) + self.shift)

    @property
    def is_far(self) -> bool:
        return bool(self.shift) or not 0.4 < self.scale < 2.5

    def inverse(self) -> "Linear":
        return Linear(1 / self.scale, -self.shift / self.scale)

    def then(self, other: "Linear") -> "Linear":
        return Linear(self.scale * other.scale, float(other(self.shift)))


class Quantity(NamedTuple):
    names: str  # A pattern for the whole name, less its qualifiers.
    possible: Span
    met: Span  # What a hospital meets, in its sickest patients too.
    units: Mapping[str, float | Linear]  # Each customary unit, to the first, which the spans have.


_PERCENT = {"%": 1, FRACTION: 100}
_MMOL = {"mmol/L": 1, "mEq/L": 1}
_PRESSURE = {"mmHg": 1, "kPa": 7.50062}
_CELLS = {"10^9/L": 1, "10^3/uL": 1, "/uL": 0.001}
_LENGTH = {"cm": 1, "m": 100, "in": 2.54, "mm": 0.1}
TEMPERATURE = Quantity(
    "temp(erature)?|体温",
    (10, 48),
    (20, 45),
    {"°C": 1, "°F": Linear(5 / 9, -160 / 9), "K": Linear(1, -273.15)},
)
QUANTITIES = (
    TEMPERATURE,
    Quantity("age|年龄", (0, OLDEST), (0, OLDEST), {"years": 1}),
    Quantity("height|stature|身高", (15, 280), (100, 250), _LENGTH),
    Quantity("weight|体重", (0.2, 700), (0.2, 450), {"kg": 1, "lb": 0.45359237, "g": 0.001}),
    Quantity("bmi|mass index", (4, 260), (4, 260), {"kg/m2": 1}),
    Quantity("heart ?rate|hr|pulse( rate)?", (0, 600), (0, 600), {"/min": 1}),
    Quantity("resp(iratory|irations?)?( ?rate)?|rr", (0, 250), (0, 250), {"/min": 1}),
    Quantity("(sys|dias)tolic( pressure| bp)?|[sd]bp|map", (0, 400), (0, 400), _PRESSURE),
    Quantity("(o2|oxygen) ?sat(uration)?s?|s[ap]o2|sats?|saturation", (0, 102), (2, 102), _PERCENT),
    Quantity("fio2|inspired (o2|oxygen)( fraction)?", (10, 100), (10, 100), _PERCENT),
    Quantity("(lv )?ejection fraction|(lv)?ef", (0, 100), (2, 100), _PERCENT),
    Quantity("ha?ematocrit|hct|pcv", (1, 95), (1, 95), _PERCENT | {"L/L": 100}),
    Quantity(
        "(hb ?|ha?emoglobin )?a1c( ha?emoglobin)?",
        (1, 35),
        (2, 25),
        {"%": 1, "mmol/mol": Linear(0.09148, 2.152), FRACTION: 100},
    ),
    Quantity("ha?emoglobin|hg?b", (0.3, 30), (1.9, 26), {"g/dL": 1, "g/L": 0.1, "mmol/L": 1.611}),
    Quantity("sodium|na", (70, 280), (70, 280), _MMOL),
    Quantity("potassium|k", (0.3, 20), (0.3, 20), _MMOL),
    Quantity("chloride|cl", (30, 220), (30, 220), _MMOL),
    Quantity("calcium|ca", (0.5, 35), (2.8, 30), {"mg/dL": 1, "mmol/L": 4.008}),
    Quantity("glucose|sugar", (0, 3000), (10, 1400), {"mg/dL": 1, "mmol/L": 18.016}),
    Quantity("creat(inine)?", (0.02, 80), (0.15, 35), {"mg/dL": 1, "µmol/L": 1 / 88.4}),
    Quantity("bili(rubin)?", (0, 120), (0, 120), {"mg/dL": 1, "µmol/L": 1 / 17.1}),
    Quantity("albumin", (0.2, 10), (0.7, 7), {"g/dL": 1, "g/L": 0.1}),
    Quantity("chol(esterol)?", (5, 4000), (20, 2000), {"mg/dL": 1, "mmol/L": 38.67}),
    Quantity("lactate|lactic acid", (0, 60), (0, 60), {"mmol/L": 1, "mg/dL": 0.111}),
    Quantity("platelets?|plt", (0, 15_000), (0, 7000), _CELLS),
    Quantity("wbc|white cells?|leu[ck]ocytes", (0, 2000), (0, 1200), _CELLS),
)
# Words that leave the quantity the same. With any other, as in "urine sodium", it is another.
_QUALIFIERS = re.compile(
    r"\b(serum|plasma|blood|body|arterial|venous|capillary|peripheral|core|oral|tympanic|total"
    r"|fasting|random|patient|baseline|admission|initial|current|first|last|mean|min|max|minimum"
    r"|maximum|lowest|highest|level|count|at|in|on|or|of|by .*|years?|yrs|celsius|fahrenheit"
    r"|recent|c|f|cm|m|kg|lbs?|pct|percent|bpm|mmhg)\b|\([^()]*/[^()]*\)|\[.*?\]|[^\w\s]"
)


def is_within(values: Array | float, span: Span) -> Array:
    return np.asarray((span[0] <= values) & (values <= span[1]))


@dataclass(frozen=True)
class Limits:
    """Of one finding, and in its unit. Nothing inside `trained` is ever implausible."""

    unit: str
    trained: Span
    possible: Span
    met: Span
    likely: Span  # Where a number must land, once converted, for that unit to be likelier.
    others: Mapping[str, Linear]

    @property
    def is_named(self) -> bool:
        """Whether its quantity is known, and not only its unit."""
        return self.possible != ANY

    def is_impossible(self, values: Array | float) -> Array:
        return np.asarray(~is_within(values, self.possible) & ~is_within(values, self.trained))

    def is_unheard_of(self, values: Array | float) -> Array:
        return np.asarray(~is_within(values, self.met) & ~is_within(values, self.trained))

    def likelier_unit(self, value: float) -> str | None:
        """Of a number that came with none."""
        if not self.is_unheard_of(value):
            return None
        usual = (unit for unit, to in self.others.items() if is_within(to(value), self.trained))
        # Between two units of nearly one size, one extreme is no likelier than another.
        distant = (
            u for u, to in self.others.items() if to.is_far and is_within(to(value), self.likely)
        )
        return next(chain(usual, distant), None)

    def fault(self, value: float, *, has_unit: bool) -> str | None:
        """Why it cannot be taken as it stands, in words that follow its finding's name."""
        other = None if has_unit else self.likelier_unit(value)
        if self.is_impossible(value):
            return f"is impossible in {self.unit}" + (f", and may be in {other}" if other else "")
        return other and f"has no unit, and is far likelier in {other} than in {self.unit}"


@lru_cache(4096)
def limits_of(name: str, unit: str | None, trained: Span = NOTHING) -> Limits | None:
    """None where nothing is known. `trained` is the model's range, if it has one yet."""
    if not unit:
        return None
    bare = " ".join(_QUALIFIERS.sub(" ", normalise(name)).split())
    named = next((quantity for quantity in QUANTITIES if re.fullmatch(quantity.names, bare)), None)
    if named and (limits := _of_quantity(named, unit, trained)):
        # A model whose range is elsewhere measures something else by that name.
        low, high = limits.possible
        return limits if trained == NOTHING or (trained[0] <= high and low <= trained[1]) else None
    return None if trained == NOTHING else _by_unit(unit, trained)


def _of_quantity(quantity: Quantity, unit: str, trained: Span) -> Limits | None:
    customary = _linear(quantity.units)
    if (to_first := _to_first(unit, customary)) is None:
        return None
    back = to_first.inverse()
    possible, met = (tuple(back(np.array(span)).tolist()) for span in quantity[1:3])
    others = {name: to.then(back) for name, to in customary.items() if to != to_first}
    return Limits(unit, trained, possible, met, met, others)


def _by_unit(unit: str, trained: Span) -> Limits | None:
    """Under a name that is not listed, only the plainest mistakes show."""
    if any(same_unit(unit, each) for each in TEMPERATURE.units):
        body = _of_quantity(TEMPERATURE, unit, trained)
        return body if body and is_within(np.array(trained), body.met).all() else None
    for units in (_PERCENT, {"cm": 1, "m": 100}):
        if trained[0] > 0 and (own := next((u for u in units if same_unit(unit, u)), None)):
            others = {u: Linear(size / units[own]) for u, size in units.items() if u != own}
            return Limits(unit, trained, ANY, (trained[0] / FAR, trained[1] * FAR), trained, others)
    return None


def _linear(units: Mapping[str, float | Linear]) -> dict[str, Linear]:
    return {name: to if isinstance(to, Linear) else Linear(to) for name, to in units.items()}


def _to_first(unit: str, customary: Mapping[str, Linear]) -> Linear | None:
    """By spelling first, since the first conversion of a process takes a second."""
    for name, to in customary.items():
        if same_unit(unit, name):
            return to
    for name, to in customary.items():
        zero, one = convert(0, unit, name), convert(1, unit, name)
        if zero is not None and one is not None:
            return Linear(one - zero, zero).then(to)
    return None
