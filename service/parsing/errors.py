"""Errors in users' tables. They go to the analyst's terminal, so they may quote a cell."""

from collections.abc import Iterable

from service.errors import AminetError
from service.parsing.text import similar


class TableError(AminetError):
    """A table that cannot be read without guessing."""


def no_such(what: str, name: str, known: Iterable[str], *, where: object) -> TableError:
    known = list(known)
    if suggestions := similar(name, known):
        hint = f"Did you mean {' or '.join(map(repr, suggestions))}?"
    else:
        hint = f"It has {listed(known, 12)}."
    return TableError(f"{where}: no {what} {name!r}. {hint}")


def listed(names: Iterable[str | int], most: int = 6) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more if names else "none"
