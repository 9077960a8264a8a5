"""What CDS Hooks asks for, and what it fetches. Every server here is a mock on loopback."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest

from aminet.errors import AminetError
from aminet.findings.vocabulary import Concept, History
from service.ehr.cds.queries import queries_of
from service.settings import load_settings
from tests.support.fhir_server import BASE, FhirServer, outcome
from tests.support.records import (
    bundle,
    coded,
    condition,
    measured,
    medication,
    observation,
    patient_view,
    person,
)
from tests.support.server import ServerProcess, ServerThread, eventually, query

FLAT, DATED, DRUGS = "diabetes", "dated", "schizophrenia-relapse"
LOINC, RXNORM = "http://loinc.org", "http://www.nlm.nih.gov/research/umls/rxnorm"
TOKEN, MOST_PAGES, MOST_BYTES = "do-not-keep", 30, 400_000


def ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


def creatinine(value, when=None, **fields):
    return measured(coded("2160-0", LOINC), value, "mg/dL", when, **fields)


def of(category):
    return {"category": [coded(category, "urn:category")]}


SYMPTOMS = [
    person(),
    *map(condition, ("polyuria", "weakness", "itching")),
    observation("polydipsia", valueBoolean=True, **of("exam")),
]
SODIUM = {"code": coded("2951-2", LOINC), "valueQuantity": {"value": 129, "unit": "mmol/L"}}
# Each of these would be lost by a search that is a little too narrow.
HISTORY = [
    person(),
    condition(coded("84114007"), onsetDateTime=ago(900), recordedDate=ago(10)),
    condition(coded("44054006", "urn:oid:2.16.840.1.113883.6.96"), onsetDateTime=ago(20)),
    creatinine(1.1, ago(3)),
    creatinine(0.6, ago(364.9)),
    creatinine(2.4, issued=ago(30)),
    observation(coded("51990-0", LOINC), component=[SODIUM], effectiveDateTime=ago(5))
    | of("laboratory"),
    {"resourceType": "Medication", "id": "m1", "code": coded("29046", RXNORM)},
    {
        "resourceType": "MedicationRequest",
        "status": "active",
        "subject": {"reference": "Patient/p1"},
        "authoredOn": ago(40),
        "medicationReference": {"reference": "Medication/m1"},
    },
    creatinine(9.9, ago(400)),
    measured(coded("8302-2", LOINC), 180, "cm", ago(3)),
]


@pytest.fixture(scope="module")
def mocks():
    with closing(FhirServer()) as listed, closing(FhirServer()) as other:
        yield listed, other


@pytest.fixture(scope="module")
def service(mocks, dated, tmp_path_factory, request):
    listed, other = mocks
    folder = tmp_path_factory.mktemp("fetching")
    shutil.copytree(dated.folder.parent, folder / "models" / DATED)
    for name in (FLAT, DRUGS):
        shutil.copytree(request.config.rootpath / "models" / name, folder / "models" / name)
    proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"), other.origin)
    running = ServerProcess(
        folder,
        environment=proxies | {"NO_PROXY": "", "no_proxy": ""},
        models_dir=folder / "models",
        fhir_servers=f"{listed.origin}/second, {listed.url}/",
        fhir_timeout_seconds=60,
        fhir_max_pages=MOST_PAGES,
        max_body_bytes=MOST_BYTES,
    )
    with closing(running):
        yield running.wait()


@pytest.fixture
def ehr(mocks):
    """The listed server. Whatever a test does, nothing may reach beyond its base URL."""
    listed, other = mocks
    listed.reset(*SYMPTOMS)
    other.reset(*SYMPTOMS)
    yield listed
    assert other.calls == []
    assert all(re.match(rf"{BASE}(/[A-Z]|\?)", path) for path, _ in listed.calls)


@pytest.fixture
def other(mocks):
    return mocks[1]


def view(service, model=FLAT, prefetch=None, server=None, **fields):
    call = patient_view(person(), prefetch=prefetch)
    if server:
        call |= {"fhirServer": server, "fhirAuthorization": {"access_token": TOKEN}}
    return service.post(f"/cds-services/{model}", json=call | fields)


def templates(service, model):
    services = service.get("/cds-services").json()["services"]
    return next(each["prefetch"] for each in services if each["id"] == model)


def whole(service, ehr, response, model=FLAT):
    """The card's detail, once its risk is shown to be that of the server's whole record."""
    assert response.status_code == 200, response.text
    (card,) = response.json()["cards"]
    assessed = service.post(f"/fhir/Patient/$predict?model={model}", json=bundle(*ehr.resources))
    ours, theirs = (
        service.get(f"/predictions/{each}").json()["probability"]
        for each in (card["uuid"], assessed.raise_for_status().json()["id"])
    )
    assert ours == pytest.approx(theirs, abs=1e-6)
    return card["detail"].replace("\\", "")


def refusal(response):
    assert (response.status_code, response.json().get("code")) == (412, "prefetch_incomplete")
    return response.json()["detail"]


def paged(link):
    return bundle(condition("polyuria"), type="searchset", link=[{"relation": "next", "url": link}])


def as_epic(ehr):
    def quirk(kind, asked):
        if kind == "Observation" and not asked.keys() & {"code", "category"}:
            return 400, outcome("fatal", "required"), {}
        found = ehr.find(kind, asked)
        if "entry" in found:
            withheld = outcome("warning", "suppressed", details=coded("59204", "urn:epic"))
            found["entry"].append({"resource": withheld, "search": {"mode": "outcome"}})
        return 200, found, {}

    ehr.quirk = quirk


def test_a_history_model_s_templates_find_all_that_it_counts_and_little_else(service, ehr):
    ehr.reset(*HISTORY)
    as_epic(ehr)
    asked = templates(service, DATED)
    tokens = {token for each in asked.values() for token in re.findall("{{.*?}}", each)}
    assert tokens == {"{{context.patientId}}"}  # All that a client of CDS Hooks 2.0 can fill.
    prefetch = ehr.prefetch(asked)
    assert "9.9," not in str(prefetch)
    assert "8302-2" not in str(prefetch)
    unsure = view(service, DATED, prefetch).json()["cards"][0]["detail"]
    assert "Medication that was not sent" in unsure
    included = {"resource": HISTORY[7], "search": {"mode": "include"}}
    prefetch["MedicationRequest"]["entry"].append(included)
    assert "may be missing" not in whole(service, ehr, view(service, DATED, prefetch), DATED)


def test_with_no_prefetch_the_record_is_fetched_with_the_token_which_is_not_kept(service, ehr):
    ehr.reset(*HISTORY)
    ehr.quirk = lambda kind, asked: (200, ehr.find(kind, asked), {"Set-Cookie": "user=first"})
    assert "may be missing" not in whole(service, ehr, view(service, DATED, None, ehr.url), DATED)
    assert {headers["Authorization"] for _, headers in ehr.calls} == {f"Bearer {TOKEN}"}
    ehr.calls.clear()
    whole(service, ehr, view(service, DATED, fhirServer=ehr.url + "/"), DATED)
    assert {(each["Authorization"], each["Cookie"]) for _, each in ehr.calls} == {(None, None)}
    broken = {"access_token": f"{TOKEN}\r\nHost: x"}
    refused = refusal(view(service, FLAT, None, ehr.url, fhirAuthorization=broken))
    assert "not a bearer token" in refused
    stored = query(service.database_url, "SELECT * FROM predictions")
    assert TOKEN not in f"{stored}{service.log}{refused}"
    assert "patient=" not in service.log


def test_only_what_is_missing_failed_or_paged_is_fetched(service, ehr):
    prefetch = ehr.prefetch(templates(service, FLAT))
    whole(service, ehr, view(service, FLAT, prefetch, ehr.url))
    assert ehr.calls == []
    for lacking in (outcome("error", "transient"), bundle(type="searchset", total=3)):
        ehr.calls.clear()
        whole(service, ehr, view(service, FLAT, prefetch | {"Condition": lacking}, ehr.url))
        assert [path for path, _ in ehr.calls] == [f"{BASE}/Condition?patient=p1&_count=1000"]


def test_keys_of_another_version_are_not_taken_for_this_one_s(service, ehr):
    ehr.reset(*HISTORY)
    prefetch = ehr.prefetch(templates(service, DATED))
    stale = {re.sub("_.{4}", "_0000", key): found for key, found in prefetch.items()}
    assert "read /cds-services again" in refusal(view(service, DATED, stale))
    whole(service, ehr, view(service, DATED, stale, ehr.url), DATED)


def test_a_search_that_a_server_cannot_run_is_named_on_the_card(service, ehr):
    ehr.reset(*HISTORY[:5])
    refused = {"date:missing", "_include"}
    ehr.quirk = lambda _, asked: refused & asked.keys() and (400, outcome("error", "invalid"), {})
    assert "no effective time" in whole(service, ehr, view(service, DATED, None, ehr.url), DATED)
    ehr.quirk = lambda _, asked: "date:missing" in asked and (500, b"", {})
    assert "answered 500" in refusal(view(service, DATED, None, ehr.url))


def test_epic_refuses_a_search_for_all_observations_and_marks_withheld_data(service, ehr):
    as_epic(ehr)
    prefetch = ehr.prefetch(templates(service, FLAT))
    assert "Observation is incomplete" in refusal(view(service, FLAT, prefetch))
    detail = whole(service, ehr, view(service, FLAT, prefetch, ehr.url))
    assert "standard categories" in detail
    assert "withheld" in detail


def test_an_analyst_s_own_queries_under_their_own_keys(service, ehr):
    as_epic(ehr)
    typed = {
        "pt": "Patient/p1",
        "problems": "Condition?patient=p1",
        "exam": "Observation?patient=p1&category=exam",
    }
    own = ehr.prefetch(typed)
    assert "own queries stood in" in whole(service, ehr, view(service, FLAT, own))
    named = dict(zip(("Patient", "Condition", "Observation"), own.values(), strict=True))
    assert "may be missing" not in whole(service, ehr, view(service, FLAT, named))
    assert "lacks: Observation" in refusal(view(service, FLAT, own | {"exam": own["problems"]}))
    assert "lacks: Patient" in refusal(view(service, FLAT, own | {"pt": person(id="mother")}))
    for partial in ({"problems": paged("x")}, {"labs": outcome("error", "transient")}):
        assert f"{min(partial)} is incomplete" in refusal(view(service, FLAT, own | partial))
    # With a listed server, what the analyst left out is found.
    whole(service, ehr, view(service, FLAT, own | {"exam": None}, ehr.url))
    ehr.resources.pop()
    for nothing in (None, ehr.prefetch(typed)["exam"]):
        whole(service, ehr, view(service, FLAT, own | {"exam": nothing}))


def test_a_history_model_takes_whole_kinds_under_their_names_or_other_keys(service, ehr):
    ehr.reset(*HISTORY[:7], medication(coded("29046", RXNORM), dateAsserted=ago(9)))
    named = patient_view(*ehr.resources)["prefetch"]
    whole(service, ehr, view(service, DATED, named), DATED)
    own = {f"query{n}": found for n, found in enumerate(named.values())}
    assert "own queries" in whole(service, ehr, view(service, DATED, own), DATED)
    named["Observation"]["total"] = 300
    assert "Observation is incomplete" in refusal(view(service, DATED, named))


def test_oracle_caps_a_page_at_200(service, ehr):
    ehr.reset(*[condition("hiccups")] * 450, *SYMPTOMS)
    ehr.page_size = 200
    prefetch = ehr.prefetch(templates(service, FLAT))
    assert "only part" in refusal(view(service, FLAT, prefetch))
    whole(service, ehr, view(service, FLAT, prefetch, ehr.url))
    assert [path.rpartition("=")[2] for path, _ in ehr.calls] == ["200", "400"]
    whole(service, ehr, view(service, FLAT, None, ehr.url))
    # The pages shift, so that the last repeats the first.
    ehr.quirk = lambda *_: (200, prefetch["Condition"] | {"link": []}, {})
    prefetch["Condition"]["total"] = 400
    assert "only part" in refusal(view(service, FLAT, prefetch, ehr.url))


def test_oracle_has_no_medication_statement(service, ehr):
    ehr.reset(*HISTORY)
    lacked, answer = "MedicationStatement", (404, outcome("error", "not-supported"), {})
    ehr.quirk = lambda kind, _: kind == lacked and answer
    detail = whole(service, ehr, view(service, DATED, None, ehr.url), DATED)
    assert "has no MedicationStatement" in detail
    assert view(service, DRUGS, ehr.prefetch(templates(service, DRUGS))).status_code == 200
    lacked = "MedicationRequest"
    assert "answered 404" in refusal(view(service, DATED, None, ehr.url))


def test_the_sandbox_s_own_jwt_is_never_passed_on(service, ehr):
    call = patient_view(person(), prefetch=None, fhirServer=ehr.url)
    jwt = {"Authorization": "Bearer eyJhbGciOiJFUzM4NCJ9.e30.c2ln"}
    whole(service, ehr, service.post(f"/cds-services/{FLAT}", json=call, headers=jwt))
    assert {headers["Authorization"] for _, headers in ehr.calls} == {None}


def away(ehr, other):
    """Addresses outside the listed base, on the two mocks."""
    here, there = (each.origin.removeprefix("http://") for each in (ehr, other))
    return [
        *(other.url, f"//{there}{BASE}", f"http://{here}@{there}{BASE}", f"https://{here}{BASE}"),
        *(f"http://user@{here}{BASE}", ehr.origin, f"{ehr.url}2", ehr.url.lower(), "/admin"),
        *(f"{ehr.url}/{up}/admin" for up in ("..", "%2e%2E", "..;", "%252e%252e", "x\\..\\..")),
    ]


def test_a_server_that_is_not_listed_is_never_called(service, ehr, other):
    for server in [*away(ehr, other), f"{ehr.url}?x=", "http://[", 7, [ehr.url]]:
        assert "not in AMINET_FHIR_SERVERS" in refusal(view(service, FLAT, None, server))
    for patient in ("..", "../../admin", "p1&patient=p2", "p1,p2"):
        response = view(service, FLAT, None, ehr.url, context={"patientId": patient})
        assert "not a FHIR id" in refusal(response)
    assert ehr.calls == []


def test_no_link_or_redirect_leads_away(service, ehr, other):
    prefetch = ehr.prefetch(templates(service, FLAT))
    for base in away(ehr, other):
        link = f"{base}/Condition?patient=p1"
        given = prefetch | {"Condition": paged(link)}
        assert "leads away" in refusal(view(service, FLAT, given, ehr.url)), link
        for answer in ((200, paged(link), {}), (307, b"", {"Location": link})):
            ehr.quirk = lambda kind, _, answer=answer: kind == "Condition" and answer
            assert "leads away" in refusal(view(service, FLAT, None, ehr.url)), link
    # HAPI's pages are on the base itself.
    moved = 302, b"", {"Location": f"{ehr.url}?_getpages=1"}
    answers = {"Condition": moved, "": (200, prefetch["Condition"], {})}
    ehr.quirk = lambda kind, _: answers.get(kind)
    whole(service, ehr, view(service, FLAT, None, ehr.url))


def test_no_reference_leads_away(service, ehr, other):
    for link in (f"{other.url}/Medication/m1", "../Medication/m1", "Patient/p2"):
        ehr.reset(*HISTORY[:4], HISTORY[8] | {"medicationReference": {"reference": link}})
        detail = whole(service, ehr, view(service, DATED, None, ehr.url), DATED)
        assert "Medication that was not sent" in detail


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((200, paged("Condition?again"), {}), f"over {MOST_PAGES} pages"),
        ((302, b"", {"Location": "Condition?again"}), f"over {MOST_PAGES} pages"),
        ((200, paged("Condition?again") | {"pad": "x" * 150_000}, {}), "over 400,000 bytes"),
        ((200, b"{", {"Content-Length": "9"}), "connection failed"),
        ((401, b"", {}), "answered 401"),
        ((200, b"<html>Sign in</html>", {}), "not JSON"),
        ((200, outcome("error", "exception"), {}), "not a Bundle"),
        ((200, bundle(outcome("warning", "too-costly")), {}), "cut short"),
        ((200, bundle(entry=[7]), {}), "cannot be read"),
        ((200, paged(None), {}), "no address"),
    ],
)
def test_data_that_stays_incomplete_gets_a_reason_and_no_risk(service, ehr, answer, reason):
    ehr.quirk = lambda kind, _: kind == "Condition" and answer
    before = service.logged_ids()
    assert reason in refusal(view(service, FLAT, None, ehr.url))
    assert len(ehr.calls) <= MOST_PAGES
    assert service.logged_ids() == before


def test_another_patient_s_data_from_the_server_is_refused(service, ehr):
    ehr.reset(*SYMPTOMS, condition("obesity", subject={"reference": "Patient/p2"}))
    assert view(service, FLAT, None, ehr.url).json()["code"] == "mixed_patients"


def test_other_calls_are_answered_while_one_waits_for_its_server(service, ehr):
    prefetch, released = ehr.prefetch(templates(service, FLAT)), threading.Event()
    ehr.quirk = lambda *_: not released.wait(60)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(view, service, FLAT, None, ehr.url)
        eventually(lambda: ehr.calls)
        answered, was_waiting = view(service, FLAT, prefetch), not waiting.done()
        released.set()
    assert was_waiting
    assert whole(service, ehr, answered) == whole(service, ehr, waiting.result())


def test_a_silent_server_meets_the_deadline(service, ehr, tmp_path):
    released = threading.Event()
    ehr.quirk = lambda *_: not released.wait(60)
    settings = {"fhir_servers": ehr.url, "fhir_timeout_seconds": 0.2}
    with closing(ServerThread(tmp_path, models_dir=service.folder / "models", **settings)) as hasty:
        response = view(hasty.wait(), FLAT, None, ehr.url)
    released.set()
    assert "took over 0.2 s" in refusal(response)


@pytest.mark.parametrize("listed", ["*", "ehr.test", "https://me:pw@ehr.test", "http://e.test?a"])
def test_a_listed_server_is_a_base_url(monkeypatch, listed):
    assert load_settings().fhir_servers == []
    monkeypatch.setenv("AMINET_FHIR_SERVERS", listed)
    with pytest.raises(AminetError, match="AMINET_FHIR_SERVERS"):
        load_settings()


def asked_for(model, codes, days=30, aliases=None):
    concepts = [Concept(name=f"n{n}", kind="number", codes=[each]) for n, each in enumerate(codes)]
    changes = {"history": History(look_back_days=days, concepts=concepts), "aliases": aliases or {}}
    vocabulary = model.manifest.vocabulary.model_copy(update=changes)
    manifest = model.manifest.model_copy(update={"vocabulary": vocabulary})
    return {each.key: each.template for each in queries_of(manifest, date(2026, 3, 31))}


def test_many_codes_are_split_over_short_queries_and_names_are_not_searched_for(dated):
    codes = [f"{10_000 + n}-1" for n in range(900)]
    asked = asked_for(dated, [f"{LOINC}|{each}" for each in codes])
    assert max(map(len, asked.values())) < 2000
    assert ",".join(re.findall(r"&code=([^&]*)&date=ge2026-02-27", " ".join(asked.values()))) == (
        ",".join(codes)
    )
    pressure = [f"{LOINC}|8480-6"]
    aliased = asked_for(dated, pressure, None, {"urn:local|a,b&c": "n0"})
    assert "&code=55284-4,8480-6,85354-9,a%5C%2Cb%26c&_count" in " ".join(aliased.values())
    assert asked_for(dated, pressure).keys() != asked_for(dated, pressure, 31).keys()
    assert "code=" not in " ".join(asked_for(dated, [*pressure, "Creatinine"]).values())


def test_a_server_off_loopback_must_be_https(monkeypatch):
    monkeypatch.setenv("AMINET_FHIR_SERVERS", "https://ehr.example/fhir,http://[::1]:8080/fhir")
    assert len(load_settings().fhir_servers) == 2
    monkeypatch.setenv("AMINET_FHIR_SERVERS", "https://ehr.example/fhir,http://ehr.example/fhir")
    with pytest.raises(AminetError, match=r"AMINET_FHIR_SERVERS.*https"):
        load_settings()
