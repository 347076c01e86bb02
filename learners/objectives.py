"""The indices of CoPO's three objectives, and the minibatch that a learner's hooks receive."""

from typing import NamedTuple

from torch import Tensor

OWN, NEIGHBOURHOOD, GLOBAL = range(3)  # the last axis of rewards, values and advantages


class Samples(NamedTuple):
    """A minibatch on the learner's device. Every field has the leading axes [policies, rows]."""

    row: Tensor  # index in the batch
    inputs: Tensor
    action: Tensor
    log_prob: Tensor  # under the behaviour policy
    advantage: Tensor
    weight: Tensor  # importance weight, which corrects for prioritised sampling
