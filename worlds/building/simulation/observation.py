"""The kernel that writes each occupant's observation, reward and outcome to its row."""

import math

from jostle.worlds.building.constants import (
    CELL_M,
    MOVE_COUNT,
    TICK_S,
)
from jostle.worlds.building.simulation.state import BuildingState
from jostle.worlds.building.simulation.static_data import BuildingStaticData, get_route_cost
from jostle.worlds.common.jit import jit_no_refcount
from jostle.worlds.grid.constants import DIRECTION_COUNT, DISTANCE, NEIGHBOURS
from jostle.worlds.protocol import Outcome, Rows, Status


@jit_no_refcount
def fill_rows(
    state: BuildingState, static: BuildingStaticData, rows: Rows, start: int, stop: int
) -> None:
    """Fill in the life, pose, outcome, reward and observation of rows `start` to `stop` − 1.

    Each row's replica, seat and status must be set. The occupant's accumulated reward and
    distance are cleared.
    """
    routes = static.routing.routes
    for row in range(start, stop):
        replica_index = rows.replica[row] - state.replicas[0]["replica_id"]
        seat = rows.seat[row]
        occupant = state.occupants[replica_index, seat]
        node = occupant["node"]
        rows.life[row] = state.replicas[replica_index]["episode"] * state.occupants.shape[1] + seat
        rows.position[row, 0] = static.graph.position[node, 0] - static.origin[0]
        rows.position[row, 1] = static.graph.position[node, 1] - static.origin[1]
        rows.heading[row] = occupant["facing"] * (2 * math.pi / DIRECTION_COUNT)

        outcome = Outcome.CRASHED.value if occupant["has_crashed"] else Outcome.NONE.value
        if rows.status[row] == Status.ENDED.value:
            outcome = Outcome.ARRIVED.value
        elif rows.status[row] == Status.CUT_OFF.value:
            outcome = Outcome.TIMED_OUT.value
        rows.outcome[row] = outcome
        rows.reward[row] = occupant["reward"]
        occupant["has_crashed"] = False
        occupant["reward"] = 0.0
        reported_at = max(rows.tick[row] * TICK_S, occupant["ready_at"])
        elapsed_s = max(reported_at - occupant["reported_at"], 1e-6)
        occupant["mean_speed"] = occupant["walked_m"] / elapsed_s
        occupant["reported_at"] = reported_at
        occupant["walked_m"] = 0.0

        distance_m = 0.0
        if not occupant["is_trapped"]:
            route = routes.table[occupant["route"]]
            distance_m = get_route_cost(route, routes.fields.cost, node) + occupant["remaining_m"]
        distance_m = min(max(distance_m, 0.0), static.routing.max_distance_m)
        rows.observation[row, DISTANCE] = 1 + int(distance_m / CELL_M)
        for move in range(MOVE_COUNT):
            rows.observation[row, NEIGHBOURS + move] = occupant["blocked_mask"] >> move & 1
