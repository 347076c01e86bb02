"""Generate a random town: a distorted grid with roundabouts, lane drops and a motorway.

Points are complex numbers, in metres. A street is one-way, and its lanes lie right of its axis.
"""

import cmath
import random
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from typing import Literal

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.roads.network.curves import get_start_direction, sample_bezier

type JunctionControl = Literal[
    "priority", "right_before_left", "traffic_light", "allway_stop", "ramp"
]

_FRINGE_LENGTH_M = 110.0  # of the streets that lead out of town
_ROUNDABOUT_PRIORITY = 10
_MOTORWAY_PRIORITY = 20


@dataclass(eq=False)
class TownNode:
    """A junction, a dead end, or a point at which a street is split."""

    position: complex
    control: JunctionControl = "priority"
    corner_radius_m: float = 3.0
    has_stop_signs: bool = False  # on its minor arms
    allows_u_turns: bool = False
    adds_left_lane: bool = False  # a further lane branches off the leftmost, not the kerb lane
    roundabout_radius_m: float = 0.0  # 0 unless the node is replaced by a roundabout
    arms: list[TownNode] = field(default_factory=list)  # the junctions on its roundabout


@dataclass(eq=False)
class TownStreet:
    """A one-way street between two nodes, which becomes a SUMO edge."""

    start: TownNode
    end: TownNode
    axis: Array
    lane_count: int
    lane_width_m: float
    speed_limit: float
    priority: int  # a higher value has the right of way
    median_m: float = 0.0  # from the axis to the first lane
    name: str = ""


class TownGenerator:
    """A random street layout, which the constructor builds in `streets`.

    Args:
        seed: The seed that determines the layout.
        size: The number of roads in each direction.
    """

    def __init__(self, seed: int, size: int = 3) -> None:
        self.streets: list[TownStreet] = []
        self._random = rng = random.Random(seed)
        self._lane_width_m = rng.choice([3.2, rng.uniform(2.9, 3.7)])
        blocks = [[self._sample_block_length_m() for _ in range(size + 1)] for _ in range(2)]
        xs, ys = np.cumsum(blocks, axis=1)
        skew = rng.triangular(-0.9, 0.9)
        grid = {
            (i, j): self._sample_junction(
                complex(xs[i] + skew * ys[j], ys[j]),
                min(blocks[0][i : i + 2] + blocks[1][j : j + 2]),
            )
            for i, j in product(range(size), repeat=2)
        }
        south_nodes = []
        for line, direction in product(range(size), (1, 1j)):
            nodes = [grid[(k, line) if direction == 1 else (line, k)] for k in range(size)]
            first, last = (
                TownNode(
                    node.position
                    + sign * _FRINGE_LENGTH_M * direction * cmath.rect(1, rng.uniform(-0.2, 0.2))
                )
                for node, sign in ((nodes[0], -1), (nodes[-1], 1))
            )
            south_nodes += [first] * (direction == 1j)
            self._add_road([first, *nodes, last])
        for node in grid.values():
            self._add_roundabout(node)
        if rng.random() < 0.7:
            self._add_motorway(
                south_nodes[0],
                south_nodes[-1],
                min(node.position.imag for node in south_nodes) - 90,
            )

    def _sample_block_length_m(self) -> float:
        short = self._random.random() < 0.2
        return self._random.uniform(30, 60) if short else self._random.uniform(95, 170)

    def _sample_junction(self, position: complex, spacing_m: float) -> TownNode:
        """Return a random junction near `position`, whose nearest neighbour is `spacing_m` away."""
        rng = self._random
        controls: list[JunctionControl] = [
            "priority",
            "right_before_left",
            "traffic_light",
            "allway_stop",
        ]
        node = TownNode(position + cmath.rect(rng.uniform(0, spacing_m / 8), rng.uniform(0, 7)))
        node.control = rng.choices(controls, [9, 3, 8, 0.5])[0]
        node.corner_radius_m = rng.uniform(1.2, 6)
        node.has_stop_signs = rng.random() < 0.1
        node.allows_u_turns = rng.random() < 0.3
        if spacing_m > 90 and rng.random() < 0.2:
            node.control = "priority"
            node.roundabout_radius_m = rng.uniform(12, 22)
        return node

    def _sample_axis(self, start: complex, end: complex, lane_count: int) -> Array:
        """Return a polyline: straight, curved, or with sharp corners as in hand-drawn maps."""
        rng = self._random
        t = np.linspace(0, 1, 41)
        form = rng.choices(["straight", "curved", "kinked"], [5, 2, 3])[0]
        along = t
        across = np.zeros_like(t)
        if form == "curved" and abs(end - start) > 60:
            across = rng.uniform(-0.16, 0.16) * np.sin(np.pi * t) ** 2
        if form == "kinked" and abs(end - start) > 80:
            sharp = lane_count == 1 and rng.random() < 0.35
            knots = t[[0, 8, 14, 27, 33, 40]]
            run = rng.uniform(0, 0.1) if sharp else 0.15
            rise = rng.choice([-1, 1]) * rng.uniform(*((0.1, 0.16) if sharp else (0.02, 0.08)))
            along = np.interp(t, knots, [0, 0.25, 0.25 + run, 0.75 - run, 0.75, 1])
            across = np.interp(t, knots, [0, 0, rise, rise, 0, 0])
        return np.asarray(start + (end - start) * (along + 1j * across))

    def _add_road(self, nodes: list[TownNode]) -> None:
        """Add the streets, usually in both directions, of one road through `nodes`."""
        rng = self._random
        lane_count = rng.choices([1, 2, 3], [6, 3, 1])[0]
        speed_limits = [5.56, 8.33, 13.89, 16.67, 19.44, 27.78]
        speed_limit = rng.choices(
            speed_limits, [1, 6, 10, 1, 1, 1] if lane_count == 1 else [0, 1, 10, 3, 3, 1]
        )[0]
        priority = 2 * lane_count + rng.randrange(2)
        median_m = rng.choice([0, 0, 0, 0.3, 1.5, 4])
        median_m = min(
            median_m,
            1.5 if lane_count == 1 or any(node.roundabout_radius_m for node in nodes) else 4,
        )
        for index, (start, end) in enumerate(pairwise(nodes)):
            if lane_count == 1 and index and rng.random() < 0.2:
                continue  # the gap creates T-junctions
            direction = (end.position - start.position) / abs(end.position - start.position)
            start = self._add_arm(start, direction)
            end = self._add_arm(end, -direction)
            axis = self._sample_axis(start.position, end.position, lane_count)
            one_way = lane_count == 1 and index and rng.random() < 0.1
            street = TownStreet(
                start, end, axis, lane_count, self._lane_width_m, speed_limit, priority, median_m
            )
            self._add_street(street)
            if not one_way:
                self._add_street(replace(street, start=end, end=start, axis=axis[::-1]))

    def _add_street(self, street: TownStreet) -> None:
        """Add `street`, sometimes split to add or drop a lane, or to make a very short edge."""
        cuts, added = self._random.choices(
            [([], [0]), ([18], [0, 1]), ([24], [1, 0]), ([20, 22], [0, 0, 0])], [12, 4, 1, 2]
        )[0]
        if abs(street.end.position - street.start.position) < 70:
            cuts = []
            added = [0]
        nodes = [street.start, *(TownNode(street.axis[cut]) for cut in cuts), street.end]
        for (start, end), (first, last), extra_lane_count in zip(
            pairwise(nodes), pairwise([0, *cuts, len(street.axis) - 1]), added, strict=True
        ):
            axis = street.axis[first : last + 1]
            lane_count = street.lane_count + extra_lane_count
            self.streets.append(
                replace(street, start=start, end=end, axis=axis, lane_count=lane_count)
            )

    def _add_arm(self, node: TownNode, outwards: complex) -> TownNode:
        """Return the node at which a street leaves `node`: a new arm if that is a roundabout."""
        if not node.roundabout_radius_m:
            return node
        node.arms.append(
            TownNode(node.position + node.roundabout_radius_m * outwards, corner_radius_m=3.0)
        )
        return node.arms[-1]

    def _add_roundabout(self, node: TownNode) -> None:
        arms = sorted(node.arms, key=lambda arm: cmath.phase(arm.position - node.position))
        lane_count = 1 + (node.roundabout_radius_m > 20)
        for start, end in pairwise([*arms, *arms[:1]] if len(arms) > 1 else []):
            turn = cmath.phase(
                (end.position - node.position) / (start.position - node.position)
            ) % (2 * np.pi)
            axis = node.position + (start.position - node.position) * np.exp(
                1j * np.linspace(0, turn, 25)
            )
            self.streets.append(
                TownStreet(start, end, axis, lane_count, 4.0, 8.33, _ROUNDABOUT_PRIORITY)
            )

    def _add_motorway(self, west: TownNode, east: TownNode, y: float) -> None:
        """Add a westbound motorway at `y`, with a ramp to `east` and a ramp from `west`."""
        rng = self._random
        lane_count = self._random.choice([2, 2, 3])
        width_m = 3.6
        speed_limit = rng.choice([22.22, 27.78, 33.33, 38.89])
        leave_x = west.position.real - 130
        join_x = east.position.real + 130
        merged_x = join_x + rng.uniform(120, 250)
        xs = [
            leave_x - 500,
            leave_x - 150,
            leave_x,
            join_x,
            merged_x,
            merged_x + 350,
            merged_x + 600,
        ]
        merging = lane_count + (rng.random() < 0.8)  # 20% have no acceleration lane
        counts = [
            lane_count,
            lane_count + 1,
            lane_count,
            merging,
            lane_count,
            lane_count - rng.randrange(2),
        ]
        nodes = [TownNode(complex(leave_x + join_x - x, y), "ramp") for x in xs]
        for (start, end), count in zip(pairwise(nodes), counts, strict=True):
            axis = np.linspace(start.position, end.position, 9)
            self.streets.append(
                TownStreet(start, end, axis, count, width_m, speed_limit, _MOTORWAY_PRIORITY)
            )
        curb_offset = 1j * lane_count * width_m
        exit_axis = sample_bezier(
            nodes[2].position + curb_offset,
            -1,
            east.position,
            self._get_inbound_direction(east),
            30,
        )
        entry_axis = sample_bezier(
            west.position,
            -self._get_inbound_direction(west),
            nodes[3].position + curb_offset,
            -1,
            30,
        )
        self.streets.append(TownStreet(nodes[2], east, exit_axis, 1, width_m, 16.67, 0))
        self.streets.append(TownStreet(west, nodes[3], entry_axis, 1, width_m, 22.22, 0))
        if merging > lane_count and rng.random() < 0.55:  # the acceleration lane leads to an exit
            end = TownNode(nodes[4].position + curb_offset + complex(-200, 40))
            axis = sample_bezier(
                nodes[4].position + curb_offset, -1, end.position, -0.96 + 0.28j, 30
            )
            self.streets.append(TownStreet(nodes[4], end, axis, 1, width_m, 22.22, 0))

    def _get_inbound_direction(self, node: TownNode) -> complex:
        axis = next(street.axis for street in self.streets if street.start is node)
        return get_start_direction(axis)
