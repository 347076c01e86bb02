"""Kernels for Q-learning updates and greedy action selection, over the rows of one seat.

A table is indexed by exit distance, neighbour occupancy pattern and action. An action is *trusted*
if it has been tried `trusted_tries` times and has a positive Q-value.
"""

import math
from typing import Any

import numpy as np

from jostle.agents.protocol import Percepts
from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_kernel, jit_no_refcount
from jostle.worlds.grid.constants import (
    DIRECTION_COUNT,
    DISTANCE,
    MAX_LEARNED_DISTANCE,
    NEIGHBOURS,
    ORIENTATION,
)
from jostle.worlds.protocol import Status
from jostle.worlds.streams import substream, uniform

PATTERN_COUNT = 1 << DIRECTION_COUNT
# The paper maps far distances to [MaxDist / 2, MaxDist − 1].
SUBSTITUTE_DISTANCE_RANGE = (MAX_LEARNED_DISTANCE // 2, MAX_LEARNED_DISTANCE - 1)
# Below this many visits, optimistic initial values may still favour a state's least tried actions.
# Corridor states are that rare, and a walker there would step back about as often as forward.
MIN_STATE_VISITS = 1000
STALL_TIMEOUT_TICKS = 10
NO_ACTION = -1

# The state of a seat's current life, with one record per replica. Checkpoints store these records
# as raw bytes, so the order and types of the fields must not change.
LIFE_STATE_DTYPE = np.dtype(
    [
        ("life", np.int64),  # the life's id plus one, so that 0 means no life
        ("stream", np.int64),
        ("decision_count", np.int32),
        ("random_actions", np.int32),
        ("distance_index", np.int32),  # the table entry of the last decision
        ("pattern", np.int32),
        ("action", np.int32),
        ("best_distance", np.int32),
        ("best_decision", np.int32),  # the decision at which that distance was reached
    ],
    align=True,
)
_DRAWS_PER_DECISION = 3


@jit_kernel
def update_and_select_actions(
    q: Floats,
    tries: Ints,
    memory: Array,
    seed: int,
    first_replica: int,
    alpha: float,
    gamma: float,
    epsilon: float,
    percepts: Percepts,
) -> Ints:
    """Apply a Q-learning update for each row, and select an ε-greedy action for each deciding row.

    The update is Q(s, a) ← Q(s, a) + α (r + γ max Q(s′, ·) − Q(s, a)). Rows are applied
    sequentially, so each counted try is one update. A life's first action is random.

    Args:
        q: Q-values [distances, patterns, actions], updated in place.
        tries: Update counts of the same shape, updated in place.
        memory: One `LIFE_STATE_DTYPE` record per replica, updated in place.
        seed: The run's seed.
        first_replica: The id of the replica at `memory[0]`.
        alpha: Learning rate.
        gamma: Discount factor.
        epsilon: Probability of a random action.
        percepts: This seat's rows.
    """
    actions = np.empty(len(percepts.life), np.int64)
    action_count = 0
    for row in range(len(percepts.life)):
        life_state = memory[percepts.replica[row] - first_replica]
        _reset_if_new_life(life_state, seed, percepts.replica[row], percepts.life[row])
        distance_index = min(int(percepts.observation[row, DISTANCE]), len(q)) - 1
        pattern = _encode_pattern(percepts.observation, row, q.shape[1])
        if life_state["decision_count"]:
            target = percepts.reward[row]
            if percepts.status[row] != Status.ENDED.value:
                target += gamma * q[distance_index, pattern].max()
            entry = life_state["distance_index"], life_state["pattern"], life_state["action"]
            q[entry] += alpha * (target - q[entry])
            tries[entry] += 1
        if percepts.status[row] > Status.ACTING.value:
            continue
        if percepts.status[row] == Status.NEW.value or _sample_uniform(life_state, 0) < epsilon:
            action = int(_sample_uniform(life_state, 1) * q.shape[2])
        else:
            action = _select_best_action(
                q[distance_index, pattern],
                tries[distance_index, pattern],
                0,
                _sample_uniform(life_state, 1),
            )
        life_state["distance_index"] = distance_index
        life_state["pattern"] = pattern
        life_state["action"] = action
        life_state["decision_count"] += 1
        actions[action_count] = action
        action_count += 1
    return actions[:action_count]


@jit_no_refcount
def select_greedy_actions(
    q: Floats,
    tries: Ints,
    memory: Array,
    seed: int,
    first_replica: int,
    table_index: int,
    trusted_tries: int,
    replica: Ints,
    life: Ints,
    status: Ints,
    observation: Array,
    actions: Ints,
) -> int:
    """Select each deciding row's best trusted action, or a random action if there is none.

    The columns of `Percepts` are separate arguments, because most calls have a single row, and
    unboxing the tuple would be a third of their cost.

    Args:
        q: Q-values [tables, distances, patterns, actions].
        tries: Update counts of the same shape.
        memory: One `LIFE_STATE_DTYPE` record per replica, updated in place.
        seed: The evaluation's seed.
        first_replica: The id of the replica at `memory[0]`.
        table_index: This seat's table. A stalled life uses a random table instead.
        trusted_tries: Minimum tries of a trusted action. With 0, this is the paper's plain argmax,
            with no fallback to other tables or to the most tried action.
        replica: Each row's replica id.
        life: Each row's life id.
        status: Each row's `Status`.
        observation: Each row's observation.
        actions: Output buffer, with at least one entry per deciding row.

    Returns:
        The number of actions written.
    """
    action_count = 0
    for row in range(len(life)):
        if status[row] > Status.ACTING.value:
            continue
        life_state = memory[replica[row] - first_replica]
        _reset_if_new_life(life_state, seed, replica[row], life[row])
        distance = int(observation[row, DISTANCE])
        if not life_state["decision_count"] or distance < life_state["best_distance"]:
            life_state["best_decision"] = life_state["decision_count"]
            life_state["best_distance"] = distance
        table = table_index
        if (
            trusted_tries
            and life_state["decision_count"] - life_state["best_decision"] >= STALL_TIMEOUT_TICKS
        ):
            table = int(_sample_uniform(life_state, 0) * len(q))
        if q.shape[1] == 1:
            distance = 1
        elif distance >= MAX_LEARNED_DISTANCE:
            nearest, farthest = SUBSTITUTE_DISTANCE_RANGE
            distance = nearest + int(_sample_uniform(life_state, 1) * (farthest - nearest + 1))
        pattern = _encode_pattern(observation, row, q.shape[2])
        uniform_sample = _sample_uniform(life_state, 2)
        action = _select_trusted_action(
            q[table], tries[table], distance - 1, pattern, trusted_tries, uniform_sample
        )
        if action == NO_ACTION:
            action = int(uniform_sample * q.shape[3])
            life_state["random_actions"] += 1
        life_state["decision_count"] += 1
        actions[action_count] = action
        action_count += 1
    return action_count


@jit_inline
def _select_trusted_action(
    q: Floats,
    tries: Ints,
    distance_index: int,
    pattern: int,
    trusted_tries: int,
    uniform_sample: float,
) -> int:
    """Return the best trusted action of a state with enough visits, or `NO_ACTION` if there is
    none.

    For any other state, return the trusted action that was tried most often for `pattern`, summed
    over all distances.
    """
    visits = tries[distance_index, pattern].sum()
    action = _select_best_action(
        q[distance_index, pattern], tries[distance_index, pattern], trusted_tries, uniform_sample
    )
    if not trusted_tries:
        return action if visits else NO_ACTION
    if visits >= MIN_STATE_VISITS and action != NO_ACTION:
        return action
    fallback_action = NO_ACTION
    max_tries = 0
    for action in range(q.shape[2]):
        total_tries = 0
        for other_distance in range(len(q)):
            entry = other_distance, pattern, action
            if _is_trusted(q[entry], tries[entry], trusted_tries):
                total_tries += tries[entry]
        if total_tries > max_tries:
            fallback_action = action
            max_tries = total_tries
    return fallback_action


@jit_inline
def _select_best_action(
    values: Floats, tries: Ints, trusted_tries: int, uniform_sample: float
) -> int:
    """Return the action of highest value, breaking ties with `uniform_sample`.

    If `trusted_tries` is positive, only trusted actions count, and the result may be `NO_ACTION`.
    """
    max_value = -math.inf
    tied_actions = 0
    tie_count = 0
    for action in range(len(values)):
        if trusted_tries and not _is_trusted(values[action], tries[action], trusted_tries):
            continue
        if values[action] > max_value:
            max_value = values[action]
            tied_actions = 0
            tie_count = 0
        if values[action] == max_value:
            # a list of action indices, packed in four bits each
            tied_actions |= action << (4 * tie_count)
            tie_count += 1
    tie_index = int(uniform_sample * tie_count)
    return (tied_actions >> (4 * tie_index)) & 0b1111 if tie_count else NO_ACTION


@jit_inline
def _is_trusted(value: float, tries: int, trusted_tries: int) -> bool:
    return tries >= trusted_tries and value > 0


@jit_inline
def _encode_pattern(observation: Array, row: int, pattern_count: int) -> int:
    """Encode neighbour occupancy as bits, with the orientation above them if the table has it."""
    bits = (
        int(observation[row, ORIENTATION]) * PATTERN_COUNT if pattern_count > PATTERN_COUNT else 0
    )
    for side in range(min(observation.shape[1] - NEIGHBOURS, DIRECTION_COUNT)):
        bits |= int(observation[row, NEIGHBOURS + side]) << side
    return bits


@jit_inline
def _reset_if_new_life(life_state: Any, seed: int, replica: int, life: int) -> None:
    if life_state["life"] != life + 1:
        life_state["life"] = life + 1
        life_state["stream"] = substream(substream(seed, replica), life)
        life_state["decision_count"] = life_state["random_actions"] = 0


@jit_inline
def _sample_uniform(life_state: Any, draw_index: int) -> float:
    """Return random number `draw_index` of the life's current decision, in [0, 1)."""
    return uniform(
        life_state["stream"], life_state["decision_count"] * _DRAWS_PER_DECISION + draw_index
    )
