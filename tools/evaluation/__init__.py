"""Evaluate a population in a world."""
