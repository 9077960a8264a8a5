"""Both sides of the rule: what no patient can have is caught, and the sickest patient is not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.findings.plausibility import QUANTITIES, limits_of

# A finding, its unit, its training range, a bare number, and the unit that its refusal names.
WRONG = [
    ("Temperature", "°C", (35, 40), 98.2, "°F"),
    ("Temperature, last", "Cel", (35, 40), 310, "K"),
    ("temp", "[degF]", (95, 104), 37, "°C"),
    ("体温", "°C", (35, 40), 101, "°F"),
    ("T axillary", "°C", (35, 40), 98.2, "°F"),
    ("Age", "years", (10, 100), 580, "impossible"),
    ("Age", "years", (10, 100), -5, "impossible"),
    ("age", "months", (0, 200), 5800, "impossible"),
    ("height_cm", "cm", (140, 200), 1.75, "in m"),
    ("Body height", "cm", (140, 200), 69, "in in"),
    ("Height", "m", (1.4, 2), 175, "in cm"),
    ("Waist", "cm", (60, 150), 0.9, "in m"),
    ("Weight", "kg", (40, 150), 70_000, "in g"),
    ("SpO2", "%", (85, 100), 0.95, "fractions"),
    ("Oxygen saturation in Arterial blood by Pulse oximetry", "%", (85, 100), 1, "fractions"),
    ("SpO2", "%", (85, 100), 950, "impossible"),
    ("Neutrophils", "%", (20, 95), 0.6, "fractions"),
    ("Glucose [Mass/volume] in Blood", "mg/dL", (50, 500), 5.5, "mmol/L"),
    ("Glucose", "mmol/L", (3, 28), 110, "mg/dL"),
    ("Serum creatinine (mg/dL)", "mg/dL", (0.2, 4), 88, "µmol/L"),
    ("Creatinine", "umol/L", (30, 400), 1.1, "mg/dL"),
    ("Haemoglobin", "g/dL", (6, 18), 135, "g/L"),
    ("HbA1c", "%", (4, 12), 48, "mmol/mol"),
    ("Platelets", "10*9/L", (20, 700), 250_000, "/uL"),
    ("Sodium", "mmol/L", (125, 150), 14, "impossible"),
]
REAL = [
    ("Temperature", "°C", (35, 40), 43.5),
    ("Temperature", "°C", (35, 40), 18),
    ("Temperature, change", "°C", (-2, 2), 5),
    ("Weight", "kg", (40, 120), 190),
    ("Weight", "kg", (40, 120), 2.9),
    ("Weight loss", "kg", (1, 12), 0),
    ("Glucose", "mg/dL", (60, 400), 20),
    ("Glucose", "mg/dL", (60, 400), 1800),
    ("Glucose", "mmol/L", (3, 28), 0.6),
    ("SpO2", "%", (88, 100), 60),
    ("SpO2", "%", (88, 100), 25),
    ("Sodium", "mmol/L", (125, 150), 105),
    ("Sodium", "mmol/L", (125, 150), 190),
    ("Urine sodium", "mmol/L", (20, 200), 5),
    ("Creatinine (urine)", "mg/dL", (20, 70), 300),
    ("Creatinine", "mg/dL", (0.2, 4), 24),
    ("Haemoglobin", "g/dL", (6, 18), 1.5),
    ("Lactate", "mmol/L", (0.5, 8), 28),
    ("Heart rate", "/min", (40, 140), 0),
    ("Heart rate", "/min", (40, 140), 300),
    ("Systolic pressure", "mmHg", (80, 190), 35),
    ("Troponin", "ng/mL", (0, 2), 900),
    ("Age", "years", (18, 90), 112),
    ("Age", "years", (0, 300), 300),  # As some records mask the oldest.
    ("Temperature", None, (35, 40), 98.2),
]


@pytest.mark.parametrize(("name", "unit", "trained", "value", "named"), WRONG)
def test_a_wrong_number_is_caught_and_its_likelier_unit_named(name, unit, trained, value, named):
    assert named in limits_of(name, unit, trained).fault(value, has_unit=False)


@pytest.mark.parametrize(("name", "unit", "trained", "value"), REAL)
def test_an_extreme_number_is_not(name, unit, trained, value):
    limits = limits_of(name, unit, trained)
    assert limits is None or limits.fault(value, has_unit=False) is None


def test_with_its_unit_a_possible_number_stands_and_an_impossible_one_does_not():
    height = limits_of("Height", "cm", (140, 200))
    assert height.fault(69, has_unit=True) is None
    assert height.fault(1.75, has_unit=True) == "is impossible in cm"


@given(
    st.sampled_from(["temperature", "age", "height", "glucose", "spo2", "other"]),
    st.sampled_from([unit for each in QUANTITIES[:4] for unit in each.units] + ["%", "mg/dL"]),
    st.lists(st.floats(-1000, 1000), min_size=3, max_size=3).map(sorted),
)
def test_nothing_inside_the_training_range_is_implausible(name, unit, numbers):
    low, value, high = numbers
    limits = limits_of(name, unit, (low, high))
    assert limits is None or limits.fault(value, has_unit=False) is None
