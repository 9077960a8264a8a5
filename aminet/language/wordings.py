"""Clinical and everyday ways to say one finding, from the table in wordings.txt."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from aminet.language.answers import SEMANTIC_TAG
from aminet.text import fold, stems


class Group(NamedTuple):
    same: list[str]  # Each means this finding wherever it stands in a note.
    loose: list[str]  # Descriptions that are only good for a suggestion.
    is_named: bool  # A test, drug or organism.

    @property
    def wordings(self) -> list[str]:
        return self.same + self.loose


def plain_name(name: str) -> str:
    """Folded, and without SNOMED CT's semantic tag, such as "(disorder)"."""
    return SEMANTIC_TAG.sub("", fold(name))


@cache
def groups() -> list[Group]:
    """The table's lines. Their wordings are folded."""
    table = files(__package__).joinpath("wordings.txt").read_text(encoding="utf-8")
    return [_group(line) for line in table.splitlines() if line and not line.startswith("#")]


def _group(line: str) -> Group:
    same, _, loose = line.removeprefix("! ").partition("~ ")
    return Group(_split(same), _split(loose), is_named=line.startswith("! "))


def _split(wordings: str) -> list[str]:
    return wordings.strip().split("; ") if wordings else []


def everyday_wordings(names: Iterable[str]) -> dict[str, list[str]]:
    """For each name that the table has, the folded wordings that surely mean the same."""
    by_stems = _by_stems()
    keys = {name: stems(plain_name(name)) for name in names}
    return {name: list(by_stems[key]) for name, key in keys.items() if key in by_stems}


def is_listed(folded: str) -> bool:
    """Whether it is a finding in its own right, and so no misspelling of another."""
    return stems(folded) in _by_stems()


@cache
def _by_stems() -> dict[tuple[str, ...], list[str]]:
    return {stems(wording): group.same for group in groups() for wording in group.same}
