"""The adapter for the MetaDrive 0.4.3 simulator, the reference for every driving result."""
