"""The resources with which FHIR's `$predict` operation answers."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import Any

from service.ehr import narrative
from service.ehr.charting.chart import Chart
from service.ehr.narrative import escaped
from service.inference.prediction import SentPrediction

MEDIA_TYPE = "application/fhir+json"
INTERVAL_URL = "urn:aminet:interval"
DIFFERENTIAL_URL = "urn:aminet:in-differential"
Json = dict[str, Any]
_ISSUE_TYPES = {
    401: "login",
    403: "forbidden",
    404: "not-found",
    405: "not-supported",
    408: "timeout",
    413: "too-long",
    429: "throttled",
    500: "exception",
    503: "transient",
}
_ISSUE_TYPES_BY_CODE = {
    "invalid_json": "structure",
    "invalid_request": "invalid",
    "incomplete_record": "incomplete",
}


def _predictions(answer: SentPrediction, scale: int, as_of: datetime | None) -> list[Json]:
    """Highest first, so that the first is always the answer's `probability`."""
    target, start = answer["target"], as_of or answer["created_at"]

    def prediction(outcome: str, share: float, days: float | None, rationale: str) -> Json:
        when = {"whenPeriod": {"start": start, "end": start + timedelta(days)}} if days else {}
        stated = {"outcome": {"text": outcome}, "probabilityDecimal": scale * share}
        return stated | when | {"rationale": rationale}

    horizon, shares = answer["horizon_days"], answer.get("probabilities", {})
    explanation = " ".join(f"{each}." for each in narrative.leading(answer))
    made = [
        prediction(
            target, answer["probability"], horizon, f"{narrative.risk(answer)} {explanation}"
        )
    ]
    if interval := answer["interval"]:
        low, high = ({"value": scale * end} for end in interval)
        # FHIR takes a decimal or a range as the probability, never both.
        made[0]["extension"] = [{"url": INTERVAL_URL, "valueRange": {"low": low, "high": high}}]
    for outcome, share in sorted(shares.items(), key=lambda each: -each[1]):
        if outcome != target:
            rationale = f"The probability of {outcome} is {narrative.percent(share)}."
            made.append(prediction(outcome, share, horizon, rationale))
    for each in made[: len(answer["differential"] or ())]:
        each["extension"] = [{"url": DIFFERENTIAL_URL, "valueBoolean": True}]
    for point in reversed(narrative.earlier_risks(answer)):
        rationale = f"The probability is {narrative.risk_within(point)}."
        made.append(prediction(target, point["probability"], point["days"], rationale))
    return made


def risk_assessment(answer: SentPrediction, chart: Chart, *, scale: int) -> Json:
    """`answer`, with `chart`'s resources as its basis. A probability runs from 0 to `scale`."""
    basis = [
        {"reference": address, "display": name}
        for name, addresses in sorted(chart.sources.items())
        for address in addresses
    ]
    address, model = chart.record.address, f"{answer['model']}@{answer['version']}"
    notes = [*narrative.cautions(answer, chart), *narrative.coverage(chart)]
    return {
        "resourceType": "RiskAssessment",
        "id": answer["id"],
        "status": "final",
        "method": {
            "coding": [{"system": "urn:aminet:model", "code": model}],
            "text": f"AMI-Net+, {model}",
        },
        "subject": {"reference": address} if address else {"display": "The Bundle's patient"},
        "occurrenceDateTime": answer["created_at"],
        **({"basis": basis} if basis else {}),
        "prediction": _predictions(answer, scale, chart.as_of),
        "note": [{"text": escaped(note)} for note in notes],
    }


def operation_outcome(problem: Json) -> Json:
    code = problem["code"]
    issue = {
        "severity": "error",
        "code": _ISSUE_TYPES.get(problem["status"]) or _ISSUE_TYPES_BY_CODE.get(code, "processing"),
        "details": {
            "coding": [{"system": "urn:aminet:error", "code": code}],
            "text": problem["detail"],
        },
        "diagnostics": problem["detail"],
    }
    if fields := [each["field"] for each in problem.get("errors", ())]:
        issue["expression"] = fields
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def capability_statement(now: datetime, *, scale: int) -> Json:
    parameters: Sequence[tuple[str, str, int, str, str]] = (
        ("model", "in", 0, "string", "Here or in the query. Needed without a default."),
        ("version", "in", 0, "string", "Here or in the query. By default, the active one."),
        (
            "as_of",
            "in",
            0,
            "dateTime",
            "Here or in the query. Nothing later counts. By default, now.",
        ),
        ("record", "in", 1, "Bundle", "One patient's whole record. It may be the body itself."),
        ("return", "out", 1, "RiskAssessment", f"probabilityDecimal runs from 0 to {scale}."),
    )
    fields = ("name", "use", "min", "type", "documentation")
    definition = {
        "resourceType": "OperationDefinition",
        "id": "predict",
        "name": "Predict",
        "status": "active",
        "kind": "operation",
        "affectsState": True,
        "code": "predict",
        "resource": ["Patient"],
        "system": False,
        "type": True,
        "instance": False,
        "parameter": [dict(zip(fields, each, strict=True), max="1") for each in parameters],
    }
    operation = {
        "name": "predict",
        "definition": "#predict",
        "documentation": "Takes a patient's Bundle, and returns a logged RiskAssessment.",
    }
    security = {"description": "An API key with the scope `predict`, as a Bearer token."}
    return {
        "resourceType": "CapabilityStatement",
        "contained": [definition],
        "status": "active",
        "date": now.date(),
        "kind": "instance",
        "software": {"name": "aminet", "version": version("aminet")},
        "implementation": {"description": "A clinical prediction service."},
        "fhirVersion": "4.0.1",
        "format": ["json"],
        "rest": [
            {
                "mode": "server",
                "security": security,
                "resource": [{"type": "Patient", "operation": [operation]}],
            }
        ],
    }
