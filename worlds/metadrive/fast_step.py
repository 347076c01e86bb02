"""A faster MetaDrive step that gives identical positions, rewards and outcomes.

Bullet receives the same calls, and MetaDrive's own code still localizes cars, computes rewards,
terminates and respawns. Unused bookkeeping is skipped, and observations are computed in a batch.
"""

import math
from functools import cached_property
from typing import Any

from jostle.worlds.driving.constants import COASTING_BRAKE_N_S, MAX_SPEED_KM_H, SUBSTEPS
from jostle.worlds.driving.scenario import Scenario
from jostle.worlds.metadrive.episode import Episode
from jostle.worlds.metadrive.fast_sensors import FastSensors
from jostle.worlds.metadrive.patches import Car, register_car

_CACHED_POSE_ATTRIBUTES = ("position", "heading_theta", "heading", "speed_km_h")


class _FastCar(Car):  # type: ignore[misc]
    """The stock car with a cached pose, read from Bullet once per step and not some fifty times."""

    position = cached_property(Car.position.fget)
    heading_theta = cached_property(Car.heading_theta.fget)
    heading = cached_property(Car.heading.fget)
    speed_km_h = cached_property(Car.speed_km_h.fget)

    def clear_pose_cache(self) -> None:
        """Discard the cached pose, so that the next access reads it from Bullet."""
        for name in _CACHED_POSE_ATTRIBUTES:
            self.__dict__.pop(name, None)

    def set_position(self, position: Any, height: float | None = None) -> None:
        self.clear_pose_cache()
        super().set_position(position, height)

    def set_heading_theta(self, heading_theta: float, in_rad: bool = True) -> None:
        self.clear_pose_cache()
        super().set_heading_theta(heading_theta, in_rad)

    def apply_action(self, steering: float, throttle: float) -> None:
        """Replace `before_step`: set the wheels' controls from an action within [-1, 1]."""
        self._init_step_info()
        self.last_position = self.position
        self.last_heading_dir = self.heading
        self.steering = steering
        self.throttle_brake = throttle
        if throttle >= 0:
            engine_input = 0.0 if self.speed_km_h > MAX_SPEED_KM_H else throttle
            brake = COASTING_BRAKE_N_S
        elif self.enable_reverse:
            engine_input = throttle
            brake = 0.0
        else:
            engine_input = 0.0
            brake = -throttle * self.config["max_brake_force"]
        force = engine_input * self.config["max_engine_force"]
        wheels = self.system
        for wheel in range(4):
            wheels.setBrake(brake, wheel)
            wheels.applyEngineForce(force, wheel)
        for front_wheel in range(2):
            wheels.setSteeringValue(steering * self.max_steering, front_wheel)

    def update_lane_and_contacts(self) -> None:
        """Replace `after_step`, skipping navigation values, fuel use and statistics."""
        self.clear_pose_cache()
        navigation = self.navigation
        if lanes := self._find_current_lanes(navigation):
            navigation._current_lane = min(lanes, key=lambda lane: lane.distance(self.position))
        else:
            navigation.update_localization(self)  # on the next road, or off its route
        self._state_check()

    def _find_current_lanes(self, navigation: Any) -> list[Any]:
        """Return the lanes of the current road that are under the car and point its way.

        MetaDrive would also compute the distance to every other lane that crosses this point.
        """
        (x, y) = self.position
        (cos, sin) = self.heading
        ray_result = self.engine.physics_world.static_world.rayTestAll((x, y, 1.0), (x, y, -1.0))
        lanes_by_index = {lane.index: lane for lane in navigation.current_ref_lanes}
        lanes = []
        for hit in ray_result.getHits():
            surface = hit.node.getPythonTag(hit.node.name)
            if surface is not None and (lane := lanes_by_index.get(surface.base_object_name)):
                heading = lane.heading_theta_at(lane.local_coordinates(self.position)[0])
                if math.cos(heading) * cos + math.sin(heading) * sin > 0:
                    lanes.append(lane)
        return lanes


class _FastStepMixin:
    """Replaces both halves of `BaseEnv.step`. The scene's `step` still ends and respawns cars."""

    fast_sensors: FastSensors
    _cached_agents: dict[str, Any] | None = None

    def __init__(self, config: dict[str, Any], seed: int) -> None:
        config["vehicle_config"] = {"vehicle_model": register_car(_FastCar)}
        super().__init__(config, seed)  # type: ignore[call-arg]

    @property
    def agents(self: Any) -> Any:
        """The active cars by name, cached during a step. MetaDrive rebuilds this per lookup."""
        return self._cached_agents or self.agent_manager.active_agents

    def _step_simulator(self: Any, actions: dict[str, list[float]]) -> None:
        """Apply the actions, run the physics substeps, and update each car's lane and contacts."""
        engine = self.engine
        cars = self.agents
        engine.episode_step += 1
        for name, car in cars.items():
            car.apply_action(*actions[name])
        self.agent_manager.before_step()  # with actuation disabled, this only ages the wrecks
        engine.spawn_manager.step()
        for _ in range(SUBSTEPS):
            engine.step_physics_world()
        for car in cars.values():
            car.update_lane_and_contacts()

    def _get_step_return(self: Any, actions: Any, engine_info: None) -> tuple[dict[str, Any], ...]:
        """Return observations, rewards, terminations, truncations and infos, each by car name."""
        cars = self._cached_agents = self.agents
        rewards = {}
        terminations = {}
        flags = {}
        for name in cars:
            self.episode_lengths[name] += 1
            rewards[name], _ = self.reward_function(name)
            terminations[name], flags[name] = self.done_function(name)
        self._cached_agents = None
        observations = dict(zip(cars, self.fast_sensors.compute_observations(cars), strict=True))
        return observations, rewards, terminations, dict.fromkeys(cars, False), flags


class FastEpisode(Episode):
    """An `Episode` with the fast step. Only a car's first observation uses MetaDrive's sensors."""

    def __init__(self, scenario: Scenario, seed: int, map_seed: int) -> None:
        super().__init__(scenario, seed, map_seed, _FastStepMixin)
        self.env.agent_manager.try_actuate_agent = lambda infos, stage: infos
        self.env.fast_sensors = FastSensors(self.env, scenario.scene.sensors)
