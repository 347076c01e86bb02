"""The interface through which metrics and exports read a building world."""

from typing import Protocol

from jostle.worlds.building.mesh.layout import BuildingLayout
from jostle.worlds.building.simulation.closures import ClosureSchedule
from jostle.worlds.building.simulation.occupants import OccupantAssignment
from jostle.worlds.protocol import WorldSetup, WorldSpec


class BuildingView(Protocol):
    """The static attributes of `BuildingWorld`, which imports this package."""

    setup: WorldSetup
    spec: WorldSpec
    layout: BuildingLayout
    occupants: OccupantAssignment
    schedule: ClosureSchedule
