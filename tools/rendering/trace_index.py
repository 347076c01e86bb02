"""Read a trace in one pass into its episodes, lives, incidents and pose samples.

Reports, GIFs and custom figures all read traces through `TraceIndex`.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

import numpy as np

from jostle.runtime.traces.events import Event
from jostle.runtime.traces.files import Trace
from jostle.tools.rendering.samples import SampleSpool, pack_keys
from jostle.tools.rendering.trace_geometry import TraceGeometry
from jostle.worlds.arrays import Floats
from jostle.worlds.common.display_labels import DisplayLabels
from jostle.worlds.inputs import InputError

_MAX_REPLICAS_PER_WORLD = 1 << 20  # bounds the work that a damaged "world" event can cause

type SeriesChanges = list[
    tuple[int, float | str]
]  # each tick at which a value changed, and to what


@dataclass
class TracedEpisode:
    """One episode of one replica."""

    index: int  # in `TraceIndex.episodes`
    name: str
    geometry_index: int  # in `TraceIndex.geometries`
    lives: list[int] = field(default_factory=list)  # indices in `TraceIndex.lives`
    # Each change of signals: its tick, the signals' indices, and their new states.
    signals: list[tuple[int, list[int], list[int]]] = field(default_factory=list)
    # Each change of the closed areas: its tick, and the names of all that are then closed.
    closures: list[tuple[int, list[str]]] = field(default_factory=list)
    series: dict[str, dict[str, SeriesChanges]] = field(default_factory=dict)  # by chart and line
    last_tick: int = 0


@dataclass(slots=True)
class TracedLife:
    """One life, from its spawn to its end."""

    episode: int  # index in `TraceIndex.episodes`
    id: int  # unique within its replica, as passed to `jostle replay --agent`
    seat: int
    first_tick: int
    info: dict[str, Any]  # the facts that its agent and its world reported
    end_outcome: str | None = None  # from its "end" event; None if the trace ends first
    outcome: str | None = None  # `end_outcome`, or the kind of the incident that caused it
    stays: bool = False  # whether it is still in the world when its episode ends


@dataclass(slots=True)
class IncidentRecord:
    """A life's failure, or an incident that the world reported."""

    kind: str
    tick: int
    position: list[float]
    lives: list[int]  # indices in `TraceIndex.lives`, with the affected life first
    fatal: bool = False  # whether it ended a life
    elapsed_ticks: int = 0  # from its onset to `tick`
    cause: str = ""
    cause_position: list[float] | None = None


@dataclass
class _ReplicaCursor:
    """The reader's state for one replica."""

    episode: TracedEpisode
    life_indices: dict[int, int] = field(default_factory=dict)  # by life id
    step: Event = field(default_factory=dict)  # the latest "step" event
    failures: dict[int, IncidentRecord] = field(default_factory=dict)  # in `step`, by life index

    @cached_property
    def poses(self) -> dict[int, list[float]]:
        """The poses in `step` by life id, built on demand because few steps have an incident."""
        return dict(zip(self.step["lives"], self.step["poses"], strict=True))

    def set_step(self, step: Event) -> None:
        """Make `step` the latest step, and drop what was derived from the previous one."""
        self.step = step
        self.failures = {}
        self.episode.last_tick = max(self.episode.last_tick, step["tick"])
        vars(self).pop("poses", None)


class TraceIndex:
    """The contents of a trace, arranged for drawing.

    Args:
        trace: The trace to read.
        spool: An empty binary file that receives the pose samples. It must stay open while
            `samples` is in use.
        first_replica_only: Read only the first traced replica, until its world is replaced.

    Raises:
        InputError: The trace is damaged, or has no steps.
    """

    def __init__(self, trace: Trace, spool: IO[bytes], first_replica_only: bool = False) -> None:
        self.path = trace.path
        self.header = trace.header
        self.samples = SampleSpool(spool)
        self.geometries: list[TraceGeometry] = []
        self.episodes: list[TracedEpisode] = []
        self.lives: list[TracedLife] = []
        self.incidents: list[IncidentRecord] = []
        self.result: dict[str, Any] = {}  # the output of `eval --json`
        self.episode_scores: list[dict[str, Any]] = []  # the rows of `eval --csv`
        self._cursors: dict[int, _ReplicaCursor] = {}  # by replica
        self._default_geometry: dict[int, int] = {}  # geometry index, by replica
        self._geometry_indices: dict[str, int] = {}  # by the scenery's JSON
        self._episode_counts = Counter[int]()  # by replica
        with trace.report_malformed_events():
            self.world: str = self.header["world"]["name"]
            self.is_training: bool = self.header["world"]["training"]
            self.labels = read_labels(self.header)
            self.start_time_s = float(self.header["start_time_s"])
            for event in _iter_first_replica(trace) if first_replica_only else trace:
                self._handle_event(event)
            self._finalize()
        if not self.lives:
            raise InputError(f"{trace.path} holds no steps to show; see the setting trace_replicas")
        self.cut_short = trace.cut_short

    @property
    def has_positions(self) -> bool:
        """Whether positions vary. A world without positions reports zeros."""
        return bool((self.samples.min_position < self.samples.max_position).any())

    def compute_bounds(self, geometry_index: int) -> tuple[Floats, Floats]:
        """Return the minimum and maximum corners of a geometry or, if it is empty, of all rows."""
        extreme_positions = np.array([self.samples.min_position, self.samples.max_position])
        return self.geometries[geometry_index].compute_bounds(extreme_positions)

    def _handle_event(self, event: Event) -> None:
        match event["event"]:
            case "world":
                geometry_index = self._register_geometry(event["scenery"])
                for replica in _get_replica_range(event):
                    self._default_geometry[replica] = geometry_index
                    self._cursors.pop(replica, None)
            case "spawn":
                self._on_spawn(event)
            case "step":
                cursor = self._cursors[event["replica"]]
                cursor.set_step(event)
                self.samples.add_step(event, cursor.life_indices)
            case "end":
                self._on_end(event, self._cursors[event["replica"]])
            case "incident":
                self._on_incident(event, self._cursors[event["replica"]])
            case "facts":
                life_index = self._cursors[event["replica"]].life_indices[event["life"]]
                self.lives[life_index].info |= event["facts"]
            case "signals":
                change = event["tick"], event["changed"], event["states"]
                self._cursors[event["replica"]].episode.signals.append(change)
            case "closed":
                closure = int(event["tick"]), list(map(str, event["names"]))
                self._cursors[event["replica"]].episode.closures.append(closure)
            case "series":
                series = self._cursors[event["replica"]].episode.series
                for chart, values in event["values"].items():
                    for line, value in values.items():
                        changes = series.setdefault(chart, {}).setdefault(line, [])
                        changes.append((int(event["tick"]), value))
            case "scenery":
                episode = self._cursors[event["replica"]].episode
                episode.geometry_index = self._register_geometry(event["scenery"])
            case "episodes":
                self.episode_scores = list(map(dict, event["scores"]))
            case "finished" | "interrupted" if not self.is_training:
                self.result = {key: value for key, value in event.items() if key != "event"}

    def _register_geometry(self, scenery: dict[str, Any]) -> int:
        """Return the index of `scenery` in `geometries`, adding it if it is new."""
        index = self._geometry_indices.setdefault(json.dumps(scenery), len(self.geometries))
        if index == len(self.geometries):
            self.geometries.append(TraceGeometry.from_dict(scenery))
            self.samples.views = np.reshape(list(self.geometries[0].views.values()), (-1, 4))
        return index

    def _on_spawn(self, event: Event) -> None:
        replica = event["replica"]
        tick = int(event["tick"])
        if (cursor := self._cursors.get(replica)) is None:
            cursor = self._cursors[replica] = _ReplicaCursor(self._start_episode(replica))
        elif tick < cursor.episode.last_tick:  # training has restarted the replica
            cursor.episode = self._start_episode(replica)
        episode = cursor.episode
        cursor.life_indices[event["life"]] = len(self.lives)
        episode.lives.append(len(self.lives))
        info = dict(event["agent"])
        self.lives.append(
            TracedLife(episode.index, int(event["life"]), int(event["seat"]), tick, info)
        )

    def _start_episode(self, replica: int) -> TracedEpisode:
        previous_count = self._episode_counts[replica]
        self._episode_counts[replica] += 1
        if self.is_training:
            name = f"Replica {replica}, episode {previous_count}"
        else:
            name = f"Episode {replica}" + (", begun again" if previous_count else "")
        episode = TracedEpisode(len(self.episodes), name, self._default_geometry[replica])
        self.episodes.append(episode)
        return episode

    def _on_end(self, event: Event, cursor: _ReplicaCursor) -> None:
        """Record a life's outcome, and an incident if that outcome is a failure."""
        life_index = cursor.life_indices[event["life"]]
        life = self.lives[life_index]
        life.end_outcome = life.outcome = outcome = str(event["outcome"])
        if self.labels.is_incident(outcome):
            position = cursor.poses[event["life"]][:2]
            failure = IncidentRecord(outcome, event["tick"], position, [life_index], fatal=True)
            cursor.failures[life_index] = failure
            self.incidents.append(failure)

    def _on_incident(self, event: Event, cursor: _ReplicaCursor) -> None:
        """Record a reported incident, which replaces the failures that it caused in its step."""
        affected_id, *other_ids = event["lives"]
        # With action repeat, another party may have had no row yet, and so no "spawn" event.
        life_ids = [affected_id, *filter(cursor.life_indices.__contains__, other_ids)]
        lives = [cursor.life_indices[life_id] for life_id in life_ids]
        position = cursor.poses[affected_id][:2] if affected_id in cursor.poses else []
        incident = IncidentRecord(str(event["what"]), cursor.step["tick"], position, lives)
        incident.elapsed_ticks = int(event.get("elapsed_ticks", 0))
        incident.cause = str(event.get("cause", ""))
        incident.cause_position = event.get("cause_position")
        for life_index in lives:
            failure = cursor.failures.get(life_index)
            if not failure or not self.labels.is_failure_cause(incident.kind, failure.kind):
                continue
            if failure.lives:
                self.lives[life_index].outcome = incident.kind
                failure.lives = []  # marks it as replaced
            # A world may report one collision once for each party; each report is fatal.
            incident.fatal |= self.lives[life_index].outcome == incident.kind
        self.incidents.append(incident)

    def _finalize(self) -> None:
        """Drop incomplete and replaced records, align the ticks, and sort the incidents."""
        self.samples.flush_chunk()
        last_ticks = self.samples.latest["tick"]
        # A trace that was cut short may end between a life's spawn and its first row.
        del self.lives[len(last_ticks) :]
        for episode in self.episodes:
            episode.lives = [life for life in episode.lives if life < len(last_ticks)]
            episode.last_tick = int(last_ticks[episode.lives].max(initial=0))
        while self.episodes and not self.episodes[-1].lives:
            self.episodes.pop()
        for life, last_tick in zip(self.lives, last_ticks.tolist(), strict=True):
            life.stays = self._stays_in_world(life, last_tick)
        self.incidents = self._merge_collisions(
            incident for incident in self.incidents if incident.lives
        )
        for incident in self.incidents:
            if incident.fatal:  # use the last row of the life that it ended, not of an older wreck
                ticks = last_ticks[incident.lives].tolist()
                incident.tick = min(tick for tick in ticks if tick >= incident.tick)
        if unlocated := [incident for incident in self.incidents if not incident.position]:
            self._fill_missing_positions(unlocated)
        self.incidents.sort(
            key=lambda incident: (self.lives[incident.lives[0]].episode, incident.tick)
        )

    def _stays_in_world(self, life: TracedLife, last_tick: int) -> bool:
        """Return whether `life` was cut off by the end of its episode, or failed to evacuate."""
        if life.end_outcome != "timed_out":
            return life.end_outcome is None
        if self.labels.is_incident("timed_out"):
            return "remaining" in self.labels.exhibits and not self.is_training
        return last_tick >= self.episodes[life.episode].last_tick - 1

    def _merge_collisions(self, incidents: Iterable[IncidentRecord]) -> list[IncidentRecord]:
        """Keep only the first report of a fatal collision, which each party may report."""
        merged: dict[object, IncidentRecord] = {}
        for position, incident in enumerate(incidents):
            is_collision = incident.fatal and self.lives[incident.lives[0]].end_outcome == "crashed"
            key = (incident.kind, frozenset(incident.lives)) if is_collision else position
            merged.setdefault(key, incident)
        return list(merged.values())

    def _fill_missing_positions(self, incidents: list[IncidentRecord]) -> None:
        """Locate each incident at the latest earlier row of its affected life."""
        lives = np.array([incident.lives[0] for incident in incidents])
        target_keys = pack_keys(lives, np.array([incident.tick for incident in incidents]))
        for chunk in self.samples:
            keys = pack_keys(chunk["life"], chunk["tick"])
            order = np.argsort(keys)
            rows = order[np.searchsorted(keys[order], target_keys, side="right") - 1]
            is_match = (keys[rows] <= target_keys) & (chunk["life"][rows] == lives)
            for index in np.flatnonzero(is_match):
                incidents[index].position = chunk["position"][rows[index]].tolist()


def read_labels(header: dict[str, Any]) -> DisplayLabels:
    """Validate and return the display labels in a trace's header."""
    return DisplayLabels.model_validate(header["wording"])


def _get_replica_range(world_event: Event) -> range:
    setup = world_event["setup"]
    first_replica = setup["first_replica"]
    return range(first_replica, first_replica + min(setup["replicas"], _MAX_REPLICAS_PER_WORLD))


def _iter_first_replica(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the first replica's events and the "world" event before them, until it is reset."""
    replica = None
    for event in events:
        if replica is None:
            replica = event.get("replica")
            yield event
        elif event.get("replica") == replica:
            yield event
        elif event["event"] == "world" and replica in _get_replica_range(event):
            return
