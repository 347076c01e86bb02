"""Batched simulations behind one protocol. `registry` opens them by name."""

from typing import TYPE_CHECKING, Any

from jostle.worlds.common.optional_dependencies import require_library
from jostle.worlds.inputs import InputError
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import (
    Annotations,
    Incident,
    Ledger,
    Outcome,
    Rows,
    Scenery,
    Signal,
    Status,
    World,
    WorldSetup,
    WorldSpec,
)

if TYPE_CHECKING:
    from gymnasium.vector import AutoresetMode

    from jostle.worlds.envs.parallel import BaseParallelEnv
    from jostle.worlds.envs.vector import SeatVectorEnv

__all__ = ["InputError", "Ledger", "Outcome", "Rows", "Scenery", "Status", "World", "WorldKind"]
__all__ += ["Annotations", "Incident", "Signal", "WorldSetup", "WorldSpec"]
__all__ += ["parallel_env", "vector_env"]


def parallel_env(
    world: str,
    *,
    agents: int | None = None,
    lives: int | None = None,
    fixed_seats: bool = False,
    **options: Any,
) -> BaseParallelEnv:
    """Wrap a world as a PettingZoo `ParallelEnv`, under the rules of evaluation.

    Args:
        world: The world's name, such as "traffic:intersection".
        agents: Number of seats (agent slots). None selects the world's default.
        lives: Length of `possible_agents`. Needed only for a custom world in which more than 1,000
            lives can follow the initial ones.
        fixed_seats: If False, each PettingZoo agent is one life. If True, each is a seat, in which
            one life follows another.
        options: The keys of the `[world]` table.

    Raises:
        InputError: PettingZoo is not installed, an argument is invalid, or `lives` is combined with
            `fixed_seats`.
    """
    require_library("pettingzoo", "parallel_env")
    from jostle.worlds.envs.dynamic_agents import DynamicAgentsEnv
    from jostle.worlds.envs.fixed_agents import FixedSeatsEnv  # world processes need no PettingZoo

    if fixed_seats and lives is not None:
        raise InputError("with fixed_seats the agents are the seats, so `lives` has no effect")
    setup = WorldSetup(world, agents, options=options)
    return FixedSeatsEnv(setup) if fixed_seats else DynamicAgentsEnv(setup, lives)


def vector_env(
    world: str,
    *,
    replicas: int = 1,
    agents: int | None = None,
    autoreset_mode: AutoresetMode | str = "SameStep",
    **options: Any,
) -> SeatVectorEnv:
    """Wrap a world as a Gymnasium `VectorEnv`, with a sub-environment per seat and replica.

    Replicas restart indefinitely, as in training, but training aids are off unless `aids=True`.

    Args:
        world: The world's name, such as "traffic:intersection".
        replicas: Number of instances of the scene.
        agents: Number of seats (agent slots) per replica. None selects the world's default.
        autoreset_mode: Gymnasium's `SAME_STEP`, which shows every step of every life, or
            `NEXT_STEP`, which its observation wrappers require.
        options: The keys of the `[world]` table.

    Raises:
        InputError: The name, an option or `autoreset_mode` is invalid.
    """
    from jostle.worlds.envs.vector import SeatVectorEnv

    setup = WorldSetup(world, agents, 0, replicas, training=True, options=options)
    return SeatVectorEnv(setup, autoreset_mode)
