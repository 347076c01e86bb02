"""The observation layout, actions and rewards of the grid, after Martinez-Gil et al.

Neighbouring cells and moves are numbered clockwise from the walker's orientation, which points
towards the nearest exit.
"""

import numpy as np

DIRECTION_COUNT = 8
# (column, row) offsets, clockwise from east in an image whose rows run downwards.
DIRECTION_VECTORS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])

STAY = DIRECTION_COUNT
ACTION_COUNT = DIRECTION_COUNT + 1
ACTION_NAMES = (
    *("ahead", "half right", "right", "back right", "back", "back left", "left", "half left"),
    "stay",
)

# Indices into an observation.
DISTANCE = 0  # minimum number of moves to an exit
NEIGHBOURS = 1  # eight values: 1 where a move would crash
ORIENTATION = NEIGHBOURS + DIRECTION_COUNT  # an index into DIRECTION_VECTORS
OBSERVATION_SIZE = ORIENTATION + 1

EXIT_REWARD = 1.0
CRASH_REWARD = -2.0

MAX_LEARNED_DISTANCE = 7  # the greatest distance in the training room
