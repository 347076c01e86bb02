"""Run the training loop: start the shards and the coordinator, log, evaluate and checkpoint."""

import dataclasses
import shlex
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import trio

from jostle.agents.population import Population, pin_populations
from jostle.runtime.messages import OpenShard
from jostle.runtime.processes import supervisor
from jostle.runtime.processes.cluster import open_remote_shard_factory
from jostle.runtime.processes.supervisor import ShardConnection, Supervisor
from jostle.runtime.training.checkpoints import write_checkpoint
from jostle.runtime.training.coordinator import Coordinator, Schedule
from jostle.tools.config.defaults import list_user_imports
from jostle.tools.config.methods import Method
from jostle.tools.progress import refresh_until_started
from jostle.tools.signal_handling import Interrupted, StopRequest, handle_stop_signals
from jostle.tools.training.logger import TrainingLogger
from jostle.tools.training.periodic_evaluation import PeriodicEvaluator
from jostle.tools.training.preparation import build_assignments
from jostle.tools.training.run_directory import RunDirectory, write_json
from jostle.worlds.common.storage import attach_path_to_errors
from jostle.worlds.metrics import get_scores_class
from jostle.worlds.protocol import Ledger, World


@dataclasses.dataclass
class TrainingSession:
    """One uninterrupted period of training, in a run directory that the caller has locked.

    Attributes:
        run: The run's directory.
        world: The training world, used only for its setup, spec and metadata.
        method: The learning method, with the run's settings.
        population: The population to start from.
        checkpoint: The checkpoint to resume from, or None to start at the beginning.
        watch: Called with each `Ledger` as it arrives.
    """

    run: RunDirectory
    world: World
    method: Method
    population: Population
    checkpoint: dict[str, Any] | None = None
    watch: Callable[[Ledger], None] | None = None

    def run_to_end(self) -> dict[str, Any]:
        """Train until the budget is spent, and return the run's result.

        Raises:
            Interrupted: If a signal stops training, after a checkpoint has been saved.
        """
        with (
            handle_stop_signals() as stop,
            attach_path_to_errors(self.run.path),
            pin_populations(self.run.read_group_populations(self.method.settings)),
            ExitStack() as stack,
        ):
            coordinator = self._build_coordinator(stack)
            offsets = self.checkpoint and self.checkpoint["logger"]
            logger = TrainingLogger(stack, self.run, self.world, offsets)
            self.checkpoint = None  # frees the batch that it holds
            agent = self.method.get_agent_path(self.population, self.world.spec)
            evaluator = PeriodicEvaluator(self.run, self.world, self.method.settings, agent)
            supervisor.run_async(lambda: self._run_rounds(coordinator, logger, evaluator, stop))
            result = self._build_result(coordinator, evaluator)
            logger.trace.write_event("finished" if result["finished"] else "interrupted", **result)
        if result["finished"]:
            write_json(self.run.result_path, result)
        if stop.signal_number:
            message = f"stopped and saved; continue with `{self._format_resume_command()}`"
            raise Interrupted(stop.signal_number, result, message)
        return result

    def _format_resume_command(self) -> str:
        command = ["jostle", "resume", str(self.run.path)]
        for import_path in list_user_imports(self.world.setup.name, self.method.settings):
            command += ["--import", import_path]
        return shlex.join(command)

    def _build_coordinator(self, stack: ExitStack) -> Coordinator:
        """Start the shard processes, which `stack` closes, and return their coordinator."""
        method = self.method
        settings = self.method.settings
        spec = self.world.spec
        assignments = build_assignments(method, self.population, self.world)
        action_repeat = self.population.traits.get("action_repeat", 1)
        request = OpenShard(
            dataclasses.replace(
                self.world.setup, replicas=settings.replicas, action_repeat=action_repeat
            ),
            spec,
            assignments,
            settings.timeout_seconds,
            tuple(sorted(set(settings.trace_replicas))),
            method.get_reward_sharing(),
        )
        spawn: Callable[[], ShardConnection] = supervisor.spawn_local_shard
        if settings.cluster is not None:
            spawn = stack.enter_context(open_remote_shard_factory(settings.cluster))
        shard_requests = supervisor.split_into_shards(request, settings.shards)
        shards = [
            stack.enter_context(closing(Supervisor(request, spawn))) for request in shard_requests
        ]
        schedule = Schedule(
            settings.replicas,
            spec.seats,
            settings.fragment_steps,
            settings.steps,
            60 * (settings.minutes or 0),
            method.count_active_agents,
            get_scores_class(self.world.kind).compute_training_metrics,
            action_repeat,
            tuple(
                seat for assignment in assignments if assignment.frozen for seat in assignment.seats
            ),
        )
        coordinator = Coordinator(
            shards, method.learner(self.population), method.batcher(spec), schedule
        )
        if self.checkpoint is not None:
            coordinator.set_state(self.checkpoint["coordinator"])
        return coordinator

    async def _run_rounds(
        self,
        coordinator: Coordinator,
        logger: TrainingLogger,
        evaluator: PeriodicEvaluator,
        stop: StopRequest,
    ) -> None:
        """Run training rounds, with evaluations, snapshots and checkpoints as they fall due."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop.raise_when_urgent)
            nursery.start_soon(refresh_until_started, logger.bar)
            await coordinator.start(nursery)
            saved_at = trio.current_time()
            while not stop.signal_number:
                agent_steps = coordinator.totals.agent_steps
                if evaluator.is_due(agent_steps, coordinator.finished):
                    await self._save_checkpoint(coordinator, logger)
                    # This blocks the event loop, so the training shards are idle meanwhile.
                    evaluator.evaluate_population(coordinator.learner.population, agent_steps, stop)
                    coordinator.stopwatch.discard_elapsed()
                if coordinator.finished or stop.signal_number:
                    break
                previous_progress = coordinator.progress
                training_round = await coordinator.run_round()
                logger.log_round(training_round)
                if self.watch is not None:
                    for fragment in training_round.fragments:
                        self.watch(fragment.ledger)
                for fraction in self.method.settings.snapshots:
                    if previous_progress < fraction <= coordinator.progress:
                        coordinator.learner.population.save(self.run.get_snapshot_path(fraction))
                if trio.current_time() - saved_at >= self.method.settings.checkpoint_seconds:
                    saved_at = trio.current_time()
                    await self._save_checkpoint(coordinator, logger)
            await self._save_checkpoint(coordinator, logger)
            nursery.cancel_scope.cancel()

    async def _save_checkpoint(self, coordinator: Coordinator, logger: TrainingLogger) -> None:
        # Checkpoint first: a run without one must still have its initial population on disk.
        population = coordinator.learner.population
        if coordinator.totals.agent_steps:
            tree = {
                "population": vars(population),
                "revision": self.world.revision,
                "coordinator": await coordinator.get_state(),
                "logger": logger.get_offsets(),
            }
            write_checkpoint(self.run.checkpoint_path, tree)
            population.save(self.run.population_path)

    def _build_result(
        self, coordinator: Coordinator, evaluator: PeriodicEvaluator
    ) -> dict[str, Any]:
        totals = coordinator.totals
        return {
            "run": str(self.run.path),
            "finished": coordinator.finished and not evaluator.is_due(totals.agent_steps, True),
            "agent_steps": totals.agent_steps,
            "seconds": totals.seconds,
            "updates": totals.version,
            "faults": totals.faults,
            "weights_sha256": coordinator.learner.population.sha256,
        } | evaluator.get_best()
