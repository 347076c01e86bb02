"""Upgrade the stored settings of a `building` world.

Its saved states are not converted, since formats 1 and 2 hold only revision 1 of its dynamics.
"""

from typing import Any


def migrate_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the world options of a run in format 1 or 2, whose route choice was `optimal`."""
    return options | {"route_choice": "optimal"}
