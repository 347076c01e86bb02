"""Fine-tuning changes the policy, and records the settings that it inherited."""

import numpy as np
import pytest

from jostle.agents.population import read_population
from jostle.tools import train
from jostle.tools.config.defaults import resolve_settings
from jostle.tools.config.fine_tuning import FINE_TUNING_DEFAULTS


@pytest.mark.slow
def test_a_short_run_changes_the_policy(tmp_path):
    train(
        "traffic:roundabout", tmp_path, init_from="intersection", steps=3000, config={"replicas": 2}
    )
    before, after = (read_population(source).arrays for source in ("intersection", tmp_path))
    assert not np.array_equal(before["policy.0.weight"], after["policy.0.weight"])


@pytest.mark.parametrize(
    ("policy_overrides", "scale"), [({}, [1, 0.4]), ({"negative_scale": [0.5]}, [0.5] * 2)]
)
def test_recorded_settings_match_the_population(policy_overrides, scale):
    method, world = resolve_settings(
        "traffic:parking", {"init_from": "intersection", "policy": policy_overrides}
    )
    recorded = method.settings.policy
    used = method.create_initial_population(world.spec).arrays
    assert used["negative_scale"] == pytest.approx(scale)
    assert np.resize(recorded.negative_scale, 2) == pytest.approx(scale)
    assert (recorded.initial_std, recorded.initial_mean) == (None, None)


def test_network_architecture_is_inherited(tmp_path):
    overrides = {
        "policy": {"features": "raw", "hidden": [8]},
        "ppo": {"critic_hidden": [4], "shared_trunk": False},
    }
    method, world = resolve_settings("traffic:intersection", overrides)
    learner = method.learner(method.create_initial_population(world.spec))
    learner._publish_population()  # adds the critics
    learner.population.save(file := tmp_path / "start.safetensors")
    settings = resolve_settings("traffic:intersection", {"init_from": str(file)})[0].settings
    assert (settings.policy.features, settings.policy.hidden) == ("raw", (8,))
    assert (settings.ppo.critic_hidden, settings.ppo.shared_trunk) == ((4,), False)


def test_a_world_has_its_own_fine_tuning_defaults():
    world = {"world": {"towns": 1}}
    tuned = resolve_settings("roads:town", world | {"init_from": "city"})[0].settings
    assert tuned.ppo.muon_rate > FINE_TUNING_DEFAULTS["ppo"]["muon_rate"]
    assert (tuned.ppo.critic_warm_up, tuned.penalties.crashed) == (10, 1500)
    assert resolve_settings("roads:town", world)[0].settings.penalties.crashed == 100
