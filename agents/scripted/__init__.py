"""Agents that follow rules, as baselines and as background."""
