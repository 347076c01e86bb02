"""A random batch for testing the learner."""

import numpy as np

from jostle.worlds.protocol import WorldSpec

SPEC = WorldSpec(3, np.zeros(6, np.float32), np.ones(6, np.float32), action_size=2)


def make_random_batch(row_count=600):
    rng = np.random.default_rng(0)

    def sample_normal(*shape):
        return rng.normal(size=(row_count, *shape)).astype(np.float32)

    index = np.arange(row_count)
    return {
        "replica": index // 100,
        "seat": index // 10 % 3,
        "timestep_group": index // 100 * 10 + index % 10,
        "position": np.zeros((row_count, 2), np.float32),
        "successor": np.where(index % 10 == 9, -1, index + 1),
        "ended": index % 20 == 9,
        "reward": sample_normal(3),
        "neighbours": np.empty((row_count, 0), np.int64),
        "inputs": sample_normal(8),
        "lcf": 0.3 * sample_normal(),
        "action": 0.5 * sample_normal(2),
        "log_prob": 0.4 + 0.1 * sample_normal(),
    }
