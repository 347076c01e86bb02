"""The `sweep` command: train and evaluate every combination of seeds and settings in a file."""

import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import trio

from jostle.runtime.errors import ChildError, RunFailedError
from jostle.runtime.processes import supervisor
from jostle.runtime.processes.cluster import check_reachable, connect_cluster
from jostle.tools.config.hardware import count_cores
from jostle.tools.progress import create_progress_bar, print_messages
from jostle.tools.signal_handling import Interrupted, StopRequest, handle_stop_signals
from jostle.tools.sweeps.directory import open_sweep_directory, read_manifest
from jostle.tools.sweeps.executors import LocalExecutor, RayExecutor
from jostle.tools.sweeps.inputs import InputStore
from jostle.tools.sweeps.jobs import Job, Trial, build_trials
from jostle.tools.sweeps.plan import read_plan, to_nested_config
from jostle.tools.sweeps.results import FILE_NAME, write_results
from jostle.tools.text_output import format_value
from jostle.tools.training.run_directory import write_json
from jostle.worlds.inputs import InputError
from jostle.worlds.metrics import get_scores_class
from jostle.worlds.registry import get_world_kind

WRITE_DELAY_PER_ROW_S = 0.005  # limits the CPU time spent rewriting the result files
SUMMARY_SCORE_COUNT = 3


def sweep(
    file: str | os.PathLike[str], out: str | os.PathLike[str], cluster: str | None = None
) -> dict[str, Any]:
    """Run every job of the sweep `file` that has no result in the directory `out` yet.

    A failed job does not stop the others.

    Args:
        file: The sweep's TOML file.
        out: A new directory, or that of an earlier call, to resume it.
        cluster: `HOST:PORT` of a Ray cluster's head. By default the jobs run locally.

    Returns:
        "results", the path of `results.json`; the counts "rows" and "jobs_run"; and "failed", the
            names of the rows that failed.

    Raises:
        InputError: If the file is invalid or conflicts with `out`. No job has started then.
        Interrupted: If a signal stops the sweep.
    """
    plan = read_plan(file)
    if cluster is not None:
        check_reachable(cluster)
    directory = Path(out).expanduser()
    store = InputStore()
    trials = build_trials(plan, store, read_manifest(directory))
    with ExitStack() as stack:
        stack.enter_context(open_sweep_directory(directory, trials, store))
        warnings = (text for trial in trials for job in trial.jobs for text in job.warnings)
        print_messages(*dict.fromkeys(warnings))
        executor: LocalExecutor | RayExecutor = LocalExecutor(count_cores())
        if cluster is not None:
            connection = stack.enter_context(connect_cluster(cluster))
            connection.check_shared_directory(directory.absolute())
            executor = RayExecutor(connection)
        runner = _SweepRunner(Path(file).stem, directory.absolute(), trials, executor)
        stack.callback(runner.write_result_files)
        stack.enter_context(runner.bar)
        stop = stack.enter_context(handle_stop_signals())
        supervisor.run_async(lambda: runner.run_trials(plan.seeds, stop))
    rows = runner.build_rows()
    result = {
        "results": str(directory / FILE_NAME),
        "rows": len(rows),
        "jobs_run": runner.run_job_count,
        "failed": [row["name"] for row in rows if row["status"] == "failed"],
    }
    if stop.signal_number:
        raise Interrupted(stop.signal_number, result, "stopped; run the same command to resume")
    return result


class _SweepRunner:
    """Runs a sweep's pending jobs on an executor, and keeps the result files up to date."""

    def __init__(
        self, name: str, directory: Path, trials: list[Trial], executor: LocalExecutor | RayExecutor
    ) -> None:
        self._name = name
        self._directory = directory
        self._trials = trials
        self._executor = executor
        pending_count = sum(job.result is None for trial in trials for job in trial.jobs)
        self._job_finished = trio.Event()
        self.run_job_count = 0
        self.bar = create_progress_bar(name, max(pending_count, 1))

    async def run_trials(self, seeds: list[int], stop: StopRequest) -> None:
        """Run the trials seed by seed, so that a sweep that stops early covers every point."""
        seed_order = {seed: index for index, seed in enumerate(seeds)}
        async with trio.open_nursery() as background:
            background.start_soon(self._write_results_periodically)
            background.start_soon(stop.cancel_when_requested, background.cancel_scope)
            async with trio.open_nursery() as nursery:
                for trial in sorted(self._trials, key=lambda trial: seed_order[trial.seed]):
                    await nursery.start(self._run_trial, trial)
            background.cancel_scope.cancel()

    def write_result_files(self) -> None:
        write_results(self._directory, self._name, self.build_rows())

    def build_rows(self) -> list[dict[str, Any]]:
        return [_build_row(trial, job) for trial in self._trials for job in trial.evaluations]

    async def _write_results_periodically(self) -> None:
        """Rewrite the result files after jobs finish, at a rate limited by their size."""
        while True:
            self._job_finished = trio.Event()
            self.write_result_files()
            await trio.sleep(
                WRITE_DELAY_PER_ROW_S * sum(len(trial.evaluations) for trial in self._trials)
            )
            await self._job_finished.wait()

    async def _run_trial(self, trial: Trial, task_status: trio.TaskStatus[None]) -> None:
        """Run a trial's pending training job, and then its pending evaluations.

        `task_status` reports the start only once the training has cores. That admits trials one at
        a time, so evaluations do not queue behind every remaining training job.
        """
        training = trial.training
        if training is None or training.result is not None:
            task_status.started()
        else:
            await self._run_job(
                training, {"out": str(self._directory / training.output)}, task_status
            )
            if training.error is not None:
                self.bar.update(len(trial.evaluations))
                return
        async with trio.open_nursery() as nursery:
            for job in trial.evaluations:
                if job.result is None:
                    await nursery.start(self._run_evaluation, job, training)

    async def _run_evaluation(
        self, job: Job, training: Job | None, task_status: trio.TaskStatus[None]
    ) -> None:
        source = self._directory / training.output if training else job.settings["population"]
        await self._run_job(job, {"population": str(source)}, task_status)
        if job.result is not None:
            path = self._directory / job.output
            path.parent.mkdir(exist_ok=True)
            write_json(path, job.result)

    async def _run_job(
        self, job: Job, arguments: dict[str, str], task_status: trio.TaskStatus[None]
    ) -> None:
        """Run `job` in a worker, and store its result or its error in it."""
        log = self._directory / "logs" / f"{job.output.removesuffix('.json')}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        request = {
            "log": str(log),
            "directory": str(self._directory),
            "inputs": job.inputs,
            "world": job.settings["world"],
            "config": to_nested_config(job.settings),
        }
        verb = "train" if "out" in arguments else "score"
        try:
            async with self._executor.start_worker(job.core_count) as worker:
                task_status.started()
                job.result = await worker.send_request(request | arguments, math.inf)
            print_messages(f"{verb} {job.name}: {_format_job_summary(job.result)}")
        except (ChildError, InputError, RunFailedError) as error:
            job.error = str(error)
            print_messages(f"{verb} {job.name} failed: {error} (see {log})")
        self.run_job_count += 1
        self.bar.update(1)
        self._job_finished.set()


def _build_row(trial: Trial, evaluation: Job) -> dict[str, Any]:
    training = trial.training
    error = evaluation.error or (training and training.error)
    return {
        "name": evaluation.name,
        "seed": trial.seed,
        "train": training.varied if training else {},
        "eval": evaluation.varied,
        "run": training and training.output,
        "status": "failed" if error else "done" if evaluation.result else "waiting",
        "error": error,
        "training": training and training.result,
        "scores": evaluation.result,
    }


def _format_job_summary(result: Any) -> str:
    """Format a job's cost, after the scores that its world ranks highest if it is an evaluation."""
    titles = get_scores_class(get_world_kind(result.get("world", ""))).titles
    keys = [key for key in titles if result.get(key) is not None][:SUMMARY_SCORE_COUNT]
    scores = [f"{key.replace('_', ' ')} {format_value(key, result[key])}" for key in keys]
    cost = f"{result['agent_steps']:,} agent-steps in {result['seconds']:.1f} s"
    return ", ".join([*scores, cost])
