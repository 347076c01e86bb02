"""Find three manoeuvres in a trace's first episode: queueing, yielding and cutting in.

Run `python examples/driving_clips.py TRACE OUT`. It creates the directory OUT, with a GIF of each
manoeuvre. The manoeuvring car is orange, and the cars that it interacts with are blue.
"""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from jostle.runtime.traces.files import Trace
from jostle.tools.rendering.canvas import OVERSAMPLING, Canvas
from jostle.tools.rendering.frames import ReplicaFrames
from jostle.tools.rendering.palette import OUTCOMES
from jostle.worlds.driving.constants import STEP_S

Array = NDArray[np.float64]

MANOEUVRE_TICKS = 20  # the duration of a manoeuvre
STANDING_M_S = 0.7
MAP_PX = 1100
CLIP_PX = 300


class Episode:
    """Dense arrays of an episode. `poses` is [ticks, lives, 3], with NaN for an absent life."""

    def __init__(self, source: ReplicaFrames) -> None:
        frames = list(source)
        self.poses = np.full((len(frames), len(source.lives), 3), np.nan)
        for tick, frame in enumerate(frames):
            self.poses[tick, frame.lives] = frame.poses
        displacements = np.diff(self.poses[..., :2], axis=0, prepend=np.nan)
        self.speed = np.linalg.norm(displacements, axis=2) / STEP_S
        self.arrives = np.array([life.outcome == "arrived" for life in source.lives])

    def compute_relative_poses(self, tick: int) -> tuple[Array, Array, Array]:
        """Return the longitudinal offset, lateral distance and heading cosine, as [car, other]."""
        x, y, heading = self.poses[tick].T
        dx = x - x[:, None]
        dy = y - y[:, None]
        cos = np.cos(heading)[:, None]
        sin = np.sin(heading)[:, None]
        return dx * cos + dy * sin, abs(dy * cos - dx * sin), np.cos(heading - heading[:, None])


# Each function scores every pair [car, other] as an example of its manoeuvre, with 0 for no match.


def match_queueing(episode: Episode, tick: int) -> Array:
    """Score cars that have just stopped behind a line of standing cars."""
    longitudinal, lateral, alignment = episode.compute_relative_poses(tick)
    standing = episode.speed[tick] < STANDING_M_S
    in_line = (
        (longitudinal > 0) & (longitudinal < 25) & (lateral < 1.5) & (alignment > 0.95) & standing
    )
    has_just_stopped = standing & (episode.speed[tick - MANOEUVRE_TICKS] > 3)
    return in_line * has_just_stopped[:, None] * in_line.sum(axis=1, keepdims=True)


def match_yielding(episode: Episode, tick: int) -> Array:
    """Score cars that stop, let another cross in front of them, and drive on."""
    longitudinal, lateral, alignment = episode.compute_relative_poses(tick)
    before, now, after = episode.speed[
        tick - MANOEUVRE_TICKS : tick + MANOEUVRE_TICKS + 1 : MANOEUVRE_TICKS
    ]
    paused = (before > 3) & (now < STANDING_M_S) & (after > 3)
    crossing = (longitudinal > 0) & (longitudinal < 7) & (lateral < 1) & (abs(alignment) < 0.7)
    return np.nan_to_num(paused[:, None] * crossing * now)


def match_cutting_in(episode: Episode, tick: int) -> Array:
    """Score cars that move over from the next lane, just in front of another."""
    longitudinal, lateral, alignment = episode.compute_relative_poses(tick)
    previous_longitudinal, previous_lateral, previous_alignment = episode.compute_relative_poses(
        tick - MANOEUVRE_TICKS
    )
    was_beside = (
        (abs(previous_longitudinal) < 5)
        & (previous_lateral > 2.5)
        & (previous_lateral < 4.5)
        & (previous_alignment > 0.97)
    )
    in_front = (longitudinal > 0) & (longitudinal < 9) & (lateral < 1) & (alignment > 0.95)
    return np.nan_to_num(was_beside * in_front * (9 - longitudinal)).T


def write_best_clip(
    source: ReplicaFrames, episode: Episode, manoeuvre: Callable[[Episode, int], Array], path: Path
) -> None:
    """Write a GIF of the best-scoring example of `manoeuvre` among cars that arrive."""

    def compute_match(tick: int) -> Array:
        return manoeuvre(episode, tick) * episode.arrives * episode.arrives[:, None]

    tick = max(
        range(2 * MANOEUVRE_TICKS, len(episode.poses) - 2 * MANOEUVRE_TICKS),
        key=lambda candidate: compute_match(candidate).max(),
    )
    if not (match := compute_match(tick)).any():
        click.echo(f"No {path.stem} found")
        return
    car = int(match.max(axis=1).argmax())
    colours = [OUTCOMES["arrived" if involved else None] for involved in match[car] == match.max()]
    colours[car] = OUTCOMES["crashed"]
    canvas = Canvas(source.geometry, np.empty((0, 2), np.float32), MAP_PX)
    centre = episode.poses[tick, [car, match[car].argmax()], :2].mean(axis=0)
    left, top = canvas.to_pixels(centre) / OVERSAMPLING - CLIP_PX / 2
    frames = []
    for poses in episode.poses[tick - 2 * MANOEUVRE_TICKS : tick + 2 * MANOEUVRE_TICKS]:
        present = np.flatnonzero(np.isfinite(poses[:, 0]))
        image = canvas.draw_frame(poses[present], [colours[life] for life in present])
        frames.append(image.crop((left, top, left + CLIP_PX, top + CLIP_PX)).quantize(32))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=1000 * STEP_S, loop=0)
    click.echo(f"{path}: life {source.lives[car].id} at tick {tick}")


@click.command(help=__doc__)
@click.argument("trace", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
def main(trace: Path, out: Path) -> None:
    if out.exists():
        raise click.UsageError(f"{out} already exists")
    source = ReplicaFrames(Trace(trace))
    episode = Episode(source)
    out.mkdir(parents=True)
    for manoeuvre in (match_queueing, match_yielding, match_cutting_in):
        write_best_clip(
            source,
            episode,
            manoeuvre,
            out / f"{manoeuvre.__name__.removeprefix('match_').replace('_', '-')}.gif",
        )


if __name__ == "__main__":
    main()
