"""Resolve SUMO's districts (`<taz>`) and junctions to the edges at which trips start and end."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

from jostle.worlds.roads.demand.routing import Route
from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.sumo.references import get_definition, resolve_edge
from jostle.worlds.roads.sumo.xml_reader import Document, Element, iter_elements


class Districts:
    """The districts of a scenario. As with SUMO's `junction-taz`, each junction is one too.

    Args:
        network: The network whose first file defines the edge ids.
        document: That file, which is parsed again only if a district is not among `elements`.
        elements: The top-level elements of all route and additional files.
    """

    def __init__(self, network: Network, document: Document, elements: Iterable[Element]) -> None:
        self._network = network
        self._document = document
        self._districts = {
            element.get_string("id"): element for element in elements if element.tag == "taz"
        }
        self._get_edges = cache(self._resolve_edges)

    def get_edges(self, trip: Element, key: str) -> Route:
        """Return the edges that are open to road vehicles in the district that a trip names.

        Args:
            key: `fromTaz` or `fromJunction` for the sources; `toTaz` or `toJunction` for the sinks.

        Raises:
            InputError: If the district, or one of its edges, does not exist.
        """
        name = trip.get(key)
        if name not in self._districts:
            tag = "taz" if key.endswith("Taz") else "junction"
            self._districts[name] = get_definition(self._network_districts, name, tag, trip)
        return self._get_edges(name, "tazSource" if key.startswith("from") else "tazSink")

    def _resolve_edges(self, name: str, child_tag: str) -> Route:
        district = self._districts[name]
        edge_indices = self._network.files[0].edge_indices
        edge_ids = district.get("edges").split()
        edge_ids += [child.get_string("id") for child in district.find_children(child_tag)]
        return tuple(
            resolve_edge(self._network, edge_id, district)
            for edge_id in edge_ids
            if edge_indices.get(edge_id) != NONE
        )

    @cached_property
    def _network_districts(self) -> dict[str, Element]:
        """The network file's own districts, and one for each of its junctions."""
        districts = {}
        children = defaultdict[str, list[Element]](list)
        for element in iter_elements(self._document):
            if element.tag == "taz":
                districts[element.get_string("id")] = element
            elif element.tag == "edge" and "from" in element:
                for key, tag in (("from", "tazSource"), ("to", "tazSink")):
                    child = Element(tag, {"id": element.get("id")}, element.file, element.line)
                    children[element.get(key)].append(child)
        junctions = {
            name: Element("junction", {"id": name}, parts[0].file, parts[0].line, parts)
            for name, parts in children.items()
        }
        return junctions | districts
