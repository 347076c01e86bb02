"""Count the elements, attributes and options of SUMO's files that the world does not model."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from jostle.worlds.roads.sumo.configuration import Configuration
from jostle.worlds.roads.sumo.coverage_table import load_table
from jostle.worlds.roads.sumo.xml_reader import Element, parse_flag, parse_number

_INPUT_OPTIONS = ("net-file", "route-files", "additional-files", "begin", "end", "scale")


class NameCoverage(NamedTuple):
    """The classification of one element's attributes, or of the configuration's options."""

    handled: frozenset[str]  # those that are modelled, or have no effect on traffic
    neutral_values: dict[str, str]  # the rest, each with the value that has no effect, or ""

    def is_ignored(self, name: str, value: str) -> bool:
        """Return whether setting `name` to `value` asks for something that is not modelled."""
        if name in self.handled:
            return False
        neutral = self.neutral_values.get(name, "")
        if neutral in ("true", "false"):
            return parse_flag(value) != parse_flag(neutral)
        number = parse_number(neutral)
        return value != neutral if number is None else parse_number(value) != number


@cache
def get_element_coverage(parent_tag: str, tag: str) -> NameCoverage | str | None:
    """Return the classification of an element's attributes, or the status of the whole element.

    Returns None if the table does not have the element.
    """
    table = load_table()
    for name in (f"{parent_tag}/{tag}", tag):
        for status, names in table["elements"].items():
            if name in names.split():
                return str(status)
        sections = [section for key, section in table["attributes"].items() if name in key.split()]
        if sections:
            return _merge_sections(sections)
    return None


@cache
def get_option_coverage() -> NameCoverage:
    """Return the classification of the configuration's options."""
    return _merge_sections([load_table()["options"]])


def count_not_modelled(elements: Iterable[Element], parent_tag: str = "") -> Counter[str]:
    """Count what `elements` and their descendants ask for that is not modelled or not known.

    Returns:
        Counts by names of the forms `TAG`, `TAG@ATTRIBUTE` and `param KEY`.
    """
    counts: Counter[str] = Counter()
    _count_elements(elements, parent_tag, counts)
    return counts


def count_ignored_options(configuration: Configuration) -> Counter[str]:
    """Return a count of 1, named `option NAME`, for each option that is not modelled or known."""
    coverage = get_option_coverage()
    return Counter(
        f"option {name}"
        for name in configuration
        if coverage.is_ignored(name, configuration.get(name))
    )


def list_modelled_arguments(configuration: Configuration) -> list[str]:
    """Return the modelled options as arguments for `sumo`, without files, period and scale."""
    return [
        f"--{name}={configuration.get(name)}"
        for name in load_table()["options"]["modelled"].split()
        if name in configuration and name not in _INPUT_OPTIONS
    ]


def _merge_sections(sections: list[dict[str, str]]) -> NameCoverage:
    def list_names(key: str) -> list[str]:
        return [name for section in sections for name in section.get(key, "").split()]

    neutral_values = dict(entry.partition("=")[::2] for entry in list_names("not_modelled"))
    return NameCoverage(frozenset(list_names("modelled") + list_names("no_effect")), neutral_values)


def _count_elements(elements: Iterable[Element], parent_tag: str, counts: Counter[str]) -> None:
    for element in elements:
        tag = element.tag
        coverage = get_element_coverage(parent_tag, tag)
        if coverage in (None, "not_modelled"):
            counts[tag] += 1
        elif isinstance(coverage, NameCoverage):
            if not coverage.handled.issuperset(element.attributes):
                counts.update(
                    f"{tag}@{key}"
                    for key, value in element.attributes.items()
                    if ":" not in key and key != "xmlns" and coverage.is_ignored(key, value)
                )
            if tag == "param" and _is_parameter_ignored(element.get("key")):
                counts[f"param {element.get('key')}"] += 1
            _count_elements(element.children, tag, counts)


@cache
def _is_parameter_ignored(key: str) -> bool:
    """Return whether SUMO acts on the key of a `<param>`, and the world does not."""
    patterns = load_table()["parameters"]
    matched = [
        status
        for status, text in patterns.items()
        if any(fnmatchcase(key, pattern) for pattern in text.split())
    ]
    return matched == ["not_modelled"]
