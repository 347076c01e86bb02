"""A custom method that changes the network: a GRU makes the policy recurrent.

jostle train python:own_world.Pond --algo python:own_network.Recurrent --out runs/gru
jostle eval runs/gru --world python:own_world.Pond --agent-class own_network.RecurrentAgent
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jostle.agents import Population, Seat
from jostle.agents.neural.agent import PolicyAgent
from jostle.agents.neural.creation import new_layers
from jostle.agents.neural.perception import Seen
from jostle.agents.neural.policy import layers
from jostle.tools.config.methods import Copo
from jostle.worlds.arrays import Arrays, Floats, Ints

SIZE = 32  # of the hidden state
UNROLLED_STEPS = 4  # length of truncated backpropagation
NETWORKS = ("gates", "recurrence", "readout")  # of one layer each


def apply_gru(tanh: Any, weights: Any, inputs: Any, memory: Any) -> tuple[Any, Any]:
    """Apply one GRU step to numpy arrays or torch tensors, using the matching `tanh`.

    Returns:
        `inputs` plus a linear readout of the new hidden state; and the new hidden state.
    """
    gates, gates_bias, recurrence, recurrence_bias, readout, readout_bias = weights
    from_inputs = inputs @ gates + gates_bias
    from_memory = memory @ recurrence + recurrence_bias
    gate_values = (1 + tanh((from_inputs + from_memory)[..., SIZE:] / 2)) / 2
    reset = gate_values[..., :SIZE]
    update = gate_values[..., SIZE:]
    memory = memory + update * (
        tanh(from_inputs[..., :SIZE] + reset * from_memory[..., :SIZE]) - memory
    )
    return inputs + memory @ readout + readout_bias, memory


class RecurrentAgent(PolicyAgent):
    """Runs the GRU before the policy, and reports the hidden state from before each row."""

    def __init__(self, population: Population, seat: Seat) -> None:
        super().__init__(population, seat)
        self.memory = np.zeros((len(seat.replicas), SIZE), np.float32)
        self.memories: list[Floats] = []

    def encode(self, seen: Seen, slot: Ints) -> Floats:
        arrays = self.own.arrays
        number = self.seat.number
        weights = [a[number % len(a)] for name in NETWORKS for a in layers(arrays, name)[0]]
        before = self.memory[slot] * (seen.age > 0)[:, None]
        inputs, self.memory[slot] = apply_gru(np.tanh, weights, seen.inputs, before)
        self.memories += [before] * self.seat.training
        return inputs

    def report(self) -> Arrays:
        memories = self.memories
        self.memories = []
        return super().report() | ({"memory": np.concatenate(memories)} if memories else {})

    def state(self) -> Arrays:
        return super().state() | {"memory": self.memory}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self.memory = state["memory"]


class Recurrent(Copo):
    """CoPO with a GRU, which is trained by truncated backpropagation through time."""

    agent_class = RecurrentAgent
    # No action repeat, so that the GRU steps at the same rate in training and evaluation.
    defaults = {"policy": {"action_repeat": 1}, "ppo": {"precision": "float32"}}  # noqa: RUF012

    def with_networks(self, policy: Population) -> Population:
        owners, inputs, _ = policy.arrays["policy.0.weight"].shape
        rng = np.random.default_rng(self.settings.seed)
        new = {}
        sizes = [inputs, 3 * SIZE], [SIZE, 3 * SIZE], [SIZE, inputs]
        for name, size in zip(NETWORKS, sizes, strict=True):
            new |= new_layers(name, size, owners, 1.0, rng)
        return replace(policy, arrays=new | policy.arrays)

    def learner_class(self) -> Any:
        import torch  # imported here, since every shard imports this file for its agents

        from jostle.learners.ppo.learner import PpoLearner

        class RecurrentLearner(PpoLearner):
            policy_networks = (*NETWORKS, "policy")

            def learn(self, batch: Arrays, progress: float) -> dict[str, float]:
                previous_row = np.arange(len(successor := batch["successor"]))
                previous_row[successor[successor >= 0]] = np.flatnonzero(successor >= 0)
                self.history = [*map(self.tensor, (previous_row, batch["inputs"], batch["memory"]))]
                return super().learn(batch, progress)

            def distribution(self, weights: Any, samples: Any) -> Any:
                (previous_row, inputs, memories) = self.history
                rows = [samples.row]
                while len(rows) < UNROLLED_STEPS:
                    rows.insert(0, previous_row[rows[0]])
                memory = memories[rows[0]]
                for row in rows:  # `previous_row` of a life's first row in the batch is that row
                    memory = memories[row].where((previous_row[row] == row)[..., None], memory)
                    encoded, memory = apply_gru(torch.tanh, weights[:6], inputs[row], memory)
                return super().distribution(weights[6:], samples._replace(inputs=encoded))

        return RecurrentLearner
