"""The simulation's state, and the kernels that route and move the occupants."""
