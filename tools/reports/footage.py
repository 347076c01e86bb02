"""Load the trajectories of a trace's first episode, for custom figures."""

import tempfile

import numpy as np

from jostle.runtime.traces.files import Trace
from jostle.tools.rendering.canvas import OVERSAMPLING, Canvas
from jostle.tools.rendering.trace_index import TraceIndex
from jostle.tools.reports import downsampling

BACKGROUND_PX = 1100


class Footage:
    """The trajectories of a trace's first episode, and an image of its scenery.

    Attributes:
        trails: Each life's positions, [rows, 2].
        outcomes: Each life's outcome, or None if the trace ends before it does.
        labels: The world's nouns and units.
        background: A top-down image of the scenery.
        extent: The left, right, bottom and top of `background`, in world coordinates.

    Raises:
        InputError: The trace is damaged, or has no steps.
    """

    def __init__(self, trace: Trace) -> None:
        with tempfile.TemporaryFile() as spool:
            index = TraceIndex(trace, spool, first_replica_only=True)
            rows = downsampling.select_samples(index).rows
        rows = rows[np.isin(rows["life"], index.episodes[0].lives)]
        lives, starts = np.unique(rows["life"], return_index=True)
        self.labels = index.labels
        self.trails = np.split(rows["position"], starts[1:])
        self.outcomes = [index.lives[life].outcome for life in lives]

        geometry = index.geometries[index.episodes[0].geometry_index]
        canvas = Canvas(geometry, rows["position"], BACKGROUND_PX)
        closures = index.episodes[0].closures
        closed = closures[-1][1] if closures else []
        self.background = canvas.draw_frame(np.empty((0, 3)), [], closed=closed)
        origin, unit = canvas.to_pixels(np.array([[0.0, 0.0], [1.0, 1.0]])) / OVERSAMPLING
        corners = (np.array([(0, 0), self.background.size]) - origin) / (unit - origin)
        (left, top), (right, bottom) = corners.tolist()
        self.extent = left, right, bottom, top
