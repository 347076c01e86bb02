"""Actors that each control several seats, for worlds where messaging would dominate the cost."""

from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
import trio

from jostle.runtime.actors.group import ActorGroup
from jostle.runtime.actors.watchdog import Watchdog
from jostle.runtime.grouping import sort_by_seat
from jostle.runtime.messages import AgentAssignment
from jostle.worlds.arrays import Array
from jostle.worlds.protocol import Rows, WorldSetup, WorldSpec


class PooledActorGroup(ActorGroup):
    """An `ActorGroup` with one actor for every `spec.seats_per_actor` seats.

    An agent sees its seats as additional replicas, so each life still has separate memory.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        assignments: list[AgentAssignment],
        setup: WorldSetup,
        spec: WorldSpec,
        watchdog: Watchdog | None = None,
    ) -> None:
        self._seats_per_actor = seats_per_actor = spec.seats_per_actor
        self._actor_by_seat, self._offset_by_seat = np.zeros((2, spec.seats), np.int32)
        pooled_assignments = []
        actor_count = 0
        for assignment in assignments:
            first_actor = actor_count
            for seats in map(list, batched(assignment.seats, seats_per_actor, strict=False)):
                self._actor_by_seat[seats] = actor_count
                self._offset_by_seat[seats] = range(len(seats))
                actor_count += 1
            pooled_assignments.append(
                assignment._replace(seats=tuple(range(first_actor, actor_count)))
            )
        first_replica = setup.first_replica * seats_per_actor
        replicas = setup.replicas * seats_per_actor
        pooled_setup = replace(setup, first_replica=first_replica, replicas=replicas)
        super().__init__(
            nursery, pooled_assignments, pooled_setup, replace(spec, seats=actor_count), watchdog
        )

    async def act(self, rows: Rows) -> Array:
        virtual_replica = rows.replica * self._seats_per_actor + self._offset_by_seat[rows.seat]
        pooled_rows = rows._replace(seat=self._actor_by_seat[rows.seat], replica=virtual_replica)
        order, inverse_order = sort_by_seat(pooled_rows.seat, rows.status)
        return (await super().act(pooled_rows.select(order))).take(inverse_order, axis=0)

    async def get_agent_info(self, seat: int, replica: int) -> dict[str, Any]:
        virtual_replica = replica * self._seats_per_actor + int(self._offset_by_seat[seat])
        return await super().get_agent_info(int(self._actor_by_seat[seat]), virtual_replica)
