"""Runs the learner on the fake device, unmodified and with planted faults. Prints JSON."""

import ast
import json
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from batches import SPEC, make_random_batch
from fake_device import DEVICE, OPERATION_COUNTS

from jostle.agents.neural.creation import PolicySettings, create_policy
from jostle.learners import mappo
from jostle.learners.ppo import critics, optimizer
from jostle.learners.ppo import learner as ppo
from jostle.learners.settings import LcfSettings, PpoSettings

BATCH = make_random_batch(120) | {"neighbours": np.arange(120)[:, None] % 7 - 1 + np.arange(4)}


def run_two_updates(first, second, critic_input="mean-field"):
    """Update on device `first`, resume on `second`, update again, and return all weights."""
    shape = PolicySettings(hidden=(8,))
    learner, critic_input = (
        (mappo.MappoLearner, "own") if critic_input == "replica" else (ppo.PpoLearner, critic_input)
    )
    settings = PpoSettings(critic_input=critic_input, critic_hidden=(8,)), LcfSettings(samples=32)
    before = learner(create_policy(SPEC, shape, seed=0), *settings, 0, first)
    before.learn(BATCH, 0.1)
    after = learner(before.population, *settings, 0, second)
    after.restore(before.state())
    after.learn(BATCH, 0.2)
    return np.concatenate([array.ravel() for array in after.population.arrays.values()])


def run_graphed_updates(device, learner_class=ppo.PpoLearner):
    """Take three updates of four minibatches, and return the weights and the warnings."""
    settings = PpoSettings(critic_hidden=(8,), minibatch=27, epochs=1, kl_penalty=0.2, imitation=1)
    population = create_policy(SPEC, PolicySettings(hidden=(8,)), seed=0)
    learner = learner_class(population, settings, LcfSettings(samples=32), 0, device)
    learner.teacher = lambda observations: 0.1 * observations[:, :2]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for update in range(3):
            OPERATION_COUNTS.clear()
            learner.learn(BATCH | {"inputs": np.roll(BATCH["inputs"], update, 0)}, update / 3)
    weights = np.concatenate([array.ravel() for array in learner.population.arrays.values()])
    return weights, [str(warning.message) for warning in caught]


class ReadingLearner(ppo.PpoLearner):
    def _step_policy(self, coefficients, *columns):
        coefficients.sum().item()
        return super()._step_policy(coefficients, *columns)


class CountingLearner(ppo.PpoLearner):
    """Its step depends on a Python number that changes with each call."""

    call_count = 0

    def _compute_lcf_gradient(self, *sample_fields):
        self.call_count += 1
        return super()._compute_lcf_gradient(*sample_fields) * self.call_count


class ScheduledLearner(ppo.PpoLearner):
    """Its hook depends on a Python number that changes only between updates."""

    def learn(self, batch, progress):
        self.progress = progress
        return super().learn(batch, progress)

    def objective(self, samples, log_ratio, entropy):
        return super().objective(samples, log_ratio, entropy) + 100 * self.progress * entropy


def iter_mutations(module):
    """Yield a name and the module's code for each removal of one `device=` or `force=` argument."""
    tree = ast.parse(Path(module.__file__).read_text())
    for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
        keywords = call.keywords
        for dropped in (keyword for keyword in keywords if keyword.arg in ("device", "force")):
            name = f"{module.__name__}:{call.lineno} {ast.unparse(dropped)}"
            call.keywords = [keyword for keyword in keywords if keyword is not dropped]
            yield name, compile(tree, module.__file__, "exec")
            call.keywords = keywords


def iter_functions(namespace, module):
    """Yield a key and the function for each function and method that `module` defines."""
    for name, value in namespace.items():
        if getattr(value, "__module__", None) == module.__name__:
            members = vars(value).items() if isinstance(value, type) else [("", value)]
            for member, function in members:
                if hasattr(function := getattr(function, "__wrapped__", function), "__code__"):
                    yield (name, member), function


@contextmanager
def apply_mutation(module, code):
    """Replace the code of the module's functions with that in `code`, within the context."""
    exec(code, altered := {"__name__": module.__name__})
    originals = dict(iter_functions(vars(module), module))
    original_code = {key: function.__code__ for key, function in originals.items()}
    for key, function in iter_functions(altered, module):
        if function.__code__.co_filename == module.__file__:
            originals[key].__code__ = function.__code__
    yield
    for key, function in originals.items():
        function.__code__ = original_code[key]


def is_failing(device):
    try:
        run_two_updates(device, device)
    except RuntimeError, TypeError:
        return True
    return False


torch.set_num_threads(1)
results = {"errors": {}, "detected": {}}
for critic_input in ("concat", "mean-field", "replica", "own"):
    expected = run_two_updates("cpu", "cpu", critic_input)
    for route in [(DEVICE, "cpu"), ("cpu", DEVICE), (DEVICE, DEVICE)]:
        error = np.abs(run_two_updates(*route, critic_input) - expected).max()
        results["errors"][f"{critic_input} {route}"] = float(error)
for learner_class in (ppo.PpoLearner, ReadingLearner, CountingLearner, ScheduledLearner):
    expected, _ = run_graphed_updates("cpu", learner_class)
    weights, messages = run_graphed_updates(DEVICE, learner_class)
    error = float(np.abs(weights - expected).max())
    results[learner_class.__name__] = {"error": error, "warnings": messages, **OPERATION_COUNTS}
for module in (critics, optimizer, ppo):
    for name, code in iter_mutations(module):
        with apply_mutation(module, code):
            results["detected"][name] = {"device": is_failing(DEVICE), "cpu": is_failing("cpu")}
json.dump(results, sys.stdout)
