import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from aminet.drafts import replacing
from tests.support.server import eventually

WRITER = """
import signal, sys, pathlib
from aminet.drafts import interruptible, replacing, temporary_folder
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[2]))
with interruptible(), temporary_folder() as folder, replacing(pathlib.Path(sys.argv[1])) as draft:
    for file in (folder / "part", draft):
        file.write_text("a patient")
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def writer(folder, on_hangup="SIG_DFL"):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, folder / "out", on_hangup],
        env=os.environ | {"TMPDIR": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        assert len(list(folder.iterdir())) == 2
        yield process


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGKILL"])
def test_no_signal_leaves_a_temporary_file(tmp_path, name):
    with writer(tmp_path) as process:
        os.killpg(process.pid, getattr(signal, name))
        assert process.wait() == -(signal.SIGKILL if name == "SIGKILL" else signal.SIGINT)
    eventually(lambda: not list(tmp_path.iterdir()))


def test_nohup_is_respected_and_only_abandoned_folders_are_swept(tmp_path):
    with writer(tmp_path, "SIG_IGN") as process:
        process.send_signal(signal.SIGHUP)
        (tmp_path / ".aminet-temporary-of-a-power-cut" / "files").mkdir(parents=True)
        with replacing(tmp_path / "another"):
            pass
    assert process.returncode == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == ["another", "out"]
