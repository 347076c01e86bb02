"""Complete the user's settings with the defaults of the method, the world and the hardware.

In rising order of precedence, the layers are: the method's `batching`, the world's recipe, the
hardware placement, the preset, fine-tuning, the method's `defaults`, and the user's settings.
"""

from contextlib import suppress

from jostle.agents.population import read_population
from jostle.runtime.processes.cluster import check_reachable
from jostle.tools.config.fine_tuning import FINE_TUNING_DEFAULTS, get_inherited_settings
from jostle.tools.config.hardware import count_cores, get_memory_bytes, select_device
from jostle.tools.config.methods import Copo, Method, get_method_class
from jostle.tools.config.settings import RunSettings
from jostle.tools.config.validation import (
    BYTES_PER_VALUE,
    MAX_BATCH_VALUES,
    check_overrides_effective,
    check_run_size,
    check_settings_used,
    count_weights,
)
from jostle.tools.migrations.setting_keys import reject_renamed_keys
from jostle.worlds.common import normalization
from jostle.worlds.common.validation import SettingsLayer, merge_settings, validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import World, WorldSetup, WorldSpec
from jostle.worlds.registry import get_user_import_path, list_option_imports, open_world

# Values for the required keys, so that incomplete settings can be validated.
PLACEHOLDER_SETTINGS = {
    "algo": "",
    "replicas": 65536,
    "shards": 1,
    "threads": 1,
    "fragment_steps": 1,
}
DEFAULT_MINUTES = 5
DEFAULT_REPLICAS = 64
UNBATCHED_REPLICAS = 4
MIN_REPLICAS_PER_SHARD = 16  # with fewer, messaging would cost more than simulation
MIN_GPU_REPLICAS_PER_SHARD = 6  # less efficient, but a GPU would otherwise wait for the shards
MIN_SLOW_REPLICAS_PER_SHARD = 2
SUFFICIENT_UPDATE_COUNT = 1000  # above this, larger batches do not harm learning
SHARD_STEPS_PER_MINUTE = 10_000_000
MIN_GPU_STEPS = 1_000_000  # a shorter run gains less from a GPU than it takes to initialize one
MIN_UNGRAPHED_GPU_WORK = 100_000_000  # weights × minibatch rows, to outweigh a step's launches

# The settings of CoPO's authors (Peng et al., 2021), with no training aids.
REFERENCE_PRESET: SettingsLayer = {
    "policy": {
        "hidden": [256, 256],
        "activation": "tanh",
        "features": "raw",
        "initial_std": [1.0],
    },
    "ppo": {
        "optimiser": "adam",
        "learning_rate": 3e-4,
        "anneal": False,
        "reward_scale": 1,
        "entropy_bonus": 0,
        "kl_penalty": 0.2,
        "value_clip": 100,
        "gradient_clip": 1e9,
        "minibatch": 512,
        "epochs": 5,
        "prioritized_fraction": 0,
        "critic_hidden": [256, 256],
        "shared_trunk": False,
    },
    "lcf": {"mean_deg": 0, "std_deg": 9, "learning_rate": 5e-4, "radius_m": 40},
}
REFERENCE_BATCH_STEPS = 2000
REFERENCE_REPLICAS = 10


def resolve_settings(world_name: str, overrides: SettingsLayer) -> tuple[Method, World]:
    """Apply defaults to the user's settings, validate them, and open the training world.

    Args:
        world_name: A name such as `traffic:intersection`.
        overrides: The user's settings, as nested tables.

    Returns:
        The method, which holds the complete `RunSettings`, and a world of one replica.

    Raises:
        InputError: If a setting is invalid or has no effect, or the run would not fit in memory.
    """
    requested = validate_options(RunSettings, PLACEHOLDER_SETTINGS | overrides)
    if requested.cluster is not None:
        check_reachable(requested.cluster)
    world = open_world(build_training_setup(world_name, requested))
    algo = requested.algo or world.kind.algo
    method = get_method_class(algo)
    if method.population_kind not in ("own", get_method_class(world.kind.algo).population_kind):
        raise InputError(f"--algo {algo} does not fit {world_name}; try --algo {world.kind.algo}")
    check_settings_used(requested, method, algo)
    for name in ("batching", "defaults"):
        reject_renamed_keys(getattr(method, name), f"{method.__name__}.{name}")

    defaults, measured_spec = _compute_defaults(world, method, requested, overrides)
    chosen = {"algo": algo, "device": defaults["device"]}
    values = merge_settings(defaults, method.defaults, overrides, chosen)
    if requested.minutes is not None:
        values["steps"] = requested.steps
    elif values.get("steps") is None:
        values["minutes"] = DEFAULT_MINUTES
    settings = validate_options(RunSettings, values)
    if method.is_decentralized and settings.shards > 1:
        raise InputError(
            f"shards must be 1 for --algo {algo}, where each agent is one actor that learns for "
            f"itself; got shards = {settings.shards}"
        )
    check_overrides_effective(settings, defaults, overrides)
    check_run_size(settings, world)

    world = open_world(build_training_setup(world_name, settings))
    world.spec = measured_spec or world.spec
    world_settings = {"agents": world.spec.seats, "world": world.setup.options}
    return method(settings.model_copy(update=world_settings), world.kind), world


def _compute_defaults(
    world: World,
    method: type[Method],
    requested: RunSettings,
    overrides: SettingsLayer,
) -> tuple[SettingsLayer, WorldSpec | None]:
    """Merge the layers of defaults that lie below the method's `defaults` and `overrides`.

    Returns:
        The defaults, with the resolved device; and the world's spec with observation statistics
        if those were measured.
    """
    recipe = dict(world.recipe(overrides))
    fine_tuning = merge_settings(FINE_TUNING_DEFAULTS, recipe.pop("fine_tuning", {}))
    reject_renamed_keys(recipe, f"the recipe of {world.setup.name}")
    defaults = merge_settings({"replicas": DEFAULT_REPLICAS}, method.batching, recipe)
    replicas = merge_settings(defaults, overrides)["replicas"]
    placement = _compute_placement(world, method, replicas, overrides.get("shards"))
    defaults = merge_settings(defaults, placement)
    measured_spec = None
    if requested.preset == "reference" and not method.is_decentralized:
        reference_batch = _compute_reference_batch(world, placement)
        defaults = merge_settings(defaults, REFERENCE_PRESET, reference_batch)
    elif world.kind.needs_normalization and not method.is_decentralized:
        defaults, measured_spec = _add_measured_defaults(world, defaults, overrides)
    if requested.init_from is not None:
        population = read_population(requested.init_from)
        inherited = get_inherited_settings(population, world.spec, overrides)
        defaults = merge_settings(defaults, fine_tuning, inherited)
    # Frozen groups must act in every step. A recipe that disables action repeat also overrides
    # the value inherited from init_from.
    if requested.groups or recipe.get("policy", {}).get("action_repeat") == 1:
        defaults = merge_settings(defaults, {"policy": {"action_repeat": 1}})
    device_defaults = _compute_device_defaults(world, method, defaults, overrides)
    return merge_settings(defaults, device_defaults), measured_spec


def _compute_device_defaults(
    world: World,
    method: type[Method],
    defaults: SettingsLayer,
    overrides: SettingsLayer,
) -> SettingsLayer:
    """Return the learner's device, and for a GPU the shard count and batch size that suit it."""
    cpu_settings = _validate_partial(merge_settings(defaults, method.defaults), overrides)
    requested = overrides.get("device", "auto")
    is_auto = requested == "auto"
    if is_auto and _estimate_step_budget(cpu_settings) < MIN_GPU_STEPS:
        return {"device": "cpu"}
    device = select_method_device(method, requested)
    if device == "cpu":
        return {"device": device}
    gpu_defaults: SettingsLayer = {"device": device}
    if world.batched and cpu_settings.preset == "default":
        if "replicas" not in overrides:
            gpu_defaults |= _scale_batch_for_gpu(cpu_settings, world)
        replicas = gpu_defaults.get("replicas", cpu_settings.replicas)
        shards = _compute_default_shards(replicas, MIN_GPU_REPLICAS_PER_SHARD)
        gpu_defaults["shards"] = max(shards, defaults["shards"])
    gpu_settings = _validate_partial(
        merge_settings(defaults, gpu_defaults, method.defaults), overrides
    )
    if is_auto and not _is_gpu_faster(method(gpu_settings, world.kind), world.spec):
        return {"device": "cpu"}
    return gpu_defaults


def _is_gpu_faster(method: Method, spec: WorldSpec) -> bool:
    """Return whether a GPU would take the gradient steps of `method` faster than a CPU.

    It does if the steps are replayed as graphs, or are large. A graph needs minibatches of a
    constant size, which a batch that is half empty must still fill.
    """
    if not isinstance(method, Copo):
        return True  # its learner is unknown
    settings = method.settings
    batch_rows = settings.replicas * spec.seats * settings.fragment_steps
    if method.learner_class().can_capture_steps() and batch_rows >= 2 * settings.ppo.minibatch:
        return True
    weight_count = count_weights(spec.observation_size, *settings.policy.hidden)
    return weight_count * min(settings.ppo.minibatch, batch_rows) >= MIN_UNGRAPHED_GPU_WORK


def _estimate_step_budget(settings: RunSettings) -> float:
    """Return the budget in agent-steps. For one in minutes, assume that all cores are used."""
    steps_per_minute = SHARD_STEPS_PER_MINUTE * _count_shard_cores()
    return settings.steps or (settings.minutes or DEFAULT_MINUTES) * steps_per_minute


def _validate_partial(defaults: SettingsLayer, overrides: SettingsLayer) -> RunSettings:
    """Validate incomplete settings, with placeholders for the required keys that they lack."""
    if overrides.get("minutes") is not None:
        defaults = defaults | {"steps": None}
    return validate_options(RunSettings, merge_settings(PLACEHOLDER_SETTINGS, defaults, overrides))


def _compute_reference_batch(world: World, placement: SettingsLayer) -> SettingsLayer:
    """Return the batch shape that gives the reference preset's number of world steps."""
    replicas = REFERENCE_REPLICAS if world.batched else placement["replicas"]
    return {
        "replicas": replicas,
        "fragment_steps": REFERENCE_BATCH_STEPS // replicas,
        "shards": min(placement["shards"], replicas),
    }


def _add_measured_defaults(
    world: World, defaults: SettingsLayer, overrides: SettingsLayer
) -> tuple[SettingsLayer, WorldSpec]:
    """Measure an unnormalised world under random actions, and derive PPO's defaults from that.

    The measured discount and GAE λ apply only if `defaults` has none. The measured reward scale
    replaces any in `defaults`.
    """
    ppo = _validate_partial(defaults, overrides).ppo
    discount = ppo.discount if "discount" in ppo.model_fields_set else None
    statistics = normalization.measure_normalization(world.setup, discount)
    horizon = {"ppo": {"discount": statistics.discount, "gae_lambda": statistics.gae_lambda}}
    reward_scale = {"ppo": {"reward_scale": statistics.reward_scale}}
    return merge_settings(horizon, defaults, reward_scale), statistics.spec


def build_training_setup(world_name: str, settings: RunSettings) -> WorldSetup:
    """Return the `WorldSetup` of one training replica. Each shard sets its own replica count."""
    return WorldSetup(
        world_name,
        settings.agents,
        settings.seed,
        training=True,
        options=settings.world,
        reward=settings.reward,
    )


def select_method_device(
    method: type[Method], requested: str | None, preferred: str = "auto"
) -> str:
    """Return the torch device on which `method` will learn.

    Args:
        method: The learning method. A decentralised one always uses the CPU.
        requested: The user's choice, which must be available; or None.
        preferred: The device to use if `requested` is None. If it is absent, "auto" is used.

    Raises:
        InputError: If `requested` is unavailable, or is a GPU and `method` cannot use one.
    """
    if method.is_decentralized:
        if requested not in (None, "auto", "cpu"):
            raise InputError(
                f"this method has no use for the device {requested}: its agents learn on the CPU"
            )
        return "cpu"
    if requested is None:
        with suppress(InputError):
            return select_device(preferred)
    return select_device(requested or "auto")


def list_user_imports(world_name: str, settings: RunSettings) -> list[str]:
    """Return the import paths of the custom world, reward, method and agents that a run uses."""
    names = [settings.algo, *(group.population or "" for group in settings.groups.values())]
    paths = [
        get_user_import_path(world_name),
        settings.reward,
        settings.agent_class,
        *map(get_user_import_path, names),
    ]
    paths += [group.agent_class for group in settings.groups.values()]
    return [path for path in paths if path] + list_option_imports(settings.world)


def _compute_placement(
    world: World, method: type[Method], replicas: int, shards: int | None
) -> SettingsLayer:
    """Return the default shard and thread counts, and the batch shape for an unbatched world.

    A shard uses one core, since its two processes alternate, and the learner uses up to two. The
    shard count of a batched world does not affect what is learned.
    """
    if method.is_decentralized:
        return {"shards": 1, "threads": 1} | ({} if world.batched else {"replicas": 1})
    if not world.batched:  # simulation is the bottleneck, so the learner runs more epochs
        shards = shards or UNBATCHED_REPLICAS
        return {
            "shards": shards,
            "threads": 1,
            "replicas": shards,
            "fragment_steps": max(256 // shards, 32),
            "ppo": {"epochs": 4, "minibatch": 1024},
        }
    if world.kind.has_slow_steps:
        return {
            "shards": max(min(count_cores(), replicas // MIN_SLOW_REPLICAS_PER_SHARD), 1),
            "threads": 1,
        }
    return {"shards": _compute_default_shards(replicas, MIN_REPLICAS_PER_SHARD), "threads": 1}


def _scale_batch_for_gpu(base_settings: RunSettings, world: World) -> SettingsLayer:
    """Return settings that multiply the batch size, since small batches underuse a GPU.

    The factor is limited by the number of shards, by memory, and by the need for
    `SUFFICIENT_UPDATE_COUNT` updates within the budget.
    """
    shards = _count_shard_cores()
    batch_rows = base_settings.replicas * world.spec.seats * base_settings.fragment_steps
    step_budget = _estimate_step_budget(base_settings)
    max_values = min(MAX_BATCH_VALUES, get_memory_bytes() // (2 * BYTES_PER_VALUE))
    max_growth = max_values // (batch_rows * world.spec.observation_size)
    growth = max(
        min(int(step_budget / batch_rows / SUFFICIENT_UPDATE_COUNT), shards, max_growth), 1
    )
    return {
        "replicas": growth * base_settings.replicas,
        "ppo": {"minibatch": growth * base_settings.ppo.minibatch},
        "lcf": {"samples": growth * base_settings.lcf.samples},
    }


def _compute_default_shards(replicas: int, min_replicas_per_shard: int) -> int:
    return max(min(_count_shard_cores(), replicas // min_replicas_per_shard), 1)


def _count_shard_cores() -> int:
    """Return the number of cores that are left for shards, beside the learner's two."""
    return max(count_cores() - 2, 1)
