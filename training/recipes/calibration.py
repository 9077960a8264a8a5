"""Calibration and the decision threshold, both fitted on out-of-fold predictions."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_softmax

from aminet.arrays import Array
from aminet.metrics.thresholds import choose_threshold
from aminet.model.manifest import Calibration
from aminet.model.targets import FollowUpTarget, Target
from training.cohort.follow_up import FollowUpLabels, curve_days
from training.cohort.labels import Labels
from training.recipes.survival import censoring_weights

# An uninformative model is flattened, and its ranking never reversed.
SMALLEST_SCALE = 0.01


def two_sided(logits: Array) -> Array:
    """A binary target's one logit as two classes."""
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits


def fit_calibration(logits: Array, labels: Array, weights: Array | float = 1) -> Calibration:
    """Platt scaling or, with several classes, temperature scaling with an offset for each.

    `logits` are (row, output), `labels` (row,) class indices, and `weights` (row,), such as IPCW.
    A weak L2 penalty towards no change keeps the fit finite under perfect separation.
    """
    outputs, logits = logits.shape[1], two_sided(logits.astype(np.float64))
    counts = np.reshape(weights, (-1, 1))
    truth = np.eye(logits.shape[1])[labels] * counts
    centre = logits.mean(axis=0)
    offset_pull = 0.01 if outputs == 1 else 1.0

    def loss(parameters: Array) -> tuple[float, Array]:
        scale, shifts = parameters[0], parameters[1:]
        log_p = log_softmax(scale * (logits - centre) + centre + shifts, axis=1)
        error = np.exp(log_p) * counts - truth
        value = -(truth * log_p).sum() + ((scale - 1) ** 2 + offset_pull * shifts @ shifts) / 2
        slope = (error * (logits - centre)).sum() + scale - 1
        return value, np.r_[slope, error.sum(axis=0) + offset_pull * shifts]

    bounds = [(SMALLEST_SCALE, None)] + [(None, None)] * len(centre)
    scale, *shifts = minimize(loss, np.r_[1, 0 * centre], jac=True, bounds=bounds).x
    offsets = (1 - scale) * centre + shifts
    return Calibration(scale=scale, offsets=np.diff(offsets) if outputs == 1 else offsets)


def calibrate(logits: Array, labels: Labels, rule: str) -> tuple[Calibration, float | None]:
    """From (row, output) logits. Only an event has a threshold, which `rule` chooses."""
    weights = labels.weights
    if isinstance(labels, FollowUpLabels):
        weights = censoring_weights(labels.follow_up, labels.horizon_days, logits[:, 0])
    calibration = fit_calibration(logits, labels.values, weights)
    if logits.shape[1] > 1:
        return calibration, None
    risks = expit(calibration.apply(logits)[:, 0])
    return calibration, choose_threshold(risks, labels.values, rule, weights)


def with_curve(target: Target, logits: Array, labels: Labels) -> Target:
    """With an offset of the (row, 1) calibrated logits for each earlier day's IPCW incidence."""
    if not (isinstance(labels, FollowUpLabels) and isinstance(target, FollowUpTarget)):
        return target
    follow_up, logits, days = labels.follow_up, logits[:, 0], curve_days(labels.horizon_days)

    def offset(day: float) -> float:
        weights = censoring_weights(follow_up, day, logits)
        # A continuity correction, since no event yet is no proof of no risk.
        events = np.clip(weights @ follow_up.had_event(day), 0.5, weights.sum() - 0.5)
        return float(brentq(lambda shift: weights @ expit(logits + shift) - events, -80, 80))

    rising = np.minimum(np.maximum.accumulate([*map(offset, days[:-1]), 0]), 0)
    return target.model_copy(update={"offsets": dict(zip(days, rising.tolist(), strict=True))})


def describe_threshold(rule: str) -> str:
    name, _, target = rule.partition("=")
    if name == "youden":
        return "the highest sum of sensitivity and specificity (Youden's index)"
    if name == "alerts":
        return f"{target} alerts for each 100 patient-days at risk"
    share = f"{float(target) * 100:g}%"
    return f"a fixed risk of {share}" if name == "risk" else f"a {name} of {share}"
