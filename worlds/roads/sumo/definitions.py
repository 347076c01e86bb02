"""Hold the vehicle types and routes that SUMO's files define, and sample their distributions."""

import math
import random
from collections.abc import Iterable
from functools import cache, reduce
from operator import or_

from jostle.worlds.roads.demand.vehicle_types import (
    BUILT_IN_TYPES,
    DEFAULT_VEHICLE_TYPE,
    VehicleType,
)
from jostle.worlds.roads.sumo.references import get_definition
from jostle.worlds.roads.sumo.vehicle_type_reader import read_vehicle_type
from jostle.worlds.roads.sumo.xml_reader import Element, parse_number

type _Weighted[Item] = tuple[list[Item], list[float]]


class Definitions:
    """The `vType`, `route`, `vTypeDistribution` and `routeDistribution` elements, by id.

    Args:
        elements: The top-level elements of all route and additional files.
        rng: The source of samples.

    Raises:
        InputError: If a definition is invalid.
    """

    def __init__(self, elements: Iterable[Element], rng: random.Random) -> None:
        self._random = rng
        self._types: dict[str, _Weighted[VehicleType]] = {
            vehicle_type.name: ([vehicle_type], [1.0]) for vehicle_type in BUILT_IN_TYPES
        }
        self._routes: dict[str, _Weighted[Element]] = {}
        distributions = []
        for element in elements:
            if element.tag.endswith("Distribution"):
                distributions.append(element)
            for member in element.children if element.tag.endswith("Distribution") else [element]:
                if member.tag == "vType" and ("id" in member or member is element):
                    self._register_type(member)
                elif member.tag == "route" and "id" in member and "refId" not in member:
                    self._routes[member.get("id")] = [member], [1.0]
        for element in distributions:
            if element.tag == "routeDistribution":
                self._routes[element.get_string("id")] = self._read_route_distribution(element)
            elif element.tag == "vTypeDistribution":
                self._types[element.get_string("id")] = self._read_type_distribution(element)
        self._get_summary = cache(self._summarize_types)

    def sample_type(self, vehicle: Element) -> VehicleType:
        """Return the type of a vehicle or trip, or of a flow's next vehicle."""
        return self._sample_item(self._types[self._get_type_id(vehicle)])

    def get_types(self) -> dict[str, VehicleType]:
        """Return the types by id, without the distributions of several."""
        return {name: types[0] for name, (types, _) in self._types.items() if len(types) == 1}

    def expand_type_names(self, names: list[str]) -> frozenset[str]:
        """Return `names`, and the names of the members of each that is a distribution."""
        members = (member for name in names for member in self._types.get(name, ([], []))[0])
        return frozenset([*names, *(member.name for member in members)])

    def get_mean_scale(self, vehicle: Element) -> float:
        """Return the expected `scale` of a vehicle's type."""
        return self._get_summary(self._get_type_id(vehicle))[0]

    def get_class_mask(self, vehicle: Element) -> int:
        """Return the mask of all modelled classes that a vehicle's type may have."""
        return self._get_summary(self._get_type_id(vehicle))[1]

    def sample_route(self, vehicle: Element) -> Element | None:
        """Return the `<route>` that a vehicle or flow names or contains, if it has one."""
        if "route" in vehicle:
            return self._sample_item(
                get_definition(self._routes, vehicle.get("route"), "route", vehicle)
            )
        for child in vehicle.children:
            if child.tag == "route":
                return child
            if child.tag == "routeDistribution":
                return self._sample_item(self._read_route_distribution(child))
        return None

    def _sample_item[Item](self, choices: _Weighted[Item]) -> Item:
        items, weights = choices
        return items[0] if len(items) == 1 else self._random.choices(items, weights)[0]

    def _get_types(self, name: str, element: Element) -> _Weighted[VehicleType]:
        return get_definition(self._types, name, "vType", element)

    def _get_type_id(self, vehicle: Element) -> str:
        type_id = vehicle.get("type", DEFAULT_VEHICLE_TYPE.name)
        self._get_types(type_id, vehicle)
        return type_id

    def _summarize_types(self, type_id: str) -> tuple[float, int]:
        """Return the mean scale and the class mask of a type or a distribution of types."""
        vehicle_types, weights = self._types[type_id]
        scales = [vehicle_type.scale for vehicle_type in vehicle_types]
        scale = scales[0] if len(set(scales)) == 1 else math.sumprod(scales, weights) / sum(weights)
        return scale, reduce(or_, (item.vehicle_class_mask for item in vehicle_types))

    def _register_type(self, element: Element) -> None:
        base = self._get_types(element.get("refId"), element)[0][0] if "refId" in element else None
        vehicle_type = read_vehicle_type(element, base)
        self._types[vehicle_type.name] = [vehicle_type], [element.get_number("probability", 1.0)]

    def _read_type_distribution(self, element: Element) -> _Weighted[VehicleType]:
        parts = [self._get_types(name, element) for name in element.get("vTypes").split()]
        vehicle_types = [vehicle_type for part in parts for vehicle_type in part[0]]
        weights = [weight for part in parts for weight in part[1]]
        for member in element.find_children("vType"):
            name = member.get("id") if "id" in member else member.get_string("refId")
            (vehicle_type, *_), (weight, *_) = self._get_types(name, member)
            vehicle_types.append(vehicle_type)
            weights.append(member.get_number("probability", weight))
        return vehicle_types, _resolve_weights(element, weights)

    def _read_route_distribution(self, element: Element) -> _Weighted[Element]:
        def get_route(name: str) -> Element:
            return get_definition(self._routes, name, "route", element)[0][0]

        routes = [get_route(name) for name in element.get("routes").split()]
        weights = [1.0] * len(routes)
        for route in element.find_children("route"):
            routes.append(get_route(route.get_string("refId")) if "refId" in route else route)
            weights.append(route.get_number("probability", 1.0))
        return routes, _resolve_weights(element, weights)


def _resolve_weights(element: Element, weights: list[float]) -> list[float]:
    """Return a distribution's weights, overridden by any `probabilities` attribute."""
    explicit_weights = [parse_number(value) for value in element.get("probabilities").split()]
    numbers = [-1.0 if weight is None else weight for weight in explicit_weights]
    weights = [*numbers, *weights[len(numbers) :]][: len(weights)]
    if not 0 < sum(weights) < math.inf or min(weights) < 0:
        raise element.make_error(
            "needs probabilities that are not negative, and at least one above 0"
        )
    return weights
