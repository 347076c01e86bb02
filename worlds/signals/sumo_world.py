"""The `sumo` world: signal control in SUMO itself, through libsumo."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from jostle.worlds.common import optional_dependencies
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import Rows, WorldSetup
from jostle.worlds.roads.network.model import NONE
from jostle.worlds.roads.options import TOWN
from jostle.worlds.roads.sumo.coverage import count_ignored_options
from jostle.worlds.roads.sumo.scenario_writer import write_scenario_files
from jostle.worlds.signals.control.programs import iter_state_changes
from jostle.worlds.signals.control.sensing import observe_vehicles
from jostle.worlds.signals.control.tables import DECISION_S
from jostle.worlds.signals.control.timing import apply_actions, start_lights
from jostle.worlds.signals.tripinfo import add_trip_totals, list_run_arguments
from jostle.worlds.signals.world import SignalWorld
from jostle.worlds.streams import substream

_SEED_LIMIT = 2**31  # SUMO's seed is a signed 32-bit integer


class SumoWorld(SignalWorld):
    """Simulate the traffic in SUMO, one replica after another.

    libsumo holds one simulation in a process, so only the world that was reset last can step.
    """

    batched = False
    kind = replace(SignalWorld.kind, example="sumo:")
    _active_world: ClassVar[SumoWorld | None] = None

    def __init__(self, setup: WorldSetup) -> None:
        """Load the scenario that `setup` names. SUMO starts at `reset`.

        Raises:
            InputError: libsumo is not installed, or `setup` is invalid.
        """
        if optional_dependencies.get_installed_version("libsumo") is None:
            raise InputError(f"{setup.name} needs SUMO's Python library: pip install libsumo")
        if setup.name.partition(":")[2] == TOWN:
            raise InputError("SUMO cannot read a generated town; use signals:town, or name a file")
        super().__init__(setup)
        # SUMO reads the files itself, so what our readers leave out does not matter.
        self.warnings = tuple(text for text in self.warnings if not text.startswith("not modelled"))
        if options := count_ignored_options(self.scenario.configuration):
            self.warnings += (f"not passed to SUMO: {', '.join(options)}",)

    def reset(self) -> Rows:
        """Start SUMO on the first replica.

        Raises:
            InputError: SUMO refuses the scenario.
        """
        import libsumo

        if SumoWorld._active_world is not None:
            SumoWorld._active_world.close()
        self._sumo: Any = libsumo
        self._directory = tempfile.TemporaryDirectory()
        SumoWorld._active_world = self
        self._tripinfo_path = Path(self._directory.name, "tripinfo.xml")
        self._input_arguments = write_scenario_files(self.scenario, Path(self._directory.name))
        self._locations = self._map_lanes()
        self._allocate_buffers([(self.scenario, [self.setup.first_replica])])
        self._start_episode()
        return self._build_first_rows()

    def close(self) -> None:
        """Stop SUMO if it runs this world, and delete its files."""
        if SumoWorld._active_world is self:
            SumoWorld._active_world = None
            if self._sumo.isLoaded():
                self._sumo.close()
            self._directory.cleanup()

    def _start_next_episode(self, instance: int) -> bool:
        if self._replicas[0] + 1 in self.setup.replica_ids and not self.setup.training:
            self._replicas[0] += 1
        elif self.setup.training:
            self._episode_numbers[0] += 1
        else:
            return False
        self._start_episode()
        return True

    def _start_episode(self) -> None:
        scenario = self.scenario
        seed = self.setup.seed + int(self._replicas[0])
        if self.setup.training:
            seed = substream(seed % 2**63, int(self._episode_numbers[0]))
        run_arguments = list_run_arguments(seed % _SEED_LIMIT, self._tripinfo_path)
        command = ["sumo", *self._input_arguments, *run_arguments]
        try:
            self._sumo.start(command)
        except (self._sumo.TraCIException, self._sumo.FatalTraCIError) as error:
            raise InputError(f"SUMO cannot load {self.setup.name}: {error}") from None
        self._episodes[0] = 0
        self._episodes["duration_s"] = math.ceil(scenario.end_s - scenario.begin_s)
        self._origin_lanes: dict[str, int] = {}  # of the vehicles that have waited to depart
        start_lights(scenario.control_tables, self._control_states[0], 0, float(scenario.begin_s))
        self._observe_traffic()

    def _map_lanes(self) -> dict[str, tuple[int, float]]:
        """Return, by SUMO's lane id, the index of our lane or link and where on that it starts."""
        locations = {}
        for index, lane in enumerate(self.scenario.network.lanes):
            start_m = 0.0
            for lane_id, length_m in lane.internal_lanes if lane.edge == NONE else [(lane.name, 0)]:
                locations[lane_id] = index, start_m
                start_m += length_m
        return locations

    def _advance_instances(self) -> None:
        if SumoWorld._active_world is not self:
            raise InputError(
                "libsumo runs one simulation in a process, and this world is closed or another "
                "sumo world was reset after it"
            )
        scenario = self.scenario
        episode = self._episodes[0]
        now_s = int(episode["now_s"])
        apply_actions(scenario.control_tables, self._control_states[0], 0, self._actions, now_s)
        end_s = min(now_s + DECISION_S, int(episode["duration_s"]))
        for second in range(now_s, end_s):
            self._show_lights(second)
            try:
                self._sumo.simulationStep()
            except (self._sumo.TraCIException, self._sumo.FatalTraCIError) as error:
                raise InputError(f"SUMO failed on {self.setup.name}: {error}") from None
        episode["now_s"] = end_s
        self._observe_traffic()
        is_empty = (
            not scenario.has_explicit_end and not self._sumo.simulation.getMinExpectedNumber()
        )
        if is_empty or end_s == episode["duration_s"]:
            self._finish_episode()

    def _show_lights(self, now_s: int) -> None:
        """Send SUMO the state of each signal whose green or yellow starts at `now_s`."""
        lights = self._control_states[0].lights[0]
        signals = self.scenario.signals
        for signal, state in iter_state_changes(signals, lights, now_s, self.options.yellow_s):
            self._sumo.trafficlight.setRedYellowGreenState(signal.name, state)

    def _observe_traffic(self) -> None:
        """Read every vehicle from SUMO, and pass them to the detectors."""
        vehicle = self._sumo.vehicle
        lanes = []
        values = []
        for vehicle_id in vehicle.getIDList():
            if location := self._locations.get(vehicle.getLaneID(vehicle_id)):
                speed = vehicle.getSpeed(vehicle_id)
                loss_rate = max(1 - speed / vehicle.getAllowedSpeed(vehicle_id), 0)
                if not speed and vehicle.isStopped(vehicle_id):
                    loss_rate = 0
                lanes.append(location[0])
                values.append((location[1] + vehicle.getLanePosition(vehicle_id), speed, loss_rate))
        pending_lanes = map(self._get_origin_lane, self._sumo.simulation.getPendingVehicles())
        now_s = int(self._episodes["now_s"][0])
        observe_vehicles(
            self.scenario.control_tables,
            self._control_states[0],
            np.array(lanes, np.int64),
            np.array(values, np.float32).reshape(-1, 3),
            np.fromiter(pending_lanes, np.int64),
            now_s,
            float(self.scenario.begin_s + now_s),
        )

    def _get_origin_lane(self, vehicle_id: str) -> int:
        """Return a lane of the edge on which a vehicle waits to depart, or `NONE`."""
        if vehicle_id not in self._origin_lanes:
            network = self.scenario.network
            edge = network.files[0].edge_indices.get(
                self._sumo.vehicle.getRoute(vehicle_id)[0], NONE
            )
            self._origin_lanes[vehicle_id] = NONE if edge == NONE else network.edges[edge].lanes[0]
        return self._origin_lanes[vehicle_id]

    def _finish_episode(self) -> None:
        """Stop SUMO, and take the episode's totals from its trip information."""
        self._sumo.close()
        self._episodes["is_over"] = True
        add_trip_totals(self._tripinfo_path, self._episodes[0])
