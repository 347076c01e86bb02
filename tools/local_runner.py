"""Step one replica of a world with its agents, all in the caller's process."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jostle.agents.function import FunctionAgent
from jostle.agents.neural.policy import layers
from jostle.agents.protocol import Agent, Percepts, Seat
from jostle.agents.registry import DEFAULT_AGENTS, import_agent_class
from jostle.runtime.control_commands import build_control_commands
from jostle.runtime.grouping import sort_by_seat
from jostle.runtime.messages import AgentAssignment, ControllerAssignment, TracedStep, TraceStart
from jostle.worlds.arrays import Array
from jostle.worlds.envs.spaces import select_valid_actions
from jostle.worlds.kinds import WorldKind
from jostle.worlds.protocol import Command, Controllers, Rows, Status, World

type ActionEditor = Callable[[Rows, Array], object]


class LocalRunner:
    """A world of one replica, which it resets, and the agents that act in it.

    Args:
        assignments: The agents of all its seats.
        controllers: The agents of its controllers, if it has any.
        is_traced: Whether to collect `traced_steps`.

    Attributes:
        rows: The latest step's rows, which await actions.
        step_count: The steps since the reset, and `agent_step_count` the actions in them.
        traced_steps: The steps that have their actions, until the caller clears this list.
    """

    def __init__(
        self,
        world: World,
        assignments: Sequence[AgentAssignment],
        controllers: ControllerAssignment | None,
        is_traced: bool = False,
    ) -> None:
        self.world = world
        self.step_count = 0
        self.agent_step_count = 0
        self.traced_steps: list[TracedStep] = []
        self._is_traced = is_traced
        self._commands: list[Command] = []
        self._agents = _LocalAgents(assignments, world, world.setup.seed)
        self._controllers = None
        if controllers and world.controllers:
            # A generated map has its own number of controllers for each seed.
            seats = tuple(range(world.controllers.spec.seats))
            assignment = controllers.assignment._replace(seats=seats)
            self._controllers = _LocalAgents([assignment], world.controllers, world.setup.seed)
        self.rows = world.reset()

    def send_command(self, name: str, **arguments: Any) -> None:
        """Apply a command of the world, and keep it for the trace.

        Raises:
            InputError: If the world refuses it.
        """
        replica = self.world.setup.first_replica
        self._apply_command(Command(replica, self.step_count, name, arguments))

    def step_world(self, edit_actions: ActionEditor | None = None) -> None:
        """Let all agents act, and step the world once.

        Args:
            edit_actions: Called with `rows` and the deciding rows' actions, which it may change.
                The agents act for those rows too, so that their memory is current.
        """
        if self._controllers and (rows := self.world.get_controller_rows()) is not None:
            control_actions = self._controllers.act(rows)
            for command in build_control_commands(rows, control_actions, self.step_count):
                self._apply_command(command)
        actions = self.choose_actions(edit_actions)
        self.rows = self.world.step(actions)
        self.step_count += 1
        self.agent_step_count += len(actions)

    def choose_actions(self, edit_actions: ActionEditor | None = None) -> Array:
        """Return the actions for `rows`, and add that step to the trace. Call it once a step."""
        actions = self._agents.act(self.rows)
        if edit_actions is not None:
            edit_actions(self.rows, actions)
        if self._is_traced:
            self.traced_steps.append(self._build_traced_step(actions))
            self._commands = []
        return actions

    def _apply_command(self, command: Command) -> None:
        self.world.apply_command(command)
        if self._is_traced:
            self._commands.append(command)

    def _build_traced_step(self, actions: Array) -> TracedStep:
        """Return the latest step as a shard would, with its rows sorted by seat."""
        world = self.world
        row_order, action_order = sort_by_seat(self.rows.seat, self.rows.status)
        rows = self.rows.select(row_order)
        new_seats = rows.seat[rows.status == Status.NEW.value].tolist()
        return TracedStep(
            rows,
            actions[np.argsort(action_order)],
            list(map(self._agents.describe_life, new_seats)),
            None if self.step_count else TraceStart(world.setup, world.scenery()),
            [world.annotate(rows)] if len(rows.seat) else [],
            self._commands,
        )


class _LocalAgents:
    """The agents of one replica. Identical ones are batched, and each is created on first use."""

    def __init__(
        self, assignments: Sequence[AgentAssignment], world: World | Controllers, seed: int
    ) -> None:
        self._spec = world.spec
        self._definitions: list[tuple[AgentAssignment, Seat]] = []
        self._agents: dict[int, Agent] = {}
        self._agent_by_seat, self._slot_by_seat = np.zeros((2, world.spec.seats), np.int32)
        for assignment in filter(lambda assignment: assignment.seats, assignments):
            seat_groups = (
                [assignment.seats]
                if _can_batch_agents(assignment, world.kind)
                else [(seat,) for seat in assignment.seats]
            )
            for seats in map(list, seat_groups):
                self._agent_by_seat[seats] = len(self._definitions)
                self._slot_by_seat[seats] = range(len(seats))
                seat = Seat(
                    seats[0], range(len(seats)), seed, training=False, seats_per_actor=len(seats)
                )
                self._definitions.append((assignment, seat))

    def act(self, rows: Rows) -> Array:
        """Return a validated action for each deciding row."""
        agent_indices = self._agent_by_seat[rows.seat]
        slot = self._slot_by_seat[rows.seat]
        deciding = rows.deciding
        columns = slot, rows.life, rows.status, rows.reward, rows.observation
        actions = np.empty((len(slot), self._spec.action_size), np.float32)
        for agent_index in set(agent_indices.tolist()):
            mask = agent_indices == agent_index
            agent_actions = self._get_agent(agent_index).act(
                Percepts._make([column[mask] for column in columns])
            )
            actions[mask & deciding] = np.reshape(agent_actions, (-1, self._spec.action_size))
        used_rows = np.flatnonzero(deciding)
        return select_valid_actions(
            actions, used_rows, self._spec, lambda row: f"agent {rows.seat[row]}"
        )

    def describe_life(self, seat: int) -> dict[str, Any]:
        """Return the trace metadata of the life that has just started in `seat`."""
        agent = self._get_agent(int(self._agent_by_seat[seat]))
        return agent.describe(int(self._slot_by_seat[seat]))

    def _get_agent(self, index: int) -> Agent:
        if index not in self._agents:
            assignment, seat = self._definitions[index]
            self._agents[index] = import_agent_class(assignment.agent)(assignment.population, seat)
        return self._agents[index]


def _can_batch_agents(assignment: AgentAssignment, kind: WorldKind) -> bool:
    """Return whether the assignment's agents behave the same in every seat."""
    if assignment.agent == DEFAULT_AGENTS["policy"]:
        return len(layers(assignment.population.arrays, "policy")[0].weight) == 1
    is_function = issubclass(import_agent_class(assignment.agent), FunctionAgent)
    return is_function or assignment.agent in kind.baselines.values()
