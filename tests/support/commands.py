"""Commands as `python -m` runs them."""

import io
import os
import runpy
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock


def run_module(module, arguments, cwd, environment=None):
    """In this process, since importing torch again takes longer than most commands do."""
    out, errors, code = io.StringIO(), io.StringIO(), 0
    argv = [module, *map(str, arguments)]
    with (
        mock.patch.dict(os.environ, {"COLUMNS": "200"} | (environment or {})),
        mock.patch.object(sys, "argv", argv),
        chdir(cwd),
        redirect_stdout(out),
        redirect_stderr(errors),
    ):
        try:
            if module.startswith("training."):
                sys.modules.pop(module, None)  # Or runpy warns that it runs twice.
            runpy.run_module(module, run_name="__main__")
        except SystemExit as stop:
            code = stop.code or 0
    if isinstance(code, str):
        code, _ = 1, errors.write(code)
    return subprocess.CompletedProcess(argv, code, out.getvalue(), errors.getvalue())


def run_process(module, arguments, cwd, environment=None):
    result = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Traceback" not in result.stderr
    return result
