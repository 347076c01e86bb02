"""The maps of a world, concatenated into one set of tables for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Arrays, Ints
from jostle.worlds.common.spatial_index import UniformGridIndex, index_boxes
from jostle.worlds.traffic.maps import FOREIGN_KEYS, TABLES


class MapBatch(NamedTuple):
    """The concatenated tables of several maps. `rules` has one row for each map."""

    rules: Array
    lanes: Array
    roads: Array
    legs: Array
    routes: Array
    spawn_points: Array
    borders: Array
    booths: Array
    booth_starts: Ints  # map `m` has `booths[booth_starts[m] : booth_starts[m + 1]]`


def concatenate_maps(maps: Sequence[Arrays]) -> MapBatch:
    """Concatenate the tables of `maps`, offsetting the indices in `FOREIGN_KEYS` to match."""
    starts = {name: np.cumsum([0, *(len(tables[name]) for tables in maps)]) for name in TABLES}
    concatenated = {name: _concatenate_tables([tables[name] for tables in maps]) for name in TABLES}
    for name, foreign_keys in FOREIGN_KEYS.items():
        for field, target in foreign_keys.items():
            concatenated[name][field] += np.repeat(starts[target][:-1], np.diff(starts[name]))
    return MapBatch(
        **{name: concatenated[name] for name in MapBatch._fields if name in TABLES},
        booth_starts=starts["booths"],
    )


def index_and_gather_boxes(
    boxes_by_map: Sequence[Array], reach_m: float, cell_m: float
) -> tuple[UniformGridIndex, Array]:
    """Return the index of `index_boxes`, and a copy of the boxes in the order of its `items`.

    `starts` then slices each cell's boxes directly, as `cast_rays` needs.
    """
    grid = index_boxes(boxes_by_map, reach_m, cell_m)
    return grid, _concatenate_tables(boxes_by_map)[grid.items]


def _concatenate_tables(tables: Sequence[Array]) -> Array:
    return np.concatenate(tables, dtype=tables[0].dtype)
