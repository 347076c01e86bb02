"""The learning task on top of the simulation: observations, rewards and termination."""
