"""The error for invalid user input."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input is invalid. The command line prints the message and exits with status 2."""


def build_unknown_name_error(category: str, name: str, known_names: Iterable[str]) -> InputError:
    """Build the error for an unknown name, suggesting the closest known one or listing them all.

    Args:
        category: What `name` should identify, such as "world" or "setting".
        name: The name that the user gave.
        known_names: The valid names.
    """
    names = sorted(known_names)
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return InputError(f"unknown {category} {name!r}; did you mean {nearest[0]!r}?")
    return InputError(f"unknown {category} {name!r}; choose from: {', '.join(names) or '(none)'}")
