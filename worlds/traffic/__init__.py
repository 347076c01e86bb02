"""A batched numba model of MetaDrive's scenes, for fast training."""
