"""What the `signals` and `sumo` worlds share: seats, rows, records and annotations."""

from abc import abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Ints
from jostle.worlds.common.numba_struct import create_struct_ref
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import (
    Annotations,
    Rows,
    Scenery,
    World,
    WorldSetup,
    WorldSpec,
)
from jostle.worlds.roads.options import TOWN
from jostle.worlds.roads.render_geometry import build_render_geometry
from jostle.worlds.signals.annotations import build_annotations
from jostle.worlds.signals.control.observation_layout import (
    ACTION_MASK_START,
    CANDIDATE_COUNT,
    OBSERVATION_BOUND,
    OBSERVATION_SIZE,
    get_input_scales,
)
from jostle.worlds.signals.control.tables import (
    DECISION_S,
    LIGHT,
    ControlState,
    create_control_state,
)
from jostle.worlds.signals.episode import EPISODE
from jostle.worlds.signals.metrics import RESULT_FIELDS, SignalScores
from jostle.worlds.signals.options import read_signal_options
from jostle.worlds.signals.plan_writer import SignalPlanWriter
from jostle.worlds.signals.rows import SLOT, Buffers, fill_rows, store_actions
from jostle.worlds.signals.scenario import SignalScenario, load_file_scenario, load_town_scenario
from jostle.worlds.signals.training_defaults import compress_losses, get_training_defaults
from jostle.worlds.streams import substream

_RULES_MODULE = "jostle.agents.scripted.signal_rules"
_MAX_LOGGED_STEPS = 1000  # older signal states are dropped if `take_records` is not called


def build_signal_spec(seat_count: int) -> WorldSpec:
    """Return the observation and action spaces of `seat_count` signals."""
    bounds = np.full(OBSERVATION_SIZE, OBSERVATION_BOUND, np.float32)
    features = {"mask_start": ACTION_MASK_START}
    return WorldSpec(seat_count, -bounds, bounds, 1, CANDIDATE_COUNT, *get_input_scales(), features)


class SignalWorld(World):
    """A world with one agent for each traffic signal. A subclass simulates the traffic.

    It runs several *instances* together, each of which plays one replica's episode. The buffers
    have a *slot* for each signal of each instance.

    Attributes:
        scenario: The scenario of the first replica.
    """

    kind = WorldKind(
        example="signals:town",
        scores=SignalScores,
        episodes=1,
        exports={"signal_plan": SignalPlanWriter},
        baselines={
            "fixed-time": f"{_RULES_MODULE}:select_scheduled_phase",
            "actuated": f"{_RULES_MODULE}:select_actuated_phase",
            "max-pressure": f"{_RULES_MODULE}:select_max_pressure_phase",
            "greedy": f"{_RULES_MODULE}:select_max_demand_phase",
        },
        training_options=("aids", "towns"),
        max_respawn_count=0,
        agent="signal",
        tick_s=DECISION_S,
        unit="m",
        actions=("keep", "first", "second", "third"),
        exhibits=(),
    )

    def __init__(self, setup: WorldSetup) -> None:
        """Load the scenario that `setup` names.

        Raises:
            InputError: An option or input file is invalid, or `setup.agents` is not the number of
                signals.
        """
        self.options, self._scenario_options, self.setup = read_signal_options(setup)
        self._is_town = setup.name.partition(":")[2] == TOWN
        self.scenario = self._load_scenario(setup.first_replica)
        seat_count = len(self.scenario.signals)
        if self._is_town and setup.training:
            seat_count = self.options.town_size**2  # the most that any town has
        if setup.agents not in (None, seat_count):
            raise InputError(
                f"{setup.name} has one agent for each signal, so agents must be {seat_count}; "
                f"got agents={setup.agents}"
            )
        self.setup = replace(self.setup, agents=seat_count)
        self.spec = build_signal_spec(seat_count)
        self.warnings = () if self._is_town else self.scenario.list_warnings()
        self.start_time_s = self.scenario.begin_s
        self._uses_aids = setup.training and self.options.aids
        self._episodes = np.zeros(0, EPISODE)
        self._deciding_slots: Ints = np.zeros(0, np.int64)

    @abstractmethod
    def _advance_instances(self) -> None:
        """Apply `_actions`, advance each unfinished instance by `DECISION_S`, and observe it."""

    @abstractmethod
    def _start_next_episode(self, instance: int) -> bool:
        """Start and observe the episode after a finished one. Return whether there is one."""

    def recipe(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the default training settings."""
        return get_training_defaults(self.spec.seats)

    def step(self, actions: Array) -> Rows:
        """Advance all replicas by `DECISION_S`.

        Args:
            actions: The rank of a candidate phase for each deciding row of the previous step.

        Raises:
            InputError: `actions` has another shape, or a value that is not such a rank.
        """
        actions = np.asarray(actions)
        slots = self._deciding_slots
        is_valid = actions.shape == slots.shape and actions.dtype.kind in "iu"
        if not (is_valid and store_actions(self._buffers_ref, slots, actions.astype(np.int64))):
            raise InputError(
                f"actions must be {len(slots)} integers from 0 to {CANDIDATE_COUNT - 1}; "
                f"got {actions.dtype} {actions.shape}: {actions.ravel()[:8]}"
            )
        self._advance_instances()
        self._log_lights()
        rows, has_ended = self._build_rows(slots, is_new=False)
        if not has_ended:
            return rows
        slot_instances = self._slots["instance"]
        ended_instances = np.unique(slot_instances[slots[~rows.deciding]])
        if not self.setup.training:
            self._results.append((self._replicas[ended_instances], self._episodes[ended_instances]))
        restarted = [index for index in ended_instances.tolist() if self._start_next_episode(index)]
        new_slots = np.flatnonzero(np.isin(slot_instances, restarted))
        self._deciding_slots = np.concatenate([slots[rows.deciding], new_slots])
        return Rows.joined([rows, self._build_rows(new_slots, is_new=True)[0]])

    @property
    def over(self) -> bool:
        """Whether every replica's episode has ended. Never true in training."""
        return len(self._episodes) > 0 and not len(self._deciding_slots)

    def take_records(self) -> Arrays:
        """Return and clear the results of ended episodes, and the signal states of replica 0."""
        records: Arrays = {}
        if self._results:
            replicas, episodes = map(np.concatenate, zip(*self._results, strict=True))
            records |= {f"episode.{name}": episodes[name].copy() for name in RESULT_FIELDS}
            records["episode.replica"] = replicas
        if self._light_log:
            log = self._light_log
            lights = np.frombuffer(b"".join(log), LIGHT).reshape(len(log), -1)
            records |= {f"light.{name}": lights[name].copy() for name in ("phase", "green_start_s")}
        self._results.clear()
        self._light_log.clear()
        return records

    def scenery(self) -> Scenery:
        """Return the render geometry of the first replica's network."""
        return build_render_geometry(self.scenario.network, self.scenario.network.files[0])

    def annotate(self, rows: Rows) -> Annotations:
        """Return the signal states, phases and queues for one replica's latest `rows`."""
        instances = np.flatnonzero(self._replicas == rows.replica[:1])
        if not len(instances):
            return Annotations()
        instance = int(instances[0])
        group, index = self._locate_instance(instance)
        lights = self._control_states[group].lights[index]
        now_s = int(self._episodes["now_s"][instance])
        return build_annotations(self._scenarios[group], lights, now_s, rows)

    def _load_scenario(self, replica: int) -> SignalScenario:
        seed = self.setup.seed % 2**63
        if not self._is_town:
            return load_file_scenario(self._scenario_options, self.options, seed)
        if self.setup.training:
            seed = substream(seed, replica % self.options.towns)
        return load_town_scenario(self._scenario_options, self.options, seed)

    def _allocate_buffers(self, groups: Sequence[tuple[SignalScenario, Sequence[int]]]) -> None:
        """Allocate an instance for each replica id in `groups`, which pair a scenario with ids."""
        self._scenarios = [scenario for scenario, _ in groups]
        instance_counts = [len(replicas) for _, replicas in groups]
        signal_counts = [len(scenario.signals) for scenario in self._scenarios]
        self._group_starts = np.cumsum([0, *instance_counts])
        self._slot_starts = np.cumsum([0, *np.multiply(instance_counts, signal_counts)])
        self._replicas = np.concatenate([replicas for _, replicas in groups], dtype=np.int32)
        instance_count = len(self._replicas)
        self._episodes = np.zeros(instance_count, EPISODE)
        self._episode_numbers = np.zeros(instance_count, np.int64)

        seat_counts = np.repeat(signal_counts, instance_counts)
        slot_count = int(seat_counts.sum())
        self._slots = slots = np.zeros(slot_count, SLOT)
        slots["instance"] = np.repeat(np.arange(instance_count), seat_counts)
        slots["seat"] = np.concatenate([np.arange(count) for count in seat_counts])
        slots["x_m"], slots["y_m"] = np.concatenate(
            [np.tile(scenario.positions, (len(replicas), 1)) for scenario, replicas in groups]
        ).T
        self._actions = np.zeros(slot_count, np.int64)
        self._losses_s = np.zeros(slot_count, np.float32)
        self._observations = np.zeros((slot_count, OBSERVATION_SIZE), np.float32)
        buffers = Buffers(
            seat_count=self.spec.seats,
            replicas=self._replicas,
            episode_numbers=self._episode_numbers,
            episodes=self._episodes,
            slots=slots,
            actions=self._actions,
            losses_s=self._losses_s,
            observations=self._observations,
        )
        self._buffers_ref = create_struct_ref(buffers)
        self._deciding_slots = np.arange(slot_count)
        self._control_states: list[ControlState] = [
            create_control_state(
                scenario.control_tables,
                self._get_group_view(self._observations, group),
                self._get_group_view(self._losses_s, group),
            )
            for group, scenario in enumerate(self._scenarios)
        ]
        self._first_lights = self._control_states[0].lights[0]
        self._results: list[tuple[Ints, Array]] = []
        self._light_log: deque[bytes] = deque(maxlen=_MAX_LOGGED_STEPS)

    def _locate_instance(self, instance: int) -> tuple[int, int]:
        """Return an instance's group, and its index within that group."""
        group = int(np.searchsorted(self._group_starts, instance, side="right")) - 1
        return group, instance - int(self._group_starts[group])

    def _get_group_view(self, buffer: Array, group: int) -> Array:
        """Return one group's slots of `buffer`, with the leading axes [instances, signals]."""
        slots = buffer[self._slot_starts[group] : self._slot_starts[group + 1]]
        return slots.reshape(-1, len(self._scenarios[group].signals), *buffer.shape[1:])

    def _build_first_rows(self) -> Rows:
        self._log_lights()
        return self._build_rows(self._deciding_slots, is_new=True)[0]

    def _log_lights(self) -> None:
        if not self.setup.training and self._replicas[0] == 0:
            self._light_log.append(self._first_lights.tobytes())

    def _build_rows(self, slots: Ints, *, is_new: bool) -> tuple[Rows, bool]:
        """Return the rows of `slots`, and whether the episode of any of them has ended."""
        rows = Rows.allocate_empty(len(slots), OBSERVATION_SIZE)
        has_ended = fill_rows(self._buffers_ref, slots, is_new, *rows)
        if self._uses_aids:
            rows.reward[:] = 0 - compress_losses(-rows.reward)
        return rows, has_ended
