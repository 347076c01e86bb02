"""A description of a scenario's inputs, for reports."""

import math

import numpy as np

from jostle.worlds.building.io.distributions import DistributionSpec
from jostle.worlds.building.io.scenario import BuildingScenario
from jostle.worlds.building.output.protocol import BuildingView


def describe_scenario(scenario: BuildingScenario, world: BuildingView) -> dict[str, str]:
    """Return each input of the loaded `scenario` as text, by title."""
    layout = world.layout
    occupants = world.occupants
    inputs = {
        "Route choice": scenario.route_choice,
        "Door flow": f"{scenario.door_flow:g} people per m per s",
        "Boundary layer": f"{scenario.boundary_layer_m:g} m",
    }
    for section in layout.sections[: len(layout.storey_names)]:
        inputs[f"Storey {section.name}"] = f"{section.floor.area:,.0f} m²"
    sizes = np.bincount(occupants.data.group, minlength=len(occupants.groups))
    for name, group, size in zip(occupants.group_names, occupants.groups, sizes, strict=True):
        inputs[f"Group {name}"] = (
            f"{size:,} people; speed {_describe_distribution(group.speed, 'm/s')}; "
            f"pre-movement {_describe_distribution(group.delay, 's')}"
            + f"; exits {', '.join(group.exits)}"
            * bool(group.exits)
        )
    descriptions = [f"{exit_.opening.width:g} m wide" for exit_ in layout.exits] + [
        f"{stair.width:g} m wide, {stair.flow:g} people per m per s; flights of "
        f"{', '.join(f'{length:g}' for length in stair.flight_lengths)} m, at "
        f"{stair.speed_down:g} m/s down and {stair.speed_up:g} m/s up"
        for stair in scenario.stairs
    ]
    for closable, description, closes_at_s in zip(
        layout.closables, descriptions, world.schedule.closes_at_s, strict=True
    ):
        closure = f"; closes at {closes_at_s:g} s" if closes_at_s else "; closed"
        inputs[closable.title] = description + closure * math.isfinite(closes_at_s)
    for number, door in enumerate(scenario.doors, 1):
        inputs[f"Door {door.name or number}"] = f"{door.flow_per_s:g} people per s"
    if layout.origin.any():
        inputs["Origin of positions"] = "{:.0f}, {:.0f} m".format(*layout.origin)
    return inputs


def _describe_distribution(distribution: DistributionSpec, unit: str) -> str:
    low, high = distribution.bounds
    if low == high:
        return f"{low:g} {unit}"
    parameters = distribution.model_dump(include={"mean", "sd", "p1", "p99"}, exclude_defaults=True)
    return ", ".join(
        [
            distribution.family,
            *(f"{name} {value:g}" for name, value in parameters.items()),
            f"from {low:.4g} to {high:.4g} {unit}",
        ]
    )
