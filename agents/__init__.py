"""Agents, which choose actions, and the populations that hold their parameters."""

from jostle.agents.loading import load
from jostle.agents.neural.inference import PolicyRunner
from jostle.agents.population import Population
from jostle.agents.protocol import Agent, Percepts, Seat

__all__ = ["Agent", "Percepts", "PolicyRunner", "Population", "Seat", "load"]
