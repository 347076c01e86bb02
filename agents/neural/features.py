"""The base class of features, which compute policy inputs from observations and memory."""

import math
from collections.abc import Mapping
from typing import Any

from jostle.worlds.arrays import Arrays, Floats, Ints


class Features:
    """Default features. Inputs are the scaled observation, `extra_input_count` values, and the LCF.

    This class leaves the extra input at 0. A subclass fills it, and may overwrite the others.
    """

    extra_input_count = 1
    limit = math.inf  # scaled observations are clipped to ±limit

    def __init__(
        self, traits: Mapping[str, Any], centre: Floats, gain: Floats, training: bool
    ) -> None:
        """Configure the features from a population's `traits` and observation scaling.

        Raises:
            InputError: In a subclass, if `traits` is inconsistent with the observation size.
        """

    def allocate_memory(self, slots: int) -> Arrays:
        """Return the initial memory arrays, each with `slots` rows. Checkpoints store them."""
        return {}

    def fill_inputs(
        self, inputs: Floats, observation: Floats, memory: Arrays, slot: Ints, age: Ints
    ) -> None:
        """Update `inputs` and `memory` in place, processing the rows in order.

        Args:
            inputs: The policy inputs, [rows, inputs], which already hold the scaled observation.
            observation: The raw observations, [rows, observation size].
            memory: The arrays from `allocate_memory`.
            slot: Each row's index in the memory arrays, [rows].
            age: The number of earlier rows of the same life, [rows], which is 0 for a new life.
        """
