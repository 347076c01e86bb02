"""The commands of the `roads` world. They use the network file's ids, and traces record them."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError, validate_call

from jostle.worlds.inputs import InputError, build_unknown_name_error
from jostle.worlds.protocol import CONTROL_COMMAND, Command
from jostle.worlds.roads.added_trips import get_vehicle_type, plan_route, set_departure
from jostle.worlds.roads.demand.trips import Trip

_NAMES = (
    *(CONTROL_COMMAND, "run_to_end", "set_signal_state", "release_signal"),
    *("close_lane", "open_lane", "set_speed_limit", "add_vehicle"),
)
_Speed = Annotated[float, Field(ge=0, le=60)]
_validate_arguments = validate_call(config=ConfigDict(allow_inf_nan=False, defer_build=True))


class RoadCommands:
    """The commands of a `RoadsWorld`. `Simulation` documents them."""

    def __init__(self, world: Any) -> None:
        self._world = world
        self._replica_index = 0  # of the command that is being applied

    def apply_command(self, command: Command) -> None:
        """Call the method that `command` names.

        Raises:
            InputError: If the command is invalid. The world is then unchanged.
        """
        setup = self._world.setup
        if command.name not in _NAMES:
            raise build_unknown_name_error("command", command.name, _NAMES)
        if self._world.scenario.uses_patches or (
            setup.replicas > 1 and command.name != CONTROL_COMMAND
        ):
            raise InputError(f"{command.name} needs one replica of a whole network")
        self._replica_index = setup.replica_ids.index(command.replica)
        try:
            getattr(self, command.name)(**command.arguments)
        except ValidationError as error:
            details = error.errors()[0]
            argument = f"{details['loc'][0]} = {details['input']!r}"
            raise InputError(f"{command.name}: {argument}: {details['msg']}") from None

    @_validate_arguments
    def control(self, actions: list[int]) -> None:
        """Apply the action of each signal of `world.signal_controller`."""
        if self._world.signal_control is None:
            raise InputError("signals have actions only under world.signal_controller")
        self._world.signal_control.apply_actions(self._replica_index, actions)

    @_validate_arguments
    def run_to_end(self) -> None:
        self._world.run_to_end()

    @_validate_arguments
    def set_signal_state(
        self, signal_id: str, state: str, yellow_s: Annotated[float, Field(gt=0)]
    ) -> None:
        self._world.controls.set_signal_state(0, self._get_free_light(signal_id), state, yellow_s)

    @_validate_arguments
    def release_signal(self, signal_id: str) -> None:
        self._world.controls.release_signal(0, self._get_free_light(signal_id))

    @_validate_arguments
    def close_lane(self, lane_id: str) -> None:
        self._world.controls.close_lane(self._world.inspector.get_road_lane(lane_id))

    @_validate_arguments
    def open_lane(self, lane_id: str) -> None:
        self._world.controls.open_lane(self._world.inspector.get_road_lane(lane_id))

    @_validate_arguments
    def set_speed_limit(self, lane_id: str, speed: Annotated[_Speed, Field(gt=0)] | None) -> None:
        lane = self._world.inspector.get_road_lane(lane_id)
        self._world.controls.set_speed_limit(lane, speed or 0.0)

    @_validate_arguments
    def add_vehicle(
        self,
        vehicle_id: Annotated[str, Field(pattern=r"^[^\s\p{C}]+$")],
        route: list[str],
        vehicle_type: str = "DEFAULT_VEHTYPE",
        lane: str | None = None,
        lane_position: Annotated[float, Field(ge=0)] | None = None,
        speed: _Speed | None = None,
    ) -> None:
        inspector = self._world.inspector
        scenario = self._world.scenario
        if vehicle_id in inspector.trip_indices:
            raise InputError(f"the vehicle id {vehicle_id!r} is already in use")
        definition = get_vehicle_type(scenario, vehicle_type)
        trip = Trip(
            vehicle_id, inspector.time_s, definition, plan_route(scenario, route, definition)
        )
        lane_index = None if lane is None else inspector.get_road_lane(lane)
        self._world.add_trip(set_departure(scenario, trip, lane_index, lane_position, speed))

    def _get_free_light(self, signal_id: str) -> int:
        light: int = self._world.inspector.get_light(signal_id)
        if self._world.signal_control:
            raise InputError(f"signal {signal_id!r} is set by world.signal_controller")
        return light
