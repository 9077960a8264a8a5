"""The OMOP Common Data Model, 5.3 and 5.4.

`PERSON` and `CONCEPT` are required, and a study also needs `CONCEPT_ANCESTOR` and
`OBSERVATION_PERIOD`. Athena's vocabulary files are read as they come. Events come from
`CONDITION_OCCURRENCE`, `DRUG_EXPOSURE`, `PROCEDURE_OCCURRENCE`, `MEASUREMENT`, `OBSERVATION`,
`DEVICE_EXPOSURE` and `VISIT_OCCURRENCE`.

A study uses standard codes. A caller may also send a source code (`*_source_concept_id`), such as
ICD-10-CM or NDC, if at least 5 training patients had it or `[aliases]` names it. A code that was
mapped to two concepts gives both. Some rows are read in a special way:

- A value, status or qualifier such as Negative, Not detected or Ruled out: a denial.
- "History of event", a family history or an allergy: a finding for each value, such as "History of
  event: Stroke".
- Inpatient, outpatient, emergency, home and telehealth visits: an Encounter of class `IMP`, `AMB`,
  `EMER`, `HH` or `VR`.
- A visit of concept 262, through the emergency room: also an inpatient visit, `omop|9201`.
- A visit of type 32220, "Still patient": a stay with no end.
- A drug with a CVX code: an Immunization.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import polars as pl

from aminet.codes import BIRTH, DEATH, GENDER, SYSTEMS
from aminet.dates import mid_span
from aminet.fhir.codes import ASSERTIONS
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.language.answers import answer_in, is_unsure
from aminet.text import normalise
from training.options import CohortOptions
from training.sources.cells import each
from training.sources.omop_tables import CLINICAL, ENCOUNTER_CLASS, Concepts, Tables
from training.sources.source import (
    CONTACT,
    PERIOD_END,
    PERIOD_START,
    TIMELESS,
    File,
    Problems,
    Source,
)
from training.sources.times import TimeReader, as_dates

# History of event, of clinical finding and of procedure, and two of family history.
_HISTORIES = ["1340204", "4214956", "4215685", "4167217", "4210989"]
_THEIR_KIN = r"(?i)\bhistory\b|^allerg|^h/o\b|^fh\b"
_EVENT_DOMAINS = ["Condition", "Procedure", "Drug", "Device"]
_ASSERTIONS = [f"{system}|{code}" for system, code in ASSERTIONS]


def answers_in(cells: pl.Series) -> pl.Series:
    return each(cells, answer_in, pl.Boolean)


def stated(
    rows: pl.DataFrame, own: pl.DataFrame, value: pl.DataFrame, status: pl.DataFrame
) -> pl.DataFrame:
    """Each row's `id`, `code`, `name`, `number`, `text` and `answer`.

    Args:
        rows: Of a clinical table.
        own, value, status: Each row's concept, its value's, and its status's or qualifier's.
    """
    by_code, by_name = answers_in(value["code"]), answers_in(value["name"])
    # Only a standard code is known by itself to say yes or no. Any other says so by its name.
    coded = value["name"].zip_with(by_code.is_null() & by_name.is_not_null(), value["code"])
    as_sent = rows["value_source_value"]
    text = pl.select(
        pl.coalesce(
            pl.when(answers_in(status["name"]).not_()).then(status["name"]),
            coded,
            rows["value_as_string"],
            pl.when(answers_in(as_sent).is_not_null()).then(as_sent),
        )
    ).to_series()
    is_denied = answers_in(text).not_().fill_null(False)
    number = rows["value_as_number"].cast(pl.Float64, strict=False)
    plain = own.select(
        "id",
        "code",
        "name",
        number=number,
        # Beside a number, a value such as "High" only comments on it.
        text=pl.when(number.is_null() | is_denied).then(text),
        answer=pl.when(text == coded).then(value["name"]),
    )

    is_unanswered = each(
        value["name"], lambda name: bool(name) and is_unsure(normalise(name)), pl.Boolean
    )
    names_event = value["id"].is_not_null() & by_code.is_null() & by_name.is_null() & ~is_unanswered
    is_event = value["domain"].cast(pl.String).is_in(_EVENT_DOMAINS)
    is_kin = own["name"].str.contains(_THEIR_KIN) & is_event.fill_null(True)
    is_history = (names_event & (own["id"].is_in(_HISTORIES) | is_kin)).fill_null(False)
    is_history |= (own["id"].is_in(_HISTORIES) & text.is_null()).fill_null(False)
    # As in FHIR, "Symptom: cough" is the cough itself.
    is_assertion = (names_event & own["code"].is_in(_ASSERTIONS)).fill_null(False)
    both = own["id"] + "/" + value["id"].fill_null("0")
    which = value["name"].fill_null(value["code"]).fill_null("unspecified")
    words = own["name"].fill_null(own["code"]) + ": " + which
    is_plain = pl.lit(~(is_history | is_assertion))
    of_history = {"id": both, "code": "omop|" + both, "name": words}
    return plain.with_columns(
        *(
            pl.when(is_history).then(cells).when(is_assertion).then(value[n]).otherwise(n).alias(n)
            for n, cells in of_history.items()
        ),
        number=pl.when(is_plain).then("number"),
        text=pl.when(is_plain | is_denied).then("text"),
        answer=pl.when(is_plain).then("answer"),
    )


GENDERS = {"8507": f"{GENDER}|male", "8532": f"{GENDER}|female"}
# The other tables' rows come from several kinds of FHIR resource, which their codes tell apart.
_RESOURCES = {
    "condition_occurrence": "Condition",
    "procedure_occurrence": "Procedure",
    "device_exposure": "Device",
    "visit_occurrence": "Encounter",
}
# By `drug_type_concept_id`, old and new. Any other type is taken as a prescription.
_DRUG_RESOURCES = {
    **dict.fromkeys(("32818", "38000179", "38000180"), "MedicationAdministration"),
    **dict.fromkeys(("32825", "38000175", "38000176"), "MedicationDispense"),
    **dict.fromkeys(("32830", "32865", "38000178", "44787730"), "MedicationStatement"),
}
# An admission through the emergency department is an inpatient visit, though not its descendant.
ALSO_COVERED = {"9201": "262"}
# A visit must have an end, so one that goes on has the extract's date, and this concept.
_STILL_PATIENT = "32220"
_VISIT_MARKS = ["visit_type_concept_id", "discharged_to_concept_id", "discharge_to_concept_id"]
_DIAGNOSES = [f"{SYSTEMS[name]}|" for name in ("ICD10CM", "ICD10", "ICD9CM")]
_VALUES = ("value_as_number", "value_as_string", "value_source_value", "unit_source_value")
_INPATIENT, *_ALSO_INPATIENT = (f"{ENCOUNTER_CLASS}|{each}" for each in ("IMP", "ACUTE", "NONAC"))


class Omop(Source):
    def __init__(
        self,
        files: Sequence[File],
        options: CohortOptions,
        problems: Problems,
        knows: Callable[[str], bool],
        times: TimeReader,
    ) -> None:
        self.files, self._options, self._problems, self._knows = files, options, problems, knows
        self._tables, self._times = Tables(files, options), times
        # By the code that events have: how else its concept is written, and its source codes.
        self._spellings: defaultdict[str, set[str]] = defaultdict(set)
        self._sources: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)  # Some who had it.
        self._need("person", "who the patients are")
        self._need("concept", "what the codes mean")
        if not any(name in self._tables for name in CLINICAL):
            self._need(
                "condition_occurrence", "what happened, and no other clinical table is there"
            )
        if options.index or options.outcome:
            self._need("concept_ancestor", "which codes descend from the study's")
            self._need("observation_period", "how long each patient was followed")
        if missing := [
            name.upper() for name in (*list(CLINICAL)[:4], "death") if name not in self._tables
        ]:
            problems.remarks.append(
                f"OMOP tables that are missing, and count as empty: {', '.join(missing)}."
            )

    def _need(self, table: str, says: str) -> None:
        if table not in self._tables:
            raise self._tables.fault(table, "missing", says)

    def covered(self, codes: Sequence[str]) -> list[str]:
        """`codes` are among the study's. The events must have been read."""
        ids = self._ids_of(codes)
        ids = ids.union(*(self._descendants.get(each, ()) for each in ids))
        # "History of event" stands for each history under it.
        histories = [c for c in self._spellings if c.removeprefix("omop|").split("/")[0] in ids]
        return [*codes, *self._concepts.codes_of(ids), *histories]

    def _ids_of(self, codes: Sequence[str]) -> set[str]:
        ids = self._concepts.ids_of(codes)
        return ids | {ALSO_COVERED[id] for id in ids & ALSO_COVERED.keys()}

    def synonyms(self, code: str) -> list[str]:
        # A source code that is also some events' own code stays theirs.
        sent = self._sources.get(code, {}).items()
        sources = (c for c, who in sent if len(who) >= FEWEST_PATIENTS and c not in self._spellings)
        return sorted({*self._spellings.get(code, ()), *sources} - {code})

    @cached_property
    def _concepts(self) -> Concepts:
        return Concepts(self._tables)

    @cached_property
    def _descendants(self) -> dict[str, set[str]]:
        """Of all the study's codes at once, as the table has tens of millions of rows."""
        ids = self._ids_of(self._options.studied_codes)
        if (found := self._concepts.descendants(ids)) is None:
            self._problems.remarks.append(
                "OMOP's CONCEPT_ANCESTOR is empty, so the study's codes do not include their "
                "descendants, and events may be missed. Fill it from Athena, or list every code."
            )
        return found or {}

    def events(self) -> Iterator[pl.DataFrame]:
        persons = list(self._persons())
        known = pl.concat(
            [pl.Series(dtype=pl.String), *(person["subject"] for person in persons)]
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
            for rows in self._tables.rows(
                table, "person_id", f"{date}_date", optional=[f"{date}_datetime"]
            ):
                yield self._events(rows, date).with_columns(code=pl.lit(code))
        for table in CLINICAL:
            yield from self._clinical(table)

    def _clinical(self, table: str) -> Iterator[pl.DataFrame]:
        prefix, date = CLINICAL[table]
        is_visit = prefix == "visit"
        concept, status = f"{prefix}_concept_id", "qualifier_concept_id"
        status = "condition_status_concept_id" if prefix == "condition" else status
        others = [f"{prefix}_source_concept_id", "value_as_concept_id", status, "unit_concept_id"]
        optional = [*others, *_VALUES, "drug_type_concept_id", f"{date}_datetime"]
        optional += ["visit_end_date", "visit_end_datetime", *_VISIT_MARKS] * is_visit
        for rows in self._tables.rows(
            table, "person_id", concept, f"{date}_date", optional=optional
        ):
            own, source, value, state, unit = self._concepts.looked_up(*rows[[concept, *others]])
            said = stated(rows, own, value, state)
            said = self._chosen(said, own, value)
            is_diagnosis = source["code"].str.contains_any(_DIAGNOSES).fill_null(False)
            self._keep_sources(
                said.with_columns(who=rows["person_id"]), source["code"], own["code"], is_diagnosis
            )
            self._count_unmapped(rows.filter(own["id"].is_null()), table, concept)
            events = self._events(rows, date).with_columns(
                *said["name", "number", "text", "answer"],
                code=said["code"].fill_null(CONTACT),  # Concept 0 says only that much.
                unit=unit["unit"].fill_null(rows["unit_source_value"]),
                resource=_resource(table, rows, own["code"], is_diagnosis),
            )
            yield from self._with_ends(events, rows) if is_visit else [events]

    def _with_ends(self, visits: pl.DataFrame, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The visits, then their ends, which show that the record goes on."""
        ends = self._events(rows, "visit_end")
        visits = visits.with_columns(end_start=ends["start"], end=ends["time"])
        goes_on = rows.select(pl.any_horizontal(pl.col(_VISIT_MARKS).eq_missing(_STILL_PATIENT)))
        yield visits.with_columns(
            pl.when(~goes_on.to_series()).then(pl.col("end_start", "end")).name.keep()
        )
        later = visits.filter(pl.col("end") > pl.col("time"))
        yield later.select(
            "source", "line", "subject", start="end_start", time="end", code=pl.lit(CONTACT)
        )

    def _count_unmapped(self, rows: pl.DataFrame, table: str, column: str) -> None:
        if len(rows):
            self._problems.add(
                f"rows of {table.upper()} have no concept (give them a {column} other than 0)",
                f"{rows['source'][0]}, line {rows['line'][0]}",
                len(rows),
            )

    def _persons(self) -> Iterator[pl.DataFrame]:
        parts = ["year_of_birth", "month_of_birth", "day_of_birth"]
        for rows in self._tables.rows(
            "person", "person_id", "gender_concept_id", parts[0], optional=parts[1:]
        ):
            who = rows.select("source", "line", subject="person_id")
            padded = pl.concat_str(
                (pl.col(p).str.zfill(2) for p in parts), separator="-", ignore_nulls=True
            )
            births = self._times.read(each(rows.select(padded).to_series(), mid_span), "PERSON")
            yield who.with_columns(*births["start", "time"], code=pl.lit(BIRTH)).drop_nulls("time")
            genders = rows["gender_concept_id"].replace_strict(GENDERS, default=CONTACT)
            yield who.with_columns(**TIMELESS, code=genders)

    def _events(self, rows: pl.DataFrame, date: str) -> pl.DataFrame:
        """By OMOP's convention, midnight stands for a time that is not known."""
        exact, day = (
            self._times.read(
                rows[f"{date}_{ending}"], rows["source"][0], self._options.date_format
            ).select(**as_dates())
            for ending in ("datetime", "date")
        )
        return rows.select("source", "line", *day.update(exact), subject="person_id")

    def _chosen(self, said: pl.DataFrame, own: pl.DataFrame, value: pl.DataFrame) -> pl.DataFrame:
        """With each code as FHIR has it, unless only its OMOP id is known."""
        if (is_split := said["id"].ne_missing(own["id"])).any():
            # A model may have "History of event" whole, with the history as its answer.
            is_known = each(own["code"], self._knows, pl.Boolean)
            is_whole = is_split & is_known & said["text"].is_null()
            is_whole &= ~each(said["code"], self._knows, pl.Boolean)
            whole = [*own["id", "code", "name"], value["code"].alias("text")]
            said = said.with_columns(
                pl.when(is_whole).then(cells).otherwise(cells.name).alias(cells.name)
                for cells in whole
            )
        others = {}
        for number, code in said["id", "code"].drop_nulls().unique().iter_rows():
            if not self._knows(code) and self._knows(f"omop|{number}"):
                others[code] = f"omop|{number}"
            self._spellings[others.get(code, code)].update(
                (code, f"omop|{number}"), _ALSO_INPATIENT if code == _INPATIENT else ()
            )
        return said.with_columns(pl.col("code").replace(others))

    def _keep_sources(
        self, said: pl.DataFrame, sources: pl.Series, own: pl.Series, is_diagnosis: pl.Series
    ) -> None:
        """What the hospital sent is what its FHIR server will send."""
        # A diagnosis comes with no value, so it can only stand for a row that says yes.
        says_yes = said["text"].is_null() | answers_in(said["text"]).fill_null(False)
        is_other = (sources != own) & ~sources.str.starts_with("omop|")
        pairs = said.select("code", "who", sent=sources).filter(
            is_other & (says_yes | ~is_diagnosis)
        )
        some = pl.col("who").unique().head(FEWEST_PATIENTS)
        for code, sent, who in pairs.drop_nulls().group_by("code", "sent").agg(some).iter_rows():
            if len(known := self._sources[code].setdefault(sent, set())) < FEWEST_PATIENTS:
                known.update(who)


def _resource(table: str, rows: pl.DataFrame, codes: pl.Series, is_diagnosis: pl.Series) -> pl.Expr:
    """The kind of FHIR resource that holds each row, where that is known."""
    drug_types = rows["drug_type_concept_id"].replace("0", None)
    return (
        pl.when(is_diagnosis)
        .then(pl.lit("Condition"))
        .when(codes.str.starts_with(f"{SYSTEMS['CVX']}|"))
        .then(pl.lit("Immunization"))
        .when(codes.str.starts_with(f"{SYSTEMS['LOINC']}|"))
        .then(pl.lit("Observation"))
        .when(drug_types.is_not_null())
        .then(drug_types.replace_strict(_DRUG_RESOURCES, default="MedicationRequest"))
        .otherwise(pl.lit(_RESOURCES.get(table), pl.String))
    )
