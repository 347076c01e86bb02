"""Construction of a storey's floor from a drawing's outline, walls and glazing."""

import shapely
from shapely.geometry.base import BaseGeometry

from jostle.worlds.building.io.dxf.glazing import Pane, find_panes, remove_only_entrances
from jostle.worlds.building.io.dxf.omissions import WALL_MARGIN_M, find_glass_sides, find_recesses
from jostle.worlds.building.io.dxf.other_lines import OtherLines
from jostle.worlds.building.io.wall_gaps import measure_clear_width

_OPENING_DEPTH_M = 0.3  # glazing this near an exit that is drawn on it is the exit's own door


class FloorBuilder:
    """Builds a floor for any set of exits and stair doors. Geometry is in metres.

    Args:
        outline: The floor's outline, or None to derive the floor from the walls.
        walls: The area of the walls.
        lines: The lines that may be glazing.

    Attributes:
        barriers: The area of the walls and the glazing.
    """

    def __init__(
        self, outline: BaseGeometry | None, walls: BaseGeometry, lines: OtherLines
    ) -> None:
        self._outline = outline
        self._walls = walls
        self._lines = lines
        self._panes = find_panes(lines, walls)
        self.barriers = self.merge_with_walls(self._panes)

    def merge_with_walls(self, panes: list[Pane]) -> BaseGeometry:
        """Return the area of the walls and `panes`."""
        return shapely.union_all([self._walls, *(pane.area for pane in panes)])

    def build_floor(self, openings: list[BaseGeometry]) -> tuple[BaseGeometry, list[Pane]]:
        """Return the walkable floor, which may be empty, and the glazing that limits it.

        Args:
            openings: The exits and stair doors. They close gaps in the walls, and open glazing.
        """
        glazed = [
            shape
            for shape in openings
            if not measure_clear_width(shape, self.barriers, _OPENING_DEPTH_M)
        ]
        depths_m = [0 if shape.area else _OPENING_DEPTH_M for shape in glazed]
        doors = shapely.union_all(shapely.buffer(glazed, depths_m, cap_style="flat"))
        panes = [pane._replace(area=pane.area - doors) for pane in self._panes]
        panes = [pane for pane in panes if pane.area.area]
        if self._outline is None:
            return self._derive_floor(panes, openings)
        floor = self._outline - self.merge_with_walls(panes)
        windows = remove_only_entrances(panes, floor, openings)
        return self._outline - self.merge_with_walls(windows), windows

    def _derive_floor(
        self, panes: list[Pane], openings: list[BaseGeometry]
    ) -> tuple[BaseGeometry, list[Pane]]:
        # Imported here because scipy is slow to import.
        from jostle.worlds.building.io.dxf.enclosure import derive_floor

        barriers = self.merge_with_walls(panes)
        floor = derive_floor(barriers, openings, [])
        sides = find_glass_sides(self._lines.unknown, barriers, floor, openings)
        # An exit that misses the floor shows that the recess behind it is indoors.
        detached = [shape for shape in openings if not shapely.dwithin(shape, floor, WALL_MARGIN_M)]
        indoors = [
            recess
            for recess in (find_recesses(barriers, floor, openings) if detached else ())
            if shapely.dwithin(recess, detached, WALL_MARGIN_M).any()
        ]
        if sides or indoors:
            panes = panes + sides
            floor = derive_floor(self.merge_with_walls(panes), openings, indoors)
        windows = remove_only_entrances(panes, floor, openings)
        if len(windows) < len(panes):
            indoors += [pane.area for pane in panes]
            floor = derive_floor(self.merge_with_walls(windows), openings, indoors)
        return floor, windows
