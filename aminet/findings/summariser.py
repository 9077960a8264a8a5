"""From dated events to findings. Training and every way into the service use this one piece.

Events in the look-back become these findings:

- A code with no value: present.
- Numbers: the summaries below, to four digits, such as "Creatinine, last". A number that is seldom
  repeated has only its last value.
- Text or coded values: the last one, as a category.
- `MEDS_BIRTH`, at any time: "Age", in whole years. A year of birth alone is 1 July, and a month the
  15th.
- `GENDER//F`, `GENDER//M`: "Sex: female", "Sex: male".
- A stay's start, at any time: "Hours in the stay" or "Days in the stay".

The summaries are `last`, `lowest`, `highest` and `mean` by default. With a `[stay]` there is also
`since`: the time since the latest value, in the study's hours or days. `--summaries` may also name
`first`, `change` (the last value less the first) and `count`.

`count` and `since` also apply to a code that is no number, if half the patients have it.
`recent_hours` adds a second, short look-back for whichever of `lowest`, `highest` and `mean` you
chose.

- A denial is never an index, an outcome or a finding that is present. It is a value of 0, false, a
  standard code for no or negative, or words such as "no", "negative", "ruled out", "refuted",
  "none" and "never".
- Among other answers, such a word is a category, as "never" is beside "former". So are a test's
  positive and negative.
- A rare code is left out if under 5 patients have it, or under 1 in 1,000.
- A number's unit is its commonest, or the one in `[units]`. Others are converted. A result that
  cannot be converted or read, or that is impossible, is left out and reported. If most of a file's
  results for one finding seem to be in another unit, the command stops. `--drop` goes on without
  that finding.
- `--drop` and `--keep` take names or codes. In `[aliases]`, codes that map to one name become one
  finding. To serve a local code through FHIR, give it a `system|code` there.
- Of two results at one time, the higher is the last. A duplicate event counts once.

One prediction has at most 512 findings. Of any more, the rarest in training are left out.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from aminet.arrays import Array
from aminet.codes import BIRTH, is_diagnosis, lags, matcher
from aminet.events import Event, Events, Late
from aminet.findings.bags import Findings
from aminet.findings.interpreter import IGNORED, UNKNOWN, Interpreter
from aminet.findings.plausibility import Span
from aminet.findings.summaries import SUMMARIES, Windows
from aminet.findings.vocabulary import Billing, Concept, History, Part, Statement
from aminet.time import ALWAYS, NEVER, UNDATED, Time, Times, When


class Series:
    """Events in order of series and then of `_order`. A series is any run that is searched alone,
    such as one patient's results of one test."""

    def __init__(self, series: Array, times: Times) -> None:
        self._times, ranks = np.unique(_order(times), return_inverse=True)
        self._keys = series * (len(self._times) + 1) + ranks

    def windows(self, series: Array, as_of: Times, earliest: Array) -> tuple[Array, Array]:
        """For each window, the events that `Clock.in_window` accepts, as three runs of indices.

        Args:
            series, as_of, earliest: (window,) its series, and its two ends.

        Returns:
            The runs' starts and stops, each (3, window): the events with no time, those within
            the look-back and, as of a date, those that have only that date.
        """
        first = series * (len(self._times) + 1)

        def before(order: Array | int, rows: Array | slice = slice(None)) -> Array:
            ranks = np.searchsorted(self._times, order)
            return np.asarray(np.searchsorted(self._keys, first[rows] + ranks))

        starts, stops = np.zeros((2, 3, len(series)), np.int64)
        if self._times[0] == 2 * ALWAYS:
            starts[0], stops[0] = before(2 * ALWAYS), before(2 * ALWAYS + 1)
        starts[1] = before(2 * np.maximum(earliest, ALWAYS + 1))
        stops[1] = before(2 * as_of.starts + 2)
        (dates,) = np.nonzero(as_of.is_date)
        same_day = _order(as_of.at(dates))
        starts[2, dates], stops[2, dates] = before(same_day, dates), before(same_day + 1, dates)
        return starts, stops


def _order(times: Times) -> Array:
    """By when each was known. At one instant, a date comes after a moment."""
    return np.asarray(2 * times.ends + times.is_date)


def in_any_window(
    patients: Array, times: Times, owners: Array, as_of: Times, earliest: Array
) -> Array:
    """(event,): whether it counts for any prediction. `owners` are the predictions' patients."""
    if not len(patients):
        return np.zeros(0, bool)
    order = np.lexsort((_order(times), patients))
    starts, stops = Series(patients[order], times.at(order)).windows(owners, as_of, earliest)
    opened, closed = (np.bincount(e.ravel(), minlength=len(order) + 1) for e in (starts, stops))
    counts = np.empty(len(order), bool)
    counts[order] = np.cumsum(opened - closed)[:-1] > 0
    return counts


# Findings are rounded, so that the same events give the same number however they are summed.
DIGITS = 4


class Summarised(NamedTuple):
    findings: Findings  # A row for each prediction.
    outcomes: Array  # By event: the index of its concept, or why it was not used.


class Summariser:
    def __init__(
        self, history: History, aliases: Mapping[str, str], spans: Mapping[str, Span] | None = None
    ) -> None:
        self.history, self._concepts = history, list(history.concepts)
        ages = [part for part in history.age.parts if part.summary == "last"] if history.age else []
        self._concepts += [Concept(name=BIRTH, kind="number", codes=[BIRTH]) for _ in ages]
        self.interpreter = Interpreter(self._concepts, aliases, spans)
        self.concept, self._births = self.interpreter.concept, self.interpreter.births
        self.starts_stay = self.interpreter.starts_stay
        # These are by concept, with one more place for what has none.
        self._lasts = np.array([*(c.lasts or BIRTH in c.codes for c in self._concepts), False])
        self._by_summary = defaultdict[str, Array](lambda: np.full(len(self._lasts), -1))
        self._findings: list[Part] = []
        for index, concept in enumerate(self._concepts):
            for part in concept.parts:
                self._by_summary[part.summary][index] = len(self._findings)
                self._findings.append(part)
        # The last finding is then the age that a birth gives. It yields to one that is stated.
        self._stated_age = self._findings.index(ages[0]) if ages else None
        self._findings[len(self._findings) - len(ages) :] = ages

    def of_patient(self, events: Sequence[Event], as_of: When) -> Summarised:
        """From one patient's events as they were written. A source's are placed as it is read."""
        history, clock = self.history, self.history.clock
        concept_of, lag_of = cache(self.concept), cache(lags(history.lag_hours))
        times, diagnoses = [], []
        for index, (when, code, _, _) in enumerate(events):
            concept, lag = concept_of(code), lag_of(code)
            is_date = concept and concept.holds_dates and isinstance(when, date)
            start, end = clock.place(clock.meant(cast(When, when)) if is_date else when)
            times.append(Time(start, end + (lag or 0) * (end > UNDATED)))
            if (
                history.billing
                and concept
                and lag is None
                and is_diagnosis(code, concept.resources)
            ):
                diagnoses.append(index)
        if history.billing and diagnoses:
            stamps = _stamps(events, times, history.billing)
            for index in diagnoses:
                start, end = times[index]
                own = stamps[bisect_left(stamps, (start,)) : bisect_left(stamps, (end + 1,))]
                times[index] = Time(start, max([end, *(over for _, over in own)]))
        now = Times.of([history.as_of(as_of)])
        return self.summarise(Events.of(events, times), now, np.zeros(1, np.int64))

    def summarise(self, events: Events, as_of: Times, owners: Array) -> Summarised:
        """A code that the model does not know is stated as itself.

        Args:
            as_of: (prediction,) its time.
            owners: (prediction,) its patient, in rising order.
        """
        sent, events = len(events.patients), self.interpreter.with_shared(events)
        outcomes, values, answers, times = self.interpreter.usable(events)
        patients = events.patients
        is_birth = np.isin(outcomes, self._births)
        earliest = self.history.clock.look_back(as_of, self.history.look_back_days)
        counts = in_any_window(patients, times, owners, as_of, earliest)
        counts |= self._lasts[np.maximum(outcomes, -1)]
        outcomes[~counts | (is_birth & (times.ends == ALWAYS))] = IGNORED

        # Each unknown code is a symptom of its own, numbered after the concepts.
        concepts, is_unknown = outcomes.copy(), outcomes == UNKNOWN
        codes = np.array([code for code, _, _ in events.labels], object)
        strange_labels, label_of = np.unique(events.label_ids[is_unknown], return_inverse=True)
        strange, code_of = np.unique(codes[strange_labels], return_inverse=True)
        concepts[is_unknown] = len(self._concepts) + code_of[label_of]
        late = events.late or ()
        columns = [each[concepts >= 0] for each in (patients, concepts, values, *times, *late)]
        if (clock := self.interpreter.clock) is not None:
            own = self.interpreter.stay_starts(events)
            starts = patients[own], np.full(own.sum(), clock), np.ones(own.sum()), *times.at(own)
            more = (*starts, *(each[own] for each in late))
            columns = [np.r_[pair] for pair in zip(columns, more, strict=True)]
        if not len(none := columns[0]):
            return Summarised(Findings([], none, none), outcomes[:sent])
        rows, findings, values = self._findings_of(
            *columns[:3],
            times=Times(*columns[3:5]),
            late=Late(*columns[5:]) if late else None,
            as_of=as_of,
            owners=owners,
        )
        if self._stated_age is not None:
            is_stated = np.isin(rows, rows[findings == self._stated_age])
            kept = ~(is_stated & (findings == len(self._findings) - 1))
            rows, findings, values = rows[kept], findings[kept], values[kept]

        def statement(finding: int, value: float) -> Statement:
            if finding >= len(self._findings):
                return strange[finding - len(self._findings)], "present", ""
            name, kind, _, _ = self._findings[finding]
            if kind == "symptom":
                return name, "present", ""
            if kind == "category":
                return name, "value", answers[int(value)]
            digits = (
                DIGITS - 1 - math.floor(math.log10(abs(value) or 1)) if math.isfinite(value) else 0
            )
            return name, "value", round(value, digits)

        values, value_ids = np.unique(values, return_inverse=True)
        pairs, pair_ids = np.unique(findings * len(values) + value_ids, return_inverse=True)
        stated = map(
            statement, (pairs // len(values)).tolist(), values[pairs % len(values)].tolist()
        )
        numbers: dict[Statement, int] = {}
        ids = np.array([numbers.setdefault(each, len(numbers)) for each in stated], np.int64)
        order = np.argsort(rows, kind="stable")
        return Summarised(
            Findings(list(numbers), rows[order], ids[pair_ids[order]]), outcomes[:sent]
        )

    def _findings_of(
        self,
        patients: Array,
        concepts: Array,
        values: Array,
        *,
        times: Times,
        late: Late | None,
        as_of: Times,
        owners: Array,
    ) -> tuple[Array, Array, Array]:
        """From usable events to each finding of each prediction: its row, its index, its value."""
        # Of results at one time the highest is the last, and one that is sent twice counts once.
        width = concepts.max() + 1
        keys = patients * width + concepts
        order = np.lexsort((values, times.starts, _order(times), keys))
        keys, times, values = keys[order], times.at(order), values[order]
        is_new = np.r_[True, np.any([np.diff(c) != 0 for c in (keys, values, *times)], axis=0)]
        times, values, late = times.at(is_new), values[is_new], late and late.at(order[is_new])
        keys, series = np.unique(keys[is_new], return_inverse=True)

        # A window for each of a patient's concepts, at each of their predictions.
        first, stop = (np.searchsorted(owners, keys // width + n) for n in (0, 1))
        own = np.repeat(np.arange(len(keys)), stop - first)
        rows = np.arange(len(own)) + (stop - np.cumsum(stop - first))[own]
        concepts = (keys % width)[own]
        search, clock = Series(series, times), self.history.clock
        known = np.minimum(concepts, len(self._concepts))

        @cache
        def windows(is_recent: bool) -> tuple[Array, Windows]:
            """Those that hold an event, and which they are."""
            history, now = self.history, as_of.at(rows)
            days = (history.recent_hours or 0) / 24 if is_recent else history.look_back_days
            earliest = np.where(self._lasts[known], ALWAYS, clock.look_back(now, days))
            starts, stops = search.windows(own, now, earliest)
            shown: Array | slice = slice(None)
            if late:
                shown = _as_it_stood(starts, stops, late, values, now.starts, earliest)
            (filled,) = np.nonzero((stops > starts).any(axis=0))
            runs = starts[:, filled], stops[:, filled]
            return filled, Windows(values[shown], times.starts[shown], *runs, now.at(filled), clock)

        filled, whole = windows(False)
        strange = filled[concepts[filled] >= len(self._concepts)]
        after = concepts[strange] - len(self._concepts) + len(self._findings)
        parts = [(rows[strange], after, np.ones(len(strange)))]
        for name, by_concept in self._by_summary.items():
            filled, own_windows = windows(SUMMARIES[name].is_recent)
            findings, found = by_concept[known[filled]], SUMMARIES[name].of(own_windows)
            if name == "last" and (born := np.isin(concepts[filled], self._births)).any():
                found[born] = clock.ages(
                    whole.times[whole.last[born]], as_of.starts[rows[filled[born]]]
                )
            wanted = (findings >= 0) & ~np.isnan(found)
            parts.append((rows[filled[wanted]], findings[wanted], found[wanted]))
        found_rows, findings, found = map(np.concatenate, zip(*parts, strict=True))
        return found_rows, findings, found


def _as_it_stood(
    starts: Array, stops: Array, late: Late, values: Array, now: Array, earliest: Array
) -> Array:
    """A window that holds an event out of order, too old, or taken back gets a run of its own, with
    those that stood in the order in which they were taken. Its `starts` and `stops` are changed.

    Returns:
        The events' indices, and after them those of the new runs.
    """
    count = len(values)
    is_early = np.r_[False, late.taken[1:] <= late.taken[:-1]]
    corrected, early = (np.r_[0, np.cumsum(each)] for each in (late.until < NEVER, is_early))
    first, stop = starts[1].clip(max=count - 1), stops[1]
    is_odd = (corrected[stop] > corrected[first]) | (early[stop] > early[first + 1])
    (odd,) = np.nonzero((stop > starts[1]) & (is_odd | (late.aged_from[first] < earliest)))
    sizes = (stops - starts)[:, odd].clip(0).ravel()
    windows = np.repeat(np.tile(odd, len(starts)), sizes)
    own = np.arange(sizes.sum()) + np.repeat(
        starts[:, odd].ravel() - np.cumsum(sizes) + sizes, sizes
    )
    aged_from = late.aged_from[own]
    is_recent = (aged_from >= earliest[windows]) | (aged_from <= UNDATED)
    stood = is_recent & (late.until[own] > now[windows])
    own, windows = own[stood], windows[stood]
    order = np.lexsort((values[own], late.taken[own], windows))
    starts[:, odd] = stops[:, odd] = 0
    for ends, side in ((starts, 0), (stops, 1)):
        ends[1, odd] = count + np.searchsorted(windows[order], odd + side)
    return np.asarray(np.r_[np.arange(count), own[order]])


def _stamps(
    events: Sequence[Event], times: Sequence[Time], billing: Billing
) -> list[tuple[int, int]]:
    """In order, each start and end of a stay, with the instant from which that stay is over."""
    starts, ends = (
        [time for event, time in zip(events, times, strict=True) if matches(event.code)]
        for matches in (cache(matcher(billing.starts)), cache(matcher(billing.ends)))
    )
    # Failing its own end, a stay is over when the next one starts.
    over = sorted([*(time.end + 1 for time in ends), *(time.start for time in starts), NEVER])
    begun = [(time.start, over[bisect_right(over, time.start + 1)]) for time in starts]
    return sorted([*begun, *((time.start, time.end + 1) for time in ends)])
