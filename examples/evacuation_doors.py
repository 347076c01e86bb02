"""Measure whether the neighbourhood reward helps a crowd to use a wide door.

Run `python examples/evacuation_doors.py OUT`. It trains at several LCFs in the new directory OUT.
It prints each evacuation time as a multiple of the lower bound of one agent per door cell and tick.
"""

import statistics
from pathlib import Path

import click

from jostle.tools import evaluate, train

LCFS_DEG = (None, -15, 30)
DOOR_WIDTHS = (11, 21)


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--seeds", default=2, type=click.IntRange(1), show_default=True)
@click.option("--agents", default=1000, type=click.IntRange(1), show_default=True)
def main(out: Path, seeds: int, agents: int) -> None:
    if out.exists():
        raise click.UsageError(f"{out} already exists")
    click.echo(
        f"| LCF | {' | '.join(f'Door of {door}' for door in DOOR_WIDTHS)} | Crashes | Failures |"
    )
    click.echo("|---" * (len(DOOR_WIDTHS) + 3) + "|")
    for lcf_deg in LCFS_DEG:
        multiples: dict[int, list[float]] = {door: [] for door in DOOR_WIDTHS}
        crashes = failures = 0
        for seed in range(seeds):
            run = out / f"lcf-{lcf_deg}-seed-{seed}"
            train("grid:room", run, seed=seed, config={"q": {"lcf_deg": lcf_deg}})
            for door in DOOR_WIDTHS:
                config = {"world": {"door": door}}
                result = evaluate(run, "grid:room", agents=agents, seed=seed, config=config)
                multiples[door].append(result["ticks"] * door / agents)
                crashes += result["crashes"]
                failures += result["failures"]
        cells = [
            f"{statistics.fmean(values):.2f} ({min(values):.2f}–{max(values):.2f})"
            for values in multiples.values()
        ]
        name = "off" if lcf_deg is None else f"{lcf_deg}°"
        click.echo(f"| {name} | {' | '.join(cells)} | {crashes:,} | {failures:,} |")


if __name__ == "__main__":
    main()
