import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import expit, logit

from aminet.model.targets import BinaryTarget, target_of


def target(days, name="relapse"):
    return BinaryTarget(name=name, base_rates=[0.2], horizon_days=days)


@pytest.mark.parametrize(
    ("words", "days"),
    {
        "": [None],
        "within 1 day": [1],
        "within 30 days": [30],
        "within 60 days": [60],
        "within 2 months": [61],
        "within 90 days": [90],
        "within 180 days": [180],
        "within 6 months": [182, 183],
        "within 1 year": [365, 366],
        "within 18 months": [548],
        "within 1000 days": [1000],
        "within 5 years": [1825, 1826, 1827],
        "within 10 years": [3650, 3652, 3653],
    }.items(),
)
def test_a_horizon_is_said_in_its_natural_unit(words, days):
    assert {target(each).within for each in days} == {words}


@pytest.mark.parametrize(
    ("name", "days", "added"),
    [
        ("relapse", None, ""),
        ("relapse", 1826, " within 5 years"),
        ("Relapse within 5 years", 1826, ""),
        ("five-year relapse", 1825, ""),
        ("relapse_60_months", 1826, ""),
        ("relapse at 3 months", 90, ""),
        ("readmitted_30d", 30, ""),
        ("relapse within 15 years", 1826, " within 5 years"),
        ("relapse within 2.5 years", 1826, " within 5 years"),
        ("type 1 diabetes", 1, " within 1 day"),
    ],
)
def test_a_title_says_the_horizon_once(name, days, added):
    assert target(days, name).title == name + added


def curved(offsets, days=365):
    return target_of({"name": "x", "base_rates": [0.2], "horizon_days": days, "offsets": offsets})


@given(st.floats(0, 1), st.lists(st.floats(-80, 0), max_size=12))
@example(1.0, [-80, -3, -0.1])
@example(0.0, [-80])
def test_a_curve_shifts_the_logit_never_falls_and_ends_at_the_probability(probability, offsets):
    offsets = [*sorted(offsets), 0]
    points = curved(dict(enumerate(offsets, 1)), len(offsets)).risks(probability)
    risks = [point["probability"] for point in points]
    assert risks == pytest.approx(expit(logit(probability) + offsets))
    assert (risks, risks[-1]) == (sorted(risks), probability)


def test_a_stored_curve_is_read_in_the_order_of_its_days():
    assert curved({"183": -1, "365": 0, "91": -2}).risk_days == [91, 183, 365]


@pytest.mark.parametrize("offsets", [{}, {91: 0}, {365: -1}, {91: -1, 183: -2, 365: 0}])
def test_a_stored_curve_that_falls_or_misses_the_horizon_is_refused(offsets):
    with pytest.raises(ValueError, match="must rise"):
        curved(offsets)
