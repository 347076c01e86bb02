"""Reader for DXF floor plans."""

import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from ezdxf.entities.insert import Insert
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.io.dxf.document import get_metres_per_unit, open_document
from jostle.worlds.building.io.dxf.entities import (
    PlacedEntity,
    collect_entities,
    convert_to_lines,
    convert_to_strips,
    describe_opaque_entity,
    read_lines,
)
from jostle.worlds.building.io.dxf.floor_builder import FloorBuilder
from jostle.worlds.building.io.dxf.glazing import Pane
from jostle.worlds.building.io.dxf.layers import (
    ANNOTATION_PATTERN,
    DEFAULT_LAYERS,
    OBSTACLE_PATTERN,
    assign_roles,
    classify_content,
)
from jostle.worlds.building.io.dxf.omissions import (
    WALL_MARGIN_M,
    check_open_rooms,
    check_stray_walls,
    find_partitions,
)
from jostle.worlds.building.io.dxf.other_lines import sort_other_lines
from jostle.worlds.building.io.dxf.outlines import (
    Outlines,
    build_obstacles,
    build_outlines,
    build_walls,
    fill_outlines,
)
from jostle.worlds.building.io.scenario import LayerNames, StoreyPlan, Units
from jostle.worlds.building.io.shapes import create_open_outline_error, format_centroid, to_wkt
from jostle.worlds.inputs import InputError

MAX_WALL_LENGTH_M = 200_000  # of both faces together, if the floor is derived from them
_MIN_STRAIGHTNESS = 0.95  # end-to-end distance over length; a door's swing arc has 0.9
# GEOS raises these flags, harmlessly, when it mitres the edges of a sliver.
_ignore_buffer_warnings = np.errstate(divide="ignore", invalid="ignore")


class DxfReader:
    """Reads the floor, exits and start areas of a DXF drawing, in metres.

    Args:
        name: The drawing's name in error messages.
        path: The file to read.
        units: The drawing's length unit, or None to use the one in its header.
        layers: The layers that have each role.

    Attributes:
        warnings: What was ignored, repaired or inferred.
        barriers: The area of the walls and the glazing.

    Raises:
        InputError: If the file is unreadable or too large, or its units, layers, entities or
            outlines are invalid.
    """

    @_ignore_buffer_warnings
    def __init__(self, name: str, path: Path, units: Units | None, layers: LayerNames) -> None:
        self._name = name
        self._layers = layers
        self.warnings: list[str] = []
        document = open_document(name, path)
        entities = collect_entities(name, document, get_metres_per_unit(name, document, units))
        frozen = {layer.dxf.name.lower() for layer in document.layers if layer.is_frozen()}
        hidden = frozen | {layer.dxf.name.lower() for layer in document.layers if layer.is_off()}
        layer_names = list(dict.fromkeys(placed.layer for placed in entities))
        self._roles = assign_roles(name, layers, layer_names, hidden)
        self._ignored = set(self._roles.pop("ignored"))
        self._used = set().union(*self._roles.values())
        self._entities = self._select_visible(entities, frozen, hidden)
        self._check_opaque_entities()
        inferred = sorted(set(self._roles["obstacles"]).difference(DEFAULT_LAYERS["obstacles"]))
        if inferred and layers.obstacles is None:
            self.warnings.append(f"{name}: read the layers {', '.join(inferred)} as walls")
        self._outlines = {
            role: self._read_outlines(role) for role in self._roles if role != "windows"
        }
        self._outline = (
            fill_outlines(self._outlines["floor"].areas) if self._roles["floor"] else None
        )
        walls = self._build_walls()
        others = self._entities.keys() - (self._used - set(self._roles["windows"]))
        lines = sort_other_lines(
            name,
            {layer: self._entities[layer] for layer in sorted(others)},
            None if layers.windows is None else self._roles["windows"],
        )
        self._unknown_lines = lines.unknown
        if layers.windows is not None:
            lines = lines._replace(unknown=defaultdict(list))
        self._builder = FloorBuilder(self._outline, walls, lines)
        self.barriers = self._builder.barriers

    @_ignore_buffer_warnings
    def read_plan(self, openings: list[BaseGeometry], region: BaseGeometry | None) -> StoreyPlan:
        """Return the plan of one storey, which is not yet cropped to its region.

        Args:
            openings: The storey's stair doors, and its exits besides those in the drawing.
            region: The part of the drawing that is this storey, or None for all of it.

        Raises:
            InputError: If there is no floor, or a start area misses it.
        """
        exits = self._outlines["exits"].areas + self._outlines["exits"].lines
        floor, panes = self._builder.build_floor(exits + openings)
        walls = self._builder.merge_with_walls(panes)
        if floor.is_empty and self._outline is not None:
            raise InputError(f"{self._name} has no floor left between its obstacles")
        omission = None
        try:
            self._check_omissions(floor, walls, exits + openings, region)
            self._check_unused_layers(floor, panes)
        except InputError as error:
            if floor.is_empty:
                raise
            omission = str(error)
        starts = self._outlines["starts"].areas
        for start in starts:
            if not floor.intersects(start):
                raise InputError(
                    f"{self._get_label('starts')}: the starts at {format_centroid(start)} reach no "
                    "exit, since they lie off the floor or within a closed wall"
                )
        return StoreyPlan(
            source=self._name,
            floor=to_wkt(floor),
            walls=to_wkt(walls),
            glazing=to_wkt(shapely.GeometryCollection([pane.area for pane in panes])),
            omission=omission,
            exits=list(map(to_wkt, exits)),
            starts=list(map(to_wkt, starts)),
        )

    def _get_label(self, role: str) -> str:
        return f"{self._name}, layer {', '.join(self._roles[role])}"

    def _select_visible(
        self, entities: list[PlacedEntity], frozen: set[str], hidden: set[str]
    ) -> dict[str, list[PlacedEntity]]:
        """Group the visible entities by layer. A layer with a role is read even if it is hidden."""
        frozen = frozen - self._used
        excluded = (hidden | self._ignored) - self._used
        visible = defaultdict(list)
        skipped_count = 0
        for placed in entities:
            placement = placed.placement
            if placement.is_invisible or not frozen.isdisjoint(placement.reference_layers):
                skipped_count += placed.layer in self._used
            elif placed.layer not in excluded:
                visible[placed.layer].append(placed)
        for role, layers in self._roles.items():
            if layers and getattr(self._layers, role) and not any(map(visible.get, layers)):
                raise InputError(f"{self._get_label(role)} has only invisible entities")
        if skipped_count:
            self.warnings.append(
                f"{self._name}: ignored entities that are invisible or in a frozen block "
                f"reference: {skipped_count:,}"
            )
        if hidden & self._used:
            names = ", ".join(sorted(hidden & self._used))
            self.warnings.append(f"{self._name}: read the layers {names}, although they are hidden")
        return visible

    def _check_opaque_entities(self) -> None:
        """Refuse each external reference and custom object that may hold walls."""
        for layer, entities in self._entities.items():
            if layer in self._ignored:
                continue
            is_relevant = layer in self._used or self._layers.obstacles is None
            for entity, _, placement in entities:
                problem = describe_opaque_entity(entity)
                # The entities of an external reference have layers of their own.
                if problem and (
                    is_relevant
                    or isinstance(entity, Insert)
                    or OBSTACLE_PATTERN.search(entity.dxftype())
                    or classify_content(layer, placement.block_name) == "glazing"
                ):
                    raise InputError(
                        f"{self._name}, layer {layer}: {problem} and save the drawing again, or, "
                        "if it holds no walls, name its layer in world.layers.ignored"
                    )

    def _read_outlines(self, role: str) -> Outlines:
        label = self._get_label(role)
        curves = [
            line
            for layer in self._roles[role]
            for placed in self._entities[layer]
            for line in read_lines(placed, label)
        ]
        outlines = build_outlines(curves, label)
        if outlines.repaired:
            self.warnings.append(
                f"{label}: repaired outlines that cross themselves or are not quite closed: "
                f"{len(outlines.repaired):,}, the first at {format_centroid(outlines.repaired[0])}"
            )
        for line in outlines.lines if role != "obstacles" else ():
            is_bent = line.boundary.convex_hull.length < _MIN_STRAIGHTNESS * line.length
            if is_bent or not (outlines.areas or role == "exits"):
                raise create_open_outline_error(label, line)
        if role in ("floor", "starts") and outlines.lines:
            self.warnings.append(
                f"{label}: ignored stray lines: {len(outlines.lines):,}, the first at "
                f"{format_centroid(outlines.lines[0])}"
            )
        return outlines

    def _build_walls(self) -> BaseGeometry:
        """Return the area of the obstacles."""
        outlines = self._outlines["obstacles"]
        strips = [
            strip
            for layer in self._roles["obstacles"]
            for placed in self._entities[layer]
            for strip in convert_to_strips(placed)
        ]
        if self._outline is not None:
            self._check_obstacles_meet(self._outline)
            return shapely.union_all([build_obstacles(outlines, self._outline), *strips])
        lines = [*shapely.boundary(outlines.areas), *outlines.lines, *outlines.repaired]
        if not lines:
            raise InputError(
                f"{self._name} has no layer {' or '.join(DEFAULT_LAYERS['floor'])}, and none of "
                "walls: name the walls with --set world.layers.obstacles=NAME, or the floor's "
                "outline with --set world.layers.floor=NAME; it has: "
                f"{', '.join(sorted(self._entities)) or '(none)'}"
            )
        exits = self._outlines["exits"]
        if shapely.length([*lines, *exits.areas, *exits.lines]).sum() > MAX_WALL_LENGTH_M:
            raise self._create_size_error(f"have over {MAX_WALL_LENGTH_M:,} m of lines")
        return shapely.union_all([build_walls(lines), *strips])

    def _create_size_error(self, problem: str) -> InputError:
        outlines = self._outlines["obstacles"]
        left, bottom, right, top = shapely.total_bounds([*itertools.chain(*outlines)])
        return InputError(
            f"{self._get_label('obstacles')}: the walls, which span {right - left:,.2f} × "
            f"{top - bottom:,.2f} m, {problem}; if that size is wrong, give the drawing's units, "
            "as with --set world.units=in"
        )

    def _check_obstacles_meet(self, outline: BaseGeometry) -> None:
        """Refuse a drawing in which no known wall meets `outline`, if other lines may be walls."""
        if self._layers.obstacles is None and not self._roles["obstacles"]:
            self._check_unknown_layers(outline)
        outlines = self._outlines["obstacles"]
        drawn = shapely.GeometryCollection([*outlines.areas, *outlines.lines])
        if drawn.distance(outline) > WALL_MARGIN_M:
            raise InputError(
                f"{self._get_label('obstacles')}: the obstacles, around {format_centroid(drawn)}, "
                f"all miss the floor, which is around {format_centroid(outline)}"
            )

    def _check_unknown_layers(self, floor: BaseGeometry) -> None:
        """Refuse lines on `floor` in a drawing with no known walls, since they may be the walls."""
        interior = floor.buffer(-WALL_MARGIN_M)
        shapely.prepare(interior)
        suspects = [
            layer
            for layer in sorted(self._entities.keys() - self._used)
            if not ANNOTATION_PATTERN.search(layer)
            and classify_content(layer, "") != "glazing"
            and any(_may_cross(placed, interior) for placed in self._entities[layer])
        ]
        if suspects:
            raise InputError(
                f"{self._name} has no layer of walls, but these layers have lines on its floor: "
                f"{', '.join(suspects)}; name those that are walls with --set "
                "world.layers.obstacles=NAME, or give world.layers.obstacles=[] if none is"
            )

    def _check_omissions(
        self,
        floor: BaseGeometry,
        walls: BaseGeometry,
        openings: list[BaseGeometry],
        region: BaseGeometry | None,
    ) -> None:
        """Refuse a `floor` that leaves out a room or a wall in `region`."""
        label = self._get_label("obstacles")
        if self._outline is None:
            open_room_warnings = check_open_rooms(label, walls, floor, openings, region)
            if floor.is_empty:
                raise self._create_size_error("enclose no floor")
            self.warnings += [
                f"{self._name}: derived {floor.area:,.0f} m² of floor from the walls; check it "
                "with `jostle plan`",
                *open_room_warnings,
            ]
        self.warnings += check_stray_walls(label, walls, self._outline or floor, region)

    def _check_unused_layers(self, floor: BaseGeometry, panes: list[Pane]) -> None:
        """Report the layers without a role. Refuse any with partitions, unless walls are named."""
        glazed = sorted({pane.layer for pane in panes})
        if glazed:
            self.warnings.append(
                f"{self._name}: read windows and glass walls from the layers {', '.join(glazed)}: "
                f"{len(panes):,}"
            )
        if unused := sorted(self._entities.keys() - self._used - set(glazed)):
            self.warnings.append(f"{self._name}: ignored the unknown layers {', '.join(unused)}")
        if suspects := find_partitions(self._unknown_lines, floor):
            layer, partition = next(iter(suspects.items()))
            message = (
                f"{self._name}: the layers {', '.join(suspects)} have lines that look like walls, "
                f"as {layer} does at {format_centroid(partition)}; name every layer of walls with "
                "--set world.layers.obstacles, or these with --set world.layers.ignored"
            )
            if self._layers.obstacles is None:
                raise InputError(message)
            self.warnings.append(message)


def _may_cross(placed: PlacedEntity, area: BaseGeometry) -> bool:
    """Return whether an entity's curves intersect `area`, or are unknown."""
    try:
        return bool(shapely.intersects(area, convert_to_lines(placed)).any())
    except TypeError:
        return True
