"""Train one car with Stable-Baselines3's PPO, among the shipped drivers."""

from common import (
    INPUT_SPACE,
    REWARD_SCALE,
    WORLD,
    normalize_observations,
    parse_arguments,
    report_and_exit,
    scale_actions,
)
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation, TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from jostle.tools import ego_env


def make_env():
    """Create a scaled ego environment whose episodes last at most 200 steps."""
    env = Monitor(TimeLimit(ego_env(WORLD, traffic="intersection"), 200))
    env = TransformAction(
        TransformObservation(env, normalize_observations, INPUT_SPACE), scale_actions, None
    )
    return TransformReward(env, REWARD_SCALE.__mul__)


def evaluate_mean_return(model):
    """Return the model's mean unscaled return over 20 episodes."""
    env = make_env()
    env.reset(seed=1234)
    return evaluate_policy(model, env, n_eval_episodes=20, deterministic=False)[0]


if __name__ == "__main__":
    cli_arguments = parse_arguments(steps=12_000)
    settings = {
        "n_steps": 512,
        "batch_size": 256,
        "n_epochs": 5,
        "seed": cli_arguments.seed,
        "device": "cpu",
    }
    model = PPO("MlpPolicy", make_env(), 1e-3, **settings)

    before = evaluate_mean_return(model)
    model.learn(cli_arguments.steps)
    report_and_exit("Stable-Baselines3, one car", before, evaluate_mean_return(model))
