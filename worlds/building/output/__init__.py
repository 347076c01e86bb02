"""Metrics, plots, trajectories and render geometry of an evacuation."""
