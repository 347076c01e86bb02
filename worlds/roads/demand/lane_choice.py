"""Choose, for each lane of each route, the link to take next and the lane changes to make.

This is dynamic programming from each route's destination backwards, which minimizes lane changes.
Costs are in units of one lane change.
"""

from typing import Any, NamedTuple

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_no_refcount
from jostle.worlds.roads.demand.shortest_paths import LANE_CHANGE_LENGTH_M
from jostle.worlds.roads.network.lane_geometry import may_change_lane
from jostle.worlds.roads.network.model import NONE

UNLIMITED_M = 1e5  # in place of a distance that does not apply
STOP_OVERRUN_M = 30.0  # per lane change; a car that misses its stop's lane plans to go this far

_INFEASIBLE_COST = 1e9
_CLOSED_COST = 1000.0  # for a closed lane, before which a car waits
_BANNED_COST = 50.0  # for crossing a solid line, where the route leaves no other way
_SHORT_EDGE_COST = 20.0
_LANE_BIAS_COST = 0.02
_MAX_BIASED_SPEED_M_S = 17.0  # on a faster road, `lane_bias` is ignored where lanes fan out
# On such a road, a link that steps sideways into an added lane is too abrupt to drive at speed.
# It costs this much for each unit by which it is slower than this fraction of the speed limit.
_ABRUPT_COST = 8.0
_ABRUPT_SPEED_FRACTION = 0.6
# The rows of the scratch array. Each has a value for each lane of one leg.
_EXIT_COST, _ENTRY_COST, _ENTRY_CONTINUATION_M = range(3)


class LaneGraph(NamedTuple):
    """The lanes of a network, and the links that a car can drive."""

    lanes: Array
    link_starts: Ints  # lane `i` has the links `links[link_starts[i] : link_starts[i + 1]]`
    links: Ints
    closed_class_masks: Ints  # for each lane, the vehicle classes to which it is now closed


@jit_no_refcount
def choose_lanes(
    graph: LaneGraph, rows: Array, first_row: int, stops: Array, scratch: Floats
) -> None:
    """Set the `link`, `shift` and `continuation_m` of routes, and the lanes of their stops.

    Args:
        rows: `ROUTE_ENTRY` records. The routes from `first_row` to the end are updated.
        stops: The `STOP` records that the rows refer to.
        scratch: Of shape [3, the most lanes that an edge has].
    """
    end = len(rows)
    while end > first_row:
        leg = end - graph.lanes[rows[end - 1].lane].edge_lane_count
        for index in range(leg, end):
            scratch[_EXIT_COST, index - leg] = _choose_link(graph, rows, rows[index], end, scratch)
        for index in range(leg, end):
            _choose_shift(graph, rows, leg, index - leg, scratch)
        first_stop = NONE
        for index in range(rows[leg].end_stop - 1, rows[leg].first_stop - 1, -1):
            if stops[index].leg == leg:
                stops[index].index_in_edge = _choose_stop_lane(graph, rows, stops[index])
                first_stop = index if stops[index].index_in_edge != NONE else first_stop
        if first_stop != NONE:
            _head_for_stop(graph.lanes, rows, stops[first_stop], scratch)
        end = leg


@jit_inline
def _is_closed(graph: LaneGraph, lane_index: int, row: Any) -> bool:
    return bool(graph.closed_class_masks[lane_index] & row.vehicle_class_mask)


@jit_inline
def _is_lane_drop(graph: LaneGraph, lane: Any, link: Any, row: Any) -> bool:
    """Return whether `link` yields to a link from a lane beside `lane` that the car may change to.

    On a fast road, a car that waited at the end of `lane` would seldom find a gap.
    """
    for side in (-1, 1):
        neighbor = lane.left if side > 0 else lane.right
        if (
            link.gives_way
            and neighbor != NONE
            and may_change_lane(lane, side, row.vehicle_class_mask)
        ):
            for slot in range(graph.link_starts[neighbor], graph.link_starts[neighbor + 1]):
                other = graph.lanes[graph.links[slot]]
                is_allowed = other.allowed_class_mask & row.vehicle_class_mask
                if other.successor == link.successor and is_allowed and not other.gives_way:
                    return bool(lane.length_m > 2 * LANE_CHANGE_LENGTH_M)
    return False


@jit_inline
def _choose_link(graph: LaneGraph, rows: Array, row: Any, next_leg: int, scratch: Floats) -> float:
    """Set the row's `link` and `continuation_m`, and return the cost from the end of its lane."""
    lanes = graph.lanes
    lane = lanes[row.lane]
    is_last = row.arrival_m < UNLIMITED_M
    cost = 0.0 if is_last else _INFEASIBLE_COST
    min_cost = _INFEASIBLE_COST / 2
    row.link = NONE
    row.continuation_m = UNLIMITED_M if is_last else lane.length_m
    for slot in range(graph.link_starts[row.lane], graph.link_starts[row.lane + 1]):
        link = lanes[graph.links[slot]]
        if is_last or not link.allowed_class_mask & row.vehicle_class_mask:
            continue
        if lanes[link.successor].edge != lanes[rows[next_leg].lane].edge:
            continue
        is_biased = link.speed_limit < _MAX_BIASED_SPEED_M_S
        if not is_biased and _is_lane_drop(graph, lane, link, row):
            continue
        next_index = lanes[link.successor].index_in_edge
        link_cost = scratch[_ENTRY_COST, next_index] + 1e-3 * link.length_m / link.free_flow_speed
        link_cost += _CLOSED_COST * _is_closed(graph, link.successor, row)
        slowing = max(_ABRUPT_SPEED_FRACTION - link.free_flow_speed / link.speed_limit, 0.0)
        link_cost += _ABRUPT_COST * slowing * (not is_biased)
        bias = _LANE_BIAS_COST * row.lane_bias * is_biased * next_index
        if link_cost - bias < min_cost:
            min_cost = link_cost - bias
            cost = link_cost
            row.link = graph.links[slot]
            row.continuation_m = (
                lane.length_m + link.length_m + scratch[_ENTRY_CONTINUATION_M, next_index]
            )
    if not lane.allowed_class_mask & row.vehicle_class_mask:
        return _INFEASIBLE_COST
    return cost + _CLOSED_COST * _is_closed(graph, row.lane, row)


@jit_inline
def _is_banned(lanes: Array, row: Any, shift: int) -> bool:
    """Return whether `shift` lane changes from the row's lane would cross a solid line."""
    side = 1 if shift > 0 else -1
    for lane_index in range(row.lane, row.lane + shift, side):
        if not may_change_lane(lanes[lane_index], side, row.vehicle_class_mask):
            return True
    return False


@jit_inline
def _get_change_cost(lanes: Array, row: Any, shift: int) -> float:
    """Return the cost of `shift` lane changes within the row's edge, higher if that is short."""
    lane = lanes[row.lane]
    cost = 1 + min((4 * lane.speed_limit / lane.length_m) ** 2, 6.0)
    cost += _SHORT_EDGE_COST * (abs(shift) * LANE_CHANGE_LENGTH_M > lane.length_m)
    return float(abs(shift) * cost + _BANNED_COST * _is_banned(lanes, row, shift))


@jit_inline
def _choose_shift(graph: LaneGraph, rows: Array, leg: int, index: int, scratch: Floats) -> None:
    """Set the `shift` of a leg's lane, and its cost and continuation for cars that enter it."""
    lanes = graph.lanes
    row = rows[leg + index]
    lane = lanes[row.lane]
    entry_cost = _INFEASIBLE_COST
    best_cost = 2 * _INFEASIBLE_COST
    for target in range(lane.edge_lane_count):
        shift = target - index
        exit_cost = scratch[_EXIT_COST, target]
        entry_cost = min(entry_cost, exit_cost + _get_change_cost(lanes, row, shift))
        # Request a lane change as soon as it would save a later one.
        cost = exit_cost + 0.5 * abs(shift) + _BANNED_COST * _is_banned(lanes, row, shift)
        if cost < best_cost:
            best_cost = cost
            row.shift = shift
    if row.shift and row.link != NONE and _is_closed(graph, lanes[row.link].successor, row):
        row.continuation_m = lane.length_m
    scratch[_ENTRY_COST, index] = entry_cost
    is_trapped = _is_banned(lanes, row, row.shift)
    scratch[_ENTRY_CONTINUATION_M, index] = 0.0 if is_trapped else row.continuation_m


@jit_inline
def _choose_stop_lane(graph: LaneGraph, rows: Array, stop: Any) -> int:
    """Return the position in its edge of the lane in which to serve `stop`, or NONE for any.

    That is the stop's own lane, unless too little of it remains to reach the route's next link.
    """
    for index in range(graph.lanes[rows[stop.leg].lane].edge_lane_count):
        row = rows[stop.leg + index]
        lane = graph.lanes[row.lane]
        if lane.file_index == stop.lane_index and lane.allowed_class_mask & row.vehicle_class_mask:
            remaining_m = row.continuation_m - stop.position_fraction * lane.length_m
            can_continue = remaining_m >= STOP_OVERRUN_M * abs(row.shift)
            is_usable = can_continue and not _is_closed(graph, row.lane, row)
            return index if is_usable else index + int(row.shift)
    return NONE


@jit_inline
def _head_for_stop(lanes: Array, rows: Array, stop: Any, scratch: Floats) -> None:
    """Make the costs of entering a leg include the lane changes to its first stop."""
    onward_cost = scratch[_ENTRY_COST, stop.index_in_edge]
    for index in range(lanes[rows[stop.leg].lane].edge_lane_count):
        row = rows[stop.leg + index]
        shift = stop.index_in_edge - index
        if shift:
            scratch[_ENTRY_COST, index] = onward_cost + _get_change_cost(lanes, row, shift)
            position_m = stop.position_fraction * lanes[row.lane].length_m
            scratch[_ENTRY_CONTINUATION_M, index] = min(
                scratch[_ENTRY_CONTINUATION_M, index], position_m + STOP_OVERRUN_M * abs(shift)
            )
