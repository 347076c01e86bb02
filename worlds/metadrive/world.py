"""The `metadrive` world, which plays episodes of the MetaDrive simulator sequentially."""

import pkgutil
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.common.optional_dependencies import require_metadrive
from jostle.worlds.driving.constants import HORIZON_STEPS
from jostle.worlds.driving.metadata import build_driving_kind
from jostle.worlds.driving.options import DrivingOptions
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.driving.training_aids import update_stall_count
from jostle.worlds.driving.training_defaults import build_training_defaults
from jostle.worlds.inputs import InputError
from jostle.worlds.metadrive.render_geometry import build_scenery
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

if TYPE_CHECKING:
    from jostle.worlds.metadrive.episode import Episode, EpisodeStep

# Resolved on use, so that constructing a world to read its spec does not import MetaDrive.
_STOCK_EPISODE = "jostle.worlds.metadrive.episode:Episode"
_FAST_EPISODE = "jostle.worlds.metadrive.fast_step:FastEpisode"

_STATUS_BY_OUTCOME = np.full(len(Outcome), Status.ENDED, np.int8)
_STATUS_BY_OUTCOME[Outcome.NONE] = Status.ACTING
_STATUS_BY_OUTCOME[[Outcome.TIMED_OUT, Outcome.INTERRUPTED]] = Status.CUT_OFF


class MetaDriveOptions(DrivingOptions):
    """The options of a `metadrive` world."""

    fast: bool | None = None
    """Whether to use the fast step and batched sensors. By default only training does."""


class MetaDriveWorld(World):
    """A scene in MetaDrive 0.4.3. A process can run only one of these at a time.

    Each episode gets a new engine, so it is independent of earlier ones. In training, an episode
    ends at `HORIZON_STEPS`, and the cars still driving are truncated as `INTERRUPTED`.
    """

    kind = build_driving_kind("metadrive:intersection")
    batched = False

    def __init__(self, setup: WorldSetup) -> None:
        self._scenario = parse_scenario(setup, MetaDriveOptions)
        require_metadrive(setup.name)
        if setup.training and setup.replicas != 1:
            raise InputError(f"a metadrive world trains one replica, not {setup.replicas}")
        self.setup = self._scenario.setup
        self.spec = self._scenario.spec
        self.repairs = self._scenario.repairs
        self.revision = 2 if self._scenario.stock_map_options else 1
        self._episode: Episode | None = None
        self._finished_episode_count = 0
        self._is_traced = False
        self._hit_lives: dict[tuple[int, int], int] = {}  # by replica and life, until annotated

    def recipe(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Return the scene's training defaults."""
        return build_training_defaults([self._scenario], chosen)

    def reset(self) -> Rows:
        """Start the first episode in a new engine."""
        self._finished_episode_count = self._next_life = 0
        self._hit_lives.clear()
        return self._begin_episode()

    def step(self, actions: Array) -> Rows:
        """Advance 0.1 s. When an episode ends, the next one's first rows follow its last rows."""
        episode = self._episode
        if episode is None:
            raise RuntimeError("this world has no episode running; reset it first")
        if self._is_traced:
            episode.record_collisions()
        episode_step = episode.step(actions)
        replica = self._get_replica_id(self._finished_episode_count)
        for name, other_name in episode.collisions.items():
            self._hit_lives[replica, self._life_by_name[name]] = self._life_by_name[other_name]
        if self._scenario.stall_steps:
            self._terminate_stalled_cars(episode, episode_step)
        if self.setup.training and episode.tick >= HORIZON_STEPS:
            episode_step.outcome[episode_step.outcome == Outcome.NONE] = Outcome.INTERRUPTED
        elif not episode.over:
            return self._build_rows(episode_step, episode.tick)
        final_rows = self._build_rows(episode_step, episode.tick)
        self._finished_episode_count += 1
        if self.over:
            self.close()
            return final_rows
        return Rows.joined([final_rows, self._begin_episode()])

    @property
    def over(self) -> bool:
        """Whether an evaluation has played one episode for each replica."""
        return not self.setup.training and self._finished_episode_count >= self.setup.replicas

    def scenery(self) -> Scenery:
        """Return the map geometry of the running episode, or else of the first episode."""
        if self._episode is not None:
            return build_scenery(self._episode.env)
        episode = self._open_episode(0)
        try:
            return build_scenery(episode.env)
        finally:
            episode.close()

    def annotate(self, rows: Rows) -> Annotations:
        """Report whom each crashed car hit, and the episode's map on its first step.

        Collisions are recorded only after the first call, so an untraced world is not slowed.
        """
        self._is_traced = True
        incidents = []
        for row in np.flatnonzero(rows.outcome):
            life = int(rows.life[row])
            other_life = self._hit_lives.pop((int(rows.replica[row]), life), None)
            if other_life is not None and rows.outcome[row] == Outcome.CRASHED:
                incidents.append(Incident("crashed", [life, other_life]))
        return Annotations(incidents, scenery=None if rows.tick.any() else self.scenery())

    def close(self) -> None:
        """Destroy the running episode's engine, if there is one."""
        if self._episode is not None:
            self._episode.close()
            self._episode = None

    def _get_replica_id(self, episode_index: int) -> int:
        """Return an episode's replica id. In evaluation each episode is a replica of its own."""
        return self.setup.first_replica + (0 if self.setup.training else episode_index)

    def _open_episode(self, episode_index: int) -> Episode:
        """Start an episode, seeded by the world's seed, the replica id and `episode_index`."""
        training = self.setup.training
        replica = self._get_replica_id(episode_index)
        seed_sequence = np.random.SeedSequence(
            self.setup.seed, spawn_key=(replica, training * (episode_index + 1))
        )
        seed = int(seed_sequence.generate_state(1, np.uint64)[0])
        map_seed = self._scenario.get_map_seed(seed if training else replica)
        use_fast_step = (
            training if self._scenario.options.fast is None else self._scenario.options.fast
        )
        episode_class: type[Episode] = pkgutil.resolve_name(
            _FAST_EPISODE if use_fast_step else _STOCK_EPISODE
        )
        return episode_class(self._scenario, seed, map_seed)

    def _begin_episode(self) -> Rows:
        """Close the running episode, start the next, and return its first rows."""
        self.close()
        self._episode = self._open_episode(self._finished_episode_count)
        self._free_seats = deque(range(self.spec.seats))
        self._seat_and_life: dict[str, tuple[int, int]] = {}
        self._life_by_name: dict[str, int] = {}  # includes the cars that have ended
        self._stall_counts: dict[str, int] = {}
        if not self.setup.training:
            self._next_life = 0
        return self._build_rows(self._episode.initial_step, tick=0)

    def _terminate_stalled_cars(self, episode: Episode, episode_step: EpisodeStep) -> None:
        """Update the stall counters, and terminate each car that has reached `stall_steps`."""
        previous_counts = self._stall_counts
        self._stall_counts = {}
        for row, name in enumerate(episode_step.names):
            if episode_step.outcome[row] or name not in self._seat_and_life:
                continue
            speed = episode_step.motion[row, 3]
            on_first_road = episode.is_on_first_road(name)
            self._stall_counts[name] = update_stall_count(
                previous_counts.get(name, 0), speed, on_first_road
            )
            if self._stall_counts[name] >= self._scenario.stall_steps:
                episode_step.outcome[row] = Outcome.STALLED
                episode.terminate_car(name)

    def _build_rows(self, episode_step: EpisodeStep, tick: int) -> Rows:
        """Convert a step to `Rows`. A new car gets the next life id and the longest-free seat."""
        status = _STATUS_BY_OUTCOME[episode_step.outcome]
        seats_and_lives = np.empty((len(status), 2), np.int64)
        for row, name in enumerate(episode_step.names):
            if name not in self._seat_and_life:
                status[row] = Status.NEW
                self._seat_and_life[name] = self._free_seats.popleft(), self._next_life
                self._life_by_name[name] = self._next_life
                self._next_life += 1
            seats_and_lives[row] = self._seat_and_life[name]
            if episode_step.outcome[row]:
                self._free_seats.append(self._seat_and_life.pop(name)[0])
        return Rows(
            replica=np.full(
                len(status), self._get_replica_id(self._finished_episode_count), np.int32
            ),
            seat=seats_and_lives[:, 0].astype(np.int32),
            life=seats_and_lives[:, 1].copy(),
            tick=np.full(len(status), tick, np.int32),
            status=status,
            outcome=episode_step.outcome,
            reward=episode_step.reward.astype(np.float32),
            position=episode_step.motion[:, :2].astype(np.float32),
            heading=episode_step.motion[:, 2].astype(np.float32),
            observation=episode_step.observation,
        )
