"""Train every car with TorchRL's PPO and one shared network."""

import torch
from common import (
    INPUT_SPACE,
    WORLD,
    ScaledEnv,
    evaluate_mean_return,
    normalize_observations,
    parse_arguments,
    report_and_exit,
)
from tensordict import TensorDict
from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import PettingZooWrapper
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from jostle.worlds import parallel_env

BATCH_STEPS = 64
MINIBATCH = 256
EPOCHS = 4


def split_by_life(batch):
    """Return transitions of shape [seats, time], with done flags at the end of each life."""
    current = batch["seat"].permute(1, 0)
    successor = batch["next", "seat"].permute(1, 0)
    terminated, truncated = (
        successor["info", f"life_{flag}"].bool().unsqueeze(-1)
        for flag in ("terminated", "truncated")
    )
    final = torch.from_numpy(normalize_observations(successor["info", "final_observation"].numpy()))
    next_observation = torch.where(truncated, final, successor["observation"])
    lives = current.select("observation", "action", "action_log_prob", "info")
    lives["next"] = {
        "observation": next_observation,
        "reward": successor["reward"],
        "terminated": terminated,
        "done": terminated | truncated | successor["done"],
    }
    return lives.refine_names(None, "time")


def build_network(output_size):
    """Create an MLP whose initial output is zero."""
    layers = MLP(*INPUT_SPACE.shape, output_size, num_cells=[64, 64])
    torch.nn.init.zeros_(layers[-1].weight)
    torch.nn.init.zeros_(layers[-1].bias)
    return layers


if __name__ == "__main__":
    cli_arguments = parse_arguments(steps=60_000)
    env = PettingZooWrapper(ScaledEnv(parallel_env(WORLD, fixed_seats=True)))
    head = torch.nn.Sequential(build_network(2), AddStateIndependentNormalScale(2))
    actor = ProbabilisticActor(
        TensorDictModule(head, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=IndependentNormal,
        default_interaction_type="random",
        return_log_prob=True,
    )
    critic = ValueOperator(build_network(1))
    estimate_advantages = GAE(gamma=0.99, lmbda=0.95, value_network=critic)
    loss = ClipPPOLoss(actor, critic, normalize_advantage=True, entropy_bonus=False)
    optimiser = torch.optim.Adam(loss.parameters(), 1e-3)

    def apply_actor(step):
        actor(step["seat"])
        return step

    def act(observations):
        return actor(TensorDict(observation=observations, batch_size=len(observations)))["action"]

    before = evaluate_mean_return(act)
    seats = len(env.possible_agents)
    frames = max(cli_arguments.steps // (seats * BATCH_STEPS), 1) * BATCH_STEPS
    collector = Collector(
        env, apply_actor, frames_per_batch=BATCH_STEPS, total_frames=frames, trust_policy=True
    )
    for batch in collector:
        with torch.no_grad():
            lives = estimate_advantages(split_by_life(batch)).reshape(-1)
        lives = lives[lives["info", "acts"].bool()]  # drop the steps of empty seats
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(lives)).split(MINIBATCH):
                losses = loss(lives[rows])
                (losses["loss_objective"] + losses["loss_critic"]).backward()
                optimiser.step()
                optimiser.zero_grad()
    report_and_exit("TorchRL", before, evaluate_mean_return(act))
