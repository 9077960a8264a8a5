"""Dates, numbers and results as people type them."""

import pytest
from pydantic import TypeAdapter, ValidationError

from aminet import text
from aminet.dates import shown_order, typed_time
from aminet.fields import IsoTime


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["13/01/2025", "01/12/2025"], "day first"),
        (["01/13/2025"], "month first"),
        (["12/01/2025"], None),
        (["13/01/2025", "01/13/2025"], None),
    ],
)
def test_only_a_day_over_twelve_shows_the_order(cells, order):
    assert shown_order(cells) == order


@pytest.mark.parametrize(
    ("typed", "form", "expected"),
    [
        ("01/02/2025", "day first", "2025-02-01"),
        ("01/02/2025", "month first", "2025-01-02"),
        ("2025-03-01T09:00+02:00", None, "2025-03-01T09:00:00+02:00"),
        ("1 March 2025 09:00 UTC+2", None, "2025-03-01T09:00:00+02:00"),
        ("March 2025", None, None),
    ],
)
def test_a_time_keeps_its_offset_and_no_part_is_guessed(typed, form, expected):
    time = typed_time(typed, form)
    assert (time and time.isoformat()) == expected


def test_a_requests_time_keeps_its_offset_and_is_plausible():
    read = TypeAdapter(IsoTime).validate_python
    assert read("1900-03-01T09:00+02:00").isoformat() == "1900-03-01T09:00:00+02:00"
    for time in ("1899-12-31", "3000-01-01"):
        with pytest.raises(ValidationError):
            read(time)


@pytest.mark.parametrize(
    ("typed", "unit", "expected"),
    [
        ("4,7", "", 4.7),
        ("1,234", "", None),
        ("1 234", "", 1234),
        ("−2.5", "", -2.5),
        ("5 10⁹/L", "10⁹/L", 5),
        ("5 x10e9/L", "10^9/L", 5),
        ("5 mg/dL", "mmol/L", None),
    ],
)
def test_a_number_is_read_only_in_its_own_unit(typed, unit, expected):
    assert text.number(text.normalise(typed), text.normalise(unit)) == expected


def test_a_laboratorys_words_are_yes_and_no():
    words = ("detected", "not detected", "pending")
    assert [text.test_result(each) for each in words] == [True, False, None]
