"""The `train` and `resume` commands."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from jostle.agents.population import Population, read_population
from jostle.runtime.training.checkpoints import read_checkpoint
from jostle.tools.config.defaults import (
    build_training_setup,
    list_user_imports,
    select_method_device,
)
from jostle.tools.config.import_paths import get_function_path, get_world_name
from jostle.tools.config.methods import Method, get_method_class
from jostle.tools.config.settings import Config, PathLike, read_config
from jostle.tools.migrations.checkpoint import migrate_checkpoint
from jostle.tools.progress import print_messages
from jostle.tools.training.budget_extension import extend_budget
from jostle.tools.training.preparation import TrainingPlan, prepare_training
from jostle.tools.training.run_directory import RunDirectory
from jostle.tools.training.session import TrainingSession
from jostle.worlds.common.plugins import check_imports_allowed
from jostle.worlds.common.validation import merge_settings
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Ledger, Rows, World
from jostle.worlds.registry import list_option_imports, open_world

_BUDGET_KEYS = ("steps", "minutes")


def train(
    world: str | object,
    out: PathLike,
    *,
    algo: str | None = None,
    agents: int | None = None,
    seed: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    device: str | None = None,
    config: Config = None,
    init_from: PathLike | None = None,
    agent_class: str | None = None,
    reward: str | Callable[[Rows], ArrayLike] | None = None,
    watch: Callable[[Ledger], None] | None = None,
) -> dict[str, Any]:
    """Train a population in `world`, and write the run to the directory `out`.

    The keyword arguments take precedence over `config`.

    Args:
        world: A name such as `traffic:intersection`, a `World` subclass, or a PettingZoo
            environment's class or factory.
        out: A new or empty directory.
        algo: The learning method's name, or `python:MODULE.NAME`. Defaults to the world's.
        agents: The number of agents present at one time. Defaults to the world's.
        seed: The seed of the initial weights and the episodes. Defaults to 0.
        steps: The budget in agent-steps.
        minutes: The budget in minutes of working time, instead of `steps`.
        device: The learner's device: "auto" (the default), "cpu", "cuda" or "cuda:N".
        config: A TOML file of settings, or a mapping with the same structure.
        init_from: A population to fine-tune.
        agent_class: The import path of an agent class to use instead of the method's.
        reward: A function, or its import path, that replaces the world's reward. It takes a step's
            `Rows`, and returns a reward for each row.
        watch: Called with each `Ledger` as it arrives.

    Returns:
        The dictionary that `jostle train --json` prints.

    Raises:
        InputError: If an argument or a setting is invalid. No run directory is left behind.
        Interrupted: If a signal stops the run, after a checkpoint has been saved.
        RunFailedError: If a component fails repeatedly, or the update diverges.
    """
    run = RunDirectory(out)
    run.check_unused()
    overrides = _merge_arguments(
        config,
        algo=algo,
        agents=agents,
        seed=seed,
        steps=steps,
        minutes=minutes,
        device=device,
        agent_class=agent_class,
        reward=None if reward is None else get_function_path(reward),
        init_from=init_from and os.fspath(init_from),
    )
    return start_run(prepare_training(get_world_name(world), overrides), run, watch)


def start_run(
    plan: TrainingPlan, run: RunDirectory, watch: Callable[[Ledger], None] | None = None
) -> dict[str, Any]:
    """Write the settings and inputs of `plan` to the unused directory `run`, and train."""
    settings = plan.method.settings
    run.path.mkdir(parents=True, exist_ok=True)
    with run.acquire_lock():
        run.check_unused()
        run.write_settings(plan.world, settings)
        if plan.evaluation is not None:
            run.write_evaluation_scenario(plan.evaluation)
        run.write_group_populations(settings, plan.input_populations)
        plan.population.save(run.population_path)
        print_messages(*plan.warnings)
        session = TrainingSession(run, plan.world, plan.method, plan.population, watch=watch)
        try:
            return session.run_to_end()
        except InputError:  # such as a map that only the simulator can reject
            if not run.checkpoint_path.exists():
                run.remove_initial_files()
            raise


def resume(
    run: PathLike,
    *,
    device: str | None = None,
    imports: Sequence[str] = (),
    more_steps: int | None = None,
    more_minutes: float | None = None,
) -> dict[str, Any]:
    """Continue a run from its last checkpoint, or from its start if it has none.

    A finished run is not changed unless `more_steps` or `more_minutes` is given.

    Args:
        run: The run's directory.
        device: The learner's device. Defaults to the run's, or to "auto" if that is absent.
        imports: The modules that the run may import. It must cover any custom code that it uses.
        more_steps: Agent-steps by which to extend a finished run.
        more_minutes: Minutes by which to extend a finished run, instead of `more_steps`.

    Returns:
        The dictionary that `jostle resume --json` prints.

    Raises:
        InputError: If `run` is not a run, is in use, or needs a module that is not in `imports`.
        Interrupted: If a signal stops the run, after a checkpoint has been saved.
        RunFailedError: If a component fails repeatedly, or the update diverges.
    """
    directory = RunDirectory(run)
    world_name, settings = directory.read_settings()
    with directory.acquire_lock():
        is_extension = more_steps is not None or more_minutes is not None
        if directory.result_path.exists() and not is_extension:
            result = dict(json.loads(directory.result_path.read_bytes()))
            return result | {"run": str(directory.path)}
        import_paths = list_user_imports(world_name, settings)
        if scenario := directory.read_evaluation_scenario():
            import_paths += list_option_imports(scenario.world)
        check_imports_allowed(directory.path, import_paths, imports)
        directory.remove_temp_files()
        world = open_world(build_training_setup(world_name, settings))
        method_class = get_method_class(settings.algo)
        device = select_method_device(method_class, device, settings.device)
        if device != settings.device:
            print_messages(f"{directory.path} was on {settings.device}, and resumes on {device}")
            settings = settings.model_copy(update={"device": device})
            directory.write_settings(world, settings)
        if is_extension:
            settings = extend_budget(directory, settings, more_steps, more_minutes)
            directory.write_settings(world, settings)
            directory.result_path.unlink()
        return _restore_session(directory, world, method_class(settings, world.kind)).run_to_end()


def _merge_arguments(config: Config, **arguments: Any) -> dict[str, Any]:
    """Return the settings of `config`, overridden by the arguments that are not None."""
    overrides = read_config(config)
    arguments = {key: value for key, value in arguments.items() if value is not None}
    if arguments.keys() & _BUDGET_KEYS:  # a budget in either unit replaces the config's
        overrides = {key: value for key, value in overrides.items() if key not in _BUDGET_KEYS}
    return merge_settings(overrides, arguments)


def _restore_session(run: RunDirectory, world: World, method: Method) -> TrainingSession:
    """Return a session that starts from the run's checkpoint, or else its initial population."""
    if not run.checkpoint_path.exists():
        if not run.population_path.exists():
            method.create_initial_population(world.spec).save(run.population_path)
        return TrainingSession(run, world, method, read_population(run.population_path))
    checkpoint = migrate_checkpoint(read_checkpoint(run.checkpoint_path), world)
    if checkpoint["revision"] != world.revision:
        # The world's rules have changed, so its saved episodes cannot be continued.
        for shard in checkpoint["coordinator"]["shards"]:
            shard["shard"] = None
    return TrainingSession(run, world, method, Population(**checkpoint["population"]), checkpoint)
