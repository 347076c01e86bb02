"""Convert runs, checkpoints and sweeps from older formats when they are read."""
