"""Read run directories, and group runs that differ only in their seed into cohorts."""

import csv
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jostle.runtime.traces.files import Trace
from jostle.tools.rendering.trace_index import read_labels
from jostle.tools.reports.names import get_relative_names
from jostle.tools.reports.series import Estimate, Series, estimate_mean
from jostle.tools.training.run_directory import RunDirectory
from jostle.worlds.arrays import Floats
from jostle.worlds.common.display_labels import DisplayLabels, build_display_labels
from jostle.worlds.inputs import InputError
from jostle.worlds.registry import get_world_kind

CURVE_POINT_COUNT = 150
# The seed, and the settings that do not affect what a run learns.
_IGNORED_SETTINGS = {"seed", "cluster", "device", "threads", "snapshots", "trace_replicas"}
_IGNORED_SETTINGS |= {"checkpoint_seconds", "timeout_seconds"}
# Matches the ends of copo1, copo-1, copo-s1, copo_run_1 and copo,seed=1.
_SEED_SUFFIX = re.compile(r"[-_,./ ]*((seed|(?<![^\W_])(run|[a-z]))[-_= ]?)?\d+$", re.IGNORECASE)


class Run:
    """A training run's directory, settings and metrics.

    Raises:
        InputError: `path` is not a run directory.
    """

    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        self.directory = RunDirectory(path)
        self.name = name
        self.world, self.settings = self.directory.read_settings()
        self.finished = self.directory.result_path.exists()

    @cached_property
    def metrics(self) -> dict[str, Floats]:
        """The columns of metrics.csv, with NaN for blank cells. Empty before the first update."""
        path = self.directory.metrics_path
        try:
            text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
            if not self.finished:  # training may be in the middle of a line
                text = text[: text.rfind("\n") + 1]
            rows = list(csv.DictReader(text.splitlines()))
            names = {"agent_steps", "seconds", *rows[0]} if rows else ()
            return {name: np.array([row[name] or "nan" for row in rows], float) for name in names}
        except (KeyError, TypeError, ValueError, csv.Error) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None

    def get_final_value(self, metric: str) -> float:
        """Return the last value of `metric` that is not blank, or NaN if there is none."""
        values = self.metrics.get(metric, np.empty(0))
        return float(np.append(np.nan, values[np.isfinite(values)])[-1])


@dataclass
class Cohort:
    """Runs whose settings differ only in the seed."""

    label: str
    runs: list[Run]
    settings: dict[str, Any]  # by dotted key, with the world's name under "world"
    duplicates: list[tuple[Run, Run]]  # each excluded run, and the run with the same seed

    @cached_property
    def labels(self) -> DisplayLabels:
        """The display labels of the runs' world."""
        return read_run_labels(self.runs[0].directory.trace_path, self.runs[0].world)

    def curve(self, metric: str, against: str = "agent_steps") -> Series | None:
        """Return the learning curve of `metric`, as a mean over seeds with its 95% interval.

        The curve covers the range that all runs share, and skips blank cells.

        Args:
            metric: A column of metrics.csv, for the y axis.
            against: A column of metrics.csv, for the x axis.

        Returns:
            The curve, or None if no run has a value of `metric`.
        """
        lines = []
        for metrics in (run.metrics for run in self.runs if metric in run.metrics):
            line = np.array([metrics[against], metrics[metric]])
            if (is_finite := np.isfinite(line).all(axis=0)).any():
                lines.append(line[:, is_finite])
        if not lines:
            return None
        end = min(steps[-1] for steps, _ in lines)
        start = min(max(steps[0] for steps, _ in lines), end)
        x = np.linspace(start, end, CURVE_POINT_COUNT)
        values = [np.interp(x, steps, run_values, left=np.nan) for steps, run_values in lines]
        seeds = list(np.transpose(values))
        return Series(self.label, x.tolist(), estimate_mean(values, metric), seeds)

    def estimate_final(self, metric: str) -> Estimate:
        """Return the mean over seeds of the last value of `metric`, with its 95% interval."""
        return estimate_mean(self.get_final_values(metric), metric)

    def get_final_values(self, metric: str) -> Floats:
        """Return the last value of `metric` in each run, or NaN for a run that has none."""
        return np.array([run.get_final_value(metric) for run in self.runs])


def read_run_labels(trace: Path, world: str) -> DisplayLabels:
    """Return the display labels in `trace` if it is of `world`, or else the world's defaults."""
    if trace.is_file() and trace.stat().st_size:
        with (stored_trace := Trace(trace)).report_malformed_events():
            if stored_trace.header["world"]["name"] == world:
                return read_labels(stored_trace.header)
    return build_display_labels(get_world_kind(world))


def read_cohorts(paths: Iterable[str | os.PathLike[str]]) -> list[Cohort]:
    """Read run directories, and group them into cohorts in the order given.

    Each unfinished run forms its own cohort, and each seed counts once in a cohort. A run is named
    by its path relative to the directories' common parent.

    Raises:
        InputError: A path is not a run directory.
    """
    expanded_paths = (Path(path).expanduser() for path in paths)
    directories = list({path.resolve(): path for path in expanded_paths}.values())
    runs_by_settings = defaultdict[tuple[str, str], list[Run]](list)
    for run in map(Run, directories, get_relative_names(directories), strict=True):
        settings = {"world": run.world}
        for name, value in run.settings.model_dump(mode="json", exclude=_IGNORED_SETTINGS).items():
            if isinstance(value, dict):
                settings |= {f"{name}.{key}": value[key] for key in sorted(value)}
            else:
                settings[name] = value
        runs_by_settings[json.dumps(settings), "" if run.finished else run.name].append(run)
    stems = Counter(
        _get_common_stem(list(_index_by_seed(members).values()))
        for members in runs_by_settings.values()
    )
    cohorts = []
    for (key, unfinished), members in runs_by_settings.items():
        by_seed = _index_by_seed(members)
        runs = [run for run in members if by_seed[run.settings.seed] is run]
        duplicates = [(run, by_seed[run.settings.seed]) for run in members if run not in runs]
        names = ", ".join(run.name for run in runs[:3]) + ", …" * (len(runs) > 3)
        label = stem if (stem := _get_common_stem(runs)) and stems[stem] == 1 else names
        label += " (unfinished)" if unfinished else ""
        cohorts.append(Cohort(label, runs, json.loads(key), duplicates))
    return cohorts


def _index_by_seed(runs: list[Run]) -> dict[int, Run]:
    """Return the first run with each seed."""
    return {run.settings.seed: run for run in reversed(runs)}


def _get_common_stem(runs: list[Run]) -> str:
    """Return the runs' shared name without its seed ("copo" for copo-1 and copo-2), or ""."""
    stems = {_SEED_SUFFIX.sub("", run.name) for run in runs}
    return stems.pop() if len(runs) > 1 and len(stems) == 1 else ""
