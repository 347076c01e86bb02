"""Lookup of map files: shipped with the package, cached, or exported on demand by a subprocess.

`python -m jostle.worlds.traffic.library` regenerates the shipped maps.
"""

import hashlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from jostle.worlds.common.optional_dependencies import require_metadrive
from jostle.worlds.driving.scenario import FIRST_TRAINING_MAP, Scenario, parse_scenario
from jostle.worlds.driving.scenes import SCENES
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.traffic.maps import FORMAT, RoadMap, read_map

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
SHIPPED_EVALUATION_MAPS = range(10)
SHIPPED_TRAINING_MAPS = range(FIRST_TRAINING_MAP, FIRST_TRAINING_MAP + 64)

_EXPORT_MAP = "jostle.worlds.metadrive.exporter:export_map"  # imported only in the subprocess
_INPUT_ERROR_EXIT_CODE = 2


def get_map_overrides(scenario: Scenario) -> dict[str, object]:
    """Return the map options that differ from the scene's defaults, sorted by name."""
    defaults = scenario.scene.usual
    return {
        key: value for key, value in sorted(scenario.map_options.items()) if value != defaults[key]
    }


def get_export_notices(scenario: Scenario, map_seeds: list[int]) -> list[str]:
    """Return a notice with the number of maps that must be exported, or an empty list if none.

    Raises:
        InputError: A map must be exported, and MetaDrive is not installed.
    """
    missing_seeds = _find_missing_maps(scenario, map_seeds)
    return (
        [f"maps to be exported from MetaDrive, once only: {len(missing_seeds)}"]
        if missing_seeds
        else []
    )


def load_maps(scenario: Scenario, map_seeds: list[int]) -> list[RoadMap]:
    """Load the scenario's map for each of `map_seeds`, exporting missing ones first.

    Raises:
        InputError: A map file is damaged, or MetaDrive is absent or cannot build a missing map.
        RuntimeError: The export subprocess failed for another reason.
    """
    if missing_seeds := _find_missing_maps(scenario, map_seeds):
        _export_in_subprocess(scenario, missing_seeds)
    return [read_map(_get_map_path(scenario, seed)) for seed in map_seeds]


def _find_missing_maps(scenario: Scenario, map_seeds: list[int]) -> list[int]:
    """Return the seeds that have no map file. If there are any, require MetaDrive."""
    if missing_seeds := [
        seed for seed in dict.fromkeys(map_seeds) if not _get_map_path(scenario, seed).exists()
    ]:
        require_metadrive(f"this {scenario.name} map is not shipped, and exporting it")
    return missing_seeds


def _get_cache_directory() -> Path:
    return user_cache_path("jostle") / f"maps-{FORMAT.version}"


def _get_map_path(scenario: Scenario, map_seed: int) -> Path:
    """Return the path of a shipped map if there is one, and otherwise its path in the cache."""
    name = _get_file_name(scenario, map_seed)
    return (
        SHIPPED_DIRECTORY / name
        if (SHIPPED_DIRECTORY / name).exists()
        else _get_cache_directory() / name
    )


def _get_file_name(scenario: Scenario, map_seed: int) -> str:
    """Return a file name that identifies the scene, its map options, its repair and the seed."""
    parts = [scenario.name]
    if settings := get_map_overrides(scenario):
        # Hashed, because block letters can differ by case alone and some file systems ignore case.
        parts.append(hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16])
    if scenario.stock_map_options:
        parts.append("repaired")
    if scenario.scene.has_random_maps:
        parts.append(str(map_seed))
    return "-".join(parts) + ".safetensors"


def _export_in_subprocess(scenario: Scenario, map_seeds: list[int]) -> None:
    """Export maps to the cache in a subprocess.

    MetaDrive allows one engine per process, and importing it would permanently enlarge this one.
    """
    settings = scenario.options.model_dump(mode="json", include=set(scenario.scene.usual))
    request = json.dumps([scenario.name, settings, map_seeds, str(_get_cache_directory())])
    command = [sys.executable, "-P", "-m", __name__, request]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode == _INPUT_ERROR_EXIT_CODE:
        raise InputError(child.stderr.splitlines()[-1])
    if child.returncode:
        raise RuntimeError(f"exporting a {scenario.name} map failed:\n{child.stderr}")


def _export_maps(
    scene: str, settings: dict[str, object], map_seeds: list[int], directory: str
) -> None:
    """Export a scene's maps to `directory`, in this process."""
    setup = WorldSetup(f"metadrive:{scene}", agents=1, options=settings)
    scenario = parse_scenario(setup)
    export_map = pkgutil.resolve_name(_EXPORT_MAP)
    Path(directory).mkdir(parents=True, exist_ok=True)
    for seed in map_seeds:
        export_map(scenario, seed).save(Path(directory, _get_file_name(scenario, seed)))


def main(requests: list[str]) -> None:
    """Export the maps in `requests`, or the shipped maps if there are none.

    Each request is a JSON list of the arguments of `_export_maps`.
    """
    random_map_seeds = [*SHIPPED_EVALUATION_MAPS, *SHIPPED_TRAINING_MAPS]
    shipped_requests: list[list[Any]] = [
        [name, {}, random_map_seeds if scene.has_random_maps else [0], SHIPPED_DIRECTORY]
        for name, scene in SCENES.items()
    ]
    try:
        for request in [json.loads(request) for request in requests] or shipped_requests:
            _export_maps(*request)
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(_INPUT_ERROR_EXIT_CODE)


if __name__ == "__main__":
    main(sys.argv[1:])
