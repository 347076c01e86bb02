"""The layout of a building: its storeys, stairs and exits, and their cell graph.

All sections share one 2D coordinate system, the sheet. The first storey keeps its drawn
coordinates, and the other storeys and the stairs are shifted beside it. Positions, pictures and
trajectories use sheet coordinates. Rows and render geometry hold 32-bit floats, so theirs are
relative to `BuildingLayout.origin`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.io.scenario import BuildingScenario, Stair, StoreyPlan
from jostle.worlds.building.io.shapes import format_centroid, format_point
from jostle.worlds.building.io.storeys import build_floor, get_plan, get_storey_index
from jostle.worlds.building.mesh.assembly import build_graph, concatenate_blocks, connect_stair
from jostle.worlds.building.mesh.capacity import FlowRules, create_rated_door
from jostle.worlds.building.mesh.cells import CellBlock, EntrySteps, build_storey_cells
from jostle.worlds.building.mesh.doors import Opening, create_opening
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.building.mesh.portals import Portal, create_entry_portal, create_landing_portal
from jostle.worlds.building.mesh.stairs import StairCells, build_stair_cells
from jostle.worlds.inputs import InputError

MAX_AREA_M2 = 250_000
MAX_SIDE_M = 2000
_MARGIN_M = 2.0  # between sections on the sheet
_MAX_UNSHIFTED_M = 10_000  # 32-bit floats resolve a millimetre up to here


@dataclass(frozen=True)
class BuildingSection:
    """A storey or a stair, with its position on the sheet and its range of cells."""

    name: str
    floor: BaseGeometry  # in its own coordinates
    shift: Floats  # from its own coordinates to the sheet's
    cells: range
    plan: StoreyPlan | None = None  # None for a stair


class Door(NamedTuple):
    """An exit or a stair door, with the index of its storey."""

    name: str
    storey: int
    opening: Opening


class Closable(NamedTuple):
    """An exit or a stair, with the time at which the scenario closes it, or infinity."""

    name: str
    title: str  # such as "Exit east"; an exit and a stair may have the same name
    closes_at_s: float
    doors: list[Door]


class BuildingLayout:
    """The discretized geometry of a scenario that `PlanLoader` has loaded.

    Attributes:
        storey_names: The name of each storey.
        exits: The final exits.
        openings: The exits, followed by the stair doors.
        sections: The storeys, followed by the stairs.
        graph: The cells of all sections, and the steps between them.
        closables: The exits, followed by the stairs.
        portals: The exits, and both directions of each stair door, sorted by section.
        origin: Zero, or a point near the building if it is drawn in survey coordinates.

    Raises:
        InputError: If a name is repeated or unknown, the building is too large or has no exit, or
            an opening cannot be entered.
    """

    def __init__(self, scenario: BuildingScenario) -> None:
        self.storey_names = [storey.name for storey in scenario.storeys]
        check_unique_names("storeys", self.storey_names)
        floors = [build_floor(storey) for storey in scenario.storeys]
        _check_size(scenario, floors)
        self.exits = self._find_exits(scenario, floors)
        stair_names = [
            stair.name or f"stair {number}" for number, stair in enumerate(scenario.stairs, 1)
        ]
        check_unique_names("stairs", stair_names)
        stair_doors = [
            self._find_stair_doors(stair, name, floors)
            for stair, name in zip(scenario.stairs, stair_names, strict=True)
        ]
        self.openings = [*self.exits, *(door for doors in stair_doors for door in doors)]
        self.closables = self._list_closables(scenario, stair_names, stair_doors)

        rules = FlowRules(scenario.door_flow, scenario.boundary_layer_m)
        for stair, name in zip(scenario.stairs, stair_names, strict=True):
            rules.check_width(stair.width, f"the flight of {name}")
        blocks, entries, flows = self._build_storeys(scenario, floors, rules)
        stair_cells = [
            build_stair_cells(stair, [door.opening.width for door in doors], rules)
            for stair, doors in zip(scenario.stairs, stair_doors, strict=True)
        ]
        blocks += [cells.block for cells in stair_cells]
        for stair, cells in zip(scenario.stairs, stair_cells, strict=True):
            floors.append(shapely.box(0, 0, stair.width, cells.length))
        offsets = np.cumsum([0, *(len(block.position) for block in blocks)]).tolist()
        plans = [*(get_plan(storey) for storey in scenario.storeys), *[None] * len(stair_cells)]
        shifts = _compute_shifts(floors, len(self.storey_names))
        spans = starmap(range, pairwise(offsets))
        names = self.storey_names + stair_names
        self.sections = list(map(BuildingSection, names, floors, shifts, spans, plans, strict=True))

        merged = concatenate_blocks(blocks, shifts)
        entries = [
            entry._replace(
                cell=entry.cell + offsets[door.storey], end=entry.end + shifts[door.storey]
            )
            for entry, door in zip(entries, self.openings, strict=True)
        ]
        doorways = [
            doorway + start
            for cells, start in zip(stair_cells, offsets[len(self.storey_names) :], strict=False)
            for doorway in cells.doorways
        ]
        for entry, doorway in zip(entries[len(self.exits) :], doorways, strict=True):
            connect_stair(merged, entry, doorway)
        exit_count = len(self.exits)
        cell_counts = [len(section.cells) for section in self.sections]
        self.graph = build_graph(merged, entries[:exit_count], flows[:exit_count], cell_counts)
        self.portals = self._build_portals(entries, flows, stair_cells)
        corner = np.array(floors[0].bounds[:2])
        self.origin = corner.round(-3) if abs(corner).max() > _MAX_UNSHIFTED_M else np.zeros(2)

    def get_storey_index(self, name: str | None) -> int:
        """Return the index of the storey `name`, or 0 for None.

        Raises:
            InputError: If no storey has that name.
        """
        return get_storey_index(self.storey_names, name)

    def get_section(self, cell: int) -> BuildingSection:
        """Return the storey or stair that contains `cell`."""
        return next(section for section in self.sections if cell in section.cells)

    def format_location(self, cell: int) -> str:
        """Describe where `cell` is, in its plan's own coordinates or as a line and column."""
        section = self.get_section(cell)
        x, y = self.graph.position[cell] - section.shift
        if section.plan is None:
            return f"{section.name}, {y:.1f} m from its foot"
        location = f"at {format_point(x, y)}"
        if section.plan.origin is not None:
            line, column = section.plan.origin
            location = f"line {line - int(y / CELL_M)}, column {column + int(x / CELL_M)}"
        storey = f" (storey {section.name})" if len(self.storey_names) > 1 else ""
        return f"{section.plan.source}{storey}, {location}"

    def cluster_cells(self, cells: Ints, max_steps: int) -> list[Ints]:
        """Split the sorted `cells` into clusters, joining those at most `max_steps` apart."""
        if not len(cells):
            return []
        from scipy.sparse import coo_array, csgraph  # slow to import, and seldom needed

        source = np.arange(len(cells))
        reached = cells
        for _ in range(max_steps):
            neighbours = self.graph.neighbour[reached]
            row, direction = np.nonzero((neighbours != NONE) & (neighbours < self.graph.cell_count))
            source = np.r_[source, source[row]]
            reached = np.r_[reached, neighbours[row, direction]]
        is_member = np.isin(reached, cells)
        pairs = source[is_member], np.searchsorted(cells, reached[is_member])
        _, label = csgraph.connected_components(coo_array((np.ones(is_member.sum()), pairs)))
        return np.split(cells[np.argsort(label, kind="stable")], np.bincount(label).cumsum()[:-1])

    def to_sheet(self, shape: BaseGeometry, section_index: int) -> BaseGeometry:
        """Translate `shape` from a section's own coordinates to the sheet's."""
        return affinity.translate(shape, *self.sections[section_index].shift)

    def _find_exits(self, scenario: BuildingScenario, floors: list[BaseGeometry]) -> list[Door]:
        """Return the scenario's exits, in its order. An unnamed exit is named by its number."""
        if not scenario.exits:
            raise InputError(
                f"{get_plan(scenario.storeys[0]).source} has no exit: give a door's two ends in "
                "metres with --exit X1,Y1,X2,Y2, or add [[exits]] to a scenario, an E to a text "
                "plan, or a layer 'exits' to a DXF drawing"
            )
        exits = []
        for number, exit_ in enumerate(scenario.exits, 1):
            name = exit_.name or str(number)
            storey = self.get_storey_index(exit_.storey)
            opening = create_opening(exit_.at, floors[storey], f"exit {name}")
            exits.append(Door(name, storey, opening._replace(width=exit_.width or opening.width)))
        check_unique_names("exits", [exit_.name for exit_ in exits])
        return exits

    def _find_stair_doors(self, stair: Stair, name: str, floors: list[BaseGeometry]) -> list[Door]:
        doors = []
        for storey, shape in zip(stair.storeys, stair.storey_doors, strict=True):
            storey_index = self.get_storey_index(storey)
            label = f"the door of {name} on storey {storey}"
            opening = create_opening(shape, floors[storey_index], label)
            doors.append(Door(label, storey_index, opening))
        return doors

    def _list_closables(
        self, scenario: BuildingScenario, stair_names: list[str], stair_doors: list[list[Door]]
    ) -> list[Closable]:
        names = [exit_.name for exit_ in self.exits] + stair_names
        titles = [f"Exit {exit_.name}" for exit_ in self.exits]
        titles += [f"Stair {name.removeprefix('stair ')}" for name in stair_names]
        times = [entry.closes_at_s for entry in scenario.exits]
        times += [entry.closes_at_s for entry in scenario.stairs]
        closes_at_s = [math.inf if time is None else time for time in times]
        doors = [[exit_] for exit_ in self.exits] + stair_doors
        return list(map(Closable, names, titles, closes_at_s, doors, strict=True))

    def _build_storeys(
        self, scenario: BuildingScenario, floors: list[BaseGeometry], rules: FlowRules
    ) -> tuple[list[CellBlock], list[EntrySteps], Floats]:
        """Return each storey's cells, and the entry steps and capacity of each of `openings`."""
        blocks = []
        entries = dict[int, EntrySteps]()
        flows = np.zeros(len(self.openings))
        for storey, floor in enumerate(floors):
            openings = {
                index: door.opening
                for index, door in enumerate(self.openings)
                if door.storey == storey
            }
            rated_doors = [
                create_rated_door(door, f"door {door.name or number}")
                for number, door in enumerate(scenario.doors, 1)
                if self.get_storey_index(door.storey) == storey
            ]
            block, storey_entries = build_storey_cells(
                floor, list(openings.values()), rated_doors, rules
            )
            blocks.append(block)
            entries |= zip(openings, storey_entries, strict=True)
            flows[list(openings)] = block.flows[: len(openings)]
        for index, door in enumerate(self.openings):
            label = f"exit {door.name}" if index < len(self.exits) else door.name
            rules.check_width(door.opening.width, label)
            if not len(entries[index].cell):
                raise InputError(
                    f"{label}, at {format_centroid(door.opening.shape)}, cannot be entered: it "
                    "overlaps another exit or stair door, or the floor next to it is under "
                    "0.4 m wide"
                )
        return blocks, [entries[index] for index in range(len(self.openings))], flows

    def _build_portals(
        self, entries: list[EntrySteps], flows: Floats, stair_cells: list[StairCells]
    ) -> list[Portal]:
        """Return the portals, given the entry steps and the capacity of each of `openings`."""
        exit_count = len(self.exits)
        portals = [
            create_entry_portal(self.graph, entries[index], index, flows[index])
            for index in range(exit_count)
        ]
        opening = exit_count
        for stair, cells in enumerate(stair_cells):
            first_cell = self.sections[len(self.storey_names) + stair].cells.start
            for landing, doorway in enumerate(cells.doorways):
                flow = min(flows[opening], cells.flow_per_s)
                is_intermediate = 0 < landing < len(cells.doorways) - 1
                portals += [
                    create_entry_portal(self.graph, entries[opening], exit_count + stair, flow),
                    create_landing_portal(self.graph, first_cell + doorway, flow, is_intermediate),
                ]
                opening += 1
        return sorted(portals, key=lambda portal: portal.section)


def check_unique_names(label: str, names: Iterable[str]) -> None:
    """Raise `InputError` if a name is repeated. `label` is the plural noun for the message."""
    visited_names = set()
    for name in names:
        if name in visited_names:
            raise InputError(f"two {label} are called {name!r}")
        visited_names.add(name)


def _check_size(scenario: BuildingScenario, floors: list[BaseGeometry]) -> None:
    for storey, floor in zip(scenario.storeys, floors, strict=True):
        left, bottom, right, top = floor.bounds
        if max(right - left, top - bottom) > MAX_SIDE_M:
            raise InputError(
                f"{get_plan(storey).source} measures {right - left:,.0f} × {top - bottom:,.0f} m, "
                f"and the limit is {MAX_SIDE_M:,} m a side; if it is not drawn in metres, "
                "say so, as with --set world.units=mm"
            )
    area = sum(floor.area for floor in floors)
    area += sum(stair.width * sum(stair.flight_lengths) for stair in scenario.stairs)
    if area > MAX_AREA_M2:
        raise InputError(f"the floor covers {area:,.0f} m², and the limit is {MAX_AREA_M2:,} m²")


def _compute_shifts(floors: list[BaseGeometry], storey_count: int) -> list[Floats]:
    """Return whole-metre shifts that put the storeys in a grid, and the stairs to its right."""
    bounds = shapely.bounds(floors)
    low = bounds[:, :2]
    size = bounds[:, 2:] - bounds[:, :2]
    pitch = size[:storey_count].max(axis=0) + _MARGIN_M
    column_count = min(math.ceil(math.sqrt(storey_count * pitch[1] / pitch[0])), storey_count)
    corners = [pitch * divmod(storey, column_count)[::-1] for storey in range(storey_count)]
    left = column_count * pitch[0]
    for width in size[storey_count:, 0]:
        corners.append(np.array([left, 0]))
        left += width + _MARGIN_M
    return list(np.round(low[0] + corners - low) + 0.0)
