import dataclasses

import numpy as np
import psutil
import pytest
import torch
from batches import SPEC, make_random_batch

from jostle.agents.neural.action_sampling import sample_categorical
from jostle.agents.neural.creation import PolicySettings, create_policy
from jostle.agents.neural.policy import Policy
from jostle.learners.ppo import PpoLearner, networks
from jostle.learners.ppo.optimizer import Optimizer, compute_lr_scale, orthogonalize_matrices
from jostle.learners.ppo.sampling import sample_rows, sample_systematic
from jostle.learners.ppo.smoothing import get_previous_actions
from jostle.learners.rollouts import Rollouts
from jostle.learners.settings import LcfSettings, PpoSettings

CPU = torch.device("cpu")


def get_policy_weights(arrays):
    return Optimizer(networks.get_network_arrays(arrays, "policy"), PpoSettings(), CPU).weights


@pytest.mark.parametrize(("activation", "choices"), [("relu", 0), ("tanh", 0), ("relu", 5)])
def test_the_numpy_and_torch_policies_give_the_same_log_probabilities(activation, choices):
    rng = np.random.default_rng(1)
    spec = dataclasses.replace(SPEC, action_size=1, action_choices=choices) if choices else SPEC
    initial = create_policy(spec, PolicySettings(activation=activation, own_weights=True), seed=0)
    perturbed = {
        name: array + rng.normal(0, 0.15, array.shape).astype(np.float32)
        for name, array in initial.arrays.items()
    }
    population = dataclasses.replace(initial, arrays=perturbed)
    inputs, noise = (
        rng.normal(size=(3, 50, size)).astype(np.float32) for size in (8, spec.action_size)
    )
    acting = Policy(population, training=True)
    sampled = [
        acting.sample_actions(inputs[n], noise[n], np.ones(50, np.int8), n) for n in range(3)
    ]
    raw_actions = torch.tensor(np.stack([result.raw_actions for result in sampled]))

    weights = get_policy_weights(perturbed)
    learning = networks.PolicyNetwork(activation, acting.heads)(weights, torch.tensor(inputs))
    expected = np.stack([result.log_prob for result in sampled])
    np.testing.assert_allclose(learning.log_prob(raw_actions).detach(), expected, atol=2e-3)


def test_the_previous_action_is_that_of_the_same_life_as_it_took_effect():
    batch = make_random_batch(20)
    batch["action"][3] = [7, -7]
    previous = get_previous_actions(Rollouts.from_batch(batch), np.array([1, 0.5], np.float32))
    assert np.isnan(previous).all(axis=1).nonzero()[0].tolist() == [0, 10]
    assert previous[4].tolist() == [1, -2]


def test_action_smoothing_moves_only_its_axis_towards_the_previous_action():
    batch = make_random_batch()
    batch["inputs"][1:, :2] = batch["action"][:-1]  # the policy observes its previous action

    def train_correlations(action_smoothing):
        settings = PpoSettings(action_smoothing=action_smoothing, epochs=4, minibatch=100)
        population = create_policy(SPEC, PolicySettings(), seed=0)
        learner = PpoLearner(population, settings, LcfSettings(learned=False), 0, "cpu")
        for _ in range(3):
            learner.learn(batch, 0.5)
        means = Policy(learner.population).forward(batch["inputs"], 0)
        return [np.corrcoef(means[:, axis], batch["inputs"][:, axis])[0, 1] for axis in range(2)]

    assert train_correlations((0, 100)) == pytest.approx([0, 1], abs=0.4)
    assert train_correlations((0,)) == pytest.approx([0, 0], abs=0.4)


def test_bfloat16_gives_nearly_the_outputs_and_gradients_of_float32():
    arrays = create_policy(SPEC, PolicySettings(initial_std=(1.0,)), seed=0).arrays
    weights = get_policy_weights(arrays)
    inputs = torch.tensor(make_random_batch()["inputs"])[None]

    def compute_gradients(precision):
        dtype = networks.select_hidden_dtype(precision, inputs.device)
        output = networks.apply_mlp(weights, inputs.to(dtype), "relu")
        return output, *torch.autograd.grad(output.square().sum(), weights)

    for approximate, exact in zip(
        compute_gradients("bfloat16"), compute_gradients("float32"), strict=True
    ):
        assert approximate.dtype == torch.float32
        assert 0 < (approximate - exact).norm() < 0.03 * exact.norm()


def test_batches_of_many_sizes_do_not_leak_memory():
    arrays = create_policy(SPEC, PolicySettings(), seed=0).arrays
    weights = get_policy_weights(arrays)
    rss_mb = []
    for rows in range(256, 0, -1):
        networks.apply_mlp(weights, torch.ones(1, rows, 8, dtype=torch.bfloat16), "relu")
        rss_mb.append(psutil.Process().memory_info().rss / 1e6)
    assert rss_mb[-1] - rss_mb[0] < 30


def test_discrete_actions_follow_the_softmax_of_their_logits():
    noise = np.random.default_rng(0).normal(size=(20_000, 1)).astype(np.float32)
    logits = np.tile(np.log(np.float32([0.2, 0.5, 0.3])), (20_000, 1))
    actions = sample_categorical(logits, np.array([3]), noise, True)[0][:, 0].astype(int)
    assert np.bincount(actions) / 20_000 == pytest.approx([0.2, 0.5, 0.3], abs=0.01)


def test_with_own_weights_one_agents_experience_changes_only_its_own_policy():
    def run_update(shift):
        population = create_policy(SPEC, PolicySettings(own_weights=True), seed=0)
        learner = PpoLearner(population, PpoSettings(gradient_clip=0.01), LcfSettings(), 0, "cpu")
        batch = make_random_batch()
        batch["log_prob"][batch["seat"] == 1] += shift
        learner.learn(batch, 0.5)
        return learner.population.arrays

    baseline = run_update(0)
    changed = run_update(0.3)
    for name in (name for name in baseline if name.startswith("policy.")):
        same = [np.array_equal(baseline[name][seat], changed[name][seat]) for seat in range(3)]
        assert same == [True, False, True]


def test_each_policy_samples_only_its_own_rows_and_importance_weights_remove_the_bias():
    rng = np.random.default_rng(0)
    rows = np.arange(900)
    probability = rng.uniform(0.2, 3, 900)
    sampled_rows, weight = sample_rows(rows, rows % 3, probability, (4, 30_000), rng)
    for policy_index in range(3):
        assert set(sampled_rows[policy_index] % 3) == {policy_index}
        assert np.mean(
            weight[policy_index] * probability[sampled_rows[policy_index]] ** 2
        ) == pytest.approx(np.mean(probability[policy_index::3] ** 2), rel=0.01)
    assert not weight[3].any()


def test_uniform_probabilities_give_whole_epochs():
    indices = sample_systematic(np.ones(70), 350, np.random.default_rng(0))
    assert np.bincount(indices).tolist() == [5] * 70


def test_the_lr_scale_decays_with_updates_and_then_linearly_to_near_zero():
    ppo = PpoSettings(lr_decay_fraction=0.2)
    scales = [compute_lr_scale(ppo, progress, 450) for progress in (0.1, 0.8, 0.9, 1)]
    assert scales == pytest.approx([0.5, 0.5, 0.25, 0.01])
    assert compute_lr_scale(PpoSettings(anneal=False), 0.9, 450) == 1


def test_adam_steps_as_torch_does():
    settings = PpoSettings(optimiser="adam", learning_rate=0.01, gradient_clip=None)
    optimizer = Optimizer({"weight": np.ones((1, 3, 4), np.float32)}, settings, CPU)
    torch_weight = torch.ones(1, 3, 4, requires_grad=True)
    reference = torch.optim.Adam([torch_weight], lr=0.01)
    gradients = torch.randn(20, 1, 3, 4, generator=torch.Generator().manual_seed(0))
    for gradient, coefficients in zip(gradients, optimizer.schedule_steps(20, 1.0), strict=True):
        optimizer.apply_gradients((optimizer.weights[0] * gradient).sum(), coefficients)
        torch_weight.grad = gradient
        reference.step()
    torch.testing.assert_close(optimizer.weights[0], torch_weight)


def test_orthogonalization_keeps_singular_vectors_and_moves_singular_values_to_one():
    matrix = torch.randn(1, 40, 12, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix[0], full_matrices=False)
    core = left.T @ orthogonalize_matrices(matrix)[0] @ right.T
    assert (core - core.diag().diag()).abs().max() < 1e-3
    assert (core.diag() - 1).abs().max() < 0.35


@pytest.mark.skipif(
    not torch.cuda.is_available(), reason="needs a CUDA GPU and a CUDA build of torch"
)
def test_updates_that_replay_cuda_graphs_match_the_cpu():
    population = create_policy(SPEC, PolicySettings(), seed=0)
    settings = PpoSettings(prioritized_fraction=0, minibatch=128, epochs=1)
    on_cpu, on_cuda = (
        PpoLearner(population, settings, LcfSettings(), 0, d) for d in ("cpu", "cuda")
    )
    for learner in (on_cpu, on_cuda):
        for progress in (0.0, 0.3, 0.6):  # a fallback's warning would fail the test
            learner.learn(make_random_batch(), progress)
    for name, array in on_cpu.population.arrays.items():
        np.testing.assert_allclose(on_cuda.population.arrays[name], array, atol=1e-3)
