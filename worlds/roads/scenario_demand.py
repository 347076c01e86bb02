"""Load the trips of a whole network, from its files or at random, and find its run's period."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.random_trips import generate_random_trips
from jostle.worlds.roads.demand.routing import Router
from jostle.worlds.roads.demand.stops import locate_stops
from jostle.worlds.roads.demand.trips import MAX_TRIPS, Trip
from jostle.worlds.roads.network.changes import NetworkChanges
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.options import RoadOptions
from jostle.worlds.roads.scenario_inputs import NetworkInputs
from jostle.worlds.roads.sumo.demand_reader import DemandReader, DemandSettings
from jostle.worlds.roads.sumo.stop_reader import STOP_LOCATION_TAGS

MAX_RUN_S = 7 * 86_400.0
_RANDOM_DEMAND_S = 600.0  # the duration of random demand, if `end` is not set
_MAX_DRAIN_S = 3600.0  # how long a run with no `end` may continue after its last departure or stop
_QUEUE_HEADWAY_S = 4.0  # added to that for each trip of the busiest origin, for its backlog

# The default rate of random demand, in vehicles per hour.
_DEMAND_PER_LANE_KM = 40.0
_DEMAND_RANGE = (600.0, 6000.0)

# The prefixes of the elements that a flow may refer to.
_DEFINITION_TAGS = ("vType", "route", *STOP_LOCATION_TAGS)


class Demand(NamedTuple):
    """The trips of a run. `RoadScenario` describes the fields."""

    trips: list[Trip]
    calibrator_trips: list[int]
    begin_s: float
    end_s: float
    random_vehicles_per_hour: float | None
    changed_trips: Counter[str]
    not_modelled: Counter[str]


def load_demand(
    router: Router, inputs: NetworkInputs, changes: NetworkChanges, options: RoadOptions, seed: int
) -> Demand:
    """Return the routed trips of `inputs`, or random ones if they define no vehicle.

    Raises:
        InputError: If a file is invalid, or the demand does not fit the options or the limits.
    """
    name = inputs.document.name
    begin_s = options.begin or 0.0
    end_s = math.inf if options.end is None else options.end
    scale = 1.0 if options.scale is None else options.scale
    settings = DemandSettings(begin_s, end_s, scale, bool(options.ignore_route_errors))
    reader = DemandReader(router, *inputs, settings, seed)
    trips = reader.read_trips()
    added_trips = _read_calibrator_trips(router, inputs, changes, settings, seed)
    trips = sorted(trips + added_trips, key=lambda trip: trip.depart_s)
    if math.isfinite(reader.first_departure_s) and not (trips or reader.change_counts):
        span = f"from {begin_s:g} s" + f" to {end_s:g} s" * math.isfinite(end_s)
        raise InputError(
            f"no road vehicle departs on {name} {span}; the files' first is at "
            f"{reader.first_departure_s:g} s. See world.begin, world.end and world.scale"
        )
    if reader.has_vehicles and options.vehicles_per_hour:
        raise InputError(
            "world.vehicles_per_hour makes random demand, but the files give their own: "
            "set world.scale to change that, or world.routes=[] to leave it out"
        )
    if trips and options.begin is None:
        begin_s = math.floor(trips[0].depart_s)
    hourly_count = None
    if not (reader.has_vehicles or trips):
        hourly_count = scale * (options.vehicles_per_hour or _compute_default_rate(router.network))
        until_s = begin_s + _RANDOM_DEMAND_S if math.isinf(end_s) else end_s
        if hourly_count * (until_s - begin_s) / 3600 > MAX_TRIPS:
            raise InputError(
                f"random demand of {hourly_count:,g} vehicles per hour is past the limit of "
                f"{MAX_TRIPS:,} trips; lower world.vehicles_per_hour or world.end"
            )
        trips = generate_random_trips(router.network, router, seed, hourly_count, begin_s, until_s)
    if trips and trips[-1].depart_s - begin_s > MAX_RUN_S:
        raise InputError(f"departures on {name} go on for over a week; see world.end")
    added_ids = set(map(id, added_trips))
    missed_count = sum(
        len(trip.stops) - len(locate_stops(trip.edges, trip.stops)) for trip in trips if trip.stops
    )
    return Demand(
        trips=trips,
        calibrator_trips=[index for index, trip in enumerate(trips) if id(trip) in added_ids],
        begin_s=begin_s,
        end_s=_estimate_end_s(trips, begin_s) if math.isinf(end_s) else end_s,
        random_vehicles_per_hour=hourly_count,
        changed_trips=reader.change_counts,
        not_modelled=reader.not_modelled + Counter({"stop off its route": missed_count}),
    )


def _read_calibrator_trips(
    router: Router,
    inputs: NetworkInputs,
    changes: NetworkChanges,
    settings: DemandSettings,
    seed: int,
) -> list[Trip]:
    """Return a trip for each vehicle that a calibrator may have to add."""
    flows = [entry.flow for entry in changes.calibrations if entry.vehicles_per_hour]
    if not flows:
        return []
    elements = [element for element in inputs.elements if element.tag.startswith(_DEFINITION_TAGS)]
    inputs = inputs._replace(elements=elements + flows)
    return DemandReader(router, *inputs, settings._replace(scale=1.0), seed).read_trips()


def _compute_default_rate(network: Network) -> float:
    """Return the default rate of random demand, in vehicles per hour."""
    lane_km = sum(lane.length_m for lane in network.lanes if lane.edge != NONE) / 1000
    return round(float(np.clip(_DEMAND_PER_LANE_KM * lane_km, *_DEMAND_RANGE)), -1)


def _estimate_end_s(trips: list[Trip], begin_s: float) -> float:
    """Return a time by which all `trips` should have arrived, for a run with no `end`."""
    last_s = begin_s
    for trip in trips:
        time_s = trip.depart_s
        for stop in trip.stops:
            time_s = max(time_s + stop.duration_s, stop.until_s)
        last_s = max(last_s, time_s)
    backlog_s = _QUEUE_HEADWAY_S * max(Counter(trip.edges[0] for trip in trips).values(), default=0)
    return min(last_s + backlog_s, begin_s + MAX_RUN_S) + _MAX_DRAIN_S
