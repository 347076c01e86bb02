"""Convert positions on lanes to those of SUMO's outputs.

SUMO measures along a lane's nominal length, and splits a link into up to several internal lanes.
"""

from functools import cached_property
from typing import Any

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Floats, Ints, build_record_dtype
from jostle.worlds.common.jit import jit_inline, jit_kernel
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.simulation.state import NetworkTables

# One of SUMO's lanes, as a part of one of our lanes or links. All lengths are nominal.
_PART = build_record_dtype(
    lane=np.int32,
    start_m=float,  # from the start of `lane`
    length_m=float,
    lead_m=float,  # SUMO's position at that start, which is 0 unless a link has no internal lane
)


class SumoPositions:
    """A converter for one network. Its methods take scalars or arrays.

    Attributes:
        lane_ids: The ids of SUMO's lanes, including internal ones.
        parts: Where each of those lies.
        first_parts: For each of our lanes, the index of its first part; and then their count.
        has_elevation: Whether any lane lies above or below z = 0.
    """

    def __init__(self, network: Network, tables: NetworkTables) -> None:
        self._lanes = tables.lanes
        self._points = tables.points
        self.has_elevation = bool(tables.points["z"].any())
        self.lane_ids: list[str] = []
        parts = []
        for index, lane in enumerate(network.lanes):
            # With no internal lanes, SUMO keeps a vehicle on the incoming lane.
            is_virtual = lane.edge == NONE and not lane.internal_lanes
            lead_m = network.lanes[lane.from_lane].nominal_length_m if is_virtual else 0.0
            start_m = 0.0
            for name, length_m in lane.internal_lanes or ((lane.name, lane.nominal_length_m),):
                self.lane_ids.append(name)
                parts.append((index, start_m, length_m, lead_m))
                start_m += length_m
        self.parts = np.array(parts, _PART)
        self.first_parts = np.searchsorted(self.parts["lane"], range(len(network.lanes) + 1))

    @cached_property
    def indices_by_id(self) -> dict[str, int]:
        """The first index of each id in `lane_ids`."""
        indices: dict[str, int] = {}
        for index, lane_id in enumerate(self.lane_ids):
            indices.setdefault(lane_id, index)
        return indices

    def scale_distance(self, lane: Any, distance_m: Any) -> Any:
        """Return a distance along `lane` in terms of its nominal length."""
        return distance_m * (self._lanes["nominal_length_m"][lane] / self._lanes["length_m"][lane])

    def convert_position(self, lane: Any, along_m: Any) -> tuple[Any, Any]:
        """Return the index in `lane_ids` of a position on `lane`, and SUMO's `pos` on that lane."""
        indices, positions_m = _locate_positions(
            self._lanes,
            self.parts,
            self.first_parts,
            np.array(lane, int, ndmin=1),
            np.array(along_m, float, ndmin=1),
        )
        return (indices, positions_m) if np.ndim(lane) else (indices[0], positions_m[0])

    def locate_fronts(self, poses: Arrays) -> tuple[Floats, Floats, Floats, Floats]:
        """Return x, y, z and the road's slope in degrees at the front bumper of each pose."""
        half_length = poses["half_length"]
        offset_m = poses["parking_offset_m"]
        x = poses["x"] + half_length * poses["cos"] + offset_m * poses["sin"]
        y = poses["y"] + half_length * poses["sin"] - offset_m * poses["cos"]
        if not self.has_elevation:
            return x, y, np.zeros(len(x)), np.zeros(len(x))
        lanes = self._lanes[poses["front_lane"]]
        steps = np.clip(poses["front_m"] * lanes["points_per_m"], 0, lanes["point_count"] - 1)
        first_steps = np.minimum(steps.astype(int), lanes["point_count"] - 2)
        start, end = (self._points[lanes["first_point"] + first_steps + side] for side in range(2))
        rise_m = end["z"] - start["z"]
        slope = np.arctan2(rise_m, np.hypot(end["x"] - start["x"], end["y"] - start["y"]))
        return x, y, start["z"] + (steps - first_steps) * rise_m, np.degrees(slope)


@jit_inline
def locate_position(
    lanes: Array, parts: Array, first_parts: Ints, lane_index: int, along_m: float
) -> tuple[int, float]:
    """Return `SumoPositions.convert_position` of one position, given that object's tables."""
    lane = lanes[lane_index]
    nominal_m = min(max(along_m / lane.length_m, 0.0), 1.0) * lane.nominal_length_m
    index = first_parts[lane_index]
    while index + 1 < first_parts[lane_index + 1] and parts[index + 1].start_m <= nominal_m:
        index += 1
    return index, nominal_m - parts[index].start_m + parts[index].lead_m


@jit_kernel
def _locate_positions(
    lanes: Array, parts: Array, first_parts: Ints, lane_indices: Ints, along_m: Floats
) -> tuple[Ints, Floats]:
    indices = np.empty(len(along_m), np.int64)
    positions_m = np.empty(len(along_m))
    for row in range(len(along_m)):
        indices[row], positions_m[row] = locate_position(
            lanes, parts, first_parts, lane_indices[row], along_m[row]
        )
    return indices, positions_m
