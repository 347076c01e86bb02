"""Resolve the ids and positions by which SUMO's elements refer to a network and to each other."""

from collections.abc import Mapping

from jostle.worlds.roads.network.model import NONE, Network
from jostle.worlds.roads.sumo.xml_reader import Element


def get_definition[Item](table: Mapping[str, Item], name: str, tag: str, element: Element) -> Item:
    """Return the `tag` element called `name` from `table`.

    Raises:
        InputError: If there is none. The error names `element`, which refers to it.
    """
    if name not in table:
        raise element.make_error(f"names the {tag} {name!r}, which no given file defines")
    return table[name]


def resolve_edge(network: Network, name: str, element: Element) -> int:
    """Return the index of the edge `name` of the network's first file.

    Raises:
        InputError: If it does not exist, or has no lane for road vehicles.
    """
    network_file = network.files[0]
    edge = network_file.edge_indices.get(name)
    if edge is None:
        raise element.make_error(f"names the edge {name!r}, which is not in {network_file.name}")
    if edge == NONE:
        raise element.make_error(f"names the edge {name!r}, which is closed to road vehicles")
    return edge


def read_position_fraction(network: Network, element: Element, key: str, edge: int) -> float:
    """Return the position in the attribute `key` as a fraction of `edge`, from 0 to 1.

    A negative position counts from the edge's end.
    """
    fraction = element.get_number(key, minimum=-1e9) / network.edges[edge].nominal_length_m
    return min(max(fraction + (fraction < 0), 0.0), 1.0)


def resolve_lane(network: Network, name: str, element: Element) -> tuple[int, int]:
    """Return the edge of the lane with the id `name`, and the lane's index in the file.

    Raises:
        InputError: If the edge does not exist or is closed, or `name` is not a lane's id.
    """
    edge_id, _, index = name.rpartition("_")
    if not (edge_id and index.isdecimal() and len(index) < 3):
        raise element.make_error(f"names the lane {name!r}, which is not of the form EDGE_INDEX")
    return resolve_edge(network, edge_id, element), int(index)
