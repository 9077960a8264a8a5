"""Which of a table's columns say who and when, and which list findings."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from service.inference.findings.vocabulary import Answer
from service.parsing import text
from training.data.options import CohortOptions

ROLES = ("label", "follow_up", "id", "encounter", "date", "long", "value", "unit")
LISTS: dict[str, Answer] = {"symptoms": "present", "absent": "absent"}
# As in a request to the service, and as laboratories' exports have them.
_USUAL = {
    "id": ("patient id",),
    "encounter": ("encounter id",),
    "unit": ("unit", "units", "uom", "valueuom", "value unit", "result unit", "result units"),
}
_SLOT = re.compile(r"(sympt[oô]me?s?|sx|signs?|complaints?|findings?|s[ií]ntomas?|症状)[ .#-]*\d+")


class Roles(NamedTuple):
    """As one table spells its columns."""

    columns: dict[str, str]  # By role.
    lists: dict[str, Answer]


def keys_of(options: CohortOptions, role: str) -> Sequence[str]:
    """The folded names of the columns that may have a role."""
    named = getattr(options, role)
    if role in LISTS:
        # Unquoted, a name that holds a comma arrives in parts.
        whole = [separator.join(named) for separator in (", ", ",")]
        return [text.fold(name) for name in (*named, *whole)] if named else [role]
    return [text.fold(named)] if named else _USUAL.get(role, ())


def empty_columns(
    met: Collection[str], options: CohortOptions, filled: Collection[str]
) -> list[str]:
    """Of the columns that were `met`, those with no role whose folded names are not `filled`."""
    used = {*filled, *(key for role in (*ROLES, *LISTS) for key in keys_of(options, role))}
    return sorted({name for name in met if text.fold(name) not in used})


def find_roles(frame: pl.DataFrame, options: CohortOptions, findings: Collection[str]) -> Roles:
    """`findings` are the folded names of columns that are known to be findings themselves."""
    by_key = {text.fold(name): name for name in frame.columns}
    columns = {
        role: by_key[key]
        for role in ROLES
        for key in reversed(keys_of(options, role))
        if key in by_key
    }
    if "long" not in columns:
        columns.pop("unit", None)
        if "id" in by_key and by_key["id"] not in columns.values():
            columns.setdefault("id", by_key["id"])
    lists = {
        by_key[key]: state
        for role, state in LISTS.items()
        for key in keys_of(options, role)
        if key in by_key
    }
    slots = [
        name
        for key, name in by_key.items()
        if _SLOT.fullmatch(key) and key not in findings and name not in columns.values()
    ]
    if not options.symptoms and slots and _hold_names(frame.select(slots)):
        lists = dict.fromkeys(slots, LISTS["symptoms"]) | lists
    return Roles(columns, lists)


def _hold_names(slots: pl.DataFrame) -> bool:
    """Columns such as symptom_1 and symptom_2 are one list if they hold names, each once in a
    row, and not answers or grades."""
    cells = slots.with_row_index("\0row").unpivot(index="\0row").drop_nulls()
    folded = {cell: text.fold(cell) for cell in cells["value"].unique()}
    names = [cell for cell, key in folded.items() if key not in text.MISSING | text.MISSING_NUMBER]
    answers = [
        c for c in names if text.quantity(folded[c]) or text.test_result(folded[c]) is not None
    ]
    listed = cells.filter(pl.col("value").is_in(list(set(names) - set(answers))))
    repeats = listed.select("\0row", "value").is_duplicated().sum()
    return (
        slots.width > 1
        and 2 * len(answers) < len(names) > slots.width
        and repeats <= len(listed) / 10
    )
