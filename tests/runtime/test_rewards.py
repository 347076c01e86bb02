import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jostle.runtime.training.batches import find_nearest_neighbours
from jostle.runtime.training.rewards import compute_neighbourhood_reward

seeded = settings(derandomize=True, database=None, deadline=None)
# Whole metres and a radius of 10.5, so that no pair lies on the boundary.
RADIUS = 10.5
positions = st.tuples(st.integers(-15, 15), st.integers(-15, 15))
agent_lists = st.lists(
    st.tuples(st.integers(-10, 10), positions, st.integers(-1, 2)), min_size=1, max_size=30
)


def to_columns(agents):
    reward, position, group = zip(*agents, strict=True)
    return np.array(reward, np.float32), np.array(position, np.float32), np.array(group)


def find_neighbours(agents, row):
    _, position, group = agents[row]
    return [
        other
        for other, (_, other_position, other_group) in enumerate(agents)
        if other != row
        and other_group == group >= 0
        and math.dist(position, other_position) < RADIUS
    ]


def compute_mean(values):
    return sum(values) / len(values) if values else 0


@seeded
@given(agent_lists)
def test_the_neighbourhood_reward_is_the_mean_over_the_others_in_reach(agents):
    expected = [
        compute_mean([agents[o][0] for o in find_neighbours(agents, row)])
        for row in range(len(agents))
    ]
    np.testing.assert_allclose(
        compute_neighbourhood_reward(*to_columns(agents), RADIUS), expected, atol=1e-5
    )


@seeded
@given(agent_lists)
def test_a_centralised_critic_sees_the_nearest_first(agents):
    _, position, group = to_columns(agents)
    for row, neighbours in enumerate(find_nearest_neighbours(position, group, 4, RADIUS)):
        distances = np.linalg.norm(position - position[row], axis=1)
        assert (
            distances[neighbours[neighbours >= 0]].tolist()
            == sorted(distances[find_neighbours(agents, row)])[:4]
        )
