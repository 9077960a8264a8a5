"""Which units are one, which convert, and which must never be taken for each other."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet import units
from aminet.units import convert, same_unit

SPELLINGS = [
    ["mL/min/{1.73_m2}", "mL/min/1.73m2", "ml/min/1.73 m²", "mL/min per 1.73 m^2", "ML/MIN/1.73M2"],
    ["mL/min", "ml / minute"],
    ["10*9/L", "10⁹/L", "10^9/l", "x10E9/L", "× 10^9/L", "109/l", "10*9{cells}/L"],
    ["G/L", "G/l"],
    ["kcal/d", "[Cal]/d", "KCAL/D"],
    ["10*3/uL", "K/uL", "10³/µL", "x10^3/mcL"],
    ["ug/L", "mcg/L", "µg/l", "μg/L", "UG/L"],
    ["Cel", "degC", "°C", "℃", "deg C", "celsius"],
    ["[degF]", "°F", "degF"],
    ["mg/dL", "MG/DL", "mg/dl"],
    ["g/dL", "G/DL", "gm/dl", "g%", "gm %"],
    ["g/L", "g/l"],
    ["%", "percent", "%{HbA1c}"],
    ["mmol/L", "mmol/l", "MMOL/L", "mM"],
    ["meq/L", "mEq/L", "MEQ/L"],
    ["m[IU]/L", "mIU/L", "miu/l", "m[iU]/L"],
    ["mm[Hg]", "mmHg", "mm Hg", "MMHG"],
    ["cm[H2O]", "cmH2O"],
    ["kg/m2", "kg/m^2", "kg/m²", "KG/M2", "kg.m-2"],
    ["/min", "{beats}/min", "bpm", "beats/minute", "1/min"],
    ["mg/(24.h)", "mg/24h", "mg/24 hr", "mg/{24_h}"],
    ["/[HPF]", "/hpf", "/{HPF}"],
    ["{copies}/mL", "copies/ml"],
    ["a", "years", "Yr"],
    [None, "", "1", "{score}", "points"],
    ["ng{FEU}/mL", "ng/mL FEU", "ng/ml (FEU)"],
]


def test_spellings_match_within_a_unit_and_never_across_units():
    for group in SPELLINGS:
        for other in SPELLINGS:
            wrong = [(a, b) for a in group for b in other if same_unit(a, b) != (group is other)]
            assert wrong == []


@pytest.mark.parametrize(
    ("value", "unit", "to", "expected"),
    [
        (13.5, "g/dL", "g/L", 135),
        (90, "MG/DL", "g/l", 0.9),
        (7.2, "10*3/uL", "10⁹/L", 7.2),
        (7200, "/mm3", "10^9/L", 7.2),
        (4.5, "T/L", "10^9/L", 4500),
        (4.5, "M/uL", "10^9/L", 4500),
        (5, "ng/mL", "mcg/L", 5),
        (2.5, "u[IU]/mL", "mIU/L", 2.5),
        (98.6, "[degF]", "degC", 37),
        (0, "Cel", "°F", 32),
        (100, "[lb_av]", "kg", 45.359237),
        (70, "[in_i]", "cm", 177.8),
        (1, "mm[Hg]", "kPa", 0.133322387415),
        (1.5, "mL/s/{1.73_m2}", "mL/min/1.73m2", 90),
        (1, "ukat/L", "U/L", 60),
        (0.42, "L/L", "%", 42),
        (30, "ug/mg", "mg/g{creat}", 30),
        (2, "g/(24.h)", "mg/d", 2000),
        (1.1, "{INR}", "INR", 1.1),
        (2, "[Cal]", "cal", 2000),
        (18, "mo", "years", 1.5),
    ],
)
def test_a_difference_of_scale_is_converted(value, unit, to, expected):
    assert convert(value, unit, to) == expected
    assert convert(expected, to, unit) == pytest.approx(value)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("mg/dL", "mmol/L"),
        ("G/L", "g/L"),
        ("G/L", "10*9/L"),
        ("pA", "Pa"),
        ("pA", "mm[Hg]"),
        ("mS", "s"),
        ("Cal", "kcal"),
        ("Cal", "cal"),
        ("G/L", "mg/dL"),
        ("MU/L", "mU/L"),
        ("Mg/dL", "mg/dL"),
        ("mmol/mol", "%"),  # HbA1c: 48 mmol/mol is 6.5%.
        ("mg/g", "mmol/mol"),
        ("meq/L", "mmol/L"),
        ("mosm/L", "mmol/L"),
        ("[IU]/L", "/L"),
        ("[IU]/mL", "{copies}/mL"),
        ("/[HPF]", "/[LPF]"),
        ("ng{FEU}/mL", "ug{DDU}/L"),
        ("{beats}/min", "breaths/min"),
        ("mL/min/{1.73_m2}", "mL/min"),
        ("mg{per_12h}", "mg"),
        ("Cel/h", "[degF]/h"),
        ("%", None),
        ("10*3", None),
    ],
)
def test_anything_else_is_not(one, other):
    assert (convert(1, one, other), convert(1, other, one)) == (None, None)


def test_the_library_knows_every_listed_code():
    assert all(units._size_of(code)[1] > 0 for code in units._CODES)


PARTS = [
    "10*99",
    "10^-99",
    "/",
    ".",
    "(",
    ")",
    "{",
    "}",
    "9" * 9,
    "0",
    "fg4",
    "kL",
    "Cel",
    "%",
    "ﷺ",
]


@given(st.lists(st.sampled_from(PARTS) | st.text(max_size=2), max_size=40).map("".join))
def test_any_text_is_its_own_unit_and_raises_nothing(unit):
    assert convert(2, unit, unit) == 2
    assert all(convert(0, unit, to) in (0, None) for to in ("g/L", "%", unit + "/L"))


def test_the_library_is_not_loaded_for_spellings():
    program = (
        "import sys; from aminet.units import convert;"
        "assert convert(1, 'ug/L', 'mcg/L') == 1 and 'pint' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
