"""All seats of many replicas, as a Gymnasium vector environment."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from jostle.worlds.arrays import Bools, Floats
from jostle.worlds.envs.next_step_reset import NextStepReset
from jostle.worlds.envs.reset_options import reject_reset_options
from jostle.worlds.envs.seat_layout import SeatLayout, SeatStep
from jostle.worlds.envs.spaces import (
    build_action_space,
    build_observation_space,
    select_valid_actions,
)
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import (
    find_unused_options,
    get_world_class,
    open_world,
    reject_unused_options,
)

MAX_OBSERVATION_VALUES = 1 << 28  # in one step
_MASKS = ("_acts", "_empty", "_new_life", "_position", "_heading")


class SeatVectorEnv(VectorEnv):  # type: ignore[misc]
    """A vector environment with a sub-environment per seat, and an episode per life.

    A seat's index is `replica × seats + seat`. Steps in which it is empty have zero reward and
    count as the start of its next episode, so an episode's return equals its life's return.

    Raises:
        InputError: `setup.replicas` is below 1 or too large for this world, an option has no
            effect, or `autoreset_mode` is not supported.
    """

    def __init__(self, setup: WorldSetup, autoreset_mode: AutoresetMode | str) -> None:
        self.autoreset_mode = _parse_autoreset_mode(autoreset_mode)
        if setup.replicas < 1:
            raise InputError(f"replicas must be at least 1, not {setup.replicas}")
        setup = _disable_aids_by_default(setup)
        reject_unused_options(find_unused_options(setup))
        self._world = world = open_world(setup)
        if setup.replicas > 1 and not world.batched:
            raise InputError(
                f"replicas must be 1 for {setup.name}, which cannot be batched; "
                f"got replicas={setup.replicas}"
            )
        self.world_spec = world.spec  # Gymnasium reserves the name `spec`
        self.seats = world.spec.seats
        self.num_envs = setup.replicas * self.seats
        if (value_count := self.num_envs * world.spec.observation_size) > MAX_OBSERVATION_VALUES:
            raise InputError(
                f"a step would hold {value_count:,} observation values, and the limit is "
                f"{MAX_OBSERVATION_VALUES:,}; lower replicas"
            )
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": []}
        self.single_observation_space = build_observation_space(world.spec)
        self.single_action_space = build_action_space(world.spec)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._layout: SeatLayout | None = None
        self._next_step_reset: NextStepReset | None = None
        self._full_mask = np.ones(self.num_envs, np.bool_)

    @property
    def setup(self) -> WorldSetup:
        """The setup of the running world."""
        return self._world.setup

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Restart all replicas, and return observations [num_envs, size] and infos.

        Raises:
            InputError: `options` is not empty.
        """
        if options and "reset_mask" in options:
            raise InputError("reset_mask is not supported, because all seats share one world")
        reject_reset_options(options)
        super().reset(seed=seed)
        self._world.close()
        # Draw above the range of evaluation seeds, so that no training episode is evaluated later.
        world_seed = int(self.np_random.integers(2**32, 2**62))
        self._world = open_world(replace(self._world.setup, seed=world_seed))
        self._layout = SeatLayout(self._world)
        if self.autoreset_mode == AutoresetMode.NEXT_STEP:
            self._next_step_reset = NextStepReset(self.num_envs)
        first_step = self._layout.convert_rows(self._world.reset())
        self._acting_seats = first_step.deciding
        return first_step.observation, self._build_infos(first_step)

    def step(self, actions: ArrayLike) -> tuple[Floats, Floats, Bools, Bools, dict[str, Any]]:
        """Advance all replicas, using the actions of the seats whose `info["acts"]` was true.

        Raises:
            InputError: `actions` does not match `action_space`, or a used action is invalid.
            ResetNeeded: `reset` has not been called.
        """
        if self._layout is None:
            raise ResetNeeded("call reset() first")
        action_array = np.asarray(actions)
        shape = self.action_space.shape
        if action_array.shape != shape or action_array.dtype.kind not in "biuf":
            raise InputError(
                f"actions must be numbers of shape {shape}; "
                f"got dtype {action_array.dtype} and shape {action_array.shape}"
            )
        by_seat = action_array.reshape(self.num_envs, -1)
        if self._next_step_reset:
            by_seat = self._next_step_reset.mask_actions(by_seat)
        valid_actions = select_valid_actions(
            by_seat, self._acting_seats, self._world.spec, "seat {}".format
        )
        step = self._layout.convert_rows(self._world.step(valid_actions))
        self._acting_seats = step.deciding
        if self._next_step_reset:
            step = self._next_step_reset.convert_step(step)
        return (
            step.observation,
            step.reward,
            step.terminated,
            step.truncated,
            self._build_infos(step),
        )

    def close_extras(self, **_: Any) -> None:
        """Close the world. Gymnasium calls this from `close`."""
        self._layout = None
        self._world.close()

    def _build_infos(self, step: SeatStep) -> dict[str, Any]:
        """Return infos in Gymnasium's format, in which `_KEY` masks the seats that have `KEY`."""
        infos: dict[str, Any] = {
            "acts": step.acts,
            "empty": step.empty,
            "new_life": step.new_life,
            "position": step.position,
            "heading": step.heading,
        }
        infos |= dict.fromkeys(_MASKS, self._full_mask.copy())
        if self._next_step_reset:
            infos |= {"outcome": step.outcome, "_outcome": step.terminated | step.truncated}
        elif len(step.ended):
            ended = step.terminated | step.truncated
            final_observations = np.empty(self.num_envs, object)
            for seat, observation in zip(step.ended.tolist(), step.final_observation, strict=True):
                final_observations[seat] = observation
            infos |= {"final_obs": final_observations, "_final_obs": ended, "_final_info": ended}
            infos["final_info"] = {"outcome": step.outcome, "_outcome": ended}
        return infos


def _parse_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    for supported_mode in AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP:
        if mode in (supported_mode, supported_mode.value):
            return supported_mode
    raise InputError(
        "autoreset_mode must be AutoresetMode.SAME_STEP or AutoresetMode.NEXT_STEP, because all "
        f"seats share one world; got {mode!r}"
    )


def _disable_aids_by_default(setup: WorldSetup) -> WorldSetup:
    """Return `setup` with `aids=False` unless `aids` is given, since aids change the rewards."""
    training_options = get_world_class(setup.name).kind.training_options
    specified_options = [key.lower() for key in setup.options if key.lower() in training_options]
    if "aids" in specified_options or "aids" not in training_options:
        return setup
    if specified_options:
        raise InputError(
            f"{specified_options[0]} is an option of training, and training aids are off by "
            "default here: give aids=True or aids=False with it"
        )
    return replace(setup, options=setup.options | {"aids": False})
