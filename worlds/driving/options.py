"""The options that both driving worlds accept."""

from typing import Annotated, ClassVar

from pydantic import Field, StrictInt, field_validator

from jostle.worlds.common.validation import Options, SettingsLayer
from jostle.worlds.driving.constants import ENTRANCE_M, SPAWN_SLOT_M

BLOCK_IDS = "SCXTOrRyY$PB"
MAX_BLOCKS = 20
MAX_LANES = 5
MAP_SEED_LIMIT = 2**31

MapSeed = Annotated[int, Field(ge=0, lt=MAP_SEED_LIMIT)]


class MapOptions(Options):
    """The options that determine a map's geometry. None selects the scene's default."""

    lane_num: int | None = Field(None, ge=1, le=MAX_LANES)
    """The number of lanes in each direction on the roads where cars spawn."""
    lane_width: float | None = Field(None, ge=3.0, le=4.5)
    """The width of each lane, in metres."""
    exit_length: float | None = Field(None, ge=ENTRANCE_M + SPAWN_SLOT_M, le=200)
    """The length of the roads where cars enter and leave, in metres."""
    neck_lane_num: int | None = Field(None, ge=1)
    """The number of lanes in the narrow section of `bottleneck`; below `lane_num`."""
    neck_length: float | None = Field(None, ge=5, le=200)
    """The length of the narrow section of `bottleneck`, in metres."""
    toll_lane_num: int | None = Field(None, le=12)
    """The number of lanes in the toll zone of `tollgate`; above `lane_num`."""
    toll_length: float | None = Field(None, ge=5, le=50)
    """The length of the toll zone of `tollgate`, in metres."""
    parking_space_num: int | None = Field(None, ge=4, le=20, multiple_of=2)
    """The number of parking spaces in `parking`."""
    blocks: StrictInt | str | None = None
    """The road blocks of `pgmap`: a number of random blocks, or a string of block letters."""

    @field_validator("blocks", mode="before")
    @classmethod
    def _validate_blocks(cls, blocks: object) -> object:
        if blocks is None:
            return None
        if isinstance(blocks, bool) or not isinstance(blocks, int | str):
            raise ValueError("give a number of blocks, or their letters")
        if isinstance(blocks, str) and not set(blocks) <= set(BLOCK_IDS):
            raise ValueError(f"the block letters are {' '.join(BLOCK_IDS)}")
        if not 1 <= (len(blocks) if isinstance(blocks, str) else blocks) <= MAX_BLOCKS:
            raise ValueError(f"a map has 1 to {MAX_BLOCKS} blocks")
        return blocks


class DrivingOptions(MapOptions):
    """The options that both driving worlds accept."""

    # the value that disables each training aid
    NO_AIDS: ClassVar[SettingsLayer] = {"stall_steps": 0}

    training_maps: int | None = Field(None, ge=1, le=1000)
    """The number of `pgmap` maps that the seed selects for training."""
    map_seeds: tuple[MapSeed, ...] | None = Field(None, min_length=1)
    """The seeds of the `pgmap` maps to play, in place of those that the run's seed selects."""
    stock_parking_respawn: bool | None = None
    """Whether `parking` keeps MetaDrive's respawn, which puts every new car at one position."""
    stock_ramps: bool | None = None
    """Whether `pgmap` keeps MetaDrive's ramps, which can lie across the road."""
    own_toll_timers: bool | None = None
    """Whether each car in `tollgate` has its own toll timer. MetaDrive's respawned cars share one.
    """
    stall_steps: int | None = Field(None, ge=0)
    """Training aid: terminate a car after this many steps below 1 m/s. 0 disables it."""
    aids: bool = True
    """Whether training aids are enabled. False disables all of them."""
