"""Chart the values that a world reports in `Annotations.series`, in each case's first episode."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from jostle.tools.rendering.palette import SIGNALS, to_css
from jostle.tools.rendering.trace_index import SeriesChanges
from jostle.tools.reports import charts
from jostle.tools.reports.cases import Case
from jostle.tools.reports.charts import COLOURS, ChartImage
from jostle.tools.reports.names import abbreviate_names
from jostle.tools.reports.time_axis import TimeAxis
from jostle.worlds.arrays import Floats

MAX_CHARTS = 12
MAX_STATE_ROWS = 24
_STATE_LABEL_POINTS = 130  # the height that the labels of all rows share
_SIGNAL_COLOURS = dict(zip(("green", "yellow", "red"), map(to_css, SIGNALS.values()), strict=True))

type _Lines = Mapping[str, SeriesChanges]  # by name


def render_series_charts(cases: Sequence[Case]) -> list[list[ChartImage]]:
    """Render each chart once for each case that has it, with the same scales and colours."""
    time_axis = TimeAxis(cases)
    lines_by_title = defaultdict[str, list[tuple[Case, _Lines]]](list)
    for case in cases:
        for title, chart_lines in case.content.episodes[0].series.items():
            lines_by_title[title].append((case, chart_lines))
    images: list[list[ChartImage]] = []
    for title, case_lines in list(lines_by_title.items())[:MAX_CHARTS]:
        all_lines = [lines for _, lines in case_lines]
        line_count = len({name for lines in all_lines for name in lines})
        values = [
            value for lines in all_lines for changes in lines.values() for _, value in changes
        ]
        has_states = any(isinstance(value, str) for value in values)
        chart = _StateChart(all_lines) if has_states else _NumberChart(all_lines)
        omission = f", {len(chart.names)} of {line_count}" * (len(chart.names) < line_count)
        images.append([])
        for case, lines in case_lines:
            image = charts.render_chart(chart.draw_lines, case, lines, time_axis, title=title)
            prefix = f"{case.name}: " * (len(cases) > 1)
            caption = f"{prefix}{case.content.episodes[0].name}{omission}"
            images[-1].append(image._replace(caption=caption, legend=chart.legend))
    return images


def _compute_edges(case: Case, changes: SeriesChanges, time_axis: TimeAxis) -> Floats:
    """Return the time of each change, followed by that of the episode's end."""
    ticks = [tick for tick, _ in changes]
    return time_axis.to_times(case, [*ticks, max(case.content.episodes[0].last_tick, ticks[-1])])


class _NumberChart:
    """A step line for each of the series that reach the largest magnitudes in `all_lines`."""

    def __init__(self, all_lines: Sequence[_Lines]) -> None:
        values = defaultdict[str, list[float]](list)
        for lines in all_lines:
            for name, changes in lines.items():
                values[name] += [float(value) for _, value in changes]
        finite = {name: np.nan_to_num(values[name], posinf=0, neginf=0) for name in values}
        self.names = sorted(sorted(finite, key=lambda x: -abs(finite[x]).max())[: len(COLOURS)])
        self.legend = dict(zip(self.names, COLOURS, strict=False))
        plotted = np.concatenate([[0], *(finite[name] for name in self.names)])
        self._limits = 1.05 * plotted.min(), 1.05 * plotted.max() or 1

    def draw_lines(self, axes: Axes, case: Case, lines: _Lines, time_axis: TimeAxis) -> None:
        """Draw the `lines` of one case."""
        for name in filter(lines.__contains__, self.names):
            values = [float(value) for _, value in lines[name]]
            edges = _compute_edges(case, lines[name], time_axis)
            axes.step(edges, [*values, values[-1]], where="post", color=self.legend[name], lw=1.1)
        time_axis.configure_axes(axes)
        axes.set_ylim(self._limits)


def _assign_state_colours(states: Sequence[str]) -> dict[str, str]:
    """Return a colour for each of `states`. One that is named after a signal's colour gets that."""
    colours = cycle(COLOURS)
    return {state: _SIGNAL_COLOURS.get(state) or next(colours) for state in states}


class _StateChart:
    """A row for each series in `all_lines`, coloured by its state."""

    def __init__(self, all_lines: Sequence[_Lines]) -> None:
        self.names = list({name: None for lines in all_lines for name in lines})[:MAX_STATE_ROWS]
        states = {
            str(state)
            for lines in all_lines
            for name in self.names
            for _, state in lines.get(name, ())
        }
        self.legend = _assign_state_colours(sorted(states))

    def draw_lines(self, axes: Axes, case: Case, lines: _Lines, time_axis: TimeAxis) -> None:
        """Draw the `lines` of one case."""
        for row, name in enumerate(self.names):
            if changes := lines.get(name):
                edges = _compute_edges(case, changes, time_axis)
                axes.broken_barh(
                    list(zip(edges[:-1], np.diff(edges), strict=True)),
                    (row - 0.4, 0.8),
                    facecolors=[self.legend[str(state)] for _, state in changes],
                    rasterized=True,  # thousands of SVG paths would make the page slow
                )
        time_axis.configure_axes(axes, max_intervals=3)  # the rows' labels leave less width
        labels = list(abbreviate_names(self.names).values())
        font_size = min(_STATE_LABEL_POINTS / len(labels), 9)
        axes.set_yticks(range(len(labels)), labels, fontsize=font_size)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.grid(False)
