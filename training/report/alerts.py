"""What alerts cost and catch at several thresholds, with intervals over patients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.alerts import AlertCounts, Timeline
from aminet.metrics.intervals import estimate
from aminet.metrics.subgroups import FEWEST_SHOWN, is_small, levels_of, withheld
from training.cohort.cohort import Cohort
from training.validation.held_out import ScoredTimeline

FIGURES = ("alert_rate", "events_caught", "lead_hours", "alerts_per_true")
ROUND_RATES = np.outer(10.0 ** np.arange(-4, 5), [1, 2, 5]).ravel()
RATES_SHOWN, MOST_POINTS = 6, 12
RATE_TOLERANCE = 0.2


def alerts(
    watched: ScoredTimeline,
    threshold: float,
    cohort: Cohort,
    groupings: Sequence[str],
    *,
    direction: int | None,
    seed: int,
) -> dict[str, Any] | None:
    """None where a few patients had the event. `direction` is that of --against's score, if there
    is one: 1 where higher is worse, and -1 where lower is."""
    timeline, risks = watched.timeline, watched.risks
    everything = timeline.tally(timeline.alerts(np.ones(len(risks), bool)))
    if np.count_nonzero(everything.events) < FEWEST_PATIENTS:
        return None
    rates = _rates_around(timeline.rate(risks >= threshold), timeline)
    cuts = {_rounded(timeline.threshold_for(risks, rate)) for rate in rates}
    levels = {
        name: dict(levels_of(watched.cells(name), timeline.patients, cohort.kind_of(name), name))
        for name in groupings
    }
    rows = []
    for cut in sorted(cuts - {_rounded(threshold)} | {threshold}, reverse=True):
        raised = timeline.alerts(risks >= cut)
        row = {"threshold": cut, "is_chosen": cut == threshold}
        row |= _figures(timeline.tally(raised), seed)
        rows.append(row | {"subgroups": list(_subgroups(timeline, raised, levels, seed))})
    return {
        "scorer": watched.scorer,
        "is_sample": watched.is_sample,
        "patients": len(everything.days),
        "predictions": int(timeline.is_regular.sum()),
        "interim": int((~timeline.is_regular).sum()),
        "patient_days": round(everything.days.sum()),
        "events": int(everything.events.sum()),
        "is_censored": not timeline.is_known.all(),
        "most_rate": timeline.rate(np.ones(len(risks), bool)),
        "thresholds": rows,
        "against": list(_against(watched, rates, direction, seed)) if direction else [],
    }


def chosen_row(found: dict[str, Any]) -> dict[str, Any]:
    rows: list[dict[str, Any]] = found["thresholds"]
    return next(row for row in rows if row["is_chosen"])


def _rates_around(rate: float, timeline: Timeline) -> list[float]:
    """The round rates that are nearest, of those that these predictions can give."""
    most = timeline.rate(np.ones(len(timeline.patients), bool))
    fewest = 100 * FEWEST_PATIENTS / timeline.days_at_risk
    rates = ROUND_RATES[(fewest <= ROUND_RATES) & (most > ROUND_RATES)]
    distances = np.abs(np.log(rates / max(rate, fewest)))
    return [float(rates[at]) for at in np.argsort(distances) if distances[at] > 0.1][:RATES_SHOWN]


def _against(
    watched: ScoredTimeline, rates: Sequence[float], direction: int, seed: int
) -> Iterator[dict[str, Any]]:
    """At each of a score's points or, where it has many, at about the model's rates."""
    timeline, scores = replace(watched.timeline, risks=None), direction * watched.scores
    points = np.unique(scores[~np.isnan(scores)])
    if len(points) > MOST_POINTS:
        cuts = [timeline.threshold_for(scores, rate) for rate in rates]
        # With the point on each side of a rate, since a coarse score may jump far past it.
        above = np.searchsorted(points, cuts)
        is_coarse = len(points) <= MOST_POINTS**2
        points = points[np.r_[above, above - is_coarse].clip(0).astype(int)]
    for point in sorted(set(map(_rounded, points)), reverse=True):
        tally = timeline.tally(timeline.alerts(scores >= point))
        if np.count_nonzero(tally.alerts) >= FEWEST_PATIENTS:
            yield {"threshold": direction * point + 0.0} | _figures(tally, seed)


def _subgroups(
    timeline: Timeline, raised: Array, levels: dict[str, dict[str, Array]], seed: int
) -> Iterator[dict[str, Any]]:
    for name, own in levels.items():
        tallies = {level: timeline.tally(raised, chosen) for level, chosen in own.items()}
        with_event = np.array([np.count_nonzero(each.events) for each in tallies.values()])
        # The other levels' counts would give a lone small one away.
        hidden = withheld(is_small(with_event), with_event)
        for (level, tally), is_hidden in zip(tallies.items(), hidden, strict=True):
            if (patients := int(np.count_nonzero(tally.days))) >= FEWEST_SHOWN:
                events = None if is_hidden else int(tally.events.sum())
                row = {"name": name, "level": level, "patients": patients, "events": events}
                yield row | _figures(tally, seed, hides_events=is_hidden)


def _figures(tally: AlertCounts, seed: int, *, hides_events: bool = False) -> dict[str, Any]:
    """A figure that rests on a few patients is None."""
    rests_on = {
        "alert_rate": tally.alerts,
        "events_caught": tally.caught,
        "lead_hours": tally.caught,
        "alerts_per_true": tally.true,
    }
    names = [
        name
        for name in (FIGURES[:1] if hides_events else FIGURES)
        if not 0 < np.count_nonzero(rests_on[name]) < FEWEST_PATIENTS
    ]
    own = tally.of_those_present()
    statistics = {name: getattr(own, name) for name in names}
    return dict.fromkeys(FIGURES) | estimate(statistics, np.arange(len(own.days)), seed=seed)


def _rounded(value: float) -> float:
    """So that the threshold that is shown is the one measured, and is no one patient's risk."""
    return float(f"{value:.3g}")


def verdict(found: dict[str, Any]) -> str:
    row = chosen_row(found)
    rate, caught, lead, per_true = (row[name] and row[name]["value"] for name in FIGURES)
    if rate is None:
        return f"At its threshold it alerts for under {FEWEST_PATIENTS} patients."
    said = f"At its threshold it raises {rate:,.3g} alerts for each 100 patient-days."
    if caught and lead and per_true:
        said += (
            f" They warn of {caught:.0%} of events, a median of {_ahead(lead)} ahead, and "
            f"1 alert in {per_true:,.1f} is true."
        )
    if found["scorer"] == "apparent":
        said += " That is on its own training patients, which flatter it."
    return said


def _ahead(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours < 72 else f"{hours / 24:,.1f} days"


def missed_rate(found: dict[str, Any], asked: float | None) -> list[str]:
    """A warning, if the threshold was set for a rate that it is far from."""
    reached = (chosen_row(found)["alert_rate"] or {"value": 0})["value"]
    if not asked or abs(reached - asked) <= RATE_TOLERANCE * asked:
        return []
    return [
        f"The threshold was set for {asked:g} alerts for each 100 patient-days, and is far from "
        f"that here. Flagging every prediction would give {found['most_rate']:,.3g}."
    ]
