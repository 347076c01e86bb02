"""Expand a sweep plan into jobs, and validate all of them before any starts."""

import hashlib
import json
import re
import tempfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jostle.agents.population import Population, pin_populations
from jostle.tools.evaluation.groups import MAIN_GROUP
from jostle.tools.evaluation.preparation import prepare_evaluation
from jostle.tools.migrations.sweep import select_output
from jostle.tools.sweeps.inputs import InputStore, JobInputs
from jostle.tools.sweeps.plan import FlatSettings, Point, SweepPlan, format_name, to_nested_config
from jostle.tools.training.preparation import prepare_training
from jostle.worlds.inputs import InputError
from jostle.worlds.registry import get_world_class, select_evaluation_options

MAX_FILE_NAME_LENGTH = 120  # filesystems allow 255 bytes
WORLD_FILES_KEY = "the digest of the world's files"
_SCORING_FILES_KEY = "the digest of the files of periodic evaluation"
_POPULATION_KEY = re.compile(r"population|init_from|groups\.[^.]*\.population")


@dataclass
class Job:
    """One training run or one evaluation.

    Attributes:
        varied: The settings that distinguish it from the other jobs of its section.
        settings: All settings that the sweep file gives it.
        input_digests: The SHA-256 of each population or file that it reads from outside the sweep.
        inputs: The reference to the sweep's copies of those, for `read_inputs`.
        warnings: Messages about those inputs.
        core_count: The number of cores to reserve for it.
        name: Its name in messages and results, such as `ippo,seed=0`.
        output: Its run directory or score file, relative to the sweep's directory.
        result: What `train` or `evaluate` returned, once it has finished.
        error: The error message, if it failed.
    """

    varied: FlatSettings
    settings: FlatSettings
    input_digests: dict[str, str]
    inputs: dict[str, Any]
    warnings: list[str]
    core_count: int
    name: str = ""
    output: str = ""
    result: dict[str, Any] | None = None
    error: str | None = None


@dataclass
class Trial:
    """One training job and the evaluations that depend on it.

    In a sweep that does not train, `training` is None and there is one evaluation.
    """

    seed: int
    training: Job | None
    evaluations: list[Job] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        """The training job, if any, followed by the evaluations."""
        return [self.training, *self.evaluations] if self.training else self.evaluations


def build_trials(
    plan: SweepPlan, store: InputStore, recorded_outputs: Container[str] = ()
) -> list[Trial]:
    """Return the trials of `plan`, in the order of the sweep file.

    Args:
        plan: The parsed sweep file.
        store: Receives the jobs' inputs.
        recorded_outputs: The output paths in the manifest, if the sweep is being resumed.

    Raises:
        InputError: If any job's settings are invalid.
    """
    if not plan.trainings:
        return list(_iter_evaluation_trials(plan, store, recorded_outputs))
    return list(_iter_training_trials(plan, store, recorded_outputs))


def _iter_training_trials(
    plan: SweepPlan, store: InputStore, recorded_outputs: Container[str]
) -> Iterator[Trial]:
    for point in plan.trainings:
        training, evaluations = _build_training_templates(plan, point, store)
        for seed in plan.seeds:
            run_job = _instantiate_job(training, seed, "runs/{}", recorded_outputs)
            trial = Trial(seed, run_job)
            build_output = partial(_build_scores_path, run_job.output)
            for evaluation in evaluations:
                name = _join_names(run_job.name, format_name(evaluation.varied))
                output = select_output(evaluation.varied, build_output, recorded_outputs)
                trial.evaluations.append(replace(evaluation, name=name, output=output))
            yield trial


def _iter_evaluation_trials(
    plan: SweepPlan, store: InputStore, recorded_outputs: Container[str]
) -> Iterator[Trial]:
    for point in plan.evaluations:
        inherited = {"world": plan.world, "seed": plan.seeds[0]}
        evaluation = _build_evaluation_template(point, inherited, None, store)
        for seed in plan.seeds:
            job = _instantiate_job(evaluation, seed, "scores/{}.json", recorded_outputs)
            yield Trial(seed, None, [job])


def _instantiate_job(
    template: Job, seed: int, output_format: str, recorded_outputs: Container[str]
) -> Job:
    """Return a copy of `template` for `seed`, with its file name inserted in `output_format`."""

    def build_name(varied: FlatSettings) -> str:
        return _join_names(format_name(varied), f"seed={seed}")

    def build_output(varied: FlatSettings) -> str:
        return output_format.format(_to_file_name(build_name(varied)))

    return replace(
        template,
        name=build_name(template.varied),
        output=select_output(template.varied, build_output, recorded_outputs),
        settings=template.settings | {"seed": seed},
    )


def _build_scores_path(run_output: str, varied: FlatSettings) -> str:
    return f"{run_output}/scores/{_to_file_name(format_name(varied) or 'default')}.json"


def _build_training_templates(
    plan: SweepPlan, point: Point, store: InputStore
) -> tuple[Job, list[Job]]:
    """Validate one training point, and return its job and evaluations without seed or name.

    The evaluations are validated with the untrained population.
    """
    # The hardware defaults for shards and threads would give every run all the cores.
    job_settings = {"world": plan.world, "shards": 1, "threads": 1} | point.settings
    with _prefix_errors("train", point):
        overrides = to_nested_config(job_settings) | {"seed": plan.seeds[0]}
        with pin_populations(populations := _read_populations(job_settings, store)):
            prepared = prepare_training(_get_world_name(job_settings), overrides)
    method = prepared.method
    population = prepared.population
    settings = method.settings
    world = prepared.world
    digests = _hash_options(WORLD_FILES_KEY, world.setup.options)
    options = world.setup.options if digests and world.kind.reads_files else None
    if settings.init_from:
        digests["the weights of init_from"] = population.sha256
    for name, group in settings.groups.items():
        if group.population in populations:
            digests[f"the weights of {name}"] = populations[group.population].sha256
    if prepared.evaluation and settings.scoring.every_steps:
        digests |= _hash_options(_SCORING_FILES_KEY, prepared.evaluation.world)
    learner_cores = 0 if method.is_decentralized else settings.threads
    shard_cores = 0 if settings.cluster else settings.shards
    core_count = max(learner_cores + shard_cores, 1)
    inputs = store.add_inputs(JobInputs(populations, options, prepared.evaluation))
    training = Job(point.varied, job_settings, digests, inputs, prepared.warnings, core_count)

    inherited = {key: job_settings[key] for key in job_settings.keys() & {"world", "agent_class"}}
    if method.agent_class is not None:  # naming a method in the sweep file also trusts its agents
        inherited["agent_class"] = population.traits["agent_class"]
    with tempfile.TemporaryDirectory() as temp_directory:
        untrained_path = Path(temp_directory, "untrained")
        population.save(untrained_path)
        evaluations = [
            _build_evaluation_template(evaluation_point, inherited, str(untrained_path), store)
            for evaluation_point in plan.evaluations
        ]
    return training, evaluations


def _build_evaluation_template(
    point: Point, inherited: FlatSettings, untrained_path: str | None, store: InputStore
) -> Job:
    """Validate one evaluation point, and return its job without a name or an output path."""
    job_settings = {"shards": 1} | inherited | point.settings
    with _prefix_errors("eval", point):
        source = job_settings.get("population", untrained_path)
        if not isinstance(source, str):
            raise InputError(f"population = {source!r}: it must be a name or a path, in quotes")
        with pin_populations(populations := _read_populations(job_settings, store)):
            prepared = prepare_evaluation(
                source, _get_world_name(job_settings), to_nested_config(job_settings)
            )
    settings = prepared.settings
    world = prepared.world
    digests = _hash_options(WORLD_FILES_KEY, world.setup.options)
    options = None
    if digests and world.kind.reads_files:
        options = select_evaluation_options(world.setup.name, world.setup.options)
    external_groups = [name for name, group in settings.groups.items() if group.population]
    if untrained_path is None:
        external_groups.append(MAIN_GROUP)
    for name in external_groups:
        digests[f"the weights of {name}"] = prepared.assignments[name].population.sha256
    if controllers := world.controllers:
        stored = store.read_populations([controllers.population], controllers.kind)
        populations |= stored
        digests |= {f"the weights of {name}": item.sha256 for name, item in stored.items()}
    core_count = min(settings.shards, settings.episodes)
    inputs = store.add_inputs(JobInputs(populations, options))
    return Job(point.varied, job_settings, digests, inputs, list(world.warnings), core_count)


def _read_populations(settings: FlatSettings, store: InputStore) -> dict[str, Population]:
    """Return the stored populations that a job's `settings` name, by source."""
    sources = [value for key, value in settings.items() if _POPULATION_KEY.fullmatch(key)]
    return store.read_populations(sources, get_world_class(_get_world_name(settings)).kind)


def _hash_options(digest_key: str, options: dict[str, Any]) -> dict[str, str]:
    """Hash a world's non-numeric options, where it stores the content of the files it read."""
    file_options = [
        (key, value)
        for key, value in sorted(options.items())
        if isinstance(value, str | list | dict)
    ]
    if not file_options:
        return {}
    return {digest_key: hashlib.sha256(json.dumps(file_options).encode()).hexdigest()}


def _get_world_name(settings: FlatSettings) -> str:
    if not isinstance(name := settings["world"], str):
        raise InputError('name a world at the top of the file, such as world = "grid:room"')
    return name


@contextmanager
def _prefix_errors(section: str, point: Point) -> Iterator[None]:
    """Prefix any `InputError` with the section and the name of the point that caused it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"[{section}] {point.name}".strip() + f": {error}") from None


def _join_names(*names: str) -> str:
    return ",".join(filter(None, names))


def _to_file_name(name: str) -> str:
    """Percent-encode `name`. If it is too long, truncate it and append a hash to keep it unique."""
    escaped = quote(name, safe="=,+")
    if len(escaped) <= MAX_FILE_NAME_LENGTH:
        return escaped
    suffix = "-" + hashlib.sha256(name.encode()).hexdigest()[:16]
    return escaped[: MAX_FILE_NAME_LENGTH - len(suffix)] + suffix
