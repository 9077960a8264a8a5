"""Samples with their findings: what a table and a history both become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.errors import RefusalError
from aminet.findings.bags import Findings
from aminet.findings.encoder import Encoded, Encoder
from aminet.findings.vocabulary import Statement, Vocabulary
from aminet.text import MISSING, normalise, written


@dataclass(frozen=True)
class Table(Findings):
    # source, line, id, encounter, label, follow_up, version, days, date, date_end, day, excluded.
    # `follow_up` is a cell as a user wrote it. `days` is follow-up that needs no parsing.
    records: pl.DataFrame
    # Where each statement was first made, if a record was gathered from several lines.
    places: Mapping[Statement, tuple[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, records: pl.DataFrame, statements: pl.DataFrame) -> Self:
        """From a frame with a row per statement: `row`, `name`, `state` and `text`."""
        key = ["name", "state", "text"]
        distinct = statements.select(key).unique(maintain_order=True)
        statement_ids = statements.join(
            distinct.with_row_index("statement_ids"), on=key, maintain_order="left"
        )
        statement_ids = statement_ids.select("row", "statement_ids").sort(
            "row", maintain_order=True
        )
        return cls(
            distinct.rows(),
            statement_ids["row"].to_numpy().astype(np.int32),
            statement_ids["statement_ids"].to_numpy().astype(np.int32),
            records,
        )

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        numbers: dict[Statement, int] = {}
        rows, statement_ids, start = [], [], 0
        for table in tables:
            renumber = [
                numbers.setdefault(statement, len(numbers)) for statement in table.statements
            ]
            statement_ids.append(np.array(renumber, np.int32)[table.statement_ids])
            rows.append(table.rows + start)
            start += len(table)
        records = pl.concat((table.records for table in tables), how="diagonal")
        places = {key: place for table in reversed(tables) for key, place in table.places.items()}
        return cls(
            list(numbers), np.concatenate(rows), np.concatenate(statement_ids), records, places
        )

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, wanted: Array) -> Self:
        """The records where `wanted` is true."""
        kept = wanted[self.rows]
        renumbered = (np.cumsum(wanted) - 1).astype(np.int32)
        rows, ids = renumbered[self.rows[kept]], self.statement_ids[kept]
        return replace(self, rows=rows, statement_ids=ids, records=self.records.filter(wanted))

    def arranged(self, order: Array, records: pl.DataFrame) -> Self:
        """The records at these indices, in that order, now described by `records`."""
        place = np.full(len(self), -1, np.int32)
        place[order] = np.arange(len(order))
        rows = place[self.rows]
        kept = np.argsort(rows, kind="stable")[(rows < 0).sum() :]
        return replace(
            self, records=records, rows=rows[kept], statement_ids=self.statement_ids[kept]
        )

    def beside(self, other: Self) -> Self:
        """With what another table says of the same records."""
        both = self.concat([self, other])
        both = replace(both, rows=both.rows % np.int32(len(self)))
        return both.arranged(np.arange(len(self)), self.records)

    def without_statements(self) -> Self:
        return type(self)([], self.rows[:0].copy(), self.statement_ids[:0].copy(), self.records)

    @cached_property
    def patients(self) -> Array:
        """By record, a number for its patient. Each record with no id has one of its own."""
        ranks = self.records["id"].str.to_lowercase().rank("dense").fill_null(0).to_numpy()
        own = np.where(ranks > 0, ranks, len(self) + 1 + np.arange(len(self)))
        return np.asarray(np.unique(own, return_inverse=True)[1])

    def patient_counts(self, subjects: Array) -> Array:
        """By subject, how many patients have it. `subjects` gives each statement's."""
        count = max(len(self), 1)
        pairs = subjects[self.statement_ids].astype(np.int64) * count + self.patients[self.rows]
        distinct = pl.Series(pairs).unique().to_numpy()
        return np.bincount(distinct // count, minlength=subjects.max(initial=0) + 1)

    def place(self, row: int) -> str:
        return f"{self.records['source'][row]}, line {self.records['line'][row]}"

    def place_of(self, statement: Statement) -> str:
        if statement in self.places:
            return "{}, line {}".format(*self.places[statement])
        spelt = [(name, state, written(value)) for name, state, value in self.statements]
        number = spelt.index((*statement[:2], written(statement[2])))
        return self.place(int(self.rows[np.argmax(self.statement_ids == number)]))

    def place_of_fault(self, row: int, encoder: Encoder) -> str:
        """The line of the record's first unreadable statement, or else the record's own."""
        for statement in self.statements_of(row) if self.places else ():
            try:
                encoder.read(statement)
            except RefusalError:
                return self.place_of(statement)
        return self.place(row)

    def cells_of(self, name: str, missing: Sequence[str]) -> Array:
        """By record, the normalised cell under this name, or "" where there is none."""
        key, blank = normalise(name), MISSING | set(map(normalise, missing))
        own = {n for n in {n for n, _, _ in self.statements} if normalise(n) == key}
        cells = [
            normalise(written(c) or state) if n in own else "" for n, state, c in self.statements
        ]
        stated = np.array(["" if cell in blank else cell for cell in cells], object)[
            self.statement_ids
        ]
        by_record = np.full(len(self), "", object)
        by_record[self.rows[stated != ""]] = stated[stated != ""]
        return by_record

    def encode(self, encoder: Encoder) -> Encoded:
        """The last is kept, as each step of a fit asks for it again."""
        key = encoder.vocabulary, encoder.most
        if not (self._encoded and self._encoded[0][0] is key[0] and self._encoded[0][1] == key[1]):
            self._encoded[:] = [(*key, encoder.bags(self, len(self)))]
        return self._encoded[0][2]

    @cached_property
    def _encoded(self) -> list[tuple[Vocabulary, int, Encoded]]:
        return []

    def merged(self, encoder: Encoder) -> Self:
        """With one statement where a record has a merged finding under several names."""
        is_merged = np.array(
            [encoder.subject(name) in encoder.merged for name, _, _ in self.statements], bool
        )
        (places,) = np.nonzero(is_merged[self.statement_ids])
        kept = np.ones(len(self.rows), bool)
        for own in np.split(places, np.flatnonzero(np.diff(self.rows[places])) + 1):
            if len(own) > 1:
                said = [self.statements[number] for number in self.statement_ids[own]]
                kept[own] = False
                kept[own[[said.index(each) for each in encoder.merged_once(said)]]] = True
        return replace(self, rows=self.rows[kept], statement_ids=self.statement_ids[kept])
