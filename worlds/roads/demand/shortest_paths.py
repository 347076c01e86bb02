"""Dijkstra's algorithm over the lanes of a network, for many route queries at once."""

import hashlib
import heapq
import io
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.common.storage import replace_file

LANE_CHANGE_LENGTH_M = 12.0  # the length of road that one lane change needs
_LANE_CHANGE_PENALTY_S = 0.05  # only breaks ties, since SUMO's router ignores lane changes
_HARD_LANE_CHANGE_PENALTY_S = 120.0  # on too short a lane, or across a solid line
_MIN_CACHED_QUERY_COUNT = 5000  # a smaller batch is quicker to search again
_MAX_CACHE_FILE_COUNT = 8

# A lane or a link, in the order of `Network.lanes`.
ROUTING_LANE = build_record_dtype(
    length_m=float,
    penalty_s=float,
    edge=i32,  # negative for a link
    to_lane=i32,  # of a link
    first_sibling=i32,  # with `end_sibling`, the range of its edge's lanes
    end_sibling=i32,
    first_link=i32,  # with `end_link`, the range of its links in `RoutingGraph.links`
    end_link=i32,
    change_left_mask=i32,  # the vehicle classes that may change to the next lane
    change_right_mask=i32,
)
ROUTE_QUERY = build_record_dtype(
    max_speed=float,  # m/s
    vehicle_class_mask=np.int64,
    sources=np.int64,  # the set of lanes or links at which the route may start
    goals=np.int64,  # the set of lanes at which it may end
)


class RoutingGraph(NamedTuple):
    """A network as the search reads it. All arrays but `links` are indexed by lane."""

    lanes: Array  # `ROUTING_LANE` records
    links: Ints
    times_s: Floats  # the travel time of a vehicle with no speed limit of its own
    allowed_class_masks: Ints


class QueryBatch(NamedTuple):
    """Route queries. Set `i` holds the lanes `set_lanes[set_starts[i] : set_starts[i + 1]]`."""

    queries: Array  # `ROUTE_QUERY` records; neighbours that differ only in `goals` share a search
    set_starts: Ints
    set_lanes: Ints


def load_or_search_routes(graph: RoutingGraph, batch: QueryBatch) -> tuple[Ints, Ints]:
    """Return the `route_starts` and `edges` of `search_routes`.

    A large batch is cached on disk, so that only the first of a run's processes searches it.
    """
    if len(batch.queries) < _MIN_CACHED_QUERY_COUNT:
        return search_routes(graph, batch)[:2]
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for array in (*graph, *batch):
        digest.update(hashlib.sha256(array.tobytes()).digest())
    path = platformdirs.user_cache_path("jostle") / "routes" / f"{digest.hexdigest()[:32]}.npz"
    with suppress(OSError), np.load(path) as cached:
        return cached["route_starts"], cached["edges"]
    route_starts, edges, _ = search_routes(graph, batch)
    content = io.BytesIO()
    np.savez(content, route_starts=route_starts, edges=edges)
    with suppress(OSError):  # the cache only saves time
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content.getvalue())
        paths = sorted(path.parent.glob("*.npz"), key=lambda other: other.stat().st_mtime)
        for old_path in paths[:-_MAX_CACHE_FILE_COUNT]:
            old_path.unlink()
    return route_starts, edges


@jit_inline
def _compute_cost_s(graph: RoutingGraph, query: Any, lane_index: int) -> float:
    """Return the time that the query's vehicle takes on a lane or link, with its penalty."""
    lane = graph.lanes[lane_index]
    return float(max(graph.times_s[lane_index], lane.length_m / query.max_speed) + lane.penalty_s)


@jit_inline
def _compute_link_cost_s(graph: RoutingGraph, query: Any, link_index: int) -> float:
    """Return the cost of a link and the lane after it, which is infinite if either is closed."""
    to_lane = graph.lanes[link_index].to_lane
    allowed_class_mask = graph.allowed_class_masks[link_index] & graph.allowed_class_masks[to_lane]
    if not allowed_class_mask & query.vehicle_class_mask:
        return np.inf
    return _compute_cost_s(graph, query, link_index) + _compute_cost_s(graph, query, to_lane)


@jit_inline
def _compute_change_cost_s(graph: RoutingGraph, query: Any, start: int, goal: int) -> float:
    """Return the cost of changing between two lanes of one edge."""
    if not graph.allowed_class_masks[goal] & query.vehicle_class_mask:
        return np.inf
    change_count = abs(goal - start)
    is_hard = graph.lanes[start].length_m < change_count * LANE_CHANGE_LENGTH_M
    for index in range(start, goal):
        is_hard |= not graph.lanes[index].change_left_mask & query.vehicle_class_mask
    for index in range(goal + 1, start + 1):
        is_hard |= not graph.lanes[index].change_right_mask & query.vehicle_class_mask
    return float(_LANE_CHANGE_PENALTY_S * change_count + _HARD_LANE_CHANGE_PENALTY_S * is_hard)


@jit_kernel
def search_routes(graph: RoutingGraph, batch: QueryBatch) -> tuple[Ints, Ints, Floats]:
    """Find the fastest route for each query. A search ends as soon as it has reached the goals.

    Returns:
        `route_starts`, `edges` and `costs_s`. Query `i` has the route
            `edges[route_starts[i] : route_starts[i + 1]]`, which is empty if there is none.
            `costs_s` is each lane's cost in the last search, which is complete if it had no goals.
    """
    lanes = graph.lanes
    costs_s = np.empty(len(lanes))
    previous = np.empty(len(lanes), np.int64)
    last_goal_query = np.full(len(lanes), -1)
    route_starts = np.zeros(len(batch.queries) + 1, np.int64)
    edges = [i32(0) for _ in range(0)]
    heap = [(0.0, 0)]
    for query_index in range(len(batch.queries)):
        query = batch.queries[query_index]
        last_query = batch.queries[query_index - 1]
        if (
            query_index == 0
            or query.sources != last_query.sources
            or query.vehicle_class_mask != last_query.vehicle_class_mask
            or query.max_speed != last_query.max_speed
        ):
            costs_s[:] = np.inf
            heap.clear()
            for slot in range(batch.set_starts[query.sources], batch.set_starts[query.sources + 1]):
                index = batch.set_lanes[slot]
                cost_s = _compute_cost_s(graph, query, index)
                if lanes[index].edge < 0:
                    cost_s = _compute_link_cost_s(graph, query, index)
                    index = lanes[index].to_lane
                if cost_s < costs_s[index]:
                    costs_s[index] = cost_s
                    previous[index] = -1
                    heapq.heappush(heap, (cost_s, index))

        goal = -1
        goal_cost_s = np.inf
        for slot in range(batch.set_starts[query.goals], batch.set_starts[query.goals + 1]):
            index = batch.set_lanes[slot]
            last_goal_query[index] = query_index
            if costs_s[index] < goal_cost_s:
                goal = index
                goal_cost_s = costs_s[index]

        while len(heap) and heap[0][0] < goal_cost_s:
            cost_s, index = heapq.heappop(heap)
            if cost_s > costs_s[index]:
                continue
            lane = lanes[index]
            # The arcs are the lane's links, and then the lanes of its edge.
            sibling_offset = lane.first_sibling - lane.end_link
            for slot in range(lane.first_link, lane.end_sibling - sibling_offset):
                if slot < lane.end_link:
                    target = lanes[graph.links[slot]].to_lane + 0
                    total_s = cost_s + _compute_link_cost_s(graph, query, graph.links[slot])
                else:
                    target = slot + sibling_offset
                    total_s = cost_s + _compute_change_cost_s(graph, query, index, target)
                if total_s < costs_s[target]:
                    costs_s[target] = total_s
                    previous[target] = index
                    heapq.heappush(heap, (total_s, target))
                    if last_goal_query[target] == query_index and total_s < goal_cost_s:
                        goal = target
                        goal_cost_s = total_s

        first = len(edges)
        while goal >= 0:
            if len(edges) == first or edges[-1] != lanes[goal].edge:
                edges.append(lanes[goal].edge)
            goal = previous[goal]
        for offset in range((len(edges) - first) // 2):
            edges[first + offset], edges[-1 - offset] = edges[-1 - offset], edges[first + offset]
        route_starts[query_index + 1] = len(edges)
    return route_starts, np.array(edges), costs_s
