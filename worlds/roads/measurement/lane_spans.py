"""Convert vehicles' poses to spans: the way that each moved along each lane under its body.

Edge data and detectors are sums over spans. All positions are nominal, as SUMO's are.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Arrays, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.roads.network.model import NONE, Network

_TRAIL_LENGTH = 12  # lanes and links under one vehicle
_MAX_SEARCH_NODES = 256
_MAX_STEP_M = 15.0  # more than any vehicle moves in a step

# One vehicle, one step and one lane. Positions are of the front, from the start of that lane.
SPAN = build_record_dtype(
    tick=i32,
    trip=i32,
    lane=i32,
    previous_m=float,
    front_m=float,
    length_m=f32,  # of the vehicle
    speed=f32,
    loss_s=f32,  # the time that the vehicle lost in the whole step
    outcome=np.int8,  # only on the lane of its front
    is_sampled=np.bool_,  # false in the step of its departure, and while it is parked
    has_departed=np.bool_,
    has_entered=np.bool_,  # its front drove onto the lane
    has_left=np.bool_,  # its front drove off the lane
    has_changed_lane=np.bool_,
)
_POSE = build_record_dtype(
    tick=i32,
    seat=i32,
    trip=i32,
    front_lane=i32,
    front_m=float,
    length_m=f32,
    speed=f32,
    time_loss_s=f32,
    outcome=np.int8,
    is_parked=np.bool_,
)
# The last lanes of one seat's vehicle, as a ring buffer. Distances are along its whole way.
_TRAIL = build_record_dtype(
    trip_count=i32,  # the trip's index plus 1, so that 0 marks an unused seat
    head=i32,  # the number of lanes that its front has left
    lanes=(i32, _TRAIL_LENGTH),
    starts_m=(float, _TRAIL_LENGTH),
    front_m=float,
    time_loss_s=f32,
)
_SEARCH_NODE = build_record_dtype(lane=i32, parent=i32, is_lateral=np.bool_, distance_m=float)


class _LaneGraph(NamedTuple):
    lanes: Array
    successor_starts: Ints  # lane `i` leads to `successors[starts[i] : starts[i + 1]]`
    successors: Ints
    nodes: Array  # scratch


class SpanTracker:
    """A converter of the poses of one episode, which it must receive in order.

    Args:
        lanes: The network's `LANE` table.
    """

    def __init__(self, network: Network, lanes: Array, seat_count: int) -> None:
        successors = [[lane.to_lane] if lane.edge == NONE else lane.links for lane in network.lanes]
        self._graph = _LaneGraph(
            lanes,
            np.cumsum([0, *map(len, successors)]),
            np.array([lane for part in successors for lane in part], i32),
            np.zeros(_MAX_SEARCH_NODES, _SEARCH_NODE),
        )
        self._trails = np.zeros(seat_count, _TRAIL)

    def compute_spans(self, poses: Arrays) -> Array:
        """Return the `SPAN` records, ordered by tick, of the `pose` table of a world's records."""
        table = np.empty(len(poses["tick"]), _POSE)
        columns = poses | {"length_m": poses["half_length"] + poses["rear_m"]}
        for name in _POSE.names or ():
            table[name] = columns[name]
        parts = [np.zeros(0, SPAN)]
        while len(table):
            spans = np.zeros(len(table) + len(table) // 4 + 2 * _TRAIL_LENGTH, SPAN)
            pose_count, span_count = _write_spans(self._graph, self._trails, table, spans)
            parts.append(spans[:span_count])
            table = table[pose_count:]
        return parts[-1] if len(parts) == 2 else np.concatenate(parts, dtype=SPAN)


def compute_time_fractions(spans: Array, low_m: Any, high_m: Any) -> Floats:
    """Return the part of each span's step in which its front was from `low_m` to `high_m`."""
    previous_m = spans["previous_m"]
    front_m = spans["front_m"]
    overlap_m = (np.minimum(front_m, high_m) - np.maximum(previous_m, low_m)).clip(0)
    fractions = ((low_m <= front_m) & (front_m <= high_m)).astype(float)
    np.divide(overlap_m, front_m - previous_m, out=fractions, where=front_m > previous_m)
    return np.asarray(fractions * spans["is_sampled"])


@jit_kernel
def _write_spans(graph: _LaneGraph, trails: Array, poses: Array, spans: Array) -> tuple[int, int]:
    """Fill `spans` until it is full, and return the numbers of poses and spans that were used."""
    span_count = 0
    for pose_index in range(len(poses)):
        if span_count + _TRAIL_LENGTH > len(spans):
            return pose_index, span_count
        pose = poses[pose_index]
        trail = trails[pose.seat]
        has_departed = trail.trip_count != pose.trip + 1
        if has_departed:
            trail.trip_count = pose.trip + 1
            trail.head = 0
            trail.lanes[0] = pose.front_lane
            trail.starts_m[0] = trail.front_m = trail.time_loss_s = 0
        previous_head = trail.head
        previous_m = trail.front_m
        has_changed_lane = _extend_trail(graph, trail, pose.front_lane)
        if trail.lanes[trail.head % _TRAIL_LENGTH] == pose.front_lane:
            lane = graph.lanes[pose.front_lane]
            lane_m = min(max(pose.front_m / lane.length_m, 0.0), 1.0) * lane.nominal_length_m
            trail.front_m = max(trail.starts_m[trail.head % _TRAIL_LENGTH] + lane_m, previous_m)
        previous_m = trail.front_m if has_departed else previous_m

        for index in range(trail.head, max(trail.head - _TRAIL_LENGTH, -1), -1):
            lane_index = trail.lanes[index % _TRAIL_LENGTH]
            start_m = trail.starts_m[index % _TRAIL_LENGTH]
            end_m = start_m + graph.lanes[lane_index].nominal_length_m
            if index < previous_head and previous_m - pose.length_m >= end_m:
                break
            span = spans[span_count]
            span_count += 1
            span.tick = pose.tick
            span.trip = pose.trip
            span.lane = lane_index
            span.previous_m = previous_m - start_m
            span.front_m = trail.front_m - start_m
            span.length_m = pose.length_m
            span.speed = pose.speed
            span.loss_s = pose.time_loss_s - trail.time_loss_s
            span.outcome = pose.outcome * (index == trail.head)
            span.is_sampled = not (has_departed or pose.is_parked)
            span.has_departed = has_departed
            span.has_entered = index > previous_head
            span.has_left = previous_head <= index < trail.head
            span.has_changed_lane = has_changed_lane and index == trail.head
        trail.time_loss_s = pose.time_loss_s
    return len(poses), span_count


@jit_inline
def _extend_trail(graph: _LaneGraph, trail: Any, lane_index: int) -> bool:
    """Move the head of `trail` to a lane. Return whether that took a lane change."""
    lanes = graph.lanes
    head_lane = trail.lanes[trail.head % _TRAIL_LENGTH]
    if head_lane == lane_index:
        return False
    node_index = _search_lane(graph, head_lane, lane_index)
    if node_index == NONE:
        # A lane change just before a junction moves the front to another link, or back off its own.
        is_link = lanes[lane_index].edge == NONE
        origin_edge = lanes[lanes[lane_index].predecessor if is_link else lane_index].edge
        if not (is_link and lanes[head_lane].edge == NONE):
            for index in range(max(trail.head - _TRAIL_LENGTH + 1, 0), trail.head):
                if lanes[trail.lanes[index % _TRAIL_LENGTH]].edge == origin_edge:
                    return False
        trail.lanes[trail.head % _TRAIL_LENGTH] = lane_index
        return True

    child_index = NONE
    while node_index != 0:  # reverse the path, so that `parent` leads forwards
        parent_index = graph.nodes[node_index].parent
        graph.nodes[node_index].parent = child_index
        child_index = node_index
        node_index = parent_index
    has_changed_lane = False
    while child_index != NONE:
        node = graph.nodes[child_index]
        if not node.is_lateral:
            slot = trail.head % _TRAIL_LENGTH
            end_m = trail.starts_m[slot] + lanes[trail.lanes[slot]].nominal_length_m
            trail.head += 1
            trail.starts_m[trail.head % _TRAIL_LENGTH] = end_m
        trail.lanes[trail.head % _TRAIL_LENGTH] = node.lane
        has_changed_lane |= node.is_lateral
        child_index = node.parent
    return has_changed_lane


@jit_inline
def _search_lane(graph: _LaneGraph, start: int, goal: int) -> int:
    """Search breadth first within one step's reach. Return the goal's node in `graph`, or NONE."""
    nodes = graph.nodes
    node_count = _append_node(nodes, 0, start, NONE, False, 0.0)
    index = 0
    while index < node_count:
        node = nodes[index]
        if node.lane == goal:
            return index
        for slot in range(graph.successor_starts[node.lane], graph.successor_starts[node.lane + 1]):
            successor = graph.successors[slot]
            end_m = node.distance_m + graph.lanes[successor].length_m
            if node.distance_m <= _MAX_STEP_M:
                node_count = _append_node(nodes, node_count, successor, index, False, end_m)
        for neighbor in (graph.lanes[node.lane].left, graph.lanes[node.lane].right):
            if neighbor != NONE:
                node_count = _append_node(nodes, node_count, neighbor, index, True, node.distance_m)
        index += 1
    return NONE


@jit_inline
def _append_node(
    nodes: Array, node_count: int, lane: int, parent: int, is_lateral: bool, distance_m: float
) -> int:
    """Append a node unless its lane has one or `nodes` is full, and return the new count."""
    for index in range(node_count):
        if nodes[index].lane == lane:
            return node_count
    if node_count == len(nodes):
        return node_count
    node = nodes[node_count]
    node.lane = lane
    node.parent = parent
    node.is_lateral = is_lateral
    node.distance_m = distance_m
    return node_count + 1
