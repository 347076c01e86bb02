"""The baseline for tabular training speed: the same algorithm as one plain Python loop.

It is optimized within that constraint, with lists, precomputed tables and local variables.
"""

import math
import random
from typing import NamedTuple

from jostle.agents.tabular.agent import INITIAL_Q_VALUE, QSettings
from jostle.agents.tabular.q_learning import PATTERN_COUNT
from jostle.worlds.grid import constants
from jostle.worlds.grid.step import PHASE_COUNT
from jostle.worlds.grid.world import TRAINING_AGENTS, TRAINING_TICKS, GridWorld
from jostle.worlds.protocol import WorldSetup

FINAL_FRACTION = 0.02  # of the run, over which the episode length is measured


class BaselineResult(NamedTuple):
    """The outcome of `train_baseline`."""

    agent_steps: int
    episode_steps: float  # mean episode length at the end of training


def train_baseline(agent_steps: int, seed: int = 0) -> BaselineResult:
    """Train Q-tables in `grid:room` for at least `agent_steps` steps, without actors or numba."""
    field = GridWorld(WorldSetup("grid:room", training=True)).field
    distance: list[int] = field.distance.tolist()
    cells = range(len(distance))
    # A blocked move leads to cell 0, which is always occupied.
    neighbours = [
        [
            0 if field.walls[cell] >> direction & 1 else cell + int(field.offset[direction])
            for direction in (
                (int(field.orientation[cell]) + side) % constants.DIRECTION_COUNT
                for side in range(constants.DIRECTION_COUNT)
            )
        ]
        for cell in cells
    ]
    phase = [cell % field.width % 3 + 3 * (cell // field.width % 3) for cell in cells]
    starts = [cell for cell in cells if distance[cell] > 0]

    settings = QSettings()
    rng = random.Random(seed)
    alpha = settings.alpha
    gamma = settings.gamma
    draw = rng.random
    seats = range(TRAINING_AGENTS)
    states = range((constants.MAX_LEARNED_DISTANCE + 1) * PATTERN_COUNT)
    q = [[[INITIAL_Q_VALUE] * constants.ACTION_COUNT for _ in states] for _ in seats]
    tries = [[[0] * constants.ACTION_COUNT for _ in states] for _ in seats]
    phase_ranks = list(range(PHASE_COUNT))
    step_count = final_steps = final_lives = 0

    while step_count < agent_steps:
        epsilon = settings.epsilon * math.exp(-settings.epsilon_decay * step_count / agent_steps)
        trial_start = step_count
        positions = rng.sample(starts, TRAINING_AGENTS)
        occupied = [1] + [0] * (len(distance) - 1)
        for cell in positions:
            occupied[cell] = 1
        pending = [(0, 0, 0.0)] * TRAINING_AGENTS  # each seat's last state, action and reward
        active_seats = list(seats)
        for tick in range(TRAINING_TICKS + 1):
            rng.shuffle(phase_ranks)
            active_seats.sort(key=lambda seat: phase_ranks[phase[positions[seat]]])
            remaining_seats = []
            used_exits = []
            for seat in active_seats:
                cell = positions[seat]
                table = q[seat]
                a, b, c, d, e, f, g, h = neighbours[cell]
                state = (
                    distance[cell] * PATTERN_COUNT + occupied[a] + 2 * occupied[b] + 4 * occupied[c]
                )
                state += 8 * occupied[d] + 16 * occupied[e] + 32 * occupied[f] + 64 * occupied[g]
                state += 128 * occupied[h]
                values = table[state]
                if tick:
                    previous_state, action, reward = pending[seat]
                    previous_values = table[previous_state]
                    previous_values[action] += alpha * (
                        reward + gamma * max(values) - previous_values[action]
                    )
                    tries[seat][previous_state][action] += 1
                    if tick == TRAINING_TICKS:
                        continue
                if not tick or draw() < epsilon:
                    action = int(draw() * constants.ACTION_COUNT)
                elif values.count(best := max(values)) == 1:
                    action = values.index(best)
                else:
                    action = rng.choice([n for n, value in enumerate(values) if value == best])
                step_count += 1
                reward = 0.0
                if action != constants.STAY:
                    target = neighbours[cell][action]
                    if occupied[target]:
                        reward = constants.CRASH_REWARD
                    else:
                        occupied[cell] = 0
                        occupied[target] = 1
                        positions[seat] = target
                        if not distance[target]:
                            values[action] += alpha * (constants.EXIT_REWARD - values[action])
                            tries[seat][state][action] += 1
                            used_exits.append(target)
                            continue
                pending[seat] = state, action, reward
                remaining_seats.append(seat)
            for cell in used_exits:
                occupied[cell] = 0
            if not (active_seats := remaining_seats):
                break
        if step_count > (1 - FINAL_FRACTION) * agent_steps:
            final_steps += step_count - trial_start
            final_lives += TRAINING_AGENTS
    return BaselineResult(step_count, final_steps / final_lives)
