"""The findings that a typed phrase may stand for. They are offered, and never scored."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import groupby, zip_longest
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from aminet import text
from aminet.findings.lexicon import Lexicon, Match
from aminet.findings.prediction import UnknownFinding
from aminet.findings.vocabulary import Answer, Subjects, Vocabulary
from aminet.language.denials import is_lack, plain, stretches
from aminet.language.wordings import is_listed

MOST_SUGGESTIONS = 3
MOST_CHARACTERS = 256  # Of a phrase that are read.

# From a normalised phrase, and the names that are spelt like it, to the names to offer.
Ranker = Callable[[str, list[str]], list[str]]


class Suggestion(TypedDict):
    name: Annotated[str, Field(description="A finding that the model knows.")]
    state: Answer


def known_spellings(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Each normalised name, and then each normalised alias, with its finding's name."""
    names = {text.normalise(finding.name): finding.name for finding in vocabulary.findings}
    aliases = Subjects(vocabulary.aliases).of_aliases.items()
    return [*names.items(), *((alias, names[key]) for alias, key in aliases if key in names)]


class Suggester:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._exact = dict(known_spellings(vocabulary))
        self._numbers = {f.name for f in vocabulary.findings if f.kind == "number"}
        self._spelt_like = lru_cache(1024)(text.suggester(f.name for f in vocabulary.findings))
        # Of two names that are as near, the commoner is the likelier.
        shares = {finding.name: sum(finding.shares) for finding in vocabulary.findings}
        words = (key for key in self._exact if "|" not in key)
        commonest = sorted(words, key=lambda key: -shares[self._exact[key]])
        self._slips = text.slip_finder(commonest)
        self.nearest = lru_cache(8192)(self._nearest)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self._vocabulary)

    def __call__(self, phrase: str, by_meaning: Ranker | None = None) -> list[Suggestion]:
        """Best first. What the phrase denies is offered as absent, and a relative's illness or
        a possibility not at all."""
        normalised = text.normalise(phrase)
        parts = [(normalised, "present", [])] if normalised in self._exact else self._parts(phrase)
        ranked = [self._offers(*part, by_meaning) for part in parts[:MOST_SUGGESTIONS]]
        ranked.sort(key=lambda offers: [each["state"] for each in offers[:1]] != ["present"])
        found: dict[str, Suggestion] = {}
        for offer in (each for rank in zip_longest(*ranked) for each in rank if each):
            found.setdefault(offer["name"], offer)
        return list(found.values())[:MOST_SUGGESTIONS]

    def _parts(self, phrase: str) -> list[tuple[str, Answer, list[Match]]]:
        """What the phrase affirms and what it denies, each with the findings that it names."""
        lines = "\n".join(map(text.normalise, phrase.strip().splitlines()))  # A line ends a denial.
        said = plain(lines[:MOST_CHARACTERS])
        named = {each.start: each for each in self.lexicon.matches(said)}
        lacks = {each.start for each in named.values() if each.is_lack}
        found = stretches(said, [(each.start, each.end) for each in named.values()], lacks)
        for each in found:
            if each.is_name and named[each.start].is_denied and each.stance == "present":
                each.stance = "absent"
        if all(each.stance in ("present", "time") for each in found):
            return [(said.replace("\n", " "), "present", list(named.values()))]
        parts: list[tuple[str, Answer, list[Match]]] = []
        for (_, stance), run in groupby(found, lambda each: (each.phrase, each.stance)):
            if stance in ("present", "absent"):
                own = list(run)
                matches = [named[each.start] for each in own if each.is_name]
                state: Answer = "present" if stance == "present" else "absent"
                if matches or not own[-1].is_result:
                    parts.append((said[own[0].start : own[-1].end], state, matches))
        return parts

    def _offers(
        self, normalised: str, state: Answer, matches: list[Match], by_meaning: Ranker | None
    ) -> list[Suggestion]:
        named = [self.lexicon.first_finding(t.finding) for match in matches for t in match.terms]
        alike = self._names(normalised, by_meaning)
        if state == "absent":
            # "No appetite" does not deny "Loss of appetite", and a number cannot be absent.
            alike = [n for n in alike if is_lack(normalised) or not is_lack(text.normalise(n))]
        is_whole = len(matches) > 1 or any(m.end - m.start == len(normalised) for m in matches)
        names = [*named, *alike] if is_whole else [*alike[:1], *named, *alike]
        return [
            Suggestion(name=name, state=state)
            for name in dict.fromkeys(names)
            if state == "present" or name not in self._numbers
        ]

    def unknown(self, name: str, by_meaning: Ranker | None = None) -> UnknownFinding:
        """A program puts one of `suggestions` in the name's place, so denials are kept apart."""
        found = self(name, by_meaning)
        same = [each["name"] for each in found if each["state"] == "present"]
        entry = UnknownFinding(name=name, reason="unknown_name", suggestions=same)
        if denied := [each["name"] for each in found if each["state"] == "absent"]:
            entry["denies"] = denied
        return entry

    def _names(self, normalised: str, by_meaning: Ranker | None) -> list[str]:
        if not normalised:
            return []
        names = self._spelt_like(normalised)
        if by_meaning:
            names = by_meaning(normalised, names)
        return list(dict.fromkeys([*self.nearest(normalised), *names]))

    def _nearest(self, normalised: str) -> list[str]:
        """The finding that it names, or else those that it is a slip of the finger from."""
        if normalised in self._exact:
            return [self._exact[normalised]]
        keys = self._slips(normalised)
        if keys and is_listed(normalised):  # "Earache" is two keys from "headache".
            return []
        return [self._exact[key] for key in keys]
