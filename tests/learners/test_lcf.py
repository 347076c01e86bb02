"""Compares the LCF estimator with actual policy updates at every angle."""

import numpy as np
import pytest
import torch

from jostle.agents.neural.action_sampling import ActionHeads
from jostle.learners.ppo import lcf
from jostle.learners.ppo.networks import PolicyNetwork

NETWORK = PolicyNetwork("tanh", ActionHeads(axes=2))
RATE = 1e-6


class SampleSet:
    """Samples where action axis 0 moves reward to the neighbours, and axis 1 rewards the agent."""

    def __init__(self, weights, neighbour_weight, generator):
        def sample_normal(*shape):
            return torch.randn(1, 10_000, *shape, generator=generator, dtype=torch.float64)

        self.inputs = sample_normal(5)
        noise = sample_normal(2)
        policy = NETWORK(weights, self.inputs)
        self.action = (policy.axes.mean + policy.axes.log_std.exp() * noise).detach()
        self.log_prob = policy.log_prob(self.action).detach()
        individual = noise[..., 1] - noise[..., 0] + sample_normal()
        neighbourhood = noise[..., 0] + sample_normal()
        self.advantages = torch.stack(
            [
                individual,
                neighbourhood,
                individual + neighbour_weight * neighbourhood + sample_normal(),
            ],
            -1,
        )

    def compute_log_ratio(self, weights):
        return NETWORK(weights, self.inputs).log_prob(self.action) - self.log_prob

    def compute_objective(self, weights, mix):
        return (self.compute_log_ratio(weights).exp() * (self.advantages @ mix)).mean()


def compute_step_gain(weights, samples, degrees):
    """Return the change in the global objective after a small update with an LCF of `degrees`."""
    radians = np.radians(degrees)
    mix = torch.tensor([np.cos(radians), np.sin(radians), 0])
    gradient = torch.autograd.grad(samples.compute_objective(weights, mix), weights)
    after = [w + RATE * part for w, part in zip(weights, gradient, strict=True)]
    global_mix = torch.tensor([0, 0, 1.0], dtype=torch.float64)
    return (
        samples.compute_objective(after, global_mix)
        - samples.compute_objective(weights, global_mix)
    ).item()


@pytest.mark.parametrize("neighbour_weight", [-1, 0, 0.5, 1.5])
def test_it_finds_the_lcf_whose_step_raises_the_global_objective_most(neighbour_weight):
    generator = torch.Generator().manual_seed(3)
    weights = [
        (0.2 * torch.randn(shape, generator=generator, dtype=torch.float64)).requires_grad_()
        for shape in [(1, 5, 16), (1, 1, 16), (1, 16, 4), (1, 1, 4)]
    ]
    sample_sets = [SampleSet(weights, neighbour_weight, generator) for _ in range(2)]
    first, second = (
        lcf.compute_gradients(s.compute_log_ratio(weights), s.advantages, weights)
        for s in sample_sets
    )

    best_by_search = max(
        range(-90, 91, 2), key=lambda degrees: compute_step_gain(weights, sample_sets[0], degrees)
    )
    assert lcf.compute_optimal_lcf_deg(
        lcf.compute_gradient_alignment(np.stack([first, first]))[0]
    ) == pytest.approx(best_by_search, abs=1.5)
    across = lcf.compute_optimal_lcf_deg(
        lcf.compute_gradient_alignment(np.stack([first, second]))[0]
    )
    assert across == pytest.approx(best_by_search, abs=6)


def estimate_lcf(start_deg, signal_updates):
    """Return the estimate after gradients whose optimum is 34°, then 3,000 updates of pure noise.

    The signal is a third as large as the noise.
    """
    estimator = lcf.LcfEstimator(start_deg)
    rng = np.random.default_rng(0)
    individual, neighbourhood = np.linalg.qr(rng.normal(size=(400, 2)))[0].T * 20 / 3
    truth = np.stack(
        [individual, neighbourhood, individual + np.tan(np.radians(34)) * neighbourhood]
    )
    for update in range(signal_updates + 3000):
        estimator.update_mean(truth * (update < signal_updates) + rng.normal(size=(2, 3, 400)), 1.0)
    return estimator.mean_deg


@pytest.mark.parametrize("start_deg", [-40, 0, 80])
def test_the_estimator_converges_from_any_start_and_stays_put_under_pure_noise(start_deg):
    assert estimate_lcf(start_deg, 200) == pytest.approx(34, abs=3)
