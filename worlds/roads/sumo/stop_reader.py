"""Read SUMO's `<stop>` elements, and the stopping places that they name."""

from collections import Counter
from collections.abc import Iterable

from jostle.worlds.roads.demand.stops import UNLIMITED_SPEED_M_S, Stop
from jostle.worlds.roads.network.model import Network
from jostle.worlds.roads.sumo.references import (
    get_definition,
    read_position_fraction,
    resolve_edge,
    resolve_lane,
)
from jostle.worlds.roads.sumo.xml_reader import Element

STOP_LOCATION_TAGS = ("busStop", "trainStop", "containerStop", "parkingArea", "chargingStation")
_SYNONYMS = {"trainStop": "busStop"}  # each other kind of stopping place has ids of its own


class StopReader:
    """A parser of scheduled stops.

    Args:
        network: The network whose first file defines the edge ids.
        elements: The top-level elements of all route and additional files.

    Attributes:
        not_modelled: The number of ignored features, by kind.
    """

    def __init__(self, network: Network, elements: Iterable[Element]) -> None:
        self.not_modelled: Counter[str] = Counter()
        self._network = network
        self._locations: dict[str, dict[str, Element]] = {tag: {} for tag in STOP_LOCATION_TAGS}
        for element in elements:
            if element.tag in STOP_LOCATION_TAGS:
                kind = _SYNONYMS.get(element.tag, element.tag)
                self._locations[kind][element.get_string("id")] = element
        self._parking_indices = {
            name: index for index, name in enumerate(self._locations["parkingArea"])
        }

    def read_stops(self, elements: Iterable[Element], time_offset_s: float) -> tuple[Stop, ...]:
        """Parse `<stop>` elements, and add `time_offset_s` to the times that they give."""
        return tuple(self._read_stop(element, time_offset_s) for element in elements)

    def _read_stop(self, element: Element, time_offset_s: float) -> Stop:
        location = element
        for tag in STOP_LOCATION_TAGS:
            if tag in element:
                locations = self._locations[_SYNONYMS.get(tag, tag)]
                location = get_definition(locations, element.get(tag), tag, element)
        until_s = element.get_time("until", -1.0, minimum=-1.0)
        stop = self._read_location(location, is_stopping_place=location is not element)._replace(
            duration_s=max(element.get_time("duration", 0.0, minimum=-1.0), 0.0),
            until_s=until_s + time_offset_s if until_s >= 0 else 0.0,
            speed=element.get_number("speed", 0.0),
        )
        if element.get_flag("onDemand"):  # there are no passengers to request it
            return stop._replace(speed=UNLIMITED_SPEED_M_S)
        if location.tag == "parkingArea":
            capacity = location.get_integer("roadsideCapacity", 0 if location.children else 1)
            return stop._replace(
                is_parking=not location.get_flag("onRoad"),
                parking_area=self._parking_indices[location.get("id")],
                capacity=capacity + len(location.find_children("space")),
            )
        is_opportunistic = element.get("parking") == "opportunistic"  # it parks only if others wait
        return stop._replace(is_parking=is_opportunistic or element.get_flag("parking"))

    def _read_location(self, location: Element, is_stopping_place: bool) -> Stop:
        """Return a stop with only the position and extent that `location` gives."""
        network = self._network
        if "lane" in location:
            edge, lane_index = resolve_lane(network, location.get("lane"), location)
        else:
            edge = resolve_edge(network, location.get_string("edge"), location)
            lane_index = network.lanes[network.edges[edge].lanes.start].index
        end = (
            read_position_fraction(network, location, "endPos", edge)
            if "endPos" in location
            else 1.0
        )
        start = 0.0 if is_stopping_place else end
        if "startPos" in location:
            start = read_position_fraction(network, location, "startPos", edge)
        extent_m = max(end - start, 0.0) * network.edges[edge].nominal_length_m
        return Stop(edge, lane_index, end, extent_m=extent_m)
