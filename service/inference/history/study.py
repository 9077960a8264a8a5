"""A study: who is predicted for, when, from which events, and what counts as the outcome."""

import datetime
from typing import Annotated

from pydantic import BeforeValidator, Field

from service.inference.findings.summaries import SummaryName
from service.parsing.options import Options, option, split_commas


class IndexRule(Options):
    """A prediction is made at each patient's first such event, or at every one."""

    codes: Annotated[list[str], Field(min_length=1)]
    every: bool = False


class OutcomeRule(Options):
    codes: Annotated[list[str], Field(min_length=1)]
    until: datetime.date | None = None  # The day up to which every record is complete.


class Study(Options):
    """A table's study has only its horizon.

    >>> Study.of({"horizon_days": 30, "outcome": {"codes": ["RELAPSE"]}}).needs_history
    True
    """

    horizon_days: Annotated[int | None, Field(gt=0)] = option(
        None, "N", "The time within which the event counts."
    )
    look_back_days: Annotated[int | None, Field(ge=0, le=100_000)] = option(
        None, "N", "For a history: how long an event still counts. Default: for ever."
    )
    summaries: Annotated[list[SummaryName], BeforeValidator(split_commas)] = option(
        [], "A,B", "Of a history's repeated numbers. Default: last,lowest,highest,mean."
    )
    index: IndexRule | None = None
    outcome: OutcomeRule | None = None

    @property
    def needs_history(self) -> bool:
        return bool(self.index or self.outcome) or self.look_back_days is not None
