"""Expansion of a drawing's blocks, and conversion of its entities to geometry in metres."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import ezdxf.path
import shapely
from ezdxf.document import Drawing
from ezdxf.entities.arc import Arc
from ezdxf.entities.dxfentity import DXFEntity, DXFTagStorage
from ezdxf.entities.insert import Insert
from ezdxf.entities.lwpolyline import LWPolyline
from ezdxf.entities.mline import MLine
from ezdxf.entities.polygon import DXFPolygon
from ezdxf.entities.polyline import Polyline
from ezdxf.math import Matrix44, UVec
from ezdxf.render.trace import TraceBuilder
from ezdxf.xclip import XClip
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.io.shapes import MAX_VERTICES, repair_polygon, split_parts
from jostle.worlds.inputs import InputError

MAX_ENTITIES = 500_000
_MAX_BLOCK_DEPTH = 16
_CURVE_ERROR_M = 0.01
_SWING_RADII_M = (0.45, 1.6)
_SWING_ANGLES_DEG = (20, 185)
_ANNOTATION_TYPES = {
    *("TEXT", "MTEXT", "ATTDEF", "POINT", "IMAGE", "WIPEOUT", "RAY", "XLINE", "VIEWPORT"),
    *("DIMENSION", "ARC_DIMENSION", "LARGE_RADIAL_DIMENSION", "LEADER", "MULTILEADER"),
    *("TOLERANCE", "ACAD_TABLE", "OLE2FRAME", "PDFUNDERLAY", "RTEXT", "ARCALIGNEDTEXT"),
}


class Placement(NamedTuple):
    """The state that block references pass on to the entities in their blocks."""

    matrix: Matrix44  # from the block's coordinates to metres
    reference_layers: tuple[str, ...] = ()  # of the enclosing references, outermost first
    block_name: str = ""  # of the innermost block, in lower case
    clip: BaseGeometry | None = None  # the visible area, in metres
    is_invisible: bool = False


class PlacedEntity(NamedTuple):
    """One occurrence of an entity in model space."""

    entity: DXFEntity
    layer: str  # in lower case
    placement: Placement


def collect_entities(name: str, document: Drawing, scale: float) -> list[PlacedEntity]:
    """Return the entities of model space, with blocks expanded and without annotations.

    A block reference is itself returned only if its contents are not in the file.

    Args:
        name: The drawing's name in error messages.
        document: The drawing.
        scale: The length of a drawing unit, in metres.

    Raises:
        InputError: If there are over `MAX_ENTITIES` entities, or blocks nest too deep.
    """
    visited = _iter_entities(name, document.modelspace(), Placement(Matrix44.scale(scale)))
    entities = [placed for placed in itertools.islice(visited, MAX_ENTITIES) if placed]
    if any(True for _ in visited):
        raise InputError(f"{name} has over {MAX_ENTITIES:,} entities: export only the plan")
    return entities


def _iter_entities(
    name: str, entities: Iterable[DXFEntity], parent: Placement
) -> Iterator[PlacedEntity | None]:
    """Yield each entity with geometry, and None for each other one so that it is counted too."""
    if len(parent.reference_layers) > _MAX_BLOCK_DEPTH:
        raise InputError(
            f"{name}, layer {parent.reference_layers[0]}: blocks nest more than "
            f"{_MAX_BLOCK_DEPTH} deep"
        )
    for entity in entities:
        attributes = (
            entity.graphic_properties()
            if isinstance(entity, DXFTagStorage)
            else entity.dxf.all_existing_dxf_attribs()
        )
        layer = attributes.get("layer", "0").lower()
        if layer == "0" and parent.reference_layers:
            layer = parent.reference_layers[-1]
        placement = parent._replace(is_invisible=True) if attributes.get("invisible") else parent
        block = entity.block() if isinstance(entity, Insert) else None
        if isinstance(entity, Insert) and block is not None and not block.block_record.is_xref:
            for copy in entity.multi_insert() if entity.mcount > 1 else [entity]:
                yield None
                matrix = copy.matrix44() @ placement.matrix
                child = placement._replace(
                    matrix=matrix,
                    reference_layers=(*placement.reference_layers, layer),
                    block_name=block.name.lower(),
                    clip=_apply_clip(XClip(entity), matrix, placement.clip),
                )
                yield from _iter_entities(name, block, child)
        elif isinstance(entity, MLine):
            yield from (PlacedEntity(part, layer, placement) for part in entity.virtual_entities())
        elif entity.dxftype() in _ANNOTATION_TYPES:
            yield None
        else:
            yield PlacedEntity(entity, layer, placement)


def _apply_clip(
    xclip: XClip, matrix: Matrix44, visible: BaseGeometry | None
) -> BaseGeometry | None:
    """Return the part of `visible` that a reference's clipping path leaves. None is everything."""
    if not xclip.is_clipping_enabled:
        return visible
    path = xclip.get_block_clipping_path()
    clip = _to_polygon(path.inner_polygon(), matrix)
    if path.is_inverted_clip:
        clip = _to_polygon(path.outer_bounds().rect_vertices(), matrix).difference(clip)
    return clip if visible is None else clip.intersection(visible)


def _to_polygon(vertices: Iterable[UVec], matrix: Matrix44) -> BaseGeometry:
    points = [(point.x, point.y) for point in matrix.transform_vertices(vertices)]
    return repair_polygon(shapely.Polygon(points))


def describe_opaque_entity(entity: DXFEntity) -> str | None:
    """Describe `entity` and the remedy if the file does not hold its geometry, or return None."""
    if isinstance(entity, Insert):
        return f"the external reference {entity.dxf.name!r} is not in the file: bind it"
    if isinstance(entity, DXFTagStorage) or entity.dxftype() == "ACAD_PROXY_ENTITY":
        return (
            f"the custom object {entity.dxftype()} (handle {entity.dxf.handle}) cannot be read: "
            "explode it"
        )
    return None


def convert_to_lines(placed: PlacedEntity) -> list[BaseGeometry]:
    """Return the unclipped parts of an entity's curves, as line strings in metres.

    Raises:
        TypeError: If the entity does not consist of curves, as a mesh or a solid does not.
    """
    entity = placed.entity
    is_hatch = isinstance(entity, DXFPolygon)
    paths = ezdxf.path.from_hatch(entity) if is_hatch else [ezdxf.path.make_path(entity)]  # type: ignore[arg-type]
    clip = placed.placement.clip
    lines: list[BaseGeometry] = []
    for path in paths:
        vertices = path.transform(placed.placement.matrix).flattening(_CURVE_ERROR_M)
        points = [(point.x, point.y) for point in itertools.islice(vertices, MAX_VERTICES + 1)]
        if len(set(points)) < 2:
            continue
        line = shapely.LineString(points)
        if clip is None or clip.covers(line):
            lines.append(line)
        elif line.is_ring:
            lines += shapely.get_rings(split_parts(shapely.Polygon(line) & clip)).tolist()
        else:
            lines += [part for part in split_parts(line & clip) if part.length]
    return lines


def read_lines(placed: PlacedEntity, label: str) -> list[BaseGeometry]:
    """Return the result of `convert_to_lines`, or none if the file lacks the entity's geometry.

    Raises:
        InputError: If the entity is a mesh or a solid. The message starts with `label`.
    """
    if describe_opaque_entity(placed.entity):
        return []
    try:
        return convert_to_lines(placed)
    except TypeError:
        raise InputError(
            f"{label} has a {placed.entity.dxftype()} that is not flat lines (handle "
            f"{placed.entity.dxf.handle}): explode it, or move it to another layer"
        ) from None


def find_door_swings(placed: PlacedEntity) -> list[BaseGeometry]:
    """Return the sector in metres of each of an entity's arcs that may be a door's swing."""
    entity = placed.entity
    has_arcs = isinstance(entity, LWPolyline | Polyline) and entity.has_arc
    sectors = []
    for arc in entity.virtual_entities() if has_arcs else [entity]:  # type: ignore[attr-defined]
        if not isinstance(arc, Arc):
            continue
        vertices = [arc.ocs().to_wcs(arc.dxf.center), *arc.vertices(arc.angles(7))]
        hinge, *points = placed.placement.matrix.transform_vertices(vertices)
        angle_deg = (arc.dxf.end_angle - arc.dxf.start_angle) % 360
        if (
            _SWING_RADII_M[0] <= hinge.distance(points[0]) <= _SWING_RADII_M[1]
            and _SWING_ANGLES_DEG[0] <= angle_deg <= _SWING_ANGLES_DEG[1]
        ):
            sectors.append(shapely.MultiPoint([(p.x, p.y) for p in (hinge, *points)]).convex_hull)
    return sectors


def convert_to_strips(placed: PlacedEntity) -> list[BaseGeometry]:
    """Return the area in metres that each segment of a wide polyline covers."""
    entity = placed.entity
    is_polyline = isinstance(entity, LWPolyline) or (
        isinstance(entity, Polyline) and entity.is_2d_polyline
    )
    if not (is_polyline and entity.has_width):  # type: ignore[attr-defined]
        return []
    trace = TraceBuilder.from_polyline(entity)  # type: ignore[arg-type]
    faces = trace.faces_wcs(entity.ocs(), elevation=0)  # type: ignore[attr-defined]
    strips = [_to_polygon(face, placed.placement.matrix) for face in faces]
    clip = placed.placement.clip
    return strips if clip is None else [strip & clip for strip in strips]
