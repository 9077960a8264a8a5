"""What tables and histories have in common: each is read into records, with their labels."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from service.inference.findings.vocabulary import Answer, History
from service.parsing.errors import TableError
from training.data.censoring_flags import check_censoring_flag
from training.data.follow_up import with_censoring, with_follow_up
from training.data.io.files import Source
from training.data.labels import Labels, read_labels
from training.data.not_known import check_unknown_labels
from training.data.options import CohortOptions
from training.data.table import Table


@dataclass
class Provenance:
    """What a reader met in its files, and what it passed over."""

    sources: dict[str, list[str]] = field(default_factory=dict)  # Each file's columns.
    headers: set[str] = field(default_factory=set)  # Folded. Other names came from some row.
    list_columns: dict[str, Answer] = field(default_factory=dict)
    role_columns: dict[str, str] = field(default_factory=dict)  # As the first file spells each.
    codes: dict[str, dict[str, str]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # Why each of these is no finding.
    notes: list[str] = field(default_factory=list)  # What was passed over or settled by a rule.
    # Of a history: how its events became findings, its rare codes, and how much it held.
    has_events: bool = False
    history: History | None = None
    rare: list[str] = field(default_factory=list)
    counts: list[str] = field(default_factory=list)
    rows_left_out: Counter[str] = field(default_factory=Counter)  # Those that gave no record.

    @property
    def columns(self) -> list[str]:
        return [name for names in self.sources.values() for name in names]

    @property
    def wide_columns(self) -> list[str] | None:
        """Every column met so far, or None where findings have no columns of their own."""
        is_wide = not (self.has_events or self.list_columns or "long" in self.role_columns)
        return self.columns if is_wide else None

    def place_of(self, column: str | None) -> str:
        return f"{', '.join(self.sources)}, column {column!r}"


class Reader(ABC):
    """A file need not have a column that an `optional` option names: those options come from a
    version, and describe the files that it was trained on."""

    def __init__(self, options: CohortOptions, optional: Collection[str], met: Provenance) -> None:
        self.options, self.optional, self.met = options, optional, met

    @abstractmethod
    def stream(self, paths: Sequence[Source]) -> Iterator[Table]:
        """The records, a part at a time."""

    def read(self, paths: Sequence[Source]) -> Table:
        return Table.concat(list(self.stream(paths)))

    def labels(self, table: Table, classes: Sequence[str]) -> Labels:
        """Of records that this reader gave. `classes` are a trained model's, if it has any."""
        options, where = self.options, self.met.place_of(self.options.label)
        labels = read_labels(
            table.records["label"],
            where=where,
            positive=options.positive,
            classes=classes,
            inherited="positive" in self.optional,
        )
        self.met.notes += check_censoring_flag(labels, options, where)
        if not classes:
            check_unknown_labels(labels, options, where)
        if options.follow_up:
            return with_follow_up(labels, table, options, where, self.optional)
        if censored := with_censoring(labels, table, options.horizon):
            return censored
        if options.competing:
            raise TableError(
                "--competing needs --follow-up: the column with the time to each event."
            )
        return labels
