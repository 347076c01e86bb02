"""The options of the `building` world."""

from typing import Annotated

from pydantic import Field

from jostle.worlds.building.io.fields import Names, ScenarioTable
from jostle.worlds.building.io.overrides import EntryOverrides
from jostle.worlds.building.io.scenario import (
    BoundaryLayer,
    BuildingScenario,
    LayerNames,
    RouteChoice,
    SpecificFlow,
    Units,
)


class BuildingOptions(ScenarioTable):
    """The `[world]` options of `building`."""

    door_flow: SpecificFlow | None = None
    """The specific flow at doors, in people per metre per second. Overrides the scenario's."""
    route_choice: RouteChoice | None = None
    """How occupants choose an exit: `local`, `nearest` or `optimal`. Overrides the scenario's."""
    boundary_layer_m: BoundaryLayer | None = None
    """The width in metres taken off each side of a door or stair. Overrides the scenario's."""
    units: Units | None = None
    """The length unit of WKT and DXF files. Overrides the scenario's."""
    layers: LayerNames | None = None
    """The DXF layers that have each role. A role that is set overrides the scenario's."""
    exits: list[tuple[float, float] | tuple[float, float, float, float]] | EntryOverrides = Field(
        []
    )
    """Additional exits as `--exit` takes them, or changes to exits, as in `exits.2.closes_at_s`."""
    doors: EntryOverrides = Field({})
    """Changes to the scenario's inner doors, as in `doors.turnstile.flow_per_s`."""
    stairs: EntryOverrides = Field({})
    """Changes to the scenario's stairs, as in `stairs.north.width`."""
    groups: EntryOverrides = Field({})
    """Changes to the scenario's groups, as in `groups.all.delay`."""
    closed: Names = Field([])
    """The names of closed exits and stairs. Occupants who can then reach no exit are trapped."""
    time_limit_s: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """The maximum length of an episode, in seconds."""
    scenario: BuildingScenario | None = None
    """An inline scenario, used instead of the file in the world's name."""
