"""The traffic simulation: state, kinematics, signals, collisions, insertion and rerouting."""
