"""The edges of monitoring's rules about time, units and flags, with no server."""

from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import pytest

from aminet.model.targets import BinaryTarget
from aminet.study.labels import Observed
from service.db import ids, monitoring
from service.db.runs import Cycle
from service.monitoring import shadow
from service.monitoring.performance import ScoredVisits
from service.monitoring.report import Scored
from service.monitoring.traffic import Situation, traffic
from tests.service.outcomes import test_rules as outcomes

connection, engine = outcomes.connection, outcomes.engine
MANIFEST = SimpleNamespace(target=BinaryTarget(name="m", base_rates=[0.1]), threshold=0.5)


def test_a_risk_at_the_threshold_is_flagged_and_the_censored_are_weighted():
    reports = Observed(True, outcomes.day(5)), Observed(False, outcomes.day(7)), Observed(False)
    visits = outcomes.visits_of(*reports * 5)
    visits[2] = visits[2]._replace(row=visits[2].row._replace(probability=0.1))
    figures = ScoredVisits(visits, MANIFEST, outcomes.HORIZON).figures()
    found = [figures[name].value for name in ("sensitivity", "specificity", "observed_rate")]
    assert found == pytest.approx([1, 1 / 5, 1 / 3])
    assert shadow._decision(visits[0].row, MANIFEST) is True


def judged(hours_later=0, scored=0, **fields):
    now = ids.now()
    counts = Scored(hour=scored * (hours_later < 1), day=scored, last_at=now)
    later = now + timedelta(hours=hours_later)
    usual = {"refused": Counter(), "silent_hours": 0}
    return traffic(Situation("m", later, counts, counts, **usual | fields))


def refused(cause, count, model="m"):
    return Counter({monitoring.Refused(model, monitoring.slot_end(ids.now()), cause): count})


@pytest.mark.parametrize(("allowed", "status"), [(2.9, "silent"), (3, "ok"), (0, "ok")])
def test_silence_is_counted_in_hours_and_zero_turns_it_off(allowed, status):
    assert judged(3, silent_hours=allowed).status == status


@pytest.mark.parametrize(("hours", "count"), [(23.5, 25), (24.5, 0)])
def test_refusals_count_for_a_day(connection, hours, count):
    for some in (20, 5):
        monitoring.add(connection, refused("invalid_request", some))
    assert judged(hours, refused=monitoring.read(connection)).refused == count


@pytest.mark.parametrize(
    ("cause", "count", "scored", "hours_later", "status"),
    [
        ("unauthorized", 19, 0, 0, "ok"),
        ("unauthorized", 500, 0, 0, "refusing"),
        ("unauthorized", 500, 0, 1.5, "ok"),
        ("unauthorized.revoked", 1, 10_000, 0, "refusing"),
        ("unauthorized.revoked", 1, 10_000, 1.5, "ok"),
        ("unauthorized.revoked", 1, 0, 12, "refusing"),  # It was the night's batch.
        ("unauthorized.expired", 5, 10, 0, "refusing"),
        ("unauthorized.unknown", 5, 0, 0, "refusing"),
        ("unauthorized.unknown", 5, 0, 1.5, "ok"),
        ("overloaded", 50, 10_000, 0, "ok"),
        ("rate_limited", 200, 10_000, 0, "refusing"),
        ("unreadable_value", 200, 10_000, 0, "ok"),
        ("unreadable_value", 6, 0, 12, "refusing"),
        ("deceased", 500, 0, 0, "ok"),
    ],
)
def test_each_cause_has_its_tolerance(cause, count, scored, hours_later, status):
    found = judged(hours_later, scored, refused=refused(cause, count))
    assert (found.status, found.unscored[0].count) == (status, count)
    assert judged(hours_later, scored, refused=refused(cause, count, "other")).unscored == []


@pytest.mark.parametrize(
    ("every", "hours", "status"),
    [(None, 0.9, "ok"), (15, 1.1, "incomplete"), (1440, 30, "ok"), (1440, 37, "incomplete")],
)
def test_a_run_is_overdue_by_its_own_interval(every, hours, status):
    assert judged(hours, cycles={"": Cycle(ids.now(), every_minutes=every)}).status == status
