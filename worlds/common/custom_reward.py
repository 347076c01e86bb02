"""Replace a world's reward with the result of the user's function."""

from dataclasses import replace

import numpy as np

from jostle.worlds.arrays import Array, Floats
from jostle.worlds.common.plugins import import_object
from jostle.worlds.common.wrapper import WorldWrapper
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Annotations, Rows, Status, World


class RewardWrapper(WorldWrapper):
    """A world whose reward in each step is a function of that step's `Rows`.

    Args:
        world: The world whose reward is replaced.
        import_path: The function, as `MODULE.FUNCTION`.

    Raises:
        InputError: `import_path` cannot be imported, or is not callable.
    """

    def __init__(self, world: World, import_path: str) -> None:
        super().__init__(world)
        self.setup = replace(world.setup, reward=import_path)
        self._function = import_object(import_path)
        if not callable(self._function):
            raise InputError(f"reward = {import_path!r} is not a function; give MODULE.FUNCTION")
        self._original_rows = Rows.allocate_empty(0, 0)  # of the latest step

    def reset(self) -> Rows:
        self._original_rows = self._world.reset()  # every life is new, so none has a reward
        return self._original_rows

    def step(self, actions: Array) -> Rows:
        """Step the world, and replace the reward of each row that is not `NEW`.

        Raises:
            InputError: The function did not return one finite number for each row.
        """
        self._original_rows = rows = self._world.step(actions)
        return rows._replace(reward=self._compute_reward(rows)) if len(rows.reward) else rows

    def annotate(self, rows: Rows) -> Annotations:
        """Annotate `rows` with the world's own rewards, from which a world may infer incidents."""
        original = self._original_rows
        original = original.select(np.isin(original.replica, rows.replica))
        reward_by_life = dict(zip(original.life.tolist(), original.reward.tolist(), strict=True))
        reward = np.array([reward_by_life.get(life, 0) for life in rows.life.tolist()], np.float32)
        return self._world.annotate(rows._replace(reward=reward))

    def _compute_reward(self, rows: Rows) -> Floats:
        # The function may edit `reward` in place, but no column that agents or scores read.
        arguments = Rows._make(map(_as_read_only, rows))._replace(reward=rows.reward.copy())
        returned = np.asarray(self._function(arguments))
        if returned.shape != rows.reward.shape or returned.dtype.kind not in "biuf":
            raise InputError(
                f"{self.setup.reward} must return one number for each row, with shape "
                f"{rows.reward.shape}; got dtype {returned.dtype} and shape {returned.shape}"
            )
        reward = np.where(rows.status == Status.NEW.value, 0, returned).astype(np.float32)
        if not (is_finite := np.isfinite(reward)).all():
            raise InputError(
                f"{self.setup.reward} must return finite rewards; got {reward[~is_finite][0]}"
            )
        return reward


def _as_read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
