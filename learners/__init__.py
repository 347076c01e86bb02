"""Learning algorithms, which turn batches of arrays into updated weights."""
