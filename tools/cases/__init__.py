"""Verification of the `building` world against standard cases and laboratory experiments."""
