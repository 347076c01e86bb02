"""The settings reference is generated from the models, and has a meaning for every key."""

import runpy
from pathlib import Path

import pytest

GENERATOR_PATH = Path(__file__).parents[2] / "docs" / "site" / "generate_settings.py"


@pytest.mark.slow
def test_the_settings_reference_matches_the_models():
    generator = runpy.run_path(GENERATOR_PATH)
    committed = generator["OUTPUT_PATH"].read_text(encoding="utf-8")
    assert committed == generator["render_reference"](), "run `make docs` to generate it again"
