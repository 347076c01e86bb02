"""Default and inherited settings for a run that starts from a population (`--init-from`)."""

from jostle.agents.neural import policy, teams, validation
from jostle.agents.population import Population
from jostle.worlds.common.validation import SettingsLayer
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSpec

# Small steps and a critic warm-up, so that early updates do not destroy the trained policy.
FINE_TUNING_DEFAULTS: SettingsLayer = {
    "ppo": {
        "learning_rate": 5e-5,
        "muon_rate": 2e-4,
        "entropy_bonus": 0,
        "critic_warm_up": 10,
        "lr_decay_fraction": 1,
    },
    "lcf": {"learning_rate": 1e-4},
    "penalties": {"ramp": 0},
}


def get_inherited_settings(
    population: Population, spec: WorldSpec, overrides: SettingsLayer
) -> SettingsLayer:
    """Return the settings that a run inherits from its initial population.

    Args:
        population: The initial population. Only a neural policy has settings to inherit.
        spec: The spec of the world to train in.
        overrides: The user's settings, which must not change the policy's architecture.

    Raises:
        InputError: If the population does not fit `spec`, or `overrides` conflicts with it.
    """
    if population.kind != "policy":
        return {}
    validation.check_policy_fits(population, spec)
    inferred = infer_settings(population)
    policy_overrides = overrides.get("policy", {})
    fixed_keys = ["hidden", "activation", "features"]
    if inferred["policy"]["own_weights"]:  # shared weights can be copied per seat, but not merged
        fixed_keys.append("own_weights")
    for name in fixed_keys:
        expected = inferred["policy"][name]
        actual = policy_overrides.get(name, expected)
        if (list(actual) if name == "hidden" else actual) != expected:
            raise InputError(
                f"policy.{name} is {expected} in {overrides['init_from']}, and must stay so; "
                f"got {actual}"
            )
    for name in policy_overrides.keys() & {"initial_mean", "initial_std"}:
        if policy_overrides[name] is not None:
            raise InputError(f"policy.{name} shapes a new policy, so --init-from has no use for it")
    return inferred


def infer_settings(population: Population) -> SettingsLayer:
    """Derive the `[policy]`, `[lcf]` and critic settings from a neural population."""
    arrays = teams.split_members(population)[0].arrays
    traits = population.traits
    *hidden, output_layer = policy.layers(arrays, "policy")
    is_normalized = arrays["observation_centre"].any() or (arrays["observation_gain"] != 1).any()
    policy_settings = {
        "activation": traits["activation"],
        "eval_action": traits["eval_action"],
        "action_repeat": traits["action_repeat"],
        "hidden": [layer.bias.shape[-1] for layer in hidden],
        "features": "shaped" if is_normalized or traits.get("lidar_rays") else "raw",
        "own_weights": len(output_layer.weight) > 1,
        "negative_scale": [float(str(scale)) for scale in arrays["negative_scale"]],
        "initial_mean": None,
        "initial_std": None,
    }
    mean_deg, std_deg = arrays["lcf_deg"].tolist()
    inferred: SettingsLayer = {
        "policy": policy_settings,
        "lcf": {"mean_deg": mean_deg, "std_deg": std_deg},
    }
    if critic := policy.layers(arrays, "critic"):
        widths = [layer.bias.shape[-1] for layer in critic[:-1]]
        inferred["ppo"] = {"critic_hidden": widths, "shared_trunk": len(critic[0].weight) == 1}
    return inferred
