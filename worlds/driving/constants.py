"""Timing, vehicle and rule constants of MetaDrive 0.4.3 that hold in every scene."""

import math

STEP_S = 0.1
SUBSTEPS = 5  # physics substeps per step
HORIZON_STEPS = 1000  # a car's time limit, and the step at which respawning stops
WRECK_STEPS = 25  # steps for which a failed car remains as an obstacle
CAR_LENGTH_M = 4.515
CAR_WIDTH_M = 1.852
MAX_STEERING_RAD = math.radians(40)
COASTING_BRAKE_N_S = 2.0  # brake impulse per wheel while the throttle is not negative
MAX_SPEED_KM_H = 80.0  # the engine gives no force above this speed
ENTRANCE_M = 10.0  # the part of `exit_length` in which no car spawns
SPAWN_SLOT_M = 8.0
TOLL_WAIT_STEPS = 30  # the minimum time that a car must spend in the toll zone
TOLL_SPEED_M_S = 3 / 3.6
