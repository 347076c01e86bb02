"""Read a sweep's scores, and arrange them by the settings that it varied."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jostle.tools.reports.runs import read_run_labels
from jostle.tools.reports.series import Estimate, Series, estimate_mean
from jostle.tools.reports.settings import format_setting
from jostle.tools.sweeps.results import FILE_NAME, read_results
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds.arrays import Floats
from jostle.worlds.common.display_labels import DisplayLabels
from jostle.worlds.inputs import InputError

INTERVAL_KEYS = {
    "success_rate": "success_interval",
    "arrivals_per_episode": "arrivals_interval",
}


class SweepPoint(NamedTuple):
    """One combination of the varied settings, and its scores."""

    settings: dict[str, Any]
    scores: list[dict[str, Any]]  # one for each seed that has been scored
    seeds: list[int]  # of those scores
    labels: DisplayLabels

    def count_void_seeds(self, metric: str) -> int:
        """Count the seeds for which `metric` is undefined, such as a time never reached."""
        return sum(self.labels.is_void(metric, scores) for scores in self.scores)

    def get_values(self, metric: str, group: str | None = None) -> Floats:
        """Return each seed's value of `metric`, for one `group` or for all agents.

        If any seed's value is void, all are NaN, since a mean of the others would be biased.
        """
        values = np.array([scores.get(metric) for scores in self._get_group_scores(group)], float)
        return values * np.nan if self.count_void_seeds(metric) else values

    def estimate_metric(self, metric: str, group: str | None = None) -> Estimate:
        """Return the mean of `metric` with its 95% interval: over seeds, or one seed's episodes."""
        estimate = estimate_mean(self.get_values(metric, group), metric)
        seeds = self._get_group_scores(group)
        if len(seeds) == 1 and (interval := seeds[0].get(INTERVAL_KEYS.get(metric, ""))):
            return Estimate(estimate.mean, *interval)
        return estimate

    def _get_group_scores(self, group: str | None) -> list[dict[str, Any]]:
        if group is None:
            return self.scores
        return [scores.get("groups", {}).get(group, {}) for scores in self.scores]

    def format_label(self, excluded_key: str = "") -> str:
        """Format the varied settings, apart from `excluded_key`, as "key = value, ..."."""
        return ", ".join(
            format_setting(value) if key.endswith("variant") else f"{key} = {format_setting(value)}"
            for key, value in self.settings.items()
            if key != excluded_key
        )

    @property
    def groups(self) -> list[str]:
        """The names of the agent groups in this point's scores."""
        return list({name: None for scores in self.scores for name in scores.get("groups", ())})


class SweepResults:
    """The results in a sweep directory, grouped into points.

    Raises:
        InputError: The results file is missing or damaged.
    """

    def __init__(self, directory: Path) -> None:
        results = read_results(directory)
        self.directory = directory
        try:
            self.name: str = results["name"]
            self._group_rows(results["rows"])
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{directory / FILE_NAME} is damaged: {error!r}") from None

    def _group_rows(self, rows: list[dict[str, Any]]) -> None:
        self.unfinished = [row for row in rows if row["status"] != "done"]
        self.row_names = {row["name"] for row in rows}
        runs = (self.directory / row["run"] for row in rows if row["run"])
        self.runs = [run for run in dict.fromkeys(runs) if (run / "settings.json").exists()]
        points: dict[str, SweepPoint] = {}
        visited: set[tuple[str, int]] = set()
        for row in rows:
            shared_keys = row["train"].keys() & row["eval"].keys()
            settings = {
                f"{section}.{key}" if key in shared_keys else key: value
                for section in ("train", "eval")
                for key, value in row[section].items()
            }
            if row["status"] != "done" or (key := repr(settings), row["seed"]) in visited:
                continue
            visited.add((key, row["seed"]))
            if key not in points:
                points[key] = SweepPoint(settings, [], [], self._read_labels(row))
            points[key].scores.append(row["scores"])
            points[key].seeds.append(row["seed"])
        self.points = list(points.values())

    def _read_labels(self, row: dict[str, Any]) -> DisplayLabels:
        run = self.directory / (row["run"] or "")
        return read_run_labels(RunDirectory(run).trace_path, row["scores"]["world"])

    @property
    def axes(self) -> list[str]:
        """The varied settings to plot against: the numeric ones, or all if none is numeric."""
        varying = self._list_varying_keys()
        return [key for key in varying if self._is_numeric(key)] or varying

    @property
    def alternative_key(self) -> str:
        """The varied setting whose values are alternatives: the first that is not numeric, if any.

        It is empty if nothing varies.
        """
        return min(self._list_varying_keys(), key=self._is_numeric, default="")

    def _list_varying_keys(self) -> list[str]:
        keys = self.points[0].settings if self.points else {}
        return [
            key for key in keys if len({repr(point.settings[key]) for point in self.points}) > 1
        ]

    def group_into_lines(self, axis: str) -> dict[str, list[SweepPoint]]:
        """Return the points along `axis`, for each combination of the other settings."""
        lines = defaultdict[str, list[SweepPoint]](list)
        ordered_points = self.points
        if axis and self._is_numeric(axis):
            ordered_points = sorted(ordered_points, key=lambda point: point.settings[axis])
        for point in ordered_points:
            lines[point.format_label(excluded_key=axis)].append(point)
        return lines

    def get_series(self, axis: str, metric: str) -> list[Series]:
        """Return `metric` over all agents against `axis`, with one series for each line."""
        return [
            self._build_series(name, points, axis, metric)
            for name, points in self.group_into_lines(axis).items()
        ]

    def get_group_series(self, axis: str, metric: str, line: list[SweepPoint]) -> list[Series]:
        """Return `metric` against `axis` along one `line`, with one series for each agent group."""
        return [self._build_series(group, line, axis, metric, group) for group in self.groups]

    @property
    def groups(self) -> list[str]:
        """The names of the agent groups in any point."""
        return list(dict.fromkeys(name for point in self.points for name in point.groups))

    def _build_series(
        self,
        label: str,
        points: list[SweepPoint],
        axis: str,
        metric: str,
        group: str | None = None,
    ) -> Series:
        x = [point.settings[axis] for point in points]
        y = Estimate(*np.array([point.estimate_metric(metric, group) for point in points]).T)
        seeds = [point.get_values(metric, group) for point in points]
        return Series(label, x if self._is_numeric(axis) else [*map(format_setting, x)], y, seeds)

    def _is_numeric(self, key: str) -> bool:
        return all(type(point.settings[key]) in (int, float) for point in self.points)
