"""How well a file's columns match a model's findings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from aminet import text
from aminet.errors import TableError, listed
from aminet.findings.encoder import Encoded
from aminet.findings.vocabulary import Finding, Subjects, Vocabulary
from aminet.model.checks import NEARLY_EVERY
from aminet.text import normalise, similar
from training.cohort.kinds import FEW
from training.cohort.reader import Provenance
from training.cohort.table import Table
from training.options import CohortOptions
from training.sources.unit_faults import Results, UnitFaults

MOST_LISTED = 30
MOST_TRACKED = 10_000
MUCH = 0.2
NO_CHANCE = 10  # Where training leads one to expect so many, none at all is a fault of the file.
_GO_ON = "To go on without, name each in --drop."


def _is_needed(finding: Finding) -> bool:
    """Without its column, a symptom is "no" for everyone, and a usual value is a gap that the model
    never met."""
    return finding.kind == "symptom" or sum(finding.shares) >= NEARLY_EVERY


class Coverage:
    """Of the files that have been read so far. What `options` drop is not looked for."""

    def __init__(
        self, vocabulary: Vocabulary, provenance: Provenance, options: CohortOptions
    ) -> None:
        self._vocabulary, self._provenance, self._options = vocabulary, provenance, options
        self._subject = Subjects(vocabulary.aliases)
        self._findings = {normalise(finding.name): finding for finding in vocabulary.findings}
        self._records, self._units = 0, UnitFaults()
        self._unknown: Counter[str] = Counter()
        # These are by normalised name.
        self._new_categories: Counter[str] = Counter()
        self._cells: Counter[str] = Counter()
        self._out_of_range: Counter[str] = Counter()

    def add(self, table: Table, encoded: Encoded) -> None:
        counts, numbers = table.counts(), defaultdict[str, Counter[tuple[float, bool]]](Counter)
        self._records += len(table)
        for number in np.flatnonzero(counts).tolist():
            if (reading := encoded.readings[number]) is None:
                continue
            key, count, (name, _, cell) = reading.subject, counts[number], table.statements[number]
            if key in self._findings:
                self._cells[key] += count
            if reading.unknown == "unknown_name" and len(self._unknown) < MOST_TRACKED:
                self._unknown[name] += count
            elif reading.unknown == "unknown_category":
                self._new_categories[key] += count
            elif isinstance(value := reading.meaning, float):
                low, high = self._findings[key].span
                self._out_of_range[key] += 0 if low <= value <= high else count
                numbers[key][
                    value, isinstance(cell, str) and text.number(normalise(cell)) is None
                ] += count
        for key, own in numbers.items():
            if limits := self._findings[key].limits:
                results = Results.of((*result, count) for result, count in own.items())
                self._units.add(self._sources, self._findings[key].name, limits, results)

    @property
    def _sources(self) -> str:
        return ", ".join(self._provenance.sources)

    def _keys(self, names: Iterable[str]) -> set[str]:
        return set(map(self._subject, names))

    def _lacking(self, columns: Collection[str] | None) -> list[Finding]:
        """The findings that a wide table has no column for. Other shapes give None."""
        present = self._findings if columns is None else self._keys(columns)
        return [finding for key, finding in self._findings.items() if key not in present]

    @property
    def missing_columns(self) -> list[str]:
        return [finding.name for finding in self._lacking(self._provenance.wide_columns)]

    def check_columns(self) -> None:
        if self._provenance.wide_columns is None:
            return
        joined = {self._sources: self._provenance.wide_columns} if self._options.join else None
        for source, columns in (joined or self._provenance.sources).items():
            self._check_lacking(source, columns, self._findings)

    def _check_lacking(self, source: str, columns: list[str], wanted: Iterable[str]) -> None:
        wanted = set(wanted) - self._keys(self._options.drop)
        lacking = [
            f.name for f in self._lacking(columns) if _is_needed(f) and normalise(f.name) in wanted
        ]
        if not lacking:
            return
        others = [name for name in columns if self._keys([name]).isdisjoint(self._findings)]
        hints = (
            f" Is {like!r} {name!r}? Then rename it."
            for name in lacking[:3]
            for like in similar(name, others)[:1]
        )
        raise TableError(
            f"{source}: no column {listed(lacking, MOST_LISTED)}, which the model needs."
            f"{''.join(hints)} {_GO_ON}"
        )

    def check(self) -> None:
        """Once all is read: stop at a column that is missing, blank, or written another way."""
        self.check_columns()
        self.check_values()
        own = self._keys(self._vocabulary.beside_lists if self._provenance.headers else ())
        # Such a finding may have moved into the lists, so only now does it show to be missing.
        self._check_lacking(self._sources, self._provenance.columns, own - self._cells.keys())
        given = self._keys(self._provenance.columns) - self._keys(self._options.drop)
        if blank := [
            finding.name
            for key, finding in self._findings.items()
            if key in given
            and not self._cells[key]
            and _is_needed(finding)
            and sum(finding.shares) * self._records >= NO_CHANCE
        ]:
            raise TableError(f"{self._sources}: every cell of {listed(blank)} is blank. {_GO_ON}")

    def check_values(self) -> None:
        if self._provenance.has_events:  # A history's results are judged as they are read.
            return
        self._units.check()
        for key, count in self._new_categories.items():
            finding = self._findings[key]
            if len(finding.categories) <= FEW and count >= max(NO_CHANCE, self._cells[key] / 2):
                raise TableError(
                    f"{self._sources}: {count:,} cells of {finding.name!r} are none of the model's "
                    f"categories, {listed(finding.categories)}. Say what they mean with --codes. "
                    f"{_GO_ON}"
                )

    def warnings(self) -> list[str]:
        found = []
        if missing := self.missing_columns:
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
            commonest = self._new_categories.most_common(MOST_LISTED)
            cells = (f"{self._findings[key].name!r} ({n:,})" for key, n in commonest)
            found.append(f"Cells with unknown categories, not scored: {', '.join(cells)}.")
        return found + self.widespread()

    def widespread(self) -> list[str]:
        """The columns that much of the table has otherwise than training had."""
        faults = {
            "is outside the training range. Check its unit": self._out_of_range,
            "has unknown categories. Check their spelling": self._new_categories,
        }
        return [
            f"{share:.0%} of {self._findings[key].name!r} {fault}."
            for fault, counts in faults.items()
            for key, count in counts.items()
            if (share := count / self._cells[key]) > MUCH
        ]
