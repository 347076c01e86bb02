"""Export of the first episode's trajectories, in PedPy's text format."""

from typing import IO

import numpy as np
import shapely

from jostle.worlds.arrays import Arrays, Floats
from jostle.worlds.building.constants import TICK_S
from jostle.worlds.building.mesh.graph import NONE
from jostle.worlds.building.mesh.layout import BuildingLayout
from jostle.worlds.building.output.protocol import BuildingView
from jostle.worlds.protocol import Ledger

_JAMB_MARGIN_M = 0.1
_MAX_LINE_THICKNESS_M = 0.05
_BEYOND_LINE_M = 0.003  # three units of the last digit that is written


class TrajectoryWriter:
    """Streams a frame for each tick to `file`, interpolating positions along each step.

    An occupant who leaves ends just beyond the exit and between its jambs, so it crosses
    a measurement line there.
    """

    def __init__(self, world: BuildingView, file: IO[str]) -> None:
        self._file = file
        self._graph = world.layout.graph
        self._position = _compute_node_positions(world.layout)
        self._previous_node, self._node = np.zeros((2, world.spec.seats), int)
        self._step_started_at, self._step_ends_at = np.zeros((2, world.spec.seats))
        self._frame = 0
        self._last_frame = 0
        file.write(f"# framerate: {1 / TICK_S:g}\n# id frame x/m y/m\n")

    def add(self, ledger: Ledger, records: Arrays) -> None:
        """Write the frames that precede the steps in `records`."""
        if "replica" in records and records["replica"][0] == 0:
            self._last_frame = round(records["ended_at"][0] / TICK_S)
        if "step_seat" not in records:
            return
        ticks, starts = np.unique(records["step_tick"], return_index=True)
        for tick, start, stop in zip(ticks, starts, [*starts[1:], None], strict=True):
            steps = slice(start, stop)
            self._write_frames_until(tick)
            seat = records["step_seat"][steps]
            self._previous_node[seat] = records["step_previous_node"][steps]
            self._node[seat] = records["step_node"][steps]
            self._step_started_at[seat] = records["step_started_at"][steps]
            self._step_ends_at[seat] = records["step_ends_at"][steps]

    def finish(self) -> None:
        """Write the remaining frames, to the end of the episode."""
        last_exit_at = self._step_ends_at[self._node >= self._graph.cell_count].max(initial=0)
        self._write_frames_until(max(self._last_frame, int(last_exit_at / TICK_S) + 2))

    def _write_frames_until(self, last_frame: int) -> None:
        position = self._position
        cell_count = self._graph.cell_count
        for frame in range(self._frame, last_frame + 1):
            now = frame * TICK_S
            visible = np.flatnonzero(
                (self._node < cell_count) | (now < self._step_ends_at + 2 * TICK_S)
            )
            start = self._previous_node[visible]
            end = self._node[visible]
            started_at = self._step_started_at[visible]
            ends_at = self._step_ends_at[visible]
            fraction = ((now - started_at) / (ends_at - started_at)).clip(0, 1)
            # A stair is drawn apart from its storeys, so a step between them is not interpolated.
            start_section, end_section = self._graph.section[[start, end]]
            fraction = np.where(
                (start_section != end_section) & (end < cell_count), fraction.round(), fraction
            )
            x, y = (position[start] + fraction[:, None] * (position[end] - position[start])).T
            rows = zip((visible + 1).tolist(), x.tolist(), y.tolist(), strict=True)
            line = f"%d {frame} %.3f %.3f\n"
            self._file.write("".join([line % row for row in rows]))
        self._frame = max(self._frame, last_frame + 1)


def _compute_node_positions(layout: BuildingLayout) -> Floats:
    """Return the position of each node, with those beyond an exit moved between its jambs."""
    graph = layout.graph
    position = graph.position.copy()
    for portal in layout.portals:
        if portal.next_section != NONE:
            continue
        door = layout.exits[portal.closable]
        envelope = shapely.oriented_envelope(layout.to_sheet(door.opening.shape, door.storey))
        corners = shapely.get_coordinates(envelope)[:4]
        centre = corners.mean(axis=0)
        sides = np.diff(corners[:3], axis=0)
        lengths = np.linalg.norm(sides, axis=1)
        order = np.argsort(lengths)
        thickness, length = lengths[order]
        axes = (sides / lengths[:, None])[order]  # across the exit, and along it
        across, along = axes @ (position[portal.targets] - centre).T
        along = along.clip(_JAMB_MARGIN_M - length / 2, length / 2 - _JAMB_MARGIN_M)
        if thickness < _MAX_LINE_THICKNESS_M:
            sources = graph.incoming_steps[graph.incoming_offsets[portal.targets]] >> 3
            across = np.copysign(_BEYOND_LINE_M, (centre - position[sources]) @ axes[0])
        position[portal.targets] = centre + np.stack([across, along], axis=1) @ axes
    return position
