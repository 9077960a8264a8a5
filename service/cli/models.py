"""`aminet models`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from aminet.errors import ModelError, listed
from aminet.model.manifest import Manifest
from aminet.model.scorer import ONNX_FILE, REPORT_FILE, Model, read_manifest
from aminet.model.store import ModelStore, load_model, store_of, stores_in
from aminet.origins import unreal_origins
from service.cli.common import ModelName, database, group, print_table, with_rules
from service.db import ids, runs
from service.db.engine import writing
from service.db.logged import VersionLog
from service.ehr.mapping import read_mapping, remapped
from service.monitoring.threshold import with_notice, with_threshold
from service.outcomes import visits
from service.settings import load_settings

Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="For the audit trail.")]
Parent = Annotated[
    str, typer.Argument(metavar="MODEL[@VERSION]", help="The version to start from.")
]
app = group("List models, and choose the active versions. Example: aminet models list")


@app.command("list")
@with_rules("aminet.model.store")
def list_models() -> None:
    """List every version, and check that each still loads.

    Example: aminet models list
    """
    stores = stores_in(load_settings().models_dir)
    rows = [
        (name, version, *_describe(store, name, version))
        for name, store in sorted(stores.items())
        for version in store.versions(name)
    ]
    print_table(("MODEL", "VERSION", "STATE", "NOTES"), rows)


@app.command()
def promote(
    model: ModelName,
    version: Annotated[str, typer.Argument(help="As `models list` shows it.")],
    reason: Reason = None,
) -> None:
    """Check a version and make it active. Running services follow within seconds.

    Example: aminet models promote relapse 20260301-093000-1a2b3c
    """
    store = store_of(model, load_settings().models_dir)
    store.promote(model, version, reason)
    _announce(store, model, version)


@app.command()
def rollback(model: ModelName, reason: Reason = None) -> None:
    """Go back to the version that was active before.

    Example: aminet models rollback relapse
    """
    store = store_of(model, load_settings().models_dir)
    _announce(store, model, store.rollback(model, reason))


@app.command()
@with_rules("service.monitoring.shadow")
def shadow(
    model: ModelName,
    version: Annotated[str | None, typer.Argument(help="The candidate.")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="In place of a version.")] = False,
) -> None:
    """Score live traffic with a candidate too, and compare the two. No response changes.

    Example: aminet models shadow relapse 20260301-093000-1a2b3c
    """
    if stop == (version is not None):
        raise ModelError("Give a version, or --stop.")
    store_of(model, load_settings().models_dir).shadow(model, version)
    print(f"{model} has no shadow." if stop else f"{model}@{version} is the shadow.")


@app.command()
def silence(
    model: ModelName,
    stop: Annotated[bool, typer.Option("--stop", help="End the trial.")] = False,
    reason: Reason = None,
) -> None:
    """Start a silent trial: the model scores and logs, but only the scope `read` sees its risks.

    Example: aminet models silence sepsis
    """
    store_of(model, load_settings().models_dir).silence(model, stop=stop, reason=reason)
    print(f"{model} is shown to clinicians." if stop else f"{model} is in a silent trial.")


@app.command("end-run")
def end_run(
    model: ModelName, run_name: Annotated[str, typer.Option(help="If it had a --run-name.")] = ""
) -> None:
    """Forget a run that has been stopped for good, with its patients' names and its alarms.

    Example: aminet models end-run sepsis --run-name north
    """
    with database() as engine, writing(engine) as connection:
        if not runs.end_run(connection, model, run_name):
            names = runs.cycles(connection, model=model)[model]
            raise ModelError(f"{model} has no such run. Its runs are named: {listed(names)}.")
    print("The run is forgotten. Its predictions stay in the log.")


@app.command()
def aliases(
    model: Parent,
    file: Annotated[
        Path, typer.Argument(metavar="FILE.toml", help="With those tables of a config.")
    ],
    promote: Annotated[bool, typer.Option("--promote", help="Make it active.")] = False,
) -> None:
    """Write a new version that also knows a file's aliases, units and FHIR policy.

    Example: aminet models aliases relapse codes.toml --promote
    """
    folder = load_settings().models_dir
    parent = load_model(model, models_dir=folder)
    manifest = remapped(parent.manifest, read_mapping(file))
    report, what = (parent.folder / REPORT_FILE).read_bytes(), len(manifest.vocabulary.aliases)
    _publish(manifest, parent, report, f"{what:,} aliases", promote=promote)


@app.command()
def threshold(
    model: Parent,
    rule: Annotated[str, typer.Argument(help="As for fit's --threshold.")],
    promote: Annotated[bool, typer.Option("--promote", help="Make it active.")] = False,
) -> None:
    """Write a version that differs only in its threshold, set on the logged predictions.

    Example: aminet models threshold sepsis alerts=20
    """
    settings = load_settings()
    parent = load_model(model, models_dir=settings.models_dir)
    old, left_out = parent.manifest, unreal_origins(replays_count=settings.monitor_replays)
    with database() as engine, engine.connect() as connection:
        log = VersionLog(connection, old.name, old.version, left_out)
        labelled = visits.labelled(log, old, ids.now(), settings.performance_days)
    manifest = with_threshold(old, rule, labelled)
    report = with_notice((parent.folder / REPORT_FILE).read_bytes(), manifest)
    what = f"a threshold of {manifest.threshold:.2%} in place of {old.threshold:.2%}"
    _publish(manifest, parent, report, what, promote=promote)


def _publish(manifest: Manifest, parent: Model, report: bytes, what: str, *, promote: bool) -> None:
    files = {ONNX_FILE: (parent.folder / ONNX_FILE).read_bytes(), REPORT_FILE: report}
    name, version = manifest.name, manifest.version
    store_of(name, load_settings().models_dir).publish(manifest, files, promote=promote)
    print(f"Wrote {name}@{version}, with {what}.")
    print("It is active." if promote else f"To serve it: aminet models promote {name} {version}")
    if promote:
        _warn_if_unmeasured(manifest)


def _announce(store: ModelStore, name: str, version: str) -> None:
    print(f"{name}@{version} is active{', in a silent trial' * store.is_silent(name)}.")
    _warn_if_unmeasured(read_manifest(store.folder(name, version)))


def _warn_if_unmeasured(manifest: Manifest) -> None:
    if not manifest.performance:
        print(
            f"Warning: {manifest.name}@{manifest.version} has no measurements, so its accuracy "
            "is unknown. Train it with cross-validation (--folds 5), or go back with: "
            f"aminet models rollback {manifest.name}",
            file=sys.stderr,
        )


def _describe(store: ModelStore, name: str, version: str) -> tuple[str, str]:
    try:
        state = store.state(name)
    except ModelError as error:
        return "faulty", str(error)
    roles = {state.active: "active", state.shadow and state.shadow.version: "shadow"}
    try:
        manifest = store.load(name, version).manifest
    except ModelError as error:
        role = f" It is the {roles[version]} version." if version in roles else ""
        return "faulty", f"damaged: {error}{role}"
    notes = [f"{manifest.measured_patients or manifest.profile.patients:,} patients"]
    notes += [f"{k} {v:.3f}" for k, v in manifest.performance.items() if k in ("auc", "accuracy")]
    notes += ["not measured"] * (not manifest.performance) + ["demo"] * manifest.demo
    notes += ["silent"] * (state.silent and version == state.active)
    return roles.get(version, "-"), ", ".join(notes)
