"""Convert the actions of a world's controllers to commands."""

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.protocol import CONTROL_COMMAND, Command, Rows


def build_control_commands(rows: Rows, actions: Array, tick: int) -> list[Command]:
    """Return a command for each replica in `rows`, a result of `World.get_controller_rows`.

    Args:
        actions: The action of each row.
        tick: The number of steps since the world was reset.
    """
    return [
        Command(
            replica, tick, CONTROL_COMMAND, {"actions": actions[rows.replica == replica].tolist()}
        )
        for replica in np.unique(rows.replica).tolist()
    ]
