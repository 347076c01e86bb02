"""Run the installed `jostle` command in a subprocess."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

JOSTLE_EXECUTABLE = str(Path(sys.executable).with_name("jostle"))
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}

# A shell starts background jobs with SIGINT ignored, and the commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup

needs_metadrive = pytest.mark.skipif(
    not find_spec("metadrive"), reason="needs MetaDrive: README.md has the command that installs it"
)


def start_jostle(*arguments, **options):
    """Start `jostle` with piped output. `options` are passed to `subprocess.Popen`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [JOSTLE_EXECUTABLE, *map(str, arguments)], env=ENVIRONMENT, **pipes, **options
    )


def run_jostle(*arguments, **options):
    """Run `jostle`, and return its exit status, standard output and standard error."""
    with start_jostle(*arguments, **options) as process:
        output, errors = process.communicate(timeout=600)
    return process.returncode, output, errors


def run_jostle_json(*arguments, **options):
    """Run `jostle` with `--json`, assert that it succeeds, and return the parsed result."""
    status, output, errors = run_jostle(*arguments, "--json", **options)
    assert status == 0, errors
    return json.loads(output)


def wait_until(condition, timeout_s=300):
    """Poll `condition` until it is true, and fail the test after `timeout_s` seconds."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s"
        time.sleep(0.01)
