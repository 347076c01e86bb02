"""Sorting of the entities that have no role, among which are a drawing's windows and doors."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.io.dxf.entities import (
    PlacedEntity,
    convert_to_lines,
    find_door_swings,
    read_lines,
)
from jostle.worlds.building.io.dxf.layers import classify_content
from jostle.worlds.building.io.shapes import MAX_COORDINATE, validate_geometry


class OtherLines(NamedTuple):
    """A drawing's lines that are not walls, by what their layer's or block's name says they are.

    Each mapping is from a layer to its lines, in metres.
    """

    glazing: defaultdict[str, list[BaseGeometry]]
    openings: defaultdict[str, list[BaseGeometry]]  # doors and windows together
    unknown: defaultdict[str, list[BaseGeometry]]
    swings: list[BaseGeometry]  # see `find_door_swings`


def sort_other_lines(
    name: str, entities: Mapping[str, list[PlacedEntity]], window_layers: list[str] | None
) -> OtherLines:
    """Sort `entities`, which are grouped by layer.

    Args:
        name: The drawing's name in error messages.
        entities: The visible entities of the layers that have no role, and of `window_layers`.
        window_layers: The only layers that have glazing, or None if any may.

    Raises:
        InputError: If the glazing has a mesh or a solid, or fails `validate_geometry`.
    """
    lines = OtherLines(defaultdict(list), defaultdict(list), defaultdict(list), [])
    for layer, layer_entities in entities.items():
        label = f"{name}, layer {layer}"
        is_named = layer in (window_layers or ())
        may_be_glazing = is_named or window_layers is None
        for placed in layer_entities:
            content = classify_content(layer, placed.placement.block_name)
            if content in ("openings", "doors", "unknown"):
                lines.swings.extend(find_door_swings(placed))
            if may_be_glazing and content == "openings":
                lines.openings[layer] += _read_usable_lines(placed)
            elif is_named or (may_be_glazing and content == "glazing"):
                lines.glazing[layer] += read_lines(placed, label)
            elif content == "unknown":
                lines.unknown[layer] += _read_usable_lines(placed)
        if glazing := lines.glazing.get(layer):
            validate_geometry(shapely.MultiLineString(glazing), label)
    return lines


def _read_usable_lines(placed: PlacedEntity) -> list[BaseGeometry]:
    """Return an entity's curves, apart from any that could not be part of a plan."""
    try:
        curves = convert_to_lines(placed)
    except TypeError:
        return []
    return [line for line in curves if (abs(shapely.get_coordinates(line)) < MAX_COORDINATE).all()]
