"""Seeded random buildings, for property tests."""

import numpy as np
import shapely

DEPTH_M = 8


def generate_building(seed):
    """Return a scenario with one to three storeys of rooms in a row, and three exits.

    Every room connects to the next, and each end of the building has a stair if there is an upper
    storey. Exits 1 and 2 are in the first and the last room.
    """
    rng = np.random.default_rng(seed)
    walls_x = np.cumsum([0, *rng.uniform(4, 9, rng.integers(1, 4))]).round(2).tolist()
    length = walls_x[-1]
    names = [f"level {level}" for level in range(rng.integers(1, 4))]

    def generate_storey(name):
        obstacles = []
        for x in walls_x[1:-1]:
            jamb = rng.uniform(0.5, 5)
            obstacles += [[(x, 0), (x, jamb)], [(x, jamb + rng.uniform(0.8, 2)), (x, DEPTH_M)]]
        plan = shapely.box(0, 0, length, DEPTH_M).wkt
        return {"name": name, "plan": plan, "obstacles": obstacles}

    def generate_exit(x, y):
        return {"at": [(x, y), (x + round(rng.uniform(0.7, 1.6), 2), y)]}

    def generate_stair(x):
        dimensions = {"width": rng.uniform(0.9, 1.6), "length": rng.uniform(5, 10)}
        return {"storeys": names, "door": [(x, 3.5), (x, 4.5)]} | dimensions

    third_x = rng.choice(walls_x[:-1]).item() + 2
    return {
        "storeys": list(map(generate_storey, names)),
        "exits": [
            generate_exit(0.3, 0),
            generate_exit(length - 1.9, 0),
            generate_exit(third_x, DEPTH_M),
        ],
        "stairs": [generate_stair(x) for x in (0, length) if len(names) > 1],
        "groups": [{"name": "main", "people": int(rng.uniform(0.6, 1.2) * length * DEPTH_M)}],
    }


def generate_adverse_changes(scenario, seed):
    """Yield pairs of world options: a baseline, and the same with one change for the worse."""
    index = seed % 3
    baseline = {"scenario": scenario}
    yield baseline, baseline | {"closed": str(index + 1)}

    exits = list(scenario["exits"])
    (x, y), _ = exits[index]["at"]
    exits[index] = {"at": [(x, y), (x + 0.5, y)]}
    yield baseline, {"scenario": scenario | {"exits": exits}}

    forward = scenario["groups"][0] | {"exits": "1"}
    backward = {"name": "opposed", "people": forward["people"] // 3, "exits": "2"}
    yield (
        {"scenario": scenario | {"groups": [forward]}},
        {"scenario": scenario | {"groups": [forward, backward]}},
    )
