"""How recent patients differ from those whom a version was trained on, and why.

It compares the latest `AMINET_DRIFT_WINDOW` encounters with the training patients. With under 50
patients, its `status` is `too_little_data`. Without an `encounter_id` each patient counts once, so
send one if patients had several rows in training. Its checks are:

- `findings`: each finding's frequency, categories or distribution.
- `unknown_names`: unknown names sent for 5% of patients or more, except an EHR's codes.
- `bag_size`: the number of findings for each patient.
- `scores`: the predicted probabilities.
- `event_rate`: the latest outcomes, against the base rate.

Each comparison is a likelihood-ratio test of two shares. An alarm needs p < 0.005 after
Bonferroni's correction. It also needs a Cohen's h of 0.2 or, for the event rate, an odds ratio of
1.25.

For a study that repeats, the window is a random sample of predictions. It is drawn from the latest
100 times as many, or at most 100,000. Its tests use Kish's effective number of patients.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, get_args

import numpy as np

from aminet.findings.encoder import Encoder
from aminet.findings.prediction import Prediction, UnknownFinding
from aminet.findings.vocabulary import Finding, Statement
from aminet.metrics.intervals import effective_patients
from aminet.model.manifest import Manifest
from aminet.origins import FROM_EHR, Origin
from aminet.text import normalise
from service.db import ids
from service.db.logged import Logged
from service.monitoring.causes import Shift, changed_unit, new_names
from service.monitoring.performance import caveat
from service.monitoring.report import (
    Alarm,
    Drift,
    DriftCheck,
    DriftStatus,
    FindingDrift,
    Moved,
    Shares,
    UnknownName,
)
from service.outcomes.visits import Labelled, patient_numbers, weights

FEWEST_PATIENTS = 50
FEWEST_EXPECTED = 5  # Patients with a finding, in the window or going by training.
MOST_LISTED = 20
COMMON_UNKNOWN = 0.05
EVENT_RATE_P_VALUE, EVENT_RATE_RATIO = 0.005, 1.25
_ROUNDING = 1e-5


class _Test(NamedTuple):
    check: DriftCheck
    finding: str | None
    shift: Shift
    claim: str  # The start of a sentence that the shift completes.


class Window:
    """What the latest patients' responses say, tallied."""

    def __init__(self, responses: Iterable[Prediction], said: Iterable[Statement] = ()) -> None:
        """`said` is all that their requests say. It is read only if a name may have changed."""
        self.said = said
        self.sizes: list[int] = []
        self._denials: list[int] = []
        self.scores: list[float] = []
        self.recorded: defaultdict[str, list[Any]] = defaultdict(list)
        self.unknown: Counter[str] = Counter()
        self.spelt: dict[str, UnknownFinding] = {}
        self.new_categories: set[str] = set()
        self.left_out: Counter[str] = Counter()  # Patients with an unusable result, by its name.
        for response in responses:
            self.sizes.append(len(response["findings"]))
            self._denials.append(sum(each["state"] == "absent" for each in response["findings"]))
            self.scores.append(response["probability"])
            for finding in response["findings"]:
                self.recorded[finding["name"]].append(finding.get("value", finding["state"]))
            unusable = (w for w in response["warnings"] if w["code"] == "unusable_event")
            self.left_out.update({each["finding"] for each in unusable})
            for entry in response["unknown"][: 5 * MOST_LISTED]:
                if entry["reason"] == "unknown_name":
                    self.unknown[key := normalise(entry["name"])] += 1
                    self.spelt.setdefault(key, entry)
                elif entry["reason"] == "unknown_category":
                    self.new_categories.add(normalise(entry["name"]))

    def bag_sizes(self, manifest: Manifest) -> list[int]:
        """As the version's profile counts them."""
        if not manifest.vocabulary.denial_tokens:
            return self.sizes
        return [size - denials for size, denials in zip(self.sizes, self._denials, strict=True)]

    def common_unknowns(self) -> dict[str, UnknownFinding]:
        """By normalised name."""
        listed = self.unknown.most_common(MOST_LISTED)
        return {key: self.spelt[key] for key, n in listed if n >= COMMON_UNKNOWN * len(self)}

    def __len__(self) -> int:
        return len(self.sizes)


def drift(
    window: Window, recent: Sequence[Logged], labelled: Labelled, manifest: Manifest
) -> Drift:
    """`window` tallies the responses of `recent`, newest first. `labelled` gives the event rate."""
    records, trained = len(window), _trained(manifest)
    owners = patient_numbers(recent)
    patients, effective = len(np.unique(owners)), effective_patients(owners)
    # Long stays weigh as heavily in a repeating study's profile as they do here.
    evenness = effective / patients if patients and manifest.study.interval_days else 1
    unknown = [
        UnknownName(name=(e := window.spelt[key])["name"], patients=n, suggestions=e["suggestions"])
        for key, n in window.unknown.most_common(MOST_LISTED)
    ]
    # Any whole record is full of codes that a model lacks: they are listed, and are no alarm.
    is_ehr = any(row.origin in FROM_EHR for row in recent)
    tests = [
        test._replace(shift=test.shift.thinned(evenness, min(effective / records, 1)))
        for test in (_tests(window, manifest) if records else ())
        if not (is_ehr and test.check == "unknown_names" and "|" in (test.finding or ""))
    ]
    enough = patients >= FEWEST_PATIENTS
    alarming = [test for test in tests if enough and test.shift.is_alarming(len(tests))]
    # One alarm for each finding or check, from its clearest test, the clearest first.
    clearest: dict[tuple[DriftCheck, str | None], _Test] = {}
    for test in sorted(alarming, key=lambda test: (test.check != "findings", -test.shift.size)):
        clearest.setdefault((test.check, test.finding), test)
    causes = _causes({name for check, name in clearest if check == "findings"}, window, manifest)
    alarms = [
        Alarm(check=t.check, finding=t.finding, message=f"{t.claim} {t.shift}.{causes[key]}")
        for key, t in clearest.items()
    ]
    rate_status, rate_alarms = _event_rate(labelled, manifest, trained, max(records, 1000))
    checks: dict[DriftCheck, DriftStatus] = {
        check: _status(enough, any(alarm.check == check for alarm in alarms))
        for check in get_args(DriftCheck)
    }
    checks["event_rate"] = rate_status
    measured = (
        t for t in tests if t.check == "findings" and t.shift.live_patients >= FEWEST_EXPECTED
    )
    largest = {test.finding: test for test in sorted(measured, key=lambda test: test.shift.size)}
    findings = []
    for finding in manifest.vocabulary.findings:
        before, count = min(sum(finding.shares), 1), len(window.recorded[finding.name])
        is_common = enough and max(count, before * records) >= FEWEST_EXPECTED
        denied, denials, most = None, 0, largest.get(finding.name)
        if "absent" in finding.states:
            denied = finding.shares[finding.states.index("absent")]
            denials = window.recorded[finding.name].count("absent")
        findings.append(
            FindingDrift(
                name=finding.name,
                kind=finding.kind,
                status=_status(is_common, ("findings", finding.name) in clearest),
                training=max(before - (denied or 0), 0),
                live=(count - denials) / max(records, 1),
                training_denied=denied,
                live_denied=None if denied is None else denials / max(records, 1),
                shift=most.shift.size if most else 0,
                moved_most=_moved(most) if most else None,
            )
        )
    return Drift(
        status=_status(enough, bool(alarms or rate_alarms)),
        since=ids.time_of(recent[-1].id) if recent else None,
        patients=patients,
        replayed=sum(row.origin == Origin.REPLAY for row in recent),
        checks=checks,
        alarms=alarms + rate_alarms,
        findings=sorted(findings, key=lambda each: (each.status != "drift", -each.shift)),
        bag_size=_size_shares(window, manifest) if records else None,
        scores=_score_shares(window, manifest) if records else None,
        unknown_names=unknown,
    )


def _moved(test: _Test) -> Moved:
    what, _, _preposition = test.claim.rpartition(" ")
    return Moved(what=what, training=test.shift.training, live=test.shift.live)


def _status(enough: bool, alarmed: bool) -> DriftStatus:
    return "drift" if alarmed else "stable" if enough else "too_little_data"


def _trained(manifest: Manifest) -> int:
    return min(manifest.profile.patients, manifest.profile.records)


def _tests(window: Window, manifest: Manifest) -> Iterator[_Test]:
    patients, trained, profile = len(window), _trained(manifest), manifest.profile

    def shift(before: float, now: float) -> Shift:
        return Shift(min(before, 1), trained, now, patients)

    for key, entry in window.common_unknowns().items():
        claim = f"The unknown name {entry['name']!r} was sent for"
        yield _Test("unknown_names", entry["name"], shift(0, window.unknown[key] / patients), claim)
    for finding in manifest.vocabulary.findings:
        recorded, name = window.recorded[finding.name], finding.name
        if finding.kind == "symptom":
            counts = Counter(recorded)
            for state, before in zip(finding.states, finding.shares, strict=True):
                if state == "absent" and manifest.vocabulary.denial_tokens:
                    continue  # The model holds whichever questions are asked.
                moved = shift(before, counts[state] / patients)
                yield _Test("findings", name, moved, f"{name!r} is {state} in")
            continue
        moved = shift(sum(finding.shares), len(recorded) / patients)
        claim = f"{name!r} has a value that the model knows in"
        yield _Test("findings", name, moved, claim)
        if recorded:
            yield from _value_tests(finding, recorded, trained * min(sum(finding.shares), 1))
    sizes = np.array(window.bag_sizes(manifest))
    known = {min(profile.bag_size_shares) - 1: 0.0, **dict(sorted(profile.bag_size_shares.items()))}
    for size, before in zip(known, accumulate(known.values()), strict=True):
        claim = f"The bag has at most {size} known findings in"
        yield _Test("bag_size", None, shift(before, float(np.mean(sizes <= size))), claim)
    scores = np.array(window.scores)
    for tenth, decile in enumerate(profile.probability_deciles, start=1):
        # Many patients may share the very score at a decile, and count on either side of it.
        ends = np.mean(scores < decile - _ROUNDING), np.mean(scores <= decile + _ROUNDING)
        moved = shift(tenth / 10, float(np.clip(tenth / 10, *ends)))
        yield _Test("scores", None, moved, f"The probability is under {decile:.1%} for")


def _causes(
    drifted: set[str | None], window: Window, manifest: Manifest
) -> defaultdict[tuple[DriftCheck, str | None], str]:
    """What to add to each alarm, where there is evidence of its cause."""
    causes: defaultdict[tuple[DriftCheck, str | None], str] = defaultdict(str)
    trained, lost, history = _trained(manifest), [], manifest.vocabulary.history
    tests = {name: c.name for c in (history.concepts if history else ()) for name in c.findings}
    for finding in (finding for finding in manifest.vocabulary.findings if finding.name in drifted):
        recorded = window.recorded[finding.name]
        had = Shift(min(sum(finding.shares), 1), trained, len(recorded) / len(window), len(window))
        left_out = window.left_out[tests.get(finding.name, finding.name)] / len(window)
        if left_out >= COMMON_UNKNOWN and finding.unit:
            causes["findings", finding.name] = (
                f" {left_out:.0%} of patients had a result that could not be used. "
                f"Check its unit ({finding.unit})."
            )
        elif had.live < had.training and had.is_alarming(1):
            lost.append((finding, recorded))
            if normalise(finding.name) in window.new_categories:
                causes["findings", finding.name] = " It is sent with a new category."
        elif finding.kind == "number" and recorded:
            values = np.array(recorded, float)
            causes["findings", finding.name] = changed_unit(finding, values, trained)
    for old, new in _new_names(lost[: 2 * MOST_LISTED], window, manifest).items():
        causes["findings", old] = f" It may have been renamed to {new!r}, whose values fit it."
        causes["unknown_names", new] = f" Is it {old!r}?"
    return causes


def _new_names(
    lost: list[tuple[Finding, list[Any]]], window: Window, manifest: Manifest
) -> dict[str, str]:
    common = window.common_unknowns()
    if not (lost and common):
        return {}
    said: defaultdict[str, Counter[Statement]] = defaultdict(Counter)
    for statement in window.said:
        if entry := common.get(normalise(statement[0])):
            said[entry["name"]][statement] += 1
    spelt_like = {entry["name"]: entry["suggestions"] for entry in common.values()}
    encoder = Encoder(manifest.vocabulary)
    return new_names(lost, said, spelt_like, encoder, len(window), _trained(manifest))


def _value_tests(finding: Finding, recorded: list[Any], trained: float) -> Iterator[_Test]:
    """Among the patients who have a value."""
    name, shares = finding.name, np.array(finding.shares) / max(sum(finding.shares), 1e-12)

    def test(claim: str, before: float, now: Any) -> _Test:
        moved = Shift(min(float(before), 1), trained, float(now), len(recorded))
        return _Test("findings", name, moved, f"{name!r} is {claim} in")

    if finding.kind == "category":
        counts = Counter(recorded)
        for category, before in zip(finding.categories, shares, strict=True):
            yield test(repr(category), before, counts[category] / len(recorded))
        return
    values, knots = np.array(recorded, float), np.array(finding.knots)
    outside = np.mean((values < knots[0]) | (values > knots[-1]))
    yield test(f"outside {knots[0]:g} to {knots[-1]:g}", 0, outside)
    for cut, before in zip((knots[1:] + knots[:-1]) / 2, np.cumsum(shares), strict=False):
        yield test(f"under {cut:g}", before, np.mean(values < cut))


def _event_rate(
    labelled: Labelled, manifest: Manifest, trained: int, most: int
) -> tuple[DriftStatus, list[Alarm]]:
    """Judged by its odds ratio: a rare event that doubles has a small h, and matters much."""
    # A repeating study's latest predictions are only a few patients' last hours.
    visits = labelled.visits if manifest.study.interval_days else labelled.visits[:most]
    target = manifest.target
    weight = weights(visits, target.horizon_days)
    patients = effective_patients(patient_numbers(visit.row for visit in visits), weight)
    rarest = min(rate := target.base_rate or 1 / 2, 1 - rate)
    if patients < FEWEST_PATIENTS:
        return "too_little_data", []
    truth, alarms = target.truth([visit.label.outcome for visit in visits]), []
    rates = np.average(truth, axis=0, weights=weight).tolist()
    for outcome, before, now in zip(target.outcomes, target.base_rates, rates, strict=True):
        odds = sorted((now * (1 - before), before * (1 - now)))
        moved = Shift(before, trained, now, patients)
        if (
            odds[1] > EVENT_RATE_RATIO * odds[0]
            and moved.p_value * len(target.outcomes) < EVENT_RATE_P_VALUE
        ):
            what = "The event rate" if outcome is True else f"The rate of {outcome!r}"
            message = f"{what} has changed: {moved}.{caveat(labelled)}"
            alarms.append(Alarm(check="event_rate", message=message))
    return _status(patients * rarest >= FEWEST_EXPECTED, bool(alarms)), alarms


def _size_shares(window: Window, manifest: Manifest) -> Shares:
    before, now = manifest.profile.bag_size_shares, Counter(window.bag_sizes(manifest))
    sizes = sorted({*before, *now})
    return Shares(
        labels=list(map(str, sizes)),
        training=[before.get(size, 0) for size in sizes],
        live=[now[size] / len(window) for size in sizes],
    )


def _score_shares(window: Window, manifest: Manifest) -> Shares:
    deciles = manifest.profile.probability_deciles
    cuts = sorted(set(deciles))
    below = [0, *((deciles.index(cut) + deciles.count(cut)) / 10 for cut in cuts), 1]
    bins = np.searchsorted(np.array(cuts) + _ROUNDING, window.scores)
    return Shares(
        labels=[f"{low:.1%} to {high:.1%}" for low, high in pairwise([0, *cuts, 1])],
        training=np.diff(below).round(7).tolist(),
        live=(np.bincount(bins, minlength=len(cuts) + 1) / len(window)).tolist(),
    )
