"""The lane model: a fast approximation of the traffic in SUMO."""
