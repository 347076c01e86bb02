"""Shortest ways out of the building, over the network of exits and stair doors."""

import math
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Bools, Floats, Ints
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.building.simulation.static_data import PortalNetwork
from jostle.worlds.common.jit import jit_inline, jit_kernel, jit_no_refcount


class EscapePlan(NamedTuple):
    """The shortest way on from each portal, for one exit set and one set of closures."""

    key: Ints  # [2]: the exit set and the closure mask for which the rest was computed
    remaining_m: Floats  # [portals]: the distance to an exit once through it, or infinity
    next_portal: Ints  # [portals], or `NONE`
    leads_to_exit: Bools  # [portals]: whether it leaves a stair for floor that has an exit
    stair_has_exit: Bools  # [sections]: whether any portal of the stair does


@jit_kernel
def create_escape_plan(network: PortalNetwork) -> EscapePlan:
    """Allocate a plan, which is undefined until `update_escape_plan` is called."""
    portal_count = len(network.portals)
    return EscapePlan(
        np.full(2, NONE),
        np.empty(portal_count),
        np.empty(portal_count, np.int64),
        np.empty(portal_count, np.bool_),
        np.empty(len(network.section_offsets), np.bool_),
    )


@jit_no_refcount
def update_escape_plan(
    plan: EscapePlan, network: PortalNetwork, exit_set: int, closed: int
) -> None:
    """Compute `plan` in place by the Bellman-Ford algorithm, unless it has this key already.

    If a stair leads to an exit, the plan leaves it at an intermediate landing only for an exit,
    and never to change to another stair.

    Args:
        plan: The plan to update.
        network: The portals.
        exit_set: The index of the exits that may be used.
        closed: The closed exits and stairs, as in `Closures.masks`.
    """
    if plan.key[0] == exit_set and plan.key[1] == closed:
        return
    plan.key[0] = exit_set
    plan.key[1] = closed
    portals = network.portals
    for section in range(len(plan.stair_has_exit)):
        plan.stair_has_exit[section] = False
    for index in range(len(portals)):
        exit_ = portals[index]["exit_index"]
        is_open = not portals[index]["closure_bit"] & closed
        is_goal = exit_ != NONE and is_open and network.exit_sets[exit_set, exit_]
        plan.remaining_m[index] = 0.0 if is_goal else math.inf
        plan.next_portal[index] = NONE
    # The stairs' portals come last, and lead only to the storeys', of which only exits are set.
    for index in range(len(portals)):
        plan.leads_to_exit[index] = _relax_portal(plan, network, index)
        plan.stair_has_exit[portals[index]["section"]] |= plan.leads_to_exit[index]
    has_changed = True
    while has_changed:
        has_changed = False
        for index in range(len(portals)):
            portal = portals[index]
            is_fixed = portal["is_intermediate"] and plan.stair_has_exit[portal["section"]]
            if not (is_fixed or portal["closure_bit"] & closed):
                has_changed |= _relax_portal(plan, network, index)


@jit_inline
def _relax_portal(plan: EscapePlan, network: PortalNetwork, index: int) -> bool:
    """Shorten the way on from portal `index` if possible, and return whether it changed."""
    section = network.portals[index]["next_section"]
    if section == NONE:
        return False
    first = network.section_offsets[section]
    has_changed = False
    for portal in range(first, network.section_offsets[section + 1]):
        distance_m = network.leg_m[index, portal - first] + plan.remaining_m[portal]
        if distance_m < plan.remaining_m[index] - 1e-6:
            plan.remaining_m[index] = distance_m
            plan.next_portal[index] = portal
            has_changed = True
    return has_changed
