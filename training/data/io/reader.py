"""Wide, list and long tables, all turned into records and statements."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from service.inference.findings.vocabulary import Vocabulary
from service.parsing import text
from service.parsing.errors import TableError, no_such
from training.data.io.chunk import LINE, Chunk
from training.data.io.decimals import DecimalMarks
from training.data.io.files import Source, read_chunks
from training.data.io.gather import gather
from training.data.io.json_lines import EXPORT_FIELDS, LOGGED
from training.data.io.records import exclusions, records_of
from training.data.io.roles import LISTS, ROLES, Roles, find_roles, keys_of
from training.data.io.statements import Statements
from training.data.options import CohortOptions
from training.data.reader import Provenance, Reader
from training.data.table import Table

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
        optional: Collection[str] = (),
        model: Vocabulary | None = None,
        met: Provenance | None = None,
    ) -> None:
        super().__init__(options, optional, met or Provenance())
        self._statements = Statements(options, self.met.left_out)
        model = model or Vocabulary(findings=[])
        known = [*(f.name for f in model.findings), *options.categorical, *options.numeric]
        self._aliases = model.aliases | options.aliases
        self._findings = set(map(text.fold, known))
        self._of_model = {
            text.fold(name) for name in (*model.aliases, *(f.name for f in model.findings))
        }
        self._lists = {text.fold(name): state for name, state in model.list_columns.items()}
        roles = {key for role in (*ROLES, *LISTS) for key in keys_of(options, role)}
        repeats = [name for name in (*model.unused, *options.drop) if name.endswith(")")]
        others = [*(f.name for f in model.findings), *model.aliases, *repeats]
        self._expected = roles.difference(keys_of(options, "unit")) | set(map(text.fold, others))
        self._hint = ""

    def stream(self, paths: Sequence[Source]) -> Iterator[Table]:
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
                yield gather(waiting, self.met.left_out, self.met.notes, self._aliases)
                waiting = []
        if waiting:
            self._check_columns(", ".join(self.met.sources), self.met.columns)
            yield gather(waiting, self.met.left_out, self.met.notes, self._aliases)
        known = sorted({*self.met.columns, *self._statements.names})
        met = set(map(text.fold, known))
        for option in _NAME_COLUMNS:
            keys = met | self._of_model if option == "drop" else met  # It may go on without one.
            names = getattr(self.options, option, None) or ()
            for name in [names] if isinstance(names, str) else names:
                if option not in self.optional and text.fold(name) not in keys:
                    where = f"{', '.join(self.met.sources)}, --{option.replace('_', '-')}"
                    raise no_such("column", name, known, where=where)

    def _file(self, path: Source) -> Iterator[tuple[Part, bool]]:
        """Each chunk, and whether its rows are only parts of records."""

        def whole_file() -> Iterator[pl.DataFrame]:
            return (self._statements.of(*each) for each in self._chunks(path))

        marks, last = DecimalMarks(self.options.decimal, whole_file), None
        for chunk, roles in self._chunks(path):
            last = chunk
            if not chunk.is_export:
                self.met.role_columns = roles.columns | self.met.role_columns
            records = records_of(chunk, roles.columns, self.options)
            statements = self._statements.of(chunk, roles, records["id"])
            statements = marks.resolve(statements, semicolons=chunk.semicolons)
            is_partial = "long" in roles.columns or (self.options.join and not chunk.is_export)
            if is_partial and "id" not in roles.columns:
                what = "--join" if self.options.join else "a table with a row per finding"
                raise TableError(f"{chunk.source}: {what} needs --id, in every file.")
            yield (records, statements), is_partial
        if last is None:
            raise TableError(f"{path}: the table has no rows.")
        if not (last.is_export or self.options.join):
            self._check_columns(last.source, self.met.sources[last.source])

    def _chunks(self, path: Source) -> Iterator[tuple[Chunk, Roles]]:
        """With their codes in words, and their gaps filled."""
        above: dict[str, str | None] = {}
        roles, fill_down = None, set(map(text.fold, self.options.fill_down))
        for chunk in read_chunks(path, self.options, self._expected):
            if chunk.is_export:
                yield self._export(chunk)
                continue
            frame, names = chunk.frame, self._note_columns(chunk)
            self.met.notes += [note for note in chunk.notes if note not in self.met.notes]
            for name in (name for name in names if text.fold(name) in fill_down):
                cells = frame[name].str.strip_chars().replace("", None).forward_fill()
                frame = frame.with_columns(cells.fill_null(above.get(name) or ""))
                above[name] = frame[name][-1]
            chunk = self._statements.decoded(replace(chunk, frame=frame))
            self.met.codes |= {name: dict(own) for name, own in chunk.codes.items()}
            if roles is None or not chunk.has_header:
                roles = find_roles(chunk.frame.drop(LINE), self.options, self._findings)
                known = {n: self._lists[k] for n in names if (k := text.fold(n)) in self._lists}
                roles = roles._replace(lists=known | roles.lists)
            self.met.list_columns |= roles.lists
            yield chunk, roles

    def _note_columns(self, chunk: Chunk) -> list[str]:
        names = [name for name in chunk.frame.columns if not name.startswith("\0")]
        self.met.sources[chunk.source] = list(
            dict.fromkeys([*self.met.sources.get(chunk.source, ()), *names])
        )
        if chunk.has_header:
            self.met.headers.update(map(text.fold, names))
            if not self.options.join:
                self._check_columns(chunk.source, names)
        return names

    def _export(self, chunk: Chunk) -> tuple[Chunk, Roles]:
        """The log's own fields take the roles, whatever the first cohort's columns were called."""
        logged = {name: LOGGED.format(name) for name in EXPORT_FIELDS}
        # A caller may have sent a whole row, with its label and ids.
        taken = {key for role in ROLES if role != "unit" for key in keys_of(self.options, role)}
        frame = chunk.frame.drop(name for name in chunk.frame.columns if text.fold(name) in taken)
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
        self.met.list_columns |= LISTS
        return chunk, Roles(columns | {"version": logged["version"]}, LISTS)

    def _check_columns(self, source: str, columns: Sequence[str]) -> None:
        keys, options = set(map(text.fold, columns)), self.options
        named = [(role, getattr(options, role)) for role in ROLES]
        named += [("exclude", name) for name, _ in exclusions(options)]
        for role in LISTS:
            if keys.isdisjoint(keys_of(options, role)[-2:]):
                named += [(role, name) for name in getattr(options, role)]
        for option, name in named:
            if name and option not in self.optional and text.fold(name) not in keys:
                error = no_such(
                    "column", name, columns, where=f"{source}, --{option.replace('_', '-')}"
                )
                raise TableError(f"{error}{self._hint}")
