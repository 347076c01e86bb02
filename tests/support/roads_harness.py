"""Run `roads` worlds in the test's process, avoiding the start-up of shard and world processes."""

import io
import xml.etree.ElementTree as ET
from typing import NamedTuple

from jostle.tools.benchmarks.network_fixtures import iter_steps, make_shared_policy
from jostle.worlds.protocol import Ledger, Rows, WorldSetup
from jostle.worlds.roads.metrics import RoadScores
from jostle.worlds.roads.world import RoadsWorld


class EpisodeResult(NamedTuple):
    """The metrics, rows and parsed SUMO exports of one episode."""

    scores: dict
    rows: Rows
    fcd: ET.Element
    trips: dict  # the attributes of each tripinfo, by id


def open_roads_world(name, seed=0, **options):
    return RoadsWorld(WorldSetup(name, seed=seed, options=options))


def run_episode(world, population="follower", override_actions=None):
    """Run `world` to its end. `override_actions(deciding_rows, actions)` may edit the actions."""
    agent = make_shared_policy(population, world)
    scores = RoadScores(world)
    steps = []
    files = {name: io.StringIO() for name in ("fcd", "tripinfo")}
    writers = [world.kind.exports[name](world, file) for name, file in files.items()]

    def act(rows):
        actions = agent(rows)
        if override_actions:
            override_actions(rows.select(rows.deciding), actions)
        return actions

    def flush_records(rows):
        records = world.take_records()
        for reader in (scores, *writers):
            reader.add(
                Ledger(rows.tick, *(getattr(rows, name) for name in Ledger._fields[1:])), records
            )

    for rows in iter_steps(world, act):
        steps.append(rows)
        if len(steps) % 500 == 0:
            flush_records(rows)
    flush_records(rows := Rows.joined(steps))
    for writer in writers:
        writer.finish()
    fcd, trips = (ET.fromstring(files[name].getvalue()) for name in ("fcd", "tripinfo"))
    return EpisodeResult(
        scores.compute_results([]), rows, fcd, {trip.get("id"): trip.attrib for trip in trips}
    )


def format_trip(name, start, goal, depart=0, attributes="", children=""):
    route = f'from="{start}" to="{goal}"'
    return f'<trip id="{name}" {route} depart="{depart}" {attributes}>{children}</trip>'


def format_signal_program(junction, *phases, kind="static"):
    """Return a `tlLogic` element for twelve links.

    Each phase is a pair of a state (one letter for all links, or twelve) and its XML attributes.
    """
    text = "".join(
        f'<phase state="{(state * 12)[:12]}" {attributes}/>' for state, attributes in phases
    )
    return f'<tlLogic id="{junction}" type="{kind}" programID="test">{text}</tlLogic>'
