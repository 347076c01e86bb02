"""The [ppo] and [lcf] tables of a run's settings."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

CRITIC_NEIGHBOUR_COUNTS = {"own": 0, "concat": 4, "mean-field": 16}  # by `critic_input`


class PpoSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The [ppo] table: hyper-parameters of the policy and critic updates."""

    learning_rate: float = Field(7e-4, gt=0)
    """Adam's learning rate."""
    optimiser: Literal["adam", "muon"] = "muon"
    """`muon` uses Muon for the weight matrices of hidden layers and Adam for the rest. `adam` uses
    Adam for every weight."""
    muon_rate: float = Field(0.02, gt=0)
    """Muon's learning rate."""
    anneal: bool = True
    """Whether the learning rates and the entropy bonus decay over the run."""
    lr_decay_fraction: float = Field(1.0, gt=0, le=1)
    """The final fraction of the run over which the learning rates decay linearly to near 0."""
    discount: float = Field(0.99, ge=0, lt=1)
    """The discount factor γ, for one world step."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """λ of generalised advantage estimation, for one world step."""
    reward_scale: float = Field(1 / 30, gt=0)
    """The multiplier of all rewards. Set it to about the inverse of a typical return."""
    clip: float = Field(0.2, gt=0)
    """PPO's ε: the probability ratio is clipped to 1 ± ε."""
    entropy_bonus: float = Field(0.003, ge=0)
    """The initial weight of the policy's entropy in the objective."""
    imitation: float = Field(0.0, ge=0)
    """The weight of the imitation loss towards the world's teacher. It decays over the run."""
    action_smoothing: tuple[Annotated[float, Field(ge=0)], ...] = Field((0.0,), min_length=1)
    """The weight of a loss on the squared change of action between two decisions: one value for
    each continuous axis, or one for all. It rises from 0 over the first 70% of the run."""
    kl_penalty: float = Field(0.0, ge=0)
    """The initial weight of the KL penalty, which adapts to meet `kl_target`. 0 disables it."""
    kl_target: float = Field(0.01, gt=0)
    """The KL divergence for each update, in nats, that the adaptive penalty aims for."""
    value_clip: float | None = Field(None, gt=0)
    """The maximum of each squared value error. Unset, errors are not clipped."""
    gradient_clip: float | None = Field(1.0, gt=0)
    """The maximum norm of each network's gradient."""
    precision: Literal["auto", "bfloat16", "float32"] = "float32"
    """The dtype of hidden layers during learning. `auto` selects bfloat16 on a CPU with AVX-512
    BF16. Weights and acting are always float32."""
    minibatch: int = Field(2048, ge=1)
    """The number of rows in each gradient step."""
    epochs: float = Field(0.35, gt=0, le=100)
    """The mean number of times that each row is sampled. It may be below 1."""
    prioritized_fraction: float = Field(0.8, ge=0, lt=1)
    """The fraction of samples drawn in proportion to their absolute advantage. The rest are drawn
    uniformly, so 0 gives ordinary epochs."""
    critic_hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        (128, 128), min_length=1, max_length=8
    )
    """The widths of the critics' hidden layers."""
    shared_trunk: bool = True
    """Whether the individual, neighbourhood and global critics are heads of one network."""
    critic_input: Literal["own", "mean-field", "concat"] = "own"
    """What the critics receive: the agent's `own` inputs; or also the inputs and actions of its
    neighbours, averaged over the nearest 16 (`mean-field`) or concatenated for the nearest 4
    (`concat`)."""
    critic_radius_m: float = Field(10.0, gt=0)
    """The maximum distance of the neighbours in `critic_input`, in metres."""
    critic_warm_up: int = Field(0, ge=0)
    """The number of initial updates that train only the critics, limited to the first quarter of
    the run."""


class LcfSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The [lcf] table: the distribution of the local coordination factor, and how it is learned."""

    mean_deg: float = Field(0.0, ge=-90, le=90)
    """The initial mean LCF, in degrees. 0 is selfish, and 90 counts only the neighbours' reward."""
    std_deg: float = Field(9.0, ge=0, le=90)
    """The standard deviation of the LCF between lives, in degrees. It is not learned."""
    learned: bool = True
    """Whether training adjusts the mean."""
    learning_rate: float = Field(0.3, gt=0)
    """The maximum change of the mean in one update, as a fraction of 90°. It decays with the other
    learning rates."""
    samples: int = Field(8192, ge=2)
    """The number of rows in each of the two sample sets that estimate the meta-gradient."""
    radius_m: float = Field(15.0, gt=0)
    """The radius of the neighbourhood whose rewards are shared, in metres."""
