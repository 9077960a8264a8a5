"""What a report says in sentences: its study, its verdict and its warnings."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.figures import SLOPE_RANGE
from aminet.model.targets import duration
from aminet.study.definition import IndexRule, OutcomeRule, Study
from training.report.alerts import missed_rate
from training.report.evidence import ENOUGH
from training.validation.held_out import NETWORK

SUSPICIOUS_AUC = 0.99
RATE_TOLERANCE = 0.1

_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
_SENTENCE = re.compile(rf"(?:{_QUOTED}|.)+?(?:\.(?= [A-Z])|$)", re.DOTALL)
_FOR_ANALYST = re.compile(r"(?<!\S)--[a-z]|, line \d")
_COUNT = re.compile(rf"{_QUOTED}|(?<![\d.,])(\d)(?= (?:of|rows?|cells?|patients?) |\)[,.])")


def for_readers(warnings: Sequence[str], sources: Sequence[str]) -> list[str]:
    """The terminal's warnings without their flags, lines, folders and small counts."""
    kept = []
    for warning in warnings:
        text = warning
        for source in sources:
            text = text.replace(source, PurePath(source).name)
        sentences = _SENTENCE.findall(text)
        plain = [
            sentence
            for sentence in sentences
            if not _FOR_ANALYST.search(re.sub(_QUOTED, "", sentence))
        ]
        if plain[:1] == sentences[:1]:
            kept.append(_COUNT.sub(_blurred, "".join(plain)))
    return kept


def _blurred(found: re.Match[str]) -> str:
    if not (found[1] and 0 < int(found[1]) < FEWEST_PATIENTS):
        return found[0]
    return f"{'under' if found.start() else 'Under'} {FEWEST_PATIENTS}"


def verdict(report: dict[str, Any]) -> list[str]:
    if "metrics" in report:
        found = [_headline(report), *against_baselines(report["models"])]
    elif report["kind"] == "cross-validation":
        found = ["Cross-validation was skipped, so this model's accuracy was not measured."]
    else:
        found = [f"No figure is shown, as an outcome has under {FEWEST_PATIENTS} patients."]
    return [*found, *_selection(report), *_threshold(report), *_independence(report)]


def conclusions(report: dict[str, Any], warnings: Sequence[str]) -> list[str]:
    """For the terminal, with the warnings last. The cohort's own say whether it is large enough."""
    answers, alarms = list[str](), list[str]()
    for each in (each for each in report["evidence"] if each["question"] != ENOUGH):
        (alarms if each["is_alarm"] else answers).append(f"{each['question']} {each['answer']}")
    return [*report["verdict"], *answers, *(f"Warning: {each}" for each in (*warnings, *alarms))]


def own_warnings(report: dict[str, Any]) -> list[str]:
    """Those that the report adds to the cohort's."""
    found = []
    if (overlap := report["overlap"]) and overlap["status"] == "found":
        effect = "The figures are too good, and say little of new patients."
        if overlap.get("in_months") == 0:
            effect = "These are their other visits, so the figures may not hold for new patients."
        found.append(
            f"About {overlap['patients']:,} of these patients are among those that the model was "
            f"fitted to. {effect}"
        )
    if report.get("alerts"):
        found += missed_rate(report["alerts"], report["model"]["alert_rate"])
    if "metrics" not in report:
        return found
    if leavers := report.get("left_sooner"):
        found.append(
            f"Patients at {leavers} risk left follow-up sooner. The figures count them for too "
            f"little, so in use the mean risk and the share flagged will be {leavers}."
        )
    aim = report["aim"]
    if aim and (high := aim["reached"]["high"]) is not None and high < aim["target"]:
        found.append(
            f"The threshold misses its {aim['measure']} of {aim['target'] * 100:g}% by more than "
            "chance explains."
        )
    return found + _performance_warnings(report)


def _headline(report: dict[str, Any]) -> str:
    figure = report["metrics"][report["headline"]]
    name = "AUC" if report["headline"] == "auc" else "Accuracy"
    if report["cohort"]["follow_up"]:
        name = f"AUC for the event {report['model']['within']}:"
    whom = "on patients whom the model had not seen"
    if overlap := report["overlap"]:  # Nothing can show that every one of them is new.
        is_own = overlap["status"] == "found"
        whom = "on a cohort that overlaps its training data" if is_own else "on this cohort"
        if is_own and overlap.get("in_months") == 0:
            whom = "on a cohort with other visits of its training patients"
    return f"{name} {figure['value']:.3f}{_interval(figure, '.3f')}, {whom}."


def _interval(figure: dict[str, Any], form: str) -> str:
    if figure["low"] is None:
        return ""
    return f" (95% interval {figure['low']:{form}} to {figure['high']:{form}})"


def _selection(report: dict[str, Any]) -> Iterator[str]:
    if (choice := report["selection"]) and len(choice["kept"]) < choice["candidates"]:
        yield (
            f"It keeps {len(choice['kept']):,} of {choice['candidates']:,} findings. The trees "
            f"that chose them had an AUC of {choice['auc_of_kept']:.3f} with those, and "
            f"{choice['auc_of_all']:.3f} with all."
        )


def _threshold(report: dict[str, Any]) -> Iterator[str]:
    if aim := report["aim"]:
        reached, gap = aim["reached"], 100 * (aim["reached"]["value"] - aim["target"])
        where = "" if "metrics" in report else " on its own training records, which flatter it"
        yield (
            f"The threshold was set for a {aim['measure']} of {aim['target'] * 100:g}%. The "
            f"network reached {reached['value']:.1%}{_interval(reached, '.1%')}{where}: "
            f"{abs(gap):.1f} points {'short' if gap < 0 else 'over'}."
        )


def _independence(report: dict[str, Any]) -> Iterator[str]:
    overlap = report["overlap"] or {"status": None}
    if ids := overlap.get("ids"):
        yield (
            f"Patients overlap by id: about {ids:,} of these ids were in training. Unless the two "
            "cohorts only number their patients alike, this is no test on new patients."
        )
    elif overlap["status"] == "unknown":
        yield (
            "Whether the model was trained on any of these patients could not be checked. If it "
            "was, the figures are too good."
        )
    elif overlap["status"] == "not found":
        yield (
            "External validation needs patients who were not in training. No overlap was found, "
            f"but the check could miss about {overlap['patients']:,} patients, and any whose "
            "findings have changed."
        )
    if months := overlap.get("months"):
        period = f"the months of training, {months[0]} to {months[1]}"
        if share := overlap["in_months"]:
            yield f"Dates overlap: up to {share:.0%} of the dated records are from {period}."
        else:
            yield f"Dates do not overlap: no record is from {period}."


def against_baselines(models: dict[str, Any]) -> list[str]:
    others = {name: each for name, each in models.items() if name != NETWORK}
    if not others:
        return ["There were too few events here to train the baselines."]
    sentences = []
    for name, each in others.items():
        lead = each["our_lead"]
        if lead["value"] < 0:
            is_firm = lead["high"] is not None and lead["high"] < 0
            doubt = "more than chance explains" if is_firm else "a gap that chance could explain"
            score = each["score"]["value"]
            sentences.append(f"{name} did better than this model, at {score:.3f}: {doubt}.")
    best = max(others, key=lambda name: others[name]["score"]["value"])
    score = others[best]["score"]["value"]
    return sentences or [f"No baseline did better. The nearest: {best}, at {score:.3f}."]


def _performance_warnings(report: dict[str, Any]) -> list[str]:
    figures, found = report["metrics"], []
    auc = figures.get("auc") or figures["macro_auc"]
    if auc["low"] is not None and auc["low"] <= 0.5:
        found.append("The model is not shown to be better than chance. Do not act on it.")
    if "auc" in figures and auc["value"] >= SUSPICIOUS_AUC:
        found.append(
            "Possible leakage: so high an AUC is rare unless a finding reveals the outcome."
        )
    slope = figures["calibration_slope"]
    if slope["low"] is not None and not (
        SLOPE_RANGE[0] <= slope["value"] <= SLOPE_RANGE[1] or slope["low"] <= 1 <= slope["high"]
    ):
        fault = "too extreme" if slope["value"] < 1 else "too timid"
        found.append(
            f"The probabilities are {fault}: the calibration slope is {slope['value']:.2f}."
        )
    predicted, seen = figures["mean_probability"]["value"], figures["observed_rate"]
    if (
        abs(predicted - seen["value"]) > RATE_TOLERANCE * seen["value"]
        and not seen["low"] <= predicted <= seen["high"]
    ):
        said = f"{predicted:.1%} {report['model']['within']}".strip()
        found.append(
            f"The model says {said} on average, where {seen['value']:.1%} was observed. "
            "It needs recalibrating."
        )
    return found


def describe_study(study: Study, *, is_listed: bool) -> dict[str, str]:
    """Sentences by their titles. With `is_listed`, --at gave the predictions."""
    said = {}
    if stay := study.stay:
        end = f"the next {_any_of(stay.end)}" if stay.end else "its own end"
        said["A stay"] = f"From {_any_of(stay.start)} to {end}."
    if (index := study.index) and not is_listed:
        said |= {"Predictions": _when(index), "Who is eligible": _who(index)}
    if study.outcome:
        said["The outcome"] = _outcome(study.outcome, study.horizon)
    return said


def _when(index: IndexRule) -> str:
    anchor = f"the {index.at or 'start'} of each stay"
    if index.codes:
        anchor = f"{'each' if index.every else 'the first'} {_any_of(index.codes)}"
    if index.after_hours:
        anchor = f"{duration(index.after_hours / 24)} after {anchor}"
    if index.interval_days:
        return f"Every {duration(index.interval_days).removeprefix('1 ')}, counted from {anchor}."
    return f"At {anchor}."


def _who(index: IndexRule) -> str:
    rules = {
        f"aged at least {index.min_age}": index.min_age is not None,
        f"aged at most {index.max_age}": index.max_age is not None,
        f"observed for at least {index.prior_days} days": index.prior_days,
        f"with {_any_of(index.having)} by then": index.having,
        f"without {_any_of(index.without)} by then": index.without,
    }
    chosen = [rule for rule, applies in rules.items() if applies]
    return f"Patients {'; '.join(chosen)}." if chosen else "Every patient."


def _outcome(outcome: OutcomeRule, horizon: float | None) -> str:
    said = _any_of(outcome.codes) + (f" within {duration(horizon)}" if horizon else "")
    said += (
        ", before the stay ends. Leaving without it is no event." if outcome.during_stay else "."
    )
    return said + " No prediction is made at or after the first." * outcome.first


def _any_of(codes: list[str]) -> str:
    return " or ".join(codes)
