"""Compute heatmaps of speed, delay and density over all episodes that share a geometry.

All heatmaps of one measure on a page have the same cell size and the same legend.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from jostle.tools.rendering.palette import SEQUENTIAL, Colour
from jostle.tools.rendering.trace_index import TraceIndex
from jostle.tools.reports.density import WINDOW_DURATION, PeakDensity, find_walkable_cells
from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.display_labels import DisplayLabels, to_plural

MAX_CELLS_ACROSS = 500
MAX_GEOMETRIES = 64
# In cells. Without it, rounding would split positions that lie exactly on cell edges.
_CELL_EDGE_OFFSET = 0.02
_DENSITY_CELLS_ACROSS = 3  # of the smallest cells; in one alone, any standing agent is a crowd
_DENSITY_SCALE_FRACTION = 0.8  # the top of the density scale, in agents per `map_cell` squared


class Heatmap(NamedTuple):
    """A grid of values, quantised into coloured bands."""

    name: str
    caption: str
    legend: dict[str, Colour]
    bands: Ints  # [y, x]: 1-based index in `legend`, or 0 for an unvisited cell
    box: list[float]  # min x, min y, max x, max y


class _CellStatistics:
    """Time, distance and top speed of the moves that start in each cell of one geometry."""

    def __init__(
        self, index: TraceIndex, geometry_index: int, cell_size: float, anchor: Floats
    ) -> None:
        self._labels = index.labels
        self._geometry = index.geometries[geometry_index]
        self._min_cell_size = _get_min_cell_size(index)
        self.cell_size = cell_size
        low, high = index.compute_bounds(geometry_index)
        # Align the grid with `anchor`, so that agents on a lattice are at the cells' centres.
        self.origin = low - (low - anchor + self._min_cell_size / 2) % cell_size
        self.shape = tuple(np.ceil((high - self.origin) / cell_size).astype(int)[::-1])
        self.ticks, self.distance, self.max_speed = np.zeros((3, *self.shape))
        self._density = PeakDensity(self.shape, index.labels)
        self._episode_count = sum(
            episode.geometry_index == geometry_index for episode in index.episodes
        )

    def add_samples(self, rows: Array, episodes: Ints) -> None:
        """Accumulate `SAMPLE_DTYPE` rows, each of one of `episodes`, that are inside the grid."""
        x, y = np.floor(
            (rows["previous_position"] - self.origin) / self.cell_size + _CELL_EDGE_OFFSET
        ).T
        inside = (
            (x >= 0)
            & (x < self.shape[1])
            & (y >= 0)
            & (y < self.shape[0])
            & (rows["elapsed_ticks"] > 0)
        )
        cell = (y[inside] * self.shape[1] + x[inside]).astype(np.intp)
        ticks = rows["elapsed_ticks"][inside]
        distance = rows["distance"][inside].astype(float)
        np.add.at(self.ticks.ravel(), cell, ticks.astype(float))
        np.add.at(self.distance.ravel(), cell, distance)
        np.maximum.at(self.max_speed.ravel(), cell, distance / ticks)
        if "density" in self._labels.exhibits:
            stops = rows["tick"][inside]
            self._density.add_visits(episodes[inside], cell, stops - ticks, stops)

    def compute_measure(self, name: str) -> Floats:
        """Return "speed", "delay" or "density" in each visited cell."""
        tick_s = self._labels.tick_s or 1
        visited = self.ticks > 0
        if name == "speed":
            values = self.distance[visited] / self.ticks[visited] / tick_s
        elif name == "delay":
            free_ticks = self.distance / np.where(self.max_speed > 0, self.max_speed, 1)
            values = (self.ticks - free_ticks)[visited] * tick_s / self._episode_count
        else:
            walkable = find_walkable_cells(self._geometry, visited, self.origin, self.cell_size)
            is_small = self.cell_size < _DENSITY_CELLS_ACROSS * self._min_cell_size
            peaks = self._density.sum_episode_peaks(
                walkable, _DENSITY_CELLS_ACROSS if is_small else 1
            )
            values = peaks[visited] / self._episode_count / self.cell_size**2
        return np.asarray(values)

    def build_heatmap(self, name: str, values: Floats, edges: list[float]) -> Heatmap:
        """Quantise `values`, the result of `compute_measure(name)`, into bands between `edges`."""
        bands = np.zeros(self.shape, np.uint8)
        bands[self.ticks > 0] = 1 + np.searchsorted(edges, values, side="right")
        far_corner = self.origin + self.cell_size * np.array(self.shape[::-1])
        return Heatmap(
            name,
            _format_caption(name, self._labels, self.cell_size),
            build_legend(edges, dark_is_low=name == "speed"),
            bands,
            [*self.origin.tolist(), *far_corner.tolist()],
        )


def compute_heatmaps(indices: Sequence[TraceIndex]) -> dict[tuple[int, int], list[Heatmap]]:
    """Return the heatmaps in the world's `exhibits`, by index in `indices` and geometry."""
    labels = indices[0].labels
    statistics = {
        key: cells for key, cells in _accumulate_statistics(indices).items() if cells.ticks.any()
    }
    heatmaps: dict[tuple[int, int], list[Heatmap]] = {key: [] for key in statistics}
    for name in labels.exhibits:
        if name not in ("speed", "delay", "density") or not statistics:
            continue
        values = {key: cells.compute_measure(name) for key, cells in statistics.items()}
        if name == "density" and labels.map_cell:  # a fixed scale, the same on every page
            edges = compute_band_edges([np.array([_DENSITY_SCALE_FRACTION / labels.map_cell**2])])
        else:
            edges = compute_band_edges(list(values.values()))
        for key, cells in statistics.items():
            heatmaps[key].append(cells.build_heatmap(name, values[key], edges))
    return heatmaps


def _accumulate_statistics(indices: Sequence[TraceIndex]) -> dict[tuple[int, int], _CellStatistics]:
    """Return the statistics of each geometry that has episodes, keyed as `compute_heatmaps` is."""
    bounds = {
        (case_index, geometry_index): np.array(index.compute_bounds(geometry_index))
        for case_index, index in enumerate(indices)
        for geometry_index in sorted({x.geometry_index for x in index.episodes})[:MAX_GEOMETRIES]
    }
    min_cell_size = _get_min_cell_size(indices[0])
    longest_side = max(np.ptp(corners, axis=0).max() for corners in bounds.values())
    cell_size = min_cell_size * math.ceil(longest_side / min_cell_size / MAX_CELLS_ACROSS)
    anchors = [next(iter(index.samples))["position"][0] for index in indices]

    statistics = {}
    first_by_bounds: dict[bytes, tuple[int, int]] = {}
    for key, corners in bounds.items():
        # Geometries with equal bounds share a grid, and the top speeds that delay is relative to.
        first_key = first_by_bounds.setdefault(corners.tobytes(), key)
        statistics[key] = _CellStatistics(indices[key[0]], key[1], cell_size, anchors[first_key[0]])
        if statistics[key].shape == statistics[first_key].shape:
            statistics[key].max_speed = statistics[first_key].max_speed

    for case_index, index in enumerate(indices):
        episode_by_life = np.array([life.episode for life in index.lives])
        geometry_by_episode = np.array([episode.geometry_index for episode in index.episodes])
        for chunk in index.samples:
            episodes = episode_by_life[chunk["life"]]
            row_geometries = geometry_by_episode[episodes]
            for geometry_index in np.unique(row_geometries).tolist():
                if cells := statistics.get((case_index, geometry_index)):
                    selected = row_geometries == geometry_index
                    cells.add_samples(chunk[selected], episodes[selected])
    return statistics


def _get_min_cell_size(index: TraceIndex) -> float:
    return index.labels.map_cell or 1.5 * index.geometries[0].body[1]


def _format_caption(name: str, labels: DisplayLabels, cell_size: float) -> str:
    unit = labels.unit or "unit"
    area_unit = {"m": "m²", "cell": "cell"}.get(unit, f"square {unit}")
    return {
        "speed": f"Mean speed, {unit}/{'s' if labels.tick_s else 'tick'}",
        "delay": f"{'Seconds' if labels.tick_s else 'Ticks'} lost in an episode in a square of "
        f"{cell_size:.3g} {unit}, against the fastest pass there",
        "density": f"{to_plural(labels.agent).capitalize()} per {area_unit} in an episode's most "
        f"crowded {WINDOW_DURATION} {'s' if labels.tick_s else 'ticks'} there",
    }[name]


def compute_band_edges(samples: Sequence[Floats]) -> list[float]:
    """Return round-number band edges from zero to the highest 99.5th percentile of any sample."""
    upper_limit = max(float(np.quantile(values, 0.995) or values.max()) for values in samples) or 1
    edges = MaxNLocator(len(SEQUENTIAL), steps=[1, 1.5, 2, 2.5, 3, 4, 5, 10]).tick_values(
        0, upper_limit
    )
    inner_edges = [float(f"{edge:.3g}") for edge in edges if 0 < edge < 0.999 * upper_limit]
    return inner_edges[: len(SEQUENTIAL) - 1] or [upper_limit]


def build_legend(edges: list[float], dark_is_low: bool = False) -> dict[str, Colour]:
    """Return a colour for each band between `edges`, by its label, such as "2–4" or "8+"."""
    labels = [f"{low:g}–{high:g}" for low, high in zip([0, *edges], edges, strict=False)]
    labels.append(f"{edges[-1]:g}+")
    colours = [
        SEQUENTIAL[n] for n in np.linspace(0, len(SEQUENTIAL) - 1, len(labels)).round().astype(int)
    ]
    return dict(zip(labels, colours[::-1] if dark_is_low else colours, strict=True))
