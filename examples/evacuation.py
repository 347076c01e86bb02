"""Reproduce the five measures and the figures of the evacuation paper by Martinez-Gil et al.

Run `python examples/evacuation.py OUT`. It writes the runs, the figures and results.md to the new
directory OUT.
"""

import statistics
from pathlib import Path
from typing import Any

import click
from evacuation_figures import LearningCurve, OccupancyRecorder, draw_path_excess

from jostle.tools import evaluate, train

Result = dict[str, Any]
AGENT_COUNTS = range(20, 201, 20)
SMALL_ROOM = {"size": (21, 15)}
LITERAL = {"q": {"reading": "literal"}}
LITERAL_READINGS = {
    "Literal tables, nine phases": LITERAL,
    # A step is then a whole tick, so shorter fragments keep the ε schedule as smooth.
    "Literal, all decide at once": LITERAL | {"world": {"simultaneous": True}, "fragment_steps": 4},
}
HEADER = """\
| Reading | Agents | Episodes | Training episode | 1. Random actions | 2. Crashes a run \
| 3. Failures a run | 4. Path excess | Ticks |
|---|--:|--:|--:|--:|--:|--:|--:|--:|
| The paper | 20 to 200 | 100 | 7 to 8 | 0% | 0 | 0 | linear | |"""


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--seeds", default=5, type=click.IntRange(1), show_default=True)
@click.option("--episodes", default=100, type=click.IntRange(1), show_default=True)
def main(out: Path, seeds: int, episodes: int) -> None:
    if out.exists():
        raise click.UsageError(f"{out} already exists")
    runs = [out / f"recipe-{seed}" for seed in range(seeds)]
    curves = [train_tables(run, seed) for seed, run in enumerate(runs)]
    results_by_agent_count = {
        agents: [evaluate_tables(run, agents, episodes, seed) for seed, run in enumerate(runs)]
        for agents in AGENT_COUNTS
    }
    lines = [HEADER]
    lines += [format_row("Recipe", curves, results) for results in results_by_agent_count.values()]

    for number, (reading, config) in enumerate(LITERAL_READINGS.items()):
        curve = train_tables(run := out / f"literal-{number}", 0, config)
        for agents in (AGENT_COUNTS[0], AGENT_COUNTS[-1]):
            result = evaluate_tables(run, agents, episodes, options=config.get("world"))
            lines.append(format_row(reading, [curve], [result]))

    excess = {
        "41×30 room": [
            compute_mean(results, "path_excess") for results in results_by_agent_count.values()
        ],
        "21×15 room": [
            evaluate_tables(runs[0], agents, episodes, options=SMALL_ROOM)["path_excess"]
            for agents in AGENT_COUNTS
        ],
    }
    lines.append("")
    for room, values in excess.items():
        r_squared = statistics.correlation(AGENT_COUNTS, values) ** 2
        lines.append(
            f"Measure 4 against the crowd in the {room}: a line fits with R² {r_squared:.3f}."
        )
    steps = ", ".join(f"{curve.final_steps:.2f}" for curve in curves)
    lines.append(f"Steps in a training episode, by seed: {steps}.")

    crowding = OccupancyRecorder(AGENT_COUNTS[-1], episodes)
    evaluate(
        runs[0], "grid:room", agents=AGENT_COUNTS[-1], episodes=episodes, watch=crowding.add_ledger
    )
    curves[0].draw_curves(out / "evacuation-learning.png")
    draw_path_excess(AGENT_COUNTS, excess, out / "evacuation-path-excess.png")
    crowding.draw_density(out / "evacuation-density.png")
    crowding.draw_snapshots(out / "evacuation-snapshots.png")
    (out / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    click.echo("\n".join(lines))


def train_tables(run: Path, seed: int, config: dict[str, Any] | None = None) -> LearningCurve:
    """Train Q-tables in the directory `run`, and return the learning curve."""
    curve = LearningCurve()
    train("grid:room", run, seed=seed, config=config, watch=curve.add_ledger)
    return curve


def evaluate_tables(
    run: Path, agents: int, episodes: int, seed: int = 0, options: Any = None
) -> Result:
    """Evaluate the tables of `run` in `grid:room`, with `options` as the `[world]` table."""
    config = {"world": options or {}, "shards": 1}
    return evaluate(run, "grid:room", agents=agents, episodes=episodes, seed=seed, config=config)


def compute_mean(results: list[Result], key: str) -> float:
    """Return the mean of `key` over `results`."""
    return statistics.fmean(result[key] for result in results)


def format_row(reading: str, curves: list[LearningCurve], results: list[Result]) -> str:
    """Format one row of the Markdown results table, averaged over seeds."""
    episodes = results[0]["episodes"]
    cells = [
        reading,
        f"{results[0]['agents']}",
        f"{episodes * len(results)}",
        f"{statistics.fmean(curve.final_steps for curve in curves):.1f}",
        # In significant figures, so that a 0 is exactly none.
        f"{100 * compute_mean(results, 'random_action_rate'):.2g}%",
        f"{compute_mean(results, 'crashes') / episodes:.5g}",
        f"{compute_mean(results, 'failures') / episodes:.3g}",
        f"{compute_mean(results, 'path_excess'):.2f}",
        f"{compute_mean(results, 'ticks'):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
