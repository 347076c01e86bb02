"""Assignment of occupants to groups, exits and start cells."""

import math

import numpy as np
import shapely

from jostle.worlds.arrays import Array, Bools, Ints
from jostle.worlds.building.io.distributions import DistributionSpec
from jostle.worlds.building.io.scenario import MAX_PEOPLE, OccupantGroup
from jostle.worlds.building.io.shapes import to_area
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.building.mesh.layout import BuildingLayout, check_unique_names
from jostle.worlds.building.simulation.floor_field import FreeFieldSolver
from jostle.worlds.building.simulation.static_data import (
    DISTRIBUTION_DTYPE,
    UNREACHABLE,
    OccupantData,
)
from jostle.worlds.inputs import InputError, build_unknown_name_error

MAX_EXIT_SETS = 64
# A drawn start area may overlap slivers behind its walls. Enclosed clusters this small are ignored.
_MAX_SLIVER_CELLS = 6


class OccupantAssignment:
    """Each seat's group, and each group's exits and start cells.

    Attributes:
        groups: The scenario's groups, or one default group.
        group_names: The name of each group.
        data: The assignment as arrays for the kernels.
        exit_sets: The distinct sets of exits that groups are assigned, sorted, [sets, exits].
        warnings: Non-fatal problems, such as floor from which no exit can be reached.
    """

    def __init__(
        self,
        layout: BuildingLayout,
        groups: list[OccupantGroup],
        occupant_count: int | None,
        default_count: int,
        is_evaluation: bool,
    ) -> None:
        """Assign the occupants, and check that all fit and could leave if no exit were closed.

        Args:
            layout: The building.
            groups: The scenario's groups. If it is empty, there is one default group.
            occupant_count: The total that the groups are scaled to, or None to keep their sizes.
            default_count: The total if there are neither groups nor `occupant_count`. It is capped
                at one occupant for every four start cells.
            is_evaluation: Whether to refuse a scaling that leaves a group empty, and to order the
                seats by their distance to an exit. In training, each seat must start anywhere.

        Raises:
            InputError: If an exit is unknown, a start area reaches no exit, or a group is too
                big or is left empty.
        """
        self._layout = layout
        self.warnings: list[str] = []
        self.group_names = [
            group.name or str(number) for number, group in enumerate(groups, 1)
        ] or ["everyone"]
        check_unique_names("groups", self.group_names)
        has_groups = bool(groups)
        self.groups = groups = groups or [OccupantGroup(people=1)]

        assigned = np.array(
            [self._get_exit_mask(group.exits) | (not group.exits) for group in groups]
        )
        self.exit_sets, exit_set = np.unique(assigned, axis=0, return_inverse=True)
        if len(self.exit_sets) > MAX_EXIT_SETS:
            raise InputError(
                f"groups have {len(self.exit_sets)} sets of exits; the limit is {MAX_EXIT_SETS}"
            )
        solver = FreeFieldSolver(layout.graph)
        distances_m = [solver.solve_building(exits)[0] for exits in self.exit_sets]
        starts = [
            self._find_start_cells(
                group, name if has_groups else None, distances_m[index] < UNREACHABLE
            )
            for group, name, index in zip(groups, self.group_names, exit_set, strict=True)
        ]

        sizes = np.array([group.occupant_count for group in groups])
        if occupant_count is None:
            occupant_count = (
                int(sizes.sum())
                if has_groups
                else min(default_count, math.ceil(len(starts[0]) / 4))
            )
        if not (1 <= occupant_count <= MAX_PEOPLE and sizes.any()):
            raise InputError(
                f"a building takes 1 to {MAX_PEOPLE:,} people, not {occupant_count * sizes.any():,}"
            )
        if is_evaluation:
            self._check_scaling(sizes, occupant_count)
        sizes = np.diff(sizes.cumsum() * occupant_count // sizes.sum(), prepend=0)
        starts = list(map(self._exclude_doorways, groups, starts, sizes, strict=True))
        capacities = np.array(list(map(len, starts)))
        self._check_capacity(sizes, starts, np.argsort(capacities, kind="stable"))
        group = np.repeat(np.arange(len(groups)), sizes)
        ordered = [
            cells[np.argsort(distances_m[index][cells], kind="stable")]
            for cells, index in zip(starts, exit_set, strict=True)
        ]
        self.data = OccupantData(
            group=group,
            exit_set=exit_set,
            placement_order=np.argsort(capacities[group], kind="stable"),
            start_cells=np.concatenate(starts),
            start_offsets=np.cumsum([0, *capacities]),
            cells_by_distance=np.concatenate(ordered) if is_evaluation else starts[0][:0],
            speed=_pack_distributions([group.speed for group in groups]),
            pre_movement=_pack_distributions([group.delay for group in groups]),
        )

    def _add_warning(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _check_scaling(self, sizes: Ints, occupant_count: int) -> None:
        """Check that scaling `sizes` to `occupant_count` leaves a whole occupant in each group."""
        group = np.where(sizes > 0, sizes, MAX_PEOPLE + 1).argmin()
        min_count = math.ceil(sizes.sum() / sizes[group])
        if occupant_count < min_count:
            raise InputError(
                f"--agents {occupant_count} leaves less than one person in group "
                f"{self.group_names[group]}, which has {sizes[group]:,} of {sizes.sum():,}; give "
                f"at least {min_count:,}, or set each group's people"
            )

    def _get_exit_mask(self, names: list[str]) -> Bools:
        exit_names = [exit_.name for exit_ in self._layout.exits]
        for name in names:
            if name not in exit_names:
                raise build_unknown_name_error("exit", name, exit_names)
        return np.array([name in names for name in exit_names])

    def _find_start_cells(
        self, group: OccupantGroup, name: str | None, can_reach_exit: Bools
    ) -> Ints:
        """Return the group's start cells that reach an exit, and report those that do not."""
        layout = self._layout
        cells, is_explicit = self._find_area_cells(group, f"the area of group {name}")
        subject = "these starts" if name is None else f"these starts of group {name}"
        if not len(cells):
            raise InputError(
                f"no cell of the floor has its centre in {subject.replace('these', 'the')}"
            )
        enclosed = cells[~can_reach_exit[cells]]
        sections = layout.graph.section
        cut_off_storeys = np.setdiff1d(sections[cells], sections[cells[can_reach_exit[cells]]])
        is_vector_plan = all(
            section.plan is None or section.plan.origin is None for section in layout.sections
        )
        if is_vector_plan and len(enclosed) < len(cells):
            rooms = [
                cluster
                for cluster in layout.cluster_cells(enclosed, 1)
                if len(cluster) > _MAX_SLIVER_CELLS
            ]
            enclosed = np.concatenate([enclosed[:0], *rooms])
        if len(cut_off_storeys):
            enclosed = cells[np.isin(sections[cells], cut_off_storeys)]
        if len(enclosed):
            x, y = layout.graph.position[enclosed].T
            location = layout.format_location(enclosed[np.lexsort((x, -y))[0]])
            area = f"{layout.graph.area[enclosed].sum():,.1f} m² in all"
            if is_explicit or len(cut_off_storeys):
                exits = f"none of the exits {', '.join(group.exits)}" if group.exits else "no exit"
                raise InputError(f"{location}: {subject} reach {exits} ({area})")
            self._add_warning(
                f"{location}: this floor reaches no exit, so nobody starts there ({area})"
            )
        return cells[can_reach_exit[cells]]

    def _exclude_doorways(self, group: OccupantGroup, cells: Ints, size: int) -> Ints:
        """Drop doorway cells for a group with a pre-movement time, if enough cells remain.

        An occupant standing in a doorway would block everyone behind it.
        """
        clear: Ints = cells[(self._layout.graph.gate[cells] == NONE).all(axis=1)]
        return clear if group.delay.bounds[1] and len(clear) >= 2 * size else cells

    def _find_area_cells(self, group: OccupantGroup, label: str) -> tuple[Ints, bool]:
        """Return the cells where `group` may start, and whether the user marked that area."""
        layout = self._layout
        uses_all_storeys = group.storey is None and group.area is None
        storeys = (
            range(len(layout.storey_names))
            if uses_all_storeys
            else [layout.get_storey_index(group.storey)]
        )
        sections = [layout.sections[storey] for storey in storeys]
        if group.area is not None:
            areas = [[to_area(group.area, label)]]
        else:
            areas = [shapely.from_wkt(section.plan.starts) for section in sections if section.plan]
        if not any(map(len, areas)):
            all_cells = [np.array(section.cells, np.int64) for section in sections]
            return np.concatenate(all_cells), False
        cells = []
        for section, section_areas in zip(sections, areas, strict=True):
            if not len(section_areas):
                self._add_warning(
                    f"storey {section.name} marks no start area, unlike the others, so a group "
                    "starts there only if it names the storey"
                )
            x, y = (
                layout.graph.position[section.cells.start : section.cells.stop] - section.shift
            ).T
            inside = shapely.intersects_xy(shapely.union_all(section_areas), x, y)
            cells.append(section.cells.start + np.flatnonzero(inside))
        return np.concatenate(cells), True

    def _check_capacity(self, sizes: Ints, starts: list[Ints], order: Ints) -> None:
        """Check that each group fits, wherever the groups before it in `order` are placed."""
        in_group = np.zeros(self._layout.graph.cell_count, np.bool_)
        claimed = np.zeros_like(in_group)
        for rank, group in enumerate(order):
            capacity = len(starts[group])
            if shared_count := np.count_nonzero(claimed[starts[group]]):
                in_group[:] = False
                in_group[starts[group]] = True
                overlap_counts = (
                    min(sizes[other], in_group[starts[other]].sum()) for other in order[:rank]
                )
                capacity -= int(min(shared_count, sum(overlap_counts)))
            if sizes[group] > capacity:
                raise InputError(
                    f"too many people: group {self.group_names[group]} has {sizes[group]:,}, but "
                    f"its starts have room for {capacity:,}, at one per cell of 0.4 m"
                )
            claimed[starts[group]] = True


def _pack_distributions(distributions: list[DistributionSpec]) -> Array:
    """Return a `DISTRIBUTION_DTYPE` record for each of `distributions`."""
    records = []
    for distribution in distributions:
        is_lognormal = distribution.family == "lognormal"
        mean = math.nan if distribution.mean is None else distribution.mean
        moments = distribution.log_parameters if is_lognormal else (mean, distribution.sd)
        records.append((*moments, is_lognormal, *distribution.bounds))
    return np.array(records, DISTRIBUTION_DTYPE)
