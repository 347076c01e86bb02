"""The command that prints how closely `traffic` matches MetaDrive."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from jostle.tools.config.settings import read_config
from jostle.tools.fidelity.comparison import TOLERANCE, compare_with_recording
from jostle.tools.fidelity.drivers import load_driver, score_driver
from jostle.tools.fidelity.recording import Recording, read_recording
from jostle.worlds.driving.constants import HORIZON_STEPS
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.inputs import InputError
from jostle.worlds.metadrive.world import MetaDriveWorld
from jostle.worlds.protocol import WorldSetup

_COUNT = click.IntRange(min=0)
_TRAFFIC_EPISODE_MULTIPLIER = 4  # `traffic` episodes are cheap, so more are run to cut noise


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.argument("scene")
@click.argument("population")
@click.option("--steps", type=_COUNT, default=HORIZON_STEPS, help="Steps to record and compare.")
@click.option("--episodes", type=_COUNT, default=10, help="Episodes to score in MetaDrive.")
@click.option("--fast", is_flag=True, help="Score with the fast `metadrive` step.")
@click.option("--agents", type=int, help="[default: the scene's]")
@click.option("--seed", type=_COUNT, default=0)
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="A directory in which to keep the recording, and to look for it first.",
)
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A map setting.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(
    scene: str,
    population: str,
    steps: int,
    episodes: int,
    fast: bool,
    agents: int | None,
    seed: int,
    keep: Path | None,
    assignments: tuple[str],
    as_json: bool,
) -> None:
    """Compare traffic:SCENE with metadrive:SCENE, step by step and by score.

    POPULATION is a driving population, a COIN policy in an .npz file, or a noisy lane keeper:
    `scripted`, `crawling` or `racing`.
    """
    metrics: dict[str, Any] = {}
    try:
        setup = WorldSetup(
            f"metadrive:{scene}", agents, seed, options=read_config(None, assignments)
        )
        MetaDriveWorld(setup)  # raises if the scene is invalid or MetaDrive is missing
        if steps:
            recording = _get_recording(setup, population, steps, keep)
            metrics |= compare_with_recording(parse_scenario(setup), recording)
        if episodes:
            metrics["scores"] = _score_both_worlds(setup, population, episodes, fast)
    except InputError as error:
        raise click.UsageError(str(error)) from None
    click.echo(json.dumps(metrics) if as_json else "\n".join(_format_report(metrics)))


def _get_recording(setup: WorldSetup, population: str, steps: int, keep: Path | None) -> Recording:
    """Record an episode, or read it from the directory `keep` if it was saved there earlier."""
    from jostle.tools.fidelity.recorder import record_episode  # loads MetaDrive

    scenario = parse_scenario(setup)
    digest = hashlib.sha256(repr((population, setup, steps)).encode()).hexdigest()[:12]
    path = keep and keep / f"{scenario.name}-{digest}.safetensors"
    if path and path.exists():
        return read_recording(path)
    recording = record_episode(scenario, load_driver(population, scenario.name, setup.seed), steps)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        recording.save(path)
    return recording


def _score_both_worlds(
    setup: WorldSetup, population: str, episodes: int, fast: bool
) -> dict[str, Any]:
    """Evaluate a population in both worlds on the same maps, and return the metrics by world."""
    scenario = parse_scenario(setup)
    options = setup.options
    metadrive_setup = replace(setup, replicas=episodes, options=options | {"fast": fast})
    if scenario.scene.has_random_maps:
        options = options | {
            "map_seeds": [scenario.get_map_seed(episode_index) for episode_index in range(episodes)]
        }
    replicas = episodes * _TRAFFIC_EPISODE_MULTIPLIER
    traffic_setup = replace(
        setup, name=f"traffic:{scenario.name}", replicas=replicas, options=options
    )
    return {
        world_setup.name: score_driver(
            world_setup, load_driver(population, scenario.name, setup.seed)
        )
        | {"episodes": world_setup.replicas}
        for world_setup in (metadrive_setup, traffic_setup)
    }


def _format_report(metrics: dict[str, Any]) -> list[str]:
    """Format the metrics as lines of text."""
    lines = []
    if "features" in metrics:
        lines.append(
            f"Within {TOLERANCE} after one step, of {metrics['agent_steps']:,} agent-steps"
        )
        rays = {f"{name} rays that hit": fraction for name, fraction in metrics["rays"].items()}
        fractions = metrics["features"] | rays | {"reward": metrics["rewards"]}
        lines += [f"  {name:34}{_format_percent(fraction)}" for name, fraction in fractions.items()]
        outcome_count = metrics["endings_counted"]
        agreement = _format_percent(metrics["endings"])
        lines += [f"Endings that agree within one step: {agreement} of {outcome_count}"]
        lines += ["Position error after 2 s of open-loop driving"] + [
            f"  {band:10} median {errors['median_m'] * 100:.2f} cm, "
            f"95th percentile {errors['p95_m'] * 100:.2f} cm, {errors['runs']:,} runs"
            for band, errors in metrics["open_loop"].items()
        ]
    for world, scores in metrics.get("scores", {}).items():
        interval = " to ".join(map(_format_percent, scores["success_interval"] or [None]))
        success = _format_percent(scores["success_rate"])
        lines.append(
            f"{world}: success {success} (95% interval {interval}), "
            f"{scores['arrivals_per_episode']:.1f} arrivals each in {scores['episodes']} episodes"
        )
    return lines


def _format_percent(fraction: float | None) -> str:
    return "unknown" if fraction is None else f"{fraction:.2%}"


if __name__ == "__main__":
    main()
