"""Train every car with RLlib's PPO, with one RLlib agent for each life."""

# ruff: noqa: E402
import os
import tempfile
from pathlib import Path

# Before Ray is imported, so that it stays on this machine. Without the second it looks up a route
# to a public address, and without the file it asks the clouds' metadata services where it is.
home = tempfile.TemporaryDirectory()
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ.update(HOME=home.name, RAY_TMPDIR=home.name)
Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")

import ray
import torch
from common import WORLD, ScaledEnv, evaluate_mean_return, parse_arguments, report_and_exit
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from jostle.worlds import parallel_env

BATCH_STEPS = 128


class AgentPerLife(MultiAgentEnv):
    """Expose each life as an agent, because RLlib ends a return only when an agent ends.

    RLlib's `ParallelPettingZooEnv` cannot be used: it knows only the initial agents.
    """

    def __init__(self, config=None):
        super().__init__()
        self.env = env = ScaledEnv(parallel_env(WORLD))
        self.possible_agents = env.possible_agents
        self.observation_spaces = dict.fromkeys(
            env.possible_agents, env.observation_space("agent0")
        )
        self.action_spaces = dict.fromkeys(env.possible_agents, env.action_space("agent0"))

    def reset(self, *, seed=None, options=None):
        observations, infos = self.env.reset(seed=seed)
        self.agents = list(observations)
        return observations, infos

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self.agents = list(observations)
        terminated["__all__"] = False
        truncated["__all__"] = not self.env.agents
        return observations, rewards, terminated, truncated, infos


if __name__ == "__main__":
    cli_arguments = parse_arguments(steps=60_000)
    ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    config = (
        PPOConfig()
        .environment(AgentPerLife)
        .env_runners(num_env_runners=0)
        .multi_agent(policies={"car"}, policy_mapping_fn=lambda *_, **__: "car")
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], free_log_std=True))
        .training(lr=1e-3, lambda_=0.95, num_epochs=3, minibatch_size=BATCH_STEPS)
        .training(train_batch_size_per_learner=BATCH_STEPS)
        .debugging(seed=cli_arguments.seed)
    )
    algorithm = config.build_algo()

    def act(observations):
        module = algorithm.get_module("car")
        output = module.forward_exploration({"obs": torch.from_numpy(observations)})
        return (
            module.get_exploration_action_dist_cls()
            .from_logits(output["action_dist_inputs"])
            .sample()
        )

    before = evaluate_mean_return(act)
    steps = 0
    while steps < cli_arguments.steps:
        steps = algorithm.train()["env_runners"]["num_module_steps_sampled_lifetime"]["car"]
    after = evaluate_mean_return(act)
    ray.shutdown()
    report_and_exit("RLlib", before, after)
