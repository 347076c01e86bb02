"""Options and fixtures for all tests."""

import pytest

from jostle.worlds.common import optional_dependencies


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip(f"`make test-long` runs the long tests of {item.path.name}")


@pytest.fixture
def installed(monkeypatch):
    """A dict of fake library versions, by distribution name. None makes a library appear absent."""
    versions = {}
    get_real_version = optional_dependencies.get_installed_version
    monkeypatch.setattr(
        optional_dependencies,
        "get_installed_version",
        lambda name: versions.get(name, get_real_version(name)),
    )
    return versions
