"""Runs each agent of a shard as a trio task, and routes messages to those tasks."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import trio

from jostle.agents.population import Population
from jostle.agents.protocol import Agent, Percepts, Seat
from jostle.agents.registry import import_agent_class
from jostle.runtime.actors.mailbox import Mailbox
from jostle.runtime.actors.watchdog import AgentTimeout, Watchdog
from jostle.runtime.errors import RunFailedError, format_error
from jostle.runtime.grouping import find_seat_spans
from jostle.runtime.messages import AgentAssignment, Fault
from jostle.worlds.arrays import Array, Arrays
from jostle.worlds.common.jit import jit_no_refcount
from jostle.worlds.protocol import Rows, WorldSetup, WorldSpec

MAX_FAULTS_PER_SEAT = 5


class UpdateWeights(NamedTuple):
    """Request to call `Agent.adopt` with a newly published population."""

    population: Population
    progress: float


class GetAgentInfo(NamedTuple):
    """Request for `Agent.describe` of the life that has just started in `replica`."""

    replica: int


class GetReport(NamedTuple):
    """Request for `Agent.report`."""


class GetAgentState(NamedTuple):
    """Request for `Agent.state`."""


class SetAgentState(NamedTuple):
    """Request to call `Agent.restore` with `state`."""

    state: Arrays


class ReplaceAgent(NamedTuple):
    """Request to discard the actor's agent after a fault, and run `agent` instead."""

    agent: Agent


Message = (
    Percepts
    | UpdateWeights
    | GetAgentInfo
    | GetReport
    | GetAgentState
    | SetAgentState
    | ReplaceAgent
)
_make_percepts = partial(tuple.__new__, Percepts)  # skips the slow NamedTuple constructor


async def run_agent_actor(
    agent: Agent,
    mailbox: Mailbox[Message],
    send_reply: Callable[[int, Any], None],
    watchdog: Watchdog,
) -> None:
    """Handle the messages of one agent until cancelled.

    Args:
        agent: The agent to run.
        mailbox: The source of its messages.
        send_reply: Called with the seat and the result after each message. If the agent raises an
            exception, the result is that exception.
        watchdog: Informed of each message, so that it can interrupt an agent that hangs.
    """
    seat = agent.seat.number
    while True:
        message = await mailbox.receive()
        result: Any = None
        try:
            watchdog.current_message = message
            match message:
                case Percepts():
                    result = np.asarray(agent.act(message))
                case UpdateWeights(population, progress):
                    agent.adopt(population, progress)
                case GetAgentInfo(replica):
                    result = agent.describe(replica)
                case GetReport():
                    result = agent.report()
                case GetAgentState():
                    result = agent.state()
                case SetAgentState(state):
                    agent.restore({name: array.copy() for name, array in state.items()})
                case ReplaceAgent(replacement):
                    agent = replacement
            watchdog.current_message = None
        except (Exception, SystemExit, AgentTimeout) as error:
            watchdog.current_message = None
            result = error
        watchdog.reply_count += 1
        send_reply(seat, result)


class ActorGroup:
    """The actors of one shard, one for each seat.

    An actor starts at its seat's first message, since many seats of a large world stay empty.

    An agent that raises an exception, hangs or returns invalid actions is replaced by a new one,
    which receives the same message again. Any method may raise `RunFailedError` once a seat has had
    `MAX_FAULTS_PER_SEAT` faults.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        assignments: list[AgentAssignment],
        setup: WorldSetup,
        spec: WorldSpec,
        watchdog: Watchdog | None = None,
    ) -> None:
        """Start the first actor of each assignment. All tasks run in `nursery`.

        Raises:
            RunFailedError: If an agent's constructor fails.
        """
        self._nursery = nursery
        self._watchdog = watchdog or Watchdog()
        self._setup = setup
        self._spec = spec
        self._assignments = {
            seat: assignment for assignment in assignments for seat in assignment.seats
        }
        self._agent_classes = {
            assignment.agent: import_agent_class(assignment.agent) for assignment in assignments
        }
        self._learning_seats = [
            seat for seat in range(spec.seats) if not self._assignments[seat].frozen
        ]
        self._latest_weights: UpdateWeights | None = None
        self._action_shape = () if spec.action_choices else (spec.action_size,)
        self._empty_actions = np.empty(
            (0, *self._action_shape), np.int64 if spec.action_choices else np.float32
        )
        self._faults: list[Fault] = []
        self._fault_counts: Counter[int] = Counter()
        self._replies: dict[int, Any] = {}
        self._expected_reply_count = 0
        self._inbox: Mailbox[dict[int, Any]] = Mailbox()
        self._mailboxes: dict[int, Mailbox[Message]] = {}
        for assignment in assignments:
            for seat in assignment.seats[:1]:
                self._start_actor(seat)

    async def act(self, rows: Rows) -> Array:
        """Send each agent its rows of one step, and collect the actions.

        Args:
            rows: The step's rows, sorted by seat.

        Returns:
            One action for each row in `rows.deciding`, in order: float32 [rows, action size], or
            int64 [rows] for discrete actions.
        """
        if not len(rows.seat):
            return self._empty_actions
        seats, starts, stops, action_counts = find_seat_spans(rows.seat, rows.status).tolist()
        replica = rows.replica
        life = rows.life
        status = rows.status
        reward = rows.reward
        observation = rows.observation
        messages = {
            seat: _make_percepts(
                (replica[span], life[span], status[span], reward[span], observation[span])
            )
            for seat, span in zip(seats, map(slice, starts, stops, strict=True), strict=True)
        }
        replies = await self._send_requests(messages)
        while True:
            actions = self._concatenate_actions([replies[seat] for seat in seats], action_counts)
            if actions is not None:
                return actions
            for seat, action_count in zip(seats, action_counts, strict=True):
                if problem := self._find_action_error(replies[seat], action_count):
                    await self._restart_agent(seat, problem)
                    replies |= await self._send_requests({seat: messages[seat]})

    async def update_weights(self, population: Population, progress: float) -> None:
        """Publish `population` to every agent that is not frozen. `progress` is from 0 to 1."""
        self._latest_weights = UpdateWeights(population, progress)
        if self._learning_seats:
            await self._send_requests(dict.fromkeys(self._learning_seats, self._latest_weights))

    async def get_agent_info(self, seat: int, replica: int) -> dict[str, Any]:
        """Return the trace metadata of the life that has just started in `seat` of `replica`."""
        info: dict[str, Any] = (await self._send_requests({seat: GetAgentInfo(replica)}))[seat]
        return info

    async def collect_reports(self) -> list[Arrays]:
        """Return each seat's `Agent.report`, or an empty dictionary for a frozen or unused seat."""
        reports = await self._send_requests(dict.fromkeys(self._mailboxes, GetReport()))
        return [
            {} if self._assignments[seat].frozen else reports.get(seat, {})
            for seat in range(self._spec.seats)
        ]

    async def get_state(self) -> list[Arrays]:
        """Return each seat's `Agent.state`, for a checkpoint."""
        seats = range(self._spec.seats)
        states = await self._send_requests(dict.fromkeys(seats, GetAgentState()))
        return [states[seat] for seat in seats]

    async def set_state(self, states: list[Arrays]) -> None:
        """Restore each seat's agent from the result of `get_state`."""
        await self._send_requests({seat: SetAgentState(state) for seat, state in enumerate(states)})

    def pop_faults(self) -> list[Fault]:
        """Return and clear the faults recorded since the last call."""
        faults = self._faults
        self._faults = []
        return faults

    def _concatenate_actions(self, replies: list[Array], action_counts: list[int]) -> Array | None:
        """Concatenate the agents' actions, or return None if any is invalid.

        Validating the concatenated array once is cheaper than validating each reply.
        """
        try:
            if list(map(len, replies)) != action_counts:
                return None
            actions = np.concatenate([self._empty_actions, *filter(len, replies)])
        except TypeError, ValueError:
            return None
        if self._find_action_error(actions, len(actions)):
            return None
        return self._cast_actions(actions)

    def _find_action_error(self, actions: Array, expected_count: int) -> str | None:
        """Return a description of what is invalid in `actions`, or None if they are valid."""
        shape = (expected_count, *self._action_shape)
        if actions.shape not in (shape, shape if expected_count else (0,)):
            return f"its actions have shape {actions.shape}, not {shape}"
        if not expected_count:
            return None
        choice_count = self._spec.action_choices
        if actions.dtype.kind not in ("biu" if choice_count else "biuf"):
            return f"its actions are {actions.dtype}, not {self._empty_actions.dtype}"
        invalid_index = _find_invalid_action(self._cast_actions(actions).ravel(), choice_count)
        return f"it chose the action {actions.flat[invalid_index]}" if invalid_index >= 0 else None

    def _cast_actions(self, replies: Array) -> Array:
        return replies.astype(self._empty_actions.dtype, copy=False)

    def _start_actor(self, seat: int) -> Mailbox[Message]:
        """Create the agent of `seat`, start its task, and return its mailbox."""
        mailbox = self._mailboxes[seat] = Mailbox[Message]()
        self._nursery.start_soon(
            run_agent_actor, self._create_agent(seat), mailbox, self._store_reply, self._watchdog
        )
        return mailbox

    async def _send_requests(self, messages: Mapping[int, Message]) -> dict[int, Any]:
        """Send each seat its message and return the replies by seat, retrying after faults."""
        self._replies = {}
        self._expected_reply_count = len(messages)
        for seat, message in messages.items():
            (self._mailboxes.get(seat) or self._start_actor(seat)).post(message)
        replies = await self._inbox.receive()
        for seat in sorted([seat for seat in replies if isinstance(replies[seat], BaseException)]):
            await self._restart_agent(seat, format_error(replies[seat]))
            replies |= await self._send_requests({seat: messages[seat]})
        return replies

    def _store_reply(self, seat: int, reply: Any) -> None:
        self._replies[seat] = reply
        if len(self._replies) == self._expected_reply_count:
            self._inbox.post(self._replies)

    async def _restart_agent(self, seat: int, reason: str) -> None:
        """Record a fault, and replace the agent in `seat` with one that has the latest weights."""
        self._faults.append(Fault(f"agent {seat}", reason))
        self._fault_counts[seat] += 1
        if self._fault_counts[seat] >= MAX_FAULTS_PER_SEAT:
            raise RunFailedError(
                f"agent {seat} failed {MAX_FAULTS_PER_SEAT} times; last error: {reason}"
            )
        await self._send_requests({seat: ReplaceAgent(self._create_agent(seat))})
        if self._latest_weights is not None and seat in self._learning_seats:
            await self._send_requests({seat: self._latest_weights})

    def _create_agent(self, seat_index: int) -> Agent:
        setup = self._setup
        assignment = self._assignments[seat_index]
        is_learning = setup.training and not assignment.frozen
        seat = Seat(
            seat_index, setup.replica_ids, setup.seed, is_learning, self._spec.seats_per_actor
        )
        weights_source = assignment if assignment.frozen else self._latest_weights or assignment
        agent_class = self._agent_classes[assignment.agent]
        try:
            return agent_class(weights_source.population, seat)
        except (Exception, SystemExit) as error:
            raise RunFailedError(
                f"agent {seat_index} could not be built: {format_error(error)}"
            ) from error


@jit_no_refcount
def _find_invalid_action(values: Array, choice_count: int) -> int:
    """Return the index of the first non-finite or out-of-range value, or -1 if there is none."""
    for index, value in enumerate(values):
        if not (0 <= value < choice_count if choice_count else math.isfinite(value)):
            return index
    return -1
