"""What each row of a table says: who it is about, its label and date, and its statements."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from aminet import text
from aminet.dates import unsure_date
from aminet.errors import TableError
from aminet.findings.vocabulary import FEWEST_PATIENTS, Answer, State
from training.cohort.labels import is_among
from training.options import CohortOptions
from training.sources.cells import LINE, TIME, Chunk, each
from training.sources.times import TimeReader, as_dates, day_of

ROLES = ("label", "follow_up", "id", "encounter", "date", "long", "value", "unit")
LISTS: dict[str, Answer] = {"symptoms": "present", "absent": "absent"}
# As in a request to the service, and as laboratories' exports have them.
_USUAL = {
    "id": ("patient id",),
    "encounter": ("encounter id",),
    "unit": ("unit", "units", "uom", "valueuom", "value unit", "result unit", "result units"),
}
MOST_ROWS_EACH = 1000
_SLOT = re.compile(r"(sympt[oô]me?s?|sx|signs?|complaints?|findings?|s[ií]ntomas?|症状)[ .#-]*\d+")


class Roles(NamedTuple):
    """As one table spells its columns."""

    columns: dict[str, str]  # By role.
    lists: dict[str, Answer]


def keys_of(options: CohortOptions, role: str) -> Sequence[str]:
    """The normalised names of the columns that may have a role."""
    named = getattr(options, role)
    if role in LISTS:
        # Unquoted, a name that holds a comma arrives in parts.
        whole = [separator.join(named) for separator in (", ", ",")]
        return [text.normalise(name) for name in (*named, *whole)] if named else [role]
    return [text.normalise(named)] if named else _USUAL.get(role, ())


def empty_columns(
    columns: Collection[str], options: CohortOptions, filled: Collection[str]
) -> list[str]:
    """Of the `columns`, those with no role whose normalised names are not `filled`."""
    used = {*filled, *(key for role in (*ROLES, *LISTS) for key in keys_of(options, role))}
    return sorted({name for name in columns if text.normalise(name) not in used})


def with_implied_columns(chunk: Chunk, options: CohortOptions, earlier: Roles | None) -> Chunk:
    """Those that options name, and a file has in another way: its own name as the patient's id,
    and a label or a follow-up in the rows of a long table."""
    frame, by_key = chunk.frame, {text.normalise(name): name for name in chunk.frame.columns}
    ids = {
        "file": pl.lit(chunk.source),
        "row": pl.format("{} {}", pl.lit(chunk.source), pl.col(LINE)),
    }
    if options.id in ids and options.id not in by_key:
        frame = frame.with_columns(ids[options.id].alias(options.id))
    names, values = (
        by_key.get(text.normalise(name or "")) for name in (options.long, options.value)
    )
    for role in ("label", "follow_up") if names and values else ():
        if (wanted := getattr(options, role)) and (key := text.normalise(wanted)) not in by_key:
            is_own = each(frame[str(names)], text.normalise) == key
            if is_own.any() or (earlier and role in earlier.columns):
                frame = frame.with_columns(
                    pl.when(is_own).then(values).alias(wanted),
                    pl.when(~is_own).then(names).alias(str(names)),
                )
    return replace(chunk, frame=frame)


def constants_in(chunk: Chunk) -> dict[str, str]:
    """Each column's one number, if the rows are as few as a patient's."""
    rows = chunk.frame.drop(LINE)
    same = (column for column in rows if column.n_unique() == 1 and 1 < len(rows) < MOST_ROWS_EACH)
    return {c.name: c[0] for c in same if text.number(text.normalise(c[0] or "")) is not None}


def find_roles(frame: pl.DataFrame, options: CohortOptions, findings: Collection[str]) -> Roles:
    """`findings` are the normalised names of columns that are known to be findings themselves."""
    by_key = {text.normalise(name): name for name in frame.columns}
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
    normalised = {cell: text.normalise(cell) for cell in cells["value"].unique()}
    names = [
        cell for cell, key in normalised.items() if key not in text.MISSING | text.MISSING_NUMBER
    ]
    answers = [
        c
        for c in names
        if text.quantity(normalised[c]) or text.test_result(normalised[c]) is not None
    ]
    listed = cells.filter(pl.col("value").is_in(list(set(names) - set(answers))))
    repeats = listed.select("\0row", "value").is_duplicated().sum()
    return (
        slots.width > 1
        and 2 * len(answers) < len(names) > slots.width
        and repeats <= len(listed) / 10
    )


def records_of(
    chunk: Chunk, columns: Mapping[str, str], options: CohortOptions, times: TimeReader
) -> pl.DataFrame:
    frame, missing = chunk.frame, text.MISSING | set(map(text.normalise, options.missing))
    # An id may well be 99, whatever 99 means elsewhere.
    no_id = {word for word in missing if text.number(word) is None}

    def cells(role: str) -> pl.Expr | pl.Series:
        if role not in columns:
            return pl.lit(None, pl.String)
        blank = missing if role in ("label", "follow_up") else no_id
        return each(
            frame[columns[role]], lambda c: None if text.normalise(c) in blank else c.strip()
        )

    roles = {role: cells(role) for role in ("id", "encounter", "label", "follow_up", "version")}
    days = cells("days").cast(pl.Float64, strict=False)
    records = frame.select(source=pl.lit(chunk.source), line=LINE, **roles, days=days)
    if chunk.is_export:  # Its times are the log's own, and are compared with no other file's.
        options = options.model_copy(update={"date_format": None, "events": {}})
        times = TimeReader(options.timezone)
    if "date" in columns:
        records = records.hstack(_dates(chunk, columns["date"], options, times))
    elif (options.since or options.until) and not (options.join and options.date):
        raise TableError(f"{chunk.source}: --since and --until need --date COLUMN.")
    else:
        records = records.with_columns(
            date=pl.lit(None, TIME), date_end=pl.lit(None, pl.Int64), day=pl.lit(None, pl.Date)
        )

    reasons, by_key = (
        [pl.lit(None, pl.String)],
        {text.normalise(name): name for name in frame.columns},
    )
    for name, values in exclusions(options):
        if text.normalise(name) in by_key:
            unwanted = [*values, *missing] if values == [""] else values
            hit = is_among(frame[by_key[text.normalise(name)]], unwanted)
            reasons.append(pl.when(hit).then(pl.lit(f"excluded by {name}")))
    if "date" in columns and (options.since or options.until):
        day = pl.col("day")
        inside = day.is_between(options.since or day, options.until or day)
        reasons.append(pl.when(day.is_null()).then(pl.lit("no date")))
        reasons.append(pl.when(~inside).then(pl.lit("outside the period")))
    return records.with_columns(excluded=pl.coalesce(reasons))


def _dates(chunk: Chunk, name: str, options: CohortOptions, times: TimeReader) -> pl.DataFrame:
    """Each row's as-of time, from `date` to `date_end`, and its `day`. Midnight is a date."""
    units = {own.time_unit for own in options.events.values()}
    unit = units.pop() if options.at and len(units) == 1 else None
    found = times.read(
        chunk.frame[name], chunk.source, options.date_format, unit=unit, whole_days=True
    )
    if len(unread := chunk.frame.filter(found["time"].is_null() & ~found["is_blank"])):
        raise unsure_date(f"{chunk.source}, line {unread[LINE][0]}", unread[name][0], name)
    found = found.with_columns(**as_dates(pl.col("start") == pl.col("day_start")))
    day = day_of(pl.col("start"), times) if times.clock.name else "day"
    return found.select(date=pl.col("start").cast(TIME), date_end="time", day=day)


def exclusions(options: CohortOptions) -> list[tuple[str, list[str]]]:
    rules = [rule.partition("=") for rule in options.exclude]
    for name, equals, _ in rules:
        if not equals:
            raise TableError(f"--exclude takes COLUMN=A,B, not {name!r}.")
    return [(name.strip(), values.split(",")) for name, _, values in rules]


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
        self._also_keep = set(map(text.normalise, options.breakdowns))
        self._drop = set(map(text.normalise, options.drop))
        self._keep = set(map(text.normalise, options.keep))
        self._missing = text.MISSING | set(map(text.normalise, options.missing))
        self._codes = {
            text.normalise(name): text.decoder(own) for name, own in options.codes.items()
        }

    def decoded(self, chunk: Chunk) -> Chunk:
        """With words in place of codes: the user's meanings, and failing those the file's own."""
        frame = chunk.frame
        for name in frame.columns:
            decoders = [self._codes.get(text.normalise(name))]
            decoders.append(text.decoder(chunk.codes[name]) if name in chunk.codes else None)
            for decode in filter(None, decoders):
                frame = frame.with_columns(each(frame[name], decode))
        return replace(chunk, frame=frame)

    def meaning_of_blank(self, column: str | None) -> str | None:
        decode = self._codes.get(text.normalise(column or ""))
        return decode("") or None if decode else None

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
            is_unused = is_slot and text.normalise(cell) in {*text.MISSING_NUMBER, "0"}
            return [] if is_unused else text.split_list(cell, self._separator)

        names = each(cells, split, pl.List(pl.String))
        listed = pl.DataFrame({"name": names}).with_row_index("row").explode("name").drop_nulls()
        return listed.with_columns(state=pl.lit(state), text=pl.lit(""), wide=False, typed=False)

    def _long_rows(self, chunk: Chunk, columns: Mapping[str, str]) -> pl.DataFrame:
        frame = chunk.frame
        names = each(frame[columns["long"]], text.tidy)
        value = frame[columns["value"]] if "value" in columns else pl.Series([""] * len(frame))
        value = value.fill_null("").str.strip_chars()
        keys = each(names, text.normalise) if self._codes else names
        for key, decode in self._codes.items():
            value = each(value, decode).zip_with(keys == key, value) if key in keys else value
        if "unit" in columns:
            # With its unit attached, a test reported in two units cannot pass for one column.
            measured = each(
                value, lambda c: text.quantity(text.normalise(c)) is not None, pl.Boolean
            )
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
            if text.normalise(name) not in self._missing and self._note_wanted(name, column):
                wanted.append(name)
            elif patients < FEWEST_PATIENTS and text.normalise(name) not in self._drop:
                self.left_out.pop(name, None)
        return statements.filter(pl.col("name").is_in(wanted))

    def _note_wanted(self, name: str, column: str = "") -> bool:
        keys = {text.normalise(name), text.normalise(column)}
        if keys & self._drop:
            self.left_out[name] = "--drop"
        elif self._keep and not keys & self._keep:
            self.left_out[name] = "not in --keep"
        else:
            return True
        return text.normalise(name) in self._also_keep


def _unit(cell: str) -> str:
    """UCUM writes "no unit" as 1."""
    is_none = text.normalise(cell) in {"1", *text.MISSING, *text.MISSING_NUMBER}
    return "" if is_none else _SUPERSCRIPTS.sub("^", cell)
