"""Run the programs of the `eclipse-sumo` package, such as `netconvert` and `sumo`."""

import importlib.metadata
import os
import subprocess
from pathlib import Path

from jostle.worlds.inputs import InputError

# These turn off XML validation, which would fetch schemas over the network.
OFFLINE_ARGUMENTS = "--xml-validation never --xml-validation.net never --no-warnings"
_SYSTEM_PACKAGES = "libgl1 libx11-6 libxext6 libxrender1 libatomic1"


def run_sumo(
    command: list[str], directory: Path, subject: str, timeout_s: float | None = None
) -> None:
    """Run a SUMO program, and wait for it to finish.

    Args:
        command: The program's name, such as "netconvert", and its arguments.
        directory: The working directory.
        subject: What error messages call the input.
        timeout_s: The time limit, or None for no limit.

    Raises:
        InputError: If SUMO is not installed, or the program fails or times out.
    """
    program, *arguments = command
    try:
        home = Path(str(importlib.metadata.distribution("eclipse-sumo").locate_file("sumo")))
    except importlib.metadata.PackageNotFoundError:
        raise InputError(f"{subject} needs SUMO's {program}: pip install eclipse-sumo") from None
    try:
        process = subprocess.run(
            [home / "bin" / program, *arguments],
            cwd=directory,
            env=os.environ | {"SUMO_HOME": str(home), "PROJ_DATA": str(home / "data" / "proj")},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{program} did not finish {subject} in {timeout_s} s") from None
    if process.returncode:
        reason = " ".join(process.stderr.split())[:400]
        if "shared libraries" in reason:
            reason += f". On Debian or Ubuntu: apt install {_SYSTEM_PACKAGES}"
        raise InputError(f"{program} failed on {subject}: {reason}")
