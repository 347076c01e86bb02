"""MetaDrive's vehicle dynamics: Bullet's raycast vehicle on level ground.

The model is first-order in roll and pitch. Every constant comes from MetaDrive 0.4.3 or Bullet;
none is fitted. The arithmetic is float32 on batches of cars, so that it compiles to SIMD.
"""

import math
from typing import Any

import numpy as np
from numpy import float32 as f32

from jostle.worlds.arrays import Array, Floats, Ints
from jostle.worlds.common.jit import jit_inline, jit_internal, jit_kernel
from jostle.worlds.driving.constants import (
    CAR_LENGTH_M,
    CAR_WIDTH_M,
    COASTING_BRAKE_N_S,
    MAX_SPEED_KM_H,
    MAX_STEERING_RAD,
    STEP_S,
    SUBSTEPS,
)

CAR_HEIGHT_M = 1.19
MAX_SPEED_M_S = MAX_SPEED_KM_H / 3.6

_FIELDS = (
    *("x", "y", "z", "cos", "sin"),  # of the centre of mass, and of the heading
    *("roll", "pitch"),  # positive with the left side up, and with the nose down
    *("forward_speed", "leftward_speed", "upward_speed"),  # m/s, along and across the heading
    *("roll_rate", "pitch_rate", "yaw_rate"),  # about the body's own axes
    *("steer_cos", "steer_sin"),
    *("drive_impulse", "max_brake_impulse"),  # per wheel and substep
    # The pose of the previous substep, which is the one that MetaDrive reports and observes.
    *("reported_x", "reported_y", "reported_cos", "reported_sin"),
)
BODY = np.dtype([(name, f32) for name in _FIELDS])
_FIELD_COUNT = len(_FIELDS)
_BATCH_SIZE = 32
_BATCH = np.dtype([(name, f32, _BATCH_SIZE) for name in _FIELDS])

_DT = f32(STEP_S / SUBSTEPS)
GRAVITY_M_S2 = f32(9.81)
_MASS_KG = 1100.0
_INVERSE_MASS = f32(1 / _MASS_KG)
_INVERSE_ROLL_INERTIA = f32(12 / (_MASS_KG * (CAR_WIDTH_M**2 + CAR_HEIGHT_M**2)))
_INVERSE_PITCH_INERTIA = f32(12 / (_MASS_KG * (CAR_LENGTH_M**2 + CAR_HEIGHT_M**2)))
_INVERSE_YAW_INERTIA = f32(12 / (_MASS_KG * (CAR_LENGTH_M**2 + CAR_WIDTH_M**2)))
_ROLL_GYRO = (1 / _INVERSE_PITCH_INERTIA - 1 / _INVERSE_YAW_INERTIA) * _INVERSE_ROLL_INERTIA * _DT
_PITCH_GYRO = (1 / _INVERSE_YAW_INERTIA - 1 / _INVERSE_ROLL_INERTIA) * _INVERSE_PITCH_INERTIA * _DT
_YAW_GYRO = (1 / _INVERSE_ROLL_INERTIA - 1 / _INVERSE_PITCH_INERTIA) * _INVERSE_YAW_INERTIA * _DT

_FRONT_AXLE_M = f32(1.05234)
_REAR_AXLE_M = f32(-1.4166)
_HALF_TRACK_M = f32(0.815)
_UNLOADED_HEIGHT_M = f32(0.6)  # body height at which a spring is at its rest length
_SUSPENSION_TRAVEL_M = f32(0.15)
_SPRING_STIFFNESS, _REBOUND_DAMPING, _BUMP_DAMPING = (f32(_MASS_KG * k) for k in (40.0, 4.8, 1.2))
_MAX_SUSPENSION_FORCE_N = f32(6000.0)
_FRICTION = f32(0.9)
_LATERAL_DAMPING = f32(0.2)  # fraction of a wheel's lateral speed cancelled per substep
_ROLL_INFLUENCE = f32(0.5)
_ENGINE_N = 800.0
_BRAKE_N_S = 150.0

_ZERO = f32(0)
_HALF = f32(0.5)
_ONE = f32(1)


@jit_internal
def reset_body(body: Any, x: float, y: float, cos: float, sin: float) -> None:
    """Put a `BODY` at rest at a pose, slightly above the height at which its springs settle."""
    body.x = x
    body.y = y
    body.z = CAR_HEIGHT_M / 2
    body.cos = cos
    body.sin = sin
    body.reported_x = x
    body.reported_y = y
    body.reported_cos = cos
    body.reported_sin = sin
    body.roll = body.pitch = body.forward_speed = body.leftward_speed = body.upward_speed = 0
    body.roll_rate = body.pitch_rate = body.yaw_rate = 0


@jit_internal
def get_speed(body: Any) -> float:
    """Return the horizontal speed of a `BODY`, in m/s."""
    return math.sqrt(body.forward_speed**2 + body.leftward_speed**2)


@jit_internal
def set_controls(body: Any, steering: float, throttle: float, reversing: bool) -> None:
    """Set the steering angle and the drive and brake impulses of a `BODY` from an action.

    Args:
        body: The record to update.
        steering: In [-1, 1]; positive is left.
        throttle: In [-1, 1].
        reversing: Whether negative throttle drives backwards instead of braking.
    """
    angle = f32(steering * MAX_STEERING_RAD)
    body.steer_sin = math.sin(angle)
    body.steer_cos = math.sqrt(_ONE - body.steer_sin**2)
    is_driven = (get_speed(body) <= MAX_SPEED_M_S) if throttle >= 0 else reversing
    body.drive_impulse = is_driven * throttle * _ENGINE_N * _DT
    brake = COASTING_BRAKE_N_S if throttle >= 0 else -throttle * _BRAKE_N_S
    body.max_brake_impulse = brake if body.drive_impulse == 0 else 0


@jit_internal
def rotate_vector(cos: f32, sin: f32, angle: f32) -> tuple[f32, f32]:
    """Rotate the vector (`cos`, `sin`) by a small `angle` in radians, using a Taylor series."""
    squared = angle * angle
    along = _ONE - squared * (_HALF - squared * f32(1 / 24))
    across = angle * (_ONE - squared * f32(1 / 6))
    return cos * along - sin * across, sin * along + cos * across


def advance_vehicles(bodies: Array, body_indices: Ints) -> None:
    """Integrate the `BODY` records at `body_indices` over one step, in place."""
    batch = np.zeros(1, _BATCH)
    table = bodies.view(f32).reshape(-1, _FIELD_COUNT)
    _advance_batches(table, body_indices, batch, batch.view(f32).reshape(_FIELD_COUNT, _BATCH_SIZE))


@jit_kernel
def _advance_batches(table: Floats, body_indices: Ints, batch: Array, batch_table: Floats) -> None:
    """Transpose each batch of bodies into struct-of-arrays form, integrate it, and copy it back."""
    for batch_start in range(0, len(body_indices), _BATCH_SIZE):
        body_count = min(len(body_indices) - batch_start, _BATCH_SIZE)
        for k in range(body_count):
            body_index = np.uint32(body_indices[batch_start + k])
            for field in range(_FIELD_COUNT):
                batch_table[field, k] = table[body_index, field]
        for _ in range(SUBSTEPS):
            _integrate_poses(batch[0])
            _apply_wheel_impulses(batch[0])
        for k in range(body_count):
            body_index = np.uint32(body_indices[batch_start + k])
            for field in range(_FIELD_COUNT):
                table[body_index, field] = batch_table[field, k]


@jit_internal
def _integrate_poses(cars: Any) -> None:
    """Apply gravity and gyroscopic torque to a batch, and integrate its poses over one substep."""
    for k in range(_BATCH_SIZE):
        cos = cars.cos[k]
        sin = cars.sin[k]
        roll = cars.roll[k]
        pitch = cars.pitch[k]
        cars.reported_x[k] = cars.x[k]
        cars.reported_y[k] = cars.y[k]
        cars.reported_cos[k] = cos
        cars.reported_sin[k] = sin

        p = cars.roll_rate[k]
        q = cars.pitch_rate[k]
        r = cars.yaw_rate[k]
        # Euler's equations: all three rates are updated from their old values.
        p, q, r = p + _ROLL_GYRO * q * r, q + _PITCH_GYRO * r * p, r + _YAW_GYRO * p * q
        cars.roll_rate[k] = p
        cars.pitch_rate[k] = q
        cars.yaw_rate[k] = r
        cars.upward_speed[k] -= GRAVITY_M_S2 * _DT

        forward = cars.forward_speed[k]
        leftward = cars.leftward_speed[k]
        cars.x[k] += (forward * cos - leftward * sin) * _DT
        cars.y[k] += (forward * sin + leftward * cos) * _DT
        cars.z[k] += cars.upward_speed[k] * _DT
        cars.roll[k] += (p + r * pitch) * _DT
        cars.pitch[k] += (q - r * roll) * _DT
        heading_change = (r + q * roll) * _DT
        cos, sin = rotate_vector(cos, sin, heading_change)
        normalization_factor = f32(1.5) - _HALF * (cos * cos + sin * sin)
        cars.cos[k] = cos * normalization_factor
        cars.sin[k] = sin * normalization_factor
        cars.forward_speed[k], cars.leftward_speed[k] = rotate_vector(
            forward, leftward, -heading_change
        )


# A velocity is (forward, leftward, upward, roll rate, pitch rate, yaw rate). A Jacobian has the
# same form: a direction at a wheel's contact point, and the torque of a unit impulse along it.
SpatialVector = tuple[f32, f32, f32, f32, f32, f32]
ContactPoint = tuple[f32, f32, f32]  # in the body's frame


@jit_internal
def _apply_wheel_impulses(cars: Any) -> None:
    """Apply one substep's suspension impulses and then its tyre impulses to a batch.

    As in Bullet, the four impulses of each kind are all computed from the same velocity.
    """
    for k in range(_BATCH_SIZE):
        z = cars.z[k]
        tilt = (cars.roll[k], cars.pitch[k])
        linear = cars.forward_speed[k], cars.leftward_speed[k], cars.upward_speed[k]
        initial_velocity = (*linear, cars.roll_rate[k], cars.pitch_rate[k], cars.yaw_rate[k])
        front_left, load_1, suspended_velocity = _apply_suspension_impulse(
            _FRONT_AXLE_M, _HALF_TRACK_M, z, tilt, initial_velocity, initial_velocity
        )
        front_right, load_2, suspended_velocity = _apply_suspension_impulse(
            _FRONT_AXLE_M, -_HALF_TRACK_M, z, tilt, initial_velocity, suspended_velocity
        )
        rear_left, load_3, suspended_velocity = _apply_suspension_impulse(
            _REAR_AXLE_M, _HALF_TRACK_M, z, tilt, initial_velocity, suspended_velocity
        )
        rear_right, load_4, suspended_velocity = _apply_suspension_impulse(
            _REAR_AXLE_M, -_HALF_TRACK_M, z, tilt, initial_velocity, suspended_velocity
        )

        pedal_impulses = cars.drive_impulse[k], cars.max_brake_impulse[k]
        steered = (cars.steer_cos[k], cars.steer_sin[k])
        straight = (_ONE, _ZERO)
        velocity = _apply_tyre_impulse(
            front_left,
            load_1,
            steered,
            pedal_impulses,
            tilt,
            suspended_velocity,
            suspended_velocity,
        )
        velocity = _apply_tyre_impulse(
            front_right, load_2, steered, pedal_impulses, tilt, suspended_velocity, velocity
        )
        velocity = _apply_tyre_impulse(
            rear_left, load_3, straight, pedal_impulses, tilt, suspended_velocity, velocity
        )
        velocity = _apply_tyre_impulse(
            rear_right, load_4, straight, pedal_impulses, tilt, suspended_velocity, velocity
        )
        cars.forward_speed[k], cars.leftward_speed[k], cars.upward_speed[k] = velocity[:3]
        cars.roll_rate[k], cars.pitch_rate[k], cars.yaw_rate[k] = velocity[3:]


@jit_inline(early=True)
def _apply_suspension_impulse(
    ahead: f32,
    left: f32,
    z: f32,
    tilt: tuple[f32, f32],
    initial_velocity: SpatialVector,
    velocity: SpatialVector,
) -> tuple[ContactPoint, f32, SpatialVector]:
    """Return a wheel's contact point, its suspension impulse, and `velocity` after that impulse."""
    roll, pitch = tilt
    height = z - ahead * pitch + left * roll
    contact = (ahead, left, -height)
    up = _compute_jacobian(contact, _ZERO, _ZERO, _ONE, tilt)
    vertical_speed = _project_velocity(up, initial_velocity)
    damping = _BUMP_DAMPING if vertical_speed < _ZERO else _REBOUND_DAMPING
    compression = min(_UNLOADED_HEIGHT_M - height, _SUSPENSION_TRAVEL_M)
    force = min(
        max(_SPRING_STIFFNESS * compression - damping * vertical_speed, _ZERO),
        _MAX_SUSPENSION_FORCE_N,
    )
    load = force * _DT if compression > _ZERO else _ZERO
    return contact, load, _apply_impulse(velocity, up, load)


@jit_inline(early=True)
def _apply_tyre_impulse(
    contact: ContactPoint,
    load: f32,
    wheel_direction: tuple[f32, f32],
    pedal_impulses: tuple[f32, f32],
    tilt: tuple[f32, f32],
    initial_velocity: SpatialVector,
    velocity: SpatialVector,
) -> SpatialVector:
    """Return `velocity` after a tyre's longitudinal and lateral impulses, limited by friction."""
    (cos, sin) = wheel_direction
    (drive, brake) = pedal_impulses
    along = _compute_jacobian(contact, cos, sin, _ZERO, tilt)
    across = _compute_jacobian(contact, -sin, cos, _ZERO, tilt)
    longitudinal_impulse = drive + min(
        max(_compute_stopping_impulse(along, initial_velocity), -brake), brake
    )
    lateral_impulse = _LATERAL_DAMPING * _compute_stopping_impulse(across, initial_velocity)
    friction_demand = np.sqrt(
        f32(0.25) * longitudinal_impulse * longitudinal_impulse
        + lateral_impulse * lateral_impulse
        + f32(1e-12)
    )
    grip_fraction = min(_FRICTION * load / friction_demand, _ONE)
    # Bullet moves the sideways impulse towards the centre of mass, to keep cars from rolling over.
    raised_contact = (contact[0], contact[1], contact[2] * _ROLL_INFLUENCE)
    velocity = _apply_impulse(velocity, along, longitudinal_impulse * grip_fraction)
    return _apply_impulse(
        velocity,
        _compute_jacobian(raised_contact, -sin, cos, _ZERO, tilt),
        lateral_impulse * grip_fraction,
    )


@jit_internal
def _compute_jacobian(
    point: ContactPoint, forward: f32, leftward: f32, upward: f32, tilt: tuple[f32, f32]
) -> SpatialVector:
    """Return the Jacobian of a direction at `point`, for a body with (roll, pitch) `tilt`."""
    roll, pitch = tilt
    x = forward - upward * pitch
    y = leftward + upward * roll
    z = upward + forward * pitch - leftward * roll
    a, b, c = point
    return forward, leftward, upward, b * z - c * y, c * x - a * z, a * y - b * x


@jit_internal
def _project_velocity(jacobian: SpatialVector, velocity: SpatialVector) -> f32:
    """Return the speed of a contact point along the direction of `jacobian`."""
    linear = jacobian[0] * velocity[0] + jacobian[1] * velocity[1] + jacobian[2] * velocity[2]
    return (
        linear + jacobian[3] * velocity[3] + jacobian[4] * velocity[4] + jacobian[5] * velocity[5]
    )


@jit_internal
def _apply_impulse(velocity: SpatialVector, jacobian: SpatialVector, impulse: f32) -> SpatialVector:
    """Return `velocity` after an `impulse` in N·s along `jacobian`."""
    return (
        velocity[0] + jacobian[0] * impulse * _INVERSE_MASS,
        velocity[1] + jacobian[1] * impulse * _INVERSE_MASS,
        velocity[2] + jacobian[2] * impulse * _INVERSE_MASS,
        velocity[3] + jacobian[3] * impulse * _INVERSE_ROLL_INERTIA,
        velocity[4] + jacobian[4] * impulse * _INVERSE_PITCH_INERTIA,
        velocity[5] + jacobian[5] * impulse * _INVERSE_YAW_INERTIA,
    )


@jit_internal
def _compute_stopping_impulse(jacobian: SpatialVector, velocity: SpatialVector) -> f32:
    """Return the impulse along `jacobian` that cancels the contact point's speed along it."""
    at_rest = (_ZERO, _ZERO, _ZERO, _ZERO, _ZERO, _ZERO)
    return -_project_velocity(jacobian, velocity) / _project_velocity(
        jacobian, _apply_impulse(at_rest, jacobian, _ONE)
    )
