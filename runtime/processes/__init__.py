"""Child processes, local or on a Ray cluster, and their supervision."""
