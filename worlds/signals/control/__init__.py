"""The detectors, observations and timing rules that the lane model and SUMO share."""
