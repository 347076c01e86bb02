"""Evaluation and plotting helpers that the verification cases share."""

import tempfile
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from shapely.geometry.base import BaseGeometry

from jostle.tools.evaluation.evaluate import evaluate
from jostle.worlds.arrays import Floats
from jostle.worlds.building.constants import MAX_SPEED, TICK_S
from jostle.worlds.building.io.plan_loader import BUILTIN_DIRECTORY
from jostle.worlds.building.output.congestion_plot import draw_plan
from jostle.worlds.building.world import BuildingWorld
from jostle.worlds.protocol import WorldSetup

type ScenarioData = dict[str, Any]


class CheckResult(NamedTuple):
    """A case's pass criterion and measurement, as table text, and whether it passed."""

    criterion: str
    measured: str
    passed: bool


class Evacuation(NamedTuple):
    """A scenario, its evaluation result, and the trajectories of its first episode."""

    scenario: ScenarioData
    result: dict[str, Any]
    trajectories: Floats  # [people, frames, 2] of the first episode; NaN after an occupant exits

    @property
    def egress_s(self) -> float:
        """The mean egress time, or infinity if the building did not empty."""
        return float(self.result["egress_s"] or np.inf)

    def get_positions(self, seconds: float) -> Floats:
        """Return each occupant's position, [people, 2], at `seconds` after the alarm."""
        positions: Floats = self.trajectories[:, round(seconds / TICK_S)]
        return positions

    def measure_speed(self, area: BaseGeometry) -> float:
        """Return the mean speed in m/s of occupants in `area`, over intervals of one second."""
        frames_per_second = round(1 / TICK_S)
        before = self.trajectories[:, :-frames_per_second]
        after = self.trajectories[:, frames_per_second:]
        inside = shapely.contains_xy(area, before[..., 0], before[..., 1])
        speeds = np.linalg.norm(after - before, axis=2)[inside]
        return float(speeds[speeds <= MAX_SPEED].mean())  # exclude jumps to a stair


def read_builtin_scenario(name: str) -> ScenarioData:
    """Return the built-in scenario `name` as plain data, which a case may modify."""
    return tomllib.loads((BUILTIN_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))


class CaseRunner:
    """Evaluates the scenarios of one case, and writes its plot to the new file `plot_path`."""

    def __init__(self, population: str, episodes: int, seed: int, plot_path: Path) -> None:
        self.population = population
        self.episodes = episodes
        self.seed = seed
        self.plot_path = plot_path
        self._figure: Figure | None = None

    def run_scenario(
        self,
        scenario: ScenarioData,
        max_episodes: int = 0,
        plot_queues: bool = False,
        **options: Any,
    ) -> Evacuation:
        """Evaluate a scenario, and load the trajectories of its first episode.

        Args:
            scenario: The scenario, as plain data.
            max_episodes: A cap on the runner's episode count, or 0 for none.
            plot_queues: Whether this run's congestion plot becomes the case's plot.
            **options: Further world options.
        """
        episodes = min(self.episodes, max_episodes or self.episodes)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "trajectories.txt")
            exports = {"trajectories": path} | ({"queues": self.plot_path} if plot_queues else {})
            result = self.evaluate(episodes, options | {"scenario": scenario}, exports)
            rows = np.loadtxt(path, ndmin=2)
        occupant, frame = rows[:, :2].astype(int).T
        trajectories = np.full((occupant.max(), frame.max() + 1, 2), np.nan)
        trajectories[occupant - 1, frame] = rows[:, 2:]
        return Evacuation(scenario, result, trajectories)

    def evaluate(
        self, episodes: int, options: dict[str, Any], exports: dict[str, Any]
    ) -> dict[str, Any]:
        """Evaluate the population on one shard. `exports` maps export names to output paths."""
        config = {"world": options, "shards": 1, "episodes": episodes, "seed": self.seed}
        return evaluate(self.population, "building:case", config=config, **exports)

    def create_axes(self, x_label: str, y_label: str) -> Axes:
        """Start the case's plot, and return its axes."""
        self._figure = Figure((6, 3.6), layout="compressed")
        axes = self._figure.add_subplot(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        return axes

    def draw_trajectories(self, run: Evacuation) -> None:
        """Make the case's plot show the trajectories of `run` over its plan."""
        axes = self.create_axes("", "")
        world = BuildingWorld(WorldSetup("building:case", options={"scenario": run.scenario}))
        draw_plan(axes, world.layout)
        trajectories = run.trajectories.copy()
        trajectories[:, 1:][np.linalg.norm(np.diff(trajectories, axis=1), axis=2) > 1] = (
            np.nan
        )  # to a stair
        axes.plot(*trajectories.T, color="#0072b2", lw=1, alpha=max(len(trajectories) ** -0.5, 0.1))
        axes.plot(*trajectories[:, 0].T, ".", color="#d55e00", ms=3)

    def save_plot(self) -> None:
        """Write the plot from `create_axes`, if there is one, as a PNG file."""
        if self._figure is not None:
            with self.plot_path.open("xb") as file:
                self._figure.savefig(file, format="png", dpi=100, bbox_inches="tight")
