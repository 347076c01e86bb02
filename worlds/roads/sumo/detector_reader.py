"""Read the definitions of SUMO's induction loops, lane area detectors and edge data."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from jostle.worlds.roads.measurement.detectors import Detector
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.sumo.definitions import Definitions
from jostle.worlds.roads.sumo.lane_positions import SumoPositions
from jostle.worlds.roads.sumo.xml_reader import Element

_LOOP_TAGS = ("inductionLoop", "e1Detector")
_AREA_TAGS = ("laneAreaDetector", "e2Detector")
_COMMON_KEYS = {"id", "file", "period", "freq", "vTypes"}
_DETECTOR_KEYS = {
    *_COMMON_KEYS,
    *("lane", "lanes", "pos", "endPos", "length", "friendlyPos", "timeThreshold"),
    *("speedThreshold", "jamThreshold", "name", "show", "type", "cont"),
}
_EDGE_DATA_KEYS = {*_COMMON_KEYS, "begin", "end", "edges", "excludeEmpty"}
_POSITION_TOLERANCE_M = 0.1  # SUMO's, at the end of a lane
_MAX_DETECTOR_LANES = 1000  # which stops the extension of a detector round a ring


class EdgeDataRequest(NamedTuple):
    """What an `<edgeData>` element asks for. An empty set selects everything."""

    name: str = "DEFAULT_EDGEDATA"
    begin_s: float = 0.0
    end_s: float = math.inf
    period_s: float = math.inf
    edge_ids: frozenset[str] = frozenset()
    type_names: frozenset[str] = frozenset()
    excludes_empty: bool = False


def read_edge_data_request(
    network: Network, elements: Sequence[Element], definitions: Definitions
) -> EdgeDataRequest:
    """Return the request of the first `<edgeData>` of traffic, or else one for the whole run.

    Raises:
        InputError: If that element is invalid.
    """
    candidates = [item for item in elements if item.tag == "edgeData" and "type" not in item]
    if not candidates:
        return EdgeDataRequest()
    element, *others = candidates
    _warn_of_ignored_attributes(element, _EDGE_DATA_KEYS)
    for other in others:
        _log_warning(other, "is not written, since the file has only the first <edgeData>")
    edge_ids = frozenset(element.get("edges").split())
    for name in sorted(edge_ids - network.files[0].edge_indices.keys()):
        raise element.make_error(f"names the edge {name!r}, which is not in the network")
    return EdgeDataRequest(
        element.get_string("id"),
        element.get_time("begin", 0.0),
        element.get_time("end", math.inf),
        _read_period_s(element),
        edge_ids,
        definitions.expand_type_names(element.get("vTypes").split()),
        element.get("excludeEmpty") != "defaults" and element.get_flag("excludeEmpty"),
    )


def read_detectors(
    network: Network,
    positions: SumoPositions,
    elements: Sequence[Element],
    definitions: Definitions,
) -> list[Detector]:
    """Return the E1 and E2 detectors among `elements`. One on a footpath has no parts.

    Raises:
        InputError: If a detector is invalid, or has the id of another of its kind.
    """
    detectors: dict[tuple[str, bool], Detector] = {}
    for element in elements:
        if element.tag not in (*_LOOP_TAGS, *_AREA_TAGS):
            continue
        _warn_of_ignored_attributes(element, _DETECTOR_KEYS)
        is_loop = element.tag in _LOOP_TAGS
        detector = Detector(
            element.get_string("id"),
            is_loop,
            *_read_extent(network, positions, element, is_loop),
            _read_period_s(element),
            definitions.expand_type_names(element.get("vTypes").split()),
            element.get_number("speedThreshold", 5 / 3.6),
            element.get_time("timeThreshold", 1.0),
            element.get_number("jamThreshold", 10.0),
        )
        if detectors.setdefault((detector.name, is_loop), detector) is not detector:
            raise element.make_error("has the id of another detector")
    return list(detectors.values())


def _read_period_s(element: Element) -> float:
    key = "period" if "period" in element else "freq"
    return element.get_time(key, math.inf, minimum=0.001, maximum=math.inf)


def _warn_of_ignored_attributes(element: Element, known_keys: set[str]) -> None:
    if ignored_keys := sorted(element.attributes.keys() - known_keys):
        _log_warning(element, f"is measured without its {', '.join(ignored_keys)}")


def _log_warning(element: Element, description: str) -> None:
    logging.getLogger("jostle").warning("%s", element.make_error(description))


def _read_extent(
    network: Network, positions: SumoPositions, element: Element, is_loop: bool
) -> tuple[tuple[tuple[int, float], ...], float]:
    """Return the `parts` and the `length_m` of a `Detector`."""
    lane_ids = element.get("lanes").split() or [element.get_string("lane")]
    for lane_id in lane_ids:
        if lane_id not in network.files[0].lane_ids:
            raise element.make_error(f"names the lane {lane_id!r}, which is not in the network")
    if not positions.indices_by_id.keys() >= set(lane_ids):
        return (), 0.0
    first, *_, last = positions.parts[[positions.indices_by_id[name] for name in lane_ids * 2]]
    lanes = [int(first["lane"])]
    for lane_id in lane_ids[1:]:
        next_lane = int(positions.parts["lane"][positions.indices_by_id[lane_id]])
        lanes += _connect_lanes(network, element, lanes[-1], next_lane)

    # From here on, positions are from the start of `lanes[0]`.
    last_start_m = sum(network.lanes[lane].nominal_length_m for lane in lanes[:-1])
    start_m = first["start_m"] + _read_position_m(element, "pos", first["length_m"], 0.0)
    end_m = last_start_m + last["start_m"]
    end_m += _read_position_m(element, "endPos", last["length_m"], last["length_m"])
    if is_loop:
        element.get_string("pos")
        end_m = start_m + element.get_number("length", 0.0)
    elif "length" in element and not ("pos" in element and "endPos" in element):
        length_m = element.get_number("length", minimum=-1e9)
        if "endPos" in element:
            start_m = end_m - length_m
        else:
            start_m, end_m = sorted([start_m, start_m + length_m])
    if end_m <= start_m and not is_loop:
        raise element.make_error("must end after its start")
    return _extend_lanes(network, lanes, float(start_m), float(end_m))


def _read_position_m(element: Element, key: str, lane_m: float, default_m: float) -> float:
    """Return a position on a lane of length `lane_m`. A negative one counts from its end."""
    position_m = element.get_number(key, default_m, minimum=-1e9)
    position_m += lane_m * (position_m < 0)
    is_on_lane = -_POSITION_TOLERANCE_M <= position_m <= lane_m + _POSITION_TOLERANCE_M
    if not (is_on_lane or element.get_flag("friendlyPos")):
        raise element.make_error(
            f'has {key}="{element.get(key)}", but its lane is {lane_m:.2f} m long'
        )
    return min(max(position_m, 0.0), lane_m)


def _connect_lanes(network: Network, element: Element, start: int, end: int) -> list[int]:
    """Return the lanes that follow `start` up to `end`, which includes a link between them."""
    lanes = network.lanes
    if start == end:
        return []
    if end in lanes[start].links or end == lanes[start].to_lane:
        return [end]
    for link in lanes[start].links:
        if lanes[link].to_lane == end:
            return [link, end]
    raise element.make_error(
        f"has the lane {lanes[end].name!r}, which does not follow {lanes[start].name!r}"
    )


def _extend_lanes(
    network: Network, lanes: list[int], start_m: float, end_m: float
) -> tuple[tuple[tuple[int, float], ...], float]:
    """Continue `lanes` straight on at either end, to cover `start_m` to `end_m` if they can.

    Returns:
        The `parts` and the `length_m` of a `Detector`.
    """
    lengths_m = [network.lanes[lane].nominal_length_m for lane in lanes]
    while start_m < 0 and len(lanes) < _MAX_DETECTOR_LANES:
        if (lane := _find_continuation(network, lanes[0], is_upstream=True)) == NONE:
            break
        lanes.insert(0, lane)
        lengths_m.insert(0, network.lanes[lane].nominal_length_m)
        start_m += lengths_m[0]
        end_m += lengths_m[0]
    while end_m > sum(lengths_m) + _POSITION_TOLERANCE_M and len(lanes) < _MAX_DETECTOR_LANES:
        if (lane := _find_continuation(network, lanes[-1], is_upstream=False)) == NONE:
            break
        lanes.append(lane)
        lengths_m.append(network.lanes[lane].nominal_length_m)
    start_m = max(start_m, 0.0)
    parts = tuple((lane, sum(lengths_m[:index]) - start_m) for index, lane in enumerate(lanes))
    return parts, min(end_m, sum(lengths_m)) - start_m


def _find_continuation(network: Network, lane_index: int, is_upstream: bool) -> int:
    """Return the lane or link before or after a lane, preferring a straight one, or else `NONE`."""
    lanes = network.lanes
    lane = lanes[lane_index]
    if lane.edge == NONE:
        return lane.from_lane if is_upstream else lane.to_lane
    links = lane.links
    if is_upstream:
        links = [index for index, link in enumerate(lanes) if link.to_lane == lane_index]
    drivable_links = (link for link in links if not lanes[link].is_too_tight)
    return max(drivable_links, key=lambda link: lanes[link].is_straight, default=NONE)
