"""The `evaluate` command: score a population, without a coordinator or training aids."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jostle.runtime.messages import Fragment
from jostle.runtime.traces.files import Trace
from jostle.tools.config.import_paths import get_population_name, get_world_name
from jostle.tools.config.settings import Config, PathLike
from jostle.tools.csv_output import write_csv
from jostle.tools.evaluation.preparation import EvaluationPlan, prepare_evaluation
from jostle.tools.evaluation.recorder import Recorder, check_export_names
from jostle.tools.evaluation.rollout import Evaluation
from jostle.tools.evaluation.settings import read_evaluation_config
from jostle.tools.output_errors import OutputFailures
from jostle.tools.outputs import OutputFile, reserve_outputs
from jostle.tools.progress import print_messages
from jostle.tools.rendering import gifs
from jostle.tools.signal_handling import Interrupted, StopRequest, handle_stop_signals
from jostle.tools.training.run_directory import get_unfinished_warnings
from jostle.worlds.protocol import Ledger


def evaluate(
    population: PathLike | Callable[..., Any],
    world: str | object,
    *,
    agents: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    exits: Sequence[Sequence[float]] = (),
    trace: PathLike | None = None,
    gif: PathLike | None = None,
    csv: PathLike | None = None,
    config: Config = None,
    agent_class: str | None = None,
    watch: Callable[[Ledger], None] | None = None,
    **exports: PathLike | None,
) -> dict[str, Any]:
    """Run episodes of `world` with `population`, and return the scores.

    The keyword arguments take precedence over `config`.

    Args:
        population: A run directory, a population file, the name of a shipped population, an
            `Agent` subclass, or a function from a batch of observations to actions.
        world: A name such as `traffic:intersection`, a `World` subclass, or a PettingZoo
            environment's class or factory.
        agents: The number of agents present at one time. Defaults to the world's.
        episodes: The number of episodes. Defaults to the world's.
        seed: Selects the episodes. Defaults to 0.
        exits: Exit positions that replace the world's own: (column, row) on the grid, and in a
            building also (x1, y1, x2, y2), the ends of a door in metres.
        trace: A `.jsonl` or `.jsonl.gz` file in which to record every step.
        gif: A file in which to animate the first episode.
        csv: A file in which to write each episode's scores.
        config: A TOML file or a mapping of settings. A training run's config is accepted, and its
            training-only settings are ignored.
        agent_class: The import path of the agent class that acts for the population.
        watch: Called with each `Ledger` as it arrives.
        **exports: Files to write in the world's own formats, such as `fcd` on roads.

    Returns:
        The dictionary that `jostle eval --json` prints.

    Raises:
        InputError: If an argument or a setting is invalid, or an output file already exists.
        Interrupted: If a signal stops the evaluation. It carries the scores so far.
        OutputError: If an output cannot be written. It carries the scores, and the other outputs
            are saved.
    """
    source = get_population_name(population)
    world_name = get_world_name(world)
    arguments = {"agents": agents, "episodes": episodes, "seed": seed, "agent_class": agent_class}
    overrides = read_evaluation_config(config, source, world_name)
    overrides |= {key: value for key, value in arguments.items() if value is not None}
    plan = prepare_evaluation(source, world_name, overrides, exits)
    check_export_names(plan.world, exports)
    if gif is not None:
        gifs.check_gif_path(Path(gif).expanduser())
    with (
        handle_stop_signals() as stop,
        reserve_outputs(trace=trace, csv=csv, gif=gif, **exports) as outputs,
        tempfile.TemporaryDirectory() as temp_directory,
    ):
        session = _EvaluationSession(source, plan, outputs, Path(temp_directory), watch)
        result = session.run_episodes(stop)
        saved_paths = session.publish_outputs()
    session.failures.raise_recorded(result)
    if not session.evaluation.is_complete:
        summary = f"stopped after {result['episodes']} of {plan.settings.episodes} episodes"
        message = "; ".join([summary, *(f"saved {path}" for path in saved_paths)])
        raise Interrupted(stop.signal_number, result, message)
    return result


class _EvaluationSession:
    """Runs one evaluation and writes its output files. One file's failure affects no other.

    The traces and the exports are streamed while the episodes run. The CSV file and the GIF are
    written afterwards.
    """

    def __init__(
        self,
        source: str,
        plan: EvaluationPlan,
        outputs: dict[str, OutputFile],
        temp_directory: Path,
        watch: Callable[[Ledger], None] | None,
    ) -> None:
        self.evaluation = Evaluation(plan)
        self.failures = OutputFailures()
        self._source = source
        self._plan = plan
        self._outputs = outputs
        self._watch = watch
        self._traces = [outputs["trace"]] if "trace" in outputs else []
        if "gif" in outputs:  # it is drawn from a trace of its own
            self._traces.append(OutputFile(temp_directory / "gif-trace.jsonl"))

    def run_episodes(self, stop: StopRequest) -> dict[str, Any]:
        """Run until the episodes finish or `stop` is requested, and return the result."""
        unfinished_warnings = get_unfinished_warnings(self._source)
        print_messages(*self._plan.world.warnings, *unfinished_warnings)
        with ExitStack() as stack:
            recorder = Recorder(
                self._source, self._plan, self._traces, self._outputs, self.failures, stack
            )

            def consume_fragment(fragment: Fragment) -> None:
                recorder.write_fragment(fragment)
                if self._watch is not None:
                    self._watch(fragment.ledger)

            has_exports = not self._outputs.keys().isdisjoint(self._plan.world.kind.exports)
            traced_count = self._count_traced_episodes()
            self.evaluation.run_episodes(stop, consume_fragment, traced_count, has_exports)
            recorder.finish_exports()
            result = self.evaluation.build_result()
            if unfinished_warnings:
                result["unfinished_run"] = True
            if self._traces and self.evaluation.is_complete:
                recorder.finish_traces(self.evaluation.scores.get_episode_rows(), result)
        return result

    def publish_outputs(self) -> list[Path]:
        """Write the remaining outputs, move all to their final paths, and return those paths."""
        # An interrupted evaluation uses other names, so that the same command can be run again.
        prefix = "" if self.evaluation.is_complete else "stopped-"
        paths = []
        # The GIF is last, because it is slow to draw.
        for name, output in sorted(self._outputs.items(), key=lambda item: item[0] == "gif"):
            with self.failures.record_errors(output.path):
                if self._complete_output(name, output):
                    paths.append(output.publish(prefix))
            output.discard()
        return paths

    def _complete_output(self, name: str, output: OutputFile) -> bool:
        """Write `output` unless it was streamed, and return whether there is a file to publish."""
        if name == "csv":
            if can_write := bool(self.evaluation.finished_episodes):
                self._write_episode_csv(output)
            return can_write
        if name == "gif":
            trace = self._traces[-1]
            if can_write := self.evaluation.is_complete and trace.path not in self.failures.errors:
                gifs.write_gif(Trace(trace.temp_path), output.temp_path)
            return can_write
        return output.path not in self.failures.errors

    def _count_traced_episodes(self) -> int:
        return self._plan.settings.episodes if "trace" in self._outputs else len(self._traces)

    def _write_episode_csv(self, output: OutputFile) -> None:
        world = self._plan.world
        common_columns = {
            "population": self._source,
            "world": world.setup.name,
            "repairs": ", ".join(world.repairs),
        }
        scores = self.evaluation.scores.get_episode_rows()
        rows = [
            common_columns | {"episode": episode} | scores[episode]
            for episode in self.evaluation.finished_episodes
        ]
        write_csv(output.temp_path, list(rows[0]), rows)
