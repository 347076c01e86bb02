"""Render a trace as an animated GIF."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jostle.runtime.traces.files import Trace
from jostle.tools.rendering.canvas import Canvas, Viewport
from jostle.tools.rendering.frames import ReplicaFrames
from jostle.tools.rendering.palette import (
    BACKGROUND,
    CLOSED,
    FOREGROUND,
    LCF_BANDS,
    OUTCOMES,
    SCENERY,
    SIGNALS,
    Colour,
    get_lcf_band,
    interpolate_colour,
)
from jostle.tools.rendering.trace_index import TracedLife
from jostle.worlds.common.display_labels import DisplayLabels, format_count
from jostle.worlds.inputs import InputError

ColourMode = Literal["outcome", "lcf"]

MAX_FRAMES = 400  # a longer animation skips ticks
FRAME_MS = 60
LONGEST_SIDE_PX = 560
CAPTION_PX = 44
MIN_WIDTH_PX = 560  # so that the caption fits


def check_gif_path(path: Path) -> None:
    """Raise `InputError` unless `path` ends in .gif and its directory exists."""
    if path.suffix.lower() != ".gif":
        raise InputError(f"{path} does not end in .gif")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no directory {path.parent}")


def write_gif(
    trace: Trace,
    path: Path,
    colour_mode: ColourMode = "outcome",
    ticks: range | None = None,
    viewport: Viewport | None = None,
) -> None:
    """Write an animation of the first replica of `trace` to `path`.

    Args:
        trace: The trace to draw.
        path: The GIF file to write.
        colour_mode: Whether each life is coloured by its final outcome or by its LCF.
        ticks: The ticks to draw; all by default.
        viewport: The square to draw, in world coordinates; the whole map by default.

    Raises:
        InputError: `path` or `viewport` is invalid, the trace has no positions within `ticks`, or
            `colour_mode` is "lcf" and the agents have none.
    """
    check_gif_path(path)
    if viewport is not None and not (1 <= viewport[2] <= 1e6 and max(map(abs, viewport)) <= 1e7):
        raise InputError(
            "view needs a centre within 1e7 of the origin, and a width from 1 to 1e6; "
            f"got {viewport}"
        )
    frames = ReplicaFrames(trace, ticks, MAX_FRAMES)
    positions = np.concatenate([frame.poses[:, :2] for frame in frames])
    has_scenery = frames.geometry.areas or frames.geometry.lines
    if not has_scenery and (positions == positions[:1]).all():
        raise InputError(f"{frames.world} gives no positions, so there is nothing to draw")
    canvas = Canvas(frames.geometry, positions, LONGEST_SIDE_PX, viewport)
    palette = _build_palette()
    first_image, *other_images = (
        image.quantize(palette=palette, dither=Image.Dither.NONE)
        for image in _render_frames(frames, canvas, colour_mode)
    )
    first_image.save(
        path, save_all=True, append_images=other_images, duration=FRAME_MS, loop=0, optimize=True
    )


def _get_colour(life: TracedLife, colour_mode: ColourMode) -> Colour:
    if colour_mode == "outcome":
        return OUTCOMES.get(life.end_outcome, OUTCOMES[None])
    if "lcf_deg" not in life.info:
        raise InputError("these agents have no LCF to colour them by")
    return LCF_BANDS[get_lcf_band(life.info["lcf_deg"])]


def _render_frames(
    frames: ReplicaFrames, canvas: Canvas, colour_mode: ColourMode
) -> Iterator[Image.Image]:
    """Yield an RGB image of each frame, under a caption with the time and the legend."""
    font = ImageFont.load_default(13)
    colours = [_get_colour(life, colour_mode) for life in frames.lives]
    body_sizes = np.array([life.info.get("body", frames.geometry.body) for life in frames.lives])
    final_outcomes = {life.end_outcome for life in frames.lives}
    mode_text = "colour: LCF" if colour_mode == "lcf" else "colour: how each will end"
    width = max(canvas.size[0], MIN_WIDTH_PX)
    height = canvas.size[1] + CAPTION_PX
    for tick, lives, poses, signals, outcome_counts, closed in frames:
        visible_colours = [colours[life] for life in lives]
        map_image = canvas.draw_frame(poses, visible_colours, body_sizes[lives], signals, closed)
        image = Image.new("RGB", (width, height), BACKGROUND)
        image.paste(map_image, ((width - map_image.width) // 2, CAPTION_PX))
        drawing = ImageDraw.Draw(image)
        title = f"{frames.world}   {_format_time(tick, frames)}"
        drawing.text((10, 6), title, FOREGROUND, font)
        drawing.text((width - 10, 6), mode_text, FOREGROUND, font, anchor="ra")
        legend = _build_legend(colour_mode, outcome_counts, frames.labels, final_outcomes)
        legend |= {"closed": CLOSED} if closed else {}
        left = 10.0
        for label, colour in legend.items():
            drawing.rectangle((left, 29, left + 12, 36), colour)
            drawing.text((left + 16, 24), label, FOREGROUND, font)
            left += 26 + drawing.textlength(label, font)
        yield image


def _format_time(tick: int, frames: ReplicaFrames) -> str:
    tick_s = frames.labels.tick_s
    return f"tick {tick}" + (f", {frames.start_time_s + tick * tick_s:,.1f} s" if tick_s else "")


def _build_legend(
    colour_mode: ColourMode,
    outcome_counts: Counter[str | None],
    labels: DisplayLabels,
    final_outcomes: set[str | None],
) -> dict[str, Colour]:
    """Return colours by label. Outcomes are counted, except a truncation that is no failure."""
    if colour_mode == "lcf":  # the font has no minus sign
        return {band.replace("−", "-"): colour for band, colour in LCF_BANDS.items()}
    legend = {}
    for outcome, colour in OUTCOMES.items():
        if outcome and outcome in final_outcomes:
            noun = labels.get_noun(outcome)
            is_truncation = outcome == "timed_out" and not labels.is_incident(outcome)
            legend[noun if is_truncation else format_count(outcome_counts[outcome], noun)] = colour
    return legend


def _build_palette() -> Image.Image:
    """Build one palette for all frames, so that unchanged scenery compresses to nothing."""
    backgrounds = (BACKGROUND, SCENERY["floor"])
    foregrounds = {
        CLOSED,
        FOREGROUND,
        *SCENERY.values(),
        *OUTCOMES.values(),
        *LCF_BANDS.values(),
        *SIGNALS.values(),
    }
    shades = {
        interpolate_colour(background, foreground, n / 4)
        for background in backgrounds
        for foreground in foregrounds
        for n in range(5)
    }
    palette = Image.new("P", (1, 1))
    palette.putpalette([channel for shade in sorted(shades) for channel in shade])
    return palette
