"""Find the junctions of a network, and the edges by which traffic approaches them."""

from collections import defaultdict
from typing import NamedTuple

from jostle.worlds.roads.network.model import NONE, Lane, Network

CONTROLS = ("signal", "roundabout", "stop", "yield", "priority")  # a junction has its arms' first

_MIN_ARM_COUNT = 3  # a node with fewer arms and no signal only joins two pieces of one road


class Approach(NamedTuple):
    """An edge that ends at a junction.

    Attributes:
        edge: Its index in `Network.edges`.
        junction_id: The id of the node at its end.
        group_id: The same, or at a roundabout the ids of all nodes that have an entry.
        control: One of `CONTROLS`.
    """

    edge: int
    junction_id: str
    group_id: str
    control: str


def is_controlled(link: Lane) -> bool:
    """Return whether cars on `link` have a signal or a stop sign, or must yield."""
    has_rule = link.program != NONE or link.has_stop_sign or link.yield_mask != 0
    return has_rule and not link.is_too_tight


def find_approaches(network: Network) -> list[Approach]:
    """Return the approaches of the first network file. A roundabout's ring has none."""
    network_file = network.files[0]
    nodes_by_edge = {
        edge: network.lanes[network.edges[edge].lanes.start].junctions
        for edge in network_file.edges
    }
    arms = defaultdict[int, set[int]](set)
    for start, end in nodes_by_edge.values():
        arms[start].add(end)
        arms[end].add(start)
    ring_edges = {edge for ring in network_file.roundabouts for edge in ring}
    entry_nodes = {end for edge, (_, end) in nodes_by_edge.items() if edge not in ring_edges}
    roundabout_ids: dict[int, str] = {}
    for ring in network_file.roundabouts:
        nodes = entry_nodes.intersection(nodes_by_edge[edge][1] for edge in ring)
        name = " ".join(sorted(network_file.junction_ids[node] for node in nodes))
        roundabout_ids |= dict.fromkeys(nodes, name)

    approaches = []
    for edge, (_, node) in nodes_by_edge.items():
        lanes = (network.lanes[lane] for lane in network.edges[edge].lanes)
        links = [network.lanes[link] for lane in lanes for link in lane.links]
        control = _classify_control(links, node in roundabout_ids)
        is_junction = control in ("signal", "roundabout") or len(arms[node]) >= _MIN_ARM_COUNT
        if links and is_junction and edge not in ring_edges:
            junction_id = network_file.junction_ids[node]
            group_id = roundabout_ids.get(node, junction_id)
            approaches.append(Approach(edge, junction_id, group_id, control))
    return approaches


def _classify_control(links: list[Lane], is_roundabout: bool) -> str:
    """Return an edge's control. It has priority if some straight link, or every link, has."""
    if any(link.program != NONE for link in links):
        return "signal"
    if is_roundabout:
        return "roundabout"
    if any(link.has_stop_sign for link in links):
        return "stop"
    main_links = [link for link in links if link.is_straight] or links
    return "yield" if any(map(is_controlled, main_links)) else "priority"
