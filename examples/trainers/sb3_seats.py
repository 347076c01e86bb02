"""Train every car with Stable-Baselines3's PPO, through SuperSuit."""

import numpy as np
import supersuit
from common import (
    WORLD,
    ScaledEnv,
    evaluate_mean_return,
    normalize_observations,
    parse_arguments,
    report_and_exit,
)
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper

from jostle.worlds import parallel_env


class EpisodePerLife(VecEnvWrapper):
    """End a seat's episode with each life, so that returns do not span two lives."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in filter(lambda info: info["life_truncated"], infos):
            info["TimeLimit.truncated"] = True
            info["terminal_observation"] = normalize_observations(info["final_observation"])
        ended = [info["life_terminated"] or info["life_truncated"] for info in infos]
        return observations, rewards, np.logical_or(dones, ended), infos


if __name__ == "__main__":
    cli_arguments = parse_arguments(steps=60_000)
    env = supersuit.pettingzoo_env_to_vec_env_v1(ScaledEnv(parallel_env(WORLD, fixed_seats=True)))
    env = EpisodePerLife(supersuit.concat_vec_envs_v1(env, 2, base_class="stable_baselines3"))
    model = PPO("MlpPolicy", env, 1e-3, n_steps=64, batch_size=256, n_epochs=4, device="cpu")

    before = evaluate_mean_return(lambda observations: model.predict(observations)[0])
    model.learn(cli_arguments.steps)
    after = evaluate_mean_return(lambda observations: model.predict(observations)[0])
    report_and_exit("Stable-Baselines3", before, after)
