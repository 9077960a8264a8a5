"""A labelled table, with all that was understood about it and all that was left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.errors import TableError, listed
from aminet.findings.bags import Bags
from aminet.findings.encoder import Encoded, Encoder
from aminet.findings.vocabulary import FEWEST_PATIENTS, Kind, Subjects, Vocabulary
from aminet.model.manifest import Scoring
from aminet.model.targets import FollowUpTarget
from aminet.text import normalise
from training.address import Location
from training.cohort import not_known
from training.cohort.coverage import Coverage
from training.cohort.duplicates import alike_by_chance, find_groups, repeats, same_bags
from training.cohort.follow_up import FollowUpLabels, check_horizon
from training.cohort.history_reader import NEEDS_STUDY, open_reader
from training.cohort.kinds import Column, Tally, check_units, infer_columns, merged_names, tally
from training.cohort.labels import UNLABELLED, Labels
from training.cohort.leakage import giveaways
from training.cohort.reader import Provenance, Reader
from training.cohort.rows import empty_columns, exclusions
from training.cohort.table import Table
from training.cohort.vocabulary import learn_vocabulary
from training.options import CohortOptions
from training.runtime.progress import Progress
from training.sources.files import TableSource


@dataclass
class Cohort:
    table: Table
    labels: Labels
    groups: Array
    options: CohortOptions
    columns: dict[str, Column]
    blank: Vocabulary
    provenance: Provenance
    columns_left_out: dict[str, str]
    rows_left_out: Counter[str] = field(default_factory=Counter)
    excluded_patients: Counter[str] = field(default_factory=Counter)  # By reason.
    notes: list[str] = field(default_factory=list)  # What the reader passed over or settled.
    read: list[str] = field(default_factory=list)  # How much a history held.
    rare: list[str] = field(default_factory=list)  # For the terminal alone: never stored.
    whole: "Cohort | None" = None  # Every prediction, with no findings, if these are a sample.
    paths: list[Location] = field(default_factory=list)  # To read it again.
    chosen: Vocabulary | None = None  # In place of all that these records could teach.

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, wanted: Array) -> Self:
        labels = self.labels[wanted]
        return replace(self, table=self.table[wanted], labels=labels, groups=self.groups[wanted])

    @property
    def sources(self) -> list[str]:
        return list(self.provenance.sources)

    @property
    def lasting_exclusions(self) -> list[str]:
        """Those rules of --exclude that a version may store, since they name no patient."""
        why = {normalise(name): reason for name, reason in self.columns_left_out.items()}

        def is_general(name: str, values: list[str]) -> bool:
            if (
                values == [""]
                or normalise(name) in self.columns
                or why.get(normalise(name)) == "the label"
            ):
                return True
            patients = self.excluded_patients[f"excluded by {name}"]
            is_personal = re.search(
                "the id|the encounter|identifiers", why.get(normalise(name), "")
            )
            return not is_personal and patients >= FEWEST_PATIENTS * len(values)

        rules = zip(self.options.exclude, exclusions(self.options), strict=True)
        return [rule for rule, parts in rules if is_general(*parts)]

    @property
    def is_extra(self) -> Array:
        """By record, whether it is an event that was oversampled, for the network to learn from."""
        extra = self.table.records.get_column("is_extra", default=None)
        return np.zeros(len(self), bool) if extra is None else extra.fill_null(False).to_numpy()

    @cached_property
    def representative(self) -> Self:
        """The records that calibration and every figure come from."""
        return self[~self.is_extra] if self.is_extra.any() else self

    @property
    def y(self) -> Array:
        return self.labels.values

    @property
    def patients(self) -> int:
        return int(self.table.patients.max(initial=-1)) + 1

    @cached_property
    def cases(self) -> int:
        """Events, each once. Several of a history's records may come before the same one."""
        whole = self.whole or self
        if not self.provenance.history:
            return int(whole.labels.counts[-1])
        minute = ((pl.col("date").dt.epoch("s") + pl.col("days") * 86_400) / 60).round()
        own = whole.table.records.with_columns(patient=whole.table.patients).filter(whole.y == 1)
        return own.select("patient", minute.fill_null(pl.int_range(pl.len()))).n_unique()

    @property
    def shares_events(self) -> bool:
        return not self.labels.classes and self.cases < (self.whole or self).labels.counts[-1]

    @property
    def period(self) -> tuple[date, date] | None:
        """The first and the last day of the records."""
        days = self.table.records["day"].drop_nulls().sort()
        return (days[0], days[-1]) if len(days) else None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Learned from these records alone."""
        if self.chosen:
            return self.chosen
        if self.representative is not self:
            return self.representative.vocabulary
        return learn_vocabulary(self.table, self.columns, self.options, self.blank)

    @cached_property
    def encoded(self) -> Encoded:
        return self.table.encode(Encoder(self.vocabulary))

    @property
    def bags(self) -> Bags:
        return self.encoded.bags

    def keeping(self, vocabulary: Vocabulary) -> Self:
        known = {*self.columns_left_out, *self.blank.unused}
        dropped = dict.fromkeys(set(vocabulary.unused) - known, "it adds too little")
        return replace(self, chosen=vocabulary, columns_left_out=self.columns_left_out | dropped)

    def kind_of(self, name: str) -> Kind | None:
        return column.kind if (column := self.columns.get(normalise(name))) else None

    def without(self, unwanted: Array, reason: str) -> Self:
        left_out = self.rows_left_out + Counter({reason: int(unwanted.sum())})
        return replace(self[~unwanted], rows_left_out=left_out) if unwanted.any() else self


def read_cohort(
    sources: Sequence[TableSource],
    options: CohortOptions,
    *,
    parent: Scoring | None = None,
    progress: Progress | None = None,
) -> Cohort:
    """A cohort to train on. A `parent` model fixes the kinds of the findings that it knows."""
    cohort, reader = read_labelled(sources, options, parent, learns=True, progress=progress)
    provenance, findings = reader.provenance, parent.vocabulary.findings if parent else []
    known = {normalise(f.name): Column(f.name, f.kind, f.unit) for f in findings}
    for concept in provenance.history.concepts if provenance.history else ():
        known |= {
            normalise(name): Column(name, kind, unit) for name, kind, unit, _ in concept.parts
        }
    unwanted = set(map(normalise, provenance.left_out))

    def tallied(table: Table) -> dict[str, Tally]:
        return {key: seen for key, seen in tally(table, options).items() if key not in unwanted}

    tallies, inherited = tallied(cohort.table), parent.vocabulary.codes if parent else {}
    gaps = {} if provenance.history else not_known.find_codes(tallies, options, inherited)
    if gaps:
        cohort = replace(cohort, table=not_known.blanked(cohort.table, gaps, options))
        tallies = tallied(cohort.table)
        known = not_known.coded_answers(tallies, gaps) | known
    # A header is no one patient's, but a name in a list or a long row may be.
    rare = [
        k for k, t in tallies.items() if t.holders < FEWEST_PATIENTS and k not in provenance.headers
    ]
    common = {key: tallies[key] for key in sorted(tallies.keys() - rare)}
    columns, no_findings = infer_columns(cohort.table, common, options, known)
    if not provenance.has_events:  # A history's results were judged as they were read.
        check_units(columns, tallies, ", ".join(cohort.sources))
    if parent and not options.absent and not any("absent" in f.states for f in findings):
        # Its callers need not list denials, so those who did must not look like other patients.
        columns = {key: column._replace(denials=False) for key, column in columns.items()}
    headed = [
        name
        for names in provenance.sources.values()
        for name in names
        if normalise(name) in provenance.headers
    ]
    filled = {*tallies, *map(normalise, provenance.list_columns)}
    empty = dict.fromkeys(empty_columns(headed, reader.options, filled), "empty")
    left_out = empty | provenance.left_out | no_findings
    codes = inherited | provenance.codes | options.codes
    codes |= {name: codes.get(name, {}) | own for name, own in gaps.items()}
    subjects = Subjects(options.aliases)
    said = (name for name, _, _ in cohort.table.statements)
    merged = merged_names(chain(said, parent.vocabulary.merged if parent else ()), options.aliases)
    own_columns = sorted(provenance.headers & columns.keys())
    blank = Vocabulary(
        findings=[],
        unused=sorted(left_out),
        list_columns=provenance.list_columns,
        beside_lists=[] if provenance.wide_columns else [columns[k].name for k in own_columns],
        list_separator=options.list_separator,
        missing_words=options.missing,
        codes={name: own for name, own in codes.items() if subjects(name) in columns},
        aliases=options.aliases,
        merged=merged,
        history=provenance.history,
    )
    names = [*(tallies[key].name for key in rare), *provenance.rare]
    cohort = replace(cohort, columns=columns, blank=blank, rare=names)
    if merged:
        cohort = replace(cohort, table=cohort.table.merged(Encoder(cohort.vocabulary)))
    if leaks := giveaways(cohort):
        left_out |= leaks
        columns = {key: column for key, column in columns.items() if column.name not in leaks}
        blank = blank.model_copy(update={"unused": sorted(left_out)})
        cohort = replace(cohort, columns=columns, blank=blank)
    vocabulary = cohort.vocabulary
    left_out = dict.fromkeys(vocabulary.unused, "the same for everyone, or too rare") | left_out
    if not vocabulary.findings:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(left_out.items())[:12])
        raise TableError(f"{', '.join(cohort.sources)}: no column is a finding. {reasons}.")
    cohort.columns_left_out = left_out
    if len(provenance.sources) > 1:  # Each of several files must say yes or no.
        symptoms = [finding for finding in vocabulary.findings if finding.kind == "symptom"]
        Coverage(
            vocabulary.model_copy(update={"findings": symptoms}), provenance, options
        ).check_columns()
    cohort = _grouped(cohort, cohort.encoded, vocabulary)
    check_classes(cohort)
    return cohort


def read_test_cohort(
    sources: Sequence[TableSource],
    options: CohortOptions,
    model: Scoring,
    *,
    progress: Progress | None = None,
) -> Cohort:
    """A cohort to test a trained model on, read as that model reads."""
    if (horizon := model.target.horizon_days) and options.horizon not in (None, horizon):
        raise TableError(f"--horizon-days: the model gives the risk within {horizon:,g} days.")
    cohort, _ = read_labelled(sources, options, model, progress=progress)
    if isinstance(model.target, FollowUpTarget) and not isinstance(cohort.labels, FollowUpLabels):
        raise TableError("The model was trained with follow-up. Name that column with --follow-up.")
    if cohort.labels.classes and not model.target.classes:
        raise TableError("The model predicts one event. Name its labels with --positive.")
    encoded = cohort.table.encode(Encoder(model.vocabulary))
    coverage = Coverage(model.vocabulary, cohort.provenance, cohort.options)
    coverage.add(cohort.table, encoded)
    coverage.check()
    if not cohort.provenance.has_events and (refused := encoded.implausible(cohort.table)):
        is_refused = np.isin(np.arange(len(cohort)), list(refused))
        cohort.notes.append(
            f"{len(refused):,} rows were left out, as /predict would refuse them. The first is "
            f"{cohort.table.place(min(refused))}: {refused[min(refused)]}"
        )
        cohort = cohort.without(is_refused, "an implausible value")
        encoded = cohort.table.encode(Encoder(model.vocabulary))
    return _grouped(cohort, encoded, model.vocabulary)


def read_labelled(
    sources: Sequence[TableSource],
    options: CohortOptions,
    model: Scoring | None = None,
    *,
    learns: bool = False,
    progress: Progress | None = None,
) -> tuple[Cohort, Reader]:
    """The rows that have a label, before anything is made of their other columns."""
    vocabulary = model.vocabulary if model else None
    classes = model.target.classes if model and not learns else []
    reader = open_reader(options, vocabulary, progress, labelled=True, learns=learns, samples=True)
    options = reader.options
    if not options.label:
        raise TableError(
            f"Name the column to predict with --label. If these are dated events, {NEEDS_STUDY}"
        )
    table = reader.read(sources)
    excluded = table.records["excluded"]
    who = pl.DataFrame({"why": excluded, "patient": table.patients}).drop_nulls().unique()
    table = table[excluded.is_null().to_numpy()]
    if not len(table):
        where = reader.provenance.place_of(options.label)
        reasons = "; ".join(f"{why}: {count:,}" for why, count in Counter(excluded).items())
        raise TableError(f"{where}: no row is left. Left out: {reasons}.")
    labels = reader.labels(table, classes)
    cohort = Cohort(
        table=table,
        labels=labels,
        groups=np.arange(len(table)),
        options=options,
        columns={},
        blank=Vocabulary(findings=[]),
        provenance=reader.provenance,
        columns_left_out=reader.provenance.left_out,
        rows_left_out=Counter(excluded.drop_nulls()),
        excluded_patients=Counter(who["why"]),
        notes=[*reader.provenance.notes, *_without_id(table, reader)],
        read=reader.provenance.counts,
        paths=[source for source in sources if isinstance(source, Location)],
    )
    _check_labelled_apart(table, labels.values != UNLABELLED)
    cohort = cohort.without(labels.values == UNLABELLED, "no label")
    if isinstance(timed := cohort.labels, FollowUpLabels):
        check_horizon(timed, reader.provenance.place_of(options.follow_up))
        cohort = cohort.without(timed.follow_up.had_event(0), "the event at the as-of time itself")
    if options.interval_days and not cohort.table.records["version"].has_nulls():
        cohort = _as_a_study(cohort)
    if "is_sampled" in cohort.table.records:
        whole = replace(cohort, table=cohort.table.without_statements())
        cohort = replace(
            cohort[cohort.table.records["is_sampled"].fill_null(True).to_numpy()], whole=whole
        )
    return cohort, reader


def _as_a_study(export: Cohort) -> Cohort:
    """With each record's `truth`: an export of the log alone holds a study's own predictions."""
    truth = pl.when(pl.Series(export.labels.weights > 0)).then(pl.Series(export.y == 1))
    records = export.table.records.with_columns(truth=truth)
    return replace(export, table=replace(export.table, records=records))


def _without_id(table: Table, reader: Reader) -> list[str]:
    blank = table.records["id"].is_null() & table.records["version"].is_null()
    if not (blank.any() and (column := reader.provenance.role_columns.get("id"))):
        return []
    return [
        f"{blank.sum():,} rows have no {column!r}, and each counts as a patient "
        f"of its own. The first is {table.place(blank.arg_true()[0])}. If an empty cell means 'as "
        "above', name its column with --fill-down."
    ]


def _check_labelled_apart(table: Table, labelled: Array) -> None:
    """Stop where the label is on one of a patient's rows, and columns are filled only on others."""
    patients = table.patients
    apart = ~labelled & np.isin(patients, patients[labelled])
    if 2 * len(np.unique(patients[apart])) <= len(np.unique(patients[labelled])):
        return
    names = np.array([name for name, _, _ in table.statements], object)
    there, here = (Counter(names[table[rows].statement_ids]) for rows in (apart, labelled))
    if lost := [name for name, count in there.items() if here[name] < count / 10]:
        raise TableError(
            f"{table.place(int(apart.argmax()))}: this row has no label, and its patient's "
            f"labelled row lacks {listed(lost)}. Add --join to make one record of a patient's "
            "rows, and --drop what was recorded after the time of prediction."
        )


def _grouped(cohort: Cohort, encoded: Encoded, vocabulary: Vocabulary) -> Cohort:
    table = cohort.table
    for row, refusal in encoded.refusals.items():
        if refusal.code != "no_known_findings":
            is_repeat = cohort.options.long and refusal.code == "conflicting_findings"
            hint = " With --date COLUMN, the latest is used." if is_repeat else ""
            raise TableError(f"{table.place_of_fault(row, Encoder(vocabulary))}: {refusal}{hint}")
    # An empty bag is a patient with none of the findings, unless the row is blank.
    is_recorded = np.array([reading is not None for reading in encoded.readings], bool)
    blank = np.bincount(table.rows[is_recorded[table.statement_ids]], minlength=len(table)) == 0
    blank &= bool(cohort.provenance.wide_columns)
    cohort, bags = cohort.without(blank, "nothing recorded"), encoded.bags[~blank]
    if not bags.tokens.any():
        raise TableError(f"{', '.join(cohort.sources)}: no row has a finding that the model knows.")
    ids, alike = cohort.table.records["id"], _alike(cohort, bags)
    by_chance = ids.has_nulls() and alike_by_chance(bags, vocabulary)
    if cohort.options.drop_duplicates:
        copies = _copies(cohort, alike, by_chance=by_chance)
        cohort, bags, alike = cohort.without(copies, "duplicate"), bags[~copies], alike[~copies]
    own = len(alike) + alike.max() + np.arange(len(alike))
    alike = np.where(by_chance | (bags.sizes == 0), own, alike)
    cohort.groups = find_groups(alike, cohort.table.records["id"])
    return cohort


def _alike(cohort: Cohort, bags: Bags) -> Array:
    """A number for each row, shared by those that no finding or identifier tells apart."""
    unnamed = [name for name, why in cohort.columns_left_out.items() if why == "identifiers"]
    keys = [np.unique(cohort.table.cells_of(n, ()), return_inverse=True)[1] for n in unnamed]
    return np.asarray(np.unique([same_bags(bags), *keys], axis=1, return_inverse=True)[1])


def _copies(cohort: Cohort, alike: Array, *, by_chance: bool) -> Array:
    """Rows that repeat another's findings and label, and all that says who and when."""
    records = cohort.table.records
    who = [records["id"].str.to_lowercase(), *records["encounter", "date", "follow_up"]]
    keys = [column.rank("dense").fill_null(0).to_numpy() for column in who]
    is_told_apart = "identifiers" in cohort.columns_left_out.values() or any(map(np.any, keys))
    if by_chance and not is_told_apart:
        raise TableError(
            f"{', '.join(cohort.sources)}, --drop-duplicates: with so few findings, different "
            "patients are often alike by chance. Name the patient with --id, or keep every row."
        )
    return repeats(alike, cohort.y, *keys)


def check_classes(cohort: Cohort, *, to_train: bool = True) -> None:
    """Every class must be in enough groups to be both learned and held out."""
    where = f"{', '.join(cohort.sources)}, column {cohort.options.label!r}"
    classes = cohort.labels.classes
    if not classes and 0 in cohort.labels.counts:
        other = "yes" if cohort.labels.counts[0] else "no"
        hint = f" If an empty cell means {other}, add --codes '{cohort.options.label}:={other}'."
        raise TableError(
            f"{where}: only one class: {'no' if cohort.labels.counts[0] else 'every'} patient has "
            "the event. A model needs patients with it and without it."
            + hint
            * ("no label" in cohort.rows_left_out)
        )
    if not to_train:
        return
    fewest = cohort.labels.fewest
    for index, name in enumerate(cohort.labels.phrases):
        if (distinct := len(np.unique(cohort.groups[cohort.y == index]))) < fewest:
            fix = " Leave the class out with --exclude." if classes else ""
            raise TableError(
                f"{where}: too few events. There are {distinct} distinct patients {name}, and "
                f"at least {fewest} are needed.{fix}"
            )
