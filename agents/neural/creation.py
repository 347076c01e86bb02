"""Creates and initialises policy populations."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from jostle.agents.neural import teams
from jostle.agents.neural.policy import Policy, get_action_heads, select_features_class
from jostle.agents.population import Population
from jostle.worlds.arrays import Arrays, Floats
from jostle.worlds.common.validation import Options
from jostle.worlds.inputs import InputError
from jostle.worlds.protocol import WorldSpec
from jostle.worlds.teams import Team


class PolicySettings(Options):
    """The [policy] table: the architecture and the initial outputs of a new policy."""

    hidden: tuple[int, ...] = Field((128, 128), min_length=1, max_length=8)
    """The widths of the hidden layers, each from 1 to 4096."""
    activation: Literal["relu", "tanh"] = "relu"
    """The activation function of the policy's and the critics' hidden layers."""
    features: Literal["shaped", "raw"] = "shaped"
    """`shaped` normalises the observations, and adds the world's features, such as the change in
    each lidar ray. `raw` passes the observations unchanged."""
    eval_action: Literal["mean", "sampling"] = "sampling"
    """How the trained policy acts: with its distribution's mean (for discrete actions, its mode),
    or by sampling. Training always samples."""
    action_repeat: int = Field(1, ge=1, le=10)
    """The number of world steps for which each action is repeated in training."""
    own_weights: bool = False
    """Whether each seat has its own network, instead of sharing one."""
    initial_mean: Annotated[tuple[float, ...], Field(min_length=1)] | None = (0.0,)
    """The new policy's mean action: one value for each axis, or one for all. Unset when the weights
    come from `init_from`."""
    initial_std: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] | None = (0.5,)
    """The new policy's standard deviation, given like `initial_mean`."""
    negative_scale: tuple[PositiveFloat, ...] = Field((1.0,), min_length=1)
    """The multiplier of negative actions: one value for each axis, or one for all. Driving uses it
    because brakes are far stronger than engines."""


def new_layers(
    network: str, sizes: list[int], owners: int, last_gain: float, rng: np.random.Generator
) -> Arrays:
    """Create the randomly initialised layers of a multi-layer perceptron.

    Args:
        network: The prefix of the arrays' names, as in `NETWORK.0.weight` and `NETWORK.0.bias`.
        sizes: The input size, followed by each layer's output size.
        owners: The number of identical copies, which is the arrays' leading axis.
        last_gain: The last layer's gain. The others use He initialisation, with a gain of √2.
        rng: The source of the weights. Biases are 0.
    """
    arrays: Arrays = {}
    for depth in range(len(sizes) - 1):
        gain = last_gain if depth == len(sizes) - 2 else math.sqrt(2)
        weight = rng.normal(0, gain / math.sqrt(sizes[depth]), sizes[depth : depth + 2])
        arrays[f"{network}.{depth}.weight"] = np.tile(weight.astype(np.float32), (owners, 1, 1))
        arrays[f"{network}.{depth}.bias"] = np.zeros((owners, 1, sizes[depth + 1]), np.float32)
    return arrays


def create_policy(spec: WorldSpec, settings: PolicySettings, seed: int) -> Population:
    """Create an untrained policy population for a world, with an LCF of 0.

    Raises:
        InputError: If `settings` has an invalid layer width, or the wrong number of axes.
    """
    rng = np.random.default_rng(seed)
    if spec.teams:
        population = teams.join_members(
            [_create_member(*team_spec, settings, rng) for team_spec in _iter_team_specs(spec)]
        )
    else:
        population = _create_member(spec, None, settings, rng)
    return copy_weights_per_seat(population, spec.seats) if settings.own_weights else population


def copy_weights_per_seat(population: Population, seat_count: int) -> Population:
    """Return `population` with a copy of its policy for each seat, unless it already has them."""
    if teams.get_teams(population):
        return teams.split_teams_per_agent(population)
    if Policy(population).policy_count > 1:
        return population
    shared = {
        name: array for name, array in population.arrays.items() if name.startswith("policy.")
    }
    repeated = {name: array.repeat(seat_count, axis=0) for name, array in shared.items()}
    return replace(population, arrays=population.arrays | repeated)


def _iter_team_specs(spec: WorldSpec) -> Iterator[tuple[WorldSpec, Team]]:
    """Yield `spec` with each team's observation scaling, together with that team."""
    shape = len(spec.teams), spec.observation_size
    centre = spec.observation_centre
    spread = spec.observation_spread
    centres = np.full(shape, 0 if centre is None else centre, np.float32)
    spreads = np.full(shape, 1 if spread is None else spread, np.float32)
    for team, centre, spread in zip(spec.teams, centres, spreads, strict=True):
        if (mask := get_action_heads(team, 0, 0).mask) is not None:
            centre[mask] = 0
            spread[mask] = 1
        yield replace(spec, observation_centre=centre, observation_spread=spread), team


def _create_member(
    spec: WorldSpec, team: Team | None, settings: PolicySettings, rng: np.random.Generator
) -> Population:
    """Create the policy of one team, or of all seats if `team` is None."""
    is_shaped = settings.features == "shaped"
    size = spec.observation_size
    centre = spec.observation_centre if is_shaped else None
    spread = spec.observation_spread if is_shaped else None
    centre = np.full(size, 0 if centre is None else centre, np.float32)
    gain = 1 / np.full(size, 1 if spread is None else spread, np.float32)
    traits = settings.model_dump(include={"activation", "eval_action", "action_repeat"})
    traits |= {"action_choices": spec.action_choices} | (spec.features if is_shaped else {})

    if not all(1 <= width <= 4096 for width in settings.hidden):
        raise InputError(f"policy.hidden needs widths from 1 to 4096, not {settings.hidden}")
    input_size = (
        size + select_features_class(traits)(traits, centre, gain, True).extra_input_count + 1
    )
    action = spec.action_size, spec.action_choices
    # Pad the output to the widest team's, so that the teams' weights can be stacked.
    output_size = max(
        get_action_heads(other_team, *action).logits.stop for other_team in spec.teams or [None]
    )
    arrays = new_layers("policy", [input_size, *settings.hidden, output_size], 1, 0.01, rng)
    if axes := get_action_heads(team, *action).axes:
        mean, std = (
            get_per_axis_setting(settings, f"initial_{name}", action[0]) for name in ("mean", "std")
        )
        initial = mean[:axes], np.log(std[:axes])
        arrays[f"policy.{len(settings.hidden)}.bias"][..., : 2 * axes] += np.concatenate(initial)
    arrays |= {
        "observation_centre": centre,
        "observation_gain": gain,
        "negative_scale": get_per_axis_setting(settings, "negative_scale", spec.action_size),
        "lcf_deg": np.zeros(2, np.float32),
    }
    return Population("policy", arrays, traits | ({"team": team._asdict()} if team else {}))


def get_per_axis_setting(settings: PolicySettings, name: str, axes: int) -> Floats:
    """Return the setting `name`, or its default if it is None, broadcast to [axes].

    Raises:
        InputError: If the setting has neither 1 nor `axes` values.
    """
    values = getattr(settings, name) or PolicySettings.model_fields[name].default
    if len(values) not in (1, axes):
        raise InputError(f"policy.{name} needs 1 or {axes} values, not {values}")
    return np.resize(np.array(values, np.float32), axes)
