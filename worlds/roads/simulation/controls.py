"""Change signals, closures and speed limits between two steps."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from jostle.worlds.arrays import Array, build_record_dtype
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.demand.route_table import RouteTable
from jostle.worlds.roads.demand.vehicle_types import ALL_CLASSES_MASK
from jostle.worlds.roads.network.changes import LaneEvent
from jostle.worlds.roads.network.signal_programs import STATE_BY_CHARACTER
from jostle.worlds.roads.simulation.light_state import TIME_TOLERANCE_S
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import RoadState

# A lane that is closed or has a speed sign. A `speed_limit` of 0 means that it has no sign.
LANE_CONTROL = build_record_dtype(lane=np.int32, closed_class_mask=np.int32, speed_limit=np.float32)


class RoadControls:
    """The run-time controls of a whole network. Lanes are shared by all replicas; signals are not.

    Args:
        state: The world's state.
        lanes: The world's own copy of the `LANE` table, which is changed in place.
        route_table: The world's own routes, whose lanes are chosen again after a closure.
        events: The scenario's timed changes, sorted by time.
        begin_s: The time of the first step.
    """

    def __init__(
        self,
        state: RoadState,
        lanes: Array,
        route_table: RouteTable,
        events: Sequence[LaneEvent],
        begin_s: float,
    ) -> None:
        self._state = state
        self._lanes = lanes
        self._route_table = route_table
        self._events = events
        self._begin_s = begin_s
        self._free_flow_speeds = lanes["free_flow_speed"].copy()
        self._next_event = 0
        self._has_new_closures = False

    def set_signal_state(
        self, replica_index: int, light: int, state: str, yellow_s: float = 3.0
    ) -> None:
        """Show `state` at a traffic light until the next call, or until `release_signal`.

        Args:
            light: An index into `Network.programs`.
            state: One of SUMO's state characters for each of its links, such as "GGrr".
            yellow_s: For how long drivers expect a yellow in `state` to last.

        Raises:
            InputError: If `state` has the wrong length, or an unknown character.
        """
        program = self._route_table.network.programs[light]
        if len(state) != program.signal_count or set(state) - STATE_BY_CHARACTER.keys():
            raise InputError(
                f"the state of signal {program.name!r} needs {program.signal_count} characters "
                f"from rygGsuoO; got state={state!r}"
            )
        signal_states = self._state.signal_states[replica_index, light, : len(state)]
        new_states = [STATE_BY_CHARACTER[character] for character in state]
        record = self._state.lights[replica_index, light]
        if not record["is_manual"] or signal_states.tolist() != new_states:
            record["yellow_end_s"] = self._state.replicas["now_s"][replica_index] + yellow_s
        record["is_manual"] = True
        signal_states[:] = new_states

    def release_signal(self, replica_index: int, light: int) -> None:
        """Let a light's program, which has run on meanwhile, set its signals from the next step."""
        record = self._state.lights[replica_index, light]
        record["is_manual"] = False
        record["switch_s"] = -np.inf  # makes the next step evaluate the light

    def close_lane(self, lane: int, vehicle_class_mask: int = ALL_CLASSES_MASK) -> None:
        """Close a lane to exactly these classes. Cars that are already on it drive on."""
        allowed_mask = self._route_table.network.lanes[lane].allowed_class_mask
        self._lanes["closed_class_mask"][lane] = allowed_mask & vehicle_class_mask
        self._lanes["allowed_class_mask"][lane] = allowed_mask & ~vehicle_class_mask
        self._has_new_closures = True

    def open_lane(self, lane: int) -> None:
        """Open a lane again to the classes that the network allows on it."""
        self.close_lane(lane, 0)

    def set_speed_limit(self, lane: int, speed_limit: float) -> None:
        """Set a lane's speed limit in m/s. A limit of 0 restores the network's own."""
        record = self._lanes[lane]
        record["has_speed_sign"] = speed_limit > 0
        record["speed_limit"] = speed_limit or self._route_table.network.lanes[lane].speed_limit
        record["free_flow_speed"] = min(record["speed_limit"], self._free_flow_speeds[lane])

    def apply_changes(self) -> None:
        """Apply the events that are due by the next step, and adapt routes to new closures."""
        if self._next_event < len(self._events):
            replicas = self._state.replicas
            next_s = (
                replicas["now_s"].max() + STEP_S if replicas["started"].any() else self._begin_s
            )
            end = self._count_due_events(next_s)
            for event in self._events[self._next_event : end]:
                if event.closed_class_mask is not None:
                    self.close_lane(event.lane, event.closed_class_mask)
                if event.speed_limit is not None:
                    self.set_speed_limit(event.lane, event.speed_limit)
            self._next_event = end
        if self._has_new_closures:
            self._has_new_closures = False
            self._route_table.set_closures(self._lanes["closed_class_mask"])

    def list_lane_controls(self) -> Array:
        """Return a `LANE_CONTROL` record for each lane that is closed or has a speed sign."""
        lanes = self._lanes
        indices = np.flatnonzero(lanes["has_speed_sign"] | (lanes["closed_class_mask"] != 0))
        controls = np.zeros(len(indices), LANE_CONTROL)
        controls["lane"] = indices
        controls["closed_class_mask"] = lanes["closed_class_mask"][indices]
        controls["speed_limit"] = lanes["speed_limit"][indices] * lanes["has_speed_sign"][indices]
        return controls

    def restore(self, controls: Array) -> None:
        """Continue from a result of `list_lane_controls`, once the world's state is restored."""
        for lane, closed_class_mask, speed_limit in controls.tolist():
            self.close_lane(lane, closed_class_mask)
            self.set_speed_limit(lane, speed_limit)
        self._next_event = self._count_due_events(self._state.replicas["now_s"].max())

    def _count_due_events(self, time_s: float) -> int:
        return bisect_right(self._events, time_s + TIME_TOLERANCE_S, key=lambda event: event.time_s)
