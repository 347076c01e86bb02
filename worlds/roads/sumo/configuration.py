"""Read the options in a SUMO configuration file (`.sumocfg`)."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from jostle.worlds.roads.sumo.coverage_table import load_table
from jostle.worlds.roads.sumo.xml_reader import MAX_TIME_S, Document, Element, iter_elements

_VARIABLE_PATTERN = re.compile(r"\$\{(.+?)\}")


class Configuration:
    """The options that a `.sumocfg` sets, by their primary names.

    A getter raises `InputError`, with the file and line, if the option's value is invalid.

    Args:
        document: The file, or None for a configuration that sets nothing.
    """

    def __init__(self, document: Document | None = None) -> None:
        self._options: dict[str, Element] = {}
        if document:
            _, *sections = iter_elements(document)
            synonyms = dict(pair.split("=") for pair in load_table()["options"]["synonyms"].split())
            for option in _iter_options(sections):
                self._options[synonyms.get(option.tag, option.tag)] = option

    def __contains__(self, name: str) -> bool:
        return name in self._options

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def get_element(self, name: str) -> Element:
        """Return the element that sets an option. Its `value` attribute holds the text."""
        return self._options[name]

    def get(self, name: str, default: str = "") -> str:
        """Return an option's text."""
        return self._options[name].get("value") if name in self else default

    def get_flag(self, name: str) -> bool:
        """Return a Boolean option, which is false by default."""
        return name in self and self._options[name].get_flag("value")

    def get_number(
        self, name: str, default: float, minimum: float = -1e9, maximum: float = 1e9
    ) -> float:
        """Return an option as a number from `minimum` to `maximum` inclusive."""
        if name not in self:
            return default
        return self._options[name].get_number("value", minimum=minimum, maximum=maximum)

    def get_time(self, name: str, default: float, minimum: float = -MAX_TIME_S) -> float:
        """Return an option as a time in seconds. SUMO uses negative times to mean "never"."""
        return self._options[name].get_time("value", minimum=minimum) if name in self else default

    def get_paths(self, name: str) -> tuple[Path, ...]:
        """Return the files in an option's comma-separated value, which must exist.

        Names are relative to the configuration's directory, and may be URL-encoded.
        """
        if name not in self:
            return ()
        option = self._options[name]
        names = [part.strip().replace("\\", "/") for part in option.get("value").split(",")]
        directory = Path(option.file).parent
        # The functions of `os.path` never raise, even for too long a name or an unknown user.
        paths = tuple(directory / os.path.expanduser(unquote(part)) for part in names if part)  # noqa: PTH111
        for path in paths:
            if not os.path.exists(path):  # noqa: PTH110
                raise option.make_error(f"names {path}, which does not exist")
        return paths


def _iter_options(elements: list[Element]) -> Iterator[Element]:
    """Yield each descendant that sets an option, with `${NAME}` expanded from the environment.

    As in SUMO, the value is the attribute `value` or `v`, or else the text. An empty one is unset.
    """
    for element in elements:
        yield from _iter_options(element.children)
        if value := element.get("value", element.get("v", element.text.strip())):
            value = _VARIABLE_PATTERN.sub(lambda match: os.environ.get(match[1], ""), value)
            yield Element(element.tag, {"value": value}, element.file, element.line)
