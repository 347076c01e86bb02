"""The five measures of Martinez-Gil et al., computed from the ledgers of an evaluation."""

from collections.abc import Mapping

import numpy as np

from jostle.worlds.arrays import Arrays, Floats
from jostle.worlds.grid.world import GridWorld
from jostle.worlds.metrics import Scores
from jostle.worlds.protocol import Ledger, Outcome, Status


class GridScores(Scores):
    """Evacuation results, accumulated in memory that does not grow with the episode length."""

    selection_metric = "-ticks"
    titles: Mapping[str, str] = {
        "ticks": "Ticks to empty the room",
        "crashes": "Crashes",
        "failures": "Failures",
        "path_excess": "Path excess",
    }
    void_if: Mapping[str, str] = {"ticks": "failures"}
    sentences = ("The room emptied in {ticks} ticks on average.",)

    def __init__(self, world: GridWorld) -> None:
        self._distance = world.distance
        self._first_replica = world.setup.first_replica
        self._min_steps = np.zeros((world.setup.replicas, world.spec.seats), np.int32)
        self._visit_counts = np.zeros(world.distance.shape, np.int64)
        episodes = world.setup.replicas
        self._ticks, self._crashes, self._failures, self._arrivals = np.zeros((4, episodes), int)
        self._path_excess_sums = np.zeros(episodes)  # summed over arrivals

    def add(self, ledger: Ledger, records: Arrays) -> None:
        replica = ledger.replica - self._first_replica
        x, y = ledger.position.astype(np.intp).T
        is_new = ledger.status == Status.NEW
        self._min_steps[replica[is_new], ledger.seat[is_new]] = self._distance[y[is_new], x[is_new]]
        deciding = ledger.status <= Status.ACTING
        np.add.at(self._visit_counts, (y[deciding], x[deciding]), 1)
        np.maximum.at(self._ticks, replica, ledger.tick.astype(int) + 1)

        arrived = ledger.outcome == Outcome.ARRIVED
        min_steps = self._min_steps[replica[arrived], ledger.seat[arrived]]
        np.add.at(
            self._path_excess_sums,
            replica[arrived],
            (ledger.tick[arrived] + 1 - min_steps) / min_steps,
        )
        np.add.at(self._arrivals, replica[arrived], 1)
        np.add.at(self._failures, replica[ledger.outcome == Outcome.TIMED_OUT], 1)
        # Crashes are counted by their penalty, since one in the last tick has outcome TIMED_OUT.
        np.add.at(self._crashes, replica[ledger.reward < 0], 1)

    @property
    def progress(self) -> float:
        """The fraction of lives that have ended."""
        return int((self._arrivals + self._failures).sum()) / self._min_steps.size

    def compute_results(self, reports: list[Arrays]) -> dict[str, float | None]:
        """Return measures 1 to 4. `path_excess` is a mean over arrivals, or None without any."""
        random_actions = sum(int(np.sum(report.get("random_actions", 0))) for report in reports)
        rate = random_actions / int(self._visit_counts.sum())
        return {"random_action_rate": rate, **self._compute_measures(slice(None))}

    def get_episode_rows(self) -> list[dict[str, float | None]]:
        """Return measures 2 to 4 and the number of ticks, for each episode."""
        return [self._compute_measures(slice(n, n + 1)) for n in range(len(self._ticks))]

    def _compute_measures(self, episodes: slice) -> dict[str, float | None]:
        arrivals = int(self._arrivals[episodes].sum())
        return {
            "crashes": int(self._crashes[episodes].sum()),
            "failures": int(self._failures[episodes].sum()),
            "path_excess": float(self._path_excess_sums[episodes].sum()) / arrivals
            if arrivals
            else None,
            "ticks": float(self._ticks[episodes].mean()),
        }

    def compute_density(self) -> Floats:
        """Return measure 5: each cell's fraction of occupied ticks, as [rows, columns]."""
        return self._visit_counts / int(self._ticks.sum())
