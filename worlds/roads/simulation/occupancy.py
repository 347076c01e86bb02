"""Index cars by lane and by position in each step, for constant-time neighbour queries.

There are three kinds of linked list: cars per spatial-hash cell, marks (cars that are on a lane)
per lane bin, and claims (cars that are heading for a lane) per lane.
"""

import math
from typing import Any, NamedTuple

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.common.spatial_index import hash_cell
from jostle.worlds.roads.network.lane_geometry import BIN_M
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.kinematics import get_next_lane, project_onto_lane
from jostle.worlds.roads.simulation.lookahead import NO_SIGNAL, compute_lookahead_range
from jostle.worlds.roads.simulation.parameters import FAR_M
from jostle.worlds.roads.simulation.state import ReplicaView

CELL_M = 40.0  # the four cells nearest a point contain every car within half of this
_LANE_OVERLAP_M = 0.1  # a body further than this over a lane line also occupies the adjacent lane
_LATERAL_PREVIEW_S = 0.5  # lateral motion is extrapolated this far for that test
_REAR_RANGE_M = 100.0


@jit_inline
def get_bin_index(lane: Any, along_m: float) -> int:
    """Return the index in `mark_heads` of the bin that contains a position on `lane`."""
    return int(lane.first_bin) + int(min(max(along_m, 0.0), lane.length_m) / BIN_M)


@jit_inline
def get_nearby_cell_head(view: ReplicaView, x: float, y: float, corner: int) -> int:
    """Return the first seat in one of the four cells nearest (x, y), or NONE.

    `corner`, from 0 to 3, selects the cell.
    """
    column = math.floor(x / CELL_M - 0.5) + (corner & 1)
    row = math.floor(y / CELL_M - 0.5) + (corner >> 1)
    return view.cell_heads[hash_cell(column, row, len(view.cell_heads))]  # type: ignore[no-any-return]


@jit_inline
def _get_cell_index(view: ReplicaView, car: Any) -> int:
    column = math.floor(car.x / CELL_M)
    row = math.floor(car.y / CELL_M)
    return hash_cell(column, row, len(view.cell_heads))


@jit_inline
def _add_mark(view: ReplicaView, sizes: Any, seat: int, lane: Any, along_m: float) -> None:
    """Record that the car in `seat` occupies `lane` at `along_m`."""
    mark = view.marks[sizes.mark_count]
    mark.seat = seat
    mark.along_m = along_m
    mark.bin_index = get_bin_index(lane, along_m)
    mark.next = view.mark_heads[mark.bin_index]
    view.mark_heads[mark.bin_index] = sizes.mark_count
    sizes.mark_count += 1


@jit_inline
def insert_into_occupancy(view: ReplicaView, sizes: Any, seat: int) -> None:
    """Add a car to its cell, mark each lane that it overlaps, and link its claimed segments.

    `scan_path` must have been called for the car in this step.
    """
    car = view.cars[seat]
    lane = view.lanes[car.lane]
    cell = _get_cell_index(view, car)
    car.next_in_cell = view.cell_heads[cell]
    view.cell_heads[cell] = seat
    _add_mark(view, sizes, seat, lane, car.along_m)

    adjacent_index = lane.left if car.offset_m > 0 else lane.right
    lateral_extent_m = (
        abs(car.offset_m) + car.half_width + car.half_length * abs(car.sin_heading_error)
    )
    lateral_extent_m += _LATERAL_PREVIEW_S * max(
        math.copysign(car.speed, car.offset_m) * car.sin_heading_error, 0.0
    )
    if (
        adjacent_index != NONE
        and lateral_extent_m > lane.half_width + _LANE_OVERLAP_M
        and abs(car.offset_m) > 0.3
    ):
        adjacent_lane = view.lanes[adjacent_index]
        _add_mark(view, sizes, seat, adjacent_lane, project_onto_lane(view, car, adjacent_lane)[0])
    sizes.segment_count = max(sizes.segment_count, car.end_segment)
    along_m = car.along_m
    for previous_index in (car.previous_lane, car.second_previous_lane):
        if previous_index == NONE or along_m > car.rear_m + 1:
            break
        previous_lane = view.lanes[previous_index]
        along_m += previous_lane.length_m
        _add_mark(view, sizes, seat, previous_lane, along_m)
        if previous_lane.has_conflict:
            segment = view.segments[sizes.segment_count]
            segment.seat = seat
            segment.lane = previous_index
            segment.start_m = -along_m
            segment.signal_state = NO_SIGNAL
            _link_claim(view, sizes.segment_count)
            sizes.segment_count += 1

    for index in range(car.first_segment, car.end_segment):
        if view.segments[index].claimed:
            _link_claim(view, index)


@jit_inline
def _link_claim(view: ReplicaView, segment_index: int) -> None:
    segment = view.segments[segment_index]
    segment.next = view.claim_heads[segment.lane]
    view.claim_heads[segment.lane] = segment_index


@jit_inline
def clear_car_cell(view: ReplicaView, car: Any) -> None:
    """Empty the spatial-hash bucket that contains `car`."""
    view.cell_heads[_get_cell_index(view, car)] = NONE


@jit_inline
def clear_lane_lists(view: ReplicaView, sizes: Any) -> None:
    """Remove all claims and marks, in time proportional to their number."""
    for index in range(sizes.segment_count):
        view.claim_heads[view.segments[index].lane] = NONE
    for index in range(sizes.mark_count):
        view.mark_heads[view.marks[index].bin_index] = NONE
    sizes.segment_count = sizes.mark_count = 0


@jit_inline
def find_car_ahead(
    view: ReplicaView, seat: int, lane_index: int, leg: int, along_m: float, range_m: float
) -> tuple[int, float]:
    """Find the nearest car, other than `seat`, ahead of a lane position along a route.

    Returns:
        Its seat and the distance to its centre, or `(NONE, FAR_M)`. The search ends with the bin
            that contains `range_m`.
    """
    start_m = -along_m
    for _ in range(32):
        lane = view.lanes[lane_index]
        nearest_seat = NONE
        nearest_m = FAR_M
        for bin_index in range(
            get_bin_index(lane, -start_m), get_bin_index(lane, range_m - start_m) + 1
        ):
            index = view.mark_heads[bin_index]
            while index != NONE:
                mark = view.marks[index]
                if 0 <= start_m + mark.along_m < nearest_m and mark.seat != seat:
                    nearest_seat = mark.seat
                    nearest_m = start_m + mark.along_m
                index = mark.next
            if nearest_seat != NONE:
                return nearest_seat, nearest_m
        start_m += lane.length_m
        lane_index, leg = get_next_lane(view, lane_index, leg)
        if lane_index == NONE or start_m > range_m:
            break
    return NONE, FAR_M


@jit_inline
def find_car_behind(
    view: ReplicaView, seat: int, lane_index: int, along_m: float
) -> tuple[int, float]:
    """Find the nearest car, other than `seat`, that is behind a lane position or claims the lane.

    Returns:
        Its seat and the distance to its centre, or `(NONE, FAR_M)`.
    """
    lane = view.lanes[lane_index]
    nearest_seat = NONE
    nearest_m = FAR_M
    last_bin = get_bin_index(lane, along_m - _REAR_RANGE_M)
    for bin_index in range(get_bin_index(lane, along_m), last_bin - 1, -1):
        index = view.mark_heads[bin_index]
        while index != NONE:
            mark = view.marks[index]
            if 0 < along_m - mark.along_m < nearest_m and mark.seat != seat:
                nearest_seat = mark.seat
                nearest_m = along_m - mark.along_m
            index = mark.next
        if nearest_seat != NONE:
            return nearest_seat, nearest_m
    index = view.claim_heads[lane_index] if along_m < _REAR_RANGE_M else NONE
    while index != NONE:
        segment = view.segments[index]
        if 0 < segment.start_m + along_m < nearest_m and segment.seat != seat:
            nearest_seat = segment.seat
            nearest_m = segment.start_m + along_m
        index = segment.next
    return nearest_seat, nearest_m


class Leader(NamedTuple):
    """The car that another follows. `seat` is NONE if there is no such car."""

    seat: int
    gap_m: float  # bumper to bumper
    speed: float


@jit_inline
def make_leader(seat: int, gap_m: float, speed: float) -> Leader:
    """Build a `Leader` of 64-bit fields, since numba requires one type for each variable."""
    return Leader(seat + 0, gap_m + 0.0, speed + 0.0)


@jit_inline
def find_leader(view: ReplicaView, seat: int, lane_index: int, along_m: float) -> Leader:
    """Return the leader that a car would have at `along_m` in its own or an adjacent lane."""
    car = view.cars[seat]
    leader_seat, distance_m = find_car_ahead(
        view, seat, lane_index, car.leg, along_m, compute_lookahead_range(car.speed)
    )
    if leader_seat == NONE:
        return make_leader(NONE, FAR_M, car.speed)
    other = view.cars[leader_seat]
    return make_leader(leader_seat, distance_m - car.half_length - other.rear_m, other.speed)
