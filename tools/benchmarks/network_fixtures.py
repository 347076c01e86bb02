"""Small road networks for benchmarks and tests, and helpers that run a world in this process."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from jostle.agents.protocol import Percepts, Seat
from jostle.agents.registry import import_agent_class
from jostle.tools.evaluation.groups import build_assignment
from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Rows, World
from jostle.worlds.roads.network.generator import JunctionControl, TownNode, TownStreet
from jostle.worlds.roads.sumo.network_writer import format_network

URBAN_SPEED_M_S = 13.89
ARM_LENGTH_M = 300.0


def make_street(
    name: str,
    start: TownNode,
    end: TownNode,
    lane_count: int,
    speed_limit: float,
    priority: int = 0,
) -> TownStreet:
    """Return a straight street with lanes of 3.2 m. `name` becomes its edge id."""
    axis = np.linspace(start.position, end.position, 5)
    return TownStreet(start, end, axis, lane_count, 3.2, speed_limit, priority, name=name)


def build_arterial(controls: Sequence[JunctionControl], block_m: float = 60.0) -> str:
    """Return the `.net.xml` text of a main road along the x axis, with a series of crossroads.

    The main road's edges are `east0`, `east1`, ... and `west0`, `west1`, ..., numbered from the
    west. Crossroads N is at x = N × `block_m`. It has the id `j{N + 1}`, and the side edges
    `from_southN`, `to_northN`, `from_northN` and `to_southN`.

    Args:
        controls: The type of each crossroads.
        block_m: The distance between crossroads.
    """
    junctions = [TownNode(index * block_m, control) for index, control in enumerate(controls)]
    nodes = [TownNode(-ARM_LENGTH_M), *junctions, TownNode(junctions[-1].position + ARM_LENGTH_M)]
    streets = []
    for index, (start, end) in enumerate(pairwise(nodes)):
        streets += [make_street(f"east{index}", start, end, 1, URBAN_SPEED_M_S, 1)]
        streets += [make_street(f"west{index}", end, start, 1, URBAN_SPEED_M_S, 1)]
    for index, junction in enumerate(junctions):
        for side, direction in (("south", -1j), ("north", 1j)):
            fringe_node = TownNode(junction.position + direction * ARM_LENGTH_M)
            streets += [
                make_street(f"from_{side}{index}", fringe_node, junction, 1, URBAN_SPEED_M_S)
            ]
            streets += [make_street(f"to_{side}{index}", junction, fringe_node, 1, URBAN_SPEED_M_S)]
    return format_network(streets)


def build_motorway(
    lane_counts: Sequence[int], section_m: float = 1000.0, speed_limit: float = 27.78
) -> str:
    """Return the `.net.xml` text of a straight motorway that runs east from x = 0.

    Args:
        lane_counts: The number of lanes of each edge: `east0`, `east1` and so on.
        section_m: The length of each edge.
        speed_limit: In m/s.
    """
    nodes = [TownNode(index * section_m, "ramp") for index in range(len(lane_counts) + 1)]
    sections = enumerate(zip(pairwise(nodes), lane_counts, strict=True))
    return format_network(
        [
            make_street(f"east{index}", *ends, count, speed_limit)
            for index, (ends, count) in sections
        ]
    )


def write_scenario(directory: Path, network: str, demand: str, end_s: float) -> str:
    """Write a `.sumocfg` and its files into `directory`, and return the world's name.

    Args:
        network: The text of a `.net.xml`.
        demand: The XML elements of an additional file: vehicles, flows and signal programs.
        end_s: The end of the simulated period, which begins at 0.
    """
    (directory / "map.net.xml").write_text(network, encoding="utf-8")
    (directory / "map.add.xml").write_text(
        f"<additional>\n{demand}\n</additional>", encoding="utf-8"
    )
    files = '<net-file value="map.net.xml"/><additional-files value="map.add.xml"/>'
    text = f'<configuration>{files}<begin value="0"/><end value="{end_s}"/></configuration>'
    (directory / "map.sumocfg").write_text(text, encoding="utf-8")
    return f"roads:{directory / 'map.sumocfg'}"


def make_shared_policy(population: str, world: World) -> Callable[[Rows], Array]:
    """Return a function from rows to actions, in which one agent of `population` drives all seats.

    The agent treats each seat as a separate replica, so it acts as one agent per seat would.
    """
    role = build_assignment(population, world)
    seats = world.spec.seats
    setup = world.setup
    seat = Seat(0, range(setup.replicas * seats), setup.seed, False, seats)
    agent = import_agent_class(role.agent)(role.population, seat)
    return lambda rows: agent.act(
        Percepts(
            rows.replica * seats + rows.seat, rows.life, rows.status, rows.reward, rows.observation
        )
    )


def iter_steps(world: World, act: Callable[[Rows], Array]) -> Iterator[Rows]:
    """Reset `world`, step it with `act` until it is over, and yield the rows of each step."""
    yield (rows := world.reset())
    while not world.over:
        yield (rows := world.step(act(rows)))
