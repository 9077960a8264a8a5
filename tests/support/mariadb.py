"""A MariaDB server of the tests' own."""

import getpass
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import pymysql
import pytest

from tests.support.server import eventually, free_port


@contextmanager
def running():
    """The URL of an empty database."""
    program = shutil.which("mariadbd") or shutil.which("/usr/sbin/mariadbd")
    port = free_port() if program else pytest.skip("MariaDB is not installed")
    with tempfile.TemporaryDirectory() as folder:
        own = [f"--datadir={folder}", f"--socket={folder}/socket", f"--user={getpass.getuser()}"]
        own += [f"--port={port}", "--bind-address=127.0.0.1", "--skip-grant-tables"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

        def create():
            with (
                suppress(pymysql.OperationalError),
                pymysql.connect(host="127.0.0.1", port=port) as it,
            ):
                return it.cursor().execute("CREATE DATABASE ehr")

        with subprocess.Popen(
            [program, "--no-defaults", "--innodb-log-file-size=4M", *own], **quiet
        ) as server:
            try:
                eventually(create)
                yield f"mysql://reader@127.0.0.1:{port}/ehr"
            finally:
                server.kill()
