"""Flatten, format and compare the settings of runs and traces."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jostle.worlds.registry import get_world_kind

MAX_VALUE_LENGTH = 160  # a longer value, such as a file's content, is shown by its digest
DIGEST_LENGTH = 12
_EMPTY_DIGEST = hashlib.sha256().hexdigest()  # of a rule-based population, which has no weights


def format_setting(value: Any) -> str:
    """Format a setting's value compactly, so that different values have different texts."""
    if isinstance(value, float):
        return f"{value:.15g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return f"content with digest {digest[:DIGEST_LENGTH]}"


def find_differing_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose values are not the same in all of `settings`."""
    keys = dict.fromkeys(key for values in settings for key in values)
    return [key for key in keys if len({repr(values.get(key)) for values in settings}) > 1]


def read_trace_settings(header: Mapping[str, Any]) -> dict[str, str]:
    """Return everything in a trace's header that determines its episodes, as text by dotted key."""
    setup = header["world"]
    unused_keys = () if setup["training"] else get_world_kind(setup["name"]).training_options
    options = {key: value for key, value in setup["options"].items() if key not in unused_keys}
    settings = {
        "world": setup["name"],
        "population": header.get("population"),
        "weights": header.get("weights_sha256", "").removeprefix(_EMPTY_DIGEST)[:DIGEST_LENGTH],
        "agents": setup["agents"],
        "replicas" if setup["training"] else "episodes": setup["replicas"],
        "seed": setup["seed"],
        "reward": setup.get("reward"),
        **header.get("settings", {}),
        "rules": ", ".join(header["repairs"]),
        "world revision": header["revision"],
        "jostle": header["jostle"],
    }
    return dict([*_iter_leaves("", settings), *_iter_leaves("world", options)])


def _iter_leaves(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and text of each nonempty value in nested tables and lists of tables."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _iter_leaves(f"{key}.{name}" if key else name, item)
    elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from _iter_leaves(f"{key}[{index}]", item)
    elif value not in (None, ""):
        yield key, format_setting(value)
