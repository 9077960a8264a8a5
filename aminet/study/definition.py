"""A study: who is predicted for, when, from which events, and what counts as the outcome."""

import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from aminet.codes import matcher
from aminet.findings.summaries import SummaryOption
from aminet.options import Options, option, split_commas

MOST_DAYS = 100_000
LAST_EVENT = "last event"
Codes = Annotated[list[str], BeforeValidator(lambda c: [c] if isinstance(c, str) else c)]
Hours = Annotated[float | None, Field(ge=0, le=24 * MOST_DAYS)]


def cohort_code(id: int | str) -> str:
    """Of the events that are an ATLAS cohort's entries."""
    return f"aminet|cohort {id}"


def _with_cohort(rule: Any, **defaults: Any) -> Any:
    if not isinstance(rule, dict) or rule.get("cohort") is None:
        return rule
    codes = [cohort_code(rule["cohort"])]
    if rule.get("codes", codes) != codes:
        raise ValueError("Give `codes` or `cohort`, not both")
    return defaults | rule | {"codes": codes}


Days = Annotated[float | None, Field(ge=0, le=MOST_DAYS)]


class StayRule(Options):
    """A stay runs from a start event to the next end event or, with no `end`, to its own end."""

    start: Annotated[Codes, Field(min_length=1)] = Field(description="The codes that start a stay.")
    end: Codes = Field(
        [], description="Those that end it. With none, the start event's own end is used."
    )


class IndexRule(Options):
    """When predictions are made, and for whom."""

    model_config = ConfigDict(serialize_by_alias=True)

    codes: Codes = Field([], description="Predict at each patient's first such event.")
    every: bool = Field(False, description="With `codes`: at each such event.")
    at: Literal["start", "end"] | None = Field(
        None, description='Or predict at the "start" or the "end" of each stay.'
    )
    after_hours: Hours = Field(
        None,
        description="Predict that long after the start or the index event, if the stay is still "
        "going on.",
    )
    every_hours: Annotated[Hours, Field(gt=0)] = Field(
        None,
        description="Repeat until the stay or the records end. The first is one interval after "
        "the start, or at after_hours.",
    )
    every_days: Annotated[float | None, Field(gt=0, le=MOST_DAYS)] = Field(
        None, description="The same, in days."
    )
    min_age: Annotated[int | None, Field(ge=0)] = Field(
        None,
        description="In whole years, included. With no birth, the latest number with the code "
        "`age` is used.",
    )
    max_age: Annotated[int | None, Field(ge=0)] = Field(None, description="Likewise.")
    prior_days: Annotated[int | None, Field(ge=0, le=MOST_DAYS)] = Field(
        None,
        description="The least time since the first event, or since the observation period began.",
    )
    having: Annotated[Codes, Field(alias="with")] = Field(
        [], description="The patient has one of these codes, at or before the as-of time."
    )
    without: Codes = Field([], description="The patient has none of these.")
    with_days: Days = Field(
        None,
        description="How far back `with` looks. 0 is the as-of moment alone. Default: for ever.",
    )
    without_days: Days = Field(None, description="The same, for `without`.")
    cohort: int | None = Field(
        None,
        description="In place of `codes`: each entry of this cohort_definition_id. Give ATLAS's "
        "cohort table as one more file, or in a --schema.",
    )

    @model_validator(mode="before")
    @classmethod
    def _of_cohort(cls, rule: Any) -> Any:
        repeats = isinstance(rule, dict) and (rule.get("every_days") or rule.get("every_hours"))
        return _with_cohort(rule, every=not repeats)

    @property
    def interval_days(self) -> float | None:
        return _in_days(self.every_days, self.every_hours)

    @property
    def begins_at_once(self) -> bool:
        """Whether a patient may be scored from the start of their stay."""
        return not (self.codes or self.after_hours)


class OutcomeRule(Options):
    codes: Annotated[Codes, Field(min_length=1)] = Field(
        description="The first such event after the as-of time is the outcome."
    )
    until: datetime.date | Literal["last event"] | None = Field(
        None,
        description="The day up to which every record is complete, which no later command "
        'inherits. Or "last event", if a patient is lost when their record ends.',
    )
    first: bool = Field(
        False,
        description="Stop predicting at the patient's first outcome, or the stay's. Otherwise an "
        "earlier outcome is a finding.",
    )
    during_stay: bool = Field(
        False,
        description="Only an outcome in the stay counts, its last moment included, or a death "
        "within 6 hours after it. Leaving without it is no event, and is not "
        "censoring. It needs no horizon.",
    )
    after_hours: Hours = Field(
        None,
        description="A sooner one does not count, as when a transfer is booked as an admission.",
    )
    cohort: int | None = Field(None, description="In place of `codes`, as for the index.")

    @model_validator(mode="before")
    @classmethod
    def _of_cohort(cls, rule: Any) -> Any:
        return _with_cohort(rule)


class Study(Options):
    """A table's study has only its horizon.

    >>> Study.of({"horizon_hours": 12, "stay": {"start": "ICU_IN"}, "index": {"at": "end"}}).horizon
    0.5
    """

    horizon_days: Annotated[int | None, Field(gt=0)] = option(
        None, "N", "The time within which the event counts."
    )
    horizon_hours: Annotated[Hours, Field(gt=0)] = option(None, "N", "The same, in hours.")
    look_back_days: Annotated[int | None, Field(ge=0, le=MOST_DAYS)] = option(
        None, "N", "For a history: how long an event still counts. Default: for ever."
    )
    look_back_hours: Hours = option(None, "N", "The same, in hours.")
    summaries: Annotated[list[SummaryOption], BeforeValidator(split_commas)] = option(
        [], "A,B", "Of repeated numbers: last, lowest, highest, mean, first, change, count, since."
    )
    recent_hours: Annotated[Hours, Field(gt=0)] = option(None, "N", "A second, short look-back.")
    snooze_hours: Hours = option(
        None, "N", "The time between a patient's alerts, unless their odds double."
    )
    stay: StayRule | None = Field(None, description="What a stay is. It is open until its end.")
    index: IndexRule | None = Field(None, description="When predictions are made, and for whom.")
    outcome: OutcomeRule | None = Field(None, description="What is predicted.")

    @property
    def horizon(self) -> float | None:
        """In days, as is `look_back`."""
        return _in_days(self.horizon_days, self.horizon_hours)

    @property
    def look_back(self) -> float | None:
        return _in_days(self.look_back_days, self.look_back_hours)

    @property
    def interval_days(self) -> float | None:
        """Between a patient's predictions, if they repeat."""
        return self.index.interval_days if self.index else None

    @property
    def predicts_in_stays(self) -> bool:
        return bool(self.stay and self.index and self.index.at != "end")

    @property
    def needs_history(self) -> bool:
        return bool(self.stay or self.index or self.outcome) or self.look_back is not None

    @property
    def cohorts(self) -> list[int]:
        rules = (self.index, self.outcome)
        return [rule.cohort for rule in rules if rule and rule.cohort is not None]

    @property
    def code_lists(self) -> dict[str, list[str]]:
        """Each list of codes, by the name of its key."""
        index, stay, outcome = self.index or IndexRule(), self.stay, self.outcome
        lists = {"[index]": index.codes, "[index] with": index.having}
        lists |= {"[index] without": index.without, "[outcome]": outcome.codes if outcome else []}
        lists |= {"[stay] start": stay.start, "[stay] end": stay.end} if stay else {}
        return {key: codes for key, codes in lists.items() if codes}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        index, has_index = self.index or IndexRule(), self.index is not None
        is_timed = index.after_hours is not None or index.interval_days is not None
        faults = {
            "Give horizon_days or horizon_hours, not both": (
                None not in (self.horizon_days, self.horizon_hours)
            ),
            "Give look_back_days or look_back_hours, not both": (
                None not in (self.look_back_days, self.look_back_hours)
            ),
            "recent_hours must be shorter than the look-back": (
                self.recent_hours
                and self.look_back is not None
                and self.recent_hours >= 24 * self.look_back
            ),
            "[index]: give every_days or every_hours, not both": (
                None not in (index.every_days, index.every_hours)
            ),
            "[index]: give `codes` or `at`, not both": index.codes and index.at,
            "[index]: `at` needs a [stay]": index.at and not self.stay,
            "[index] needs `codes` or, with a [stay], `at`, `after_hours` or `every_hours`": (
                has_index and not (index.codes or (self.stay and (index.at or is_timed)))
            ),
            '[index]: with at = "end" the stay is over, so there is no delay or interval': (
                index.at == "end" and is_timed
            ),
            "[index]: `every` is at every event of `codes`, and takes no interval": (
                index.every and (not index.codes or index.interval_days)
            ),
            "[index]: min_age is above max_age": (
                index.max_age is not None and (index.min_age or 0) > index.max_age
            ),
            "[index]: a code is in both `with` and `without`": (
                index.having
                and index.with_days == index.without_days
                and all(map(matcher(index.without), index.having))
            ),
            "[index]: with_days needs `with`, and without_days needs `without`": (
                (index.with_days is not None and not index.having)
                or (index.without_days is not None and not index.without)
            ),
            "[outcome]: after_hours must be shorter than the horizon": (
                self.outcome
                and self.horizon
                and (self.outcome.after_hours or 0) >= 24 * self.horizon
            ),
            "[stay]: a code is both a start and an end": (
                self.stay and _share_a_code(self.stay.start, self.stay.end)
            ),
        }
        if self.outcome and self.outcome.during_stay:
            faults["[outcome]: during_stay needs a [stay]"] = not self.stay
            faults['[outcome]: nothing comes during_stay after at = "end"'] = index.at == "end"
        for message, is_found in faults.items():
            if is_found:
                raise ValueError(message)
        return self


def _share_a_code(some: list[str], others: list[str]) -> bool:
    return any(map(matcher(some), others)) or any(map(matcher(others), some))


def _in_days(days: float | None, hours: float | None) -> float | None:
    """Whole days stay an int, as they are stored and shown."""
    if hours is None:
        return days
    return int(hours // 24) if hours % 24 == 0 else hours / 24
