"""One MetaDrive episode, with its per-agent dictionaries converted to arrays."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.driving.constants import HORIZON_STEPS
from jostle.worlds.driving.scenario import Scenario
from jostle.worlds.metadrive.patches import ContactRecorder, start_env
from jostle.worlds.protocol import Outcome


class EpisodeStep(NamedTuple):
    """The result of a step: a row for each car that acted, in order, then for each new car."""

    names: list[str]  # MetaDrive's agent names
    outcome: Ints
    reward: Floats
    motion: Floats  # [cars, 4]: x, y, heading and speed
    observation: Floats


def get_outcome(flags: Mapping[str, Any]) -> Outcome:
    """Return the first outcome that applies, from a car's info dict. A new car's dict is empty."""
    if flags.get("arrive_dest"):
        return Outcome.ARRIVED
    if flags.get("out_of_road"):
        return Outcome.OUT_OF_ROAD
    if flags.get("crash"):
        return Outcome.CRASHED
    return Outcome.TIMED_OUT if flags.get("max_step") else Outcome.NONE


def read_motion(cars: Iterable[Any]) -> Floats:
    """Return x, y, heading in radians and speed in m/s of MetaDrive vehicles, as [cars, 4]."""
    return np.array(
        [(*car.position, car.heading_theta, car.speed_km_h / 3.6) for car in cars]
    ).reshape(-1, 4)


class Episode:
    """An episode that uses MetaDrive's own `step` and sensors. The arguments are `start_env`'s."""

    initial_step: EpisodeStep  # the cars that are present at reset

    def __init__(self, scenario: Scenario, seed: int, map_seed: int, *mixins: type) -> None:
        self._observation_size = scenario.spec.observation_size
        self.env, observations = start_env(scenario, seed, map_seed, _MotionRecorderMixin, *mixins)
        self.env.motion = dict(
            zip(observations, read_motion(self.env.agents.values()), strict=True)
        )
        self.initial_step = self._build_step(observations, {}, {})

    @property
    def tick(self) -> int:
        """The number of steps played."""
        return int(self.env.episode_step)

    @property
    def over(self) -> bool:
        """Whether respawning has stopped and the last car has finished."""
        return self.tick >= HORIZON_STEPS and not self.env.agents

    def step(self, actions: Floats) -> EpisodeStep:
        """Advance one step. `actions` has steering and throttle per live car, oldest first."""
        clipped_actions = np.nan_to_num(actions).clip(-1, 1)  # as MetaDrive would
        actions_by_name = dict(zip(self.env.agents, clipped_actions.tolist(), strict=True))
        observations, rewards, _, _, flags = self.env.step(actions_by_name)
        spawned_cars = {
            name: car for name, car in self.env.agents.items() if name not in actions_by_name
        }
        self.env.motion.update(zip(spawned_cars, read_motion(spawned_cars.values()), strict=True))
        return self._build_step(observations, rewards, flags)

    def record_collisions(self) -> None:
        """Fill in `collisions` from now on. This costs time, so only traced episodes call it."""
        if self.env.contact_recorder is None:
            self.env.contact_recorder = ContactRecorder(self.env)

    @property
    def collisions(self) -> Mapping[str, str]:
        """For each car that hit another in the last step, that car's name, by its own name."""
        recorder = self.env.contact_recorder
        return {} if recorder is None else recorder.collisions

    def is_on_first_road(self, name: str) -> bool:
        """Return whether the car called `name` is on the first road of its route."""
        navigation = self.env.agents[name].navigation
        return bool(navigation.current_road.start_node == navigation.checkpoints[0])

    def terminate_car(self, name: str) -> None:
        """Terminate a live car and leave it as a wreck, as a crash would."""
        self.env.agent_manager._finish(name)
        if release_parking_space := getattr(
            self.env.engine.spawn_manager, "after_vehicle_done", None
        ):
            release_parking_space(name)  # the space that the car had reserved

    def close(self) -> None:
        """Destroy the engine, so that another episode can start in this process."""
        self.env.close()

    def _build_step(
        self, observations: dict[str, Floats], rewards: dict[str, float], flags: dict[str, Any]
    ) -> EpisodeStep:
        names = list(observations)
        return EpisodeStep(
            names,
            np.array([get_outcome(flags.get(name, {})) for name in names], np.int8),
            np.array([rewards.get(name, 0.0) for name in names]),
            np.array([self.env.motion[name] for name in names]).reshape(-1, 4),
            np.array(list(observations.values()), np.float32).reshape(-1, self._observation_size),
        )


class _MotionRecorderMixin:
    """Records the cars' motion and collisions before finished ones are removed.

    The vehicle object of a car that arrives can be reused for a new car in the same step.
    """

    agents: dict[str, Any]
    contact_recorder: ContactRecorder | None = None

    def _after_vehicle_done(self, *results: Any) -> Any:
        self.motion = dict(zip(self.agents, read_motion(self.agents.values()), strict=True))
        if self.contact_recorder is not None:
            self.contact_recorder.finish_step()
        return super()._after_vehicle_done(*results)  # type: ignore[misc]
