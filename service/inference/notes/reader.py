"""The mentions of a model's findings in a note. They are offered, and never scored."""

import re
from bisect import bisect_left, insort
from collections import Counter
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from service.inference.encoding.lexicon import Lexicon, Match
from service.inference.encoding.spelling import MOST_CHARACTERS, MOST_SUGGESTIONS, Ranker
from service.inference.findings.vocabulary import Finding, State
from service.inference.notes.values import Value, Values
from service.parsing import text
from service.parsing.denials import Stretch, is_lack, stretches
from service.parsing.marking import plain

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
    name: str
    state: State
    value: float | str | None
    unit: NotRequired[str]


class Mention(TypedDict):
    start: int
    end: int
    text: str
    suggestions: list[Offer]
    is_guess: NotRequired[bool]


class Unread(TypedDict):
    start: int
    end: int
    text: str
    reason: NotRequired[Literal["denied", "relative", "possible", "allergy", "time"]]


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
        by_start = {each.start: each for each in self._found}
        lacks = {each.start for each in self._found if isinstance(each, Match) and each.is_lack}
        parts = stretches(self._lowered, [(each.start, each.end) for each in self._found], lacks)
        self._doubt_values(parts, by_start)
        for _, phrase in groupby(parts, attrgetter("phrase")):
            self._read(list(phrase), by_start)
        self._mentions = _with_conflicts_as_guesses(self._mentions)

    def _names_and_values(self) -> list[Match | Value]:
        """In order. Where two overlap, a named value wins, then a name, then a value alone."""
        matches = list(self._lexicon.matches(self._lowered))
        named, unnamed = Values(self._lexicon, self._note, self._lowered).read(matches)
        symptoms = [m for m in matches if m.terms[0].finding.kind == "symptom"]
        kept: list[Match | Value] = []
        candidates: list[Match | Value] = [*named, *symptoms, *unnamed]
        for each in candidates:
            at = bisect_left(kept, each.start, key=itemgetter(0))
            if all(
                o.end <= each.start or o.start >= each.end for o in kept[max(at - 1, 0) : at + 1]
            ):
                insort(kept, each, key=itemgetter(0))
        return kept

    def _doubt_values(self, parts: list[Stretch], found: dict[int, Match | Value]) -> None:
        """Words that are not understood may make a value another thing's, or another time's:
        "fetal heart rate 140", "12 nodes examined", "temp 39 yesterday", "HR 90, now 120"."""
        for part, other in (*pairwise(parts), *pairwise(reversed(parts))):
            if isinstance(found.get(part.start), Value) and not other.is_name:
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

    def _read(self, phrase: list[Stretch], found: dict[int, Match | Value]) -> None:
        before, left = len(self._mentions), []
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
            said = text.fold(self._lowered[start:end])[:MOST_CHARACTERS]
            self.guesses.append(Guess(part, said, beside | self._passed_over(part)))

    def _passed_over(self, part: Stretch) -> set[str]:
        """Symptoms that unread words spell and do not mean, as "diabetes insipidus" does."""
        words = self._lowered[part.start : part.end][:MOST_CHARACTERS].split()
        findings = (term.finding for word in words for term in self._lexicon.terms(word))
        return {each.name for each in findings if each.kind == "symptom"}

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
            offers = [
                _offer(found.finding, "present" if found.value is None else "value", found.value)
            ]
            is_sure = part.is_sure and part.stance == "present"
        else:
            state: State = "absent" if found.is_denied or part.stance == "absent" else "present"
            offers = [_offer(t.finding, state) for t in found.terms if t.finding.kind == "symptom"]
            is_sure = part.is_sure or found.is_denied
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
            and not (is_denied and is_lack(text.fold(name)) and not is_lack(guess.phrase))
        ]
        if offers:
            self._add(guess.stretch, offers, is_guess=True)

    def reading(self) -> NoteReading:
        read, unread = {each["start"] for each in self._mentions}, []
        for part in (each for each in self._left if each.start not in read):
            entry = Unread(start=part.start, end=part.end, text=self._note[part.start : part.end])
            if part.stance != "present":
                entry["reason"] = "denied" if part.stance == "absent" else part.stance
            unread.append(entry)
        return {"mentions": sorted(self._mentions, key=itemgetter("start")), "unread": unread}


def _with_conflicts_as_guesses(mentions: list[Mention]) -> list[Mention]:
    """Of two temperatures, or "no fever" and "febrile", only the user knows which counts."""
    firsts = [each["suggestions"][0] for each in mentions]
    answers = Counter(name for name, *_ in {(o["name"], o["state"], o["value"]) for o in firsts})
    return [
        each | {"is_guess": True} if answers[first["name"]] > 1 else each
        for each, first in zip(mentions, firsts, strict=True)
    ]


def _offer(finding: Finding, state: State, value: float | str | None = None) -> Offer:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    offer = Offer(name=finding.name, state=state, value=value)
    return offer | {"unit": finding.unit} if state == "value" and finding.unit else offer
