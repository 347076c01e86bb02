"""Measure traffic after each step: approaches, edge data and detectors. Training uses none."""
