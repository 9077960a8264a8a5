"""The summariser's searches, beside the plain rule applied to each prediction."""

from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.events import Event, Events
from aminet.findings.summaries import Windows
from aminet.findings.summariser import Summariser
from aminet.findings.vocabulary import Concept, History
from aminet.time import ALWAYS, DAY, UTC_CLOCK, Time, Times

PLAIN = {"last": lambda values: values[-1], "lowest": min, "highest": max, "mean": fmean}
PLAIN |= {"first": lambda v: v[0], "change": lambda v: v[-1] - v[0], "count": len}
DAYS = st.integers(0, 3).map(lambda day: day * DAY)
TIMES = DAYS.map(lambda start: Time(start, start + DAY - 1)) | st.builds(
    lambda start, within: Time(start + within, start + within),
    DAYS,
    st.sampled_from([0, 5, DAY - 1]),
)
EVENTS = st.builds(
    Event,
    TIMES | st.just(Time(ALWAYS, ALWAYS)),
    st.sampled_from("ab"),
    st.integers(0, 4),
    st.none(),
)


@given(
    st.lists(st.tuples(st.integers(0, 2), EVENTS), max_size=20),
    st.lists(st.tuples(st.integers(0, 2), TIMES), min_size=1, max_size=6),
    st.sampled_from([None, 0, 1]),
)
def test_each_prediction_gets_the_summaries_of_its_own_window(events, predictions, days):
    concepts = [Concept(name=c, kind="number", codes=[c], summaries=list(PLAIN)) for c in "ab"]
    summariser = Summariser(History(look_back_days=days, concepts=concepts), {})
    columns = Events.of([event for _, event in events], [event.time for _, event in events])
    columns = columns._replace(patients=np.array([patient for patient, _ in events], np.int64))
    owners, as_of = zip(*sorted(predictions), strict=True)
    found = summariser.summarise(columns, Times.of(as_of), np.array(owners)).findings
    for row, (owner, now) in enumerate(sorted(predictions)):
        own = sorted(
            {
                e
                for p, e in events
                if p == owner and UTC_CLOCK.in_window(Times.of([e.time]), now, days)
            },
            key=lambda event: (event.time.end, event.time.is_date, event.value),
        )
        expected = {
            (f"{code}, {name}", "value", float(f"{summary(values):.4g}"))
            for code in "ab"
            if (values := [each.value for each in own if each.code == code])
            for name, summary in PLAIN.items()
        }
        assert set(found.statements_of(row)) == expected


def test_long_windows_are_reduced_by_doubling():
    random = np.random.default_rng(0)
    values, starts = random.normal(size=3000), random.integers(0, 1000, 200)
    stops = starts + np.r_[256, 257, 512, 513, random.integers(1, 2000, 196)]
    windows = Windows(values, values, starts[None], stops[None], Times(stops, stops), UTC_CLOCK)
    runs = [values[start:stop] for start, stop in zip(starts, stops, strict=True)]
    assert windows.reduce(np.add, 0) == pytest.approx([run.sum() for run in runs])
    assert windows.reduce(np.minimum, np.inf).tolist() == [run.min() for run in runs]
