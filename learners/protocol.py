"""The interface of a learner."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray

from jostle.agents.population import Population

Array = NDArray[Any]
Batch = dict[str, Array]


class Learner(ABC):
    """Computes the next population from a batch of experience."""

    population: Population  # replaced by each `learn`, never modified in place
    sees_everyone = False  # if true, a team's learner also receives the other teams' rows

    @abstractmethod
    def learn(self, batch: Batch, progress: float) -> dict[str, float]:
        """Update `population` from one batch.

        Args:
            batch: For a policy, the fields of a `Rollouts` and any further columns that the agents
                report. For tables, each reported array, stacked by seat.
            progress: The completed fraction of training, from 0 to 1.

        Returns:
            Metrics by name, which are added to metrics.csv.
        """

    def state(self) -> dict[str, Any]:
        """Return the state besides `population` to store in a checkpoint: arrays and plain data."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027 - a learner may have no state
        """Restore the result of `state`, in a learner built from the matching population."""
