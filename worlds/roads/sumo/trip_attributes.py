"""Read how a vehicle of SUMO's files departs, drives and arrives, with SUMO's defaults."""

import random
from enum import IntEnum
from statistics import NormalDist
from typing import Any

from jostle.worlds.roads.demand.routing import Route, Router
from jostle.worlds.roads.demand.stops import Stop
from jostle.worlds.roads.demand.trips import LaneRule, PositionRule, SpeedRule
from jostle.worlds.roads.demand.vehicle_types import VehicleType
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.sumo.configuration import Configuration
from jostle.worlds.roads.sumo.flows import DemandScaler
from jostle.worlds.roads.sumo.references import read_position_fraction
from jostle.worlds.roads.sumo.xml_reader import Element

type TripFields = dict[str, Any]

_MIN_SPEED_FACTOR = 0.05


def _map_keywords[Rule: IntEnum](rules: type[Rule]) -> dict[str, Rule]:
    """Return the rules that SUMO's files select by a keyword, by that keyword."""
    return {rule.name.lower(): rule for rule in rules if rule.name != "GIVEN"}


_LANE_RULES = _map_keywords(LaneRule)
_POSITION_RULES = _map_keywords(PositionRule) | {"random_location": PositionRule.RANDOM}
_SPEED_RULES = _map_keywords(SpeedRule) | {"speedLimit": SpeedRule.SPEED_LIMIT}


class TripAttributeReader:
    """A parser of a routed vehicle's attributes. Each method returns some fields of its `Trip`.

    A method raises `InputError` if an attribute, or the option that is its default, is invalid.

    Args:
        router: The router of the network.
        configuration: The options that give defaults and assign rerouting devices.
        rng: The source of random positions, speed factors and devices.
    """

    def __init__(self, router: Router, configuration: Configuration, rng: random.Random) -> None:
        self._router = router
        self._network = router.network
        self._configuration = configuration
        self._random = rng
        self._speed_deviation = configuration.get_number("default.speeddev", -1)
        self._device_probability = configuration.get_number("device.rerouting.probability", -1)
        self._device_period_s = configuration.get_time("device.rerouting.period", 0, minimum=0)
        explicit_names = configuration.get("device.rerouting.explicit")
        self._equipped_names = set(explicit_names.replace(",", " ").split())
        is_deterministic = configuration.get_flag("device.rerouting.deterministic")
        self._device_scaler = DemandScaler() if is_deterministic else None

    def read_depart_lane(self, vehicle: Element, edge: int, mask: int) -> TripFields | None:
        """Read `departLane`. Return None if `edge` has no such lane for the class `mask`."""
        source, key = self._get_source(vehicle, "departLane")
        if rule := _LANE_RULES.get(source.get(key, "best_prob")):
            return {"lane_rule": rule}
        lane_index = source.get_integer(key, minimum=0)
        if lane_index not in self._list_lane_indices(edge, mask):
            return None
        return {"lane_rule": LaneRule.GIVEN, "lane_index": lane_index}

    def read_depart_position(
        self, vehicle: Element, edge: int, stops: tuple[Stop, ...]
    ) -> TripFields:
        """Read `departPos`. The value `stop` also selects the lane of the first stop."""
        value = vehicle.get("departPos", "base")
        if value in _POSITION_RULES:
            return {"position_rule": _POSITION_RULES[value]}
        if value not in ("stop", "splitFront"):
            fraction = read_position_fraction(self._network, vehicle, "departPos", edge)
            if float(value) < -self._network.edges[edge].nominal_length_m:
                fraction = 1.0  # as in SUMO, any position off the lane means its end
            return {"position_rule": PositionRule.GIVEN, "start_fraction": fraction}
        if not (stops and stops[0].edge == edge):
            return {}
        fields = {"position_rule": PositionRule.GIVEN, "start_fraction": stops[0].position_fraction}
        if "departLane" not in vehicle:
            fields |= {"lane_rule": LaneRule.GIVEN, "lane_index": stops[0].lane_index}
        return fields

    def read_depart_speed(self, vehicle: Element) -> TripFields:
        """Read `departSpeed`."""
        source, key = self._get_source(vehicle, "departSpeed")
        if rule := _SPEED_RULES.get(source.get(key, "avg")):
            return {"speed_rule": rule}
        return {"speed_rule": SpeedRule.GIVEN, "depart_speed": source.get_number(key)}

    def read_arrival(
        self, vehicle: Element, edges: Route, mask: int, start_fraction: float
    ) -> TripFields:
        """Read `arrivalPos`, `arrivalLane` and `arrivalSpeed`.

        Args:
            start_fraction: The departure position, which a route of one edge must end after.
        """
        fields: TripFields = {}
        min_fraction = start_fraction if len(edges) == 1 else 0.0
        match vehicle.get("arrivalPos", "max"):
            case "max":
                fraction = 1.0
            case "center":
                fraction = 0.5
            case "random":
                fraction = self._random.uniform(min_fraction, 1)
            case _:
                fraction = read_position_fraction(self._network, vehicle, "arrivalPos", edges[-1])
        fields["end_fraction"] = max(fraction, min_fraction)
        if (lane := vehicle.get("arrivalLane", "current")) != "current":
            lane_indices = self._list_lane_indices(edges[-1], mask)
            if lane == "random":
                lane_index = self._random.choice(lane_indices)
            else:
                lane_index = (
                    lane_indices[0] if lane == "first" else vehicle.get_integer("arrivalLane")
                )
            fields["arrival_lane_index"] = lane_index if lane_index in lane_indices else NONE
        if vehicle.get("arrivalSpeed", "current") != "current":
            fields["arrival_speed"] = vehicle.get_number("arrivalSpeed")
        return fields

    def read_speed_factor(self, vehicle: Element, vehicle_type: VehicleType) -> TripFields:
        """Read `speedFactor`, or else sample it if the files give the type's deviation."""
        if "speedFactor" in vehicle:
            return {"speed_factor": vehicle.get_number("speedFactor", None, _MIN_SPEED_FACTOR, 5)}
        deviation = vehicle_type.speed_deviation
        deviation = self._speed_deviation if deviation is None else deviation
        if deviation < 0:
            return {}
        factor = vehicle_type.speed_factor
        if deviation > 0:
            low, high = vehicle_type.speed_factor_range
            distribution = NormalDist(factor, deviation)
            quantile = self._random.uniform(distribution.cdf(low), distribution.cdf(high))
            factor = distribution.inv_cdf(min(max(quantile, 1e-12), 1 - 1e-12))
            factor = min(max(factor, low, _MIN_SPEED_FACTOR), high)
        return {"speed_factor": factor}

    def read_rerouting_device(
        self, vehicle: Element, name: str, vehicle_type: VehicleType, has_route: bool
    ) -> TripFields:
        """Decide whether the vehicle `name` has SUMO's rerouting device, and read its period.

        A vehicle whose file gives it no route always has one.
        """
        probability = self._device_probability
        period_s = self._device_period_s
        is_equipped = None
        if vehicle.children or vehicle_type.parameters:
            values = dict(vehicle_type.parameters) | vehicle.get_parameters()
            parameters = Element(vehicle.tag, values | {"id": name}, vehicle.file, vehicle.line)
            probability = parameters.get_number("device.rerouting.probability", probability, -1)
            period_s = parameters.get_time("device.rerouting.period", period_s)
            if "has.rerouting.device" in parameters:
                is_equipped = parameters.get_flag("has.rerouting.device")
        if not has_route or name in self._equipped_names or vehicle.get_flag("reroute"):
            is_equipped = True
        elif is_equipped is None and probability > 0:
            scaler = self._device_scaler
            is_equipped = (
                scaler.count_copies(min(probability, 1)) > 0
                if scaler
                else self._random.random() < probability
            )
        return (
            {"reroutes_at_departure": True, "rerouting_period_s": period_s} if is_equipped else {}
        )

    def _get_source(self, vehicle: Element, key: str) -> tuple[Element, str]:
        """Return the element and attribute that set `key`: the vehicle's, or a default option's."""
        option = f"default.{key.lower()}"
        if key in vehicle or option not in self._configuration:
            return vehicle, key
        return self._configuration.get_element(option), "value"

    def _list_lane_indices(self, edge: int, mask: int) -> list[int]:
        """Return the file's indices of the lanes of `edge` that are open to the class `mask`."""
        lanes = self._router.get_allowed_lanes(edge, mask)
        return [self._network.lanes[lane].index for lane in lanes]
