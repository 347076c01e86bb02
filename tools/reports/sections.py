"""Build the page's comparison sections: training metrics, and sweep scores."""

from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

from jostle.tools.rendering.palette import OUTCOMES, to_css
from jostle.tools.reports import charts
from jostle.tools.reports.charts import COLOURS, ChartImage
from jostle.tools.reports.junctions import (
    DELAY_KEY,
    Alternative,
    build_junction_tables,
    build_verdict,
)
from jostle.tools.reports.runs import Cohort
from jostle.tools.reports.series import Estimate, Series
from jostle.tools.reports.settings import find_differing_keys, format_setting
from jostle.tools.reports.sweep_results import SweepPoint, SweepResults
from jostle.tools.reports.tables import (
    MAX_ROWS,
    NOT_REACHED,
    Cell,
    ScoreTable,
    TableRow,
    format_metric,
)
from jostle.worlds.arrays import Floats
from jostle.worlds.common.display_labels import DisplayLabels
from jostle.worlds.metrics import OUTCOME_BY_RATE_KEY

MAX_LINES = len(COLOURS)
MAX_SWEPT_AXES = 3
MAX_GROUP_CHARTS = 6
MAX_LISTED_SETTINGS = 8
MAX_METRIC_COLUMNS = 4
MAX_STUDIES = 10

_DIAGNOSTICS = ("entries_tried", "entropy", "explained_variance")
_LCF_METRICS = ("lcf_mean_deg", "lcf_std_deg")
_COST_TITLES = {"agent_steps": "Agent-steps", "seconds": "Seconds"}
_GROUP_METRICS = ("success_rate", "crash_rate", "mean_return")
_OUTCOME_BY_RATE = {rate: outcome.name.lower() for rate, outcome in OUTCOME_BY_RATE_KEY.items()}
_OUTCOME_BY_RATE["stall_rate"] = "stalled"


class Panel(NamedTuple):
    """Charts that share a legend."""

    title: str
    legend: dict[str, str]  # colours, by label
    images: list[ChartImage]


class _OutcomeBars:
    """Builds stacked bars of outcome rates, and collects the legend that they share."""

    def __init__(self) -> None:
        self.legend: dict[str, str] = {}

    def build_bar(
        self, labels: DisplayLabels, estimate: Callable[[str], Estimate]
    ) -> dict[str, float]:
        """Return the nonzero outcome rates by noun. `estimate` maps a rate's key to its value."""
        fractions = {}
        for rate, outcome in _OUTCOME_BY_RATE.items():
            if (fraction := float(estimate(rate).mean)) > 0:
                fractions[labels.get_noun(outcome)] = fraction
                self.legend.setdefault(labels.get_noun(outcome), to_css(OUTCOMES[outcome]))
        return fractions


def build_training_section(cohorts: list[Cohort]) -> dict[str, Any]:
    """Return the context of the template `parts/training.html`: a table and learning curves."""
    differing = find_differing_keys([cohort.settings for cohort in cohorts])
    plotted = cohorts[:MAX_LINES]
    bars = _OutcomeBars()
    titles = {
        name: title for cohort in plotted for name, title in cohort.labels.figure_titles.items()
    }
    metrics = [name for name in titles if _has_values(cohort.curve(name) for cohort in plotted)]
    # Failure rates get no column, since the bars show them.
    columns = [name for name in metrics if name == "success_rate" or name not in _OUTCOME_BY_RATE]
    columns = columns[:MAX_METRIC_COLUMNS]

    def build_row(cohort: Cohort, colour: str) -> TableRow:
        setting_texts = [f"{key} = {format_setting(cohort.settings.get(key))}" for key in differing]
        if len(setting_texts) > MAX_LISTED_SETTINGS:
            setting_texts[MAX_LISTED_SETTINGS:] = ["…"]
        cells = [Cell("seeds", str(len(cohort.runs)))]
        cells += [
            Cell(name, format_metric(name, float(cohort.estimate_final(name).mean)))
            for name in _COST_TITLES
        ]
        cells += [
            _build_estimate_cell(name, cohort.estimate_final(name), cohort.get_final_values(name))
            for name in columns
        ]
        note = " · ".join(
            [f"{cohort.settings['algo']} in {cohort.settings['world']}", *setting_texts]
        )
        return TableRow(
            cohort.label, cells, note, colour, bars.build_bar(cohort.labels, cohort.estimate_final)
        )

    colours = [*COLOURS, *[""] * (MAX_ROWS - MAX_LINES)]
    rows = list(map(build_row, cohorts, colours, strict=False))
    headings = ["Seeds", *_COST_TITLES.values(), *(titles[name] for name in columns)]
    warnings = [
        f"{duplicate.name} has the seed and settings of {first.name}, and is not counted again."
        for cohort in cohorts
        for duplicate, first in cohort.duplicates
    ]
    if len(cohorts) > MAX_LINES:
        warnings.append(f"The charts show the first {MAX_LINES} of {len(cohorts)} rows.")
    return {
        "table": ScoreTable("Run", headings, rows, bars.legend, len(cohorts) - len(rows)),
        "warnings": warnings,
        "panels": [
            _build_curve_panel("Learning curves", plotted, (*metrics, *_DIAGNOSTICS), titles),
            _build_curve_panel("Local coordination factor", plotted, _LCF_METRICS, titles),
        ],
    }


def _build_curve_panel(
    title: str, cohorts: list[Cohort], metrics: Sequence[str], titles: dict[str, str]
) -> Panel:
    images = []
    for metric in metrics:
        curves = [cohort.curve(metric) for cohort in cohorts]
        if _has_values(curves):
            image = charts.render_chart(
                charts.draw_curves, curves, metric, title=titles.get(metric)
            )
            omissions = [
                f"{cohort.label}: {note}"
                for cohort, curve in zip(cohorts, curves, strict=True)
                if curve
                for note in _describe_missing_seeds(curve.seeds[-1], len(cohort.runs))
            ]
            images.append(image._replace(caption="; ".join(omissions)))
    return Panel(title, _build_legend(cohort.label for cohort in cohorts), images)


def build_sweep_section(sweep: SweepResults) -> dict[str, Any]:
    """Return one sweep's context for the template `parts/sweeps.html`: a table and charts."""
    scores = [result for point in sweep.points for result in point.scores]
    bars = _OutcomeBars()
    titles = {
        name: title
        for point in sweep.points
        for name, title in point.labels.titles.items()
        if name in point.scores[0]
    }

    def build_row(point: SweepPoint, group: str | None) -> TableRow:
        cells = [Cell("seeds", "" if group else str(len(point.scores)))]
        for metric in titles:
            if void_count := point.count_void_seeds(metric):
                cells.append(Cell(metric, NOT_REACHED, [f"by {void_count} of {len(point.scores)}"]))
            else:
                seeds = point.get_values(metric, group)
                cells.append(
                    _build_estimate_cell(metric, point.estimate_metric(metric, group), seeds)
                )
        fractions = bars.build_bar(point.labels, lambda rate: point.estimate_metric(rate, group))
        return TableRow(
            group or point.format_label() or "all", cells, bar=fractions, is_group=bool(group)
        )

    rows = [
        build_row(point, group)
        for point in sweep.points[:MAX_ROWS]
        for group in (None, *(point.groups if len(point.groups) > 1 else ()))
    ]
    omitted_count = max(len(sweep.points) - MAX_ROWS, 0)
    return {
        "name": sweep.name,
        "worlds": sorted({result["world"] for result in scores}),
        "repairs": sorted({repair for result in scores for repair in result["repairs"]}),
        "episodes": sorted({result["episodes"] for result in scores}),
        "table": ScoreTable(
            "Settings", ["Seeds", *titles.values()], rows, bars.legend, omitted_count
        ),
        "unfinished": sweep.unfinished,
        "studies": list(islice(_iter_studies(sweep), MAX_STUDIES)),
        "panels": [
            panel
            for axis in sweep.axes[:MAX_SWEPT_AXES]
            for panel in _iter_axis_panels(sweep, axis, titles)
        ],
    }


def _iter_studies(sweep: SweepResults) -> Iterable[dict[str, Any]]:
    """Compare a sweep's alternatives by their delay, for each combination of its other settings."""
    key = sweep.alternative_key
    for conditions, points in sweep.group_into_lines(key).items():
        alternatives = [
            Alternative(
                point._replace(settings={key: point.settings[key]} if key else {}).format_label(),
                dict(zip(point.seeds, point.scores, strict=True)),
            )
            for point in points[:MAX_LINES]
            if all(scores.get(DELAY_KEY) is not None for scores in point.scores)
        ]
        is_comparison = len(alternatives) > 1
        heading = "Alternatives" if is_comparison else "Junctions and approaches"
        heading += f", with {conditions}" * bool(key and conditions)
        heading += f" (the first {MAX_LINES} of {len(points)})" * (len(points) > MAX_LINES)
        tables = build_junction_tables(alternatives)
        if is_comparison or tables:
            verdict = build_verdict(alternatives) if is_comparison else None
            yield {"heading": heading, "verdict": verdict, "tables": tables}


def _iter_axis_panels(sweep: SweepResults, axis: str, titles: dict[str, str]) -> Iterable[Panel]:
    """Yield charts of the scores against the setting `axis`: overall, and then by group."""

    def render_chart(series: list[Series], metric: str) -> ChartImage:
        return charts.render_chart(charts.draw_scores, series, metric, axis, title=titles[metric])

    lines = sweep.group_into_lines(axis)
    images = [
        render_chart(series, metric)
        for metric in titles
        if _has_values(series := sweep.get_series(axis, metric)[:MAX_LINES])
    ]
    legend = _build_legend(islice(lines, MAX_LINES)) if len(lines) > 1 else {}
    suffix = f" (the first {MAX_LINES} of {len(lines)} lines)" if len(lines) > MAX_LINES else ""
    yield Panel(f"Against {axis}{suffix}", legend, images)
    if len(sweep.groups) > 1:
        requested = [
            (name, metric) for name in lines for metric in _GROUP_METRICS if metric in titles
        ]
        images = [
            render_chart(sweep.get_group_series(axis, metric, lines[name]), metric)._replace(
                caption=name
            )
            for name, metric in requested[:MAX_GROUP_CHARTS]
        ]
        yield Panel(f"Each group, against {axis}", _build_legend(sweep.groups), images)


def _has_values(series: Iterable[Series | None]) -> bool:
    """Return whether any mean is nonzero. An all-zero metric does not apply to the world."""
    return any(np.nan_to_num(line.y.mean).any() for line in series if line)


def _build_legend(labels: Iterable[str]) -> dict[str, str]:
    return dict(zip(labels, cycle(COLOURS)))


def _build_estimate_cell(metric: str, estimate: Estimate, seeds: Floats) -> Cell:
    """Build a cell with the mean, its interval, and the range of the per-seed values."""

    def format_range(low: SupportsFloat, high: SupportsFloat) -> str:
        return f"{format_metric(metric, float(low))} to {format_metric(metric, float(high))}"

    mean, low, high = map(float, estimate)
    notes = [f"95%: {format_range(low, high)}"] if low < high else []
    if len(values := seeds[np.isfinite(seeds)]) > 1 and notes:
        notes.append(f"seeds: {format_range(values.min(), values.max())}")
    notes += _describe_missing_seeds(seeds, len(seeds))
    return Cell(metric, format_metric(metric, mean), notes)


def _describe_missing_seeds(values: Floats, seed_count: int) -> list[str]:
    """Return a note if a mean of `values` leaves out some of the seeds, or else an empty list."""
    value_count = np.isfinite(values).sum()
    return [f"only {value_count} of {seed_count} seeds"] if 0 < value_count < seed_count else []
