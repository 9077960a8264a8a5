"""The edges of each rule about an outcome's date, with no server."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import orjson
import pytest

from aminet.model.targets import BinaryTarget
from aminet.study.definition import Study
from aminet.study.labels import CENSORED, COMPETING, EVENT, Horizon, Observed
from aminet.time import UTC_CLOCK, instant
from service.db import ids, log, outcomes
from service.db.engine import migrated, writing
from service.db.logged import Logged, VersionLog
from service.outcomes import dataset, visits
from service.outcomes.importing import OutcomeRow, match
from service.outcomes.reports import is_future, standing
from tests.support.times import utc, weigh

AS_OF, HORIZON = datetime(2025, 3, 1, 12, tzinfo=UTC), 30


def day(count):
    return AS_OF + timedelta(days=count)


def row(key, observed, as_of=AS_OF, patient=None):
    return Logged(key, as_of, "v", patient, None, "api", 0.5, None, observed)


def visits_of(*reports):
    rows = [row(f"{999 - n}", each) for n, each in enumerate(reports)]
    return visits.visits_of(rows, lambda _: Horizon(HORIZON))[0]


@pytest.mark.parametrize(
    ("observed", "expected"),
    [
        (Observed(True, day(0)), ("nothing", None, None)),
        (Observed(True, utc("2025-03-01")), ("event", True, 0)),
        (Observed(True, day(30)), ("event", True, 30)),
        (Observed(True, day(30.01)), ("no_event", False, 30)),
        (Observed(True), ("event", True, None)),
        (Observed(False), ("no_event", False, 30)),
        (Observed(False, day(29.75)), ("censored", None, 29.75)),
        (Observed(False, day(30)), ("no_event", False, 30)),
        (Observed(False, day(45)), ("no_event", False, 30)),
        (Observed(False, day(10), competing=True), ("no_event", False, 10)),
    ],
)
def test_the_horizon_excludes_its_start_and_includes_its_end(observed, expected):
    assert weigh(observed, AS_OF, HORIZON)[:3] == expected


def test_a_bare_date_is_compared_with_the_predictions_day_in_utc():
    midnight = utc("2025-03-02")
    assert weigh(Observed(True, midnight), midnight, HORIZON).counts_as == "nothing"
    assert weigh(Observed(True, midnight), utc("2025-03-02T01:00+02:00"), HORIZON).days == 1


@pytest.mark.parametrize(
    ("before", "repeat", "keeps_its_date"),
    [
        (Observed(True, day(10)), Observed(True), True),
        (Observed(True, day(40)), Observed(True), False),
        (Observed(False, day(40)), Observed(False, competing=True), False),
    ],
)
def test_an_undated_repeat_keeps_a_date_that_counts_the_same(before, repeat, keeps_its_date):
    assert standing(repeat, row("1", before), Horizon(HORIZON)) == (
        before if keeps_its_date else repeat
    )


@pytest.mark.parametrize(("hours", "refused"), [(23, False), (25, True)])
def test_a_date_may_be_a_day_ahead(hours, refused):
    assert is_future(ids.now() + timedelta(hours=hours)) is refused


def test_a_visit_is_the_latest_prediction_of_a_patients_day_that_counts():
    event = Observed(True, day(1.2))
    times = {"1": 0, "2": 0.1, "3": 1, "4": 1.3}
    rows = [row(key, event, day(days), "P") for key, days in times.items()]
    found, void = visits.visits_of(rows, lambda _: Horizon(HORIZON))
    assert ([each.row.id for each in found], void) == (["3", "2"], 1)


def test_a_death_competes_and_is_exported_as_free_of_the_event_throughout():
    found = visits_of(
        Observed(True, day(5)), Observed(False, day(6), True), Observed(False, day(7))
    )
    assert visits.follow_up(found, HORIZON).ends.tolist() == [EVENT, COMPETING, CENSORED]
    assert [days for _, days in dataset._days(HORIZON, found)] == [5, 30, 7]


def test_the_censored_pass_their_weight_on_if_anyone_was_followed_longer():
    early = Observed(True, day(5)), Observed(False, day(7))
    assert visits.weights(visits_of(*early, Observed(False)), HORIZON) == pytest.approx([1, 0, 2])
    assert visits.weights(visits_of(*early), HORIZON).tolist() == [0, 0]


@pytest.mark.parametrize(("dated", "imputed"), [(19, 15), (20, 3)])
def test_an_undated_event_is_imputed_from_enough_dated_ones(dated, imputed):
    found = visits_of(Observed(True), *[Observed(True, day(3))] * dated)
    assert visits.follow_up(found, HORIZON).days[0] == imputed


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with migrated(f"sqlite:///{tmp_path_factory.mktemp('log')}/log.db") as opened:
        yield opened


@pytest.fixture
def connection(engine):
    with writing(engine) as opened:
        yield opened
        opened.rollback()


def predict(connection, as_of=AS_OF, classes=None):
    (key,) = ids.new_ids(as_of, 1)
    shares = classes and orjson.dumps(classes).decode()
    made = log.PredictionRow(
        key, as_of, as_of, "m", "v", "P", "V", None, None, "api", 0.5, shares, "{}", "{}"
    )
    log.write(connection, [log.LoggedRequest([made])])
    return key


def matched(connection, lines, encounter=None):
    rows = [
        OutcomeRow(number, outcome, None, "P", encounter, day(days))
        for number, (outcome, days) in enumerate(lines)
    ]
    return match(connection, rows, "m", lambda _: Horizon(HORIZON), ["died"])


@pytest.mark.parametrize(
    ("encounter", "lines", "expected"),
    [
        (None, [("yes", 20), ("yes", 10)], Observed(True, day(10))),
        (None, [("no", 40), ("died", 10)], Observed(False, day(10), competing=True)),
        (None, [("no", 10), ("no", 20)], Observed(False, day(20))),
        (None, [("yes", 40)], Observed(False, day(30))),
        ("V", [("no", 9), ("yes", 10)], Observed(True, day(10))),
        ("V", [("no", 10), ("yes", 10)], None),
        ("V", [("yes", 10), ("died", 20)], Observed(True, day(10))),
    ],
)
def test_the_first_event_or_else_the_longest_follow_up_settles_a_prediction(
    connection, encounter, lines, expected
):
    key = predict(connection)
    found = matched(connection, lines, encounter)
    expected = expected and expected._replace(at=instant(expected.at))
    assert (found.outcomes.get(key), found.waiting) == (expected, 0)


def test_a_later_all_clear_is_refused_where_an_event_is_on_record(connection):
    outcomes.record(connection, {predict(connection): Observed(True, day(5))}, caller=None)
    assert "an event is on record" in matched(connection, [("no", 40)]).unmatched[0]


@pytest.mark.parametrize(("days", "count"), [(30, 1), (31, 0)])
def test_a_class_is_matched_by_date_only_within_the_horizon(connection, days, count):
    predict(connection, classes={"flu": 0.5, "cold": 0.5})
    assert len(matched(connection, [("flu", days)]).outcomes) == count


def test_the_window_of_labelled_visits_ends_a_horizon_ago(connection):
    made = {days: predict(connection, day(-days)) for days in (41, 40, 29)}
    outcomes.record(connection, dict.fromkeys(made.values(), Observed(True)), caller=None)
    target = BinaryTarget(name="m", base_rates=[0.1], horizon_days=HORIZON)
    manifest = SimpleNamespace(
        target=target, study=Study(), horizon=Horizon(HORIZON), clock=UTC_CLOCK
    )
    found = visits.labelled(VersionLog(connection, "m", "v", []), manifest, AS_OF, 10)
    assert [each.row.id for each in found.visits] == [made[40]]
    assert (found.predictions, found.waiting) == (1, 1)
