"""What OMOP's concept ids stand for: their codes as FHIR has them, and their descendants."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import polars as pl

from service.inference.history.events import SYSTEMS, canonical
from service.parsing.answers import HL7
from training.data.history.omop_tables import Tables

ENCOUNTER_CLASS = HL7 + "v3-ActCode"
_SYSTEMS = {
    "ICD10PCS": "http://www.cms.gov/Medicare/Coding/ICD10",
    "HCPCS": "https://www.cms.gov/Medicare/Coding/HCPCSReleaseCodeSets",
} | SYSTEMS
_VISITS = {
    "9201": ("Inpatient Visit", "IMP"),
    "9202": ("Outpatient Visit", "AMB"),
    "9203": ("Emergency Room Visit", "EMER"),
    "581476": ("Home Visit", "HH"),
    "5083": ("Telehealth", "VR"),
}
# For an extract whose CONCEPT has been cut down to its events' own concepts.
_ANSWERS = {
    "Negative": ("9189", "45878583"),
    "Positive": ("9191", "45884084"),
    "Not detected": ("9190", "45880296"),
    "Detected": ("4126681", "45877985"),
    "No": ("4188540", "45878245"),
    "Yes": ("4188539", "45877994"),
    "Absent": ("4132135",),
    "Present": ("4181412",),
}


class Concepts:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        vocabulary, code = pl.col("vocabulary_id"), pl.col("concept_code")
        # A spreadsheet drops the zero of a vaccine's code, such as 08.
        padded = pl.when(vocabulary == "CVX").then(code.str.zfill(2)).otherwise(code)
        columns = ("concept_id", "concept_name", "vocabulary_id", "concept_code")
        parts = [
            rows.select(
                id="concept_id",
                name="concept_name",
                domain=pl.col("domain_id").cast(pl.Categorical),
                unit=pl.when(vocabulary == "UCUM").then(code),
                code=vocabulary.replace_strict(_SYSTEMS, default=None) + "|" + padded,
            )
            for rows in tables.rows("concept", *columns, optional=["domain_id"])
        ]
        if not parts:
            raise tables.fault("concept", "empty", "what the codes mean")
        names = {number: name for name, numbers in _ANSWERS.items() for number in numbers}
        names |= {number: name for number, (name, _) in _VISITS.items()}
        parts.append(pl.DataFrame({"id": list(names), "name": list(names.values())}))
        classes = {number: f"{ENCOUNTER_CLASS}|{own}" for number, (_, own) in _VISITS.items()}
        self._all = (
            pl.concat(parts, how="diagonal")
            .unique("id", keep="first")
            .with_columns(
                code=pl.coalesce("code", pl.col("id").replace_strict(classes, default=None))
            )
        )

    def looked_up(self, *columns: pl.Series) -> list[pl.DataFrame]:
        """For each column of ids, a row for each: `id`, `name`, `domain`, `unit` and `code`, which
        is `omop|id` where FHIR has none. Concept 0 is all null."""
        met = self._all.filter(pl.col("id").is_in(pl.concat(columns).unique().implode()))
        return [
            ids.replace("0", None)
            .to_frame("id")
            .join(met, on="id", how="left", maintain_order="left")
            .with_columns(pl.col("code").fill_null("omop|" + pl.col("id")))
            for ids in columns
        ]

    def ids_of(self, codes: Sequence[str]) -> set[str]:
        wanted = [canonical(code) for code in codes]
        own = {code.removeprefix("omop|") for code in wanted if code.startswith("omop|")}
        is_wanted = pl.col("code").is_in(wanted)
        for prefix in (code[:-1] for code in wanted if code.endswith("*")):
            is_wanted |= pl.col("code").str.starts_with(prefix)
            is_wanted |= ("omop|" + pl.col("id")).str.starts_with(prefix)
        return own.union(self._all.filter(is_wanted)["id"])

    def codes_of(self, ids: Collection[str]) -> list[str]:
        """Every way to write them."""
        named = self._all.filter(pl.col("id").is_in(list(ids)))["code"].drop_nulls()
        return [*named, *(f"omop|{each}" for each in ids)]

    def descendants(self, ids: Collection[str]) -> dict[str, set[str]] | None:
        """By id, from one pass over CONCEPT_ANCESTOR. None if that table has no rows."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        columns, is_empty = ("ancestor_concept_id", "descendant_concept_id"), True
        for rows in self._tables.rows("concept_ancestor", *columns):
            is_empty = False
            pairs = rows.select(columns).filter(pl.nth(0).is_in(list(ids))).drop_nulls()
            for ancestor, descendant in pairs.iter_rows():
                found[ancestor].add(descendant)
        return None if is_empty else dict(found)
