import numpy as np

from jostle.agents import Percepts, Seat
from jostle.agents.neural.agent import PolicyAgent
from jostle.agents.population import Population, read_population


class UnfusedAgent(PolicyAgent):
    def encode(self, seen, slot):
        return seen.inputs


def test_fused_inference_gives_the_actions_and_state_of_the_unfused_path():
    city = read_population("city")
    rng = np.random.default_rng(0)
    sampling = Population(city.kind, city.arrays, city.traits | {"eval_action": "sampling"})
    seat = Seat(3, range(4, 6), 7, False)
    fused = PolicyAgent(sampling, seat)
    unfused = UnfusedAgent(sampling, seat)
    assert fused._fused_policy is not None
    assert unfused._fused_policy is None
    for step, row_count in enumerate([2, 1, 2, 1]):
        observation = rng.normal(size=(row_count, len(city.arrays["observation_centre"]))).astype(
            "f4"
        )
        identity = (
            np.int32([4, 5])[:row_count],
            np.int64([8, 9])[:row_count],
            np.full(row_count, step > 0, "i1"),
        )
        percepts = Percepts(*identity, np.zeros(row_count, "f4"), observation)
        assert np.array_equal(fused.act(percepts), unfused.act(percepts))
    np.testing.assert_equal(fused.state(), unfused.state())
