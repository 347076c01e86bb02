"""Adapts a plain function, such as a policy trained elsewhere, to the `Agent` interface."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from jostle.agents.protocol import Agent, Percepts
from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Status


class FunctionAgent(Agent):
    """An agent whose subclass supplies `function`, from observations [rows, size] to actions."""

    function: Callable[[Array], ArrayLike]

    def act(self, percepts: Percepts) -> Array:
        """Apply `function` to the deciding rows, and clip continuous actions to [-1, 1]."""
        observations = percepts.observation[percepts.status <= Status.ACTING.value]
        if not len(observations):
            return np.empty(0)
        actions = np.asarray(self.function(observations))
        if actions.dtype.kind != "f":
            return actions
        # Leave infinities unclipped, so that the runtime reports them as a fault.
        return np.where(np.isfinite(actions), actions.clip(-1, 1), actions)
