"""Discretization of storeys and stairs into a graph of square cells."""
