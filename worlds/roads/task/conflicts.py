"""Observe the foes that approach a car's conflict zones.

Each of the observation's conflict slots gets the foe that matters most to it. Where two cars pass a
zone in the same direction, as at a merge, the one in front becomes the other's leader.
"""

from typing import Any, NamedTuple

from jostle.worlds.common.jit import jit_inline
from jostle.worlds.roads.network.conflict_zones import LONG_VEHICLE_M, PARALLEL_COS
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.simulation.occupancy import Leader, make_leader
from jostle.worlds.roads.simulation.parameters import FAR_M, compute_required_deceleration
from jostle.worlds.roads.simulation.state import ReplicaView
from jostle.worlds.roads.simulation.vehicle_body import get_length_m
from jostle.worlds.roads.task.observation import (
    ACCELERATION_UNIT,
    CONFLICT_SLOT_COUNT,
    NEAREST,
    SAFE_MARGIN_S,
    SPEED_UNIT,
    TIGHTEST,
    TIME_UNIT,
    YIELDING,
    encode_distance,
)
from jostle.worlds.roads.task.right_of_way import (
    AT_LINE_M,
    CROSSING,
    INSIDE,
    MAX_YIELD_S,
    MERGING,
    ONCOMING,
    UNSTOPPABLE,
    Approach,
    compute_approach,
    compute_time_margin,
    get_priority,
    has_foe_precedence,
)

_PARKED_S = 4.0  # to a car slower than `_CREEPING_M_S`, a foe that stood this long is an obstacle
_CREEPING_M_S = 4.0
_NEAR_ZONE_M = 15.0
_ALONGSIDE_COS = 0.97
_DROP_BACK_FRACTION = 0.4
_MAX_OBSERVED_MARGIN_S = 2 * SAFE_MARGIN_S


class _Conflict(NamedTuple):
    """The ego and one foe, approaching the same zone."""

    ego: Approach
    foe: Approach
    lead_m: float  # how much nearer the foe is to the point where the two lanes come closest
    is_parallel: bool  # the lanes merge or diverge, and do not cross
    foe_first: bool


class _SlotMinima(NamedTuple):
    """For each conflict slot, the value of the conflict that currently fills it."""

    tightest_s: float  # time margin
    yielding_s: float  # time margin
    nearest_m: float  # distance to the ego's waiting position


@jit_inline
def _is_on_path(view: ReplicaView, car: Any, other: Any, approach: Approach) -> bool:
    """Return whether `other` is ahead on the path of `car`, before or near the zone it approaches.

    A path may loop back to the lane of a car that is really a foe, far beyond that zone.
    """
    for index in range(car.first_segment, car.end_segment):
        segment = view.segments[index]
        if segment.lane == other.lane:
            return bool(0 < segment.start_m + other.along_m < approach.leave_m + _NEAR_ZONE_M)
    return False


@jit_inline
def observe_conflicts(view: ReplicaView, seat: int, observation: Any, leader: Leader) -> Leader:
    """Fill the three conflict slots of a car's observation.

    Also raises `observation.intrusion`, and sets `blocker_seat` if the car waits for a foe.

    Args:
        leader: The car ahead in the ego's lane.

    Returns:
        The nearer of `leader` and any foe that the ego follows through a merge or a diverge.
    """
    car = view.cars[seat]
    _clear_conflicts(observation)
    minima = _SlotMinima(_MAX_OBSERVED_MARGIN_S, _MAX_OBSERVED_MARGIN_S, FAR_M)
    range_m = 18.0 + car.half_length + car.speed * (1.0 + car.speed / 4)
    for index in range(car.first_segment, car.end_segment):
        segment = view.segments[index]
        if segment.start_m > range_m:
            break
        if not segment.claimed:
            continue
        lane = view.lanes[segment.lane]
        for zone_index in range(lane.first_zone, lane.end_zone):
            leader, minima = _observe_zone(
                view, car, segment, view.zones[zone_index], range_m, observation, leader, minima
            )
    return leader


@jit_inline
def _clear_conflicts(observation: Any) -> None:
    """Set every conflict slot to the values that mean "no conflict"."""
    for slot in range(CONFLICT_SLOT_COUNT):
        observation.wait_line[slot] = observation.zone[slot] = observation.foe_zone[slot] = 1
        observation.overlap[slot] = (SAFE_MARGIN_S - _MAX_OBSERVED_MARGIN_S) / TIME_UNIT


@jit_inline
def _observe_zone(
    view: ReplicaView,
    car: Any,
    segment: Any,
    zone: Any,
    range_m: float,
    observation: Any,
    leader: Leader,
    minima: _SlotMinima,
) -> tuple[Leader, _SlotMinima]:
    """Observe each car that claims the foe lane of `zone`; return updated `leader` and `minima`."""
    next_claim = view.claim_heads[zone.foe_lane]
    while next_claim != NONE:
        claim = view.segments[next_claim]
        next_claim = claim.next
        foe = view.cars[claim.seat]
        if claim.seat == segment.seat or (zone.is_diverging and claim.start_m > foe.half_length):
            continue
        ego_approach, foe_approach = _compute_approaches(view, car, foe, segment, claim, zone)
        has_cleared = ego_approach.leave_m < 0 or foe_approach.leave_m < 0
        if has_cleared or ego_approach.enter_m > range_m + 30:
            continue
        conflict = _build_conflict(zone, segment, claim, ego_approach, foe_approach)
        if _is_static_obstacle(car, foe, conflict):
            continue
        if _is_following_foe(conflict):
            leader = _choose_leader(view, car, claim, conflict, leader)
        elif not zone.is_diverging:
            margin_s = _evaluate_conflict(view, car, segment, claim, zone, conflict, observation)
            minima = _rank_conflict(view, car, claim, zone, conflict, margin_s, observation, minima)
    return leader, minima


@jit_inline
def _compute_approaches(
    view: ReplicaView, car: Any, foe: Any, segment: Any, claim: Any, zone: Any
) -> tuple[Approach, Approach]:
    """Return the ego's and the foe's approach, using the zone's wider extent if either is long."""
    size_class = int(max(get_length_m(car), get_length_m(foe)) > LONG_VEHICLE_M)
    lane = view.lanes[segment.lane]
    foe_lane = view.lanes[zone.foe_lane]
    ego_approach = compute_approach(
        car, lane, segment.start_m, zone.enter_m[size_class], zone.leave_m[size_class]
    )
    foe_approach = compute_approach(
        foe, foe_lane, claim.start_m, zone.foe_enter_m[size_class], zone.foe_leave_m[size_class]
    )
    return ego_approach, foe_approach


@jit_inline
def _build_conflict(
    zone: Any, segment: Any, claim: Any, ego_approach: Approach, foe_approach: Approach
) -> _Conflict:
    """Combine two approaches to `zone`, and decide which car goes first."""
    lead_m = segment.start_m + zone.closest_m - claim.start_m - zone.foe_closest_m
    is_parallel = zone.is_diverging or zone.cos > PARALLEL_COS
    foe_first = has_foe_precedence(zone, segment, claim, ego_approach, foe_approach, lead_m)
    return _Conflict(ego_approach, foe_approach, lead_m, is_parallel, foe_first)


@jit_inline
def _is_static_obstacle(car: Any, foe: Any, conflict: _Conflict) -> bool:
    """Return whether the foe is parked inside the zone, which obstacle detection handles."""
    is_parked = (
        foe.standstill_s > _PARKED_S and foe.acceleration < 0.2 and car.speed < _CREEPING_M_S
    )
    return bool(is_parked and conflict.foe.phase == INSIDE)


@jit_inline
def _is_following_foe(conflict: _Conflict) -> bool:
    """Return whether the foe is ahead in the same direction, and committed to entering the zone."""
    is_ahead = conflict.foe.phase >= UNSTOPPABLE and conflict.lead_m > 0
    return conflict.is_parallel and conflict.foe_first and is_ahead


@jit_inline
def _choose_leader(
    view: ReplicaView, car: Any, claim: Any, conflict: _Conflict, leader: Leader
) -> Leader:
    """Return the foe as the ego's leader if it is nearer than `leader`, and otherwise `leader`."""
    foe = view.cars[claim.seat]
    gap_m = conflict.lead_m - car.half_length - foe.rear_m
    enter_m = conflict.ego.enter_m
    if car.speed > _CREEPING_M_S and car.cos * foe.cos + car.sin * foe.sin > _ALONGSIDE_COS:
        # It must drop behind the foe before the zone, so only part of the way there counts.
        enter_m = min(enter_m, gap_m + _DROP_BACK_FRACTION * enter_m)
    gap_m = max(gap_m, enter_m)
    if gap_m < leader.gap_m and not _is_on_path(view, foe, car, conflict.foe):
        return make_leader(claim.seat, gap_m, foe.speed)
    return leader


@jit_inline
def _evaluate_conflict(
    view: ReplicaView,
    car: Any,
    segment: Any,
    claim: Any,
    zone: Any,
    conflict: _Conflict,
    observation: Any,
) -> float:
    """Return the time margin, in seconds, of the car that goes second.

    If the ego goes first although a moving foe has priority, also raise `observation.intrusion`.
    """
    foe = view.cars[claim.seat]
    ego_party = car, view.lanes[segment.lane], conflict.ego
    foe_party = foe, view.lanes[zone.foe_lane], conflict.foe
    kind = MERGING if conflict.is_parallel else ONCOMING if zone.is_oncoming else CROSSING
    if conflict.foe_first:
        return compute_time_margin(ego_party, foe_party, kind)
    margin_s = compute_time_margin(foe_party, ego_party, kind)
    foe_has_priority = get_priority(zone, segment, claim) < 0 and car.yielded_s < MAX_YIELD_S
    if foe.speed > _CREEPING_M_S and foe_has_priority:
        foe_margin_s = compute_time_margin(ego_party, foe_party, kind)
        observation.intrusion = max(
            observation.intrusion, min((SAFE_MARGIN_S - 0.3 - foe_margin_s) / 2, 1.0)
        )
    return margin_s


@jit_inline
def _rank_conflict(
    view: ReplicaView,
    car: Any,
    claim: Any,
    zone: Any,
    conflict: _Conflict,
    margin_s: float,
    observation: Any,
    minima: _SlotMinima,
) -> _SlotMinima:
    """Write `conflict` to each slot whose current conflict it outranks; return the new minima."""
    foe = view.cars[claim.seat]
    tightest_s, yielding_s, nearest_m = minima
    is_nearer = conflict.foe_first and margin_s < SAFE_MARGIN_S and conflict.ego.wait_m < nearest_m
    is_tighter = margin_s < (tightest_s if conflict.foe_first else yielding_s)
    if (
        not (is_nearer or is_tighter)
        or _is_on_path(view, foe, car, conflict.foe)
        or _is_on_path(view, car, foe, conflict.ego)
    ):
        return minima
    if is_nearer:
        nearest_m = conflict.ego.wait_m + 0.0  # float64, like the value that it replaces
        car.blocker_seat = claim.seat if nearest_m < AT_LINE_M else car.blocker_seat
        _write_conflict(observation, NEAREST, car, foe, zone, conflict, margin_s)
    if is_tighter:
        slot = TIGHTEST if conflict.foe_first else YIELDING
        tightest_s = margin_s if conflict.foe_first else tightest_s
        yielding_s = yielding_s if conflict.foe_first else margin_s
        _write_conflict(observation, slot, car, foe, zone, conflict, margin_s)
    return _SlotMinima(tightest_s, yielding_s, nearest_m)


@jit_inline
def _write_conflict(
    observation: Any, slot: int, car: Any, foe: Any, zone: Any, conflict: _Conflict, margin_s: float
) -> None:
    """Encode `conflict` in one slot of `observation`."""
    observation.wait_line[slot] = encode_distance(conflict.ego.wait_m)
    observation.zone[slot] = encode_distance(conflict.ego.enter_m)
    braking = compute_required_deceleration(car.speed, conflict.ego.wait_m)
    observation.wait_braking[slot] = braking / ACCELERATION_UNIT
    observation.foe_zone[slot] = encode_distance(conflict.foe.enter_m)
    observation.foe_speed[slot] = foe.speed / SPEED_UNIT
    observation.foe_cos[slot] = zone.cos
    observation.overlap[slot] = min((SAFE_MARGIN_S - margin_s) / TIME_UNIT, 2.0)
