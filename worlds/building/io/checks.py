"""Checks for valid scenarios that would not be simulated as their author meant."""

import re
from collections import defaultdict
from itertools import pairwise, product

from jostle.worlds.building.io.distributions import DistributionSpec
from jostle.worlds.building.io.scenario import BuildingScenario, Exit, Stair, Storey
from jostle.worlds.building.io.shapes import format_centroid, to_geometry, to_solid
from jostle.worlds.building.io.storeys import get_plan, get_storey_index
from jostle.worlds.inputs import InputError

_MAX_MEAN_SHIFT = 0.05  # the fraction by which truncation may move a mean unremarked
_MIN_PROBABILITY = 0.01  # of a value within the bounds, for sampling by rejection
_MIN_OBSTACLE_SIZE_M = 0.05
# A storey's name gives its level if it matches one of these patterns, or has a number.
_LEVEL_PATTERNS = {
    -1.0: r"basement|cellar|b",
    -0.5: r"lower ground|lg",
    0.0: r"ground|gf?",
    0.5: r"mezzanine",
    1.0: r"first|upper|upstairs",
    2.0: r"second",
    3.0: r"third",
    1000.0: r"top|roof|attic",
}


def check_scenario(scenario: BuildingScenario) -> list[str]:
    """Check a loaded scenario's plans, stairs and distributions, and return the warnings.

    Raises:
        InputError: If a plan leaves out a room or a wall, an obstacle misses the floor, a stair
            lists its storeys downwards, or a distribution cannot be sampled as it is written.
    """
    for storey in scenario.storeys:
        if omission := get_plan(storey).omission:
            raise InputError(omission)
        _check_obstacles(storey)
    storey_names = [storey.name for storey in scenario.storeys]
    for number, stair in enumerate(scenario.stairs, 1):
        for lower, upper in pairwise(stair.storeys):
            _check_flight(stair.name or f"stair {number}", lower, upper, storey_names)
    return [
        warning
        for number, group in enumerate(scenario.groups, 1)
        for key, spec in (("speed", group.speed), ("delay", group.delay))
        for warning in _check_distribution(spec, f"the {key} of group {group.name or number}")
    ]


def check_repeated_exits(marked_exits: list[Exit], stairs: list[Stair]) -> None:
    """Refuse an exit that the plans mark at the same place on two storeys of one stair.

    Raises:
        InputError: If there is one, as when the ground floor's plan is used for a storey above.
    """
    storeys_by_shape = defaultdict(set)
    for exit_ in marked_exits:
        storeys_by_shape[str(exit_.at)].add(exit_.storey)
    for (shape, storeys), stair in product(storeys_by_shape.items(), stairs):
        if len(names := [name for name in stair.storeys if name in storeys]) > 1:
            raise InputError(
                f"the plans of storeys {names[0]} and {names[1]} both mark an exit at "
                f"{format_centroid(to_geometry(shape, 'an exit'))}, so nobody would need the "
                "stair; remove the marks, as with layers.exits = [], and give [[exits]] instead"
            )


def _check_obstacles(storey: Storey) -> None:
    plan = get_plan(storey)
    floor = to_geometry(plan.floor, plan.source)
    for number, shape in enumerate(storey.obstacles, 1):
        label = f"obstacle {number} of storey {storey.name}"
        obstacle = to_geometry(shape, label)
        left, bottom, right, top = obstacle.bounds
        size_m = max(right - left, top - bottom)
        if size_m < _MIN_OBSTACLE_SIZE_M:
            problem = f"measures only {size_m:.2g} m"
        elif not to_solid(obstacle).intersects(floor):
            problem = f"is {obstacle.distance(floor):,.2f} m from the floor"
        else:
            continue
        raise InputError(
            f"{label}, at {format_centroid(obstacle)}, {problem}; a shape in a scenario is in "
            "metres, and one in a .wkt file is in the scenario's units"
        )


def _check_flight(stair: str, lower: str, upper: str, storey_names: list[str]) -> None:
    """Check that `lower` is below `upper`, by their names or else by the order of the storeys."""
    indices = [get_storey_index(storey_names, name) for name in (lower, upper)]
    lower_level = _parse_level(lower)
    upper_level = _parse_level(upper)
    if lower_level is None or upper_level is None or lower_level == upper_level:
        is_descending = indices[0] > indices[1]
    else:
        is_descending = lower_level > upper_level
    if is_descending:
        raise InputError(
            f"{stair} lists storey {lower!r} below {upper!r}, which would swap speed_up and "
            "speed_down; list a stair's storeys, and the [[storeys]], from the lowest up"
        )


def _parse_level(name: str) -> float | None:
    """Return the level that a name such as `ground`, `B2` or `floor 3` gives, or None."""
    name = re.sub(r"[ _]*\b(floor|level|storey)\b[ _]*", "", name.lower().replace("_", " "))
    if match := re.fullmatch(r"(?:(b|basement ?)|[lf]?)(-?\d+)(?:st|nd|rd|th|f)?", name):
        return -abs(int(match[2])) if match[1] else int(match[2])
    levels = (level for level, pattern in _LEVEL_PATTERNS.items() if re.fullmatch(pattern, name))
    return next(levels, None)


def _check_distribution(spec: DistributionSpec, label: str) -> list[str]:
    """Refuse parameters that sampling would ignore, and warn if explicit bounds move the mean."""
    if spec.family == "uniform":
        return []
    if spec.family == "normal" and not spec.sd:
        if spec.bounds[0] < spec.bounds[1] or spec.distribution:
            raise InputError(
                f"{label} has a mean but no sd, so it would be a constant {spec.mean:g}; add sd, "
                "or give only min and max for a uniform distribution"
            )
        return []
    probability, sampled_mean = spec.compute_truncation()
    if spec.family == "lognormal" and probability < _MIN_PROBABILITY:
        raise InputError(
            f"{label} has only {probability:.2%} of its values between {spec.bounds[0]:.3g} and "
            f"{spec.bounds[1]:.3g}; widen min and max"
        )
    if spec.mean is None or abs(sampled_mean - spec.mean) <= _MAX_MEAN_SHIFT * spec.mean:
        return []
    problem = f"{label} would have a mean of {sampled_mean:.3g}, not {spec.mean:g}"
    if spec.family == "normal" and spec.min is None and spec.bounds[0] == 0:
        raise InputError(
            f'{problem}, since negative values are cut off; use distribution = "lognormal", or '
            "set min = 0 to accept the truncation"
        )
    return [f"{problem}, since it is truncated at {spec.bounds[0]:.3g} and {spec.bounds[1]:.3g}"]
