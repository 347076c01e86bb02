"""Parse a scenario's packed documents, and group them by the network that they belong to."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from jostle.worlds.roads.sumo.configuration import Configuration
from jostle.worlds.roads.sumo.coverage import count_ignored_options, count_not_modelled
from jostle.worlds.roads.sumo.input_files import FilePurpose
from jostle.worlds.roads.sumo.xml_reader import Document, Element, iter_elements

_NETWORK_TAGS = ("net", "osm", "OpenDRIVE")
# A file may consist of one of these, with no enclosing element.
_STANDALONE_TAGS = ("tlLogic", "vType", "vehicle", "trip", "flow", "vTypeDistribution")


class NetworkInputs(NamedTuple):
    """A network file, with its configuration and the elements of its additional and route files."""

    document: Document
    configuration: Configuration
    elements: list[Element]

    def count_not_modelled(self) -> Counter[str]:
        """Count the elements, attributes and options of these files that are not modelled."""
        return (
            count_not_modelled(iter_elements(self.document))
            + count_ignored_options(self.configuration)
            + count_not_modelled(self.elements)
        )


def group_documents(documents: Iterable[tuple[FilePurpose, Document]]) -> list[NetworkInputs]:
    """Return the inputs of each network in `documents`, where its other files follow it.

    Raises:
        InputError: If a file is malformed, or is not of the kind that its purpose needs.
    """
    groups: list[NetworkInputs] = []
    for purpose, document in documents:
        if purpose == "network":
            groups.append(NetworkInputs(document, Configuration(), []))
        elif purpose == "configuration":
            groups[-1] = groups[-1]._replace(configuration=Configuration(document))
        else:
            root, *elements = iter_elements(document)
            if root.tag in _NETWORK_TAGS or root.tag.lower().endswith("configuration"):
                raise root.make_error(f"cannot be the root element of a file in world.{purpose}")
            root.children = elements
            groups[-1].elements.extend([root] if root.tag in _STANDALONE_TAGS else elements)
    return groups
