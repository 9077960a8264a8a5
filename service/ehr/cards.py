"""A prediction as a CDS Hooks card."""

import hashlib
import re
from typing import Any

from service.ehr import words
from service.ehr.chart import Chart
from service.ehr.words import escaped
from service.inference.network.targets import with_horizon
from service.inference.prediction import SentPrediction

# So that a summary stays under 140 characters.
LONGEST_NAME, LONGEST_NAME_WITH_HORIZON = 50, 34


def card(prediction: SentPrediction, chart: Chart) -> dict[str, Any]:
    manifest = chart.model.manifest
    earlier = ", ".join(map(words.risk_within, words.earlier_risks(prediction)))
    paragraphs = [
        *(f"**{escaped(each)}**" for each in words.cautions(prediction, chart)),
        escaped(words.risk(prediction)),
        *([f"This patient's earlier risk is {earlier}."] if earlier else []),
        "\n".join(f"- {escaped(each)}" for each in words.leading(prediction)),
        *map(escaped, words.coverage(chart)),
    ]
    return {
        "uuid": prediction["id"],
        "summary": "Demo, not for clinical use. " * manifest.demo + _summary(prediction),
        "indicator": "warning" if prediction["flagged"] else "info",
        "detail": "\n\n".join(paragraphs),
        "source": {
            "label": f"aminet, {prediction['model']}@{prediction['version']}",
            "topic": _topic(manifest.name),
        },
    }


def _topic(model: str) -> dict[str, str]:
    """Epic ties a dismissal to this code, which must be alphanumeric and outlast versions."""
    digest = hashlib.sha256(model.encode()).hexdigest()[:8]  # So that `a-b` is not `ab`.
    code = re.sub("[^A-Za-z0-9]", "", model) + digest
    return {"system": "urn:aminet:topic", "code": code, "display": model}


def _summary(prediction: SentPrediction) -> str:
    name, share = " ".join(prediction["target"].split()), words.percent(prediction["probability"])
    longest = LONGEST_NAME_WITH_HORIZON if prediction["risks"] else LONGEST_NAME
    if len(name) > longest:
        name = name[: longest - 1] + "…"
    if prediction["risks"]:  # Other models' summaries keep the wording that clients have seen.
        name = with_horizon(name, prediction["horizon_days"])
    if prediction["threshold"] is None:
        return f"Likeliest: {name}, {share}"
    side = "above" if prediction["flagged"] else "below"
    return (
        f"Risk of {name}: {share}, {side} the threshold ({words.percent(prediction['threshold'])})"
    )
