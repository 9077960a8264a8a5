"""Commands over the prediction log, and its backups."""

import heapq
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Annotated

import orjson
import typer

from aminet.errors import AminetError, ModelError
from aminet.findings.encoder import Encoder
from aminet.model.scorer import read_manifest
from aminet.model.store import load_model, operator, read_changes, store_of, stores_in
from service.cli.common import ModelName, database, group, with_rules
from service.db import backup, deletion, ids, patients, records
from service.db.engine import Engine, writing
from service.db.patient_ids import PatientId
from service.outcomes.dataset import write_export
from service.settings import load_settings

REPRODUCED_WITHIN = 1e-5
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count them.")]
WAIT_SECONDS = 20
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for SQLite's other readers.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A name, or a code, that holds patient ids. May repeat."),
]
Others = Annotated[
    list[str] | None,
    typer.Option(metavar="ID", help="A similar id that is another patient's. May repeat."),
]
NotInFhir = Annotated[
    bool, typer.Option("--not-in-fhir", help="They have no other id in FHIR or CDS requests.")
]

app = group("")


@app.command()
@with_rules("service.outcomes.dataset")
def export(
    model: ModelName,
    out: Annotated[
        Path, typer.Option(metavar="FILE.jsonl", dir_okay=False, help="Where to write.")
    ],
    include_replays: Annotated[
        bool, typer.Option("--include-replays", help="Only for trying this out.")
    ] = False,
) -> None:
    """Write the predictions that have an outcome, as records for `training.fit --from`.

    Example: aminet export relapse --out labelled.jsonl
    """
    if out.suffix != ".jsonl":
        raise AminetError("--out must end in .jsonl, by which training knows the format.")
    store = store_of(model, load_settings().models_dir)
    with database() as engine:
        written, left_out, notes = write_export(
            engine, store, model, out, replays=include_replays, caller=operator()
        )
    print(f"Wrote {written:,} labelled records to {out}", *notes, sep="\n")
    for reason, count in left_out.items():
        print(f"Left out, {reason}: {count:,}")


@app.command()
@with_rules("service.db.deletion")
def purge(
    older_than_days: Annotated[int, typer.Option(min=0, max=36_500, help="Your retention period.")],
    dry_run: DryRun = False,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Delete old predictions, and the feed's old records, for good.

    Example: aminet purge --older-than-days 730
    """
    cutoff = ids.now() - timedelta(days=older_than_days)
    with database() as engine:
        if dry_run:
            print(f"Predictions that would be deleted: {deletion.count_older(engine, cutoff):,}.")
        else:
            _finish(engine, deletion.purge(engine, cutoff, caller=operator()), wait)


@app.command()
@with_rules("service.db.patients", "service.db.deletion")
def erase(
    patient_id: Annotated[str, typer.Argument(help="As callers sent it, or a FHIR identifier.")],
    dry_run: DryRun = False,
    column: Columns = None,
    other: Others = None,
    not_in_fhir: NotInFhir = False,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Delete all of one patient's predictions, and their records in the feed, for good.

    Example: aminet erase A-1042
    """
    with database() as engine:
        patient = patients.identify(engine, patient_id)
        if not dry_run:
            if of_feed := deletion.bar_from_runs(engine, patient.own_ids):
                print(f"The feed's statements deleted: {of_feed:,}.")
            # A run may have logged a new spelling before it was barred.
            if (again := patients.identify(engine, patient_id)).own_ids - patient.own_ids:
                deletion.bar_from_runs(engine, again.own_ids)
                patient = again
        found = patients.predictions_of(engine, patient, column or (), cache(_id_column))
        is_unsure = _tell_doubts(patient, found, other or (), not_in_fhir=not_in_fhir)
        if dry_run:
            print(f"Predictions that would be deleted: {len(found.prediction_ids):,}.")
            return
        deletion.erase(engine, found.prediction_ids, caller=operator())
        _finish(engine, len(found.prediction_ids), wait)
    if is_unsure:
        raise AminetError("What is named above is still in the log, and may be this patient's.")


def _tell_doubts(
    patient: patients.Patient, found: patients.Found, others: Sequence[str], *, not_in_fhir: bool
) -> bool:
    """Prints what may be the patient's too. Returns whether any of it must be settled."""
    settled = {PatientId.of(other).canonical for other in others}
    similar = sorted({PatientId.of(each).canonical for each in found.similar_ids} - settled)
    doubts = [
        f"Left out, under a similar id: {each!r}. If it is this patient's, run the command "
        "with that id too. If not, give it with --other."
        for each in similar
    ]
    is_long = len(patient.spellings.id.value) >= patients.DISTINCT_LENGTH
    is_unsure = bool(doubts or (found.doubtful and is_long))
    if found.may_be_in_fhir and not not_in_fhir:
        is_unsure |= not found.prediction_ids
        doubts.append(
            "No FHIR or CDS prediction has this id. Some are logged under Patient.id alone: their "
            "Patient had no identifier, or an earlier release logged them. "
            "Look the patient up in the EHR and give Patient/ID too, or add --not-in-fhir."
        )
    doubts += (
        f"Predictions that are left out, with the same text under {name!r}: {count:,}. "
        "If that name holds patient ids, give it with --column."
        for name, count in found.doubtful.most_common()
    )
    for doubt in doubts:
        print(doubt, file=sys.stderr)
    return is_unsure


def _id_column(model: str, version: str) -> str | None:
    try:
        folder = store_of(model, load_settings().models_dir).folder(model, version)
        return read_manifest(folder).reading.id
    except ModelError:
        return None


def _finish(engine: Engine, deleted: int, wait: float) -> None:
    if not deletion.clear_wal(engine, wait):
        raise AminetError(
            f"Not finished. The predictions ({deleted:,}) are out of the log, but their text is "
            "still on disk, because another program is reading the database. "
            "Close it, or let it end, and run this command again."
        )
    print(f"Predictions deleted: {deleted:,}.")


@app.command()
def audit(
    patient_id: Annotated[str | None, typer.Option(help="Only this patient's records.")] = None,
    since: Annotated[datetime | None, typer.Option(help="In UTC.")] = None,
    column: Columns = None,
    other: Others = None,
    not_in_fhir: NotInFhir = False,
) -> None:
    """Print who read or deleted which records, and who changed a model, as JSON Lines.

    Example: aminet audit --patient-id A-1042 --since 2026-03-01
    """
    start = since and since.replace(tzinfo=UTC)
    models = stores_in(load_settings().models_dir) if patient_id is None else {}
    changes = [
        change.model_dump() | {"id": None, "prediction_id": None, "request_id": None}
        for name, store in models.items()
        for change in read_changes(store.root / name)
        if start is None or change.at >= start
    ]
    by_time, theirs = itemgetter("at"), None
    with database() as engine:
        if patient_id is not None:
            patient = patients.identify(engine, patient_id)
            found = patients.predictions_of(engine, patient, column or (), cache(_id_column))
            _tell_doubts(patient, found, other or (), not_in_fhir=not_in_fhir)
            theirs = found.prediction_ids
        accesses = records.audit_trail(engine, prediction_ids=theirs, since=start)
        for entry in heapq.merge(accesses, sorted(changes, key=by_time), key=by_time):
            print(orjson.dumps(entry, option=orjson.OPT_UTC_Z).decode())


@app.command()
def reproduce(prediction_id: Annotated[str, typer.Argument(help="The `id` of an answer.")]) -> None:
    """Score a logged request again with the version that answered it. Fails if they differ.

    Example: aminet reproduce 019ca8c2-5e40-7a1b-8c2d-3e4f5a6b7c8d
    """
    with database() as engine, writing(engine) as connection:
        found = records.find(connection, limit=1, id=prediction_id)
        if not found:
            raise AminetError("No prediction has this id.")
        records.record_access(connection, "reproduce", [prediction_id], caller=operator())
    logged, request = found[0], found[0]["request"]
    reference = f"{logged['model']}@{logged['version']}"
    model = load_model(reference, models_dir=load_settings().models_dir)
    # An earlier release scored results that would now be left out, and so warned of none.
    doubts = any(each["code"] == "unusable_event" for each in logged["warnings"])
    (again,) = model.explain([Encoder(model.manifest.vocabulary, doubts=doubts).encode(request)])
    print(f"{reference}: logged {logged['probability']:.6f}, now {again['probability']:.6f}.")
    if abs(again["probability"] - logged["probability"]) > REPRODUCED_WITHIN:
        raise AminetError("The prediction was not reproduced.")
    was, now = ({r["days"]: r["probability"] for r in p["risks"] or ()} for p in (logged, again))
    if was.keys() != now.keys() or any(abs(was[d] - now[d]) > REPRODUCED_WITHIN for d in was):
        raise AminetError("The risks before the horizon were not reproduced.")


@app.command("backup")
def back_up(file: Annotated[Path, typer.Argument(dir_okay=False, help="Where to write.")]) -> None:
    """Copy the database, as of one moment, to a file that only you can read. Traffic goes on.

    Example: aminet backup monday.backup
    """
    count = backup.back_up(load_settings().database_url, file)
    print(f"Wrote {file}, with {count:,} predictions. Back up the models folder next.")


@app.command()
@with_rules("service.db.backup")
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A backup.")],
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Lose what it holds now, but for its erasures and revocations."
        ),
    ] = False,
) -> None:
    """Fill the database from a backup of either kind of database. Stop the service first.

    Example: aminet restore monday.backup
    """
    count = backup.restore(load_settings().database_url, file, replace=replace)
    print(f"Restored {count:,} predictions.")
    if replace:
        print("The replaced database's erasures and revocations still hold.")
    else:
        print("Repeat any revocation or erasure made since: this database had no record of them.")
