"""The value functions of the individual, neighbourhood and global rewards."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from jostle.agents.neural.creation import new_layers
from jostle.agents.neural.policy import Policy
from jostle.agents.population import Population
from jostle.learners.ppo.networks import apply_mlp, get_network_arrays
from jostle.learners.ppo.optimizer import Optimizer
from jostle.learners.ppo.sampling import select_rows
from jostle.learners.rollouts import Rollouts
from jostle.learners.settings import CRITIC_NEIGHBOUR_COUNTS, PpoSettings

CPU_CHUNK_ROWS = 2048  # small enough for the activations to stay in the CPU cache

type View = Callable[[Tensor | slice], Tensor]  # row indices -> the critics' inputs


class Critics:
    """The three critics and their optimizer.

    They start from the population's critic weights if those have the right shapes, and from random
    weights otherwise. To change their inputs, override `width` and `view`.
    """

    def __init__(
        self, population: Population, settings: PpoSettings, seed: int, device: torch.device
    ) -> None:
        policy = Policy(population)
        self._settings = settings
        network_count, head_count = (1, 3) if settings.shared_trunk else (3, 1)
        sizes = [self.width(policy.scaling.input_size, policy.action_size), *settings.critic_hidden]
        rng = np.random.default_rng([seed, 1])
        initial = new_layers("critic", [*sizes, head_count], network_count, 0.1, rng)
        stored = get_network_arrays(population.arrays, "critic")
        shapes_match = list(map(np.shape, stored.values())) == list(map(np.shape, initial.values()))
        self.optimizer = Optimizer(stored if shapes_match else initial, settings, device)
        self._activation = population.traits["activation"]

    def width(self, inputs: int, action_size: int) -> int:
        """Return the critics' input size, given the policy's input size and the action size."""
        critic_input = self._settings.critic_input
        neighbour_count = (
            1 if critic_input == "mean-field" else CRITIC_NEIGHBOUR_COUNTS[critic_input]
        )
        return inputs + neighbour_count * (inputs + action_size)

    def view(self, rollouts: Rollouts, inputs: Tensor, action: Tensor) -> View:
        """Return a function that builds the critics' inputs for selected rows of a batch.

        Args:
            rollouts: The batch.
            inputs: Its policy inputs on the device, [rows, inputs].
            action: Its actions on the device, [rows, action size].

        Returns:
            A function from row indices, or a slice, to a tensor of shape [selected rows, width].
        """
        if (critic_input := self._settings.critic_input) == "own":
            return partial(select_rows, inputs)
        inputs_and_actions = torch.cat([inputs, action.to(inputs.dtype)], dim=1)
        inputs_and_actions = torch.nn.functional.pad(inputs_and_actions, (0, 0, 0, 1))
        neighbours = torch.as_tensor(rollouts.neighbours, device=inputs.device)
        return lambda rows: _append_neighbour_inputs(
            select_rows(inputs, rows), neighbours[rows], inputs_and_actions, critic_input
        )

    def __call__(self, inputs: Tensor) -> Tensor:
        """Predict values, [rows, 3], with three heads on one trunk or with three networks."""
        weights = self.optimizer.weights
        expanded = inputs.expand(len(weights[0]), -1, -1)
        return apply_mlp(weights, expanded, self._activation).transpose(0, 1).flatten(1)

    @torch.no_grad()
    def predict_values(self, view: View, row_count: int) -> Tensor:
        """Predict the values of all rows of a batch, [row_count, 3], without gradients."""
        chunk_rows = CPU_CHUNK_ROWS if self.optimizer.flat.is_cpu else row_count
        return torch.cat(
            [self(view(slice(row, row + chunk_rows))) for row in range(0, row_count, chunk_rows)]
        )

    def fit_minibatch(
        self, inputs: Tensor, target: Tensor, weight: Tensor, coefficients: Tensor
    ) -> Tensor:
        """Take one gradient step on the weighted squared error, and return that error.

        Args:
            inputs: The critics' inputs, [rows, width].
            target: The value targets, [rows, 3].
            weight: The weight of each squared error, [rows, 3].
            coefficients: This step's row of `Optimizer.schedule_steps`.
        """
        error = (self(inputs) - target).square()
        if self._settings.value_clip is not None:
            error = error.clamp(max=self._settings.value_clip)
        loss = (error * weight).sum()
        self.optimizer.apply_gradients(loss, coefficients)
        return loss.detach()


def _append_neighbour_inputs(
    inputs: Tensor, neighbours: Tensor, inputs_and_actions: Tensor, critic_input: str
) -> Tensor:
    """Build a centralised critic's inputs by appending the neighbours' inputs and actions.

    Args:
        inputs: The selected rows' own inputs, [selected, inputs].
        neighbours: Their neighbours' indices in the batch, [selected, neighbours], padded with -1.
        inputs_and_actions: [batch rows + 1, inputs + action size], whose last row is zeros.
        critic_input: "concat" to concatenate the neighbours, or "mean-field" to average them.
    """
    if critic_input == "concat":
        return torch.cat([inputs, inputs_and_actions[neighbours].flatten(1)], dim=1)
    padding_index = len(inputs_and_actions) - 1
    bags = neighbours.where(neighbours >= 0, padding_index)
    mean = torch.nn.functional.embedding_bag(
        bags, inputs_and_actions, mode="mean", padding_idx=padding_index
    )
    return torch.cat([inputs, mean], dim=1)
