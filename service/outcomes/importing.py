"""Which predictions each line of a file speaks of. A line that is in doubt changes nothing.

The file is CSV or TSV, with up to 2 million rows. Importing it twice is safe.

Each row is matched by the first of these that it has:

- `prediction_id` or `id`: the outcome goes to that prediction.
- `encounter_id`: the outcome goes to every prediction of that encounter. Add `patient_id` if
  patients share encounter ids.
- `patient_id`, and `observed_at` or `date`: the outcome goes to each of the patient's predictions
  before that date. The model must have a horizon.

- Ids are compared as text, so do not let a spreadsheet turn them into numbers.
- Unmatched and contradictory rows are listed, and change nothing. An outcome that is empty,
  `unknown` or `pending` is skipped.
- If several rows match one prediction, the first event counts. With no event, the longest follow-up
  counts.
- When a row is matched by patient, an event after a prediction's horizon gives it `false`. Such a
  row never undoes an event on record, or shortens follow-up.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from aminet import text
from aminet.dates import shown_order, typed_time, unsure_date
from aminet.delimited import TEXT_FORMATS, decoded_lines, delimited_rows, split_header
from aminet.errors import AminetError
from aminet.origins import Origin, unreal_origins
from aminet.study.labels import CountsAs, Horizon, HorizonLabel, Observed
from aminet.time import DAY, HOUR, Clock, When, instant
from service.db import ids
from service.db.engine import Connection, chunks
from service.db.logged import Logged, having
from service.db.outcomes import class_named
from service.outcomes.reports import AT_ONCE, HorizonOf, is_future, label_of, placed, standing
from service.outcomes.visits import due_by

# A CSV file of outcomes. The service has no table library, and needs only five columns.

MAX_ROWS = 2_000_000
# For each role, the columns that have it unless another is named.
USUAL_NAMES = {
    "outcome": ("outcome",),
    "id": ("prediction id", "id"),
    "patient": ("patient id", "patient"),
    "encounter": ("encounter id", "encounter"),
    "date": ("observed at", "date"),
}


class OutcomeRow(NamedTuple):
    """A cell that is empty, or a column that the file lacks, is None."""

    number: int
    outcome: str | None
    id: str | None
    patient: str | None
    encounter: str | None
    date: When | int | None  # As written, unless its zone is known.


def read_outcomes(
    path: Path,
    named: Mapping[str, str | None],
    clock: Clock,
    *,
    encoding: str,
    date_format: str | None,
) -> list[OutcomeRow]:
    if path.suffix.lower() not in TEXT_FORMATS:
        raise AminetError(f"{path}: save it as CSV or TSV.")
    wanted = {r: (text.normalise(n),) if (n := named.get(r)) else u for r, u in USUAL_NAMES.items()}
    source, expected = str(path), {name for names in wanted.values() for name in names}
    with path.open("rb") as file:
        _, rows = delimited_rows(source, decoded_lines(source, file, encoding), expected)
        header, rows = split_header(source, rows, expected)
        columns = _columns(path, list(map(text.normalise, header)), wanted, named)
        body = list(islice(rows, MAX_ROWS + 1))
    if len(body) > MAX_ROWS:
        raise AminetError(f"{path}: more than {MAX_ROWS:,} rows. Split it.")
    if "date" in columns and not date_format:
        date_format = shown_order(cells[columns["date"]] for _, cells in body)
    return [_row(path, *row, header, columns, date_format, clock) for row in body]


def _columns(
    path: Path,
    header: list[str],
    wanted: Mapping[str, tuple[str, ...]],
    named: Mapping[str, str | None],
) -> dict[str, int]:
    columns, taken = {}, {text.normalise(name) for name in named.values() if name}
    for role, names in wanted.items():
        found = [
            name for name in names if name in header and (named.get(role) or name not in taken)
        ]
        if found:
            columns[role] = header.index(found[0])
        elif named.get(role) or role == "outcome":
            raise AminetError(f"{path}, --{role}: no column {names[0]!r}. It has {header}.")
    if not ({"id", "encounter"} & columns.keys() or {"patient", "date"} <= columns.keys()):
        raise AminetError(
            f"{path}: it needs a column prediction_id, or encounter_id, or patient_id and date. "
            "Name others with --id, --encounter, --patient and --date."
        )
    return columns


def _row(
    path: Path,
    number: int,
    cells: Sequence[str | None],
    header: Sequence[str],
    columns: Mapping[str, int],
    date_format: str | None,
    clock: Clock,
) -> OutcomeRow:
    given = {role: (cells[index] or "").strip() for role, index in columns.items()}
    get, when = {role: cell for role, cell in given.items() if cell not in text.MISSING}.get, None
    is_dated = (date := get("date", "")) and text.normalise(date) not in text.MISSING_NUMBER
    if is_dated and not (when := typed_time(date, date_format, clock)):
        raise unsure_date(f"{path}, line {number}", date, header[columns["date"]])
    at = placed(when, clock) if when and clock.name else when
    return OutcomeRow(number, get("outcome"), get("id"), get("patient"), get("encounter"), at)


WIDEST_ID = 20
_WHOLE_NUMBER = re.compile(r"(\d+)([.,]0+)?", re.ASCII)
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)
_REMEDY = "Export that column as text"


def spellings(key: str) -> list[str]:
    """The ids that are the same number as this one."""
    if not (match := _WHOLE_NUMBER.fullmatch(key)):
        return []
    digits = match[1].lstrip("0") or "0"
    return [*(digits.zfill(width) for width in range(len(digits), WIDEST_ID + 1)), f"{digits}.0"]


def respelling(key: str, logged: Collection[str]) -> str | None:
    """How it differs from a logged id that is the same number, to follow "its id"."""
    if _ROUNDED.fullmatch(key):
        return f"is in scientific notation, which loses digits. {_REMEDY}"
    same = next((each for each in spellings(key) if each in logged), None)
    if same is None:
        return None
    ours, theirs = (re.split("[.,]", each)[0] for each in (key, same))
    causes = {
        "has gained a decimal part, such as .0": key != ours,
        "lacks the .0 that it was sent with": key == ours and same != theirs,
        "has lost its leading zeros": len(ours) < len(theirs),
        "has leading zeros that the logged one lacks": len(ours) > len(theirs),
    }
    return f"{' and '.join(cause for cause, holds in causes.items() if holds)}. {_REMEDY}"


_NOT_KNOWN = text.MISSING_NUMBER - {"none"} | text.NOT_KNOWN


class Claim(NamedTuple):
    line: int
    observed: Observed
    label: HorizonLabel
    by_date: bool  # Inferred from the horizon, not stated of this very prediction.


@dataclass
class Matches:
    outcomes: dict[str, Observed] = field(default_factory=dict)
    corrections: int = 0
    unchanged: int = 0
    without_outcome: int = 0
    counts_as: Counter[CountsAs] = field(default_factory=Counter)
    waiting: int = 0  # Still within their horizon.
    unmatched: dict[int, str] = field(default_factory=dict)  # By line, why.
    notes: dict[str, set[int]] = field(default_factory=dict)  # Doubts about dates, and their lines.


class _UnmatchedError(Exception):
    """With the reason."""


def match(
    connection: Connection,
    lines: Sequence[OutcomeRow],
    model: str,
    horizon_of: HorizonOf,
    competing: Collection[str] = (),
) -> Matches:
    """Record nothing, but say what `lines` would. `competing` names the competing events."""
    matches, claims, predictions = Matches(), defaultdict(list), {}
    strays, rivals = list[OutcomeRow](), set(map(text.normalise, competing))
    for line, logged in _with_candidates(connection, lines, model):
        if line.outcome is None or text.normalise(line.outcome) in _NOT_KNOWN:
            matches.without_outcome += 1
            continue
        try:
            for prediction, claim in _claims(line, logged, horizon_of, rivals):
                claims[prediction.id].append(claim)
                predictions[prediction.id] = prediction
        except _UnmatchedError as reason:
            matches.unmatched[line.number] = str(reason)
            strays += [] if logged else [line]
    matches.unmatched |= _respelt_ids(connection, strays, model)
    for key, made in claims.items():
        try:
            _settle(matches, predictions[key], made, horizon_of(predictions[key]))
        except _UnmatchedError as reason:
            matches.unmatched.update((claim.line, str(reason)) for claim in made)
    return matches


def _settle(matches: Matches, prediction: Logged, made: list[Claim], horizon: Horizon) -> None:
    best, before = max(made, key=lambda claim: _rank(claim.label)), prediction.observed
    if any(_contradicts(claim, best) for claim in made):
        raise _UnmatchedError("lines disagree about one prediction")
    observed, on_record = best.observed, label_of(before, prediction, horizon)
    if all(claim.by_date for claim in made):
        denies = best.label.outcome is observed.outcome is False and not observed.competing
        if denies and on_record.counts_as == "event":
            raise _UnmatchedError(
                "an event is on record in that period; correct it by prediction id"
            )
        if on_record.counts_as != "class" and _rank(on_record) >= _rank(best.label):
            observed = before  # A later event, or older news, takes nothing away.
        elif horizon.days and observed.outcome is True and best.label.outcome is False:
            # The patient's event, but not this prediction's.
            observed = Observed(False, instant(prediction.as_of) + round(horizon.days * DAY))
    observed = matches.outcomes[prediction.id] = standing(observed, prediction, horizon)
    label = label_of(observed, prediction, horizon)
    matches.counts_as[label.counts_as] += 1
    matches.waiting += prediction.as_of > due_by(ids.now(), horizon.days)
    matches.unchanged += observed == before
    matches.corrections += observed != before and before.outcome is not None
    if label == best.label and label.note and label.counts_as in ("nothing", "event"):
        matches.notes.setdefault(label.note, set()).add(best.line)


def _rank(label: HorizonLabel) -> tuple[int, float]:
    """The first event settles a horizon, whatever a later visit found. Short of that, whatever
    reaches furthest does."""
    if label.counts_as in ("event", "class"):
        return 3, -math.inf if label.days is None else -label.days
    if label.counts_as == "no_event":
        return 2, -(label.days or 0)  # A competing event says when follow-up ended.
    return int(label.counts_as == "censored"), label.days or 0


def _contradicts(claim: Claim, best: Claim) -> bool:
    ours, theirs = claim.label, best.label
    if ours.counts_as == "nothing" or claim.observed.outcome == best.observed.outcome:
        return False
    if theirs.counts_as != "event":
        return theirs.counts_as == "class"
    is_earlier = ours.counts_as == "censored" and (ours.days or 0) < (theirs.days or 0)
    return not (claim.by_date or is_earlier or claim.observed.competing)


def _key(line: OutcomeRow) -> tuple[str, str | None]:
    """The most exact thing that a line has."""
    if line.id:
        return "id", line.id.lower()
    return ("encounter_id", line.encounter) if line.encounter else ("patient_id", line.patient)


def _with_candidates(
    connection: Connection, lines: Sequence[OutcomeRow], model: str
) -> Iterator[tuple[OutcomeRow, list[Logged]]]:
    for some in chunks(lines, AT_ONCE):
        found = defaultdict(list)
        for column in ("id", "encounter_id", "patient_id"):
            wanted = {key for by, key in map(_key, some) if by == column and key}
            for row in having(connection, model, column, wanted):
                # Trials and replays are no one's visit, whatever ids they borrow.
                if column == "id" or row.origin not in (Origin.INTERIM, *unreal_origins()):
                    found[column, getattr(row, column)].append(row)
        yield from ((line, found[_key(line)]) for line in some)


def _respelt_ids(connection: Connection, lines: Sequence[OutcomeRow], model: str) -> dict[int, str]:
    """By line, how a spreadsheet seems to have changed its id. 042 and 42 may be two patients,
    so such a line is explained, and never matched."""
    causes = {}
    for column in ("encounter_id", "patient_id"):
        keys = [(line.number, _key(line)[1] or "") for line in lines if _key(line)[0] == column]
        for some in chunks(keys, AT_ONCE):
            wanted = {spelling for _, key in some for spelling in spellings(key)}
            logged = {getattr(row, column) for row in having(connection, model, column, wanted)}
            for number, key in some:
                if cause := respelling(key, logged):
                    causes[number] = f"its {column} {cause}"
    return causes


def _claims(
    line: OutcomeRow, logged: list[Logged], horizon_of: HorizonOf, rivals: Collection[str]
) -> list[tuple[Logged, Claim]]:
    by, key = _key(line)
    if key is None:
        raise _UnmatchedError("it names no prediction, encounter or patient")
    if is_future(line.date):
        raise _UnmatchedError("its date is in the future")
    if not logged:
        raise _UnmatchedError(f"no prediction of this model has its {by}")
    if line.patient:
        others = [each.patient_id or "" for each in logged]
        logged = [each for each in logged if each.patient_id in (line.patient, None)]
        if not logged:
            cause = respelling(line.patient, others)
            raise _UnmatchedError(
                f"its patient_id {cause}" if cause else "the prediction is of another patient"
            )
    if len({each.patient_id for each in logged} - {None}) > 1:
        raise _UnmatchedError("several patients have this encounter id; add the patient's")
    by_date = by == "patient_id"
    if by_date and not (line.date and any(horizon_of(each).days for each in logged)):
        raise _UnmatchedError("matching by patient needs a date, and a model with a horizon")
    claims, is_rival = [], text.normalise(line.outcome or "") in rivals
    for each in logged:
        competing, horizon = is_rival and each.probabilities is None, horizon_of(each)
        outcome = False if competing else _outcome(line.outcome or "", each)
        observed = Observed(outcome, line.date and placed(line.date, horizon.clock), competing)
        _check_zone(line, observed, each, horizon)
        label = label_of(observed, each, horizon)
        if not by_date or (
            horizon.days and label.counts_as != "nothing" and not label.is_late_class
        ):
            claims.append((each, Claim(line.number, observed, label, by_date)))
    if not claims:
        raise _UnmatchedError("its date settles the horizon of none of the patient's predictions")
    return claims


def _check_zone(line: OutcomeRow, observed: Observed, prediction: Logged, horizon: Horizon) -> None:
    """A time with no zone is let through only if it would count the same anywhere on Earth."""
    is_bare = isinstance(line.date, datetime) and not (line.date.tzinfo or horizon.clock.name)
    if is_bare and isinstance(observed.at, int):
        readings = (observed._replace(at=observed.at + hours * HOUR) for hours in (-14, 0, 12))
        if len({label_of(reading, prediction, horizon).counts_as for reading in readings}) > 1:
            raise AminetError(
                f"Line {line.number} has a time with no offset, and its zone decides whether it "
                "counts. Give --timezone, such as America/Chicago or UTC."
            )


def _outcome(cell: str, prediction: Logged) -> bool | str:
    outcome: bool | str | None = text.test_result(text.normalise(cell))
    if prediction.probabilities is not None:
        outcome = class_named(cell, prediction.probabilities)
    if outcome is None:
        expected = "one of the model's classes" if prediction.probabilities else "yes or no"
        raise _UnmatchedError(f"its outcome is not {expected}")
    return outcome
