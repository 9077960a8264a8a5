"""Choosing the risk from which a patient is flagged. Arrays are (row,)."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from aminet.arrays import Array
from aminet.metrics.figures import Auc, Share, decisions
from aminet.metrics.intervals import Estimate, Measured
from aminet.metrics.subgroups import is_small

FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


class ThresholdRow(TypedDict):
    """A figure is None where it rests on a few patients."""

    threshold: float
    is_chosen: bool
    flagged: Estimate | None
    sensitivity: Estimate | None
    false_per_true: Estimate | None


def choose_threshold(risks: Array, labels: Array, rule: str, weights: Array | None = None) -> float:
    """`rule` is `youden`, or `sensitivity=`, `specificity=` or `risk=` with a proportion. `alerts=`
    needs whole timelines, so Youden's index stands in until those have been scored."""
    name, _, target = rule.partition("=")
    if name == "risk":
        return float(target)
    weights = np.ones(len(risks)) if weights is None else weights
    risks, events, weights = (each[weights > 0] for each in (risks, labels == 1, weights))
    sensitivity, false_alarms = (
        np.r_[0, np.cumsum(each)] / np.cumsum(each)[-1]
        for each in Auc(-risks, events).tally(weights)
    )
    if name == "sensitivity":
        index = int(np.argmax(sensitivity >= float(target)))
    elif name == "specificity":
        index = int(np.flatnonzero(1 - false_alarms >= float(target))[-1])
    else:
        index = 1 + int(np.argmax((sensitivity - false_alarms)[1:]))
    # Halfway to the next patient, so that rounding cannot move anyone across.
    cuts = np.r_[1.0, np.unique(risks)[::-1], 0.0]
    return float(cuts[index : index + 2].mean())


def threshold_table(
    risks: Array, events: Array, weights: Array, patients: Array, chosen: float
) -> Iterator[ThresholdRow]:
    """From the highest. The others are round, so that none is one patient's risk."""
    cuts = {float(f"{cut:.2g}") for cut in np.quantile(risks, 1 - np.array(FLAGGED_SHARES))}
    for cut in sorted(cuts - {float(f"{chosen:.2g}"), 0, 1} | {chosen}, reverse=True):
        flagged = risks >= cut
        sides = (flagged & events, flagged & ~events, flagged)
        true, false, any_kind = is_small(np.array([len(np.unique(patients[s])) for s in sides]))
        figures = decisions(flagged, events) | {"flagged": Share(flagged)}
        flags, caught, ppv = (
            None if is_hidden else Measured.of(figures[name], weights)
            for name, is_hidden in {
                "flagged": any_kind,
                "sensitivity": true or false,
                "ppv": true or false,
            }.items()
        )
        if cut == chosen or (flags and flags.value):
            yield ThresholdRow(
                threshold=cut,
                is_chosen=cut == chosen,
                flagged=flags and flags.estimate(patients),
                sensitivity=caught and caught.estimate(patients),
                false_per_true=_odds_against(ppv, patients) if ppv and ppv.value else None,
            )


def _odds_against(share: Measured, patients: Array) -> Estimate:
    low, high = share.interval(patients)
    return Estimate(value=1 / share.value - 1, low=1 / high - 1, high=1 / max(low, 1e-6) - 1)
