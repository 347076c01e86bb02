"""The definitions of the driving scenes, for both the `metadrive` and the `traffic` world.

Everything specific to a scene is in its entry in `SCENES`. This module imports neither MetaDrive
nor numba.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jostle.worlds.common.validation import SettingsLayer
from jostle.worlds.driving.constants import ENTRANCE_M, SPAWN_SLOT_M
from jostle.worlds.driving.observations import Ranges, SensorConfig
from jostle.worlds.driving.options import MAX_LANES
from jostle.worlds.driving.training_aids import GuidanceMode
from jostle.worlds.inputs import InputError

_PATCHES_MODULE = "jostle.worlds.metadrive.patches"


class RulePatch(NamedTuple):
    """A repair of MetaDrive's rules, enabled while the option named `option` equals `value`."""

    label: str
    option: str
    value: bool
    env: str  # the import path of the environment class that replaces the scene's
    changes_map: bool = False


def _build_default_config(map_options: SettingsLayer) -> SettingsLayer:
    """Wrap the map options as a MetaDrive environment config."""
    return {"map_config": map_options}


@dataclass(frozen=True)
class Scene:
    """A driving scene's MetaDrive class, options, rules and training defaults."""

    env: str  # the import path of its MetaDrive class
    agents: int
    spawn_roads: int  # the number of spawn roads, excluding parking spaces
    usual: dict[str, Any]  # the options that the scene accepts, with their defaults
    # Validates the scene's map options, and converts them to a MetaDrive environment config.
    config: Callable[[SettingsLayer], SettingsLayer] = _build_default_config
    repair: RulePatch | None = None
    sensors: SensorConfig = field(default_factory=SensorConfig)
    ranges: Ranges = field(default_factory=dict)  # overrides of the default observation ranges

    reversing: bool = False  # negative throttle drives backwards, and there is no brake
    must_stay_on_lanes: bool = True
    forbidden_lines: str = "SOLID"  # substring of MetaDrive's names for the uncrossable lines
    negative_roads_reverse_reward: bool = True

    way: GuidanceMode = GuidanceMode.UNGUIDED
    turning_share: float = 0.0  # multiplies the `turning_reward` option
    recipe: SettingsLayer = field(default_factory=dict)  # overrides of the training defaults
    exploring_steps: int = 6_000_000  # agent-steps that cars need to discover every manoeuvre
    single_lane: SettingsLayer = field(default_factory=dict)  # field overrides if `lane_num` is 1

    @property
    def has_random_maps(self) -> bool:
        """Whether the scene's maps are procedurally generated from a seed."""
        return "map_seeds" in self.usual


def _build_default_options(
    lane_num: int, exit_length: float, stall_steps: int, **extra_options: Any
) -> dict[str, Any]:
    """Return the defaults of the options that every scene has, plus `extra_options`."""
    map_options = {"lane_num": lane_num, "lane_width": 3.5, "exit_length": exit_length}
    return map_options | {"stall_steps": stall_steps, "aids": True} | extra_options


def _build_bottleneck_config(map_options: SettingsLayer) -> SettingsLayer:
    if map_options["neck_lane_num"] >= map_options["lane_num"]:
        raise InputError(
            f"neck_lane_num must be below lane_num, which is {map_options['lane_num']}"
        )
    return {"map_config": map_options | {"bottle_lane_num": map_options["lane_num"]}}


def _build_tollgate_config(map_options: SettingsLayer) -> SettingsLayer:
    if map_options["toll_lane_num"] <= map_options["lane_num"]:
        raise InputError(
            f"toll_lane_num must be above lane_num, which is {map_options['lane_num']}"
        )
    return {"map_config": map_options}


def _build_parking_config(map_options: SettingsLayer) -> SettingsLayer:
    if map_options["lane_num"] != 1:
        raise InputError(f"parking needs lane_num = 1, not {map_options['lane_num']}")
    if map_options["exit_length"] >= ENTRANCE_M + 2 * SPAWN_SLOT_M:
        raise InputError("parking needs an exit_length below 26: more spawns cars off the road")
    return {"parking_space_num": map_options.pop("parking_space_num"), "map_config": map_options}


def _build_pgmap_config(map_options: SettingsLayer) -> SettingsLayer:
    blocks = map_options.pop("blocks")
    lane_count = map_options["lane_num"]
    blocks_before_merge = str(blocks).partition("y")[0]
    if lane_count + blocks_before_merge.count("Y") > MAX_LANES:
        raise InputError(
            f"each Y adds a lane to lane_num's {lane_count}, and {MAX_LANES} is the most"
        )
    generation_type = "block_sequence" if isinstance(blocks, str) else "block_num"
    return {"map_config": map_options | {"type": generation_type, "config": blocks}}


# Early in training few cars get through the narrow section, so exploration needs more entropy and
# milder penalties.
_NARROW_PASSAGE_DEFAULTS: SettingsLayer = {
    "ppo": {"entropy_bonus": 0.011},
    "penalties": {
        "crashed": 25,
        "out_of_road": 25,
        "stalled": 70,
        "arrival_bonus": 30,
        "ramp": 0.5,
    },
}

SCENES = {
    "intersection": Scene(
        "metadrive:MultiAgentIntersectionEnv",
        agents=30,
        spawn_roads=4,
        usual=_build_default_options(2, 60.0, 135),
        way=GuidanceMode.VIRTUAL_ROUNDABOUT,
        turning_share=1.0,
        # Four cars would fill a virtual roundabout, and there is no U-turn to learn.
        single_lane={
            "way": GuidanceMode.FIRST_COME_FIRST_SERVED,
            "recipe": {
                "ppo": {"discount": 0.994},
                "penalties": {"crashed": 130, "out_of_road": 60, "stalled": 120},
            },
            "exploring_steps": 3_500_000,
        },
    ),
    "roundabout": Scene(
        "metadrive:MultiAgentRoundaboutEnv",
        agents=40,
        spawn_roads=4,
        usual=_build_default_options(2, 60.0, 150),
    ),
    "bottleneck": Scene(
        "metadrive:MultiAgentBottleneckEnv",
        agents=20,
        spawn_roads=2,
        usual=_build_default_options(4, 60.0, 150, neck_lane_num=1, neck_length=20.0),
        config=_build_bottleneck_config,
        sensors=SensorConfig(side_ray_count=4, lane_line_ray_count=4),
        # 2 ± 1.5 m, because the narrow section leaves under a metre of clearance on each side.
        ranges={"side ray across": (0.04, 0.03), "line ray across": (0.1, 0.075)},
        negative_roads_reverse_reward=False,
        way=GuidanceMode.ROAD_HEADING,
        turning_share=0.6,
        recipe=_NARROW_PASSAGE_DEFAULTS | {"policy": {"initial_std": [0.2, 0.6]}},
    ),
    "tollgate": Scene(
        "metadrive:MultiAgentTollgateEnv",
        agents=40,
        spawn_roads=2,
        # Crossing the toll zone at its 3 km/h limit takes 120 steps, which must not be a stall.
        usual=_build_default_options(
            3, 70.0, 390, toll_lane_num=8, toll_length=10.0, own_toll_timers=False
        ),
        config=_build_tollgate_config,
        repair=RulePatch(
            "toll timers repaired", "own_toll_timers", True, f"{_PATCHES_MODULE}:OwnTimersEnv"
        ),
        sensors=SensorConfig(
            20.0, side_ray_count=72, side_range_m=20.0, lane_line_ray_count=4, has_toll=True
        ),
        must_stay_on_lanes=False,
        forbidden_lines="SOLID_SINGLE_YELLOW",
        negative_roads_reverse_reward=False,
        way=GuidanceMode.ROAD_HEADING,
        turning_share=0.6,
        recipe=_NARROW_PASSAGE_DEFAULTS,
    ),
    "parking": Scene(
        f"{_PATCHES_MODULE}:StockParkingEnv",
        agents=10,
        spawn_roads=3,
        usual=_build_default_options(
            1, 20.0, 150, parking_space_num=8, stock_parking_respawn=False
        ),
        config=_build_parking_config,
        repair=RulePatch(
            "parking respawn repaired",
            "stock_parking_respawn",
            False,
            f"{_PATCHES_MODULE}:RepairedParkingEnv",
        ),
        ranges={  # distances and speeds are small in the parking lot
            "heading error": (0.5, 0.2),
            "speed": (0.05, 0.07),
            "ahead": (0.55, 0.07),
            "leftward": (0.5, 0.05),
            "radius": (0.04, 0.05),
        },
        reversing=True,
        forbidden_lines="SOLID_SINGLE_YELLOW",
        way=GuidanceMode.WAYPOINTS,
        turning_share=0.4,
        recipe={
            "policy": {"initial_mean": [0, 0.3], "negative_scale": [1, 1]},  # cars have no brake
            "ppo": {"entropy_bonus": 0.01},
            "penalties": {"crashed": 35, "out_of_road": 30, "stalled": 70, "ramp": 0.5},
        },
    ),
    "pgmap": Scene(
        "metadrive:MultiAgentMetaDrive",
        agents=15,
        spawn_roads=1,
        usual=_build_default_options(
            3, 50.0, 150, blocks=3, training_maps=32, map_seeds=None, stock_ramps=False
        ),
        config=_build_pgmap_config,
        repair=RulePatch(
            "ramps repaired", "stock_ramps", False, f"{_PATCHES_MODULE}:RampsEnv", changes_map=True
        ),
        recipe={"world": {"training_maps": 64}},
    ),
}
