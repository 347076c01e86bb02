"""Independent Q-learning: each seat trains its own table, and any number of agents reuse them."""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from jostle.agents.population import Population
from jostle.agents.protocol import Agent, Percepts, Seat
from jostle.agents.tabular.q_learning import (
    LIFE_STATE_DTYPE,
    PATTERN_COUNT,
    select_greedy_actions,
    update_and_select_actions,
)
from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.building import constants as building
from jostle.worlds.common.validation import Options, validate_options
from jostle.worlds.grid import constants
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSpec

KIND = "tables"
MAX_TABLES = 100
INITIAL_Q_VALUE = constants.EXIT_REWARD  # optimistic: the maximum return of a life


class QSettings(Options):
    """The `[q]` table. The defaults of α, γ and ε are those of Martinez-Gil et al."""

    reading: Literal["recipe", "literal"] = "recipe"
    """The variant. "literal" adds the orientation to the state, and acts by a plain argmax."""
    alpha: Annotated[float, Field(ge=0.001, le=1)] = 0.3
    """Learning rate."""
    gamma: Annotated[float, Field(gt=0, le=0.999)] = 0.9
    """Discount factor."""
    epsilon: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Initial probability of a random action."""
    epsilon_decay: Annotated[float, Field(ge=0)] = 5.0
    """Decay rate: `epsilon` is multiplied by exp(-rate × completed fraction of the run)."""
    lcf_deg: Annotated[float, Field(ge=-60, le=60)] | None = None
    """Fixed local coordination factor in degrees, or none for individual rewards alone.

    Beyond ±60°, the penalty for a crash can be smaller than the value of the next state.
    """
    radius: Annotated[float, Field(gt=0)] = 3.0
    """Radius of the neighbourhood whose rewards are shared, in cells."""

    @property
    def trusted_tries(self) -> int:
        """The number of updates that take a crash's initial Q-value below zero.

        It is 2 for the default α. It is 0 in the literal variant, which trusts every action.
        """
        if self.reading == "literal":
            return 0
        individual_weight = math.cos(math.radians(self.lcf_deg or 0))
        target = individual_weight * constants.CRASH_REWARD + self.gamma * INITIAL_Q_VALUE
        values = (
            target + (INITIAL_Q_VALUE - target) * (1 - self.alpha) ** n for n in itertools.count()
        )
        return next(tries for tries, value in enumerate(values) if value < 0)


BUILDING_TABLE_SHAPE = 1, 1 << building.MOVE_COUNT, building.ACTION_COUNT


def get_table_shape(spec: WorldSpec, settings: QSettings) -> tuple[int, int, int]:
    """Return a Q-table's shape: (distances, neighbour patterns, actions).

    A building's table ignores the distance, so its first axis has length 1.

    Raises:
        InputError: `spec` is neither a grid's nor a building's.
    """
    sizes = spec.observation_size, spec.action_choices
    if sizes == (building.OBSERVATION_SIZE, building.ACTION_COUNT):
        return BUILDING_TABLE_SHAPE
    if sizes != (constants.OBSERVATION_SIZE, constants.ACTION_COUNT):
        raise InputError(
            "Q-tables are for walkers: they need a grid world, such as grid:room, or a building"
        )
    orientations = constants.DIRECTION_COUNT if settings.reading == "literal" else 1
    return constants.MAX_LEARNED_DISTANCE, orientations * PATTERN_COUNT, constants.ACTION_COUNT


def create_tables(spec: WorldSpec, settings: QSettings) -> Population:
    """Create a population with one optimistically initialized Q-table per seat.

    Raises:
        InputError: The world is unsupported, or has more than `MAX_TABLES` seats.
    """
    shape = (spec.seats, *get_table_shape(spec, settings))
    if spec.seats > MAX_TABLES:
        raise InputError(
            f"each learner has a table of its own, and the limit is {MAX_TABLES}, not "
            f"{spec.seats:,}; train a few, then give them to any crowd with jostle eval --agents"
        )
    arrays: Arrays = {
        "q": np.full(shape, INITIAL_Q_VALUE, np.float32),
        "tries": np.zeros(shape, np.int32),
    }
    traits = {"settings": settings.model_dump(), "trusted_tries": settings.trusted_tries}
    return Population(KIND, arrays, traits)


def initialize_from_tables(source: Population, spec: WorldSpec, settings: QSettings) -> Population:
    """Create a population for a new run from the tables of `source`, repeated to fill the seats.

    Raises:
        InputError: `source` does not fit the world or `settings.reading`.
    """
    check_fits(source, spec)
    initial = create_tables(spec, settings)
    if source.arrays["q"].shape[1:] != get_table_shape(spec, settings):
        reading = source.traits["settings"]["reading"]
        raise InputError(
            f"to go on from these tables, set q.reading = {reading!r} as their run did"
        )
    source_indices = np.arange(spec.seats) % len(source.arrays["q"])
    return replace(
        initial, arrays={name: source.arrays[name][source_indices] for name in initial.arrays}
    )


def check_fits(population: Population, spec: WorldSpec) -> None:
    """Check that `population` holds valid Q-tables for `spec`, since the kernels check no bounds.

    Raises:
        InputError: The population is of another kind, is for another world, or is corrupt.
    """
    for_building = get_table_shape(spec, QSettings()) == BUILDING_TABLE_SHAPE
    if population.kind != KIND:
        raise InputError(f"walkers need Q-tables, and this population is a {population.kind}")
    try:
        settings = validate_options(QSettings, population.traits.get("settings", ()), "q")
    except InputError as error:
        raise InputError(f"the population's settings are damaged: {error}") from None
    trusted_tries = population.traits.get("trusted_tries")
    if not (isinstance(trusted_tries, int) and 0 <= trusted_tries < 1 << 31):
        raise InputError(f"the population is damaged: trusted_tries = {trusted_tries!r}")
    if "q" in population.arrays:
        from_building = population.arrays["q"].shape[1:] == BUILDING_TABLE_SHAPE
        if from_building and not for_building:
            raise InputError("these tables are for buildings; on the grid, try `evacuation`")
        if for_building and not from_building:
            raise InputError("these tables are for the grid; in a building, try `walkers`")
    shape = get_table_shape(spec, settings)
    for name, dtype in (("q", np.float32), ("tries", np.int32)):
        array = population.arrays.get(name)
        if array is None or array.dtype != dtype or array.shape[1:] != shape:
            raise InputError(f"the population is damaged: {name!r} is missing or misshapen")
    q = population.arrays["q"]
    tries = population.arrays["tries"]
    if not (0 < len(q) == len(tries) and np.isfinite(q).all() and (tries >= 0).all()):
        raise InputError("the population is damaged: 'q' and 'tries' hold invalid values")


class TabularAgent(Agent):
    """A Q-learner in training and a greedy agent in evaluation. Seat i uses table i mod N."""

    check_fits = staticmethod(check_fits)

    def __init__(self, population: Population, seat: Seat) -> None:
        super().__init__(population, seat)
        self._q = population.arrays["q"]
        self._update_counts = population.arrays["tries"]
        self._memory = np.zeros(len(seat.replicas), LIFE_STATE_DTYPE)
        table = seat.number % len(self._q)
        if seat.training:
            self._settings = QSettings(**population.traits["settings"])
            self._epsilon = self._settings.epsilon
            self._q = self._q[table].copy()
            self._update_counts = self._update_counts[table].copy()
        else:
            arguments = (
                self._q,
                self._update_counts,
                self._memory,
                seat.seed,
                seat.replicas.start,
                table,
            )
            self._select_greedy_actions = partial(
                select_greedy_actions, *arguments, population.traits["trusted_tries"]
            )

    def act(self, percepts: Percepts) -> Array:
        if self.seat.training:
            arguments = (
                self._q,
                self._update_counts,
                self._memory,
                self.seat.seed,
                self.seat.replicas.start,
            )
            hyperparameters = self._settings.alpha, self._settings.gamma, self._epsilon
            return update_and_select_actions(*arguments, *hyperparameters, percepts)
        replica, life, status, _, observation = percepts
        actions = np.empty(len(life), np.int64)
        action_count = self._select_greedy_actions(replica, life, status, observation, actions)
        return actions if action_count == len(actions) else actions[:action_count]

    def adopt(self, population: Population, progress: float) -> None:
        """Decay ε with `progress`. `population` is ignored, since this agent's table is newer."""
        self._epsilon = self._settings.epsilon * math.exp(-self._settings.epsilon_decay * progress)

    def report(self) -> Arrays:
        if self.seat.training:
            return {"q": self._q.copy(), "tries": self._update_counts.copy()}
        return {"random_actions": self._memory["random_actions"].copy()}

    def state(self) -> Arrays:
        memory = self._memory.view(np.uint8).copy()
        return {**self.report(), "memory": memory, "epsilon": np.array([self._epsilon])}

    def restore(self, state: Arrays) -> None:
        self._q = state["q"].copy()
        self._update_counts = state["tries"].copy()
        self._memory = state["memory"].copy().view(LIFE_STATE_DTYPE)
        self._epsilon = float(state["epsilon"][0])
