"""Parse and validate the scenery that a trace stores."""

from typing import Any, NamedTuple

import numpy as np

from jostle.worlds.arrays import Floats


class TraceGeometry(NamedTuple):
    """A world's `Scenery` as read from a trace, with the same fields."""

    areas: dict[str, Floats]
    lines: dict[str, Floats]
    body: tuple[float, float]
    y_down: bool
    signals: Floats
    views: dict[str, list[float]]
    labels: dict[str, list[float]]
    closable_areas: dict[str, Floats]
    paths: dict[str, Floats]

    @classmethod
    def from_dict(cls, scenery: dict[str, Any]) -> TraceGeometry:
        """Parse the `scenery` of a trace event.

        Raises:
            ValueError: A coordinate is not finite, or an array has the wrong shape.
        """

        def to_array(values: Any, *shape: int) -> Any:
            return np.asarray_chkfinite(values, float).reshape(shape)

        def read_table(table: str, *shape: int) -> dict[str, Any]:
            return {
                name: to_array(values, *shape) for name, values in scenery.get(table, {}).items()
            }

        length, width = to_array(scenery["body"], 2).clip(1e-6).tolist()
        return cls(
            read_table("areas", -1, 4, 2),
            read_table("lines", -1, 2, 2),
            (length, width),
            bool(scenery["y_down"]),
            to_array(scenery.get("signals", []), -1, 2, 2),
            {name: box.tolist() for name, box in read_table("views", 4).items()},
            {name: point.tolist() for name, point in read_table("labels", 2).items()},
            read_table("closable_areas", -1, 4, 2),
            read_table("paths", -1, 2),
        )

    def compute_bounds(self, fallback_points: Floats) -> tuple[Floats, Floats]:
        """Return the minimum and maximum corners of the scenery, padded by one body width.

        Args:
            fallback_points: Positions, [count, 2], to bound instead if there is no scenery.
        """
        shapes = [shape for shape in (*self.areas.values(), *self.lines.values()) if len(shape)]
        points = np.concatenate(
            [np.reshape(shape, (-1, 2)) for shape in shapes or [fallback_points]]
        )
        return points.min(axis=0) - self.body[1], points.max(axis=0) + self.body[1]
