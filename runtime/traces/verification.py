"""Replays a trace's actions in its world, and finds the first event that differs."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jostle.runtime.traces.events import Event, iter_step_events
from jostle.runtime.traces.files import Trace
from jostle.runtime.world_process import SeatSortedWorld
from jostle.worlds.arrays import Array
from jostle.worlds.common.plugins import check_imports_allowed
from jostle.worlds.inputs import InputError
from jostle.worlds.migrations.revisions import get_legacy_options
from jostle.worlds.protocol import Command, WorldSetup
from jostle.worlds.registry import get_user_import_path, open_world

MAX_EMPTY_STEPS = 10_000  # consecutive steps without rows, after which a replay stops


class Difference(NamedTuple):
    """The first point at which a trace and its replay disagree."""

    line: int
    replica: int
    tick: int
    what: str

    def __str__(self) -> str:
        return f"tick {self.tick} of replica {self.replica} (line {self.line}) differs: {self.what}"


class _ReplicaVerifier:
    """Replays one replica on its own. Replicas are independent, so the results are the same."""

    def __init__(self, setup: WorldSetup, replica: int) -> None:
        self._world = open_world(replace(setup, first_replica=replica, replicas=1))
        self._actions: Array = np.empty(0)
        self._commands = deque[Command]()
        self._expected_events = self._iter_events()

    def compare_event(self, recorded: Event) -> str | None:
        """Compare `recorded` with the replay's next event, and describe any mismatch.

        A command is stored instead, and applied at its tick.
        """
        if recorded["event"] == "command":
            self._commands.append(Command._make(recorded[field] for field in Command._fields))
            return None
        expected = next(self._expected_events, None)
        if expected is None:
            return f"the trace has a {recorded['event']}, but the episode is over"
        if recorded["event"] != expected["event"]:
            return f"the trace has {recorded['event']!r}, but the world gives {expected['event']!r}"
        if keys := [key for key in expected if key != "actions" and recorded[key] != expected[key]]:
            return f"the {recorded['event']} event's {', '.join(keys)}"
        return self._set_actions(recorded["actions"]) if "actions" in expected else None

    def close(self) -> None:
        self._world.close()

    def _set_actions(self, recorded: list[object]) -> str | None:
        """Store the recorded actions for the next step, or describe why they are invalid."""
        choice_count = self._world.spec.action_choices
        placeholder = self._actions
        actions = np.array(recorded, np.float64)
        if actions.shape != placeholder.shape and (len(actions) or len(placeholder)):
            return f"its actions have shape {actions.shape}, not {placeholder.shape}"
        allowed = (
            np.isin(actions, np.arange(choice_count)) if choice_count else np.abs(actions) < 3e38
        )
        if not allowed.all():
            return f"{actions[~allowed][0]} is not an action"
        self._actions = actions.astype(placeholder.dtype).reshape(placeholder.shape)
        return None

    def _iter_events(self) -> Iterator[Event]:
        world = SeatSortedWorld(self._world)
        spec = self._world.spec
        shape, dtype = ((), np.int64) if spec.action_choices else ((spec.action_size,), np.float32)
        rows = world.reset().rows
        action_bytes = b""
        step_count = 0
        empty_step_count = 0
        while empty_step_count < MAX_EMPTY_STEPS or self._commands:
            self._actions = np.zeros((rows.deciding.sum(), *shape), dtype)
            empty_step_count = 0 if len(rows.seat) else empty_step_count + 1
            if len(rows.seat):
                yield from iter_step_events(rows, self._actions, action_bytes)
                action_bytes = self._actions.tobytes()
            while self._commands and self._commands[0].tick <= step_count:
                self._world.apply_command(self._commands.popleft())
            if self._world.over:
                return
            rows = world.step(self._actions).rows
            step_count += 1


def find_first_difference(trace: Trace, imports: Sequence[str] = ()) -> Difference | None:
    """Replay `trace`, and return the first difference, or None if every event matches.

    Args:
        trace: The trace to verify.
        imports: The user modules that may be imported to build its world.

    Raises:
        InputError: If the trace has no steps, or its world is not repeatable, has another revision,
            or needs a module that is not in `imports`.
    """
    setup = WorldSetup(**trace.header["world"])
    check_imports_allowed(trace.path, [get_user_import_path(setup.name), setup.reward], imports)
    world = open_world(setup)
    revision = trace.header["revision"]
    legacy_options = get_legacy_options(setup, revision) if revision < world.revision else {}
    if legacy_options:
        world = open_world(_merge_options(setup, legacy_options))
    if trace.header["revision"] != world.revision:
        raise InputError(
            f"{trace.path} comes from revision {trace.header['revision']} of {setup.name}, and "
            f"this jostle has revision {world.revision}: it can be shown, but not verified"
        )
    if not world.repeatable:
        raise InputError(
            f"{setup.name} ignores its seed, so it is not repeatable: "
            f"{trace.path} can be shown, but not verified"
        )
    if world.batched:
        return _verify_shard(trace, None, legacy_options)
    # An unbatched world can be open only once in a process, so verify one shard at a time.
    shards = {event["setup"]["first_replica"] for event in trace if event["event"] == "world"}
    differences = (
        _verify_shard(trace, shard, legacy_options) for shard in sorted(shards) or [None]
    )
    return min(filter(None, differences), default=None)


def _merge_options(setup: WorldSetup, options: Mapping[str, Any]) -> WorldSetup:
    return replace(setup, options={**setup.options, **options})


def _verify_shard(
    trace: Trace, shard: int | None, legacy_options: Mapping[str, Any]
) -> Difference | None:
    """Verify the shard whose first replica is `shard`, or all shards if that is None."""
    setups: dict[int, WorldSetup] = {}
    verifiers: dict[int, _ReplicaVerifier] = {}
    has_steps = False
    try:
        for event in trace:
            if event["event"] == "world" and shard in (None, event["setup"]["first_replica"]):
                setup = _merge_options(WorldSetup(**event["setup"]), legacy_options)
                header_setup = WorldSetup(**trace.header["world"])
                if (setup.name, setup.reward) != (header_setup.name, header_setup.reward):
                    raise InputError(
                        f"{trace.path}, line {trace.line} names another world or reward"
                    )
                setups |= dict.fromkeys(setup.replica_ids, setup)
                _close_verifiers(
                    verifiers, [replica for replica in verifiers if replica in setup.replica_ids]
                )
            if event["event"] not in ("spawn", "step", "end", "command"):
                continue
            if (replica := event["replica"]) not in setups and shard is not None:
                continue
            if replica not in verifiers:
                _close_verifiers(verifiers, [] if shard is None else list(verifiers))
                verifiers[replica] = _ReplicaVerifier(setups[replica], replica)
            has_steps |= event["event"] != "command"
            if mismatch := verifiers[replica].compare_event(event):
                return Difference(trace.line, replica, event["tick"], mismatch)
    finally:
        _close_verifiers(verifiers, list(verifiers))
    if not has_steps and shard is None:
        raise InputError(f"{trace.path} holds no steps to verify; see the setting trace_replicas")
    return None


def _close_verifiers(verifiers: dict[int, _ReplicaVerifier], replicas: list[int]) -> None:
    for replica in replicas:
        verifiers.pop(replica).close()
