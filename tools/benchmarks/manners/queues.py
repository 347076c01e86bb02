"""Measure queues at junctions: their discharge, and whether they obstruct other traffic."""

import numpy as np

from jostle.tools.benchmarks.manners.recording import (
    format_flow,
    format_main_road_signal,
    open_scenario,
    record_run,
)
from jostle.tools.benchmarks.network_fixtures import URBAN_SPEED_M_S, build_arterial
from jostle.worlds.protocol import Outcome, WorldSetup
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.world import RoadsWorld

_START_UP_VEHICLES = 4  # the Highway Capacity Manual excludes these from saturation flow
_IMPEDED_SPEED_FRACTION = 0.75  # of the driver's desired speed
_FIRST_TOWN_SEED = 1000  # training's first town has the run's own seed
_JUNCTION_RADIUS_M = 5.0  # a car this close to the centre of a crossroads blocks it


def measure_saturation_flow(
    population: str, seconds: float = 1800, seed: int = 0
) -> dict[str, float]:
    """Measure the discharge rate of a one-lane queue during 30 s greens, in cars per hour."""
    demand = format_main_road_signal("j1", 30, 42) + format_flow("main", ("east0", "east1"), 1500)
    world = open_scenario(build_arterial(["traffic_light"]), demand, seconds, seed)
    recording = record_run(population, world, STEP_S)
    times = recording.get_crossing_times_s(-_JUNCTION_RADIUS_M)
    greens = np.split(times, np.flatnonzero(np.diff(times) > 20) + 1)[1:]
    headways = np.concatenate([np.diff(green[_START_UP_VEHICLES - 1 :]) for green in greens])
    return {"queue_flow_per_h": 3600 / headways.mean(), "queue_crashes": recording.crash_count}


def measure_yielding(population: str, seconds: float = 1800, seed: int = 0) -> dict[str, float]:
    """Measure the fraction of main-road cars, at 600 per hour, that a minor-road queue slows."""
    demand = format_flow("main", ("east0", "east1"), 600, is_poisson=True)
    demand += format_flow("minor", ("from_south0", "to_north0"), 900)
    recording = record_run(
        population, open_scenario(build_arterial(["priority"]), demand, seconds, seed)
    )
    trips = recording.trips
    samples = recording.trajectories
    desired_speeds = np.zeros(trips["trip"].max() + 1)
    is_main = trips["flow"] == "main"
    desired_speeds[trips["trip"][is_main]] = URBAN_SPEED_M_S * trips["speed_factor"][is_main]
    is_slow = samples.speed < _IMPEDED_SPEED_FRACTION * desired_speeds[samples.trip]
    impeded = np.unique(samples.trip[is_slow & (samples.x > -80) & (samples.x < 0)])
    return {
        "main_road_held_up": len(impeded) / is_main.sum(),
        "minor_road_flow_per_h": recording.count_arrivals("minor") * 3600 / seconds,
        "giving_way_crashes": recording.crash_count,
    }


def measure_junction_blocking(
    population: str, seconds: float = 1800, seed: int = 0
) -> dict[str, float]:
    """Measure how often a queue from a red light blocks the crossroads upstream of it.

    The result is a fraction of the time during which the queue reaches that crossroads.
    """
    demand = format_main_road_signal("j2", 20, 50) + format_flow("main", ("east0", "east2"), 1000)
    network = build_arterial(["priority", "traffic_light"])
    recording = record_run(population, open_scenario(network, demand, seconds, seed))
    samples = recording.trajectories
    blocked, queued = (
        len(np.unique(samples.time_s[(samples.speed < 0.5) & region]))
        for region in (abs(samples.x) < _JUNCTION_RADIUS_M, samples.x < _JUNCTION_RADIUS_M)
    )
    return {"junction_blocked": blocked / queued, "keeping_clear_crashes": recording.crash_count}


def measure_busy_town(population: str, seconds: float = 900, seed: int = 0) -> dict[str, float]:
    """Measure trips, waiting and safety in a generated town with more demand than it can carry."""
    options = {"town_size": 4, "vehicles_per_hour": 5000, "end": seconds}
    world = RoadsWorld(WorldSetup("roads:town", seed=_FIRST_TOWN_SEED + seed, options=options))
    recording = record_run(population, world, sample_s=seconds)
    outcomes = recording.trips["outcome"]
    return {
        "town_trips": (outcomes == Outcome.ARRIVED).sum(),
        "town_wait_p95_s": np.percentile(recording.trips["waiting_s"], 95),
        "town_removed": (outcomes == Outcome.STALLED).sum(),
        "town_crashes": recording.crash_count,
    }
