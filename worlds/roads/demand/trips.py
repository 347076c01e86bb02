"""The data model of traffic demand: trips, and the rules by which they depart."""

from enum import IntEnum
from typing import NamedTuple

from jostle.worlds.roads.demand.stops import Stop
from jostle.worlds.roads.demand.vehicle_types import VehicleType
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.sumo.xml_reader import Element

MAX_TRIPS = 1_000_000


class LaneRule(IntEnum):
    """How a trip chooses its first lane: SUMO's `departLane`.

    The *freest* of several lanes is the one whose last car is furthest ahead.
    """

    GIVEN = 0  # the lane `Trip.lane_index`
    FIRST = 1  # the lane nearest to the kerb
    RANDOM = 2
    FREE = 3  # the freest lane
    ALLOWED = 4  # the freest of those that lead to the route's next edge
    BEST = 5  # the freest of those from which the route goes furthest with no lane change
    BEST_PROB = 6  # likewise, but never a lane further out than a faster driver's


class PositionRule(IntEnum):
    """Where in its first lane a trip starts: SUMO's `departPos`."""

    BASE = 0  # at `Trip.start_fraction`, but with the whole vehicle in the lane
    GIVEN = 1  # with the front bumper at `Trip.start_fraction`
    RANDOM = 2
    FREE = 3  # the first position with a safe gap
    RANDOM_FREE = 4  # like FREE, after some random positions have failed
    LAST = 5  # behind the lane's last car


class SpeedRule(IntEnum):
    """How fast a trip starts: SUMO's `departSpeed`.

    With the first three, the trip waits for a gap that is safe at that speed. With the others, it
    may start at the speed of the car ahead.
    """

    GIVEN = 0  # `Trip.depart_speed`
    DESIRED = 1  # the driver's desired speed in the lane
    SPEED_LIMIT = 2
    MAX = 3  # up to the desired speed
    AVG = 4  # up to the mean speed of the lane's cars
    LAST = 5  # up to the speed of the lane's last car
    RANDOM = 6


class Trip(NamedTuple):
    """One vehicle's journey. `element` is its source in a file, for error messages."""

    name: str
    depart_s: float
    vehicle_type: VehicleType
    edges: tuple[int, ...]
    lane_rule: LaneRule = LaneRule.BEST
    lane_index: int = NONE  # the file's index of the departure lane, for `LaneRule.GIVEN`
    position_rule: PositionRule = PositionRule.BASE
    start_fraction: float = 0.0  # of the first edge's length, at the front bumper
    end_fraction: float = 1.0
    speed_rule: SpeedRule = SpeedRule.MAX
    depart_speed: float = 0.0  # m/s, for `SpeedRule.GIVEN`
    arrival_lane_index: int = NONE  # the file's index of the lane to arrive in; NONE for any
    arrival_speed: float | None = None  # m/s
    stops: tuple[Stop, ...] = ()
    via_edges: tuple[int, ...] = ()  # the edges that any new route must keep
    speed_factor: float | None = None  # its driver's, if the files determine it
    reroutes_at_departure: bool = False  # it has SUMO's rerouting device
    rerouting_period_s: float = 0.0  # how often it reroutes by congestion; 0 for never
    element: Element | None = None
