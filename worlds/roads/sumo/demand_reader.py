"""Read the vehicles, trips and flows in SUMO's route and additional files, and route them."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jostle.worlds.roads.demand.itineraries import Itinerary, PlannedRoute, build_routes
from jostle.worlds.roads.demand.routing import Route, Router
from jostle.worlds.roads.demand.stops import Stop
from jostle.worlds.roads.demand.trips import MAX_TRIPS, Trip
from jostle.worlds.roads.demand.vehicle_types import VehicleType
from jostle.worlds.roads.sumo.configuration import Configuration
from jostle.worlds.roads.sumo.definitions import Definitions
from jostle.worlds.roads.sumo.districts import Districts
from jostle.worlds.roads.sumo.flows import DemandScaler, Flow, make_limit_error
from jostle.worlds.roads.sumo.itinerary_reader import ClosedEdgeError, ItineraryReader
from jostle.worlds.roads.sumo.stop_reader import StopReader
from jostle.worlds.roads.sumo.trip_attributes import TripAttributeReader
from jostle.worlds.roads.sumo.xml_reader import Document, Element

LENGTH_RANGE_M = (0.5, 25.5)
WIDTH_RANGE_M = (0.3, 5.0)
_VEHICLE_TAGS = ("vehicle", "trip", "flow")
_DEMAND_TAGS = (*_VEHICLE_TAGS, "person", "personFlow", "container", "containerFlow")


class DemandSettings(NamedTuple):
    """The world's options that select the trips of the files."""

    begin_s: float
    end_s: float  # may be infinite
    scale: float
    ignores_route_errors: bool


class _Vehicle(NamedTuple):
    """A vehicle that has yet to be routed."""

    element: Element
    name: str
    depart_s: float
    vehicle_type: VehicleType
    stops: tuple[Stop, ...]
    via_edges: Route
    itinerary: Itinerary


def iter_demand_elements(elements: Iterable[Element]) -> Iterator[Element]:
    """Yield each vehicle, person, container and flow, including those in an `<interval>`."""
    for element in elements:
        if element.tag in _DEMAND_TAGS:
            yield element
        elif element.tag == "interval":
            span = {key: element.get(key) for key in ("begin", "end") if key in element}
            for child in iter_demand_elements(element.children):
                if child.tag.lower().endswith("flow"):
                    child.attributes = span | child.attributes
                yield child


class DemandReader:
    """A parser that expands vehicles, trips and flows into routed `Trip` records.

    Args:
        router: The router of the network whose first file defines the edge ids.
        document: That network file.
        configuration: The options of its `.sumocfg`.
        elements: The top-level elements of all its route and additional files.
        settings: The simulated period, outside which departures are dropped, and the scale.
        seed: The seed for distributions, random flows and random positions.

    Attributes:
        not_modelled: The number of departures and stop features that are ignored, by kind.
        change_counts: The number of trips whose route was changed, by the kind of change.
        has_vehicles: Whether the files define any vehicle, trip or flow.
        first_departure_s: The earliest departure of a road vehicle, even outside the period.

    Raises:
        InputError: If a type, route or option is invalid.
    """

    def __init__(
        self,
        router: Router,
        document: Document,
        configuration: Configuration,
        elements: list[Element],
        settings: DemandSettings,
        seed: int,
    ) -> None:
        self.not_modelled: Counter[str] = Counter()
        self.change_counts: Counter[str] = Counter()
        self.has_vehicles = False
        self.first_departure_s = math.inf
        network = router.network
        self._router = router
        self._elements = elements
        self._settings = settings
        self._random = random.Random(seed)
        self._max_offset_s = configuration.get_time("random-depart-offset", 0.0)
        self._scale_suffix = configuration.get("scale-suffix", ".")
        self._scaler = DemandScaler()
        self._departure_count = 0
        self._definitions = Definitions(elements, self._random)
        self._stop_reader = StopReader(network, elements)
        self._itinerary_reader = ItineraryReader(
            network, Districts(network, document, elements), self._stop_reader, self._random
        )
        self._attribute_reader = TripAttributeReader(router, configuration, self._random)

    def read_trips(self) -> list[Trip]:
        """Return the trips of the period in order of departure.

        Raises:
            InputError: If an element is invalid, a trip has no route and such errors are not
                ignored, or there are more than `MAX_TRIPS` trips.
        """
        vehicles: dict[str, _Vehicle] = {}
        for element in iter_demand_elements(self._elements):
            for vehicle in self._iter_vehicles(element):
                if vehicles.setdefault(vehicle.name, vehicle) is not vehicle:
                    raise element.make_error("has the id of another vehicle")
        itineraries = (vehicle.itinerary for vehicle in vehicles.values())
        routes = build_routes(self._router, itineraries, self._settings.ignores_route_errors)
        trips = [
            self._build_trip(vehicle, routes[vehicle.itinerary]) for vehicle in vehicles.values()
        ]
        self.not_modelled += self._stop_reader.not_modelled
        return sorted(filter(None, trips), key=lambda trip: trip.depart_s)

    def _iter_vehicles(self, element: Element) -> Iterator[_Vehicle]:
        """Yield an element's road vehicles, and count its departures that are not modelled."""
        is_vehicle = element.tag in _VEHICLE_TAGS
        self.has_vehicles |= is_vehicle
        if element.get("depart", element.get("begin")).lower().endswith(("triggered", "split")):
            kind = "triggered departure" if is_vehicle else element.tag.removesuffix("Flow")
            self.not_modelled[kind] += max(element.get_integer("number", 1), 1)
            return
        for name, depart_s, flow_offset_s in self._iter_departures(element):
            self._departure_count += 1
            if self._departure_count > MAX_TRIPS:
                raise make_limit_error(element)
            if not is_vehicle:
                self.not_modelled[element.tag.removesuffix("Flow")] += 1
                continue
            vehicle_type = self._definitions.sample_type(element)
            if not vehicle_type.vehicle_class_mask:
                self.not_modelled[vehicle_type.vehicle_class] += 1
                continue
            if problem := find_size_problem(vehicle_type):
                raise element.make_error(f"has {problem}")
            route = self._definitions.sample_route(element)
            reader = self._itinerary_reader
            stops = reader.read_stops(element, route, depart_s, flow_offset_s)
            try:
                via_edges = reader.read_via_edges(element)
                itinerary = reader.read_itinerary(element, vehicle_type, route, stops)
            except ClosedEdgeError as error:
                self._discard_trip(element, vehicle_type, f"no lane on edge {error.args[0]!r}")
                continue
            if self._max_offset_s > 0:
                depart_s += self._random.uniform(0, self._max_offset_s)
            if depart_s < self._settings.end_s:
                yield _Vehicle(element, name, depart_s, vehicle_type, stops, via_edges, itinerary)

    def _iter_departures(self, element: Element) -> Iterator[tuple[str, float, float]]:
        """Yield each scaled departure's id, its time, and the shift of its flow's timetable."""
        name = element.get_string("id")
        begin_s, end_s, scale, _ = self._settings
        is_road_vehicle = False
        if element.tag in _VEHICLE_TAGS:
            scale *= self._definitions.get_mean_scale(element)
            is_road_vehicle = self._definitions.get_class_mask(element) != 0
        if element.tag.lower().endswith("flow"):
            flow = Flow(element, begin_s, end_s)
            first_s = flow.begin_s
            for index, times_s in enumerate(flow.iter_departures(scale, self._random)):
                yield f"{name}.{index}", *times_s
        else:
            is_at_begin = element.get("depart") in ("begin", "now")
            first_s = begin_s if is_at_begin else element.get_time("depart")
            for index in range(
                self._scaler.count_copies(scale) if begin_s <= first_s < end_s else 0
            ):
                yield f"{name}{self._scale_suffix}{index}" if index else name, first_s, 0.0
        if is_road_vehicle:
            self.first_departure_s = min(self.first_departure_s, first_s)

    def _build_trip(self, vehicle: _Vehicle, planned: PlannedRoute) -> Trip | None:
        """Return a routed vehicle's trip, or None if it is discarded."""
        element, name, depart_s, vehicle_type, stops, via_edges, itinerary = vehicle
        edges = planned.edges
        if not edges:
            self._discard_trip(element, vehicle_type, planned.problem)
            return None
        keeps_start = keeps_end = True
        if planned.change == "shortened":
            keeps_start = edges[0] in (itinerary.edges[:1] or itinerary.waypoints[0])
            keeps_end = edges[-1] in (itinerary.edges[-1:] or itinerary.waypoints[-1])
        elif not itinerary.edges:
            edges = self._itinerary_reader.trim_route(element, edges)

        reader = self._attribute_reader
        mask = itinerary.vehicle_class_mask
        fields = reader.read_depart_speed(element)
        if keeps_start:
            if (lane_fields := reader.read_depart_lane(element, edges[0], mask)) is None:
                edge_id = self._router.network.edges[edges[0]].name
                self._discard_trip(element, vehicle_type, f"no such departLane on edge {edge_id!r}")
                return None
            fields |= lane_fields | reader.read_depart_position(element, edges[0], stops)
        if keeps_end:
            fields |= reader.read_arrival(element, edges, mask, fields.get("start_fraction", 0.0))
        fields |= reader.read_speed_factor(element, vehicle_type)
        fields |= reader.read_rerouting_device(element, name, vehicle_type, bool(itinerary.edges))
        if planned.change:
            self.change_counts[planned.change] += 1
        return Trip(
            *(name, depart_s, vehicle_type, edges),
            stops=stops,
            via_edges=via_edges,
            element=element,
            **fields,
        )

    def _discard_trip(self, element: Element, vehicle_type: VehicleType, problem: str) -> None:
        """Count a trip that cannot be driven, or raise its error unless such errors are ignored."""
        if not self._settings.ignores_route_errors:
            raise element.make_error(
                f"has {problem} for a {vehicle_type.vehicle_class}; "
                "world.ignore_route_errors=true leaves such trips out"
            )
        self.change_counts["discarded"] += 1


def find_size_problem(vehicle_type: VehicleType) -> str | None:
    """Return a phrase that says why a type is too large or too small to drive, if it is."""
    for key, size_m, (low, high) in (
        ("length", vehicle_type.length_m, LENGTH_RANGE_M),
        ("width", vehicle_type.width_m, WIDTH_RANGE_M),
    ):
        if not low <= size_m <= high:
            return (
                f"the vType {vehicle_type.name!r}, whose {key} of {size_m:g} m is not from "
                f"{low:g} to {high:g} m"
            )
    return None
