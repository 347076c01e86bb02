"""Compare the time to read all vehicles from a `Simulation` and from libsumo."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from jostle.tools.simulation import Simulation
from jostle.worlds.arrays import Floats
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.sumo.binaries import OFFLINE_ARGUMENTS, run_sumo
from jostle.worlds.roads.sumo.scenario_writer import write_scenario_files
from jostle.worlds.roads.world import RoadsWorld

VEHICLE_COUNTS = (100, 2000)
_TIMED_STEPS = 50
_GRID_ARGUMENTS = "--grid --grid.number 14 --grid.length 200 --default.lanenumber 2 -o grid.net.xml"
_HOURLY_TRIPS_PER_CAR = 60  # so that the grid fills in about a minute
_CONFIGURATION = """<configuration>
<net-file value="grid.net.xml"/><max-num-vehicles value="{}"/>
</configuration>"""
# libsumo's functions and variables for the columns of `Simulation.get_vehicles`.
_VARIABLES = {
    "getPosition": "VAR_POSITION",
    "getAngle": "VAR_ANGLE",
    "getSpeed": "VAR_SPEED",
    "getAcceleration": "VAR_ACCELERATION",
    "getLength": "VAR_LENGTH",
    "getWidth": "VAR_WIDTH",
    "getLaneID": "VAR_LANE_ID",
    "getLanePosition": "VAR_LANEPOSITION",
}


def compare_with_libsumo() -> dict[str, float]:
    """Time the reading of all vehicles after each step, in jostle and in libsumo, on one grid.

    libsumo reads the same values in two ways: by a call for each, and by subscriptions. Those cost
    their fetch, and what they add to the same steps. The ratio is to the faster way.
    """
    metrics: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        run_sumo(["netgenerate", *_GRID_ARGUMENTS.split()], directory, "the grid")
        for count in VEHICLE_COUNTS:
            (path := directory / f"{count}.sumocfg").write_text(_CONFIGURATION.format(count))
            world = f"roads:{path}"
            config = {"world": {"vehicles_per_hour": _HOURLY_TRIPS_PER_CAR * count, "end": 150}}
            with Simulation(world, config=config) as simulation:
                while len(simulation.get_vehicles()["id"]) < count:
                    simulation.step()
                _, jostle_s = _time_steps(simulation.step, simulation.get_vehicles)
            scenario = RoadsWorld(WorldSetup(world, options=config["world"])).scenario
            arguments = write_scenario_files(scenario, directory)
            plain_steps_s, calls_s = _time_libsumo(arguments, count, subscribes=False)
            steps_s, fetches_s = _time_libsumo(arguments, count, subscribes=True)
            times_s = {
                "jostle": np.median(jostle_s),
                "libsumo_calls": np.median(calls_s),
                "libsumo_subscriptions": np.median(fetches_s + (steps_s - plain_steps_s).clip(0)),
            }
            metrics |= {f"{count}_cars_{name}_us": 1e6 * value for name, value in times_s.items()}
            libsumo_s = min(times_s["libsumo_calls"], times_s["libsumo_subscriptions"])
            metrics[f"{count}_cars_ratio"] = libsumo_s / times_s["jostle"]
    return metrics


def _time_steps(step: Callable[[], object], read: Callable[[], object]) -> Floats:
    """Return the seconds of each step and of the reading after it, with shape [2, steps]."""
    times_s = np.zeros((2, _TIMED_STEPS))
    for index in range(_TIMED_STEPS):
        for row, call in enumerate((step, read)):
            started = time.perf_counter()
            call()
            times_s[row, index] = time.perf_counter() - started
    return times_s


def _time_libsumo(input_arguments: list[str], vehicle_count: int, subscribes: bool) -> Floats:
    """Run libsumo until it has `vehicle_count` vehicles, and return the result of `_time_steps`."""
    import libsumo

    arguments = f"{OFFLINE_ARGUMENTS} --xml-validation.routes never --step-length {STEP_S}"
    libsumo.start(["sumo", *input_arguments, *arguments.split()])
    vehicle = libsumo.vehicle
    getters = [getattr(vehicle, name) for name in _VARIABLES]
    variables = [getattr(libsumo.constants, name) for name in _VARIABLES.values()]

    def read_by_calls() -> list[list[Any]]:
        vehicle_ids = vehicle.getIDList()
        return [list(map(getter, vehicle_ids)) for getter in getters]

    def step_and_subscribe() -> None:
        libsumo.simulationStep()
        for vehicle_id in libsumo.simulation.getDepartedIDList():
            vehicle.subscribe(vehicle_id, variables)

    with closing(libsumo):
        while vehicle.getIDCount() < vehicle_count:
            libsumo.simulationStep()
        if not subscribes:
            return _time_steps(libsumo.simulationStep, read_by_calls)
        for vehicle_id in vehicle.getIDList():
            vehicle.subscribe(vehicle_id, variables)
        return _time_steps(step_and_subscribe, vehicle.getAllSubscriptionResults)
