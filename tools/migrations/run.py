"""Convert a run's `settings.json` from format 1 or 2.

Format 2 only added settings, which have defaults. Format 3 renamed nine of them, and changed
the default route choice in buildings.
"""

from typing import Any

from jostle.tools.migrations.setting_keys import rename_keys
from jostle.worlds.migrations import building


def migrate_run(document: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `settings.json` in the current format."""
    if document["version"] >= 3:
        return document
    settings = rename_keys(dict(document["settings"]))
    if document["world"].startswith("building:"):
        settings["world"] = building.migrate_options(settings["world"])
    return document | {"version": 3, "settings": settings}
