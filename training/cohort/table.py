"""Records and what was said about each, held so that every distinct statement is read once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.errors import RefusalError
from aminet.findings.bags import Bags
from aminet.findings.encoder import MAX_BAG, Encoder, Reading, implausible_value
from aminet.findings.vocabulary import Statement
from aminet.text import MISSING, fold

Item = TypeVar("Item")


class Encoded(NamedTuple):
    bags: Bags
    refusals: dict[int, RefusalError]  # By row. Such a row's bag is empty.
    readings: list[Reading | None]  # By statement.
    in_bags: Array  # The statement behind each filled slot, bag after bag.

    def implausible(self, table: "Table") -> dict[int, RefusalError]:
        """By row of its table, the refusal that `/predict` would give for a number."""
        faults = {at: r.implausible for at, r in enumerate(self.readings) if r and r.implausible}
        return {row: implausible_value(*fault) for row, fault in table.rows_with(faults)}


@dataclass(frozen=True)
class Table:
    """Record `rows[i]` made statement `statement_ids[i]`; `rows` is sorted."""

    # source, line, id, encounter, label, follow_up, version, days, date, day, excluded.
    # `follow_up` is a cell as a user wrote it. `days` is follow-up that needs no parsing.
    records: pl.DataFrame
    statements: list[Statement]
    rows: Array
    statement_ids: Array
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
            records,
            distinct.rows(),
            statement_ids["row"].to_numpy().astype(np.int32),
            statement_ids["statement_ids"].to_numpy().astype(np.int32),
        )

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        numbers: dict[Statement, int] = {}
        rows, statement_ids, start = [], [], 0
        for table in tables:
            renumber = [numbers.setdefault(each, len(numbers)) for each in table.statements]
            statement_ids.append(np.array(renumber, np.int32)[table.statement_ids])
            rows.append(table.rows + start)
            start += len(table)
        records = pl.concat((table.records for table in tables), how="diagonal")
        places = {key: place for table in reversed(tables) for key, place in table.places.items()}
        return cls(
            records, list(numbers), np.concatenate(rows), np.concatenate(statement_ids), places
        )

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, wanted: Array) -> Self:
        """The records where `wanted` is true."""
        kept = wanted[self.rows]
        renumbered = (np.cumsum(wanted) - 1).astype(np.int32)
        return type(self)(
            self.records.filter(wanted),
            self.statements,
            renumbered[self.rows[kept]],
            self.statement_ids[kept],
            self.places,
        )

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
        return type(self)(self.records, [], self.rows[:0].copy(), self.statement_ids[:0].copy())

    def counts(self) -> Array:
        """How often each statement was made."""
        return np.bincount(self.statement_ids, minlength=len(self.statements))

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
        return self.place(
            int(self.rows[np.argmax(self.statement_ids == self.statements.index(statement))])
        )

    def place_of_fault(self, row: int, encoder: Encoder) -> str:
        """The line of the record's first unreadable statement, or else the record's own."""
        for statement in self.statements_of(row) if self.places else ():
            try:
                encoder.read(statement)
            except RefusalError:
                return self.place_of(statement)
        return self.place(row)

    def statements_of(self, row: int) -> list[Statement]:
        start, stop = np.searchsorted(self.rows, np.array([row, row + 1], self.rows.dtype))
        return [self.statements[number] for number in self.statement_ids[start:stop]]

    def rows_with(self, by_statement: Mapping[int, Item]) -> Iterator[tuple[int, Item]]:
        """Each time that a record made one of these statements: its row, and what is given here."""
        is_wanted = np.zeros(len(self.statements), bool)
        is_wanted[list(by_statement)] = True
        chosen = is_wanted[self.statement_ids]
        items = map(by_statement.__getitem__, self.statement_ids[chosen].tolist())
        return zip(self.rows[chosen].tolist(), items, strict=True)

    def cells_of(self, name: str, missing: Sequence[str]) -> Array:
        """By record, the folded cell under this name, or "" where there is none."""
        key, blank = fold(name), MISSING | set(map(fold, missing))
        cells = [fold(c or state) if fold(n) == key else "" for n, state, c in self.statements]
        stated = np.array(["" if cell in blank else cell for cell in cells], object)[
            self.statement_ids
        ]
        by_record = np.full(len(self), "", object)
        by_record[self.rows[stated != ""]] = stated[stated != ""]
        return by_record

    def encode(self, encoder: Encoder) -> Encoded:
        """`Encoder.bag` for every record at once."""
        readings, unreadable = self._read(encoder)
        # Numbered in the vocabulary's order, which is the order of a bag.
        subjects = {fold(f.name): i for i, f in enumerate(encoder.vocabulary.findings)}
        meanings: dict[object, int] = {}
        subject, meaning, token = np.zeros((3, len(readings)), np.int32)
        fraction = np.zeros(len(readings), np.float32)
        for number, reading in enumerate(readings):
            if reading is not None:
                subject[number] = subjects.setdefault(reading.subject, len(subjects))
                meaning[number] = meanings.setdefault(reading.meaning, len(meanings) + 1)
                if reading.instance is not None:
                    token[number], fraction[number] = reading.instance[:2]

        recorded = meaning[self.statement_ids] > 0
        if encoder.merged:
            recorded &= ~self._superfluous(readings, encoder)
        rows, statement_ids = self.rows[recorded], self.statement_ids[recorded]
        keys = rows.astype(np.int64) * (len(subjects) + 1) + subject[statement_ids]
        order = np.argsort(keys, kind="stable")
        keys, statement_ids = keys[order], statement_ids[order]
        repeated = np.diff(keys, prepend=-1) == 0
        known = ~repeated & (token[statement_ids] > 0)
        sizes = np.bincount(rows[known], minlength=len(self))

        if encoder.summariser and (crowded := known & (sizes[rows] > MAX_BAG)).any():
            (places,) = np.nonzero(crowded)
            places = places[np.lexsort((encoder.ranks[token[statement_ids[places]]], rows[places]))]
            place_in_bag = np.arange(len(places)) - np.searchsorted(rows[places], rows[places])
            known[places[place_in_bag >= MAX_BAG]] = False
            sizes = np.minimum(sizes, MAX_BAG)

        denial = np.array([bool(r and encoder.is_denial(r)) for r in readings], bool)
        refused = (sizes == 0) | (sizes > MAX_BAG)
        refused[rows[denial[statement_ids] & (sizes[rows] == 0)]] = False
        refused[rows[repeated & (np.diff(meaning[statement_ids], prepend=0) != 0)]] = True
        refused[self.rows[unreadable[self.statement_ids]]] = True
        refusals = {}
        for row in np.flatnonzero(refused).tolist():
            try:
                encoder.bag(self.statements_of(row))
            except RefusalError as refusal:
                refusals[row] = refusal.with_traceback(None)
        statement_ids = statement_ids[known & ~refused[rows]]
        bags = Bags.from_flat(
            np.where(refused, 0, sizes), token[statement_ids], fraction[statement_ids]
        )
        return Encoded(bags, refusals, readings, statement_ids)

    def merged(self, encoder: Encoder) -> Self:
        """With one statement where a record has a merged finding under several names."""
        kept = ~self._superfluous(self._read(encoder)[0], encoder)
        return replace(self, rows=self.rows[kept], statement_ids=self.statement_ids[kept])

    def _superfluous(self, readings: Sequence[Reading | None], encoder: Encoder) -> Array:
        """Of merged findings: repeats, and denials that another name's "present" outweighs."""
        numbers: dict[object, int] = {}
        keys = np.zeros((len(readings), 3), np.int64)  # 0 for all other findings.
        is_yes, is_no = np.zeros((2, len(readings)), bool)
        for at, reading in enumerate(readings):
            if reading and reading.subject in encoder.merged:
                parts = (reading.subject, fold(self.statements[at][0]), reading[:2])
                keys[at] = [numbers.setdefault(part, len(numbers) + 1) for part in parts]
                is_yes[at], is_no[at] = reading.meaning is True, reading.meaning is False
        (places,) = np.nonzero(keys[self.statement_ids, 0])
        made = self.statement_ids[places]
        subject, name, said = keys[made].T + self.rows[places].astype(np.int64) * (len(numbers) + 1)
        yes = is_yes[made]
        outweighed = is_no[made] & np.isin(subject, subject[yes]) & ~np.isin(name, name[yes])
        superfluous = np.zeros(len(self.rows), bool)
        superfluous[places] = True
        counted = places[~outweighed]
        superfluous[counted[np.unique(said[~outweighed], return_index=True)[1]]] = False
        return superfluous

    def _read(self, encoder: Encoder) -> tuple[list[Reading | None], Array]:
        readings: list[Reading | None] = [None] * len(self.statements)
        unreadable = np.zeros(len(readings), bool)
        for number in np.flatnonzero(self.counts()).tolist():
            try:
                readings[number] = encoder.read(self.statements[number])
            except RefusalError:
                unreadable[number] = True
        return readings, unreadable
