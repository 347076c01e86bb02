"""Draw top-down images of a world's scenery and agents."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from jostle.tools.rendering.palette import BACKGROUND, CLOSED, SCENERY, SIGNALS, Colour
from jostle.tools.rendering.trace_geometry import TraceGeometry
from jostle.worlds.arrays import Floats

OVERSAMPLING = 2  # anti-aliasing: images are drawn this much larger, then reduced
MARGIN_PX = 8
MIN_BODY_PX = 1.5
_UNIT_CORNERS = np.array([[0.5, 0.5], [0.5, -0.5], [-0.5, -0.5], [-0.5, 0.5]])

type Viewport = tuple[float, float, float]  # a square's centre x, centre y and width


class Canvas:
    """A fixed top-down view of a world, with its scenery drawn once.

    Args:
        geometry: The scenery to draw.
        fallback_points: Positions, [count, 2], to fit the view to if there is no scenery.
        longest_px: Length of the image's longer side.
        viewport: The square to show, in world coordinates; all of the scenery by default.
    """

    def __init__(
        self,
        geometry: TraceGeometry,
        fallback_points: Floats,
        longest_px: int,
        viewport: Viewport | None = None,
    ) -> None:
        self._geometry = geometry
        self._min_corner, max_corner = geometry.compute_bounds(fallback_points)
        if viewport is not None:
            self._min_corner, max_corner = (
                np.add(viewport[:2], side * viewport[2]) for side in (-0.5, 0.5)
            )
        extent = max_corner - self._min_corner
        self._scale = OVERSAMPLING * (longest_px - 2 * MARGIN_PX) / extent.max()
        width, height = np.ceil(extent * self._scale / OVERSAMPLING).astype(int) + 2 * MARGIN_PX
        self.size = int(width), int(height)

        self._background = Image.new(
            "RGB", (OVERSAMPLING * width, OVERSAMPLING * height), BACKGROUND
        )
        drawing = ImageDraw.Draw(self._background)
        for kind in SCENERY:
            for area in self.to_pixels(geometry.areas.get(kind, np.empty((0, 4, 2)))):
                drawing.polygon(area.ravel().tolist(), SCENERY[kind])
            for line in self.to_pixels(geometry.lines.get(kind, np.empty((0, 2, 2)))):
                drawing.line(line.ravel().tolist(), SCENERY[kind], OVERSAMPLING)

    def to_pixels(self, points: Floats) -> Floats:
        """Convert world points, [..., 2], to pixel coordinates in the oversampled image."""
        pixels: Floats = (points - self._min_corner) * self._scale + OVERSAMPLING * MARGIN_PX
        if not self._geometry.y_down:
            pixels[..., 1] = OVERSAMPLING * self.size[1] - pixels[..., 1]
        return pixels

    def draw_frame(
        self,
        poses: Floats,
        colours: Sequence[Colour],
        body_sizes: Floats | None = None,
        signals: Mapping[int, int] | None = None,
        closed: Sequence[str] = (),
    ) -> Image.Image:
        """Return an RGB image of the scenery with agents and signals on it.

        Args:
            poses: Each agent's x, y and heading in radians, [agents, 3].
            colours: Each agent's colour.
            body_sizes: Each agent's length and width, [agents, 2]; the scenery's `body` by default.
            signals: `Signal` values, by signal index. Signals that are off are not drawn.
            closed: The names of the closable areas to draw as closed.
        """
        image = self._background.copy()
        drawing = ImageDraw.Draw(image)
        for name in self._geometry.closable_areas.keys() & closed:
            for area in self.to_pixels(self._geometry.closable_areas[name]):
                drawing.polygon(area.ravel().tolist(), CLOSED)
        for signal, state in (signals or {}).items():
            if state:
                line = self.to_pixels(self._geometry.signals[signal]).ravel().tolist()
                drawing.line(line, list(SIGNALS.values())[state - 1], state * OVERSAMPLING)
        sizes = np.broadcast_to(
            self._geometry.body if body_sizes is None else body_sizes, (len(poses), 2)
        )
        is_square = sizes[:, :1] == sizes[:, 1:]  # a grid cell, which is not rotated
        heading = poses[:, 2:] * ~is_square
        sizes = np.maximum(
            sizes * np.where(is_square, 0.8, 1), MIN_BODY_PX * OVERSAMPLING / self._scale
        )
        along = sizes[:, :1] * _UNIT_CORNERS[:, 0]
        across = sizes[:, 1:] * _UNIT_CORNERS[:, 1]
        x = poses[:, :1] + along * np.cos(heading) - across * np.sin(heading)
        y = poses[:, 1:2] + along * np.sin(heading) + across * np.cos(heading)
        outlines = self.to_pixels(np.stack([x, y], axis=-1)).reshape(-1, 8).tolist()
        for outline, colour in zip(outlines, colours, strict=True):
            drawing.polygon(outline, colour)
        return image.reduce(OVERSAMPLING)
