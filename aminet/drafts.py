"""Temporary files that do not outlive their process, and files that are written whole or not.

Commands keep drafts, unpacked archives and partitions in private folders named
`.aminet-temporary-*`, beside the output or in `TMPDIR`. These are removed even if the command is
interrupted (status 130), is killed or crashes. After a power cut, or a kill of the whole container,
one stays until the next command makes such a folder in the same place.
"""

import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".aminet-temporary-"
_STOP_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT")
_REMOVE_AT_EOF = 'trap "" HUP INT QUIT TERM; read -r _; rm -rf -- "$1"'


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder in `parent`, or else in TMPDIR, that is removed however the process ends.

    If its watcher is killed too, as with a whole container, the next one made there removes it.
    """
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    _remove_abandoned(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder,
        _watched(folder),
        ExitStack() as held,
    ):
        with suppress(OSError, NotImplementedError):  # Some file systems have no locks.
            held.enter_context(FileLock(Path(folder, "lock")))
        files = Path(folder, "files")
        files.mkdir()
        yield files


@contextmanager
def replacing(path: Path, *, mode: int = 0o666) -> Iterator[Path]:
    """A draft that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_folder(path.parent) as folder:
        draft = folder / "draft"
        draft.touch(mode)
        yield draft
        draft.replace(path)


@contextmanager
def interruptible() -> Iterator[None]:
    """Signals that would end the process unwind it instead, as Ctrl-C does, and dump no core.

    One that is ignored, as SIGHUP is under nohup, stays so.
    """
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (each for each in signal.Signals if each.name in _STOP_SIGNALS):
                if signal.getsignal(number) == signal.SIG_DFL:
                    handlers.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, signal.default_int_handler)
        yield


@contextmanager
def _watched(folder: str) -> Iterator[None]:
    """A shell removes the folder when its pipe closes, which even SIGKILL brings about."""
    try:
        watcher = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_AT_EOF, "aminet", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of a signal to the process group.
        )
    except OSError:  # There is no shell.
        watcher = None
    try:
        yield
    finally:
        if watcher:
            watcher.communicate(b"\n")  # A forked child may be holding the pipe open.


def _remove_abandoned(parent: Path) -> None:
    """`files` is made under the lock, so a folder that has it and is not locked has no owner."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError, NotImplementedError):
            if not folder.is_symlink() and (folder / "files").is_dir():
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)
