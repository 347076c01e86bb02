"""Locate and read a scenario's input files, and pack them for storage in a `WorldSetup`."""

import base64
import gzip
import os
import zlib
from pathlib import Path
from typing import Literal, NamedTuple

from jostle.worlds.common.validation import Options
from jostle.worlds.inputs import InputError
from jostle.worlds.roads.sumo.configuration import Configuration
from jostle.worlds.roads.sumo.conversion import NETCONVERT_ARGUMENTS, convert_map
from jostle.worlds.roads.sumo.xml_reader import Document, iter_elements

MAX_FILE_BYTES = 256 << 20  # after decompression

FilePurpose = Literal["network", "configuration", "additional", "routes"]

_CONFIGURATION_TAGS = ("configuration", "sumoConfiguration")


class PackedFile(Options):
    """A compressed copy of an input file, so that a run does not depend on the original."""

    purpose: FilePurpose
    """The file's role in the scenario."""
    name: str
    """The original path, for error messages."""
    data: str
    """The content, compressed with zlib and encoded in base 64."""

    @classmethod
    def from_document(cls, purpose: FilePurpose, document: Document) -> PackedFile:
        """Compress `document`."""
        data = base64.b64encode(zlib.compress(document.content, 3)).decode()
        return cls(purpose=purpose, name=document.name, data=data)

    def to_document(self) -> Document:
        """Decompress the file.

        Raises:
            InputError: If `data` is corrupt.
        """
        try:
            content = zlib.decompressobj().decompress(base64.b64decode(self.data), MAX_FILE_BYTES)
        except (ValueError, zlib.error) as error:
            raise InputError(f"the packed copy of {self.name} is damaged: {error}") from None
        return Document(self.name, content)


class ScenarioInputs(NamedTuple):
    """A network, its `.sumocfg` if there is one, and the other files that this names."""

    network: Document
    routes: tuple[Path, ...] = ()
    additional: tuple[Path, ...] = ()
    configuration: Document | None = None


def read_document(path: Path) -> Document:
    """Read a file, decompressing it if it is gzipped.

    Raises:
        InputError: If it cannot be read, or holds more than `MAX_FILE_BYTES`.
    """
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file")
        with path.open("rb") as file:
            is_gzipped = file.peek(2)[:2] == b"\x1f\x8b"
            content = (gzip.GzipFile(fileobj=file) if is_gzipped else file).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is too large: the limit is {MAX_FILE_BYTES >> 20} MiB of XML")
    return Document(str(path), content)


def resolve_inputs(path: Path, lefthand: bool | None = None) -> ScenarioInputs:
    """Read a `.sumocfg`, `.net.xml`, `.osm` or `.xodr` file, and return the inputs that it defines.

    The type is detected from the root element, not from the file's name.

    Args:
        lefthand: Whether traffic keeps left, or None to find that from the file.

    Raises:
        InputError: If the file is invalid, or names a file that does not exist.
    """
    document = read_document(path)
    elements = iter_elements(document)
    root = next(elements)
    if root.tag not in _CONFIGURATION_TAGS:
        return ScenarioInputs(_as_network(document, lefthand))
    configuration = Configuration(document)
    networks = configuration.get_paths("net-file")
    if len(networks) != 1:
        raise root.make_error("must name one <net-file>")
    return ScenarioInputs(
        _as_network(read_document(networks[0]), lefthand),
        configuration.get_paths("route-files"),
        configuration.get_paths("additional-files"),
        document,
    )


def read_with_includes(path: Path, seen_paths: set[Path] | None = None) -> list[Document]:
    """Read a route or additional file, after the files that its top-level `<include>`s name.

    Raises:
        InputError: If a file cannot be read, or is included twice.
    """
    seen_paths = {Path(os.path.realpath(path))} if seen_paths is None else seen_paths
    document = read_document(path)
    documents = []
    # Most files have none, and need not be parsed. Removing zero bytes covers UTF-16.
    has_include = b"<include" in document.content.replace(b"\0", b"")
    for element in iter_elements(document) if has_include else ():
        if element.tag == "include":
            included_path = path.parent / element.get_string("href").replace("\\", "/")
            if Path(os.path.realpath(included_path)) in seen_paths:
                raise element.make_error(f"names {included_path}, which is already included")
            seen_paths.add(Path(os.path.realpath(included_path)))
            documents += read_with_includes(included_path, seen_paths)
    return [*documents, document]


def _as_network(document: Document, lefthand: bool | None) -> Document:
    """Return `document` as a `.net.xml`, converting it if necessary."""
    root = next(iter_elements(document))
    if root.tag in NETCONVERT_ARGUMENTS:
        return read_document(convert_map(document, root.tag, lefthand))
    if root.tag != "net":
        raise root.make_error(
            "does not begin a road network; give a .sumocfg, .net.xml, .xodr or .osm file"
        )
    if lefthand not in (None, root.get_flag("lefthand")):
        raise root.make_error(
            f"is built for the other side than world.lefthand={str(lefthand).lower()}; "
            "that option applies to .osm and .xodr files"
        )
    return document
