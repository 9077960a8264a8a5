"""A model trained with follow-up gives the same curve by every way out."""

from datetime import datetime, timedelta

import pytest
from fhirclient.models.riskassessment import RiskAssessment
from pydantic import TypeAdapter

from service.api import schemas
from service.ehr.cds.hooks import _summary
from tests.support import cohorts
from tests.support.records import bundle, condition, patient_view, person
from tests.support.server import eventually, query

DAYS = [91, 183, 274, 365, 457, 548, 639, 730]
SPANS = [*(f"{n} months" for n in (3, 6, 9)), "1 year"]
SPANS += [*(f"{n} months" for n in (15, 18, 21)), "2 years"]
RECORD = (person(), condition("missed doses"), condition("insomnia"))
RETRY = {"Idempotency-Key": "once"}


@pytest.fixture
def service(serve, models, followed):
    cohorts.copy_model(followed, models)
    return serve(default_model="followed")


def test_predict_a_batch_a_retry_and_the_log_agree_with_the_model(service, followed):
    first, again = (service.predict(headers=RETRY) for _ in range(2))
    assert first.text == again.text
    answer = first.json()
    patients = [cohorts.PATIENT | {"model": "trial"}, {"symptoms": ["cough"]}, cohorts.PATIENT]
    plain, other, same = service.post("/predict/batch", json={"patients": patients}).json()[
        "results"
    ]
    logged = service.get(f"/predictions/{answer['id']}").json()
    expected = [each["probability"] for each in followed.predict(**cohorts.PATIENT)["risks"]]
    for each in (answer, same, logged):
        assert [point["days"] for point in each["risks"]] == DAYS
        assert [point["probability"] for point in each["risks"]] == pytest.approx(
            expected, abs=1e-6
        )
    for each in (answer, other):
        assert each["risks"][-1] == {
            "days": each["horizon_days"],
            "probability": each["probability"],
        }
    assert (plain["horizon_days"], plain["risks"]) == (None, None)

    documented = service.get("/openapi.json").json()["components"]["schemas"]
    detail, other = (service.get(f"/models/{name}").json() for name in ("followed", "trial"))
    for name, body in [
        ("SentPrediction", answer),
        ("SentPrediction", plain),
        ("LoggedPrediction", logged),
    ]:
        TypeAdapter(getattr(schemas, name)).validate_python(body)
        assert {"horizon_days", "risks"} <= set(documented[name]["required"]) <= set(body)
    assert (detail["risk_days"], detail["risk_spans"]) == (DAYS, SPANS)
    assert (detail["within"], other["within"], other["risk_days"]) == ("within 2 years", "", None)


def test_reproduce_checks_the_whole_curve(service):
    answer = service.predict().json()
    service.command("reproduce", answer["id"])
    earliest = repr(answer["risks"][0]["probability"])
    query(
        service.database_url,
        f"UPDATE predictions SET response = replace(response, '{earliest}', '0')",
    )
    assert "before the horizon" in service.command("reproduce", answer["id"], check=False)


def test_a_row_logged_without_the_fields_gives_null_for_them(service):
    answer = service.predict(headers=RETRY, model="trial").json()
    without = "json_remove(response, '$.risks', '$.horizon_days')"
    query(service.database_url, f"UPDATE predictions SET response = {without}")
    assert service.predict(headers=RETRY, model="trial").json() == answer
    assert answer.items() <= service.get(f"/predictions/{answer['id']}").json().items()


def test_a_risk_assessment_has_each_point_with_the_horizon_first(service, models):
    def assess():
        return service.post("/fhir/Patient/$predict", json=bundle(*RECORD), headers=RETRY).json()

    risk = assess()
    RiskAssessment(risk, strict=True)
    logged = service.get(f"/predictions/{risk['id']}").json()
    assert risk["prediction"][0]["probabilityDecimal"] == logged["probability"]
    for given, point, words in zip(risk["prediction"][::-1], logged["risks"], SPANS, strict=True):
        start, end = (datetime.fromisoformat(given["whenPeriod"][k]) for k in ("start", "end"))
        assert start == datetime.fromisoformat(logged["as_of"])
        assert end - start == timedelta(point["days"])
        assert given["probabilityDecimal"] == point["probability"]
        assert given["outcome"] == {"text": logged["target"]}
        assert f"within {words}" in given["rationale"]
        assert f"{point['probability']:.1%}" in given["rationale"]

    cohorts.another_horizon(models, "followed", "v2", 90)
    eventually(lambda: service.get("/models/followed").json()["version"] == "v2")
    assert assess() == risk


def test_a_card_says_the_horizon_with_each_number(service):
    (card,) = service.post("/cds-services/followed", json=patient_view(*RECORD)).json()["cards"]
    logged = service.get(f"/predictions/{card['uuid']}").json()
    event, share = f"{logged['target']} within 2 years", f"{logged['probability']:.1%}"
    schemas.Card.model_validate(card)
    assert card["summary"].startswith(f"Risk of {event}: {share}")
    assert f"{event} is {share}" in card["detail"]
    assert f"{logged['risks'][3]['probability']:.1%} within 1 year" in card["detail"]


@pytest.mark.parametrize("name", ["relapse within 2 years", "x" * 80 + " within 2 years"])
def test_a_summary_fits_and_says_the_horizon_once(name):
    answer = {"target": name, "probability": 1e-5, "threshold": 1e-4, "flagged": False}
    summary = _summary(answer | {"horizon_days": 730, "risks": [{}]})
    assert summary.count("within 2 years") == 1
    longest = _summary(answer | {"horizon_days": 10_000, "risks": [{}]})
    assert len(f"Demo, not for clinical use. {longest}") < 140
