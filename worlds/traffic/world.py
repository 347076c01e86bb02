"""The `traffic` world, which steps many replicas of MetaDrive's scenes with numba kernels."""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Ints
from jostle.worlds.common.jit import jit_kernel
from jostle.worlds.common.spatial_index import UniformGridIndex, index_boxes
from jostle.worlds.common.state import restore_tables, serialize_tables
from jostle.worlds.driving.constants import HORIZON_STEPS
from jostle.worlds.driving.metadata import build_driving_kind
from jostle.worlds.driving.raycast import compute_atan2
from jostle.worlds.driving.scenario import build_shared_spec
from jostle.worlds.driving.training_defaults import build_training_defaults
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import (
    Annotations,
    Incident,
    Outcome,
    Rows,
    Scenery,
    Status,
    World,
    WorldSetup,
)
from jostle.worlds.streams import substream
from jostle.worlds.traffic.actions import add_heading_noise, apply_actions
from jostle.worlds.traffic.collision import compute_bounding_radius, detect_collisions, update_boxes
from jostle.worlds.traffic.dynamics import advance_vehicles
from jostle.worlds.traffic.library import get_export_notices, load_maps
from jostle.worlds.traffic.map_batch import MapBatch, concatenate_maps
from jostle.worlds.traffic.map_validation import is_route_blocked
from jostle.worlds.traffic.navigation import locate_cars
from jostle.worlds.traffic.options import (
    TrafficOptions,
    find_unused_aids,
    get_effective_options,
    get_revision,
    get_training_map_seeds,
    parse_scenarios,
)
from jostle.worlds.traffic.reward_shaping import apply_guidance, build_guidance_table
from jostle.worlds.traffic.sensors import Observer
from jostle.worlds.traffic.spawning import (
    SpawnConfig,
    advance_clocks,
    remove_finished_cars,
    spawn_cars,
)
from jostle.worlds.traffic.state import TrafficState, create_state
from jostle.worlds.traffic.termination import evaluate_cars

TRAINING_ROWS = 2880  # rows per training step; enough to amortize the messaging cost
_SHIPPED_MAPS_WARNING = "without MetaDrive, the ten random maps that ship are played in turn"


class _StaticData(NamedTuple):
    """The maps, spatial indexes and configuration, which do not change while a world runs."""

    maps: MapBatch
    lane_grid: UniformGridIndex
    border_grid: UniformGridIndex
    observer: Observer
    spawn_config: SpawnConfig
    guidance_table: Array


class TrafficWorld(World):
    """A batched model of one driving scene, or of several that share an observation layout.

    In evaluation the replicas cycle through the scenes. In training each episode samples a scene,
    and then one of its maps.
    """

    kind = build_driving_kind("traffic:intersection")

    def __init__(self, setup: WorldSetup) -> None:
        self._scenarios, self.setup = parse_scenarios(setup)
        self.spec = build_shared_spec(self._scenarios)
        self.repairs = tuple(label for scenario in self._scenarios for label in scenario.repairs)
        self._options = get_effective_options(self._scenarios[0])
        self._margin_m = np.float32(self._options.collision_margin_m)
        self._has_toll = self._scenarios[0].scene.sensors.has_toll
        self._map_seeds = [self._get_map_seeds(scene) for scene in range(len(self._scenarios))]
        warnings = map(get_export_notices, self._scenarios, self._map_seeds, strict=True)
        self.warnings = tuple(chain(*warnings))
        has_map_seeds = any(scenario.options.map_seeds for scenario in self._scenarios)
        if has_map_seeds and "map_seeds" not in setup.options:
            self.warnings += (_SHIPPED_MAPS_WARNING,)
        self.revision = get_revision(setup, self._scenarios)
        self._driving_indices: Ints = np.empty(0, np.uint32)  # the cars that act in the next step

    @classmethod
    def find_unused_options(cls, setup: WorldSetup) -> dict[str, str]:
        """Return the training aids that are disabled although no scene would use them."""
        return find_unused_aids(setup)

    def recipe(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Return the scenes' training defaults, with enough replicas for `TRAINING_ROWS` seats."""
        has_guided_scene = any(scenario.scene.turning_share for scenario in self._scenarios)
        is_guided = self._options.guidance and has_guided_scene
        neutral_values = 0, TrafficOptions().turning_reward
        if not is_guided and self._options.turning_reward not in neutral_values:
            raise InputError("world.turning_reward has no effect without guidance")
        batch = {"replicas": TRAINING_ROWS // self.spec.seats}
        return batch | build_training_defaults(self._scenarios, chosen)

    def reset(self) -> Rows:
        """Seed each replica, assign its map in evaluation, and spawn the first cars."""
        self._state = self._create_state()
        replicas = self._state.replicas
        spawn_config = self._static_data.spawn_config
        replica_ids = self.setup.replica_ids
        stream_key = self.setup.seed % 2**63
        replicas["id"] = replica_ids
        replicas["rng_key"] = [substream(stream_key, replica_id) for replica_id in replica_ids]
        if not self.setup.training:
            for replica, replica_id in zip(replicas, replica_ids, strict=True):
                scene, seed = self._get_evaluation_map(replica_id)
                map_offset = self._map_seeds[scene].index(seed)
                replica["map_index"] = spawn_config.first_map[scene] + map_offset
                replica["agent_count"] = spawn_config.agent_counts[scene]
        self._driving_indices = self._driving_indices[:0]
        return self._finish_step()

    def step(self, actions: Array) -> Rows:
        """Advance 0.1 s. `actions` has steering and throttle in [-1, 1], as [deciding rows, 2]."""
        self._simulate_step(actions)
        return self._finish_step()

    def step_unwatched(self, actions: Array) -> Rows:
        """Step without observing the cars that continue, except in a scene with a toll."""
        self._simulate_step(actions)
        return self._finish_step(observe_all=self._has_toll)  # observing advances the toll timer

    def _simulate_step(self, actions: Array) -> None:
        """Apply `actions`, then run the dynamics, localization, collision and reward kernels."""
        car_indices = self._driving_indices
        actions = np.ascontiguousarray(actions, np.float32)
        expected_shape = len(car_indices), 2
        if actions.shape != expected_shape and (actions.size or len(car_indices)):
            raise InputError(f"expected actions of shape {expected_shape}, not {actions.shape}")
        maps, lane_grid, border_grid, _, _, guidance_table = self._static_data
        state = self._state
        advance_clocks(state)
        apply_actions(maps.rules, state, car_indices, actions.reshape(-1, 2))
        if any(noise := (self._options.heading_noise_rad, self._options.yaw_rate_noise_rad_s)):
            add_heading_noise(state, car_indices, *noise)
        advance_vehicles(state.bodies, car_indices)
        update_boxes(maps, state)
        locate_cars(maps, lane_grid, state, car_indices)
        detect_collisions(maps.borders, border_grid, state, car_indices, self._margin_m)
        evaluate_cars(maps, state, car_indices, self._has_toll)
        if self._options.guidance:
            apply_guidance(maps, guidance_table, state, car_indices)

    @property
    def over(self) -> bool:
        """Whether an evaluation has passed `HORIZON_STEPS` and every car has finished."""
        if self.setup.training or len(self._driving_indices) or not hasattr(self, "_state"):
            return False
        return bool(self._state.replicas["tick"][0] >= HORIZON_STEPS)

    def scenery(self) -> Scenery:
        """Return the geometry of the first replica's map or, in training, of the first map."""
        scene = 0
        seed = self._map_seeds[0][:1]
        if not self.setup.training:
            scene, *seed = self._get_evaluation_map(self.setup.first_replica)
        return load_maps(self._scenarios[scene], seed)[0].scenery

    def annotate(self, rows: Rows) -> Annotations:
        """Report whom each crashed car hit, and the replica's map on an evaluation's first step."""
        if self.setup.training or rows.tick.any():
            return Annotations(self._find_collisions(rows))
        scene, seed = self._get_evaluation_map(int(rows.replica[0]))
        return Annotations(scenery=load_maps(self._scenarios[scene], [seed])[0].scenery)

    def _find_collisions(self, rows: Rows) -> list[Incident]:
        """Return an incident for each life in `rows` that hit a car, a wreck or a toll booth."""
        incidents = []
        for row in np.flatnonzero(rows.outcome == Outcome.CRASHED.value):
            replica_index = rows.replica[row] - self.setup.first_replica
            lives = self._state.collision_lives[replica_index * self.spec.seats + rows.seat[row]]
            if lives[0] == rows.life[row]:
                incidents.append(Incident("crashed", lives.tolist()))
            else:
                life = int(rows.life[row])
                incidents.append(Incident("crashed", [life], cause="into a toll booth"))
        return incidents

    def state(self) -> Arrays:
        """Return a copy of the replica, car and body tables, and of the acting cars' indices."""
        driving_indices = {"driving_indices": self._driving_indices}
        return serialize_tables(self._state.saved_tables | driving_indices)

    def restore(self, state: Arrays) -> None:
        """Load the result of `state`. Raises `InputError` if it does not fit this world."""
        self._state = self._create_state()
        restore_tables(self._state.saved_tables, state)
        self._driving_indices = state["driving_indices"].astype(np.uint32)

    @cached_property
    def _static_data(self) -> _StaticData:
        """The static data, built at the first reset because a command may need only the `spec`."""
        scenarios = self._scenarios
        options = self._options
        tables_by_scene = [self._load_scene_tables(scene) for scene in range(len(scenarios))]
        tables = list(chain(*tables_by_scene))
        map_counts = list(map(len, tables_by_scene))
        map_batch = concatenate_maps(tables)
        reach_m = compute_bounding_radius(self._margin_m)
        if options.even_reward:
            map_batch.rules["negative_roads_reverse_reward"] = False
        lane_grid = index_boxes(
            [map_tables["lane_bounds"] for map_tables in tables], 0.0, cell_m=4.0
        )
        border_grid = index_boxes(
            [map_tables["borders"] for map_tables in tables], reach_m, cell_m=2.0
        )
        spawn_config = SpawnConfig(
            agent_counts=np.array([scenario.agent_count for scenario in scenarios]),
            stall_steps=np.array([scenario.stall_steps for scenario in scenarios]),
            first_map=np.cumsum([0, *map_counts]),
            min_agent_fraction=options.least_agent_share,
            episode_steps=options.episode_steps * self.setup.training,
            has_staggered_starts=options.staggered_starts,
            stock_parking_respawn=any(
                scenario.options.stock_parking_respawn for scenario in scenarios
            ),
            shared_toll_timer=options.own_toll_timers is False,
        )
        observer = Observer(scenarios[0].scene.sensors, map_batch, tables)
        scenes = [
            scenarios[scene_index].scene
            for scene_index, maps in enumerate(tables_by_scene)
            for _ in maps
        ]
        guidance_table = build_guidance_table(map_batch, scenes, options.turning_reward)
        return _StaticData(
            map_batch, lane_grid, border_grid, observer, spawn_config, guidance_table
        )

    def _load_scene_tables(self, scene: int) -> list[Arrays]:
        """Load the tables of a scene's maps. `passable_maps` excludes the blocked ones."""
        maps = [
            road_map.tables
            for road_map in load_maps(self._scenarios[scene], self._map_seeds[scene])
        ]
        if not (self._options.passable_maps and self._scenarios[scene].scene.has_random_maps):
            return maps
        if passable_maps := [tables for tables in maps if not is_route_blocked(tables)]:
            return passable_maps
        raise InputError("with world.stock_ramps, every selected map has a ramp across the road")

    def _get_map_seeds(self, scene: int) -> list[int]:
        """Return the seeds of the maps that this world needs for the scene at index `scene`."""
        if self.setup.training:
            return get_training_map_seeds(self._scenarios[scene])
        evaluation_maps = map(self._get_evaluation_map, self.setup.replica_ids)
        return sorted({seed for scene_index, seed in evaluation_maps if scene_index == scene})

    def _get_evaluation_map(self, replica: int) -> tuple[int, int]:
        """Return the scene index and the map seed that a replica plays in evaluation."""
        map_index, scene = divmod(replica, len(self._scenarios))
        return scene, self._scenarios[scene].get_map_seed(map_index)

    def _create_state(self) -> TrafficState:
        """Allocate an empty state that fits any of this world's maps."""
        max_booth_count = int(np.diff(self._static_data.maps.booth_starts).max())
        return create_state(self.setup.replicas, self.spec.seats, max_booth_count)

    def _finish_step(self, observe_all: bool = True) -> Rows:
        """Remove finished cars, spawn new ones, and return the rows of those that acted or are new.

        As in MetaDrive, the cars that acted observe a car that has just arrived, but not a new one.
        If `observe_all` is false, only finished cars get observations.
        """
        maps, lane_grid, _, observer, spawn_config, _ = self._static_data
        state = self._state
        acted_indices = self._driving_indices
        acted_count = len(acted_indices)
        rows = Rows.allocate_empty(acted_count + len(state.cars), self.spec.observation_size)
        _write_rows(state, acted_indices, rows, 0)
        if observe_all:
            observer.write_observations(state, acted_indices, rows.observation)
        elif len(ended_rows := np.flatnonzero(rows.status[:acted_count] > Status.ACTING.value)):
            final_observations = rows.observation[ended_rows]
            observer.write_observations(state, acted_indices[ended_rows], final_observations)
            rows.observation[ended_rows] = final_observations

        driving_indices = np.empty(len(state.cars), np.uint32)
        remaining_count = remove_finished_cars(state, acted_indices, driving_indices)
        spawned_count = spawn_cars(maps, state, spawn_config, driving_indices[remaining_count:])
        self._driving_indices = driving_indices[: remaining_count + spawned_count]
        if spawned_count:
            spawned_indices = self._driving_indices[remaining_count:]
            update_boxes(maps, state)
            locate_cars(maps, lane_grid, state, spawned_indices)
            _write_rows(state, spawned_indices, rows, acted_count)
            if observe_all:
                observer.write_observations(state, spawned_indices, rows.observation[acted_count:])
        return Rows._make(column[: acted_count + spawned_count] for column in rows)


@jit_kernel
def _write_rows(state: TrafficState, car_indices: Ints, rows: Rows, first_row: int) -> None:
    """Write every column but the observation for `car_indices`, starting at `first_row`."""
    for row, car_index in enumerate(car_indices, first_row):
        car = state.cars[car_index]
        body = state.bodies[car_index]
        replica = state.replicas[car.replica_index]
        if car.outcome == Outcome.NONE:
            status = Status.ACTING if car.age_steps else Status.NEW
        elif car.outcome == Outcome.TIMED_OUT or car.outcome == Outcome.INTERRUPTED:
            status = Status.CUT_OFF
        else:
            status = Status.ENDED
        rows.replica[row] = replica.id
        rows.seat[row] = car_index - car.replica_index * state.seat_count
        rows.life[row] = car.life
        rows.tick[row] = replica.tick
        rows.reward[row] = car.reward
        rows.status[row] = status.value
        rows.outcome[row] = car.outcome
        rows.position[row, 0] = body.reported_x
        rows.position[row, 1] = body.reported_y
        rows.heading[row] = compute_atan2(body.reported_sin, body.reported_cos)
