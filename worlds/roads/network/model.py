"""The data model of a road network: edges, lanes, links and signal programs.

Indices are positions in the lists of `Network`. Coordinates are in metres, near the origin, and
always describe right-hand traffic: the reader mirrors a left-hand network.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from jostle.worlds.arrays import Floats
from jostle.worlds.roads.demand.vehicle_types import ALL_CLASSES_MASK
from jostle.worlds.roads.network.curves import compute_length
from jostle.worlds.roads.network.signal_programs import SignalProgram

NONE = -1  # in place of any index


@dataclass(slots=True)
class Lane:
    """A lane of an edge, or a link: a path through a junction from one lane to another.

    A link corresponds to a SUMO connection with all of its internal lanes. Its `edge` is `NONE`.
    """

    name: str
    shape: Floats  # the centre line, [points, 3]
    width_m: float
    speed_limit: float  # m/s
    allowed_class_mask: int
    junctions: tuple[int, int]  # at its start and its end
    edge: int = NONE
    index: int = 0  # a lane's index in the file's edge, or a link's request index in its junction
    links: list[int] = field(default_factory=list)  # the links that leave a lane
    length_m: float = field(init=False)  # the distance that a car drives
    extra_length_m: float = 0.0  # the part of `length_m` that `shape` lacks; may be negative
    nominal_length_m: float = 0.0  # the file's `length`, which SUMO's outputs refer to
    change_left_mask: int = ALL_CLASSES_MASK  # the classes that may change to the next lane
    change_right_mask: int = ALL_CLASSES_MASK  # and to the previous one, towards the kerb
    class_speed_limits: tuple[tuple[int, float], ...] = ()  # class masks, and limits of their own
    stop_offset_m: float = 0.0  # how far before the junction cars wait, if they must
    stop_offset_mask: int = 0  # the classes that do so
    original_shape: Floats = field(init=False)  # before smoothing; it defines the drivable area

    # Links only.
    from_lane: int = NONE
    to_lane: int = NONE
    yield_mask: int = 0  # bit i is set if it must yield to the link whose `index` is i
    internal_stop_line_m: float = 0.0  # how far a car may advance to wait inside the junction
    program: int = NONE  # the signal program that controls it
    signal_index: int = 0  # its position in that program's state strings: SUMO's linkIndex
    detector_index: int = 0  # of its incoming lane, among that program's detectors
    internal_lanes: tuple[tuple[str, float], ...] = ()  # the id and nominal length of each
    may_block: bool = False  # cars enter it even if they cannot leave it: `keepClear="false"`
    has_stop_sign: bool = False
    is_straight: bool = False
    is_too_tight: bool = False  # a U-turn narrower than a car's turning circle

    def __post_init__(self) -> None:
        self.length_m = compute_length(self.shape)
        self.original_shape = self.shape


class Edge(NamedTuple):
    """A SUMO edge, without the lanes that are closed to all modelled vehicles."""

    name: str
    lanes: range  # from the kerb outwards
    nominal_length_m: float  # the file's `length`, which its lane positions refer to


class NetworkFile(NamedTuple):
    """The index ranges and the coordinate transform of one file within a `Network`."""

    name: str
    lanes: range
    edges: range
    programs: range
    outlines: range
    origin: tuple[float, float]  # our (0, 0), in the file's coordinates
    y_sign: int  # −1 if the file was mirrored, or else 1
    edge_indices: dict[str, int]  # by id; NONE for an edge that is closed to motor vehicles
    junction_ids: dict[int, str]  # by index
    lane_ids: frozenset[str]  # of all its lanes, including internal and closed ones
    roundabouts: tuple[tuple[int, ...], ...]  # the edges of each ring


@dataclass
class Network:
    """One or more network files, laid out side by side along the x axis."""

    lanes: list[Lane] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    programs: list[SignalProgram] = field(default_factory=list)
    junction_outlines: list[Floats] = field(default_factory=list)
    files: list[NetworkFile] = field(default_factory=list)
    not_modelled: Counter[str] = field(default_factory=Counter)  # ignored features, by kind
    junction_count: int = 0
    next_origin_x_m: float = 0.0  # where the next file's western boundary goes

    def get_edge_length_m(self, edge: int) -> float:
        """Return the distance that a car drives on an edge's first lane."""
        return self.lanes[self.edges[edge].lanes.start].length_m
