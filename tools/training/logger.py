"""Log training to the trace, `metrics.csv`, TensorBoard and the progress bar."""

import csv
import math
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from jostle.runtime.traces.writer import TraceWriter
from jostle.runtime.training.coordinator import RoundResult
from jostle.tools.progress import create_progress_bar, print_faults
from jostle.tools.training.run_directory import RunDirectory
from jostle.tools.training.tensorboard import TensorBoardWriter
from jostle.worlds.protocol import World

_PROGRESS_FORMATS = {
    "success_rate": "success {:.1%}",
    "arrivals_per_1000_steps": "arrivals {:.0f}",
    "life_return": "return {:.1f}",
    "lcf_mean_deg": "LCF {:.0f}°",
}


class TrainingLogger:
    """Writes each training round to the run's logs.

    Args:
        stack: Closes the logs on exit.
        run: The run's directory.
        world: The training world, which the trace's header describes.
        offsets: The result of `get_offsets` at the checkpoint being resumed, or None for a new run.
            The logs are truncated to that point, since later rounds will be repeated.
    """

    def __init__(
        self, stack: ExitStack, run: RunDirectory, world: World, offsets: dict[str, Any] | None
    ) -> None:
        start = offsets or {
            "trace": 0,
            "metrics": 0,
            "columns": [],
            "last_action_bytes": {},
            "agent_steps": 0,
        }
        self._trace_file = stack.enter_context(_open_truncated(run.trace_path, start["trace"]))
        self._metrics_file = stack.enter_context(
            _open_truncated(run.metrics_path, start["metrics"])
        )
        self._columns: list[str] = start["columns"]
        self.bar: tqdm[Any] = stack.enter_context(create_progress_bar(world.setup.name))
        self._tensorboard = stack.enter_context(
            closing(TensorBoardWriter(run.tensorboard_path, start["agent_steps"]))
        )
        self.trace = TraceWriter(self._trace_file)
        self.trace.last_action_bytes = {
            int(replica): bytes.fromhex(text)
            for replica, text in start["last_action_bytes"].items()
        }
        if offsets is None:
            self.trace.write_header(world, command="train")
        else:
            self.trace.write_event("resumed")

    def log_round(self, training_round: RoundResult) -> None:
        """Log a round's traced steps and faults, and its metrics if it made an update."""
        for fragment in training_round.fragments:
            self.trace.write_fragment(fragment)
            print_faults(fragment.faults)
        if metrics := training_round.metrics:
            finite_metrics = {
                name: value for name, value in metrics.items() if not math.isnan(value)
            }
            self.trace.write_event("update", **finite_metrics)
            self._write_metrics_row(list(metrics), finite_metrics)
            self._tensorboard.write_metrics(finite_metrics)
            self.bar.set_postfix_str(_format_progress(finite_metrics), refresh=False)
            self.bar.update(metrics["progress"] - self.bar.n)

    def get_offsets(self) -> dict[str, Any]:
        """Return the logs' current positions and state, to be stored in a checkpoint."""
        return {
            "trace": self._trace_file.tell(),
            "metrics": self._metrics_file.tell(),
            "agent_steps": self._tensorboard.agent_steps,
            "columns": self._columns,
            "last_action_bytes": {
                replica: actions.hex() for replica, actions in self.trace.last_action_bytes.items()
            },
        }

    def _write_metrics_row(self, columns: list[str], metrics: dict[str, float]) -> None:
        writer = csv.writer(self._metrics_file, lineterminator="\n")
        if not self._columns:
            self._columns = columns
            writer.writerow(self._columns)
        writer.writerow(
            round(metrics[name], 6) if name in metrics else "" for name in self._columns
        )
        self._metrics_file.flush()


def _open_truncated(path: Path, length: int) -> TextIO:
    """Open `path` for appending, after truncating it to at most `length` bytes."""
    file = path.open("a", encoding="utf-8")
    file.seek(file.truncate(min(length, file.tell())))
    return file


def _format_progress(metrics: dict[str, float]) -> str:
    """Format the progress bar's metrics, omitting those that are absent or zero."""
    parts = [
        template.format(metrics[name])
        for name, template in _PROGRESS_FORMATS.items()
        if metrics.get(name)
    ]
    if metrics["version"] > 1:  # one update is too few to measure the speed
        parts.append(f"{metrics['agent_steps'] / metrics['seconds']:,.0f} steps/s")
    return ", ".join(parts)
