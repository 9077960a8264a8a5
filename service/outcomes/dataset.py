"""Logged requests with their outcomes, as records to train on.

An export has a line for each visit that counts, and is recorded in the audit trail.

- The event: `outcome` is `true`, and `follow_up_days` is the event's day.
- No event within the horizon: `outcome` is `false`, and `follow_up_days` is the horizon.
- A competing event: `outcome` is `false`, and `follow_up_days` is the horizon. If it was dated, the
  line also has `competing_days`.
- Censoring: `outcome` is null, and `follow_up_days` is the day of the last contact.
- A class, or any outcome of a model with no horizon: `outcome` is as reported, and `follow_up_days`
  is null.

- Censored lines count for as long as they were followed, also when a yes-or-no model retrains. The
  events of a table beside the export are then spread over the days of the export's. To get a curve
  of risks too, add `--follow-up follow_up_days`, and train on the export alone.
- Undated events are spread over the days of the dated ones. If under 20 are dated, they are spread
  over the horizon.
- An export of a model of histories has findings, not events, so the retrained model keeps its codes
  and look-back. To learn new codes, give `fit` a history and its `--at` file too.
- Predictions that were summarised with another look-back than the active version's are left out.
- On an export alone, `--threshold alerts=N` counts alerts among its predictions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from aminet.drafts import replacing
from aminet.findings.encoder import MAX_BAG, Encoder
from aminet.findings.prediction import Prediction
from aminet.model.manifest import Manifest
from aminet.model.store import ModelStore
from aminet.model.targets import duration
from aminet.origins import Origin, unreal_origins
from service.db import ids, records
from service.db.engine import Connection, Engine, chunks, writing
from service.db.logged import PAGE, by_id, documents, with_outcomes, without_outcomes
from service.outcomes.reports import horizons
from service.outcomes.visits import MOSTLY_KNOWN, Visit, due_by, follow_up, unit_of, visits_of

Request = dict[str, Any]


def as_findings(
    connection: Connection, wanted: Sequence[str], encoder_of: Callable[[str], Encoder]
) -> Iterator[tuple[str, Request]]:
    """By prediction id, in no set order. `encoder_of` gives the answering version's for an id."""
    for some in chunks(wanted, PAGE):
        responses: dict[str, Prediction] | None = None
        for key, request in documents(connection, "request", some):
            if request.get("events") is None:
                yield key, request
                continue
            responses = responses or dict(documents(connection, "response", some))
            if key in responses:  # It may have been erased meanwhile.
                yield key, _with_findings(request, responses[key], encoder_of(key))


def _with_findings(request: Request, response: Prediction, encoder: Encoder) -> Request:
    is_unscored = (each["reason"] == "unknown_category" for each in response["unknown"])
    if len(response["findings"]) >= MAX_BAG or any(is_unscored):
        return encoder.without_events(request)  # The response lacks some of them.
    rest = {field: each for field, each in request.items() if field != "events"}
    sent = {found.name for name, *_ in encoder.statements(rest) if (found := encoder.finding(name))}
    lists = {"present": list(rest.get("symptoms") or ()), "absent": list(rest.get("absent") or ())}
    values = dict(rest.get("values") or {})
    for finding in sorted(response["findings"], key=lambda each: each["name"]):
        if finding["name"] in sent:
            continue
        if finding["state"] == "value":
            values[finding["name"]] = finding["value"]
        else:
            lists[finding["state"]].append(finding["name"])
    return rest | {"symptoms": lists["present"], "absent": lists["absent"], "values": values}


_UNREAL: dict[str, str] = {
    Origin.INTERIM: "interim predictions",
    Origin.PAGE: "trials on the page",
    Origin.REPLAY: "replays (see --include-replays)",
}


class Exported(NamedTuple):
    written: int
    left_out: Counter[str]  # Predictions, by reason.
    notes: list[str]


def write_export(
    engine: Engine, store: ModelStore, model: str, out: Path, *, replays: bool, caller: str
) -> Exported:
    manifest_of, now = store.manifests(model), ids.now()
    encoder_of = cache(lambda version: Encoder(manifest_of(version).vocabulary))
    active = manifest_of(store.state(model).active)
    target, unreal = active.target, [Origin.INTERIM, *unreal_origins(replays_count=replays)]
    usable, left_out, by_horizon = [], Counter[str](), defaultdict(list)
    with engine.connect() as connection:
        horizon_of = horizons(connection, lambda row: manifest_of(row.version).horizon)
        for row in with_outcomes(connection, model):
            if row.origin in unreal:
                left_out[_UNREAL[row.origin]] += 1
            elif row.as_of > due_by(now, horizon_of(row).days):
                left_out["horizon not yet passed"] += 1
            elif _look_backs(manifest_of(row.version)) != _look_backs(active):
                # Its findings have the same names, and mean something else.
                left_out["summarised with another look-back than the active version's"] += 1
            else:
                usable.append(row)
        visits, void = visits_of(usable, horizon_of, unit_of(active))
        for visit in visits:
            by_horizon[horizon_of(visit.row).days].append(visit)
        silent = without_outcomes(connection, model, unreal, due_by(now, target.horizon_days))
    left_out += Counter(
        {
            "no outcome reported": silent,
            "outcome dated at or before the prediction": void,
            "a later prediction of the same visit": len(usable) - void - len(visits),
        }
    )
    notes = [note for each in by_horizon.items() for note in _notes(*each)]
    if usable and (known := len(usable) / (len(usable) + silent)) < MOSTLY_KNOWN:
        notes.append(
            f"Only {known:.0%} of outcomes are known. If events are reported more often than "
            "their absence, a model trained on these will overstate the risk."
        )
    days = {key: day for each in by_horizon.items() for key, day in _days(*each)}
    written = 0
    with replacing(out, mode=0o600) as draft, draft.open("wb") as file:
        for some in chunks(visits[::-1], PAGE):
            page = {visit.row.id: visit for visit in some}
            lines, encoders = {}, {key: encoder_of(each.row.version) for key, each in page.items()}
            with engine.connect() as connection:
                for key, request in as_findings(connection, list(page), encoders.__getitem__):
                    lines[key] = _line(page[key], days.get(key), request, encoders[key])
            with writing(engine) as connection:
                kept = by_id(connection, list(lines))  # Some may have been erased meanwhile.
                records.record_access(connection, "export", list(kept), caller=caller)
            file.writelines(lines[key] for key in page if key in kept)
            written += len(kept)
    return Exported(written, left_out, notes)


def _look_backs(manifest: Manifest) -> tuple[float | None, float | None]:
    history = manifest.vocabulary.history
    return history.look_backs if history else (None, None)


def _days(horizon: float | None, visits: Sequence[Visit]) -> Iterator[tuple[str, float]]:
    """Each visit's follow-up, by prediction id."""
    if horizon and visits[0].row.probabilities is None:
        for visit, days in zip(visits, follow_up(visits, horizon).days.tolist(), strict=True):
            days = horizon if visit.label.outcome is False else days
            # Rounding must not move a day across a horizon such as a third of a day.
            days = days if days == horizon else min(round(days, 4), horizon)
            yield visit.row.id, int(days) if days == int(days) else days


def _notes(horizon: float | None, visits: Sequence[Visit]) -> Iterator[str]:
    kinds = Counter(visit.label.counts_as for visit in visits)
    if not horizon or kinds["class"]:
        return
    yield (
        f"Within {duration(horizon)}: {kinds['event']:,} with the event, {kinds['no_event']:,} "
        f"without it, {kinds['censored']:,} censored."
    )
    if undated := sum(visit.label.days is None for visit in visits):
        yield f"Events with no date, whose days are made up to lie within the horizon: {undated:,}."


def _line(visit: Visit, days: float | None, request: dict[str, Any], encoder: Encoder) -> bytes:
    row = visit.row
    lists = {"present": request.get("symptoms") or [], "absent": request.get("absent") or []}
    values = {}
    # A whole row may have been sent, with lists in columns of its own.
    for name, value in (request.get("values") or {}).items():
        for item, state, _ in encoder.value_statements({name: value}):
            if state == "value":
                values[name] = value
            else:
                lists[state].append(item)
    record = {
        **{name: getattr(row, name) for name in ("id", "version", "patient_id", "encounter_id")},
        "as_of": row.as_of,
        "symptoms": lists["present"],
        "absent": lists["absent"],
        "values": values,
        "outcome": visit.label.outcome,
        "follow_up_days": days,
    }
    if row.observed.competing and row.observed.at and days is not None:
        record["competing_days"] = round(visit.label.days or 0, 4)
    return orjson.dumps(record, option=orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE)
