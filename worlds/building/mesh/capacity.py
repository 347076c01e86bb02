"""The capacity of doors and stairs: their effective width, and doors with a flow of their own."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Bools, Floats
from jostle.worlds.building.constants import MIN_PASSAGE_WIDTH_M
from jostle.worlds.building.io.scenario import InnerDoor
from jostle.worlds.building.io.shapes import format_centroid, to_geometry
from jostle.worlds.building.mesh.doors import (
    Opening,
    WallIndex,
    compute_lengths,
    compute_normals,
)
from jostle.worlds.inputs import InputError

MAX_PASSAGE_LENGTH_M = 2.5  # the length of passage on each side of a door that counts as the door
_MIN_EFFECTIVE_WIDTH_M = 0.05
_JAMB_TOLERANCE_M = 0.1
_OFFSET_M = 0.0013  # keeps a line off cell centres, where two steps would both cross it


class RatedDoor(NamedTuple):
    """A door whose capacity the scenario gives."""

    label: str  # its name and location, for error messages
    line: BaseGeometry  # as drawn
    segment: Floats  # [2, 2]: the line, extended into both jambs
    flow_per_s: float


class FlowRules(NamedTuple):
    """The rules by which a width gives a capacity."""

    door_flow: float  # people per metre of effective width per second
    boundary_layer_m: float

    def compute_effective_width(self, width: Floats | float) -> Floats:
        """Return `width` without the boundary layers. A passable gap keeps a minimum width."""
        effective: Floats = np.maximum(width - 2 * self.boundary_layer_m, _MIN_EFFECTIVE_WIDTH_M)
        return effective

    def check_width(self, width: float, label: str) -> None:
        """Raise `InputError` if the boundary layers take up all of the `width` of `label`."""
        if width - 2 * self.boundary_layer_m < _MIN_EFFECTIVE_WIDTH_M - 1e-9:
            raise InputError(
                f"{label} is {width:g} m wide, and boundary_layer_m = {self.boundary_layer_m:g} "
                f"on each side leaves under {_MIN_EFFECTIVE_WIDTH_M:g} m of it"
            )


def create_rated_door(door: InnerDoor, name: str) -> RatedDoor:
    """Return `door`, which is called `name` in messages, with its geometry."""
    line = to_geometry(door.at, name)
    ends = shapely.get_coordinates(line)[[0, -1]]
    segment = ends + _JAMB_TOLERANCE_M * (ends - ends[::-1]) / line.length
    segment += _OFFSET_M * compute_normals(segment[None])
    return RatedDoor(f"{name}, at {format_centroid(line)},", line, segment, door.flow_per_s)


class Gates(NamedTuple):
    """A storey's gates: its openings, and then its inner doors by increasing capacity."""

    doors: Floats  # [inner doors, 2, 2]: jamb to jamb
    widths: Floats  # [gates], in metres
    flows: Floats  # [gates], in people per second; 0 for an impassable gap
    rated: dict[int, RatedDoor]  # the inner doors that the scenario gives, by gate index


def find_gates(
    walls: WallIndex, openings: list[Opening], rated_doors: list[RatedDoor], rules: FlowRules
) -> Gates:
    """Detect a storey's inner doors, and give a capacity to them and to its `openings`.

    A rated door also sets the capacity of an opening that it is drawn on, and of the doors that are
    detected in its own passage.
    """
    detected = walls.find_doors()
    opening_widths = np.array([opening.width for opening in openings])
    opening_flows = rules.door_flow * rules.compute_effective_width(opening_widths)
    detected_widths = compute_lengths(detected)
    detected_flows = rules.door_flow * rules.compute_effective_width(detected_widths)
    inner = []
    for door in rated_doors:
        is_on_opening = np.array([_is_drawn_on(door, opening) for opening in openings], np.bool_)
        opening_flows[is_on_opening] = door.flow_per_s
        detected_flows[_find_duplicate_doors(door, detected, walls)] = door.flow_per_s
        if not is_on_opening.any():
            inner.append(door)
    detected_flows[detected_widths < MIN_PASSAGE_WIDTH_M] = 0
    doors = np.concatenate([np.reshape([door.segment for door in inner], (-1, 2, 2)), detected])
    widths = np.r_[[door.line.length for door in inner], detected_widths]
    flows = np.r_[[door.flow_per_s for door in inner], detected_flows]
    order = np.argsort(flows, kind="stable")
    return Gates(
        doors[order],
        np.r_[opening_widths, widths[order]],
        np.r_[opening_flows, flows[order]],
        dict(zip((len(openings) + np.argsort(order)).tolist(), inner, strict=False)),
    )


def _is_drawn_on(door: RatedDoor, opening: Opening) -> bool:
    """Return whether `door` coincides with an exit or a stair door."""
    is_covered = opening.shape.buffer(_JAMB_TOLERANCE_M).covers(door.line)
    return bool(is_covered and door.line.length >= opening.width - 2 * _JAMB_TOLERANCE_M)


def _find_duplicate_doors(door: RatedDoor, detected: Floats, walls: WallIndex) -> Bools:
    """Return which of the `detected` doors, [count, 2, 2], are in the same passage as `door`."""
    centre = door.segment.mean(axis=0)
    offsets = detected.mean(axis=1) - centre
    depths = offsets @ compute_normals(door.segment[None])[0]
    widths = compute_lengths(detected)
    is_duplicate: Bools = (
        (abs(depths) <= MAX_PASSAGE_LENGTH_M)
        & (np.sum(offsets**2, axis=1) - depths**2 < (2 * _JAMB_TOLERANCE_M) ** 2)
        & (abs(widths - door.line.length) < 2 * _JAMB_TOLERANCE_M)
    )
    for index in np.flatnonzero(is_duplicate):
        clearance_m = walls.compute_clearance(np.linspace(centre, centre + offsets[index], 12))
        is_duplicate[index] = (abs(clearance_m / widths[index] - 0.5) < 0.1).all()
    return is_duplicate
