"""What was known and still stands: the service and training read it alike."""

import json
from datetime import UTC, date, datetime

import polars as pl
import pytest

from aminet.codes import SYSTEMS
from aminet.fhir.bundles import UNORDERED, items_in, posted
from aminet.fhir.codes import ACT_CODE
from aminet.fhir.identity import Record
from aminet.findings.vocabulary import Concept, History
from aminet.model.checks import InputChecks
from service.ehr.answers import coverage
from service.ehr.cds.queries import queries_of
from service.ehr.charting import charted
from tests.service.ehr.test_events import act, stated
from tests.support.records import bundle, coded, condition, measured, medication, person
from tests.support.times import time_text, times_in
from training.options import CohortOptions
from training.sources.fhir import Fhir
from training.sources.source import File, Problems
from training.sources.times import TimeReader

A, DAY, LATER = coded("a"), "2020-03-01", "2020-05-06T07:08:09+00:00"
GIVEN, HANDED = "MedicationAdministration", "MedicationDispense"
STAY = act("Encounter", id="e", status="finished", period={"start": DAY, "end": "2020-03-05"})
AT_STAY = {"encounter": {"reference": "Encounter/e"}}
DELETE = {"request": {"method": "DELETE", "url": "Condition/c"}}


def version(number=None, updated=None):
    meta = {"versionId": number, "lastUpdated": updated}
    return {"id": "c", "meta": {key: value for key, value in meta.items() if value}}


def diagnosis(*statuses, **fields):
    return condition(A, *statuses, recordedDate=DAY, **fields)


def trained(folder, *resources):
    """The events and notes of a bulk export with a file for each resource."""
    files, problems = [], Problems()
    for number, resource in enumerate((person(), *resources)):
        (path := folder / f"{number}.ndjson").write_text(json.dumps(resource))
        files.append(File(path, path.name))
    events = pl.concat(
        Fhir(files, CohortOptions(), problems, lambda _: False, TimeReader(None)).events()
    )
    is_finding = (pl.col("resource") != "Patient") & ~pl.col("code").str.starts_with("aminet|")
    return events.filter(is_finding), " ".join(problems.notes())


def record_of(*resources):
    return Record(items_in(posted(bundle(person(), *resources)).bundle))


CASES = {
    "retracted": ([diagnosis(**version("9")), diagnosis("entered-in-error", **version("10"))], []),
    "retracted with no meta": ([diagnosis(id="c"), diagnosis("entered-in-error", id="c")], []),
    "restored": ([diagnosis("entered-in-error", **version("1")), diagnosis(**version("2"))], [DAY]),
    "resolved since": (
        [diagnosis(**version(None, DAY)), diagnosis(None, "resolved", **version(None, LATER))],
        [DAY],
    ),
    "corrected later": (
        [measured(A, n, None, DAY, **version(None, at)) for n, at in ((9, DAY), (1, LATER))],
        [LATER],
    ),
    "one id for two things": (
        [diagnosis(id="c"), condition(coded("b"), "entered-in-error", id="c")],
        [DAY],
    ),
    "issued later": ([measured(A, 1, None, DAY, issued=LATER)], [LATER]),
    "issued at once": ([measured(A, 1, None, LATER, issued="2020-05-06T07:08:09.4Z")], [LATER]),
    "given": ([medication(A, GIVEN, status="completed", effectiveDateTime=DAY)], [DAY]),
    "not given": ([medication(A, GIVEN, status="not-done", effectiveDateTime=DAY)], []),
    "picked up": ([medication(A, HANDED, status="completed", whenHandedOver=DAY)], [DAY]),
    "not picked up": ([medication(A, HANDED, status="in-progress", whenPrepared=DAY)], []),
    "dated by a stay": ([condition(A, **AT_STAY), STAY], ["2020-03-05"]),
    "by an open stay": ([condition(A, **AT_STAY), STAY | {"status": "in-progress"}], [DAY]),
    "a year, recorded": ([diagnosis(onsetDateTime="2020")], [DAY]),
    "a year, in a stay": ([condition(A, onsetDateTime="2020", **AT_STAY), STAY], ["2020-03-05"]),
    "a year, stored": ([condition(A, onsetDateTime="2020", **version(None, LATER))], [LATER]),
    "a year alone": ([condition(A, onsetDateTime="2020")], ["2020-12-31"]),
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("case", CASES)
def test_the_service_and_training_date_it_alike(case, order, tmp_path):
    resources, times = CASES[case]
    served = [each.event for each in stated(*resources[::order]) if not each.void]
    assert [time_text(each.time) for each in served if each.code] == times
    for files in (resources[::order], [bundle(person(), *resources[::order])]):
        assert times_in(trained(tmp_path, *files)[0]) == times


def test_a_deleted_file_removes_a_resource_and_is_counted(tmp_path):
    deleted = bundle(type="transaction", entry=[DELETE])
    events, notes = trained(tmp_path, deleted, diagnosis(id="c"), act("AllergyIntolerance"))
    assert events.is_empty()
    assert "1 resources were deleted" in notes
    assert "1 AllergyIntolerance resources are of a kind that is not read" in notes


@pytest.mark.parametrize(("order", "kept"), [(1, 1), (-1, 2)])
def test_a_history_bundle_lists_the_newest_first(order, kept):
    entries = [DELETE, {"resource": person()}, {"resource": diagnosis(id="c")}][::order]
    history = bundle(type="history", total=3, entry=entries)
    assert len(Record(items_in(posted(history).bundle)).items) == kept


def test_each_bundle_keeps_the_drug_that_it_shares_with_another(tmp_path):
    def record(patient, updated):
        drug = {"resourceType": "Medication", "code": A} | version(None, updated)
        order = act("MedicationRequest", status="active", authoredOn=DAY)
        order["subject"] = {"reference": f"Patient/{patient}"}
        order["medicationReference"] = {"reference": "Medication/c"}
        return bundle(person(id=patient), drug, order)

    events, notes = trained(tmp_path, record("p2", DAY), record("p3", LATER))
    assert (list(events["subject"]), notes) == (["p2", "p3"], "")


def test_copies_in_no_order_all_count_with_a_warning(tmp_path):
    copies = [measured(A, value, None, DAY, id="c") for value in (1, 2)]
    events, notes = trained(tmp_path, *copies)
    assert (len(events), notes, record_of(*copies).gaps) == (2, UNORDERED, [UNORDERED])


@pytest.mark.parametrize("types", [[], [coded("IMP", ACT_CODE)]])
def test_a_stay_has_its_class_once_and_its_end(types, tmp_path):
    events, _ = trained(tmp_path, STAY | {"class": {"code": "ACUTE"}, "type": types})
    assert list(events["code"]) == [f"{ACT_CODE}|IMP"]
    assert times_in(events, "end_start", "end") == ["2020-03-05"]


def test_a_vaccine_is_known_by_its_cvx_code():
    vaccine = coded("140", "urn:oid:2.16.840.1.113883.12.292")
    (found,) = stated(act("Immunization", vaccineCode=vaccine, occurrenceDateTime=DAY))
    assert found.event.code == f"{SYSTEMS['CVX']}|140"


def test_this_years_diagnosis_counts_now_and_is_named_as_of_then(dated):
    concepts = dated.manifest.vocabulary.history.concepts
    concept = next(each for each in concepts if each.name == "Heart failure")
    system, _, code = concept.codes[0].partition("|")
    record = record_of(condition(coded(code, system), onsetDateTime="2020"), act("CarePlan"))
    june = datetime(2020, 6, 1, tzinfo=UTC)
    assert charted(record, dated, june).findings[concept.name] is True
    notes = " ".join(coverage(charted(record, dated, june, june)))
    assert "that was not over: Heart failure" in notes
    assert "not read (CarePlan): 1 of" in notes


@pytest.mark.parametrize("seen", [[], [GIVEN]])
def test_doses_are_prefetched_only_if_training_saw_them(dated, seen):
    drug = Concept(name="a", kind="symptom", codes=["local|a"], resources=seen)
    history = History(look_back_days=None, concepts=[drug])
    vocabulary = dated.manifest.vocabulary.model_copy(update={"history": history})
    manifest = dated.manifest.model_copy(update={"vocabulary": vocabulary})
    kinds = {each.kind for each in queries_of(manifest, date(2020, 1, 1))}
    assert kinds & {GIVEN, HANDED} == set(seen)


def test_a_missing_test_is_one_warning(dated):
    warner = InputChecks(dated.manifest)
    warner._expected = {f"Creatinine, {each}" for each in ("last", "mean", "highest", "lowest")}
    assert list(warner._missing(["Age"])) == ["Creatinine"]
    assert len(warner._missing(["Creatinine, last"])) == 3
