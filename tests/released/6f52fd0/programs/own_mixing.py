"""A method of your own, with another reward mixing: each life dislikes unequal luck.

jostle train python:own_world.Pond --algo python:own_mixing.InequityAverse --out runs/fair
"""

import numpy as np

from jostle.learners.objectives import NEIGHBOURHOOD, OWN
from jostle.learners.ppo import PpoLearner
from jostle.learners.protocol import Array
from jostle.learners.rollouts import Rollouts
from jostle.tools.config.methods import Copo

ENVY, GUILT = 0.1, 0.4  # Fehr and Schmidt's α and β


class InequityAverseLearner(PpoLearner):
    def mix(self, rollouts: Rollouts, advantage: Array) -> Array:
        lead = advantage[:, OWN] - advantage[:, NEIGHBOURHOOD]
        return advantage[:, OWN] - ENVY * np.maximum(-lead, 0) - GUILT * np.maximum(lead, 0)


class InequityAverse(Copo):
    defaults = {"lcf": {"learned": False, "std_deg": 0}}  # noqa: RUF012

    def learner_class(self) -> type[PpoLearner]:
        return InequityAverseLearner
