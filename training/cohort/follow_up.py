"""Labels with a time: how long each patient was followed, and how that ended.

- A label that is named as a censoring flag, such as `CNSR`, `cens` or `censor`, needs `--positive`.
  Give 0 for CDISC's `CNSR`, and 2 for R's status of 1 and 2.
- A second status or time is left out.
- With `--horizon-hours`, give the unit unless the column is named as days. A horizon within 2% of a
  whole number of months or years is taken as equal to it.

Follow-up cannot be missing, negative or over 120 years. At least 5 patients must reach the horizon,
and each patient needs at least a 2% chance of being followed that long. Under 20% gives a warning.

An event on day 0 is left out. In whole weeks, months or years, 0 is the middle of the first. The
model gives the cumulative incidence at the horizon, and `risks` for up to 11 earlier times.
`evaluate` takes its options from the model, and `--recalibrate` refits the whole curve.

In the report every measure, including the mean risk and the share flagged, is taken at the horizon
and weighted for censoring by Kaplan-Meier. Each bootstrap resample estimates the weights anew. The
report adds observed ÷ expected, net benefit, and the observed curves of four risk groups. Its
baselines are a Cox model and a forest on weighted labels.

These figures assume that patients who left were like those who stayed, which no data can show. The
report warns if those at higher or lower risk left sooner.
"""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Self

import numpy as np
import polars as pl

from aminet import text
from aminet.arrays import Array
from aminet.dates import shown_order, typed_time
from aminet.errors import TableError, listed, no_such
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.censoring import FollowUp
from aminet.model.targets import BinaryTarget, FollowUpTarget, Target, duration
from aminet.study.labels import CENSORED, COMPETING, EVENT
from aminet.time import DAY, When, instant
from training.cohort.labels import UNLABELLED, EventLabels, Labels, is_among
from training.cohort.table import Table
from training.options import CohortOptions
from training.sources.times import TimeReader

UNITS = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
LONGEST_DAYS = 120 * UNITS["years"]
# Of those still free of any event, the share who were followed to the horizon.
TOO_FEW_FOLLOWED, FEW_FOLLOWED = 0.02, 0.2
FEWEST_POINTS, MOST_POINTS = 4, 12


@dataclass(frozen=True)
class FollowUpLabels(EventLabels):
    """A value is 1 for an event within the horizon. A 0 may be censored: see `weights`."""

    competing: list[str]
    follow_up: FollowUp
    horizon_days: float

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows], follow_up=self.follow_up[rows])

    @property
    def weights(self) -> Array:
        return self.follow_up.weights(self.horizon_days)

    @property
    def phrases(self) -> list[str]:
        return [f"{phrase} within the horizon" for phrase in super().phrases]

    @property
    def followed(self) -> float:
        """The chance of not being censored before the horizon."""
        reached = self.follow_up.days >= self.horizon_days
        if reached.any():
            return float(1 / self.weights[reached].max())
        return float(np.isclose(self.weights.mean(), 1))  # All may have had one event or another.

    def target(self, name: str, horizon_days: float | None) -> Target:
        """Its curve is the horizon alone, until calibration adds the earlier times."""
        days = self.horizon_days
        rate = self.follow_up.incidence(days)
        return FollowUpTarget(name=name, base_rates=[rate], horizon_days=days, offsets={days: 0})

    def describe(self, column: str | None) -> str:
        follow_up, days = self.follow_up, self.horizon_days
        rivals = ((follow_up.ends == COMPETING) & (follow_up.days <= days)).sum()
        return (
            f"{self.counts[1]:,} events within {duration(days)}, a risk of "
            f"{follow_up.incidence(days):.1%}: {column} is {listed(self.positive, 12)}\n"
            + f"{rivals:,} competing events by then: {listed(self.competing, 12)}\n"
            * bool(self.competing)
            + f"{(~follow_up.is_known(days)).sum():,} censored before then: "
            f"{listed(self.negative, 12)} (--competing changes this)\n"
            f"{follow_up.at_risk(days):,} followed that long. Half were followed for "
            f"{_rounded(np.median(follow_up.days), days)} or more (--follow-up-unit changes this)"
        )

    def cautions(self, cases: int) -> list[str]:
        found = super().cautions(cases)
        if self.followed < FEW_FOLLOWED:
            found.append(
                f"Only {self.followed:.0%} of patients could be followed to the horizon, so the "
                f"risk at its end rests on few. Consider a shorter {_flag(self.horizon_days)}."
            )
        return found


class CensoredLabels(FollowUpLabels):
    """Of a yes-or-no model, some of whose patients were lost before the horizon. They count for as
    long as they were followed, but the model gives no curve: not every event has its day."""

    def target(self, name: str, horizon_days: float | None) -> Target:
        rate = self.follow_up.incidence(self.horizon_days)
        return BinaryTarget(name=name, base_rates=[rate], horizon_days=self.horizon_days)


_DEATH = re.compile(
    r"(?!.*\b(no|not|without|alive|censored)\b).*\b(dea[dt]h?|died|deceased|expired)\b"
)


def _flag(horizon: float) -> str:
    return "--horizon-hours" if horizon % 1 else "--horizon-days"


def _rounded(days: float, horizon: float) -> str:
    """In the horizon's unit."""
    return f"{days * 24:,.0f} hours" if horizon % 1 else f"{days:,.0f} days"


def curve_days(horizon: float) -> list[float]:
    """Whole years, quarters, months, weeks, days or hours, and then the horizon."""
    if horizon % 1 and horizon < FEWEST_POINTS:
        hours = round(horizon * 24, 6)
        apart = next((each for each in (12, 6, 3, 2) if hours / each >= FEWEST_POINTS), 1)
        earlier = np.arange(apart, hours - apart / 3, apart).tolist()
        return [*(each / 24 if each % 24 else int(each // 24) for each in earlier), horizon]
    steps = (UNITS["years"], UNITS["years"] / 4, UNITS["months"], 7, 1)
    step = next((step for step in steps if horizon / step > FEWEST_POINTS - 0.1), 1)
    step *= np.ceil(horizon / step / (MOST_POINTS + 0.1))
    return [*(round(day) for day in np.arange(step, horizon - step / 3, step)), horizon]


def with_follow_up(
    labels: Labels,
    table: Table,
    options: CohortOptions,
    where: str,
    times: TimeReader,
) -> FollowUpLabels:
    """`where` names the label's column."""
    horizon, cells = options.horizon, table.records["label"]
    if not horizon:
        raise TableError(
            "--follow-up needs --horizon-days: the time within which the event counts. "
            "Or give --horizon-hours."
        )
    if not isinstance(labels, EventLabels):
        raise TableError(
            f"{where}: the labels are {listed(labels.classes)}. With --follow-up, name the event "
            "with --positive, and any that rule it out with --competing."
        )
    # No event follows death, so it is never censoring.
    rivals = [*options.competing, *(n for n in labels.negative if _DEATH.match(text.normalise(n)))]
    is_rival = is_among(cells, rivals).to_numpy()
    if (both := is_rival & (labels.values == 1)).any():
        row = int(both.argmax())
        raise TableError(f"{table.place(row)}: {cells[row]!r} is both --positive and --competing.")
    spellings = pl.Series(labels.negative, dtype=pl.String)
    for name in options.competing * ("competing" not in options.inherited):
        if not is_among(spellings, [name]).any():
            raise no_such("value", name, spellings, where=f"{where}, --competing")
    competing = spellings.filter(is_among(spellings, rivals)).to_list()
    censored = [name for name in labels.negative if name not in competing]
    labelled = labels.values != UNLABELLED
    if not censored and not labelled.all():
        raise TableError(
            f"{table.place(int(labelled.argmin()))}: no label, and no other row is censored. If an "
            f"empty cell means censored, add --codes '{options.label}:=censored'."
        )
    ends = np.select([labels.values == 1, is_rival], [EVENT, COMPETING], CENSORED)
    follow_up = FollowUp(_days(table, labelled, options, horizon, times), ends)
    values = np.where(labelled, follow_up.had_event(horizon), UNLABELLED)
    return FollowUpLabels(values, [], labels.positive, censored, competing, follow_up, horizon)


def with_censoring(labels: Labels, table: Table, horizon: float | None) -> CensoredLabels | None:
    """Where an export of the log has patients who were not followed to the horizon."""
    days = table.records["days"].fill_null(np.nan).to_numpy().copy()
    is_dated, is_event = ~np.isnan(days), labels.values == 1
    if not (isinstance(labels, EventLabels) and is_dated.any()):
        return None
    horizon = horizon or float(days[is_dated].max())
    if not (is_dated & np.where(is_event, days > horizon, days < horizon)).any():
        return None
    # A table beside the export says only yes or no. Its events are spread as the export's are.
    undated, dated = is_event & ~is_dated, days[is_event & (days <= horizon)]
    spread = (np.arange(undated.sum()) + 0.5) / undated.sum()
    spread = np.quantile(dated, spread) if len(dated) >= FEWEST_PATIENTS else spread * horizon
    days[~is_dated] = horizon
    days[undated] = np.random.default_rng(0).permutation(spread)
    follow_up = FollowUp(days, np.where(is_event, EVENT, CENSORED))
    values = np.where(
        is_dated | (labels.values != UNLABELLED), follow_up.had_event(horizon), UNLABELLED
    )
    return CensoredLabels(values, [], labels.positive, labels.negative, [], follow_up, horizon)


def check_horizon(labels: FollowUpLabels, where: str) -> None:
    follow_up, horizon = labels.follow_up, labels.horizon_days
    reached, longest = follow_up.at_risk(horizon), follow_up.days.max()
    if labels.followed >= (TOO_FEW_FOLLOWED if reached >= FEWEST_PATIENTS else 0.99) and (
        reached or longest > horizon / 4
    ):
        return
    fits = [unit for unit, days in UNITS.items() if horizon <= longest * days < LONGEST_DAYS]
    units = " or ".join(unit for unit in fits if unit != "days" and longest < horizon / 4)
    raise TableError(
        f"{where}: {reached:,} of {len(follow_up.days):,} patients were followed for "
        f"{duration(horizon)}, too few to know the risk by then. The longest follow-up is "
        f"{_rounded(longest, horizon)}. "
        + f"If the column is in {units}, say so with --follow-up-unit. " * bool(units)
        + f"Otherwise give a shorter {_flag(horizon)}."
    )


def _days(
    table: Table, needed: Array, options: CohortOptions, horizon: float, times: TimeReader
) -> Array:
    column, known = options.follow_up or "", table.records["days"]
    # Polars divides by a reciprocal, which leaves 5 hours a last digit short of that horizon.
    days = np.round(known.fill_null(0).to_numpy() * DAY) / DAY
    needed = needed & known.is_null().to_numpy()
    date_format = options.date_format or shown_order(table.records["follow_up"])
    is_whole = not table.records["follow_up"].str.contains(r"[.,]\d*[1-9]").any()
    rows = table.records.select("follow_up", "date", "day").rows()
    for row in np.flatnonzero(needed).tolist():
        cell, start, day = rows[row]
        try:
            if text.normalise(cell or "") in text.MISSING | text.MISSING_NUMBER | text.NOT_KNOWN:
                raise ValueError(
                    "is missing. Give the time to the event or the last contact, or leave such "
                    f"rows out with --exclude '{column}={cell or ''}'"
                )
            if (length := _length(cell, options, horizon, is_whole=is_whole)) is None:
                if (end := typed_time(cell, date_format, times.clock)) is None:
                    raise ValueError(
                        f"is {cell!r}, which is not surely a number or a date. Say --decimal or "
                        "--date-format"
                    )
                if start is None:
                    raise ValueError("is a date, so it needs the start, in the column of --date")
                length = _days_to(end, start, day, options, times)
            if length < 0:
                raise ValueError(f"is {cell!r}, and follow-up cannot be negative")
            if length > LONGEST_DAYS:
                raise ValueError(f"is {cell!r}, which is over 120 years. Check --follow-up-unit")
        except ValueError as fault:
            raise TableError(f"{table.place(row)}: the follow-up {column!r} {fault}.") from None
        days[row] = length
    return np.asarray(days)


def _days_to(
    end: When, start: datetime, day: date, options: CohortOptions, times: TimeReader
) -> float:
    """In calendar days, unless the horizon is in hours or both are on one day."""
    clock = times.clock
    last: date = end
    if isinstance(end, datetime):
        last = (end.astimezone(clock.zone) if clock.name and end.tzinfo else end).date()
        if end.time() != time.min:
            times.note("placed" if end.tzinfo else "bare", f"the column {options.follow_up!r}")
    length = (clock.place(end).start - instant(start)) / DAY
    if not options.horizon_hours:
        length = (last - day).days or length
    if length < 0 and last < day:
        raise ValueError(f"ends on {last}, before its start on {day}")
    return max(length, 0)


def _length(cell: str, options: CohortOptions, horizon: float, *, is_whole: bool) -> float | None:
    """In days, if the cell is a number, perhaps with its unit. Its column `is_whole` or not."""
    if options.decimal:
        thousands = "." if options.decimal == "comma" else ","
        cell = re.sub(rf"(?<=\d)[{thousands}](?=\d{{3}}\b)", "", cell).replace(",", ".")
    # The second is how pandas writes a duration.
    found = text.quantity(text.normalise(cell).removesuffix(" 00:00:00").removesuffix(", 0:00:00"))
    if found is None or (options.date and re.fullmatch(r"(19|20)\d{6}", cell)):
        return None
    amount, word = found
    unit = _unit(word) if word else options.follow_up_unit or "days"
    if unit is None:
        return None
    if not (word or options.follow_up_unit):
        words = re.findall(
            "[a-z]{2,}", re.sub("(?=[A-Z][a-z])", " ", options.follow_up or "").lower()
        )
        if named := [each for each in map(_unit, words) if each not in (None, "days")]:
            raise ValueError(f"is named as {named[0]}. Say which with --follow-up-unit")
        if options.horizon_hours and "days" not in map(_unit, words):
            raise ValueError("may be in hours or days. Say which with --follow-up-unit")
    if amount == 0 and UNITS[unit] > 1 and is_whole:
        amount = 0.5  # As registries count: month 0 is the first month, and not its first moment.
    if unit == "hours":
        return amount / 24  # As the horizon is, so that the two are equal where they should be.
    count = _whole_units(horizon, unit)
    return amount * horizon / count if count else amount * UNITS[unit]


def in_unit(days: Array, unit: str, horizon: float) -> Array:
    """Days as a follow-up column in that unit would give them."""
    count = _whole_units(horizon, unit)
    return days * count / horizon if count else days / UNITS[unit]


def _whole_units(horizon: float, unit: str) -> int | None:
    """Six months are a horizon of 180 days, or of 183."""
    count = round(horizon / UNITS[unit])
    is_whole = abs(count * UNITS[unit] - horizon) <= 0.02 * horizon
    return count if is_whole and unit in ("months", "years") else None


def _unit(word: str) -> str | None:
    short = {"d": "days", "wk": "weeks", "mo": "months", "mth": "months", "yr": "years"}
    short |= {"h": "hours", "hr": "hours"}
    stem = word.removesuffix("s")
    return short.get(stem) or (f"{stem}s" if f"{stem}s" in UNITS else None)
