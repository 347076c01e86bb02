"""The coordinator's learner for Q-learning, in which the agents update their own tables."""

from dataclasses import replace

from jostle.agents.population import Population
from jostle.learners.protocol import Batch, Learner


class TableAggregator(Learner):
    """Collects the tables that the agents report into one population."""

    def __init__(self, population: Population) -> None:
        self.population = population

    def learn(self, batch: Batch, progress: float) -> dict[str, float]:
        """Store `batch` as the population's arrays, and report the fraction of entries tried."""
        self.population = replace(self.population, arrays=dict(batch))
        return {"entries_tried": float((batch["tries"] > 0).mean())}
