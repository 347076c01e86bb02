"""MAPPO (Yu et al., 2022): decentralised policies with a critic that sees the whole replica."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from jostle.learners.ppo.critics import Critics, View
from jostle.learners.ppo.learner import PpoLearner
from jostle.learners.ppo.sampling import select_rows
from jostle.learners.rollouts import Rollouts


class ReplicaCritics(Critics):
    """Critics whose input is a row's inputs and the mean inputs of its replica at that step."""

    def width(self, inputs: int, action_size: int) -> int:
        return 2 * inputs

    def view(self, rollouts: Rollouts, inputs: Tensor, action: Tensor) -> View:
        counts = np.bincount(rollouts.timestep_group)
        to_tensor = partial(torch.as_tensor, device=inputs.device)
        members = to_tensor(np.argsort(rollouts.timestep_group, kind="stable"))
        starts = to_tensor(counts.cumsum() - counts)
        group = to_tensor(rollouts.timestep_group)
        group_mean = torch.nn.functional.embedding_bag(members, inputs, starts, mode="mean")
        return lambda rows: torch.cat(
            [select_rows(inputs, rows), select_rows(group_mean, group[rows])], dim=1
        )


class MappoLearner(PpoLearner):
    """PPO with `ReplicaCritics`."""

    critics = ReplicaCritics
    sees_everyone = True
