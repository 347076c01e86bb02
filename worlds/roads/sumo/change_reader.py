"""Read SUMO's `<rerouter>`, `<variableSpeedSign>` and `<calibrator>` elements."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from jostle.worlds.roads.demand.vehicle_types import ALL_CLASSES_MASK, CLASS_MASKS
from jostle.worlds.roads.network.changes import (
    END_ROUTE,
    KEEP_DESTINATION,
    Calibration,
    Diversion,
    LaneEvent,
    NetworkChanges,
)
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.sumo.references import get_definition, resolve_edge, resolve_lane
from jostle.worlds.roads.sumo.vehicle_type_reader import read_allowed_classes
from jostle.worlds.roads.sumo.xml_reader import MAX_TIME_S, Element, parse_time

_MIN_SIGN_SPEED_M_S = 0.01  # a sign that shows 0 stops traffic
_MAX_SIGN_SPEED_M_S = 60.0
_SPECIAL_DESTINATIONS = {"keepDestination": KEEP_DESTINATION, "terminateRoute": END_ROUTE}

type _Closure = tuple[float, float, int]  # its begin and end, and the classes that it excludes


def read_changes(network: Network, elements: Sequence[Element]) -> NetworkChanges:
    """Return the changes that the top-level `elements` of additional files define.

    Raises:
        InputError: If one names an unknown edge, lane or route, or has an invalid value.
    """
    reader = _ChangeReader(network, elements)
    changes = NetworkChanges()
    for element in elements:
        if element.tag == "variableSpeedSign":
            changes.events += reader.iter_sign_events(element)
        elif element.tag == "calibrator":
            reader.read_calibrator(element, changes)
        elif element.tag == "rerouter" and not element.get_flag("off"):
            changes.diversions += (
                reader.read_interval(element, interval)
                for interval in element.find_children("interval")
            )
    changes.events += reader.iter_closure_events()
    changes.events.sort(key=lambda event: event.time_s)
    return changes


class _ChangeReader:
    """The lookup tables that are needed while changes are read, and the closures read so far."""

    def __init__(self, network: Network, elements: Sequence[Element]) -> None:
        self._network = network
        self._routes = {
            element.get("id"): element for element in elements if element.tag == "route"
        }
        self._closures = defaultdict[int, list[_Closure]](list)

    def _find_edges(self, names: str, element: Element) -> list[int]:
        """Return the edges with these ids, without those that no modelled vehicle may use."""
        indices = self._network.files[0].edge_indices
        return [
            resolve_edge(self._network, name, element)
            for name in names.replace(";", " ").split()
            if indices.get(name) != NONE
        ]

    def _find_lanes(self, names: str, element: Element) -> list[int]:
        """Return the lanes with these ids, without those that no modelled vehicle may use."""
        network = self._network
        lanes = list[int]()
        for name in names.split():
            if self._find_edges(name.rpartition("_")[0] or name, element):
                edge, index = resolve_lane(network, name, element)
                edge_lanes = network.edges[edge].lanes
                lanes += (lane for lane in edge_lanes if network.lanes[lane].index == index)
        return lanes

    def iter_sign_events(self, sign: Element) -> Iterator[LaneEvent]:
        """Yield an event for each step and lane of a `<variableSpeedSign>`."""
        lanes = self._find_lanes(sign.get_string("lanes"), sign)
        for step in sign.find_children("step"):
            limit = _read_sign_speed(step)
            yield from (LaneEvent(step.get_time("time"), lane, speed_limit=limit) for lane in lanes)

    def read_calibrator(self, calibrator: Element, changes: NetworkChanges) -> None:
        """Add a calibrator's speeds to `changes` as events, and its flows as calibrations."""
        network = self._network
        if "lane" in calibrator:
            lanes = self._find_lanes(calibrator.get("lane"), calibrator)
        else:
            edges = self._find_edges(calibrator.get("edge"), calibrator)
            lanes = [lane for edge in edges for lane in network.edges[edge].lanes]
        for index, flow in enumerate(calibrator.find_children("flow") if lanes else ()):
            begin_s = flow.get_time("begin")
            end_s = min(_read_end_s(flow), MAX_TIME_S)
            if "speed" in flow:
                for time_s, limit in ((begin_s, _read_sign_speed(flow)), (end_s, 0.0)):
                    changes.events += (LaneEvent(time_s, lane, speed_limit=limit) for lane in lanes)
            if "vehsPerHour" not in flow:
                continue
            vehicles_per_hour = flow.get_number("vehsPerHour")
            if vehicles_per_hour and "route" not in flow:
                changes.not_modelled["calibrator flow with no route"] += 1
                continue
            attributes = {
                "departLane": str(network.lanes[lanes[0]].index)
                if "lane" in calibrator
                else "free",
                "departPos": calibrator.get("pos", "0"),
                "departSpeed": "max",
                **flow.attributes,
                "id": f"{calibrator.get_string('id')}.{index}",
            }
            edge_id = network.edges[network.lanes[lanes[0]].edge].name
            route = self._routes.get(flow.get("route"))
            if route and edge_id in route.get("edges").split():
                attributes["departEdge"] = str(route.get("edges").split().index(edge_id))
            vehicles = replace(flow, attributes=attributes)
            changes.calibrations.append(
                Calibration(tuple(lanes), begin_s, end_s, vehicles_per_hour, vehicles)
            )

    def read_interval(self, rerouter: Element, interval: Element) -> Diversion:
        """Parse one `<interval>` of a rerouter, and record the lanes that it closes."""
        network = self._network
        begin_s = interval.get_time("begin", 0.0, minimum=-MAX_TIME_S)
        end_s = _read_end_s(interval)
        closed_edges = {}
        lane_masks = dict[int, int]()
        for closing in interval.find_children("closingReroute"):
            # Without permissions, the edge is only avoided by the vehicles that are rerouted.
            mask = _read_closed_classes(closing, default=0)
            for edge in self._find_edges(closing.get_string("id"), closing):
                closed_edges[edge] = mask or ALL_CLASSES_MASK
                lane_masks |= dict.fromkeys(network.edges[edge].lanes, mask)
        for closing in interval.find_children("closingLaneReroute"):
            mask = _read_closed_classes(closing, ALL_CLASSES_MASK & ~CLASS_MASKS["authority"])
            lane_masks |= dict.fromkeys(self._find_lanes(closing.get_string("id"), closing), mask)
        for lane, mask in lane_masks.items():
            self._closures[lane].append((begin_s, end_s, mask))
        destinations = defaultdict[int, float](float)
        for option in interval.find_children("destProbReroute"):
            name = option.get_string("id")
            edge = _SPECIAL_DESTINATIONS.get(name) or resolve_edge(network, name, option)
            destinations[edge] += option.get_number("probability", 1.0)
        routes = defaultdict[tuple[int, ...], float](float)
        for option in interval.find_children("routeProbReroute"):
            route = get_definition(self._routes, option.get_string("id"), "route", option)
            edges = tuple(self._find_edges(route.get_string("edges"), route))
            routes[edges] += option.get_number("probability", 1.0)
        return Diversion(
            edges=frozenset(self._find_edges(rerouter.get_string("edges"), rerouter)),
            begin_s=begin_s,
            end_s=end_s,
            probability=rerouter.get_number("probability", 1.0),
            type_names=frozenset(rerouter.get("vTypes").split()),
            closed_edges=closed_edges,
            destinations={edge: weight for edge, weight in destinations.items() if weight},
            routes={edges: weight for edges, weight in routes.items() if weight},
        )

    def iter_closure_events(self) -> Iterator[LaneEvent]:
        """Yield an event for each time at which a lane's closures, which may overlap, change."""
        for lane, closures in self._closures.items():
            for time_s in sorted({time_s for closure in closures for time_s in closure[:2]}):
                masks = (mask for begin_s, end_s, mask in closures if begin_s <= time_s < end_s)
                yield LaneEvent(time_s, lane, closed_class_mask=reduce(or_, masks, 0))


def _read_end_s(interval: Element) -> float:
    """Return an interval's `end`. Files often give a very large number to mean never."""
    if "end" not in interval or (parse_time(interval.get("end")) or 0) > MAX_TIME_S:
        return math.inf
    return interval.get_time("end")


def _read_sign_speed(element: Element) -> float:
    """Return the `speed_limit` of a `LaneEvent`. A negative `speed`, or none, ends a limit."""
    speed = element.get_number("speed", -1.0, minimum=-1e9)
    return 0.0 if speed < 0 else min(max(speed, _MIN_SIGN_SPEED_M_S), _MAX_SIGN_SPEED_M_S)


def _read_closed_classes(closing: Element, default: int) -> int:
    if closing.get("allow") or closing.get("disallow"):
        return ALL_CLASSES_MASK & ~read_allowed_classes(closing)
    return default
