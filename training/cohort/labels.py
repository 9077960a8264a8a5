"""From a label column to events or classes. A missing label is never a negative.

Without `--positive`, a label of three or more values gives a model of several classes. Training
needs 10 patients with the event and 10 without, or 5 in each class.

A row is left out if nothing is recorded, or if its label is empty, `NA` or `unknown`. For a label
that is `Y` or empty, give `--codes 'DTHFL:=no'`. A patient who answered no to everything stays in.
A label that may mean "not known", such as 9 beside 1 and 2, or "Refused", stops the fit until
`--codes` says what it means.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from aminet import text
from aminet.arrays import Array
from aminet.errors import TableError, listed, no_such
from aminet.model.targets import BinaryTarget, MulticlassTarget, Target
from training.sources.cells import each

UNLABELLED = -1
MAX_CLASSES = 100
ENOUGH_EVENTS, ENOUGH_IN_CLASS = 100, 20


@dataclass(frozen=True)
class Labels(ABC):
    """The training side of a `Target`."""

    fewest: ClassVar[int]  # Patients in each class, to train at all.

    values: Array  # By record, the index of its class, or UNLABELLED.
    classes: list[str]  # Empty for an event, whose values are 0 and 1.

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    @property
    def counts(self) -> Array:
        return np.bincount(self.values, minlength=len(self.classes) or 2)

    @property
    def weights(self) -> Array:
        """By record, what its label counts for."""
        return np.ones(len(self.values))

    @property
    @abstractmethod
    def truth(self) -> Array:
        """(record, output), as `Target.truth`."""

    @property
    @abstractmethod
    def phrases(self) -> list[str]:
        """By class, the words that follow "patients"."""

    @abstractmethod
    def target(self, name: str, horizon_days: float | None) -> Target:
        """With these records' base rates."""

    @abstractmethod
    def describe(self, column: str | None) -> str:
        """A line for the analyst to check."""

    @abstractmethod
    def cautions(self, cases: int) -> list[str]:
        """Whether there are too few events to trust the figures."""


@dataclass(frozen=True)
class EventLabels(Labels):
    fewest = 10

    positive: list[str]  # As the table spells them.
    negative: list[str]

    @property
    def truth(self) -> Array:
        return np.asarray(self.values[:, None] == 1)

    @property
    def phrases(self) -> list[str]:
        return ["without the event", "with the event"]

    def target(self, name: str, horizon_days: float | None) -> Target:
        return BinaryTarget(name=name, base_rates=[self.values.mean()], horizon_days=horizon_days)

    def describe(self, column: str | None) -> str:
        return (
            f"{self.counts[1]:,} events ({self.values.mean():.1%}): {column} is "
            f"{listed(self.positive, 12)}, against {listed(self.negative, 12)}"
        )

    def cautions(self, cases: int) -> list[str]:
        without, events = self.counts[0], cases
        caution = (
            f"Too few events for firm figures: {events:,} with the event and {without:,} records "
            f"without. About {ENOUGH_EVENTS} of each is the usual least."
        )
        return [caution] if min(events, without) < ENOUGH_EVENTS else []


class ClassLabels(Labels):
    fewest = 5

    @property
    def truth(self) -> Array:
        return np.asarray(self.values[:, None] == np.arange(len(self.classes)))

    @property
    def phrases(self) -> list[str]:
        return [f"of class {name!r}" for name in self.classes]

    def target(self, name: str, horizon_days: float | None) -> Target:
        rates = self.truth.mean(axis=0).tolist()
        return MulticlassTarget(
            name=name, classes=self.classes, base_rates=rates, horizon_days=horizon_days
        )

    def describe(self, column: str | None) -> str:
        sizes = (f"{name} ({n:,})" for name, n in zip(self.classes, self.counts, strict=True))
        return f"{len(self.classes)} classes: {', '.join(sizes)}"

    def cautions(self, cases: int) -> list[str]:
        rare = [self.classes[index] for index in np.flatnonzero(self.counts < ENOUGH_IN_CLASS)]
        return [f"Too few events: under {ENOUGH_IN_CLASS} patients in {listed(rare)}."] * bool(rare)


Meaning = Callable[[str], bool | str]


def meanings(cells: Iterable[str | None]) -> Meaning:
    """In this column, equal for two spellings of one label: `Y` and `1.0`, or `3` and `3.0`."""
    # Beside S and V, the letters N and F are classes of their own, not two ways to say no.
    letters = {
        key for cell in cells if len(key := text.normalise(cell or "")) == 1 and key.isalpha()
    }
    are_classes = any(text.yes_no(letter) is None for letter in letters)

    def meaning(cell: str) -> bool | str:
        key = text.category_key(text.normalise(cell))
        answer = None if are_classes and key in letters else text.test_result(key)
        return key.removesuffix(".0") if answer is None else answer

    return meaning


def is_among(cells: pl.Series, values: Sequence[str]) -> pl.Series:
    meaning = meanings([*cells.unique(), *values])
    wanted = set(map(meaning, values))
    return each(cells, lambda cell: meaning(cell) in wanted, pl.Boolean)


def read_labels(
    cells: pl.Series,
    *,
    where: str,
    positive: Sequence[str],
    classes: Sequence[str],
    inherited: bool,
) -> Labels:
    """`classes` are those of a trained model; without them they are learned from the cells.

    Of `inherited` positive values, one is enough: a later cohort may lack the rare ones.
    """
    meaning = meanings([*cells.unique(), *positive, *classes])
    spellings = _spellings(cells, meaning, keep={*map(meaning, positive), *map(meaning, classes)})
    if not spellings:
        raise TableError(f"{where}: no row has a label.")
    if classes:
        index = {meaning(name): number for number, name in enumerate(classes)}
        if strangers := [name for key, name in spellings.items() if key not in index]:
            raise TableError(
                f"{where}: the model has no class {listed(strangers)}. Use --exclude for such rows."
            )
    elif positive or all(isinstance(key, bool) for key in spellings):
        events = set(map(meaning, positive)) or {True}
        unseen = [name for name in positive if meaning(name) not in spellings]
        if unseen and (not inherited or len(unseen) == len(positive)):
            raise no_such("value", unseen[0], spellings.values(), where=f"{where}, --positive")
        index = {key: int(key in events) for key in spellings}
    else:
        _check_classes(spellings, where)
        index = {key: number for number, key in enumerate(sorted(spellings, key=str))}
        classes = [spellings[key] for key in index]
    values = each(cells, lambda cell: index.get(meaning(cell), UNLABELLED), pl.Int64).to_numpy()
    if classes:
        return ClassLabels(values, list(classes))
    sides = ([name for key, name in spellings.items() if index[key] == side] for side in (1, 0))
    return EventLabels(values, [], *sides)


def _spellings(cells: pl.Series, meaning: Meaning, keep: set[bool | str]) -> dict[bool | str, str]:
    """Each label's commonest spelling, without the words that say it is not known."""
    found: dict[bool | str, str] = {}
    for cell, _ in Counter(cells.drop_nulls()).most_common():
        found.setdefault(meaning(cell), text.tidy(cell))
    unsure = text.MISSING_NUMBER | text.NOT_KNOWN
    rest = [key for key in found if key not in unsure]
    if not all(isinstance(key, bool) for key in rest) or len(rest) < 2:
        unsure -= {"none"}  # Beside "mild" and "severe", or "yes" alone, it is an answer.
    return {key: name for key, name in found.items() if key not in unsure or key in keep}


def _check_classes(spellings: dict[bool | str, str], where: str) -> None:
    names = listed(spellings.values())
    if len(spellings) == 1:
        raise TableError(
            f"{where}: every label is {names}. A model needs two classes or more. If an empty "
            "cell means no, name the event with --positive, and add --codes 'COLUMN:=no'."
        )
    if len(spellings) == 2:
        hint = " In R's survival data, it is 2." * (spellings.keys() == {True, "2"})
        raise TableError(f"{where}: the labels are {names}. Name the event with --positive.{hint}")
    if len(spellings) > MAX_CLASSES:
        raise TableError(
            f"{where}: {len(spellings):,} different labels ({names}). A model predicts an event, "
            f"named with --positive, or one of at most {MAX_CLASSES} classes, but nothing "
            "continuous."
        )
    others = [key for key in spellings if isinstance(key, str)]
    if len(others) == len(spellings) - 2 and any(text.number(key) is None for key in others):
        raise TableError(
            f"{where}: the labels mix yes and no with {listed(others)}. Name the event with "
            "--positive, or the words for 'not known' with --missing."
        )
