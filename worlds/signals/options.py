"""The options of the `signals` and `sumo` worlds."""

from dataclasses import replace

from pydantic import Field

from jostle.worlds.common.validation import Options, validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.roads.options import TOWN, RoadOptions, read_options

# The options that select the scenario. `RoadOptions` defines them.
SCENARIO_KEYS = (
    "routes",
    "additional",
    "begin",
    "end",
    "scale",
    "vehicles_per_hour",
    "ignore_route_errors",
    "lefthand",
    "packed",
)


class SignalOptions(Options):
    """The `[world]` table of the `signals` and `sumo` worlds, apart from `SCENARIO_KEYS`."""

    min_green_s: int = Field(7, ge=1, le=600)
    """The minimum duration of a green phase, in whole seconds."""
    yellow_s: int = Field(3, ge=1, le=60)
    """The duration of the yellow between two green phases, in whole seconds."""
    max_red_s: int = Field(120, ge=1, le=86_400)
    """The maximum time for which a detected vehicle waits at a red light, in whole seconds."""
    town_size: int = Field(3, ge=2, le=20)
    """The number of streets in each direction in `signals:town`."""
    towns: int = Field(32, ge=1, le=1000)
    """The number of generated towns on which `signals:town` trains."""
    aids: bool = True
    """Whether training compresses large rewards, and in `signals` varies the demand in short
    episodes."""


def read_signal_options(setup: WorldSetup) -> tuple[SignalOptions, RoadOptions, WorldSetup]:
    """Validate a setup's options, and pack the files that they name.

    Returns:
        The options of signal control, those of the scenario, and a copy of `setup` that holds both
        and so needs no file on disk.

    Raises:
        InputError: If an option is invalid, or a file cannot be read.
    """
    kind, _, variant = setup.name.partition(":")
    if not variant:
        raise InputError(f"name a scenario, as in {kind}:city.sumocfg, or try signals:town")
    scenario_values = {key: value for key, value in setup.options.items() if key in SCENARIO_KEYS}
    own_values = {key: value for key, value in setup.options.items() if key not in SCENARIO_KEYS}
    options = validate_options(SignalOptions, own_values, "world")
    unused_keys = {"routes", "additional"} if variant == TOWN else {"town_size", "towns"}
    for key in sorted(unused_keys & setup.options.keys()):
        raise InputError(f"world.{key} has no effect in {setup.name}")
    scenario_options, scenario_setup = read_options(
        replace(setup, training=False, options=scenario_values)
    )
    values = options.model_dump(
        exclude=unused_keys | (set() if setup.training else {"aids", "towns"})
    )
    values |= {key: value for key, value in scenario_setup.options.items() if key in SCENARIO_KEYS}
    return options, scenario_options, replace(setup, options=values)
