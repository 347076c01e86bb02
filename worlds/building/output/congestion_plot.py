"""A heat map of queueing time, drawn over the building's plan."""

from pathlib import Path
from typing import IO, Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from shapely.plotting import patch_from_polygon

from jostle.worlds.arrays import Arrays
from jostle.worlds.building.constants import CELL_M
from jostle.worlds.building.mesh.layout import BuildingLayout
from jostle.worlds.building.output.metrics import BuildingMetrics
from jostle.worlds.building.output.protocol import BuildingView
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Ledger

FORMATS = (".png", ".svg", ".pdf")
_WALL_COLOUR = "#464a54"
_EXIT_COLOUR = "#1b8a4f"
_STAIR_COLOUR = "#0072b2"
_MAX_LABELS = 12
_CELL_CORNERS = CELL_M / 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_LABEL_STYLE: dict[str, Any] = {"fontsize": 8, "parse_math": False, "annotation_clip": False}


class CongestionPlotWriter:
    """The `--queues` export, which writes the heat map to `file` after the evaluation.

    Raises:
        InputError: If the file's suffix is not one of `FORMATS`.
    """

    def __init__(self, world: BuildingView, file: IO[str]) -> None:
        self._file = file
        self._metrics = BuildingMetrics(world)
        self._suffix = Path(file.name).suffix.lower()
        if self._suffix not in FORMATS:
            raise InputError(
                f"the --queues file must end in {' or '.join(FORMATS)}; got {self._suffix!r}"
            )

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Accumulate a fragment of the evaluation."""
        self._metrics.add(ledger, records)

    def finish(self) -> None:
        """Draw the plot and write it to the file."""
        figure = Figure((8, 6), layout="compressed")
        draw_congestion(figure.add_subplot(), self._metrics)
        binary = self._file.buffer  # type: ignore[attr-defined]
        figure.savefig(binary, format=self._suffix[1:], dpi=130, bbox_inches="tight")


def draw_congestion(axes: Axes, metrics: BuildingMetrics) -> None:
    """Colour each cell by its total queueing time, and label the exits and congested regions."""
    layout = metrics.layout
    result = metrics.compute_results([])
    draw_plan(axes, layout)
    cells = np.flatnonzero(metrics.queued_s > 0.02 * max(metrics.queued_s.max(), 10))
    squares = layout.graph.position[cells, None] + _CELL_CORNERS
    collection = PolyCollection(list(squares), array=metrics.queued_s[cells], cmap="YlOrRd", lw=0.2)
    collection.set(clim=(0, max(metrics.queued_s.max(), 1)), edgecolor="face", rasterized=True)
    axes.add_collection(collection)
    axes.figure.colorbar(collection, ax=axes, label="seconds of waiting in each cell")

    shifts = {section.name: section.shift for section in layout.sections}
    exits = [
        (entry, f"{entry['name']}: {entry['people']:,.0f} people", _EXIT_COLOUR)
        for entry in result["exits"]
    ]
    congestion = [
        (entry, f"congested for {entry['for_s']:,.0f} s", _WALL_COLOUR)
        for entry in result["congestion"]
    ]
    for labels, offset_pt in ((exits, 14), (congestion, -20)):
        for entry, text, colour in labels[:_MAX_LABELS]:
            axes.annotate(
                text,
                shifts[entry["on"]] + (entry["x"], entry["y"]),
                (0, offset_pt),
                textcoords="offset points",
                ha="center",
                color=colour,
                arrowprops={"arrowstyle": "-", "color": colour, "shrinkB": 0},
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1},
                **_LABEL_STYLE,
            )
    seconds = result["egress_s"]
    title = "Not emptied" if seconds is None else f"Egress in {seconds:,.0f} s"
    axes.set_title(title + f", with {result['failures']:,g} left inside" * bool(result["failures"]))


def draw_plan(axes: Axes, layout: BuildingLayout) -> None:
    """Draw each section's floor, with exits in green and stair doors in blue."""
    for index, section in enumerate(layout.sections):
        floor = layout.to_sheet(section.floor, index)
        axes.add_patch(patch_from_polygon(floor, facecolor="#f1f0ec", lw=0, zorder=0))
        axes.add_patch(
            patch_from_polygon(floor, fill=False, edgecolor=_WALL_COLOUR, lw=0.8, zorder=2)
        )
        if len(layout.sections) > 1:
            left, _, _, top = floor.bounds
            rotation = 0 if section.plan else 90
            placement = {"xytext": (0, 3), "textcoords": "offset points", "rotation": rotation}
            axes.annotate(section.name, (left, top), **placement, **_LABEL_STYLE)  # type: ignore[arg-type]
    for index, door in enumerate(layout.openings):
        colour = _EXIT_COLOUR if index < len(layout.exits) else _STAIR_COLOUR
        for shape in shapely.get_parts(layout.to_sheet(door.opening.shape, door.storey)):
            axes.add_patch(patch_from_polygon(shape, color=colour, lw=2, zorder=3))
    axes.set(aspect="equal", xlabel="metres")
    axes.margins(0.08)
    axes.autoscale_view()
    axes.spines[["top", "right"]].set_visible(False)
