"""The kernels' read-only inputs, which do not change during a run."""

from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Array, Bools, Floats, Ints, build_record_dtype
from jostle.worlds.building.mesh.graph import CellGraph
from jostle.worlds.common.jit import jit_inline

UNREACHABLE = np.float32(1e30)  # the cost of a node that a route does not reach
UNSOLVED_COST_M = 1e6  # added to the free cost of a cell that an update did not reach
_TARGET_COST = np.float32(-1)  # lower than the cost of any cell

# A route is a floor field over a range of nodes. Under `optimal` route choice it covers the whole
# building, and leads to a set of exits. Otherwise it covers one storey or stair, and leads through
# one of that section's portals. Each `_start` and `_stop` pair is a half-open range.
ROUTE_DTYPE = build_record_dtype(
    node_start=np.int64,
    node_stop=np.int64,
    offset=np.int64,  # added to a node, it gives the index into the arrays of `FloorFields`
    source_start=np.int64,  # in `Routes.sources`
    source_stop=np.int64,
    target_start=np.int64,  # the nodes beyond its portal
    target_stop=np.int64,
    max_detour_m=np.float64,  # how far beyond its farthest occupant an update solves the field
)
DISTRIBUTION_DTYPE = build_record_dtype(
    mean=np.float64,  # of the normal variate; NaN denotes a uniform distribution
    sd=np.float64,
    is_lognormal=np.bool_,  # whether the value is the exponential of that variate
    min=np.float64,  # of the value
    max=np.float64,
)
PORTAL_DTYPE = build_record_dtype(
    section=np.int64,
    next_section=np.int64,  # `NONE` for an exit
    exit_index=np.int64,  # `NONE` for a stair door
    closure_bit=np.int64,  # the bit of its exit or stair in `Closures.masks`, or 0
    headway_s=np.float64,
    is_intermediate=np.bool_,  # whether it leaves a stair between the lowest and highest landing
)


class OccupantData(NamedTuple):
    """Each occupant's group, and each group's exits, start cells and distributions."""

    group: Ints  # [seats]
    exit_set: Ints  # [groups]: an index into `PortalNetwork.exit_sets`
    placement_order: Ints  # all seats, sorted by their group's number of start cells
    start_cells: Ints  # the groups' start cells, concatenated
    start_offsets: Ints  # [groups + 1]: where each group's `start_cells` start
    cells_by_distance: Ints  # `start_cells`, each group's nearest an exit first; empty in training
    speed: Array  # [groups] of `DISTRIBUTION_DTYPE`, in m/s
    pre_movement: Array  # [groups] of `DISTRIBUTION_DTYPE`, in seconds


class FloorFields(NamedTuple):
    """The floor fields of all routes in the empty building, concatenated."""

    cost: Floats  # the equivalent unimpeded distance in metres, or `UNREACHABLE`
    direction: Floats  # a direction index, plus the fraction of steps to take in the next direction
    barred_steps: Ints  # a bit for each direction in which the route must not leave the cell
    is_visible: Bools  # whether the route's portal is in sight from the cell


class Routes(NamedTuple):
    """All routes. Under `optimal` route choice, there is one for each phase and exit set."""

    table: Array  # [routes] of `ROUTE_DTYPE`
    sources: Ints  # the nodes at which the routes end, concatenated
    fields: FloorFields


class PortalNetwork(NamedTuple):
    """The exits and stair doors, and the distances between them. Portal *i* has route *i*."""

    portals: Array  # [portals] of `PORTAL_DTYPE`, sorted by section
    section_offsets: Ints  # [sections + 1]: where each section's portals start
    leg_m: Floats  # [portals, k]: from a portal to the k-th of its next section, or infinity
    exit_sets: Bools  # [sets, exits]: those assigned to groups. If any can close, the last has all


class Closures(NamedTuple):
    """The phases of an episode. Each has a fixed set of closed exits and stairs."""

    starts_at: Floats  # [phases + 1]: the first is 0, and the last is infinity
    masks: Ints  # [phases]: a bit for each exit or stair that is closed


class TimeLimits(NamedTuple):
    """The limits at which an episode is truncated, in seconds."""

    episode_s: float
    idle_s: float  # the maximum time since an occupant last exited


class RoutingData(NamedTuple):
    """The inputs of route choice."""

    is_optimal: bool  # whether `route_choice` is "optimal"
    avoids_visible_queues: bool  # whether it is "local"
    routes: Routes
    network: PortalNetwork
    closures: Closures
    max_distance_m: float  # the longest unimpeded distance to an open exit


class BuildingStaticData(NamedTuple):
    """All read-only inputs, as one kernel argument."""

    graph: CellGraph
    occupants: OccupantData
    routing: RoutingData
    time_limits: TimeLimits
    origin: Floats  # [2]: subtracted from the positions in rows


@jit_inline
def get_route_cost(route: Any, cost: Floats, node: int) -> Any:
    """Return the `cost` of any `node` on `route`, which is a `ROUTE_DTYPE` record."""
    if route["node_start"] <= node < route["node_stop"]:
        return cost[route["offset"] + node]
    return _TARGET_COST if route["target_start"] <= node < route["target_stop"] else UNREACHABLE
