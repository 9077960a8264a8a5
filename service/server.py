"""`aminet serve`: checks that it is safe to start, then runs the workers."""

import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import threading
from contextlib import nullcontext
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING

import uvicorn

from aminet.drafts import temporary_folder
from aminet.errors import AminetError
from service.api.connections import KEEP_ALIVE_SECONDS, Connection
from service.db import keys
from service.db.engine import migrated
from service.logs import configure_logs, log
from service.settings import is_loopback, load_settings

if TYPE_CHECKING:
    from starlette.types import ASGIApp

SHUTDOWN_SECONDS = 25
M_ARENA_MAX = -8  # From glibc's malloc.h.


def serve(host: str, port: int, workers: int) -> None:
    settings = load_settings()
    if settings.cds_clients:
        from service.auth.tokens import read_clients

        read_clients(settings.cds_clients)
    with temporary_folder() if workers > 1 else nullcontext() as shared_metrics:
        # Read when prometheus_client is first imported. The folder is new, so it starts empty.
        os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
        if shared_metrics:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(shared_metrics)
        from service.auth.access import HOW_TO_MAKE_A_KEY

        with migrated(settings.database_url) as engine, engine.connect() as connection:
            has_keys = bool(keys.by_digest(connection))
        if not (has_keys or settings.oidc_issuer or is_loopback(host) or settings.allow_no_key):
            raise AminetError(
                f"Refusing to listen on {host or 'every address'} with no API key. "
                f"{HOW_TO_MAKE_A_KEY} If something else keeps strangers out, set "
                "AMINET_ALLOW_NO_KEY=true."
            )
        configure_logs(settings.log_level)
        uvicorn.run(
            "service.server:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http=Connection,
            ws="none",
            log_config=None,
            access_log=False,  # Its lines hold the query, and so patient ids.
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )


def worker_app() -> "ASGIApp":
    _limit_heaps()
    from service.app import create_app

    settings = load_settings()
    configure_logs(settings.log_level)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    app = create_app(settings)
    # Requests make many short-lived objects and few cycles; by default a tenth of the time would
    # go to searching the libraries' own objects for garbage.
    gc.freeze()
    gc.set_threshold(20_000)
    return app


def _limit_heaps() -> None:
    """glibc gives each thread a heap, and what a large request frees in one is lost to the rest."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def _end_with(parent: BaseProcess) -> None:
    """A worker that outlived a killed parent would hold the port against a restart."""
    parent.join()
    log.error("parent_died")
    signal.raise_signal(signal.SIGTERM)
