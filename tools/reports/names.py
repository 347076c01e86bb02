"""Shorten names so that they remain distinct."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

MAX_NAME_LENGTH = 23
_HEAD_LENGTH = 7
_CONTEXT_LENGTH = 5  # characters that are kept before the first one that distinguishes a name


def abbreviate_names(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct abbreviation of about `MAX_NAME_LENGTH` characters for each of `names`.

    A long name keeps its start, and the part in which it differs from the most similar name.
    Control characters, which SVG forbids, become spaces.
    """
    abbreviations = dict.fromkeys(names, "")
    ordered = ["", *sorted(abbreviations), ""]
    counts = Counter[str]()
    for previous, name, following in zip(ordered, ordered[1:], ordered[2:], strict=False):
        shared_length = max(_count_shared_characters(name, x) for x in (previous, following))
        text = "".join(max(character, " ") for character in _shorten_name(name, shared_length))
        counts[text] += 1
        abbreviations[name] = text if counts[text] == 1 else f"{text} ({counts[text]})"
    return abbreviations


def _count_shared_characters(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(name), len(other)))


def _shorten_name(name: str, shared_length: int) -> str:
    """Shorten `name`, keeping the character that follows its first `shared_length`."""
    if len(name) <= MAX_NAME_LENGTH:
        return name
    if shared_length < MAX_NAME_LENGTH - _CONTEXT_LENGTH:
        return f"{name[: MAX_NAME_LENGTH - 1]}…"
    tail_length = MAX_NAME_LENGTH - _HEAD_LENGTH - 1
    start = min(shared_length - _CONTEXT_LENGTH, len(name) - tail_length)
    stop = start + tail_length
    return f"{name[:_HEAD_LENGTH]}…{name[start:stop]}{'…' * (stop < len(name))}"


def get_relative_names(paths: Sequence[Path]) -> list[str]:
    """Return each of `paths` relative to their common parent directory."""
    absolute_paths = [path.resolve() for path in paths]
    common_parent = os.path.commonpath([path.parent for path in absolute_paths]) if paths else ""
    return [str(path.relative_to(common_parent)) for path in absolute_paths]
