"""Migration of the `traffic` world's saved state."""

from jostle.worlds.arrays import Arrays

_RENAMED_KEYS = {
    "replicas.key": "replicas.rng_key",
    "replicas.lives": "replicas.life_count",
    "replicas.episodes": "replicas.episode_count",
    "replicas.map": "replicas.map_index",
    "replicas.agents": "replicas.agent_count",
    "cars.key": "cars.rng_key",
    "cars.replica": "cars.replica_index",
    "cars.map": "cars.map_index",
    "cars.box": "cars.box_index",
    "cars.space": "cars.parking_space",
    "cars.last_x": "cars.previous_x",
    "cars.last_y": "cars.previous_y",
    "cars.last_cos": "cars.previous_cos",
    "cars.last_sin": "cars.previous_sin",
    "cars.slot": "cars.spawn_slot",
    "cars.age": "cars.age_steps",
    "cars.wreck_steps": "cars.remaining_wreck_steps",
    "cars.slow_steps": "cars.stall_count",
    "cars.phase": "cars.status",
    "cars.rushed_toll": "cars.left_toll_early",
    "bodies.forward": "bodies.forward_speed",
    "bodies.leftward": "bodies.leftward_speed",
    "bodies.upward": "bodies.upward_speed",
    "bodies.drive": "bodies.drive_impulse",
    "bodies.brake": "bodies.max_brake_impulse",
    "bodies.seen_x": "bodies.reported_x",
    "bodies.seen_y": "bodies.reported_y",
    "bodies.seen_cos": "bodies.reported_cos",
    "bodies.seen_sin": "bodies.reported_sin",
    "driving": "driving_indices",
}


def migrate_state(state: Arrays) -> Arrays:
    """Convert a state from checkpoint format 1 or 2, by renaming its keys."""
    return {_RENAMED_KEYS.get(key, key): column for key, column in state.items()}
