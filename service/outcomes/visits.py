"""The one definition of a labelled visit, for import, monitoring and export.

It is the latest prediction of a real patient's visit that is past its horizon, and has a report
that counts as something. If a study repeats its predictions, each is a visit of its own: a stay's
last hour is nothing like the hours that the model was trained on.

- A prediction counts once its horizon has passed, and then for `AMINET_PERFORMANCE_DAYS`. Until
  then it is `waiting`.
- Predictions with no outcome are left out. So are outcomes dated at or before their prediction,
  which are `not_counted`.
- Each visit counts once, by its latest prediction with an outcome that counts. Without an
  `encounter_id`, a visit is one patient on one day. Only the latest 20,000 outcomes are read.
- `censored` visits are allowed for by inverse probability of censoring weights, in `observed_rate`
  and `mean_probability` alike. This assumes that leaving early is unrelated to risk. If no one was
  followed to the horizon, there are no figures.
- With `during_stay` and no horizon, the first weeks' figures are mostly those of short stays.

If the study repeats its predictions, such as every hour, each one counts, also for the shadow and
the export. Past 100,000 of them, the figures are those of a random sample of patients, and
`is_sample` is true. The sample leaves out predictions with no `patient_id`, unless none has one. An
export is never sampled.
"""

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import blake2b
from typing import NamedTuple, get_args

import numpy as np

from aminet.arrays import Array
from aminet.metrics.censoring import FollowUp
from aminet.model.manifest import Manifest
from aminet.origins import Origin
from aminet.study.labels import CENSORED, COMPETING, EVENT, HorizonLabel
from aminet.time import UTC_CLOCK, Clock
from service.db.engine import chunks
from service.db.logged import Logged, VersionLog, Whose, by_id
from service.outcomes.reports import HorizonOf, label_of

MOST_OUTCOMES = 20_000
MOST_REPEATED = 100_000  # Predictions of a repeating study. Past that, patients are sampled.
PATIENTS_AT_ONCE = 50
REPEATED_SPAN = 100  # Such a study's drift window is drawn from this many times its size.
MOSTLY_KNOWN = 0.8  # With a smaller share of outcomes, those that are missing may mislead.
# A window is filled from at most this many times its size, so that one patient's repeats,
# or a batch sent twice, cannot empty it.
REPEATS = 10
FEWEST_DATED = 20  # Events, for their days to stand in for those of undated ones.
_GOLDEN = 0.6180339887  # Its multiples modulo 1 are a low-discrepancy sequence.

Unit = Callable[[Logged], Hashable]  # Predictions with the same key count once.


class Visit(NamedTuple):
    row: Logged
    label: HorizonLabel


class Labelled(NamedTuple):
    since: datetime
    predictions: int  # Past their horizon.
    waiting: int  # Still within it.
    outcomes: int
    visits: list[Visit]  # Newest first.
    not_counted: int = 0  # Reports that count as nothing. They are not among `outcomes`.
    # Of a repeating study: all of the patients' predictions, with an outcome or without.
    watched: Sequence[Logged] = ()
    reviewed: Collection[str] = ()  # Prediction ids.
    is_sample: bool = False


def patient_of(row: Logged) -> tuple[str, str]:
    """A prediction that names no one is taken to be of a patient of its own."""
    if row.patient_id is not None:
        return "patient", row.patient_id
    return ("encounter", row.encounter_id) if row.encounter_id else ("prediction", row.id)


def patient_numbers(rows: Iterable[Logged]) -> Array:
    """(row,) each one's patient, numbered from 0 in the order in which they come."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(patient_of(row), len(numbers)) for row in rows], int)


def visit_of(row: Logged, clock: Clock = UTC_CLOCK) -> Hashable:
    """Without an encounter, a visit is a patient's day."""
    return patient_of(row), row.encounter_id or row.as_of.astimezone(clock.zone).date()


def moment_of(row: Logged) -> Hashable:
    """Only what was sent twice is the same. A replay moves a stay's hours into one day."""
    return patient_of(row), row.as_of, row.probability


def unit_of(manifest: Manifest) -> Unit:
    return moment_of if manifest.study.interval_days else partial(visit_of, clock=manifest.clock)


def due_by(now: datetime, horizon: float | None) -> datetime:
    """The last as-of time that counts yet. Events are reported sooner than their absence."""
    return now - timedelta(days=horizon) if horizon else datetime.max.replace(tzinfo=UTC)


def latest_of_each(rows: Iterable[Logged], unit: Unit) -> list[Logged]:
    """Newest first."""
    latest: dict[Hashable, Logged] = {}
    for row in sorted(rows, reverse=True):
        latest.setdefault(unit(row), row)
    return list(latest.values())


def visits_of(
    rows: Iterable[Logged], horizon_of: HorizonOf, unit: Unit = visit_of
) -> tuple[list[Visit], int]:
    """Newest first, and how many of the rows' reports count as nothing."""
    weighed = [Visit(row, label_of(row.observed, row, horizon_of(row))) for row in rows]
    counted = {each.row.id: each for each in weighed if each.label.counts_as != "nothing"}
    latest = latest_of_each((each.row for each in counted.values()), unit)
    return [counted[row.id] for row in latest], len(weighed) - len(counted)


def labelled(log: VersionLog, manifest: Manifest, now: datetime, days: int) -> Labelled:
    """The visits whose horizon ended in about the last `days`, with the counts behind them."""
    horizon = manifest.horizon
    since, due = now - timedelta(days=days + (horizon.days or 0)), due_by(now, horizon.days)
    made, past = log.regular.count(since, due, labelled=False)
    _, reports = log.regular.count(since, due, labelled=True)
    watched, is_sample = list[Logged](), False
    if manifest.study.interval_days and made:
        is_sample = log.count(since, due, labelled=False)[0] > MOST_REPEATED
        watched = _whole_patients(log, since) if is_sample else log.latest(since, MOST_REPEATED)
        regular = (row for row in watched if row.origin != Origin.INTERIM)
        rows = [row for row in regular if row.observed.outcome is not None and row.as_of <= due]
    else:
        rows = log.latest(since, MOST_OUTCOMES, labelled_by=due) if reports else []
    visits, void = visits_of(rows, lambda _: horizon, unit_of(manifest))
    reviewed = log.reviewed(since) if watched else ()
    outcomes = max(reports - void, 0)
    return Labelled(since, past, made - past, outcomes, visits, void, watched, reviewed, is_sample)


def _whole_patients(log: VersionLog, since: datetime) -> list[Logged]:
    """About `MOST_REPEATED` predictions: all those of a random sample of the window's patients.

    Where no prediction names a patient it samples encounters, and failing that takes the latest.
    """
    rows: list[Logged] = []
    for column in get_args(Whose):
        for keys in chunks(sorted(log.named(column, since), key=_draw), PATIENTS_AT_ONCE):
            rows += log.all_of(column, keys, since)
            if len(rows) >= MOST_REPEATED:
                break
        if rows:
            return rows
    return log.latest(since, MOST_REPEATED)


def _draw(key: str) -> bytes:
    """A random rank that every refresh and worker agrees on, so that a sample holds still."""
    return blake2b(key.encode(), digest_size=8).digest()


def follow_up(visits: Sequence[Visit], horizon: float) -> FollowUp:
    """Undated events are imputed from the dated ones' quantiles, or else evenly over the horizon.

    On any one day they would put a step in a retrained model's cumulative incidence.
    """
    days = np.array([visit.label.days for visit in visits], float)
    events = np.array([visit.label.outcome is True for visit in visits], bool)
    rivals = np.array([visit.row.observed.competing for visit in visits], bool)
    undated = np.isnan(days)
    dated = days[events & ~undated]
    places = (0.5 + _GOLDEN * np.arange(undated.sum())) % 1
    evenly = places * horizon if horizon % 1 else np.ceil(places * horizon)
    days[undated] = np.quantile(dated, places) if len(dated) >= FEWEST_DATED else evenly
    return FollowUp(days, np.select([events, rivals], [EVENT, COMPETING], CENSORED))


def weights(visits: Sequence[Visit], horizon: float | None) -> Array:
    """(visit,) IPCW weights at the horizon: 0 for the censored, and for all if none reached it."""
    if not (horizon and any(visit.label.counts_as == "censored" for visit in visits)):
        return np.ones(len(visits))
    found = follow_up(visits, horizon).weights(horizon)
    # Some weight is lost if no one was followed for longer, and then nothing can be estimated.
    return found if found.mean() > 0.99 else np.zeros(len(visits))


def recent(log: VersionLog, since: datetime, size: int, manifest: Manifest) -> list[Logged]:
    """The latest prediction of each of the latest encounters, or of patients with none. Of a
    repeating study, an even sample of the latest predictions: whole stays would be too few."""
    if manifest.study.interval_days:
        span = log.regular.latest_ids(since, min(REPEATED_SPAN * size, MOST_REPEATED))
        drawn = chunks(heapq.nsmallest(size, span, key=_draw))
        rows = [row for some in drawn for row in by_id(log.connection, some).values()]
        return latest_of_each(rows, moment_of)
    for most in (2 * size, REPEATS * size):
        rows = log.latest(since, most)
        stays = latest_of_each(rows, lambda row: (patient_of(row), row.encounter_id))
        if len(rows) < most or len(stays) >= size:
            break
    return stays[:size]
