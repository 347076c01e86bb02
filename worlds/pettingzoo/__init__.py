"""Adapt any PettingZoo environment to a world. `worlds.envs` adapts in the other direction."""
