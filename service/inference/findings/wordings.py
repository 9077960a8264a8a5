"""Clinical and everyday ways to say one finding, from the table in wordings.txt."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from service.parsing.text import fold, stems

_SEMANTIC_TAG = re.compile(
    r" \((?:disorder|finding|procedure|situation|observable entity|event|product|substance)\)$"
)


class Group(NamedTuple):
    same: list[str]  # Each means this finding wherever it stands in a note.
    loose: list[str]  # Descriptions that are only good for a suggestion.


def plain_name(name: str) -> str:
    """Folded, and without SNOMED CT's semantic tag, such as "(disorder)"."""
    return _SEMANTIC_TAG.sub("", fold(name))


@cache
def groups() -> list[Group]:
    """The table's lines. Their wordings are folded."""
    table = files(__package__).joinpath("wordings.txt").read_text(encoding="utf-8")
    lines = (line.partition(" ~ ") for line in table.splitlines() if line and line[0] != "#")
    return [Group(same.split("; "), loose.split("; ") if loose else []) for same, _, loose in lines]


def everyday_wordings(names: Iterable[str]) -> dict[str, list[str]]:
    """For each name that the table has, the folded wordings that surely mean the same."""
    by_stems = {stems(wording): group.same for group in groups() for wording in group.same}
    keys = {name: stems(plain_name(name)) for name in names}
    return {name: list(by_stems[key]) for name, key in keys.items() if key in by_stems}
