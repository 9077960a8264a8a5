"""Where a text names a model's findings: by name, alias, category or everyday wording."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

from aminet import text
from aminet.codes import SEX_BY_WORD, SEX_COLUMNS, SEX_FINDING, SEXES
from aminet.findings.vocabulary import Finding, Vocabulary
from aminet.language.answers import answer_in
from aminet.language.cues import TROUBLE
from aminet.language.denials import is_denial, plain
from aminet.language.wordings import everyday_wordings, plain_name

LONGEST_REORDERED = 8  # Tokens.
SHORTEST_MISSPELT = 5  # Letters. A shorter word is too near too many others.
_LETTER = r"(?:[^\W\d\u3040-\u9fff]|[\u0300-\u036f\u00ad\u200b\u2060])"
_TOKEN = re.compile(rf"[\u3040-\u9fff]|\d+(?:[.,]\d+)*|{_LETTER}+(?:'[a-z]+)?|\n|[^\w\s-]")
_LITTLE_WORDS = "a the of in on is are was were my his her feels very really bit longer both"
_SKIPPED = frozenset(map(text.stem, _LITTLE_WORDS.split()))
_DENYING = frozenset({"no", "not", "isnt", "arent", "wasnt", "doesnt", "dont", "never", "without"})
_SAME_SENSE = dict.fromkeys(map(text.stem, ("lost", "losing", "lack")), "loss")
_SAME_SENSE |= dict.fromkeys(map(text.stem, ("painful", "hurts", "hurting", "hurt")), "pain")
_ONE_WORD_DENIALS = {"afebrile": "fever", "apyrexial": "fever", "painless": "pain"}
_SHORTHAND = re.compile(
    r"\b(?:(?:[nd](?: ?[/&+] ?| or | and )){1,3}v(?: ?[/&+] ?[nd])?|f/c(?:/n/v(?:/d)?)?|cp)\b"
)
_INITIALS = {"n": "nausea", "v": "vomiting", "d": "diarrhea", "f": "fever", "c": "chills"}
_INITIALS["cp"] = "chest pain"
_QUALIFIER = re.compile(
    r"^(?:sudden|acute|chronic|mild|severe|partial|total|essential|congestive|genital|current) "
)
_LOST = re.compile(r"(?:loss of|lack of|poor) (.+)|(.+) loss")
_DOSE_OR_NOTE = re.compile(r" (?:\d[\d.]* ?(?:mg|mcg|ml|unt)\b|\().*")
# Alone, these do not say which finding they are the category of.
_COMMON_CATEGORY = re.compile(
    r"(?:ab)?normal|high|low|mild|moderate|severe|other|none|left|right|both|good|poor|fair|small"
    r"|large|medium|intermediate|current|former|never|white|black|single|unknown|stable|clear|home"
)
# These hold a finding's name, and mean something else.
_COMPOUNDS = (
    *(f"{each} fever" for each in ("hay", "rheumatic", "glandular", "scarlet", "yellow", "dengue")),
    *("whooping cough", "heat stroke", "diabetes insipidus", "pre diabetes", "room temperature"),
    *("pulmonary hypertension", "portal hypertension", "chill out", "fewer", "couch", "rough"),
    *("pulmonary edema", "cerebral edema", "stroke volume", "oral thrush", "tired of"),
)
_ABOUT_IT = re.compile(r" +(?:medicine|medication|syrup|mixture|drops|clinic|nurse|vaccin|reflex)")
# "Near syncope".
_NOT_QUITE = re.compile(r"\b(?:near(?:ly)?|almost|pre|pseudo|borderline|like)[ -]$")
_TROUBLE_FOLLOWS = re.compile(rf" +(?:or \w+ )?{TROUBLE}")

Key = tuple[str, ...]


class Term(NamedTuple):
    finding: Finding  # For a model of histories, under its concept's name.
    category: str | None = None
    is_guess: bool = False


class Match(NamedTuple):
    start: int
    end: int
    terms: list[Term]
    is_guess: bool = False
    is_denied: bool = False  # By a word inside it, as in "throat not sore" or "afebrile".
    is_lack: bool = False  # Whether the wording itself starts with a denial, as "no appetite".


@lru_cache(16_384)
def _stem(token: str) -> str:
    return text.stem(text.normalise(token).replace("'", "")) if token != "\n" else token


def key_of(wording: str) -> Key:
    return tuple(map(_stem, _TOKEN.findall(plain(text.normalise(wording)))))


def _unordered(key: Key) -> Key:
    return tuple(sorted(_SAME_SENSE.get(each, each) for each in key if each not in _SKIPPED))


def _subjects(vocabulary: Vocabulary) -> dict[str, Finding]:
    """What a person would name, by the name of each finding that it gives. Nobody names a mean."""
    findings = {finding.name: finding for finding in vocabulary.findings}
    for concept in vocabulary.history.concepts if vocabulary.history else ():
        parts = [findings.pop(name) for name in concept.findings if name in findings]
        if parts and not concept.is_clock:
            own = {"name": concept.name, "kind": concept.kind, "unit": concept.unit}
            findings |= dict.fromkeys((p.name for p in parts), parts[0].model_copy(update=own))
    return findings


class Lexicon:
    def __init__(self, vocabulary: Vocabulary) -> None:
        given = _subjects(vocabulary)
        self._first = {each.name: name for name, each in reversed(given.items())}
        by_name = {text.normalise(name): each for name, each in given.items()}
        by_name |= {text.normalise(each.name): each for each in by_name.values()}
        self.findings = {each.name: each for each in by_name.values()}
        self._terms: dict[Key, list[Term]] = {}
        self._spellings: set[str] = set()
        # The model's own names first: a wording that is taken keeps its meaning.
        self._add((each.name, Term(each)) for each in self.findings.values())
        self._add(
            (alias, Term(by_name[text.normalise(name)]))
            for alias, name in vocabulary.aliases.items()
            if text.normalise(name) in by_name and "|" not in alias
        )
        self._add(pair for each in self.findings.values() for pair in _other_wordings(each))
        everyday = everyday_wordings(self.findings)
        self._add((w, Term(self.findings[name])) for name, own in everyday.items() for w in own)
        self._add(pair for each in self.findings.values() for pair in _shortened(each))
        for key in map(key_of, _COMPOUNDS):
            self._terms.setdefault(key, [])
        self._reordered: dict[Key, list[Term]] = {}
        for key, terms in self._terms.items():
            if len(bag := _unordered(key)) > 1 and _DENYING.isdisjoint(bag):
                self._reordered.setdefault(bag, terms)
        self._starts = {key[:size] for key in self._terms for size in range(1, len(key) + 1)}
        self._words = {word for key in self._terms for word in key} | {"pain", *_SAME_SENSE}
        self._by_initial: dict[str, list[str]] = {}
        for word in sorted(
            w for w in self._spellings if len(w) >= SHORTEST_MISSPELT and w.isalpha()
        ):
            self._by_initial.setdefault(word[0], []).append(word)

    def _add(self, wordings: Iterator[tuple[str, Term]]) -> None:
        new: dict[Key, list[Term]] = {}
        for wording, term in wordings:
            self._spellings.update(_TOKEN.findall(text.normalise(wording)))
            if (key := key_of(wording)) and term not in new.setdefault(key, []):
                new[key].append(term)
        self._terms = new | self._terms

    def first_finding(self, subject: Finding) -> str:
        """Its own name or, for a concept, that of its first summary."""
        return self._first[subject.name]

    def terms(self, wording: str) -> list[Term]:
        key = key_of(wording)
        return self._terms.get(key) or self._reordered.get(_unordered(key), [])

    def matches(self, note: str) -> Iterator[Match]:
        """In a plain text: from the left, the longest each time."""
        tokens = list(_TOKEN.finditer(note))
        typed = [_stem(token[0]) for token in tokens]
        corrected = {word: _stem(self._corrected(word)) for word in {token[0] for token in tokens}}
        words, at = [corrected[token[0]] for token in tokens], 0
        shorthand = {i for each in _SHORTHAND.finditer(note) for i in range(*each.span())}
        while at < len(words):
            size, terms = self._in_order(words, at)
            match = Match(0, 0, terms, is_lack=words[at] in _DENYING)
            if (other := self._in_any_order(words, at)) and other[0] > size:
                size, match = other
            elif not size and (denied := _ONE_WORD_DENIALS.get(tokens[at][0])):
                size, match = 1, Match(0, 0, self.terms(denied), is_denied=True)
            elif not size and tokens[at].start() in shorthand:
                terms = self.terms(_INITIALS.get(words[at], ""))
                size, match = 1, Match(0, 0, terms, is_guess=words[at] == "cp")
            if not size:
                at += 1
                continue
            start, end = tokens[at].start(), tokens[at + size - 1].end()
            # "No appetite loss" is no lack of appetite, and a "non-productive cough" is a cough.
            is_kind = (
                size > 1 and typed[at - 1 : at] == ["non"] and self.terms(tokens[at + size - 1][0])
            )
            if is_kind or (match.is_lack and _TROUBLE_FOLLOWS.match(note, end)):
                at += 1
                continue
            if match.terms and not _ABOUT_IT.match(note, end):
                is_misspelt = typed[at : at + size] != words[at : at + size]
                is_guess = match.is_guess or is_misspelt or match.terms[0].is_guess
                is_guess |= bool(_NOT_QUITE.search(note, max(start - 12, 0), start))
                # Stems are shared, so the one that is spelt the same goes first.
                said = text.normalise(note[start:end])
                terms = sorted(match.terms, key=lambda t: text.normalise(t.finding.name) != said)
                yield match._replace(start=start, end=end, terms=terms, is_guess=is_guess)
            at += size

    def _in_order(self, words: list[str], at: int) -> tuple[int, list[Term]]:
        found: tuple[int, list[Term]] = (0, [])
        for end in range(at + 1, len(words) + 1):
            if (key := tuple(words[at:end])) not in self._starts:
                break
            if key in self._terms:
                found = (len(key), self._terms[key])
        return found

    def _in_any_order(self, words: list[str], at: int) -> tuple[int, Match] | None:
        """As "pain in the chest" or "throat is not sore"."""
        found = None
        if words[at] in _SKIPPED or words[at] in _DENYING or words[at] == ":":
            return None
        for end in range(at + 1, min(at + LONGEST_REORDERED, len(words)) + 1):
            window, last = words[at:end], words[end - 1]
            if last in _SKIPPED or last in _DENYING or last == ":":
                continue
            if last not in self._words or not last.isalpha():
                break
            bag = _unordered(tuple(w for w in window if w not in _DENYING and w != ":"))
            # In "knee pain chest tightness", the chest belongs to what follows.
            is_taken = self._in_order(words, end - 1)[0] > 1
            if (terms := self._reordered.get(bag)) and not is_taken:
                is_denied = not _DENYING.isdisjoint(window)
                found = len(window), Match(0, 0, terms, len(bag) == len(window), is_denied)
        return found

    def _corrected(self, word: str) -> str:
        """The one known word that is a slip of the finger away, or else the word itself."""
        if _stem(word) in self._words or len(word) < SHORTEST_MISSPELT or not word.isalpha():
            return word
        known = self._by_initial.get(word[0], ())
        near = process.extract(word, known, scorer=OSA.distance, score_cutoff=1, limit=2)
        return near[0][0] if len(near) == 1 and not text.are_opposed(word, near[0][0]) else word


def _other_wordings(finding: Finding) -> Iterator[tuple[str, Term]]:
    name = text.normalise(finding.name)
    yield plain_name(name), Term(finding)
    if (lost := _LOST.fullmatch(name)) and not is_denial(wording := f"no {lost[1] or lost[2]}"):
        yield wording, Term(finding)
    for wording in _sex_words(name.removeprefix(SEX_FINDING.lower())):
        yield wording, Term(finding)
    if is_sex := name in SEX_COLUMNS:
        yield from ((column, Term(finding)) for column in SEX_COLUMNS)
    for category in finding.categories:
        normalised = text.normalise(category)
        sex = SEX_BY_WORD.get(normalised, normalised) if is_sex else normalised
        is_telling = (
            len(normalised) > 3 and normalised[0].isalpha() and answer_in(normalised) is None
        )
        if sex in SEXES or (is_telling and not _COMMON_CATEGORY.fullmatch(normalised)):
            for wording in _sex_words(sex) or (normalised,):
                yield wording, Term(finding, category)


def _shortened(finding: Finding) -> Iterator[tuple[str, Term]]:
    """ "Weight loss" may be "Sudden weight loss", and a drug may be that drug at some dose."""
    name = _DOSE_OR_NOTE.sub("", text.normalise(finding.name))
    yield name, Term(finding, is_guess=True)
    while (shorter := _QUALIFIER.sub("", name)) != name:
        yield (name := shorter), Term(finding, is_guess=True)


def _sex_words(sex: str) -> list[str]:
    """A letter alone means too much else."""
    return [word for word in SEXES.get(sex, ()) if len(word) > 1]
