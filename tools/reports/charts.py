"""Draw line charts. Each function draws on the given axes, so callers can compose figures."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from jostle.tools.reports.encoding import to_data_url
from jostle.tools.reports.names import abbreviate_names
from jostle.tools.reports.series import Series, is_rate
from jostle.worlds.metrics import OutcomeScores

# Okabe and Ito's palette, and three of Paul Tol's colours.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#282c34"]
COLOURS += ["#882255", "#999933", "#332288"]
METRIC_TITLES = {
    "entries_tried": "Share of table entries tried",
    "entropy": "Entropy of the policy",
    "explained_variance": "Variance that the critic explains",
    "lcf_mean_deg": "Mean LCF, degrees",
    "lcf_std_deg": "Standard deviation of the LCF, degrees",
    "timeout_rate": "Timed out",
    "stall_rate": "Stalled",
    "ticks": "Ticks to empty the room",
} | {**OutcomeScores.figure_titles, **OutcomeScores.titles}
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b9bcc2",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": "#5d626c",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#e8e8e6",
    "legend.frameon": False,
    "svg.hashsalt": "jostle",  # makes the SVG's ids deterministic
    "text.color": "#282c34",
    "text.parse_math": False,  # a name may hold dollar signs
    "xtick.color": "#5d626c",
    "ytick.color": "#5d626c",
    "ytick.left": False,
}
_SVG_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "savefig.dpi": 250}
_MAX_UNROTATED_CHARS = 40


@contextmanager
def figure(width_in: float = 4.2, height_in: float = 2.8) -> Iterator[Figure]:
    """Yield an empty matplotlib figure in jostle's style.

    The style applies only inside the `with` block, so draw and save the figure there.

    Args:
        width_in: Width in inches.
        height_in: Height in inches.
    """
    with matplotlib.rc_context(_STYLE):
        yield Figure((width_in, height_in), layout="constrained")


class ChartImage(NamedTuple):
    """A rendered chart, ready to embed in a page."""

    data_url: str  # a data URL
    title: str  # also the image's alt text
    caption: str
    legend: Mapping[str, str] = {}  # colours by label; as HTML, so that no name is cut


def render_chart(
    draw: Callable[..., str | None], *arguments: Any, title: str | None = None
) -> ChartImage:
    """Render a chart as SVG.

    Text is not converted to paths, so the browser's fonts cover scripts that matplotlib's lack.

    Args:
        draw: Called with new axes and `arguments`. It may return a caption.
        *arguments: Passed to `draw`.
        title: Replaces the title that `draw` sets.
    """
    with figure() as chart, matplotlib.rc_context(_SVG_STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", r"Glyph \d+ .* missing from|Matplotlib currently does not"
        )
        caption = draw(axes := chart.subplots(), *arguments)
        axes.set_title(title := title or axes.get_title("left"))
        chart.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return ChartImage(to_data_url("svg+xml", buffer.getvalue()), title, caption or "")


def draw_curves(
    axes: Axes, curves: Sequence[Series | None], metric: str, against: str = "agent-steps"
) -> None:
    """Draw learning curves, each with its confidence band.

    Args:
        axes: The axes to draw on.
        curves: Results of `Cohort.curve`. None is skipped, but keeps its colour reserved.
        metric: The metric's key, which sets the title and the y axis's format.
        against: Label of the x axis.
    """
    plotted = [(curve, colour) for curve, colour in zip(curves, cycle(COLOURS)) if curve]
    for (label, x, y, _), colour in plotted:
        axes.plot(x, y.mean, color=colour, label=label, lw=1.5, marker="." * (x[0] == x[-1]))
    _set_axis_labels(axes, metric, against)
    # Fix the limits before adding the bands: with two seeds a band can dwarf the lines.
    axes.set_ylim(axes.get_ylim())
    for (_, x, y, _), colour in plotted:
        axes.fill_between(x, y.low, y.high, color=colour, alpha=0.16, lw=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)


def draw_scores(axes: Axes, scores: Sequence[Series], metric: str, x_label: str) -> None:
    """Draw sweep scores as means with error bars, and each seed's value as a pale dot.

    Args:
        axes: The axes to draw on.
        scores: One series for each line. Numeric x values are joined; strings are categories.
        metric: The metric's key, which sets the title and the y axis's format.
        x_label: Label of the x axis.
    """
    names = list(dict.fromkeys(x for series in scores for x in series.x if isinstance(x, str)))
    for series_index, ((label, x, y, seeds), colour) in enumerate(zip(scores, cycle(COLOURS))):
        if names:
            x = [names.index(name) + (series_index - (len(scores) - 1) / 2) * 0.08 for name in x]
        axes.vlines(x, y.low, y.high, color=colour, alpha=0.45, lw=2)
        for position, values in zip(x, seeds, strict=False):
            axes.plot([position] * len(values), values, "o", color=colour, alpha=0.35, ms=3, mew=0)
        axes.plot(x, y.mean, "o" if names else "o-", color=colour, label=label, lw=1.5, ms=4)
    x_values = [x for series in scores for x in series.x]
    if names:
        is_rotated = sum(map(len, names)) > _MAX_UNROTATED_CHARS
        tick_labels = list(abbreviate_names(names).values())
        rotation: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_rotated else {}
        axes.set_xticks(range(len(names)), tick_labels, **rotation)
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif min(x_values) > 0 and max(x_values) >= 50 * min(x_values):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    _set_axis_labels(axes, metric, x_label)


def _set_axis_labels(axes: Axes, metric: str, x_label: str) -> None:
    axes.set(title=METRIC_TITLES.get(metric, metric.replace("_", " ").capitalize()), xlabel=x_label)
    if is_rate(metric):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
