"""What the OpenAPI document says beyond its routes: each group's rules, and a glossary."""

from typing import Any

from aminet.reference import rules

GROUPS = {
    "Errors and limits": ("service.api.problems", "service.api.body", "service.api.connections"),
    "Who may call": ("service.auth.access", "service.auth.people"),
    "Predict": (
        "service.serving.request",
        "aminet.model.checks",
        "aminet.findings.plausibility",
        "aminet.model.targets",
        "aminet.model.questions",
        "service.db.log",
        "service.serving.scheduler",
    ),
    "Log": ("service.api.predictions", "service.outcomes.reports"),
    "Worklist": ("service.worklist.listing", "service.worklist.census", "service.db.reviews"),
    "Runs": ("service.api.runs",),
    "Models": ("aminet.model.store",),
    "Monitoring": (
        "service.monitoring.traffic",
        "service.outcomes.visits",
        "service.monitoring.performance",
        "service.monitoring.alerts",
        "service.monitoring.drift",
        "service.monitoring.causes",
        "service.monitoring.shadow",
    ),
    "Notes": ("aminet.consultation.notes", "aminet.consultation.text_model"),
    "FHIR": (
        "service.api.fhir",
        "service.ehr.answers",
        "service.ehr.charting.chart",
        "service.ehr.charting.table",
        "service.ehr.charting.history",
        "aminet.fhir.codes",
        "aminet.fhir.bundles",
    ),
    "CDS Hooks": (
        "service.ehr.cds.hooks",
        "service.auth.cds",
        "service.ehr.cds.queries",
        "service.ehr.cds.prefetch",
        "service.ehr.cds.fetching",
    ),
    "Operations": ("service.monitoring.gauges",),
}
# For each field or parameter of this name that has no description of its own.
GLOSSARY = {
    "model": "The model's name.",
    "version": "The id of a version of the model. In a query, the default is the active one.",
    "patient_id": "The caller's id for the patient. It is logged, and never scored.",
    "encounter_id": "The caller's id for the visit or the stay.",
    "id": "The logged prediction's id.",
    "as_of": "The time at which it holds. With no offset it is in the model's zone, or else UTC.",
    "created_at": "When it was made.",
    "caller": "The name of the key or the person that sent it.",
    "ward": "The patient's ward, as last recorded.",
    "bed": "The patient's bed, as last recorded.",
    "kind": "The kind of finding.",
    "state": "Whether the finding is present, was denied, or has a value.",
    "unit": "That of its number.",
    "range": "Of its numbers in training, rounded.",
    "categories": "Those that the model knows.",
    "aliases": "Other names and codes for it.",
    "probability": "The calibrated risk.",
    "threshold": "The risk from which a patient is flagged. Null with several classes.",
    "flagged": "Whether the risk is at or above the threshold.",
    "outcome": "True, false or a class. Null if there is none, or to withdraw one.",
    "observed_at": "When the event happened, or when the patient was last known to be free of it.",
    "competing": "Whether something ruled the event out then, such as death.",
    "message": "What is wrong, for a person to read.",
    "results": "One for each item, in order, with an error in place of a bad one.",
    "limit": "The most to give.",
    "may_take_off": "Whether no run can see the patient, so that a person may take them off.",
    "listed_at": "When the list was made of the alerts that are due. A claim repeats it.",
    "alarms": "Each check that fails.",
    "records": "The predictions that were measured.",
    "patients": "How many different patients.",
    "replayed": "How many of those measured were replays.",
    "auc": "The area under the ROC curve.",
    "accuracy": "The share whose likeliest class was right.",
    "sensitivity": "The share of those with the event who were flagged.",
    "specificity": "The share of those without the event who were not flagged.",
    "mean_probability": "The mean predicted risk.",
    "observed_rate": "The share with the event, allowing for censoring.",
    "alert_rate": "Alerts for each 100 patient-days.",
    "events_caught": "The share of events with an alert in the horizon before them.",
    "alerts_per_true": "Alerts for each true one.",
    "training": "The share of patients in training.",
    "live": "The share of patients in the window.",
    "resourceType": "The kind of FHIR R4 resource.",
}


def explain(document: dict[str, Any]) -> dict[str, Any]:
    # Folded, so that the routes stay on the first screen.
    document["info"]["description"] = "\n\n".join(
        f"<details><summary>Rules: {name}</summary>\n\n"
        + "\n\n---\n\n".join(map(rules, modules))
        + "\n\n</details>"
        for name, modules in GROUPS.items()
    )
    for name, field in fields_in(document):
        if name in GLOSSARY:
            field.setdefault("description", GLOSSARY[name])
    return document


def fields_in(part: Any) -> list[tuple[str, dict[str, Any]]]:
    """Every schema's properties and every route's parameters, each with its name."""
    if isinstance(part, list):
        return [field for each in part for field in fields_in(each)]
    if not isinstance(part, dict):
        return []
    own = [*part.get("properties", {}).items()]
    own += [(each["name"], each) for each in part.get("parameters", ())]
    return own + fields_in(list(part.values()))
