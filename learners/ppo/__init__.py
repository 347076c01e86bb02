"""PPO with CoPO's coordinated advantage. Importing this package imports torch."""

from jostle.learners.ppo.critics import Critics
from jostle.learners.ppo.learner import PpoLearner

__all__ = ["Critics", "PpoLearner"]
