"""Run grid worlds and tabular agents in a plain loop, without the runtime."""

import numpy as np

from jostle.agents.population import Population
from jostle.agents.protocol import Percepts, Seat
from jostle.agents.tabular.agent import TabularAgent
from jostle.worlds.grid.world import GridWorld
from jostle.worlds.protocol import Rows, WorldSetup


def create_grid(
    plan=None, *, agents=None, seed=0, replicas=1, first_replica=0, training=False, **options
):
    """Build a grid world from the text `plan`, or `grid:room` if it is None."""
    if plan is not None:
        options["plan"] = plan
    name = "grid:room" if plan is None else "grid:typed"
    return GridWorld(WorldSetup(name, agents, seed, replicas, first_replica, training, options))


def create_agents(population, world):
    """Create a `TabularAgent` for each seat of `world`."""
    setup = world.setup
    return [
        TabularAgent(population, Seat(number, setup.replica_ids, setup.seed, setup.training))
        for number in range(world.spec.seats)
    ]


def select_actions(agents, rows):
    """Give each agent its rows, and return the actions for the deciding rows."""
    actions = np.zeros(len(rows.seat), np.int64)
    for seat in np.unique(rows.seat):
        row_indices = np.flatnonzero(rows.seat == seat)
        percepts = Percepts(*(getattr(rows, name)[row_indices] for name in Percepts._fields))
        actions[row_indices[percepts.status <= 1]] = agents[seat].act(percepts)
    return actions[rows.deciding]


def run_episode(world, policy):
    """Run `world` to its end with `policy(rows)`, and return all rows concatenated."""
    steps = [world.reset()]
    while not world.over:
        steps.append(world.step(policy(steps[-1])))
    return Rows.joined(steps)


def train_tables(population, world, agent_steps):
    """Train `population` for `agent_steps` steps, and return the trained population."""
    agents = create_agents(population, world)
    rows = world.reset()
    step_count = 0
    while step_count < agent_steps:
        for agent in agents:
            agent.adopt(population, step_count / agent_steps)
        actions = select_actions(agents, rows)
        step_count += len(actions)
        rows = world.step(actions)
    reports = [agent.report() for agent in agents]
    arrays = {name: np.stack([report[name] for report in reports]) for name in reports[0]}
    return Population(population.kind, arrays, population.traits)
