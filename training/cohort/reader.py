"""What tables and histories have in common: each is read into records, with their labels."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from aminet.errors import TableError
from aminet.findings.vocabulary import Answer, History, Vocabulary
from aminet.study.pace import Pace
from aminet.text import normalise
from training.cohort.follow_up import with_censoring, with_follow_up
from training.cohort.labels import Labels, meanings, read_labels
from training.cohort.not_known import check_unknown_labels
from training.cohort.table import Table
from training.options import CohortOptions
from training.sources.files import TableSource
from training.sources.times import TimeReader

# CDISC's CNSR is 0 for the event, and a positive number for each reason for censoring.
_SURE = re.compile(r".*cnsr.*|(is|was|right|os|[dpre]fs)?[ .]?censored( flag)?")
# Cohorts use these both ways round.
_UNSURE = re.compile(r"\bcens(or|ored|oring|orship|ure)?\b")


def is_censoring_flag(name: str) -> bool:
    return bool(_SURE.fullmatch(normalise(name)))


def check_censoring_flag(labels: Labels, options: CohortOptions, where: str) -> list[str]:
    """Stop where the label's 1 may wrongly be the event, unless the user has said which is."""
    name = options.label or ""
    is_sure = is_censoring_flag(name)
    if options.positive:
        is_reversed = is_sure and True in map(meanings(options.positive), options.positive)
        return [
            f"{name!r} is named as a censoring flag, but its 1 was given as the event. "
            "If 0 is the event, use --positive 0."
        ] * is_reversed
    if not labels.classes and (is_sure or _UNSURE.search(normalise(name))):
        means = "means censored, as in CDISC's CNSR" if is_sure else "may mean censored"
        raise TableError(
            f"{where}: by its name, 1 {means}. If so, name the event with --positive 0. If 1 is "
            "the event, say --positive 1."
        )
    return []


@dataclass
class Provenance:
    """What a reader met in its files, and what it passed over."""

    times: TimeReader
    sources: dict[str, list[str]] = field(default_factory=dict)  # Each file's columns.
    headers: set[str] = field(default_factory=set)  # Normalised. Other names came from some row.
    list_columns: dict[str, Answer] = field(default_factory=dict)
    role_columns: dict[str, str] = field(default_factory=dict)  # As the first file spells each.
    codes: dict[str, dict[str, str]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # Why each of these is no finding.
    notes: list[str] = field(default_factory=list)  # What was passed over or settled by a rule.
    # Of a history: how its events became findings, its rare codes, and how much it held.
    has_events: bool = False
    history: History | None = None
    pace: Callable[[Vocabulary], Pace] | None = None  # Of the findings that a model keeps.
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
    def __init__(self, options: CohortOptions, provenance: Provenance) -> None:
        self.options, self.provenance = options, provenance

    @abstractmethod
    def stream(self, paths: Sequence[TableSource]) -> Iterator[Table]:
        """The records, a part at a time."""

    def read(self, paths: Sequence[TableSource]) -> Table:
        return Table.concat(list(self.stream(paths)))

    def labels(self, table: Table, classes: Sequence[str]) -> Labels:
        """Of records that this reader gave. `classes` are a trained model's, if it has any."""
        options, where = self.options, self.provenance.place_of(self.options.label)
        labels = read_labels(
            table.records["label"],
            where=where,
            positive=options.positive,
            classes=classes,
            inherited="positive" in options.inherited,
        )
        self.provenance.notes += check_censoring_flag(labels, options, where)
        if not classes:
            check_unknown_labels(labels, options, where)
        if options.follow_up:
            return with_follow_up(labels, table, options, where, self.provenance.times)
        if censored := with_censoring(labels, table, options.horizon):
            return censored
        if options.competing:
            raise TableError(
                "--competing needs --follow-up: the column with the time to each event."
            )
        return labels
