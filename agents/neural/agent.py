"""The agent that runs a policy network, and records its rollout during training."""

import math
from typing import Any

import numpy as np

from jostle.agents.neural.fused_inference import build_fused_policy
from jostle.agents.neural.perception import ObservationPreprocessor, Seen
from jostle.agents.neural.policy import Policy
from jostle.agents.neural.teams import get_member_for_seat
from jostle.agents.neural.validation import check_policy_fits
from jostle.agents.population import Population
from jostle.agents.protocol import Agent, Percepts, Seat
from jostle.worlds.arrays import Array, Arrays, Floats, Ints

ROLLOUT_COLUMNS = ("inputs", "lcf", "action", "log_prob")


class PolicyAgent(Agent):
    """Samples actions from a policy network. To change the network's inputs, override `encode`."""

    check_fits = staticmethod(check_policy_fits)

    def __init__(self, population: Population, seat: Seat) -> None:
        super().__init__(population, seat)
        self.own = get_member_for_seat(population, seat.number)  # the policy of this seat's team
        self._policy = Policy(self.own, training=seat.training)
        self._preprocessor = ObservationPreprocessor(
            self._policy, seat.replicas, seat.seed, seat.seats_per_actor
        )
        self._rollout: list[tuple[Array, ...]] = []
        can_fuse = not seat.training and type(self).encode is PolicyAgent.encode
        self._fused_policy = (
            build_fused_policy(self._policy, self._preprocessor, seat.number) if can_fuse else None
        )

    def act(self, percepts: Percepts) -> Array:
        policy = self._policy
        seat = self.seat
        replica, life, status, _, observation = percepts
        if self._fused_policy is not None:
            return self._fused_policy(replica, life, status, observation)
        seen = self._preprocessor.compute_inputs(policy, replica, life, status, observation)
        inputs = self.encode(seen, replica - seat.replicas.start)
        sampled = policy.sample_actions(
            inputs, seen.action_noise, status, seat.number % policy.policy_count
        )
        if seat.training:
            self._rollout.append((seen.inputs, seen.lcf, sampled.raw_actions, sampled.log_prob))
        return sampled.actions

    def encode(self, seen: Seen, slot: Ints) -> Floats:
        """Return the policy network's inputs, with the shape of `seen.inputs`.

        Args:
            seen: The preprocessed rows. A life's last row precedes the first row of the next life
                in the same slot.
            slot: Each row's index in `self.seat.replicas`, [rows].
        """
        return seen.inputs

    def adopt(self, population: Population, progress: float) -> None:
        super().adopt(population, progress)
        self.own = get_member_for_seat(population, self.seat.number)
        self._policy = Policy(self.own, training=True)

    def describe(self, replica: int) -> dict[str, Any]:
        """Return the LCF of the life in `replica`, in degrees."""
        lcf = self._preprocessor.lives.lcf[replica - self.seat.replicas.start]
        return {"lcf_deg": round(math.degrees(lcf), 2)}

    def report(self) -> Arrays:
        """Return and clear the rollout, which has one row for each row received, in order."""
        rollout = self._rollout
        self._rollout = []
        columns = map(np.concatenate, zip(*rollout, strict=True))
        return dict(zip(ROLLOUT_COLUMNS, columns, strict=bool(rollout)))

    def state(self) -> Arrays:
        return self._preprocessor.get_state()

    def restore(self, state: Arrays) -> None:
        self._preprocessor.set_state(state)
