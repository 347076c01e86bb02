"""The training coordinator, with its batching, rewards, statistics and checkpoints."""
