"""A method of your own, with another network: a GRU gives the policy a memory.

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

SIZE = 32  # of the memory
UNROLLED_STEPS = 4  # through which gradients flow
NETWORKS = ("gates", "recurrence", "readout")  # of one layer each


def gru(tanh: Any, weights: Any, inputs: Any, memory: Any) -> tuple[Any, Any]:
    """The inputs with the memory read into them, and the next memory. For numpy or torch."""
    gates, gates_bias, recurrence, recurrence_bias, readout, readout_bias = weights
    seen, kept = inputs @ gates + gates_bias, memory @ recurrence + recurrence_bias
    opened = (1 + tanh((seen + kept)[..., SIZE:] / 2)) / 2
    reset, update = opened[..., :SIZE], opened[..., SIZE:]
    memory = memory + update * (tanh(seen[..., :SIZE] + reset * kept[..., :SIZE]) - memory)
    return inputs + memory @ readout + readout_bias, memory


class RecurrentAgent(PolicyAgent):
    """Reports, for each row, the memory that it met that row with."""

    def __init__(self, population: Population, seat: Seat) -> None:
        super().__init__(population, seat)
        self.memory = np.zeros((len(seat.replicas), SIZE), np.float32)
        self.memories: list[Floats] = []

    def encode(self, seen: Seen, slot: Ints) -> Floats:
        arrays, number = self.own.arrays, self.seat.number
        weights = [a[number % len(a)] for name in NETWORKS for a in layers(arrays, name)[0]]
        before = self.memory[slot] * (seen.age > 0)[:, None]
        inputs, self.memory[slot] = gru(np.tanh, weights, seen.inputs, before)
        self.memories += [before] * self.seat.training
        return inputs

    def report(self) -> Arrays:
        memories, self.memories = self.memories, []
        return super().report() | ({"memory": np.concatenate(memories)} if memories else {})

    def state(self) -> Arrays:
        return super().state() | {"memory": self.memory}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self.memory = state["memory"]


class Recurrent(Copo):
    agent_class = RecurrentAgent
    # Its memory must run at the same pace in training as in evaluation.
    defaults = {"policy": {"action_repeat": 1}, "ppo": {"precision": "float32"}}  # noqa: RUF012

    def with_networks(self, policy: Population) -> Population:
        owners, inputs, _ = policy.arrays["policy.0.weight"].shape
        rng, new = np.random.default_rng(self.settings.seed), {}
        sizes = [inputs, 3 * SIZE], [SIZE, 3 * SIZE], [SIZE, inputs]
        for name, size in zip(NETWORKS, sizes, strict=True):
            new |= new_layers(name, size, owners, 1.0, rng)
        return replace(policy, arrays=new | policy.arrays)

    def learner_class(self) -> Any:
        import torch  # only here, since every shard loads this file for its agents

        from jostle.learners.ppo import PpoLearner

        class RecurrentLearner(PpoLearner):
            policy_networks = (*NETWORKS, "policy")

            def learn(self, batch: Arrays, progress: float) -> dict[str, float]:
                earlier = np.arange(len(successor := batch["successor"]))
                earlier[successor[successor >= 0]] = np.flatnonzero(successor >= 0)
                self.history = [*map(self.tensor, (earlier, batch["inputs"], batch["memory"]))]
                return super().learn(batch, progress)

            def distribution(self, weights: Any, samples: Any) -> Any:
                (earlier, inputs, memories), rows = self.history, [samples.row]
                while len(rows) < UNROLLED_STEPS:
                    rows.insert(0, earlier[rows[0]])
                memory = memories[rows[0]]
                for row in rows:  # a life's first row in the batch is its own `earlier`
                    memory = memories[row].where((earlier[row] == row)[..., None], memory)
                    encoded, memory = gru(torch.tanh, weights[:6], inputs[row], memory)
                return super().distribution(weights[6:], samples._replace(inputs=encoded))

        return RecurrentLearner
