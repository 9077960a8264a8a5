"""A prediction for an EHR: in plain sentences, and as the resources that `$predict` gives.

A RiskAssessment holds:

- `id`: the prediction's id. Use it to report the outcome.
- `prediction`: one for each class, or for each time of the risk curve.
- `prediction.probabilityDecimal`: the probability, from 0 to 1. For a percentage, set
  `AMINET_FHIR_PROBABILITY_SCALE=100`.
- `prediction.rationale`: the percentage, the threshold and the leading findings, in words.
- `prediction.whenPeriod`: the period from the as-of time, if the model has a horizon.
- The extension `urn:aminet:interval`: the prediction's interval, as a `valueRange`.
- The extension `urn:aminet:in-differential`: a mark on each prediction in the differential.
- `basis`: the resources that were used. For a model of histories, the latest for each code.
- `note`: warnings, how many of the model's findings the record covered, and what was left out and
  why.

In a silent trial, only the scope `read` gets `prediction`. `prediction[0]` is always the likeliest
class, or the risk at the horizon. The rest follow from highest to lowest, so a risk curve runs
backwards in time. Its risks are cumulative: do not add them up.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Any

from aminet.findings.prediction import Risk, SentPrediction
from aminet.model.targets import span, with_horizon
from service.ehr.charting.chart import NOT_A_FINDING, Chart

MOST_NAMED, MOST_LEADING = 12, 5
SILENT = "The model is in a silent trial. Its risks are logged, and are not for clinicians."
# Markdown's marks, and what turns a bare address into a link.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&@$#]|:(?=//)|(?<=www)\.|^[-+]|(?<=^\d)[.)](?= )", re.I)


def escaped(text: str) -> str:
    """Cards' details and FHIR's notes are Markdown, and names in them must stay text."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def percent(share: float) -> str:
    """Never 0% or 100%, which would read as certainty."""
    if not 0.001 <= share <= 0.999:
        return "under 0.1%" if share < 0.001 else "over 99.9%"
    return f"{share:.1%}"


def risk(prediction: SentPrediction) -> str:
    event = with_horizon(prediction["target"], prediction["horizon_days"])
    sentence = f"The probability of {event} is {percent(prediction['probability'])}"
    if prediction["threshold"] is not None:
        side = "at or above" if prediction["flagged"] else "below"
        sentence += f", {side} the threshold of {percent(prediction['threshold'])}"
    usual = f"In the training cohort it was {percent(prediction['base_rate'])}."
    return " ".join([f"{sentence}.", usual, *_how_sure(prediction)])


def _how_sure(prediction: SentPrediction) -> Iterator[str]:
    if interval := prediction["interval"]:
        low, high = map(percent, interval)
        yield f"The 95% interval for the risk of patients like this one is {low} to {high}."
    if names := prediction["differential"]:
        listed = (f"{name} ({percent(prediction['probabilities'][name])})" for name in names)
        yield f"The differential is {', '.join(listed)}. Only the model's own classes are weighed."


def earlier_risks(prediction: SentPrediction) -> list[Risk]:
    return (prediction["risks"] or [])[:-1]


def risk_within(point: Risk) -> str:
    return f"{percent(point['probability'])} within {span(point['days'])}"


def leading(prediction: SentPrediction) -> Iterator[str]:
    for each in sorted(prediction["findings"], key=lambda f: -abs(f["contribution"]))[
        :MOST_LEADING
    ]:
        value, amount = each.get("value", each["state"]), each["contribution"]
        shown = f"{value:.6g}" if isinstance(value, float) else value
        effect = "barely moves" if abs(amount) < 0.05 else "raises" if amount > 0 else "lowers"
        yield (
            f"{each['name']}, {shown}: {effect} the probability "
            f"(contribution {amount:+.2f}, attention {each['attention']:.0%})"
        )


def cautions(prediction: SentPrediction, chart: Chart) -> list[str]:
    # Most of any record is unknown to a model, and `coverage` names what was left out.
    warnings = (each for each in prediction["warnings"] if each["code"] != "many_unknown")
    silent = [SILENT] if prediction["silent"] else []
    return [*silent, *(warning["message"] for warning in warnings), *chart.remarks]


def coverage(chart: Chart, *, with_unknown: bool = True) -> Iterator[str]:
    """How much of the model the record covered, then what was left out and why."""
    total = len(chart.model.manifest.vocabulary.findings)
    yield (
        f"The record covers {len(chart.findings)} of the model's {total} findings. "
        "A symptom that it does not mention counts as not present."
    )
    if chart.as_of:
        yield f"The record was read as of {chart.as_of.isoformat()}."
    for reason, count in (+chart.passed_over).items():
        yield f"Left out, {reason}: {count:,} of its entries."
    if chart.converted:
        yield f"Converted from another unit: {'; '.join(chart.converted)}."
    if any(item.kind == "OperationOutcome" for item in chart.record.items):
        yield "The server withheld kinds of data that its client may not see."
    for reason, names in sorted(chart.left_out.items(), key=lambda each: each[0] == NOT_A_FINDING):
        if reason == NOT_A_FINDING and not with_unknown:
            yield f"Left out, {reason}: {len(names):,} others."
            continue
        most = MOST_NAMED if reason == NOT_A_FINDING else 10 * MOST_NAMED
        more = f"; and {len(names) - most:,} more" if len(names) > most else ""
        yield f"Left out, {reason}: {'; '.join(list(names)[:most])}{more}."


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
    target, start = answer["target"], as_of.astimezone(UTC) if as_of else answer["created_at"]

    def prediction(outcome: str, share: float, days: float | None, rationale: str) -> Json:
        when = {"whenPeriod": {"start": start, "end": start + timedelta(days)}} if days else {}
        stated = {"outcome": {"text": outcome}, "probabilityDecimal": scale * share}
        return stated | when | {"rationale": rationale}

    horizon, shares = answer["horizon_days"], answer.get("probabilities", {})
    explanation = " ".join(f"{each}." for each in leading(answer))
    made = [prediction(target, answer["probability"], horizon, f"{risk(answer)} {explanation}")]
    if interval := answer["interval"]:
        low, high = ({"value": scale * end} for end in interval)
        # FHIR takes a decimal or a range as the probability, never both.
        made[0]["extension"] = [{"url": INTERVAL_URL, "valueRange": {"low": low, "high": high}}]
    for outcome, share in sorted(shares.items(), key=lambda each: -each[1]):
        if outcome != target:
            rationale = f"The probability of {outcome} is {percent(share)}."
            made.append(prediction(outcome, share, horizon, rationale))
    for each in made[: len(answer["differential"] or ())]:
        each["extension"] = [{"url": DIFFERENTIAL_URL, "valueBoolean": True}]
    for point in reversed(earlier_risks(answer)):
        rationale = f"The probability is {risk_within(point)}."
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
    notes = [*cautions(answer, chart), *coverage(chart)]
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
        "parameter": [
            dict(zip(fields, parameter, strict=True), max="1") for parameter in parameters
        ],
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
