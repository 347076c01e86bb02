"""Convert a sweep's `sweep.json` and `results.json` from format 1.

Format 2 renamed nine setting keys, and separated each output's input digests from its settings.
"""

from collections.abc import Callable, Container
from typing import Any

from jostle.tools.migrations.setting_keys import RENAMED_KEYS, rename_keys

_OLD_KEYS = {new_key: old_key for old_key, new_key in RENAMED_KEYS.items()}
_DIGEST_KEY_PREFIX = "the "  # as in "the weights of main"; no setting key contains a space


def migrate_sweep(document: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `sweep.json` or a `results.json` in the current format."""
    if document["version"] >= 2:
        return document
    migrated = document | {"version": 2}
    if "made_from" in document:
        migrated["made_from"] = {
            output: _migrate_record(record) for output, record in document["made_from"].items()
        }
    if "rows" in document:
        migrated["rows"] = [_migrate_row(row) for row in document["rows"]]
        migrated["varied"] = {
            section: [RENAMED_KEYS.get(key, key) for key in keys]
            for section, keys in document["varied"].items()
        }
    return migrated


def select_output(
    varied: dict[str, Any],
    build_output: Callable[[dict[str, Any]], str],
    recorded_outputs: Container[str],
) -> str:
    """Return a job's output path, which is its format 1 path if the sweep has recorded that.

    A path contains the job's varied keys, so it changes when one of them is renamed. Existing
    files are not moved: they stay in use under their old paths.

    Args:
        varied: The job's varied settings, with the current keys.
        build_output: Builds the output path from varied settings.
        recorded_outputs: The output paths in the sweep's manifest.
    """
    old_output = build_output(rename_keys(varied, _OLD_KEYS))
    return old_output if old_output in recorded_outputs else build_output(varied)


def _migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    digests = {key: value for key, value in record.items() if key.startswith(_DIGEST_KEY_PREFIX)}
    settings = {key: value for key, value in record.items() if key not in digests}
    return {"settings": rename_keys(settings), "digests": digests}


def _migrate_row(row: dict[str, Any]) -> dict[str, Any]:
    parts = (part.partition("=") for part in row["name"].split(","))
    name = ",".join(RENAMED_KEYS.get(key, key) + equals + value for key, equals, value in parts)
    varied = {section: rename_keys(row[section]) for section in ("train", "eval")}
    return row | varied | {"name": name}
