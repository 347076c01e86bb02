"""Let a population of signals run the lights of a `roads` world: `world.signal_controller`.

The detectors, the observations and the timing rules are those of the `signals` world.
"""

import numpy as np

from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Controllers, Rows, Status
from jostle.worlds.roads.network.model import Network
from jostle.worlds.roads.options import SIGNAL_TIMING_KEYS, RoadOptions
from jostle.worlds.roads.simulation.controls import RoadControls
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import RoadState
from jostle.worlds.signals.control.builder import build_control_tables
from jostle.worlds.signals.control.observation_layout import CANDIDATE_COUNT, OBSERVATION_SIZE
from jostle.worlds.signals.control.programs import iter_state_changes
from jostle.worlds.signals.control.sensing import observe_vehicles
from jostle.worlds.signals.control.tables import DECISION_S, create_control_state
from jostle.worlds.signals.control.timing import apply_actions, start_lights
from jostle.worlds.signals.options import SignalOptions
from jostle.worlds.signals.scenario import build_signals
from jostle.worlds.signals.world import SignalWorld, build_signal_spec

_TICKS_PER_S = round(1 / STEP_S)


class SignalLayout:
    """The signals of a network, with their phases, detectors and timing rules.

    Raises:
        InputError: If the network has no signal, or one cannot follow the timing rules.
    """

    def __init__(self, network: Network, options: RoadOptions) -> None:
        timing = options.model_dump(include=set(SIGNAL_TIMING_KEYS), exclude_none=True)
        rules = validate_options(SignalOptions, timing, "world")
        self.signals = build_signals(network)
        if not self.signals:
            raise InputError(
                f"world.signal_controller has no effect: {network.files[0].name} has no traffic "
                "signal that controls a vehicle"
            )
        lengths_m = np.array([lane.length_m for lane in network.lanes])
        self.tables = build_control_tables(network, lengths_m, self.signals, rules)
        self.lights = {
            signal.name: network.lanes[signal.links[0]].program for signal in self.signals
        }
        spec = build_signal_spec(len(self.signals))
        self.controllers = Controllers(str(options.signal_controller), spec, SignalWorld.kind)


class SignalControl:
    """The state of signal control in all replicas of a world."""

    def __init__(self, layout: SignalLayout, state: RoadState, controls: RoadControls) -> None:
        self._layout = layout
        self._state = state
        self._controls = controls
        shape = len(state.replicas), len(layout.signals)
        self._observations = np.zeros((*shape, OBSERVATION_SIZE), np.float32)
        self._losses_s = np.zeros(shape, np.float32)
        # `observe_vehicles` takes the state of a single replica.
        self._control_states = [
            create_control_state(layout.tables, observations[None], losses_s[None])
            for observations, losses_s in zip(self._observations, self._losses_s, strict=True)
        ]
        self._is_deciding = np.zeros(len(state.replicas), bool)
        self._tick = -1  # of all unfinished replicas

    def observe_traffic(self) -> None:
        """Call after each step. If a decision is due, read the detectors."""
        self._tick += 1
        if self._tick % (DECISION_S * _TICKS_PER_S):
            return
        tables = self._layout.tables
        for index, control_state in enumerate(self._control_states):
            replica = self._state.replicas[index]
            if not self._tick:
                start_lights(tables, control_state, 0, float(replica["now_s"]))
            cars = self._state.cars[index, self._state.seats[index, : replica["car_count"]]]
            cars = cars[~cars["is_parked"]]
            loss_rates = (1 - cars["speed"] / cars["desired_speed"]).clip(0) * (
                cars["dwell_s"] == 0
            )
            observe_vehicles(
                tables,
                control_state,
                cars["front_lane"].astype(np.int64),
                np.column_stack([cars["front_m"], cars["speed"], loss_rates]),
                np.zeros(0, np.int64),
                self._tick // _TICKS_PER_S,
                float(replica["now_s"]),
            )
        self._is_deciding[:] = True

    def build_rows(self) -> Rows | None:
        """Return a row for each signal that must now act, sorted by seat, or None if none must."""
        replicas = self._state.replicas
        deciding = np.flatnonzero(self._is_deciding & ~replicas["over"])
        if not len(deciding):
            return None
        seats = np.arange(len(self._layout.signals), dtype=np.int32).repeat(len(deciding))
        indices = np.resize(deciding, len(seats))
        return Rows(
            replica=replicas["id"][indices],
            seat=seats,
            life=seats.astype(np.int64),
            tick=np.full_like(seats, self._tick // (DECISION_S * _TICKS_PER_S)),
            status=np.full(len(seats), Status.ACTING if self._tick else Status.NEW, np.int8),
            outcome=np.zeros(len(seats), np.int8),
            reward=0 - self._losses_s[indices, seats],
            position=np.zeros((len(seats), 2), np.float32),
            heading=np.zeros(len(seats), np.float32),
            observation=self._observations[indices, seats],
        )

    def apply_actions(self, replica_index: int, actions: list[int]) -> None:
        """Start the phase changes that one replica's signals request and may make.

        Raises:
            InputError: If no decision is due, or `actions` is not a candidate for each signal.
        """
        signal_count = len(self._layout.signals)
        if not self._is_deciding[replica_index]:
            raise InputError(f"the signals do not act at tick {self._tick}")
        if len(actions) != signal_count or not set(actions) <= set(range(CANDIDATE_COUNT)):
            raise InputError(
                f"the signals' actions must be {signal_count} integers from 0 to "
                f"{CANDIDATE_COUNT - 1}; got {actions[:8]}"
            )
        control_state = self._control_states[replica_index]
        now_s = self._tick // _TICKS_PER_S
        apply_actions(self._layout.tables, control_state, 0, np.array(actions), now_s)
        self._is_deciding[replica_index] = False

    def show_lights(self) -> None:
        """Call before each step, to set the lights whose green or yellow starts now.

        Raises:
            InputError: If a decision was due, and `apply_actions` was not called.
        """
        if self._tick < 0 or self._tick % _TICKS_PER_S:
            return
        if (self._is_deciding & ~self._state.replicas["over"]).any():
            raise InputError(
                "no agents act for world.signal_controller here; it works in evaluations, "
                "Simulation and ego_env"
            )
        layout = self._layout
        yellow_s = layout.tables.yellow_s
        for index, control_state in enumerate(self._control_states):
            for signal, text in iter_state_changes(
                layout.signals, control_state.lights[0], self._tick // _TICKS_PER_S, yellow_s
            ):
                self._controls.set_signal_state(index, layout.lights[signal.name], text, yellow_s)
