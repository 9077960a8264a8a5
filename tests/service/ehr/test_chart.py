"""What a record is taken to say."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.errors import RefusalError
from aminet.fhir.bundles import items_in, posted
from aminet.fhir.identity import Record
from aminet.model.scorer import ONNX_FILE, Model
from service.ehr.charting import charted
from service.ehr.mapping import Mapping, remapped
from tests.support.records import (
    AGE,
    bundle,
    coded,
    condition,
    measured,
    medication,
    observation,
    person,
)

ALIASES = {"http://snomed.info/sct|193462001": "insomnia", "http://loinc.org|2951-2": "sodium"}


@pytest.fixture(scope="module")
def mapped(trial):
    def with_policy(**policy):
        mapping = Mapping(aliases=ALIASES, units={"sodium": "mmol/L"}, fhir=policy)
        network = (trial.folder / ONNX_FILE).read_bytes()
        return Model(trial.folder, remapped(trial.manifest, mapping), network)

    return with_policy


@pytest.fixture(scope="module")
def model(mapped):
    return mapped(look_back_days=100_000)


def chart_of(model, record, now=None):
    return charted(Record(items_in(posted(record).bundle)), model, now or datetime.now(UTC))


def findings_in(model, *resources):
    found = chart_of(model, bundle(person(), *resources)).findings
    assert (found.pop("age"), found.pop("sex")) == (AGE, "male")
    return found


@pytest.mark.parametrize(
    "concept",
    [
        coded("193462001"),
        coded("1", display="Insomnia (disorder)"),
        coded("insomnia", "urn:local"),
        {"text": " INSOMNIA "},
        {"coding": [{"code": "G47.0"}, *coded("193462001")["coding"]], "text": "cough"},
    ],
)
def test_a_concept_is_found_by_alias_code_display_or_text(model, concept):
    assert findings_in(model, condition(concept)) == {"insomnia": True}


def test_a_code_of_another_system_is_not_the_alias(model):
    assert findings_in(model, condition(coded("193462001", "urn:local"))) == {}


NEVER_PRESENT = [
    condition("cough", "entered-in-error", "active"),
    condition("cough", "something-new"),
    condition("cough", subject={"reference": "Group/family"}),
    condition("cough", subject={"display": "A relative"}),
    condition("cough", modifierExtension=[{"url": "urn:negated", "valueBoolean": True}]),
    *(
        observation("cough", status=status, valueBoolean=True)
        for status in ("entered-in-error", "cancelled", "registered")
    ),
    observation("cough", dataAbsentReason={"text": "not asked"}),
    observation("cough", valueBoolean=True, focus=[{"reference": "RelatedPerson/1"}]),
    observation("cough"),
    observation(
        "panel",
        component=[observation("cough", valueBoolean=True, modifierExtension=[{"url": "urn:not"}])],
    ),
    *(medication("cough", status=s) for s in ("entered-in-error", "not-taken", "intended")),
    *(medication("cough", "MedicationRequest", status=s) for s in ("cancelled", "draft")),
    medication("cough", "MedicationRequest", doNotPerform=True),
]
DENIALS = [
    condition("cough", "refuted", "active"),
    observation("cough", valueBoolean=False),
    observation("cough", valueCodeableConcept=coded("260385009", display="Negative")),
]
DOUBTFUL = {
    "conditions": {s: condition("cough", s) for s in ("unconfirmed", "provisional", "differential")}
    | {s: condition("cough", clinical=s) for s in ("inactive", "remission", "resolved")},
    "observations": {
        s: observation("cough", status=s, valueBoolean=True) for s in ("preliminary", "unknown")
    },
    "medications": {
        s: medication("cough", status=s) for s in ("completed", "stopped", "on-hold", "unknown")
    },
}


def test_what_was_mistaken_or_is_another_s_is_left_out_under_any_policy(mapped):
    lenient = mapped(**{kind: list(statuses) for kind, statuses in DOUBTFUL.items()})
    for resource in NEVER_PRESENT:
        chart = chart_of(lenient, bundle(person(), resource))
        assert "cough" not in chart.findings, resource
        assert [list(names) for names in chart.left_out.values()] == [["cough"]]
    assert [findings_in(lenient, resource) for resource in DENIALS] == [{"cough": False}] * 3


def test_the_policy_decides_each_doubtful_status(mapped, model):
    for kind, statuses in DOUBTFUL.items():
        for status, resource in statuses.items():
            assert findings_in(model, resource) == {}
            assert findings_in(mapped(**{kind: [status]}), resource) == {"cough": True}
    assert findings_in(model, condition("cough", abatementDateTime="2020")) == {}
    assert findings_in(mapped(resources=["Observation"]), condition("cough")) == {}


@given(st.lists(st.sampled_from(NEVER_PRESENT + DENIALS)), st.randoms())
def test_no_mixture_or_order_makes_a_denied_finding_present(model, resources, random):
    resources = [person(), condition("insomnia"), *resources]
    first = chart_of(model, bundle(*resources)).findings
    random.shuffle(resources)
    assert chart_of(model, bundle(*resources)).findings == first
    assert first["insomnia"] is True
    assert first.get("cough") is not True


def test_a_contradiction_is_reported_and_not_settled(model):
    chart = chart_of(model, bundle(person(), condition("cough"), condition("cough", "refuted")))
    assert list(chart.left_out["the record contradicts itself"]) == ["cough"]
    assert not chart.can_be_scored


def test_the_latest_valid_observation_counts(model):
    results = [
        measured("sodium", 131, "mmol/L", "2024-03-01T23:00:00-05:00"),
        measured("sodium", 140, "mmol/L", "2024-03-02T01:00:00Z"),
        measured("sodium", 150, "mmol/L", "2025", status="entered-in-error"),
        measured("sodium", 145, "mmol/L"),
    ]
    assert findings_in(model, *results) == findings_in(model, *reversed(results)) == {"sodium": 131}


def test_a_quantity_in_another_unit_is_never_used_and_hides_older_ones(model, trial):
    older = measured("sodium", 140, "mmol/l", "2020")
    assert findings_in(model, older) == {"sodium": 140}
    for unit in ("mg/dL", None):
        chart = chart_of(model, bundle(person(), older, measured("sodium", 320, unit, "2021")))
        assert list(chart.left_out["not in the model's unit, mmol/L"]) == ["sodium"]
        assert "sodium" not in chart.findings
    assert findings_in(trial, older) == {}  # It states no unit.


def test_components_and_referenced_medications_are_read(model):
    part = measured(coded("2951-2", "http://loinc.org"), 133, "mmol/L")
    drug = {"resourceType": "Medication", "id": "m", "code": {"text": "cough"}}
    use = medication(None, medicationReference={"reference": "Medication/m"})
    inside = medication(None, medicationReference={"reference": "#m"}, contained=[drug])
    assert findings_in(model, observation("panel", component=[part])) == {"sodium": 133}
    assert findings_in(model, use, drug) == findings_in(model, inside) == {"cough": True}


@pytest.mark.parametrize(
    ("born", "age"), [("1970-06-11", 55), ("1970-06-10", 56), ("1970", 55), ("1970-05", 56)]
)
def test_age_is_in_completed_years(model, born, age):
    chart = chart_of(model, bundle(person(birthDate=born)), datetime(2026, 6, 10, tzinfo=UTC))
    assert chart.findings["age"] == age
    assert bool(chart.remarks) == (len(born) < 10)


def with_urls(*pairs):
    return bundle() | {"entry": [{"fullUrl": url, "resource": each} for url, each in pairs]}


def about(reference):
    return condition("cough", subject={"reference": reference})


@pytest.mark.parametrize(
    "record",
    [
        bundle(person(), person(id="p2")),
        bundle(person(), about("Patient/p2")),
        bundle(about("Patient/p1"), about("Patient/p2")),
        with_urls(("urn:uuid:1", person()), ("urn:uuid:2", about("urn:uuid:3"))),
        with_urls(("http://a.test/Patient/p1", person()), ("x", about("http://b.test/Patient/p1"))),
        bundle(
            person(identifier=[{"system": "urn:mrn", "value": "1"}]),
            condition("cough", subject={"identifier": {"system": "urn:mrn", "value": "2"}}),
        ),
    ],
)
def test_a_record_of_two_patients_is_refused(model, record):
    with pytest.raises(RefusalError) as refusal:
        chart_of(model, record)
    assert refusal.value.code == "mixed_patients"


@pytest.mark.parametrize("reference", ["urn:uuid:1", "Patient/p1", "Patient/p1/_history/3"])
def test_each_way_to_refer_to_the_patient(model, reference):
    record = with_urls(("urn:uuid:1", person()), ("urn:uuid:2", about(reference)))
    assert chart_of(model, record).sources == {"cough": ["urn:uuid:2"]}


WHOLE = [
    person(identifier=[{"system": "urn:mrn", "value": "1"}]),
    condition(coded("193462001"), "confirmed", "active"),
    measured("sodium", 133, "mmol/L", "2024-01-01", component=[observation("cough")]),
    medication("cough", medicationReference={"reference": "#m"}, contained=[{"id": "m"}]),
]
ODD = st.recursive(
    st.sampled_from([None, True, -1, 1e308, 2**70, "", "0001-01-01T00:00+14:00", "0000", "urn:"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("reference"), inner),
    max_leaves=3,
)


def spoiled(value, data):
    if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 7)) == 7:
        return data.draw(ODD)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(copy if isinstance(copy, dict) else range(len(copy)))))
    copy[key] = spoiled(copy[key], data)
    return copy


@given(st.data())
def test_a_malformed_resource_is_refused_or_read_and_never_invents_a_finding(model, data):
    for place, resource in enumerate(WHOLE):
        record = bundle(*WHOLE[:place], spoiled(resource, data), *WHOLE[place + 1 :])
        try:
            found = chart_of(model, record).findings
        except RefusalError:
            continue
        assert set(found) <= {"age", "sex", "insomnia", "sodium", "cough"}
