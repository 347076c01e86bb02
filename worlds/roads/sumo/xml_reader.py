"""A streaming XML parser whose elements record their file and line, for use in error messages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from jostle.worlds.arrays import Floats
from jostle.worlds.inputs import InputError

MAX_TIME_S = 1e8
_MAX_COORDINATE_M = 1e8
_MAX_DEPTH = 32
_CHUNK_BYTES = 1 << 20
_FLAGS = dict.fromkeys(("true", "t", "yes", "on", "1", "x"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "off", "0", "-"), False)


class Document(NamedTuple):
    """The uncompressed content of an XML file, with the name that error messages use for it."""

    name: str
    content: bytes


@dataclass(slots=True)
class Element:
    """An XML element and its source location.

    The typed getters raise `InputError` if the attribute is invalid, or is missing and has no
    default.
    """

    tag: str
    attributes: dict[str, str]
    file: str
    line: int
    children: list[Element] = field(default_factory=list)
    text: str = ""  # the character data of an element that has no attributes or children

    def make_error(self, description: str) -> InputError:
        """Return an error that gives this element's file, line, tag and id, then `description`."""
        name = f' id="{self.attributes["id"][:80]}"' if "id" in self.attributes else ""
        return InputError(f"{self.file}, line {self.line}: <{self.tag}{name}> {description}")

    def __contains__(self, key: str) -> bool:
        return key in self.attributes

    def get(self, key: str, default: str = "") -> str:
        """Return an optional attribute's text."""
        return self.attributes.get(key, default)

    def get_string(self, key: str) -> str:
        """Return a required attribute's text."""
        if key not in self.attributes:
            raise self.make_error(f"has no {key}")
        return self.attributes[key]

    def get_number(
        self, key: str, default: float | None = None, minimum: float = 0.0, maximum: float = 1e9
    ) -> float:
        """Return an attribute as a number from `minimum` to `maximum` inclusive."""
        if default is not None and key not in self.attributes:
            return default
        value = parse_number(self.get_string(key))
        if value is None or not minimum <= value <= maximum:
            raise self._make_value_error(key, f"number from {minimum:g} to {maximum:g}")
        return value

    def get_integer(self, key: str, default: int | None = None, minimum: int = -1) -> int:
        """Return an attribute as an integer of at least `minimum`. SUMO uses −1 for "none"."""
        value = self.get_number(key, default, minimum, maximum=2**31 - 1)
        if value != int(value):
            raise self._make_value_error(key, "whole number")
        return int(value)

    def get_flag(self, key: str, default: bool = False) -> bool:
        """Return a Boolean attribute, in any of SUMO's spellings."""
        if key not in self.attributes:
            return default
        if (flag := parse_flag(self.attributes[key])) is None:
            raise self._make_value_error(key, "truth value such as true or false")
        return flag

    def get_time(
        self,
        key: str,
        default: float | None = None,
        minimum: float = 0.0,
        maximum: float = MAX_TIME_S,
    ) -> float:
        """Return a time attribute in seconds. See `parse_time` for its formats."""
        if default is not None and key not in self.attributes:
            return default
        seconds = parse_time(self.get_string(key))
        if seconds is None or not minimum <= seconds <= maximum:
            raise self._make_value_error(key, f"time from {minimum:g} to {maximum:g} s")
        return seconds

    def get_shape(self) -> Floats:
        """Return the `shape` attribute as an array of shape [points, 3]. A missing z is 0."""
        points = [point.split(",") for point in self.get_string("shape").split()]
        try:
            shape = np.array(
                [[*point, "0"] if len(point) == 2 else point for point in points], float
            )
        except ValueError:
            shape = np.empty(0)
        if shape.shape[1:] != (3,) or not np.abs(shape).max() < _MAX_COORDINATE_M:
            raise self._make_value_error("shape", "list of points such as 0,0 10.5,0")
        return shape

    def get_parameters(self) -> dict[str, str]:
        """Return the value of each `<param>` child, by its key."""
        return {child.get("key"): child.get("value") for child in self.find_children("param")}

    def find_children(self, tag: str) -> list[Element]:
        """Return the direct children that have this tag."""
        return [child for child in self.children if child.tag == tag]

    def _make_value_error(self, key: str, description: str) -> InputError:
        return self.make_error(f'has {key}="{self.get(key)[:60]}", which is not a {description}')


def parse_number(text: str) -> float | None:
    """Return `text` as a finite number, or None if it is not one."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def parse_flag(text: str) -> bool | None:
    """Return `text` as a Boolean, or None if it is not one."""
    return _FLAGS.get(text.strip().lower())


def parse_time(text: str) -> float | None:
    """Return the seconds in a number or in `[DAYS:]HOURS:MINUTES:SECONDS`, or None if invalid."""
    if ":" not in text:
        return parse_number(text)
    parts = [parse_number(part) for part in reversed(text.split(":"))]
    if len(parts) not in (3, 4) or None in parts:
        return None
    return sum(
        (part or 0.0) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)
    )


def iter_elements(document: Document) -> Iterator[Element]:
    """Yield the root element without its children, and then each child with all its descendants.

    Raises:
        InputError: If the XML is malformed, is nested too deeply, or declares an entity.
    """
    parser = expat.ParserCreate()
    open_elements: list[Element] = []
    completed: list[Element] = []

    def on_start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag, attributes, document.name, parser.CurrentLineNumber)
        if len(open_elements) > _MAX_DEPTH:
            raise element.make_error(f"is nested more than {_MAX_DEPTH} deep")
        if len(open_elements) > 1:
            open_elements[-1].children.append(element)
        elif not open_elements:
            completed.append(element)
        open_elements.append(element)

    def on_end(_: str) -> None:
        element = open_elements.pop()
        if len(open_elements) == 1:
            completed.append(element)

    def on_text(text: str) -> None:
        element = open_elements[-1]
        if len(open_elements) > 1 and not (element.attributes or element.children):
            element.text += text

    def reject_entity(name: str, *_: object) -> None:
        location = f"{document.name}, line {parser.CurrentLineNumber}"
        raise InputError(f"{location}: it declares the entity {name!r}, and entities are not read")

    parser.StartElementHandler = on_start
    parser.EndElementHandler = on_end
    parser.CharacterDataHandler = on_text
    parser.buffer_text = True
    parser.EntityDeclHandler = reject_entity
    content = document.content
    for offset in range(0, len(content) + 1, _CHUNK_BYTES):
        try:
            parser.Parse(
                content[offset : offset + _CHUNK_BYTES], offset + _CHUNK_BYTES > len(content)
            )
        except InputError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:
            context = f", inside <{open_elements[-1].tag}>" if open_elements else ""
            raise InputError(f"{document.name} is not well-formed XML: {error}{context}") from None
        yield from completed
        completed.clear()
