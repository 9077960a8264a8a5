"""A message is stored as statements, which are only added to. The record is made from them in the
order in which they were sent, so the order in which they came does not matter.

Times are instants or, of a statement that `is_bare`, what the hospital's clock showed.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypedDict

from aminet.time import Time

RESULTS, NOTICES, MERGES = "feed_results", "feed_notices", "feed_merges"  # The tables.
# A result does not replace one whose status comes later here, but for a deleted one.
STATUSES = (PRELIMINARY := "P", FINAL := "F", CORRECTED := "C", DELETED := "D")
INPATIENT = "I"

Kind = Literal[
    "admit",
    "reclassify",
    "transfer",
    "update",
    "discharge",
    "cancel admission",
    "cancel transfer",
    "cancel discharge",
    "mention",  # Of a visit, beside a result. It may be as old as the order.
    "person",
    "mention person",
]


class Says(TypedDict, total=False):
    """A field that is absent says nothing. One that is None was deleted."""

    at: Time
    admitted: Time
    left: Time
    patient_class: str
    disposition: str
    place: tuple[str, str]  # A ward and a bed.
    name: str | None
    born: str | None  # In ISO 8601.
    sex: str | None
    died: Time | bool | None


class Notice(NamedTuple):
    """Of a person, or of one of their visits."""

    patient_id: str
    visit: str
    kind: Kind
    says: Says


class Result(NamedTuple):
    """Or a diagnosis, which has no value."""

    patient_id: str
    order_id: str
    sub_id: str
    code: str
    name: str | None
    value: str | None
    unit: str | None
    status: str
    start: int | None  # With no time of its own, it is as old as the first message that had it.
    end: int | None


def survivors(merges: Iterable[tuple[str, str]]) -> dict[str, str]:
    """By an id that was merged away, the one that stands for it now.

    >>> survivors([("A", "B"), ("B", "C"), ("C", "A")])
    {'B': 'A', 'C': 'A'}

    Args:
        merges: Each id with the one that it was merged into, oldest first.
    """
    into: dict[str, str] = {}

    def survivor(id: str) -> str:
        while id in into:
            id = into[id]
        return id

    for old, new in merges:
        if survivor(old) == survivor(new) and survivor(old) == old:  # It is turned round.
            into.pop(new, None)
        if (old := survivor(old)) != survivor(new):
            into[old] = new
    return {id: survivor(id) for id in sorted(into)}
