"""Parse a sweep file, and expand it into combinations of settings."""

import itertools
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import Field, JsonValue

from jostle.tools.config.settings import RunSettings, Seed, read_config
from jostle.tools.evaluation.settings import EvaluationSettings
from jostle.tools.migrations.setting_keys import reject_renamed_keys
from jostle.worlds.common.validation import Options, merge_settings, normalize_key, validate_options
from jostle.worlds.inputs import InputError, build_unknown_name_error

MAX_ROW_COUNT = 10_000
VARIANT_KEY = "variant"
_SECTION_KEYS = {
    "train": {*RunSettings.model_fields},
    "eval": {*EvaluationSettings.model_fields, "population"},
}

FlatSettings = dict[str, Any]
"""Settings by dotted key. "world" is the world's name, and "world.KEY" is one of its options."""


class _SweepFile(Options):
    """The top level of a sweep file."""

    world: str | None = None
    """The name of the world to train and evaluate in."""
    seeds: list[Seed] = Field([0], min_length=1)
    """The training seeds, or the evaluation seeds if the sweep does not train."""
    train: dict[str, JsonValue] | None = None
    """The training settings and their axes. Without it, the sweep only evaluates."""
    eval: dict[str, JsonValue] = Field(default_factory=dict)
    """The evaluation settings and their axes."""


class _Axes(Options):
    """The keys of `[train]` or `[eval]` that define what varies."""

    vary: dict[str, Any] = Field(default_factory=dict)
    """A list of values for each varied setting."""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Named sets of settings, each combined with every combination of `vary`."""


class Point(NamedTuple):
    """One combination of the settings of `[train]` or `[eval]`."""

    varied: FlatSettings
    """The varied values and the variant's name, which distinguish it from the other points."""
    settings: FlatSettings

    @property
    def name(self) -> str:
        """The point's name, such as `ippo,ppo.clip=0.1`. It is empty if nothing varies."""
        return format_name(self.varied)


class SweepPlan(NamedTuple):
    """A parsed sweep file. Each training point is run with each seed, and evaluated at each
    evaluation point.
    """

    world: str | None
    seeds: list[int]
    trainings: list[Point]
    """Empty if the sweep only evaluates."""
    evaluations: list[Point]


def read_plan(path: str | os.PathLike[str]) -> SweepPlan:
    """Read the sweep file at `path`, and expand its `[train]` and `[eval]` sections.

    Raises:
        InputError: If the file's structure is invalid, or it has more than `MAX_ROW_COUNT` rows.
    """
    document = read_config(path)
    for section, keys in _SECTION_KEYS.items():
        if misplaced := document.keys() & (keys - {"world", "seed"}):
            raise InputError(f"{min(misplaced)} belongs under [{section}]")
    file = validate_options(_SweepFile, document)
    _check_distinct("seeds", map(str, file.seeds))
    max_point_count = MAX_ROW_COUNT // len(file.seeds)
    trainings = [] if file.train is None else _expand_section("train", file.train, max_point_count)
    evaluations = _expand_section("eval", file.eval, max_point_count // max(len(trainings), 1))

    for point in trainings or evaluations:
        if "seed" in point.settings:
            raise InputError("give seeds = [...] at the top of the file, in place of seed")
    for point in evaluations:
        if ("population" in point.settings) == bool(trainings):
            raise InputError("a sweep needs either a [train] table or eval.population, not both")
    return SweepPlan(file.world, file.seeds, trainings, evaluations)


def format_name(varied: FlatSettings) -> str:
    """Return a name such as `ippo,ppo.clip=0.1`, which is empty if `varied` is."""
    return ",".join(
        value if key == VARIANT_KEY else f"{key}={_format_value(value)}"
        for key, value in varied.items()
    )


def to_nested_config(settings: FlatSettings) -> dict[str, Any]:
    """Convert flat settings to the nested `config` that `train` and `evaluate` take.

    The names of the world and the population are omitted, since they are separate arguments.
    """
    layers = []
    for key, value in settings.items():
        if key not in ("world", "population"):
            for part in reversed(key.split(".")):
                value = {part: value}
            layers.append(value)
    return merge_settings(*layers)


def _expand_section(section: str, table: dict[str, Any], max_point_count: int) -> list[Point]:
    """Return a point for each variant of a section, with each combination of the varied values."""
    axis_keys = _Axes.model_fields.keys()
    axes = validate_options(_Axes, {key: table[key] for key in axis_keys & table.keys()}, section)
    fixed = _flatten_table({key: value for key, value in table.items() if key not in axis_keys})
    variants = {name: _flatten_table(settings) for name, settings in axes.variants.items()}
    vary = _flatten_table(axes.vary)
    for settings in (fixed, vary, *variants.values()):
        _check_keys(section, settings)
    for key, values in vary.items():
        if not (isinstance(values, list) and values):
            raise InputError(f"{section}.vary.{key} must be a list of one or more values")
        _check_distinct(f"{section}.vary.{key}", map(_format_value, values))
    if max(len(variants), 1) * math.prod(map(len, vary.values())) > max_point_count:
        raise InputError(f"this sweep is past the limit of {MAX_ROW_COUNT:,} rows of results")

    points = []
    for name, *values in itertools.product(variants or [""], *vary.values()):
        varied = dict(zip(vary, values, strict=True))
        variant_settings = variants.get(name, {})
        varied_settings = _flatten_table(varied)
        _check_keys(section, varied_settings)  # a varied value may itself be a table
        if conflicts := variant_settings.keys() & varied_settings.keys():
            raise InputError(f"{section}.vary and the variant {name!r} both set {min(conflicts)}")
        label = {VARIANT_KEY: name} if variants else {}
        points.append(Point(label | varied, fixed | variant_settings | varied_settings))
    return points


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> FlatSettings:
    """Flatten nested tables to dotted keys, so that a quoted "ppo.clip" equals the nested form."""
    flat: FlatSettings = {}
    for key, value in table.items():
        path = normalize_key(prefix + key)
        entries = _flatten_table(value, f"{path}.") if isinstance(value, Mapping) else {path: value}
        if duplicates := flat.keys() & entries.keys():
            raise InputError(f"{min(duplicates)} is set twice")
        flat |= entries
    return flat


def _check_keys(section: str, settings: FlatSettings) -> None:
    """Reject renamed keys and unknown top-level keys. The settings models check the rest."""
    reject_renamed_keys(settings, f"[{section}]")
    for key in settings:
        top_level_key = key.partition(".")[0]
        if top_level_key == "seeds":
            raise InputError(f"seeds belongs at the top of the file, above [{section}]")
        if top_level_key not in _SECTION_KEYS[section]:
            known_keys = _SECTION_KEYS[section] | _Axes.model_fields.keys()
            error = build_unknown_name_error("setting", top_level_key, known_keys)
            raise InputError(f"[{section}]: {error}")


def _check_distinct(key: str, texts: Iterable[str]) -> None:
    """Reject duplicates in `texts`, ignoring case because they become directory names."""
    [(text, count)] = Counter(map(str.lower, texts)).most_common(1)
    if count > 1:
        raise InputError(f"{key} has {text} twice")


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
