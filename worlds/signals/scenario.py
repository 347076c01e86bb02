"""Load a scenario for signal control: the network, the demand, the signals and their detectors."""

import random
from collections import Counter, defaultdict
from functools import cached_property, lru_cache

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.vehicle_types import ALL_CLASSES_MASK
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.options import PackedFiles, RoadOptions
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.sumo.input_files import PackedFile
from jostle.worlds.signals.control.builder import build_control_tables
from jostle.worlds.signals.control.programs import Signal, build_signal, list_program_steps
from jostle.worlds.signals.options import SignalOptions
from jostle.worlds.signals.town_demand import vary_town_trips
from jostle.worlds.signals.towns import add_turn_phases, generate_signal_town, limit_turn_speeds

_TOWN_DURATION_S = 3600.0
_MODELLED_ATTRIBUTES = ("vType@tau", "vType@sigma")  # which `roads` ignores


class SignalScenario(RoadScenario):
    """A whole network with its trips, and the signals that agents control.

    Args:
        scenario_options: The options that select the scenario, with their files packed.
        options: The options of signal control.
        seed: The seed for random demand, and for the phases of a generated town.
        is_generated: Whether the network is a generated town.

    Attributes:
        signals: The signal of each seat.
        control_tables: Their phases and detectors.

    Raises:
        InputError: If a file is invalid, no signal controls a vehicle, or a signal cannot follow
            the timing rules.
    """

    def __init__(
        self, scenario_options: RoadOptions, options: SignalOptions, seed: int, is_generated: bool
    ) -> None:
        super().__init__(False, scenario_options, seed, False)
        self.validate_networks()
        for name in _MODELLED_ATTRIBUTES:
            del self.not_modelled[name]
        self.not_modelled += self._count_ignored_features()
        town_rng = random.Random(seed) if is_generated else None
        if town_rng is not None:
            limit_turn_speeds(self.network)
            self.trips = vary_town_trips(self.network, self.trips, town_rng)
        self.signals = build_signals(self.network, town_rng)
        if not self.signals:
            raise InputError(
                f"{self.network.files[0].name} has no traffic signal that controls a vehicle. "
                "Add signals with netedit, or with netconvert --tls.guess"
            )
        if not self.trips:
            raise InputError(f"no vehicle departs on {self.network.files[0].name}; see world.scale")
        self.control_tables = build_control_tables(
            self.network, self.lengths_m, self.signals, options
        )

    @cached_property
    def network(self) -> Network:
        """The network, in which every U-turn is drivable, as it is in SUMO."""
        network = self._input_network
        for lane in network.lanes:
            lane.is_too_tight = False
        return network

    @cached_property
    def lengths_m(self) -> Floats:
        """The length of each lane and link, which SUMO's positions refer to."""
        return compute_lengths_m(self.network)

    @cached_property
    def positions(self) -> Floats:
        """The centre of each signal's stop lines, with shape [signals, 2]."""
        lanes = self.network.lanes
        return np.array(
            [
                np.mean([lanes[link].shape[0, :2] for link in signal.links], axis=0)
                for signal in self.signals
            ],
            np.float32,
        )

    def list_warnings(self) -> tuple[str, ...]:
        """Return the messages of `RoadScenario`, and one about links that never get a green."""
        warnings = super().list_warnings()
        links = self.control_tables.links
        if len(unserved := links["lane"][~links["is_served"]]):
            name = self.network.lanes[unserved[0]].name
            warnings += (f"links that no green phase serves: {len(unserved):,}, such as {name!r}",)
        return warnings

    def _count_ignored_features(self) -> Counter[str]:
        """Count what `roads` models and the lane model does not."""
        stops = [stop for trip in self.trips for stop in trip.stops]
        changes = self.changes
        lanes = self.network.lanes
        counts = {
            "timed change": len([*changes.events, *changes.diversions, *changes.calibrations]),
            "parking off the lane": sum(stop.is_parking for stop in stops),
            "waypoint": sum(stop.speed > 0 for stop in stops),
            "periodic rerouting": sum(trip.rerouting_period_s > 0 for trip in self.trips),
            "stop offset": sum(lane.stop_offset_m > 0 for lane in lanes),
            "speed limit by class": sum(bool(lane.class_speed_limits) for lane in lanes),
            "lane-change ban": sum(
                lane.change_left_mask & lane.change_right_mask != ALL_CLASSES_MASK for lane in lanes
            ),
        }
        return Counter(counts)


def compute_lengths_m(network: Network) -> Floats:
    """Return the length of each lane and link, which SUMO's positions refer to."""
    return np.array(
        [
            lane.length_m if lane.edge == NONE else network.edges[lane.edge].nominal_length_m
            for lane in network.lanes
        ]
    )


def build_signals(network: Network, town_rng: random.Random | None = None) -> list[Signal]:
    """Return a `Signal` for each traffic light that controls a link.

    Args:
        town_rng: In a generated town, the source of its further phases for turns.

    Raises:
        InputError: If a light has no green phase.
    """
    indices_by_program = defaultdict[int, dict[int, int]](dict)
    for index, lane in enumerate(network.lanes):
        if lane.program != NONE:
            indices_by_program[lane.program][index] = lane.signal_index
    signals = []
    for program_index, indices_by_link in sorted(indices_by_program.items()):
        program = network.programs[program_index]
        steps, offset_s = list_program_steps(program)
        if town_rng is not None:
            steps = add_turn_phases(network, list(indices_by_link), steps, town_rng)
        signals.append(build_signal(program.name, steps, offset_s, indices_by_link))
    return signals


@lru_cache(maxsize=2)
def load_file_scenario(
    scenario_options: RoadOptions, options: SignalOptions, seed: int
) -> SignalScenario:
    """Return the scenario in the packed files, reusing a recent one that has the same arguments."""
    return SignalScenario(scenario_options, options, seed, is_generated=False)


@lru_cache(maxsize=8)
def load_town_scenario(
    scenario_options: RoadOptions, options: SignalOptions, seed: int
) -> SignalScenario:
    """Return the generated town of `seed`, reusing a recent one that has the same arguments."""
    document, vehicles_per_hour = generate_signal_town(seed, options.town_size)
    values = {
        "packed": PackedFiles(named="", files=(PackedFile.from_document("network", document),)),
        "vehicles_per_hour": scenario_options.vehicles_per_hour or vehicles_per_hour,
        "end": scenario_options.end or (scenario_options.begin or 0.0) + _TOWN_DURATION_S,
    }
    return SignalScenario(
        scenario_options.model_copy(update=values), options, seed, is_generated=True
    )
