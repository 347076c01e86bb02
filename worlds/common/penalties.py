"""Terminal reward shaping for training: a penalty or bonus for each outcome."""

import numpy as np
from pydantic import Field

from jostle.worlds.arrays import Floats
from jostle.worlds.common.validation import Options
from jostle.worlds.protocol import Outcome


class Penalties(Options):
    """The `[penalties]` table: amounts applied to a life's last reward, in training only."""

    crashed: float = Field(0.0, ge=0)
    """Penalty for a crash, in units of the world's reward."""
    out_of_road: float = Field(0.0, ge=0)
    """Penalty for leaving the road, in the same units."""
    stalled: float = Field(0.0, ge=0)
    """Penalty for being removed after standing still too long, in the same units."""
    arrival_bonus: float = Field(0.0, ge=0)
    """Bonus for reaching the destination, in the same units."""
    ramp: float = Field(0.25, ge=0, le=1)
    """Fraction of the run over which these amounts rise from 0 to their full values."""

    def compute_by_outcome(self, progress: float) -> Floats:
        """Return the amount to subtract from a life's last reward, indexed by `Outcome`.

        Args:
            progress: Completed fraction of the run. Amounts grow quadratically until it reaches
                `ramp`.
        """
        penalties = np.zeros(len(Outcome), np.float32)
        failures = [Outcome.CRASHED, Outcome.OUT_OF_ROAD, Outcome.STALLED]
        penalties[failures] = self.crashed, self.out_of_road, self.stalled
        penalties[Outcome.ARRIVED] = -self.arrival_bonus
        return penalties * np.float32(min(progress / self.ramp, 1) ** 2 if self.ramp else 1)
