"""Open a sweep's directory, and maintain the manifest that records each output's inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jostle.tools.sweeps.inputs import InputStore
from jostle.tools.sweeps.jobs import Job, Trial
from jostle.tools.sweeps.results import FORMAT_VERSION, read_json, read_sweep_json
from jostle.tools.training.run_directory import RunDirectory, write_json
from jostle.worlds.inputs import InputError

MANIFEST_FILE_NAME = "sweep.json"


@contextmanager
def open_sweep_directory(directory: Path, trials: list[Trial], store: InputStore) -> Iterator[None]:
    """Create and lock `directory`, record the jobs and their inputs, and load any results.

    Each job's `result` is set from its stored output, or to None if it has yet to finish.

    Raises:
        InputError: If the directory is locked or contains something other than a sweep, or if an
            existing output was computed from other settings or input files.
    """
    lockable = RunDirectory(directory)  # a sweep's directory is checked and locked like a run's
    if not (directory / MANIFEST_FILE_NAME).exists():
        lockable.check_unused()
    directory.mkdir(parents=True, exist_ok=True)
    with lockable.acquire_lock():
        lockable.remove_temp_files()
        _update_manifest(directory, [job for trial in trials for job in trial.jobs])
        store.write_files(directory)
        for trial in trials:
            for job in trial.jobs:
                output = directory / job.output
                result_path = RunDirectory(output).result_path if job is trial.training else output
                job.result = read_json(result_path) if result_path.exists() else None
        yield


def read_manifest(directory: Path) -> dict[str, dict[str, Any]]:
    """Return the "settings", "digests" and any "inputs" of each output, by its relative path.

    The result is empty if there is no manifest.
    """
    path = directory / MANIFEST_FILE_NAME
    return dict(read_sweep_json(path, "made_from")["made_from"]) if path.exists() else {}


def _update_manifest(directory: Path, jobs: list[Job]) -> None:
    """Check `jobs` against their existing outputs, and add them to the manifest.

    Records of outputs that are no longer in the sweep file are retained, in case they return.
    """
    manifest = read_manifest(directory)
    for job in jobs:
        output = directory / job.output
        if output.exists() and (change := _describe_change(manifest.get(job.output, {}), job)):
            raise InputError(
                f"{output} was made with other settings: {change}. "
                "Undo the change, choose another --out, or delete this output to recompute it"
            )
        manifest[job.output] = {
            "settings": job.settings,
            "digests": job.input_digests,
            "inputs": job.inputs,
        }
    document = {"format": "sweep", "version": FORMAT_VERSION, "made_from": manifest}
    write_json(directory / MANIFEST_FILE_NAME, document)


def _describe_change(record: dict[str, Any], job: Job) -> str | None:
    """Describe the first difference between a manifest record and `job`, if there is one.

    A digest that the record lacks cannot be compared, and counts as unchanged.
    """
    recorded = job.input_digests | record.get("digests", {}) | record.get("settings", {})
    current = job.input_digests | job.settings
    changed_keys = [key for key in recorded | current if recorded.get(key) != current.get(key)]
    if not changed_keys:
        return None
    key = min(changed_keys)
    return f"{key} was {recorded.get(key, 'not set')}, and is now {current.get(key, 'not set')}"
