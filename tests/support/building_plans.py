"""Small plans, and the measurement of what the `building` world reads from them."""

import ezdxf

from jostle.worlds.building.world import BuildingWorld
from jostle.worlds.protocol import WorldSetup

HALL = [(0, 0), (20, 0), (20, 10), (0, 10)]
DOOR = [(20, 4), (20, 5.2)]
WALLS = {"layer": "walls"}


def open_world(name, agents=None, **options):
    return BuildingWorld(WorldSetup(f"building:{name}", agents, options=options))


def measure_plan(world):
    """Return the first storey's floor area and the width of each exit."""
    return round(world.layout.sections[0].floor.area, 1), [
        exit_.opening.width for exit_ in world.layout.exits
    ]


def close_ring(corners):
    return [*corners, corners[0]]


def write_dxf(units=4, scale=1000, more=lambda space: None, **layers):
    """Write a hall with one exit to plan.dxf. `layers` adds or replaces polylines, in metres."""
    document = ezdxf.new(units=units)
    for layer, lines in ({"Floor": [close_ring(HALL)], "Exits": [DOOR]} | layers).items():
        for line in lines:
            points = [(x * scale, y * scale) for x, y in line]
            document.modelspace().add_lwpolyline(points, dxfattribs={"layer": layer})
    more(document.modelspace())
    document.saveas("plan.dxf")
    return "plan.dxf"
