"""Locate, lock, read and write the files in a run's directory."""

import fcntl
import json
import os
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jostle.agents.population import FILE_NAME, Population, read_population
from jostle.tools.config.settings import RunSettings
from jostle.tools.migrations.run import migrate_run
from jostle.tools.training.evaluation_scenario import EvaluationScenario
from jostle.worlds.common.storage import replace_file
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import World

FORMAT_VERSION = 3
_RECORDED_PACKAGES = {"jostle", "metadrive-simulator", "msgpack", "numba", "numpy", "torch", "trio"}


class RunDirectory:
    """The paths of a run's files, and operations on them. The directory need not exist yet."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.settings_path = self.path / "settings.json"
        self.evaluation_path = self.path / "evaluation.json"
        self.groups_path = self.path / "groups"
        self.versions_path = self.path / "versions.json"
        self.metrics_path = self.path / "metrics.csv"
        self.trace_path = self.path / "trace.jsonl"
        self.tensorboard_path = self.path / "tensorboard"
        self.population_path = self.path / FILE_NAME
        self.checkpoint_path = self.path / "checkpoint.safetensors"
        self.best_path = self.path / "best.safetensors"
        self.scores_path = self.path / "scores.csv"
        self.result_path = self.path / "result.json"

    def get_snapshot_path(self, progress: float) -> Path:
        """Return the path of the population saved at `progress`, a fraction of the budget."""
        return self.path / f"population-{100 * progress:g}%.safetensors"

    def get_previous_final_path(self, agent_steps: int) -> Path:
        """Return the path of the final population of a run extended after `agent_steps`."""
        return self.path / f"population-{agent_steps}-steps.safetensors"

    def check_unused(self) -> None:
        """Raise `InputError` unless the directory is absent or has only temporary files."""
        if self.path.exists() and not (self.path.is_dir() and not any(self._iter_entries())):
            hint = f", or `jostle resume {self.path}`" if self.settings_path.exists() else ""
            raise InputError(f"{self.path} already exists; choose another --out{hint}")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold an exclusive lock on the directory. The kernel releases it if the process dies.

        Raises:
            InputError: If another command holds the lock.
        """
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.path} is in use by another jostle command") from None
            yield
        finally:
            os.close(descriptor)

    def remove_temp_files(self) -> None:
        """Delete the temporary files that a killed command left behind."""
        for temp_path in self.path.glob(".*.draft"):
            temp_path.unlink()

    def remove_initial_files(self) -> None:
        """Delete the files of a run that failed to start, so that its path can be used again."""
        shutil.rmtree(self.tensorboard_path, ignore_errors=True)
        shutil.rmtree(self.groups_path, ignore_errors=True)
        for path in (
            self.settings_path,
            self.evaluation_path,
            self.versions_path,
            self.metrics_path,
            self.trace_path,
            self.scores_path,
            self.population_path,
            self.best_path,
        ):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def write_settings(self, world: World, settings: RunSettings) -> None:
        """Write `settings.json`, and `versions.json` with the installed library versions."""
        document = {"format": "run", "version": FORMAT_VERSION, "world": world.setup.name}
        write_json(self.settings_path, document | {"settings": settings.model_dump(mode="json")})
        installed = {package.name: package.version for package in distributions()}
        versions = {name: installed[name] for name in sorted(_RECORDED_PACKAGES & installed.keys())}
        write_json(self.versions_path, {"python": platform.python_version(), **versions})

    def read_settings(self) -> tuple[str, RunSettings]:
        """Return the world's name and the run's settings, converted to the current format.

        Raises:
            InputError: If `settings.json` is missing, damaged or in a newer format.
        """
        if not self.settings_path.is_file():
            raise InputError(
                f"{self.path} is not a run directory: it has no {self.settings_path.name}"
            )
        try:
            document = json.loads(self.settings_path.read_bytes())
            if document["version"] not in range(1, FORMAT_VERSION + 1):
                raise InputError(
                    f"it is in run format {document['version']}, "
                    f"and this jostle reads up to format {FORMAT_VERSION}"
                )
            document = migrate_run(document)
            return document["world"], validate_options(RunSettings, document["settings"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.settings_path} cannot be read: {error}") from None

    def write_evaluation_scenario(self, scenario: EvaluationScenario) -> None:
        """Write `evaluation.json`."""
        write_json(self.evaluation_path, scenario.model_dump(mode="json"))

    def read_evaluation_scenario(self) -> EvaluationScenario | None:
        """Return the content of `evaluation.json`, or None if the run has no such file.

        Raises:
            InputError: If the file is damaged.
        """
        if not self.evaluation_path.exists():
            return None
        try:
            document = json.loads(self.evaluation_path.read_bytes())
            return validate_options(EvaluationScenario, document)
        except ValueError as error:
            raise InputError(f"{self.evaluation_path} cannot be read: {error}") from None

    def write_group_populations(
        self, settings: RunSettings, populations: Mapping[str, Population]
    ) -> None:
        """Copy each frozen group's population, if `populations` has it under its source."""
        for name, group in settings.groups.items():
            if group.population and group.population in populations:
                self.groups_path.mkdir(exist_ok=True)
                populations[group.population].save(self._get_group_path(name))

    def read_group_populations(self, settings: RunSettings) -> dict[str, Population]:
        """Return the run's copies of its frozen groups' populations, by their original source."""
        return {
            group.population: read_population(self._get_group_path(name))
            for name, group in settings.groups.items()
            if group.population and self._get_group_path(name).exists()
        }

    def _get_group_path(self, name: str) -> Path:
        return self.groups_path / f"{quote(name, safe='')}.safetensors"

    def _iter_entries(self) -> Iterator[Path]:
        return (path for path in self.path.iterdir() if not path.match(".*.draft"))


def find_containing_run(population: str) -> RunDirectory | None:
    """Return the run if `population` is a run's directory or its latest population file."""
    path = Path(population).expanduser()
    run = RunDirectory(path.parent if path.name == FILE_NAME else path)
    return run if run.settings_path.is_file() else None


def get_unfinished_warnings(population: str | None) -> list[str]:
    """Return a one-item list with a warning if `population` is an unfinished run's, or else []."""
    run = find_containing_run(population) if population else None
    if run is None or run.result_path.exists():
        return []
    weights = "of its last checkpoint" if run.checkpoint_path.exists() else "that it began with"
    return [f"{run.path} is an unfinished run: these are the weights {weights}"]


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    replace_file(path, (json.dumps(content, indent=2) + "\n").encode())
