"""Load a `roads` scenario: the network, the demand and the static tables built from them."""

import math
import random
from collections import Counter
from functools import cached_property, lru_cache

import numpy as np

from jostle.worlds.arrays import Ints
from jostle.worlds.roads.demand.departure_schedule import (
    build_departures,
    group_by_origin,
)
from jostle.worlds.roads.demand.departure_tables import PATCH, DepartureSchedule
from jostle.worlds.roads.demand.patches import sample_patches
from jostle.worlds.roads.demand.route_table import RouteTable
from jostle.worlds.roads.demand.routing import Router, RoutingPenalties
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.network.changes import NetworkChanges
from jostle.worlds.roads.network.model import Network
from jostle.worlds.roads.options import DEFAULT_SPEED_FACTORS, RoadOptions
from jostle.worlds.roads.scenario_demand import load_demand
from jostle.worlds.roads.scenario_inputs import group_documents
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import NetworkTables, build_network_tables
from jostle.worlds.roads.sumo.change_reader import read_changes
from jostle.worlds.roads.sumo.configuration import Configuration
from jostle.worlds.roads.sumo.definitions import Definitions
from jostle.worlds.roads.sumo.network_reader import read_network
from jostle.worlds.roads.sumo.network_writer import generate_town
from jostle.worlds.streams import substream

MAX_SEATS = 50_000
PATCH_SEATS = 80
_DEFAULT_TOWN_COUNT = 48
_JAM_SPACING_M = 6.0  # lane length per car in a jam, which bounds the seats that a network needs
_MAX_INSERTION_BURST = 256  # cars in one step, beyond one from each queue
_MAX_TRAINING_PHASE_S = 18.0  # so that signals change within a short episode

# The default demand on a patch, in vehicles per hour.
_TRAINING_PATCH_DEMAND = (500.0, 2400.0)
_EVALUATION_PATCH_DEMAND = (800.0, 800.0)

_CHANGE_REASONS = {
    "detoured": "to avoid a U-turn that no car can make",
    "shortened": "to avoid a U-turn that no car can make",
    "repaired": "because their routes have gaps",
    "discarded": "because they have no route or departure lane",
}


class RoadScenario:
    """A whole network with its trips, or patches of several networks.

    It does not change once loaded, so worlds in one process share it. Tables are built on first
    use.

    Args:
        is_town: Whether the first network is generated, instead of read from a file.
        options: The world's options, with their files packed.
        seed: The seed for generated towns, random demand and patches.
        training: Whether it is for training, which always uses patches.

    Attributes:
        trips: The routed trips in order of departure. Empty if `uses_patches`.
        calibrator_trips: The indices of those that depart only if a calibrator needs them.
        begin_s: The time at which the run starts, and `end_s` the latest at which it ends.
        not_modelled: The number of ignored elements, attributes, options and departures, by name.
        changed_trips: The numbers of trips that were detoured, shortened, repaired or discarded.
        random_vehicles_per_hour: The rate of random demand, or None if the files give the demand.
        seats: The default number of seats in a replica, and `max_seats` the most that can be used.
        elements: The top-level elements of the first network's additional and route files.

    Raises:
        InputError: If a file is invalid, or the demand does not fit the options or the limits.
    """

    def __init__(self, is_town: bool, options: RoadOptions, seed: int, training: bool) -> None:
        self.uses_patches = training or options.patches
        self.not_modelled: Counter[str] = Counter()
        self.trips: list[Trip] = []
        self.calibrator_trips: list[int] = []
        self.changed_trips: Counter[str] = Counter()
        self.random_vehicles_per_hour: float | None = None
        self._is_town = is_town
        self._options = options
        self._seed = seed
        self._training = training
        self.scale = 1.0 if options.scale is None else options.scale
        packed = options.packed.files if options.packed else ()
        self.documents = [(file.purpose, file.to_document()) for file in packed]
        if is_town:
            self.documents.insert(0, ("network", generate_town(seed, options.town_size)))
        self._files = group_documents(self.documents)
        self.configuration = self._files[0].configuration
        self.elements = self._files[0].elements
        self.begin_s = 0.0
        self.end_s = math.inf
        self.seats = PATCH_SEATS
        self.has_explicit_end = options.end is not None and not self.uses_patches
        if self.uses_patches:
            return
        self.router = Router(self.network, _read_routing_penalties(self.configuration))
        demand = load_demand(self.router, self._files[0], self.changes, options, seed)
        self.trips = demand.trips
        self.calibrator_trips = demand.calibrator_trips
        self.begin_s = demand.begin_s
        self.end_s = demand.end_s
        self.random_vehicles_per_hour = demand.random_vehicles_per_hour
        self.changed_trips = demand.changed_trips
        self.not_modelled = demand.not_modelled + self.changes.not_modelled
        lane_m = sum(lane.length_m for lane in self.network.lanes)
        max_car_count = int(self.configuration.get_number("max-num-vehicles", -1))
        self._max_car_count = MAX_SEATS if max_car_count < 0 else min(max_car_count, MAX_SEATS)
        capacity = math.ceil(lane_m / _JAM_SPACING_M)
        self.max_seats = min(capacity, self._max_car_count)
        self.seats = min(max(len(self.trips), 1), self.max_seats)

    @cached_property
    def max_depart_delay_s(self) -> float:
        """The wait after which a departure is discarded. It may be infinite."""
        delay_s = -1.0 if self.uses_patches else self.configuration.get_time("max-depart-delay", -1)
        return delay_s if delay_s >= 0 else math.inf

    @cached_property
    def type_definitions(self) -> Definitions:
        """The vehicle types of the first network's files."""
        elements = [element for element in self.elements if element.tag.startswith("vType")]
        return Definitions(elements, random.Random(self._seed))

    @cached_property
    def _input_network(self) -> Network:
        network = Network()
        for document, configuration, elements in self._files:
            has_signals = not configuration.get_flag("tls.all-off")
            begin_s = self._options.begin or 0.0
            read_network(network, document, elements, begin_s=begin_s, has_signals=has_signals)
        return network

    @cached_property
    def changes(self) -> NetworkChanges:
        """The timed changes of a whole network. Patches have none."""
        elements = [] if self.uses_patches else self.elements
        return read_changes(self.network, elements) if elements else NetworkChanges()

    def validate_networks(self) -> None:
        """Parse the input networks now, so that errors are raised before any shard starts.

        This also completes `not_modelled`.
        """
        self.not_modelled += self._input_network.not_modelled
        for inputs in self._files:
            self.not_modelled += inputs.count_not_modelled()

    @cached_property
    def network(self) -> Network:
        """The input networks, followed by any generated towns for patches."""
        network = self._input_network
        town_count = self._options.towns
        if self.uses_patches:
            town_count = _DEFAULT_TOWN_COUNT * self._is_town if town_count is None else town_count
            for index in range(self._is_town, town_count):
                town = generate_town(substream(self._seed, index), self._options.town_size)
                read_network(network, town)
        return network

    def list_warnings(self) -> tuple[str, ...]:
        """Return messages about random demand, ignored elements and changed trips."""
        warnings = []
        if self.random_vehicles_per_hour:
            hourly = f"{self.random_vehicles_per_hour:,g}"
            warnings.append(f"no file gives demand, so {hourly} random cars depart in an hour")
        if self.not_modelled:
            counts = (f"{name} ({count:,})" for name, count in sorted(self.not_modelled.items()))
            warnings.append(f"not modelled: {', '.join(counts)}")
        for change, count in sorted(self.changed_trips.items()):
            warnings.append(f"trips {change} {_CHANGE_REASONS[change]}: {count:,}")
        return tuple(warnings)

    @cached_property
    def tables(self) -> NetworkTables:
        """The static network tables that kernels read."""
        return build_network_tables(
            self.network, _MAX_TRAINING_PHASE_S if self._training else math.inf
        )

    @cached_property
    def schedule_and_routes(self) -> tuple[DepartureSchedule, RouteTable]:
        """The departure schedule, and the table of the routes that it refers to."""
        network = self.network
        options = self._options
        route_table = RouteTable(network, self.tables.lanes)
        trips = self.trips
        patches = np.zeros(0, PATCH)
        if self.uses_patches:
            trips, patches = sample_patches(network, self._seed)
        departures = build_departures(network, self.tables.lanes, route_table, trips)
        departures["is_speed_factor_final"] &= options.speed_factor is None
        queue_starts: Ints = np.arange(2)
        origin_starts: Ints = np.arange(2)
        step_count = 0
        max_insertion_count = 1
        if not self.uses_patches:
            departures, queue_starts, origin_starts = group_by_origin(departures, trips)
            step_count = math.ceil((self.end_s - self.begin_s) / STEP_S - 1e-6)
            max_insertion_count = len(queue_starts) + _MAX_INSERTION_BURST
            if self._max_car_count < MAX_SEATS:  # all origins compete for seats, in their order
                origin_starts = origin_starts[[0, -1]]
        demand_range = _TRAINING_PATCH_DEMAND if self._training else _EVALUATION_PATCH_DEMAND
        if options.vehicles_per_hour:
            demand_range = options.vehicles_per_hour, options.vehicles_per_hour
        schedule = DepartureSchedule(
            departures=departures,
            queue_starts=queue_starts,
            origin_starts=origin_starts,
            patches=patches,
            begin_s=float(self.begin_s),
            step_count=step_count,
            vehicles_per_hour=demand_range,
            speed_factor=options.speed_factor or DEFAULT_SPEED_FACTORS,
            headway_s=options.headway_s,
            reaction_s=options.reaction_s,
            restarts=self._training,
            max_delay_s=self.max_depart_delay_s,
            max_insertion_count=max_insertion_count,
        )
        return schedule, route_table


def _read_routing_penalties(configuration: Configuration) -> RoutingPenalties:
    names = "weights.minor-penalty", "weights.turnaround-penalty", "weights.tls-penalty"
    return RoutingPenalties._make(
        configuration.get_number(name, default, minimum=0)
        for name, default in zip(names, RoutingPenalties(), strict=True)
    )


@lru_cache(maxsize=2)
def load_scenario(is_town: bool, options: RoadOptions, seed: int, training: bool) -> RoadScenario:
    """Return a validated `RoadScenario`, reusing a recent one that has the same arguments."""
    scenario = RoadScenario(is_town, options, seed, training)
    scenario.validate_networks()
    return scenario
