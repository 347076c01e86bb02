import dataclasses

import numpy as np
import pytest
import trio

from jostle.agents.neural.agent import PolicyAgent
from jostle.agents.neural.creation import PolicySettings, create_policy
from jostle.agents.registry import create_custom_population
from jostle.runtime.actors.group import ActorGroup
from jostle.runtime.actors.mailbox import Mailbox
from jostle.runtime.messages import AgentAssignment
from jostle.runtime.world_process import SeatSortedWorld
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.registry import open_world

POLICY_AGENT = "jostle.agents.neural.agent:PolicyAgent"


@pytest.fixture(scope="module")
def world():
    return open_world(WorldSetup("traffic:intersection", agents=6, replicas=3))


def compute_actions(world, assignments, rows):
    async def request_actions():
        async with trio.open_nursery() as nursery:
            actors = ActorGroup(nursery, assignments, world.setup, world.spec)
            actions = await actors.act(rows)
            nursery.cancel_scope.cancel()
        return actions

    return trio.run(request_actions)


def test_replacing_one_actors_weights_changes_only_its_own_seats_actions(world):
    rows = SeatSortedWorld(world).reset().rows
    default, other = (create_policy(world.spec, PolicySettings(), seed) for seed in (0, 1))
    all_seats = AgentAssignment(POLICY_AGENT, default, tuple(range(6)))
    before = compute_actions(world, [all_seats], rows)
    after = compute_actions(world, [all_seats, AgentAssignment(POLICY_AGENT, other, (4,))], rows)
    assert np.array_equal((before != after).any(axis=1), rows.seat == 4)


def test_an_agent_is_created_only_when_its_seat_is_used(world, monkeypatch):
    rows = SeatSortedWorld(world).reset().rows
    population = create_policy(world.spec, PolicySettings(), 0)
    assignments = [AgentAssignment(POLICY_AGENT, population, tuple(range(6)))]
    expected = compute_actions(world, assignments, rows)[rows.seat == 4]
    seats = []
    initialize = PolicyAgent.__init__

    def record_seat(agent, population, seat):
        seats.append(seat.number)
        initialize(agent, population, seat)

    monkeypatch.setattr(PolicyAgent, "__init__", record_seat)
    assert np.array_equal(
        compute_actions(world, assignments, rows.select(rows.seat == 4)), expected
    )
    assert seats == [0, 4]


def test_an_actor_acts_on_its_own_observations_alone(world):
    rows = SeatSortedWorld(world).reset().rows
    assignments = [
        AgentAssignment(
            POLICY_AGENT, create_policy(world.spec, PolicySettings(), 0), tuple(range(6))
        )
    ]
    observation = rows.observation.copy()
    observation[7] = 0.3
    changed = rows._replace(observation=observation, position=rows.position + 5)
    differs = compute_actions(world, assignments, rows) != compute_actions(
        world, assignments, changed
    )
    assert np.flatnonzero(differs.any(axis=1)).tolist() == [7]


def test_lives_draw_the_same_noise_however_replicas_are_sharded(world):
    assignments = [
        AgentAssignment(
            POLICY_AGENT, create_policy(world.spec, PolicySettings(), 0), tuple(range(6))
        )
    ]
    rows = SeatSortedWorld(world).reset().rows
    single_replica = open_world(dataclasses.replace(world.setup, first_replica=2, replicas=1))
    replica_actions = compute_actions(
        single_replica, assignments, SeatSortedWorld(single_replica).reset().rows
    )
    np.testing.assert_allclose(
        replica_actions, compute_actions(world, assignments, rows)[rows.replica == 2], atol=1e-6
    )


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        ("NanAgent", "action nan"),
        ("WrongShapeAgent", "shape (1, 2), not (1, 1)"),
        ("ExitingAgent", "SystemExit: that will do"),
        ("NoneAgent", "shape (), not (1, 1)"),
    ],
)
def test_a_faulty_agent_is_replaced_and_no_action_is_lost(agent, reason):
    world = open_world(WorldSetup("python:fake_worlds.DonationWorld"))
    assignment = AgentAssignment(
        f"fake_worlds.{agent}", create_custom_population(world.spec), (0, 1)
    )
    rows = world.reset()

    async def run_steps():
        async with trio.open_nursery() as nursery:
            actors = ActorGroup(nursery, [assignment], world.setup, world.spec)
            actions = [(await actors.act(rows)).tolist() for _ in range(250)]
            nursery.cancel_scope.cancel()
        return actions, actors.pop_faults()

    actions, faults = trio.run(run_steps)
    assert actions == [[[0.25], [0.25]]] * 250
    assert [fault.component for fault in faults] == ["agent 1"] * 2
    assert all(reason in fault.reason for fault in faults)


def test_a_mailbox_is_bounded_and_a_cancelled_wait_loses_nothing():
    async def use_mailbox():
        mailbox = Mailbox()
        with trio.move_on_after(0):
            await mailbox.receive()
        mailbox.post("first")
        with pytest.raises(trio.WouldBlock):
            mailbox.post("second")
        return await mailbox.receive()

    assert trio.run(use_mailbox) == "first"
