"""Conformance tests for worlds: `check_world("grid:room")`, or `check_world(MyWorld)`."""

from jostle.worlds.testing.conformance import check_world

__all__ = ["check_world"]
