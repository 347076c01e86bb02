"""Benchmarks. Each function returns the metrics of one repeat, and `suite` aggregates them."""
