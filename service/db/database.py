"""The database as the event loop sees it: every call ends in time, with a result or a refusal."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from aminet.drafts import replacing
from aminet.errors import RefusalError
from service.batching import Batcher
from service.db import ids
from service.db import log as prediction_log
from service.db.engine import cause, mark_as_serving, open_engine
from service.db.log import LoggedRequest, Written
from service.logs import log
from service.metrics import Metrics
from service.settings import Settings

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


T = TypeVar("T")
REQUESTS_PER_COMMIT = 512
LARGE_REQUEST_BYTES, COMMIT_BYTES = 2**14, 2**21
MONITORING_SECONDS = 20


def unavailable() -> RefusalError:
    return RefusalError("database_unavailable", "The database is not available. Try again shortly.")


class Lane:
    """Threads that run transactions. While all of them are stuck, callers are refused at once."""

    def __init__(
        self,
        engine: sa.Engine,
        metrics: Metrics,
        *,
        threads: int,
        timeout: float,
        file: LiveFile | None,
        keeps_connections: bool = False,
    ) -> None:
        self._file = file
        self._engine, self._metrics, self._timeout = engine, metrics, timeout
        self._executor, self._threads = ThreadPoolExecutor(threads), threads
        self._free = asyncio.Semaphore(threads)
        self._stuck: set[object] = set()
        self._last_cause, self._is_closed = "", False
        self._keeps_connections, self._kept = keeps_connections, list[sa.Connection]()

    async def run(self, work: Callable[[sa.Connection], T]) -> T:
        running = None
        try:
            if len(self._stuck) == self._threads:
                raise TimeoutError
            async with asyncio.timeout(self._timeout):
                await self._free.acquire()
                running = asyncio.get_running_loop().run_in_executor(self._executor, self._do, work)
                running.add_done_callback(self._release)
                result = await asyncio.shield(running)
        except (TimeoutError, sa.exc.SQLAlchemyError) as error:
            if running is not None and not running.done():
                self._stuck.add(running)
            self._metrics.database_errors.labels(cause(error)).inc()
            if self._last_cause != cause(error):
                self._last_cause = cause(error)
                log.error("database_failed", cause=self._last_cause)
            raise unavailable() from None
        self._last_cause = ""
        return result

    def _do(self, work: Callable[[sa.Connection], T]) -> T:
        if self._file and self._file.is_away:
            self._file.check()
        connection, keep = self._kept.pop() if self._kept else self._engine.connect(), False
        try:
            with connection.begin():
                result = work(connection)
            keep = self._keeps_connections
            if self._file:  # After the commit, so that what is answered is in the file.
                self._file.check()
            return result
        finally:
            if keep and not self._is_closed:
                self._kept.append(connection)
            else:
                connection.close()
            if self._is_closed:  # This connection was in use when the others were closed.
                self._engine.pool.dispose()

    def _release(self, running: asyncio.Future[T]) -> None:
        self._stuck.discard(running)
        self._free.release()
        if not running.cancelled():
            running.exception()  # Marks it as seen, or asyncio would log its message.

    def close(self) -> None:
        self._is_closed = True
        self._executor.shutdown(wait=False, cancel_futures=True)
        while self._kept:
            self._kept.pop().close()
        self._engine.pool.dispose()


class Database:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        timeout = settings.database_timeout_seconds
        engine = open_engine(settings.database_url, timeout=timeout)
        slow_engine = open_engine(settings.database_url, timeout=MONITORING_SECONDS)
        self._file = LiveFile(engine) if engine.dialect.name == "sqlite" else None
        for each in (engine, slow_engine):
            mark_as_serving(each)
            if self._file:  # Connecting would make an empty file in its place.
                sa.event.listen(each, "do_connect", self._file.check)
        self._metrics = metrics
        lane = partial(Lane, metrics=metrics, timeout=timeout, file=self._file)
        # The pool's checkout and reset would be a quarter of a commit's CPU time.
        self.writer = lane(engine.execution_options(writes=True), threads=1, keeps_connections=True)
        self.reader = lane(engine, threads=2)
        # Apart from the readers, so that slow queries cannot delay a revocation.
        self.key_reader = lane(engine, threads=1)
        self.monitor = lane(slow_engine, threads=1, timeout=MONITORING_SECONDS)
        self._group_commit = Batcher(self._commit, most=REQUESTS_PER_COMMIT)
        self._large_queue, self._large_bytes = asyncio.Lock(), 0
        self._last_large: asyncio.Future[Written] | None = None
        self.writable = True

    async def log(self, request: LoggedRequest) -> Written:
        """Returns once `request` is durable, or with the earlier one that it repeats.

        Waiting requests share a commit, but large ones only up to a size, since all wait for it.
        """
        size = sum([len(row.response) for row in request.rows])
        if size <= LARGE_REQUEST_BYTES:
            return await self._group_commit.submit(request)
        async with self._large_queue:
            if self._last_large and self._large_bytes + size > COMMIT_BYTES:
                await asyncio.wait([self._last_large])
                self._large_bytes = 0
            self._large_bytes += size
            self._last_large = committed = self._group_commit.submit(request)
        return await committed

    async def check(self) -> None:
        """Notice an outage, and its end, without waiting for a patient to meet it."""
        recovering = not self.writable
        try:
            await self.writer.run(partial(prediction_log.probe, with_room=recovering))
        except RefusalError:
            self.writable = False
        else:
            self.writable |= recovering
        self._metrics.database_up.set(self.writable)
        if self._file and self._file.is_away:
            await asyncio.to_thread(self._file.save)

    async def _commit(self, requests: list[LoggedRequest]) -> list[Written]:
        start = time.perf_counter()
        try:
            replays = await self.writer.run(partial(prediction_log.write, requests=requests))
        except RefusalError:
            self.writable = False
            raise
        self._metrics.write_seconds.observe(time.perf_counter() - start)
        return replays

    def close(self) -> None:
        for lane in (self.writer, self.reader, self.key_reader, self.monitor):
            lane.close()
        if self._file:
            self._file.close()
