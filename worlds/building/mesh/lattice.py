"""A square lattice over a storey, and the intersections of its steps with line segments."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.common.jit import jit_no_refcount
from jostle.worlds.grid.constants import DIRECTION_COUNT, DIRECTION_VECTORS

_LATTICE_OFFSET_M = 0.01  # keeps cell centres off walls that have round coordinates


class Lattice(NamedTuple):
    """A regular grid over a storey's bounding box."""

    origin: Floats  # the centre of row 0, column 0
    cell_index: Ints  # [rows, columns], or `NONE` off the floor


def build_lattice(floor: BaseGeometry, inside: BaseGeometry) -> tuple[Lattice, Floats]:
    """Return a lattice over `floor`, and the centres, [cells, 2], of its cells within `inside`.

    The lattice has an empty border, so that every cell's neighbour indices are in range.
    """
    low, high = np.reshape(floor.bounds, (2, 2))
    in_cells = (shapely.get_coordinates(floor) - low) / CELL_M
    is_aligned = np.allclose(in_cells, in_cells.round(), rtol=0, atol=1e-6)
    origin = low - CELL_M / 2 + (0 if is_aligned else _LATTICE_OFFSET_M)
    column_count, row_count = np.ceil((high - low) / CELL_M).astype(int) + 2
    x = origin[0] + CELL_M * np.arange(column_count)
    y = origin[1] + CELL_M * np.arange(row_count)
    shapely.prepare(inside)
    on_floor = np.pad(shapely.contains_xy(inside, x[None, 1:-1], y[1:-1, None]), 1)
    cell_index = np.full((row_count, column_count), NONE, np.int32)
    row, column = np.nonzero(on_floor)
    cell_index[row, column] = np.arange(len(row))
    return Lattice(origin, cell_index), np.stack([x[column], y[row]], axis=1)


def find_crossings(
    lattice: Lattice, outlines: list[Floats], lowest_label: bool = False
) -> tuple[Floats, Ints]:
    """Return the fraction of each step at which it crosses an outline, and that outline's index.

    Both are [cells, directions], and are infinity and `NONE` where there is no crossing. Of several
    outlines the nearest counts, or with `lowest_label` the one with the lowest index.
    """
    segments = (np.concatenate([np.empty((0, 2, 2)), *outlines]) - lattice.origin) / CELL_M
    labels = np.repeat(np.arange(len(outlines)), list(map(len, outlines)))
    fraction = np.full((lattice.cell_index.max() + 1, DIRECTION_COUNT), np.inf, np.float32)
    label = np.full(fraction.shape, NONE, np.int32)
    _intersect_steps(lattice.cell_index, segments, labels, lowest_label, fraction, label)
    return fraction, label


@jit_no_refcount
def _intersect_steps(
    cell_index: Ints,
    segments: Floats,
    labels: Ints,
    lowest_label: bool,
    fraction: Floats,
    label: Ints,
) -> None:
    """Intersect each segment, in cell units, with nearby steps; write `fraction` and `label`."""
    row_count, column_count = cell_index.shape
    for index in range(len(segments)):
        x0 = segments[index, 0, 0]
        y0 = segments[index, 0, 1]
        dx = segments[index, 1, 0] - x0
        dy = segments[index, 1, 1] - y0
        sample_count = int(max(abs(dx), abs(dy))) + 1
        for sample in range(sample_count + 1):
            x = round(x0 + dx * sample / sample_count)
            y = round(y0 + dy * sample / sample_count)
            for row in range(max(y - 2, 0), min(y + 3, row_count)):
                for column in range(max(x - 2, 0), min(x + 3, column_count)):
                    cell = cell_index[row, column]
                    for direction in range(DIRECTION_COUNT if cell != NONE else 0):
                        step_x = DIRECTION_VECTORS[direction, 0]
                        step_y = DIRECTION_VECTORS[direction, 1]
                        determinant = step_x * dy - step_y * dx
                        if abs(determinant) < 1e-12:
                            continue
                        step_fraction = ((x0 - column) * dy - (y0 - row) * dx) / determinant
                        along = (x0 - column) * step_y - (y0 - row) * step_x
                        if not (
                            0 <= step_fraction <= 1 and -1e-9 <= along / determinant <= 1 + 1e-9
                        ):
                            continue
                        if label[cell, direction] == NONE or (
                            not lowest_label and step_fraction < fraction[cell, direction]
                        ):
                            fraction[cell, direction] = step_fraction
                            label[cell, direction] = labels[index]
