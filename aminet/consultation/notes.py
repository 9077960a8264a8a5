"""The mentions of a model's findings in a note. They are offered, and never scored.

A finding is found by its name, an alias, or a common wording such as "throwing up" or "SOB". A
language model wrote the table of wordings, and no clinician has reviewed it. A note is not stored
or logged.

A reading is sure only where its clause has a form that is fully understood. Any other is a guess,
for a person to decide. So is one that goes by meaning, a near spelling or shorthand, a finding with
two answers, and a value whose unit is unsure or that is far outside the model's range.

Dates are not read, so a past complaint that is not said to be over may be offered as present.
"""

import re
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from typing import Annotated, Literal, NamedTuple, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from aminet import text, units
from aminet.codes import SEX_BY_WORD
from aminet.findings.lexicon import Lexicon, Match
from aminet.findings.spelling import MOST_CHARACTERS, MOST_SUGGESTIONS, Ranker
from aminet.findings.vocabulary import Finding, State
from aminet.language.cues import KIN
from aminet.language.denials import Stretch, is_lack, plain, stretches

FAHRENHEIT = (93, 110)  # No body is this many degrees Celsius, and few patients this old.
# Not a range ("38-39"), a time ("14:30") or a grade ("2+").
_NUMBER = (
    r"(?P<sign>[<>≤≥~] ?)?(?P<number>(?:(?<=[ :=])-(?<![a-z]-))?\d+(?:[.,]\d+)*)(?![\d+]|[-:.,]\d)"
)
# From a name to its number: "temp (oral) was about". "Up to 39" is a value, and "up 2" a change.
_LEAD = (
    r"(?: *\([^()\n]{1,12}\))?(?:[ :=]|\((?=\d)|-(?= )|(?<=[a-z])-"
    r"|\b(?:is|was|of|at|about|around|to|now"
    r"|(?:up|down|dropp\w+|fell|rose|improved|increased|decreased)(?= to| at)"
    r"|today|measured|reading|level|score|spiked|came|back)\b){0,12}"
)
_AFTER_NAME = re.compile(_LEAD + _NUMBER)
_BEFORE_CATEGORY = re.compile(_LEAD)
# "4 nodes", or "3/15 nodes".
_COUNT_BEFORE = re.compile(r"(?<![\w.,/-])(\d{1,3})(/\d{1,3}| (?:out )?of \d{1,3})? $")
_UNIT_WORD = re.compile(r" ?(?:[^\s,;()]*[^\s,;().!?])")
_QUANTITY = re.compile(r"(?<![\w.,/-])" + _NUMBER)
_WARMTH = re.compile(rf"\b(?:t|tmax|fevers?|febrile|pyrexi\w+){_LEAD}(?={_NUMBER})")
_PRESSURE = re.compile(
    rf"(?:\b(?P<name>b/?p|blood pressure){_LEAD})?(?<![\d/.])(?P<systolic>\d{{2,3}})"
    r"(?: ?(?:/|over) ?(?P<diastolic>\d{2,3}))?(?![\d/]|[.,]\d)(?P<unit> ?mm ?hg)?"
)
_AGE = re.compile(
    r"(?<![\w.,/-])(?:aged (?P<aged>\d{1,3})(?: years)?(?! ?(?:day|week|month))"
    r"|(?P<number>\d{1,3}(?:\.\d)?)[ -]?(?:(?P<unit>year|yr|month|week|day)s?[ -](?:old|of age)"
    r"|y\.?/?o\.?|y(?= ?[mf]\b)|(?=[mf]\b)(?P<bare>)))(?: ?(?P<sex>[mf]))?(?![\w/])"
    r"(?! (?:foley|cath|drain|tube|sheath))"  # "16F" is also a catheter's size.
)
_SEX_INITIAL = re.compile(r"[fm]\b(?! ?/)")
_SCALES = {"month": 12, "week": 52.18, "day": 365.25}
# English, whatever else they are, and the heart rate that follows in "T 38 HR 90".
_NO_UNIT = re.compile(r" ?(?:(?:in|a|and|at|on|s|as|am|pm)(?![\w/])|hr[ :=]*\d)")
_AT_THE_TIME = re.compile(r"\b(?:at|since|from|by|until|onset|when) (?:the )?$")
_AFTER_KIN = re.compile(rf"\b{KIN}\W{{1,3}}$")


class Value(NamedTuple):
    start: int
    end: int
    finding: Finding
    value: float | str | None  # None where the finding is a symptom, as a history's sex is.
    is_guess: bool = False


class Values:
    """`note` is the text as it was written, where a unit's case matters, and `lowered` is plain."""

    def __init__(self, lexicon: Lexicon, note: str, lowered: str) -> None:
        self._lexicon, self._note, self._lowered = lexicon, note, lowered
        self._numbers = [each for each in lexicon.findings.values() if each.kind == "number"]
        self._age = self._called("age")
        self._temperature = self._called("temperature", "body temperature")

    def read(self, matches: list[Match]) -> tuple[list[Value], list[Value]]:
        """The values of those matches that take one, and the values that have no name."""
        named = (self._named(m) for m in matches if m.terms[0].finding.kind != "symptom")
        return list(self._checked(filter(None, named))), list(self._checked(self._unnamed()))

    def _checked(self, values: Iterable[Value]) -> Iterator[Value]:
        for value in values:
            before = self._lowered[max(value.start - 30, 0) : value.start]
            is_age = value.finding in self._age
            if is_age and _AT_THE_TIME.search(before):  # "Diagnosed at age 35".
                continue
            # Far from what the model has seen, it may be in another unit: "creatinine 110".
            is_odd = value.finding.kind == "number" and not _is_near_range(value)
            is_theirs = is_age and _AFTER_KIN.search(before)  # "Lives with his wife, aged 72".
            yield value._replace(is_guess=True) if is_odd or is_theirs else value

    def _named(self, match: Match) -> Value | None:
        """The value that goes with the name of a number or a category."""
        finding, category, _ = match.terms[0]
        found = None
        if category is not None:
            found = Value(match.start, match.end, finding, category)
        elif finding.kind == "category":
            found = self._category(match, finding)
        elif number := _AFTER_NAME.match(self._lowered, match.end):
            found = self._quantity(match.start, number, finding)
        elif not (finding.unit or units.is_time(self._lowered[match.start : match.end])) and (
            count := _COUNT_BEFORE.search(self._lowered, max(match.start - 16, 0), match.start)
        ):
            found = Value(count.start(), match.end, finding, float(count[1]), bool(count[2]))
        return found and found._replace(is_guess=found.is_guess or match.is_guess)

    def _unnamed(self) -> Iterator[Value]:
        """Values whose form says what they are, from the surest kind to the least."""
        yield from self._pressures()
        yield from self._ages()
        for warmth in _WARMTH.finditer(self._lowered):
            number = _QUANTITY.match(self._lowered, warmth.end()) or _AFTER_NAME.match(
                self._lowered, warmth.end()
            )
            for finding in self._temperature:
                start = warmth.start() if warmth[0][0] == "t" else warmth.end()
                found = number and self._quantity(start, number, finding)
                if found and float(found.value or 0) > 30:  # Not "fever 3 times".
                    yield found
        for number in _QUANTITY.finditer(self._lowered):
            yield from self._by_unit(number)

    def _called(self, *wordings: str) -> list[Finding]:
        terms = (term for wording in wordings for term in self._lexicon.terms(wording))
        return [term.finding for term in terms if term.finding.kind == "number"][:1]

    def _category(self, match: Match, finding: Finding) -> Value | None:
        lead = _BEFORE_CATEGORY.match(self._lowered, match.end)
        start = lead.end() if lead else match.end
        for category in sorted(finding.categories, key=len, reverse=True):
            end = start + len(category)
            is_whole = not re.match(r"\w|[.,-]\d", self._lowered[end : end + 2])
            if is_whole and text.normalise(self._lowered[start:end]) == text.normalise(category):
                return Value(match.start, end, finding, category)
        if initial := _SEX_INITIAL.match(self._lowered, start):  # "Sex: F", for "Female".
            for term in self._lexicon.terms(SEX_BY_WORD[initial[0]]):
                if term.finding == finding:
                    return Value(match.start, initial.end(), finding, term.category)
        return None

    def _units_after(self, end: int) -> list[tuple[str, int]]:
        """What may be a number's unit, with where that ends. The longest is first."""
        if _NO_UNIT.match(self._lowered, end):
            return []
        found, at = list[tuple[str, int]](), end
        while len(found) < 3 and (word := _UNIT_WORD.match(self._note, at, end + 40)):
            at = word.end()
            found.append((self._note[end:at].strip(), at))
        return found[::-1]

    def _quantity(self, start: int, number: re.Match[str], finding: Finding) -> Value | None:
        """Nothing where the unit is of another kind, as in "temperature 3 days"."""
        parsed = text.quantity(number["number"])
        if parsed is None or parsed[1]:
            return None
        value, end, is_guess = parsed[0], number.end(), bool(number["sign"])
        for unit, unit_end in self._units_after(end):
            if units.same_unit(unit, finding.unit) or unit.lower() in ("°", "degrees", "deg"):
                end = unit_end
                break
            if units.is_known(unit) or "/" in unit.partition(" ")[0] == unit:
                if finding.unit:
                    converted = units.convert(value, unit, finding.unit)
                    if converted is None:
                        return None
                    return Value(start, unit_end, finding, float(f"{converted:.6g}"), is_guess)
                end, is_guess = unit_end, True  # The model does not know its own unit.
                break
        if units.same_unit(finding.unit, "Cel") and FAHRENHEIT[0] <= value <= FAHRENHEIT[1]:
            value, is_guess = round((value - 32) / 1.8, 4), True
        return Value(start, end, finding, value, is_guess)

    def _by_unit(self, number: re.Match[str]) -> Iterator[Value]:
        for unit, _ in self._units_after(number.end()):
            is_degrees = any(units.same_unit(unit, each) for each in ("Cel", "[degF]", "deg"))
            is_degrees |= unit.lower() in ("°", "degrees")
            if is_degrees:
                fitting = self._temperature
            elif unit.lower() == "bpm":
                fitting = self._called("heart rate", "pulse")
            elif unit == "%" or units.is_time(unit) or not units.is_known(unit):
                continue
            else:
                fitting = [number for number in self._numbers if units.same_unit(unit, number.unit)]
            found = self._quantity(number.start(), number, fitting[0]) if fitting else None
            # With no name, only a value in the range that the model has seen is likely to be it.
            if found and len(fitting) == 1 and _is_near_range(found):
                yield found._replace(is_guess=found.is_guess or not is_degrees)
            if fitting:
                return

    def _pressures(self) -> Iterator[Value]:
        for found in _PRESSURE.finditer(self._lowered):
            if not (found["name"] or (found["unit"] and found["diastolic"])):
                continue
            cut = found.end("systolic") if found["diastolic"] else found.end()
            spans = {"systolic": (found.start(), cut), "diastolic": (found.start(3), found.end())}
            for part, span in spans.items():
                wordings = (f"{part} blood pressure", f"{part} pressure", f"{part[0]}bp", part)
                for finding in self._called(*wordings) if found[part] else ():
                    if not finding.unit or units.same_unit(finding.unit, "mmHg"):
                        yield Value(*span, finding, float(found[part]))

    def _ages(self) -> Iterator[Value]:
        for found in _AGE.finditer(self._lowered):
            years = float(found["aged"] or found["number"]) / _SCALES.get(found["unit"], 1)
            is_bare = found["bare"] is not None  # "58F", or is it "100 m"?
            if is_bare and (years >= FAHRENHEIT[0] or not self._note[found.start("sex")].isupper()):
                continue
            end = found.start("sex") if found["sex"] else found.end()
            for finding in self._age:
                if not finding.unit or units.same_unit(finding.unit, "years"):
                    yield Value(
                        found.start(), len(self._lowered[:end].rstrip()), finding, round(years, 2)
                    )
            sex = SEX_BY_WORD.get(found["sex"])
            for term in self._lexicon.terms(sex)[:1] if sex else ():
                yield Value(*found.span("sex"), term.finding, term.category)


def _is_near_range(found: Value) -> bool:
    knots = found.finding.knots or [0, float("inf")]
    return knots[0] / 1.5 <= float(found.value or 0) <= knots[-1] * 1.5


MOST_NOTE_CHARACTERS = 20_000
_CONJUNCTION = re.compile(r" *(?:,|/|,? (?:and|n?or)) *")
_PAST = re.compile(r"\b(?:ago|yesterday|last|overnight|on)\b")
_TOUCHING = re.compile(r"[ :,(]*")
_ARROW = re.compile(r"[>→]|now|then|to")
_BARE_NUMBER = re.compile(r"\d[\d.,]*%?")
# Beside a value, these leave it what it is: another reading, a heading, or how it was taken.
_HARMLESS = re.compile(
    r"\d|\b(?:obs|vitals?|vs|o/e|exam\w*(?<!ed)|labs?|bloods|ra|room air|oral\w*|axilla\w*|tympanic"
    r"|rectal\w*|(?:ir)?reg(?:ular)?|sinus|here|hr|bp|rr|p|r|t|sats|spo2|pulse|temp|wt|gcs|news)\b"
)


class Offer(TypedDict):
    name: Annotated[
        str, Field(description="The finding or, for a model of a history, an event's `code`.")
    ]
    state: State
    value: Annotated[
        float | str | None, Field(description="A category, or a number in the finding's own unit.")
    ]
    unit: NotRequired[str]


class _Quoted(TypedDict):
    start: Annotated[int, Field(description="In Unicode code points.")]
    end: Annotated[int, Field(description="Just past its last.")]
    text: Annotated[str, Field(description="As it was written.")]


class Mention(_Quoted):
    suggestions: Annotated[list[Offer], Field(description="Up to three, best first.")]
    is_guess: NotRequired[Annotated[bool, Field(description="True if a person must decide it.")]]


class Unread(_Quoted):
    reason: NotRequired[
        Annotated[
            Literal["denied", "relative", "possible", "allergy", "time"],
            Field(description="Why it was set aside. With none, it may be an unknown complaint."),
        ]
    ]
    is_guess: NotRequired[Annotated[bool, Field(description="True if that reason is a guess.")]]
    suggestions: NotRequired[
        Annotated[list[Offer], Field(description="What it would be, if that reason is wrong.")]
    ]


class NoteReading(TypedDict):
    mentions: list[Mention]
    unread: list[Unread]


class Guess(NamedTuple):
    """A stretch that names nothing, and the phrase whose meaning may tell what it is."""

    stretch: Stretch
    phrase: str
    beside: frozenset[str]  # What the same phrase names already.


class Note:
    """Names and values are read at once. `guesses` are for a text model, if there is one."""

    def __init__(self, lexicon: Lexicon, note: str) -> None:
        self._lexicon, self._note, self._lowered = lexicon, note, plain(note)
        self._found = self._names_and_values()
        self._mentions: list[Mention] = []
        self._left: list[Stretch] = []
        self.guesses: list[Guess] = []
        self._by_start = {each.start: each for each in self._found}
        lacks = {each.start for each in self._found if isinstance(each, Match) and each.is_lack}
        values = {each.start for each in self._found if isinstance(each, Value)}
        parts = stretches(self._lowered, [each[:2] for each in self._found], lacks, values)
        self._doubt_values(parts)
        for _, phrase in groupby(parts, attrgetter("phrase")):
            self._read(list(phrase))
        self._mentions = _with_conflicts_as_guesses(self._mentions)

    def _names_and_values(self) -> list[Match | Value]:
        """In order. Where two overlap, a named value wins, then a name, then a value alone."""
        matches = list(self._lexicon.matches(self._lowered))
        named, unnamed = Values(self._lexicon, self._note, self._lowered).read(matches)
        symptoms = [m for m in matches if m.terms[0].finding.kind == "symptom"]
        kept: list[Match | Value] = []
        candidates: list[Match | Value] = [*named, *symptoms, *unnamed]
        for candidate in candidates:
            at = bisect_left(kept, candidate.start, key=itemgetter(0))
            if all(
                o.end <= candidate.start or o.start >= candidate.end
                for o in kept[max(at - 1, 0) : at + 1]
            ):
                insort(kept, candidate, key=itemgetter(0))
        return kept

    def _doubt_values(self, parts: list[Stretch]) -> None:
        """Words that are not understood may make a value another thing's, or another time's:
        "fetal heart rate 140", "12 nodes examined", "temp 39 yesterday", "HR 90, now 120"."""
        for part, other in (*pairwise(parts), *pairwise(reversed(parts))):
            if isinstance(self._by_start.get(part.start), Value) and not other.is_name:
                part.is_sure &= not self._qualifies(other, part)

    def _qualifies(self, other: Stretch, value: Stretch) -> bool:
        said = self._lowered[other.start : other.end]
        between = self._lowered[min(value.end, other.end) : max(value.start, other.start)]
        if other.stance == "time":
            return bool(_PAST.search(said) and _TOUCHING.fullmatch(between))
        if other.start < value.start:
            return other.phrase == value.phrase and not _HARMLESS.search(said.split()[-1])
        if between == "/" or "\n" in between:
            return False
        if said[0].isdigit():  # Perhaps a later reading.
            return bool(_BARE_NUMBER.fullmatch(said) or _ARROW.search(between))
        return not (between.strip() or _HARMLESS.match(said))

    def _read(self, phrase: list[Stretch]) -> None:
        before, left, found = len(self._mentions), [], self._by_start
        for part in phrase:
            named = found[part.start] if part.is_name else self._elided(part)
            is_read = False
            if named and part.stance in ("present", "absent"):
                is_read = self._mention(part, named, is_first=part is phrase[0])
            if not is_read:
                left.append(part)
        self._left += left
        beside = frozenset(s["name"] for m in self._mentions[before:] for s in m["suggestions"])
        # In "coughing up blood", what is left means nothing without the name before it.
        is_pair = len(phrase) == 2 and phrase[0].stance == phrase[1].stance
        is_pair = is_pair and not any(isinstance(found.get(p.start), Value) for p in phrase)
        unnamed = (part for part in left if not (part.is_name or part.is_result))
        for part in (each for each in unnamed if each.stance in ("present", "absent")):
            start, end = (phrase[0].start, phrase[1].end) if is_pair else (part.start, part.end)
            said = text.normalise(self._lowered[start:end])[:MOST_CHARACTERS]
            self.guesses.append(Guess(part, said, beside | self._passed_over(part)))

    def _passed_over(self, part: Stretch) -> set[str]:
        """Symptoms that unread words spell and do not mean, as "diabetes insipidus" does."""
        words = self._lowered[part.start : part.end][:MOST_CHARACTERS].split()
        findings = (term.finding for word in words for term in self._lexicon.terms(word))
        return {finding.name for finding in findings if finding.kind == "symptom"}

    def _elided(self, part: Stretch) -> Match | None:
        """A word that shares the rest of its name with a neighbour: "chest pain or tightness"."""
        word = self._lowered[part.start : part.end]
        at = bisect_left(self._found, part.start, key=itemgetter(0))
        for other in self._found[max(at - 1, 0) : at + 1] if word.isalpha() else ():
            between = self._lowered[min(other.end, part.end) : max(other.start, part.start)]
            *head, last = self._lowered[other.start : other.end].split()
            if head and _CONJUNCTION.fullmatch(between):
                wording = [*head, word] if other.start < part.start else [word, *head[1:], last]
                terms = self._lexicon.terms(" ".join(wording))
                if terms and terms[0].finding.kind == "symptom":
                    return Match(part.start, part.end, terms, is_guess=between.strip() == ",")
        return None

    def _mention(self, part: Stretch, found: Match | Value, *, is_first: bool) -> bool:
        if isinstance(found, Value):
            # "No temperature over 38" gives no value, but "no cough temp 38.5" does.
            if part.stance == "absent" and is_first:
                return False
            offers = _offers(found, "present")
            is_sure = part.is_sure and part.stance == "present"
        else:
            state: State = "absent" if found.is_denied or part.stance == "absent" else "present"
            offers = _offers(found, state)
            is_sure = part.is_sure and not (found.is_denied and part.stance == "absent")
        self._add(part, offers, is_guess=found.is_guess or not is_sure)
        return True

    def _add(self, part: Stretch, offers: list[Offer], *, is_guess: bool) -> None:
        said = self._note[part.start : part.end]
        mention = Mention(
            start=part.start, end=part.end, text=said, suggestions=offers[:MOST_SUGGESTIONS]
        )
        self._mentions.append(mention | {"is_guess": True} if is_guess else mention)

    def guess(self, guess: Guess, by_meaning: Ranker) -> None:
        names, is_denied = by_meaning(guess.phrase, []), guess.stretch.stance == "absent"
        if names and names[0] in guess.beside:
            return  # It only describes that finding, as "dry" does a cough.
        offers = [
            _offer(finding, "absent" if is_denied else "present")
            for name in names
            if name not in guess.beside
            and (finding := self._lexicon.findings.get(name))
            and finding.kind == "symptom"
            and not (is_denied and is_lack(text.normalise(name)) and not is_lack(guess.phrase))
        ]
        if offers:
            self._add(guess.stretch, offers, is_guess=True)

    def reading(self) -> NoteReading:
        read, unread = {mention["start"] for mention in self._mentions}, []
        for part in (each for each in self._left if each.start not in read):
            entry = Unread(start=part.start, end=part.end, text=self._note[part.start : part.end])
            if part.stance != "present":
                entry["reason"] = "denied" if part.stance == "absent" else part.stance
                entry |= {} if part.is_sure else {"is_guess": True}
            if named := self._by_start.get(part.start):
                entry["suggestions"] = _offers(named, "present")[:MOST_SUGGESTIONS]
            unread.append(entry)
        return {"mentions": sorted(self._mentions, key=itemgetter("start")), "unread": unread}


def _with_conflicts_as_guesses(mentions: list[Mention]) -> list[Mention]:
    """Of two temperatures, or "no fever" and "febrile", only the user knows which counts."""
    firsts = [mention["suggestions"][0] for mention in mentions]
    answers = Counter(name for name, *_ in {(o["name"], o["state"], o["value"]) for o in firsts})
    return [
        each | {"is_guess": True} if answers[first["name"]] > 1 else each
        for each, first in zip(mentions, firsts, strict=True)
    ]


def _offers(found: Match | Value, state: State) -> list[Offer]:
    if isinstance(found, Value):
        return [_offer(found.finding, "present" if found.value is None else "value", found.value)]
    return [_offer(term.finding, state) for term in found.terms if term.finding.kind == "symptom"]


def _offer(finding: Finding, state: State, value: float | str | None = None) -> Offer:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    offer = Offer(name=finding.name, state=state, value=value)
    return offer | {"unit": finding.unit} if state == "value" and finding.unit else offer
