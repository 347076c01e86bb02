"""Agents that act with a policy network, in numpy."""
