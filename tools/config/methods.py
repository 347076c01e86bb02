"""The learning methods that `--algo` selects.

Each is a class that provides a run's initial population, agents, learner, batcher and defaults.
"""

import math
import pkgutil
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from jostle.agents.neural import creation, teams
from jostle.agents.population import Population, read_population
from jostle.agents.protocol import Agent
from jostle.agents.registry import create_custom_population, resolve_agent_path
from jostle.agents.tabular import agent as tabular
from jostle.learners.protocol import Learner
from jostle.learners.settings import CRITIC_NEIGHBOUR_COUNTS
from jostle.learners.tabular import TableAggregator
from jostle.runtime.training.batches import Batcher, RolloutBatcher
from jostle.tools.config.settings import RunSettings
from jostle.worlds.common.plugins import import_subclass
from jostle.worlds.common.validation import SettingsLayer
from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import WorldSpec
from jostle.worlds.teams import get_team_ids

if TYPE_CHECKING:
    from jostle.learners.ppo.learner import PpoLearner


class Method(ABC):
    """Base class of learning methods.

    By default the agents learn for themselves, and the coordinator only collects their arrays.

    Args:
        settings: The run's complete settings.
        world_kind: The metadata of the world to train in.
    """

    population_kind: ClassVar[str]
    """The `Population.kind` that the method trains."""
    is_decentralized: ClassVar[bool] = True
    """Whether the agents learn for themselves. If so, the run has one shard and uses no GPU."""
    agent_class: ClassVar[type[Agent] | None] = None
    """The class of its agents, if that is not the default for `population_kind`."""
    setting_names: ClassVar[tuple[str, ...]] = ()
    """The method-specific top-level settings that it uses. Setting any other is an error."""
    batching: ClassVar[SettingsLayer] = {"fragment_steps": 32}
    """Default settings that the world's recipe overrides."""
    defaults: ClassVar[SettingsLayer] = {}
    """Default settings that override the world's recipe. The user's settings override them."""

    def __init__(self, settings: RunSettings, world_kind: WorldKind) -> None:
        self.settings = settings
        self.world_kind = world_kind

    def create_initial_population(self, spec: WorldSpec) -> Population:
        """Return the population that training starts from: a new one, or that of `init_from`.

        Raises:
            InputError: If the `init_from` population does not fit the method or the world.
        """
        settings = self.settings
        initial = None if settings.init_from is None else read_population(settings.init_from)
        if initial is not None:
            self.get_agent_path(initial, spec)
            if initial.kind != self.population_kind:
                raise InputError(
                    f"--algo {settings.algo} cannot start from a population of {initial.kind}"
                )
        population = self.build_population(spec, initial)
        agent = self.get_agent_path(population, spec)
        if self.agent_class is not None or population.kind == "own":
            return replace(population, traits=population.traits | {"agent_class": agent})
        return population

    @abstractmethod
    def build_population(self, spec: WorldSpec, initial: Population | None) -> Population:
        """Create a population for `spec`, or adapt `initial`, the one from `--init-from`."""

    def get_agent_path(self, population: Population, spec: WorldSpec) -> str:
        """Return the import path of the agent class that acts for `population`."""
        agent_class = self.agent_class
        path = (
            None if agent_class is None else f"{agent_class.__module__}.{agent_class.__qualname__}"
        )
        return resolve_agent_path(population, spec, self.settings.agent_class or path)

    def learner(self, population: Population) -> Learner:
        """Create the learner that updates `population` from each batch."""
        return TableAggregator(population)

    def batcher(self, spec: WorldSpec) -> Batcher:
        """Create the batcher that turns the shards' fragments into the learner's batches."""
        return Batcher()

    def get_reward_sharing(self) -> tuple[float, float] | None:
        """Return (LCF in degrees, radius) if neighbours' rewards are mixed into an agent's."""
        return None

    def count_active_agents(self, agents: int, progress: float) -> int:
        """Return how many of the `agents` seats are in use at the run's `progress` (0 to 1)."""
        return agents


class CustomAgents(Method):
    """`--algo own`: agents of the user's `--agent-class`, which learn for themselves."""

    population_kind = "own"

    def build_population(self, spec: WorldSpec, initial: Population | None) -> Population:
        if self.settings.agent_class is None:
            raise InputError("--algo own needs an --agent-class")
        return initial or create_custom_population(spec)


class QLearning(Method):
    """`--algo q`: independent tabular Q-learning, with a table for each agent."""

    population_kind = "tables"
    setting_names = ("q",)
    batching: ClassVar[SettingsLayer] = {
        "fragment_steps": 32,
        "replicas": 4096,
        "steps": 16_000_000,
    }

    def build_population(self, spec: WorldSpec, initial: Population | None) -> Population:
        if initial is None:
            return tabular.create_tables(spec, self.settings.q)
        return tabular.initialize_from_tables(initial, spec, self.settings.q)

    def get_reward_sharing(self) -> tuple[float, float] | None:
        q = self.settings.q
        return None if q.lcf_deg is None else (q.lcf_deg, q.radius)


class Copo(Method):
    """`--algo copo`: Coordinated Policy Optimization (Peng et al., 2021).

    It is PPO on a mixture of individual and neighbourhood advantages, weighted by a learned local
    coordination factor (LCF). The other PPO methods, and most custom ones, are subclasses.
    """

    population_kind = "policy"
    is_decentralized = False
    setting_names = ("preset", "threads", "policy", "ppo", "lcf", "penalties", "groups")
    batching: ClassVar[SettingsLayer] = {"fragment_steps": 16}

    def build_population(self, spec: WorldSpec, initial: Population | None) -> Population:
        policy_settings = self.settings.policy
        lcf = self.settings.lcf
        if self.settings.ppo.imitation and self.world_kind.teacher is None:
            raise InputError("ppo.imitation needs a world that has a teacher, as roads has")
        smoothing = self.settings.ppo.action_smoothing
        if any(smoothing) and spec.action_choices:
            raise InputError("ppo.action_smoothing is for worlds with continuous actions")
        if len(smoothing) not in (1, spec.action_size):
            raise InputError(
                f"ppo.action_smoothing needs 1 or {spec.action_size} values, not {smoothing}"
            )
        if policy_settings.action_repeat > 1 and spec.action_choices:
            raise InputError(
                "policy.action_repeat is for worlds with continuous actions; "
                f"got {policy_settings.action_repeat} in a world with discrete actions"
            )
        population = teams.assign_seats(
            initial or creation.create_policy(spec, policy_settings, self.settings.seed), spec
        )
        if policy_settings.own_weights:
            population = creation.copy_weights_per_seat(population, spec.seats)
        arrays = population.arrays | {"lcf_deg": np.array([lcf.mean_deg, lcf.std_deg], np.float32)}
        arrays["negative_scale"] = creation.get_per_axis_setting(
            policy_settings, "negative_scale", len(arrays["negative_scale"])
        )
        traits = population.traits | {
            "eval_action": policy_settings.eval_action,
            "action_repeat": policy_settings.action_repeat,
        }
        population = Population("policy", arrays, traits)
        members = [self.with_networks(member) for member in teams.split_members(population)]
        return teams.join_members(members) if teams.get_teams(population) else members[0]

    def with_networks(self, policy: Population) -> Population:
        """Return one team's initial `policy`, with any extra networks that the method learns.

        Override this to add arrays to a new population. By default it adds none.
        """
        return policy

    def learner(self, population: Population) -> Learner:
        # Imported here because torch takes seconds to load, and Q-learning does not need it.
        import torch

        from jostle.learners.teams import TeamLearners

        settings = self.settings
        torch.set_num_threads(settings.threads)
        if teams.get_teams(population):
            return TeamLearners(population, self.learner)
        arguments = population, settings.ppo, settings.lcf, settings.seed, settings.device
        learner = self.learner_class()(*arguments)
        if settings.ppo.imitation and (teacher := self.world_kind.teacher):
            learner.teacher = pkgutil.resolve_name(teacher)
        return learner

    def learner_class(self) -> type[PpoLearner]:
        """Return the class of the learner. Override this to use a subclass of `PpoLearner`."""
        from jostle.learners.ppo.learner import PpoLearner

        return PpoLearner

    def batcher(self, spec: WorldSpec) -> Batcher:
        ppo = self.settings.ppo
        radius_m = self.settings.lcf.radius_m
        neighbour_count = CRITIC_NEIGHBOUR_COUNTS[ppo.critic_input]
        penalties = self.settings.penalties
        team_ids = get_team_ids(spec.teams, spec.seats)
        return RolloutBatcher(penalties, radius_m, neighbour_count, ppo.critic_radius_m, team_ids)


class Ippo(Copo):
    """`--algo ippo`: independent PPO, which is CoPO with the LCF fixed at 0."""

    defaults: ClassVar[SettingsLayer] = {"lcf": {"mean_deg": 0, "std_deg": 0, "learned": False}}


class MeanField(Copo):
    """`--algo mean-field`: IPPO whose critic also takes the mean over neighbouring agents."""

    defaults: ClassVar[SettingsLayer] = Ippo.defaults | {"ppo": {"critic_input": "mean-field"}}


class Concat(Copo):
    """`--algo concat`: IPPO whose critic also takes the nearest neighbours, concatenated."""

    defaults: ClassVar[SettingsLayer] = Ippo.defaults | {"ppo": {"critic_input": "concat"}}


class Mappo(Ippo):
    """`--algo mappo`: multi-agent PPO, with a centralised critic."""

    def learner_class(self) -> type[PpoLearner]:
        from jostle.learners.mappo import MappoLearner

        return MappoLearner


class Curriculum(Ippo):
    """`--algo curriculum`: IPPO with 25%, 50%, 75% and then all of the agents, in equal stages."""

    def count_active_agents(self, agents: int, progress: float) -> int:
        return math.ceil(agents * min(int(4 * progress) + 1, 4) / 4)


METHODS: dict[str, type[Method]] = {
    "q": QLearning,
    "own": CustomAgents,
    "copo": Copo,
    "ippo": Ippo,
    "mean-field": MeanField,
    "concat": Concat,
    "mappo": Mappo,
    "curriculum": Curriculum,
}


def get_method_class(algo: str) -> type[Method]:
    """Return the method for a key of `METHODS`, or import the one at `python:MODULE.NAME`.

    Raises:
        InputError: If the name is unknown, or is not that of a `Method` subclass.
    """
    if algo.startswith("python:"):
        return import_subclass(algo.removeprefix("python:"), Method)  # type: ignore[type-abstract]
    if algo not in METHODS:
        raise build_unknown_name_error("algo", algo, METHODS)
    return METHODS[algo]
