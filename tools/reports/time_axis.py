"""The time axis that all charts of a page's traces share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jostle.tools.reports.cases import Case
from jostle.worlds.arrays import Floats
from jostle.worlds.common.display_labels import to_plural


class TimeAxis:
    """The scenarios' own clock, in seconds if the world has `tick_s` and otherwise in ticks."""

    def __init__(self, cases: Sequence[Case]) -> None:
        tick_s = cases[0].content.labels.tick_s
        self.tick_duration = tick_s or 1
        self.unit = "second" if tick_s else "tick"
        spans = [
            self.to_times(case, [0, max(episode.last_tick, 1)])
            for case in cases
            for episode in case.content.episodes
        ]
        self._limits = float(np.min(spans)), float(np.max(spans))

    def to_times(self, case: Case, ticks: ArrayLike) -> Floats:
        """Convert `ticks` of `case` to times on this axis."""
        times: Floats = case.content.start_time_s + np.asarray(ticks, float) * self.tick_duration
        return times

    def configure_axes(self, axes: Axes, max_intervals: int = 6) -> None:
        """Make the x axis span every episode of every case, in at most `max_intervals` steps."""
        axes.set(xlabel=to_plural(self.unit), xlim=self._limits)
        axes.xaxis.set_major_locator(MaxNLocator(max_intervals, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.10g}")
