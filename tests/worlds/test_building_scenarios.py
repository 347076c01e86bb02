"""Tests of a scenario's keys, of overrides, and of the checks that keep a time from shortening."""

import math
import re

import pytest
import shapely
from building_plans import DOOR, HALL
from scipy.stats import lognorm

from jostle.tools.config.settings import read_config
from jostle.worlds.building.io.distributions import DistributionSpec
from jostle.worlds.building.loading import load_scenario
from jostle.worlds.building.options import BuildingOptions
from jostle.worlds.common.validation import validate_options
from jostle.worlds.inputs import InputError

PARTITION = ["POLYGON ((9 0, 9.2 0, 9.2 4, 9 4, 9 0))", "POLYGON ((9 5, 9.2 5, 9.2 10, 9 10, 9 5))"]
# The hall, with a doorway of 1.2 m through its east wall.
DOORWAY = [*HALL[:2], (20, 4), (20.3, 4), (20.3, 5.2), (20, 5.2), *HALL[2:]]
STAIR = {"door": [(0, 4), (0, 5)], "width": 1.2, "length": 9}
LOGNORMAL = {"distribution": "lognormal", "p1": 60, "p99": 180}


def load(*assignments, **scenario):
    """Load the hall with the keys in `scenario`, and with `assignments` as for `--set`."""
    defaults = {"exits": [{"at": DOOR}]} | ({} if "storeys" in scenario else {"plan": HALL})
    options = read_config(None, assignments).get("world", {}) | {"scenario": defaults | scenario}
    return load_scenario("", validate_options(BuildingOptions, options, "world"))


def build_storeys(storey_names, stair_storeys):
    return {
        "storeys": [{"name": name, "plan": HALL} for name in storey_names],
        "stairs": [STAIR | {"storeys": stair_storeys}],
    }


def build_group(**keys):
    return {"groups": [{"people": 10, **keys}]}


def build_door(*points):
    return {"obstacles": PARTITION, "doors": [{"at": points, "flow_per_s": 0.4}]}


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (build_group(delay=True), "groups.0.delay = True: it cannot be true or false"),
        (build_group(people=True), "groups.0.people = True"),
        (build_group(area=[(0, 0), (True, 0), (5, 5)]), "it cannot be true or false"),
        (build_group(area_per_person_m2=5), "give either people or area_per_person_m2"),
        (build_group(delay={"mean": 60, "min": 30, "max": 180}), "a mean but no sd"),
        (build_group(delay={"mean": 30, "sd": 30}), "would have a mean of 38.1, not 30"),
        (build_group(delay={"p1": 60, "p99": 180}), 'need distribution = "lognormal"'),
        (build_group(delay=LOGNORMAL | {"mean": 90}), "either p1 below p99, or"),
        (build_group(delay=LOGNORMAL | {"max": 50}), "of its values between"),
        ({"obstacles": [[(9800, 0), (9800, 5000)]]}, "obstacle 1 of storey ground, at (9800,"),
        ({"obstacles": [[(0, 0), (0.01, 0.01)]]}, "measures only 0.01 m"),
        ({"units": "ft"}, "units = 'ft' has no effect"),
        ({"exits": [{"at": DOOR, "width": 12}]}, "width = 12, but its opening is 1.2 m wide"),
        ({"exits": [{"at": DOOR}, {"at": [(20, 4.3), (20, 5.5)]}]}, "exit 1 overlaps exit 2"),
        (build_storeys(["basement", "ground"], ["ground", "basement"]), "'ground' below"),
        (build_storeys(["Level 2", "L1"], ["Level 2", "L1"]), "'Level 2' below 'L1'"),
        (build_storeys(["shop", "flat"], ["flat", "shop"]), "'flat' below 'shop'"),
        (
            build_storeys("ab", ["a", "b"]) | {"exits": [{"at": [(0, 4.5), (0, 5.5)]}]},
            "exit 1 overlaps the door of stair 1",
        ),
        (build_door((9.1, 4), (9.1, 4.6)), "does not reach the wall at both ends"),
        (build_door((9.1, 1), (9.1, 3)), "must cross one opening, but crosses 0"),
    ],
)
def test_input_that_could_shorten_the_time_is_refused(scenario, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(**scenario)


@pytest.mark.parametrize(
    "scenario",
    [
        build_storeys(["ground", "B1"], ["B1", "ground"]),
        build_storeys([0, 1], [0, 1]),
        build_group(delay={"mean": 60, "sd": 20}),
        build_group(people=100.0),
        build_door((9.1, 4), (9.1, 5)),
        build_door((9, 3.8), (9, 4.95)),
        build_door(*DOOR),
        {"exits": [{"at": DOOR, "width": 0.9}]},
        {"plan": "####\n#SSE\n#SSE\n####", "exits": []},
    ],
)
def test_sound_input_loads_without_a_warning(scenario):
    assert load(**scenario)[1] == []


def test_a_truncation_that_was_asked_for_reports_its_mean():
    _, warnings = load(**build_group(delay={"mean": 30, "sd": 30, "min": 0}))
    assert "would have a mean of 38.1, not 30" in warnings[0]


def test_lognormal_parameters_give_the_moments_and_percentiles():

    def to_scipy(spec):
        location, scale = spec.log_parameters
        return lognorm(scale, scale=math.exp(location))

    by_moments = DistributionSpec(distribution="lognormal", mean=60, sd=45, max=100)
    assert to_scipy(DistributionSpec(**LOGNORMAL)).ppf([0.01, 0.99]) == pytest.approx([60, 180])
    assert to_scipy(by_moments).stats() == pytest.approx((60, 45**2))
    assert by_moments.compute_truncation() == pytest.approx(
        (to_scipy(by_moments).cdf(100), to_scipy(by_moments).expect(ub=100, conditional=True)), 1e-3
    )


@pytest.mark.parametrize(
    "marker", [[(20, 3), (20, 6)], [(19.8, 3), (21, 3), (21, 6), (19.8, 6)]], ids=["line", "area"]
)
def test_an_exit_over_the_wall_takes_the_width_of_its_doorway(marker):
    scenario, warnings = load(plan=DOORWAY, exits=[{"at": marker}])
    assert scenario.exits[0].width == 1.2
    assert "is drawn 3 m wide" in warnings[0]


def test_a_stair_door_over_the_wall_is_refused():
    scenario = {
        "storeys": [{"name": name, "plan": DOORWAY} for name in "ab"],
        "stairs": [STAIR | {"storeys": ["a", "b"], "door": [(20, 3), (20, 6)]}],
    }
    with pytest.raises(InputError, match=r"3 m wide over a doorway of 1\.2 m"):
        load(exits=[{"at": STAIR["door"]}], **scenario)


def test_units_apply_to_every_wkt_file(tmp_path):
    (tmp_path / "wall.wkt").write_text("LINESTRING (9000 0, 9000 8000)")
    scenario, _ = load(units="mm", obstacles=[str(tmp_path / "wall.wkt")])
    assert shapely.from_wkt(scenario.storeys[0].obstacles[0]).bounds == (9, 0, 9, 8)


def test_an_occupant_load_counts_the_floor_in_its_area_and_rounds_up():
    groups = [
        {"area_per_person_m2": 6},
        {"area_per_person_m2": 2, "area": [(-5, 0), (5, 0), (5, 10), (-5, 10)]},
    ]
    assert [group.people for group in load(groups=groups)[0].groups] == [34, 25]


def test_each_entry_is_changed_by_name_or_number_or_with_all_others():
    scenario, _ = load(
        "world.route_choice=nearest",
        "world.boundary_layer_m=0.15",
        "world.closed=1",
        "world.exits.1.closes_at_s=90",
        'world.stairs."stair 1".length=[7, 8]',
        "world.doors.all.flow_per_s=0.5",
        "world.groups.Staff.area_per_person_m2=10",
        "world.groups.all.people=7",
        **build_storeys(["G", "1", "2"], ["G", "1", "2"]),
        doors=[{"at": DOOR, "flow_per_s": 1}],
        groups=[{"name": "Staff", "people": 1, "storey": 2}, {"area_per_person_m2": 4}],
    )
    assert (scenario.route_choice, scenario.boundary_layer_m) == ("nearest", 0.15)
    assert (scenario.exits[0].closes_at_s, scenario.doors[0].flow_per_s) == (90, 0.5)
    assert scenario.stairs[0].flight_lengths == [7, 8]
    assert [group.people for group in scenario.groups] == [20, 7]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (".p99=240", LOGNORMAL | {"p99": 240}),
        ("={min = 5, max = 30}", {"min": 5, "max": 30}),
        ("=45", {"mean": 45}),
    ],
)
def test_a_distribution_is_changed_in_part_or_replaced(change, expected):
    scenario, _ = load(f"world.groups.1.delay{change}", **build_group(delay=LOGNORMAL))
    assert scenario.groups[0].delay == DistributionSpec(**expected)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("world.groups.staf.people=5", "did you mean 'staff'"),
        ("world.groups.staff.peopel=5", "did you mean 'world.groups.staff.people'"),
        ("world.groups.staff.people=1.000", "give an integer"),
        ("world.stairs.all.width=2", "the scenario has no stairs"),
        ("world.exits.1.width=3", "its opening is 1.2 m wide"),
        ("world.exits.closes_at_s=3", "world.exits.NAME.closes_at_s"),
        ("world.door_flow=true", "it cannot be true or false"),
    ],
)
def test_a_bad_override_is_refused(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(assignment, **build_group(name="staff"))
