"""Reduce a signal program to the green phases that a controller may choose from."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import NamedTuple

from jostle.worlds.arrays import Array
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.network.signal_programs import ProgramKind, SignalProgram

# The right of way that each of SUMO's state characters gives. Any other character gives none.
_RANKS = {"s": 1, "g": 2, "o": 2, "O": 3, "G": 3}
_TRANSITION_CHARACTERS = frozenset("yYu")


type Steps = list[tuple[str, float]]  # the state string and duration, in seconds, of each phase


class Signal(NamedTuple):
    """One agent's traffic light.

    Attributes:
        name: The id of its `tlLogic`.
        links: The links that it controls, as indices in `Network.lanes`.
        phases: The state string of each green phase, in the program's order.
        plan: The program as a cycle of pairs: a duration in seconds, and an index in `phases`.
        offset_s: A time at which that cycle starts.
    """

    name: str
    links: list[int]
    phases: list[str]
    plan: list[tuple[float, int]]
    offset_s: float

    def format_state(self, previous_phase: int, phase: int) -> str:
        """Return the state string between two phases, or of one phase if they are the same.

        A link that loses its green shows yellow. Any other shows the more restrictive state.
        """
        return "".join(
            "y" if old in _RANKS and new not in _RANKS else min(old, new, key=_get_rank)
            for old, new in zip(self.phases[previous_phase], self.phases[phase], strict=True)
        )


def list_program_steps(program: SignalProgram) -> tuple[Steps, float]:
    """Return a program as a cycle of steps, and a time at which that cycle starts."""
    if program.kind != ProgramKind.NEMA:
        return _list_cycle_steps(program), program.offset_s
    # The offset of a coordinated cycle refers to a coordinated phase, not to the first phase.
    first = program.phases[0]
    start_s = first.slot.force_off_s - first.max_duration_s if program.cycle_s else 0.0
    return _list_nema_steps(program), program.offset_s + start_s


def build_signal(
    name: str, steps: Sequence[tuple[str, float]], offset_s: float, indices_by_link: dict[int, int]
) -> Signal:
    """Select the green phases of a program.

    A green phase has no yellow, and lets some vehicle go. One is left out if another gives every
    link at least the same right of way, as with a clearance interval.

    Args:
        name: The id of the `tlLogic`.
        steps: The state string and duration, in seconds, of each phase of the program.
        offset_s: The program's offset.
        indices_by_link: The position in the state strings of each link that it controls.

    Raises:
        InputError: If the program has no green phase.
    """
    ranks = {
        state: [_get_rank(state[index]) for index in indices_by_link.values()] for state, _ in steps
    }

    def includes(state: str, other: str) -> bool:
        return all(rank >= lower for rank, lower in zip(ranks[state], ranks[other], strict=True))

    greens = [
        state for state in ranks if any(ranks[state]) and _TRANSITION_CHARACTERS.isdisjoint(state)
    ]
    if not greens:
        raise InputError(
            f"the program of signal {name!r} has no green phase: it needs a state with G or g for "
            "some vehicle, and no y or u"
        )
    phases: list[str] = []
    for state in greens:
        if not any(includes(phase, state) for phase in phases):
            phases = [phase for phase in phases if not includes(state, phase)] + [state]

    # A step with no phase of its own extends the previous green, or else leads to the next one.
    targets: list[int | None] = [
        phases.index(state) if state in phases else None for state, _ in steps
    ]
    for index in 2 * [*range(len(steps))]:
        previous = targets[index - 1]
        state = steps[index][0]
        extends = previous is not None and state in greens and includes(phases[previous], state)
        if targets[index] is None and extends:
            targets[index] = previous
    next_target = next(target for target in targets if target is not None)
    plan = []
    for (_, duration_s), target in zip(reversed(steps), reversed(targets), strict=True):
        next_target = next_target if target is None else target
        plan.append((duration_s, next_target))
    return Signal(name, list(indices_by_link), phases, plan[::-1], offset_s)


def iter_state_changes(
    signals: Sequence[Signal], lights: Array, now_s: int, yellow_s: int
) -> Iterator[tuple[Signal, str]]:
    """Yield each signal whose green or yellow starts at `now_s`, with its state string.

    Args:
        lights: The `LIGHT` record of each signal.
    """
    columns = (lights[name].tolist() for name in ("previous_phase", "phase", "green_start_s"))
    for signal, previous_phase, phase, start_s in zip(signals, *columns, strict=True):
        if now_s in (start_s, start_s - yellow_s):
            yield signal, signal.format_state(phase if now_s == start_s else previous_phase, phase)


def _list_cycle_steps(program: SignalProgram) -> Steps:
    """Return the state and duration of each phase. One that the cycle skips has no duration."""
    cycle: list[int] = []
    index = 0
    while index not in cycle:
        cycle.append(index)
        index = program.phases[index].next_phase
    skipped = [phase for index, phase in enumerate(program.phases) if index not in cycle]
    steps = [(program.phases[index].state, program.phases[index].duration_s) for index in cycle]
    return steps + [(phase.state, 0.0) for phase in skipped]


def _list_nema_steps(program: SignalProgram) -> Steps:
    """Return each pair of phases that the two rings may show together, as one step.

    Its duration is the time for which the two overlap if every phase runs to its maximum.
    """
    steps = []
    for side in range(2):
        rings = [
            [
                phase
                for phase in program.phases
                if (phase.slot.ring, phase.slot.side) == (ring, side)
            ]
            for ring in range(2)
        ]
        bounds_s = [[0.0, *accumulate(phase.split_s for phase in ring)] for ring in rings]
        bounds_s[0][-1] = bounds_s[1][-1] = max(bounds_s[0][-1], bounds_s[1][-1])  # the barrier
        for (i, first), (j, second) in product(*map(enumerate, rings)):
            state = "".join(
                max(pair, key=_get_rank) for pair in zip(first.state, second.state, strict=True)
            )
            end_s = min(bounds_s[0][i + 1], bounds_s[1][j + 1])
            steps.append((state, max(end_s - max(bounds_s[0][i], bounds_s[1][j]), 0.0)))
    return steps


def _get_rank(character: str) -> int:
    return _RANKS.get(character, 0)
