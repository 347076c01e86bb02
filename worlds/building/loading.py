"""Loading of the scenario that a world's name and options describe."""

from pathlib import Path

from jostle.worlds.building.io.checks import check_scenario
from jostle.worlds.building.io.occupant_load import apply_occupant_loads
from jostle.worlds.building.io.overrides import apply_overrides
from jostle.worlds.building.io.plan_loader import PlanLoader, read_scenario
from jostle.worlds.building.io.scenario import BuildingScenario, StoreyPlan
from jostle.worlds.building.mesh.checks import check_openings
from jostle.worlds.building.options import BuildingOptions
from jostle.worlds.inputs import InputError

_TOP_LEVEL_KEYS = ("door_flow", "route_choice", "boundary_layer_m", "units")


def load_scenario(name: str, options: BuildingOptions) -> tuple[BuildingScenario, list[str]]:
    """Return the checked result of `resolve_scenario`, and the warnings about it.

    Raises:
        InputError: If the scenario cannot be resolved, or fails a check.
    """
    scenario, warnings = resolve_scenario(name, options)
    if _is_stored_scenario(options):
        return scenario, warnings
    scenario, check_warnings = apply_checks(scenario)
    return scenario, warnings + check_warnings


def apply_checks(scenario: BuildingScenario) -> tuple[BuildingScenario, list[str]]:
    """Check a resolved scenario, and return it with its exits' true widths, and the warnings.

    Raises:
        InputError: If it fails `check_scenario` or `check_openings`.
    """
    warnings = check_scenario(scenario)
    scenario, exit_warnings = check_openings(scenario)
    return scenario, warnings + exit_warnings


def _is_stored_scenario(options: BuildingOptions) -> bool:
    """Return whether `options` hold an unchanged result of `load_scenario`, as a run's do."""
    storeys = options.scenario.storeys if options.scenario else []
    has_changes = any((options.exits, options.doors, options.stairs, options.groups))
    is_loaded = bool(storeys) and all(isinstance(storey.plan, StoreyPlan) for storey in storeys)
    return is_loaded and not has_changes


def resolve_scenario(name: str, options: BuildingOptions) -> tuple[BuildingScenario, list[str]]:
    """Return the self-contained scenario with `options` applied, and the warnings about its plans.

    In the result, each storey has a `StoreyPlan`, `exits` starts with the exits that the plans
    mark, each group has `people`, and no shape refers to a file.

    Args:
        name: The path of a scenario or plan, or the name of a built-in scenario.
        options: The world's options.

    Raises:
        InputError: If a file cannot be read, or the scenario is invalid.
    """
    if options.scenario is not None:
        scenario = options.scenario
        directory = Path()
    elif name:
        scenario, directory = read_scenario(name)
    else:
        raise InputError("the world name needs a plan or scenario file, as in building:FILE")
    update = {key: value for key, value in options if key in _TOP_LEVEL_KEYS and value is not None}
    if options.layers is not None:
        roles = options.layers.model_dump(exclude_none=True)
        update["layers"] = scenario.layers.model_copy(update=roles)
    update["doors"] = apply_overrides(scenario.doors, options.doors, "doors")
    update["stairs"] = apply_overrides(scenario.stairs, options.stairs, "stairs")
    update["groups"] = apply_overrides(scenario.groups, options.groups, "groups")
    loader = PlanLoader(scenario.model_copy(update=update), directory, name or "the scenario")
    loaded = loader.load_scenario(options.exits)
    return apply_occupant_loads(loaded), loader.warnings
