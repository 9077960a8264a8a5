"""What is done to each shard of a history, here or on a Dask worker."""

import io
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.codes import BIRTH, DEATH, matcher
from aminet.events import Events, Late
from aminet.findings.interpreter import OTHER_UNIT, UNUSABLE
from aminet.findings.plausibility import Span
from aminet.findings.summariser import Summariser, in_any_window
from aminet.findings.vocabulary import History, Vocabulary
from aminet.time import ALWAYS, DAY, NEVER, UNDATED, Times
from training.cohort.billing import count_stays, known_after_stays
from training.cohort.concepts import Usage, count_usage
from training.cohort.samples import AppliedStudy
from training.cohort.study import KNOWN
from training.cohort.table import Table
from training.options import CohortOptions
from training.runtime.progress import Progress
from training.sources.cells import each
from training.sources.shards import Shards, bucket_of
from training.sources.source import Problems, whole
from training.sources.unit_faults import Results, UnitFaults

# A column of predictions: the latest unusable event of each concept in the look-back.
LEFT_OUT = "left_out"
_LABEL = ("code", "text", "unit")
_TIME = pl.col("time")


def as_columns(events: pl.DataFrame) -> tuple[pl.DataFrame, Events]:
    """The events in the order of their columns. Only what is marked to last holds with no time."""
    labels = events.select(_LABEL).unique(maintain_order=True)
    events = events.join(labels.with_row_index("label"), on=_LABEL, nulls_equal=True)
    is_blank = (_TIME == ALWAYS) & ~pl.col("lasts").fill_null(False)
    span = {"start": pl.col("start"), "end": KNOWN}
    times = events.select(
        **{n: pl.when(is_blank).then(UNDATED).otherwise(c) for n, c in span.items()}
    )
    patients, numbers, ids = (column.to_numpy() for column in events["patient", "number", "label"])
    return events, Events(patients, _times(times), numbers, ids, labels.rows(), _late(events))


def _late(events: pl.DataFrame) -> Late | None:
    """A diagnosis that is known late keeps that place in the order, as it does in a request."""
    if not (events["known"].count() and "until" in events):
        return None
    is_fed = pl.col("until").is_not_null()
    is_result = pl.any_horizontal(pl.col("number", "text").is_not_null())
    columns = events.select(
        taken=pl.when(is_fed | is_result).then(_TIME).otherwise(KNOWN),
        aged_from=pl.when(is_fed).then(_TIME).otherwise(KNOWN),
        until=pl.col("until").fill_null(NEVER),
    )
    return Late(*(column.to_numpy() for column in columns))


def _times(spans: pl.DataFrame) -> Times:
    return Times(*(column.to_numpy() for column in spans))


def count_units(
    summariser: Summariser, events: pl.DataFrame, faults: UnitFaults, known: Collection[str]
) -> None:
    """`known` are the concepts that a trained model relies on. In training, a concept's unit is
    only its commonest."""
    concepts = summariser.history.concepts
    measured = [c for c in events["code"].unique() if (it := summariser.concept(c)) and it.unit]
    distinct = events.filter(pl.col("code").is_in(measured)).group_by("source", "number", *_LABEL)
    rows, columns = as_columns(
        distinct.len().with_columns(patient=0, start=0, time=0, known=0, lasts=False)
    )
    outcomes, values, _ = summariser.interpreter.values(columns)
    rows = rows.with_columns(
        name=each(rows["code"], lambda code: getattr(summariser.concept(code), "name", None)),
        outcome=outcomes,
        value=values,
        has_unit=pl.col("unit").is_not_null() | pl.col("number").is_null(),
    )
    places = {concept.name: index for index, concept in enumerate(concepts)}
    for (source, name), own in rows.group_by("source", "name"):
        read = own.filter(pl.col("outcome") >= 0)
        key = source, name, str(concepts[places[name]].unit)
        if name in known:
            faults.results[*key, "another unit"] += int(own.filter(outcome=OTHER_UNIT)["len"].sum())
        if limits := summariser.interpreter.limits(places[name]):
            arrays = (column.to_numpy() for column in read["value", "has_unit", "len"])
            faults.add(source, name, limits, Results(*arrays))
        else:
            faults.results[*key, None] += int(read["len"].sum())


def unusable(
    summariser: Summariser, events: pl.DataFrame, outcomes: Array, problems: Problems
) -> pl.DataFrame:
    """Those events, each with its concept's `name`. They are counted in `problems`."""
    unused = events.with_columns(outcome=outcomes).filter(np.isin(outcomes, list(UNUSABLE)))
    unused, names = unused.sort(-pl.col("outcome"), "code", "source", "line"), {}
    for (outcome, code), own in unused.group_by("outcome", "code", maintain_order=True):
        concept = summariser.concept(code)
        assert concept is not None
        names[code], unit = concept.name, f" ({concept.unit})" if concept.unit else ""
        what = f"results for {concept.name!r}{unit} are {UNUSABLE[outcome]}"
        problems.add(what, f"{own['source'][0]}, line {own['line'][0]}", len(own))
    return unused.with_columns(name=pl.col("code").replace(names))


def with_left_out(found: pl.DataFrame, unused: pl.DataFrame, days: float | None) -> pl.DataFrame:
    found, by = found.with_row_index("index"), ["patient", "name"]
    unused = unused.select(*by, KNOWN.alias("time"), "start", "number", "text", "unit").sort("time")
    pairs = found.select("index", "patient", "as_of").join(unused[by].unique(), "patient")
    latest = pairs.sort("as_of").join_asof(
        unused, left_on="as_of", right_on="time", by=by, coalesce=False, check_sortedness=False
    )
    start = ALWAYS if days is None else pl.col("as_of") - round(days * DAY)
    latest = latest.filter((_TIME == ALWAYS) | (start <= _TIME)).sort("name")
    lists = latest.group_by("index").agg(pl.struct(unused.columns[1:]).alias(LEFT_OUT))
    return found.join(lists, "index", "left", maintain_order="left").drop("index")


# The size of the even sample, to train and to evaluate, and how many events training may have.
TRAINED, EVALUATED, EVENTS = 40_000, 120_000, 10_000
IS_EVENT = pl.col("truth").fill_null(False)


class Sampling(NamedTuple):
    """Every nth prediction, of events and of others apart, so that the event rate is kept exactly.
    Training takes further events, which are marked as extra."""

    step: int
    event_step: int  # It divides `step`.

    @classmethod
    def of(cls, counts: Counter[bool], *, learns: bool) -> Self | None:
        """`counts` are of the predictions, by whether they have the event. None takes them all."""
        step = ceil(counts.total() / (TRAINED if learns else EVALUATED))
        event_step = min(max(ceil(counts[True] / EVENTS), 1), step) if learns else step
        return cls(ceil(step / event_step) * event_step, event_step) if step > 1 else None

    def mark(self, found: pl.DataFrame) -> pl.DataFrame:
        """Adds `is_sampled` and `is_extra`."""
        place = pl.int_range(pl.len()).over(IS_EVENT, pl.col("excluded").is_null()) + self.step // 2
        is_extra = IS_EVENT & (place % self.event_step == 0) & (place % self.step != 0)
        return found.with_columns(is_sampled=is_extra | (place % self.step == 0), is_extra=is_extra)


JOBS_AT_ONCE = 32  # On a cluster, whose scheduler holds each job's events.
PREDICTIONS_AT_ONCE = 8192
_IS_KEPT = pl.col("excluded").is_null()
_WORKING = (
    "patient",
    "batch",
    "is_wanted",
    "died",
    "death",
    "event",
    "earliest",
    "end_start",
    "end",
    "unsure",
)


class Shard(NamedTuple):
    events: pl.DataFrame | bytes  # Parquet, to cross a network.
    listed: pl.DataFrame | None

    @property
    def frame(self) -> pl.DataFrame:
        events = self.events
        return pl.read_parquet(io.BytesIO(events)) if isinstance(events, bytes) else events


class Survey(NamedTuple):
    usages: dict[str, Usage]  # How each code is used inside the windows.
    patients: int
    stays: Counter[bool]  # By whether its diagnoses look like billing codes.
    by_source: Counter[str]  # The patients who have events in each file.
    used: set[str]  # The files with an event that a study or a look-back holds.


@dataclass(frozen=True)
class Plan:
    study: AppliedStudy
    history: History
    aliases: Mapping[str, str]
    spans: Mapping[str, Span]  # A trained model's `result_spans`.
    dropped: Sequence[str]
    states_unknown: bool  # Whether what the model cannot use is stated, to be reported.
    sampling: Sampling | None = None
    interim: bool = False  # Whether to add the predictions that a run makes at each new result.

    @classmethod
    def of(
        cls,
        study: AppliedStudy,
        history: History,
        model: Vocabulary | None,
        options: CohortOptions,
        *,
        learns: bool = False,
    ) -> Self:
        # A source is read on its own clock, which need not be the one that training had.
        history = history.model_copy(update={"timezone": study.clock.name})
        dropped = [each for each in options.drop if each not in options.breakdowns]
        if model and not learns:  # What is of no use is not summarised, and raises no warning.
            is_shown, names = matcher(options.breakdowns), {f.name for f in model.findings}
            concepts = []
            for concept in history.concepts:
                if not any(map(is_shown, [concept.name, *concept.codes, *concept.findings])):
                    if concept.name in model.unused_concepts:
                        dropped.append(concept.name)
                    else:
                        concept = concept.only(names)
                concepts.append(concept)
            history = history.model_copy(update={"concepts": concepts})
        spans = model.result_spans if model else {}
        return cls(study, history, options.aliases, spans, [] if learns else dropped, not learns)

    def summariser(self) -> Summariser:
        return Summariser(self.history, self.aliases, self.spans)

    def read(self, summariser: Summariser, events: pl.DataFrame) -> pl.DataFrame:
        """The events that may be findings, or be reported."""
        is_dropped = matcher(self.dropped)

        def is_read(code: str) -> bool:
            if not (concept := summariser.concept(code)):
                return self.states_unknown and not code.startswith("aminet|")
            is_kept = not (is_dropped(code) or is_dropped(concept.name))
            return is_kept or summariser.starts_stay(code)

        return events.filter(pl.col("code").is_in(list(filter(is_read, events["code"].unique()))))


@dataclass(frozen=True)
class ShardJobs:
    """A history's shards, each with its rows of --at if there is such a file."""

    shards: Shards
    at: Table | None
    scheduler: str | None
    progress: Progress

    def map(self, task: Callable[[Plan, int, Shard], Any], plan: Plan) -> Iterator[Any]:
        results = (task(plan, 0, job) for job in self.shards_here())
        if self.scheduler:
            results = self._on_cluster(self.scheduler, task, plan)
        for count, result in enumerate(results, start=1):
            self.progress.tick(f"{task.__name__}: part {count} of {len(self.shards.ranges)}")
            yield result

    def shards_here(self) -> Iterator[Shard]:
        rows = None
        if self.at:
            rows = self.at.records.with_row_index("row").select(
                "row",
                "excluded",
                subject=whole(pl.col("id")).fill_null(""),
                as_of=pl.col("date").dt.epoch("us"),
                as_of_end="date_end",
            )
        for buckets in self.shards.ranges:
            is_own = bucket_of(pl.col("subject")).is_between(*buckets)
            own = None if rows is None else rows.filter(is_own)
            yield Shard(self.shards.read(*buckets), own)

    def _on_cluster(self, address: str, task: Callable[..., Any], plan: Plan) -> Any:
        from training.runtime.cluster import on_cluster

        def packed(job: Shard) -> Shard:
            assert isinstance(job.events, pl.DataFrame)
            job.events.write_parquet(buffer := io.BytesIO())
            return job._replace(events=buffer.getvalue())

        jobs = map(packed, self.shards_here())
        while some := list(islice(jobs, JOBS_AT_ONCE)):
            yield from on_cluster(address, partial(_in_full, task), plan, some, self.progress)


def _in_full(task: Callable[..., Any], *arguments: Any) -> Any:
    """A generator cannot cross a network."""
    result = task(*arguments)
    return list(result) if isinstance(result, Iterator) else result


def survey(plan: Plan, _: int, shard: Shard) -> Survey:
    events, found = _opened(plan, shard, Problems())
    found = found.filter(_IS_KEPT)
    owners, as_of = found["patient"].to_numpy(), _times(found["as_of", "as_of_end"])
    spans, clock = _times(events.select("start", KNOWN)), plan.study.clock
    counts = partial(in_any_window, events["patient"].to_numpy(), spans)
    is_inside = counts(owners, as_of, clock.look_back(as_of, plan.history.look_back_days))
    lasts = events.select(pl.col("lasts").fill_null(False) | (pl.col("code") == BIRTH)).to_series()
    if lasts.any():
        is_inside |= counts(owners, as_of, clock.look_back(as_of, None)) & lasts.to_numpy()
    usages = count_usage(events.filter(is_inside), plan.aliases, plan.history)
    stays = count_stays(events, plan.study, found)
    is_studied = pl.col("code").is_in([DEATH, *chain(*plan.study.codes.values())])
    used = set(events.filter(pl.lit(is_inside) | is_studied)["source"].unique())
    by_source = Counter(dict(events.group_by("source").agg(pl.n_unique("patient")).iter_rows()))
    return Survey(usages, len(np.unique(owners)), stays, by_source, used)


def count(plan: Plan, _: int, shard: Shard) -> Counter[bool]:
    """The predictions, by whether they have the event."""
    found = _opened(plan, shard, Problems())[1].filter(_IS_KEPT)
    return Counter(dict(found.select(IS_EVENT).to_series().value_counts().iter_rows()))


def summarise(plan: Plan, _: int, shard: Shard) -> Iterator[tuple[Table, Problems]]:
    """The study's predictions as records, a few patients to a table."""
    events, found = _opened(plan, shard, problems := Problems())
    judge_units(plan, events, problems)
    return in_batches(plan, events, found, problems)


def judge_units(plan: Plan, events: pl.DataFrame, problems: Problems) -> None:
    summariser = plan.summariser()
    count_units(summariser, plan.read(summariser, events), problems.units, plan.spans)


def in_batches(
    plan: Plan, events: pl.DataFrame, found: pl.DataFrame, problems: Problems
) -> Iterator[tuple[Table, Problems]]:
    """The predictions `found`, with their findings. Both frames are as `numbered` gives them.
    Each table comes with its own problems, and the first with `problems` too."""
    summariser, is_wanted = plan.summariser(), _IS_KEPT
    if plan.history.billing:
        events = known_after_stays(events, plan.study)
    events = plan.read(summariser, events).sort("patient")
    if plan.sampling:
        found, is_wanted = plan.sampling.mark(found), _IS_KEPT & pl.col("is_sampled")
    found = found.with_columns(
        is_wanted=is_wanted, batch=is_wanted.cum_sum() // PREDICTIONS_AT_ONCE
    )
    for some in found.with_columns(pl.min("batch").over("patient")).partition_by("batch"):
        first, last = some["patient"][0], some["patient"][-1]
        own = events.filter(pl.col("patient").is_between(first, last))
        yield _summarised(plan, summariser, own, some, problems), problems
        problems = Problems()


def _summarised(
    plan: Plan,
    summariser: Summariser,
    events: pl.DataFrame,
    found: pl.DataFrame,
    problems: Problems,
) -> Table:
    events, columns = as_columns(events)
    kept = found.with_row_index("place").filter("is_wanted")
    summary = summariser.summarise(
        columns, _times(kept["as_of", "as_of_end"]), kept["patient"].to_numpy()
    )
    unused = unusable(summariser, events, summary.outcomes, problems)
    if plan.states_unknown and len(unused):
        found = with_left_out(found, unused, plan.history.look_back_days)
    said = summary.findings
    rows, ids = kept["place"].to_numpy()[said.rows], said.statement_ids
    records = found.drop(_WORKING, strict=False)
    return Table(said.statements, rows.astype(np.int32), ids.astype(np.int32), records)


def _opened(plan: Plan, shard: Shard, problems: Problems) -> tuple[pl.DataFrame, pl.DataFrame]:
    events = shard.frame
    found = plan.study.predictions(events, shard.listed, problems)
    if plan.interim:
        results = replace(plan, states_unknown=False).read(plan.summariser(), events)
        found = plan.study.with_interim(events, results, found)
    return numbered(events, found)


def numbered(events: pl.DataFrame, found: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The predictions and their patients' events, each with a number for its `patient`."""
    patients = found.select("subject").unique(maintain_order=True).with_row_index("patient")
    patients = patients.cast({"patient": pl.Int64})
    return events.join(patients, on="subject"), found.join(
        patients, "subject", maintain_order="left"
    )
