"""Read a SUMO `.net.xml` file into a `Network`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.roads.demand.vehicle_types import ALL_CLASSES_MASK, BICYCLE_MASK
from jostle.worlds.roads.network.curves import compute_length, sample_bezier
from jostle.worlds.roads.network.model import NONE, Edge, Lane, Network, NetworkFile
from jostle.worlds.roads.sumo.lane_rules import (
    LaneRuleReader,
    clamp_speed_limit,
    copy_rules_to_link,
)
from jostle.worlds.roads.sumo.signal_program_reader import Approach
from jostle.worlds.roads.sumo.traffic_light_reader import TrafficLightReader
from jostle.worlds.roads.sumo.vehicle_type_reader import read_allowed_classes
from jostle.worlds.roads.sumo.xml_reader import Document, Element, iter_elements

MAX_LANE_KM = 10_000
MAX_LANES_PER_EDGE = 32
_MAX_INTERNAL_LANES = 9  # in one connection; a longer chain is taken to be a cycle
_MAX_MAP_EXTENT_M = 1e6
_MAP_GAP_M = 200.0  # between the files of one `Network`
_HAIRPIN_COS = -0.7  # a turn whose angle has a lower cosine is a hairpin
_TURNING_CIRCLE_M = 7.5  # the diameter of the path of a car's centre at full steering lock


def read_network(
    network: Network,
    document: Document,
    elements: Sequence[Element] = (),
    *,
    begin_s: float = 0.0,
    has_signals: bool = True,
) -> None:
    """Parse a `.net.xml` document, and append its contents to `network`.

    The coordinates are shifted to lie east of the files already in `network`. A left-hand network
    is mirrored, so that the simulation handles only right-hand traffic.

    Args:
        elements: The top-level elements of additional and route files. They may define signal
            programs and their plans. Bicycle lanes are read only if they define a bicycle.
        begin_s: The time at which signal programs start to run.
        has_signals: If false, all traffic lights are off, and their junctions' other rules apply.

    Raises:
        InputError: If the document is invalid or exceeds a size limit.
    """
    has_bicycles = any(map(_defines_bicycle, elements))
    class_mask = ALL_CLASSES_MASK if has_bicycles else ALL_CLASSES_MASK & ~BICYCLE_MASK
    _NetworkReader(network, document, class_mask).read_file(elements, begin_s, has_signals)


def _defines_bicycle(element: Element) -> bool:
    """Return whether `element` or a descendant is a bicycle's type, or uses the built-in one."""
    return (
        element.get("vClass").strip().lower() in ("bicycle", "scooter")
        or "DEFAULT_BIKETYPE" in (element.get("type"), element.get("refId"))
        or "DEFAULT_BIKETYPE" in element.get("vTypes")
        or any(map(_defines_bicycle, element.children))
    )


class _NetworkReader:
    """The lookup tables, by SUMO id, that are needed while one file is read."""

    def __init__(self, network: Network, document: Document, class_mask: int) -> None:
        self._network = network
        self._class_mask = class_mask  # lanes that allow none of these classes are left out
        elements = iter_elements(document)
        self._root = next(elements)
        self._elements: defaultdict[str, list[Element]] = defaultdict(list)
        for element in elements:
            self._elements[element.tag].append(element)
        # A network with no roads, such as a railway, keeps its closed lanes, to have some to draw.
        self._has_roads = any(
            read_allowed_classes(lane) & class_mask
            for edge in self._elements["edge"]
            if "from" in edge
            for lane in edge.find_children("lane")
        )
        self._junction_indices: dict[str, int] = {}
        self._edge_indices: dict[str, int] = {}
        self._lane_indices: dict[tuple[str, int], int] = {}  # by edge id and index; NONE if closed
        self._is_lefthand = self._root.get("lefthand").lower() in ("true", "1")
        has_internal_lanes = any("via" in connection for connection in self._elements["connection"])
        self._rule_reader = LaneRuleReader(
            self._elements["type"], self._is_lefthand, has_internal_lanes, network.not_modelled
        )
        # For each traffic light, its links and their connections.
        self._signalled_links = defaultdict[str, list[tuple[Lane, Element]]](list)
        self._internal_lanes: dict[str, Element] = {}
        self._connections_by_lane: defaultdict[str, list[Element]] = defaultdict(list)

    def read_file(self, elements: Sequence[Element], begin_s: float, has_signals: bool) -> None:
        """Append the file's edges, programs, links and junction outlines to the network."""
        network = self._network
        first_lane = len(network.lanes)
        first_edge = len(network.edges)
        first_program = len(network.programs)
        first_outline = len(network.junction_outlines)
        for edge in self._elements["edge"]:
            self._read_edge(edge)
        if len(network.edges) == first_edge:
            raise self._root.make_error("has no lane")
        self._read_links()
        lights = TrafficLightReader(
            self._elements["tlLogic"], elements, begin_s, network.not_modelled
        )
        for light_id in lights.list_active_lights() if has_signals else ():
            self._read_light(lights, light_id)
        for junction in self._elements["junction"]:
            if junction.get("type") == "rail_crossing":
                network.not_modelled["rail crossing"] += 1
            if len(junction.get("shape").split()) > 2:
                network.junction_outlines.append(junction.get_shape())

        lane_km = sum(lane.length_m for lane in network.lanes) / 1000
        if lane_km > MAX_LANE_KM:
            raise self._root.make_error(
                f"has {lane_km:,.0f} km of lane; the limit is {MAX_LANE_KM:,}"
            )
        y_sign = -1 if self._is_lefthand else 1
        origin = self._normalize_coordinates(
            network.lanes[first_lane:], network.junction_outlines[first_outline:], y_sign
        )
        network.files.append(
            NetworkFile(
                name=self._root.file,
                lanes=range(first_lane, len(network.lanes)),
                edges=range(first_edge, len(network.edges)),
                programs=range(first_program, len(network.programs)),
                outlines=range(first_outline, len(network.junction_outlines)),
                origin=origin,
                y_sign=y_sign,
                edge_indices=self._edge_indices,
                junction_ids={index: name for name, index in self._junction_indices.items()},
                lane_ids=frozenset(
                    lane.get("id") for edge in self._elements["edge"] for lane in edge.children
                ),
                roundabouts=tuple(map(self._read_roundabout, self._elements["roundabout"])),
            )
        )

    def _read_roundabout(self, roundabout: Element) -> tuple[int, ...]:
        """Return the modelled edges of a `<roundabout>`."""
        edges = (self._edge_indices.get(name, NONE) for name in roundabout.get("edges").split())
        return tuple(edge for edge in edges if edge != NONE)

    def _normalize_coordinates(
        self, lanes: list[Lane], outlines: list[Floats], y_sign: int
    ) -> tuple[float, float]:
        """Shift and mirror all shapes in place. Return the new origin in the file's coordinates."""
        points = np.concatenate([lane.shape for lane in lanes])
        low = points.min(axis=0)
        high = points.max(axis=0)
        if (high - low).max() > _MAX_MAP_EXTENT_M:
            raise self._root.make_error(f"is over {_MAX_MAP_EXTENT_M / 1000:,.0f} km across")
        origin_x = low[0] - self._network.next_origin_x_m
        origin = np.floor([origin_x, low[1] if y_sign > 0 else high[1], 0])
        shapes = [lane.shape for lane in lanes]
        shapes += [lane.original_shape for lane in lanes if lane.original_shape is not lane.shape]
        for shape in (*shapes, *outlines):
            shape -= origin
            shape[:, 1] *= y_sign
        self._network.next_origin_x_m += high[0] - low[0] + _MAP_GAP_M
        return float(origin[0]), float(origin[1])

    def _register_junction(self, junction_id: str) -> int:
        """Return a junction's index, which is assigned when its id is first used."""
        if junction_id not in self._junction_indices:
            self._junction_indices[junction_id] = self._network.junction_count
            self._network.junction_count += 1
        return self._junction_indices[junction_id]

    def _read_edge(self, edge: Element) -> None:
        """Append an `<edge>` and its lanes, if any lane is open to modelled vehicles."""
        network = self._network
        edge_id = edge.get_string("id")
        lanes = edge.find_children("lane")
        if edge_id in self._edge_indices:
            raise edge.make_error("is defined twice")
        if len(lanes) > MAX_LANES_PER_EDGE:
            raise edge.make_error(f"has {len(lanes)} lanes; the limit is {MAX_LANES_PER_EDGE}")
        function = edge.get("function", "normal")
        first_lane = len(network.lanes)
        for index, lane in enumerate(lanes):
            self._lane_indices[edge_id, index] = NONE
            if function == "internal":
                self._internal_lanes[lane.get_string("id")] = lane
            elif function not in ("crossing", "walkingarea") and (
                read_allowed_classes(lane) & self._class_mask or not self._has_roads
            ):
                self._lane_indices[edge_id, index] = len(network.lanes)
                network.lanes.append(self._build_lane(edge, lane, index))
        if len(network.lanes) == first_lane:
            self._edge_indices[edge_id] = NONE
            return
        self._edge_indices[edge_id] = len(network.edges)
        length_m = max(lanes[0].get_number("length", network.lanes[first_lane].length_m), 0.01)
        self._rule_reader.read_rules(edge, network.lanes[first_lane:], length_m)
        network.edges.append(Edge(edge_id, range(first_lane, len(network.lanes)), length_m))

    def _build_lane(self, edge: Element, lane: Element, index: int) -> Lane:
        from_junction = self._register_junction(edge.get_string("from"))
        to_junction = self._register_junction(edge.get_string("to"))
        shape = lane.get_shape()
        if len(shape) < 2:
            raise lane.make_error("has a shape of one point")
        return Lane(
            name=lane.get_string("id"),
            shape=shape,
            width_m=_read_width(lane),
            speed_limit=_read_speed_limit(lane),
            allowed_class_mask=read_allowed_classes(lane),
            junctions=(from_junction, to_junction),
            edge=len(self._network.edges),
            index=index,
        )

    def _read_light(self, lights: TrafficLightReader, light_id: str) -> None:
        """Append a traffic light's program, and put its links under that program."""
        network = self._network
        approaches: dict[int, Approach] = {}  # by incoming lane
        off_states = {}
        for link, connection in self._signalled_links[light_id]:
            link.program = len(network.programs)
            link.signal_index = connection.get_integer("linkIndex")
            off_state = (
                "s" if link.has_stop_sign else "O" if connection.get("state") == "O" else "o"
            )
            off_states[link.signal_index] = off_state
            link.has_stop_sign = False
            approach = approaches.setdefault(link.from_lane, self._build_approach(link.from_lane))
            approach.directions[link.signal_index] = connection.get("dir")
            link.detector_index = list(approaches).index(link.from_lane)
        network.programs.append(lights.read_light(light_id, list(approaches.values()), off_states))

    def _build_approach(self, lane_index: int) -> Approach:
        lanes = self._network.lanes
        lane = lanes[lane_index]
        motor_lane_count = sum(
            bool(lanes[index].allowed_class_mask & ~BICYCLE_MASK)
            for index in self._network.edges[lane.edge].lanes
        )
        return Approach(
            lane.name, lane.nominal_length_m, lane.speed_limit, motor_lane_count == 1, {}
        )

    def _resolve_lane(self, connection: Element, end: str) -> int:
        """Return the lane at a connection's `end`, "from" or "to", or `NONE` if it is closed."""
        edge_id = connection.get_string(end)
        index = connection.get_integer(f"{end}Lane")
        if (edge_id, index) not in self._lane_indices:
            raise connection.make_error(
                f"names lane {index} of edge {edge_id!r}, which does not exist"
            )
        return self._lane_indices[edge_id, index]

    def _read_links(self) -> None:
        """Append a link for each `<connection>` that some modelled vehicle may use."""
        lanes = self._network.lanes
        for connection in self._elements["connection"]:
            lane_id = f"{connection.get_string('from')}_{connection.get_integer('fromLane')}"
            self._connections_by_lane[lane_id].append(connection)
        requests = self._read_requests()
        for connection in self._elements["connection"]:
            from_lane = self._resolve_lane(connection, "from")
            to_lane = self._resolve_lane(connection, "to")
            if NONE in (from_lane, to_lane):
                continue
            link = self._build_link(connection, from_lane, to_lane)
            link.index, link.yield_mask = requests.get(id(connection), (NONE, 0))
            if link.allowed_class_mask & self._class_mask:
                if "tl" in connection and connection.get_integer("linkIndex", NONE) >= 0:
                    self._signalled_links[connection.get("tl")].append((link, connection))
                lanes[from_lane].links.append(len(lanes))
                lanes.append(link)

    def _read_requests(self) -> dict[int, tuple[int, int]]:
        """Return each connection's request index and yield mask, keyed by `id(connection)`."""
        requests: dict[int, tuple[int, int]] = {}
        for junction in self._elements["junction"]:
            elements = junction.find_children("request")
            elements_by_index = {element.get_integer("index"): element for element in elements}
            # A junction numbers its requests by incoming lane, and then in the file's order.
            connections = [
                connection
                for lane_id in junction.get("incLanes").split()
                for connection in self._connections_by_lane[lane_id]
                if lane_id[0] != ":" and not connection.get_string("to").startswith(":")
            ]
            for index, connection in enumerate(connections):
                if (request := elements_by_index.get(index)) is None:
                    continue
                response = request.get_string("response")
                if response.strip("01"):
                    raise request.make_error("has a response that is not 0s and 1s")
                requests[id(connection)] = index, int(response or "0", 2)
        return requests

    def _find_internal_lanes(self, connection: Element) -> list[Element]:
        """Follow a connection's chain of `via` attributes through its junction."""
        lanes: list[Element] = []
        while via := connection.get("via"):
            if via not in self._internal_lanes or len(lanes) >= _MAX_INTERNAL_LANES:
                raise connection.make_error(
                    f"has via={via!r}, which is not an internal lane that leaves the junction"
                )
            lanes.append(self._internal_lanes[via])
            if not self._connections_by_lane[via]:
                break
            connection = self._connections_by_lane[via][0]
        return lanes

    def _build_link(self, connection: Element, from_lane: int, to_lane: int) -> Lane:
        """Join a connection's internal lanes into one link."""
        incoming = self._network.lanes[from_lane]
        outgoing = self._network.lanes[to_lane]
        internal_lanes = self._find_internal_lanes(connection)
        shapes = [lane.get_shape() for lane in internal_lanes]
        allowed_class_mask = incoming.allowed_class_mask & outgoing.allowed_class_mask
        for element in (connection, *internal_lanes):
            allowed_class_mask &= read_allowed_classes(element)
        link = Lane(
            name=connection.get("via", incoming.name),
            shape=np.concatenate([incoming.shape[-1:], *shapes, outgoing.shape[:1]]),
            width_m=_read_width(internal_lanes[0]) if internal_lanes else outgoing.width_m,
            speed_limit=min(map(_read_speed_limit, internal_lanes), default=outgoing.speed_limit),
            allowed_class_mask=allowed_class_mask,
            junctions=(incoming.junctions[1], incoming.junctions[1]),
            from_lane=from_lane,
            to_lane=to_lane,
            internal_stop_line_m=compute_length(shapes[0]) if len(shapes) > 1 else 0.0,
            internal_lanes=tuple(
                (lane.get("id"), lane.get_number("length", 0.0)) for lane in internal_lanes
            ),
            has_stop_sign=connection.get("state") in ("s", "w"),
            is_straight=connection.get("dir") == "s",
        )
        _smooth_hairpin(link, incoming, outgoing, connection.get("dir").lower() == "t")
        copy_rules_to_link(link, connection, incoming, outgoing)
        return link


def _smooth_hairpin(link: Lane, incoming: Lane, outgoing: Lane, is_u_turn: bool) -> None:
    """Replace a hairpin's V shape with a curve, or mark `link` as too tight for a car to drive."""
    start_tangent = complex(*(incoming.shape[-1, :2] - incoming.shape[-2, :2]))
    end_tangent = complex(*(outgoing.shape[1, :2] - outgoing.shape[0, :2]))
    dot_product = (end_tangent * start_tangent.conjugate()).real
    is_sharp = dot_product < _HAIRPIN_COS * abs(start_tangent * end_tangent)
    if not (is_u_turn or (is_sharp and not link.is_straight)):
        return
    start = complex(*link.shape[0, :2])
    end = complex(*link.shape[-1, :2])
    link.is_too_tight = abs(end - start) < _TURNING_CIRCLE_M
    if is_sharp and not link.is_too_tight and abs(end - start) < 3 * _TURNING_CIRCLE_M:
        start_direction = start_tangent / abs(start_tangent)
        end_direction = end_tangent / abs(end_tangent)
        curve = sample_bezier(start, start_direction, end, end_direction, 17, handle_fraction=0.6)
        heights = np.linspace(link.shape[0, 2], link.shape[-1, 2], len(curve))
        link.shape = np.stack([curve.real, curve.imag, heights], axis=1)
        link.length_m = compute_length(link.shape)
        link.internal_stop_line_m = min(link.internal_stop_line_m, link.length_m / 4)


def _read_width(lane: Element) -> float:
    return lane.get_number("width", default=3.2, minimum=0.01, maximum=50)


def _read_speed_limit(lane: Element) -> float:
    return clamp_speed_limit(lane.get_number("speed"))
