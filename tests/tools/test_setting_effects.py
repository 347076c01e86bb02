"""Each option of each world changes what is played, in training and in evaluation, or is refused.

The keys come from the options models, so a new option is tested without being listed here. It needs
an entry in `CASES` only if no value can be derived for it, or if it needs a special scenario.
"""

import pkgutil
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import ezdxf
import numpy as np
import pytest
from roads_harness import format_signal_program

from jostle.runtime.control_commands import build_control_commands
from jostle.tools.benchmarks.network_fixtures import build_arterial
from jostle.tools.training.preparation import prepare_training
from jostle.worlds.common.validation import merge_settings
from jostle.worlds.driving.options import DrivingOptions
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import KINDS, open_for_evaluation, open_world

pytestmark = pytest.mark.slow

STEP_COUNT = 1000
OSM_PATH = Path(__file__).parents[2] / "examples" / "crossroads" / "map.osm"
MODELS = {
    "building": "jostle.worlds.building.options:BuildingOptions",
    "grid": "jostle.worlds.grid.world:GridOptions",
    "metadrive": "jostle.worlds.metadrive.world:MetaDriveOptions",
    "roads": "jostle.worlds.roads.options:RoadOptions",
    "signals": "jostle.worlds.signals.options:SignalOptions",
    "traffic": "jostle.worlds.traffic.options:TrafficOptions",
}
# The worlds in which each key is tried, with the options that keep them small.
WORLDS = {
    "building": {"building:rooms.toml": {}},
    "grid": {"grid:room": {}, "grid:plan.txt": {}},
    "metadrive": {f"metadrive:{scene}": {} for scene in SCENES},
    "roads": {"roads:town": {"town_size": 2}, "roads:street.net.xml": {}},
    "signals": {"signals:signal.net.xml": {}},
    "traffic": {"traffic:intersection": {}, "traffic:bottleneck": {}},
}
EXEMPT = {
    "metadrive.fast": "selects a faster implementation of the same rules",
    "roads.packed": "the world fills it in",
    "traffic.passable_maps": "needs stock maps, which only MetaDrive can export",
}
FILES = {
    "plan.txt": "E........\n.........\n.........\n",
    "street.net.xml": build_arterial(["priority"]),
    "signal.net.xml": build_arterial(["traffic_light"]),
    "red.add.xml": format_signal_program("j1", ("r", 'duration="90"')),
    "other.net.xml": build_arterial(["priority", "priority"]),
    "flow.rou.xml": '<routes><flow id="f" from="east0" to="east1" end="60" period="4"/></routes>',
    "wait.rou.xml": '<trip id="a" from="east0" to="east1" depart="0" departPos="-9"/>',
    "rooms.toml": """
        plan = "rooms.wkt"
        [[exits]]
        name = "west"
        at = "LINESTRING (0 2, 0 3)"
        [[exits]]
        name = "east"
        at = "LINESTRING (12 2, 12 3)"
        [[groups]]
        people = 40
    """,
    "tower.toml": """
        storeys = [{name = "ground", plan = "rooms.wkt"}, {name = "upper", plan = "rooms.wkt"}]
        exits = [{at = "LINESTRING (0 2, 0 3)"}]
        groups = [{people = 20, storey = "upper"}]
        [[stairs]]
        storeys = ["ground", "upper"]
        door = "LINESTRING (12 2, 12 3.6)"
        width = 1.6
        length = 4
    """,
    "gate.toml": """
        plan = "POLYGON ((0 0, 4 0, 4 1, 8 1, 8 3, 4 3, 4 4, 0 4, 0 0))"
        exits = [{at = "LINESTRING (8 1, 8 3)"}]
        doors = [{at = "LINESTRING (5 1, 5 3)", flow_per_s = 3}]
        groups = [{people = 20}]
    """,
    "bad.rou.xml": """<routes>
        <trip id="a" from="east0" to="east1" depart="0"/>
        <trip id="b" from="east1" to="east0" depart="0"/>
    </routes>""",
    "rooms.wkt": "POLYGON ((0 0, 12 0, 12 5, 0 5, 0 0))",
}


class Case(NamedTuple):
    """The value to try, and any worlds that replace the kind's `WORLDS`."""

    value: Any
    worlds: dict | None = None


ALL_SCENES = {f"traffic:{scene}": {} for scene in SCENES}
CONTROLLED_ROADS = {
    "roads:signal.net.xml": {"signal_controller": "greedy", "routes": "wait.rou.xml"}
}
DRIVING_VALUES = {"lane_num": 5, "lane_width": 4, "exit_length": 75, "neck_lane_num": 2}
DRIVING_VALUES |= {"neck_length": 30, "toll_lane_num": 6, "toll_length": 20, "blocks": 2}
DRIVING_VALUES |= {"parking_space_num": 12, "training_maps": 2, "map_seeds": [7], "stall_steps": 1}
DRIVING_VALUES |= {"stock_parking_respawn": True, "stock_ramps": True, "own_toll_timers": True}
CASES = {
    **{f"metadrive.{key}": Case(value) for key, value in DRIVING_VALUES.items()},
    **{f"traffic.{key}": Case(value, ALL_SCENES) for key, value in DRIVING_VALUES.items()},
    "building.closed": Case(["east"]),
    "building.boundary_layer_m": Case(0.3),
    "building.doors": Case({"all": {"flow_per_s": 0.05}}, {"building:gate.toml": {}}),
    "building.groups": Case({"all": {"speed": 0.7}}),
    "building.route_choice": Case("optimal"),
    "building.stairs": Case({"all": {"length": 9}}, {"building:tower.toml": {}}),
    "building.door_flow": Case(0.5),
    "building.exits": Case([[5, 0, 6, 0]]),
    "building.layers": Case({"exits": ["back"]}, WORLDS["building"] | {"building:rooms.dxf": {}}),
    "building.scenario": Case({"plan": "rooms.wkt", "exits": [{"at": "LINESTRING (5 0, 6 0)"}]}),
    "building.time_limit_s": Case(1),
    "building.units": Case("ft", {"building:rooms.dxf": {}}),
    "grid.door": Case(1),
    "grid.exits": Case([[3, 2]]),
    "grid.plan": Case("E....\n.....\n"),
    "grid.size": Case([21, 21]),
    "grid.tick_limit": Case(1),
    "roads.additional": Case(["red.add.xml"], {"roads:signal.net.xml": {}}),
    "roads.begin": Case(20, {"roads:street.net.xml": {"routes": "flow.rou.xml"}}),
    "roads.end": Case(30),
    "roads.headway_s": Case(3),
    "roads.reaction_s": Case(2),
    "roads.ignore_route_errors": Case(True, {"roads:street.net.xml": {"routes": "bad.rou.xml"}}),
    "roads.lefthand": Case(True, {f"roads:{OSM_PATH}": {"lefthand": False}}),
    "roads.max_red_s": Case(36, CONTROLLED_ROADS),
    "roads.min_green_s": Case(20, CONTROLLED_ROADS),
    "roads.yellow_s": Case(6, CONTROLLED_ROADS),
    "roads.signal_controller": Case("greedy", {"roads:signal.net.xml": {}}),
    "roads.networks": Case(["other.net.xml"]),
    "roads.routes": Case(["flow.rou.xml"], {"roads:street.net.xml": {}}),
    "roads.scale": Case(3, WORLDS["roads"] | {"roads:street.net.xml": {"routes": "flow.rou.xml"}}),
    "roads.speed_factor": Case(0.5),
    "roads.stuck_s": Case(10),
    "roads.town_size": Case(4),
    "roads.towns": Case(3),
    "roads.vehicles_per_hour": Case(3000),
    "signals.max_red_s": Case(36),
    "signals.town_size": Case(3, {"signals:town": {"town_size": 2, "end": 60}}),
    "signals.towns": Case(1, {"signals:town": {"town_size": 2, "end": 60}}),
    "traffic.collision_margin_m": Case(0.5),
    "traffic.episode_steps": Case(10),
}


def derive_value(field):
    """Return a valid value of `field` that is not its default."""
    annotations = (field.annotation, *get_args(field.annotation))
    if bool in annotations:
        return not field.default
    for annotation in annotations:
        if get_origin(annotation) is Literal:
            return next(value for value in reversed(get_args(annotation)) if value != field.default)
    assert isinstance(field.default, int | float), "add a value for this key to CASES"
    return 2 * field.default


def open_as_command(name, options, training):
    """Open a world as `train` or `eval` does; also return what else a run takes from `options`."""
    if not training:
        return open_for_evaluation(WorldSetup(name, options=options)), None
    if name == "roads:town":
        options = {"towns": 2} | options
    plan = prepare_training(name, {"world": options, "device": "cpu"})
    is_for_evaluation = any("evaluations and its report" in text for text in plan.warnings)
    world = open_world(replace(plan.world.setup, replicas=4 if plan.world.batched else 1))
    settings = plan.method.settings.model_dump(exclude={"world"})
    return world, (settings, plan.evaluation if is_for_evaluation else None)


def describe_scene(world):
    """Return what a driving world passes to MetaDrive, which is too slow to start for each key."""
    options = {key: world.setup.options.get(key) for key in DrivingOptions.model_fields}
    scenario = parse_scenario(replace(world.setup, options=options))
    map_seeds = [scenario.get_map_seed(index) for index in range(4)]
    config = scenario.scene.config(scenario.map_options)
    return config, scenario.map_options, scenario.repairs, scenario.stall_steps, map_seeds


def iter_observables(world, settings, key):
    """Yield the things that `key` might change, cheapest first."""
    yield settings, world.spec.seats, world.spec.seats_per_actor, world.repairs
    if (
        world.setup.name.startswith(("traffic:", "metadrive:"))
        and key in DrivingOptions.model_fields
    ):
        yield describe_scene(world)
        return
    if key == "even_reward":  # random actions seldom take a car to where this rule applies
        yield world._static_data.maps.rules.tobytes()
    rng = np.random.default_rng(0)
    rows = world.reset()
    for step_count in range(STEP_COUNT):
        yield [column.tobytes() for column in rows]
        if world.over:
            return
        deciding = rows.select(rows.deciding)
        if world.spec.action_choices:
            actions = rng.integers(world.spec.action_choices, size=len(deciding.life))
        else:  # a third of the cars stand, and the others weave
            actions = rng.uniform([-0.3, 0], [0.3, 1], (len(deciding.life), 2)).astype(np.float32)
            actions[deciding.life % 3 == 0] = 0, -1
        if (signals := world.get_controller_rows()) is not None:  # they switch now and then
            choices = np.full(len(signals.seat), int(step_count % 300 == 50))
            world.apply_command(*build_control_commands(signals, choices, step_count))
        rows = world.step(actions)


def list_keys():
    for kind, model_path in MODELS.items():
        for key, field in pkgutil.resolve_name(model_path).model_fields.items():
            if f"{kind}.{key}" not in EXEMPT:
                yield pytest.param(kind, key, field, id=f"{kind}.{key}")


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    for name, text in FILES.items():
        (directory / name).write_text(text)
    drawing = ezdxf.new(units=ezdxf.units.M)
    corners = [(0, 0), (40, 0), (40, 40), (0, 40)]
    drawing.modelspace().add_lwpolyline(corners, close=True, dxfattribs={"layer": "floor"})
    for layer, x in ("exits", 0), ("back", 40):
        drawing.modelspace().add_line((x, 2), (x, 6), dxfattribs={"layer": layer})
    drawing.saveas(directory / "rooms.dxf")
    return directory


@pytest.fixture(autouse=True)
def use_inputs(input_directory, monkeypatch, installed):
    installed["metadrive-simulator"] = "0.4.3"  # no test here starts it
    monkeypatch.chdir(input_directory)
    monkeypatch.setenv("XDG_CACHE_HOME", str(input_directory))


def test_every_kind_of_world_has_a_model():
    # A PettingZoo environment's options are the arguments of its own factory, and `sumo` has
    # those of `signals`.
    assert MODELS.keys() == KINDS.keys() - {"pettingzoo", "sumo"}


@pytest.mark.parametrize(("kind", "key", "field"), list(list_keys()))
def test_an_option_has_an_effect_or_is_refused(kind, key, field):
    case = CASES.get(f"{kind}.{key}") or Case(derive_value(field))
    refusals = []
    effect_count = 0
    for name, options in (case.worlds or WORLDS[kind]).items():
        for training in (False, True):
            try:
                original = open_as_command(name, options, training)
            except InputError:  # the option must then be what makes this scenario valid
                open_as_command(name, options | {key: case.value}, training)
                effect_count += 1
                continue
            try:
                changed = open_as_command(
                    name, merge_settings(options, {key: case.value}), training
                )
            except InputError as error:
                assert key in str(error)  # noqa: PT017 - either outcome is valid
                refusals.append(str(error))
                continue
            pairs = zip_longest(iter_observables(*original, key), iter_observables(*changed, key))
            has_effect = any(first != second for first, second in pairs)
            assert has_effect, f"{key} is ignored in {name}, with {training=}"
            effect_count += 1
    assert effect_count, f"{key} = {case.value!r} is always refused: {refusals}"


@pytest.mark.parametrize(
    ("name", "overrides", "key"),
    [
        ("grid:room", {"q": {"radius": 5}}, "q.radius"),
        ("traffic:intersection", {"algo": "ippo", "lcf": {"radius_m": 5}}, "lcf.radius_m"),
        ("traffic:pgmap", {"world": {"passable_maps": False}}, "world.passable_maps"),
    ],
)
def test_a_setting_that_another_one_disables_is_refused(name, overrides, key):
    with pytest.raises(InputError, match=f"{key} has no effect"):
        prepare_training(name, overrides)
