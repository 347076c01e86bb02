"""Write an evaluation's first episode as SUMO's floating car data (FCD) or trip information."""

from typing import IO, Any
from xml.sax.saxutils import quoteattr

import numpy as np

from jostle.worlds.arrays import Arrays
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Ledger, Outcome
from jostle.worlds.roads.demand.trips import Trip
from jostle.worlds.roads.records import extract_table
from jostle.worlds.roads.scenario import RoadScenario
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.sumo.lane_positions import SumoPositions

_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
# The value of the tripinfo attribute `vaporized`, for each outcome.
_VAPORIZED = {
    Outcome.ARRIVED: "",
    Outcome.CRASHED: "collision",
    Outcome.OUT_OF_ROAD: "vaporizer",
    Outcome.STALLED: "teleport",
}


class SumoWriter:
    """The base of the writers: it writes the root element, and maps indices to SUMO's ids."""

    root = ""

    def __init__(self, world: Any, file: IO[str]) -> None:
        self._scenario: RoadScenario = world.scenario
        if self._scenario.uses_patches:
            raise InputError("SUMO's outputs need a whole network, so world.patches must be false")
        self._trips: list[Trip] = world.trips
        self._file = file
        self._positions = SumoPositions(self._scenario.network, self._scenario.tables)
        self._lane_ids = list(map(quoteattr, self._positions.lane_ids))
        file.write(f"{_DECLARATION}<{self.root}>\n")

    def finish(self) -> None:
        """Close the root element. The caller closes the file."""
        self._file.write(f"</{self.root}>\n")


class FcdWriter(SumoWriter):
    """A writer of SUMO's `--fcd-output`: the state of each vehicle at each step.

    Positions are those of the middle of the front bumper, in the network file's coordinates.
    Headings are in degrees clockwise from north.
    """

    root = "fcd-export"

    def __init__(self, world: Any, file: IO[str]) -> None:
        super().__init__(world, file)
        self._next_tick = 0
        self._vehicle_ids: list[str] = []
        self._type_ids: list[str] = []

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Write a `<timestep>` for each tick up to the last in the `pose` table of `records`."""
        poses = extract_table(records, "pose")
        poses = {key: column[poses["outcome"] != Outcome.ARRIVED] for key, column in poses.items()}
        if not len(poses.get("tick", ())):
            return
        for trip in self._trips[len(self._vehicle_ids) :]:
            self._vehicle_ids.append(quoteattr(trip.name))
            self._type_ids.append(quoteattr(trip.vehicle_type.name))
        network_file = self._scenario.network.files[0]
        front_x, front_y, z, slope = self._positions.locate_fronts(poses)
        x = network_file.origin[0] + front_x
        y = network_file.origin[1] + front_y * network_file.y_sign
        cos = poses["cos"] + poses["rear_cos"]  # from the tail to the front, as in SUMO
        sin = poses["sin"] + poses["rear_sin"]
        angle = np.degrees(np.arctan2(cos, sin * network_file.y_sign)).round(4) % 360
        lane, position = self._positions.convert_position(poses["front_lane"], poses["front_m"])
        columns = poses["trip"], x, y, z, angle, poses["speed"], position, lane, slope
        has_elevation = self._positions.has_elevation
        names = self._vehicle_ids
        types = self._type_ids
        lanes = self._lane_ids
        lines = [
            f'        <vehicle id={names[trip]} x="{x:.4f}" y="{y:.4f}" '
            + (f'z="{z:.4f}" ' if has_elevation else "")
            + f'angle="{angle:.4f}" type={types[trip]} speed="{speed:.4f}" pos="{pos:.2f}" '
            f'lane={lanes[lane]} slope="{slope:.2f}"/>\n'
            for trip, x, y, z, angle, speed, pos, lane, slope in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]
        ticks = range(self._next_tick, poses["tick"][-1] + 1)
        starts = np.searchsorted(poses["tick"], [*ticks, ticks.stop]).tolist()
        for tick, first, stop in zip(ticks, starts, starts[1:], strict=False):
            opening = f'    <timestep time="{self._scenario.begin_s + tick * STEP_S:.2f}">\n'
            self._file.write("".join([opening, *lines[first:stop], "    </timestep>\n"]))
        self._next_tick = ticks.stop


class TripinfoWriter(SumoWriter):
    """A writer of SUMO's `--tripinfo-output`. As in SUMO, unfinished trips are left out."""

    root = "tripinfos"

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Write a `<tripinfo>` for each trip of replica 0 in the `trip` table of `records`."""
        table = extract_table(records, "trip")
        for values in zip(*(column.tolist() for column in table.values()), strict=True):
            trip = dict(zip(table, values, strict=True))
            if trip["replica"] == 0 and trip["outcome"] in _VAPORIZED:
                self._file.write(self._format_trip(trip))

    def _format_trip(self, trip: dict[str, Any]) -> str:
        planned = self._trips[trip["trip"]]
        begin_s = self._scenario.begin_s
        depart_s = begin_s + trip["depart_tick"] * STEP_S
        arrival_s = begin_s + trip["tick"] * STEP_S
        depart_lane, depart_m = self._positions.convert_position(
            trip["depart_lane"], trip["depart_position_m"]
        )
        arrival_lane, arrival_m = self._positions.convert_position(
            trip["front_lane"], trip["front_m"]
        )
        # The lanes that the car's centre has left, and the way from its lane to its front.
        route_m = trip["completed_lanes_m"] - depart_m
        route_m += self._positions.scale_distance(
            trip["lane"], trip["along_m"] + trip["half_length"]
        )
        if trip["outcome"] == Outcome.ARRIVED:  # as in SUMO, the last step's overshoot is ignored
            planned_m = (
                planned.end_fraction
                * self._scenario.network.edges[planned.edges[-1]].nominal_length_m
            )
            overshoot_m = (
                self._positions.scale_distance(trip["front_lane"], trip["front_m"]) - planned_m
            )
            if abs(overshoot_m) <= trip["speed"] * STEP_S + 0.5:  # or else it has a new destination
                route_m -= overshoot_m
                arrival_m = planned_m
        attributes = {
            "depart": depart_s,
            "departPos": depart_m,
            "departSpeed": trip["depart_speed"],
            "departDelay": max(depart_s - planned.depart_s, 0),
            "arrival": arrival_s,
            "arrivalPos": arrival_m,
            "arrivalSpeed": trip["speed"],
            "duration": arrival_s - depart_s,
            "routeLength": route_m,
            "waitingTime": trip["waiting_s"],
            "stopTime": trip["total_dwell_s"],
            "timeLoss": trip["time_loss_s"],
            "speedFactor": trip["speed_factor"],
        }
        is_surplus = trip["is_surplus"] and trip["outcome"] == Outcome.STALLED
        vaporized = "calibrator" if is_surplus else _VAPORIZED[trip["outcome"]]
        formatted = " ".join(f'{name}="{value:.2f}"' for name, value in attributes.items())
        return (
            f"    <tripinfo id={quoteattr(planned.name)} {formatted} "
            f"departLane={self._lane_ids[depart_lane]} "
            f"arrivalLane={self._lane_ids[arrival_lane]} "
            f'waitingCount="{trip["waiting_count"]}" rerouteNo="{trip["reroute_count"]}" '
            f'devices="" vType={quoteattr(planned.vehicle_type.name)} '
            f'vaporized="{vaporized}"/>\n'
        )
