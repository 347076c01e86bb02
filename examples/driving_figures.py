"""Draws the figures of docs/results.md. Run `python examples/driving_figures.py --help`."""

import tempfile
from pathlib import Path

import click

from jostle.runtime.traces.files import Trace
from jostle.tools import evaluate
from jostle.tools.reports import charts, maps
from jostle.tools.reports.footage import Footage
from jostle.tools.reports.runs import Run, read_cohorts
from jostle.tools.reports.sweep_results import SweepResults

DPI = 100
METRICS = ("success_rate", "arrivals_per_1000_steps", "lcf_mean_deg")
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("sweep", type=DIRECTORY)
@click.argument("picture")
def curves(sweep: Path, picture: str) -> None:
    """Draw a sweep's learning curves, which are measured with the training aids on."""
    cohorts = read_cohorts(SweepResults(sweep).runs)
    with charts.figure(10.5, 3) as figure:
        for axes, metric in zip(figure.subplots(1, len(METRICS)), METRICS, strict=True):
            charts.draw_curves(axes, [cohort.curve(metric) for cohort in cohorts], metric)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
        figure.savefig(picture, dpi=DPI)


@main.command()
@click.argument("run", type=DIRECTORY)
@click.argument("picture")
@click.option("--within-m", default=30.0, show_default=True, help="Of the middle of the map.")
def stages(run: Path, picture: str, within_m: float) -> None:
    """Draw the trails of one episode for each snapshot of a run, and for its final population."""
    trained = Run(run, run.name)
    populations = {
        fraction: trained.directory.get_snapshot_path(fraction)
        for fraction in trained.settings.snapshots
    }
    populations[1] = trained.directory.population_path
    with charts.figure(2.7 * len(populations), 3.1) as figure:
        panels = figure.subplots(1, len(populations), squeeze=False)[0]
        for axes, (fraction, population) in zip(panels, populations.items(), strict=True):
            with tempfile.TemporaryDirectory() as temp_directory:
                trace = Path(temp_directory, "trace.jsonl")
                scores = evaluate(population, trained.world, episodes=1, trace=trace)
                episode = Footage(Trace(trace))
            maps.draw_trails(axes, episode)
            left, right, bottom, top = episode.extent
            x = (left + right) / 2
            y = (bottom + top) / 2
            axes.set(xlim=(x - within_m, x + within_m), ylim=(y - within_m, y + within_m))
            seconds = fraction * trained.metrics["seconds"][-1]
            axes.set_title(f"After {seconds:.0f} s: {scores['success_rate']:.0%} arrive")
        figure.savefig(picture, dpi=DPI)


if __name__ == "__main__":
    main()
