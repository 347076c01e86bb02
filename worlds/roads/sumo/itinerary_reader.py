"""Read where a vehicle of SUMO's files goes: its route or waypoints, and its stops."""

import random
from itertools import pairwise
from typing import NamedTuple

from jostle.worlds.roads.demand.itineraries import Itinerary
from jostle.worlds.roads.demand.routing import Route
from jostle.worlds.roads.demand.stops import Stop
from jostle.worlds.roads.demand.vehicle_types import VehicleType
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.sumo.districts import Districts
from jostle.worlds.roads.sumo.references import read_position_fraction, resolve_edge
from jostle.worlds.roads.sumo.stop_reader import StopReader
from jostle.worlds.roads.sumo.xml_reader import Element, parse_number

_MAX_REPEATED_EDGE_COUNT = 100_000
_COORDINATE_KEYS = frozenset(
    f"{end}{system}" for end in ("from", "to", "via") for system in ("XY", "LonLat")
)


class ClosedEdgeError(Exception):
    """A vehicle names an edge that has no lane for road vehicles. The argument is its id."""


class _Waypoint(NamedTuple):
    edges: Route  # the alternatives
    fraction: float | None = None  # the position on the only edge, if it is known


class ItineraryReader:
    """A parser of the attributes and children that determine a vehicle's route.

    Args:
        network: The network whose first file defines the edge ids.
        rng: The source of a random `departEdge` or `arrivalEdge`.
    """

    def __init__(
        self, network: Network, districts: Districts, stop_reader: StopReader, rng: random.Random
    ) -> None:
        self._network = network
        self._edge_indices = network.files[0].edge_indices
        self._districts = districts
        self._stop_reader = stop_reader
        self._random = rng
        self._edges_by_text: dict[str, Route] = {}

    def read_stops(
        self, vehicle: Element, route: Element | None, depart_s: float, flow_offset_s: float
    ) -> tuple[Stop, ...]:
        """Return the stops of a vehicle's route, and then its own, with absolute times.

        Args:
            depart_s: The vehicle's departure, to which the times in a named route are relative.
            flow_offset_s: The shift of all other times, for a later vehicle of a flow.
        """
        stops: tuple[Stop, ...] = ()
        if route and (elements := route.find_children("stop")):
            offset_s = depart_s if "route" in vehicle else flow_offset_s
            cycle_s = route.get_time("cycleTime", 0.0)
            for lap in range(_count_laps(route)):
                stops += self._stop_reader.read_stops(elements, offset_s + lap * cycle_s)
        if elements := vehicle.find_children("stop"):
            stops += self._stop_reader.read_stops(elements, flow_offset_s)
        return stops

    def read_via_edges(self, vehicle: Element) -> Route:
        """Return the edges in a vehicle's `via`."""
        return self._resolve_edges(vehicle.get("via"), vehicle)

    def read_itinerary(
        self,
        vehicle: Element,
        vehicle_type: VehicleType,
        route: Element | None,
        stops: tuple[Stop, ...],
    ) -> Itinerary:
        """Return the edges of `route`, or if that is None, the waypoints of `vehicle`.

        Raises:
            InputError: If an edge or district does not exist, or there is nowhere to go.
            ClosedEdgeError: If an edge exists, but not for road vehicles.
        """
        mask = vehicle_type.vehicle_class_mask
        max_speed = min(vehicle_type.max_speed, vehicle_type.desired_max_speed)
        if route:
            edges = self._resolve_edges(route.get_string("edges"), route)
            if not edges:
                raise route.make_error("has no edges")
            if "repeat" in route:
                lap = edges[edges[0] == edges[-1] :]
                edges += lap * (_count_laps(route) - 1)
            return Itinerary(mask, max_speed, self.trim_route(vehicle, edges))
        if not _COORDINATE_KEYS.isdisjoint(vehicle.attributes):
            raise vehicle.make_error(
                "is given by coordinates, which are not read; give edges, as duarouter does"
            )
        stopovers = [_Waypoint((edge,)) for edge in self.read_via_edges(vehicle)]
        waypoints = [
            *self._read_terminal(vehicle, "from", "departPos"),
            *(stopovers or (_Waypoint((stop.edge,), stop.position_fraction) for stop in stops)),
            *self._read_terminal(vehicle, "to", "arrivalPos"),
        ]
        if not waypoints:
            raise vehicle.make_error("needs a route, or from and to")
        if len(waypoints) == 1:
            waypoints *= 2
        loops = [
            index
            for index, (start, goal) in enumerate(pairwise(waypoints), 1)
            if start.edges == goal.edges
            and goal.fraction is not None
            and goal.fraction < (start.fraction or 0.0)
        ]
        return Itinerary(mask, max_speed, (), tuple(edges for edges, _ in waypoints), tuple(loops))

    def trim_route(self, vehicle: Element, edges: Route) -> Route:
        """Return the part of a route from the vehicle's `departEdge` to its `arrivalEdge`."""
        if "departEdge" not in vehicle and "arrivalEdge" not in vehicle:
            return edges
        first = self._read_edge_index(vehicle, "departEdge", range(len(edges)), 0)
        last = self._read_edge_index(
            vehicle, "arrivalEdge", range(first, len(edges)), len(edges) - 1
        )
        return edges[first : last + 1]

    def _read_edge_index(self, vehicle: Element, key: str, choices: range, default: int) -> int:
        if vehicle.get(key) == "random":
            return self._random.choice(choices)
        index = vehicle.get_integer(key, default)
        if index not in choices:
            raise vehicle.make_error(
                f"has {key}={index}, but its route allows {choices[0]} to {choices[-1]}"
            )
        return index

    def _read_terminal(self, vehicle: Element, end: str, position_key: str) -> list[_Waypoint]:
        """Return the waypoint at a trip's `end`, "from" or "to", as a list of zero or one."""
        if end in vehicle:
            edges = (self._resolve_edge(vehicle.get(end).strip(), vehicle),)
            if position_key not in vehicle or parse_number(vehicle.get(position_key)) is None:
                return [_Waypoint(edges)]
            fraction = read_position_fraction(self._network, vehicle, position_key, edges[0])
            return [_Waypoint(edges, fraction)]
        for key in (f"{end}Taz", f"{end}Junction"):
            if key in vehicle:
                return [_Waypoint(self._districts.get_edges(vehicle, key))]
        return []

    def _resolve_edges(self, text: str, element: Element) -> Route:
        if text not in self._edges_by_text:
            edges = tuple(self._resolve_edge(name, element) for name in text.split())
            self._edges_by_text[text] = edges
        return self._edges_by_text[text]

    def _resolve_edge(self, name: str, element: Element) -> int:
        if self._edge_indices.get(name) == NONE:
            raise ClosedEdgeError(name)
        return resolve_edge(self._network, name, element)


def _count_laps(route: Element) -> int:
    """Return how many times a route is driven, given its `repeat`."""
    lap_count = 1 + max(route.get_integer("repeat", 0), 0)
    if lap_count > 1 and lap_count * len(route.get("edges").split()) > _MAX_REPEATED_EDGE_COUNT:
        raise route.make_error(f"repeats to over the limit of {_MAX_REPEATED_EDGE_COUNT:,} edges")
    return lap_count
