"""Compute the peak density of agents in each cell of a grid."""

import math
from collections import defaultdict

import numpy as np
import shapely
from scipy.ndimage import binary_dilation, uniform_filter

from jostle.tools.rendering.trace_geometry import TraceGeometry
from jostle.worlds.arrays import Array, Bools, Floats, Ints
from jostle.worlds.common.display_labels import DisplayLabels

WINDOW_DURATION = 10  # in seconds, or in ticks if the world has no `tick_s`
_WALKABLE_AREAS = ("floor", "stairs", "exit")


class PeakDensity:
    """Accumulates the time that agents spend in each cell, in each window of each episode.

    Unlike a mean over the episode, a peak over windows does not fall when an episode gets longer.

    Args:
        shape: The grid's numbers of rows and columns.
        labels: The world's units.
    """

    def __init__(self, shape: tuple[int, ...], labels: DisplayLabels) -> None:
        self._shape = shape
        self._window_ticks = math.ceil(WINDOW_DURATION / (labels.tick_s or 1))
        # Flat cell indices and the ticks spent in them, by episode and window.
        self._visits = defaultdict[tuple[int, int], list[tuple[Array, Array]]](list)

    def add_visits(self, episodes: Ints, cells: Ints, starts: Ints, stops: Ints) -> None:
        """Record visits, each to one flat cell index from a start tick to a later stop tick."""
        if not len(cells):
            return
        first_windows = starts // self._window_ticks
        window_counts = (stops - 1) // self._window_ticks - first_windows + 1
        visits = np.repeat(np.arange(len(cells)), window_counts)
        offsets = np.arange(len(visits)) - (window_counts.cumsum() - window_counts)[visits]
        windows = first_windows[visits] + offsets
        ticks = np.minimum(stops[visits], (windows + 1) * self._window_ticks)
        ticks -= np.maximum(starts[visits], windows * self._window_ticks)
        order = np.lexsort((windows, episodes[visits]))
        is_boundary = np.diff([episodes[visits[order]], windows[order]]).any(axis=0)
        for group in np.split(order, np.flatnonzero(is_boundary) + 1):
            key = int(episodes[visits[group[0]]]), int(windows[group[0]])
            unique_cells, inverse = np.unique(cells[visits[group]], return_inverse=True)
            cell_ticks = np.bincount(inverse, ticks[group]).astype(np.float32)
            self._visits[key].append((unique_cells.astype(np.int32), cell_ticks))

    def sum_episode_peaks(self, walkable: Bools, cells_across: int) -> Floats:
        """Return each cell's highest mean count of agents in a window, summed over the episodes.

        Args:
            walkable: The cells in which an agent can be, in the grid's shape.
            cells_across: A count is averaged over the walkable cells of a square of this size.
        """
        total = np.zeros(self._shape)
        peaks = np.zeros(self._shape)
        current_episode = None
        for (episode, _), parts in sorted(self._visits.items()):
            if episode != current_episode:
                total += peaks
                peaks[:] = 0
                current_episode = episode
            cells, ticks = map(np.concatenate, zip(*parts, strict=True))
            grid = np.bincount(cells, ticks, walkable.size).reshape(self._shape)
            np.maximum(peaks, uniform_filter(grid, cells_across, mode="constant"), out=peaks)
        walkable_fraction = uniform_filter(walkable.astype(float), cells_across, mode="constant")
        counts: Floats = (total + peaks) / self._window_ticks / walkable_fraction.clip(1e-9)
        return counts


def find_walkable_cells(
    geometry: TraceGeometry, visited: Bools, origin: Floats, cell_size: float
) -> Bools:
    """Return the `visited` cells, and those next to them whose centres are on the floor."""
    walkable: Bools = binary_dilation(visited, np.ones((3, 3), np.bool_))
    y, x = np.nonzero(walkable & ~visited)
    centres = shapely.points(origin + cell_size * (np.column_stack([x, y]) + 0.5))

    def find_covered(kinds: tuple[str, ...]) -> Bools:
        shapes = [geometry.areas.get(kind, np.empty((0, 4, 2))) for kind in kinds]
        tree = shapely.STRtree(shapely.polygons(np.concatenate(shapes)))
        return np.isin(np.arange(len(centres)), tree.query(centres, "intersects")[0])

    if "floor" in geometry.areas:
        walkable[y, x] = find_covered(_WALKABLE_AREAS) & ~find_covered(("wall",))
    return walkable
