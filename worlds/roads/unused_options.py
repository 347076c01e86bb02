"""Find the options of a `roads` setup that have no effect on it."""

from jostle.worlds.common.validation import validate_options
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.roads.options import SIGNAL_TIMING_KEYS, TOWN, RoadOptions

_DEMAND_KEYS = ("routes", "begin", "end", "scale", "ignore_route_errors")
_EVALUATION_KEYS = ("cars_per_actor", "stuck_s", "patches")
_PATCH_KEYS = ("networks", "towns")


def find_unused_options(setup: WorldSetup) -> dict[str, str]:
    """Return the reason for each option that differs from its default but has no effect, by key."""
    options = validate_options(RoadOptions, setup.options, "world")
    uses_patches = setup.training or options.patches
    reasons: dict[str, str] = {}
    if uses_patches:
        reasons |= dict.fromkeys(_DEMAND_KEYS, "patches generate their own demand")
        signal_keys = "signal_controller", *SIGNAL_TIMING_KEYS
        reasons |= dict.fromkeys(signal_keys, "patches run their signals' own programs")
    else:
        reasons |= dict.fromkeys(_PATCH_KEYS, "only training and world.patches sample patches")
    if options.signal_controller is None:
        reasons |= dict.fromkeys(SIGNAL_TIMING_KEYS, "it needs world.signal_controller")
    if setup.training:
        reasons |= dict.fromkeys(_EVALUATION_KEYS, "only evaluation uses it")
    kind, _, variant = setup.name.partition(":")
    is_file = kind == "roads" and variant != TOWN  # a subclass may select a town itself
    if is_file and not (uses_patches and options.towns):
        reasons["town_size"] = f"{setup.name} generates no town"
    defaults = RoadOptions()
    return {key: reasons[key] for key in reasons if getattr(options, key) != getattr(defaults, key)}
