"""The edges of monitoring's rules about time, units and flags, with no server."""

from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from service.db import ids, refusals
from service.db.logged import VersionLog
from service.db.outcomes import Observed
from service.inference.findings.vocabulary import History
from service.inference.network.targets import BinaryTarget
from service.monitoring import shadow
from service.monitoring.causes import changed_unit
from service.monitoring.performance import ScoredVisits
from service.monitoring.traffic import traffic
from tests.service.monitoring.test_causes import number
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


@pytest.mark.parametrize(("allowed", "status"), [(2.9, "silent"), (3, "ok"), (0, "ok")])
def test_silence_is_counted_in_hours_and_zero_turns_it_off(connection, allowed, status):
    outcomes.predict(connection)
    later = outcomes.AS_OF + timedelta(hours=3)
    assert traffic(VersionLog(connection, "m", "v", []), later, allowed).status == status


@pytest.mark.parametrize(("hours", "refused"), [(23.5, 25), (24.5, 0)])
def test_refusals_count_for_a_day(connection, hours, refused):
    for count in (20, 5):
        refusals.add(connection, {("m", "v"): Counter(invalid_request=count)})
    later = ids.now() + timedelta(hours=hours)
    assert traffic(VersionLog(connection, "m", "v", []), later, 0).refused == refused


@pytest.mark.parametrize(
    ("needed", "lacks"), [(30, False), (365, False), (366, True), (None, True)]
)
def test_a_shadow_cannot_look_back_further_than_the_record_was_read(needed, lacks):
    ours, theirs = (History(look_back_days=days, concepts=[]) for days in (365, needed))
    assert shadow._needs_more(ours, theirs, {"events": []}) is lacks


def test_a_change_between_celsius_and_fahrenheit_is_named():
    celsius = np.random.default_rng(0).normal(37, 0.6, 2000)
    fahrenheit = 1.8 * celsius + 32
    assert "unit" in changed_unit(number(celsius), fahrenheit, 2000)
    assert "unit" in changed_unit(number(fahrenheit), celsius, 2000)
