"""What a committee asks first, each answered in a sentence or two.

On a sound model the alarms together should go off for under one cohort in ten, so each needs a gap
that is both large and well past chance. `benchmarks.evidence` measures that.

- A fall on later patients or in a subgroup is an alarm from 0.04 in AUC, and miscalibration from an
  odds ratio of 1.25. Each also needs p < 0.01, shared among its tests.
- A part of a stay is named if under a fifth of its records before an event are flagged, even at the
  upper end of the interval.
- A finding is named if it leads over half of the flags. It is an alarm from three quarters of them,
  or of the true ones if its flags are right twice as often as the others.
- The baseline of age, sex and time in the stay is an alarm if it has nine tenths of the model's
  gain over chance.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple, TypedDict

import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import FEWEST_PATIENTS, History
from aminet.metrics.figures import Auc, Mean, Share
from aminet.metrics.intervals import Measured
from aminet.metrics.subgroups import FEWEST_SHOWN, NOT_RECORDED, is_stay_clock
from training.cohort.cohort import Cohort
from training.cohort.labels import ENOUGH_EVENTS
from training.report.subgroups import levels_by_name
from training.validation.held_out import NETWORK, OBVIOUS, HeldOut
from training.validation.scorecards import scorecard

ENOUGH = "Is there enough to know?"
CHANCE = 0.01  # Of a false alarm, for each of the four tests.
LARGE_FALL, LARGE_RATIO = 0.04, 1.25  # In AUC or accuracy; and between the rate and the mean risk.
ALMOST_NOTHING = 0.2  # A sensitivity.
MOST_FLAGS, NEARLY_ALL_FLAGS, LITTLE_BETTER = 0.5, 0.75, 0.9


class Answer(TypedDict):
    question: str
    answer: str
    is_alarm: bool


class Later(NamedTuple):
    since: str  # A day.
    held: HeldOut
    tested: Array  # A mask over the cohort's records.


class _Part:
    """Some held-out records' figures."""

    def __init__(self, cohort: Cohort, held: HeldOut, chosen: Array) -> None:
        """`held` is of the `chosen` records."""
        card, self._weights = scorecard(cohort.labels[chosen], held), cohort.labels.weights[chosen]
        self._groups, self._classes = cohort.groups[chosen], bool(cohort.labels.classes)
        sides = (side & (self._weights > 0) for side in (card.hits, ~card.hits))
        fewest = min(len(np.unique(self._groups[side])) for side in sides)
        self.is_shown = fewest >= FEWEST_PATIENTS and len(np.unique(self._groups)) >= FEWEST_SHOWN
        self.name = "accuracy" if self._classes else "AUC"
        self._card, self._fewest = card, fewest

    def _of(self, figure: Any) -> Measured:
        measured = Measured.of(figure, self._weights)
        assert measured is not None
        return measured

    @property
    def score(self) -> tuple[float, float]:
        """Its value and its variance, which a few cases can make look too small."""
        card = self._card
        own = self._of(Share(card.hits) if self._classes else Auc(card.risks, card.hits))
        floor = 0 if self._classes else 0.015 / self._fewest
        return own.value, max(own.variance(self._groups), floor)

    @property
    def sensitivity(self) -> tuple[float, float]:
        """And its upper end."""
        own = self._of(Share(self._card.held.flagged, self._card.hits))
        return own.value, own.interval(self._groups)[1]

    def miscalibration(self, z: float) -> str | None:
        said, seen = self._of(Mean(self._card.risks)).value, self._of(Share(self._card.hits))
        low, high = seen.interval(self._groups, z)
        ratio = (seen.value / (1 - seen.value)) / (said / (1 - said))
        if low <= said <= high or 1 / LARGE_RATIO < ratio < LARGE_RATIO:
            return None
        return f"it says {said:.1%} on average, where {seen.value:.1%} was observed"


def _z(tests: int) -> float:
    return NormalDist().inv_cdf(1 - CHANCE / tests)


def evidence(
    report: Mapping[str, Any], cohort: Cohort, held: HeldOut, later: Later | None, names: list[str]
) -> list[Answer]:
    """The alarms come first. `names` are the subgroups' columns."""
    history = cohort.provenance.history
    asked = {
        "Does it hold on later patients?": _later(report, cohort, held, later),
        "For whom, and when, does it fail?": _failures(cohort, held, names),
        "Does it beat the obvious?": [*_leader(held, cohort, history), *_obvious(report)],
        "Which threshold?": _threshold(report),
        ENOUGH: _enough(report),
    }
    answers = [
        Answer(
            question=question, answer=" ".join(s for s, _ in said), is_alarm=any(a for _, a in said)
        )
        for question, sentences in asked.items()
        if (said := sorted(sentences, key=lambda each: not each[1]))
    ]
    return sorted(answers, key=lambda each: not each["is_alarm"])


Sentences = Iterator[tuple[str, bool]]  # Each with whether it is an alarm.


def _later(
    report: Mapping[str, Any], cohort: Cohort, held: HeldOut, later: Later | None
) -> Sentences:
    if later is None:
        if report["kind"] == "cross-validation":
            why = (
                "too few come before or after the cut"
                if cohort.period
                else "the records have no dates"
            )
            yield f"Not tested, as {why}. It may do worse on them.", False
        return
    own, rest = (
        _Part(cohort, later.held, later.tested),
        _Part(cohort, held[~later.tested], ~later.tested),
    )
    if not (own.is_shown and rest.is_shown):
        yield "Too few of them had one of the outcomes to say.", False
        return
    (score, variance), (earlier, other) = own.score, rest.score
    is_worse = earlier - score > max(LARGE_FALL, _z(1) * (variance + other) ** 0.5)
    judged = "It does worse, by more than chance explains" if is_worse else "No clear fall"
    yield (
        f"{judged}: {own.name} {score:.3f} from {later.since[:7]} on, when trained on what was "
        f"known before. On earlier patients the folds give {earlier:.3f}.",
        is_worse,
    )
    # The rate that it was calibrated to has its own error.
    if fault := own.miscalibration(1.12 * _z(2)):
        yield f"For later patients {fault}.", True


def _failures(cohort: Cohort, held: HeldOut, names: list[str]) -> Sentences:
    by_name = {
        name: {
            level: (chosen, part)
            for level, chosen in levels.items()
            if chosen.any() and (part := _Part(cohort, held[chosen], chosen)).is_shown
        }
        for name, levels in levels_by_name(cohort, names).items()
    }
    by_name = {name: parts for name, parts in by_name.items() if len(parts) > 1}
    count, gaps = sum(map(len, by_name.values())), list[tuple[float, str, bool]]()
    for name, parts in by_name.items():
        if is_stay_clock(name) and not cohort.labels.classes:
            yield from _blind_spots(cohort, held, parts)
        scores = {level: part.score for level, (_, part) in parts.items()}
        for level, (_, part) in parts.items():
            # Within each of the others, since age itself ranks patients across them.
            values, variances = np.array([own for other, own in scores.items() if other != level]).T
            (score, variance), others = (
                scores[level],
                np.average(values, weights=1 / (variances + 1e-9)),
            )
            error = (variance + 1 / (1 / (variances + 1e-9)).sum()) ** 0.5
            is_worse = bool(others - score > max(LARGE_FALL, _z(count) * error))
            whom = _whom(name, level)
            judged = (
                "more than chance explains" if is_worse else "a gap that is small, or may be chance"
            )
            said = f"It does worst {whom}: {part.name} {score:.2f}, against {others:.2f}: {judged}."
            gaps.append((others - score, said, is_worse))
            if fault := part.miscalibration(_z(2 * count)):
                yield f"{whom[0].upper()}{whom[1:]}, {fault}.", True
    if not gaps:
        yield (
            "No subgroup was large enough to tell."
            if names
            else "No age or sex was given to check.",
            False,
        )
        return
    _, said, is_worse = max(gaps, key=lambda gap: (gap[2], gap[0]))
    yield said, is_worse


def _whom(name: str, level: str) -> str:
    return (
        f"at {level} into a stay"
        if is_stay_clock(name) and level != NOT_RECORDED
        else f"for {name}: {level}"
    )


def _blind_spots(
    cohort: Cohort, held: HeldOut, parts: Mapping[str, tuple[Array, _Part]]
) -> Sentences:
    blind = [level for level, (_, part) in parts.items() if part.sensitivity[1] < ALMOST_NOTHING]
    if not blind or len(blind) == len(parts):
        return
    chosen = np.any([parts[level][0] for level in blind], axis=0)
    there, elsewhere = (
        _Part(cohort, held[rows], rows).sensitivity[0] for rows in (chosen, ~chosen)
    )
    when = " and ".join(blind)
    if blind == list(parts)[: len(blind)] and blind[0].startswith("0 "):
        when = f"0 to {blind[-1].partition(' to ')[2]}"
    yield (
        f"It catches almost nothing {when} into a stay. There it flags {there:.1%} of the records "
        f"before an event, and elsewhere {elsewhere:.0%}. That time holds "
        f"{cohort.y[chosen].sum() / cohort.y.sum():.0%} of such records.",
        True,
    )


def _leader(held: HeldOut, cohort: Cohort, history: History | None) -> Sentences:
    tests = {n: c.name for c in (history.concepts if history else ()) for n in c.findings}
    rows = np.flatnonzero(held.flagged & (held.leaders != ""))
    if len(np.unique(cohort.groups[rows])) < FEWEST_SHOWN:
        return
    leaders = np.array([tests.get(each, each) for each in held.leaders[rows]], object)
    ((name, count),) = Counter(leaders).most_common(1)
    if (share := count / len(rows)) <= MOST_FLAGS:
        return
    # A low threshold adds false flags that other findings lead, and they would hide a shortcut.
    is_true = cohort.y[rows] == 1
    of_true = np.sum(leaders[is_true] == name) / max(is_true.sum(), FEWEST_SHOWN)
    # A shortcut's own flags are right far more often than the others.
    is_apart = of_true * (1 - share) > 2 * share * (1 - of_true)
    is_alarm = bool(share > NEARLY_ALL_FLAGS or (of_true > NEARLY_ALL_FLAGS and is_apart))
    check = " Check that it is no shortcut, such as a sign of the staff's own suspicion."
    yield f"One finding, {name!r}, leads {share:.0%} of its flags.{check * is_alarm}", is_alarm


def _obvious(report: Mapping[str, Any]) -> Sentences:
    if obvious := report["models"].get(OBVIOUS):
        theirs, ours = (each["score"]["value"] for each in (obvious, report["models"][NETWORK]))
        name, chance = ("an AUC", 0.5) if report["headline"] == "auc" else ("an accuracy", 0)
        is_alarm = theirs - chance >= LITTLE_BETTER * (ours - chance)
        judged = " Its other findings add little or nothing." * is_alarm
        yield f"{OBVIOUS} give {name} of {theirs:.3f}, and this model {ours:.3f}.{judged}", is_alarm


def _threshold(report: Mapping[str, Any]) -> Sentences:
    row = next((each for each in report["thresholds"] if each["is_chosen"]), None)
    if row and row["false_per_true"]:
        flagged, caught, false = (
            row[n]["value"] for n in ("flagged", "sensitivity", "false_per_true")
        )
        yield (
            f"From {row['threshold']:.1%}, it flags {flagged:.1%} of records and {caught:.0%} of "
            f"those with the event, with {false:,.1f} false flags for each true one.",
            False,
        )


def _enough(report: Mapping[str, Any]) -> Sentences:
    if (cases := report["cohort"]["cases"]) is not None:
        is_few = cases < ENOUGH_EVENTS
        judged = (
            f"too few for firm figures. About {ENOUGH_EVENTS} is"
            if is_few
            else f"at least the {ENOUGH_EVENTS} that are"
        )
        yield f"There are {cases:,} cases of the event: {judged} the usual least.", is_few
