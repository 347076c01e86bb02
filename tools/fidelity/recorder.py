"""Recording of a stock MetaDrive episode, with Bullet's full state before each step."""

from contextlib import closing
from itertools import pairwise
from typing import Any

import numpy as np

from jostle.tools.fidelity.drivers import Driver
from jostle.tools.fidelity.recording import Recording
from jostle.worlds.arrays import Array, Floats
from jostle.worlds.driving.constants import STEP_S, SUBSTEPS, TOLL_WAIT_STEPS
from jostle.worlds.driving.scenario import Scenario
from jostle.worlds.metadrive.episode import Episode
from jostle.worlds.metadrive.exporter import get_roads
from jostle.worlds.traffic.dynamics import BODY, GRAVITY_M_S2
from jostle.worlds.traffic.library import load_maps
from jostle.worlds.traffic.state import CAR, VehicleStatus

_SUBSTEP_S = STEP_S / SUBSTEPS


def record_episode(scenario: Scenario, driver: Driver, max_steps: int) -> Recording:
    """Record up to `max_steps` steps of the scenario's first episode, played by `driver`."""
    snapshots = []
    results = []
    with closing(Episode(scenario, scenario.setup.seed, scenario.get_map_seed(0))) as episode:
        reader = _StateReader(episode.env, scenario)
        episode_step = episode.initial_step
        while episode.tick < max_steps and not episode.over:
            snapshots.append(reader.read_state())
            names = list(episode.env.agents)
            actions = driver(
                names, episode_step.observation[[episode_step.names.index(name) for name in names]]
            )
            episode_step = episode.step(actions)
            step_columns = (
                episode_step.outcome,
                episode_step.reward,
                episode_step.motion[:, :2],
                episode_step.observation,
            )
            results.append((actions, *(column[: len(names)] for column in step_columns)))
    columns = (*zip(*snapshots, strict=True), *zip(*results, strict=True))
    return Recording._make(np.concatenate(parts, dtype=parts[0].dtype) for parts in columns)


class _StateReader:
    """Converts the state of a running MetaDrive environment to `traffic` records."""

    def __init__(self, env: Any, scenario: Scenario) -> None:
        self._env = env
        self._seat_count = scenario.agent_count
        self._tables = load_maps(scenario, [scenario.get_map_seed(0)])[0].tables
        self._road_indices = {nodes: road_index for road_index, nodes in enumerate(get_roads(env))}
        legs = self._tables["legs"]["road"].tolist()
        leg_ranges = self._tables["routes"][["first_leg", "last_leg"]].tolist()
        self._first_legs = {tuple(legs[first : last + 1]): first for first, last in leg_ranges}
        self._wrecks: dict[str, tuple[float, ...]] = {}
        self._lives: dict[str, int] = {}

        # Bullet moves a car by the velocity that it had before its wheels' last impulses.
        self._substep_velocities: dict[str, Floats] = {}
        substep = env.engine.step_physics_world

        def record_velocities_and_step() -> None:
            self._substep_velocities = {
                name: _read_velocity(car) for name, car in env.agents.items()
            }
            substep()

        env.engine.step_physics_world = record_velocities_and_step

    def read_state(self) -> tuple[Array, Array, Array]:
        """Return a `CAR` and a `BODY` record for each seat, and the shared toll timer."""
        manager = self._env.agent_manager
        cars = np.zeros(self._seat_count, CAR)
        bodies = np.zeros(self._seat_count, BODY)
        shared_observer = manager._init_observations["agent0"]
        for seat, (name, vehicle) in enumerate(self._env.agents.items()):
            bodies[seat] = self._read_body(name, vehicle)
            self._fill_car(cars[seat], name, vehicle.navigation)
            cars[seat]["shares_toll_timer"] = self._env.observations[name] is shared_observer
        for seat, (vehicle, remaining_steps) in enumerate(
            manager._dying_objects.values(), len(self._env.agents)
        ):
            name = manager.object_to_agent(vehicle.name)
            if name not in self._wrecks:
                self._wrecks[name] = self._read_body(name, vehicle)
            bodies[seat] = self._wrecks[name]
            cars[seat]["status"] = VehicleStatus.WRECKED
            cars[seat]["remaining_wreck_steps"] = remaining_steps
        return cars, bodies, np.array([getattr(shared_observer, "in_toll_time", 0)])

    def _fill_car(self, car: Any, name: str, navigation: Any) -> None:
        """Fill a `CAR` record with the route position and toll state of the car called `name`."""
        route = tuple(self._road_indices[nodes] for nodes in pairwise(navigation.checkpoints))
        *nodes, lane = navigation.current_lane.index
        car["status"] = VehicleStatus.DRIVING
        car["age_steps"] = self._env.episode_lengths[name]
        car["life"] = self._lives.setdefault(name, len(self._lives))
        car["lane"] = self._tables["roads"]["first_lane"][self._road_indices[tuple(nodes)]] + lane
        car["leg"] = self._first_legs[route] + navigation._target_checkpoints_index[0]
        car["last_leg"] = self._first_legs[route] + len(route) - 1
        timers = getattr(self._env, "stay_time_manager", None)
        if timers and name in timers.entry_time:
            exit_step = timers.exit_time.get(name, self._env.episode_step + 1)
            car["toll_steps"] = exit_step - timers.entry_time[name]
            car["left_toll_early"] = (
                name in timers.exit_time and car["toll_steps"] < TOLL_WAIT_STEPS
            )

    def _read_body(self, name: str, vehicle: Any) -> tuple[float, ...]:
        """Return the fields of a `BODY`, advancing the reported pose by its one substep of lag."""
        matrix = np.array(vehicle.origin.getMat(), float)
        velocity = _read_velocity(vehicle)
        position = matrix[3, :3]
        axes = np.array([matrix[1, :3], -matrix[0, :3], matrix[2, :3]])
        if name in self._substep_velocities:
            # A collision changes the velocity within the substep, far more than the wheels do.
            linear, angular = velocity if vehicle.crash_vehicle else self._substep_velocities[name]
            position = position + (linear - (0, 0, GRAVITY_M_S2 * _SUBSTEP_S)) * _SUBSTEP_S
            turning = np.cross(angular * _SUBSTEP_S, axes)
            axes = axes + turning + np.cross(angular * _SUBSTEP_S, turning) / 2
        cos, sin = axes[0, :2] / np.hypot(*axes[0, :2])
        linear = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ velocity[0]
        pose = *position, cos, sin, np.arcsin(axes[1, 2]), -np.arcsin(axes[0, 2])
        controls = 0, 0, 0, 0
        return *pose, *linear, *axes @ velocity[1], *controls, *vehicle.position, *vehicle.heading


def _read_velocity(vehicle: Any) -> Floats:
    """Return a vehicle's linear and angular velocity in the world frame, as [2, 3]."""
    return np.array(
        [tuple(vehicle.body.getLinearVelocity()), tuple(vehicle.body.getAngularVelocity())]
    )
