"""FHIR R4: bulk NDJSON, or a Bundle for each patient. The service's code reads each resource.

An Encounter gives each class in its `classHistory`, from when that began. A `finished` one is never
an open stay. Classes in `v2-0004` are understood, and one in any other system needs an alias. An
export that lists failures stops the command.
"""

import codecs
import gzip
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, time
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, cast

import numpy as np
import orjson
import polars as pl
from pydantic import ValidationError

from aminet.codes import canonical, key_of, matcher
from aminet.errors import RefusalError, TableError
from aminet.events import Event, split_value
from aminet.fhir.bundles import (
    UNORDERED,
    Item,
    Versions,
    contents,
    deleted_by,
    identity,
    is_one_page,
    item_of,
    says_failure,
)
from aminet.fhir.codes import (
    ACT_CODE,
    PATIENT_CLASS,
    LeftOutError,
    displays_by_code,
    encounter_class,
)
from aminet.fhir.facts import (
    SUPERSEDED,
    SUPPORTING,
    Fact,
    Surroundings,
    as_event,
    code_of,
    facts_in,
    kinds_read,
    personal_events,
)
from aminet.fhir.identity import Record, Whose
from aminet.fhir.places import Place, shown_in
from aminet.fhir.resources import CLINICAL, Bundle, Person, Reference, read
from aminet.findings.interpreter import ALSO, with_marks
from aminet.time import ALWAYS, When
from training.options import CohortOptions
from training.sources.source import CONTACT, SCHEMA, SHOWN, File, Problems, Source
from training.sources.times import TIME_COLUMNS, TimeReader

EVENTS_AT_ONCE = 50_000
MAX_JSON = 2**28  # Bytes, of one resource or Bundle.
_SHARED = (b'"Patient"', b'"Medication"')
_DATES_A_VISIT = ("resourceType", "status", "period")

_COLUMNS = (
    *("subject", *TIME_COLUMNS, "code", "number", "text", "unit"),
    *("name", "answer", "resource", "source", "line", "end_start", "end"),
)
Row = tuple[Any, ...]  # In the order of `_COLUMNS`.


class _Text(NamedTuple):
    """The JSON of one resource or Bundle."""

    file: File
    line: int
    json: bytes

    @property
    def place(self) -> str:
        return f"{self.file.name}, line {self.line}"

    def place_of(self, item: Item) -> tuple[str, int, str]:
        return self.file.name, self.line, item.place


class _Export:
    """The patients, drugs and visits that resources in any file may refer to."""

    def __init__(self) -> None:
        self._patients: dict[str, str] = {}  # By reference, an id.
        self._successors: dict[str, str] = {}  # By a merged patient's id, a reference.
        self._found: dict[str, Item] = {}
        self.wanted_visits: set[str] = set()  # Only those that may date a Condition are kept.

    def add(self, item: Item) -> None:
        keys = [_key(address) for address in item.addresses]
        keys += [f"urn:uuid:{item.id}"] if item.id else []
        if item.kind == "Medication":
            self._found |= dict.fromkeys(keys, item)
        elif item.kind == "Encounter" and not self.wanted_visits.isdisjoint(keys):
            dated = {key: item.content[key] for key in _DATES_A_VISIT if key in item.content}
            self._found |= dict.fromkeys(keys, item._replace(content=dated))
        elif item.kind == "Patient" and item.id:
            self._patients |= dict.fromkeys(keys, item.id)
            for link in read(Person, item.content, item.place).link:
                other = _key(link.other.reference or "")
                if link.type == "replaced-by":
                    self._successors[item.id] = other
                elif link.type == "replaces" and other.startswith("Patient/"):
                    old = self._patients.setdefault(other, other.removeprefix("Patient/"))
                    self._successors[old] = f"Patient/{item.id}"

    def patient(self, address: str) -> str | None:
        """After any merge."""
        found, passed = self._patients.get(_key(address)), set()
        while found in self._successors and found not in passed:
            passed.add(found)
            found = self._patients.get(self._successors[found], found)
        return found

    def whose(self, subject: Reference) -> Whose:
        return "theirs"  # A resource is read only once its patient is found.

    def find(self, address: str) -> Item | None:
        return self._found.get(_key(address))


class Fhir(Source):
    def __init__(
        self,
        files: Sequence[File],
        options: CohortOptions,
        problems: Problems,
        knows: Callable[[str], bool],
        times: TimeReader,
    ) -> None:
        self.files, self._problems, self._times = files, problems, times
        self._policy, self._knows, self._export = options.fhir, lru_cache(2**16)(knows), _Export()
        self._kinds = kinds_read(options.fhir, is_history=True)
        self._versions = Versions(())
        self._is_live, self._locations = options.is_live, dict[str, Place]()
        self._is_studied = lru_cache(2**16)(matcher(options.studied_codes))
        systems = {canonical(code).partition("|")[0] for code in options.studied_codes}
        # Where the study goes by Encounters' classes, one that it cannot read would be lost.
        self._class_systems = ACT_CODE in systems and {"", PATIENT_CLASS, *systems}

    def covered(self, codes: Sequence[str]) -> list[str]:
        return with_marks(codes)

    def events(self) -> Iterator[pl.DataFrame]:
        rows = self._rows()
        while some := list(islice(rows, EVENTS_AT_ONCE)):
            yield pl.DataFrame(some, {name: SCHEMA[name] for name in _COLUMNS}, orient="row")

    def _rows(self) -> Iterator[Row]:
        """A patient's own Bundle is read at once. The rest waits until every patient is known."""
        self._survey()
        shared = (*_SHARED, b'"Encounter"') if self._export.wanted_visits else _SHARED
        done: set[tuple[str, int]] = set()
        unfinished: dict[File, None] = {}
        for text in chain.from_iterable(map(_texts, self.files)):
            record = None
            if any(word in text.json for word in shared):
                with suppress(RefusalError, orjson.JSONDecodeError):  # It is counted below.
                    record = self._record(text)
            if record and record.person and record.id:
                done.add((text.file.name, text.line))
                yield from self._personal(record.id, record.person, text)
                for item in self._current(text) if self._is_live else ():
                    if item.kind == "Patient":
                        yield from self._shown(record.id, item, ALWAYS, text)
                for item in (item for item in record.items if self._is_read(item, text)):
                    with self._counted(text):
                        yield from self._clinical(record.id, item, record, text)
            else:
                unfinished[text.file] = None
        for text in chain.from_iterable(map(_texts, unfinished)):
            if (text.file.name, text.line) not in done:
                with self._counted(text):
                    for item in self._current(text):
                        with self._counted(text):
                            yield from self._loose(item, text)

    def _survey(self) -> None:
        """Any file may hold a later version. A hash of each id finds the few that repeat."""
        hashes = array("q")
        for text in chain.from_iterable(map(_texts, self.files)):
            for key, resource in _skimmed(text):
                if key:
                    hashes.append(hash(key))
                if self._is_live and resource.get("resourceType") == "Location":
                    with suppress(ValidationError):
                        self._locations[str(resource.get("id"))] = Place.model_validate(resource)
                if resource.get("resourceType") == "Condition" and "recordedDate" not in resource:
                    with suppress(KeyError, TypeError, AttributeError):
                        self._export.wanted_visits.add(_key(resource["encounter"]["reference"]))
        ordered = np.sort(hashes)
        if repeated := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
            self._versions = Versions(self._copies(repeated))
        if superseded := self._versions.superseded:
            name, line, _ = min(cast(set[tuple[str, int, str]], superseded))
            what = f"resources were {SUPERSEDED}"
            self._problems.add(what, f"{name}, line {line}", len(superseded))
        if self._versions.has_unordered:
            self._problems.remarks.append(UNORDERED)

    def _copies(self, repeated: set[int]) -> Iterator[tuple[tuple[str, int, str], Item]]:
        for text in chain.from_iterable(map(_texts, self.files)):
            if any(key and hash(key) in repeated for key, _ in _skimmed(text)):
                with suppress(RefusalError):  # It is counted when its events are read.
                    for item in self._items(text):
                        if item.kind == "Medication" and item.place != item.kind:
                            continue  # Each Bundle needs its own copy of a drug.
                        if hash(identity(item.kind, item.id, item.url)) in repeated:
                            yield text.place_of(item), item

    def _current(self, text: _Text) -> list[Item]:
        found = (self._versions.current(text.place_of(each), each) for each in self._items(text))
        return list(filter(None, found))

    def _record(self, text: _Text) -> Record | None:
        items = self._current(text)
        for item in items:
            with suppress(RefusalError):
                self._export.add(item)
        return Record(items) if len(items) > 1 else None

    def _items(self, text: _Text) -> list[Item]:
        item = item_of(orjson.loads(text.json), "resource")
        if item.kind != "Bundle":
            return [item._replace(place=item.kind)]
        bundle = read(Bundle, item.content, "Bundle")
        items, failure = contents(bundle, "Bundle")
        if failure:
            raise TableError(
                f"{text.place} says that its search failed, or was cut. Export it again."
            )
        remark = "Some Bundles are one page of a search."
        if is_one_page(bundle) and not any(
            each.startswith(remark) for each in self._problems.remarks
        ):
            self._problems.remarks.append(f"{remark} The first is {text.place}.")
        return items

    def _loose(self, item: Item, text: _Text) -> Iterator[Row]:
        if item.kind == "Patient":
            person = read(Person, item.content, item.place)
            if not person.id:
                self._problems.add("Patients have no id", text.place)
            elif self._export.patient(f"Patient/{person.id}") == person.id:
                yield from self._personal(person.id, person, text)
                yield from self._shown(person.id, item, ALWAYS, text)
        elif self._is_read(item, text):
            written = item.content.get("subject") or item.content.get("patient") or {}
            subject = read(Reference, written, f"{item.place}.subject")
            if patient := self._export.patient(subject.reference or ""):
                yield from self._clinical(patient, item, self._export, text)
            else:
                self._problems.add("resources are about no Patient in the files", text.place)

    def _is_read(self, item: Item, text: _Text) -> bool:
        """Counts it if it is passed over."""
        if item.kind == "OperationOutcome" and says_failure(item):
            raise TableError(f"{text.place} says that the export failed in part. Export it again.")
        if item.kind == "Encounter":
            self._check_visit(item, text)
        if item.kind in self._kinds:
            return True
        if item.kind not in SUPPORTING:
            why = "are of a kind that is not read (give their codes in an event table)"
            if item.kind in CLINICAL:
                why = "are not among the `resources` of the config's [fhir]"
            self._problems.add(f"{item.kind} resources {why}", text.place)
        return False

    def _check_visit(self, visit: Item, text: _Text) -> None:
        period, setting = visit.content.get("period"), encounter_class(visit.content.get("class"))
        if (
            visit.content.get("status") == "finished"
            and isinstance(period, dict)
            and not period.get("end")
        ):
            what = "finished Encounters have no end, and are taken to end at their last known time."
            self._problems.add(what, text.place)
        coding = setting.coding[0] if setting else None
        if coding and self._class_systems and (coding.system or "") not in self._class_systems:
            raise TableError(
                f"{text.place}: an Encounter's class is in {coding.system}, so the study cannot "
                "tell what kind of visit it is. Say so under [aliases], as in "
                f'"{coding.system}|CODE" = "{ACT_CODE}|IMP".'
            )

    def _clinical(
        self, patient: str, item: Item, around: Surroundings, text: _Text
    ) -> Iterator[Row]:
        entry = item.place.removesuffix(".resource") if item.place != item.kind else None
        source = f"{text.file.name}, {entry}" if entry else text.file.name
        for fact in facts_in(item, around, self._policy, self._times.clock):
            code, name = code_of(fact, self._knows)
            try:
                event, answer = as_event(fact, code)
            except LeftOutError as reason:
                what = f"entries in {item.kind} resources do not count ({reason})"
                self._problems.add(what, f"{source}, line {text.line}")
                continue
            end = fact.end.when if fact.end and item.kind == "Encounter" else None
            for each in self._with_marks(event, fact, end):
                yield self._row(patient, each, text, name, answer, item.kind, source, end=end)
            if item.kind == "Encounter":
                yield from self._shown(patient, item, event.time, text)

    def _shown(self, patient: str, item: Item, when: When | int, text: _Text) -> Iterator[Row]:
        for field, words in (
            shown_in(item.content, self._locations).items() if self._is_live else ()
        ):
            event = Event(when, SHOWN + field, words)
            yield self._row(patient, event, text, None, None, item.kind, text.file.name)

    def _with_marks(self, event: Event, fact: Fact, end: When | None) -> Iterator[Event]:
        yield event if event.code else Event(event.time, CONTACT)
        if end is not None:
            yield Event(end, CONTACT)
        if event.code and len(fact.code.coding) > 1:
            for key in map(key_of, filter(self._is_studied, displays_by_code(fact.code))):
                yield event._replace(code=ALSO + key)

    def _personal(self, patient: str, person: Person, text: _Text) -> Iterator[Row]:
        for event in (Event(ALWAYS, CONTACT), *personal_events(person)):
            yield self._row(patient, event, text, None, None, "Patient", text.file.name)

    def _row(
        self, patient: str, event: Event, text: _Text, *about: str | None, end: When | None = None
    ) -> Row:
        when, code, value, unit = event
        times, ends = (
            self._place(when, text.file.name),
            self._times.clock.place(end) if end else (None, None),
        )
        return patient, *times, code, *split_value(value), unit, *about, text.line, *ends

    def _place(self, when: When | int, file: str) -> tuple[int | None, ...]:
        """As `TIME_COLUMNS`."""
        clock, day = self._times.clock, None
        if isinstance(when, datetime):
            local = when.astimezone(clock.zone) if clock.name and when.tzinfo else when
            if not (day := next((t.date() for t in (when, local) if t.time() == time.min), None)):
                self._times.note("placed" if when.tzinfo else "bare", file)
        return *clock.place(when), *(clock.place(day) if day else (None, None))

    @contextmanager
    def _counted(self, text: _Text) -> Iterator[None]:
        try:
            yield
        except orjson.JSONDecodeError as error:
            line = text.line + min(error.lineno - 1, text.json.rstrip().count(b"\n"))
            self._problems.add("lines or files are not JSON", f"{text.file.name}, line {line}")
        except RefusalError as refusal:
            place = f"{text.place} ({str(refusal).removesuffix('.')})"
            self._problems.add("resources are not valid FHIR", place)


def _skimmed(text: _Text) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """Each resource's `identity` and JSON, unchecked. Faults are counted when events are read."""
    with suppress(orjson.JSONDecodeError, AttributeError, TypeError):
        whole = orjson.loads(text.json)
        is_bundle = whole.get("resourceType") == "Bundle"
        for entry in whole.get("entry", ()) if is_bundle else [{"resource": whole}]:
            resource, request = entry.get("resource") or {}, entry.get("request")
            named = resource.get("resourceType"), resource.get("id")
            if isinstance(request, dict) and request.get("method") == "DELETE":
                named = deleted_by(request.get("url")) or named
            yield identity(*named, entry.get("fullUrl")), resource


def _key(address: str) -> str:
    """A full URL as `Patient/id`."""
    return "/".join(address.partition("/_history/")[0].split("/")[-2:])


def _texts(file: File) -> Iterator[_Text]:
    """Each line, or the whole of a .json file that is one value on several lines."""
    name = file.path.name.lower()
    try:
        with gzip.open(file.path) if name.endswith(".gz") else file.path.open("rb") as stream:
            json, line = stream.readline(MAX_JSON).removeprefix(codecs.BOM_UTF8), 1
            if name.removesuffix(".gz").endswith(".json") and not _is_whole(json):
                json += stream.read(MAX_JSON)
            while json:
                if len(json) >= MAX_JSON - len(codecs.BOM_UTF8):
                    raise TableError(f"{file.name}, line {line}: over 256 MiB. Export NDJSON.")
                if not json.isspace():
                    yield _Text(file, line, json)
                json, line = stream.readline(MAX_JSON), line + 1
    except (OSError, EOFError, zlib.error) as error:
        raise TableError(f"{file.name}: damaged, or not what its ending says ({error}).") from None


def _is_whole(line: bytes) -> bool:
    return line.rstrip().endswith(b"}") and line.count(b"{") == line.count(b"}")
