"""OMOP's values, source codes, visits and vocabulary files."""

from datetime import date

import polars as pl
import pytest

from aminet.dates import iso_time
from aminet.errors import TableError
from aminet.events import Event
from aminet.findings.encoder import Encoder
from aminet.text import written
from aminet.time import UTC_CLOCK
from service.ehr.cds.queries import _wanted
from tests.support.cohorts import write_csv
from training.cohort.cautions import reach_cautions
from training.cohort.cohort import read_cohort
from training.options import CohortOptions
from training.sources.omop import Omop
from training.sources.omop_tables import Tables
from training.sources.source import CONTACT, File, Problems
from training.sources.times import TimeReader

ICD, ACT = "http://hl7.org/fhir/sid/icd-10-cm", "http://terminology.hl7.org/CodeSystem/v3-ActCode"
CONCEPTS = [
    (1, "Diabetes", "Condition", "SNOMED", "44054006"),
    (2, "Kidney disease", "Condition", "SNOMED", "709044004"),
    (3, "Diabetes with kidney disease", "Condition", "ICD10CM", "E11.22"),
    (4, "Diabetes, plain", "Condition", "ICD10CM", "E11.9"),
    (5, "A swab", "Measurement", "LOINC", "94500-6"),
    (6, "Not detected", "Meas Value", "Local", "ND"),
    (7, "Negative", "Meas Value", "SNOMED", "260385009"),
    (8, "Hepatitis B vaccine", "Drug", "CVX", "8"),
    (9, "Stroke", "Condition", "SNOMED", "230690007"),
    (10, "History of stroke", "Observation", "ICD10CM", "Z86.73"),
    (11, "High", "Meas Value", "SNOMED", "75540009"),
    (12, "Ruled out", "Condition Status", "Local", "RO"),
    (13, "A local finding", "Condition", "Local", "X"),
    (14, "Heparin", "Drug", "RxNorm", "5224"),
    (1340204, "History of event", "Observation", "OMOP Extension", "OMOP5165859"),
]
PREFIXES = {
    "condition_occurrence": ("condition", "condition_start"),
    "drug_exposure": ("drug", "drug_exposure_start"),
    "visit_occurrence": ("visit", "visit_start"),
}
STUDY = {"index": {"codes": ["omop|9202"]}, "horizon_days": 100}


def row(table, person, concept, day="2019-06-01", source=0, **more):
    prefix, date = PREFIXES.get(table, (table, table))
    cells = {"person_id": person, f"{prefix}_concept_id": concept, f"{date}_date": day}
    return table, cells | {f"{prefix}_source_concept_id": source} | more


@pytest.fixture
def cdm(tmp_path):
    """Sixty patients with a visit on 1 January 2020, of whom a third then have a stroke."""

    def write(*rows, concepts=CONCEPTS, ancestors=((9, 9),)):
        rows += tuple(row("visit_occurrence", n, 9202, "2020-01-01") for n in range(60))
        rows += tuple(row("condition_occurrence", n, 9, "2020-02-01") for n in range(0, 60, 3))
        folder = tmp_path / "cdm"
        folder.mkdir()
        for table in {table for table, _ in rows}:
            own = [cells for name, cells in rows if name == table]
            pl.DataFrame(own, infer_schema_length=None).write_csv(folder / f"{table}.csv")
        persons = [
            {"person_id": n, "gender_concept_id": 8507, "year_of_birth": 1920 + n}
            for n in range(60)
        ]
        write_csv(folder / "person.csv", persons)
        period = {"observation_period_start_date": "2010-01-01"}
        period |= {"observation_period_end_date": "2022-01-01"}
        periods = [{"person_id": n} | period for n in range(60)]
        write_csv(folder / "observation_period.csv", periods)
        for name, header, own in (
            ("CONCEPT", "concept_id concept_name domain_id vocabulary_id concept_code", concepts),
            ("CONCEPT_ANCESTOR", "ancestor_concept_id descendant_concept_id", ancestors),
        ):
            lines = ("\t".join(map(str, each)) + "\n" for each in (header.split(), *own))
            (folder / f"{name}.csv").write_text("".join(lines))
        return folder

    return write


def read(folder, outcome=("omop|9",), **options):
    options = STUDY | {"outcome": {"codes": list(outcome)}} | options
    return read_cohort([folder], CohortOptions.of(options))


def trained(cohort, patient):
    place = cohort.table.records["id"].to_list().index(str(patient))
    return {name: written(cell) or state for name, state, cell in cohort.table.statements_of(place)}


def served(cohort, *codes):
    events = [Event(date(2019, 6, 1), code) for code in codes]
    summary = Encoder(cohort.vocabulary).summariser.of_patient(events, date(2020, 1, 1))
    assert len(summary.outcomes) == len(codes)
    return {name for name, _, _ in summary.findings.statements}


@pytest.mark.parametrize(
    "denial",
    [
        {"value_as_concept_id": 7},
        {"value_as_concept_id": 6},  # Only its name says so.
        {"value_as_concept_id": 9189},  # It is not in CONCEPT.
        {"value_as_concept_id": 7, "value_as_number": 0.1},
        {"value_as_concept_id": 0, "value_source_value": "NEGATIVE"},
    ],
)
def test_a_negative_test_is_not_the_outcome(cdm, denial):
    results = [{"value_as_concept_id": 9191}] * 20 + [denial] * 40
    folder = cdm(*(row("measurement", n, 5, "2020-03-01", **r) for n, r in enumerate(results)))
    assert read(folder, ["omop|5"]).labels.counts[1] == 20


def test_a_condition_that_was_ruled_out_is_not_present(cdm):
    statuses = [{"condition_status_concept_id": 12 * (n < 10)} for n in range(40)]
    cohort = read(cdm(*(row("condition_occurrence", n, 1, **s) for n, s in enumerate(statuses))))
    assert trained(cohort, 0).get("Diabetes") not in ("present", "Yes")
    assert "Diabetes" in trained(cohort, 30)


def test_a_number_is_read_beside_a_comment_on_it(cdm):
    rows = (row("measurement", n, 5, value_as_number=n, value_as_concept_id=11) for n in range(60))
    assert trained(read(cdm(*rows)), 7)["A swab"] == "7"


def test_a_source_code_gives_the_findings_that_it_was_mapped_to(cdm):
    rows = [row("condition_occurrence", n, 1, source=4) for n in range(10)]
    rows += [row("condition_occurrence", n, c, source=3) for n in range(10, 20) for c in (1, 2)]
    cohort = read(cdm(*rows))
    assert served(cohort, f"{ICD}|E11.9") == served(cohort, "SNOMED/44054006") == {"Diabetes"}
    assert served(cohort, f"{ICD}|E11.22") == {"Diabetes", "Kidney disease"}


def test_visits_and_vaccines_have_fhirs_codes_and_are_prefetched(cdm):
    rows = [row("visit_occurrence", n, 9201) for n in range(10)]
    rows += [row("drug_exposure", n, 14, drug_type_concept_id=32818) for n in range(10)]
    cohort = read(cdm(*rows, *(row("drug_exposure", n, 8) for n in range(10))))
    found = served(cohort, f"{ACT}|IMP", "http://hl7.org/fhir/sid/cvx|08")
    assert found == {"Inpatient Visit", "Hepatitis B vaccine"}
    assert served(cohort, "omop|9201") == served(cohort, f"{ACT}|ACUTE") == {"Inpatient Visit"}
    kinds = {kind for kind, _ in _wanted(cohort.vocabulary.history, {})}
    assert kinds == {"Encounter", "Immunization", "MedicationAdministration"}


def test_each_history_is_a_finding_of_its_own(cdm):
    rows = [row("observation", n, 1340204, source=10, value_as_concept_id=9) for n in range(10)]
    rows += [row("observation", n, 1340204, value_as_concept_id=1) for n in range(20)]
    cohort = read(cdm(*rows))
    histories = {"History of event: Stroke", "History of event: Diabetes"}
    assert histories <= trained(cohort, 0).keys()
    assert served(cohort, f"{ICD}|Z86.73") == {"History of event: Stroke"}


def test_findings_that_fhir_cannot_give_are_named(cdm):
    folder = cdm(*(row("condition_occurrence", n, c) for n in range(10) for c in (1, 13)))
    (warning,) = reach_cautions(read(folder).vocabulary)
    assert "'A local finding' (1 in all)" in warning
    aliased = read(folder, aliases={"http://example.org|X": "omop|13"})
    assert reach_cautions(aliased.vocabulary) == []


@pytest.mark.parametrize(
    ("written", "name"),
    [('"Open quote', '"Open quote'), ('2" wide', '2" wide'), ('"2"" wide"', '2" wide')],
)
def test_athenas_files_are_not_quoted(cdm, written, name):
    rows = (row("condition_occurrence", n, 99) for n in range(10))
    folder = cdm(*rows, concepts=[(99, written, "Condition", "SNOMED", "9"), *CONCEPTS])
    assert name in trained(read(folder), 0)


def test_what_is_passed_over_is_counted_and_its_faults_stop_nothing(cdm):
    folder = cdm(*(row("condition_occurrence", n, 0) for n in range(7)))
    (folder / "CONCEPT_SYNONYM.csv").write_text('concept_id,name,language\n1,"a,2\n1,b,2\n1,c,2\n')
    (folder / "note.csv").write_bytes(b"note_id,person_id\n1,2,3,\xff\n")
    notes = " ".join(read(folder).notes)
    assert "7 rows of CONDITION_OCCURRENCE have no concept" in notes
    assert "CONCEPT_SYNONYM.csv" in notes
    assert "note.csv" in notes
    (folder / "CONCEPT_ANCESTOR.csv").write_text("ancestor_concept_id,descendant_concept_id\n1,2,3")
    with pytest.raises(TableError, match=r"CONCEPT_ANCESTOR\.csv, line 2"):
        read(folder)
    at = [
        {"subject_id": n, "prediction_time": "2020-01-01", "boolean_value": n % 2}
        for n in range(60)
    ]
    options = CohortOptions.of({"at": write_csv(folder.parent / "at.csv", at)})
    assert len(read_cohort([folder], options)) == 60


def test_an_empty_concept_ancestor_is_named_and_read_once(cdm, monkeypatch):
    tables, rows = [], Tables.rows
    monkeypatch.setattr(
        Tables, "rows", lambda s, t, *a, **k: tables.append(t) or rows(s, t, *a, **k)
    )
    notes = read(cdm(ancestors=()), ["omop|9", "omop|1", "omop|2"]).notes
    assert sum("CONCEPT_ANCESTOR is empty" in each for each in notes) == 1
    assert tables.count("concept_ancestor") == 1


def test_a_visit_has_its_end_and_a_pattern_is_passed_through(cdm):
    ends = ["2019-06-20", None]
    folder = cdm(*(row("visit_occurrence", n, 9201, visit_end_date=e) for n, e in enumerate(ends)))
    files = [File(path, str(path)) for path in folder.iterdir()]
    form = Omop(files, CohortOptions.of({}), Problems(), lambda _: False, TimeReader(None))
    events = pl.concat(form.events(), how="diagonal_relaxed")
    assert events.filter(code=f"{ACT}|IMP")["end"].to_list() == [
        end := UTC_CLOCK.place(iso_time(ends[0])).end,
        None,
    ]
    assert events.filter(code=CONTACT)["time"].to_list() == [end]
    assert "SNOMED/44*" in form.covered(["SNOMED/44*"])
