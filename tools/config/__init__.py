"""Define, parse, complete and validate the settings of a run."""
