"""The `jostle plan` command: show what was found in a building's plans, without simulating."""

from collections.abc import Sequence
from typing import Any

from jostle.tools.config.settings import Config, PathLike, read_config, replace_exits
from jostle.tools.evaluation.settings import EvaluationSettings
from jostle.tools.outputs import reserve_outputs
from jostle.worlds.building.loading import apply_checks, resolve_scenario
from jostle.worlds.building.options import BuildingOptions
from jostle.worlds.building.output.congestion_plot import FORMATS
from jostle.worlds.building.plan_picture import StoreySurvey, survey_storeys, write_plan_picture
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError


def draw_plan(
    world: str, out: PathLike, *, exits: Sequence[Sequence[float]] = (), config: Config = None
) -> dict[str, Any]:
    """Draw the floor, doors, exits and stairs of a building, with their widths.

    Args:
        world: The building, as `building:FILE`.
        out: The .png, .svg or .pdf file to write.
        exits: Additional exits, as for `evaluate`.
        config: Settings, as for `evaluate`. Only the `[world]` table affects the picture.

    Returns:
        The path of the `picture`, a summary of the `storeys`, the named `openings` with their
        widths, and the `warnings` about the plans.

    Raises:
        InputError: If the plans cannot be read, or `out` cannot be written. If they can be read but
            fail a check, the picture is written first.
    """
    kind, separator, name = world.partition(":")
    if kind != "building" or not separator:
        raise InputError(f"the world must be building:FILE; got {world!r}")
    settings = validate_options(EvaluationSettings, {"episodes": 1} | read_config(config))
    options = validate_options(BuildingOptions, replace_exits(settings.world, exits), "world")
    with reserve_outputs(out=out) as outputs:
        output = outputs["out"]
        if output.path.suffix.lower() not in FORMATS:
            raise InputError(f"the --out file must end in {' or '.join(FORMATS)}; got {out}")
        scenario, warnings = resolve_scenario(name, options)
        problem = None
        try:
            scenario, check_warnings = apply_checks(scenario)
            warnings += check_warnings
        except InputError as error:
            problem = error
        storeys = survey_storeys(scenario)
        write_plan_picture(storeys, output.temp_path)
        path = output.publish()
    if problem:
        raise InputError(f"{problem} (the plan is drawn in {path})")
    if not scenario.exits:
        warnings.append("the building has no exit yet: add one with --exit X1,Y1,X2,Y2")
    return {
        "picture": str(path),
        "storeys": list(map(_summarize_storey, storeys)),
        "openings": [
            {"name": marker.name, "storey": storey.name, "width_m": marker.width_m}
            for storey in storeys
            for marker in storey.markers
            if marker.name
        ],
        "warnings": warnings,
    }


def _summarize_storey(storey: StoreySurvey) -> dict[str, Any]:
    door_widths = [marker.width_m for marker in storey.markers if marker.kind == "door"]
    return {
        "name": storey.name,
        "floor_m2": round(storey.floor.area, 1),
        "unreachable_m2": round(storey.unreachable.area, 1),
        "doors": len(door_widths),
        "narrowest_door_m": min(filter(None, door_widths), default=None),
    }
