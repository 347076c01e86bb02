"""Record a world's rows under random actions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Rows, World, WorldSetup, WorldSpec

WorldFactory = Callable[[WorldSetup], World]


class BrokenInvariantError(AssertionError):
    """A world violated an invariant. The message starts with the invariant's name."""


def assert_invariant(condition: object, invariant: str, message: str) -> None:
    """Raise `BrokenInvariantError` with `invariant` and `message`, unless `condition` is true."""
    if not condition:
        raise BrokenInvariantError(f"{invariant}: {message}")


class RandomAgents:
    """A random policy that is seeded per life, so that batching cannot change its actions.

    With `action_noise` 0, a discrete action is always 0, and a car drives straight with its own
    constant throttle, so that some cars collide. With `action_noise` 1, every action is uniform.
    """

    def __init__(self, spec: WorldSpec, action_noise: float) -> None:
        self._spec = spec
        self._action_noise = action_noise
        self._lives: dict[tuple[int, int], tuple[np.random.Generator, float]] = {}

    def __call__(self, rows: Rows) -> Array:
        lives = np.stack([rows.replica, rows.life], axis=1)[rows.deciding].tolist()
        actions = [self._sample_action(replica, life) for replica, life in lives]
        if self._spec.action_choices:
            return np.array(actions, np.int64)
        return np.array(actions, np.float32).reshape(-1, self._spec.action_size)

    def _sample_action(self, replica: int, life: int) -> Array | int:
        if (replica, life) not in self._lives:
            rng = np.random.default_rng([replica, life % 2**63])
            self._lives[replica, life] = rng, rng.uniform(0.1, 1)
        rng, throttle = self._lives[replica, life]
        if choices := self._spec.action_choices:
            return int(rng.integers(choices)) if rng.random() < self._action_noise else 0
        action = self._action_noise * rng.uniform(-1, 1, self._spec.action_size)
        action[-1] += (1 - self._action_noise) * throttle
        return action


class RecordedRollout(NamedTuple):
    """The rows of a reset and of each step after it, and the actions between them."""

    setup: WorldSetup
    spec: WorldSpec
    rows: list[Rows]
    actions: list[Array]
    over: bool


def record_rollout(world: World, max_steps: int, action_noise: float) -> RecordedRollout:
    """Reset `world`, and step it with `RandomAgents` until it is over or `max_steps` is reached.

    Raises:
        BrokenInvariantError: Rows have a wrong dtype or shape, or a step modified earlier rows.
    """
    agents = RandomAgents(world.spec, action_noise)
    rows = world.reset()
    history = [_validate_and_copy(rows, world.spec)]
    actions: list[Array] = []
    while len(actions) < max_steps and not world.over:
        actions.append(agents(rows))
        previous_rows = rows
        rows = world.step(actions[-1].copy())
        changed_column = find_differing_column(previous_rows, history[-1])
        assert_invariant(
            not changed_column,
            "rows are well formed",
            f"a step overwrote the last rows' {changed_column}",
        )
        history.append(_validate_and_copy(rows, world.spec))
    return RecordedRollout(world.setup, world.spec, history, actions, world.over)


def find_differing_column(expected: Rows, actual: Rows) -> str | None:
    """Return the name of the first column that is not bit-identical, or None."""
    columns = zip(Rows._fields, expected, actual, strict=True)
    return next((name for name, a, b in columns if a.tobytes() != b.tobytes()), None)


def _validate_and_copy(rows: Rows, spec: WorldSpec) -> Rows:
    trailing_shapes = {"position": (2,), "observation": (spec.observation_size,)}
    integer_dtypes = dict.fromkeys(("replica", "seat", "tick"), "int32") | {"life": "int64"}
    integer_dtypes |= dict.fromkeys(("status", "outcome"), "int8")
    for name, column in rows._asdict().items():
        shape = (len(rows.life), *trailing_shapes.get(name, ()))
        dtype = column.dtype if name == "observation" else integer_dtypes.get(name, "float32")
        if column.shape != shape or column.dtype != dtype:
            raise BrokenInvariantError(
                f"rows are well formed: {name} is {column.dtype} {column.shape}, "
                f"not {dtype} {shape}"
            )
    return Rows._make(column.copy() for column in rows)
