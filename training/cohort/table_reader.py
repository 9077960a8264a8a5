"""Wide, list and long tables, all turned into records and statements.

The same patients give the same findings in each shape. A wide table has a column for each finding:

    patient,age,fever,cough,relapse
    A1,58,yes,no,yes

In a table of lists, a cell lists a patient's symptoms:

    patient,age,symptoms,absent,relapse
    A1,58,fever; headache,cough,yes

- If your lists have other names, give them in `--symptoms` and `--absent`.
- Numbered columns, such as `symptom_1` and `symptom_2`, are read as one list.
- A list is a JSON array, or names separated by `;`, `|` or line breaks. For commas, give
  `--list-separator`.
- A JSON line may also have a `values` object, so a `/predict` request with a label is a training
  record.

A long table has a row for each finding. Read this one with `--id patient --long item --value
result`:

    patient,item,result,unit,relapse
    A1,fever,,,yes
    A1,cough,absent,,yes
    A1,sodium,139,mmol/L,yes

- The rows of one patient and `--encounter` make one record.
- A name that never has a value is a symptom. For other names, an empty value means not recorded.
- `present`, `absent` and `denied` give a symptom's state.
- Units are in the column `unit`, or the one that `--unit` names. Each test must be in one unit.
- Of repeated results, the latest by `--date` counts, or in a tie the last in the file. Without a
  date, they must agree.
- `--label` may name one of the findings.
- Any other column is a finding if it is the same throughout each record.

Several files are stacked into one table, and each needs every yes/no column. With `--join`, all
rows with the same `--id` and `--encounter` become one record. Use it if admissions and diagnoses
are in separate files, or for REDCap's row for each event.

If a file lists only those who had the event, `--codes 'label:=no'` says that the others did not.

A file with no encounter column applies to all of a patient's visits. A column that differs between
a record's rows is left out, with a warning. `NA` counts as empty if another of those rows has a
value.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from aminet import text
from aminet.errors import TableError, listed, no_such
from aminet.findings.vocabulary import Subjects, Vocabulary
from aminet.text import MISSING_NUMBER, normalise
from training.cohort.labels import meanings
from training.cohort.reader import Provenance, Reader
from training.cohort.rows import (
    LISTS,
    ROLES,
    Roles,
    Statements,
    constants_in,
    exclusions,
    find_roles,
    keys_of,
    records_of,
    with_implied_columns,
)
from training.cohort.table import Table
from training.options import CohortOptions
from training.sources.cells import LINE, Chunk, DecimalMarks, each
from training.sources.files import TableSource, read_chunks
from training.sources.formats import EXPORT_FIELDS, LOGGED
from training.sources.times import TimeReader

_STATES = {"present": "present", "absent": "absent", "denied": "absent"}
# What R and pandas write in an empty cell. "None" and "-" may be results.
_GAPS = MISSING_NUMBER - {"none", "-"}
VARIES = "varies within a patient's rows"


def gather(
    parts: Sequence[tuple[pl.DataFrame, pl.DataFrame]],
    left_out: dict[str, str],
    notes: list[str],
    aliases: Mapping[str, str],
) -> Table:
    """Each part is a chunk's lines and statements. It adds to `left_out` and `notes`."""
    start, shifted = 0, []
    for part_lines, part in parts:
        shifted.append(part.with_columns(pl.col("row") + start))
        start += len(part_lines)
    lines = pl.concat(part_lines for part_lines, _ in parts).with_row_index("row")
    if len(orphans := lines.filter(pl.col("id").is_null())):
        raise TableError(
            f"{_place(orphans)}: no patient id, so this finding belongs to no one. If an empty "
            "cell means 'as above', name its column with --fill-down."
        )
    lines = _for_each_visit(lines)
    first = pl.col("order").min().over("patient", pl.col("encounter").str.to_lowercase())
    lines = lines.with_columns(first=first)
    lines = lines.with_columns(record=(pl.col("first").rank("dense") - 1).cast(pl.UInt32))
    for role in ("label", "follow_up"):
        lines = _without_gaps(lines, role, ["record"])
    meaning = meanings(lines["label"].unique())
    lines = lines.with_columns(
        meaning=each(lines["label"], lambda cell: str(meaning(cell)) if cell else None)
    )
    versions = pl.col("meaning", "follow_up").drop_nulls().n_unique().over("record")
    disagree = lines.filter(pl.any_horizontal(versions > 1))
    if len(disagree):
        raise TableError(
            f"{_place(disagree)}: this patient's rows have different labels or follow-up. If they "
            "are different visits, name the visit's column with --encounter."
        )
    firsts = pl.col("source", "line", "id", "encounter").first()
    is_excluded = pl.col("excluded").is_not_null().all().over("record", "source")
    records = (
        lines.with_columns(dropped=pl.when(is_excluded).then("excluded"))
        .group_by("record", maintain_order=True)
        .agg(
            firsts,
            pl.col("date", "date_end", "day").max(),
            pl.col("label", "follow_up", "version", "days").drop_nulls().first(),
            excluded=pl.col("dropped").drop_nulls().first(),
        )
        .sort("record")
        .select(parts[0][0].columns)
    )
    about = lines.filter(pl.col("excluded").is_null()).select(
        "row", "record", "date", "source", "line"
    )
    statements = pl.concat(shifted).join(about, on="row", maintain_order="left")
    statements = statements.with_columns(row=pl.col("record"))
    own, findings = statements.filter("wide"), statements.filter(~pl.col("wide"))
    statements = pl.concat([_per_record(own, left_out), _findings(findings, notes, aliases)])
    places = statements.unique(["name", "state", "text"], keep="first")
    places = places.select("name", "state", "text", "source", "line")
    return replace(Table.of(records, statements), places={r[:3]: r[3:] for r in places.iter_rows()})


def _for_each_visit(lines: pl.DataFrame) -> pl.DataFrame:
    """A file with no encounters, such as one of demographics, holds for all of a patient's."""
    lines = lines.with_columns(order="row", patient=pl.col("id").str.to_lowercase())
    is_general = pl.col("encounter").is_null().all().over("source")
    visits = lines.drop_nulls("encounter").unique(["patient", "encounter"], keep="first")
    general = lines.filter(is_general).drop("encounter")
    general = general.join(
        visits.select("patient", "encounter", at="order"), on="patient", how="left"
    )
    general = general.with_columns(order=pl.coalesce("at", "order")).select(lines.columns)
    return pl.concat([lines.filter(~is_general), general]).sort("order", maintain_order=True)


def _without_gaps(frame: pl.DataFrame, column: str, same: Sequence[str]) -> pl.DataFrame:
    """With null for `NA`, where another of the rows that agree in `same` has a value."""
    is_gap = each(frame[column], lambda cell: normalise(cell) in _GAPS, pl.Boolean)
    if not is_gap.any():
        return frame
    has_value = (pl.col(column).is_not_null() & ~pl.col("is_gap")).any().over(same)
    kept = pl.when(~(pl.col("is_gap") & has_value)).then(column)
    return frame.with_columns(is_gap=is_gap).with_columns(kept).drop("is_gap")


def _place(lines: pl.DataFrame) -> str:
    return f"{lines['source'][0]}, line {lines['line'][0]}"


def _per_record(statements: pl.DataFrame, left_out: dict[str, str]) -> pl.DataFrame:
    """A column such as age, the same on each of a patient's rows that has it, is a finding too."""
    statements = statements.unique(["row", "name", "text"], maintain_order=True)
    statements = _without_gaps(statements, "text", ["row", "name"]).drop_nulls("text")
    normalised = statements.with_columns(each(statements["text"], normalise))
    varying = normalised.filter(pl.col("text").n_unique().over("row", "name") > 1)["name"].unique()
    left_out.update(dict.fromkeys(varying, VARIES))
    return statements.filter(~pl.col("name").is_in(varying.to_list()))


def _findings(
    statements: pl.DataFrame, notes: list[str], aliases: Mapping[str, str]
) -> pl.DataFrame:
    """A name that never has a value is a symptom. Of dated repeats, the latest counts."""
    key = each(statements["name"], normalise)
    subject = each(statements["name"], Subjects(aliases))
    stated = each(statements["text"], lambda cell: _STATES.get(normalise(cell)))
    is_value, empty = pl.col("state") == "value", pl.col("text") == ""
    never_valued = is_value & (empty | pl.col("stated").is_not_null()).all().over("key")
    state = pl.when(never_valued).then(pl.col("stated").fill_null("present")).otherwise("state")
    latest = (
        statements.with_columns(key=key, subject=subject, stated=stated)
        .with_columns(state=state)
        .filter(~is_value | ~empty)
        .filter(pl.col("date").eq_missing(pl.col("date").max().over("row", "subject")))
        .with_columns(text=pl.when(is_value).then("text").otherwise(pl.lit("")))
    )
    is_dated, same = pl.col("date").is_not_null(), ("row", "key")
    if len(
        ties := latest.filter(is_dated & (pl.struct("state", "text").n_unique().over(same) > 1))
    ):
        notes.append(
            f"{_place(ties)}: {listed(ties['name'].unique(maintain_order=True))} has different "
            "results at one time. Of such results, the last in the file counts."
        )
    return latest.filter(~is_dated | pl.struct(same).is_last_distinct()).drop(
        "key", "subject", "stated"
    )


_EXPORT_ROLES = {
    "label": "outcome",
    "id": "patient_id",
    "encounter": "encounter_id",
    "date": "as_of",
}
_NAME_COLUMNS = (
    "against",
    "folds_by",
    "subgroups",
    "drop",
    "keep",
    "categorical",
    "numeric",
    "codes",
    "fill_down",
)
MANY_FILES = 10
STACKED = (
    " Several files are stacked, so each needs the same columns. If they hold different things "
    "about the same patients, add --join, with --id and any --encounter."
)

Part = tuple[pl.DataFrame, pl.DataFrame]  # A chunk's records and statements.


class TableReader(Reader):
    """`model` is the version whose findings the columns should be, if there is one."""

    def __init__(
        self,
        options: CohortOptions,
        *,
        model: Vocabulary | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        super().__init__(options, provenance or Provenance(TimeReader(options.timezone)))
        self._statements = Statements(options, self.provenance.left_out)
        model = model or Vocabulary(findings=[])
        known = [*(f.name for f in model.findings), *options.categorical, *options.numeric]
        self._aliases = model.aliases | options.aliases
        self._findings = set(map(text.normalise, known))
        self._of_model = {
            text.normalise(name) for name in (*model.aliases, *(f.name for f in model.findings))
        }
        self._lists = {text.normalise(name): state for name, state in model.list_columns.items()}
        roles = {key for role in (*ROLES, *LISTS) for key in keys_of(options, role)}
        repeats = [name for name in (*model.unused, *options.drop) if name.endswith(")")]
        others = [*(f.name for f in model.findings), *model.aliases, *repeats]
        self._expected = roles.difference(keys_of(options, "unit")) | set(
            map(text.normalise, others)
        )
        self._hint, self._constants = "", list[dict[str, str]]()

    def stream(self, paths: Sequence[TableSource]) -> Iterator[Table]:
        """Tables of bounded size, but for records that must be gathered from several rows."""
        self._hint = STACKED * (len(paths) > 1 and not self.options.join)
        waiting: list[Part] = []
        for path in paths:
            for part, is_partial in self._file(path):
                if is_partial:
                    waiting.append(part)
                else:
                    yield Table.of(*part)
            if waiting and not self.options.join:
                yield gather(
                    waiting, self.provenance.left_out, self.provenance.notes, self._aliases
                )
                waiting = []
        if waiting:
            self._check_columns(", ".join(self.provenance.sources), self.provenance.columns)
            joined = gather(waiting, self.provenance.left_out, self.provenance.notes, self._aliases)
            # Someone who is not in the label's file has an empty cell there.
            blank = self._statements.meaning_of_blank(self.options.label)
            labels = pl.col("label").fill_null(pl.lit(blank, pl.String))
            yield replace(joined, records=joined.records.with_columns(labels))
        self._check_patients(len(paths))
        known = sorted({*self.provenance.columns, *self._statements.names})
        found = set(map(text.normalise, known))
        for option in _NAME_COLUMNS:
            keys = (
                found | self._of_model if option == "drop" else found
            )  # It may go on without one.
            names = getattr(self.options, option, None) or ()
            for name in [names] if isinstance(names, str) else names:
                if option not in self.options.inherited and text.normalise(name) not in keys:
                    where = f"{', '.join(self.provenance.sources)}, --{option.replace('_', '-')}"
                    raise no_such("column", name, known, where=where)

    def _file(self, path: TableSource) -> Iterator[tuple[Part, bool]]:
        """Each chunk, and whether its rows are only parts of records."""

        def whole_file() -> Iterator[pl.DataFrame]:
            return (self._statements.of(*each) for each in self._chunks(path))

        marks, last = DecimalMarks(self.options.decimal, whole_file), None
        for chunk, roles in self._chunks(path):
            last = chunk
            if not chunk.is_export:
                self.provenance.role_columns = roles.columns | self.provenance.role_columns
            records = records_of(chunk, roles.columns, self.options, self.provenance.times)
            statements = self._statements.of(chunk, roles, records["id"])
            statements = marks.resolve(statements, semicolons=chunk.semicolons)
            is_partial = "long" in roles.columns or (self.options.join and not chunk.is_export)
            if is_partial and "id" not in roles.columns:
                what = "--join" if self.options.join else "a table with a row per finding"
                raise TableError(f"{chunk.source}: {what} needs --id, in every file.")
            yield (records, statements), is_partial
        if last and "id" not in self.provenance.role_columns:
            self._constants.append(constants_in(last))
        if last is None:
            raise TableError(f"{path}: the table has no rows.")
        if not (last.is_export or self.options.join):
            self._check_columns(last.source, self.provenance.sources[last.source])

    def _check_patients(self, files: int) -> None:
        """Many small files that each have a number of their own, such as an age, are patients'."""
        if files < MANY_FILES or len(self._constants) < files:
            return
        for name in set.intersection(*map(set, self._constants)):
            if len({own[name] for own in self._constants}) > 2:
                raise TableError(
                    f"Each of these {files:,} files has one value of {name!r}, as one "
                    "patient's would. If each file is a patient, add --id file. If each row is, "
                    "add --id row."
                )

    def _chunks(self, path: TableSource) -> Iterator[tuple[Chunk, Roles]]:
        """With their codes in words, and their gaps filled."""
        above: dict[str, str | None] = {}
        roles, fill_down = None, set(map(text.normalise, self.options.fill_down))
        for chunk in read_chunks(path, self.options, self._expected):
            if chunk.is_export:
                yield self._export(chunk)
                continue
            chunk = with_implied_columns(chunk, self.options, roles)
            frame, names = chunk.frame, self._note_columns(chunk)
            self.provenance.notes += [
                note for note in chunk.notes if note not in self.provenance.notes
            ]
            for name in (name for name in names if text.normalise(name) in fill_down):
                cells = frame[name].str.strip_chars().replace("", None).forward_fill()
                frame = frame.with_columns(cells.fill_null(above.get(name) or ""))
                above[name] = frame[name][-1]
            chunk = self._statements.decoded(replace(chunk, frame=frame))
            self.provenance.codes |= {name: dict(own) for name, own in chunk.codes.items()}
            if roles is None or not chunk.has_header:
                roles = find_roles(chunk.frame.drop(LINE), self.options, self._findings)
                known = {
                    n: self._lists[k] for n in names if (k := text.normalise(n)) in self._lists
                }
                roles = roles._replace(lists=known | roles.lists)
            self.provenance.list_columns |= roles.lists
            yield chunk, roles

    def _note_columns(self, chunk: Chunk) -> list[str]:
        names = [name for name in chunk.frame.columns if not name.startswith("\0")]
        self.provenance.sources[chunk.source] = list(
            dict.fromkeys([*self.provenance.sources.get(chunk.source, ()), *names])
        )
        if chunk.has_header:
            self.provenance.headers.update(map(text.normalise, names))
            if not self.options.join:
                self._check_columns(chunk.source, names)
        return names

    def _export(self, chunk: Chunk) -> tuple[Chunk, Roles]:
        """The log's own fields take the roles, whatever the first cohort's columns were called."""
        logged = {name: LOGGED.format(name) for name in EXPORT_FIELDS}
        # A caller may have sent a whole row, with its label and ids.
        taken = {key for role in ROLES if role != "unit" for key in keys_of(self.options, role)}
        frame = chunk.frame.drop(
            name for name in chunk.frame.columns if text.normalise(name) in taken
        )
        words = {"False": "False"}
        if positive := self.options.positive:
            words = {"True": positive[0], "False": f"not {positive[0]}"}
            frame = frame.with_columns(frame[logged["outcome"]].replace(words))
        columns = {role: logged[name] for role, name in _EXPORT_ROLES.items()}
        if (days := logged["follow_up_days"]) in frame:
            columns["days"] = days
        if self.options.follow_up and days in frame:
            if self.options.competing and (rival := logged["competing_days"]) in frame:
                named = pl.when(pl.col(rival).is_not_null()).then(pl.lit(self.options.competing[0]))
                frame = frame.with_columns(
                    pl.coalesce(rival, days).alias(days),
                    pl.coalesce(named, logged["outcome"]).alias(logged["outcome"]),
                )
            # With follow-up but no outcome, a visit is censored.
            censored = pl.when(pl.col(days).is_not_null()).then(pl.lit(words["False"]))
            frame = frame.with_columns(pl.coalesce(logged["outcome"], censored))
        chunk = self._statements.decoded(replace(chunk, frame=frame))
        self._note_columns(chunk)
        self.provenance.list_columns |= LISTS
        return chunk, Roles(columns | {"version": logged["version"]}, LISTS)

    def _check_columns(self, source: str, columns: Sequence[str]) -> None:
        keys, options = set(map(text.normalise, columns)), self.options
        named = [(role, getattr(options, role)) for role in ROLES]
        named += [("exclude", name) for name, _ in exclusions(options)]
        for role in LISTS:
            if keys.isdisjoint(keys_of(options, role)[-2:]):
                named += [(role, name) for name in getattr(options, role)]
        for option, name in named:
            if name and option not in self.options.inherited and text.normalise(name) not in keys:
                error = no_such(
                    "column", name, columns, where=f"{source}, --{option.replace('_', '-')}"
                )
                raise TableError(f"{error}{self._hint}")
