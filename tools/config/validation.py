"""Reject settings that would have no effect, or that would not fit in memory."""

import json
from itertools import pairwise, starmap
from operator import mul

from jostle.agents.population import FORMAT
from jostle.tools.config.hardware import SHARD_BYTES, check_memory
from jostle.tools.config.methods import METHODS, Copo, Method, QLearning
from jostle.tools.config.settings import RunSettings
from jostle.worlds.common.validation import SettingsLayer
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import World, WorldSpec

MAX_BATCH_VALUES = 1 << 28
BYTES_PER_VALUE = 40  # per observation value in a batch, over all of its copies
MAX_WEIGHT_COUNT = 1 << 27
BYTES_PER_WEIGHT = 24  # including its gradient, optimiser state and copies
BYTES_PER_ACTIVATION = 8
BYTES_PER_STORED_WEIGHT = 4
MAX_POPULATION_BYTES = FORMAT.max_bytes * 7 // 8  # leaves a margin for estimates and metadata

# Each setting is ignored while the given key of the same table has the given value.
IGNORED_WHEN = {
    "ppo.muon_rate": ("optimiser", "adam"),
    "ppo.lr_decay_fraction": ("anneal", False),
    "ppo.kl_target": ("kl_penalty", 0),
    "ppo.critic_radius_m": ("critic_input", "own"),
    "lcf.learning_rate": ("learned", False),
    "lcf.samples": ("learned", False),
    "q.radius": ("lcf_deg", None),
}


def check_settings_used(requested: RunSettings, method: type[Method], algo: str) -> None:
    """Raise `InputError` if `requested` changes a setting that only other methods use."""
    unmodified = RunSettings(algo=algo, replicas=1, shards=1, threads=1, fragment_steps=1)
    for name in sorted({*Copo.setting_names, *QLearning.setting_names} - {*method.setting_names}):
        if getattr(requested, name) != getattr(unmodified, name):
            raise InputError(f"--algo {algo} has no use for the setting {name}")


def check_overrides_effective(
    settings: RunSettings, defaults: SettingsLayer, overrides: SettingsLayer
) -> None:
    """Raise `InputError` if `overrides` changes a setting that `IGNORED_WHEN` says is unused.

    Args:
        settings: The complete settings.
        defaults: The defaults that were applied. An override that equals its default is accepted.
        overrides: The user's settings.
    """
    for setting, (switch_key, disabling_value) in IGNORED_WHEN.items():
        name, key = setting.split(".")
        table = getattr(settings, name)
        default = defaults.get(name, {}).get(key, type(table).model_fields[key].default)
        if (
            overrides.get(name, {}).get(key, default) != default
            and getattr(table, switch_key) == disabling_value
        ):
            value_text = "not set" if disabling_value is None else json.dumps(disabling_value)
            condition = f"{name}.{switch_key} is {value_text}"
            raise InputError(f"{setting} has no effect while {condition}")
    lcf = settings.lcf
    is_selfish = not (lcf.learned or lcf.mean_deg or lcf.std_deg)
    # A custom method may use the neighbourhood reward in its own way.
    if is_selfish and settings.algo in METHODS and "radius_m" in overrides.get("lcf", {}):
        raise InputError("lcf.radius_m has no effect while the LCF is fixed at 0")


def check_run_size(settings: RunSettings, world: World) -> None:
    """Raise `InputError` if the shards, a batch or an update exceed a limit or the memory."""
    _check_shards(settings, world)
    row_count = settings.replicas * world.spec.seats * settings.fragment_steps
    _check_batch_size(row_count * world.spec.observation_size)
    _check_update_size(settings, world.spec, row_count)


def check_population_size(byte_count: int, remedy: str) -> None:
    """Raise `InputError` if a population of `byte_count` bytes could be saved but not read."""
    if byte_count > MAX_POPULATION_BYTES:
        raise InputError(
            f"the population would take {byte_count >> 20:,} MiB, and the limit is "
            f"{MAX_POPULATION_BYTES >> 20:,} MiB; {remedy}"
        )


def _check_shards(settings: RunSettings, world: World) -> None:
    shards = settings.shards
    replicas = settings.replicas
    if shards > replicas:
        raise InputError(f"there are {replicas} replicas, which is too few for {shards} shards")
    if not world.batched and replicas > shards:
        name = world.setup.name
        raise InputError(f"{name} holds one replica in each shard: raise shards, not replicas")
    local_shards = 0 if settings.cluster else shards
    check_memory(local_shards * SHARD_BYTES, f"{shards} shards", "lower shards")


def _check_batch_size(value_count: int) -> None:
    if value_count > MAX_BATCH_VALUES:
        raise InputError(
            f"a batch would hold {value_count:,} observation values, and the limit is "
            f"{MAX_BATCH_VALUES:,}; lower replicas or fragment_steps"
        )
    check_memory(value_count * BYTES_PER_VALUE, "a batch", "lower replicas or fragment_steps")


def _check_update_size(settings: RunSettings, spec: WorldSpec, row_count: int) -> None:
    policy = settings.policy
    ppo = settings.ppo
    policy_count = spec.seats if policy.own_weights else 1
    weight_count = policy_count * count_weights(spec.observation_size, *policy.hidden)
    if weight_count > MAX_WEIGHT_COUNT:
        raise InputError(
            f"the policy would have {weight_count:,} weights; the limit is {MAX_WEIGHT_COUNT:,}"
        )
    critic_count = 1 if ppo.shared_trunk else 3
    weight_count += critic_count * count_weights(spec.observation_size, *ppo.critic_hidden)
    check_population_size(weight_count * BYTES_PER_STORED_WEIGHT, "lower ppo.critic_hidden")
    unit_count = sum(policy.hidden) + critic_count * sum(ppo.critic_hidden)
    activation_count = unit_count * min(ppo.minibatch, row_count)
    needed_bytes = weight_count * BYTES_PER_WEIGHT + activation_count * BYTES_PER_ACTIVATION
    check_memory(
        needed_bytes, "an update", "lower ppo.minibatch, policy.hidden or ppo.critic_hidden"
    )


def count_weights(*layer_widths: int) -> int:
    """Return the number of weights between consecutive layers of the given widths."""
    return sum(starmap(mul, pairwise(layer_widths)))
