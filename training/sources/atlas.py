"""The `cohort` table that OHDSI's ATLAS writes. Each entry is an event, and never a finding."""

from collections.abc import Iterator, Sequence

import polars as pl

from aminet.errors import TableError, listed
from aminet.study.definition import cohort_code
from aminet.text import normalise
from training.options import CohortOptions
from training.sources.cells import LINE, each
from training.sources.source import File, Problems, Source, header_of, rows_of, whole
from training.sources.times import TimeReader, as_dates

COHORT_COLUMNS = ("cohort_definition_id", "subject_id", "cohort_start_date")
_ID, _SUBJECT, _START = map(normalise, COHORT_COLUMNS)


def is_cohort_table(file: File, options: CohortOptions) -> bool:
    try:
        return {_ID, _SUBJECT, _START} <= set(header_of(file, options, COHORT_COLUMNS))
    except TableError:
        return False


def cohorts_in(file: File, options: CohortOptions) -> set[str]:
    chunks = rows_of(file, options, COHORT_COLUMNS)
    return {
        id for chunk in chunks for id in chunk.frame.select(whole(pl.col(_ID)).drop_nulls())[_ID]
    }


class Cohorts(Source):
    def __init__(
        self, files: Sequence[File], options: CohortOptions, problems: Problems, times: TimeReader
    ) -> None:
        if not files:
            raise TableError(
                "The study names a `cohort`, so give ATLAS's table too: as one more file, or in a "
                f"--schema. Its columns are {listed(COHORT_COLUMNS)}."
            )
        self.files, self._options, self._problems, self._times = files, options, problems, times

    def events(self) -> Iterator[pl.DataFrame]:
        wanted, found = list(map(str, self._options.cohorts)), set[str]()
        for file in self.files:
            for chunk in rows_of(file, self._options, COHORT_COLUMNS):
                rows = chunk.frame.with_columns(whole(pl.col(_ID, _SUBJECT)))
                found.update(rows[_ID].drop_nulls().unique())
                rows = rows.filter(pl.col(_ID).is_in(wanted))
                times = self._times.read(rows[_START], file.name, self._options.date_format)
                events = rows.select(
                    *times.select(**as_dates()),
                    subject=_SUBJECT,
                    code=each(rows[_ID], cohort_code),
                    source=pl.lit(file.name),
                    line=LINE,
                )
                what = "entries of a cohort have a missing or unreadable date"
                yield self._problems.without(events, pl.col("time").is_null(), what)
        index = self._options.index
        if index and index.cohort is not None and str(index.cohort) not in found:
            others = f" It has {listed(sorted(found))}." if found else ""
            raise TableError(f"{self.files[0].name} has no entry of cohort {index.cohort}.{others}")
