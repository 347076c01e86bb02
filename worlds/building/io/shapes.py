"""Parsing and validation of user-supplied shapes into shapely geometries."""

import re

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.arrays import Floats
from jostle.worlds.building.io.scenario import Shape
from jostle.worlds.inputs import InputError

MAX_VERTICES = 200_000
MAX_COORDINATE = 1e11
_LINE_THICKNESS_M = 0.04
_JOIN_TOLERANCE_M = 1e-4  # joins shapes that were meant to touch


def is_wkt(text: str) -> bool:
    """Return whether `text` starts like a WKT geometry."""
    return bool(
        re.match(r"\s*(multi)?(polygon|linestring|point|geometrycollection)\b[^.]*\(", text, re.I)
    )


def format_point(x: float, y: float) -> str:
    """Format a point as `(x, y)`, rounded to centimetres."""
    return f"({round(x, 2) + 0:.10g}, {round(y, 2) + 0:.10g})"


def format_centroid(shape: BaseGeometry) -> str:
    """Format the centroid of `shape` as `(x, y)`."""
    return format_point(shape.centroid.x, shape.centroid.y)


def to_geometry(shape: Shape, label: str) -> BaseGeometry:
    """Convert WKT or a list of points to a valid geometry of lines and polygons.

    Args:
        shape: WKT, a line's two end points, or a polygon's vertices.
        label: The shape's name in error messages.

    Raises:
        InputError: If the shape cannot be parsed, or fails `validate_geometry`.
    """
    if isinstance(shape, str):
        geometry = _parse_wkt(shape, label)
    elif len(shape) < 2:
        raise InputError(f"{label} needs two points for a line, or more for an area")
    else:
        geometry = shapely.LineString(shape) if len(shape) == 2 else shapely.Polygon(shape)
    return validate_geometry(geometry, label)


def validate_geometry(geometry: BaseGeometry, label: str) -> BaseGeometry:
    """Check `geometry` and return it. `label` is its name in error messages.

    Raises:
        InputError: If it is empty, has over `MAX_VERTICES` vertices, has a NaN or too large
            coordinate, contains a point, or is topologically invalid.
    """
    vertices = shapely.get_coordinates(geometry)
    if not len(vertices):
        raise InputError(f"{label} is empty")
    if len(vertices) > MAX_VERTICES:
        raise InputError(
            f"{label} has {len(vertices):,} corners, and the limit is {MAX_VERTICES:,}"
        )
    if not (abs(vertices) < MAX_COORDINATE).all():
        raise InputError(f"{label} has a coordinate that is not a number, or is far too large")
    for part in split_parts(geometry):
        if isinstance(part, shapely.Point):
            raise InputError(
                f"{label} has a point at {format_point(part.x, part.y)}: use a line or area"
            )
        if not part.is_valid:
            reason, _, location = shapely.is_valid_reason(part).rstrip("]").partition("[")
            x, y, *_ = map(float, location.split())
            raise InputError(
                f"{label} is not a valid shape: {reason.lower()} at {format_point(x, y)}"
            )
    return geometry


def split_parts(geometry: BaseGeometry) -> list[BaseGeometry]:
    """Flatten `geometry` into its non-empty points, lines and polygons."""
    if hasattr(geometry, "geoms"):
        return [part for member in geometry.geoms for part in split_parts(member)]
    return [] if geometry.is_empty else [geometry]


def to_area(shape: Shape, label: str) -> BaseGeometry:
    """Convert `shape` to the union of its polygons and closed rings.

    Raises:
        InputError: If it is invalid or contains an open line. The message starts with `label`.
    """
    parts = split_parts(to_geometry(shape, label))
    for part in parts:
        if isinstance(part, shapely.LineString) and not part.is_ring:
            raise create_open_outline_error(label, part)
    return shapely.union_all([shapely.Polygon(part) for part in parts])


def create_open_outline_error(label: str, line: BaseGeometry) -> InputError:
    """Return the error for an outline, `line`, whose two ends do not meet."""
    start, end = (format_point(*point) for point in shapely.get_coordinates(line)[[0, -1]])
    return InputError(f"{label}: an outline is open, between {start} and {end}; close it")


def repair_polygon(polygon: BaseGeometry) -> BaseGeometry:
    """Return the area that `polygon` encloses, even if its outline crosses itself."""
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def to_solid(geometry: BaseGeometry) -> BaseGeometry:
    """Return `geometry` as one area, with each line buffered into a strip 4 cm thick."""
    margins = [
        _JOIN_TOLERANCE_M if part.area else _LINE_THICKNESS_M / 2 for part in split_parts(geometry)
    ]
    strips = shapely.buffer(split_parts(geometry), margins, cap_style="flat", join_style="mitre")
    return shapely.union_all(strips)


def find_envelope_corners(shape: BaseGeometry) -> Floats:
    """Return the ring of the smallest rectangle round an area, at any angle, as [5, 2]."""
    points = shapely.get_coordinates(shape)
    # GEOS loses the rectangle's precision far from the origin, as at survey coordinates.
    envelope = shapely.oriented_envelope(shapely.multipoints(points - points[0]))
    corners: Floats = shapely.get_coordinates(envelope) + points[0]
    return corners


def to_wkt(geometry: BaseGeometry) -> str:
    """Serialize `geometry` as 2D WKT at full precision."""
    text: str = shapely.to_wkt(geometry, rounding_precision=-1, output_dimension=2)
    return text


def _parse_wkt(text: str, label: str) -> BaseGeometry:
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return shapely.force_2d(shapely.from_wkt(text.strip()))
    except (shapely.errors.GEOSException, NotImplementedError) as error:
        for ring in re.findall(r"\(([^()]*)\)", text) if "closed" in str(error) else ():
            points = [[float(value) for value in point.split()[:2]] for point in ring.split(",")]
            if points[0] != points[-1]:
                raise create_open_outline_error(label, shapely.LineString(points)) from None
        reason = str(error).strip().rpartition("Exception: ")[2][:200]
        raise InputError(f"{label} is not WKT, such as POLYGON ((0 0, ...)): {reason}") from None
