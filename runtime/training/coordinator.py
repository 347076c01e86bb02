"""The coordinator actor, which learns from one batch while the shards collect the next."""

import copy
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import trio

from jostle.learners.protocol import Learner
from jostle.runtime.errors import RunFailedError
from jostle.runtime.messages import CollectFragment, Fragment
from jostle.runtime.processes.supervisor import Supervisor, map_concurrently
from jostle.runtime.training.batches import Batcher
from jostle.runtime.training.episode_statistics import EpisodeStatisticsTracker, count_agent_steps
from jostle.runtime.training.stopwatch import Stopwatch
from jostle.worlds.arrays import Arrays
from jostle.worlds.metrics import EpisodeStatistics
from jostle.worlds.protocol import Ledger


class Schedule(NamedTuple):
    """The size and the budget of a training run."""

    replicas: int
    agents: int
    fragment_steps: int
    steps: int | None  # training ends after this many agent-steps, or else after `seconds`
    seconds: float
    get_agent_count: Callable[[int, float], int]  # (agents, progress) -> active agents
    compute_metrics: Callable[[EpisodeStatistics], dict[str, float]]
    action_repeat: int  # world steps for each step of a fragment
    frozen_seats: tuple[int, ...] = ()  # excluded from the step count and the metrics


@dataclass
class Totals:
    """Cumulative counters of a run. The field names are checkpoint keys and metric names."""

    agent_steps: int = 0
    seconds: float = 0.0
    version: int = 0  # of the weights, which is the number of updates so far
    faults: int = 0


class RoundResult(NamedTuple):
    """The output of one round of collecting and learning."""

    fragments: list[Fragment]  # empty in the last round
    metrics: dict[str, float]  # empty in the first round; NaN where not yet known


class Coordinator:
    """Runs training in rounds, each of which collects fragments and learns from the previous ones.

    The fragments that an update learns from were collected with the previous version of the
    weights. This lag is always exactly one version, so results do not depend on timing.

    A pipelined batcher starts in a thread of its own as soon as the fragments arrive. It therefore
    overlaps the rest of the update in progress, or the start of the next collection.
    """

    def __init__(
        self, shards: list[Supervisor], learner: Learner, batcher: Batcher, schedule: Schedule
    ):
        self.totals = Totals()
        self.learner = learner
        self._shards = shards
        self._batcher = batcher
        self._schedule = schedule
        self._episode_statistics = EpisodeStatisticsTracker(schedule.replicas, schedule.agents)
        self._pending_fragments: list[Fragment] = []
        self._pending_batch: Future[Arrays] | None = None  # None unless the batcher is pipelined
        self._background_thread = ThreadPoolExecutor(1)  # builds the batches, in order
        self.stopwatch = Stopwatch()

    @property
    def progress(self) -> float:
        """The completed fraction of the step or time budget, from 0 to 1."""
        if self._schedule.steps is not None:
            return min(self.totals.agent_steps / self._schedule.steps, 1.0)
        return min(self.totals.seconds / self._schedule.seconds, 1.0)

    @property
    def finished(self) -> bool:
        """Whether the budget is spent and every collected fragment has been learned from."""
        return self.progress == 1 and not self._pending_fragments

    async def start(self, nursery: trio.Nursery) -> None:
        """Start the shards, and run the stopwatch in `nursery` until that is cancelled."""
        self._update_agent_count()
        await map_concurrently(Supervisor.start, self._shards)
        nursery.start_soon(self.stopwatch.run)

    async def run_round(self) -> RoundResult:
        """Collect the next fragments while a worker thread learns from the pending ones.

        After a cancellation or an error the state is inconsistent, and must not be checkpointed.

        Raises:
            RunFailedError: If a shard keeps failing, or the update gives non-finite weights.
        """
        progress = self.progress
        totals = self.totals
        request = CollectFragment(
            self._schedule.fragment_steps,
            self.learner.population,
            totals.version,
            progress,
            self._batcher.is_pipelined,
        )
        self._update_agent_count()
        pending = self._pending_fragments
        metrics = dict[str, float]()
        learn = partial(self._run_update, pending, self._pending_batch, progress, metrics)
        async with trio.open_nursery() as nursery:
            if pending:
                nursery.start_soon(partial(trio.to_thread.run_sync, learn, abandon_on_cancel=True))
            active_shards = self._shards if progress < 1 else []
            fragments = await map_concurrently(
                lambda shard: shard.collect_fragment(request), active_shards
            )
            totals.agent_steps += sum(
                map(count_agent_steps, self._select_learner_ledgers(fragments))
            )
            self._set_pending_fragments(fragments)

        totals.faults += sum(len(fragment.faults) for fragment in fragments)
        totals.seconds += self.stopwatch.end_lap(is_last=progress == 1)
        if pending:
            lag = totals.version - pending[0].version
            totals.version += 1
            metrics = asdict(totals) | {"progress": self.progress, "lag": lag} | metrics
        return RoundResult(self._pending_fragments, metrics)

    async def get_state(self) -> dict[str, Any]:
        """Return the state of the shards, learner and batcher. Call between rounds."""
        # The batcher's state includes the effect of the pending batch, so that must be finished.
        batch = None
        if self._pending_batch is not None:
            batch = await trio.to_thread.run_sync(self._pending_batch.result)
        return {
            "shards": await map_concurrently(Supervisor.get_state, self._shards),
            "totals": asdict(self.totals),
            "learner": self.learner.state(),
            "batcher": self._batcher.state(),
            "episode_statistics": self._episode_statistics.get_state(),
            "pending_fragments": [
                {"ledger": part.ledger._asdict(), "reports": part.reports, "version": part.version}
                for part in self._pending_fragments
            ],
            "pending_batch": batch,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`. Call before `start`."""
        for shard, shard_state in zip(self._shards, state["shards"], strict=True):
            shard.set_state(shard_state)
        self.totals = Totals(**state["totals"])
        self.learner.restore(state["learner"])
        self._batcher.restore(state["batcher"])
        self._episode_statistics.set_state(state["episode_statistics"])
        fragments = [
            Fragment(Ledger(**part["ledger"]), part["reports"], [], [], part["version"], False)
            for part in state["pending_fragments"]
        ]
        if (batch := state["pending_batch"]) is None:
            self._set_pending_fragments(fragments)
        else:
            self._pending_fragments = fragments
            self._pending_batch = self._background_thread.submit(copy.deepcopy, batch)  # writable

    def _set_pending_fragments(self, fragments: list[Fragment]) -> None:
        """Keep `fragments` for the next update, and start their batch if that may overlap."""
        self._pending_batch = None
        if fragments and self._batcher.is_pipelined:
            self._pending_batch = self._background_thread.submit(
                self._batcher.batch, fragments, self.progress
            )
        self._pending_fragments = [fragment._replace(rollout={}) for fragment in fragments]

    def _update_agent_count(self) -> None:
        agent_count = self._schedule.get_agent_count(self._schedule.agents, self.progress)
        for shard in self._shards:
            shard.set_agent_count(agent_count)

    def _select_learner_ledgers(self, fragments: list[Fragment]) -> list[Ledger]:
        """Return the fragments' ledgers without the rows of frozen seats."""
        ledgers = [fragment.ledger for fragment in fragments]
        if not (frozen := self._schedule.frozen_seats):
            return ledgers
        return [ledger.select(~np.isin(ledger.seat, frozen)) for ledger in ledgers]

    def _run_update(
        self,
        fragments: list[Fragment],
        pending_batch: Future[Arrays] | None,
        progress: float,
        metrics: dict[str, float],
    ) -> None:
        """Learn from `fragments`, and add the episode and learner metrics to `metrics`."""
        episode_metrics = self._background_thread.submit(self._compute_episode_metrics, fragments)
        try:
            batch = (
                pending_batch.result()
                if pending_batch
                else self._batcher.batch(fragments, progress)
            )
            learner_metrics = self.learner.learn(batch, progress) if batch else {}
        except FloatingPointError as error:
            raise RunFailedError(f"{error}; try a lower learning rate") from None
        metrics |= episode_metrics.result() | learner_metrics

    def _compute_episode_metrics(self, fragments: list[Fragment]) -> dict[str, float]:
        """Add `fragments` to the episode statistics, and return their metrics, or else NaNs."""
        ledgers = self._select_learner_ledgers(fragments)
        schedule = self._schedule
        replica_steps = schedule.fragment_steps * schedule.action_repeat * schedule.replicas
        statistics = self._episode_statistics.add_ledgers(ledgers, replica_steps)
        return {
            name: float(value) if statistics.outcome_counts.any() else math.nan
            for name, value in schedule.compute_metrics(statistics).items()
        }
