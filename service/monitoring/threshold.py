"""A version that differs only in its threshold, which is set on the logged predictions."""

import html

from aminet.errors import AminetError
from aminet.metrics.thresholds import choose_threshold
from aminet.model.manifest import Manifest, new_version
from aminet.model.options import TrainingOptions
from service.monitoring.alerts import timeline_of
from service.monitoring.performance import ScoredVisits
from service.outcomes.visits import MOSTLY_KNOWN, Labelled

FEWEST = 10  # Alerts, or patients of each outcome.
_UNMOVED = ("auc", "average_precision", "brier", "mean_probability", "observed_", "calibration_")


def with_threshold(manifest: Manifest, rule: str, labelled: Labelled) -> Manifest:
    """It has none of the figures that were measured at the old one."""
    if manifest.threshold is None:
        raise AminetError("A model of several classes has no threshold.")
    asked = TrainingOptions.of({"threshold": rule})
    figures = {k: v for k, v in manifest.performance.items() if k.startswith(_UNMOVED)}
    changed = manifest.model_copy(
        update={
            "threshold": _threshold(manifest, asked, labelled),
            "training": manifest.training.model_copy(update={"threshold": asked.threshold}),
            "parent": manifest.version,
            "performance": figures,
        }
    )
    return changed.model_copy(update=new_version(changed.model_dump_json().encode()))


def _threshold(manifest: Manifest, asked: TrainingOptions, labelled: Labelled) -> float:
    if rate := asked.alert_rate:
        if not manifest.study.interval_days:
            raise AminetError("alerts=N needs a model whose study repeats. Choose another rule.")
        found = timeline_of(labelled, manifest)
        if not found or rate * found.timeline.days_at_risk / 100 < FEWEST:
            raise AminetError(f"The log of {manifest.version} is too short to set that rate on.")
        return found.timeline.threshold_for(found.risks, rate)
    sample = ScoredVisits(labelled.visits, manifest, manifest.target.horizon_days)
    if not asked.threshold.startswith("risk="):
        if min(sample.patients_by_event) < FEWEST or not sample.weights.any():
            raise AminetError(
                f"That rule needs {FEWEST} patients with the event and {FEWEST} without, past "
                f"their horizon. The log of {manifest.version} has fewer."
            )
        # Which events were reported hardly moves a sensitivity. Missing non-events move the rest.
        is_partial = labelled.outcomes < MOSTLY_KNOWN * labelled.predictions
        if is_partial and not asked.threshold.startswith("sensitivity="):
            raise AminetError(
                f"Only {labelled.outcomes / labelled.predictions:.0%} of outcomes are known, and "
                f"that rule needs {MOSTLY_KNOWN:.0%}. Report the others first."
            )
    return choose_threshold(sample.risks, sample.hits, asked.threshold, sample.weights)


def with_notice(report: bytes, manifest: Manifest) -> bytes:
    said = (
        f"This is the report of version {manifest.parent}. Version {manifest.version} flags from "
        f"{manifest.threshold:.1%} instead ({manifest.training.threshold}, on logged predictions), "
        "so the figures for flags and alerts below are not its own."
    )
    notice = f'<main>\n<p class="notice"><strong>{html.escape(said)}</strong></p>'
    return report.replace(b"<main>", notice.encode(), 1)
