"""Reads a history as the table that it stands for: a record for each prediction."""

import io
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from service.inference.findings.vocabulary import FEWEST_PATIENTS, History, Vocabulary
from service.inference.history.events import end_of
from service.inference.history.summariser import Summariser, key_of
from service.parsing.errors import TableError, listed
from service.parsing.text import fold
from training.data.history import study, work
from training.data.history.concepts import chosen, learn_concepts, merged
from training.data.history.files import find_forms
from training.data.history.form import PERIOD_END, File, Form, Problems, header_of, whole
from training.data.history.partitions import Partitions, bucket_of
from training.data.io.cells import TIME
from training.data.io.files import Source
from training.data.io.reader import Reader
from training.data.options import TableOptions
from training.data.table import Table
from training.runtime.progress import Progress

JOBS_AT_ONCE = 32  # On a cluster, whose scheduler holds each job's events.
AT_COLUMNS = {"id": "subject_id", "date": "prediction_time", "label": "boolean_value"}
NEEDS_STUDY = (
    "a history needs its predictions. List them with --at FILE, or give [index] in the --config."
)


def is_study(options: TableOptions) -> bool:
    return bool(options.at or options.index or options.outcome or options.events) or (
        options.look_back_days is not None
    )


class HistoryReader(Reader):
    """Files that hold no history, such as an export, are read as tables of the model's findings."""

    def __init__(
        self,
        options: TableOptions,
        *,
        optional: Collection[str],
        model: Vocabulary | None,
        labelled: bool,
        learns: bool,
        progress: Progress,
    ) -> None:
        self._given, self._inherited, self._model = options, optional, model
        self._learns, self._progress = learns, progress
        self._finds_labels = labelled and bool(options.outcome) and not options.label
        self._labelled, self._has_events = labelled, False
        own: dict[str, Any] = {"label": options.label or AT_COLUMNS["label"]}
        if self._finds_labels:
            if not options.horizon_days:
                raise TableError("[outcome] needs horizon_days: the time within which it counts.")
            own = {"label": "the outcome", "follow_up": "the time to it"}
            own |= {"positive": [study.OUTCOME], "competing": [study.DIED]}
        optional = {*optional, "drop", "keep", "numeric", *own.keys() - {"label"}}
        super().__init__(
            options.model_copy(update=own),
            optional=optional | {"label"} if not labelled else optional,
            model=model,
        )
        self.history = earlier = model.history if model else None
        if model and not earlier and not learns:
            raise TableError("This model was trained on a table, so it cannot read a history.")
        if earlier and not learns and options.look_back_days not in (None, earlier.look_back_days):
            raise TableError("--look-back-days is the model's own, and cannot be changed.")

    @property
    def wide_columns(self) -> list[str] | None:
        return None if self._has_events else super().wide_columns

    def stream(self, paths: Sequence[Source]) -> Iterator[Table]:
        options, problems, files = (
            self._given,
            Problems(),
            [p for p in paths if isinstance(p, Path)],
        )
        with tempfile.TemporaryDirectory(prefix="aminet-") as scratch:
            forms, flat = find_forms(files, options, Path(scratch), problems, self._knows())
            if flat and not (self.history and (forms or not options.at)):
                raise TableError(
                    f"{flat[0]}: no history. It has no rows, or it is not FHIR or OMOP and lacks "
                    "MEDS's subject_id, time and code. Name its own columns in the config: "
                    f'[events."{flat[0].name}"].'
                )
            if (
                flat
                and self.history
                and options.look_back_days not in (None, self.history.look_back_days)
            ):
                raise TableError(f"{flat[0]} was summarised with another --look-back-days.")
            if forms:
                self._has_events = True
                self.sources |= {str(path): [] for path in files if path not in flat}
                table = self._read(forms, Path(scratch), problems)
                self.notes += problems.notes()
                yield table
        if flat:
            self.optional = {*self.optional, "subgroups", "folds_by"} if forms else self.optional
            yield from super().stream(flat)

    def _knows(self) -> Callable[[str], bool]:
        keys = set(map(key_of, self._given.aliases))
        model = Summariser(self.history, self._given.aliases) if self.history else None
        return lambda code: key_of(code) in keys or bool(model and model.concept(code))

    def _read(self, forms: Sequence[Form], scratch: Path, problems: Problems) -> Table:
        options = self._given
        if not (options.at or options.index):
            raise TableError(f"{', '.join(self.sources)}: {NEEDS_STUDY}")
        at = self._listed(options.at, problems) if options.at else None
        parts = (
            problems.without(part, pl.col("subject").is_null(), "events name no patient")
            for form in forms
            for part in form.events()
        )
        partitions = Partitions(scratch, parts, self._progress)
        if not len(partitions):
            raise TableError(f"{', '.join(self.sources)}: no event. {' '.join(problems.notes())}")
        history = self.history or History(look_back_days=None, concepts=[])
        if self._learns:
            history = history.model_copy(update={"look_back_days": options.look_back_days})
        plan = work.Plan(
            self._study(forms, partitions.codes), history, options.aliases, not self._learns
        )
        if self._learns:
            usages, patients = zip(*self._each(work.survey, plan, partitions, at), strict=True)
            concepts, self.rare = learn_concepts(
                merged(usages),
                sum(patients),
                options,
                history.concepts,
                lambda code: [each for form in forms for each in form.synonyms(code)],
            )
            self.left_out |= chosen(concepts, self.rare, options, self._inherited)
            concepts = [c for c in concepts if not self.left_out.keys() >= set(c.findings)]
            plan = replace(plan, history=history.model_copy(update={"concepts": concepts}))
        tables = []
        for table, found in self._each(work.summarise, plan, partitions, at):
            tables.append(table)
            problems.update(found)
        table = self._records(Table.concat(tables), at, problems)
        if self._learns:
            is_empty = np.bincount(table.rows, minlength=len(table)) == 0
            empty = set(table.patients[is_empty & table.records["excluded"].is_null().to_numpy()])
            self.history = plan.history.model_copy(
                update={"may_be_empty": len(empty) >= FEWEST_PATIENTS}
            )
        self.role_columns.setdefault("id", AT_COLUMNS["id"])
        self.summary.append(f"{len(partitions):,} events")
        return table.beside(at) if at else table

    def _listed(self, path: Path, problems: Problems) -> Table:
        """The rows of --at. Its other columns are read only for a report's subgroups."""
        options = self.options
        given = {role: getattr(self._given, role) for role in AT_COLUMNS}
        header = header_of(
            File(path, str(path)), options, [*AT_COLUMNS.values(), *filter(None, given.values())]
        )
        own: dict[str, Any] = {
            role: name
            if name and (role not in self._inherited or fold(name) in header)
            else AT_COLUMNS[role]
            for role, name in given.items()
        }
        if self._finds_labels or not self._labelled:
            own |= {"label": None, "follow_up": None}
        own |= {"keep": ["\0"], "drop": [], "numeric": [], "long": None, "join": False}
        optional = {"keep", "encounter", "exclude", "subgroups"}.intersection(
            {"keep", "subgroups", *self._inherited}
        )
        reader = Reader(options.model_copy(update=own), optional=optional)
        table = reader.read([path])
        self.role_columns, self.notes = reader.role_columns, self.notes + reader.notes
        if self._learns:
            self.left_out |= {
                name: why
                if why.startswith("the ")
                else "beside the predictions, not in the history"
                for name, why in reader.left_out.items()
            }
        needed = {"id": "no patient id", "date": "no prediction time"}
        lacking = (pl.when(pl.col(c).is_null()).then(pl.lit(why)) for c, why in needed.items())
        records = table.records.with_columns(excluded=pl.coalesce("excluded", *lacking))
        return replace(table, records=records)

    def _study(self, forms: Sequence[Form], codes: Collection[str]) -> study.Study:
        options = self._given
        index, outcome = options.index, options.outcome if self._finds_labels else None

        def spelled(what: str, wanted: Sequence[str]) -> list[str]:
            present = {key_of(code) for code in codes}
            keys = {w: {key_of(c) for f in forms for c in f.covered([w])} & present for w in wanted}
            unmatched = [code for code, own in keys.items() if not own]
            if len(unmatched) == len(wanted):
                raise TableError(
                    f"[{what}]: no event has the code {listed(wanted)}. Write each as system|code, "
                    "or as the event table has it."
                )
            if unmatched:
                self.notes.append(f"No event has the {what} code {listed(unmatched)}.")
            matched = set().union(*keys.values())
            return [code for code in codes if key_of(code) in matched]

        return study.Study(
            index=spelled("index", index.codes) if index and not options.at else None,
            every=bool(index and index.every),
            outcome=spelled("outcome", outcome.codes) if outcome else None,
            until=end_of(outcome.until) if outcome and outcome.until else None,
            has_periods=PERIOD_END in codes,
        )

    def _each(
        self, task: Callable[..., Any], plan: work.Plan, partitions: Partitions, at: Table | None
    ) -> Iterator[Any]:
        rows, ranges = None, partitions.ranges
        if at:
            rows = at.records.with_row_index("row").select(
                "row",
                "excluded",
                subject=whole(pl.col("id")).fill_null(""),
                as_of=pl.col("date").dt.epoch("us"),
            )
        jobs = (
            work.Partition(
                partitions.read(*own),
                None
                if rows is None
                else rows.filter(bucket_of(pl.col("subject")).is_between(*own)),
            )
            for own in ranges
        )
        results = (task(plan, 0, job) for job in jobs)
        if self._given.scheduler:
            results = _on_cluster(self._given.scheduler, task, plan, jobs, self._progress)
        for count, result in enumerate(results, start=1):
            self._progress.tick(f"{task.__name__}: part {count} of {len(ranges)}")
            yield result

    def _records(self, table: Table, at: Table | None, problems: Problems) -> Table:
        """In the order of --at, or else by patient and time, with those left out last."""
        found, options = table.records.with_row_index("place"), self._given
        if at:
            found = found.sort("row")
            own = ["excluded", *["label", "follow_up"] * self._finds_labels]
            records = at.records.with_columns(found[own])
            for reason in (study.UNKNOWN, study.NOTHING_YET):
                if len(rows := records.filter(excluded=reason)):
                    place = f"{rows['source'][0]}, line {rows['line'][0]}"
                    problems.add(
                        f"rows of --at cannot be used ({reason})",
                        place,
                        len(rows),
                    )
        else:
            day = pl.col("as_of").cast(TIME).dt.date()
            outside = ~day.is_between(options.since or day, options.until or day)
            steps = {reason: step for step, reason in enumerate(study.STEPS, start=1)}
            found = found.with_columns(
                excluded=pl.coalesce(
                    "excluded", pl.when(outside).then(pl.lit("outside the period"))
                )
            ).sort(pl.col("excluded").replace_strict(steps, default=None), "subject", "as_of")
            if not self._labelled:
                found = found.filter(pl.col("excluded").ne_missing(study.NO_INDEX))
            none = pl.lit(None, pl.String)
            labels = {n: pl.col(n) if self._finds_labels else none for n in ("label", "follow_up")}
            records = found.select(
                "source", "line", id="subject", encounter=none, **labels, version=none,
                date=pl.col("as_of").cast(TIME), day=day, excluded="excluded",
            )  # fmt: skip
            if self._labelled and not self._finds_labels:
                raise TableError(
                    "[index] needs [outcome] to find the labels. Or list them in --at."
                )
        return table.arranged(found["place"].to_numpy(), records)


def _on_cluster(
    address: str,
    task: Callable[..., Any],
    plan: work.Plan,
    jobs: Iterator[work.Partition],
    progress: Progress,
) -> Any:
    from training.runtime.cluster import on_cluster

    def packed(job: work.Partition) -> work.Partition:
        assert isinstance(job.events, pl.DataFrame)
        job.events.write_parquet(buffer := io.BytesIO())
        return job._replace(events=buffer.getvalue())

    while some := list(islice(map(packed, jobs), JOBS_AT_ONCE)):
        yield from on_cluster(address, task, plan, some, progress)


def open_reader(
    options: TableOptions,
    *,
    optional: Collection[str] = (),
    model: Vocabulary | None = None,
    labelled: bool,
    learns: bool = False,
    progress: Progress | None = None,
) -> Reader:
    """For tables, or for a history. With `learns`, codes that the `model` lacks may be added."""
    if not (is_study(options) or (model and model.history)):
        return Reader(options, optional=optional, model=model)
    return HistoryReader(
        options,
        optional=optional,
        model=model,
        labelled=labelled,
        learns=learns,
        progress=progress or Progress(),
    )
