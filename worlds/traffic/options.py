"""The options of the `traffic` world, and the selection of its scenes and maps."""

from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from jostle.worlds.common.optional_dependencies import has_metadrive
from jostle.worlds.common.validation import SettingsLayer
from jostle.worlds.driving.constants import HORIZON_STEPS
from jostle.worlds.driving.options import DrivingOptions
from jostle.worlds.driving.scenario import Scenario, parse_scenario
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.driving.training_aids import GuidanceMode
from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.traffic import library


class TrafficOptions(DrivingOptions):
    """`DrivingOptions` plus the training aids that only `traffic` has. Evaluation uses no aid."""

    NO_AIDS: ClassVar[SettingsLayer] = DrivingOptions.NO_AIDS | {
        "episode_steps": HORIZON_STEPS,
        "staggered_starts": False,
        "least_agent_share": 1.0,
        "collision_margin_m": 0.0,
        "heading_noise_rad": 0.0,
        "yaw_rate_noise_rad_s": 0.0,
        "guidance": False,
        "turning_reward": 0.0,
        "passable_maps": False,
        "even_reward": False,
    }

    episode_steps: int = Field(HORIZON_STEPS, ge=10, le=HORIZON_STEPS)
    """The length of a training episode, in steps."""
    staggered_starts: bool = True
    """Whether each replica's first episode ends at a random step, to desynchronize restarts."""
    least_agent_share: float = Field(0.1, gt=0, le=1)
    """The minimum number of cars in a training episode, as a fraction of `agents`."""
    collision_margin_m: float = Field(0.1, ge=0, le=0.5)
    """The margin added to each side of each car in collision tests, in metres."""
    heading_noise_rad: float = Field(0.001, ge=0, le=0.05)
    """The standard deviation of the noise added to each car's heading per step, in radians."""
    yaw_rate_noise_rad_s: float = Field(0.01, ge=0, le=0.5)
    """The standard deviation of the noise added to each car's yaw rate per step, in rad/s."""
    guidance: bool = True
    """Whether rewards are shaped towards a target direction where lanes are a poor guide."""
    turning_reward: float = Field(25.0, ge=0, le=100)
    """The shaping reward per radian turned towards the target direction."""
    passable_maps: bool = True
    """Whether training excludes the random maps that `stock_ramps` makes impassable."""
    even_reward: bool = True
    """Whether to keep the reward's sign where MetaDrive negates it, off route beside some roads."""


TrafficScenario = Scenario[TrafficOptions]


def parse_scenarios(setup: WorldSetup) -> tuple[list[TrafficScenario], WorldSetup]:
    """Validate the setup of `traffic:SCENE` or `traffic:SCENE+SCENE...`.

    The scene with the highest default agent count gets `setup.agents`. Every other scene gets at
    most its own default.

    Returns:
        A scenario for each scene, in the order of `SCENES`, and the value for `World.setup`.

    Raises:
        InputError: A scene is unknown, the scenes' sensors differ, or an option is invalid.
    """
    names = get_scene_names(setup)
    for name in names:
        if name not in SCENES:
            raise build_unknown_name_error("scene", name, SCENES)
        if SCENES[name].sensors != SCENES[names[0]].sensors:
            raise InputError(
                f"{names[0]} and {name} cannot share a world: their cars observe different things"
            )
    names.sort(key=list(SCENES).index)
    scenarios = [_parse_scene(replace(setup, agents=None), name, names) for name in names]
    if setup.agents is not None:
        max_agent_count = max(scenario.agent_count for scenario in scenarios)
        for scene_index, default_scenario in enumerate(scenarios):
            agent_count = (
                setup.agents
                if default_scenario.agent_count == max_agent_count
                else min(setup.agents, default_scenario.agent_count)
            )
            scenarios[scene_index] = parse_scenario(
                replace(default_scenario.setup, agents=agent_count), TrafficOptions
            )
    # Defaults differ between scenes, so a mixture's setup keeps only the explicit options.
    return scenarios, scenarios[0].setup if len(names) == 1 else setup


def get_scene_names(setup: WorldSetup) -> list[str]:
    """Return the scene names in `setup.name`, in the order written."""
    return setup.name.partition(":")[2].split("+")


def _parse_scene(setup: WorldSetup, name: str, names: list[str]) -> TrafficScenario:
    """Parse one scene of a mixture, dropping the options that apply only to the other `names`.

    Without MetaDrive, an evaluation on default random maps is limited to the shipped ones.
    """
    inapplicable_keys = {key for other in names for key in SCENES[other].usual} - set(
        SCENES[name].usual
    )
    options = {key: value for key, value in setup.options.items() if key not in inapplicable_keys}
    scenario = parse_scenario(
        replace(setup, name=f"traffic:{name}", options=options), TrafficOptions
    )
    if _has_default_random_maps(scenario) and not setup.training and not has_metadrive():
        shipped_seeds = library.SHIPPED_EVALUATION_MAPS
        options["map_seeds"] = [
            shipped_seeds[(setup.seed + offset) % len(shipped_seeds)]
            for offset in range(len(shipped_seeds))
        ]
        return parse_scenario(replace(scenario.setup, options=options), TrafficOptions)
    return scenario


def get_effective_options(scenario: TrafficScenario) -> TrafficOptions:
    """Return the scenario's options, with every aid disabled unless it is training with aids."""
    options = scenario.options
    has_aids = options.aids and scenario.setup.training
    return options if has_aids else options.model_copy(update=options.NO_AIDS)


def find_unused_aids(setup: WorldSetup) -> dict[str, str]:
    """Return a reason for each aid that `setup` disables although none of its scenes has it."""
    scenes = [SCENES[name] for name in get_scene_names(setup) if name in SCENES]
    if not (scenes and setup.training and setup.options.get("aids", True)):
        return {}
    is_applicable = {
        "guidance": any(scene.way != GuidanceMode.UNGUIDED for scene in scenes),
        "passable_maps": bool(setup.options.get("stock_ramps")),
        "even_reward": any(scene.negative_roads_reverse_reward for scene in scenes),
    }
    return {
        key: f"nothing in {setup.name} uses this aid"
        for key in is_applicable
        if not (is_applicable[key] or setup.options.get(key, True))
    }


def get_training_map_seeds(scenario: TrafficScenario) -> list[int]:
    """Return the seeds of the maps that training samples. By default these are shipped maps."""
    map_count = len(scenario.options.map_seeds or ()) or scenario.options.training_maps or 1
    seeds = [scenario.get_map_seed(map_index) for map_index in range(map_count)]
    shipped_seeds = library.SHIPPED_TRAINING_MAPS
    if _has_default_random_maps(scenario) and map_count <= len(shipped_seeds):
        return [shipped_seeds[(seed - shipped_seeds.start) % len(shipped_seeds)] for seed in seeds]
    return seeds


def _has_default_random_maps(scenario: TrafficScenario) -> bool:
    """Return whether the scene has random maps, with default seeds and default map options."""
    overrides = scenario.options.map_seeds or library.get_map_overrides(scenario)
    return scenario.scene.has_random_maps and not overrides


def get_revision(setup: WorldSetup, scenarios: list[TrafficScenario]) -> int:
    """Return 2 if the same actions gave a different run in revision 1, and otherwise 1."""
    has_repaired_map = any(scenario.stock_map_options for scenario in scenarios)
    is_reordered = get_scene_names(setup) != [scenario.name for scenario in scenarios]
    has_reduced_agents = any(
        setup.agents not in (None, scenario.agent_count) for scenario in scenarios
    )
    has_changed_guidance = any(
        scenario.scene.way
        in (GuidanceMode.VIRTUAL_ROUNDABOUT, GuidanceMode.FIRST_COME_FIRST_SERVED)
        and get_effective_options(scenario).guidance
        and library.get_map_overrides(scenario).keys() & {"lane_num", "lane_width"}
        for scenario in scenarios
    )
    return (
        2 if has_repaired_map or is_reordered or has_reduced_agents or has_changed_guidance else 1
    )
