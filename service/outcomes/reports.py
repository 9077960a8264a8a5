"""Reports of outcomes. Each is stored as it was given, and labelled at its horizon when used.

- Report `false` too, because a prediction with no outcome is never a negative. For a lost patient,
  date it at the last contact.
- A later report replaces an earlier one. So if the event happens twice, report only the first.
- `DELETE` withdraws an outcome. The prediction's `outcome_history` keeps every report.

A batch may hold `AMINET_MAX_BATCH` reports, and up to 10 for one prediction.

A report is weighed by the horizon of the version that made the prediction. The API answers it with
`counts_as`, `follow_up_days` and perhaps a `note`.

- Any outcome, dated at or before the prediction's as-of time: `nothing`.
- `true`, dated within the horizon, or undated: `event`.
- `true`, dated after the horizon: `no_event`.
- `false`, dated before the horizon's end: `censored` on that day.
- `false`, dated at or after the horizon's end, or undated: `no_event`.
- A class name, dated after the as-of time, or undated: `class`.

- Send times if you have them. A date alone, or midnight, stands for that whole day in the model's
  zone. An event on the day of the prediction then counts, unless `as_of` is that same date.
- If the study has `during_stay`, a dated `false` is the discharge, and is `no_event`. So report
  `false` only once the stay or the horizon has ended. With no horizon, any event after the as-of
  time counts.
- For any other model with no horizon, outcomes count whatever their dates.

A competing event, such as death, rules the event out. Report it with its own date: `{"outcome":
false, "competing": true, "observed_at": "2026-03-01"}`.

If you lack that date, report `false` at the horizon's end, or undated while that end is in the
future. This understates the observed risk if other patients are censored.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any

from aminet.errors import ModelError, RefusalError
from aminet.model.manifest import Manifest
from aminet.origins import Origin
from aminet.study.labels import Horizon, HorizonLabel, Observed
from aminet.time import DAY, UTC_CLOCK, Clock, When, instant
from service.db import ids, outcomes
from service.db.engine import Connection, chunks
from service.db.logged import Logged, by_id, documents
from service.db.times import logged_as_of

# Each logged prediction's horizon. Reports are stored as given, and labelled when used.

HorizonOf = Callable[[Logged], Horizon]


def label_of(observed: Observed, prediction: Logged, horizon: Horizon) -> HorizonLabel:
    return horizon.label(observed, logged_as_of(prediction.as_of, horizon.clock))


def standing(observed: Observed, prediction: Logged, horizon: Horizon) -> Observed:
    """What stands after a report. Repeating one without its date keeps the date, if it counts
    the same either way."""
    before = prediction.observed
    if observed.at or observed.outcome != before.outcome or observed.competing > before.competing:
        return observed
    old, new = (label_of(each, prediction, horizon).counts_as for each in (before, observed))
    return before if old == new else observed


def horizons(connection: Connection, stored: HorizonOf) -> HorizonOf:
    """Each prediction's horizon as it was answered, which outlasts its version's folder. Answers
    that an earlier release logged do not have it, and only the `stored` version knows of stays."""
    known: dict[tuple[str, str], Horizon] = {}

    def horizon_of(row: Logged) -> Horizon:
        if (key := (row.model, row.version)) not in known:
            answer = dict(documents(connection, "response", [row.id])).get(row.id, {})
            try:
                own = stored(row)
            except (ModelError, OSError):
                if "horizon_days" not in answer:
                    raise
                own = Horizon(None)
            known[key] = own._replace(days=answer.get("horizon_days", own.days))
        return known[key]

    return horizon_of


AT_ONCE = 500  # Outcomes in one query, or in one transaction of an import.
MOST_OF_ONE_PREDICTION = 10  # In one batch, as each answer holds the whole history.
Report = tuple[str, Observed]
Answer = dict[str, Any] | RefusalError


def is_future(when: When | int | None) -> bool:
    """With a day's grace, as no zone is further from UTC."""
    return when is not None and UTC_CLOCK.place(when).start > instant(ids.now()) + DAY


def placed(when: When | int, clock: Clock) -> date | int:
    """As the log keeps it: a date, or an instant."""
    meant = when if isinstance(when, int) else clock.meant(when)
    return clock.place(meant).start if isinstance(meant, datetime) else meant


def report(
    connection: Connection,
    reports: Sequence[Report | RefusalError],
    *,
    stored_horizon: HorizonOf,
    caller: str | None,
) -> list[Answer]:
    """As if they came one by one, in order."""
    answers: dict[int, Answer] = {}
    rounds, seen = defaultdict[int, list[tuple[int, Report]]](list), Counter[str]()
    for place, each in enumerate(reports):
        if isinstance(each, RefusalError):
            answers[place] = each
        elif not re.fullmatch(ids.PATTERN, key := each[0].lower()):
            answers[place] = _not_found()
        elif seen[key] == MOST_OF_ONE_PREDICTION:
            message = f"A batch holds at most {MOST_OF_ONE_PREDICTION} reports of one prediction."
            answers[place] = RefusalError("invalid_outcome", message)
        else:
            rounds[seen[key]].append((place, (key, each[1])))
            seen[key] += 1
    outcomes.lock(connection, list(seen))
    horizon_of = horizons(connection, stored_horizon)
    for distinct in rounds.values():
        for some in map(dict, chunks(distinct, AT_ONCE)):
            found = _record(connection, dict(some.values()), horizon_of, caller)
            answers.update(zip(some, found, strict=True))
    return [answers[place] for place in range(len(reports))]


def _record(
    connection: Connection,
    reports: Mapping[str, Observed],
    horizon_of: HorizonOf,
    caller: str | None,
) -> Iterator[Answer]:
    logged, news, refusals = by_id(connection, list(reports)), {}, {}
    for key, observed in reports.items():
        try:
            if key not in logged:
                raise _not_found()
            row = logged[key]
            news[key] = standing(_checked(observed, row, horizon_of(row)), row, horizon_of(row))
        except RefusalError as refusal:
            refusals[key] = refusal
    outcomes.record(connection, news, caller=caller)
    histories = outcomes.histories(connection, list(news))
    for key in reports:
        if key in refusals:
            yield refusals[key]
        else:
            weighed = _weighed(news[key], logged[key], horizon_of(logged[key]))
            yield {"id": key, **weighed, "outcome_history": histories[key]}


def _not_found() -> RefusalError:
    return RefusalError("prediction_not_found", "No prediction has this id.")


def _checked(observed: Observed, prediction: Logged, horizon: Horizon) -> Observed:
    outcome, classes = observed.outcome, prediction.probabilities
    if is_future(observed.at):
        raise RefusalError("invalid_outcome", "`observed_at` is in the future.")
    if observed.competing and outcome is not False:
        raise RefusalError("invalid_outcome", "With `competing`, the outcome is false.")
    if outcome is not None and classes is not None:
        outcome = outcomes.class_named(outcome, classes) if isinstance(outcome, str) else None
        if outcome is None:
            known = ", ".join(classes)
            raise RefusalError("invalid_outcome", f"The outcome is one of the classes: {known}.")
    elif isinstance(outcome, str):
        raise RefusalError("invalid_outcome", "This model's outcome is true or false.")
    return observed._replace(outcome=outcome, at=observed.at and placed(observed.at, horizon.clock))


def _weighed(observed: Observed, prediction: Logged, horizon: Horizon) -> dict[str, Any]:
    before, now = (label_of(o, prediction, horizon) for o in (prediction.observed, observed))
    note = now.note
    # A second event may have been meant, rather than a correction of the first one's date.
    if note and before.counts_as == "event" != now.counts_as:
        note += " It replaces a report of an event within the horizon."
    return {
        "outcome": observed.outcome,
        "counts_as": now.counts_as,
        "follow_up_days": now.days,
        "note": note,
    }


def settle(
    connection: Connection,
    model: str,
    given: Sequence[Report],
    manifest_of: Callable[[str], Manifest],
    caller: str | None,
) -> list[Answer]:
    """An answer for each report, in order. `manifest_of` gives a version's manifest."""
    logged = by_id(connection, [id for id, _ in given])
    checked: list[Report | RefusalError] = []
    for id, observed in given:
        row = logged.get(id)
        if row and (row.model, row.origin) == (model, Origin.RUN):
            checked.append((id, _as_meant(observed, row, manifest_of(row.version).horizon)))
        else:
            checked.append(RefusalError("prediction_not_found", "No run made this prediction."))
    return report(
        connection,
        checked,
        stored_horizon=lambda row: manifest_of(row.version).horizon,
        caller=caller,
    )


def _as_meant(observed: Observed, prediction: Logged, horizon: Horizon) -> Observed:
    """Midnight is a moment. Under `during_stay`, discharge rules the event out."""
    if observed.outcome is None or observed.at is None:
        return Observed(observed.outcome, None, observed.competing and observed.outcome is False)
    at = horizon.clock.place(observed.at).start
    has_left = horizon.in_stay and at - instant(prediction.as_of) < (horizon.days or 0) * DAY
    return Observed(observed.outcome, at, observed.competing or (has_left and not observed.outcome))
