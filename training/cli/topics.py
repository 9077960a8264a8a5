"""What `--help TOPIC` prints."""

from aminet.options import Options
from aminet.reference import described, entry, rules

CONFIG = "config"
TOPICS = {
    "files": ("training.sources.files", "aminet.drafts"),
    "tables": (
        "training.cohort.labels",
        "training.cohort.kinds",
        "training.cohort.table_reader",
        "training.cohort.vocabulary",
    ),
    "follow-up": ("training.cohort.follow_up", "training.recipes.survival"),
    "histories": (
        "training.sources.history",
        "training.sources.omop",
        "training.sources.fhir",
        "training.sources.meds",
    ),
    "databases": ("training.sources.extract",),
    "time": ("aminet.time", "training.sources.times", "training.cohort.billing"),
    "studies": (
        "training.cohort.study",
        "training.cohort.listed",
        "training.cohort.history_reader",
    ),
    "findings": ("aminet.findings.summariser", "training.recipes.selection"),
    "reports": (
        "training.report.content",
        "training.report.evidence",
        "training.pipeline.later",
        "training.report.against",
        "aminet.metrics.alerts",
        "training.validation.overlap",
    ),
    "versions": ("aminet.model.store",),
    "scores": ("training.pipeline.score_sheet",),
    "runs": ("training.running.due", "training.running.notify", "training.running.survey"),
    "faults": ("training.running.export", "training.running.quiet"),
    "comparisons": (
        "training.comparison.results",
        "training.comparison.candidates",
        "training.comparison.vectors",
        "training.runtime.cluster",
    ),
}


def topic(name: str, options: type[Options]) -> str:
    if name != CONFIG:
        return rules(*TOPICS[name])
    flags = {
        field.alias or key for key, field in options.model_fields.items() if field.json_schema_extra
    }
    keys = (entry(key, text) for key, text in described(options) if key not in flags)
    return "\n".join(["A config holds any flag, with _ for -, and these tables:\n", *keys])
