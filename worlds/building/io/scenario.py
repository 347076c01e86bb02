"""The schema of a scenario: storeys, stairs, exits, doors and groups of occupants."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from jostle.worlds.building.constants import DEFAULT_SPEED, DEFAULT_SPEED_SD, MAX_SPEED
from jostle.worlds.building.io.distributions import DistributionSpec
from jostle.worlds.building.io.fields import Name, Names, ScenarioTable

MAX_PEOPLE = 100_000
MAX_STOREYS = 200
MAX_DELAY_S = 7200.0
MIN_SPEED = 0.1  # m/s

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254}
type Units = Literal["m", "cm", "mm", "ft", "in"]
type RouteChoice = Literal["local", "nearest", "optimal"]
type Shape = str | list[tuple[float, float]]  # WKT, a WKT file, a line's ends or an area's corners

SpecificFlow = Annotated[float, Field(ge=0.1, le=3)]  # people per metre per second
Width = Annotated[float, Field(ge=0.4, le=100)]
Speed = Annotated[float, Field(ge=MIN_SPEED, le=MAX_SPEED)]
FlightLength = Annotated[float, Field(ge=0.4, le=200)]
BoundaryLayer = Annotated[float, Field(ge=0, le=0.5)]
ClosingTime = Annotated[float, Field(ge=0, le=1e6)]


class LayerNames(ScenarioTable):
    """The DXF layers that have each role. A role left unset uses its default layer names."""

    floor: Names | None = None
    """The DXF layers that outline the walkable area."""
    obstacles: Names | None = None
    """The DXF layers that hold walls, columns and other obstacles."""
    windows: Names | None = None
    """The DXF layers that hold windows and glass walls. By default they are detected."""
    exits: Names | None = None
    """The DXF layers that hold the exits."""
    starts: Names | None = None
    """The DXF layers that outline the start areas."""
    ignored: Names | None = None
    """The DXF layers that are known to hold no walls and no windows."""


class StoreyPlan(ScenarioTable):
    """The geometry read from a plan file, as WKT in metres."""

    source: str
    """The plan's name, for error messages."""
    floor: str
    """The walkable area."""
    walls: str = Field("POLYGON EMPTY", exclude=True)
    """The walls and glazing of a drawing, on the floor or off it. They are not stored."""
    glazing: str = Field("POLYGON EMPTY", exclude=True)
    """The part of `walls` that is glazing. It is only drawn."""
    omission: str | None = Field(None, exclude=True)
    """Why `floor` is refused, as it leaves out a room or a wall. It can still be drawn."""
    exits: list[str] = Field(default_factory=list)
    """The exits that the plan marks."""
    starts: list[str] = Field(default_factory=list)
    """The start areas that the plan marks."""
    origin: tuple[int, int] | None = None
    """The line and column of a text plan's bottom left cell. Unset for DXF and WKT."""
    rows: int = 0
    """The number of rows of a text plan."""


class Storey(ScenarioTable):
    """One floor of the building."""

    name: Name
    """The name that exits, stairs and groups refer to."""
    plan: Shape | StoreyPlan
    """The path of a plan, an inline text plan, or the shape of the floor in metres."""
    obstacles: list[Shape] = Field(default_factory=list)
    """Shapes to subtract from the floor."""
    region: Shape | None = None
    """The area of the plan that is this storey, if the plan shows several side by side."""


class Exit(ScenarioTable):
    """A final exit from the building."""

    at: Shape
    """A line or area that touches the floor, in metres."""
    name: Name | None = None
    """The exit's name. By default it is its number, counted from 1."""
    storey: Name | None = None
    """The name of the exit's storey. By default it is the first."""
    width: Width | None = None
    """The clear width in metres. By default it is measured from `at`."""
    closes_at_s: ClosingTime | None = None
    """The time from the alarm, in seconds, after which the exit cannot be used."""


class InnerDoor(ScenarioTable):
    """An inner opening with a flow of its own, such as a turnstile."""

    at: Shape
    """A line across the opening, in metres."""
    name: Name | None = None
    """The door's name. By default it is `door N`."""
    storey: Name | None = None
    """The name of the door's storey. By default it is the first."""
    flow_per_s: float = Field(ge=0.01, le=300)
    """The capacity of the whole opening, in people per second."""


class Stair(ScenarioTable):
    """A stair that connects two or more storeys."""

    name: Name | None = None
    """The stair's name. By default it is `stair N`."""
    storeys: list[Name] = Field(min_length=2)
    """The names of the connected storeys, from the lowest up."""
    door: Shape | None = None
    """The shape of the stair's door, if it is the same on every storey."""
    doors: list[Shape] | None = None
    """The shape of the stair's door on each storey, as an alternative to `door`."""
    width: Width
    """The clear width, in metres."""
    length: FlightLength | list[FlightLength]
    """The walking distance in metres from one storey to the next, or a list with each flight's."""
    speed_down: Speed = 0.7
    """The descent speed in m/s of an occupant who walks 1.34 m/s on level floor."""
    speed_up: Speed = 0.55
    """The ascent speed in m/s of an occupant who walks 1.34 m/s on level floor."""
    flow: SpecificFlow = 1.0
    """The specific flow, in people per metre of width per second."""
    closes_at_s: ClosingTime | None = None
    """The time from the alarm, in seconds, after which the stair cannot be entered."""

    @model_validator(mode="after")
    def _check_doors(self) -> Self:
        if (self.door is None) == (self.doors is None):
            raise ValueError("give either door, or doors with one for each storey")
        if self.doors is not None and len(self.doors) != len(self.storeys):
            raise ValueError(f"it has {len(self.storeys)} storeys, but {len(self.doors)} doors")
        if len(set(self.storeys)) < len(self.storeys):
            raise ValueError("it names a storey twice")
        if len(self.flight_lengths) != len(self.storeys) - 1:
            raise ValueError(
                f"it has {len(self.storeys) - 1} flights, but {len(self.flight_lengths)} lengths"
            )
        return self

    @property
    def flight_lengths(self) -> list[float]:
        """The length in metres of each flight, from the lowest up."""
        if isinstance(self.length, list):
            return self.length
        return [self.length] * (len(self.storeys) - 1)

    @property
    def storey_doors(self) -> list[Shape]:
        """The shape of the door on each of `storeys`."""
        return self.doors or [self.door or ""] * len(self.storeys)


class OccupantGroup(ScenarioTable):
    """Occupants who share a start area, distributions and allowed exits."""

    name: Name | None = None
    """The group's name. By default it is its number, counted from 1."""
    people: int | None = Field(None, ge=0, le=MAX_PEOPLE)
    """The number of occupants."""
    area_per_person_m2: float | None = Field(None, ge=0.16)
    """The floor area for each occupant, as an alternative to `people`. The count is rounded up."""
    storey: Name | None = None
    """The storey to start on. By default it is all of them, or the first if `area` is set."""
    area: Shape | None = None
    """The area to start in. By default it is the start areas of the plan."""
    speed: DistributionSpec = DistributionSpec(mean=DEFAULT_SPEED, sd=DEFAULT_SPEED_SD)
    """The unimpeded walking speed, in m/s."""
    delay: DistributionSpec = DistributionSpec(mean=0)
    """The pre-movement time, in seconds."""
    exits: Names = Field(default_factory=list)
    """The names of the exits that the group may use. An empty list allows all."""

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if (self.people is None) == (self.area_per_person_m2 is None):
            raise ValueError("give either people or area_per_person_m2")
        for name, low, high in (("speed", MIN_SPEED, MAX_SPEED), ("delay", 0, MAX_DELAY_S)):
            minimum, maximum = getattr(self, name).bounds
            if minimum < low or maximum > high:
                raise ValueError(
                    f"its {name} runs from {minimum:g} to {maximum:g}, and must stay within "
                    f"{low:g} to {high:g}; set min and max to truncate the distribution"
                )
        return self

    @property
    def occupant_count(self) -> int:
        """The value of `people`, which loading derives from `area_per_person_m2` if need be."""
        assert self.people is not None
        return self.people


class BuildingScenario(ScenarioTable):
    """A building and its occupants: the contents of a scenario file."""

    version: Literal[1] = 1
    """The version of the scenario format."""
    plan: Shape | None = None
    """The plan of a building with one storey, as an alternative to `storeys`."""
    obstacles: list[Shape] = Field(default_factory=list)
    """Shapes to subtract from `plan`."""
    units: Units | None = None
    """The length unit of WKT and DXF files."""
    layers: LayerNames = LayerNames()
    """The DXF layers that have each role."""
    door_flow: SpecificFlow = 1.3
    """The specific flow at exits and inner doors, in people per metre per second."""
    route_choice: RouteChoice = "local"
    """How occupants choose an exit: by what they see, once at the start, or knowing every queue."""
    boundary_layer_m: BoundaryLayer = 0.0
    """The width in metres that is taken off each side of a door or stair."""
    storeys: list[Storey] = Field(default_factory=list, max_length=MAX_STOREYS)
    """The storeys, each with its plan."""
    exits: list[Exit] = Field(default_factory=list)
    """Exits in addition to those that the plans mark."""
    doors: list[InnerDoor] = Field(default_factory=list, max_length=2000)
    """The inner openings that have a flow of their own."""
    stairs: list[Stair] = Field(default_factory=list, max_length=MAX_STOREYS)
    """The stairs between storeys."""
    groups: list[OccupantGroup] = Field(default_factory=list, max_length=2000)
    """The groups of occupants."""

    @model_validator(mode="after")
    def _check_plan(self) -> Self:
        if (self.plan is None) == (not self.storeys):
            raise ValueError("give either plan, or [[storeys]] that each have a plan")
        if self.obstacles and self.storeys:
            raise ValueError("with [[storeys]], obstacles belong to a storey")
        return self
