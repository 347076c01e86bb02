"""Keep a sweep's own copies of its inputs, so that every job reads the same version of each."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from jostle.agents.population import Population, read_population
from jostle.tools.evaluation.groups import read_population_files
from jostle.tools.training.evaluation_scenario import EvaluationScenario
from jostle.worlds.common.storage import replace_file
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import WorldKind

DIRECTORY_NAME = "inputs"
MAX_INLINE_BYTES = 256  # a longer option goes in a file, which jobs share


class JobInputs(NamedTuple):
    """What one job reads from outside the sweep, as it was when the sweep started.

    Attributes:
        populations: The stored populations that its settings name, by source.
        world_options: The world's options with its files inlined, or None if it reads no file.
        evaluation: The scenario of a training job's own evaluations.
    """

    populations: dict[str, Population]
    world_options: dict[str, Any] | None = None
    evaluation: EvaluationScenario | None = None

    def apply_to(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return a job's nested `config`, with `world_options` as its `[world]` table."""
        return config if self.world_options is None else config | {"world": self.world_options}


class InputStore:
    """Collects the jobs' inputs, and writes each distinct one once, under a digest of it."""

    def __init__(self) -> None:
        self._populations_by_source: dict[str, Population] = {}
        self._files: dict[str, bytes | Population] = {}

    def read_populations(self, sources: Iterable[object], kind: WorldKind) -> dict[str, Population]:
        """Return the stored populations among `sources`. Each is read only on its first request."""
        known = self._populations_by_source
        names = [source for source in sources if isinstance(source, str)]
        known |= read_population_files((name for name in names if name not in known), kind)
        return {name: known[name] for name in names if name in known}

    def add_inputs(self, inputs: JobInputs) -> dict[str, Any]:
        """Add `inputs`, and return the JSON reference from which `read_inputs` restores them."""
        populations = {
            source: self._add_population(population)
            for source, population in inputs.populations.items()
        }
        reference: dict[str, Any] = {"populations": populations}
        if inputs.world_options is not None:
            reference["world"] = self._add_options(inputs.world_options)
        if (scenario := inputs.evaluation) is not None:
            world = self._add_options(scenario.world)
            reference["evaluation"] = {"agents": scenario.agents, "world": world}
        return reference

    def write_files(self, sweep_directory: Path) -> None:
        """Write the added inputs that `sweep_directory` does not have yet."""
        for name, content in self._files.items():
            path = sweep_directory / DIRECTORY_NAME / name
            path.parent.mkdir(exist_ok=True)
            if path.exists():
                continue
            if isinstance(content, Population):
                content.save(path)
            else:
                replace_file(path, content)

    def _add_population(self, population: Population) -> str:
        identity = json.dumps([population.sha256, population.kind, population.traits])
        name = f"{hashlib.sha256(identity.encode()).hexdigest()}.safetensors"
        self._files[name] = population
        return name

    def _add_options(self, options: dict[str, Any]) -> dict[str, Any]:
        reference: dict[str, Any] = {"values": {}, "files": {}}
        for key, value in options.items():
            if len(content := json.dumps(value).encode()) <= MAX_INLINE_BYTES:
                reference["values"][key] = value
            else:
                reference["files"][key] = name = f"{hashlib.sha256(content).hexdigest()}.json"
                self._files[name] = content
        return reference


def read_inputs(sweep_directory: Path, reference: dict[str, Any]) -> JobInputs:
    """Return the inputs for which `InputStore.add_inputs` returned `reference`.

    Raises:
        InputError: If a file in the sweep's `inputs` directory is missing or damaged.
    """
    directory = sweep_directory / DIRECTORY_NAME

    def read_options(options: dict[str, Any]) -> dict[str, Any]:
        files = options["files"]
        stored = {key: json.loads((directory / files[key]).read_bytes()) for key in files}
        return dict(options["values"]) | stored

    try:
        names = reference["populations"]
        populations = {source: read_population(directory / names[source]) for source in names}
        world_options = read_options(reference["world"]) if "world" in reference else None
        evaluation = None
        if stored := reference.get("evaluation"):
            world = read_options(stored["world"])
            evaluation = EvaluationScenario(agents=stored["agents"], world=world)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{directory} is damaged: {error}") from None
    return JobInputs(populations, world_options, evaluation)
