"""Export of a MetaDrive map to the tables that the `traffic` world uses."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Floats
from jostle.worlds.driving.raycast import BOX
from jostle.worlds.driving.scenario import Scenario
from jostle.worlds.metadrive.patches import start_env
from jostle.worlds.metadrive.render_geometry import build_scenery
from jostle.worlds.traffic.maps import SURFACE_EDGE_COUNT, TABLES, WIDTH_SAMPLE_COUNT, RoadMap

_HULL_MARGIN_M = 0.05  # Bullet's 4 cm margin on convex hulls, plus 1 cm of ray tolerance
_LINE_HALF_WIDTH_M = 0.0375
_SIDEWALK_HALF_WIDTH_M = 1.0
_TAPERED_BLOCKS = "yY"
TOLL_BLOCK = "$"

Nodes = tuple[str, str]  # the names of a road's start and end nodes


def export_map(scenario: Scenario, map_seed: int) -> RoadMap:
    """Build a scenario's map in a new MetaDrive engine, and convert it to a `RoadMap`.

    Raises:
        RuntimeError: This process already has a running engine.
        InputError: MetaDrive cannot build the map.
    """
    env, _ = start_env(scenario, map_seed=map_seed)
    with closing(env):
        return RoadMap(_build_tables(env, scenario), build_scenery(env))


def extract_line_boxes(env: Any, line_type: str) -> Array:
    """Return `BOX` records for the lane lines whose MetaDrive name contains `line_type`.

    Examples of `line_type` are "SOLID", "BROKEN" and "SOLID_SINGLE_YELLOW".
    """
    segments = []
    for block in env.current_map.blocks:
        for node in block.static_nodes:
            if line_type in node.getName():
                pose = node.getTransform()
                half_length = node.getShape(0).getHalfExtentsWithMargin()[0]
                centre = np.array(pose.getPos())
                direction = np.array(pose.getQuat().getRight())
                segments.append([centre[:2] + end * half_length * direction[:2] for end in (-1, 1)])
    return _merge_segments_into_boxes(segments, _LINE_HALF_WIDTH_M)


def extract_booth_boxes(env: Any) -> Array:
    """Return a `BOX` record for each toll booth of a running environment."""
    booths = [booth for block in env.current_map.blocks for booth in block._block_objects]
    return np.array(
        [(*booth.position, *booth.heading, booth.LENGTH / 2, booth.WIDTH / 2) for booth in booths],
        BOX,
    )


def get_roads(env: Any) -> dict[Nodes, list[Any]]:
    """Return each road's MetaDrive lanes, keyed by its nodes, in the exported tables' order."""
    graph = env.current_map.road_network.graph
    return {(start, end): lanes for start in graph for end, lanes in graph[start].items() if lanes}


def _build_tables(env: Any, scenario: Scenario) -> Arrays:
    """Build every table of `TABLES` from a running environment."""
    rows: dict[str, list[Any]] = defaultdict(list)
    _add_roads(rows, env)
    _add_spawn_points(rows, env, scenario.slots_per_lane)
    scene = scenario.scene
    last_spawn_point = len(rows["spawn_points"]) - 2
    rules = (
        env.config["speed_reward"],
        scene.reversing,
        scene.must_stay_on_lanes,
        scene.negative_roads_reverse_reward,
    )
    rows["rules"].append((0, last_spawn_point, last_spawn_point + 1, *rules))
    tables = {name: np.array(rows[name], dtype) for name, dtype in TABLES.items()}

    tables["borders"] = np.concatenate(
        [extract_line_boxes(env, scene.forbidden_lines), _extract_sidewalk_boxes(env)]
    )
    tables["booths"] = extract_booth_boxes(env)
    if scene.sensors.side_ray_count:
        tables["solid_lines"] = extract_line_boxes(env, "SOLID")
        tables["broken_lines"] = extract_line_boxes(env, "BROKEN")
    return tables


def _create_road(env: Any, nodes: Nodes) -> Any:
    """Create MetaDrive's `Road` object for a pair of nodes."""
    return type(env.config["spawn_roads"][0])(*nodes)


def _add_roads(rows: dict[str, list[Any]], env: Any) -> None:
    """Append the rows of the `roads`, `lanes` and `lane_bounds` tables."""
    roads = get_roads(env)
    start_nodes = [start for start, _ in roads]
    for road_index, (nodes, lanes) in enumerate(roads.items()):
        road = _create_road(env, nodes)
        first_lane = len(rows["lanes"])
        block = road.block_ID()
        widths = np.full(WIDTH_SAMPLE_COUNT, lanes[0].width * len(lanes))
        if block in _TAPERED_BLOCKS and not lanes[0].radius:
            widths = _measure_road_width(env, lanes[0])
        links = first_lane, first_lane + len(lanes) - 1, start_nodes.index(nodes[0])
        flags = road.is_negative_road(), block == TOLL_BLOCK
        inner_lane = lanes[0]
        end_pose = (
            *inner_lane.position(inner_lane.length, 0),
            *inner_lane.heading_at(inner_lane.length),
        )
        rows["roads"].append(
            (*links, *flags, *end_pose, inner_lane.angle if inner_lane.radius else 0, widths)
        )
        for lane in lanes:
            rows["lanes"].append(_build_lane_row(lane, road_index))
            low = np.min(lane.polygon, axis=0)
            high = np.max(lane.polygon, axis=0)
            half_size = (high - low) / 2 + _HULL_MARGIN_M
            rows["lane_bounds"].append((*(low + high) / 2, 1, 0, *half_size))


def _measure_road_width(env: Any, lane: Any) -> Floats:
    """Sample the width of a tapered road with lateral rays, as MetaDrive's navigation does."""
    cast_lateral_ray = next(iter(env.agents.values())).navigation._ray_lateral_range
    lengths = np.linspace(0.1, lane.length - 0.1, WIDTH_SAMPLE_COUNT)
    edge_points = [lane.position(along, -lane.width / 2) for along in lengths]
    return np.array(
        [cast_lateral_ray(env.engine, point, lane.direction_lateral) for point in edge_points]
    )


def _build_lane_row(lane: Any, road_index: int) -> tuple[Any, ...]:
    """Convert a MetaDrive lane to the fields of a `LANE` record."""
    origin = np.array(lane.center if lane.radius else lane.start, float)
    hull = lane.shapely_polygon.convex_hull.simplify(1e-3)
    corners = np.array(hull.exterior.coords)[:: 1 if hull.exterior.is_ccw else -1] - origin
    sides = np.diff(corners, axis=0)
    normals = np.stack([sides[:, 1], -sides[:, 0]]) / np.hypot(*sides.T)
    edge_offsets = (normals.T * corners[1:]).sum(axis=1) + _HULL_MARGIN_M
    # Keep the edges nearest to an arc's centre: its ends and its chord. `outer_radius` replaces the
    # rest.
    _, distinct_indices = np.unique(normals.round(2) + 0.0, axis=1, return_index=True)
    edge_indices = np.resize(
        distinct_indices[np.argsort(edge_offsets[distinct_indices])], SURFACE_EDGE_COUNT
    )
    if lane.radius:
        direction = (np.array(lane.position(lane.length / 2, 0)) - origin) / lane.radius
        turn = lane.direction
        outer_radius = lane.radius + lane.width / 2 + _HULL_MARGIN_M
    else:
        direction = lane.direction
        turn = 0
        outer_radius = math.inf
    shape = lane.length, lane.width, lane.radius, turn
    return (
        *origin,
        *direction,
        *shape,
        road_index,
        outer_radius,
        *normals[:, edge_indices],
        edge_offsets[edge_indices],
    )


def _add_spawn_points(rows: dict[str, list[Any]], env: Any, slot_count: int) -> None:
    """Append a spawn point for each lane of each spawn road, with its routes and their legs.

    The default spawn point, which has no slots, comes last.
    """
    road_indices = {nodes: index for index, nodes in enumerate(get_roads(env))}
    spaces = [road.to_json() for road in env.config.get("out_spawn_roads", None) or []]
    space_masks = {nodes: 1 << index for index, nodes in enumerate(spaces)}
    default_road = tuple(env.config["vehicle_config"]["spawn_lane_index"][:2])
    for nodes in (*(road.to_json() for road in env.config["spawn_roads"]), default_road):
        first_route = len(rows["routes"])
        for destination, space in _iter_destinations(env, nodes, is_default=nodes == default_road):
            path = env.current_map.road_network.shortest_path((*nodes, 0), destination)
            legs = [(road_indices[leg],) for leg in pairwise(path if len(path) > 2 else nodes)]
            first_leg = len(rows["legs"])
            rows["routes"].append((first_leg, first_leg + len(legs) - 1, space_masks.get(space, 0)))
            rows["legs"] += legs
        first_lane, last_lane, *_ = rows["roads"][road_indices[nodes]]
        routes = first_route, len(rows["routes"]) - 1
        if nodes == default_road:
            rows["spawn_points"].append((first_lane, 0, *routes, 0))
        else:
            lanes = range(first_lane, last_lane + 1)
            rows["spawn_points"] += [
                (lane, slot_count, *routes, space_masks.get(nodes, 0)) for lane in lanes
            ]


def _iter_destinations(env: Any, nodes: Nodes, is_default: bool) -> Iterator[tuple[str, Any]]:
    """Yield each destination node of a spawn road, with the parking space it reserves or None."""
    road_map = env.current_map
    spawn_manager = env.engine.spawn_manager
    entrances = env.config.get("in_spawn_roads", None) or env.config["spawn_roads"]
    if is_default or type(spawn_manager).__name__ == "SpawnManager":
        navigation = next(iter(env.agents.values())).navigation
        yield navigation.auto_assign_task(road_map, (*nodes, 0), None, env.current_seed), None
    elif hasattr(road_map, "parking_lot") and _create_road(env, nodes) in entrances:
        for space in road_map.parking_space:
            yield space.end_node, road_map.parking_lot.out_direction_parking_space(space).to_json()
    else:
        for road in entrances:
            if road.to_json() != nodes or not getattr(spawn_manager, "disable_u_turn", False):
                yield (-road).end_node, None


def _extract_sidewalk_boxes(env: Any) -> Array:
    """Return `BOX` records for the sidewalks.

    A sidewalk's polygon runs along the kerb, and back along its far side.
    """
    segments = []
    for block in env.current_map.blocks:
        for sidewalk in block.sidewalks.values():
            kerb, far_side = np.split(np.array(sidewalk["polygon"]), 2)
            inward = (far_side[::-1] - kerb) / 2
            shifts = (inward[:-1] + inward[1:]) / 2
            segments += list(np.stack([kerb[:-1] + shifts, kerb[1:] + shifts], axis=1))
    region_m = env.config["map_region_size"] / 2  # MetaDrive builds no sidewalk beyond this
    built_segments = [
        segment for segment in segments if abs(segment.mean(axis=0)).max() <= region_m
    ]
    return _merge_segments_into_boxes(built_segments, _SIDEWALK_HALF_WIDTH_M)


def _merge_segments_into_boxes(segments: list[Any], half_width: float) -> Array:
    """Return `BOX` records that cover `segments`, merging collinear segments that touch."""
    lines = defaultdict(list)
    for start, end in segments:
        if math.dist(start, end) > 1e-3:
            angle = (math.atan2(end[1] - start[1], end[0] - start[0]) + 1) % math.pi - 1
            cos = math.cos(angle)
            sin = math.sin(angle)
            low, high = sorted(cos * x + sin * y for x, y in (start, end))
            offset = cos * start[1] - sin * start[0]
            lines[round(angle, 4), round(offset, 2)].append([low, high, cos, sin, offset])
    boxes = []
    for intervals in lines.values():
        merged_intervals: list[list[float]] = []
        for interval in sorted(intervals):
            if merged_intervals and interval[0] <= merged_intervals[-1][1] + 1e-3:
                merged_intervals[-1][1] = max(merged_intervals[-1][1], interval[1])
            else:
                merged_intervals.append(interval)
        for low, high, cos, sin, offset in merged_intervals:
            middle = (low + high) / 2
            x = middle * cos - offset * sin
            y = middle * sin + offset * cos
            boxes.append((x, y, cos, sin, (high - low) / 2, half_width))
    return np.array(boxes, BOX)
