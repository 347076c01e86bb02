"""Constants of the movement model, and the layout of observations and actions.

An occupant faces along its floor field. It observes five neighbouring cells, and may step to any
of them: the one ahead, then those at 45° and at 90°. In each pair, the "near" cell is on the side
towards which the floor field's exact direction deviates from the occupant's facing.
"""

import numpy as np

from jostle.worlds.grid.constants import NEIGHBOURS

CELL_M = 0.4
MIN_PASSAGE_WIDTH_M = 0.35  # narrower passages are impassable
TICK_S = 0.2
MAX_SPEED = CELL_M / TICK_S  # m/s, since an occupant takes at most one step per tick
DEFAULT_SPEED = 1.34  # m/s; this mean and its standard deviation are Weidmann's
DEFAULT_SPEED_SD = 0.26

# A vacated cell stays blocked for a time gap, which is longer if the occupant had been standing.
# This alone makes speed fall with density. The values are fitted to the Jülich corridor data.
TIME_GAP_S = 0.7
SLOW_START_S = 0.8  # the maximum addition to the time gap
SLOW_START_AFTER_S = 1.0  # the standing time at which that maximum is reached
SWAP_AFTER_S = 1.0  # opposed occupants may swap cells once both have waited this long
FORCED_SWAP_AFTER_S = 8.0  # the same for any two on different routes, to break cyclic deadlocks
# A swap is slower than following, in open floor and at a gate, so counterflow lowers the flow.
SWAP_DELAY_S = 1.0  # added to the duration of the two steps
SWAP_HEADWAY_COUNT = 2.4  # the headways of a gate that the two passages take together
MAX_STAIR_PER_M2 = 3.76  # on a flight; 1 / 0.266, where the SFPE method's speed reaches zero
CONGESTED_PER_M2 = 4.0

MOVE_TURNS = np.array([0, 1, -1, 2, -2])  # each move's turn, in units of 45°
MOVE_COUNT = len(MOVE_TURNS)
WAIT_ACTION = MOVE_COUNT
ACTION_COUNT = MOVE_COUNT + 1
ACTION_NAMES = ("ahead", "45° near", "45° far", "90° near", "90° far", "wait")
# As in the grid world, an observation starts with the distance to the exit in cells. Then each move
# has a 0 if its cell is free and nearer the exit, and otherwise a 1.
OBSERVATION_SIZE = NEIGHBOURS + MOVE_COUNT

# A step's reward is its forward progress in metres, minus this fraction of its length.
STEP_COST_FRACTION = 0.5
