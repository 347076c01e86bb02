"""The `replay` command: summarise, verify, export or animate a trace."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

from jostle.runtime.traces.files import Trace
from jostle.runtime.traces.verification import find_first_difference
from jostle.tools.config.settings import PathLike
from jostle.tools.csv_output import write_csv
from jostle.tools.output_errors import OutputFailures
from jostle.tools.outputs import reserve_outputs
from jostle.tools.rendering import gifs
from jostle.tools.rendering.canvas import Viewport
from jostle.worlds.inputs import InputError


def replay(
    trace: PathLike,
    *,
    verify: bool = False,
    gif: PathLike | None = None,
    csv: PathLike | None = None,
    colour: gifs.ColourMode = "outcome",
    ticks: range | None = None,
    view: Viewport | None = None,
    imports: Sequence[str] = (),
) -> dict[str, Any]:
    """Return a summary of a trace, and optionally verify, export or animate it.

    Args:
        trace: The trace file.
        verify: Whether to re-run the recorded actions and compare every tick.
        gif: A file in which to animate the first replica.
        csv: A file in which to write a row for each life at each step.
        colour: Whether the GIF colours agents by "outcome" or by "lcf".
        ticks: The ticks to include in the GIF. Defaults to all.
        view: The square area that the GIF shows, as (x, y, width). Defaults to the whole world.
        imports: The modules that the trace may import. Verifying a custom world needs its module.

    Returns:
        The dictionary that `jostle replay --json` prints. With `verify` it has "verified", and
            "difference", which describes the first mismatch or is None.

    Raises:
        InputError: If the trace is malformed, or an output file already exists.
        OutputError: If one output cannot be written. The other is saved.
    """
    trace_file = Trace(Path(trace).expanduser())
    if gif is not None:
        gifs.check_gif_path(Path(gif).expanduser())
    failures = OutputFailures()
    with reserve_outputs(csv=csv, gif=gif) as outputs, trace_file.report_malformed_events():
        result = _summarize_trace(trace_file)
        if verify:
            difference = find_first_difference(trace_file, imports)
            result |= {"verified": not difference, "difference": difference and str(difference)}
        if csv_output := outputs.get("csv"):
            first_row = next(_iter_trajectory_rows(trace_file), {})
            columns = [*(name for name in first_row if name != "outcome"), "outcome"]
            with failures.record_errors(csv_output.path), trace_file.report_malformed_events():
                write_csv(csv_output.temp_path, columns, _iter_trajectory_rows(trace_file))
                csv_output.publish()
            csv_output.discard()
        if gif_output := outputs.get("gif"):
            with failures.record_errors(gif_output.path), trace_file.report_malformed_events():
                gifs.write_gif(trace_file, gif_output.temp_path, colour, ticks, view)
                gif_output.publish()
    failures.raise_recorded(result)
    return result


def _summarize_trace(trace: Trace) -> dict[str, Any]:
    counts = Counter[str]()
    outcomes = Counter[str]()
    replicas = set[int]()
    agent_steps = 0
    last_tick = 0
    for event in trace:
        counts[event["event"]] += 1
        if event["event"] == "step":
            replicas.add(event["replica"])
            agent_steps += len(event["deciding"])
            last_tick = max(last_tick, event["tick"])
        elif event["event"] == "end":
            outcomes[event["outcome"]] += 1
    header = trace.header
    return {
        "world": header["world"]["name"],
        "repairs": header["repairs"],
        "revision": header["revision"],
        "seed": header["world"]["seed"],
        "replicas": len(replicas),
        "last_tick": last_tick,
        "agent_steps": agent_steps,
        "lives": counts["spawn"],
        "outcomes": dict(outcomes.most_common()),
        "updates": counts["update"],
        "faults": counts["fault"],
        "cut_short": trace.cut_short,
    }


def _iter_trajectory_rows(trace: Trace) -> Iterator[dict[str, Any]]:
    """Yield a CSV row for each life at each step. A discrete action is in the column `action_0`."""
    rows: dict[int, dict[str, Any]] = {}  # the latest step's, by life; its "end" events follow it
    for event in trace:
        if event["event"] == "end":
            rows[event["life"]]["outcome"] = event["outcome"]
        elif event["event"] == "step":
            yield from rows.values()
            step_columns = {"replica": event["replica"], "tick": event["tick"]}
            rows = {
                life: step_columns
                | {"life": life, "x": x, "y": y, "heading": heading, "reward": reward}
                for life, (x, y, heading), reward in zip(
                    event["lives"], event["poses"], event["rewards"], strict=True
                )
            }
            for life, action in zip(event["deciding"], event["actions"], strict=True):
                action_values = action if isinstance(action, list) else [action]
                rows[life] |= {f"action_{axis}": value for axis, value in enumerate(action_values)}
    yield from rows.values()


def iter_agent_history(trace: PathLike, agent: str) -> Iterator[str]:
    """Yield a line of text for each step of one life.

    Args:
        trace: The trace file.
        agent: `REPLICA:LIFE`, or `LIFE` for a life in the first traced replica.

    Raises:
        InputError: If `agent` is malformed, or the trace has no such life.
    """
    trace_file = Trace(Path(trace).expanduser())
    replica_text, _, life_text = agent.rpartition(":")
    try:
        replica = int(replica_text) if replica_text else None
        life = int(life_text.removeprefix("agent"))
    except ValueError:
        raise InputError(
            f"an agent is LIFE or REPLICA:LIFE, such as 7 or 2:7, not {agent!r}"
        ) from None
    with trace_file.report_malformed_events():
        yield from _iter_life_lines(trace_file, replica, life)


def _iter_life_lines(trace: Trace, replica: int | None, life: int) -> Iterator[str]:
    positions: list[tuple[float, float]] = []
    total_reward = 0.0
    for event in trace:
        replica = event.get("replica") if replica is None else replica
        if replica is None or event.get("replica") != replica:
            continue
        tick_label = f"tick {event['tick']:>5}"
        if event["event"] == "spawn" and event["life"] == life:
            agent_info = "".join(f", {name} {value}" for name, value in event["agent"].items())
            location = f"seat {event['seat']} of replica {replica}"
            yield f"{tick_label}  life {life} begins in {location}{agent_info}"
        elif event["event"] == "step" and life in event["lives"]:
            row = event["lives"].index(life)
            x, y, _ = event["poses"][row]
            reward = event["rewards"][row]
            positions.append((x, y))
            total_reward += reward
            action = dict(zip(event["deciding"], event["actions"], strict=True)).get(life)
            action_text = (
                " ".join(f"{value:+.2f}" for value in action)
                if isinstance(action, list)
                else action
            )
            action_suffix = "" if action is None else f"  action {action_text}"
            yield f"{tick_label}  at {x:8.2f} {y:8.2f}  reward {reward:+6.2f}{action_suffix}"
        elif event["event"] == "end" and event["life"] == life:
            distance = sum(starmap(math.dist, pairwise(positions)))
            outcome = event["outcome"].replace("_", " ")
            yield (
                f"{tick_label}  {outcome} after {len(positions) - 1} steps, "
                f"a distance of {distance:.1f} and a return of {total_reward:.2f}"
            )
            return
    if not positions:
        raise InputError(f"{trace.path} has no life {life} in replica {replica or 0}")
    yield "the trace ends before this life does"
