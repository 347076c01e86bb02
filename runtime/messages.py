"""The message types that pass between processes.

    coordinator or evaluator -> shard        shard -> world process
    OpenShard       -> Ready                 OpenWorld, StepWorld -> StepResult
    CollectFragment -> Fragment              RestoreWorld         -> Ready
    SaveState       -> SavedState            SaveState            -> SavedState
                                             GetScenery           -> Scenery
                                             GetAnnotations       -> list[Annotations]
                                             TakeRecords          -> Arrays
                                             GetControllerRows    -> Rows or None

Each request gets exactly one reply. The reply is `Failed` if the process is about to exit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal, NamedTuple

from jostle.agents.population import Population
from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.protocol import (
    Annotations,
    Command,
    Incident,  # noqa: F401 - for `MESSAGE_TYPES`
    Ledger,
    Rows,
    Scenery,
    WorldSetup,
    WorldSpec,
)
from jostle.worlds.teams import Team  # noqa: F401 - a `WorldSpec` holds them


class OpenWorld(NamedTuple):
    """Request to create and reset a world."""

    setup: WorldSetup
    has_exports: bool = True


class StepWorld(NamedTuple):
    """Request to step the world with `actions`."""

    actions: Array  # for the deciding rows of the last `StepResult`, in order
    commands: Sequence[Command] = ()  # to apply first


class StepResult(NamedTuple):
    """The world's output after a reset or a step."""

    rows: Rows  # sorted by seat
    over: bool


class GetScenery(NamedTuple):
    """Request for the `Scenery` of `replica`."""

    replica: int


class GetAnnotations(NamedTuple):
    """Request for the `Annotations` of the latest rows of each of `replicas`."""

    replicas: list[int]


class TakeRecords(NamedTuple):
    """Request for the result of `World.take_records`."""


class GetControllerRows(NamedTuple):
    """Request for the result of `World.get_controller_rows`."""


class SaveState(NamedTuple):
    """Request for the process's checkpoint state."""


class SavedState(NamedTuple):
    """The reply to `SaveState`."""

    state: dict[str, Any] | None  # None if the world cannot be saved


class RestoreWorld(NamedTuple):
    """Request to create a world and restore a saved state, instead of resetting it."""

    setup: WorldSetup
    state: dict[str, Any]


class Ready(NamedTuple):
    """The reply to a request that returns no data."""


class Failed(NamedTuple):
    """The reply of a process that cannot continue. `source` selects the parent's exception."""

    source: Literal["input", "agent", "world"]
    reason: str


class AgentAssignment(NamedTuple):
    """The agent class and the population that control a set of seats."""

    agent: str  # the import path of an `Agent` subclass
    population: Population
    seats: tuple[int, ...]
    frozen: bool = False  # in training, acts as in evaluation: no weight updates and no reports


class ControllerAssignment(NamedTuple):
    """The spaces of a world's controllers, and the agents that fill all their seats."""

    spec: WorldSpec
    assignment: AgentAssignment


@dataclass(frozen=True)
class OpenShard:
    """Request to create a shard's world and actors, with the shard's whole configuration."""

    setup: WorldSetup
    spec: WorldSpec
    assignments: list[AgentAssignment]  # together they cover every seat
    timeout_s: float = 30.0  # a world, agent or shard counts as hung after this time
    traced_replicas: tuple[int, ...] = ()  # replicas whose every step is sent as a `TracedStep`
    reward_sharing: tuple[float, float] | None = None  # (LCF in degrees, neighbourhood radius)
    state: dict[str, Any] | None = None
    controllers: ControllerAssignment | None = None
    has_exports: bool = False  # whether one of `WorldKind.exports` reads the records


class CollectFragment(NamedTuple):
    """Request to run `steps` world steps, or fewer if the world is over first."""

    steps: int
    population: Population | None = None  # new weights to publish before stepping
    version: int = 0  # of that population's weights
    progress: float = 0.0
    merges_reports: bool = False  # whether to reply with a `rollout` in place of `reports`


class TraceStart(NamedTuple):
    """The setup and the geometry of a world that has just been reset, for its trace."""

    setup: WorldSetup
    scenery: Scenery  # of the first traced replica


class TracedStep(NamedTuple):
    """The complete data of one step of the traced replicas."""

    rows: Rows
    actions: Array  # for the deciding rows
    agent_infos: list[dict[str, Any]]  # `Agent.describe` of each new life
    trace_start: TraceStart | None  # set on the first rows after a reset
    annotations: list[Annotations]  # for each replica that has rows, in order
    commands: Sequence[Command] = ()  # that were applied before the next step


class Fault(NamedTuple):
    """A failure that the runtime recovered from."""

    component: str  # such as "agent 3", "world" or "shard"
    reason: str


class Fragment(NamedTuple):
    """The experience that one shard collected for one `CollectFragment` request."""

    ledger: Ledger
    reports: list[Arrays]  # by seat; in evaluation, only once the world is over
    traced_steps: list[TracedStep]
    faults: list[Fault]
    version: int  # of the weights that chose the actions
    over: bool
    records: Arrays = {}  # noqa: RUF012 - in evaluation, from `World.take_records`
    rollout: Arrays = {}  # noqa: RUF012 - on request, from `merge_reports`


# The serializable types: those above, and the imported ones that they contain.
MESSAGE_TYPES = [
    value
    for value in list(globals().values())
    if isinstance(value, type) and (hasattr(value, "_fields") or is_dataclass(value))
]
