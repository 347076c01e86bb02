"""The `building` world: an evacuation in metres and seconds."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import IO, Any

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Ints
from jostle.worlds.building import constants
from jostle.worlds.building.loading import load_scenario
from jostle.worlds.building.mesh.layout import BuildingLayout
from jostle.worlds.building.options import BuildingOptions
from jostle.worlds.building.output.inputs import describe_scenario
from jostle.worlds.building.output.render_geometry import build_render_geometry
from jostle.worlds.building.output.trajectories import TrajectoryWriter
from jostle.worlds.building.simulation.closures import ClosureSchedule
from jostle.worlds.building.simulation.observation import fill_rows
from jostle.worlds.building.simulation.occupants import OccupantAssignment
from jostle.worlds.building.simulation.reset import reset_episodes
from jostle.worlds.building.simulation.routes import build_routing_data
from jostle.worlds.building.simulation.state import create_state, estimate_replica_bytes
from jostle.worlds.building.simulation.static_data import (
    BuildingStaticData,
    OccupantData,
    RoutingData,
    TimeLimits,
)
from jostle.worlds.building.simulation.step import advance_to_decisions, apply_actions
from jostle.worlds.common.state import restore_tables, serialize_tables
from jostle.worlds.common.validation import validate_options
from jostle.worlds.grid.constants import DISTANCE
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import Export, WorldKind
from jostle.worlds.protocol import (
    Annotations,
    Incident,
    Outcome,
    Rows,
    Scenery,
    Status,
    World,
    WorldSetup,
    WorldSpec,
)

MAX_STATE_BYTES = 4 << 30  # summed over all replicas
TRAINING_OCCUPANTS = 20
TRAINING_REPLICAS = 1024
EVALUATION_OCCUPANTS = 200
# The time limits are these margins plus the slowest occupant's unimpeded evacuation time.
TRAINING_MARGIN_S = 60.0
GRIDLOCK_MARGIN_S = 300.0


def _create_congestion_plot(world: BuildingWorld, file: IO[str]) -> Export:
    # Imported here because matplotlib is slow to import.
    from jostle.worlds.building.output.congestion_plot import CongestionPlotWriter

    return CongestionPlotWriter(world, file)


class BuildingWorld(World):
    """Evacuation of a building, with one seat for each occupant and a tick of 0.2 s.

    A life's final row carries the tick in which its last step started.

    Attributes:
        layout: The building's geometry and cell graph.
        occupants: Each seat's group, exits and start cells.
        schedule: When exits and stairs close.

    Raises:
        InputError: If the options or the scenario are invalid, or the state of all replicas would
            exceed `MAX_STATE_BYTES`.
    """

    revision = 2
    kind = WorldKind(
        "building:practice",
        "jostle.worlds.building.output.metrics:BuildingMetrics",
        exports={"trajectories": TrajectoryWriter, "queues": _create_congestion_plot},
        algo="q",
        max_respawn_count=0,
        invariants="jostle.worlds.testing.buildings:check_invariants",
        agent="walker",
        tick_s=constants.TICK_S,
        unit="m",
        map_cell=constants.CELL_M,
        incidents={"crashed": "bump", "timed_out": "failure to leave", "trapped": "trapped walker"},
        actions=constants.ACTION_NAMES,
        exhibits=("density", "remaining", "exits"),
    )

    def __init__(self, setup: WorldSetup) -> None:
        options = validate_options(BuildingOptions, setup.options, "world")
        scenario, warnings = load_scenario(setup.name.partition(":")[2], options)
        self._scenario = scenario
        self.layout = BuildingLayout(scenario)
        self.schedule = ClosureSchedule(self.layout, options.closed)
        default_count = TRAINING_OCCUPANTS if setup.training else EVALUATION_OCCUPANTS
        agents = setup.agents
        if agents is None and setup.training and scenario.groups:
            agents = min(default_count, sum(group.occupant_count for group in scenario.groups))
        self.occupants = OccupantAssignment(
            self.layout, scenario.groups, agents, default_count, not setup.training
        )
        self.warnings = (*warnings, *self.occupants.warnings)
        occupant_data = self.occupants.data
        graph = self.layout.graph
        routing = build_routing_data(
            self.layout, scenario.route_choice, self.occupants.exit_sets, self.schedule
        )
        seat_count = len(occupant_data.group)
        self._max_replicas = MAX_STATE_BYTES // estimate_replica_bytes(
            seat_count, graph, routing.routes
        )
        if setup.replicas > self._max_replicas:
            raise InputError(
                f"{setup.replicas:,} episodes at once are too many: for {seat_count:,} people in "
                f"this building the limit is {self._max_replicas:,}; lower --episodes, or in "
                "training --set replicas=N"
            )
        time_limits = _compute_time_limits(occupant_data, routing, options, setup.training)
        self._static = BuildingStaticData(
            graph, occupant_data, routing, time_limits, self.layout.origin
        )

        stored_options = options.model_dump(mode="json", include={"closed", "time_limit_s"})
        stored_options["scenario"] = scenario.model_dump(mode="json", exclude_defaults=True)
        self.setup = replace(setup, agents=seat_count, options=stored_options)
        observation_high = np.ones(constants.OBSERVATION_SIZE, np.float32)
        observation_high[DISTANCE] = 2 + routing.max_distance_m // constants.CELL_M
        self.spec = WorldSpec(
            seat_count,
            np.zeros_like(observation_high),
            observation_high,
            action_choices=constants.ACTION_COUNT,
        )
        # A step has at most two rows per seat: one life ends, and the next starts.
        self._rows = Rows.allocate_empty(
            2 * setup.replicas * seat_count, constants.OBSERVATION_SIZE
        )

    def reset(self) -> Rows:
        """Start the first episode of each replica, and return a row for each occupant."""
        setup = self.setup
        static = self._static
        seat_count = self.spec.seats
        self._state = create_state(
            setup.replica_ids, setup.seed, seat_count, static.graph, static.routing.routes
        )
        self._recorded = np.zeros(setup.replicas, np.bool_)
        self._step_records: list[Arrays] = []
        rows = self._advance_replicas(ended_count=0, auto_reset=True)
        self._record_steps(np.arange(seat_count), tick=-1)
        return rows

    def step(self, actions: Array) -> Rows:
        """Apply an action for each deciding row, and advance to the next decisions.

        Raises:
            ValueError: If `actions` has the wrong shape, or a value that is out of range.
        """
        state = self._state
        actions = np.array(actions, np.int64)
        in_range = ((actions >= 0) & (actions < constants.ACTION_COUNT)).all()
        if actions.shape != (state.replicas["deciding_count"].sum(),) or not in_range:
            raise ValueError(
                f"actions must have one value from 0 to {constants.WAIT_ACTION} for each deciding "
                f"row; got {actions}"
            )
        tick = int(state.replicas["tick"][0])
        ended_count = apply_actions(state, self._static, actions, self._rows)
        fill_rows(state, self._static, self._rows, 0, ended_count)
        self._record_steps(
            np.flatnonzero(state.occupants["step_started_at"][0] >= tick * constants.TICK_S), tick
        )
        return self._advance_replicas(ended_count, auto_reset=self.setup.training)

    def _advance_replicas(self, ended_count: int, auto_reset: bool) -> Rows:
        state = self._state
        static = self._static
        if auto_reset:
            needs_reset = state.replicas["inside_count"] == 0
            reset_episodes(state, static.occupants, static.routing.routes.fields, needs_reset)
        row_count = advance_to_decisions(state, static, self._rows, ended_count)
        fill_rows(state, static, self._rows, ended_count, row_count)
        return Rows._make([column[:row_count].copy() for column in self._rows])

    def _record_steps(self, seats: Ints, tick: int) -> None:
        """Keep the first replica's new steps, for the trajectory export."""
        if len(seats) and self.setup.first_replica == 0 and not self.setup.training:
            occupants = self._state.occupants[0, seats]
            self._step_records.append(
                {
                    "step_seat": seats,
                    "step_tick": np.full(len(seats), tick),
                    "step_previous_node": occupants["previous_node"],
                    "step_node": occupants["node"],
                    "step_started_at": occupants["step_started_at"],
                    "step_ends_at": occupants["ready_at"],
                }
            )

    def recipe(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Return the training defaults. `gamma` is low because every step is rewarded."""
        replicas = min(TRAINING_REPLICAS, max(self._max_replicas // 8, 1))
        q = {"alpha": 0.1, "gamma": 0.3, "epsilon": 0.4, "epsilon_decay": 2}
        return {"replicas": replicas, "steps": 8_000_000, "q": q}

    @property
    def over(self) -> bool:
        return not self._state.replicas["inside_count"].any()

    def take_records(self) -> Arrays:
        """Return the records made since the previous call.

        The `step_*` arrays hold the steps of the first replica. The others hold the results of
        the episodes that have ended, for each occupant, section or cell.
        """
        state = self._state
        steps = self._step_records
        self._step_records = []
        records = {
            name: np.concatenate([step[name] for step in steps])
            for name in (steps[0] if steps else ())
        }
        ended = np.flatnonzero((state.replicas["inside_count"] == 0) & ~self._recorded)
        self._recorded[ended] = True
        if len(ended):
            nodes = state.nodes[ended]
            replica_index, cell = np.nonzero(nodes["queued_s"] + nodes["congested_s"])
            records |= {
                "replica": state.replicas["replica_id"][ended],
                "start_node": state.occupants["start_node"][ended],
                "is_trapped": state.occupants["is_trapped"][ended],
                "cleared_at": state.cleared_at[ended],
                "last_node": state.occupants["node"][ended],
                "exited_at": state.occupants["exited_at"][ended],
                "ended_at": state.replicas["tick"][ended] * constants.TICK_S,
                "queued_cell": cell,
                "queued_s": nodes["queued_s"][replica_index, cell],
                "congested_s": nodes["congested_s"][replica_index, cell],
            }
        return records

    def scenery(self) -> Scenery:
        """Return the static geometry for rendering."""
        return build_render_geometry(self.layout, self.schedule)

    def describe_inputs(self) -> dict[str, str]:
        """Return the scenario's rules, storeys, groups, exits, stairs and doors as text."""
        return describe_scenario(self._scenario, self)

    def annotate(self, rows: Rows) -> Annotations:
        """Return each life's group, speed, pre-movement time and exit, and the current state."""
        occupants = self.occupants
        graph = self.layout.graph
        facts: list[tuple[int, dict[str, Any]]] = []
        incidents = []
        replica_indices = rows.replica - self.setup.first_replica
        for row in np.flatnonzero((rows.status != Status.ACTING) | (rows.outcome != Outcome.NONE)):
            life = int(rows.life[row])
            seat = rows.seat[row]
            occupant = self._state.occupants[replica_indices[row], seat]
            if rows.status[row] == Status.NEW:
                attributes = {"speed": occupant["speed"], "delay_s": occupant["ready_at"]}
                group = {"group": occupants.group_names[occupants.data.group[seat]]}
                facts.append((life, group | {k: round(float(v), 2) for k, v in attributes.items()}))
            elif rows.outcome[row] == Outcome.ARRIVED:
                # Match by position, since in training a new life may already have the seat.
                position = rows.position[row] + self.layout.origin
                distances = abs(graph.position[graph.cell_count :] - position).sum(axis=1)
                exit_ = graph.exit_index[graph.cell_count + distances.argmin()]
                facts.append((life, {"exit": self.layout.exits[exit_].name}))
            elif rows.outcome[row] == Outcome.CRASHED:
                incidents.append(Incident("crashed", [life]))
            elif occupant["is_trapped"]:
                incidents.append(Incident("trapped", [life]))
        phase = self._state.replicas["phase"][replica_indices].max(initial=0)
        is_closed = self.schedule.bits & self.schedule.data.masks[phase]
        return Annotations(
            incidents,
            facts,
            closed=[self.layout.closables[index].title for index in np.flatnonzero(is_closed)],
            speeds=self._state.occupants["mean_speed"][replica_indices, rows.seat],
        )

    def state(self) -> Arrays:
        """Return a copy of the mutable state, by field name."""
        return serialize_tables(self._state._asdict())

    def restore(self, state: Arrays) -> None:
        """Load a state that `state` returned."""
        self.reset()
        restore_tables(self._state._asdict(), state)


def _compute_time_limits(
    occupants: OccupantData, routing: RoutingData, options: BuildingOptions, training: bool
) -> TimeLimits:
    """Derive the time limits from the longest unimpeded evacuation of any occupant."""
    # Each closure may send an occupant back from the far end of the building.
    distance_m = routing.max_distance_m * (1 + int(routing.closures.masks[-1]).bit_count())
    walk_s = distance_m / occupants.speed["min"].min()
    unimpeded_s = float(occupants.pre_movement["max"].max() + walk_s)
    default_s = unimpeded_s + TRAINING_MARGIN_S if training else math.inf
    return TimeLimits(options.time_limit_s or default_s, unimpeded_s + GRIDLOCK_MARGIN_S)
