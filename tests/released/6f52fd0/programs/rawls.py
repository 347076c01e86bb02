# rawls.py
from jostle.learners.ppo import PpoLearner
from jostle.tools.config.methods import Copo


class RawlsLearner(PpoLearner):
    def mix(self, rollouts, advantage):
        return advantage[:, :2].min(axis=1)


class Rawls(Copo):
    def learner_class(self):
        return RawlsLearner
