"""Train a population, and maintain the run's directory."""
