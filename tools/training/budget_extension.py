"""Extend the training budget of a finished run."""

import json

from jostle.agents.population import read_population
from jostle.tools.config.settings import RunSettings
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds.common.validation import merge_settings, validate_options
from jostle.worlds.inputs import InputError


def extend_budget(
    run: RunDirectory, settings: RunSettings, steps: int | None, minutes: float | None
) -> RunSettings:
    """Return the run's settings with a larger budget, and save a copy of its final population.

    Args:
        run: The directory of a finished run.
        settings: Its current settings.
        steps: The agent-steps to add, or None.
        minutes: The minutes to add, or None. Exactly one of the two must be given.

    Raises:
        InputError: If the extra budget is invalid, or the run is unfinished or has no checkpoint.
    """
    if steps is not None and minutes is not None:
        raise InputError("give --more-steps or --more-minutes, not both")
    if not (extra_budget := steps or minutes or 0) > 0:
        raise InputError(f"a run cannot be extended by {extra_budget}")
    if not run.result_path.exists():
        raise InputError(f"{run.path} is not finished; resume it first, and then extend it")
    if not run.checkpoint_path.exists():
        raise InputError(
            f"{run.path} has no checkpoint to resume from; start a new run with --init-from"
        )
    result = json.loads(run.result_path.read_bytes())
    used_budget = result["agent_steps"] if steps else result["seconds"] / 60
    used_fraction = used_budget / (used_budget + extra_budget)
    changes = {
        "steps": steps and used_budget + extra_budget,
        "minutes": minutes and used_budget + extra_budget,
        "snapshots": (),
    }
    # Rescale the schedules, so that the penalty ramp ends and the learning-rate decay starts at the
    # same agent-steps as before.
    changes["penalties"] = {"ramp": settings.penalties.ramp * used_fraction}
    changes["ppo"] = {"lr_decay_fraction": 1 - (1 - settings.ppo.lr_decay_fraction) * used_fraction}
    extended_settings = validate_options(
        RunSettings, merge_settings(settings.model_dump(), changes)
    )
    read_population(run.population_path).save(run.get_previous_final_path(result["agent_steps"]))
    return extended_settings
