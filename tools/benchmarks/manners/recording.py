"""Run a population on a small scenario, and record its trips and trajectories."""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jostle.tools.benchmarks.network_fixtures import iter_steps, make_shared_policy, write_scenario
from jostle.worlds.arrays import Arrays, Floats, Ints
from jostle.worlds.protocol import Outcome, WorldSetup
from jostle.worlds.roads.records import extract_table
from jostle.worlds.roads.simulation.parameters import STEP_S
from jostle.worlds.roads.world import RoadsWorld

_FLUSH_STEPS = 500  # fewer than the world keeps


class Trajectories(NamedTuple):
    """Samples of all cars, sorted by trip and then by time. Positions are of their centres."""

    trip: Ints
    time_s: Floats
    x: Floats  # in the network file's coordinates
    y: Floats
    speed: Floats
    lane: Ints  # the index of the lane that the front bumper is in


class Recording(NamedTuple):
    """The result of one run."""

    trips: Arrays  # the world's final record of each inserted car, and the `flow` id that sent it
    trajectories: Trajectories

    @property
    def crash_count(self) -> int:
        """The number of cars that crashed."""
        return int((self.trips["outcome"] == Outcome.CRASHED).sum())

    def count_arrivals(self, flow: str, after_s: float = 0.0) -> int:
        """Return how many cars of the flow with this id arrived later than `after_s`."""
        trips = self.trips
        has_arrived = (trips["outcome"] == Outcome.ARRIVED) & (trips["tick"] * STEP_S > after_s)
        return int((has_arrived & (trips["flow"] == flow)).sum())

    def get_crossing_times_s(self, x: float) -> Floats:
        """Return the sorted times at which cars were first sampled east of `x`."""
        samples = self.trajectories
        is_past = samples.x > x
        return np.sort(samples.time_s[is_past][np.unique(samples.trip[is_past], True)[1]])


def format_flow(
    name: str, edges: tuple[str, str], per_hour: float, is_poisson: bool = False, more: str = ""
) -> str:
    """Return a `<flow>` from the first of `edges` to the second, with `more` XML attributes."""
    rate = f'period="exp({per_hour / 3600})"' if is_poisson else f'vehsPerHour="{per_hour}"'
    speed = 'departSpeed="max"' * ("departSpeed" not in more)
    return f'<flow id="{name}" from="{edges[0]}" to="{edges[1]}" {rate} {speed} {more}/>'


def format_main_road_signal(junction: str, green_s: float, red_s: float) -> str:
    """Return a `<tlLogic>` that gives every arm green at once, so only one may have traffic."""
    phases = (("G", green_s), ("y", 3), ("r", red_s))
    text = "".join(
        f'<phase duration="{duration_s}" state="{light * 12}"/>' for light, duration_s in phases
    )
    return f'<tlLogic id="{junction}" programID="trial">{text}</tlLogic>'


def open_scenario(network: str, demand: str, seconds: float, seed: int = 0) -> RoadsWorld:
    """Return a world for the text of a `.net.xml`, and the XML elements of its `demand`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        name = write_scenario(Path(temp_directory), network, demand, seconds)
        return RoadsWorld(WorldSetup(name, seed=seed))


def record_run(population: str, world: RoadsWorld, sample_s: float = 1.0) -> Recording:
    """Let `population` drive `world` to its end, sampling the cars every `sample_s` seconds."""
    tables = {name: defaultdict(list) for name in ("trip", "pose")}  # type: ignore[var-annotated]
    for step, _ in enumerate(iter_steps(world, make_shared_policy(population, world))):
        if step % _FLUSH_STEPS == 0 or world.over:
            records = world.take_records()
            for name, table in tables.items():
                columns = extract_table(records, name)
                period = round(sample_s / STEP_S) if name == "pose" else 1
                is_sampled = columns["tick"] % period == 0
                for field, column in columns.items():
                    table[field].append(column[is_sampled])
    trips, poses = (
        {field: np.concatenate(parts) for field, parts in table.items()}
        for table in tables.values()
    )
    flows = np.array([trip.name.partition(".")[0] for trip in world.scenario.trips])
    origin_x, origin_y = world.scenario.network.files[0].origin
    samples = (
        poses["trip"],
        poses["tick"] * STEP_S,
        poses["x"] + origin_x,
        poses["y"] + origin_y,
        poses["speed"],
        poses["front_lane"],
    )
    order = np.lexsort((poses["tick"], poses["trip"]))
    return Recording(
        trips | {"flow": flows[trips["trip"]]},
        Trajectories._make(column[order] for column in samples),
    )
