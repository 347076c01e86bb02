"""`python -m jostle.tools.cases OUT [CASE]...` runs the cases, and writes a table and pictures."""

import sys
from pathlib import Path

import click

from jostle.tools.cases.registry import CASES
from jostle.tools.cases.runner import CaseRunner
from jostle.worlds.inputs import InputError


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", metavar="[CASE]...", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--population", default="walkers")
@click.option("--episodes", type=click.IntRange(1), default=10, help="Episodes per crowd case.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(out: Path, names: tuple[str, ...], population: str, episodes: int, seed: int) -> None:
    """Run the evacuation cases into the new directory OUT. The exit status is 1 if any fails."""
    if out.exists() and any(out.iterdir()):
        raise click.UsageError(f"{out} is not empty")
    out.mkdir(parents=True, exist_ok=True)
    failure_count = 0
    with (out / "results.md").open("x", encoding="utf-8") as table:

        def write_row(*cells: str) -> None:
            for file in (table, sys.stdout):
                click.echo(f"| {' | '.join(cells)} |", file)

        write_row("Case", "Passes if", "Measured", "Result")
        write_row(*["---"] * 4)
        for name in dict.fromkeys(names or CASES):
            runner = CaseRunner(population, episodes, seed, out / f"{name}.png")
            try:
                criterion, measured, passed = CASES[name].check(runner)
            except InputError as error:
                raise click.UsageError(str(error)) from None
            runner.save_plot()
            failure_count += not passed
            title = f"[{CASES[name].title}]({name}.png)"
            write_row(title, criterion, measured, "passes" if passed else "**fails**")
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
