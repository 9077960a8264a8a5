"""How well a file's columns match a model's findings."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from service.inference.findings.vocabulary import Vocabulary
from service.parsing.errors import listed
from service.parsing.text import fold, similar
from training.data.table import Encoded, Table

MOST_LISTED = 30
MOST_TRACKED = 10_000
MUCH = 0.2


class Coverage:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._ranges = {f.name: (f.knots[0], f.knots[-1]) for f in vocabulary.findings if f.knots}
        self._unknown: Counter[str] = Counter()
        self._new_categories: Counter[str] = Counter()
        self._cells: Counter[str] = Counter()
        self._out_of_range: Counter[str] = Counter()

    def add(self, table: Table, encoded: Encoded) -> None:
        counts = table.counts()
        for number in np.flatnonzero(counts).tolist():
            reading, name = encoded.readings[number], table.statements[number][0]
            if reading is None:
                continue
            self._cells[name] += counts[number]
            if reading.unknown == "unknown_name" and len(self._unknown) < MOST_TRACKED:
                self._unknown[name] += counts[number]
            elif reading.unknown == "unknown_category":
                self._new_categories[name] += counts[number]
            elif reading.instance and isinstance(value := reading.instance.value, int | float):
                low, high = self._ranges[reading.instance.name]
                self._out_of_range[name] += 0 if low <= value <= high else counts[number]

    def missing_columns(self, columns: Collection[str] | None) -> list[str]:
        """The findings that a wide table has no column for. Other shapes give None."""
        if columns is None:
            return []
        aliases = {fold(alias): fold(name) for alias, name in self._vocabulary.aliases.items()}
        present = {aliases.get(key, key) for key in map(fold, columns)}
        return [f.name for f in self._vocabulary.findings if fold(f.name) not in present]

    def warnings(self, columns: Collection[str] | None) -> list[str]:
        found = []
        if missing := self.missing_columns(columns):
            found.append(
                f"Missing columns, scored as not recorded: {listed(missing, MOST_LISTED)}."
            )
        if self._unknown:
            known = [finding.name for finding in self._vocabulary.findings]
            names = [
                f"{name!r}" + "".join(f" (is it {like!r}?)" for like in similar(name, known)[:1])
                for name, _ in self._unknown.most_common(MOST_LISTED)
            ]
            more = f" and {len(self._unknown) - len(names):,} more" * (
                len(self._unknown) > len(names)
            )
            found.append(f"Unknown columns or findings, not scored: {', '.join(names)}{more}.")
        if self._new_categories:
            cells = (
                f"{name!r} ({n:,})" for name, n in self._new_categories.most_common(MOST_LISTED)
            )
            found.append(f"Cells with unknown categories, not scored: {', '.join(cells)}.")
        return found + self.widespread()

    def widespread(self) -> list[str]:
        """The columns that much of the table has otherwise than training had."""
        faults = {
            "is outside the training range. Check its unit": self._out_of_range,
            "has unknown categories. Check their spelling": self._new_categories,
        }
        return [
            f"{share:.0%} of {name!r} {fault}."
            for fault, counts in faults.items()
            for name, count in counts.items()
            if (share := count / self._cells[name]) > MUCH
        ]
