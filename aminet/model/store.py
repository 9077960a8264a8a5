"""The models folder: immutable versions, and one small file per model that says which is active.

A version is written whole or not at all, and never changes. It holds no pickle and no patient's
row.

In `models/MODEL/`:

- `VERSION/model.onnx`: the network, before calibration.
- `VERSION/manifest.json`: the vocabulary, calibration, threshold, options, cohort profile and load
  checks, in format 1.
- `VERSION/report.html`: the report.
- `state.json`: the active version, earlier ones, the shadow and any silent trial, in format 1.
- `changes.jsonl`: who promoted or rolled back which version, and when.

Before a version gets traffic, the service verifies its checksum and its answer for a test patient.
If either check fails, the old version keeps serving, and `aminet_model_faulty` is 1. `models list`
marks such a version `faulty`, and one that was not cross-validated `not measured`.

`aminet audit` lists each promotion, rollback, change of shadow, and start or end of a silent trial,
with the time, the shell user and the versions. These entries are kept in the model's
`changes.jsonl`.

The service serves `./models` and the demos. If you set `AMINET_MODELS_DIR`, it serves only that
folder. Under Compose, the volume of models is `/var/lib/aminet/models`.

A request may leave out `model` in three cases:

- `AMINET_DEFAULT_MODEL` is set.
- Only one model is served.
- Only demos are served. Once a worker has seen a real model, it never defaults to a demo.

To withdraw a model, delete its folder. That does not work for the last model: if the models folder
is empty, missing or unreadable, the loaded versions keep serving, and `aminet_models_folder_up` is
0. The log line `models_folder_lost` says why.
"""

import getpass
import os
import re
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Literal

from filelock import FileLock

from aminet.drafts import replacing
from aminet.errors import ModelError
from aminet.findings.vocabulary import Stored
from aminet.model.manifest import NAME_PATTERN, Manifest
from aminet.model.scorer import MANIFEST_FILE, Model, read_manifest

# Who changed a model's active or shadow version or silenced it, and when.
# Kept beside the model, since training has no database, and a rollback must work when it is down.

CHANGES_FILE = "changes.jsonl"
ChangeKind = Literal["promote", "rollback", "shadow", "silence", "unsilence"]


class Change(Stored):
    at: datetime
    caller: str
    action: ChangeKind
    model: str
    version: str | None  # None stops a shadow.
    replaced: str | None
    reason: str | None = None


def operator() -> str:
    """Who runs this command, for the audit trail."""
    try:
        return f"shell:{getpass.getuser()}"[:64]
    except (KeyError, OSError):  # A container's user may have no name.
        return "shell"


def record_change(
    folder: Path,
    action: ChangeKind,
    version: str | None,
    replaced: str | None,
    reason: str | None = None,
) -> None:
    change = Change(
        at=datetime.now(UTC),
        caller=operator(),
        action=action,
        model=folder.name,
        version=version,
        replaced=replaced,
        reason=reason,
    )
    path = folder / CHANGES_FILE
    earlier = path.read_bytes() if path.exists() else b""
    # Replaced, as the state is: no line is left half written, and the file may be another user's.
    with replacing(path) as draft:
        write_synced(draft, earlier + change.model_dump_json().encode() + b"\n")


def write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def read_changes(folder: Path) -> list[Change]:
    path = folder / CHANGES_FILE
    try:
        return [Change.model_validate_json(line) for line in path.read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    except ValueError:
        raise ModelError(f"{path} is damaged. Mend or remove the line that is no change.") from None


def went_live_at(folder: Path) -> datetime | None:
    """When its last silent trial ended, unless it is in one."""
    with suppress(ModelError):
        last = [change for change in read_changes(folder) if "silence" in change.action][-1:]
        return next((change.at for change in last if change.action == "unsilence"), None)
    return None


STATE_FILE = "state.json"


class Shadow(Stored):
    version: str
    since: datetime  # Only later predictions are compared: it may have trained on earlier ones.


class ModelState(Stored):
    format: Literal[1] = 1
    active: str
    previous: list[str] = []  # Oldest first; a rollback takes the last.
    shadow: Shadow | None = None
    silent: bool = False  # It scores and logs, but no clinician is shown its predictions.


class ModelStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self) -> list[str]:
        return _subfolders(self.root)

    def versions(self, name: str) -> list[str]:
        return _subfolders(self.root / _checked(name))

    def folder(self, name: str, version: str) -> Path:
        return self.root / _checked(name) / _checked(version)

    def state(self, name: str) -> ModelState:
        path = self.root / _checked(name) / STATE_FILE
        try:
            return ModelState.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            known = ", ".join(self.names()) or "none"
            raise ModelError(
                f"No model {name!r} with an active version in {self.root}. Models there: {known}."
            ) from None
        except (OSError, ValueError):
            raise ModelError(f"{path} cannot be read. Promote a version to rewrite it.") from None

    def is_silent(self, name: str) -> bool:
        """Where the state is lost, the trail of changes tells. With both in doubt, it is."""
        with suppress(ModelError):
            return self.state(name).silent
        folder = self.root / name
        try:
            said = [each.action for each in read_changes(folder) if "silence" in each.action]
        except ModelError:
            return True
        with suppress(OSError):
            if re.search(rb'"silent":\s*t', (folder / STATE_FILE).read_bytes()):
                return True
        return said[-1:] == ["silence"]

    def load(self, name: str, version: str | None = None) -> Model:
        """A version, by default the active one."""
        version = version or self.state(name).active
        if version not in self.versions(name):
            known = ", ".join(self.versions(name)) or "none"
            raise ModelError(f"{name!r} has no version {version!r}. Its versions: {known}.")
        model = Model.load(self.folder(name, version))
        if (model.manifest.name, model.manifest.version) != (name, version):
            raise ModelError(
                f"{model.folder} was renamed: it holds "
                f"{model.manifest.name}@{model.manifest.version}."
            )
        return model

    def manifests(self, name: str) -> Callable[[str], Manifest]:
        """Gives a version's manifest, or the active one's if that version has been deleted."""
        active, kept = self.state(name).active, self.versions(name)
        return cache(lambda v: read_manifest(self.folder(name, v if v in kept else active)))

    def check_name(self, name: str, *, demo: bool) -> None:
        """Keep demos and real models apart, so that no rollback can land on a demo."""
        for version in self.versions(name):
            try:
                is_demo = read_manifest(self.folder(name, version)).demo
            except ModelError:
                continue
            if is_demo != demo:
                kind = "a demo" if is_demo else "a real"
                raise ModelError(f"{name!r} is {kind} model in {self.root}. Choose another --name.")

    def check_writable(self) -> None:
        """Fail now, rather than after training."""
        self.root.mkdir(parents=True, exist_ok=True)
        if not os.access(self.root, os.W_OK):
            raise ModelError(f"{self.root} cannot be written to.")

    def publish(
        self,
        manifest: Manifest,
        files: Mapping[str, bytes],
        *,
        promote: bool = False,
        silent: bool = False,
    ) -> Path:
        """Write a version whole or not at all. A model's first version becomes active.

        `silent` starts a silent trial of the model, before this version can be served.
        """
        self.check_name(manifest.name, demo=manifest.demo)
        folder = self.folder(manifest.name, manifest.version)
        draft = self.root / f".draft-{uuid.uuid4().hex}"
        draft.mkdir(parents=True)
        try:
            written = {**files, MANIFEST_FILE: manifest.model_dump_json(indent=1).encode() + b"\n"}
            for name, content in written.items():
                write_synced(draft / name, content)
            Model.load(draft)
            folder.parent.mkdir(exist_ok=True)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        with self._lock(manifest.name):
            is_first = not (folder.parent / STATE_FILE).exists()
            if silent:
                state = (
                    ModelState(active=manifest.version) if is_first else self.state(manifest.name)
                )
                self._silence(manifest.name, state, is_silent=True)
            if promote or is_first:
                replaced = self._activate(manifest.name, manifest.version)
                # Demos are shipped, and their trail would name whoever built them.
                if promote and not manifest.demo:
                    record_change(folder.parent, "promote", manifest.version, replaced)
        return folder

    def promote(self, name: str, version: str, reason: str | None = None) -> None:
        self.load(name, version)
        with self._lock(name):
            record_change(
                self.root / name, "promote", version, self._activate(name, version), reason
            )

    def rollback(self, name: str, reason: str | None = None) -> str:
        """Make the version before the active one active again, and return it."""
        self.state(name)
        with self._lock(name):
            state = self.state(name)
            if not state.previous:
                raise ModelError(f"No version of {name!r} was active before {state.active}.")
            *earlier, version = state.previous
            self.load(name, version)
            self._save(name, _moved(state, version, earlier))
            record_change(self.root / name, "rollback", version, state.active, reason)
        return version

    def shadow(self, name: str, version: str | None) -> None:
        """Have a version scored beside the active one or, with None, stop that."""
        self.state(name)
        with self._lock(name):
            state, shadow = self.state(name), None
            if version is not None:
                if version == state.active:
                    raise ModelError(f"{version} is the active version of {name!r}.")
                targets = [self.load(name, each).manifest.target for each in (version, None)]
                if len({target.headline for target in targets}) > 1:
                    raise ModelError("One version predicts an event, and the other a class.")
                is_same = state.shadow is not None and state.shadow.version == version
                shadow = (
                    state.shadow if is_same else Shadow(version=version, since=datetime.now(UTC))
                )
            self._save(name, state.model_copy(update={"shadow": shadow}))
            replaced = state.shadow.version if state.shadow else None
            record_change(self.root / name, "shadow", version, replaced)

    def silence(self, name: str, *, stop: bool = False, reason: str | None = None) -> None:
        """Start a silent trial, or end it. It outlasts promotions and rollbacks."""
        self.state(name)
        with self._lock(name):
            self._silence(name, self.state(name), is_silent=not stop, reason=reason)

    def _silence(
        self, name: str, state: ModelState, *, is_silent: bool, reason: str | None = None
    ) -> None:
        self._save(name, state.model_copy(update={"silent": is_silent}))
        record_change(
            self.root / name, "silence" if is_silent else "unsilence", state.active, None, reason
        )

    def _activate(self, name: str, version: str) -> str | None:
        """Returns the version that was active."""
        try:
            state = self.state(name)
        except ModelError:
            self._save(name, ModelState(active=version, silent=self.is_silent(name)))
            return None
        history = state.previous if state.active == version else [*state.previous, state.active]
        self._save(name, _moved(state, version, history))
        return state.active

    def _save(self, name: str, state: ModelState) -> None:
        with replacing(self.root / name / STATE_FILE) as draft:
            write_synced(draft, state.model_dump_json(indent=1).encode() + b"\n")

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.root / name / ".lock")


def _moved(state: ModelState, active: str, previous: list[str]) -> ModelState:
    shadow = state.shadow if state.shadow and state.shadow.version != active else None
    return ModelState(active=active, previous=previous, shadow=shadow, silent=state.silent)


def _checked(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ModelError(
            f"{name!r} cannot name a model or version: use up to 64 of A-Z a-z 0-9 ._-"
        )
    return name


def _subfolders(folder: Path) -> list[str]:
    children = folder.iterdir() if folder.is_dir() else ()
    return sorted(c.name for c in children if c.is_dir() and re.fullmatch(NAME_PATTERN, c.name))


DEFAULT_MODELS_DIR = Path("models")
DEMOS = (
    "diabetes",
    "schizophrenia-relapse",
    "breast-relapse",
    "synthea-mortality",
    "everyday-diagnoses",
    "ward-deterioration",
)

_PACKAGE = Path(__file__).resolve().parents[1]


def bundled(folder: str) -> Path:
    """A top-level folder of the project, which a wheel carries inside the package."""
    packaged = _PACKAGE / "_bundled" / folder
    return packaged if packaged.is_dir() else _PACKAGE.parent / folder


def stores_in(models_dir: Path | None) -> dict[str, ModelStore]:
    """Each model's store: the given folder alone, or else `./models` and the bundled demos."""
    own = ModelStore(models_dir or DEFAULT_MODELS_DIR)
    found = dict.fromkeys(own.names(), own)
    if models_dir is None:
        demos = ModelStore(bundled("models"))
        return {name: demos for name in demos.names() if name in DEMOS} | found
    return found


def store_of(name: str, models_dir: Path | None) -> ModelStore:
    return stores_in(models_dir).get(name) or ModelStore(models_dir or DEFAULT_MODELS_DIR)


def load_model(reference: str, *, models_dir: str | PathLike[str] | None = None) -> Model:
    """Load `NAME`, which is its active version, or `NAME@VERSION`."""
    name, _, version = reference.partition("@")
    folder = None if models_dir is None else Path(models_dir)
    model = (store := store_of(name, folder)).load(name, version or None)
    model.is_silent = store.is_silent(name)
    return model
