"""Compute each approach's delay and queue from a network file and floating car data alone.

It follows the definitions in docs/junctions.md, and shares no code with the world's measurement.
"""

import xml.etree.ElementTree as ET
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

_CONTROL_RANGE_M = 300.0
_QUEUED_SPEED_M_S = 5 / 3.6
_MAX_QUEUE_GAP_M = 50.0
_MAX_SKIPPED_EDGES = 6


class Vehicle(NamedTuple):
    """What floating car data does not say about a vehicle."""

    length_m: float
    speed_factor: float
    max_speed: float


class _Sample(NamedTuple):
    time_s: float
    lane: str
    position_m: float
    speed: float


class _Network:
    """The lanes, turns and approaches of a `.net.xml`."""

    def __init__(self, content: bytes) -> None:
        root = ET.fromstring(content)
        self.lanes = {lane.attrib["id"]: lane.attrib for lane in root.iter("lane")}
        self.turns_by_lane: dict[str, tuple[str, str]] = {}  # of internal lanes
        self.is_controlled = defaultdict[str, dict[str, bool]](dict)  # by edge and next edge
        self.straight_edges: dict[str, str] = {}
        signalled_edges = set()
        for link in (connection.attrib for connection in root.iter("connection")):
            start = link["from"]
            end = link["to"]
            if start.startswith(":"):  # it follows the connection that leads to it
                turn = self.turns_by_lane.get(f"{start}_{link['fromLane']}")
                self.turns_by_lane |= {link["via"]: turn} if turn and "via" in link else {}
                continue
            self.turns_by_lane[link.get("via", "")] = start, end
            has_rule = "tl" in link or link["state"] != "M"
            self.is_controlled[start][end] = self.is_controlled[start].get(end) or has_rule
            self.straight_edges |= {start: end} if link["dir"] == "s" else {}
            signalled_edges |= {start} if "tl" in link else set()
        roads = [
            edge for edge in root.iter("edge") if "from" in edge.attrib and any(map(_is_road, edge))
        ]
        self.lengths_m = {edge.attrib["id"]: float(edge[0].attrib["length"]) for edge in roads}
        arms = defaultdict[str, set[str]](set)
        for edge in roads:
            arms[edge.attrib["from"]].add(edge.attrib["to"])
            arms[edge.attrib["to"]].add(edge.attrib["from"])
        rings = (item.attrib["edges"].split() for item in root.iter("roundabout"))
        self.ring_edges = {edge for ring in rings for edge in ring}
        junction_edges = {edge.attrib["id"] for edge in roads if len(arms[edge.attrib["to"]]) > 2}
        self.approaches = (junction_edges | signalled_edges) - self.ring_edges

    def find_way(self, start: str, end: str) -> list[str]:
        """Return the edges after `start` up to `end`, which a vehicle passed within one step."""
        ways = [[start]]
        for _ in range(_MAX_SKIPPED_EDGES):
            ways = [[*way, edge] for way in ways for edge in self.is_controlled[way[-1]]]
            if matches := [way for way in ways if way[-1] == end]:
                return matches[0][1:]
            ways = [way for way in ways if self.lengths_m.get(way[-1], np.inf) < 15]
        return []


def _is_road(lane: ET.Element) -> bool:
    allowed = set(lane.get("allow", "passenger").split())
    is_closed = lane.tag != "lane" or lane.get("disallow") == "all"
    return not is_closed and bool(allowed & {"passenger", "bus", "delivery", "taxi", "all"})


def compute_approach_results(
    network_content: bytes, fcd_path: Path, vehicles: Mapping[str, Vehicle]
) -> dict[str, dict[str, float]]:
    """Return each approach's `vehicle_count`, `time_loss_s` and `queue_p95_m`, by edge id."""
    network = _Network(network_content)
    samples_by_vehicle, times_s = _read_samples(fcd_path)
    step_s = times_s[1] - times_s[0]
    counts = Counter[str]()
    losses_s = defaultdict[str, float](float)
    # By approach and whole second: each vehicle's distance to the line, its length and its speed.
    snapshots = defaultdict[tuple[str, float], list[tuple[float, float, float]]](list)
    for name, samples in samples_by_vehicle.items():
        vehicle = vehicles[name]
        is_unfinished = samples[-1].time_s == times_s[-1]
        odometer_m = np.cumsum([sample.speed * step_s for sample in samples]).tolist()
        edges, lines_m, indices = _trace_route(network, samples, odometer_m, is_unfinished)
        stop_lines = [index for index, edge in enumerate(edges[:-1]) if edge in network.approaches]
        controlled = [
            line for line in stop_lines if network.is_controlled[edges[line]].get(edges[line + 1])
        ]
        visited = {line for line in stop_lines if line < indices[-1]}
        for sample, driven_m, index in zip(samples, odometer_m, indices, strict=True):
            is_inside = sample.lane in network.turns_by_lane
            target = next((line for line in controlled if line >= index), None)
            is_near = target is not None and lines_m[target] - driven_m <= _CONTROL_RANGE_M
            if not (is_near or (is_inside and index in controlled)):
                target = next((line for line in stop_lines if line >= index), None)
            if edges[index] in network.ring_edges:
                target = max((line for line in stop_lines if line < index), default=None)
            if target is None:
                continue
            limit = float(network.lanes[sample.lane]["speed"])
            desired_speed = min(limit * vehicle.speed_factor, vehicle.max_speed)
            if sample is not samples[0]:
                losses_s[edges[target]] += step_s * max(1 - sample.speed / desired_speed, 0)
            visited |= {target} if sample is samples[-1] else set()
            front_m = lines_m[target] - driven_m
            is_whole_second = round(sample.time_s - times_s[0], 3) % 1 == 0
            if is_whole_second and front_m > -vehicle.length_m / 2:
                snapshots[edges[target], sample.time_s].append(
                    (front_m, vehicle.length_m, sample.speed)
                )
        counts.update(edges[line] for line in visited)

    queues_m = defaultdict[str, list[float]](list)
    for (edge, _), snapshot in snapshots.items():
        queues_m[edge].append(_measure_queue_m(snapshot))
    second_count = int(times_s[-1] - times_s[0]) + 1
    return {
        edge: {
            "vehicle_count": count,
            "time_loss_s": losses_s[edge],
            "queue_p95_m": float(
                np.percentile(np.pad(queues_m[edge], (0, second_count - len(queues_m[edge]))), 95)
            ),
        }
        for edge, count in counts.items()
    }


def _read_samples(path: Path) -> tuple[dict[str, list[_Sample]], list[float]]:
    """Return each vehicle's samples, and the time of each step."""
    samples = defaultdict[str, list[_Sample]](list)
    times_s = []
    for _, element in ET.iterparse(path):
        if element.tag == "timestep":
            times_s.append(float(element.attrib["time"]))
            for values in (vehicle.attrib for vehicle in element):
                samples[values["id"]].append(
                    _Sample(
                        times_s[-1], values["lane"], float(values["pos"]), float(values["speed"])
                    )
                )
            element.clear()
    return samples, times_s


def _trace_route(
    network: _Network, samples: list[_Sample], odometer_m: list[float], is_unfinished: bool
) -> tuple[list[str], list[float], list[int]]:
    """Recover a vehicle's route. One that is unfinished is assumed to go straight on.

    Returns:
        The edges; the odometer at the end of each; and for each sample, the index of the edge that
        it is on, or has just left.
    """
    edges: list[str] = []
    lines_m: list[float] = []
    indices = []
    for sample, driven_m in zip(samples, odometer_m, strict=True):
        turn = network.turns_by_lane.get(sample.lane)
        edge = turn[0] if turn else sample.lane.rpartition("_")[0]
        if not edges or edge != edges[-1]:
            way = network.find_way(edges[-1], edge) if edges else [edge]
            edges += way
            lines_m += [driven_m - sample.position_m] * len(way)
        if not turn and edge == edges[-1]:
            lines_m[-1] = driven_m + network.lengths_m[edge] - sample.position_m
        indices.append(len(edges) - 1)
    horizon_m = lines_m[-1] + _CONTROL_RANGE_M
    while (turn or is_unfinished) and lines_m[-1] <= horizon_m:
        any_edge = next(iter(network.is_controlled[edges[-1]]), "")
        onward = network.straight_edges.get(edges[-1], any_edge)
        if (onward := turn[1] if turn else onward) not in network.lengths_m:
            break
        turn = None
        edges.append(onward)
        lines_m.append(lines_m[-1] + network.lengths_m[onward])
    return edges, lines_m, indices


def _measure_queue_m(snapshot: list[tuple[float, float, float]]) -> float:
    queue_m = reach_m = 0.0
    for front_m, length_m, speed in sorted(snapshot):
        if front_m > reach_m + _MAX_QUEUE_GAP_M:
            break
        reach_m = max(reach_m, front_m + length_m)
        if speed < _QUEUED_SPEED_M_S:
            queue_m = max(queue_m, front_m + length_m)
    return queue_m
