"""One patient's visits, as the notices about them leave them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import orjson

from aminet.feed.statements import INPATIENT, Kind, Says
from aminet.time import Clock, Time


class Heard(NamedTuple):
    sent: int
    visit: str
    kind: Kind
    says: Says

    @classmethod
    def stored(
        cls, sent: int, visit: str, kind: Kind, text: str, bare: Clock | None = None
    ) -> Self:
        """From its JSON. `bare` is the clock of a statement whose times are."""
        says = orjson.loads(text)
        for name, value in says.items():
            if name == "place":
                says[name] = tuple(value)
            elif isinstance(value, list):
                says[name] = Time(*(bare.instants(np.array(value)).tolist() if bare else value))
        return cls(sent, visit, kind, says)


class Step(NamedTuple):
    at: Time
    known: int
    what: str  # A class, a ward or a disposition.


@dataclass
class Visit:
    id: str
    classes: list[Step] = field(default_factory=list)  # The first is the admission.
    transfers: list[Step] = field(default_factory=list)
    discharge: Step | None = None
    places: list[tuple[str, str]] = field(default_factory=list)  # The last is the patient's now.
    cancelled_at: int | None = None  # Of its latest class.
    # Until a message of its own admits it. It may have begun, and ended, before the feed did.
    is_implied: bool = True

    @property
    def patient_class(self) -> str | None:
        return self.classes[-1].what if self.classes else None

    @property
    def is_open(self) -> bool:
        return bool(self.classes) and not self.discharge

    @property
    def is_in_bed(self) -> bool:
        return self.is_open and any(step.what == INPATIENT for step in self.classes)

    def take(self, notice: Heard) -> None:
        sent, _, kind, says = notice
        at, place = says.get("at", Time(sent, sent)), says.get("place")
        if kind == "cancel admission":
            self.classes, self.cancelled_at = self.classes[:-1], sent
            return
        if kind == "cancel transfer":
            undone = self.places.pop() if self.transfers and self.places else None
            self.transfers, place = self.transfers[:-1], None if place == undone else place
        elif kind == "cancel discharge":
            self.discharge, self.is_implied = None, False
        elif kind == "transfer":
            self.transfers.append(Step(at, sent, place[0] if place else ""))
        if place and place not in self.places[-1:] and not (kind == "mention" and self.places):
            self.places.append(place)
        self._classify(notice, at)
        left, disposition = says.get("left"), says.get("disposition")
        is_corrected = left and self.discharge and kind == "update"
        if kind == "discharge" or is_corrected or (left and self.is_implied and self.is_open):
            was = self.discharge or Step(at, sent, "")
            self.discharge = Step(left or at, was.known, disposition or was.what)

    def _classify(self, notice: Heard, at: Time) -> None:
        sent, _, kind, says = notice
        now, admitted = says.get("patient_class"), says.get("admitted")
        is_own = kind in ("admit", "reclassify")
        self.is_implied &= not is_own
        if not now or (self.cancelled_at and not is_own):
            return
        self.cancelled_at = None
        if not self.classes:
            if admitted or kind != "discharge":
                since = at if kind == "reclassify" else admitted or at
                self.classes.append(Step(since, sent, now))
        elif now == self.patient_class:
            if admitted and len(self.classes) == 1 and kind in ("admit", "update"):
                self.classes[0] = self.classes[0]._replace(at=admitted)
        elif is_own or (kind in ("update", "transfer") and self.is_open):
            # Once in from the emergency room, the time of admission may still be that of arrival.
            is_new = admitted and kind == "admit" and admitted > self.classes[-1].at
            self.classes.append(Step(admitted if admitted and is_new else at, sent, now))


def visits_of(notices: Iterable[Heard]) -> list[Visit]:
    """`notices` are in the order in which they were sent."""
    visits: list[Visit] = []
    for notice in notices:
        if notice.kind in ("person", "mention person"):
            continue
        visit = _numbered(visits, notice) if notice.visit else _unnumbered(visits, notice)
        is_first = not visits and notice.says.get("patient_class") == INPATIENT
        if not visit and (notice.visit or notice.kind in ("admit", "reclassify") or is_first):
            visits.append(visit := Visit(notice.visit))
        if visit:
            visit.take(notice)
    return visits


def _numbered(visits: list[Visit], notice: Heard) -> Visit | None:
    visit = next((each for each in reversed(visits) if each.id == notice.visit), None)
    if visit and visit.discharge and notice.kind == "admit":  # Its number may be used again.
        start = notice.says.get("admitted") or notice.says.get("at")
        return None if start and start > visit.discharge.at else visit
    return visit


def _unnumbered(visits: list[Visit], notice: Heard) -> Visit | None:
    """The latest of its class. A clinic's visit during a stay neither moves nor ends that."""
    now, kind = notice.says.get("patient_class"), notice.kind
    wanted = [v for v in visits if (v.discharge if kind == "cancel discharge" else v.is_open)]
    alike = [visit for visit in wanted if now in (None, visit.patient_class)]
    if not alike and (kind == "reclassify" or (kind == "admit" and now == INPATIENT)):
        alike = wanted
    return alike[-1] if alike else None
