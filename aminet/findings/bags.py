"""Many patients' findings: as sparse columns, and as the padded bags that torch and ONNX read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import PADDING, State, Statement, Vocabulary

Item = TypeVar("Item")


@dataclass(frozen=True)
class Findings:
    """Row `rows[i]` has the statement `statement_ids[i]`, so that each is read only once."""

    statements: list[Statement]  # Each once, so for one row these are all that it has.
    rows: Array  # Sorted.
    statement_ids: Array

    def counts(self) -> Array:
        """How often each statement was made."""
        return np.bincount(self.statement_ids, minlength=len(self.statements))

    def statements_of(self, row: int) -> list[Statement]:
        start, stop = np.searchsorted(self.rows, np.array([row, row + 1], self.rows.dtype))
        return [self.statements[number] for number in self.statement_ids[start:stop].tolist()]

    def rows_with(self, by_statement: Mapping[int, Item]) -> Iterator[tuple[int, Item]]:
        """Each time that a row has one of these statements: the row, and what is given here."""
        is_wanted = np.zeros(len(self.statements), bool)
        is_wanted[list(by_statement)] = True
        chosen = is_wanted[self.statement_ids]
        items = map(by_statement.__getitem__, self.statement_ids[chosen].tolist())
        return zip(self.rows[chosen].tolist(), items, strict=True)


class Instance(NamedTuple):
    """A known finding. Its embedding lies `fraction` of the way from row `token` to the next."""

    token: int
    fraction: float
    name: str
    state: State
    value: str | float | None = None


@dataclass(frozen=True)
class Bags:
    """Axes are (bag, slot). Padding comes last in a bag."""

    tokens: Array
    fractions: Array

    @classmethod
    def of(cls, bags: Sequence[Sequence[Instance]]) -> Self:
        return cls.from_flat(
            np.array([len(bag) for bag in bags]),
            np.array([instance.token for bag in bags for instance in bag]),
            np.array([instance.fraction for bag in bags for instance in bag]),
        )

    @classmethod
    def from_flat(cls, sizes: Array, tokens: Array, fractions: Array) -> Self:
        """From every bag's instances, end to end."""
        filled = np.arange(sizes.max(initial=1)) < sizes[:, None]
        bags = cls(np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32))
        bags.tokens[filled] = tokens
        bags.fractions[filled] = fractions
        return bags

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Array | slice) -> Self:
        tokens = self.tokens[rows]
        width = np.count_nonzero(tokens, axis=1).max(initial=1)
        return type(self)(tokens[:, :width], self.fractions[rows, :width])

    @property
    def mask(self) -> Array:
        return np.asarray(self.tokens != PADDING)

    @property
    def sizes(self) -> Array:
        return np.asarray(np.count_nonzero(self.tokens, axis=1))

    def keep(self, wanted: Array) -> Self:
        """These bags with only the wanted slots."""
        kept = wanted & self.mask
        return self.from_flat(kept.sum(axis=1), self.tokens[kept], self.fractions[kept])

    def without_denials(self, vocabulary: Vocabulary) -> Self:
        """These bags with only what the patients have, unless denials are taken as recorded."""
        tokens = vocabulary.denial_tokens
        return self.keep(~np.isin(self.tokens, list(tokens))) if tokens else self

    def without(self, rows: Array, slots: Array) -> Self:
        """A copy of each of these rows, less the finding in its slot."""
        copies = self[rows]
        return copies.keep(np.arange(copies.tokens.shape[1]) != slots[:, None])


def by_size(sizes: Array, cells: int) -> Iterator[Array]:
    """Rows in groups of like size, each within a budget of slot pairs.

    Self-attention costs the square of the longest bag, for every bag beside it.
    """
    sizes = np.maximum(sizes, 8)
    order = np.argsort(-sizes, kind="stable")
    start = 0
    while start < len(order):
        stop = start + max(1, cells // int(sizes[order[start]]) ** 2)
        yield order[start:stop]
        start = stop
