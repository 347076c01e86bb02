"""Writes trace events through a private structlog logger."""

import errno
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import IO, Any

import numpy as np
import structlog

from jostle.runtime.messages import Fragment, TracedStep
from jostle.runtime.traces.events import iter_step_events
from jostle.runtime.traces.files import LINE_LIMIT_BYTES, VERSION
from jostle.worlds.arrays import Array, Ints
from jostle.worlds.common.display_labels import build_display_labels
from jostle.worlds.protocol import Annotations, Incident, Scenery, Status, World


class _BufferedLogger:
    """A structlog logger that does not flush each line, since flushing degrades compression."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def info(self, line: str) -> None:
        if len(line) + 1 >= LINE_LIMIT_BYTES:  # the line is ASCII
            reason = f"an event is past a trace's limit of {LINE_LIMIT_BYTES >> 20} MiB for a line"
            raise OSError(errno.EFBIG, reason)
        self._file.write(line + "\n")


def _move_event_key_first(_logger: object, _method: str, event: Any) -> dict[str, Any]:
    return {"event": event["event"], **event}


@dataclass
class _WrittenState:
    """One replica's annotations as last written. Only changes to them are written."""

    signals: Ints | int = -1
    closed: list[str] = field(default_factory=list)
    series: dict[tuple[str, str], float | str] = field(default_factory=dict)  # by chart and line
    tick: int = 0


class TraceWriter:
    """Writes events to an open text file, one JSON object on each line.

    Attributes:
        last_action_bytes: Each replica's latest actions, which its next digest includes.
    """

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._log = structlog.wrap_logger(
            _BufferedLogger(file),
            processors=[
                _move_event_key_first,
                structlog.processors.JSONRenderer(separators=(",", ":")),
            ],
            wrapper_class=structlog.BoundLogger,
            context_class=dict,
        ).bind()
        self.last_action_bytes: dict[int, bytes] = {}
        self._written = defaultdict[int, _WrittenState](_WrittenState)  # by replica
        self._sceneries: dict[int, dict[str, Any]] = {}  # from the latest "world" event, by replica

    def write_header(self, world: World, **fields: Any) -> None:
        """Write the "header" event, which describes `world`, with any additional `fields`."""
        self.write_event(
            "header",
            format="trace",
            version=VERSION,
            jostle=version("jostle"),
            world=asdict(world.setup),
            revision=world.revision,
            repairs=world.repairs,
            start_time_s=world.start_time_s,
            inputs=world.describe_inputs(),
            wording=build_display_labels(world.kind).model_dump(),
            **fields,
        )

    def write_event(self, name: str, **fields: Any) -> None:
        """Write an event and flush the file, so that killing the process cannot lose it."""
        self._log.info(name, **fields)
        self._file.flush()

    def write_fragment(self, fragment: Fragment) -> None:
        """Write the faults and the traced steps of `fragment`, and flush the file."""
        for fault in fragment.faults:
            self._log.info("fault", culprit=fault.component, reason=fault.reason)
        for step in fragment.traced_steps:
            self._write_step(step)
        self._file.flush()

    def _write_step(self, step: TracedStep) -> None:
        rows, actions, agent_infos, trace_start, annotations, commands = step
        if trace_start is not None:
            scenery = _serialize_scenery(trace_start.scenery)
            self._log.info("world", setup=asdict(trace_start.setup), scenery=scenery)
            self._sceneries |= dict.fromkeys(trace_start.setup.replica_ids, scenery)
            for replica in trace_start.setup.replica_ids:
                self.last_action_bytes.pop(replica, None)
                self._written.pop(replica, None)
        is_new = rows.status == Status.NEW.value
        new_lives = zip(rows.replica[is_new].tolist(), rows.life[is_new].tolist(), strict=True)
        info_by_life = dict(zip(new_lives, agent_infos, strict=True))
        action_replicas = rows.replica[rows.deciding]
        for replica, replica_annotations in zip(
            np.unique(rows.replica).tolist(), annotations, strict=True
        ):
            replica_rows = rows.select(rows.replica == replica)
            replica_actions = actions[action_replicas == replica]
            action_bytes = self.last_action_bytes.get(replica, b"")
            for event in iter_step_events(replica_rows, replica_actions, action_bytes):
                if event["event"] == "spawn":
                    event["agent"] = info_by_life[replica, event["life"]]
                elif event["event"] == "step" and replica_annotations.speeds is not None:
                    event["speeds"] = replica_annotations.speeds.astype(float).round(3).tolist()
                self._log.info(**event)
            self._write_annotations(replica_annotations, replica, event["tick"])
            self.last_action_bytes[replica] = replica_actions.tobytes()
        for command in commands:
            self._log.info("command", **command._asdict())

    def _write_annotations(self, annotations: Annotations, replica: int, tick: int) -> None:
        """Write one replica's facts and incidents, and its other annotations if they changed."""
        common_fields = {"replica": replica, "tick": tick}
        if annotations.scenery:
            scenery = _serialize_scenery(annotations.scenery)
            if scenery != self._sceneries.get(replica):
                self._log.info("scenery", **common_fields, scenery=scenery)
        for life, facts in annotations.facts:
            self._log.info("facts", **common_fields, life=life, facts=facts)
        for incident in annotations.incidents:
            self._log.info("incident", **common_fields, **_serialize_incident(incident))
        if tick < self._written[replica].tick:  # training has restarted the replica
            del self._written[replica]
        self._written[replica].tick = tick
        self._write_changes(annotations, self._written[replica], common_fields)

    def _write_changes(
        self, annotations: Annotations, written: _WrittenState, common_fields: dict[str, int]
    ) -> None:
        """Write the signals, closures and series that differ from `written`, and update it."""
        if annotations.signals is not None:
            changed = np.flatnonzero(annotations.signals != written.signals)
            written.signals = annotations.signals
            if len(changed):
                states = annotations.signals[changed].tolist()
                self._log.info("signals", **common_fields, changed=changed.tolist(), states=states)
        if (closed := sorted(annotations.closed)) != written.closed:
            written.closed = closed
            self._log.info("closed", **common_fields, names=closed)
        changed_series = defaultdict[str, dict[str, float | str]](dict)
        for chart, lines in annotations.series.items():
            for line, exact_value in lines.items():
                value = exact_value if isinstance(exact_value, str) else float(f"{exact_value:.6g}")
                if written.series.get((chart, line)) != value:
                    written.series[chart, line] = value
                    changed_series[chart][line] = value
        if changed_series:
            self._log.info("series", **common_fields, values=changed_series)


def _serialize_incident(incident: Incident) -> dict[str, Any]:
    """Convert `incident` to JSON types, without the fields that have their default values."""
    fields: dict[str, Any] = {"what": incident.what, "lives": list(map(int, incident.lives))}
    if incident.elapsed_ticks:
        fields["elapsed_ticks"] = int(incident.elapsed_ticks)
    if incident.cause:
        fields["cause"] = incident.cause
    if incident.cause_position is not None:
        fields["cause_position"] = np.asarray(incident.cause_position, float).round(2).tolist()
    return fields


def _serialize_scenery(scenery: Scenery) -> dict[str, Any]:
    """Convert `scenery` to JSON types, with coordinates rounded to two decimals."""

    def round_points(points: Array | Sequence[float]) -> Any:
        return np.asarray(points, float).round(2).tolist()

    def round_shapes(shapes: Mapping[str, Array | Sequence[float]]) -> dict[str, Any]:
        return {name: round_points(points) for name, points in shapes.items()}

    tables = ("areas", "lines", "views", "labels", "closable_areas", "paths")
    serialized = scenery._asdict() | {name: round_shapes(getattr(scenery, name)) for name in tables}
    return serialized | {
        "signals": [] if scenery.signals is None else round_points(scenery.signals)
    }
