"""`Simulation`: step a `roads` world from Python, and read and change it between steps."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from jostle.runtime.messages import Fragment
from jostle.tools.config.import_paths import get_population_name
from jostle.tools.config.settings import Config, PathLike
from jostle.tools.evaluation.preparation import prepare_evaluation
from jostle.tools.evaluation.recorder import Recorder, check_export_names
from jostle.tools.evaluation.settings import EvaluationSettings, read_evaluation_config
from jostle.tools.local_runner import LocalRunner
from jostle.tools.output_errors import OutputFailures
from jostle.tools.outputs import reserve_outputs
from jostle.tools.progress import print_messages
from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Ledger, Rows, WorldSetup
from jostle.worlds.registry import get_world_class, open_for_evaluation
from jostle.worlds.roads.measurement.live_detectors import LiveDetectors
from jostle.worlds.roads.metrics import RoadScores
from jostle.worlds.roads.records import describe_trip
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.world import RoadsWorld

_FLUSH_STEPS = 100  # after which the world's records go to the scores and the output files
_TIME_TOLERANCE_S = 1e-6
_EMPTY_LEDGER = Ledger._make(np.zeros(0, np.int32) for _ in Ledger._fields)  # `roads` reads none


def open_with_all_seats(setup: WorldSetup) -> RoadsWorld:
    """Open a whole `roads` network, by default with a seat for every car that fits on it.

    Raises:
        InputError: If `setup` is invalid, or is of another world.
    """
    if not issubclass(get_world_class(setup.name), RoadsWorld):
        raise InputError(f"expected a world such as roads:town.sumocfg; got {setup.name!r}")
    world = open_for_evaluation(setup)
    assert isinstance(world, RoadsWorld)
    if world.scenario.uses_patches:
        raise InputError("vehicles can be added only to a whole network; got world.patches=true")
    if setup.agents is not None:
        return world
    return open_with_all_seats(replace(setup, agents=world.scenario.max_seats))


def list_route(route: Any) -> Any:
    """Return a route, given as edge ids or as one string of them, as a list."""
    if isinstance(route, str):
        return route.split()
    return list(route) if isinstance(route, Iterable) else route


class Simulation:
    """One episode of a `roads` world, which runs in this process when `step` is called.

    Ids and coordinates are those of the network file. Units are metres, seconds and radians. A
    method that raises `InputError` changes nothing, so the simulation can go on. Use it as a
    context manager, or call `close`, so that its files are completed.

    Args:
        world: A name such as `roads:town.sumocfg`.
        population: The drivers, as for `evaluate`.
        seed: Selects the episode. Defaults to 0.
        config: A TOML file or a mapping of evaluation settings, such as `{"world": {"end": 900}}`.
        trace: A `.jsonl` or `.jsonl.gz` file in which to record every step and command.
        **exports: The files `fcd`, `tripinfo`, `edgedata` and `detectors`, as for `evaluate`.

    Raises:
        InputError: If an argument or a setting is invalid, or an output file already exists.
    """

    def __init__(
        self,
        world: str,
        population: PathLike | Callable[..., Any] = "city",
        *,
        seed: int | None = None,
        config: Config = None,
        trace: PathLike | None = None,
        **exports: PathLike | None,
    ) -> None:
        source = get_population_name(population)
        overrides = {"episodes": 1} | read_evaluation_config(config, source, world)
        overrides |= {} if seed is None else {"seed": seed}
        settings = validate_options(EvaluationSettings, overrides)
        if settings.episodes != 1:
            raise InputError(f"a Simulation runs one episode; got episodes={settings.episodes}")
        setup = WorldSetup(world, settings.agents, settings.seed, options=settings.world)
        overrides["agents"] = open_with_all_seats(setup).spec.seats
        self._plan = plan = prepare_evaluation(source, world, overrides)
        assert isinstance(plan.world, RoadsWorld)
        self._world = plan.world
        check_export_names(plan.world, exports)
        print_messages(*plan.world.warnings)

        self._scores = RoadScores(plan.world)
        self._failures = OutputFailures()
        self._actions: dict[int, list[float]] = {}  # by trip; NaN where the population acts
        self._ended_trips: dict[int, tuple[Arrays, int]] = {}  # each one's records, and its row
        self._lanes: Arrays | None = None  # the latest result of `get_lanes`, while it is valid
        self._seconds = 0.0
        self._is_closed = False
        with ExitStack() as stack:
            self._outputs = stack.enter_context(reserve_outputs(trace=trace, **exports))
            self._streams = stack.enter_context(ExitStack())
            traces = [] if trace is None else [self._outputs["trace"]]
            self._recorder = Recorder(
                source, plan, traces, self._outputs, self._failures, self._streams
            )
            self._detectors = LiveDetectors(plan.world.scenario, plan.world.trips, plan.world.spec)
            assignments = list(plan.assignments.values())
            self._runner = LocalRunner(plan.world, assignments, plan.controllers, bool(traces))
            self._runner.send_command("run_to_end")
            self._stack = stack.pop_all()
        self._inspector = plan.world.inspector

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the simulation, and save its files. Reading it remains possible.

        Raises:
            OutputError: If a file could not be written. The others are saved.
        """
        if self._is_closed:
            return
        self._is_closed = True
        with self._stack:
            if not self._outputs:
                return
            self._runner.choose_actions(self._override_actions)  # traces the last step
            result = self.get_metrics()
            self._recorder.finish_exports()
            self._recorder.finish_traces(self._get_scores().get_episode_rows(), result)
            self._streams.close()
            for output in self._outputs.values():
                if output.path not in self._failures.errors:
                    with self._failures.record_errors(output.path):
                        output.publish()
        self._failures.raise_recorded(result)

    @property
    def time_s(self) -> float:
        """The scenario's clock."""
        return self._inspector.time_s

    @property
    def done(self) -> bool:
        """Whether the clock is at the scenario's `end` or, with none, all trips have ended."""
        world = self._world
        return world.over or (not world.scenario.has_explicit_end and world.is_drained)

    def step(self, seconds: float = STEP_S) -> None:
        """Advance by `seconds`, rounded up to steps of 0.2 s, but not beyond the scenario's end.

        Raises:
            InputError: If `seconds` is not positive, or the scenario is already at its end.
        """
        self._check_open()
        if not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise InputError(f"seconds must be a positive number; got seconds={seconds!r}")
        if self._world.over:
            raise InputError(f"the simulation ended at {self.time_s:g} s; see world.end")
        started = time.perf_counter()
        runner = self._runner
        self._lanes = None
        for _ in range(max(math.ceil(seconds / STEP_S - _TIME_TOLERANCE_S), 1)):
            runner.step_world(self._override_actions if self._actions else None)
            if runner.step_count % _FLUSH_STEPS == 0:
                self._flush_records()
            if self._world.over:
                break
        self._seconds += time.perf_counter() - started

    def get_vehicles(self) -> Arrays:
        """Return the vehicles on the road, in order of departure, as an array for each name.

        Returns:
            `id`; `x` and `y` of the middle of the front bumper; `heading`, anticlockwise from the
            x axis; `speed`, `acceleration`, `length` and `width`; and the `lane` that the bumper
            is on, with its `lane_position` from that lane's start.
        """
        return self._inspector.read_vehicles(self._inspector.seats)

    def get_vehicle(self, vehicle_id: str) -> dict[str, Any]:
        """Return one vehicle's values of `get_vehicles`, and two that concern its route.

        Those are `safe_speed`, the highest from which it can slow for the curves and speed limits
        ahead, and `stop_line_m`, the distance to a red light, stop sign or closure, or infinity.

        Raises:
            InputError: If the vehicle is unknown, or not on the road.
        """
        return self._inspector.read_vehicle(self._get_seat(vehicle_id))

    def get_path(self, vehicle_id: str, distance_m: float = 100.0) -> Arrays:
        """Return the centre line of the lanes that a vehicle's route needs, about every metre.

        Returns:
            `x`, `y` and `distance_m` from the front bumper, up to `distance_m` or the route's end.

        Raises:
            InputError: If the vehicle is unknown or not on the road, or `distance_m` is invalid.
        """
        if not (isinstance(distance_m, Real) and distance_m > 0):
            raise InputError(f"distance_m must be a positive number; got distance_m={distance_m!r}")
        return self._inspector.read_path(self._get_seat(vehicle_id), float(distance_m))

    def get_trip(self, vehicle_id: str) -> dict[str, Any]:
        """Return a trip's `status`, and its totals so far once it has departed.

        Returns:
            `status`, which is "waiting", "under_way", "arrived", "crashed", "lost" or "removed";
            and `depart_s`, `travel_s`, `distance_m`, `time_loss_s`, `red_runs` and `off_road`.

        Raises:
            InputError: If the vehicle is unknown.
        """
        begin_s = self._world.scenario.begin_s
        if (seat := self._inspector.find_seat(vehicle_id)) is not None:
            records = self._world.record_unfinished_trips(np.array([seat], np.int32))
            return describe_trip(records, 0, begin_s)
        self._flush_records()
        ended = self._ended_trips.get(self._inspector.trip_indices[vehicle_id])
        return describe_trip(*ended, begin_s) if ended else {"status": "waiting"}

    def get_lanes(self) -> Arrays:
        """Return the `id` and the values of `get_lane_metrics` of every lane, as arrays."""
        return self._inspector.read_lanes()

    def get_lane_metrics(self, lane_id: str) -> dict[str, Any]:
        """Return the current state of a lane, from the vehicles whose front is on it.

        Returns:
            `vehicle_count`; `halting_count`, of those below 0.1 m/s; `mean_speed`, which is the
            speed limit if it is empty; and `queue_m`, from its end to the last halting one's rear.

        Raises:
            InputError: If the lane is unknown.
        """
        row = self._inspector.get_lane_row(lane_id)
        self._lanes = self._lanes or self.get_lanes()
        return {name: column[row].item() for name, column in self._lanes.items() if name != "id"}

    def get_detectors(self) -> Arrays:
        """Return the scenario's E1 and E2 detectors, as arrays.

        Returns:
            `id`; `count`, as for `get_detector_count`; and `vehicle_count`, of those on it now.
        """
        self._flush_records()
        return self._detectors.read_detectors()

    def get_detector_count(self, detector_id: str) -> int:
        """Return the number of vehicles that have reached a detector since the beginning.

        Raises:
            InputError: If the detector is unknown.
        """
        self._flush_records()
        return self._detectors.get_count(detector_id)

    @cached_property
    def signal_ids(self) -> tuple[str, ...]:
        """The ids of the traffic lights."""
        return tuple(self._inspector.light_indices)

    def get_signal(self, signal_id: str) -> dict[str, Any]:
        """Return a traffic light's current `state`, its program's `phases`, and its `links`.

        A state is a string with a character for each link. A link is the ids of the two lanes that
        it joins, or None if no road vehicle uses it.

        Raises:
            InputError: If the signal is unknown.
        """
        return self._inspector.read_signal(signal_id)

    def set_signal_state(self, signal_id: str, state: str, yellow_s: float = 3.0) -> None:
        """Show `state`, such as "GGrr", until the next call or until `release_signal`.

        Args:
            signal_id: The id of the `tlLogic`.
            state: One of SUMO's state characters for each link. No yellow is inserted.
            yellow_s: For how long drivers expect a yellow in `state` to last.

        Raises:
            InputError: If the signal is unknown, or `state` has the wrong length or characters.
        """
        self._send_command("set_signal_state", signal_id=signal_id, state=state, yellow_s=yellow_s)

    def release_signal(self, signal_id: str) -> None:
        """Give a traffic light back to its program, which has run on meanwhile."""
        self._send_command("release_signal", signal_id=signal_id)

    def close_lane(self, lane_id: str) -> None:
        """Close a lane. Cars on it drive on; others use another lane of its edge, or wait."""
        self._send_command("close_lane", lane_id=lane_id)

    def open_lane(self, lane_id: str) -> None:
        """Open a closed lane again."""
        self._send_command("open_lane", lane_id=lane_id)

    def set_speed_limit(self, lane_id: str, speed: float | None) -> None:
        """Set a lane's speed limit. None restores the network's."""
        self._send_command("set_speed_limit", lane_id=lane_id, speed=speed)

    def add_vehicle(
        self,
        vehicle_id: str,
        route: Iterable[str] | str,
        *,
        vehicle_type: str = "DEFAULT_VEHTYPE",
        lane: str | None = None,
        lane_position: float | None = None,
        speed: float | None = None,
    ) -> None:
        """Add a vehicle, which departs in the first step in which it has a safe gap.

        Args:
            vehicle_id: A new id.
            route: Edge ids. Between two that do not meet, it takes the fastest way.
            vehicle_type: The id of a `vType` of the scenario.
            lane: The id of a lane of the first edge. By default, the best for the route.
            lane_position: Where its front starts. By default its rear is at the lane's start.
            speed: Its initial speed. By default the highest that is safe.

        Raises:
            InputError: If the id is in use, another id is unknown, or the route cannot be driven.
        """
        self._send_command(
            "add_vehicle",
            vehicle_id=vehicle_id,
            route=list_route(route),
            vehicle_type=vehicle_type,
            lane=lane,
            lane_position=lane_position,
            speed=speed,
        )

    def set_action(
        self, vehicle_id: str, steering: float | None = None, throttle: float | None = None
    ) -> None:
        """Drive a vehicle with these values until the next call. It may be yet to depart.

        Values are clipped to [−1, 1]. The population chooses any that is None.

        Args:
            vehicle_id: Any vehicle's id.
            steering: A fraction of the highest curvature, positive to the left. That is 0.3 /m,
                or 6 m/s² divided by the square of the speed if that is less.
            throttle: A fraction of 2.6 m/s² or, if negative, of 7 m/s² of braking.

        Raises:
            InputError: If the vehicle is unknown or its trip has ended, or a value is not finite.
        """
        self._check_open()
        for name, value in (("steering", steering), ("throttle", throttle)):
            if not (value is None or (isinstance(value, Real) and math.isfinite(value))):
                raise InputError(f"{name} must be a finite number or None; got {name}={value!r}")
        is_absent = self._inspector.find_seat(vehicle_id) is None
        if is_absent and (status := self.get_trip(vehicle_id)["status"]) != "waiting":
            raise InputError(f"the trip of vehicle {vehicle_id!r} has ended with status {status}")
        # The world mirrors a left-hand network.
        y_sign = self._world.scenario.network.files[0].y_sign
        action = np.array([steering, throttle], float).clip(-1, 1) * [y_sign, 1]
        self._actions[self._inspector.trip_indices[vehicle_id]] = action.tolist()

    def get_metrics(self) -> dict[str, Any]:
        """Return the keys of `jostle eval --json`, as if the scenario ended now."""
        scores = self._plan.compute_scores(self._get_scores(), [])
        totals = {"agent_steps": self._runner.agent_step_count, "seconds": self._seconds}
        return self._plan.describe_episodes(1) | scores | {"faults": 0} | totals

    def _get_scores(self) -> RoadScores:
        self._flush_records()
        records = self._world.record_unfinished_trips(self._inspector.seats)
        return self._scores.with_unfinished_trips(records)

    def _check_open(self) -> None:
        if self._is_closed:
            raise InputError("the simulation is closed")

    def _get_seat(self, vehicle_id: str) -> int:
        if (seat := self._inspector.find_seat(vehicle_id)) is None:
            status = self.get_trip(vehicle_id)["status"]
            raise InputError(f"vehicle {vehicle_id!r} is not on the road; its status is {status}")
        return seat

    def _send_command(self, name: str, **arguments: Any) -> None:
        self._check_open()
        self._lanes = None
        json_arguments = {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in arguments.items()
        }
        self._runner.send_command(name, **json_arguments)

    def _override_actions(self, rows: Rows, actions: Array) -> None:
        """Replace the population's actions by those of `set_action`."""
        trips = self._inspector.get_trips(rows.seat[rows.deciding])
        indices = np.flatnonzero(np.isin(trips, list(self._actions)))
        chosen = np.reshape([self._actions[trip] for trip in trips[indices].tolist()], (-1, 2))
        actions[indices] = np.where(np.isnan(chosen), actions[indices], chosen)

    def _flush_records(self) -> None:
        """Pass the steps since the last call to the scores, the detectors and the output files."""
        records = self._world.take_records()
        traced_steps = self._runner.traced_steps
        if not (records or traced_steps):
            return
        self._scores.add(_EMPTY_LEDGER, records)
        self._recorder.write_fragment(
            Fragment(_EMPTY_LEDGER, [], traced_steps, [], 0, self._world.over, records)
        )
        traced_steps.clear()
        if records:
            self._detectors.add_records(records)
            trip_records = {key: records[key] for key in records if key.startswith("trip.")}
            for row, trip in enumerate(records["trip.trip"].tolist()):
                self._ended_trips[trip] = trip_records, row
                self._actions.pop(trip, None)
