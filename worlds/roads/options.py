"""The options of the `roads` world, and the packing of the files that they name."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from jostle.worlds.common.validation import Options, validate_options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.roads.sumo.configuration import Configuration
from jostle.worlds.roads.sumo.input_files import (
    FilePurpose,
    PackedFile,
    read_with_includes,
    resolve_inputs,
)
from jostle.worlds.roads.sumo.xml_reader import MAX_TIME_S, parse_time

TOWN = "town"
DEFAULT_STUCK_S = 300.0
DEFAULT_SPEED_FACTORS = (0.9, 1.1)
SIGNAL_TIMING_KEYS = ("min_green_s", "yellow_s", "max_red_s")


def _as_file_list(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    elif isinstance(value, Path):
        value = [value]
    return [str(name).strip() for name in value] if isinstance(value, list | tuple) else value


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _as_range(value: Any) -> Any:
    return (value, value) if isinstance(value, int | float) else value


def _as_seconds(value: Any) -> Any:
    seconds = parse_time(str(value))
    return value if seconds is None else seconds


_Files = Annotated[tuple[str, ...], BeforeValidator(_as_file_list)]
_Time = Annotated[float, Field(ge=0, le=MAX_TIME_S), BeforeValidator(_as_seconds)]
_Factor = Annotated[float, Field(ge=0.3, le=2)]
_Headway = Annotated[float, Field(ge=0.5, le=4)]
_Reaction = Annotated[float, Field(ge=0, le=2)]


class PackedFiles(Options):
    """Copies of all of a scenario's input files."""

    named: str
    """The world name and options that selected the files. If these change, the files are read
    again.
    """
    files: tuple[PackedFile, ...]
    """Each network, followed by its configuration, additional files and route files."""


class RoadOptions(Options):
    """The `[world]` table of the `roads` world."""

    routes: _Files | None = None
    """SUMO route files. By default, those that the `.sumocfg` names."""
    additional: _Files | None = None
    """SUMO additional files. By default, those that the `.sumocfg` names."""
    begin: _Time | None = None
    """The start time, in seconds or `H:M:S`. By default the `.sumocfg`'s, or the first departure.
    """
    end: _Time | None = None
    """The end time, in seconds or `H:M:S`. By default the `.sumocfg`'s, or the last arrival."""
    scale: float | None = Field(None, ge=0, le=1000)
    """A multiplier of the demand. By default the `.sumocfg`'s, or 1."""
    ignore_route_errors: bool | None = None
    """Whether to leave out trips that have no route, instead of refusing the files. By default the
    `.sumocfg`'s `ignore-route-errors`.
    """
    lefthand: bool | None = None
    """Whether traffic keeps left on an `.osm` or `.xodr` map. By default the map decides."""
    vehicles_per_hour: float | None = Field(None, gt=0, le=1e6)
    """The rate of random demand. By default 40 per km of lane, limited to 600 to 6,000."""
    signal_controller: Annotated[str, Field(min_length=1), BeforeValidator(_as_text)] | None = None
    """A population of signals that replaces the lights' programs, in evaluation: `adaptive`, a
    rule such as `max-pressure`, a run or `python:MODULE.NAME`.
    """
    min_green_s: int | None = None
    """Under `signal_controller`, that timing rule of the `signals` world."""
    yellow_s: int | None = None
    """Under `signal_controller`, that timing rule of the `signals` world."""
    max_red_s: int | None = None
    """Under `signal_controller`, that timing rule of the `signals` world."""
    cars_per_actor: int = Field(1, ge=1, le=65_536)
    """Cars that one actor drives in evaluation. More saves messages, and changes no result."""
    speed_factor: Annotated[tuple[_Factor, _Factor], BeforeValidator(_as_range)] | None = None
    """The range of a factor on each driver's desired speed. One number fixes it. By default 0.9 to
    1.1, or 1 where the files give a driver's own factor or its deviation.
    """
    headway_s: Annotated[tuple[_Headway, _Headway], BeforeValidator(_as_range)] = (0.6, 1.6)
    """The range of drivers' desired time gaps, in seconds. Each driver's drifts within it. One
    number fixes it.
    """
    reaction_s: Annotated[tuple[_Reaction, _Reaction], BeforeValidator(_as_range)] = (0.3, 0.7)
    """The range of the lags with which drivers perceive the car ahead, in seconds. One number fixes
    it.
    """
    stuck_s: float | None = Field(None, gt=0, le=MAX_TIME_S)
    """Seconds of standstill after which a car is removed, in evaluation. By default the
    `.sumocfg`'s `time-to-teleport`, or 300.
    """
    patches: bool = False
    """Whether to evaluate on patches (single junctions), as training always does."""
    networks: _Files = ()
    """Further network files to sample patches from."""
    towns: int | None = Field(None, ge=0, le=1000)
    """The number of generated towns to sample patches from. By default 48 for `roads:town`, else 0.
    """
    town_size: int = Field(3, ge=2, le=40)
    """The number of streets in each direction in a generated town."""
    aids: bool = True
    """Whether training uses imitation, disturbances, strict termination and terminal penalties."""
    packed: PackedFiles | None = Field(None, repr=False)
    """Copies of the input files, which the world fills in so that a run is self-contained."""


def read_options(setup: WorldSetup) -> tuple[RoadOptions, WorldSetup]:
    """Validate a setup's options, and pack the files that they name.

    Returns:
        The options, and a copy of `setup` that holds them and so needs no file on disk.

    Raises:
        InputError: If an option is invalid, or a file cannot be read.
    """
    options = validate_options(RoadOptions, setup.options, "world")
    name = setup.name.partition(":")[2]
    if not name:
        raise InputError("name a network, as in roads:city.net.xml, or try roads:town")
    uses_patches = setup.training or options.patches
    if (options.networks or options.towns) and not uses_patches:
        options = options.model_copy(update={"networks": (), "towns": None})
    source_key = repr((name, options.routes, options.additional, options.networks, uses_patches))
    if options.lefthand is not None:
        if name == TOWN and not options.networks:
            raise InputError("world.lefthand applies to .osm and .xodr files, not to roads:town")
        source_key += f" lefthand={options.lefthand}"
    if options.packed is None or options.packed.named != source_key:
        options = _pack_files(options, name, source_key, uses_patches)
    if options.begin is not None and options.end is not None and options.end <= options.begin:
        raise InputError(
            f"world.end is {options.end:g} s, which is not after the beginning, {options.begin:g} s"
        )
    return options, replace(setup, options=options.model_dump(mode="json", exclude_none=True))


def _read_configured_options(configuration: Configuration) -> dict[str, Any]:
    """Return the values of `RoadOptions` that a `.sumocfg` sets."""
    values: dict[str, Any] = {
        "begin": configuration.get_time("begin", -1, minimum=0),
        "end": configuration.get_time("end", -1),
        "scale": configuration.get_number("scale", -1, minimum=0, maximum=1000),
    }
    values = {key: value for key, value in values.items() if value >= 0}
    if "time-to-teleport" in configuration:
        stuck_s = configuration.get_time("time-to-teleport", DEFAULT_STUCK_S)
        values["stuck_s"] = stuck_s if stuck_s > 0 else MAX_TIME_S
    if configuration.get_flag("ignore-route-errors"):
        values["ignore_route_errors"] = True
    return values


def _iter_packed_files(purpose: FilePurpose, paths: Iterable[str | Path]) -> Iterator[PackedFile]:
    for path in paths:
        for document in read_with_includes(Path(path).expanduser()):
            yield PackedFile.from_document(purpose, document)


def _pack_files(
    options: RoadOptions, name: str, source_key: str, uses_patches: bool
) -> RoadOptions:
    """Return `options` with `packed` filled in, and with unset values taken from the `.sumocfg`."""
    files: list[PackedFile] = []
    configured: dict[str, Any] = {}
    for index, network in enumerate((name, *options.networks)):
        additional: tuple[str | Path, ...] = ()
        routes: tuple[str | Path, ...] = ()
        if index or network != TOWN:
            inputs = resolve_inputs(Path(network).expanduser(), options.lefthand)
            files.append(PackedFile.from_document("network", inputs.network))
            additional = inputs.additional
            routes = inputs.routes
            if inputs.configuration:
                files.append(PackedFile.from_document("configuration", inputs.configuration))
            if not uses_patches:
                configured = _read_configured_options(Configuration(inputs.configuration))
        if index == 0:
            additional = additional if options.additional is None else options.additional
            routes = routes if options.routes is None else options.routes
        files += _iter_packed_files("additional", additional)
        files += _iter_packed_files("routes", () if uses_patches else routes)
    configured = {key: value for key, value in configured.items() if getattr(options, key) is None}
    return options.model_copy(
        update=configured | {"packed": PackedFiles(named=source_key, files=tuple(files))}
    )
