"""Write TensorBoard logs synchronously. tensorboardX's writer thread would hang on a full disk."""

import time
from pathlib import Path

from jostle.worlds.common.import_blocking import block_torch_import

with block_torch_import():  # tensorboardX would import torch only for a type annotation
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary

WRITE_INTERVAL_S = 2.0


class TensorBoardWriter:
    """Writes training metrics as TensorBoard scalars, against agent-steps."""

    def __init__(self, directory: Path, agent_steps: int) -> None:
        """Start an event file in `directory`, and discard older events after `agent_steps`."""
        directory.mkdir(exist_ok=True)
        self._writer = EventsWriter(str(directory.resolve() / "events"), f".{time.time_ns()}")
        self._write_event(agent_steps + 1, session_log=SessionLog(status=SessionLog.START))
        self.agent_steps = agent_steps
        self._next_write_s = 0.0

    def write_metrics(self, metrics: dict[str, float]) -> None:
        """Write `metrics` if `WRITE_INTERVAL_S` has passed, or if the run has finished."""
        if metrics["seconds"] >= self._next_write_s or metrics["progress"] == 1:
            self._next_write_s = metrics["seconds"] + WRITE_INTERVAL_S
            self.agent_steps = int(metrics["agent_steps"])
            values = [
                Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()
            ]
            self._write_event(self.agent_steps, summary=Summary(value=values))

    def close(self) -> None:
        """Close the event file."""
        self._writer.close()

    def _write_event(self, step: int, **content: object) -> None:
        self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
        self._writer.flush()
