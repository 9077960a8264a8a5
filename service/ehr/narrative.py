"""A prediction in plain sentences, for a RiskAssessment or a card."""

import re
from collections.abc import Iterator

from service.ehr.charting.chart import NOT_A_FINDING, Chart
from service.inference.network.targets import span, with_horizon
from service.inference.prediction import Risk, SentPrediction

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
