"""Record a trace for a report that was not given one."""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from jostle.agents.population import Population, pin_populations
from jostle.tools.evaluation.evaluate import evaluate
from jostle.tools.evaluation.settings import EvaluationSettings
from jostle.tools.reports.runs import Run
from jostle.tools.reports.summary import Provenance
from jostle.tools.reports.sweep_results import SweepResults
from jostle.tools.sweeps.directory import read_manifest
from jostle.tools.sweeps.inputs import JobInputs, read_inputs
from jostle.tools.sweeps.plan import to_nested_config
from jostle.tools.training.evaluation_scenario import derive_evaluation_scenario
from jostle.tools.training.run_directory import get_unfinished_warnings
from jostle.worlds.common.validation import validate_options
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.registry import (
    KINDS,
    get_user_import_path,
    list_option_imports,
    select_evaluation_options,
)

# Worlds of the shipped populations that are not named after a driving scene.
_DEFAULT_WORLDS = {"evacuation": "grid:room", "walkers": "building:rimea-13", "city": "roads:town"}
MAX_ALTERNATIVES = 4  # that a sweep's page plays
_CURRENT_FILES = "any input files as they are now (no copies were stored)"


class EpisodeSource(NamedTuple):
    """The population, world and settings of a sample episode."""

    name: str
    population: str
    world: str
    settings: dict[str, Any]  # evaluation settings
    description: str
    populations: dict[str, Population]  # stored copies, by their original source


def get_run_source(run: Run) -> EpisodeSource:
    """Return the source that plays a run's population in the run's evaluation scenario."""
    scenario = run.directory.read_evaluation_scenario()
    description = "in the run's own copy of its scenario, with seed 0"
    if scenario is None:
        scenario = derive_evaluation_scenario(run.world, run.settings)
        description = f"with the run's training options, {_CURRENT_FILES}, seed 0"
    settings = scenario.model_dump() | {"agent_class": run.settings.agent_class}
    name = run.name + ("" if run.finished else " (unfinished)")
    return EpisodeSource(name, str(run.directory.path), run.world, settings, description, {})


def get_sweep_sources(sweep: SweepResults) -> dict[str, EpisodeSource]:
    """Return, by name, the source that repeats the sweep's first finished evaluation.

    If the sweep compares a few traffic scenarios, there is one for each, with that first seed.

    Raises:
        InputError: No evaluation has finished, or the sweep's copies of its inputs are damaged.
    """
    records = read_manifest(sweep.directory)
    jobs = [job for job in records if job.endswith(".json") and (sweep.directory / job).exists()]
    if not jobs:
        raise InputError("the sweep has no record of a finished evaluation")
    jobs_by_name = {"": jobs[0]}
    has_approaches = all("approaches" in point.scores[0] for point in sweep.points)
    if has_approaches and 1 < len(sweep.points) <= MAX_ALTERNATIVES:
        suffix = f",seed={sweep.points[0].seeds[0]}"
        jobs_by_name = {
            name.removesuffix(suffix): job
            for job in jobs
            if (name := unquote(Path(job).stem)) in sweep.row_names and name.endswith(suffix)
        } or jobs_by_name
    return {name: _get_job_source(sweep, job, records[job]) for name, job in jobs_by_name.items()}


def _get_job_source(sweep: SweepResults, job: str, record: dict[str, Any]) -> EpisodeSource:
    settings = record["settings"]
    run = Path(job).parent.parent
    population_name = settings.get("population")
    description = f"with the settings of the sweep's {job}"
    if reference := record.get("inputs"):
        inputs = read_inputs(sweep.directory, reference)
    else:
        inputs = JobInputs({})
        description += f", {_CURRENT_FILES}"
    return EpisodeSource(
        population_name or run.name,
        population_name or str(sweep.directory / run),
        settings["world"],
        inputs.apply_to(to_nested_config(settings)),
        description,
        inputs.populations,
    )


def record_sample_episode(episode_source: EpisodeSource, trace: Path) -> Provenance:
    """Play one episode and write it to `trace`. A `metadrive` scene is played in `traffic`.

    Raises:
        InputError: Playing would import user code that the run or sweep names.
    """
    kind, _, variant = episode_source.world.partition(":")
    options = dict(episode_source.settings.get("world", {}))
    world = episode_source.world
    caveat = ""
    if kind == "metadrive":
        options.pop("fast", None)
        world = f"traffic:{variant}"
        caveat = f" It is in {world}, which stands in for {episode_source.world}."
    if kind not in KINDS or get_user_import_path(world) or _needs_agent_import(episode_source):
        raise InputError("a report does not import the code that a directory names")
    options = select_evaluation_options(world, options)
    config = episode_source.settings | {"world": options, "shards": 1}
    with pin_populations(episode_source.populations):
        evaluate(episode_source.population, world, episodes=1, trace=trace, config=config)
    source = (
        f"Played for this page {episode_source.description} and no training aids.{caveat} "
        "One episode is an illustration, not a score."
    )
    warnings = tuple(get_unfinished_warnings(episode_source.population))
    return Provenance(episode_source.name, source, warnings, is_sample=True)


def _needs_agent_import(episode_source: EpisodeSource) -> bool:
    settings = validate_options(EvaluationSettings, episode_source.settings | {"episodes": 1})
    groups = settings.groups.values()
    populations = [episode_source.population, *(group.population or "" for group in groups)]
    classes = [settings.agent_class, *(group.agent_class for group in groups)]
    option_imports = list_option_imports(settings.world)
    return any([*map(get_user_import_path, populations), *classes, *option_imports])


def record_evaluation(population: str, world: str | None, trace: Path) -> Provenance:
    """Evaluate `population` with the default settings, and write the episodes to `trace`.

    Raises:
        InputError: `world` is None, and `population` is not a shipped one.
    """
    if world is None:
        world = _DEFAULT_WORLDS.get(population, f"traffic:{population}")
        if Path(population).exists() or population not in (*_DEFAULT_WORLDS, *SCENES):
            raise InputError(f"say in which world to play {population}, with --world")
    evaluate(population, world, trace=trace)
    source = f"From evaluation, with no training aids: jostle eval {population} --world {world}"
    return Provenance(population, source + ".", tuple(get_unfinished_warnings(population)))
