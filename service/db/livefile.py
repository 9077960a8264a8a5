"""A SQLite file may be moved, deleted or replaced while it is open, and SQLite would write on."""

import os
import sqlite3
import threading
from pathlib import Path

import sqlalchemy as sa

from service.db import ids
from service.drafts import replacing
from service.logs import log

# In the header. A backup that is copied over the file keeps its inode, but is not in WAL format.
_FORMAT_OFFSET, _WAL_FORMAT = 18, b"\x02\x02"


class DatabaseFileMovedError(sa.exc.SQLAlchemyError):
    pass


class LiveFile:
    """The database and write-ahead log that a worker opened, known by their inodes."""

    def __init__(self, engine: sa.Engine) -> None:
        self._path = Path(str(engine.url.database)).absolute()
        self._paths = (self._path, Path(f"{self._path.resolve()}-wal"))
        # Open throughout, so that it still reaches the files when their names do not.
        self._connection = engine.raw_connection()
        self._connection.detach()
        self._execute("PRAGMA user_version")
        self._inodes = self._current_inodes()
        # Closed last of all, since closing any descriptor drops SQLite's locks on the file.
        self._file = self._path.open("rb", buffering=0)
        self._saving = threading.Lock()
        self.is_away = self._is_checkpointed = self._is_rescued = self._is_overwritten = False

    def check(self, *_: object) -> None:
        """Raises unless the files are in their place."""
        self._is_overwritten |= os.pread(self._file.fileno(), 2, _FORMAT_OFFSET) != _WAL_FORMAT
        self.is_away = self._is_overwritten or self._current_inodes() != self._inodes
        if self.is_away:
            raise DatabaseFileMovedError
        self._is_checkpointed = False

    def save(self) -> None:
        """Makes a moved file whole without its write-ahead log, and copies a deleted one."""
        if self._is_overwritten:
            return
        with self._saving:
            try:
                if not self._is_checkpointed:
                    self._is_checkpointed = not self._execute("PRAGMA wal_checkpoint(TRUNCATE)")
                if not self._is_rescued and os.fstat(self._file.fileno()).st_nlink == 0:
                    self._rescue()
            except (sqlite3.Error, OSError) as error:
                log.error("database_not_saved", cause=type(error).__name__)

    def close(self) -> None:
        if self._current_inodes() != self._inodes:
            self.save()
        with self._saving:
            self._connection.close()
            self._file.close()

    def _rescue(self) -> None:
        # Named by its last prediction, so that several workers leave one copy.
        last = self._execute("SELECT max(id) FROM predictions")
        time = ids.time_of(str(last)) if last else ids.now()
        copy = self._path.with_name(f"rescued-{time:%Y%m%dT%H%M%S}-{self._path.name}")
        with replacing(copy, mode=0o600) as draft:
            self._execute("VACUUM INTO ?", str(draft))
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        self._is_rescued = True
        log.error("database_rescued", file=str(copy))

    def _execute(self, statement: str, *parameters: str) -> object:
        """The first cell of the result, if it has one."""
        cursor = self._connection.cursor()
        cursor.execute(statement, parameters)
        rows = cursor.fetchall()
        return rows[0][0] if rows else None

    def _current_inodes(self) -> list[tuple[int, int] | None]:
        return [_inode(path) for path in self._paths]


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
