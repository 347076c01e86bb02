"""Tests that every name in SUMO's schemas is classified, and that ignored ones are reported."""

import importlib.metadata
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from roads_harness import open_roads_world

from jostle.tools.benchmarks.network_fixtures import build_motorway, write_scenario
from jostle.worlds.roads.sumo.binaries import run_sumo
from jostle.worlds.roads.sumo.coverage import (
    NameCoverage,
    get_element_coverage,
    get_option_coverage,
)
from jostle.worlds.roads.sumo.coverage_table import load_table

SCHEMAS = Path(importlib.metadata.distribution("eclipse-sumo").locate_file("sumo/data/xsd"))
XSD = "{http://www.w3.org/2001/XMLSchema}"


def load_definitions(path, definitions):
    """Add the named top-level nodes of a schema and its includes to `definitions`."""
    for node in ET.parse(path).getroot():
        if node.tag == f"{XSD}include":
            load_definitions(path.parent / node.get("schemaLocation"), definitions)
        else:
            definitions[node.tag, node.get("name")] = node
    return definitions


def iter_members(node, definitions):
    """Yield the attribute and element declarations of an element declaration or a type."""
    for reference in (
        (f"{XSD}complexType", node.get("type") or node.get("base")),
        (node.tag, node.get("ref")),
    ):
        if reference[1] and reference in definitions:
            yield from iter_members(definitions[reference], definitions)
    for child in node:
        if child.tag in (f"{XSD}attribute", f"{XSD}element"):
            yield child
        else:
            yield from iter_members(child, definitions)


def iter_unclassified(declaration, parent_tag, definitions):
    tag = declaration.get("name")
    coverage = get_element_coverage(parent_tag, tag)
    if coverage is None:
        yield f"{parent_tag}/{tag}"
    if not isinstance(coverage, NameCoverage):
        return
    for member in iter_members(declaration, definitions):
        name = member.get("name")
        if member.tag == f"{XSD}element":
            yield from iter_unclassified(member, tag, definitions)
        elif (name in coverage.handled) == (name in coverage.neutral_values):
            yield f"{tag}@{name}"


@pytest.mark.parametrize("root_tag", ["net", "routes", "additional"])
def test_every_element_and_attribute_is_classified_once(root_tag):
    definitions = load_definitions(SCHEMAS / f"{root_tag}_file.xsd", {})
    members = list(iter_members(definitions[f"{XSD}element", root_tag], definitions))
    assert len(members) > 10
    unclassified = set()
    for member in members:
        if member.tag == f"{XSD}element":
            unclassified.update(iter_unclassified(member, root_tag, definitions))
        elif member.get("name") not in get_element_coverage("", root_tag).handled:
            unclassified.add(member.get("name"))
    assert not unclassified


def test_every_option_and_synonym_is_classified_once(tmp_path):
    schema = ET.parse(SCHEMAS / "types" / "sumoConfigurationType.xsd")
    names = {
        node.get("name") for node in schema.iter(f"{XSD}element") if "Option" in node.get("type")
    }
    coverage = get_option_coverage()
    assert len(names) > 300
    assert sorted(names - (coverage.handled ^ coverage.neutral_values.keys())) == []

    run_sumo(["sumo", "--save-template", "template.xml"], tmp_path, "the template")
    synonyms = {
        f"{synonym}={option.tag}"
        for option in ET.parse(tmp_path / "template.xml").iter()
        for synonym in option.get("synonymes", "").split()
    }
    assert synonyms - set(load_table()["options"]["synonyms"].split()) <= {"?=help"}


def test_ignored_and_unknown_names_are_reported_with_their_counts(tmp_path):
    network = build_motorway([1, 1]).replace('id="east1_0"', 'id="east1_0" friction="0.5"')
    network = network.replace('id="east0_0"', 'id="east0_0" friction="1.00"')
    demand = """<vType id="t" sigma="0.2" color="red" lenght="9">
      <param key="has.glosa.device" value="true"/><param key="owner" value="me"/>
      <param key="has.emissions.device" value="true"/></vType>
    <trip id="a" depart="0" from="east0" to="east1" departPosLat="left"/>
    <trip id="b" depart="9" from="east0" to="east1" departPosLat="right">
      <stop lane="east1_0" duration="1" jump="5" triggered="false"/></trip>
    <poly id="p" shape="0,0 1,1"/><vaporizer id="east0" begin="0" end="9"/><vehicel/>
    <personFlow id="walkers" end="10" number="3"><walk edges="east0"/></personFlow>"""
    name = write_scenario(tmp_path, network, demand, 60)
    options = '<mesosim value="true"/><eager-insert value="false"/><fcd-output value="x"/>'
    path = tmp_path / "map.sumocfg"
    path.write_text(path.read_text().replace("<begin", f"{options}<begin"))
    assert open_roads_world(name).scenario.not_modelled == {
        "lane@friction": 1,
        "vType@sigma": 1,
        "vType@lenght": 1,
        "param has.glosa.device": 1,
        "trip@departPosLat": 2,
        "stop@jump": 1,
        "vaporizer": 1,
        "vehicel": 1,
        "person": 3,
        "option mesosim": 1,
    }


def test_a_generated_town_has_nothing_to_report():
    assert not open_roads_world("roads:town", end=10).scenario.not_modelled
