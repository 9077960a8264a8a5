"""Reads a history into a record for each of a study's predictions.

A repeating study with over 40,000 predictions is trained on an even sample of about that many. More
predictions with the event are added, up to about 10,000 in all. `evaluate` samples above 120,000
predictions, and `score` never samples.

Calibration and the report's figures come from the even sample alone. The exceptions are its counts,
which are of the whole cohort, and its alerts, which use all of a patient's predictions.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl

from aminet.codes import key_of, matcher
from aminet.errors import TableError
from aminet.findings.summariser import Summariser
from aminet.findings.vocabulary import FEWEST_PATIENTS, History, Vocabulary
from aminet.study.pace import Pace
from training.address import Location
from training.cohort import history_findings, results
from training.cohort.billing import are_billed, stay_codes
from training.cohort.concepts import chosen, learn_concepts, merged, stay_clock, with_score
from training.cohort.history_findings import LEFT_OUT, Sampling
from training.cohort.labels import Labels
from training.cohort.listed import AT_COLUMNS, read_listed, with_splits
from training.cohort.reader import Provenance, Reader
from training.cohort.samples import AppliedStudy
from training.cohort.study import (
    AS_OF,
    DEAD,
    DIED,
    NOTHING_YET,
    OUTCOME,
    STEPS,
    TWO_BIRTHS,
    UNKNOWN,
)
from training.cohort.table import Table
from training.cohort.table_reader import TableReader
from training.options import CohortOptions
from training.runtime.progress import Progress
from training.sources.atlas import is_cohort_table
from training.sources.cells import TIME
from training.sources.files import TableSource
from training.sources.history import find_sources, scratch_folder, source_names
from training.sources.shards import Shards
from training.sources.source import File, Problems, Source
from training.sources.times import TimeReader, day_of

NEEDS_STUDY = (
    "a history needs its predictions. List them with --at FILE, or give [index] in the --config."
)
# What the labels that a study finds are called, also in an export of the log beside them.
FOUND_LABELS = {"label": "the outcome", "positive": [OUTCOME]}
FOUND_FOLLOW_UP = {"follow_up": "the time to it", "competing": [DIED]}


class HistoryReader(Reader):
    """Files that hold no history, such as an export of the log, go to a `TableReader`."""

    def __init__(
        self,
        options: CohortOptions,
        model: Vocabulary | None,
        progress: Progress,
        *,
        labelled: bool,
        learns: bool = False,
        samples: bool = False,
        share: float = 1,
        interim: bool = False,
    ) -> None:
        """With `learns`, codes that the `model` lacks may be added. With `samples`, only some of a
        repeating study's predictions may get findings. With neither, its records stream. Only
        about a `share` of its patients is read. `interim` is as for a `Plan`."""
        # With a `cohort`, --at is ATLAS's table, and the study still says when to predict.
        is_atlas = options.index and options.index.cohort is not None
        tables = [
            p
            for p in options.at
            if is_atlas and p.is_file() and is_cohort_table(File(p, str(p)), options)
        ]
        self._cohort_tables: list[Location] = list(tables)
        options = options.model_copy(update={"at": [p for p in options.at if p not in tables]})
        earlier = model.history if model else None
        options = options.beside(model) if model and earlier and not learns else options
        if model and not earlier and not learns:
            raise TableError("This model was trained on a table, so it cannot read a history.")
        if earlier and not learns and options.look_back not in (None, earlier.look_back_days):
            raise TableError("--look-back-days is the model's own, and cannot be changed.")
        self._finds_labels = labelled and bool(options.outcome) and not options.label
        self._in_stay = bool(options.outcome and options.outcome.during_stay)
        self._study = options.model_copy(
            update={
                "index": None if options.at else options.index,
                # Without labels to find, it may still say who is predicted for.
                "outcome": options.outcome if self._finds_labels or not options.at else None,
            }
        )
        if self._finds_labels and not (options.horizon or self._in_stay):
            raise TableError("[outcome] needs horizon_days: the time within which it counts.")
        self._samples, self._share, self._interim = samples, share, interim
        self._given, self._progress = options, progress
        self._labelled, self._learns = labelled, learns
        self._model = model
        named: dict[str, Any] = {"label": options.label or AT_COLUMNS["label"]}
        if self._finds_labels:
            named = FOUND_LABELS | ({} if self._in_stay else FOUND_FOLLOW_UP)
        optional = {*options.inherited, "drop", "keep", "numeric", *named.keys() - {"label"}}
        optional |= set() if labelled else {"label"}
        super().__init__(
            options.inheriting(optional, **named),
            Provenance(TimeReader(options.timezone), history=earlier),
        )
        self._tables = TableReader(self.options, model=model, provenance=self.provenance)

    def stream(self, paths: Sequence[TableSource]) -> Iterator[Table]:
        files = [path for path in paths if isinstance(path, Location)] + self._cohort_tables
        problems = Problems()
        with scratch_folder() as scratch:
            knows = known_codes(self._given.aliases, self.provenance.history)
            sources, flat = find_sources(
                files, self._given, scratch, problems, knows, self.provenance.times
            )
            if flat:
                self._check_summarised(flat[0], beside_events=bool(sources))
            if sources:
                self.provenance.has_events = True
                optional = {*self.options.inherited, "subgroups", "folds_by", "against"}
                self._tables.options = self.options.inheriting(optional)
                self.provenance.sources |= {str(path): [] for path in files if path not in flat}
                yield from self._read(sources, scratch, problems)
                problems.units.check()
                self.provenance.notes += problems.notes()
        if flat:
            yield from self._tables.stream(flat)

    def labels(self, table: Table, classes: Sequence[str]) -> Labels:
        if self._finds_labels and OUTCOME not in table.records["label"]:
            raise TableError(
                "[outcome]: no prediction has it within its horizon or its stay. Check its codes "
                "and their times."
            )
        return super().labels(table, classes)

    def _check_summarised(self, path: Location, *, beside_events: bool) -> None:
        """A file with no events must be a table of the model's own findings."""
        history, options = self.provenance.history, self._given
        if not history or (options.at and not beside_events):
            raise TableError(
                f"{path}: no history. It has no rows, or it is not FHIR or OMOP and lacks "
                "MEDS's subject_id, time and code. Name its own columns in the config: "
                f'[events."{PurePath(str(path)).name}"].'
            )
        if options.look_back not in (None, history.look_back_days):
            raise TableError(f"{path} was summarised with another --look-back-days.")

    def _read(
        self, sources: Sequence[Source], scratch: Path, problems: Problems
    ) -> Iterator[Table]:
        options, provenance, where = (
            self._given,
            self.provenance,
            ", ".join(self.provenance.sources),
        )
        if not (options.at or options.index):
            raise TableError(f"{where}: {NEEDS_STUDY}")
        splits = {patient: split for source in sources for patient, split in source.splits.items()}
        at = self._listed(splits) if options.at else None
        shards = Shards(
            scratch,
            events_of(sources, problems),
            provenance.times,
            options.lag_hours,
            self._progress,
            self._share,
        )
        if not len(shards):
            raise TableError(f"{where}: no event. {' '.join(problems.notes())}")
        jobs = history_findings.ShardJobs(shards, at, options.scheduler, self._progress)
        study = AppliedStudy.of(
            self._study,
            sources,
            shards,
            provenance.notes,
            needs_labels=self._finds_labels,
            learns=self._learns,
        )
        history = provenance.history or History(look_back_days=None, concepts=[])
        if not self._learns:
            history = with_score(history, getattr(options, "against", None))
        plan = history_findings.Plan.of(study, history, self._model, options, learns=self._learns)
        if self._learns:
            plan = self._with_concepts(plan, jobs, sources)
            provenance.pace = None if at else self._pace(plan, jobs, sources)
        plan = replace(plan, interim=self._interim)
        if self._samples and self._finds_labels and self._study.interval_days:
            counts = sum(jobs.map(history_findings.count, plan), Counter[bool]())
            plan = replace(plan, sampling=Sampling.of(counts, learns=self._learns))
        provenance.role_columns.setdefault("id", AT_COLUMNS["id"])
        provenance.counts.append(f"{len(shards):,} events")
        beside_splits = partial(with_splits, splits=splits, options=options, provenance=provenance)
        tables = self._summarised(jobs, plan, problems)
        if not (at or self._learns or self._samples):
            yield from (beside_splits(self._records(table, None, problems)) for table in tables)
            return
        table = Table.concat(list(tables))
        if self._finds_labels and not self._in_stay:
            study.check_record_ends(table.records)
        table = self._records(table, at, problems)
        if self._learns:
            is_empty = np.bincount(table.rows, minlength=len(table)) == 0
            is_empty &= table.records["excluded"].is_null().to_numpy()
            if plan.sampling:
                is_empty &= table.records["is_sampled"].to_numpy()
            may_be_empty = len(set(table.patients[is_empty])) >= FEWEST_PATIENTS
            provenance.history = plan.history.model_copy(update={"may_be_empty": may_be_empty})
        yield table.beside(at) if at else beside_splits(table)

    def _summarised(
        self, jobs: history_findings.ShardJobs, plan: history_findings.Plan, problems: Problems
    ) -> Iterator[Table]:
        for table, found in chain.from_iterable(jobs.map(history_findings.summarise, plan)):
            problems.update(found)
            yield table

    def _with_concepts(
        self,
        plan: history_findings.Plan,
        jobs: history_findings.ShardJobs,
        sources: Sequence[Source],
    ) -> history_findings.Plan:
        """With the concepts that these events call for, beside any that the plan has."""
        options, provenance = self._given, self.provenance
        history = plan.history.model_copy(
            update={"look_back_days": options.look_back, "recent_hours": options.recent_hours}
        )
        surveys = jobs.map(history_findings.survey, replace(plan, history=history))
        usages, patients, stays, by_source, used = zip(*surveys, strict=True)
        for source in sources:
            source.check_used(sum(by_source, Counter()), set().union(*used))
        billing = history.billing
        if are_billed(counts := sum(stays, Counter[bool]())):
            billing = stay_codes(plan.study, jobs.shards.codes)
            provenance.notes.append(
                f"In {counts[True]:,} of {counts.total():,} stays, every diagnosis is stamped at "
                "the stay's start or end, as billing codes are. So those count only after their "
                "stay. If they are known sooner, say when, with [lag_hours] or `recorded`."
            )

        def synonyms(code: str) -> list[str]:
            return [each for source in sources for each in source.synonyms(code)]

        concepts, provenance.rare = learn_concepts(
            merged(usages),
            sum(patients),
            options,
            history.concepts,
            synonyms,
        )
        if options.stay and not any(concept.is_clock for concept in concepts):
            codes = [*options.stay.start, *plan.study.codes["[stay] start"]]
            concepts.append(stay_clock(options, [*codes, *chain(*map(synonyms, codes))]))
        provenance.left_out |= chosen(concepts, provenance.rare, options)
        if options.predicts_in_stays and len(starts := plan.study.codes["[stay] start"]) == 1:
            # Every prediction has this one, and the time in the stay says when.
            provenance.left_out |= {
                part.name: "the time in the stay says it"
                for concept in concepts
                if concept.kind == "symptom" and set(starts) <= set(concept.codes)
                for part in concept.parts
                if part.summary != "count"
            }
        shown = matcher(options.breakdowns)  # A report needs these, even if they are no findings.
        concepts = [
            concept
            for concept in concepts
            if not provenance.left_out.keys() >= set(concept.findings)
            or any(map(shown, [concept.name, *concept.codes]))
        ]
        index = options.index
        at_moments = bool(index and (index.every_hours or index.after_hours))
        learned = {
            "concepts": concepts,
            "at_moments": at_moments,
            "billing": billing,
            "lag_hours": options.lag_hours,
        }
        return replace(plan, history=history.model_copy(update=learned))

    def _pace(
        self,
        plan: history_findings.Plan,
        jobs: history_findings.ShardJobs,
        sources: Sequence[Source],
    ) -> Callable[[Vocabulary], Pace]:
        findings = {name for concept in plan.history.concepts for name in concept.findings}
        concepts = results.dated_concepts(plan.history, findings - self.provenance.left_out.keys())
        names, shard = source_names(sources, self._given), next(jobs.shards_here())
        return partial(results.pace_of, plan, results.measure(concepts, names, plan, shard))

    def _listed(self, splits: Mapping[str, str]) -> Table:
        labelled = self._labelled and not self._finds_labels
        table, provenance = read_listed(
            self._given, splits, self.provenance.times, labelled=labelled
        )
        self.provenance.role_columns = provenance.role_columns
        self.provenance.notes += provenance.notes
        if self._learns:
            beside = "beside the predictions, not in the history"
            self.provenance.left_out |= {
                name: why if why.startswith("the ") else beside
                for name, why in provenance.left_out.items()
            }
        return table

    def _records(self, table: Table, at: Table | None, problems: Problems) -> Table:
        """In the order of --at, or else by patient and time, with those left out last."""
        found, options = table.records.with_row_index("place"), self._given
        if at:
            found = found.sort("row")
            own = ["excluded", *["label", "days"] * self._finds_labels]
            own += [LEFT_OUT] * (LEFT_OUT in found)
            records = at.records.with_columns(found[own])
            for reason in (UNKNOWN, NOTHING_YET, TWO_BIRTHS, DEAD):
                if len(rows := records.filter(excluded=reason)):
                    place = f"{rows['source'][0]}, line {rows['line'][0]}"
                    problems.add(
                        f"rows of --at cannot be used ({reason})",
                        place,
                        len(rows),
                    )
        else:
            day = day_of(AS_OF, self.provenance.times)
            outside = ~day.is_between(options.since or day, options.until or day)
            steps = {reason: step for step, reason in enumerate(STEPS, start=1)}
            found = found.with_columns(
                excluded=pl.coalesce(
                    "excluded", pl.when(outside).then(pl.lit("outside the period"))
                )
            ).sort(pl.col("excluded").replace_strict(steps, default=None), "subject", "as_of")
            if not self._labelled:
                self.provenance.rows_left_out.update(found["excluded"].drop_nulls())
                found = found.filter(pl.col("excluded").is_null())
            none = pl.lit(None, pl.String)
            if not self._finds_labels:
                found = found.with_columns(label=none, days=pl.lit(None, pl.Float64))
            marks = ("truth", "stay_end", "is_sampled", "is_extra", "is_interim", LEFT_OUT)
            more = [name for name in marks if name in found]
            records = found.select(
                "source", "line", *more, id="subject", encounter=none, label="label",
                follow_up=none, version=none, days="days",
                date=AS_OF.cast(TIME), date_end="as_of_end", day=day, excluded="excluded",
            )  # fmt: skip
            if self._labelled and not self._finds_labels:
                raise TableError(
                    "[index] needs [outcome] to find the labels. Or list them in --at."
                )
        return table.arranged(found["place"].to_numpy(), records)


def known_codes(aliases: Mapping[str, str], history: History | None) -> Callable[[str], bool]:
    """Whether a code is an alias, or one of a model's own."""
    keys = set(map(key_of, aliases))
    model = Summariser(history, aliases) if history else None
    return lambda code: key_of(code) in keys or bool(model and model.concept(code))


def events_of(sources: Sequence[Source], problems: Problems) -> Iterator[pl.DataFrame]:
    for source in sources:
        for part in source.events():
            yield problems.without(part, pl.col("subject").is_null(), "events name no patient")


def open_reader(
    options: CohortOptions,
    model: Vocabulary | None = None,
    progress: Progress | None = None,
    **purpose: Any,
) -> Reader:
    """For tables or, with a `HistoryReader`'s `purpose`, for a history."""
    if options.reads_history or (model and model.history):
        return HistoryReader(options, model, progress or Progress(), **purpose)
    return TableReader(options, model=model)
