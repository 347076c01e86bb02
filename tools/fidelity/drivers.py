"""The policies that drive the cars in a fidelity comparison, and their evaluation."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from jostle.agents import load
from jostle.tools.benchmarks.metadrive import compute_lane_keeping_actions
from jostle.worlds.arrays import Floats
from jostle.worlds.driving.metadata import DrivingScores
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Ledger, WorldSetup
from jostle.worlds.registry import open_world

Driver = Callable[[Sequence[Hashable], Floats], Floats]  # (life ids, observations) to actions

SCRIPTED_DRIVERS = ("scripted", "crawling", "racing")
_COIN_LAYERS = 4
_COIN_NOISE = 0.01  # the action noise in COIN's own evaluation
_SCRIPTED_NOISE = 0.2
_CRAWL_SPEED = 10 / 81  # 9 km/h, normalized; slow enough for the toll zone


def load_driver(population: str, scene: str, seed: int) -> Driver:
    """Load the policy that `population` names.

    Args:
        population: A jostle population, a COIN policy's .npz file, or one of `SCRIPTED_DRIVERS`.
        scene: The scene that it will drive in.
        seed: Seeds its action noise.

    Raises:
        InputError: The population or file is invalid.
    """
    rng = np.random.default_rng(seed)

    def add_noise(policy: Callable[[Floats], Floats], noise_std: float) -> Driver:
        return lambda lives, observations: (
            policy(observations) + rng.normal(0, noise_std, (len(lives), 2))
        )

    if population in SCRIPTED_DRIVERS:
        return add_noise(
            lambda observations: _compute_scripted_actions(population, scene, observations),
            _SCRIPTED_NOISE,
        )
    if Path(population).suffix.lower() == ".npz":
        return add_noise(_load_coin_policy(population, scene), _COIN_NOISE)
    drivers = load(population, seed)
    return lambda lives, observations: np.reshape(
        [*drivers.act(dict(zip(lives, observations, strict=True))).values()], (-1, 2)
    )


def _compute_scripted_actions(script: str, scene: str, observations: Floats) -> Floats:
    """Return lane-keeping actions, at low speed for `crawling` and full throttle for `racing`."""
    actions = compute_lane_keeping_actions(scene, observations)
    speed = observations[:, SCENES[scene].sensors.layout.motion][:, 1]
    if script == "crawling":
        actions[:, 1] = np.minimum(actions[:, 1], 10 * (_CRAWL_SPEED - speed))
    if script == "racing":
        actions[:, 1] = 1
    return actions


def _load_coin_policy(path: str, scene: str) -> Callable[[Floats], Floats]:
    """Load COIN's four-layer ReLU network from an .npz file, as a function of observations."""
    try:
        with np.load(path, allow_pickle=False) as file:
            layers = [
                (file[f"w{layer_index}"].T, file[f"b{layer_index}"])
                for layer_index in range(_COIN_LAYERS)
            ]
    except (BadZipFile, EOFError, KeyError, OSError, ValueError) as error:
        raise InputError(f"{path} is not a COIN policy: {error}") from None
    if len(layers[0][0]) != (observation_size := SCENES[scene].sensors.layout.toll.stop):
        raise InputError(
            f"{path} takes {len(layers[0][0])} values, and {scene} gives {observation_size}"
        )

    def act(values: Floats) -> Floats:
        for weights, bias in layers[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        return np.tanh(values @ layers[-1][0] + layers[-1][1])  # type: ignore[no-any-return]

    return act


def score_driver(setup: WorldSetup, driver: Driver) -> dict[str, Any]:
    """Play each replica of `setup` to its end, and return the metrics of `jostle eval`."""
    with closing(open_world(setup)) as world:
        scores = DrivingScores(world)
        rows = world.reset()
        while not world.over:
            deciding = rows.select(rows.deciding)
            lives = list(zip(deciding.replica.tolist(), deciding.life.tolist(), strict=True))
            rows = world.step(driver(lives, deciding.observation).astype(np.float32))
            scores.add(Ledger(np.zeros_like(rows.tick), *rows[:-1]), {})
        return scores.compute_results([])
