"""Read SUMO's `<vType>` elements, and the `allow` and `disallow` attributes of lanes."""

import math
import re
from functools import lru_cache

from jostle.worlds.roads.demand.vehicle_types import (
    ALL_CLASSES_MASK,
    CLASS_DEFAULTS,
    CLASS_MASKS,
    DEFAULT_VEHICLE_TYPE,
    VehicleType,
)
from jostle.worlds.roads.sumo.xml_reader import Element, parse_number

_UNMODELLED_CLASSES = re.compile(
    "pedestrian|wheelchair|tram|rail.*|subway|cable_car|ship|aircraft|drone|container"
)
_DEPRECATED_CLASSES = {
    "public_emergency": "emergency",
    "public_authority": "authority",
    "public_army": "army",
    "public_transport": "bus",
    "transport": "truck",
    "lightrail": "tram",
    "cityrail": "rail_urban",
    "rail_slow": "rail",
}
_DISTRIBUTION_PATTERN = re.compile(r"\s*normc?\((.*)\)\s*")


def read_vehicle_type(element: Element, base: VehicleType | None = None) -> VehicleType:
    """Parse a `<vType>`.

    Args:
        base: The type that its `refId` names. Missing attributes take their values from this, or
            else from the defaults of the vehicle class.

    Raises:
        InputError: If the class is unknown, or a value is out of range.
    """
    vehicle_class = element.get("vClass", (base or DEFAULT_VEHICLE_TYPE).vehicle_class)
    vehicle_class = vehicle_class.strip().lower()
    vehicle_class = _DEPRECATED_CLASSES.get(vehicle_class, vehicle_class)
    is_known = vehicle_class in (*CLASS_DEFAULTS, "ignoring")
    if not (is_known or _UNMODELLED_CLASSES.fullmatch(vehicle_class)):
        raise element.make_error(f"has the unknown vClass {vehicle_class!r}")
    base = base or CLASS_DEFAULTS.get(vehicle_class, DEFAULT_VEHICLE_TYPE)
    acceleration = element.get_number("accel", base.acceleration, 1e-3)
    for child in element.children:
        if child.tag.startswith("carFollowing-"):
            acceleration = child.get_number("accel", acceleration, 1e-3)
    desired_max_speed = base.desired_max_speed
    if vehicle_class == "bicycle":  # for this class, SUMO takes `maxSpeed` to set both speeds
        desired_max_speed = element.get_number("maxSpeed", desired_max_speed, 0.1)
    vehicle_type = base._replace(
        name=element.get_string("id"),
        vehicle_class=vehicle_class,
        min_gap_m=element.get_number("minGap", base.min_gap_m),
        headway_s=element.get_number("tau", base.headway_s),
        imperfection=element.get_number("sigma", base.imperfection),
        length_m=element.get_number("length", base.length_m, 1e-3),
        width_m=element.get_number("width", base.width_m, 1e-3),
        max_speed=element.get_number("maxSpeed", base.max_speed, 1e-3),
        acceleration=acceleration,
        desired_max_speed=element.get_number("desiredMaxSpeed", desired_max_speed, 1e-3),
        scale=element.get_number("scale", base.scale, maximum=1000),
        parameters=base.parameters + tuple(element.get_parameters().items()),
    )
    return _read_speed_factor(element, vehicle_type)


def _read_speed_factor(element: Element, vehicle_type: VehicleType) -> VehicleType:
    """Return `vehicle_type` with the distribution that `speedFactor` and `speedDev` define."""
    if match := _DISTRIBUTION_PATTERN.fullmatch(element.get("speedFactor")):
        values = [parse_number(part) for part in match[1].split(",")]
        numbers = [value for value in values if value is not None]
        bounds = (*numbers[2:], *(0.0, math.inf)[max(len(numbers) - 2, 0) :])
        is_valid = len(numbers) == len(values) in (2, 3, 4) and numbers[1] >= 0
        if not (is_valid and 0.05 <= numbers[0] <= 5 and bounds[0] <= bounds[1]):
            raise element.make_error(
                "needs a speedFactor such as normc(MEAN,DEVIATION,MINIMUM,MAXIMUM), "
                "with a mean from 0.05 to 5"
            )
        vehicle_type = vehicle_type._replace(
            speed_factor=numbers[0],
            speed_deviation=numbers[1],
            speed_factor_range=(bounds[0], bounds[1]),
        )
    else:
        mean = element.get_number("speedFactor", vehicle_type.speed_factor, 0.05, 5)
        vehicle_type = vehicle_type._replace(speed_factor=mean)
    if "speedDev" in element:
        vehicle_type = vehicle_type._replace(speed_deviation=element.get_number("speedDev"))
    return vehicle_type


def read_allowed_classes(element: Element) -> int:
    """Return the mask of the vehicle classes that may use a `<lane>` or a `<connection>`."""
    if allowed := element.get("allow"):
        return parse_class_mask(allowed)
    return ALL_CLASSES_MASK & ~parse_class_mask(element.get("disallow"))


@lru_cache(maxsize=1024)
def parse_class_mask(names: str) -> int:
    """Return the mask of a space-separated list of vehicle classes, or of `all`."""
    class_names = {_DEPRECATED_CLASSES.get(name, name) for name in names.lower().split()}
    if "all" in class_names:
        return ALL_CLASSES_MASK
    return sum(CLASS_MASKS.get(name, 0) for name in class_names)
