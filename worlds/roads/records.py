"""Convert logged cars to the tables of `World.take_records`, which metrics and exports read."""

from typing import Any

from jostle.worlds.arrays import Array, Arrays, Ints
from jostle.worlds.protocol import Outcome
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.simulation.state import ROAD_CAR

_POSE_FIELDS = (
    *("trip", "outcome", "x", "y", "cos", "sin", "speed", "half_length", "front_lane", "front_m"),
    *("is_parked", "parking_offset_m", "time_loss_s", "rear_m", "rear_cos", "rear_sin"),
)
_TRIP_FIELDS = (
    *("trip", "outcome", "depart_tick", "depart_lane", "depart_position_m", "depart_speed"),
    *("speed_factor", "lane", "along_m", "half_length", "speed", "driven_m", "waiting_s"),
    *("waiting_count", "time_loss_s", "total_dwell_s", "was_off_road", "signals_passed"),
    *("red_runs", "collisions", "reroute_count", "moving_s", "jerk_squared_sum", "swerving_s"),
    *("off_centre_s", "front_lane", "front_m", "completed_lanes_m", "missed_stop_count"),
    *("parking_count", "banned_change_count", "is_surplus"),
)
_STATUS_BY_OUTCOME = {
    Outcome.ARRIVED: "arrived",
    Outcome.CRASHED: "crashed",
    Outcome.OUT_OF_ROAD: "lost",
    Outcome.STALLED: "removed",
    Outcome.TIMED_OUT: "under_way",
}


def build_records(replica: Ints, seat: Ints, tick: Ints, car_bytes: Array) -> Arrays:
    """Convert logged car records to columns.

    Args:
        replica: The replica id of each record, shape [records]; likewise `seat` and `tick`.
        car_bytes: `ROAD_CAR` records as bytes, shape [records, record size].

    Returns:
        Columns `pose.*`, with a row per car and step of replica 0, and `trip.*`, with a row per
            ended trip.
    """
    cars = car_bytes.view(ROAD_CAR)[:, 0]
    ended = cars["outcome"] != 0
    has_pose = replica == 0
    records = {"trip.replica": replica[ended], "trip.seat": seat[ended], "trip.tick": tick[ended]}
    records |= {f"trip.{name}": cars[name][ended] for name in _TRIP_FIELDS}
    records |= {"pose.seat": seat[has_pose], "pose.tick": tick[has_pose]}
    return records | {f"pose.{name}": cars[name][has_pose] for name in _POSE_FIELDS}


def describe_trip(records: Arrays, row: int, begin_s: float) -> dict[str, Any]:
    """Return the values of `Simulation.get_trip` for one row of the `trip` table of `records`."""
    depart_tick = int(records["trip.depart_tick"][row])
    return {
        "status": _STATUS_BY_OUTCOME[Outcome(records["trip.outcome"][row])],
        "depart_s": round(begin_s + depart_tick * STEP_S, 6),
        "travel_s": round((int(records["trip.tick"][row]) - depart_tick) * STEP_S, 6),
        "distance_m": float(records["trip.driven_m"][row]),
        "time_loss_s": float(records["trip.time_loss_s"][row]),
        "red_runs": int(records["trip.red_runs"][row]),
        "off_road": bool(records["trip.was_off_road"][row]),
    }


def extract_table(records: Arrays, table: str) -> Arrays:
    """Return the columns of `records` named `TABLE.FIELD`, keyed by field."""
    prefix = f"{table}."
    return {
        key.removeprefix(prefix): column
        for key, column in records.items()
        if key.startswith(prefix)
    }
