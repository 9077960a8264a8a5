"""Made-up stays on a ward, with a deterioration that the vital signs foreshadow."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

FIRST_DAY, ADMISSION_DAYS = datetime(2025, 1, 1), 180
WARNING_HOURS = 24  # The longest for which the signs drift before a deterioration.
SCARES, READMITTED = 0.15, 0.15  # Of stays: the signs drift and recover; another stay follows.


class Sign(NamedTuple):
    mean: float
    spread: float  # Between patients, and again between one patient's readings.
    drift: float  # By the time of a deterioration.
    decimals: int
    bands: tuple[float, ...]  # The highest value of each band of the score, but for the last.
    points: tuple[int, ...]


SIGNS = {
    "Heart rate": Sign(78, 8, 26, 0, (40, 50, 90, 110, 130), (3, 1, 0, 1, 2, 3)),
    "Respiratory rate": Sign(16, 1.8, 7, 0, (8, 11, 20, 24), (3, 1, 0, 2, 3)),
    "Systolic pressure": Sign(126, 11, -26, 0, (90, 100, 110, 219), (3, 2, 1, 0, 3)),
    "Oxygen saturation": Sign(96.5, 1.1, -4, 0, (91, 93, 95), (3, 2, 1, 0)),
    "Temperature": Sign(36.8, 0.3, 1, 1, (35, 36, 38, 39), (3, 1, 0, 1, 2)),
}
Row = dict[str, str]


def make_ward(patients: int, seed: int) -> tuple[list[Row], list[Row]]:
    """A flowsheet, with a row for each round of observations, and a row for each stay.

    A deterioration ends its stay, as a transfer to intensive care does. Age makes it likelier.
    """
    random, flowsheet, stays = np.random.default_rng([seed, 3]), [], []
    for number in range(1, patients + 1):
        patient = {"patient": f"P{number:06}"}
        age, sex = int(random.integers(18, 96)), str(random.choice(["female", "male"]))
        start = FIRST_DAY + timedelta(days=random.uniform(0, ADMISSION_DAYS))
        for _ in range(1 + (random.random() < READMITTED)):
            hours = 6 + random.gamma(2, 30)
            deteriorates = random.logistic() < -2 + (age - 60) / 30
            end = start + timedelta(hours=hours)
            times = {"admitted": _text(start), "left": _text(end)}
            times["deteriorated"] = times["left"] if deteriorates else ""
            stays.append(patient | {"age": str(age), "sex": sex} | times)
            peak = hours if deteriorates else None
            if not deteriorates and random.random() < SCARES:
                peak = random.uniform(0, hours)
            for hour, values in _rounds(hours, peak, 1 if deteriorates else 0.6, random):
                cells = {name: f"{values[name]:g}" if name in values else "" for name in SIGNS}
                time = {"time": _text(start + timedelta(hours=hour))}
                flowsheet.append(patient | time | cells | {"NEWS": str(_score(values))})
            start = end + timedelta(days=random.uniform(2, 60))
    return flowsheet, stays


def _rounds(
    hours: float, peak: float | None, severity: float, random: np.random.Generator
) -> Iterator[tuple[float, dict[str, float]]]:
    """About every four hours, the hour of the stay and the signs that were taken."""
    usual = {name: random.normal(sign.mean, sign.spread) for name, sign in SIGNS.items()}
    drifts = {name: sign.drift * severity * random.uniform(0, 1.6) for name, sign in SIGNS.items()}
    warning, hour = random.uniform(WARNING_HOURS / 3, WARNING_HOURS), random.uniform(0.1, 0.9)
    while hour < hours:
        illness = 0 if peak is None else max(0, 1 - abs(peak - hour) / warning)
        values = {
            name: round(
                random.normal(usual[name] + illness * drifts[name], sign.spread), sign.decimals
            )
            for name, sign in SIGNS.items()
        }
        values["Oxygen saturation"] = min(values["Oxygen saturation"], 100)
        yield hour, {name: value for name, value in values.items() if random.random() < 0.95}
        hour += random.uniform(3, 5)


def _score(values: Mapping[str, float]) -> int:
    """Like the National Early Warning Score, without oxygen therapy and consciousness."""
    return sum(
        SIGNS[name].points[np.searchsorted(SIGNS[name].bands, value)]
        for name, value in values.items()
    )


def _text(time: datetime) -> str:
    return time.isoformat(timespec="seconds")
