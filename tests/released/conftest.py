import shutil

import pytest
from llvmlite.binding import get_host_cpu_name

RECORDING_CPU = "znver5"


@pytest.fixture(autouse=True)
def stored_files(request, tmp_path, monkeypatch):
    """Run each test in a copy of its module's `STORED_DIRECTORY`."""
    monkeypatch.chdir(shutil.copytree(request.module.STORED_DIRECTORY, tmp_path / "stored"))


@pytest.fixture
def recording_cpu():
    """Skip a bit-exact comparison on a processor that rounds differently from the recording's."""
    if (cpu := get_host_cpu_name()) != RECORDING_CPU:
        pytest.skip(f"bit-exact only on the recording's CPU: run on {RECORDING_CPU}, not {cpu}")
