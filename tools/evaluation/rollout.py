"""Run an evaluation's episodes in shards, and accumulate the scores."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import trio

from jostle.runtime.messages import CollectFragment, Fragment
from jostle.runtime.processes import supervisor
from jostle.runtime.processes.supervisor import Supervisor
from jostle.runtime.training.episode_statistics import count_agent_steps
from jostle.tools.evaluation.preparation import EvaluationPlan
from jostle.tools.progress import create_progress_bar, print_faults, refresh_until_started
from jostle.tools.signal_handling import StopRequest
from jostle.worlds.arrays import Arrays
from jostle.worlds.metrics import get_scores_class
from jostle.worlds.protocol import Outcome, Status, World

MAX_FRAGMENT_ROWS = 500_000
MAX_FRAGMENT_STEPS = 100


def compute_fragment_steps(world: World) -> int:
    """Return the number of world steps to request at a time, limited by the rows that they give."""
    rows_per_step = world.spec.seats * (world.setup.replicas if world.batched else 1)
    return min(max(MAX_FRAGMENT_ROWS // rows_per_step, 1), MAX_FRAGMENT_STEPS)


class Evaluation:
    """Runs the episodes of an `EvaluationPlan` in shards, and accumulates their scores.

    Attributes:
        scores: The world's score accumulator.
        is_complete: Whether every episode has finished.
    """

    def __init__(self, plan: EvaluationPlan) -> None:
        self.scores = get_scores_class(plan.world.kind)(plan.world)
        self.is_complete = False
        self._plan = plan
        self._world = plan.world
        self._reports: list[Arrays] = []
        self._totals = {"faults": 0, "agent_steps": 0, "seconds": 0.0}
        self._spawn_counts = np.zeros(plan.world.setup.replicas, np.int64)
        self._end_counts = np.zeros_like(self._spawn_counts)
        self._outcome_counts = np.zeros(len(Outcome), np.int64)
        self._last_tick = 0
        self._latest_episodes: dict[int, int] = {}  # by the index of each running shard

    def run_episodes(
        self,
        stop: StopRequest,
        on_fragment: Callable[[Fragment], object] | None = None,
        traced_episode_count: int = 0,
        has_exports: bool = False,
    ) -> None:
        """Start the shards, and run until all episodes finish or `stop` is requested.

        Args:
            stop: Polled for a request to stop early.
            on_fragment: Called with each fragment, in a deterministic order.
            traced_episode_count: How many of the first episodes to record step by step.
            has_exports: Whether `on_fragment` writes one of the world's exports.
        """
        with ExitStack() as stack:
            request = self._plan.build_shard_request(traced_episode_count, has_exports)
            shard_requests = supervisor.split_into_shards(request, self._plan.settings.shards)
            shards = [
                stack.enter_context(closing(Supervisor(request))) for request in shard_requests
            ]
            bar = stack.enter_context(create_progress_bar(self._world.setup.name))

            async def collect_or_stop() -> None:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(stop.cancel_when_requested, nursery.cancel_scope)
                    nursery.start_soon(refresh_until_started, bar)
                    await self._collect_fragments(
                        shards, on_fragment, lambda fraction: bar.update(fraction - bar.n)
                    )
                    nursery.cancel_scope.cancel()

            supervisor.run_async(collect_or_stop)

    @property
    def finished_episodes(self) -> list[int]:
        """The indices of the episodes that have finished."""
        is_finished = (self._spawn_counts == self._end_counts) & (self._spawn_counts > 0)
        # If agents respawn, a shard's latest episode may continue although it is now empty.
        if self._world.kind.max_respawn_count:
            for episode in self._latest_episodes.values():
                is_finished[episode] = False
        return [int(episode) for episode in np.flatnonzero(is_finished | self.is_complete)]

    def build_result(self) -> dict[str, Any]:
        """Return the evaluation's result.

        If it was stopped, only the finished episodes are scored, or else the steps so far.
        """
        episodes = self.finished_episodes
        if self.is_complete:
            scores = self._plan.compute_scores(self.scores, self._reports)
        else:
            scores = (
                self.scores.compute_episode_results(episodes) if episodes else self._score_steps()
            )
        return self._plan.describe_episodes(len(episodes)) | scores | self._totals

    def _score_steps(self) -> dict[str, Any]:
        """Return the counts and the partial results of episodes that are all unfinished."""
        counts = zip(Outcome, self._outcome_counts.tolist(), strict=True)
        return {
            "partial": True,
            "last_tick": self._last_tick,
            "lives": int(self._spawn_counts.sum()),
            "outcomes": {outcome.name.lower(): count for outcome, count in counts if count},
        } | self.scores.compute_partial_results()

    async def _collect_fragments(
        self,
        shards: list[Supervisor],
        on_fragment: Callable[[Fragment], object] | None,
        on_progress: Callable[[float], object],
    ) -> None:
        """Process the shards' fragments until every shard has finished.

        The shards run concurrently, but are read in round-robin order so that traces are
        deterministic.
        """
        await supervisor.map_concurrently(Supervisor.start, shards)
        start_time = time.perf_counter()
        request = CollectFragment(compute_fragment_steps(self._world))

        async def forward_fragments(
            shard: Supervisor, send_channel: trio.MemorySendChannel[Fragment]
        ) -> None:
            while not (fragment := await shard.collect_fragment(request)).over:
                await send_channel.send(fragment)
            await send_channel.send(fragment)

        async with trio.open_nursery() as nursery:
            receive_channels = {}
            for shard_index, shard in enumerate(shards):
                send_channel, receive_channels[shard_index] = trio.open_memory_channel[Fragment](8)
                nursery.start_soon(forward_fragments, shard, send_channel)
            while receive_channels:
                for shard_index in list(receive_channels):
                    fragment = await receive_channels[shard_index].receive()
                    self._process_fragment(shard_index, fragment)
                    if on_fragment is not None:
                        on_fragment(fragment)
                    if fragment.over:
                        del receive_channels[shard_index]
                self._totals["seconds"] = time.perf_counter() - start_time
                self.is_complete = not receive_channels
                on_progress(1 if self.is_complete else self.scores.progress)

    def _process_fragment(self, shard_index: int, fragment: Fragment) -> None:
        ledger = fragment.ledger
        self.scores.add(ledger, fragment.records)
        print_faults(fragment.faults)
        self._totals["faults"] += len(fragment.faults)
        self._totals["agent_steps"] += count_agent_steps(ledger)
        self._reports += fragment.reports
        np.add.at(self._spawn_counts, ledger.replica[ledger.status == Status.NEW], 1)
        has_ended = ledger.status > Status.ACTING
        np.add.at(self._end_counts, ledger.replica[has_ended], 1)
        np.add.at(self._outcome_counts, ledger.outcome[has_ended], 1)
        self._last_tick = int(ledger.tick.max(initial=self._last_tick))
        if fragment.over:
            self._latest_episodes.pop(shard_index, None)
        elif len(ledger.replica):
            self._latest_episodes[shard_index] = int(ledger.replica.max())
