"""A driving scene together with its validated options and defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jostle.worlds.common.validation import SettingsLayer, validate_options
from jostle.worlds.driving.constants import ENTRANCE_M, SPAWN_SLOT_M
from jostle.worlds.driving.observations import LIDAR_RAY_COUNT, MOTION_FEATURES, normalize_speed
from jostle.worlds.driving.options import MAP_SEED_LIMIT, DrivingOptions, MapOptions
from jostle.worlds.driving.scenes import SCENES, RulePatch, Scene
from jostle.worlds.driving.training_aids import STALL_SPEED_M_S
from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.protocol import WorldSetup, WorldSpec

FIRST_TRAINING_MAP = 1_000_000  # evaluation uses map seeds below this, training from it up


@dataclass(frozen=True)
class Scenario[WorldOptions: DrivingOptions = DrivingOptions]:
    """A scene with resolved options, as `parse_scenario` returns it."""

    name: str  # the scene's key in `SCENES`
    options: WorldOptions  # an option is None only if it does not apply to the scene
    setup: WorldSetup  # with defaults resolved, for `World.setup`

    @property
    def scene(self) -> Scene:
        """The scene's definition, with its single-lane overrides if `lane_num` is 1."""
        scene = SCENES[self.name]
        return replace(scene, **scene.single_lane) if self.options.lane_num == 1 else scene

    @property
    def map_options(self) -> SettingsLayer:
        """The options that determine the map's geometry."""
        return self.options.model_dump(include=set(MapOptions.model_fields), exclude_none=True)

    @property
    def slots_per_lane(self) -> int:
        """The number of cars that can start in each spawn lane."""
        return int((self.map_options["exit_length"] - ENTRANCE_M) // SPAWN_SLOT_M)

    @property
    def max_agent_count(self) -> int:
        """The number of spawn slots on the map."""
        spawn_road_count = self.scene.spawn_roads + (self.options.parking_space_num or 0)
        return spawn_road_count * int(self.map_options["lane_num"]) * self.slots_per_lane

    @property
    def agent_count(self) -> int:
        """The setup's number of agents, or else the scene's default, limited to what fits."""
        return (
            min(self.scene.agents, self.max_agent_count)
            if self.setup.agents is None
            else self.setup.agents
        )

    @property
    def stall_steps(self) -> int:
        """The stall count at which a car is terminated. 0 disables it, as in every evaluation."""
        return (self.options.stall_steps or 0) if self.setup.training and self.options.aids else 0

    @property
    def repair(self) -> RulePatch | None:
        """The scene's rule patch, or None if it has none or the options disable it."""
        repair = self.scene.repair
        return repair if repair and getattr(self.options, repair.option) == repair.value else None

    @property
    def repairs(self) -> tuple[str, ...]:
        """The labels of the enabled rule patches."""
        return (self.repair.label,) if self.repair else ()

    @property
    def stock_map_options(self) -> SettingsLayer:
        """The option that disables the enabled map repair. Empty if no repair changes the map."""
        repair = self.repair
        return {repair.option: not repair.value} if repair and repair.changes_map else {}

    def get_map_seed(self, index: int) -> int:
        """Return the seed of the map with this `index`; 0 for a scene with a fixed map.

        In evaluation `index` is the replica's id. Training cycles through `training_maps` maps,
        whose seeds are disjoint from evaluation's. The `map_seeds` option overrides both.
        """
        if not self.scene.has_random_maps:
            return 0
        if map_seeds := self.options.map_seeds:
            return map_seeds[index % len(map_seeds)]
        if not self.setup.training:
            return (self.setup.seed * 1000 + index) % FIRST_TRAINING_MAP
        map_count = self.options.training_maps or 1
        offset = self.setup.seed * map_count + index % map_count
        return FIRST_TRAINING_MAP + offset % (MAP_SEED_LIMIT - FIRST_TRAINING_MAP)

    @property
    def spec(self) -> WorldSpec:
        """The observation and action spaces, with normalization statistics and feature indices."""
        scene = self.scene
        layout = self.scene.sensors.layout
        # A shared toll counter carries no information about the ego car, so a huge spread masks it.
        masked_ranges = {} if self.options.own_toll_timers else {"toll paid": (0.0, 1e6)}
        centre, spread = scene.sensors.get_ranges({**scene.ranges, **masked_ranges}).T.copy()
        throttle_index = layout.motion.start + MOTION_FEATURES.index("last throttle")
        return WorldSpec(
            seats=self.agent_count,
            observation_low=np.zeros_like(centre),
            observation_high=np.ones_like(centre),
            action_size=2,
            observation_centre=centre,
            observation_spread=spread,
            features={
                "lidar_start": layout.lidar.start,
                "lidar_rays": LIDAR_RAY_COUNT,
                "lidar_range_m": scene.sensors.lidar_range_m,
                "speed_index": layout.motion.start + MOTION_FEATURES.index("speed"),
                "standing_below": normalize_speed(STALL_SPEED_M_S),
                "reversing_throttle_index": throttle_index if scene.reversing else None,
                "toll_index": layout.toll.start if scene.sensors.has_toll else None,
            },
        )


def build_shared_spec(scenarios: Sequence[Scenario[Any]]) -> WorldSpec:
    """Build the spec of one policy for several scenes, pooling their normalization statistics.

    All `scenarios` must have the same sensors.
    """
    specs = [scenario.spec for scenario in scenarios]
    centres = np.array([spec.observation_centre for spec in specs], np.float64)
    spreads = np.array([spec.observation_spread for spec in specs], np.float64)
    pooled_spread = np.sqrt((spreads**2).mean(axis=0) + centres.var(axis=0))
    reversing = [scenario.scene.reversing for scenario in scenarios]
    features = specs[reversing.index(any(reversing))].features
    return replace(
        specs[0],
        seats=max(spec.seats for spec in specs),
        observation_centre=centres.mean(axis=0).astype(np.float32),
        observation_spread=pooled_spread.astype(np.float32),
        features=features | ({"may_brake": True} if len(set(reversing)) > 1 else {}),
    )


def parse_scenario[WorldOptions: DrivingOptions = DrivingOptions](
    setup: WorldSetup,
    options_class: type[WorldOptions] = DrivingOptions,  # type: ignore[assignment]
) -> Scenario[WorldOptions]:
    """Validate a driving world's setup, and fill in the scene's defaults.

    Args:
        setup: Its name has the form `WORLD:SCENE`.
        options_class: `DrivingOptions`, or a world's subclass of it.

    Raises:
        InputError: The scene is unknown, or the seed, an option or the agent count is invalid.
    """
    name = setup.name.partition(":")[2]
    if name not in SCENES:
        raise build_unknown_name_error("scene", name, SCENES)
    if setup.seed < 0:
        raise InputError(f"the seed must not be negative, and is {setup.seed}")
    scene = SCENES[name]
    overrides = {key: value for key, value in setup.options.items() if value is not None}
    for key in overrides:
        if key in DrivingOptions.model_fields and key not in scene.usual:
            supporting_scenes = " and ".join(
                other for other in SCENES if key in SCENES[other].usual
            )
            raise InputError(f"{key} is a setting of {supporting_scenes}, not of {name}")
    scenario = Scenario(name, validate_options(options_class, scene.usual | overrides), setup)
    scene.config(scenario.map_options)
    if not 1 <= scenario.agent_count <= scenario.max_agent_count:
        raise InputError(
            f"this {name} map has room for 1 to {scenario.max_agent_count} agents, "
            f"not {scenario.agent_count}"
        )
    resolved_options = scenario.options.model_dump(mode="json", exclude_none=True)
    return replace(
        scenario, setup=replace(setup, agents=scenario.agent_count, options=resolved_options)
    )
