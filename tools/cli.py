"""The `jostle` command line. Each subcommand imports its code lazily, to keep `--help` fast."""

import atexit
import errno
import gc
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from jostle import tools
from jostle.runtime.processes.stderr import SafeStderr

_DISK_FAILURE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_NUMBER_PATTERN = re.compile(r"-?(\d+\.?\d*|\.\d+)")
_FILE_PATH = click.Path(dir_okay=False, path_type=Path)

_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
_agents_option = click.option(
    "--agents", type=int, help="Number of agents present at one time.  [default: set by the world]"
)
_seed_option = click.option("--seed", type=int, help="Random seed.  [default: 0]")
_config_option = click.option("--config", type=_FILE_PATH, help="A TOML file of settings.")
_agent_class_option = click.option(
    "--agent-class", metavar="MODULE.CLASS", help="Use this agent class instead of the default."
)
_set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override one setting, in TOML syntax. May be repeated.",
)
_import_option = click.option(
    "--import",
    "imports",
    multiple=True,
    metavar="MODULE",
    help="Allow the file to import this module. By default it may import none.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="jostle")
def jostle() -> None:
    """Train and evaluate decentralised learning agents, in traffic and in crowds.

    \b
    WORLD       traffic:SCENE, metadrive:SCENE, roads:FILE, roads:town, building:FILE,
                signals:FILE, signals:town, sumo:FILE,
                grid:room, grid:PLAN, pettingzoo:MODULE or python:MODULE.CLASS
    SCENE       intersection, roundabout, bottleneck, tollgate, parking or pgmap
    POPULATION  a run directory, a population file, a SCENE, `city`, `walkers`,
                `evacuation`, `follower`, `adaptive`, `fixed-time`, `actuated`,
                `max-pressure`, `greedy` or python:MODULE.CLASS
    """


@jostle.command()
@click.argument("world")
@click.option("--out", required=True, metavar="RUN", help="A new or empty directory for the run.")
@click.option(
    "--algo",
    help="Learning method: q, copo, ippo, mean-field, concat, mappo, curriculum, own or "
    "python:MODULE.NAME.  [default: set by the world]",
)
@_agents_option
@_seed_option
@click.option("--steps", type=int, help="Stop after this many agent-steps.")
@click.option(
    "--minutes", type=float, help="Stop after this many minutes.  [default: 5, when driving]"
)
@click.option("--device", help="The learner's device: auto, cpu, cuda or cuda:N.  [default: auto]")
@_config_option
@_set_option
@_agent_class_option
@click.option("--init-from", metavar="POPULATION", help="Fine-tune this population.")
@click.option(
    "--reward",
    metavar="MODULE.FUNCTION",
    help="Replace the world's reward with this function of a step's rows.",
)
@_json_option
def train(as_json: bool, config: Path | None, assignments: tuple[str], **options: Any) -> None:
    """Train a population in WORLD."""
    from jostle.tools.config.settings import read_config

    _run_command(lambda: tools.train(config=read_config(config, assignments), **options), as_json)


@jostle.command()
@click.argument("run")
@click.option("--device", help="The learner's device.  [default: the run's, if it is available]")
@click.option("--more-steps", type=int, help="Extend a finished run by this many agent-steps.")
@click.option("--more-minutes", type=float, help="Extend a finished run by this many minutes.")
@_import_option
@_json_option
def resume(as_json: bool, **options: Any) -> None:
    """Continue a stopped RUN from its last checkpoint, or extend a finished one."""
    _run_command(lambda: tools.resume(**options), as_json)


def _parse_exits(_context: object, _option: object, texts: tuple[str]) -> list[list[float]]:
    """Parse each `--exit` value, `X,Y` or `X1,Y1,X2,Y2`, as a list of numbers."""
    exits = []
    for text in texts:
        numbers = [number.strip() for number in text.split(",")]
        if len(numbers) not in (2, 4) or not all(map(_NUMBER_PATTERN.fullmatch, numbers)):
            raise click.BadParameter(
                f"{text!r} is not a column and a row, such as 3,0, or a door's ends in metres"
            )
        exits.append([float(number) if "." in number else int(number) for number in numbers])
    return exits


@jostle.command("eval")
@click.argument("population")
@click.option("--world", required=True, metavar="WORLD", help="The world to evaluate in.")
@_agents_option
@click.option(
    "--episodes", type=int, help="Number of episodes.  [default: 10 when driving, 1 on the grid]"
)
@_seed_option
@click.option(
    "--exit",
    "exits",
    multiple=True,
    metavar="X,Y",
    callback=_parse_exits,
    help="Use an exit at this column and row. A building also takes X1,Y1,X2,Y2, the ends of a "
    "door in metres. May be repeated.",
)
@click.option("--trace", type=_FILE_PATH, help="Record every step in a .jsonl or .jsonl.gz file.")
@click.option("--gif", type=_FILE_PATH, help="Write an animation of the first episode.")
@click.option(
    "--trajectories",
    type=_FILE_PATH,
    help="In a building: write the first episode's trajectories, for PedPy.",
)
@click.option(
    "--queues", type=_FILE_PATH, help="In a building: plot the queues to a .png, .svg or .pdf file."
)
@click.option("--csv", type=_FILE_PATH, help="Write the scores of each episode as CSV.")
@click.option("--fcd", type=_FILE_PATH, help="On roads: write SUMO's floating car data.")
@click.option("--tripinfo", type=_FILE_PATH, help="On roads: write SUMO's trip information.")
@click.option("--edgedata", type=_FILE_PATH, help="On roads: write SUMO's edge data.")
@click.option(
    "--detectors",
    type=_FILE_PATH,
    help="On roads: write the output of the scenario's E1 and E2 detectors.",
)
@click.option(
    "--signal-plan",
    type=_FILE_PATH,
    help="With signals: write the first episode's signal states as static SUMO programs.",
)
@_config_option
@_set_option
@_agent_class_option
@_json_option
def evaluate(as_json: bool, config: Path | None, assignments: tuple[str], **options: Any) -> None:
    """Run episodes with a POPULATION, and print its scores."""
    from jostle.tools.evaluation.settings import read_evaluation_config

    overrides = read_evaluation_config(config, options["population"], options["world"], assignments)
    _run_command(lambda: tools.evaluate(config=overrides, **options), as_json)


@jostle.command()
@click.argument("world")
@click.option("--out", required=True, type=_FILE_PATH, help="The .png, .svg or .pdf file to write.")
@click.option(
    "--exit",
    "exits",
    multiple=True,
    metavar="X1,Y1,X2,Y2",
    callback=_parse_exits,
    help="Add an exit, as for eval. May be repeated.",
)
@_config_option
@_set_option
@_json_option
def plan(as_json: bool, config: Path | None, assignments: tuple[str], **options: Any) -> None:
    """Draw the walls, doors and exits found in a building:FILE, without simulating."""
    from jostle.tools.config.settings import read_config

    result = _run_command(
        lambda: tools.draw_plan(config=read_config(config, assignments), **options),
        as_json,
        print_result=False,
    )
    for warning in [] if as_json else result.pop("warnings"):
        click.echo(f"jostle: {warning}", err=True)
    _print_result(result, as_json)


@jostle.command()
@click.argument("trace", type=_FILE_PATH)
@click.option(
    "--verify",
    is_flag=True,
    help="Re-run the recorded actions, and exit with status 1 if any tick differs.",
)
@click.option(
    "--agent", metavar="[REPLICA:]LIFE", help="Print every step of one life (one agent's episode)."
)
@click.option("--gif", type=_FILE_PATH, help="Write an animation of the first replica.")
@click.option("--csv", type=_FILE_PATH, help="Write the trajectories as CSV.")
@click.option(
    "--colour",
    type=click.Choice(["outcome", "lcf"]),
    default="outcome",
    help="Colour the agents in the GIF by outcome (default) or by LCF.",
)
@click.option(
    "--ticks", type=(int, int), metavar="FIRST LAST", help="Limit the GIF to these ticks."
)
@click.option(
    "--view", type=(float,) * 3, metavar="X Y WIDTH", help="Limit the GIF to this square area."
)
@_import_option
@_json_option
def replay(
    trace: Path, agent: str | None, ticks: tuple[int, int] | None, as_json: bool, **options: Any
) -> None:
    """Summarise, draw or verify a TRACE."""
    from jostle.tools.trace_replay import iter_agent_history

    history = {} if agent is None else {"story": list(iter_agent_history(trace, agent))}
    tick_range = ticks and range(ticks[0], ticks[1] + 1)
    result = _run_command(
        lambda: tools.replay(trace, ticks=tick_range, **options), as_json, print_result=False
    )
    if history and not as_json:
        click.echo("\n".join(history["story"]))
    else:
        _print_result(result | history, as_json)
    if result["cut_short"]:
        click.echo(
            f"jostle: {trace} was cut short; replayed up to its last complete event", err=True
        )
    if result.get("difference"):
        _exit_with_error(result["difference"], 1)


@jostle.command()
@click.argument("runs", nargs=-1, required=True, metavar="TRACE|RUN|SWEEP|POPULATION...")
@click.option("--world", help="Evaluate the population or the first run in this world.")
@click.option("--out", required=True, type=_FILE_PATH, help="The .html file to write.")
@click.option("--trace", type=_FILE_PATH, help="The trace to show in the maps and the player.")
@_json_option
def report(as_json: bool, **options: Any) -> None:
    """Write a self-contained HTML report on traces, runs, a sweep or a population."""
    _run_command(lambda: tools.report(**options), as_json)


@jostle.command()
@click.argument("file", type=_FILE_PATH)
@click.option(
    "--out",
    required=True,
    metavar="DIRECTORY",
    help="The output directory. Pass the same one to resume.",
)
@click.option(
    "--cluster",
    metavar="ADDRESS",
    help="HOST:PORT of a Ray cluster's head.  [default: local processes]",
)
@_json_option
def sweep(as_json: bool, **options: Any) -> None:
    """Train and evaluate every combination of seeds and settings in a TOML FILE."""
    result = _run_command(lambda: tools.sweep(**options), as_json)
    if result["failed"]:
        _exit_with_error(f"{len(result['failed'])} failed; run the same command to retry them", 1)


@jostle.command()
@click.argument("name", default="training")
@click.option(
    "--repeats",
    type=click.IntRange(min=1),
    help="Number of measurements.  [default: 3, or 1 for a long benchmark]",
)
@_json_option
def bench(name: str, repeats: int | None, as_json: bool) -> None:
    """Run a benchmark, together with a baseline on the same machine.

    NAME is training (the default), sprint, traffic, actors, gpu, metadrive, q-learning, crowds,
    roads, city, reading, manners, egress, tower, drawings, vector, spread, start-up,
    interfaces, road-files or tracing; or one of the long checks, soak and kills.
    """
    from jostle.tools.benchmarks import suite

    _run_command(lambda: suite.bench(name, repeats), as_json)


def _run_command(
    command: Callable[[], dict[str, Any]], as_json: bool, print_result: bool = True
) -> dict[str, Any]:
    """Call `command`, print its result, and exit with status 128 + N if signal N interrupts it.

    Anything printed during the call goes to standard error, so that standard output holds only the
    result.
    """
    from jostle.tools.output_errors import OutputError
    from jostle.tools.signal_handling import Interrupted

    try:
        with _redirect_stdout_to_stderr():
            result = command()
    except Interrupted as interruption:
        with suppress(OSError):  # the terminal may have closed
            _print_result(interruption.result, as_json)
        _exit_with_error(str(interruption), 128 + interruption.signal_number)
    except OutputError as error:
        _print_result(error.result, as_json)
        _exit_with_error(str(error), 1)
    except KeyboardInterrupt:
        os._exit(130)  # a normal exit would wait for the learner's thread
    if print_result:
        _print_result(result, as_json)
    return result


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect both `sys.stdout` and file descriptor 1, which child processes inherit."""
    saved_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(SafeStderr()):
            yield
    finally:
        os.dup2(saved_stdout, 1)
        os.close(saved_stdout)


def _print_result(result: dict[str, Any], as_json: bool) -> None:
    from jostle.tools.text_output import format_result

    click.echo(json.dumps(result) if as_json else format_result(result))


def _exit_with_error(message: str, status: int) -> NoReturn:
    print(f"jostle: {message}", file=SafeStderr())
    sys.exit(status)


def main() -> None:
    """Run the command line, and report expected errors without a traceback.

    The exit status is 2 for invalid input, and 1 for a run that failed.
    """
    # Garbage collection of the libraries' objects would cost a second, mostly at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        jostle()
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        _exit_with_error(message, 1 if error.errno in _DISK_FAILURE_ERRNOS else 2)
    except Exception as error:
        from jostle.runtime.errors import RunFailedError
        from jostle.worlds.inputs import InputError

        if not isinstance(error, InputError | RunFailedError):
            raise
        _exit_with_error(str(error), 2 if isinstance(error, InputError) else 1)
