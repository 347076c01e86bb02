"""Utilities that the worlds, and the layers above them, share."""
