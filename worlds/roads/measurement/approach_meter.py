"""Count each approach's vehicles, time loss and queue, from the state after each step.

A vehicle belongs to the next approach on its route at which it has a signal or must yield, if that
is within `CONTROL_RANGE_M`. Otherwise it belongs to the next approach of any kind. A queue that
reaches past a side street therefore counts for the signal that causes it. Inside a junction
or a roundabout, a vehicle's time loss counts for the approach by which it came.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Arrays, Bools, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_internal, jit_kernel
from jostle.worlds.roads.demand.lane_choice import UNLIMITED_M
from jostle.worlds.roads.measurement.approaches import find_approaches, is_controlled
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.simulation.state import RoadState

CONTROL_RANGE_M = 300.0
QUEUE_SAMPLE_TICKS = 5
QUEUED_SPEED_M_S = 5 / 3.6  # as for SUMO's lane area detectors
MAX_QUEUE_GAP_M = 50.0  # a longer stretch of empty road ends a queue
_MAX_EDGES_PER_STEP = 16
_MAX_QUEUE_SAMPLES = 1000  # older ones are dropped if `take_records` is not called
_SORT_STRIDE_M = 1e8  # more than any distance along a route

# One seat's vehicle. Distances are nominal, and from the start of the edge of `leg`.
_TRACK = build_record_dtype(
    life_count=np.int64,  # the vehicle's life id plus 1, so that 0 marks an unused seat
    leg=i32,
    edge=i32,  # of `leg`
    time_loss_s=f32,
    next_approach=i32,
    next_m=f32,
    controlled_approach=i32,
    controlled_m=f32,
    approach=i32,  # the one that it belongs to, or NONE once it has crossed that stop line
    stop_line_m=f32,  # from its centre to that line
    crossed_approach=i32,  # the last whose stop line it crossed, or NONE
)
_TOTALS = build_record_dtype(
    crossed_count=np.int64,
    ended_count=np.int64,  # vehicles whose trip ended before the stop line
    loss_s=float,
)


class _Layout(NamedTuple):
    lanes: Array
    approach_by_edge: Ints
    is_controlled: Bools  # by lane
    is_in_ring: Bools  # by edge: it is part of a roundabout


class ApproachMeter:
    """The totals of each approach, in each replica of a whole network.

    Args:
        lanes: The network's `LANE` table.
    """

    def __init__(self, network: Network, lanes: Array, state: RoadState) -> None:
        edges = [approach.edge for approach in find_approaches(network)]
        approach_by_edge = np.full(len(network.edges), NONE, i32)
        approach_by_edge[edges] = range(len(edges))
        is_in_ring = np.zeros(len(network.edges), bool)
        is_in_ring[[edge for ring in network.files[0].roundabouts for edge in ring]] = True
        controlled_lanes = np.array(list(map(is_controlled, network.lanes)))
        self._layout = _Layout(lanes, approach_by_edge, controlled_lanes, is_in_ring)
        self._state = state
        self._tracks = np.zeros(state.cars.shape, _TRACK)
        self._totals = np.zeros((len(state.replicas), len(edges)), _TOTALS)
        self._queues_m = np.zeros(self._totals.shape, i32)
        self._queue_samples: deque[Ints] = deque(maxlen=_MAX_QUEUE_SAMPLES)
        self._origins: list[Ints] = []

    def register_departures(self, departures: Array, routes: Array) -> None:
        """Find the approach that each of these `DEPARTURE` records belongs to as it starts."""
        approaches = _find_first_approaches(self._layout, routes, departures, np.zeros(1, _TRACK))
        self._origins.append(np.stack([departures["trip"], approaches]))

    def measure_step(self, routes: Array, replica: Ints, seat: Ints) -> None:
        """Add a step's vehicles, given the `replica` and `seat` columns of its rows."""
        state = self._state
        has_queues = _measure_vehicles(
            self._layout,
            routes,
            state.replicas,
            state.cars,
            replica,
            seat,
            self._tracks,
            self._totals,
            self._queues_m,
        )
        if has_queues:
            self._queue_samples.append(self._queues_m.copy())

    def take_records(self) -> Arrays:
        """Return the totals so far, and the queues and departures since the last call.

        Returns:
            `approach.*`, of shape [replicas, approaches]; `queue.*`, with a row for each queue in
            each sample; and `origin.*`, with a row for each newly registered trip.
        """
        state = self._state
        waiting_counts = self._totals["ended_count"].copy()
        for index, car_count in enumerate(state.replicas["car_count"].tolist()):
            approaches = self._tracks["approach"][index, state.seats[index, :car_count]]
            np.add.at(waiting_counts[index], approaches[approaches != NONE], 1)
        queues_m = np.concatenate([self._queues_m[:0], *self._queue_samples])
        trips, origins = np.concatenate([np.empty((2, 0), i32), *self._origins], axis=1)
        self._queue_samples.clear()
        self._origins.clear()
        return {
            "approach.crossed_count": self._totals["crossed_count"].copy(),
            "approach.waiting_count": waiting_counts,
            "approach.loss_s": self._totals["loss_s"].copy(),
            "queue.approach": np.nonzero(queues_m)[1].astype(i32),
            "queue.length_m": queues_m[queues_m > 0],
            "origin.trip": trips,
            "origin.approach": origins,
        }


@jit_kernel
def _find_first_approaches(
    layout: _Layout, routes: Array, departures: Array, scratch: Array
) -> Ints:
    approaches = np.empty(len(departures), i32)
    track = scratch[0]
    for index in range(len(departures)):
        departure = departures[index]
        _look_ahead(layout, routes, departure.leg, track)
        edge_m = layout.lanes[routes[departure.leg].lane].nominal_length_m
        _select_approach(track, departure.start_fraction * edge_m)
        approaches[index] = track.approach
    return approaches


@jit_kernel
def _measure_vehicles(
    layout: _Layout,
    routes: Array,
    replicas: Array,
    cars: Array,
    row_replicas: Ints,
    row_seats: Ints,
    tracks: Array,
    totals: Array,
    queues_m: Ints,
) -> bool:
    """Update `tracks` and `totals`. Return whether this step was sampled into `queues_m`."""
    is_sampled = False
    end_row = 0
    while end_row < len(row_seats):
        first_row = end_row
        index = row_replicas[first_row] - replicas[0].id
        while end_row < len(row_seats) and row_replicas[end_row] == row_replicas[first_row]:
            seat = row_seats[end_row]
            _follow_vehicle(layout, routes, cars[index, seat], tracks[index, seat], totals[index])
            end_row += 1
        tick = replicas[index].tick
        if tick and tick % QUEUE_SAMPLE_TICKS == 0:
            if not is_sampled:
                queues_m[:] = 0
            is_sampled = True
            seats = row_seats[first_row:end_row]
            _measure_queues(cars[index], tracks[index], seats, queues_m[index])
    return is_sampled


@jit_inline
def _follow_vehicle(layout: _Layout, routes: Array, car: Any, track: Any, totals: Array) -> None:
    """Count the stop lines that `car` crossed in the last step, and charge its time loss."""
    lanes = layout.lanes
    if track.life_count != car.life + 1:
        track.life_count = car.life + 1
        track.time_loss_s = 0
        track.crossed_approach = NONE
        _look_ahead(layout, routes, car.leg, track)
    elif track.leg != car.leg:
        # It walks backwards, because rerouting moves a car to other rows of the route table.
        leg = car.leg + 0
        last_crossed = NONE
        for _ in range(_MAX_EDGES_PER_STEP):
            if leg == 0 or lanes[routes[leg].lane].edge == track.edge:
                break
            leg -= lanes[routes[leg - 1].lane].edge_lane_count
            crossed = layout.approach_by_edge[lanes[routes[leg].lane].edge]
            if crossed != NONE:
                totals[crossed].crossed_count += 1
                last_crossed = crossed if last_crossed == NONE else last_crossed
        if last_crossed != NONE:
            track.crossed_approach = last_crossed
        _look_ahead(layout, routes, car.leg, track)

    lane = lanes[car.lane]
    is_on_link = lane.edge == NONE
    _select_approach(track, (car.along_m / lane.length_m - is_on_link) * lane.nominal_length_m)
    charged = track.approach
    edge = lanes[lane.predecessor].edge if is_on_link else lane.edge
    is_near_control = track.controlled_approach != NONE and track.stop_line_m <= CONTROL_RANGE_M
    passes_freely = is_near_control and charged == track.controlled_approach
    passes_freely &= not layout.is_controlled[car.lane]
    is_in_junction = is_on_link and layout.approach_by_edge[edge] != NONE
    if layout.is_in_ring[edge] or (is_in_junction and not passes_freely):
        charged = track.crossed_approach
        track.approach = NONE
    if charged != NONE:
        totals[charged].loss_s += car.time_loss_s - track.time_loss_s
    if car.outcome and track.approach != NONE:
        totals[track.approach].ended_count += 1
    track.time_loss_s = car.time_loss_s


@jit_inline
def _look_ahead(layout: _Layout, routes: Array, leg: int, track: Any) -> None:
    """Find the next approach from `leg` on, and the next at which the route is controlled."""
    lanes = layout.lanes
    first_lane = lanes[routes[leg].lane]
    track.leg = leg
    track.edge = first_lane.edge
    track.next_approach = track.controlled_approach = NONE
    distance_m = 0.0
    while routes[leg].arrival_m >= UNLIMITED_M:
        lane = lanes[routes[leg].lane]
        distance_m += lane.nominal_length_m
        link_m = 0.0
        has_control = False
        for row in range(leg, leg + lane.edge_lane_count):
            if routes[row].link != NONE:
                link_m = lanes[routes[row].link].nominal_length_m
                has_control |= layout.is_controlled[routes[row].link]
        approach = layout.approach_by_edge[lane.edge]
        if track.next_approach == NONE:
            track.next_approach = approach
            track.next_m = distance_m
        if has_control and approach != NONE:
            track.controlled_approach = approach
            track.controlled_m = distance_m
            return
        is_beyond_range = distance_m > first_lane.nominal_length_m + CONTROL_RANGE_M
        if is_beyond_range and track.next_approach != NONE:
            return
        distance_m += link_m
        leg += lane.edge_lane_count


@jit_inline
def _select_approach(track: Any, position_m: float) -> None:
    """Set the approach of a vehicle that is `position_m` from the start of its leg's edge."""
    is_near_control = track.controlled_m - position_m <= CONTROL_RANGE_M
    if track.controlled_approach != NONE and is_near_control:
        track.approach = track.controlled_approach
        track.stop_line_m = track.controlled_m - position_m
    else:
        track.approach = track.next_approach
        track.stop_line_m = track.next_m - position_m


@jit_internal
def _measure_queues(cars: Array, tracks: Array, seats: Ints, queues_m: Ints) -> None:
    """Set each approach's distance to the rear of its last queued vehicle, in whole metres."""
    keys = np.empty(len(seats))
    for index, seat in enumerate(seats):
        front_m = tracks[seat].stop_line_m - cars[seat].half_length
        keys[index] = tracks[seat].approach * _SORT_STRIDE_M + front_m
    approach = NONE
    reach_m = 0.0  # how far the road is occupied with no long gap
    for row in np.argsort(keys):
        car = cars[seats[row]]
        track = tracks[seats[row]]
        if track.approach != approach:
            approach = track.approach
            reach_m = 0.0
        is_attached = track.stop_line_m - car.half_length <= reach_m + MAX_QUEUE_GAP_M
        if approach != NONE and is_attached and not car.is_parked:
            rear_m = track.stop_line_m + car.rear_m
            reach_m = max(reach_m, rear_m)
            if car.speed < QUEUED_SPEED_M_S and not car.dwell_s:
                queues_m[approach] = max(queues_m[approach], int(rear_m + 0.5))
