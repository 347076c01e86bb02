"""Define a run's settings, and read them from TOML files and `--set` assignments."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from jostle.agents.neural.creation import PolicySettings
from jostle.agents.tabular.agent import QSettings
from jostle.learners.settings import LcfSettings, PpoSettings
from jostle.tools.migrations.setting_keys import reject_renamed_keys
from jostle.worlds.common.penalties import Penalties
from jostle.worlds.common.validation import Options, merge_settings
from jostle.worlds.inputs import InputError

PathLike = str | os.PathLike[str]
Config = PathLike | Mapping[str, Any] | None
Seed = Annotated[int, Field(ge=0, lt=2**32)]
MAX_CONFIG_BYTES = 1 << 24


class ScoringSettings(Options):
    """The `[scoring]` table: periodic evaluation during training."""

    every_steps: int | None = Field(None, ge=1)
    """Agent-steps between evaluations. By default the run is not evaluated."""
    episodes: int | None = Field(None, ge=1, le=10_000)
    """Episodes in each evaluation. Defaults to the world's number for `jostle eval`."""
    by: str | None = None
    """The score that selects the best population, which the world sets by default. It is maximised,
    or minimised if it has a leading minus sign.
    """

    @model_validator(mode="after")
    def _check_enabled(self) -> Self:
        if self.every_steps is None and (self.episodes or self.by):
            raise ValueError(
                "scoring.episodes and scoring.by have no effect without scoring.every_steps"
            )
        return self


class GroupSettings(Options):
    """A `[groups.NAME]` table: seats that another population or a fixed LCF controls."""

    share: float | None = Field(None, ge=0, le=1)
    """The fraction of the seats that the group takes, rounded to whole seats."""
    team: str | None = None
    """The team whose seats the group takes, instead of a `share`."""
    population: str | None = None
    """The group's population. Defaults to the main one, but is required in training."""
    agent_class: str | None = None
    """The import path of its agent class. With the main population, defaults to the main class."""
    lcf_deg: float | None = Field(None, ge=-90, le=90)
    """A fixed LCF for all of the group's lives, in degrees. By default each life samples one."""

    @model_validator(mode="after")
    def _check_share_or_team(self) -> Self:
        if (self.share is None) == (self.team is None):
            raise ValueError("a group needs either a share or a team")
        return self


class RunSettings(Options):
    """All settings of a training run. They are stored in its `settings.json`."""

    algo: str
    """The learning method: q, copo, ippo, mean-field, concat, mappo, curriculum, own or
    `python:MODULE.NAME`. The world sets the default.
    """
    agent_class: str | None = None
    """The import path, `MODULE.CLASS`, of an agent class to use instead of the method's."""
    reward: str | None = None
    """The import path, `MODULE.FUNCTION`, of a function that replaces the world's reward in
    training. It takes a step's `Rows`, and returns a reward for each row.
    """
    preset: Literal["default", "reference"] = "default"
    """`reference` selects the hyperparameters of CoPO's authors, with no training aids."""
    agents: int | None = None
    """The number of agents present at one time in each replica. The world sets the default."""
    seed: Seed = 0
    """The seed of the initial weights and of all training episodes."""
    steps: int | None = Field(None, ge=1)
    """The training budget in agent-steps. Q-learning defaults to 16 million."""
    minutes: float | None = Field(None, gt=0)
    """The training budget in minutes of working time. It is 5 if there is no budget in steps."""
    device: str = "auto"
    """The learner's device: `cpu`, `cuda`, `cuda:N`, or `auto` for a working GPU if the run would
    be faster on it."""
    init_from: str | None = None
    """A population to fine-tune, instead of starting from new weights."""
    replicas: int = Field(ge=1, le=65536)
    """The number of environment instances, over all shards. If it is not set, a long run on a GPU
    multiplies it, `ppo.minibatch` and `lcf.samples` by up to the core count less two, provided that
    1,000 updates remain.
    """
    shards: int = Field(ge=1, le=1024)
    """The number of world processes, each with its own actors. In a batched world it affects only
    speed. Defaults to the core count less two, with at least 16 replicas in each shard; to 4 in
    `metadrive`; and to the core count in `pettingzoo`, with at least 2 replicas in each.
    """
    cluster: str | None = None
    """`HOST:PORT` of the head of a Ray cluster on which to run the shards."""
    threads: int = Field(ge=1, le=1024)
    """CPU threads for each of the learner's two networks. More than 1 can change the last bits of
    the weights.
    """
    fragment_steps: int = Field(ge=1, le=10000)
    """The rollout length: decisions of each agent between updates."""
    checkpoint_seconds: float = Field(30.0, gt=0)
    """The interval between checkpoints, in seconds."""
    timeout_seconds: float = Field(30.0, gt=0)
    """An agent, world or shard that does not reply within this many seconds is restarted."""
    trace_replicas: tuple[Annotated[int, Field(ge=0)], ...] = ()
    """The indices of the replicas whose every step is recorded in the run's trace."""
    snapshots: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = ()
    """Fractions of the budget at which to save a copy of the population, such as `[0.1, 0.5]`."""
    scoring: ScoringSettings = ScoringSettings()
    """Periodic evaluation during training."""
    groups: dict[str, GroupSettings] = Field(default_factory=dict)
    """Frozen groups, by name: seats whose agents act but do not learn."""
    world: dict[str, Any] = Field(default_factory=dict)
    """The world's options."""
    policy: PolicySettings = PolicySettings()
    """The neural policy's architecture and action selection."""
    ppo: PpoSettings = PpoSettings()
    """The PPO update."""
    lcf: LcfSettings = LcfSettings()
    """The local coordination factor (LCF) and its update."""
    penalties: Penalties = Penalties()
    """Training-only penalties for each failure outcome."""
    q: QSettings = QSettings()
    """Tabular Q-learning."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.steps is not None and self.minutes is not None:
            raise ValueError("give steps or minutes, not both")
        if max(self.trace_replicas, default=0) >= self.replicas:
            raise ValueError(f"trace_replicas must be below replicas, which is {self.replicas}")
        return self


def read_config(config: Config, assignments: Iterable[str] = ()) -> dict[str, Any]:
    """Read settings as nested tables, with jostle's own keys in lower case.

    Args:
        config: A TOML file, a mapping with the same structure, or None.
        assignments: Overrides in TOML syntax, such as `ppo.clip=0.1`.

    Raises:
        InputError: If the TOML is invalid or too large, or a key has been renamed.
    """
    if config is None or isinstance(config, Mapping):
        values = dict(config or {})
        reject_renamed_keys(values)
    else:
        path = Path(config).expanduser()
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(
                f"{path} is past the limit of {MAX_CONFIG_BYTES >> 20} MiB for settings"
            )
        values = _parse_toml(path.read_bytes(), str(path))
        reject_renamed_keys(values, str(path))
    assigned = merge_settings(*map(_parse_assignment, assignments))
    reject_renamed_keys(assigned)
    return merge_settings(values, assigned)


def replace_exits(options: Mapping[str, Any], exits: Sequence[Sequence[float]]) -> dict[str, Any]:
    """Return a world's `options` with the positions of `--exit`, if there are any, as `exits`.

    Raises:
        InputError: If that would discard changes to a building's exits.
    """
    if exits and isinstance(options.get("exits"), Mapping):
        raise InputError(
            "--exit cannot be combined with world.exits.NAME.KEY: add the exit to a scenario"
        )
    return dict(options) | ({"exits": [list(exit_) for exit_ in exits]} if exits else {})


def _parse_assignment(text: str) -> dict[str, Any]:
    """Parse `KEY=VALUE`. A value that is not valid TOML is a string, since shells strip quotes."""
    key, _, value = (part.strip() for part in text.partition("="))
    try:
        return _parse_toml(text.encode(errors="replace"), f"--set {text}")
    except InputError:
        if not value or value[0] in "[{\"'":
            raise
        quoted = json.dumps(value, ensure_ascii=False)
        return _parse_toml(f"{key} = {quoted}".encode(errors="replace"), f"--set {text}")


def _parse_toml(content: bytes, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source} is not valid TOML: {error}") from None
