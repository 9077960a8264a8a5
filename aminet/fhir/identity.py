"""One patient's record, and whose each resource in it is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal
from urllib.parse import unquote

from aminet.errors import RefusalError
from aminet.fhir.bundles import UNORDERED, Item, latest
from aminet.fhir.resources import BusinessId, Person, Reference, read
from aminet.fields import MAX_NAME

_LITERAL = re.compile(r"(?:(?P<base>.*)/)?(?P<kind>[A-Z][A-Za-z]*)/(?P<id>[^/?]+)")
_BY_SEARCH = "Patient?identifier="
MOST_MERGED = 20
Whose = Literal["theirs", "another's", "unclear"]


class Record:
    def __init__(self, items: Sequence[Item], gaps: Sequence[str] = ()) -> None:
        """`gaps` are sentences on what may be missing from it."""
        items, versions = latest(items)
        self.items, self.superseded = items, len(versions.superseded)
        self.gaps = [*gaps, *[UNORDERED] * versions.has_unordered]
        self.by_address = {key: item for item in items for key in item.addresses}
        subjects = [subject for item in items if (subject := _subject(item))]
        every = [item for item in items if item.kind == "Patient"]
        merged = Merged(every)
        patients = merged.survivor
        self.person = read(Person, patients[0].content, patients[0].place) if patients else None
        self._urls = {each.url for each in every if each.url}
        self._identifiers: defaultdict[str | None, set[str | None]] = defaultdict(set)
        for each in merged.identifiers:
            self._identifiers[each.system].add(each.value)
        # Without a Patient resource, the patient is whoever the first resource is about.
        addresses = [patient.address for patient in patients] or [
            address for each in subjects if self._may_be_patient(address := _literal(each))
        ]
        if not addresses:
            raise RefusalError("no_patient", "The record has no Patient, and refers to none.")
        self.address = addresses[0]
        if self.person is None and self.address:
            self._urls = {self.address}
        self.id = (self.person and self.person.id) or _last_part(self.address)
        self._bases = {_base(url) for url in self._urls if "://" in url}
        self._linked = {address for address in merged.addresses if self._may_be_patient(address)}
        # Its ids before and after a merge. One on another server is known only by its address.
        nearby = (each for each in self._linked if self._is_nearby(each))
        self.ids = {self.id, *map(_last_part, nearby), *(each.id for each in every)} - {None}
        if any(self.whose(subject) == "another's" for subject in subjects):
            raise _mixed()
        others = [
            (identifier.system or "", identifier.value)
            for identifier in merged.identifiers
            if identifier.value
        ]
        others += [("", id) for id in self.ids if id and id != self.id]
        self.other_ids = list(dict.fromkeys(others))  # Each with its system.

    def find(self, address: str) -> Item | None:
        return self.by_address.get(address.partition("/_history/")[0])

    def whose(self, subject: Reference) -> Whose:
        address = _literal(subject)
        if address.startswith(_BY_SEARCH):
            system, _, value = unquote(address.removeprefix(_BY_SEARCH)).rpartition("|")
            return self._by_identifier(system or None, value)
        if not address and subject.identifier:
            return self._by_identifier(subject.identifier.system, subject.identifier.value)
        if address in self._urls or address in self._linked:
            return "theirs"
        if not self._may_be_patient(address):
            return "unclear"
        # One id on two servers is two people.
        is_theirs = _last_part(address) in self.ids and self._is_nearby(address)
        return "theirs" if is_theirs else "another's"

    def _is_nearby(self, address: str) -> bool:
        return "://" not in address or not self._bases or _base(address) in self._bases

    def _by_identifier(self, system: str | None, value: str | None) -> Whose:
        values = self._identifiers.get(system)
        if not (value and values):
            return "unclear"
        return "theirs" if value in values else "another's"

    def _may_be_patient(self, address: str) -> bool:
        if address in self.by_address:
            return self.by_address[address].kind == "Patient"
        if address.startswith("urn:"):
            return True
        return bool((parts := _LITERAL.fullmatch(address)) and parts["kind"] == "Patient")


class Merged:
    """A record's Patient resources: one, or several that their links say were merged into one."""

    def __init__(self, patients: Sequence[Item]) -> None:
        self.addresses: set[str] = set()  # That the links name.
        self.identifiers: list[BusinessId] = []
        # A search may include its patient twice, but then says the same each time.
        distinct: list[Item] = []
        for patient in patients:
            if all(patient.content != other.content for other in distinct):
                distinct.append(patient)
            if len(distinct) > MOST_MERGED:
                raise _mixed()
        places = {key: n for n, item in enumerate(distinct) for key in item.addresses}
        successor: dict[int, int] = {}
        for place, item in enumerate(distinct):
            person = read(Person, item.content, item.place)
            self.identifiers += person.identifier
            for link in person.link:
                if link.type not in ("replaces", "replaced-by"):
                    continue
                self.addresses.add(address := _literal(link.other))
                self.identifiers += filter(None, [link.other.identifier])
                if (other := places.get(address, place)) != place:
                    old, new = (other, place) if link.type == "replaces" else (place, other)
                    successor[old] = new
        ends = set(range(len(distinct)))
        for _ in distinct:
            ends = {successor.get(place, place) for place in ends}
        if len(ends) > 1:
            raise _mixed()
        self.survivor = [distinct[place] for place in ends]  # Empty if there is no Patient.


def _base(address: str) -> str:
    return address.rpartition("/Patient/")[0]


def _mixed() -> RefusalError:
    return RefusalError("mixed_patients", "The record is about more than one patient.")


def _subject(item: Item) -> Reference | None:
    subject = item.content.get("subject") or item.content.get("patient")
    return read(Reference, subject, f"{item.place}.subject") if isinstance(subject, dict) else None


def _literal(subject: Reference) -> str:
    return (subject.reference or "").partition("/_history/")[0][:2048]


def _last_part(address: str | None) -> str | None:
    part = (address or "").rpartition(":" if (address or "").startswith("urn:") else "/")[2]
    return part if 0 < len(part) <= MAX_NAME else None
