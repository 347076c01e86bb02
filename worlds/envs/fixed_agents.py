"""One replica of a world as a PettingZoo environment, with an agent for each seat."""

import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jostle.worlds.arrays import Array
from jostle.worlds.envs.dynamic_agents import Info, ParallelStep
from jostle.worlds.envs.parallel import BaseParallelEnv
from jostle.worlds.envs.seat_layout import SeatLayout
from jostle.worlds.envs.spaces import stack_named_actions
from jostle.worlds.protocol import Rows, WorldSetup


class FixedSeatsEnv(BaseParallelEnv):
    """A parallel environment with the agents `seat_0`, `seat_1` and so on in every step.

    All are truncated when the world's episode ends. PettingZoo forbids a terminated agent to act
    again, so the end of a life is reported in `info`. That has the same keys in every step and only
    numeric values, because TorchRL converts it to tensors.
    """

    def __init__(self, setup: WorldSetup) -> None:
        super().__init__(setup)
        self.possible_agents = [f"seat_{seat}" for seat in range(self._world.spec.seats)]
        self._seeded = False

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Info]]:
        """Start the first episode of `seed`, or else the next; return observations and infos.

        An environment that has never been seeded draws a random seed.
        """
        if seed is None and not self._seeded:
            seed = secrets.randbits(32)  # so that a trainer's parallel copies differ
        self._seeded = True
        self._open_episode(seed, options)
        self._layout = SeatLayout(self._world)
        first_step = self._build_step(self._world.reset())
        return first_step.observations, first_step.infos

    def step(self, actions: Mapping[str, ArrayLike]) -> ParallelStep:
        """Advance the world. Only agents whose `info["acts"]` is true need an action.

        Raises:
            InputError: A required action is missing or invalid.
            ResetNeeded: No episode is running.
        """
        self._check_running()
        required_actions = {name: actions.get(name) for name in self._acting_agents}
        return self._build_step(
            self._world.step(stack_named_actions(required_actions, self._world.spec))
        )

    def _build_step(self, rows: Rows) -> ParallelStep:
        step = self._layout.convert_rows(rows)
        names = self.possible_agents
        is_over = self._world.over
        self._acting_agents = [names[seat] for seat in step.deciding.tolist()]
        self.agents = [] if is_over else list(names)
        final_observation = np.zeros_like(step.observation)
        final_observation[step.ended] = step.final_observation
        columns = {
            "acts": step.acts.tolist(),
            "empty": step.empty.tolist(),
            "new_life": step.new_life.tolist(),
            "life_terminated": step.terminated.tolist(),
            "life_truncated": step.truncated.tolist(),
            "outcome": step.outcome.tolist(),
            "final_observation": final_observation,
            "position": step.position,
            "heading": step.heading.tolist(),
        }
        infos = [
            dict(zip(columns, values, strict=True))
            for values in zip(*columns.values(), strict=True)
        ]
        return ParallelStep(
            dict(zip(names, step.observation, strict=True)),
            dict(zip(names, step.reward.tolist(), strict=True)),
            dict.fromkeys(names, False),
            dict.fromkeys(names, is_over),
            dict(zip(names, infos, strict=True)),
        )
