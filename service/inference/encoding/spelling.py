"""The findings that a typed phrase may stand for. They are offered, and never scored."""

from collections.abc import Callable
from functools import lru_cache

from typing_extensions import TypedDict

from service.inference.findings.vocabulary import Answer, Vocabulary
from service.inference.prediction import UnknownFinding
from service.parsing import text
from service.parsing.denials import is_lack, split_denial

MOST_SUGGESTIONS = 3
MOST_CHARACTERS = 256  # Of a phrase that are read.

# From a folded phrase, and the names that are spelt like it, to the names to offer.
Ranker = Callable[[str, list[str]], list[str]]


class Suggestion(TypedDict):
    name: str
    state: Answer


def known_spellings(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Each folded name, and then each folded alias, with its finding's name."""
    names = {text.fold(finding.name): finding.name for finding in vocabulary.findings}
    aliases = ((text.fold(alias), text.fold(name)) for alias, name in vocabulary.aliases.items())
    return [*names.items(), *((alias, names[key]) for alias, key in aliases if key in names)]


class Suggester:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._exact = dict(known_spellings(vocabulary))
        self._numbers = {f.name for f in vocabulary.findings if f.kind == "number"}
        self._spelt_like = lru_cache(1024)(text.suggester(f.name for f in vocabulary.findings))

    def __call__(self, phrase: str, by_meaning: Ranker | None = None) -> list[Suggestion]:
        """Best first. What the phrase denies is offered as absent."""
        folded = text.fold(phrase)
        if folded in self._exact:
            affirmed, denied = folded, ""
        else:
            affirmed, denied = split_denial(folded := folded[:MOST_CHARACTERS])
        present = self._names(affirmed, by_meaning)
        absent = [
            name
            for name in self._names(denied, by_meaning)
            # "No sweating" may be a finding itself, and then the phrase does not deny it.
            if name not in self._numbers and (is_lack(denied) or not is_lack(text.fold(name)))
        ]
        if denied:
            lacks = [name for name in self._spelt_like(folded) if split_denial(text.fold(name))[1]]
            present = [name for name in dict.fromkeys(lacks + present) if name not in absent[:1]]
            present = present[: MOST_SUGGESTIONS - bool(absent)]
        found = [Suggestion(name=name, state="present") for name in present]
        found += [Suggestion(name=name, state="absent") for name in absent if name not in present]
        return found[:MOST_SUGGESTIONS]

    def unknown(self, name: str, by_meaning: Ranker | None = None) -> UnknownFinding:
        """A program puts one of `suggestions` in the name's place, so denials are kept apart."""
        found = self(name, by_meaning)
        same = [each["name"] for each in found if each["state"] == "present"]
        entry = UnknownFinding(name=name, reason="unknown_name", suggestions=same)
        if denied := [each["name"] for each in found if each["state"] == "absent"]:
            entry["denies"] = denied
        return entry

    def _names(self, folded: str, by_meaning: Ranker | None) -> list[str]:
        if not folded:
            return []
        names = self._spelt_like(folded)
        if by_meaning:
            names = by_meaning(folded, names)
        exact = [self._exact[folded]] if folded in self._exact else []
        return list(dict.fromkeys(exact + names))
