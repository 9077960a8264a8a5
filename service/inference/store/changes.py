"""Who changed a model's active or shadow version or silenced it, and when.

Kept beside the model, since training has no database, and a rollback must work when it is down.
"""

import getpass
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from service.drafts import replacing
from service.errors import ModelError
from service.inference.findings.vocabulary import Stored

CHANGES_FILE = "changes.jsonl"
ChangeKind = Literal["promote", "rollback", "shadow", "silence", "unsilence"]


class Change(Stored):
    at: datetime
    caller: str
    action: ChangeKind
    model: str
    version: str | None  # None stops a shadow.
    replaced: str | None


def operator() -> str:
    """Who runs this command, for the audit trail."""
    try:
        return f"shell:{getpass.getuser()}"[:64]
    except (KeyError, OSError):  # A container's user may have no name.
        return "shell"


def record_change(
    folder: Path, action: ChangeKind, version: str | None, replaced: str | None
) -> None:
    change = Change(
        at=datetime.now(UTC),
        caller=operator(),
        action=action,
        model=folder.name,
        version=version,
        replaced=replaced,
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
