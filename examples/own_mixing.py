"""A custom method that changes how advantages are mixed: agents are averse to inequity.

jostle train python:own_world.Pond --algo python:own_mixing.InequityAverse --out runs/fair
"""

import numpy as np

from jostle.learners.objectives import NEIGHBOURHOOD, OWN
from jostle.learners.ppo.learner import PpoLearner
from jostle.learners.protocol import Array
from jostle.learners.rollouts import Rollouts
from jostle.tools.config.methods import Copo

# Fehr and Schmidt's α and β
ENVY = 0.1
GUILT = 0.4


class InequityAverseLearner(PpoLearner):
    """PPO that penalises the difference between an agent's advantage and its neighbours'."""

    def mix(self, rollouts: Rollouts, advantage: Array) -> Array:
        lead = advantage[:, OWN] - advantage[:, NEIGHBOURHOOD]
        return advantage[:, OWN] - ENVY * np.maximum(-lead, 0) - GUILT * np.maximum(lead, 0)


class InequityAverse(Copo):
    """Selects `InequityAverseLearner`, and disables the LCF, which it does not use."""

    defaults = {"lcf": {"learned": False, "std_deg": 0}}  # noqa: RUF012

    def learner_class(self) -> type[PpoLearner]:
        return InequityAverseLearner
