"""Sum spans by detector, into the attributes of SUMO's induction loops and lane area detectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import int32 as i32

from jostle.worlds.arrays import Array, Bools, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.measurement.lane_spans import compute_time_fractions
from jostle.worlds.roads.simulation.parameters import STEP_S

_NO_VALUE = -1.0  # SUMO's mean over no vehicles
_TIME_TOLERANCE_S = 1e-6


class Detector(NamedTuple):
    """An induction loop (E1) or a lane area detector (E2). Positions are nominal.

    Attributes:
        parts: Each lane that it lies on, with the distance from the detector's start to the lane's.
        period_s: The length of an interval of its output. It may be infinite.
        type_names: The vehicle types that it detects; empty for all.
        halting_speed: A slower vehicle halts, and joins a jam after `jam_time_s`.
        jam_gap_m: A longer gap divides a jam.
    """

    name: str
    is_loop: bool
    parts: tuple[tuple[int, float], ...]
    length_m: float
    period_s: float
    type_names: frozenset[str]
    halting_speed: float
    jam_time_s: float
    jam_gap_m: float


_SETTINGS = build_record_dtype(
    length_m=float, halting_speed=float, jam_time_s=float, jam_gap_m=float
)
# One vehicle on one detector.
_VISIT = build_record_dtype(
    next_tick=i32,  # the one after its last sample
    has_passed=np.bool_,
    time_s=float,
    halt_s=float,  # of its current halt
    interval_halt_s=float,  # the part of that in the current interval
)
# One detector in the current interval. A `*_sum` is over steps, unless it says otherwise.
_TOTALS = build_record_dtype(
    entered_count=np.int64,
    seen_count=np.int64,
    sampled_s=float,
    distance_m=float,
    loss_s=float,
    passed_count=np.int64,
    passed_speed_sum=float,  # over the vehicles that have passed, like the next two
    passed_pace_sum=float,
    passed_length_sum=float,
    vehicle_sum=np.int64,
    max_vehicle_count=np.int64,
    covered_m_sum=float,
    max_covered_m=float,
    jam_count_sum=np.int64,
    jam_m_sum=float,
    longest_jam_count_sum=np.int64,
    longest_jam_m_sum=float,
    max_jam_count=np.int64,
    max_jam_m=float,
    started_halt_count=np.int64,
    halt_count=np.int64,
    halt_s=float,
    max_halt_s=float,
    interval_halt_s=float,
    max_interval_halt_s=float,
)


class DetectorMeter:
    """The totals of each detector in its current interval.

    Args:
        trips: The world's trips, which may grow.

    Attributes:
        entered_counts: For each detector, the vehicles that have reached it in all intervals.
    """

    def __init__(self, detectors: Sequence[Detector], trips: Sequence[Trip]) -> None:
        self._detectors = detectors
        self._trips = trips
        parts = sorted(
            (lane, index, offset_m)
            for index, detector in enumerate(detectors)
            for lane, offset_m in detector.parts
        )
        self._parts = np.array(parts, [("lane", i32), ("detector", int), ("offset_m", float)])
        names = _SETTINGS.names or ()
        self._settings = np.array(
            [tuple(getattr(detector, name) for name in names) for detector in detectors], _SETTINGS
        )
        self._has_filter = np.array([bool(detector.type_names) for detector in detectors], bool)
        self._totals = np.zeros(len(detectors), _TOTALS)
        self._visit_keys: Ints = np.zeros(0, int)  # sorted; the detector is in the upper 32 bits
        self._visits = np.zeros(0, _VISIT)
        self.entered_counts = np.zeros(len(detectors), int)

    def add_spans(self, spans: Array, end_tick: int) -> None:
        """Add the `SPAN` records of all steps since the last call, up to before `end_tick`."""
        samples, detectors = self._select_samples(spans)
        keys = detectors << 32 | samples["trip"]
        all_keys = np.union1d(self._visit_keys, keys)
        visits = np.zeros(len(all_keys), _VISIT)
        visits[np.searchsorted(all_keys, self._visit_keys)] = self._visits
        passing_m = self._settings["length_m"][detectors] + samples["length_m"]
        self.entered_counts -= self._totals["entered_count"]
        _add_samples(
            samples,
            detectors,
            compute_time_fractions(samples, 0.0, passing_m),
            np.searchsorted(all_keys, keys),
            visits,
            self._settings,
            self._totals,
        )
        self.entered_counts += self._totals["entered_count"]
        is_present = (visits["next_tick"] == end_tick) & ~visits["has_passed"]
        self._visit_keys = all_keys[is_present]
        self._visits = visits[is_present]

    def count_vehicles(self) -> Ints:
        """Return the number of vehicles that are now on each detector."""
        return np.bincount(self._visit_keys >> 32, minlength=len(self._detectors))

    def close_interval(self, index: int, duration_s: float) -> dict[str, float]:
        """Start a new interval of one detector, and return SUMO's attributes of the last."""
        detector = self._detectors[index]
        totals = dict(zip(_TOTALS.names or (), self._totals[index].tolist(), strict=True))
        visits = self._visits[slice(*np.searchsorted(self._visit_keys >> 32, [index, index + 1]))]
        self._totals[index] = 0
        new_totals = self._totals[index]
        new_totals["seen_count"] = len(visits)
        new_totals["halt_count"] = np.count_nonzero(visits["halt_s"])
        new_totals["halt_s"] = visits["halt_s"].sum()
        new_totals["max_halt_s"] = visits["halt_s"].max(initial=0)
        visits["interval_halt_s"] = 0
        if detector.is_loop:
            return _compute_loop_attributes(totals, duration_s)
        return _compute_area_attributes(totals, duration_s, detector.length_m, len(visits))

    def _select_samples(self, spans: Array) -> tuple[Array, Ints]:
        """Return each span once for each detector that it touches, and those detectors.

        Positions are from the detector's start. The order is by tick, detector, and front first.
        """
        first_parts, end_parts = (
            np.searchsorted(self._parts["lane"], spans["lane"], side) for side in ("left", "right")
        )
        counts = (end_parts - first_parts) * spans["is_sampled"]
        samples = np.repeat(spans, counts)
        first_samples = np.cumsum(counts) - counts
        parts = self._parts[
            np.repeat(first_parts - first_samples, counts) + np.arange(len(samples))
        ]
        samples["previous_m"] += parts["offset_m"]
        samples["front_m"] += parts["offset_m"]
        detectors = parts["detector"]
        rear_m = samples["previous_m"] - samples["length_m"]
        is_used = (samples["front_m"] >= 0) & (rear_m < self._settings["length_m"][detectors])
        is_filtered = is_used & self._has_filter[detectors]
        is_used[is_filtered] = self._match_types(detectors[is_filtered], samples[is_filtered])
        samples = samples[is_used]
        detectors = detectors[is_used]
        order = np.lexsort((-samples["front_m"], detectors, samples["tick"]))
        return samples[order], detectors[order]

    def _match_types(self, detectors: Ints, samples: Array) -> Bools:
        pairs = zip(detectors.tolist(), samples["trip"].tolist(), strict=True)
        matches = (
            self._trips[trip].vehicle_type.name in self._detectors[detector].type_names
            for detector, trip in pairs
        )
        return np.fromiter(matches, bool)


def _divide(total: float, count: float, default: float = _NO_VALUE) -> float:
    return total / count if count else default


def _compute_loop_attributes(totals: dict[str, Any], duration_s: float) -> dict[str, float]:
    count = totals["passed_count"]
    return {
        "nVehContrib": count,
        "flow": count * 3600 / duration_s,
        "occupancy": 100 * totals["sampled_s"] / duration_s,
        "speed": _divide(totals["passed_speed_sum"], count),
        "harmonicMeanSpeed": _divide(count, totals["passed_pace_sum"]),
        "length": _divide(totals["passed_length_sum"], count),
        "nVehEntered": totals["entered_count"],
    }


def _compute_area_attributes(
    totals: dict[str, Any], duration_s: float, length_m: float, present_count: int
) -> dict[str, float]:
    step_count = duration_s / STEP_S
    return {
        "sampledSeconds": totals["sampled_s"],
        "nVehEntered": totals["entered_count"],
        "nVehLeft": totals["seen_count"] - present_count,
        "nVehSeen": totals["seen_count"],
        "meanSpeed": _divide(totals["distance_m"], totals["sampled_s"]),
        "meanTimeLoss": _divide(totals["loss_s"], totals["seen_count"]),
        "meanOccupancy": _divide(100 * totals["covered_m_sum"] / step_count, length_m, 0.0),
        "maxOccupancy": _divide(100 * totals["max_covered_m"], length_m, 0.0),
        "meanMaxJamLengthInVehicles": totals["longest_jam_count_sum"] / step_count,
        "meanMaxJamLengthInMeters": totals["longest_jam_m_sum"] / step_count,
        "maxJamLengthInVehicles": totals["max_jam_count"],
        "maxJamLengthInMeters": totals["max_jam_m"],
        "jamLengthInVehiclesSum": totals["jam_count_sum"],
        "jamLengthInMetersSum": totals["jam_m_sum"],
        "meanHaltingDuration": _divide(totals["halt_s"], totals["halt_count"], 0.0),
        "maxHaltingDuration": totals["max_halt_s"],
        "haltingDurationSum": totals["halt_s"],
        "meanIntervalHaltingDuration": _divide(
            totals["interval_halt_s"], totals["halt_count"], 0.0
        ),
        "maxIntervalHaltingDuration": totals["max_interval_halt_s"],
        "intervalHaltingDurationSum": totals["interval_halt_s"],
        "startedHalts": totals["started_halt_count"],
        "meanVehicleNumber": totals["vehicle_sum"] / step_count,
        "maxVehicleNumber": totals["max_vehicle_count"],
    }


@jit_kernel
def _add_samples(
    samples: Array,
    detectors: Ints,
    fractions: Floats,
    visit_indices: Ints,
    visits: Array,
    all_settings: Array,
    all_totals: Array,
) -> None:
    """Add the result of `_select_samples`, one step of one detector at a time.

    Args:
        fractions: The part of its step for which each sample's vehicle was on the detector.
    """
    index = 0
    while index < len(samples):
        tick = samples[index].tick
        detector = detectors[index]
        settings = all_settings[detector]
        totals = all_totals[detector]
        vehicle_count = jam_count = longest_jam_count = 0
        covered_m = jam_front_m = jam_rear_m = longest_jam_m = 0.0
        while index < len(samples) and samples[index].tick == tick and detectors[index] == detector:
            sample = samples[index]
            visit = visits[visit_indices[index]]
            fraction = fractions[index]
            index += 1
            if visit.next_tick > tick:  # its body is on several lanes of this detector
                continue
            _update_visit(visit, sample, fraction, settings, totals)
            front_m = min(sample.front_m, settings.length_m)
            rear_m = min(max(sample.front_m - sample.length_m, 0.0), front_m)
            vehicle_count += 1
            covered_m += front_m - rear_m
            if visit.halt_s <= settings.jam_time_s + _TIME_TOLERANCE_S:
                jam_count = 0
                continue
            if jam_count == 0 or jam_rear_m - front_m > settings.jam_gap_m:
                jam_count = 0
                jam_front_m = jam_rear_m = front_m
            jam_count += 1
            totals.jam_count_sum += 1
            totals.jam_m_sum += jam_rear_m - rear_m
            jam_rear_m = rear_m
            longest_jam_count = max(longest_jam_count, jam_count)
            longest_jam_m = max(longest_jam_m, jam_front_m - rear_m)
        totals.vehicle_sum += vehicle_count
        totals.max_vehicle_count = max(totals.max_vehicle_count, vehicle_count)
        totals.covered_m_sum += covered_m
        totals.max_covered_m = max(totals.max_covered_m, covered_m)
        totals.longest_jam_count_sum += longest_jam_count
        totals.longest_jam_m_sum += longest_jam_m
        totals.max_jam_count = max(totals.max_jam_count, longest_jam_count)
        totals.max_jam_m = max(totals.max_jam_m, longest_jam_m)


@jit_inline
def _update_visit(visit: Any, sample: Any, fraction: float, settings: Any, totals: Any) -> None:
    """Add one step of one vehicle to its visit, and to the totals that are sums over vehicles."""
    if visit.next_tick != sample.tick:
        visit.time_s = visit.halt_s = visit.interval_halt_s = 0.0
        totals.entered_count += 1
        totals.seen_count += 1
    visit.next_tick = sample.tick + 1
    visit.time_s += STEP_S * fraction
    totals.sampled_s += STEP_S * fraction
    totals.distance_m += STEP_S * fraction * sample.speed
    totals.loss_s += fraction * sample.loss_s

    passing_m = settings.length_m + sample.length_m
    visit.has_passed = sample.front_m >= passing_m
    if visit.has_passed:
        speed = passing_m / max(visit.time_s, _TIME_TOLERANCE_S)
        totals.passed_count += 1
        totals.passed_speed_sum += speed
        totals.passed_pace_sum += 1 / speed
        totals.passed_length_sum += sample.length_m

    if sample.speed >= settings.halting_speed:
        visit.halt_s = visit.interval_halt_s = 0.0
        return
    totals.started_halt_count += visit.halt_s == 0
    totals.halt_count += visit.halt_s == 0
    visit.halt_s += STEP_S
    visit.interval_halt_s += STEP_S
    totals.halt_s += STEP_S
    totals.interval_halt_s += STEP_S
    totals.max_halt_s = max(totals.max_halt_s, visit.halt_s)
    totals.max_interval_halt_s = max(totals.max_interval_halt_s, visit.interval_halt_s)
