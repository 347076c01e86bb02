"""Colours for images and reports. Each legend's colours are distinguishable with dichromacy."""

import bisect
from collections.abc import Iterable
from itertools import cycle

type Colour = tuple[int, int, int]

BACKGROUND: Colour = (244, 242, 236)
FOREGROUND: Colour = (40, 44, 52)
SCENERY: dict[str, Colour] = {  # in drawing order
    "floor": (214, 214, 212),
    "stairs": (190, 196, 208),
    "wall": (70, 74, 84),
    "exit": (86, 180, 120),
    "white": (255, 255, 255),
    "yellow": (226, 190, 96),
}
# Mostly from Okabe and Ito's palette.
OUTCOMES: dict[str | None, Colour] = {
    "arrived": (0, 114, 178),
    "crashed": (213, 94, 0),
    "out_of_road": (96, 16, 72),
    "timed_out": (240, 200, 50),
    "stalled": (130, 200, 245),
    "interrupted": (140, 140, 140),
    "ended": (0, 114, 178),
    "none": (0, 114, 178),
    None: (140, 140, 140),
}
CLOSED: Colour = (170, 20, 20)
CUSTOM_INCIDENTS: list[Colour] = [(20, 20, 20), (255, 190, 200), (0, 90, 50)]  # used cyclically
SIGNALS: dict[str, Colour] = {"go": (0, 158, 115), "caution": (250, 210, 40), "stop": (170, 20, 20)}
# A sequential scale, from light for low values to dark for high ones.
SEQUENTIAL: list[Colour] = [
    (252, 245, 170),
    (252, 185, 85),
    (235, 110, 70),
    (180, 50, 110),
    (100, 25, 125),
    (20, 12, 55),
]
LEVELS_OF_SERVICE = dict(zip("ABCDEF", SEQUENTIAL, strict=True))
LCF_EDGES_DEG = (-30, 0, 20, 40, 60)
LCF_BANDS: dict[str, Colour] = {
    "below −30°": (120, 45, 0),
    "−30° to 0°": (235, 130, 20),
    "0° to 20°": (250, 245, 170),
    "20° to 40°": (120, 205, 200),
    "40° to 60°": (40, 120, 200),
    "60° and over": (25, 20, 100),
}


def assign_outcome_colours(
    names: Iterable[str | None], declared: Iterable[str] = ()
) -> dict[str | None, Colour]:
    """Return a colour for each outcome or incident kind in `names`, in legend order.

    Args:
        names: The kinds that occur.
        declared: All of the world's kinds, so that a colour does not depend on which others occur.
    """
    present = set(names)
    custom = sorted(name for name in present.union(declared) if name and name not in OUTCOMES)
    colours = OUTCOMES | dict(zip(custom, cycle(CUSTOM_INCIDENTS)))
    return {name: colour for name, colour in colours.items() if name in present}


def get_lcf_band(degrees: float) -> str:
    """Return the key in `LCF_BANDS` of the band that contains an LCF of `degrees`."""
    return list(LCF_BANDS)[bisect.bisect(LCF_EDGES_DEG, degrees)]


def to_css(colour: Colour) -> str:
    """Format an RGB colour as `#rrggbb`."""
    return f"#{bytes(colour).hex()}"


def interpolate_colour(start: Colour, end: Colour, fraction: float) -> Colour:
    """Return the colour that is `fraction` of the way from `start` to `end`."""
    red, green, blue = (round(a + (b - a) * fraction) for a, b in zip(start, end, strict=True))
    return red, green, blue
