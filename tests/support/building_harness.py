"""In-process evaluation of the `building` world, without shard and world processes."""

from contextlib import ExitStack

import numpy as np

from jostle.agents.population import read_population
from jostle.agents.protocol import Percepts, Seat
from jostle.agents.tabular.agent import TabularAgent
from jostle.tools.cases.runner import CaseRunner
from jostle.worlds.building.output.metrics import BuildingMetrics
from jostle.worlds.building.world import BuildingWorld
from jostle.worlds.protocol import Ledger, WorldSetup

WALKERS = read_population("walkers")


def run_evacuation(
    name="test",
    agents=None,
    episodes=1,
    seed=0,
    exports=None,
    population=WALKERS,
    watch=None,
    **options,
):
    """Evaluate `population` in `building:name`, and return the metrics and the "episode_rows".

    `watch` is called with the world and the rows of each step.
    """
    world = BuildingWorld(WorldSetup(f"building:{name}", agents, seed, episodes, options=options))
    seats = [Seat(seat, range(episodes), seed, False) for seat in range(world.spec.seats)]
    agents = [TabularAgent(population, seat) for seat in seats]
    metrics = BuildingMetrics(world)
    with ExitStack() as stack:
        writers = [
            world.kind.exports[kind](world, stack.enter_context(path.open("x")))
            for kind, path in (exports or {}).items()
        ]
        rows = world.reset()
        while True:
            ledger = Ledger(rows.tick, *(getattr(rows, name) for name in Ledger._fields[1:]))
            records = world.take_records()
            for reader in (metrics, *writers):
                reader.add(ledger, records)
            if watch:
                watch(world, rows)
            if world.over:
                break
            rows = world.step(_collect_actions(agents, rows.select(rows.deciding)))
        for writer in writers:
            writer.finish()
    result = metrics.compute_results([agent.report() for agent in agents])
    return result | {"episode_rows": metrics.get_episode_rows()}


def _collect_actions(agents, rows):
    order = np.argsort(rows.seat, kind="stable")
    rows = rows.select(order)
    actions = np.empty(len(order), np.int64)
    seats, starts, counts = np.unique(rows.seat, return_index=True, return_counts=True)
    columns = [getattr(rows, name) for name in Percepts._fields]
    for seat, start, stop in zip(seats.tolist(), starts, starts + counts, strict=True):
        percepts = Percepts(*(column[start:stop] for column in columns))
        actions[order[start:stop]] = agents[seat].act(percepts)
    return actions


class InProcessRunner(CaseRunner):
    """A `CaseRunner` that evaluates `walkers` with `run_evacuation`."""

    def __init__(self, plot_path, episodes=2, seed=0):
        super().__init__("walkers", episodes, seed, plot_path)

    def evaluate(self, episodes, options, exports):
        return run_evacuation(episodes=episodes, seed=self.seed, exports=exports, **options)
