"""Write docs/settings-reference.md from the settings models and their attribute docstrings."""

import json
import pkgutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from sphinx.pycode import ModuleAnalyzer

from jostle.tools.config.defaults import resolve_settings

OUTPUT_PATH = Path(__file__).parents[1] / "settings-reference.md"
HEADER = """\
# Settings reference

Every key, with its default and its meaning. [Settings](settings.md) says how to give them.
`make docs` generates this page from the settings models, so edit their docstrings instead.

Where a world sets its own default, the table gives it for a run on a CPU with no other settings.
Some defaults also depend on the scene and the budget. A run's `settings.json` has the values used.
"""
PPO_WORLDS = ("traffic:intersection", "roads:town")
Q_LEARNING_WORLDS = ("grid:room", "building:practice")
# These keys' resolved values describe the machine or the input, so they are not shown as defaults.
RESOLVED_ONLY_KEYS = {"shards", "device", "plan", "scenario", "files", "world", "groups"}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


class Section(NamedTuple):
    """One table of the page."""

    title: str
    model_path: str  # relative to the package `jostle`
    table: str = ""  # its key in a run's settings; empty for the top level
    example_worlds: tuple[str, ...] = ()  # whose own defaults are shown


SECTIONS = [
    Section("Training", "tools.config.settings:RunSettings", "", PPO_WORLDS + Q_LEARNING_WORLDS),
    Section("Evaluation", "tools.evaluation.settings:EvaluationSettings"),
    Section("`[policy]`", "tools.config.settings:PolicySettings", "policy", PPO_WORLDS),
    Section("`[ppo]`", "tools.config.settings:PpoSettings", "ppo", PPO_WORLDS),
    Section("`[lcf]`", "tools.config.settings:LcfSettings", "lcf", PPO_WORLDS),
    Section("`[penalties]`", "tools.config.settings:Penalties", "penalties", PPO_WORLDS),
    Section("`[q]`", "tools.config.settings:QSettings", "q", Q_LEARNING_WORLDS),
    Section("`[scoring]`", "tools.config.settings:ScoringSettings"),
    Section("`[groups.NAME]`", "tools.config.settings:GroupSettings"),
    Section("`[world]` in traffic", "worlds.traffic.world:TrafficOptions", "world", PPO_WORLDS[:1]),
    Section("`[world]` in metadrive", "worlds.metadrive.world:MetaDriveOptions"),
    Section("`[world]` in roads", "worlds.roads.options:RoadOptions"),
    Section("`[world]` in signals and sumo", "worlds.signals.options:SignalOptions"),
    Section("`[world]` in building", "worlds.building.options:BuildingOptions"),
    Section("`[world]` in grid", "worlds.grid.world:GridOptions"),
]


def render_reference() -> str:
    """Return the page as Markdown.

    Raises:
        LookupError: A field of a model has no docstring.
    """
    resolved = {
        world: resolve_settings(world, {"device": "cpu"})[0].settings.model_dump(mode="json")
        for world in PPO_WORLDS + Q_LEARNING_WORLDS
    }
    return "\n".join([HEADER, *(line for s in SECTIONS for line in render_section(s, resolved))])


def render_section(section: Section, resolved: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines of one table. `resolved` has the full settings of each example world."""
    model = pkgutil.resolve_name(f"jostle.{section.model_path}")
    yield from (f"## {section.title}", "", "| Key | Default | Values | Meaning |", "|---" * 4 + "|")
    for key, field in model.model_fields.items():
        world_defaults = {
            world: (resolved[world][section.table] if section.table else resolved[world]).get(key)
            for world in section.example_worlds
            if key not in RESOLVED_ONLY_KEYS and not isinstance(field.default, BaseModel)
        }
        default = format_default(field, world_defaults)
        yield f"| `{key}` | {default} | {format_range(field)} | {get_meaning(model, key)} |"
    yield ""


def get_meaning(model: type[BaseModel], key: str) -> str:
    """Return the docstring of field `key`, as one table cell."""
    for base in model.__mro__[: model.__mro__.index(BaseModel)]:
        docstrings = ModuleAnalyzer.for_module(base.__module__).find_attr_docs()
        if lines := docstrings.get((base.__name__, key)):
            return " ".join(" ".join(lines).split()).replace("|", r"\|")
    raise LookupError(f"{model.__name__}.{key} has no docstring")


def format_default(field: FieldInfo, world_defaults: Mapping[str, Any]) -> str:
    """Format the model's default, after those of the example worlds that differ from it."""
    has_default = not (field.is_required() or field.default_factory or field.default is None)
    shows_default = has_default and not isinstance(field.default, BaseModel)
    default = format_value(to_jsonable_python(field.default)) if shows_default else ""
    worlds_by_value = defaultdict(list)
    for world, value in world_defaults.items():
        if value is not None and format_value(value) != default:
            worlds_by_value[format_value(value)].append(world)
    parts = [f"{value} in {', '.join(worlds)}" for value, worlds in worlds_by_value.items()]
    if default:
        parts.append(f"otherwise {default}" if parts else default)
    return "; ".join(parts)


def format_value(value: object) -> str:
    """Format a value as it is written in TOML."""
    return f"`{value:.6g}`" if isinstance(value, float) else f"`{json.dumps(value)}`"


def format_range(field: FieldInfo) -> str:
    """Format the field's allowed choices or numeric bounds."""
    choices = [
        format_value(choice)
        for annotation in (field.annotation, *get_args(field.annotation))
        if get_origin(annotation) is Literal
        for choice in get_args(annotation)
    ]
    bounds = [
        f"{sign} {getattr(constraint, name):,}"
        for constraint in field.metadata
        for name, sign in BOUNDS.items()
        if getattr(constraint, name, None) is not None
    ]
    return ", ".join(choices + bounds)


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
