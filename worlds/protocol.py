"""The `World` interface, and the data that passes through it.

A world steps many *replicas* (environment instances). Each replica has *seats* (agent slots), and a
seat holds one *life* (agent episode) at a time. A *row* describes one life at one step.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Bools, Floats, Ints
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import WorldKind
from jostle.worlds.teams import Team


class Status(IntEnum):
    """The stage of its life that a row describes. Only `NEW` and `ACTING` rows need an action."""

    NEW = 0
    ACTING = 1
    ENDED = 2  # terminated
    CUT_OFF = 3  # truncated, so the value of the last observation is bootstrapped


class Outcome(IntEnum):
    """What happened since a life's last decision. On a terminal row, it is how the life ended."""

    NONE = 0
    ARRIVED = 1
    OUT_OF_ROAD = 2
    CRASHED = 3
    TIMED_OUT = 4
    STALLED = 5  # removed by a training aid after making no progress
    INTERRUPTED = 6  # training restarted the replica; neither a success nor a failure
    ENDED = 7  # terminated, in a world that does not define success


class Rows(NamedTuple):
    """The output of one step, with a row for each life that needs an action or has just ended.

    Rows may come in any order, except that a life's terminal row precedes the first row of the next
    life in its seat.
    """

    replica: Ints  # int32, from `WorldSetup.replica_ids`
    seat: Ints  # int32
    life: Ints  # int64, never reused within a replica
    tick: Ints  # int32, the tick within the replica's episode
    status: Ints  # int8, a `Status`
    outcome: Ints  # int8, an `Outcome`
    reward: Floats  # float32, since this life's last decision; 0 on a new row
    position: Floats  # float32 [rows, 2], in metres or cells; hidden from agents
    heading: Floats  # float32, radians from the x axis towards the y axis
    observation: Array  # [rows, observation size]

    @classmethod
    def allocate_empty(cls, row_count: int, observation_size: int) -> Rows:
        """Allocate `row_count` uninitialized rows of the standard dtypes, for a kernel to fill."""
        return cls(
            replica=np.empty(row_count, np.int32),
            seat=np.empty(row_count, np.int32),
            life=np.empty(row_count, np.int64),
            tick=np.empty(row_count, np.int32),
            status=np.empty(row_count, np.int8),
            outcome=np.empty(row_count, np.int8),
            reward=np.empty(row_count, np.float32),
            position=np.empty((row_count, 2), np.float32),
            heading=np.empty(row_count, np.float32),
            observation=np.empty((row_count, observation_size), np.float32),
        )

    @classmethod
    def joined(cls, parts: Iterable[Rows]) -> Rows:
        """Concatenate `parts` in order."""
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @property
    def deciding(self) -> Bools:
        """A mask of the rows that need an action."""
        return self.status <= Status.ACTING.value

    def select(self, selector: Bools | Ints) -> Rows:
        """Return a copy of the rows that `selector`, a mask or an index array, selects."""
        indices = np.flatnonzero(selector) if selector.dtype == np.bool_ else selector
        return Rows._make([column.take(indices, 0) for column in self])


class Ledger(NamedTuple):
    """A transition log: the rows of many steps without observations, ordered by step and seat.

    The columns other than `step` are those of `Rows`.
    """

    step: Ints  # the step's index, from 0 in each ledger
    replica: Ints
    seat: Ints
    life: Ints
    tick: Ints
    status: Ints
    outcome: Ints
    reward: Floats
    position: Floats
    heading: Floats

    def select(self, selector: Bools) -> Ledger:
        """Return a copy of the rows where the mask `selector` is True."""
        return Ledger._make([column[selector] for column in self])


@dataclass(frozen=True)
class WorldSetup:
    """The configuration from which a world is built, as serializable data."""

    name: str  # such as "traffic:intersection"
    agents: int | None = None  # seats per replica; None selects the world's default
    seed: int = 0
    replicas: int = 1
    first_replica: int = 0
    # if True, replicas restart indefinitely and training aids are on; otherwise each replica runs
    # one episode
    training: bool = False
    # the [world] table, validated by the world
    options: dict[str, Any] = field(default_factory=dict)
    action_repeat: int = 1  # action repeat, which `open_world` applies
    # the import path of a function from `Rows` to rewards, which `open_world` applies
    reward: str | None = None

    @property
    def replica_ids(self) -> range:
        """The ids of this world's replicas, which are unique across the shards of a run."""
        return range(self.first_replica, self.first_replica + self.replicas)


@dataclass(frozen=True)
class WorldSpec:
    """The observation and action spaces of a world.

    Attributes:
        seats: Number of agent slots in each replica.
        observation_low: Lower bound of each observation value, with shape [observation size].
        observation_high: Upper bound of each observation value.
        action_size: Number of values in a continuous action. Each is in [-1, 1].
        action_choices: If positive, an action is instead one integer below this number.
        observation_centre: Networks receive `(observation - centre) / spread`. None means no
            offset.
        observation_spread: The divisor in that formula. None means that values are near unit range.
        features: How a new policy converts observations to inputs: the parameters of a `Features`
            class. With `action_choices`, "mask_start" is the index of an action mask, in which 0
            excludes an action. The centre of its values must be 0.
        teams: Each team has its own policy, and its own row of the centre and the spread. If empty,
            all seats share one policy.
        seats_per_actor: Seats that one actor serves in evaluation. A value above 1 saves messages
            where there are thousands of seats.
    """

    seats: int
    observation_low: Floats
    observation_high: Floats
    action_size: int = 1
    action_choices: int = 0
    observation_centre: Floats | None = None
    observation_spread: Floats | None = None
    features: dict[str, Any] = field(default_factory=dict)
    teams: tuple[Team, ...] = ()
    seats_per_actor: int = 1

    @property
    def observation_size(self) -> int:
        """The number of values in one observation."""
        return len(self.observation_low)


class Scenery(NamedTuple):
    """The static geometry that animations draw, in the coordinates of `Rows.position`."""

    areas: Arrays  # "floor", "stairs", "wall" or "exit": quadrilaterals [count, 4, 2]
    lines: Arrays  # "white", "yellow", "wall" or "exit": segments [count, 2, 2]
    body: tuple[float, float] = (1.0, 1.0)  # an agent's default length and width
    y_down: bool = False  # True if y increases downwards in the image
    signals: Floats | None = None  # the signals' stop lines: segments [count, 2, 2]
    # Named regions, such as storeys laid side by side, as (min x, min y, max x, max y).
    views: Mapping[str, Sequence[float]] = {}
    labels: Mapping[str, Sequence[float]] = {}  # the (x, y) position of each text label
    # Areas that can close, such as exits, by name: quadrilaterals [count, 4, 2].
    closable_areas: Mapping[str, Floats] = {}
    # Polylines [points, 2] that results refer to by name, such as the approaches of junctions.
    paths: Mapping[str, Floats] = {}


class Signal(IntEnum):
    """The state of a traffic signal, as drawn in animations."""

    OFF = 0
    GO = 1
    CAUTION = 2
    STOP = 3


class Incident(NamedTuple):
    """An event such as a collision. If a life in it fails in the same step, this is the cause."""

    what: str  # a key of `WorldKind.incidents`
    lives: Sequence[int]  # the affected life, then any others involved, such as a blocking car
    elapsed_ticks: int = 0  # since its onset, such as a standstill's start; a replay begins earlier
    cause: str = ""  # a phrase for the reader, such as "held by a red signal at J1"
    cause_position: Sequence[float] | None = None  # the (x, y) to mark, if the cause is no life


class Annotations(NamedTuple):
    """Serializable data that traces record about one replica's step, besides its rows."""

    incidents: Sequence[Incident] = ()  # a life's failure need not be listed here
    # Pairs of a life id and its facts. Animations use "name", "body" and "exit", and list the rest.
    facts: Sequence[tuple[int, Mapping[str, Any]]] = ()
    signals: Ints | None = None  # a `Signal` for each of `Scenery.signals`
    scenery: Scenery | None = None  # given on the first step, if it differs between replicas
    closed: Sequence[str] = ()  # the names in `Scenery.closable_areas` that are closed now
    # Each row's speed since its life's previous row, in units per second. Give it on every step or
    # on none; by default it is the distance between the rows over the ticks between them.
    speeds: Floats | None = None
    # Current values to chart over time, by chart title and then by line name. A chart's values are
    # all numbers, or all names of states. A value holds until the next one is given.
    series: Mapping[str, Mapping[str, float | str]] = {}


class Command(NamedTuple):
    """A change to one replica between two steps. Traces record it, so that a replay repeats it."""

    replica: int
    tick: int  # the number of steps since the world was reset
    name: str
    arguments: dict[str, Any]  # of JSON types


CONTROL_COMMAND = "control"  # its argument "actions" has the action of each controller seat


class Controllers(NamedTuple):
    """A world's second set of agents, such as signals among cars, with spaces of their own.

    They act only in evaluation, and have no scores. Their actions reach the world as commands.
    """

    population: str  # its path or name
    spec: WorldSpec
    kind: WorldKind  # whose baselines `population` may name


class World(ABC):
    """A batch of replicas of one scene, which are stepped together.

    A replica's trajectory must depend only on the seed, the replica's id and the actions taken in
    it.
    """

    revision = 1  # of the dynamics; increment it when the same actions would give other rows
    batched = True  # False if replicas run sequentially, so that training uses one per process
    repeatable = True  # False for a simulator that ignores its seed

    kind = WorldKind(case_sensitive_options=True)

    setup: WorldSetup  # with defaults resolved and files inlined, so that it rebuilds this world
    spec: WorldSpec
    warnings: tuple[str, ...] = ()  # messages about the user's input, to be printed once
    repairs: tuple[str, ...] = ()  # departures from the upstream rules, listed with each score
    start_time_s = 0.0  # the scenario's clock at tick 0
    controllers: Controllers | None = None
    has_exports = True  # if False, `take_records` may leave out what only `kind.exports` need

    @abstractmethod
    def __init__(self, setup: WorldSetup) -> None:
        """Validate `setup`, and set `self.setup` and `self.spec`.

        This must be fast, because commands build a world just to read its `spec`.

        Raises:
            InputError: `setup` is invalid.
        """

    @classmethod
    def find_unused_options(cls, setup: WorldSetup) -> dict[str, str]:
        """Return the reason why each option of `setup` that has no effect has none, by its key.

        Commands refuse such an option if the user gave it. This must read no file.

        Raises:
            InputError: An option is invalid.
        """
        return {}

    @abstractmethod
    def reset(self) -> Rows:
        """Restart every replica from the seed, and return the initial rows."""

    @abstractmethod
    def step(self, actions: Array) -> Rows:
        """Apply one action for each deciding row of the previous step, and return the next rows.

        Args:
            actions: In row order: float32 [deciding rows, action size], or int64 [deciding rows] if
                actions are discrete. It may be empty.

        Returns:
            The new rows, of which there may be none. The caller owns them, so a later step must not
            modify them.
        """

    def step_unwatched(self, actions: Array) -> Rows:
        """Step as `step` does, but compute observations only for lives that end.

        Action repeat calls this between decisions. Override it if observations are expensive.
        """
        return self.step(actions)

    @property
    @abstractmethod
    def over(self) -> bool:
        """Whether every replica has finished its episode. It is never True in training."""

    def recipe(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return this world's default training settings, as nested tables like a settings file's.

        Args:
            overrides: The settings that the user gave, in the same form. Defaults may depend on
                them.
        """
        return {}

    def apply_command(self, command: Command) -> None:
        """Apply `command` before the next step.

        Raises:
            InputError: The command is unknown or invalid. The world is then unchanged.
        """
        raise InputError(f"{self.setup.name} has no command {command.name!r}")

    def get_controller_rows(self) -> Rows | None:
        """Return the rows, sorted by seat, of the `controllers` that must act before the next step.

        Each replica in them then needs a `CONTROL_COMMAND`. The result is None if there are none.
        """
        return None

    def take_records(self) -> Arrays:
        """Return and clear the measurements made since the last call, for scores and exports."""
        return {}

    def scenery(self) -> Scenery:
        """Return the static geometry for animations and reports."""
        return Scenery(areas={}, lines={})

    def annotate(self, rows: Rows) -> Annotations:
        """Return the incidents, signal states and per-life facts of the latest reset or step.

        Args:
            rows: The rows of one traced replica. This is not called for other replicas.
        """
        return Annotations()

    def describe_inputs(self) -> dict[str, str]:
        """Return the scenario's inputs for a report, as text by title, with defaults resolved."""
        return {}

    def state(self) -> Arrays | None:
        """Return a copy of all mutable state for a checkpoint, or None if it cannot be saved."""
        return None

    def restore(self, state: Arrays) -> None:
        """Load a result of `state`, instead of calling `reset`.

        The next `step` takes the actions for the last rows that were returned before the state was
        saved.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot be restored")

    def close(self) -> None:  # noqa: B027 - most worlds hold nothing to release
        """Release external resources, such as a simulator."""
