"""The data model of what changes during a run: closures, speed signs, rerouters and calibrators."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from jostle.worlds.roads.sumo.xml_reader import Element

KEEP_DESTINATION = -1
END_ROUTE = -2


class LaneEvent(NamedTuple):
    """A change to one lane. A field that is None stays as it is."""

    time_s: float
    lane: int
    closed_class_mask: int | None = None  # the vehicle classes that may not enter it from now on
    speed_limit: float | None = None  # m/s; 0 restores the network's own


class Diversion(NamedTuple):
    """One interval of a SUMO rerouter: new routes for the vehicles on its edges."""

    edges: frozenset[int]
    begin_s: float
    end_s: float
    probability: float  # that a vehicle follows it
    type_names: frozenset[str]  # the vehicle types that it applies to; empty for all
    closed_edges: dict[int, int]  # the classes that avoid each edge
    destinations: dict[int, float]  # weights by edge, `KEEP_DESTINATION` or `END_ROUTE`
    routes: dict[tuple[int, ...], float]  # weights


class Calibration(NamedTuple):
    """One interval of a SUMO calibrator: the flow that some lanes should carry."""

    lanes: tuple[int, ...]
    begin_s: float
    end_s: float
    vehicles_per_hour: float
    flow: Element  # a `<flow>` of all the vehicles that it may have to add


@dataclass
class NetworkChanges:
    """The timed changes of a scenario."""

    events: list[LaneEvent] = field(default_factory=list)  # sorted by time
    diversions: list[Diversion] = field(default_factory=list)
    calibrations: list[Calibration] = field(default_factory=list)
    not_modelled: Counter[str] = field(default_factory=Counter)
