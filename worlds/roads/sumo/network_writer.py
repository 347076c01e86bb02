"""Write streets as a SUMO `.net.xml`, deriving its lanes, links, right of way and signals."""

import cmath
import math
import random
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jostle.worlds.arrays import Array
from jostle.worlds.roads.network.curves import get_end_direction, get_start_direction, sample_bezier
from jostle.worlds.roads.network.generator import TownGenerator, TownNode, TownStreet
from jostle.worlds.roads.sumo.xml_reader import Document

_STRAIGHT_RAD = math.radians(42)
_U_TURN_RAD = math.radians(160)


class _Movement(NamedTuple):
    """A connection through a junction from one lane to another."""

    source: TownStreet
    source_lane: int
    target: TownStreet
    target_lane: int
    turn: str  # "r", "s", "l", or "t" for a U-turn


def generate_town(seed: int, size: int = 3) -> Document:
    """Return a random town as a `.net.xml` document, with `size` streets in each direction."""
    return Document(
        f"town {seed}", format_network(TownGenerator(seed, size).streets, seed).encode()
    )


def format_network(streets: list[TownStreet], seed: int = 0) -> str:
    """Return the text of a `.net.xml` for `streets`. `seed` randomizes the signal programs."""
    return _NetworkWriter(streets, random.Random(seed)).to_xml()


def _format_shape(points: Array) -> str:
    return " ".join(f"{point.real:.2f},{point.imag:.2f}" for point in points.tolist())


def _format_lane(name: str, index: int, points: Array, street: TownStreet) -> str:
    sizes = f'speed="{street.speed_limit}" length="{abs(np.diff(points)).sum():.2f}"'
    return (
        f'<lane id="{name}_{index}" index="{index}" {sizes} width="{street.lane_width_m:.2f}" '
        f'shape="{_format_shape(points)}"/>'
    )


def _get_green_state(movement: _Movement, green_arms: list[TownStreet]) -> str:
    """Return a movement's state letter in a phase: "G" with priority, "g" yielding, or "r"."""
    if movement.source not in green_arms:
        return "r"
    return "g" if movement.turn in "lt" and len(green_arms) > 1 else "G"


class _NetworkWriter:
    """A builder of the XML for one set of streets."""

    def __init__(self, streets: list[TownStreet], rng: random.Random) -> None:
        self._random = rng
        self._incoming: defaultdict[TownNode, list[TownStreet]] = defaultdict(list)
        self._outgoing: defaultdict[TownNode, list[TownStreet]] = defaultdict(list)
        for street in streets:
            self._outgoing[street.start].append(street)
            self._incoming[street.end].append(street)
        self._junction_ids = {
            node: f"j{index}" for index, node in enumerate(self._outgoing | self._incoming)
        }
        self._edge_ids = {
            street: street.name or f"e{index}" for index, street in enumerate(streets)
        }
        self._lane_shapes = {street: self._build_lane_shapes(street) for street in streets}
        self._sections: defaultdict[str, list[str]] = defaultdict(list)

    def to_xml(self) -> str:
        """Return the text of the network. Call this only once."""
        for street, name in self._edge_ids.items():
            endpoints = (
                f'from="{self._junction_ids[street.start]}" to="{self._junction_ids[street.end]}"'
            )
            lanes = (
                _format_lane(name, index, line, street)
                for index, line in enumerate(self._lane_shapes[street])
            )
            self._sections["edges"] += [f'<edge id="{name}" {endpoints}>', *lanes, "</edge>"]
        for node in self._junction_ids:
            self._write_junction(node)
        sections = "edges", "programs", "junctions", "connections"
        lines = [line for section in sections for line in self._sections[section]]
        return "\n".join(['<net version="1.20">', *lines, "</net>\n"])

    def _compute_setback_m(self, node: TownNode, outwards: complex) -> float:
        """Return how far from `node` the street towards `outwards` starts, to clear the others."""
        arms = [(get_start_direction(street.axis), street) for street in self._outgoing[node]]
        arms += [(-get_end_direction(street.axis), street) for street in self._incoming[node]]
        widths = {
            street: street.median_m + street.lane_count * street.lane_width_m for _, street in arms
        }
        width_m = max(
            widths[street]
            for direction, street in arms
            if abs(cmath.phase(direction / outwards)) < 0.3
        )
        setback_m = 0.5 if len({street.lane_count for street in widths}) == 1 else 6.0
        for direction, other in arms:
            if (
                0.3 < (angle := abs(cmath.phase(direction / outwards))) < 2.7
                and node.control != "ramp"
            ):
                clear_m = (widths[other] + width_m * math.cos(angle)) / math.sin(angle)
                setback_m = max(setback_m, clear_m + node.corner_radius_m)
        return setback_m

    def _build_lane_shapes(self, street: TownStreet) -> list[Array]:
        """Return the centre lines of a street's lanes, from the kerb, trimmed at both junctions."""
        along = np.append(0, np.cumsum(abs(np.diff(street.axis))))
        first_m = min(
            self._compute_setback_m(street.start, get_start_direction(street.axis)),
            0.45 * along[-1],
        )
        setback_m = min(
            self._compute_setback_m(street.end, -get_end_direction(street.axis)), 0.45 * along[-1]
        )
        last_m = along[-1] - setback_m
        stations = [first_m, *along[(along > first_m + 1) & (along < last_m - 1)], last_m]
        axis = np.interp(stations, along, street.axis)
        bends = abs(np.angle(np.diff(axis)[1:] / np.diff(axis)[:-1])) > 1e-4
        axis = axis[[True, *bends, True]]
        steps = np.diff(axis) / abs(np.diff(axis))
        miters = (np.append(steps[:1], steps) + np.append(steps, steps[-1:])) / 2
        right = -1j / miters.conjugate()
        offsets = street.median_m + (np.arange(street.lane_count)[::-1] + 0.5) * street.lane_width_m
        return [axis + offset * right for offset in offsets]

    def _iter_movements(self, node: TownNode, source: TownStreet) -> Iterator[_Movement]:
        """Yield the lane-to-lane connections from the street `source` through `node`."""
        targets: dict[str, TownStreet] = {}
        for target in self._outgoing[node]:
            angle = cmath.phase(get_start_direction(target.axis) / get_end_direction(source.axis))
            if node.control == "ramp" and target.priority < source.priority:
                targets["r"] = target
            elif abs(angle) < _U_TURN_RAD:
                targets["s" if abs(angle) < _STRAIGHT_RAD else "l" if angle > 0 else "r"] = target
            elif node.allows_u_turns and source.lane_count > 1 and len(self._incoming[node]) > 2:
                yield _Movement(source, source.lane_count - 1, target, 0, "t")
        leftmost_lane = source.lane_count - 1
        is_on_ramp = node.control == "ramp" and len(self._incoming[node]) > 1
        if is_on_ramp and source.priority < targets["s"].priority:
            yield _Movement(source, 0, targets["s"], 0, "s")
            return
        for turn, target in sorted(targets.items(), key=lambda item: "rsl".index(item[0])):
            shared_lane_count = min(source.lane_count, target.lane_count)
            if node.adds_left_lane:
                pairs = [(min(lane, leftmost_lane), lane) for lane in range(target.lane_count)]
            elif turn == "s":
                # Lanes are matched from the left, skipping any extra lane for left turns.
                has_turn_lane = source.lane_count > target.lane_count and "l" in targets
                pairs = [
                    (leftmost_lane - has_turn_lane - k, target.lane_count - 1 - k)
                    for k in range(shared_lane_count)
                ]
                pairs += [
                    (0, lane)
                    for lane in range(target.lane_count - shared_lane_count)
                    if not is_on_ramp
                ]
            else:
                count = (
                    1
                    if "s" in targets
                    else min(shared_lane_count, -(-source.lane_count // len(targets)))
                )
                pairs = [
                    (k, k) if turn == "r" else (leftmost_lane - k, target.lane_count - 1 - k)
                    for k in range(count)
                ]
            yield from (_Movement(source, start, target, end, turn) for start, end in pairs)

    def _should_yield(self, node: TownNode, movement: _Movement, foe: _Movement) -> bool:
        if movement.source is foe.source:
            return False
        if node.control == "allway_stop":
            return True
        if "t" in (movement.turn, foe.turn):
            return foe.turn != "t"
        if node.control in ("priority", "ramp") and movement.source.priority != foe.source.priority:
            return movement.source.priority < foe.source.priority
        angle = cmath.phase(
            get_end_direction(foe.source.axis) / get_end_direction(movement.source.axis)
        )
        if abs(angle) > math.pi - _STRAIGHT_RAD:
            return movement.turn == "l" and foe.turn != "l"
        return angle > 0.1  # the foe comes from the right

    def _write_junction(self, node: TownNode) -> None:
        name = self._junction_ids[node]
        sources = self._incoming[node]
        movements = [
            movement
            for source in sources
            for movement in sorted(
                self._iter_movements(node, source), key=lambda movement: movement.source_lane
            )
        ]
        is_signalized = node.control == "traffic_light" and len(sources) > 2
        requests = []
        for index, movement in enumerate(movements):
            yields = [self._should_yield(node, movement, foe) for foe in movements]
            response = "".join(str(int(bit)) for bit in reversed(yields))
            requests.append(f'<request index="{index}" response="{response}"/>')
            is_major = movement.source.priority == max(source.priority for source in sources)
            waits_inside = movement.turn in "lt" and (
                is_signalized or (node.control == "priority" and is_major)
            )
            state = "w" if node.control == "allway_stop" else "m" if any(yields) else "M"
            if node.has_stop_signs and node.control == "priority" and not is_major:
                state = "s"
            signal = f' tl="{name}" linkIndex="{index}"' * is_signalized
            self._write_link(f":{name}_{index}", movement, waits_inside, f'state="{state}"{signal}')
        if is_signalized:
            self._write_program(name, movements)
        lanes = " ".join(
            f"{self._edge_ids[street]}_{index}"
            for street in sources
            for index in range(street.lane_count)
        )
        attributes = f'x="{node.position.real:.2f}" y="{node.position.imag:.2f}" incLanes="{lanes}"'
        outline = _format_shape(self._build_outline(node))
        opening = f'<junction id="{name}" {attributes} shape="{outline}">'
        self._sections["junctions"] += [opening, *requests, "</junction>"]

    def _build_outline(self, node: TownNode) -> Array:
        """Return a junction's polygon: the corners of its lanes' ends, sorted by angle."""
        ends = [(arm, self._lane_shapes[arm]) for arm in self._outgoing[node]]
        ends += [
            (arm, [line[::-1] for line in self._lane_shapes[arm]]) for arm in self._incoming[node]
        ]
        corners = np.array(
            [
                line[0] + side * street.lane_width_m * get_start_direction(line)
                for street, lines in ends
                for line in lines
                for side in (0.5j, -0.5j)
            ]
        )
        return corners.take(np.argsort(np.angle(corners - corners.mean())))

    def _write_link(self, name: str, movement: _Movement, waits_inside: bool, control: str) -> None:
        """Write a movement's connections and internal lanes.

        Args:
            waits_inside: Whether to split the internal lane at a waiting position.
            control: The connection's `state` and traffic light attributes, as XML.
        """
        incoming = self._lane_shapes[movement.source][movement.source_lane]
        outgoing = self._lane_shapes[movement.target][movement.target_lane]
        curve = sample_bezier(
            incoming[-1],
            get_end_direction(incoming),
            outgoing[0],
            get_start_direction(outgoing),
            11,
        )
        pieces = {name: curve[:4], f"{name}00000": curve[3:]} if waits_inside else {name: curve}
        from_edge = self._edge_ids[movement.source]
        to_edge = self._edge_ids[movement.target]
        destination = f'to="{to_edge}" toLane="{movement.target_lane}" dir="{movement.turn}"'
        starts = [f'from="{from_edge}" fromLane="{movement.source_lane}" {control}']
        starts += [f'from="{piece}" fromLane="0"' for piece in pieces]
        vias = [*(f' via="{piece}_0"' for piece in pieces), ""]
        for start, via in zip(starts, vias, strict=True):
            self._sections["connections"].append(f"<connection {start} {destination}{via}/>")
        for piece, points in pieces.items():
            lane = _format_lane(piece, 0, points, movement.target)
            self._sections["edges"].append(f'<edge id="{piece}" function="internal">{lane}</edge>')

    def _write_program(self, name: str, movements: list[_Movement]) -> None:
        """Write a random signal program.

        Either opposite arms share a green, with permissive left turns, or each arm has its own.
        """
        rng = self._random
        groups = list[list[TownStreet]]()
        pairs_opposite_arms = rng.random() < 0.8
        for source in dict.fromkeys(movement.source for movement in movements):
            direction = get_end_direction(source.axis)
            opposite_groups = [
                group
                for group in groups
                if (direction / get_end_direction(group[0].axis)).real < -0.75
            ]
            if pairs_opposite_arms and opposite_groups:
                opposite_groups[0].append(source)
            else:
                groups.append([source])
        program_type = rng.choice(["static", "static", "actuated"])
        lines = [f'<tlLogic id="{name}" type="{program_type}" programID="0" offset="0">']
        for group in groups:
            green = "".join(_get_green_state(movement, group) for movement in movements)
            yellow = green.lower().replace("g", "y")
            red = "r" * len(movements)
            yellow_s = max(
                round(max(source.speed_limit for source in group) / 4.5), rng.randint(2, 4)
            )
            green_s = rng.randint(14, 32)
            lines += [
                f'<phase duration="{green_s}" state="{green}" minDur="6" maxDur="40"/>',
                f'<phase duration="{yellow_s}" state="{yellow}"/>',
                *[f'<phase duration="2" state="{red}"/>'] * rng.randrange(2),
            ]
        self._sections["programs"] += [*lines, "</tlLogic>"]
