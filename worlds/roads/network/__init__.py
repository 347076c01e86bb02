"""The road network: its data model, the static tables derived from it, and a town generator."""
