"""The `roads` world: cars that drive on a whole road network, or on patches of many."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.common.state import deserialize_table, restore_tables, serialize_tables
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import (
    Annotations,
    Command,
    Outcome,
    Rows,
    Scenery,
    Status,
    World,
    WorldSetup,
    WorldSpec,
)
from jostle.worlds.roads.added_trips import AddedDepartures
from jostle.worlds.roads.annotations import INCIDENTS, Annotator
from jostle.worlds.roads.commands import RoadCommands
from jostle.worlds.roads.demand.route_table import ROUTE_ENTRY
from jostle.worlds.roads.demand.stops import STOP
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.inspection import RoadInspector
from jostle.worlds.roads.measurement.approach_meter import ApproachMeter
from jostle.worlds.roads.metrics import RoadScores
from jostle.worlds.roads.options import DEFAULT_STUCK_S, TOWN, read_options
from jostle.worlds.roads.records import build_records
from jostle.worlds.roads.render_geometry import build_approach_paths, build_render_geometry
from jostle.worlds.roads.scenario import MAX_SEATS, load_scenario
from jostle.worlds.roads.signal_control import SignalControl, SignalLayout
from jostle.worlds.roads.simulation.calibration import Calibrators
from jostle.worlds.roads.simulation.controls import LANE_CONTROL, RoadControls
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.rerouting import RouteUpdater
from jostle.worlds.roads.simulation.state import (
    ROAD_CAR,
    RoadState,
    create_road_state,
)
from jostle.worlds.roads.step import StepContext, create_step_context, step_replicas
from jostle.worlds.roads.sumo.interval_writers import DetectorWriter, EdgeDataWriter
from jostle.worlds.roads.sumo.output_writers import FcdWriter, TripinfoWriter
from jostle.worlds.roads.task.observation import (
    OBSERVATION,
    OBSERVATION_BOUND,
    OBSERVATION_SIZE,
    get_input_scales,
)
from jostle.worlds.roads.task.termination import TerminationRules
from jostle.worlds.roads.training_defaults import TRAINING_ROWS, get_training_defaults
from jostle.worlds.roads.unused_options import find_unused_options
from jostle.worlds.streams import substream

_MAX_LOGGED_STEPS = 1000  # older records are dropped if `take_records` is not called
_PATCH_STUCK_S = 100.0
_DEADLOCK_FRACTION = 0.1  # the deadlock timeout, as a fraction of `stuck_s`
_MAX_TOTAL_SEATS = 4_000_000  # over all replicas


class RoadsWorld(World):
    """Simulate traffic on a road network, with one agent for each car.

    Evaluation runs the scenario's trips on the whole network. Training draws a patch, a junction
    with short routes through it, for each episode.

    Attributes:
        controls: Sets signals, closures and speed limits between steps. `reset` replaces it.
        inspector: Reads the first replica in the network file's terms. `reset` replaces it.
        signal_control: The lights under `world.signal_controller`, if any. `reset` replaces it.
        trips: The scenario's trips, followed by those of `add_trip`.
    """

    revision = 2
    kind = WorldKind(
        example="roads:town",
        scores=RoadScores,
        episodes=1,
        exports={
            "fcd": FcdWriter,
            "tripinfo": TripinfoWriter,
            "edgedata": EdgeDataWriter,
            "detectors": DetectorWriter,
        },
        baselines={"follower": "jostle.agents.scripted.idm_roads:RoadIdmAgent"},
        teacher="jostle.agents.scripted.idm_roads:compute_idm_actions",
        training_options=("aids",),
        seats_follow_demand=True,
        max_respawn_count=100_000,
        agent="car",
        tick_s=STEP_S,
        linger_ticks=10,
        unit="m",
        incidents=INCIDENTS,
        actions=("steering", "throttle"),
        exhibits=("speed", "delay", "travel_times"),
    )

    def __init__(self, setup: WorldSetup) -> None:
        """Load the scenario that `setup` names.

        Raises:
            InputError: An option or input file is invalid, or `setup` asks for too many seats.
        """
        self._options, setup = read_options(setup)
        is_town = setup.name.partition(":")[2] == TOWN
        self.scenario = load_scenario(is_town, self._options, setup.seed % 2**63, setup.training)
        seat_count = self.scenario.seats if setup.agents is None else setup.agents
        if not 1 <= seat_count <= MAX_SEATS:
            raise InputError(f"a roads world has 1 to {MAX_SEATS:,} agents, not {seat_count:,}")
        if seat_count * setup.replicas > _MAX_TOTAL_SEATS:
            max_replicas = _MAX_TOTAL_SEATS // seat_count
            raise InputError(
                f"with {seat_count:,} agents, at most {max_replicas:,} episodes fit in one run"
            )
        self.setup = replace(setup, agents=seat_count)
        bounds = np.full(OBSERVATION_SIZE, OBSERVATION_BOUND, np.float32)
        seats_per_actor = 1 if setup.training else min(self._options.cars_per_actor, seat_count)
        self.spec = WorldSpec(
            seat_count, -bounds, bounds, 2, 0, *get_input_scales(), seats_per_actor=seats_per_actor
        )
        self.start_time_s = self.scenario.begin_s
        self.warnings = self.scenario.list_warnings()
        uses_aids = setup.training and self._options.aids
        stuck_s = _PATCH_STUCK_S if setup.training else self._options.stuck_s or DEFAULT_STUCK_S
        self._rules = TerminationRules(
            strict=uses_aids,
            bootstraps=setup.training,
            reroutes=not self.scenario.uses_patches,
            stuck_s=stuck_s,
            deadlock_s=_DEADLOCK_FRACTION * stuck_s,
        )
        self.trips = list(self.scenario.trips)
        self._signal_layout = None
        if self._options.signal_controller and not self.scenario.uses_patches:
            self._signal_layout = SignalLayout(self.scenario.network, self._options)
            self.controllers = self._signal_layout.controllers
        self._state: RoadState | None = None
        self._context: StepContext  # like all that depends on the state, set by `_allocate_state`
        self._action_count = 0

    @classmethod
    def find_unused_options(cls, setup: WorldSetup) -> dict[str, str]:
        """Return why each option is unused, which depends on whether patches are played."""
        return find_unused_options(setup)

    def recipe(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Return the default training settings, given the user's overrides in `chosen`."""
        replica_count = max(TRAINING_ROWS // self.spec.seats, 1)
        return {"replicas": replica_count} | get_training_defaults(chosen, self._options.aids)

    def reset(self) -> Rows:
        """Start all replicas, and return the rows of the cars that depart at once."""
        replicas = self._allocate_state().replicas
        replicas["id"] = ids = self.setup.replica_ids
        replicas["rng_key"] = [substream(self.setup.seed % 2**63, replica) for replica in ids]
        return self.step(np.empty((0, 2), np.float32))

    def step(self, actions: Array) -> Rows:
        """Advance all replicas by `STEP_S`.

        Args:
            actions: Steering and throttle, shape [deciding rows of the previous step, 2].

        Raises:
            InputError: `actions` has another shape, or a value that is not finite.
        """
        road_state = self._state
        actions = np.ascontiguousarray(actions, np.float32)
        assert road_state is not None
        if actions.shape != (self._action_count, 2) and (actions.size or self._action_count):
            raise InputError(
                f"expected actions of shape {self._action_count, 2}, not {actions.shape}"
            )
        if not np.isfinite(actions).all():
            raise InputError("actions must be finite")
        max_new_count = self._context.schedule.max_insertion_count * len(road_state.replicas)
        max_row_count = min(self._action_count + max_new_count, road_state.cars.size)
        rows = Rows.allocate_empty(max_row_count, OBSERVATION_SIZE)
        if not self.scenario.uses_patches:
            self.controls.apply_changes()
        if self.signal_control:
            self.signal_control.show_lights()
        row_count, self._action_count, reroute_count = step_replicas(
            self._context,
            self._route_table.rows,
            self._route_table.stops,
            road_state,
            actions.reshape(-1, 2),
            rows,
            rows.observation.view(OBSERVATION)[:, 0],
        )
        rows = Rows._make([column[:row_count] for column in rows])
        if not self.setup.training:
            # Exports need every row of replica 0; metrics need only each trip's last row.
            is_logged = rows.status > Status.ACTING.value
            if self.has_exports:
                is_logged |= rows.replica == 0
            logged_rows = np.flatnonzero(is_logged)
            row_keys = rows.replica[logged_rows], rows.seat[logged_rows], rows.tick[logged_rows]
            self._log.append((*row_keys, self._get_car_bytes(*row_keys[:2])))
        if self._approach_meter:
            self._approach_meter.measure_step(self._route_table.rows, rows.replica, rows.seat)
        if self.signal_control:
            self.signal_control.observe_traffic()
        if self._runs_to_end:
            self.run_to_end()
        self._calibrators.calibrate_flows()
        if self._route_updater:
            self._route_updater.update_routes(has_stranded_cars=reroute_count > 0)
        return rows

    @property
    def over(self) -> bool:
        """Whether every replica's episode has ended. Never true in training."""
        return self._state is not None and bool(self._state.replicas["over"].all())

    @property
    def is_drained(self) -> bool:
        """Whether no car of the first replica is on the road, or has yet to depart."""
        assert self._state is not None
        departure_count = len(self._context.schedule.departures)
        is_empty = not self._state.replicas["car_count"][0]
        return is_empty and bool(self._state.departure_counts[0].sum() == departure_count)

    def run_to_end(self) -> None:
        """Keep the episodes going until the scenario's end, even if all trips have ended."""
        assert self._state is not None
        replicas = self._state.replicas
        replicas["over"] = replicas["tick"] >= replicas["last_tick"]
        self._runs_to_end = True

    def add_trip(self, trip: Trip) -> None:
        """Make a routed trip depart as soon as it has a safe gap. The world has one replica."""
        assert self._approach_meter
        assert self._route_updater
        departures = self._added_departures.add_trip(trip, len(self.trips))
        self.trips.append(trip)
        self._context = self._context._replace(schedule=self._added_departures.schedule)
        self._approach_meter.register_departures(departures, self._route_table.rows)
        self._route_updater.extend_trips()

    def apply_command(self, command: Command) -> None:
        """Apply one of the commands of `RoadCommands`."""
        RoadCommands(self).apply_command(command)

    def get_controller_rows(self) -> Rows | None:
        """Return the rows of the signals, if `world.signal_controller` must now decide."""
        return self.signal_control.build_rows() if self.signal_control else None

    def take_records(self) -> Arrays:
        """Return the clocks and approach totals, and the poses and trips since the last call."""
        if self._state is None or not self._log:
            return {}
        steps = [self._log.popleft() for _ in range(len(self._log))]
        records = build_records(*map(np.concatenate, zip(*steps, strict=True)))
        replicas = self._state.replicas
        # An empty network is not stepped to its `end`, but results cover the whole period.
        has_ended = replicas["over"] & self.scenario.has_explicit_end
        records["clock.tick"] = np.where(has_ended, replicas["last_tick"], replicas["tick"])
        records["clock.replica"] = replicas["id"].copy()
        return records | (self._approach_meter.take_records() if self._approach_meter else {})

    def record_unfinished_trips(self, seats: Array) -> Arrays:
        """Return the `trip.*` records that cars of the first replica would get if it ended now."""
        assert self._state is not None
        replica = self._state.replicas[0]
        replica_ids, ticks = (np.full_like(seats, replica[name]) for name in ("id", "tick"))
        car_bytes = self._get_car_bytes(replica_ids, seats)
        car_bytes.view(ROAD_CAR)["outcome"] = Outcome.TIMED_OUT
        return build_records(replica_ids, seats, ticks, car_bytes)

    def scenery(self) -> Scenery:
        """Return the render geometry of the first network file, with its approaches."""
        network = self.scenario.network
        paths = {} if self.scenario.uses_patches else build_approach_paths(network)
        return build_render_geometry(network, network.files[0])._replace(paths=paths)

    def annotate(self, rows: Rows) -> Annotations:
        """Return the incidents, new cars and signal states for one replica's latest `rows`."""
        if self._state is None or not len(rows.replica):
            return Annotations()
        return self._annotator.annotate(
            self._state, rows.replica[0] - self.setup.first_replica, rows
        )

    def state(self) -> Arrays:
        """Return a copy of the dynamic state by field name, with routes added by rerouting."""
        assert self._state is not None
        initial_table = self.scenario.schedule_and_routes[1]
        tables = self._state._asdict() | {
            "added_routes": self._route_table.rows[len(initial_table.rows) :],
            "added_stops": self._route_table.stops[len(initial_table.stops) :],
            "calibrator_counts": self._calibrators.passed_counts,
            "lane_controls": self.controls.list_lane_controls(),
        }
        return serialize_tables(tables)

    def restore(self, state: Arrays) -> None:
        """Continue from a result of `state`.

        Raises:
            InputError: A field of `state` is absent, or has the wrong shape for this world.
        """
        road_state = self._allocate_state()
        restore_tables(road_state._asdict(), state)
        restore_tables({"calibrator_counts": self._calibrators.passed_counts}, state)
        self._route_table.append_records(
            deserialize_table(state, "added_routes", ROUTE_ENTRY),
            deserialize_table(state, "added_stops", STOP),
        )
        self.controls.restore(deserialize_table(state, "lane_controls", LANE_CONTROL))
        self._action_count = int(road_state.replicas["car_count"].sum())

    def _get_car_bytes(self, replica: Array, seat: Array) -> Array:
        """Copy the records of the given cars, as bytes of shape [cars, record size]."""
        assert self._state is not None
        flat_indices = (replica - self.setup.first_replica) * self.spec.seats + seat
        # As bytes, which numpy copies ten times faster than records.
        cars: Array = self._state.cars.view(np.uint8).reshape(-1, ROAD_CAR.itemsize)
        car_bytes: Array = cars.take(flat_indices, axis=0)
        return car_bytes

    def _allocate_state(self) -> RoadState:
        """Create and return an empty state, and reset everything that depends on it."""
        scenario = self.scenario
        seat_count = self.spec.seats
        schedule, route_table = scenario.schedule_and_routes
        self._route_table = route_table.copy()  # rerouting and closures change it
        tables = scenario.tables._replace(lanes=scenario.tables.lanes.copy())  # so do `controls`
        edge_count = 0 if scenario.uses_patches else len(scenario.network.edges)
        self._state = create_road_state(
            self.setup.replicas,
            seat_count,
            tables.signals.programs,
            program_count=max(len(file.programs) for file in scenario.network.files),
            parking_area_count=1 + route_table.stops["parking_area"].max(initial=-1),
            edge_count=edge_count,
            queue_count=len(schedule.queue_starts) - 1 + edge_count,  # see `AddedDepartures`
        )
        self._context = create_step_context(tables, schedule, self._rules, seat_count)
        self.controls = RoadControls(
            self._state, tables.lanes, self._route_table, scenario.changes.events, schedule.begin_s
        )
        self._calibrators = Calibrators(scenario, self._state)
        del self.trips[len(scenario.trips) :]
        self._route_updater: RouteUpdater | None = None
        self._approach_meter: ApproachMeter | None = None
        if not scenario.uses_patches:
            self._route_updater = RouteUpdater(
                scenario, self._state, tables.lanes, self._route_table, self.trips
            )
            self._approach_meter = ApproachMeter(scenario.network, tables.lanes, self._state)
            self._approach_meter.register_departures(schedule.departures, self._route_table.rows)
        self._added_departures: AddedDepartures = AddedDepartures(
            scenario, self._state, self._route_table
        )
        self.inspector = RoadInspector(
            scenario, self._state, tables.lanes, self._route_table, self.trips
        )
        self.signal_control = self._signal_layout and SignalControl(
            self._signal_layout, self._state, self.controls
        )
        self._runs_to_end = False
        self._log: deque[tuple[Array, ...]] = deque(maxlen=_MAX_LOGGED_STEPS)
        self._annotator = Annotator(scenario, self.trips)
        self._action_count = 0
        return self._state
