"""Convert a road network to the polygons and lines that rendering draws."""

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Scenery
from jostle.worlds.roads.demand.vehicle_types import DEFAULT_VEHICLE_TYPE
from jostle.worlds.roads.measurement.approaches import find_approaches
from jostle.worlds.roads.network.model import NONE, Lane, Network, NetworkFile

_APPROACH_PATH_M = 60.0


def build_render_geometry(network: Network, network_file: NetworkFile) -> Scenery:
    """Return the road surface, lane lines and signal stop lines of one network file."""
    surface_quads = []
    lane_lines = [np.empty((0, 2), complex)]
    for index in network_file.lanes:
        lane = network.lanes[index]
        left, right = _compute_lane_borders(lane)
        surface_quads.append(np.stack([left[:-1], left[1:], right[1:], right[:-1]], axis=1))
        if lane.edge != NONE:
            lane_lines.append(np.stack([left[:-1], left[1:]], axis=1))
    for index in network_file.outlines:
        corners = network.junction_outlines[index] @ [1, 1j, 0]
        centroid = np.full_like(corners, corners.mean())
        surface_quads.append(np.stack([corners, np.roll(corners, 1), centroid, centroid], axis=1))
    stop_lines = np.array(
        [_compute_stop_line(network, link) for link in find_signalled_links(network, network_file)]
    )
    return Scenery(
        areas={"floor": _to_xy_pairs(np.concatenate(surface_quads))},
        lines={"white": _to_xy_pairs(np.concatenate(lane_lines))},
        body=(DEFAULT_VEHICLE_TYPE.length_m, DEFAULT_VEHICLE_TYPE.width_m),
        y_down=network_file.y_sign < 0,
        signals=_to_xy_pairs(stop_lines.reshape(-1, 2)),
    )


def build_approach_paths(network: Network) -> dict[str, Array]:
    """Return the last stretch of each approach's middle lane, as points, by the edge's id."""
    paths = {}
    for approach in find_approaches(network):
        edge = network.edges[approach.edge]
        line = network.lanes[edge.lanes[len(edge.lanes) // 2]].shape @ [1, 1j, 0]
        distances_m = np.append(0, np.cumsum(abs(np.diff(line))))
        start_m = max(distances_m[-1] - _APPROACH_PATH_M, 0)
        points = np.append(np.interp(start_m, distances_m, line), line[distances_m > start_m])
        paths[edge.name] = _to_xy_pairs(points)
    return paths


def find_signalled_links(network: Network, network_file: NetworkFile) -> list[int]:
    """Return the indices of the file's links that a signal program controls."""
    return [index for index in network_file.lanes if network.lanes[index].program != NONE]


def _compute_stop_line(network: Network, link: int) -> Array:
    """Return the two ends of a link's part of its lane's stop line, as complex numbers.

    A lane's links divide its width equally, in order from the kerb.
    """
    lane = network.lanes[network.lanes[link].from_lane]
    left, right = (border[-1] for border in _compute_lane_borders(lane))
    fractions = (lane.links.index(link) + np.arange(2)) / len(lane.links)
    return np.asarray(right + fractions * (left - right))


def _compute_lane_borders(lane: Lane) -> tuple[Array, Array]:
    """Return the left and right border polylines of `lane`, as complex numbers."""
    line = lane.shape @ [1, 1j, 0]
    line = line[np.append(True, abs(np.diff(line)) > 0.05)]
    steps = np.diff(line) / abs(np.diff(line))
    directions = np.append(steps[:1], steps) + np.append(steps, steps[-1:])
    across = 0.5j * lane.width_m * np.exp(1j * np.angle(directions)) if len(steps) else 0
    return line + across, line - across


def _to_xy_pairs(points: Array) -> Array:
    return np.stack([points.real, points.imag], axis=-1).astype(np.float32)
