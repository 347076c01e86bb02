"""Load `coverage.toml`, which classifies every name in SUMO's schemas."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def load_table() -> dict[str, Any]:
    """Return the content of `coverage.toml`, whose first lines describe its format."""
    return tomllib.loads(Path(__file__).with_name("coverage.toml").read_text("utf-8"))
