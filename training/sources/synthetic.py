"""Synthetic visits and stays on a ward. Their frequencies are invented."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

# Made-up visits with everyday diagnoses. The frequencies are invented.

# Each diagnosis: its share of visits, its mean temperature, and how often it brings each symptom.
_TABLE = {
    "Common cold": (
        0.17,
        37.2,
        "Runny nose 85, Blocked nose 70, Sneezing 60, Sore throat 55, Cough 50, Headache 30, "
        "Fatigue 35, Muscle aches 15",
    ),
    "Influenza": (
        0.12,
        38.5,
        "Muscle aches 75, Fatigue 80, Cough 75, Chills 60, Headache 60, Sore throat 45, "
        "Runny nose 40, Loss of appetite 40, Nausea 15",
    ),
    "Pneumonia": (
        0.07,
        38.4,
        "Cough 85, Coughing up phlegm 65, Shortness of breath 60, Chest pain 40, Fatigue 70, "
        "Chills 50, Muscle aches 35, Loss of appetite 40, Headache 25, Wheezing 15",
    ),
    "Acute bronchitis": (
        0.09,
        37.4,
        "Cough 95, Coughing up phlegm 60, Wheezing 30, Shortness of breath 25, Fatigue 45, "
        "Chest tightness 30, Chest pain 20, Sore throat 30, Runny nose 30",
    ),
    "Asthma attack": (
        0.06,
        36.8,
        "Wheezing 75, Shortness of breath 80, Chest tightness 60, Cough 65, Fatigue 20, "
        "Coughing up phlegm 20",
    ),
    "Strep throat": (
        0.07,
        38.3,
        "Sore throat 95, Pain on swallowing 70, Swollen glands 55, Headache 40, Chills 30, "
        "Fatigue 40, Muscle aches 25, Nausea 15",
    ),
    "Allergic rhinitis": (
        0.08,
        36.7,
        "Sneezing 85, Runny nose 80, Itchy eyes 60, Blocked nose 60, Cough 20, Headache 20, "
        "Fatigue 20, Sore throat 15",
    ),
    "Gastroenteritis": (
        0.11,
        37.6,
        "Diarrhea 75, Nausea 75, Vomiting 60, Abdominal pain 70, Loss of appetite 55, Fatigue 40, "
        "Headache 25, Chills 20, Dizziness 15",
    ),
    "Appendicitis": (
        0.04,
        37.9,
        "Abdominal pain 98, Pain in the lower right belly 70, Loss of appetite 70, Nausea 65, "
        "Vomiting 45, Diarrhea 15, Chills 15",
    ),
    "Urinary tract infection": (
        0.09,
        37.2,
        "Painful urination 80, Frequent urination 75, Abdominal pain 45, Back pain 25, "
        "Blood in urine 20, Fatigue 20, Nausea 12",
    ),
    "Migraine": (
        0.10,
        36.7,
        "Headache 97, Sensitivity to light 70, Nausea 65, Vomiting 30, Blurred vision 30, "
        "Dizziness 30, Fatigue 40",
    ),
}
DIAGNOSES = {
    name: {text[:-3]: int(text[-2:]) / 100 for text in symptoms.split(", ")}
    for name, (_, _, symptoms) in _TABLE.items()
}
SYMPTOMS = sorted({symptom for symptoms in DIAGNOSES.values() for symptom in symptoms})
UNRELATED = 0.03  # How often a symptom comes by chance.
FEVER, TEMPERATURE_SPREAD, TEMPERATURE_TAKEN = 37.8, 0.5, 0.6


def make_visits(patients: int, seed: int) -> list[dict[str, str]]:
    """Some visits record little more than the complaint, and others most of what the patient has.

    A denial is likelier to be recorded of a symptom that often goes with those the patient has.
    """
    random, names = np.random.default_rng([seed, 3]), np.array([*SYMPTOMS, "Fever"])
    rows: list[dict[str, str]] = []
    rates = np.array([[own.get(s, UNRELATED) for s in SYMPTOMS] for own in DIAGNOSES.values()])
    shares = np.array([share for share, _, _ in _TABLE.values()])
    while len(rows) < patients:
        index = random.choice(len(shares), p=shares)
        diagnosis = list(_TABLE)[index]
        temperature = random.normal(_TABLE[diagnosis][1], TEMPERATURE_SPREAD)
        has = random.random(len(SYMPTOMS)) < rates[index]
        if not has.any():
            continue
        complaint = random.choice(np.flatnonzero(has))
        suspected = shares * rates[:, complaint]
        related = np.r_[suspected @ rates / suspected.sum(), 0.5]
        has, thoroughness = np.r_[has, temperature >= FEVER], random.uniform(0.25, 1)
        recorded = random.random(len(names)) < thoroughness * np.where(has, 1, 0.15 + related)
        recorded[complaint] = True
        is_taken = random.random() < TEMPERATURE_TAKEN
        rows.append(
            {
                "patient": f"P{len(rows) + 1:06}",
                "symptoms": ";".join(names[recorded & has]),
                "absent": ";".join(names[recorded & ~has]),
                "Temperature": f"{temperature:.1f}" if is_taken else "",
                "diagnosis": diagnosis,
            }
        )
    return rows


WARDS = ("North", "South")
NAMES = ("Alfa", "Bravo", "Delta", "Echo", "Kilo", "Lima", "Sierra", "Tango")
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
    return flowsheet, _with_beds(stays)


def _with_beds(stays: list[Row]) -> list[Row]:
    """Each takes the first free bed. A name is plainly no real person's."""
    free_from: list[str] = []
    for stay in sorted(stays, key=lambda stay: stay["admitted"]):
        place = next(
            (n for n, time in enumerate(free_from) if time < stay["admitted"]), len(free_from)
        )
        free_from[place : place + 1] = [stay["left"]]
        bed, ward = divmod(place, len(WARDS))
        name = f"{NAMES[(number := int(stay['patient'][1:])) % len(NAMES)]} Example-{number}"
        stay |= {"name": name, "ward": WARDS[ward], "bed": str(bed + 1)}
    return stays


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
