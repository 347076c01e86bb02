"""Worlds in which each traffic signal is an agent: a fast lane model, and SUMO itself."""
