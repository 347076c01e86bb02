"""Metadata that training, evaluation and reports need about a kind of world."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, Literal, Protocol

type Exhibit = Literal["speed", "delay", "density", "travel_times", "remaining", "exits"]


class Export(Protocol):
    """A writer that saves an evaluation in another program's file format."""

    def add(self, ledger: Any, records: Any) -> None:
        """Record one fragment of the evaluation. The arguments are those of `Scores.add`."""

    def finish(self) -> None:
        """Write any buffered output, after the last fragment."""


@dataclass(frozen=True)
class WorldKind:
    """Metadata of a kind of world, which is stored as `World.kind`.

    The defaults suit any world whose lives end with an `Outcome`. Code that the world's process
    never runs is named by import path, so that the process does not load it.

    Attributes:
        example: A name with which this kind of world opens. `check_world` uses it.
        scores: A subclass of `Scores`, or its import path.
        episodes: Default number of episodes in an evaluation.
        exports: Factories of `Export` writers by name. Each takes the world and an open text file.
        baselines: Import paths of rule-based agents, by population name.
        teacher: Import path of the function from observations to actions that `ppo.imitation` uses.
        algo: Default training method. Any method that trains the same kind of population also
            works.
        needs_normalization: Observations and returns have unknown scales, so training measures
            them.
        has_slow_steps: Stepping a replica costs far more than learning from that step.
        case_sensitive_options: Option keys keep their case, instead of being converted to lower
            case.
        training_options: Option keys that evaluation refuses, because only training uses them.
        reads_files: `World.setup` holds copies of input files, which a sweep passes to its jobs.
        seats_follow_demand: In evaluation the scenario decides how many agents are present, so a
            training run's `agents` does not apply to the run's own evaluations.
        max_respawn_count: Maximum number of lives in an episode, besides the initial ones.
        invariants: Import path of a function that `check_world` calls with its `Trials`.
        agent: The noun for an agent in animations and reports, such as "car".
        tick_s: Duration of a tick in seconds, or None if time has no unit.
        linger_ticks: Number of ticks for which animations show an agent after it has failed.
        unit: Unit of positions, such as "m".
        map_cell: Minimum cell size of a density or speed map, in `unit`.
        incidents: Display nouns, by lower-case `Outcome` name or by `Incident.what`. None marks an
            outcome that is not an incident in this world.
        actions: Names of the axes of a continuous action, or of the discrete choices.
        exhibits: The maps and curves that a report shows.
    """

    example: str = "python:"
    scores: str | type = "jostle.worlds.metrics:OutcomeScores"
    episodes: int = 10
    exports: Mapping[str, Callable[[Any, IO[str]], Export]] = field(default_factory=dict)
    baselines: Mapping[str, str] = field(default_factory=dict)
    teacher: str | None = None
    algo: str = "copo"
    needs_normalization: bool = False
    has_slow_steps: bool = False
    case_sensitive_options: bool = False
    training_options: tuple[str, ...] = ()
    max_respawn_count: int = 1000
    invariants: str | None = None
    agent: str = "agent"
    tick_s: float | None = None
    linger_ticks: int = 1
    unit: str | None = None
    map_cell: float | None = None
    incidents: Mapping[str, str | None] = field(default_factory=dict)
    actions: tuple[str, ...] = ()
    exhibits: tuple[Exhibit, ...] = ("density",)
    reads_files: bool = True
    seats_follow_demand: bool = False
