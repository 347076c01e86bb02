"""Delay the start of a seat's next episode by a step, as Gymnasium's `NEXT_STEP` mode requires."""

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.envs.seat_layout import SeatStep


class NextStepReset:
    """Convert the steps of a world, where a life may start as another ends, to `NEXT_STEP` mode.

    The world cannot pause one seat. A life that starts in its predecessor's last step therefore
    takes the zero action once, and its episode starts with the observation after that.
    """

    def __init__(self, seat_count: int) -> None:
        self._is_resetting = np.zeros(seat_count, np.bool_)  # an episode ended in the latest step
        self._is_hidden = np.zeros(seat_count, np.bool_)  # and a new life has not been shown yet

    def mask_actions(self, actions: Array) -> Array:
        """Return `actions`, of shape [seats, action size], with zeros where they are ignored."""
        return np.where(self._is_resetting[:, None], 0, actions)

    def convert_step(self, step: SeatStep) -> SeatStep:
        """Return `step` with each ended episode's final observation, and resets a step later."""
        is_running = ~self._is_resetting
        terminated = step.terminated & is_running
        truncated = step.truncated & is_running
        is_final = is_running[step.ended]
        step.observation[step.ended[is_final]] = step.final_observation[is_final]
        is_new = step.new_life | (self._is_hidden & ~step.empty)
        self._is_resetting = terminated | truncated
        self._is_hidden = is_new & self._is_resetting
        return step._replace(
            reward=np.where(is_running, step.reward, np.float32(0)),
            terminated=terminated,
            truncated=truncated,
            new_life=is_new & ~self._is_resetting,
            acts=step.acts & ~self._is_resetting,
        )
