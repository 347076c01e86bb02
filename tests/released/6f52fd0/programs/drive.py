from jostle.agents import load
from jostle.worlds import parallel_env

drivers, env = load("intersection", seed=0), parallel_env("traffic:intersection")
observations, infos = env.reset(seed=0)
while env.agents:
    actions = drivers.act({agent: observations[agent] for agent in env.agents})
    observations, rewards, terminations, truncations, infos = env.step(actions)
drivers.reset()
