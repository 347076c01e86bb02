"""Tabular Q-learning agents, each with its own Q-table."""
