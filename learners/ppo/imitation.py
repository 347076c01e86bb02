"""A decaying imitation loss towards a teacher policy (Schmitt et al., "Kickstarting", 2018)."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from jostle.agents.population import Population
from jostle.learners.protocol import Array

# Early in training, the teacher is far more informative than the rewards.
INITIAL_BOOST = 50.0
BOOST_DECAY_UPDATES = 60.0
MIN_DECAY = 0.06  # with no floor, the rewards would remove the teacher's human imperfections
HUBER_DELTA = 0.05  # the loss is quadratic below this error
# The penalty on larger errors never decays, or rarely needed behaviours would be forgotten.
LARGE_ERROR = 0.15
LARGE_ERROR_WEIGHT = 1.5

type Teacher = Callable[[Array], Array]  # observations -> actions; never used to collect rollouts


def compute_imitation_loss(
    means: Tensor, teacher_means: Tensor, weight: Tensor, decay: Tensor
) -> Tensor:
    """Return the imitation loss of each sample, [policies, rows].

    Args:
        means: The policy's action means, [policies, rows, axes].
        teacher_means: The same samples' rows of `compute_teacher_means`.
        weight: The scalar multiplier of the whole loss.
        decay: The scalar multiplier of its Huber term.
    """
    errors = torch.nn.functional.smooth_l1_loss(
        means, teacher_means, reduction="none", beta=HUBER_DELTA
    )
    loss = decay * errors + LARGE_ERROR_WEIGHT * (errors - LARGE_ERROR).relu().square()
    return weight * loss.sum(-1)


def compute_teacher_means(
    teacher: Teacher, population: Population, inputs: Array, sampled_rows: Array
) -> Array:
    """Return the Gaussian means with which the policy would take the teacher's actions.

    Args:
        teacher: Maps raw observations to actions.
        population: Supplies the observation and action scaling, which is inverted here.
        inputs: The batch's policy inputs, [rows, inputs].
        sampled_rows: The indices of the rows to evaluate, in any shape.

    Returns:
        Means, [rows, axes], which are 0 for rows not in `sampled_rows`.
    """
    arrays = population.arrays
    rows = np.flatnonzero(np.bincount(sampled_rows.ravel()))
    centre = arrays["observation_centre"]
    observations = inputs[rows, : len(centre)]
    observations /= arrays["observation_gain"]
    observations += centre
    actions = teacher(observations)
    means = np.zeros((len(inputs), actions.shape[1]), np.float32)
    means[rows] = actions / (1 + (actions < 0) * (arrays["negative_scale"] - 1))
    return means


def compute_imitation_schedule(update_count: int, progress: float) -> tuple[float, float]:
    """Return the multiplier of the whole imitation loss, and the `decay` of its Huber term."""
    return 1 + INITIAL_BOOST * math.exp(-update_count / BOOST_DECAY_UPDATES), max(
        (1 - progress) ** 3, MIN_DECAY
    )
