"""From what was said about a patient to the bag that the network reads.

`Encoder.bag` holds every rule. `Encoder.bags` is a shortcut through it, for many patients whose
statements are read once each.
"""

import json
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from aminet import text, units
from aminet.arrays import Array
from aminet.codes import BIRTH
from aminet.dates import iso_time
from aminet.errors import RefusalError
from aminet.events import Event, read_events
from aminet.fields import is_finite
from aminet.findings.bags import Bags, Findings, Instance
from aminet.findings.interpreter import UNUSABLE
from aminet.findings.prediction import Caution, Reason, UnknownFinding
from aminet.findings.spelling import Suggester
from aminet.findings.summariser import Summariser
from aminet.findings.vocabulary import Answer, Finding, Statement, Subjects, Vocabulary
from aminet.language.answers import answer_in
from aminet.time import DAY, Times, When

MAX_BAG = 512
MAX_STATEMENTS = 5000
LISTED_CODES = 100  # Of those that the model lacks. A whole record may hold thousands.
SUGGESTED_UNKNOWNS = 20  # Fuzzy search is slow, so only so many of a patient's get it.
_SUGGESTED = ("unknown_name", "unknown_category")

Value = str | bool | int | float | list[str] | None


class Reading(NamedTuple):
    """One statement, understood. Two with the same subject must have the same meaning."""

    subject: str
    meaning: str | float | bool
    instance: Instance | None = None
    unknown: Reason | None = None
    implausible: tuple[str, str] | None = None  # Its finding, and why. If impossible, no instance.

    @property
    def impossible(self) -> tuple[str, str] | None:
        """As `implausible`, of a number that cannot be scored at all."""
        return None if self.instance else self.implausible


class Bag(NamedTuple):
    instances: list[Instance]
    unknown: list[UnknownFinding]
    cautions: Sequence[Caution] = ()  # About results that could not be used.
    stated: Collection[str] = ()  # The subject of every statement, even one that adds nothing.
    unlisted: int = 0  # Unknown codes past those in `unknown`.
    unread: Sequence[tuple[Statement, UnknownFinding]] = ()  # Those that a caller named.


class Encoded(NamedTuple):
    bags: Bags
    refusals: dict[int, RefusalError]  # By row. Such a row's bag is empty.
    readings: list[Reading | None]  # By statement.
    in_bags: Array  # The statement behind each filled slot, bag after bag.

    def implausible(self, findings: Findings) -> dict[int, RefusalError]:
        """By row, the refusal that `/predict` would give for a number."""
        faults = {at: r.implausible for at, r in enumerate(self.readings) if r and r.implausible}
        return {row: implausible_value(*fault) for row, fault in findings.rows_with(faults)}


class Encoder:
    """Unless it `doubts`, it takes every number and every blank time as it stands."""

    def __init__(self, vocabulary: Vocabulary, *, doubts: bool = True, most: int = MAX_BAG) -> None:
        self.vocabulary, self._doubts, self.most = vocabulary, doubts, most
        self._findings = {
            text.normalise(finding.name): (finding, first)
            for finding, first in zip(vocabulary.findings, vocabulary.first_tokens, strict=False)
        }
        self._categories = {
            key: _Categories(finding.categories) for key, (finding, _) in self._findings.items()
        }
        self.subject = Subjects(vocabulary.aliases)
        self._unused = set(map(text.normalise, vocabulary.unused))
        self._lists = {
            text.normalise(name): state for name, state in vocabulary.list_columns.items()
        }
        self._missing = text.MISSING | set(map(text.normalise, vocabulary.missing_words))
        self._gaps = set(map(text.number, self._missing))  # Such as 999.
        merged = set(map(text.normalise, vocabulary.merged))
        self.merged = set(map(self.subject, merged))
        own = {
            text.normalise(name): text.decoder(codes) for name, codes in vocabulary.codes.items()
        }
        shared = {self.subject(key): decode for key, decode in own.items()}
        # A finding's codes hold under all its names, but merged columns each keep their own.
        self._codes = {
            key: shared[subject]
            for key in (*shared, *self.subject.of_aliases)
            if (subject := self.subject(key)) in shared and key not in merged
        } | own
        history = vocabulary.weighed_history
        spans = vocabulary.result_spans if doubts else None
        self.summariser = Summariser(history, vocabulary.aliases, spans) if history else None
        self._may_be_empty = bool(history and history.may_be_empty)
        self._key_of = lru_cache(maxsize=8192)(text.normalise)
        self._remembered = lru_cache(maxsize=8192)(self.read)
        self.suggester = Suggester(vocabulary)
        self._unknown_name = lru_cache(maxsize=1024)(self.suggester.unknown)

    @cached_property
    def _ranks(self) -> Array:
        """By token, its finding's place from the commonest in training to the rarest. Of a history
        with more findings than a bag holds, the commonest are kept."""
        findings = self.vocabulary.findings
        order = np.argsort([-sum(finding.shares) for finding in findings], kind="stable")
        return np.repeat([0, *np.argsort(order)], [1, *(finding.size for finding in findings)])

    def encode(self, request: Mapping[str, Any], *, is_record: bool = True) -> Bag:
        """The bag of a request as `/predict` takes it, or as the log has it.

        Its `events`, if it has any, are `Event`s or their JSON, and need its `as_of`. A whole
        record is never refused for one result. Findings that a caller chose and named may be.
        """
        statements = self.statements(request)
        named = () if is_record else statements
        if (events := request.get("events")) is not None:
            return self._with_events(request, events, list(statements), named)
        if self._may_be_empty and not statements:
            raise RefusalError("no_known_findings", "Send events or findings.", unknown=[])
        return self.bag(statements, named)

    def _with_events(
        self,
        request: Mapping[str, Any],
        events: Sequence[Any],
        statements: list[Statement],
        named: Sequence[Statement],
    ) -> Bag:
        summarised, cautions = self.event_statements(events, request["as_of"])
        strange = 0
        for statement in summarised:
            is_strange = not (
                self.finding(statement[0]) or text.normalise(statement[0]) in self._unused
            )
            strange += is_strange
            if not is_strange or strange <= LISTED_CODES:
                statements.append(statement)
        bag, unlisted = self.bag(statements, named), max(strange - LISTED_CODES, 0)
        return bag._replace(cautions=[*cautions, *bag.cautions], unlisted=unlisted)

    def without_events(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The same request, with its events as the findings that they become."""
        rest = {field: each for field, each in request.items() if field != "events"}
        if request.get("events") is None:
            return rest
        symptoms, values = list(rest.get("symptoms") or ()), dict(rest.get("values") or {})
        for name, state, value in self.event_statements(request["events"], request["as_of"])[0]:
            if (finding := self.finding(name)) is None:
                continue
            if state == "value":
                values[name] = value
            elif finding.kind == "symptom" and name not in symptoms:
                symptoms.append(name)
        return rest | {"symptoms": symptoms, "values": values}

    def event_statements(
        self, events: Sequence[Event | Mapping[str, Any]], as_of: When | str
    ) -> tuple[list[Statement], list[Caution]]:
        if self.summariser is None:
            raise RefusalError(
                "invalid_request", "This model was trained on a table, so it takes no `events`."
            )
        read, clock = read_events(events), self.summariser.history.clock
        if (now := iso_time(as_of) if isinstance(as_of, str) else as_of) is None:
            raise RefusalError("invalid_request", "`as_of` is an ISO 8601 date or time.")
        summary = self.summariser.of_patient(read, now)
        cautions = [
            left_out(name, f"is {why}")
            for outcome, why in UNUSABLE.items()
            for code in {read[i].code for i in np.flatnonzero(summary.outcomes == outcome)}
            if (concept := self.summariser.concept(code)) and (name := concept.name)
            if name not in self.vocabulary.unused_concepts
        ]
        births = Times.of(clock.place(event.time) for event in read if event.code == BIRTH)
        if len(set(clock.walls(births.ends[births.ends <= clock.place(now).start]) // DAY)) > 1:
            message = "There are two dates of birth. Age is from the later."
            cautions.append(Caution(code="unusable_event", message=message, finding="Age"))
        return summary.findings.statements, sorted(cautions, key=lambda each: each["message"])

    def statements(self, request: Mapping[str, Any]) -> list[Statement]:
        found: list[Statement] = [(name, "present", "") for name in request.get("symptoms") or ()]
        found += [(name, "absent", "") for name in request.get("absent") or ()]
        return found + list(self.value_statements(request.get("values") or {}))

    def bag(self, statements: Sequence[Statement], named: Sequence[Statement] = ()) -> Bag:
        """The bag in a canonical order, so that the order of typing cannot change a result.

        An implausible number is refused if it is among those that a caller `named`.
        """
        if len(statements) > MAX_STATEMENTS:
            raise RefusalError("too_many_findings", f"Send at most {MAX_STATEMENTS} findings.")
        if self.merged:
            statements = self.merged_once(statements)
        meanings: dict[str, object] = {}
        instances, denials, cautions = [], [], []
        unread: list[tuple[Statement, Reading]] = []
        for statement in statements:
            is_short = not isinstance(statement[2], str) or len(statement[2]) <= 64
            reading = self._remembered(statement) if is_short else self.read(statement)
            if reading is None:
                continue
            subject, meaning, instance, reason, implausible = reading
            if implausible and statement in named:
                raise implausible_value(*implausible)
            if subject in meanings:
                if meanings[subject] != meaning:
                    raise RefusalError(
                        "conflicting_findings", f"Two statements about {statement[0]!r} disagree."
                    )
                continue
            meanings[subject] = meaning
            if instance is not None:
                instances.append(instance)
            elif reason is not None:
                unread.append((statement, reading))
            elif implausible:
                cautions.append(left_out(*implausible))
            else:
                denials.append(reading)
        unknown = self.unknown(unread) if unread else []
        is_eventless = self._may_be_empty and all(u["reason"] == "not_used" for u in unknown)
        if not (instances or is_eventless or any(map(self._is_denial, denials))):
            raise RefusalError(
                "no_known_findings", "The model knows none of these findings.", unknown=unknown
            )
        if len(instances) > self.most and self.summariser:
            instances = sorted(instances, key=lambda each: self._ranks[each.token])[:MAX_BAG]
        if len(instances) > self.most:
            raise RefusalError("too_many_findings", f"A bag holds at most {MAX_BAG} findings.")
        asked = _named(unread, unknown, set(named)) if unread else ()
        return Bag(sorted(instances), unknown, tuple(cautions), meanings, 0, asked)

    def bags(self, findings: Findings, size: int) -> Encoded:
        """A row in which each subject is stated once and read is its statements' instances. Any
        other row goes through `bag`."""
        readings: list[Reading | None] = [None] * len(findings.statements)
        # Numbered in the vocabulary's order, which is the order of a bag. 0 records nothing.
        numbers = {key: number for number, key in enumerate(self._findings, start=1)}
        subjects, tokens = np.zeros((2, len(readings)), np.int32)
        fractions, is_unread = np.zeros(len(readings), np.float32), np.zeros(len(readings), bool)
        for at in np.flatnonzero(findings.counts()).tolist():
            try:
                reading = readings[at] = self.read(findings.statements[at])
            except RefusalError:
                reading, is_unread[at] = None, True
            if reading:
                subjects[at] = numbers.setdefault(reading.subject, len(numbers) + 1)
                tokens[at], fractions[at] = reading.instance[:2] if reading.instance else (0, 0)

        rows, ids = findings.rows, findings.statement_ids
        keys = rows.astype(np.int64) * (len(numbers) + 1) + subjects[ids]
        order = np.argsort(keys, kind="stable")
        keys, ids = keys[order], ids[order]
        sizes = np.bincount(rows[tokens[ids] > 0], minlength=size)
        is_odd = sizes > self.most
        is_repeat = (np.diff(keys, prepend=-1) == 0) & (subjects[ids] > 0)
        is_odd[rows[is_repeat | is_unread[ids]]] = True
        is_plain = (tokens[ids] > 0) & ~is_odd[rows]
        parts, refusals = [(rows[is_plain], ids[is_plain])], {}
        places = {r.instance: at for at, r in enumerate(readings) if r} if is_odd.any() else {}
        for row in np.flatnonzero(is_odd | (sizes == 0)).tolist():
            try:
                own = [
                    places[instance] for instance in self.bag(findings.statements_of(row)).instances
                ]
                parts.append((np.full(len(own), row), np.array(own, np.int32)))
            except RefusalError as refusal:
                refusals[row] = refusal.with_traceback(None)
        rows, ids = map(np.concatenate, zip(*parts, strict=True))
        ids = ids[np.argsort(rows, kind="stable")] if parts[1:] else ids
        sizes = np.bincount(rows, minlength=size)
        return Encoded(Bags.from_flat(sizes, tokens[ids], fractions[ids]), refusals, readings, ids)

    def unknown(self, unread: Sequence[tuple[Statement, Reading]]) -> list[UnknownFinding]:
        """An entry for each. Only some get suggestions, and slips of the finger go first."""
        entries: list[UnknownFinding] = [
            {"name": name, "reason": reading.unknown or "unknown_name", "suggestions": []}
            for (name, _, _), reading in unread
        ]
        places = [at for at, each in enumerate(entries) if each["reason"] in _SUGGESTED]
        if len(places) > SUGGESTED_UNKNOWNS:
            places.sort(key=lambda at: not self.suggester.nearest(unread[at][1].subject))
        for at in places[:SUGGESTED_UNKNOWNS]:
            (_, _, value), reading = unread[at]
            self._suggest(entries[at], reading.subject, text.written(value))
        return entries

    def merged_once(self, statements: Sequence[Statement]) -> list[Statement]:
        """With one statement where a merged finding has the same under several names. A symptom is
        present if it is so under any name, though another was denied."""
        answers = {
            each: reading[:2]
            for each in statements
            if self.subject(each[0]) in self.merged and (reading := self.read(each))
        }
        names = {
            text.normalise(each[0]) for each, (_, meaning) in answers.items() if meaning is True
        }
        subjects, kept, said = set(map(self.subject, names)), [], set()
        for statement in statements:
            if answer := answers.get(statement):
                is_outweighed = answer[1] is False and answer[0] in subjects
                if answer in said or (is_outweighed and text.normalise(statement[0]) not in names):
                    continue
                said.add(answer)
            kept.append(statement)
        return kept

    def _is_denial(self, reading: Reading) -> bool:
        """Of a known symptom that counts only when present. It says something, even of a patient
        whose bag stays empty."""
        is_bare = not (reading.instance or reading.unknown or reading.implausible)
        return is_bare and reading.subject in self._findings

    def value_statements(self, values: Mapping[str, Value]) -> Iterator[Statement]:
        for name, value in values.items():
            if value is None:
                continue
            if self._lists and (state := self._lists.get(text.normalise(name))):
                cell = json.dumps(value) if isinstance(value, list) else str(value)
                for item in text.split_list(cell, self.vocabulary.list_separator):
                    yield item, state, ""
            elif isinstance(value, list):
                raise RefusalError("unreadable_value", f"{name!r} takes one value, not a list.")
            else:
                is_number = type(value) in (int, float) and is_finite(value)
                yield name, "value", cast(float, value) if is_number else str(value)

    def finding(self, name: str) -> Finding | None:
        """By its name or an alias."""
        found = self._findings.get(self.subject(name))
        return found[0] if found else None

    def read(self, statement: Statement) -> Reading | None:
        """What one statement means, or None where it records nothing."""
        name, state, value = statement
        decode = self._codes.get(
            key := self._key_of(name) if len(name) < 200 else text.normalise(name)
        )
        key = self.subject.of_aliases.get(key, key)
        if not isinstance(value, str):
            finding, first = self._findings.get(key, (None, 0))
            if finding and finding.kind == "number" and not (decode or value in self._gaps):
                return self._number(key, finding, first, float(value), has_unit=False)
            value = text.written(value)
        value = decode(value) if decode else value
        normalised = {"present": "yes", "absent": "no"}.get(state) or text.normalise(value)
        if normalised in self._missing or key in self._missing:
            return None
        answer = text.yes_no(normalised)
        if key not in self._findings:
            meaning = normalised if answer is None else answer
            if key not in self._unused:
                return Reading(key, meaning, unknown="unknown_name")
            return Reading(key, meaning, unknown=None if answer is False else "not_used")

        finding, first = self._findings[key]
        if finding.kind == "category":
            index = self._categories[key].find(normalised)
            if index is None:
                reason: Reason = "unknown_category" if state == "value" else "needs_value"
                return Reading(key, normalised, unknown=reason)
            category = finding.categories[index]
            return Reading(
                key, category, Instance(first + index, 0.0, finding.name, "value", category)
            )
        if normalised in text.MISSING_NUMBER:
            return None
        if finding.kind == "symptom":
            return _read_symptom(key, finding, first, answer)
        if state != "value":
            return Reading(key, normalised, unknown="needs_value")
        if (number := units.number_in(value, finding.unit)) is None:
            unit = f" in {finding.unit}" if finding.unit else ""
            message = f"{finding.name!r} takes a number{unit}, with no thousands separator."
            raise RefusalError("unreadable_value", message)
        return self._number(key, finding, first, number, has_unit=text.number(normalised) is None)

    def _number(
        self, key: str, finding: Finding, first: int, value: float, *, has_unit: bool
    ) -> Reading:
        knots = finding.knots
        index = max(bisect_right(knots, value) - 1, 0)
        inside = knots[0] < value < knots[-1]
        fraction = (value - knots[index]) / (knots[index + 1] - knots[index]) if inside else 0.0
        shown = int(value) if value.is_integer() and abs(value) < 2**53 else value
        instance = Instance(first + index, fraction, finding.name, "value", shown)
        limits = self._doubts and not knots[0] <= value <= knots[-1] and finding.limits
        if not (limits and (fault := limits.fault(value, has_unit=has_unit))):
            return Reading(key, value, instance)
        return Reading(
            key,
            value,
            None if limits.is_impossible(value) else instance,
            None,
            (finding.name, fault),
        )

    def _suggest(self, entry: UnknownFinding, subject: str, value: str) -> None:
        is_code = self.summariser is not None and "|" in entry["name"]  # It is like no name.
        if entry["reason"] == "unknown_name" and not is_code:
            entry.update(self._unknown_name(entry["name"]))
        elif entry["reason"] == "unknown_category":
            entry["suggestions"] = self._categories[subject].similar(value)


def _named(
    unread: Sequence[tuple[Statement, Reading]],
    entries: Sequence[UnknownFinding],
    named: Collection[Statement],
) -> list[tuple[Statement, UnknownFinding]]:
    """Those that have suggestions, or may yet get some by their meaning."""
    found: list[tuple[Statement, UnknownFinding]] = []
    for (statement, _), entry in zip(unread, entries, strict=True):
        is_offered = len(found) < SUGGESTED_UNKNOWNS or entry["suggestions"] or "denies" in entry
        if is_offered and entry["reason"] in _SUGGESTED and statement in named:
            found.append((statement, entry))
    return found


def _read_symptom(key: str, finding: Finding, first: int, answer: bool | None) -> Reading:
    if answer is None:
        raise RefusalError("unreadable_value", f"{finding.name!r} takes yes or no.")
    state: Answer = "present" if answer else "absent"
    if state not in finding.states:
        return Reading(key, answer, unknown="unknown_state" if answer else None)
    token = first + finding.states.index(state)
    return Reading(key, answer, Instance(token, 0.0, finding.name, state))


def implausible_value(name: str, fault: str) -> RefusalError:
    message = f"{name!r} {fault}. Correct it, or send it with its unit."
    return RefusalError("implausible_value", message)


def left_out(name: str, fault: str) -> Caution:
    message = f"A result for {name!r} {fault}, and was left out."
    return Caution(code="unusable_event", message=message, finding=name)


class _Categories:
    def __init__(self, categories: Sequence[str]) -> None:
        keys = [text.category_key(text.normalise(category)) for category in categories]
        self._by_text = {key: index for index, key in enumerate(keys)}
        self._slips, self._spelt_like = text.slip_finder(categories), text.suggester(categories)
        self._by_initial = text.by_initial(categories)
        self._meaning = text.same_categories(keys)
        self._by_meaning = {self._meaning(key): index for index, key in enumerate(keys)}
        answers = [_in_words(category) for category in categories]
        self._by_answer = {a: answers.index(a) for a in (True, False) if answers.count(a) == 1}

    def similar(self, typed: str) -> list[str]:
        normalised = text.normalise(typed)
        initial = filter(None, [self._by_initial.get(normalised)])
        return list(dict.fromkeys([*initial, *self._slips(normalised), *self._spelt_like(typed)]))[
            :3
        ]

    def find(self, normalised: str) -> int | None:
        """A bare yes or no finds the one category that says so, as FHIR's true finds "Positive"."""
        key = text.category_key(normalised)
        found = self._by_text.get(key, self._by_meaning.get(self._meaning(key)))
        if found is None and (answer := _in_words(key)) is not None and len(self._by_answer) == 2:
            return self._by_answer[answer]
        return found


def _in_words(value: str) -> bool | None:
    """Not digits or letters: among other categories, 0 may be a grade and F a sex."""
    return answer_in(value) if len(value) > 1 and not value[0].isdigit() else None
