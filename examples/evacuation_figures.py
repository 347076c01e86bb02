"""The evacuation paper's figures, drawn from the ledgers of training and evaluation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure

from jostle.agents.tabular.agent import QSettings
from jostle.worlds.grid.metrics import GridScores
from jostle.worlds.grid.plan import CellType
from jostle.worlds.grid.world import TRAINING_AGENTS, GridWorld
from jostle.worlds.protocol import Ledger, Outcome, Status, WorldSetup

DPI = 90
SNAPSHOT_TICKS = (0, 10, 25, 50)
FINAL_FRACTION = 0.05  # of the lives, over which the final episode length is measured
PLAN_COLORMAP = ListedColormap(["#444444", "none", "none", "#2ca02c"])  # indexed by `CellType`


class LearningCurve:
    """Records the length and outcome of each life in training, in the order in which they end."""

    def __init__(self) -> None:
        self._steps: list[np.ndarray] = []
        self._arrived: list[np.ndarray] = []
        self._rounds: list[np.ndarray] = []  # the episode's index within its replica

    def add_ledger(self, ledger: Ledger) -> None:
        """Record the lives that end in `ledger`."""
        is_terminal = ledger.status > Status.ACTING
        self._steps.append(ledger.tick[is_terminal] + 1)
        self._arrived.append(ledger.outcome[is_terminal] == Outcome.ARRIVED)
        self._rounds.append(ledger.life[is_terminal] // TRAINING_AGENTS)

    @property
    def final_steps(self) -> float:
        """The mean episode length over the last `FINAL_FRACTION` of lives."""
        steps = np.concatenate(self._steps)
        return float(steps[-int(FINAL_FRACTION * len(steps)) :].mean())

    def draw_curves(self, path: Path) -> None:
        """Plot discounted reward and episode length over training (the paper's figure 2)."""
        steps = np.concatenate(self._steps)
        arrived = np.concatenate(self._arrived)
        # Group by episode index, not by time: replicas start together, so short episodes end in
        # waves.
        rounds = np.concatenate(self._rounds)
        life_counts = np.bincount(rounds)
        complete_round_count = np.count_nonzero(life_counts == life_counts[0])
        trials = life_counts[:complete_round_count].cumsum() / TRAINING_AGENTS
        gamma = QSettings().gamma
        panels = {
            r"Discounted reward, $R\,\gamma^t$": (arrived * gamma**steps, gamma**8, gamma**7),
            "Steps in an episode": (steps, 7, 8),
        }
        figure = Figure((8, 2.8), layout="constrained")
        for axes, (title, (values, low, high)) in zip(
            figure.subplots(1, 2), panels.items(), strict=True
        ):
            means = np.bincount(rounds, values)[:complete_round_count] / life_counts[0]
            axes.axhspan(low, high, color="0.88", label="the paper: 7 to 8 steps")
            axes.plot(trials, means, label="recent mean")
            axes.plot(
                trials, means.cumsum() / np.arange(1, complete_round_count + 1), label="mean so far"
            )
            axes.set(title=title, xlabel="trials")
        axes.legend()
        figure.savefig(path, dpi=DPI)


def draw_path_excess(
    agent_counts: Sequence[int], by_room: dict[str, list[float]], path: Path
) -> None:
    """Plot path excess against the number of agents, for each room (the paper's figure 3)."""
    figure = Figure((4.4, 3.1), layout="constrained")
    axes = figure.subplots()
    for room, values in by_room.items():
        axes.plot(agent_counts, values, "o-", label=room)
    axes.set(xlabel="agents", ylabel="(steps − fewest) ÷ fewest", title="Measure 4", ylim=0)
    axes.legend()
    figure.savefig(path, dpi=DPI)


class OccupancyRecorder:
    """Records the agents' positions during an evaluation in `grid:room`."""

    def __init__(self, agents: int, episodes: int) -> None:
        self._world = GridWorld(WorldSetup("grid:room", agents, replicas=episodes))
        self._scores = GridScores(self._world)
        self._snapshots = {tick: np.empty((0, 2)) for tick in SNAPSHOT_TICKS}

    def add_ledger(self, ledger: Ledger) -> None:
        """Accumulate the density, and replica 0's positions at `SNAPSHOT_TICKS`."""
        self._scores.add(ledger, {})
        is_displayed = (ledger.replica == 0) & (ledger.status <= Status.ACTING)
        for tick, positions in self._snapshots.items():
            self._snapshots[tick] = np.vstack(
                [positions, ledger.position[is_displayed & (ledger.tick == tick)]]
            )

    def draw_density(self, path: Path) -> None:
        """Plot the mean density map (the paper's figure 4)."""
        figure = Figure((4.6, 3.1), layout="constrained")
        axes = figure.subplots()
        image = axes.imshow(self._scores.compute_density(), cmap="Blues", norm=PowerNorm(0.8, 0, 1))
        self._draw_walls(axes, "Measure 5")
        figure.colorbar(image, label="share of ticks occupied", shrink=0.8)
        figure.savefig(path, dpi=DPI)

    def draw_snapshots(self, path: Path) -> None:
        """Plot the agents' positions at `SNAPSHOT_TICKS` (the paper's figure 5)."""
        figure = Figure((9, 2), layout="constrained")
        panels = figure.subplots(1, len(self._snapshots))
        for axes, (tick, positions) in zip(panels, self._snapshots.items(), strict=True):
            self._draw_walls(axes, f"tick {tick}: {len(positions)} inside")
            axes.scatter(*positions.T, s=7, marker="s", linewidths=0)
        figure.savefig(path, dpi=DPI)

    def _draw_walls(self, axes: Axes, title: str) -> None:
        axes.imshow(
            self._world.plan.cell_types, cmap=PLAN_COLORMAP, vmin=CellType.WALL, vmax=CellType.EXIT
        )
        axes.set_title(title)
        axes.set_axis_off()
