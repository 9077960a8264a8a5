"""`aminet outcomes`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from aminet.errors import AminetError, listed
from aminet.model.options import ReadingOptions
from aminet.model.store import operator, store_of
from aminet.origins import unreal_origins
from aminet.time import Clock
from service.cli.common import ModelName, database, group, with_rules
from service.db import ids, outcomes
from service.db.engine import chunks, writing
from service.db.logged import VersionLog
from service.monitoring.performance import performance
from service.outcomes.importing import match, read_outcomes
from service.outcomes.reports import AT_ONCE, horizons
from service.outcomes.visits import labelled
from service.settings import load_settings

MOST_LINES_NAMED = 20
app = group("Report outcomes in bulk. Example: aminet outcomes import relapse outcomes.csv")


def _column(usual: str) -> typer.models.OptionInfo:
    info: typer.models.OptionInfo = typer.Option(metavar="COLUMN", help=f"Default: {usual}.")
    return info


@app.command("import")
@with_rules("service.outcomes.importing")
def import_outcomes(
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="With a column `outcome`.")],
    outcome: Annotated[str | None, _column("outcome")] = None,
    id: Annotated[str | None, _column("prediction_id or id")] = None,
    encounter: Annotated[str | None, _column("encounter_id")] = None,
    patient: Annotated[str | None, _column("patient_id")] = None,
    date: Annotated[str | None, _column("observed_at or date")] = None,
    competing: Annotated[
        str, typer.Option(metavar="A,B", help="Outcomes that rule the event out, such as death.")
    ] = "",
    date_format: Annotated[str | None, typer.Option(help="Such as %d/%m/%Y.")] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Of times with no offset. Default: the model's."),
    ] = None,
    encoding: Annotated[str, typer.Option(help="Such as cp1252.")] = "utf-8",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what matches.")] = False,
) -> None:
    """Read outcomes from a CSV file: by prediction id, by encounter, or by patient and date.

    Example: aminet outcomes import relapse outcomes.csv --patient mrn --outcome relapsed
    """
    store = store_of(model, load_settings().models_dir)
    manifest_of = store.manifests(model)
    zone = ReadingOptions.of({"timezone": timezone}).timezone
    clock = Clock(zone) if zone else manifest_of(store.state(model).active).clock
    named = {"outcome": outcome, "id": id, "encounter": encounter, "patient": patient, "date": date}
    lines = read_outcomes(file, named, clock, encoding=encoding, date_format=date_format)
    with database() as engine:
        with engine.connect() as connection:
            horizon_of = horizons(connection, lambda row: manifest_of(row.version).horizon)
            found = match(connection, lines, model, horizon_of, competing.split(","))
        news = [] if dry_run else list(found.outcomes.items())
        for some in chunks(news, AT_ONCE):
            with writing(engine) as connection:
                outcomes.record(connection, dict(some), caller=operator())
            time.sleep(0.05)  # So that the service keeps writing.
    for number, reason in sorted(found.unmatched.items()):
        print(f"{file}, line {number}: {reason}.")
    for note, numbers in found.notes.items():
        print(f"{file}, line {listed(sorted(numbers), MOST_LINES_NAMED)}: {note}")
    new = len(found.outcomes) - found.corrections - found.unchanged
    print(
        f"Rows: {len(lines):,}, of which {len(found.unmatched):,} unmatched and "
        f"{found.without_outcome:,} with no outcome.\n"
        f"Outcomes{', not recorded in a dry run' * dry_run}: {new:,} new, "
        f"{found.corrections:,} corrected, {found.unchanged:,} as before."
    )
    if not found.outcomes:
        raise AminetError("No row gave a prediction its outcome.")
    kinds = (
        f"{count:,} {kind.replace('_', ' ')}" for kind, count in sorted(found.counts_as.items())
    )
    print(f"They count as: {', '.join(kinds)}. Waiting for their horizon: {found.waiting:,}.")


@app.command()
@with_rules("service.outcomes.visits", "service.monitoring.performance")
def status(model: ModelName) -> None:
    """Say how the active version's predictions have turned out, and how many are still waiting.

    Example: aminet outcomes status relapse
    """
    settings = load_settings()
    store = store_of(model, settings.models_dir)
    manifest = store.manifests(model)(store.state(model).active)
    left_out = unreal_origins(replays_count=settings.monitor_replays)
    with database() as engine, engine.connect() as connection:
        log = VersionLog(connection, model, manifest.version, left_out)
        visits = labelled(log, manifest, ids.now(), settings.performance_days)
    live = performance(visits, manifest)
    print(
        f"{model}@{live.version}: {live.status.replace('_', ' ')}.\n"
        f"Predictions: {live.waiting:,} waiting for their horizon, {live.predictions:,} past it.\n"
        f"Outcomes: {live.outcomes:,}, and {live.not_counted:,} dated too early to count.\n"
        f"Visits measured: {live.records:,}, of which {live.censored:,} censored."
        + " They are a sample of whole patients."
        * live.is_sample
    )
    for name, (low, high) in live.intervals.items():
        print(f"{name}: {getattr(live, name):.3f} ({low:.3f} to {high:.3f})")
    for alarm in live.alarms:
        print(alarm.message)
