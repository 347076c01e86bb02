"""Construction of the routes and their floor fields in the empty building."""

import math
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Bools, Ints
from jostle.worlds.building.io.scenario import RouteChoice
from jostle.worlds.building.mesh.graph import NONE, CellGraph
from jostle.worlds.building.mesh.layout import BuildingLayout
from jostle.worlds.building.simulation.closures import ClosureSchedule
from jostle.worlds.building.simulation.escape_plans import create_escape_plan, update_escape_plan
from jostle.worlds.building.simulation.floor_field import FreeFieldSolver, find_exit_nodes
from jostle.worlds.building.simulation.inner_doors import find_barred_steps
from jostle.worlds.building.simulation.static_data import (
    PORTAL_DTYPE,
    ROUTE_DTYPE,
    UNREACHABLE,
    FloorFields,
    PortalNetwork,
    Routes,
    RoutingData,
)
from jostle.worlds.building.simulation.visibility import find_visible_cells
from jostle.worlds.inputs import InputError

MAX_FIELD_CELLS = 200_000_000  # summed over all routes
_CROWD_MARGIN_M = 2.0  # enough to walk round a crowd, which is the only detour in an open hall


class _Route(NamedTuple):
    nodes: range
    sources: Ints
    fields: FloorFields
    max_detour_m: float = math.inf


def build_routing_data(
    layout: BuildingLayout, route_choice: RouteChoice, exit_sets: Bools, schedule: ClosureSchedule
) -> RoutingData:
    """Build the routes that `route_choice` needs.

    Args:
        layout: The building.
        route_choice: How occupants choose their routes.
        exit_sets: The distinct sets of exits that groups are assigned, sorted, [sets, exits].
        schedule: When exits and stairs close.

    Raises:
        InputError: If the floor fields would exceed `MAX_FIELD_CELLS`.
    """
    if schedule.bits.any() and not exit_sets[-1].all():
        exit_sets = np.vstack([exit_sets, np.ones_like(exit_sets[0])])
    is_optimal = route_choice == "optimal"
    solver = FreeFieldSolver(layout.graph)
    has_stairs = len(layout.sections) > len(layout.storey_names)
    routes = _build_portal_routes(layout, solver) if has_stairs or not is_optimal else []
    network = _build_network(layout, routes, exit_sets, schedule)
    if is_optimal:
        _check_field_size(len(schedule.data.masks) * len(exit_sets) * layout.graph.cell_count)
        routes = [
            _build_optimal_route(layout, solver, routes, network, exit_set, closed)
            for closed in schedule.data.masks.tolist()
            for exit_set in range(len(exit_sets))
        ]
    packed = _pack_routes(routes)
    max_distance_m = float(packed.fields.cost[packed.fields.cost < UNREACHABLE].max(initial=0))
    if not is_optimal:
        max_distance_m += _measure_longest_plan(network, schedule)
    return RoutingData(
        is_optimal, route_choice == "local", packed, network, schedule.data, max_distance_m
    )


def _check_field_size(cell_count: int) -> None:
    if cell_count > MAX_FIELD_CELLS:
        raise InputError(
            f"the routes to all exits and stair doors cover {cell_count:,} cells together, and the "
            f"limit is {MAX_FIELD_CELLS:,}; use fewer exits, sets of exits or closing times"
        )


def _build_portal_routes(layout: BuildingLayout, solver: FreeFieldSolver) -> list[_Route]:
    """Return the route to each portal, over its own section."""
    graph = layout.graph
    _check_field_size(sum(len(layout.sections[portal.section].cells) for portal in layout.portals))
    routes = []
    for portal in layout.portals:
        cells = layout.sections[portal.section].cells
        cost, direction = solver.solve_field(cells, portal.targets)
        if portal.section < len(layout.storey_names):
            barred_steps = find_barred_steps(graph, cells, cost, direction, portal.flow_per_s)
            is_visible = find_visible_cells(graph, cells.start, cost)
        else:
            barred_steps = np.zeros(len(cells), np.uint8)
            is_visible = np.zeros(len(cells), np.bool_)
        fields = FloorFields(cost, direction, barred_steps, is_visible)
        max_detour_m = math.inf if _has_inner_door(graph, cells) else _CROWD_MARGIN_M
        routes.append(_Route(cells, portal.targets, fields, max_detour_m))
    return routes


def _has_inner_door(graph: CellGraph, cells: range) -> bool:
    """Return whether a step between two of `cells` passes through a gate."""
    span = slice(cells.start, cells.stop)
    targets = graph.neighbour[span][graph.gate[span] != NONE]
    return bool(((targets >= cells.start) & (targets < cells.stop)).any())


def _build_network(
    layout: BuildingLayout, routes: list[_Route], exit_sets: Bools, schedule: ClosureSchedule
) -> PortalNetwork:
    """Tabulate the portals. `routes` has one for each, and is used only if there are stairs."""
    portals = np.array(
        [
            (
                portal.section,
                portal.next_section,
                portal.closable if portal.next_section == NONE else NONE,
                0 if portal.closable == NONE else schedule.bits[portal.closable],
                1 / portal.flow_per_s,
                portal.is_intermediate,
            )
            for portal in layout.portals
        ],
        PORTAL_DTYPE,
    )
    offsets = np.searchsorted(portals["section"], np.arange(len(layout.sections) + 1))
    next_sections = portals["next_section"][portals["next_section"] != NONE]
    leg_m = np.full((len(portals), np.diff(offsets)[next_sections].max(initial=0)), np.inf)
    for index, portal in enumerate(layout.portals):
        if portal.next_section == NONE:
            continue
        for rank, following in enumerate(range(*offsets[portal.next_section :][:2])):
            route = routes[following]
            distance_m = route.fields.cost[portal.targets - route.nodes.start].min()
            if distance_m < UNREACHABLE and portals[following]["next_section"] != portal.section:
                leg_m[index, rank] = distance_m
    return PortalNetwork(portals, offsets, leg_m, exit_sets)


def _build_optimal_route(
    layout: BuildingLayout,
    solver: FreeFieldSolver,
    portal_routes: list[_Route],
    network: PortalNetwork,
    exit_set: int,
    closed: int,
) -> _Route:
    """Return the route over the whole building to the open exits of `exit_set`.

    It enters no closed stair. It leaves a stair only for floor that has an exit, or where the
    shortest way out does.
    """
    graph = layout.graph
    plan = create_escape_plan(network)
    update_escape_plan(plan, network, exit_set, closed)
    exits = network.exit_sets[exit_set].copy()
    barred_steps = np.zeros(len(graph.exit_index), np.uint8)
    for index, portal in enumerate(layout.portals):
        is_barred = bool(network.portals[index]["closure_bit"] & closed)
        if portal.next_section == NONE:
            exits[portal.closable] &= not is_barred
            continue
        if portal.closable == NONE and not plan.leads_to_exit[index]:
            landings = range(*network.section_offsets[portal.section :][:2])
            cell = portal.cells[0] - portal_routes[index].nodes.start
            distances_m = [
                portal_routes[i].fields.cost[cell] + plan.remaining_m[i] for i in landings
            ]
            is_barred = distances_m[index - landings.start] > min(distances_m)
        if is_barred:
            is_crossing = np.isin(graph.neighbour[portal.cells], portal.targets)
            barred_steps[portal.cells] |= np.packbits(is_crossing, axis=1, bitorder="little")[:, 0]
    cost, direction = solver.solve_building(exits, barred_steps)
    fields = FloorFields(cost, direction, barred_steps, np.zeros(len(cost), np.bool_))
    return _Route(range(len(cost)), find_exit_nodes(graph, exits), fields)


def _pack_routes(routes: list[_Route]) -> Routes:
    table = np.zeros(len(routes), ROUTE_DTYPE)
    field_offset = source_offset = 0
    for record, (nodes, sources, _, max_detour_m) in zip(table, routes, strict=True):
        record["max_detour_m"] = max_detour_m
        record["node_start"] = nodes.start
        record["node_stop"] = nodes.stop
        record["offset"] = field_offset - nodes.start
        record["source_start"] = source_offset
        field_offset += len(nodes)
        source_offset += len(sources)
        record["source_stop"] = source_offset
        if len(sources):
            record["target_start"] = sources.min()
            record["target_stop"] = sources.max() + 1
    fields = map(np.concatenate, zip(*(route.fields for route in routes), strict=True))
    sources = np.concatenate([route.sources for route in routes]).astype(np.int64)
    return Routes(table, sources, FloorFields(*fields))


def _measure_longest_plan(network: PortalNetwork, schedule: ClosureSchedule) -> float:
    """Return the longest finite distance from a portal to an exit, in any phase and exit set."""
    plan = create_escape_plan(network)
    longest_m = 0.0
    for closed in {0, *schedule.data.masks.tolist()}:
        for exit_set in range(len(network.exit_sets)):
            update_escape_plan(plan, network, exit_set, closed)
            is_finite = np.isfinite(plan.remaining_m)
            longest_m = float(plan.remaining_m.max(initial=longest_m, where=is_finite))
    return longest_m
