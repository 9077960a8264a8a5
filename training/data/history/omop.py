"""The OMOP Common Data Model, 5.3 and 5.4."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePath

import polars as pl

from service.inference.history.events import (
    ALWAYS,
    BIRTH,
    DAY,
    DEATH,
    GENDER,
    SYSTEMS,
    canonical,
    mid_span,
)
from service.parsing.errors import TableError, no_such
from service.parsing.text import fold
from training.data.history.form import (
    CONTACT,
    PERIOD_END,
    PERIOD_START,
    File,
    Form,
    Problems,
    event_times,
    header_of,
    rows_of,
    whole,
)
from training.data.io.cells import each
from training.data.io.chunk import LINE
from training.data.options import CohortOptions

# By table: how its concept's column and its date's begin, and its kind of FHIR resource.
CLINICAL = {
    "condition_occurrence": ("condition", "condition_start", "Condition"),
    "drug_exposure": ("drug", "drug_exposure_start", "MedicationRequest"),
    "procedure_occurrence": ("procedure", "procedure", "Procedure"),
    "measurement": ("measurement", "measurement", "Observation"),
    "observation": ("observation", "observation", None),
    "device_exposure": ("device", "device_exposure_start", None),
    "visit_occurrence": ("visit", "visit_start", "Encounter"),
}
TABLES = (*CLINICAL, "person", "death", "observation_period", "concept", "concept_ancestor")
GENDERS = {"8507": f"{GENDER}|male", "8532": f"{GENDER}|female"}
_KEYS = ("person_id", "concept_id", "ancestor_concept_id")


def table_of(file: File, options: CohortOptions) -> str | None:
    """By the name of the file or, of a table in parts, of its folder."""
    path = PurePath(file.name.lower())
    for name in (*path.name.split("."), path.parent.name):
        if name in TABLES:
            header = header_of(file, options, _KEYS)
            return name if not header or set(map(fold, _KEYS)).intersection(header) else None
    return None


class Omop(Form):
    def __init__(
        self,
        files: Sequence[File],
        options: CohortOptions,
        problems: Problems,
        knows: Callable[[str], bool],
    ) -> None:
        self.files, self._options, self._problems, self._knows = files, options, problems, knows
        self._tables = {name: list[File]() for name in TABLES}
        for file in files:
            self._tables[table_of(file, options) or ""].append(file)
        self._synonyms: dict[str, set[str]] = {}
        self._where = str(PurePath(files[0].name).parent)
        self._need("person", "who the patients are")
        self._need("concept", "what the codes mean")
        if not any(self._tables[name] for name in CLINICAL):
            self._need(
                "condition_occurrence", "what happened, and no other clinical table is there"
            )
        if options.index or options.outcome:
            self._need("concept_ancestor", "which codes descend from the study's")
            self._need("observation_period", "how long each patient was followed")
        if missing := [
            name.upper() for name in (*list(CLINICAL)[:4], "death") if not self._tables[name]
        ]:
            problems.remarks.append(
                f"OMOP tables that are missing, and count as empty: {', '.join(missing)}."
            )

    def _need(self, table: str, says: str) -> None:
        if not self._tables[table]:
            raise TableError(f"{self._where}: OMOP's {table.upper()} is missing. It says {says}.")

    def covered(self, codes: Sequence[str]) -> list[str]:
        wanted = [canonical(code) for code in codes]
        ids = self._concepts.filter(pl.col("code").is_in(wanted))["id"].to_list()
        ids += [code.removeprefix("omop|") for code in wanted if code.startswith("omop|")]
        found = set(ids)
        for rows in self._rows("concept_ancestor", "ancestor_concept_id", "descendant_concept_id"):
            found.update(rows.filter(pl.nth(0).is_in(ids))["descendant_concept_id"])
        named = self._concepts.filter(pl.col("id").is_in(found))["code"]
        return [*wanted, *named, *(f"omop|{each}" for each in found)]

    def synonyms(self, code: str) -> list[str]:
        return sorted(self._synonyms.get(code, ()))

    def events(self) -> Iterator[pl.DataFrame]:
        persons = list(self._persons())
        known = pl.concat(
            [pl.Series(dtype=pl.String), *(each["subject"] for each in persons)]
        ).implode()
        yield from persons
        for events in self._dated():
            events = self._problems.without(
                events, ~pl.col("subject").is_in(known), "rows name someone who is not in PERSON"
            )
            yield self._problems.without(
                events, pl.col("time").is_null(), "rows have a missing or unreadable date"
            )

    def _dated(self) -> Iterator[pl.DataFrame]:
        marks = [
            ("death", "death", DEATH),
            ("observation_period", "observation_period_start", PERIOD_START),
            ("observation_period", "observation_period_end", PERIOD_END),
        ]
        for table, date, code in marks:
            for rows in self._rows(
                table, "person_id", f"{date}_date", optional=[f"{date}_datetime"]
            ):
                yield self._events(rows, date).with_columns(code=pl.lit(code))
        values = ["value_as_number", "value_as_concept_id", "value_as_string", "unit_concept_id"]
        for table, (concept, date, resource) in CLINICAL.items():
            needed = ("person_id", f"{concept}_concept_id", f"{date}_date")
            optional = [*values, "unit_source_value", f"{date}_datetime"]
            for rows in self._rows(table, *needed, optional=optional):
                own, answer, unit = (
                    self._looked_up(rows[name]) for name in (needed[1], values[1], values[3])
                )
                yield self._events(rows, date).with_columns(
                    code=self._chosen(own).fill_null(CONTACT),  # Concept 0 says only that much.
                    name=own["name"],
                    number=rows["value_as_number"].cast(pl.Float64, strict=False),
                    text=answer["code"].fill_null(rows["value_as_string"]),
                    answer=answer["name"],
                    unit=unit["plain"].fill_null(rows["unit_source_value"]),
                    resource=pl.lit(resource, pl.String),
                )

    def _persons(self) -> Iterator[pl.DataFrame]:
        parts = ["year_of_birth", "month_of_birth", "day_of_birth"]
        for rows in self._rows(
            "person", "person_id", "gender_concept_id", parts[0], optional=parts[1:]
        ):
            who = rows.select("source", "line", subject="person_id")
            padded = pl.concat_str(
                (pl.col(p).str.zfill(2) for p in parts), separator="-", ignore_nulls=True
            )
            births = event_times(each(rows.select(padded).to_series(), mid_span))
            yield who.with_columns(time=births, code=pl.lit(BIRTH)).drop_nulls("time")
            genders = rows["gender_concept_id"].replace_strict(GENDERS, default=CONTACT)
            yield who.with_columns(time=ALWAYS, code=genders)

    def _events(self, rows: pl.DataFrame, date: str) -> pl.DataFrame:
        """By OMOP's convention, midnight stands for a time that is not known."""
        exact, day = (
            event_times(rows[f"{date}_{ending}"], self._options.date_format)
            for ending in ("datetime", "date")
        )
        time = exact.fill_null(day)
        time += (time % DAY == 0).cast(pl.Int64) * (DAY - 1)
        return rows.select("source", "line", subject="person_id", time=time)

    def _looked_up(self, ids: pl.Series) -> pl.DataFrame:
        found = ids.replace("0", None).to_frame("id")
        found = found.join(self._concepts, on="id", how="left", maintain_order="left")
        return found.with_columns(pl.col("code").fill_null("omop|" + pl.col("id")))

    def _chosen(self, concepts: pl.DataFrame) -> pl.Series:
        """The code as FHIR has it, unless only its OMOP id is known."""
        others = {}
        for number, code in concepts["id", "code"].drop_nulls().unique().iter_rows():
            self._synonyms.setdefault(code, set()).add(f"omop|{number}")
            if not self._knows(code) and self._knows(f"omop|{number}"):
                others[code] = f"omop|{number}"
        return concepts["code"].replace(others)

    @cached_property
    def _concepts(self) -> pl.DataFrame:
        system = pl.col("vocabulary_id").replace_strict(SYSTEMS, default=None)
        columns = ("concept_id", "concept_name", "vocabulary_id", "concept_code")
        parts = [
            rows.select(
                id="concept_id",
                name="concept_name",
                plain=pl.when(pl.col("vocabulary_id") == "UCUM").then("concept_code"),
                code=pl.coalesce(
                    system + "|" + pl.col("concept_code"), "omop|" + pl.col("concept_id")
                ),
            )
            for rows in self._rows("concept", *columns)
        ]
        if not parts:
            raise TableError(
                f"{self._where}: OMOP's CONCEPT is empty. It says what the codes mean."
            )
        return pl.concat(parts).unique("id")

    def _rows(
        self, table: str, *needed: str, optional: Sequence[str] = ()
    ) -> Iterator[pl.DataFrame]:
        for file in self._tables[table]:
            for chunk in rows_of(file, self._options, needed) if file.path.stat().st_size else ():
                frame = chunk.frame
                for name in needed:
                    if fold(name) not in frame:
                        raise no_such("column", name, frame.drop(LINE).columns, where=file.name)
                cells = {
                    name: pl.col(fold(name)) if fold(name) in frame else pl.lit(None, pl.String)
                    for name in (*needed, *optional)
                }
                tidied = {
                    name: (each if name == "concept_code" else whole(each)).replace(
                        ["NULL", "NA", "\\N"], None
                    )
                    for name, each in cells.items()
                }
                yield frame.select(**tidied, source=pl.lit(file.name), line=LINE)
