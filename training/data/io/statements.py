"""What each row says: a statement for each cell, each listed name and each long row."""

import re
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from service.inference.findings.vocabulary import FEWEST_PATIENTS, State
from service.parsing import text
from service.parsing.errors import TableError
from training.data.io.cells import each
from training.data.io.chunk import LINE, Chunk
from training.data.io.roles import Roles
from training.data.options import CohortOptions

# `wide` is whether it had a column of its own, and `typed` whether it was stored as a number.
_SCHEMA = {
    "row": pl.UInt32,
    **dict.fromkeys(("name", "state", "text"), pl.String),
    **dict.fromkeys(("wide", "typed"), pl.Boolean),
}
_SUPERSCRIPTS = re.compile("(?<=10)(?=[⁰¹²³⁴⁵⁶⁷⁸⁹])")


class Statements:
    def __init__(self, options: CohortOptions, left_out: dict[str, str]) -> None:
        self.left_out = left_out
        self.names: set[str] = set()  # Those in lists and long rows.
        self._separator = options.list_separator
        self._also_keep = set(map(text.fold, options.breakdowns))
        self._drop = set(map(text.fold, options.drop))
        self._keep = set(map(text.fold, options.keep))
        self._missing = text.MISSING | set(map(text.fold, options.missing))
        self._codes = {text.fold(name): text.decoder(own) for name, own in options.codes.items()}

    def decoded(self, chunk: Chunk) -> Chunk:
        """With words in place of codes: the user's meanings, and failing those the file's own."""
        frame = chunk.frame
        for name in frame.columns:
            decoders = [self._codes.get(text.fold(name))]
            decoders.append(text.decoder(chunk.codes[name]) if name in chunk.codes else None)
            for decode in filter(None, decoders):
                frame = frame.with_columns(each(frame[name], decode))
        return replace(chunk, frame=frame)

    def of(self, chunk: Chunk, roles: Roles, ids: pl.Series | None = None) -> pl.DataFrame:
        frame, (columns, lists) = chunk.frame, roles
        for role in ("label", "follow_up", "id", "encounter", "date"):
            if role in columns and not chunk.is_export:
                self.left_out[columns[role]] = f"the {role.replace('_', '-')}"
        parts = [pl.DataFrame(schema=_SCHEMA)]
        if "long" in columns:
            parts.append(self._wanted(self._long_rows(chunk, columns), columns["long"], ids))
        for column, state in lists.items():
            is_slot = list(lists.values()).count(state) > 1
            parts.append(self._wanted(self._listed(chunk, column, state, is_slot), column, ids))
        taken, numbers = {*columns.values(), *lists}, set(chunk.numbers)
        for index, name in enumerate(frame.columns):
            if name in taken or name.startswith("\0") or not self._note_wanted(name):
                continue
            cells = frame.select(
                row=pl.int_range(pl.len(), dtype=pl.UInt32),
                name=pl.lit(name),
                state=pl.lit("value"),
                text=pl.nth(index),
                wide=True,
                typed=name in numbers,
            )
            parts.append(cells)
        return pl.concat(parts).filter(~pl.col("wide") | (pl.col("text") != ""))

    def _listed(self, chunk: Chunk, column: str, state: State, is_slot: bool) -> pl.DataFrame:
        cells = chunk.frame[column]
        if not (self._separator or is_slot or cells.str.contains(r"[;；|、\n\[]").any()):
            commas = chunk.frame.filter(cells.str.contains("[,，]"))
            if len(commas):
                raise TableError(
                    f"{chunk.source}, line {commas[LINE][0]}: is {commas[column][0]!r} one name or "
                    "several? Say what parts the names, with --list-separator ',' or ';'."
                )

        def split(cell: str) -> list[str]:
            is_unused = is_slot and text.fold(cell) in {*text.MISSING_NUMBER, "0"}
            return [] if is_unused else text.split_list(cell, self._separator)

        names = each(cells, split, pl.List(pl.String))
        listed = pl.DataFrame({"name": names}).with_row_index("row").explode("name").drop_nulls()
        return listed.with_columns(state=pl.lit(state), text=pl.lit(""), wide=False, typed=False)

    def _long_rows(self, chunk: Chunk, columns: Mapping[str, str]) -> pl.DataFrame:
        frame = chunk.frame
        names = each(frame[columns["long"]], text.tidy)
        value = frame[columns["value"]] if "value" in columns else pl.Series([""] * len(frame))
        value = value.fill_null("").str.strip_chars()
        keys = each(names, text.fold) if self._codes else names
        for key, decode in self._codes.items():
            value = each(value, decode).zip_with(keys == key, value) if key in keys else value
        if "unit" in columns:
            # With its unit attached, a test reported in two units cannot pass for one column.
            measured = each(value, lambda c: text.quantity(text.fold(c)) is not None, pl.Boolean)
            units = each(frame[columns["unit"]], _unit)
            value = (value + " " + units).str.strip_chars().zip_with(measured, value)
        rows = pl.DataFrame({"name": names, "text": value}).with_row_index("row")
        typed = columns.get("value") in chunk.numbers
        return rows.select(
            "row", "name", state=pl.lit("value"), text="text", wide=False, typed=typed
        )

    def _wanted(self, statements: pl.DataFrame, column: str, ids: pl.Series | None) -> pl.DataFrame:
        """A rare name that is left out is not even recorded as such."""
        who, wanted = statements["row"].cast(pl.String), []
        if ids is not None:
            who = ids.gather(statements["row"]).fill_null(who)
        counts = statements.with_columns(who=who).group_by("name").agg(pl.n_unique("who"))
        for name, patients in counts.rows():
            self.names.add(name)
            if text.fold(name) not in self._missing and self._note_wanted(name, column):
                wanted.append(name)
            elif patients < FEWEST_PATIENTS and text.fold(name) not in self._drop:
                self.left_out.pop(name, None)
        return statements.filter(pl.col("name").is_in(wanted))

    def _note_wanted(self, name: str, column: str = "") -> bool:
        keys = {text.fold(name), text.fold(column)}
        if keys & self._drop:
            self.left_out[name] = "--drop"
        elif self._keep and not keys & self._keep:
            self.left_out[name] = "not in --keep"
        else:
            return True
        return text.fold(name) in self._also_keep


def _unit(cell: str) -> str:
    """UCUM writes "no unit" as 1."""
    is_none = text.fold(cell) in {"1", *text.MISSING, *text.MISSING_NUMBER}
    return "" if is_none else _SUPERSCRIPTS.sub("^", cell)
