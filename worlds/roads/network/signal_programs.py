"""The data model of traffic-light programs."""

from enum import IntEnum
from typing import NamedTuple


class SignalState(IntEnum):
    """The state of one link's signal. In a conflict, the higher value has precedence.

    Red is highest because a car that is inside the junction on red must clear it.
    """

    GIVE_WAY = 0
    STOP_THEN_GO = 1
    YELLOW = 2
    GREEN = 3
    RED = 4


STATE_BY_CHARACTER = {
    "s": SignalState.STOP_THEN_GO,
    **dict.fromkeys("GO", SignalState.GREEN),
    **dict.fromkeys("go", SignalState.GIVE_WAY),
    **dict.fromkeys("yY", SignalState.YELLOW),
    **dict.fromkeys("ruR", SignalState.RED),
}


class ProgramKind(IntEnum):
    """How a program times its phases: the `type` of a `tlLogic`."""

    STATIC = 0
    ACTUATED = 1  # a green lasts until the gap between two vehicles is too long
    DELAY_BASED = 2  # a green lasts until the vehicles that were delayed have passed
    NEMA = 3  # two rings of actuated phases run side by side


class Detector(NamedTuple):
    """The stretch of an incoming lane in which a program detects vehicles.

    Distances are upstream from the end of the lane, and are equal for an induction loop.
    """

    near_m: float
    far_m: float
    max_gap_s: float = 0.0  # for how long a detection extends an actuated phase


class RingSlot(NamedTuple):
    """The position and timing of a NEMA phase in the ring-and-barrier diagram."""

    ring: int = 0
    side: int = 0  # of the barrier: 0 has the main street, and 1 the side street
    extension_s: float = 0.0  # for how long a detection extends the green
    yellow_s: float = 0.0
    red_s: float = 0.0
    force_off_s: float = 0.0  # the time in a coordinated cycle at which the green must end
    has_recall: bool = False  # it is served even if no vehicle calls it
    has_max_recall: bool = False  # it lasts as long as it may, whatever the traffic
    is_coordinated: bool = False  # it lasts until its force-off


class SignalPhase(NamedTuple):
    """One phase of a program. `state` has one of SUMO's state characters for each link."""

    state: str
    min_duration_s: float
    max_duration_s: float
    next_phase: int
    duration_s: float = 0.0  # the file's `duration`
    alternatives: tuple[int, ...] = ()  # the further entries of `next`, which traffic may choose
    detectors: frozenset[int] = frozenset()  # of the lanes that it serves
    slot: RingSlot = RingSlot()

    @property
    def split_s(self) -> float:
        """The longest green of a NEMA phase, with its yellow and its red."""
        return self.max_duration_s + self.slot.yellow_s + self.slot.red_s

    @property
    def is_green(self) -> bool:
        """Whether some link has green and none has yellow, so that it is not a transition."""
        return "g" in self.state.lower() and "y" not in self.state.lower()


class SignalProgram(NamedTuple):
    """A cycle of phases for one traffic light, from a `tlLogic` element.

    The phases of a NEMA program are those of its first ring and then those of its second. Each
    ring starts at the barrier before the main street.
    """

    offset_s: float
    phases: list[SignalPhase]
    name: str = ""  # the id of the traffic light
    kind: ProgramKind = ProgramKind.STATIC
    begin_s: float = 0.0  # when it starts to run
    detectors: tuple[Detector, ...] = ()  # indexed by `Lane.detector_index`; empty if static
    inactive_threshold_s: float = 0.0  # actuated: the wait after which a lane gets priority
    min_time_loss_s: float = 0.0  # delay-based: the loss above which a vehicle extends a green
    exceeds_max_duration: bool = False  # delay-based: a green may, while no other lane has traffic
    cycle_s: float = 0.0  # NEMA: the length of a coordinated cycle, or 0 if it runs free
    has_fixed_force_off: bool = False  # NEMA: a phase may use the time that earlier ones left
    switches: tuple[tuple[float, SignalProgram], ...] = ()  # a time-of-day plan, sorted by time
    switch_period_s: float = 0.0  # after which that plan repeats, or 0

    @property
    def signal_count(self) -> int:
        """The number of links that the program controls."""
        return len(self.phases[0].state)
