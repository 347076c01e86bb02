"""SUMO's vehicle classes and types. A set of classes is a bit mask."""

import math
from typing import NamedTuple


class VehicleType(NamedTuple):
    """The attributes of a SUMO `<vType>` that are modelled. Speeds are in m/s."""

    name: str
    vehicle_class: str = "passenger"
    length_m: float = 5.0
    width_m: float = 1.8
    max_speed: float = 55.6
    acceleration: float = 2.6  # m/s², at full throttle
    desired_max_speed: float = math.inf  # unlike `max_speed`, the speed factor multiplies it
    speed_factor: float = 1.0  # the mean of its drivers' factors
    speed_deviation: float | None = None  # their standard deviation, if a file gives it
    speed_factor_range: tuple[float, float] = (0.2, 2.0)  # truncates their normal distribution
    min_gap_m: float = 2.5  # to the leader, at a standstill
    # Only the lane model of `signals` uses these two.
    headway_s: float = 1.0  # SUMO's `tau`
    imperfection: float = 0.5  # SUMO's `sigma`
    scale: float = 1.0  # multiplies the demand of this type
    parameters: tuple[tuple[str, str], ...] = ()  # the key and value of each `<param>`

    @property
    def vehicle_class_mask(self) -> int:
        """The mask to test against `Lane.allowed_class_mask`; 0 if the class is not modelled."""
        if self.vehicle_class == "ignoring":
            return ALL_CLASSES_MASK
        return CLASS_MASKS.get(self.vehicle_class, 0)


# From SUMO's "Vehicle Type Parameter Defaults". The order fixes the masks, which checkpoints store.
CLASS_DEFAULTS = {
    defaults.vehicle_class: defaults
    for defaults in (
        # Length, width, maximum speed, acceleration and desired maximum speed.
        VehicleType("", "passenger"),
        VehicleType("", "bus", 12.0, 2.5, 27.8, 1.2),
        VehicleType("", "coach", 14.0, 2.6, 27.8, 2.0),
        VehicleType("", "delivery", 6.5, 2.16),
        VehicleType("", "emergency", 6.5, 2.16),
        VehicleType("", "truck", 7.1, 2.4, 36.1, 1.3),
        VehicleType("", "trailer", 16.5, 2.55, 36.1, 1.1),
        VehicleType("", "motorcycle", 2.2, 0.9, 55.6, 6.0),
        VehicleType("", "moped", 2.1, 0.8, 16.7, 1.1),
        *(VehicleType("", name) for name in ("private", "taxi", "hov", "evehicle", "authority")),
        *(VehicleType("", name) for name in ("army", "vip", "custom1", "custom2")),
        VehicleType("", "bicycle", 1.6, 0.65, 13.9, 1.2, 5.56),
        VehicleType("", "scooter", 1.2, 0.5, 6.94, 1.2, 5.56),
    )
}

CLASS_MASKS = {name: 1 << index for index, name in enumerate(CLASS_DEFAULTS)}
ALL_CLASSES_MASK = sum(CLASS_MASKS.values())
PASSENGER_MASK = CLASS_MASKS["passenger"]
BUS_MASK = CLASS_MASKS["bus"]
BICYCLE_MASK = CLASS_MASKS["bicycle"] | CLASS_MASKS["scooter"]

DEFAULT_VEHICLE_TYPE = VehicleType("DEFAULT_VEHTYPE")
BUILT_IN_TYPES = (
    DEFAULT_VEHICLE_TYPE,
    CLASS_DEFAULTS["taxi"]._replace(name="DEFAULT_TAXITYPE"),
    CLASS_DEFAULTS["bicycle"]._replace(name="DEFAULT_BIKETYPE"),
    VehicleType("DEFAULT_PEDTYPE", "pedestrian"),
    VehicleType("DEFAULT_RAILTYPE", "rail"),
    VehicleType("DEFAULT_CONTAINERTYPE", "container"),
)
