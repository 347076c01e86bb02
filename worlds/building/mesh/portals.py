"""Portals: the exits and stair doors, as directed passages out of a storey or stair."""

from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Ints
from jostle.worlds.building.mesh.cells import EntrySteps
from jostle.worlds.building.mesh.graph import NONE, CellGraph
from jostle.worlds.building.mesh.stairs import DOOR_DIRECTIONS


class Portal(NamedTuple):
    """An exit, or a stair door in one direction."""

    section: int
    next_section: int  # `NONE` for an exit
    cells: Ints  # from which a step leads through it
    targets: Ints  # the nodes at which those steps end
    closable: int  # the index of the exit or stair that it enters; `NONE` if it leaves a stair
    flow_per_s: float
    is_intermediate: bool = False  # whether it leaves a stair between its two end landings


def create_entry_portal(
    graph: CellGraph, entry: EntrySteps, closable: int, flow_per_s: float
) -> Portal:
    """Return the portal from a storey into an exit or a stair, by the steps `entry`."""
    targets = np.unique(graph.neighbour[entry.cell, entry.direction])
    sections = graph.section[[entry.cell[0], targets[0]]].tolist()
    return Portal(sections[0], sections[1], np.unique(entry.cell), targets, closable, flow_per_s)


def create_landing_portal(
    graph: CellGraph, doorway: Ints, flow_per_s: float, is_intermediate: bool
) -> Portal:
    """Return the portal from the landing cells `doorway` onto their storey."""
    targets = np.unique(graph.neighbour[doorway[:, None], DOOR_DIRECTIONS])
    sections = graph.section[[doorway[0], targets[0]]].tolist()
    return Portal(sections[0], sections[1], doorway, targets, NONE, flow_per_s, is_intermediate)
