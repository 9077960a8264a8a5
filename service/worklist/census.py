"""Who is on a model's list at one time, who has no risk, and who has just left.

Any prediction with a `patient_id` puts that patient on the list, unless it is a trial or a replay.
A caller's prediction never replaces a run's.

- A patient leaves at their event, at death or, under `during_stay`, at discharge. A run supplies
  those dates, and so does a true or competing outcome. An undated outcome of the latest prediction
  counts from when it was reported.
- A patient whose stay is open stays listed, however old the prediction is. Only a run knows of
  stays.
- Any other patient leaves when the active version's horizon has passed, or after a day if it has
  none.
- Someone with `worklist` can take off a patient whom no run can see, as `may_take_off` shows. Send
  `patient_id` and a `note` to `POST /models/{name}/worklist/removals`. The patient comes back if a
  run finds them again, or a caller scores them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from aminet.model.manifest import Manifest
from aminet.study.labels import Horizon
from aminet.time import in_utc
from service.db import ids, runs
from service.db.engine import Connection
from service.db.logged import Ending, Point, Timelines
from service.db.runs import LEFT_SHOWN, Removal, Stay
from service.db.times import logged_as_of

NOT_SCORED_YET = "There is no prediction for this stay."
_ENDS = {"death": "Died", "discharge": "Discharged", "cancellation": "The admission was cancelled"}


class Departure(NamedTuple):
    shown_from: datetime
    at: datetime
    reason: str


class Census:
    """By the horizon and the study of the version in `manifest`."""

    def __init__(self, connection: Connection, manifest: Manifest, as_of: datetime) -> None:
        self.manifest, self.as_of, model = manifest, as_of, manifest.name
        self.timelines = Timelines(connection, model, as_of)
        self.lasts = timedelta(days=manifest.target.horizon_days or 1)
        self.cycles, lists = (
            runs.cycles(connection, model=model)[model],
            runs.lists(connection, model),
        )
        self.stays, self._endings = defaultdict[str, list[Stay]](list), defaultdict(list)
        for stay in lists.stays:
            self.stays[stay.patient_id].append(stay)
        # Twice as far back, as an event may be reported on an earlier prediction than the latest.
        for ending in self.timelines.endings(as_of - 2 * self.lasts):
            self._endings[ending.patient_id].append(ending)
        # A patient who has moved is in two runs' lists, and the one that has them now is right.
        by_claim = sorted(lists.patients, key=lambda row: (row.is_current, row.kept_until))
        self.shown = {row.patient_id: row for row in by_claim}
        self._removals = runs.standing_removals(connection, model)

        listed, accounted_for, left = dict[str, Point](), set(), defaultdict(list)
        for point in self.timelines.latest(as_of - self.lasts - LEFT_SHOWN):  # A run's come first.
            is_open = any(self._is_open(stay) for stay in self.stays_of(point))
            if departure := self._departure(point, is_open):
                left[point.patient_id].append(departure)
            else:
                listed.setdefault(point.patient_id, point)
            if is_open or not departure:
                accounted_for.add(point.patient_id)
        self.listed = sorted(listed.values(), key=lambda p: (-p.probability, p.patient_id))
        self.unscored = {row.patient_id: row.reason for row in lists.unscored}
        for stay in lists.stays:
            cycle = self.cycles[stay.run]  # Before its time, they may not have been admitted.
            if stay.ended_at and stay.ended_at <= as_of:
                left[stay.patient_id].append(self._ended(stay, stay.ended_at))
            is_in = stay.open and not stay.ended_at and cycle.as_of and cycle.as_of <= as_of
            if is_in and stay.patient_id not in accounted_for:
                self.unscored.setdefault(stay.patient_id, NOT_SCORED_YET)
        for removal in self._removals.values():
            left[removal.patient_id].append(self._removed(removal))
        self.left = {
            patient_id: max(own)
            for patient_id, own in left.items()
            if max(own).shown_from > as_of - LEFT_SHOWN
            and not (patient_id in listed or patient_id in self.unscored)
        }

    def stays_of(self, point: Point) -> list[Stay]:
        """Only a run's `encounter_id` is known to be a stay."""
        theirs = self.stays[point.patient_id]
        return [s for s in theirs if not point.is_runs or s.encounter_id == point.encounter_id]

    def may_take_off(self, patient_id: str) -> bool:
        """Only whom no run can see, since a run would go on scoring anyone else."""
        stays, shown = self.stays[patient_id], self.shown.get(patient_id)
        if any(stay.open and not (stay.is_missing or stay.ended_at) for stay in stays):
            return False
        return any(stay.is_missing for stay in stays) or not (shown and shown.is_current)

    def _is_open(self, stay: Stay) -> bool:
        """One that has closed since was open at an earlier `as_of`."""
        ends_with_stay = self.manifest.horizon.in_stay and stay.ended_at is not None
        return stay.open or bool(ends_with_stay and stay.ended_at and stay.ended_at > self.as_of)

    def _departure(self, point: Point, is_open: bool) -> Departure | None:
        """Why the prediction is no longer listed, if it is not."""
        ends = [
            *self._ends_of_stays(point),
            *self._reported(self._endings[point.patient_id], point),
        ]
        removal = self._removals.get(point.patient_id)
        if removal and removal.at >= ids.time_of(point.id):
            ends.append(self._removed(removal))
        if not (ends or is_open) and (end := point.as_of + self.lasts) <= self.as_of:
            return Departure(end, end, "The time that the risk was for has passed")
        return ends[0] if ends else None

    def _ends_of_stays(self, point: Point) -> Iterator[Departure]:
        """An end before the prediction was charted late, unless the event can come again."""
        outcome = self.manifest.study.outcome
        for stay in self.stays[point.patient_id]:
            if stay.ended_at and stay.ended_at <= self.as_of:
                is_final = not stay.open or bool(outcome and outcome.first)
                is_own = stay.encounter_id == point.encounter_id
                if stay.ended_at >= point.as_of or (is_final and is_own):
                    yield self._ended(stay, stay.ended_at)

    def _ended(self, stay: Stay, at: datetime) -> Departure:
        reasons = _ENDS | {"event": self._had_event}
        return Departure(stay.left_at or at, at, reasons.get(stay.ended_by or "", "The stay ended"))

    def _removed(self, removal: Removal) -> Departure:
        by, at = f" by {removal.caller}" if removal.caller else "", removal.at
        return Departure(at, at, f"Taken off the list{by}: {removal.note}")

    @property
    def _had_event(self) -> str:
        return f"Had the event: {self.manifest.target.name}"

    def _reported(self, endings: Sequence[Ending], point: Point) -> Iterator[Departure]:
        """By an outcome that came after the prediction. An undated one tells only of its own."""
        clock = self.manifest.clock
        for prediction_id, _, observed, reported_at in endings:
            if observed.at is None:
                at, counts = reported_at, prediction_id == point.id
            else:
                label = Horizon(1, clock=clock).label(observed, logged_as_of(point.as_of, clock))
                at, counts = in_utc(clock.place(observed.at).start), label.counts_as != "nothing"
            if counts and at <= self.as_of:
                yield Departure(
                    at, at, self._had_event if observed.outcome else "No longer at risk"
                )
