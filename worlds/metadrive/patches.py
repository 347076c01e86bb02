"""All of jostle's patches to MetaDrive 0.4.3, each with its reason.

Only the patches that `Scenario.repairs` lists change the simulation's rules. Import this module
before importing anything from MetaDrive.
"""

import importlib
import logging
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.common.import_blocking import block_torch_import
from jostle.worlds.driving.scenario import Scenario
from jostle.worlds.inputs import InputError


class _LazyModule(ModuleType):
    """A placeholder module that imports the real one at the first attribute access."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


@contextmanager
def _protect_root_logger() -> Iterator[None]:
    """Stop MetaDrive from configuring the root logger.

    It calls `logging.basicConfig` on import, and later implicitly through `logging.debug`.
    """
    logging.root.addHandler(null_handler := logging.NullHandler())  # makes `basicConfig` a no-op
    try:
        yield
    finally:
        logging.root.removeHandler(null_handler)
    metadrive_logger = logging.getLogger("metadrive")
    logging_proxy = SimpleNamespace(
        **vars(logging) | {"debug": metadrive_logger.debug, "warning": metadrive_logger.warning}
    )
    for name, module in list(sys.modules.items()):
        if name.startswith("metadrive.") and vars(module).get("logging") is logging:
            vars(module)["logging"] = logging_proxy


@contextmanager
def _defer_heavy_imports() -> Iterator[None]:
    """Stop MetaDrive from importing what only its rendering and its example policy use.

    cv2 fails to import on a server without libGL. torch, and seaborn for one colour palette, would
    cost each world process seconds and hundreds of megabytes. All three can be imported normally
    afterwards.
    """
    lazy_modules: dict[str, Any] = {name: _LazyModule(name) for name in ("cv2", "seaborn")}
    lazy_modules["seaborn"].color_palette = lambda _: list(product((0.2, 0.7), repeat=3))
    lazy_modules = {
        name: module for name, module in lazy_modules.items() if name not in sys.modules
    }
    sys.modules.update(lazy_modules)
    try:
        # MetaDrive's dependencies emit warnings on import.
        with block_torch_import(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for name in lazy_modules:
            del sys.modules[name]


with _defer_heavy_imports(), _protect_root_logger():
    import metadrive
    from metadrive.component.algorithm.BIG import BIG
    from metadrive.component.pgblock.intersection import InterSection
    from metadrive.component.pgblock.ramp import InRampOnStraight, OutRampOnStraight
    from metadrive.component.pgblock.roundabout import Roundabout
    from metadrive.component.pgblock.t_intersection import TInterSection
    from metadrive.component.vehicle import vehicle_type as car_types
    from metadrive.engine.base_engine import BaseEngine
    from metadrive.engine.core import engine_core
    from metadrive.envs.marl_envs.marl_parking_lot import ParkingLotSpawnManager
    from metadrive.manager.agent_manager import VehicleAgentManager
    from metadrive.utils.utils import get_object_from_node

# The engine downloads its rendering assets at its first start. Physics and rays need none of them.
BaseEngine.try_pull_asset = staticmethod(lambda: None)

# A log message lists the graphics pipes, which loads libGL and raises if there is no pipe.
engine_core.GraphicsPipeSelection = SimpleNamespace(
    getGlobalPtr=lambda: SimpleNamespace(getPipeTypes=lambda: ["not listed"])
)

Car: Any = car_types.StaticDefaultVehicle

_BLOCK_EXIT_M = InterSection.EXIT_PART_LENGTH
_MAX_BLOCK_ATTEMPTS = 300


class _AgentManager(VehicleAgentManager):  # type: ignore[misc]
    """An agent manager that tolerates a step with no active agent."""

    def for_each_active_agents(self, func: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Call `func` on each active car, even if there is none, so that wrecks still expire."""
        return {name: func(car, *args) for name, car in self.active_agents.items()}


class _SeedingMixin:
    """Makes a multi-agent environment deterministic, given its seed, map seed and actions."""

    engine: Any

    def __init__(self, config: dict[str, Any], seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        super().__init__(config)  # type: ignore[call-arg]

    @property
    def _DEBUG_RANDOM_SEED(self) -> int:  # noqa: N802 - MetaDrive's name
        """A fresh seed for each choice of spawn point. A constant would repeat one choice."""
        return int(self._rng.integers(2**63))

    def _after_lazy_init(self) -> None:
        """Seed the spawn slots and destinations, which MetaDrive can only tie to the map seed."""
        self.engine.spawn_manager.np_random.seed(self._rng.integers(2**32, size=4))

    def _get_agent_manager(self) -> _AgentManager:
        return _AgentManager(self._get_observations())  # type: ignore[attr-defined]


class _EngineCleanupMixin:
    """Frees the engine on `close`. Otherwise each episode leaks 10 to 20 MB."""

    engine: Any

    def close(self) -> None:
        engine = self.engine
        if engine is None:
            return
        engine.map_manager.before_reset()  # destroys the map, which five scenes omit to do
        engine.bufferViewer.ignoreAll()
        super().close()  # type: ignore[misc]
        engine._all_panda_tasks.clear()  # a reference cycle through C++, invisible to the GC


class _DeterministicSpawnManager(ParkingLotSpawnManager):  # type: ignore[misc]
    """A parking lot spawn manager whose choices do not depend on hash order."""

    def get_parking_space(self, car_name: str) -> Any:
        """Reserve a random free space. They are sorted, as set order differs between processes."""
        free_spaces = sorted(self.parking_space_available, key=repr)
        space = self.v_dest_pair[car_name] = free_spaces[self.np_random.choice(len(free_spaces))]
        self.parking_space_available.remove(space)
        return space


class _ReservationAwareSpawnManager(_DeterministicSpawnManager):
    """A parking lot spawn manager that never spawns a car in a reserved space."""

    def get_available_respawn_places(self, road_map: Any, randomize: bool) -> dict[str, Any]:
        """Return the clear spawn points, except reserved spaces. MetaDrive omits that filter."""
        lot = road_map.parking_lot
        reserved = {
            lot.out_direction_parking_space(space).to_json() for space in self.v_dest_pair.values()
        }
        spawn_points = super().get_available_respawn_places(road_map, randomize)
        return {
            name: spawn_point
            for name, spawn_point in spawn_points.items()
            if tuple(spawn_point["config"]["spawn_lane_index"][:2]) not in reserved
        }


class StockParkingEnv(metadrive.MultiAgentParkingLotEnv):  # type: ignore[misc]
    """MetaDrive's parking lot with unchanged rules and a deterministic spawn manager."""

    spawn_manager_class = _DeterministicSpawnManager

    def setup_engine(self) -> None:
        super().setup_engine()
        self.engine.update_manager("spawn_manager", self.spawn_manager_class())


class RepairedParkingEnv(StockParkingEnv):
    """A parking lot that respawns each car at the spawn point that was chosen for it.

    The stock environment discards that choice, so every new car appears at one position.
    """

    spawn_manager_class = _ReservationAwareSpawnManager
    _respawn_single_vehicle = metadrive.MultiAgentMetaDrive._respawn_single_vehicle


class OwnTimersEnv(metadrive.MultiAgentTollgateEnv):  # type: ignore[misc]
    """A tollgate in which each car has its own toll timer."""

    def _respawn_single_vehicle(self, randomize_position: bool) -> Any:
        """Respawn a car with a new observer. Stock cars share the first car's, and its timer."""
        self.agent_manager._init_observations["agent0"] = self.get_single_observation()
        return super()._respawn_single_vehicle(randomize_position)


class RampsEnv(metadrive.MultiAgentMetaDrive):  # type: ignore[misc]
    """A procedural map whose ramp tapers follow their roads.

    A stock ramp's tapering lane always runs along the x axis, so it can lie across its own road.
    """

    def reset(self, seed: int) -> Any:
        with _patch_ramp_taper(InRampOnStraight), _patch_ramp_taper(OutRampOnStraight):
            return super().reset(seed)


@contextmanager
def _patch_ramp_taper(ramp_class: Any) -> Iterator[None]:
    """Temporarily make `ramp_class` build its tapering lane in the direction of its road."""
    build_stock_taper = ramp_class._get_merge_part

    def build_taper(ramp: Any, road_lane: Any, length: float) -> Any:
        lane = build_stock_taper(ramp, road_lane, length)
        endpoints = lane.start, lane.start + length * road_lane.direction
        lane_attributes = lane.line_types, lane.forbidden, lane.speed_limit
        return type(lane)(lane.extension_direction, *endpoints, lane.width, *lane_attributes)

    ramp_class._get_merge_part = build_taper
    try:
        yield
    finally:
        ramp_class._get_merge_part = build_stock_taper


def _construct_with_attempt_limit(
    generator: Any, block: Any, construct: Callable[[Any, Any], bool] = BIG.construct
) -> bool:
    """Construct a map block, raising `ValueError` after too many attempts on one map.

    The stock generator backtracks indefinitely over blocks that cannot fit together.
    """
    generator.trials = getattr(generator, "trials", 0) + 1
    if generator.trials > _MAX_BLOCK_ATTEMPTS:
        raise ValueError("its blocks do not fit together")
    return construct(generator, block)


BIG.construct = _construct_with_attempt_limit


def register_car(car_class: type) -> str:
    """Make a subclass of `Car` known to MetaDrive, and return its `vehicle_model`."""
    car_types.vehicle_type[car_class.__name__] = car_class
    car_types.vehicle_class_to_type[car_class] = car_class.__name__
    return car_class.__name__


def _build_env_class(scenario: Scenario, mixins: tuple[type, ...]) -> type:
    """Create the scenario's environment class, with `mixins` as its first bases."""
    scene_class = pkgutil.resolve_name((scenario.repair or scenario.scene).env)
    return type(
        scene_class.__name__, (*mixins, _SeedingMixin, _EngineCleanupMixin, scene_class), {}
    )


def _build_env_config(scenario: Scenario, map_seed: int) -> dict[str, Any]:
    """Return the MetaDrive environment config of a scenario."""
    return scenario.scene.config(scenario.map_options) | {
        "num_agents": scenario.agent_count,
        "start_seed": map_seed,
        "store_map": False,
        "log_level": logging.CRITICAL,
    }


@_protect_root_logger()
def start_env(
    scenario: Scenario, seed: int = 0, map_seed: int = 0, *mixins: type
) -> tuple[Any, dict[str, Floats]]:
    """Create and reset a MetaDrive environment.

    Play one episode and then `close` it. MetaDrive reuses vehicle objects, which carry state, so
    only a new engine repeats an episode exactly.

    Args:
        scenario: The scene and its options.
        seed: Seeds the cars' spawn points and destinations.
        map_seed: Seeds the map of `pgmap`.
        *mixins: Classes that precede the environment's class in the method resolution order.

    Returns:
        The environment, and the first observation of each car by name.

    Raises:
        RuntimeError: This process already has a running engine.
        InputError: MetaDrive cannot build the map.
    """
    if BaseEngine.singleton is not None:
        raise RuntimeError("MetaDrive runs one engine in a process; close the other world first")
    # Three scenes store their exit length in these classes, which would alter later maps.
    for block in (InterSection, TInterSection, Roundabout):
        block.EXIT_PART_LENGTH = _BLOCK_EXIT_M
    env = _build_env_class(scenario, mixins)(_build_env_config(scenario, map_seed), seed)
    try:
        observations, _ = env.reset(map_seed)
    except (AssertionError, LookupError, ValueError) as error:
        env.close()
        reason = str(error) or type(error).__name__
        raise InputError(f"MetaDrive cannot build this {scenario.name} map: {reason}") from error
    return env, observations


class ContactRecorder:
    """Records which car each car of `env` hit. MetaDrive keeps only a flag.

    It observes both of MetaDrive's collision tests: Bullet's contact callback, which runs in each
    substep, and a contact test at the end of the step.
    """

    def __init__(self, env: Any) -> None:
        self.collisions: dict[str, str] = {}  # the other car's agent name, by agent name
        self._agent_manager = env.agent_manager
        self._physics = env.engine.physics_world.dynamic_world
        self._pairs: list[tuple[Any, Any]] = []
        self._physics.setContactAddedCallback(engine_core.PythonCallbackObject(self._on_contact))

    def finish_step(self) -> None:
        """Update `collisions`. Call it before the cars that ended in this step are removed."""
        cars = self._agent_manager.active_agents
        for car in cars.values():
            if car.crash_vehicle:
                for contact in self._physics.contactTest(car.chassis.node(), True).getContacts():
                    self._add_pair(contact)
        self.collisions = {}
        for pair in self._pairs:
            first, second = (self._agent_manager.object_to_agent(car.name) for car in pair)
            for name, other_name in (first, second), (second, first):
                if name in cars:
                    self.collisions.setdefault(name, other_name)
        self._pairs.clear()

    def _on_contact(self, contact: Any) -> None:
        engine_core.collision_callback(contact)
        self._add_pair(contact)

    def _add_pair(self, contact: Any) -> None:
        first = contact.getNode0()
        second = contact.getNode1()
        if first.getName() == second.getName() == metadrive.constants.MetaDriveType.VEHICLE:
            self._pairs.append((get_object_from_node(first), get_object_from_node(second)))
