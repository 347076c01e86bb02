"""The `signals` world: signal control in the lane model."""

import math
from collections import defaultdict

import numpy as np

from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.common.numba_struct import create_struct_ref
from jostle.worlds.common.state import restore_tables, serialize_tables
from jostle.worlds.protocol import Rows
from jostle.worlds.signals.model.builder import build_traffic_tables, create_traffic_state
from jostle.worlds.signals.model.step import LaneModel, start_episode, step_replicas
from jostle.worlds.signals.world import SignalWorld
from jostle.worlds.streams import substream

# The episodes of training. The demand is the scenario's, multiplied by `_TIME_SCALE` and then
# thinned at random: overall, and for each origin and each destination.
_DURATION_RANGE_S = (400, 1200)
_TIME_SCALE = 1.6
_FILE_KEEP_RANGE = (0.6, 1.0)
_FILE_KEEP_SPREAD = 0.2
_TOWN_TIME_SCALE = 5.0
_TOWN_KEEP_RANGE = (0.35, 1.15)
_TOWN_KEEP_SPREAD = 0.8


class LaneModelWorld(SignalWorld):
    """Simulate the traffic of all replicas in compiled kernels."""

    def reset(self) -> Rows:
        """Start the first episode of every replica, on an empty network."""
        self._allocate_models()
        for instance in range(len(self._episodes)):
            self._start_episode(instance)
        return self._build_first_rows()

    def state(self) -> Arrays:
        """Return a copy of the dynamic state by field name."""
        return serialize_tables(self._get_state_tables()) | {
            "deciding_slots": self._deciding_slots.copy()
        }

    def restore(self, state: Arrays) -> None:
        """Continue from a result of `state`.

        Raises:
            InputError: A field of `state` is absent, or has the wrong shape for this world.
        """
        self._allocate_models()
        restore_tables({"episodes": self._episodes}, state)
        restore_tables(self._get_state_tables(), state)
        self._deciding_slots = state["deciding_slots"].copy()

    def _advance_instances(self) -> None:
        for model_ref in self._model_refs:
            step_replicas(model_ref)

    def _start_next_episode(self, instance: int) -> bool:
        if self.setup.training:
            self._episode_numbers[instance] += 1
            self._start_episode(instance)
        return self.setup.training

    def _allocate_models(self) -> None:
        """Create one model for the replicas of each network."""
        network_count = self.options.towns if self._is_town and self.setup.training else 1
        replicas_by_network = defaultdict[int, list[int]](list)
        for replica in self.setup.replica_ids:
            replicas_by_network[replica % network_count].append(replica)
        self._allocate_buffers(
            [
                (self._load_scenario(replicas[0]), replicas)
                for replicas in replicas_by_network.values()
            ]
        )
        self._models = []
        for group, scenario in enumerate(self._scenarios):
            tables = build_traffic_tables(scenario)
            episodes = self._episodes[self._group_starts[group] : self._group_starts[group + 1]]
            model = LaneModel(
                tables=tables,
                state=create_traffic_state(tables, episodes),
                control_tables=scenario.control_tables,
                control_state=self._control_states[group],
                actions=self._get_group_view(self._actions, group),
                ends_when_empty=not scenario.has_explicit_end,
            )
            self._models.append(model)
        self._model_refs = [create_struct_ref(model) for model in self._models]

    def _start_episode(self, instance: int) -> None:
        group, index = self._locate_instance(instance)
        scenario = self._scenarios[group]
        replica_key = substream(self.setup.seed % 2**63, int(self._replicas[instance]))
        self._episodes[instance] = 0
        episode = self._episodes[instance]
        episode["rng_key"] = substream(replica_key, int(self._episode_numbers[instance]))
        episode["begin_s"] = scenario.begin_s
        episode["duration_s"] = math.ceil(scenario.end_s - scenario.begin_s)
        episode["time_scale"] = episode["keep_fraction"] = 1
        if self._uses_aids:
            rng = np.random.default_rng(episode["rng_key"])
            is_town = self._is_town
            episode["time_scale"] = time_scale = _TOWN_TIME_SCALE if is_town else _TIME_SCALE
            episode["keep_fraction"] = rng.uniform(
                *(_TOWN_KEEP_RANGE if is_town else _FILE_KEEP_RANGE)
            )
            episode["keep_spread"] = _TOWN_KEEP_SPREAD if is_town else _FILE_KEEP_SPREAD
            demand_s = scenario.trips[-1].depart_s - scenario.begin_s
            duration_s = min(
                rng.uniform(*_DURATION_RANGE_S), max(demand_s / time_scale, _DURATION_RANGE_S[0])
            )
            episode["begin_s"] += rng.uniform(0, max(demand_s - duration_s * time_scale, 0))
            episode["duration_s"] = math.ceil(min(duration_s, episode["duration_s"]))
        start_episode(self._model_refs[group], index)

    def _get_state_tables(self) -> dict[str, Array]:
        """Return views of all dynamic state. Those of vehicles hold only the slots in use."""
        tables = {"episodes": self._episodes, "episode_numbers": self._episode_numbers}
        for group, model in enumerate(self._models):
            traffic = model.state
            group_tables = {
                "vehicles": traffic.vehicles[:, : traffic.episodes["slot_count"].max()],
                "lane_states": traffic.lane_states,
                "origins": traffic.origins,
                **model.control_state.get_persistent_arrays(),
            }
            tables |= {f"{group}.{name}": table for name, table in group_tables.items()}
        return tables
