"""A study in words: who is predicted for, when, and what counts as the outcome."""

from service.inference.history.study import IndexRule, OutcomeRule, Study
from service.inference.network.targets import duration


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
