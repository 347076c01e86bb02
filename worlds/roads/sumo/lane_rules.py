"""Read a lane's given length, lane-change bans, stop offset and speed limits by vehicle class."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from jostle.worlds.roads.demand.vehicle_types import ALL_CLASSES_MASK
from jostle.worlds.roads.network.model import Lane
from jostle.worlds.roads.sumo.vehicle_type_reader import parse_class_mask
from jostle.worlds.roads.sumo.xml_reader import Element

# An edge is driven as drawn if its length differs from that by less than either of these.
_LENGTH_TOLERANCE_M = 5.0
_LENGTH_TOLERANCE = 0.03
_JUNCTION_ALLOWANCE_M = 40.0  # with no internal lanes, an edge's length includes its junctions'
_MIN_STRETCHED_M = 15.0  # a shorter edge is always driven as drawn


def clamp_speed_limit(speed: float) -> float:
    """Return a speed limit, clamped to the range from 1 to 60 m/s."""
    return min(max(speed, 1.0), 60.0)


class LaneRuleReader:
    """A parser of the rules of one network file's lanes.

    Args:
        edge_types: The file's `<type>` elements.
        is_lefthand: Whether the network is mirrored, which swaps left and right.
        has_internal_lanes: Whether the file draws the paths across its junctions.
        not_modelled: Incremented for each edge whose given length cannot be applied.
    """

    def __init__(
        self,
        edge_types: Iterable[Element],
        is_lefthand: bool,
        has_internal_lanes: bool,
        not_modelled: Counter[str],
    ) -> None:
        self._class_limits = {
            edge_type.get("id"): tuple(
                map(_read_restriction, edge_type.find_children("restriction"))
            )
            for edge_type in edge_types
        }
        self._change_keys = ("changeLeft", "changeRight")[:: -1 if is_lefthand else 1]
        self._tolerance_m = _LENGTH_TOLERANCE_M if has_internal_lanes else _JUNCTION_ALLOWANCE_M
        self._not_modelled = not_modelled

    def read_rules(self, edge: Element, lanes: Sequence[Lane], nominal_length_m: float) -> None:
        """Set the rules of `lanes`, which are those of `edge` that some modelled class may use."""
        elements = edge.find_children("lane")
        for lane in lanes:
            element = elements[lane.index]
            lane.nominal_length_m = nominal_length_m
            lane.change_left_mask, lane.change_right_mask = (
                parse_class_mask(element.get(key) or "all") for key in self._change_keys
            )
            lane.class_speed_limits = self._class_limits.get(
                element.get("type", edge.get("type")), ()
            )
            for offset in (*edge.find_children("stopOffset"), *element.find_children("stopOffset")):
                lane.stop_offset_m = min(offset.get_number("value"), lane.length_m)
                lane.stop_offset_mask = parse_class_mask(offset.get("vClasses") or "all")
                if "exceptions" in offset:
                    lane.stop_offset_mask = ALL_CLASSES_MASK & ~parse_class_mask(
                        offset.get("exceptions")
                    )
        # The file's length is the mean over all lanes, which differ in a curve.
        lengths_m = [lane.length_m for lane in lanes]
        tolerance_m = max(self._tolerance_m, _LENGTH_TOLERANCE * nominal_length_m)
        if min(lengths_m) - tolerance_m <= nominal_length_m <= max(lengths_m) + tolerance_m:
            return
        if min(*lengths_m, nominal_length_m) < _MIN_STRETCHED_M:
            self._not_modelled[f"given length of an edge under {_MIN_STRETCHED_M:g} m"] += 1
            return
        for lane in lanes:
            lane.extra_length_m = nominal_length_m - fmean(lengths_m)
            lane.length_m += lane.extra_length_m


def _read_restriction(restriction: Element) -> tuple[int, float]:
    mask = parse_class_mask(restriction.get_string("vClass"))
    return mask, clamp_speed_limit(restriction.get_number("speed"))


def copy_rules_to_link(link: Lane, connection: Element, incoming: Lane, outgoing: Lane) -> None:
    """Set the rules of `link` from its connection, and from the two lanes that it joins."""
    link.nominal_length_m = sum(length_m for _, length_m in link.internal_lanes)
    link.may_block = not connection.get_flag("keepClear", True)
    if link.has_stop_sign or "tl" in connection or connection.get("state", "M") != "M":
        link.stop_offset_m = incoming.stop_offset_m
        link.stop_offset_mask = incoming.stop_offset_mask
    outgoing_limits = dict(outgoing.class_speed_limits)
    link.class_speed_limits = tuple(
        (mask, min(link.speed_limit, (speed + outgoing_limits[mask]) / 2))
        for mask, speed in incoming.class_speed_limits
        if mask in outgoing_limits
    )
