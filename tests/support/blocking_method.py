"""A learning method whose first update blocks for ten minutes."""

import time
from pathlib import Path

from jostle.learners.tabular import TableAggregator
from jostle.tools.config.methods import QLearning


class BlockingLearner(TableAggregator):
    """Creates the file `learning` in the working directory, and then blocks."""

    def learn(self, batch, progress):
        Path("learning").touch()
        time.sleep(600)


class BlockingMethod(QLearning):
    """Q-learning with a `BlockingLearner`."""

    def learner(self, population):
        return BlockingLearner(population)
