"""What is done to each partition of a history, here or on a Dask worker."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import History
from service.inference.history.events import BIRTH, has_happened, in_window
from service.inference.history.summariser import UNUSABLE, Events, Summariser
from training.data.history.concepts import Usage, count_usage, merged
from training.data.history.form import Problems, whole
from training.data.history.partitions import Partitions, bucket_of, near_windows
from training.data.history.predictions import AppliedStudy
from training.data.table import Table
from training.runtime.progress import Progress

JOBS_AT_ONCE = 32  # On a cluster, whose scheduler holds each job's events.
_LABEL = ("code", "text", "unit")


class Partition(NamedTuple):
    events: pl.DataFrame | bytes  # Parquet, to cross a network.
    listed: pl.DataFrame | None


@dataclass(frozen=True)
class Plan:
    study: AppliedStudy
    history: History
    aliases: Mapping[str, str]
    states_unknown: bool  # Whether codes that are no concept's are stated, to be reported.


@dataclass(frozen=True)
class Workload:
    """A history's partitions, each with its rows of --at if there is such a file."""

    partitions: Partitions
    at: Table | None
    scheduler: str | None
    progress: Progress

    def map(self, task: Callable[[Plan, int, Partition], Any], plan: Plan) -> Iterator[Any]:
        results = (task(plan, 0, job) for job in self._jobs())
        if self.scheduler:
            results = self._on_cluster(self.scheduler, task, plan)
        for count, result in enumerate(results, start=1):
            self.progress.tick(f"{task.__name__}: part {count} of {len(self.partitions.ranges)}")
            yield result

    def _jobs(self) -> Iterator[Partition]:
        rows = None
        if self.at:
            rows = self.at.records.with_row_index("row").select(
                "row",
                "excluded",
                subject=whole(pl.col("id")).fill_null(""),
                as_of=pl.col("date").dt.epoch("us"),
            )
        for buckets in self.partitions.ranges:
            is_own = bucket_of(pl.col("subject")).is_between(*buckets)
            own = None if rows is None else rows.filter(is_own)
            yield Partition(self.partitions.read(*buckets), own)

    def _on_cluster(self, address: str, task: Callable[..., Any], plan: Plan) -> Any:
        from training.runtime.cluster import on_cluster

        def packed(job: Partition) -> Partition:
            assert isinstance(job.events, pl.DataFrame)
            job.events.write_parquet(buffer := io.BytesIO())
            return job._replace(events=buffer.getvalue())

        jobs = map(packed, self._jobs())
        while some := list(islice(jobs, JOBS_AT_ONCE)):
            yield from on_cluster(address, task, plan, some, self.progress)


def survey(plan: Plan, _: int, partition: Partition) -> tuple[dict[str, Usage], int]:
    """How each code is used inside the windows, and how many patients there are."""
    events, found = _opened(plan, partition)
    as_of, parts = found["as_of"].fill_null(0).to_numpy(), []
    for records, own in _windows(plan, events, found):
        times, now = own["time"].to_numpy(), as_of[records]
        counts = in_window(times, now, plan.history.look_back_days)
        counts |= (own["code"] == BIRTH).to_numpy() & has_happened(times, now)
        parts.append(count_usage(own.with_columns(record=records).filter(counts), plan.aliases))
    return merged(parts), found.filter(pl.col("excluded").is_null())["subject"].n_unique()


def summarise(plan: Plan, _: int, partition: Partition) -> tuple[Table, Problems]:
    """Its records are the study's predictions."""
    events, found = _opened(plan, partition)
    summariser, problems = Summariser(plan.history, plan.aliases), Problems()
    schema = {"row": pl.Int64, "name": pl.String, "state": pl.String, "text": pl.String}
    as_of, parts = found["as_of"].fill_null(0).to_numpy(), [pl.DataFrame(schema=schema)]
    for records, own in _windows(plan, events, found):
        labels = own.select(_LABEL).unique()
        codes = labels["code"].unique()
        wanted = [
            code for code in codes
            if summariser.concept(code) or (plan.states_unknown and not code.startswith("aminet|"))
        ]  # fmt: skip
        labels = labels.filter(pl.col("code").is_in(wanted))
        own = own.with_columns(record=records).join(
            labels.with_row_index("label"), on=_LABEL, nulls_equal=True
        )
        owners, times, numbers, ids = (
            own[n].to_numpy() for n in ("record", "time", "number", "label")
        )
        summary = summariser.summarise(Events(owners, times, numbers, ids, labels.rows()), as_of)
        parts.append(pl.DataFrame(dict(zip(schema, summary[:4], strict=True)), schema))
        for outcome, why in UNUSABLE.items():
            unused = own.filter(summary.outcomes == outcome).unique(["source", "line", "code"])
            for (code,), each in unused.sort("code", "source", "line").group_by(
                "code", maintain_order=True
            ):
                concept = summariser.concept(str(code))
                assert concept is not None
                place = f"{each['source'][0]}, line {each['line'][0]}"
                unit = f" ({concept.unit})" if concept.unit else ""
                problems.add(f"results for {concept.name!r}{unit} are {why}", place, len(each))
    return Table.of(found, pl.concat(parts)), problems


def _opened(plan: Plan, partition: Partition) -> tuple[pl.DataFrame, pl.DataFrame]:
    events, listed = partition
    events = pl.read_parquet(io.BytesIO(events)) if isinstance(events, bytes) else events
    return events, plan.study.predictions(events, listed).sort("subject", "as_of")


def _windows(
    plan: Plan, events: pl.DataFrame, found: pl.DataFrame
) -> Iterator[tuple[Array, pl.DataFrame]]:
    """Events, each with the number of a prediction that it may count for."""
    kept = np.flatnonzero(found["excluded"].is_null())
    if len(kept):
        for records, rows in near_windows(events, found[kept], plan.history.look_back_days):
            if len(rows):
                yield kept[records], events[rows]
