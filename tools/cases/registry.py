"""The table of verification cases, by name."""

from collections.abc import Callable
from typing import NamedTuple

from jostle.tools.cases import experiments, hand_method, standard
from jostle.tools.cases.runner import CaseRunner, CheckResult


class Case(NamedTuple):
    """A case's title in the results table, and the function that runs it."""

    title: str
    check: Callable[[CaseRunner], CheckResult]


CASES = {
    "rimea-1": Case("RiMEA 1, IMO 1: one person in a corridor", standard.check_corridor_speed),
    "rimea-2": Case("RiMEA 2, IMO 2: up a stair", standard.check_stair_ascent),
    "rimea-3": Case("RiMEA 3, IMO 3: down a stair", standard.check_stair_descent),
    "rimea-4": Case("RiMEA 4: speed against density", standard.check_fundamental_diagram),
    "imo-4": Case("IMO 4: the flow of an exit", standard.check_exit_flow),
    "rimea-5": Case("RiMEA 5, IMO 5: delays", standard.check_pre_movement),
    "rimea-6": Case("RiMEA 6, IMO 6: round a corner", standard.check_corner),
    "rimea-7": Case("RiMEA 7, IMO 7: speeds by group", standard.check_group_speeds),
    "rimea-8": Case(
        "RiMEA 8: each parameter's effect in three storeys", standard.check_parameter_sensitivity
    ),
    "imo-8": Case("IMO 8: counterflow", standard.check_counterflow),
    "rimea-9": Case("RiMEA 9, IMO 9: four exits, and then two", standard.check_closed_exits),
    "rimea-10": Case("RiMEA 10, IMO 10: assigned exits", standard.check_assigned_exits),
    "rimea-11": Case("RiMEA 11: a near and a far exit", standard.check_exit_choice),
    "rimea-12": Case("RiMEA 12: two bottlenecks", standard.check_two_bottlenecks),
    "rimea-13": Case(
        "RiMEA 13, IMO 11: a room, a corridor and a stair", standard.check_stair_congestion
    ),
    "rimea-14": Case(
        "RiMEA 14: a short way by stairs, and a long one on the level", standard.check_route_choice
    ),
    "rimea-15": Case("RiMEA 15: a crowd round a corner", standard.check_wide_corner),
    "doors": Case(
        "Exits and inner doors of 0.8 to 4 m, at 0° to 45°", experiments.check_door_flows
    ),
    "corridors": Case(
        "Speeds in the laboratory's corridor", experiments.check_corridor_experiments
    ),
    "bottlenecks": Case(
        "Flows through the laboratory's bottlenecks", experiments.check_bottleneck_experiments
    ),
    "hand-method": Case(
        "A room and two offices by the SFPE hand method", hand_method.check_hand_method
    ),
}
