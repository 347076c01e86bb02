from jostle.tools import ego_env

env = ego_env("roads:town", traffic="follower", vehicles_per_hour=2000)
observation, info = env.reset(seed=0)
observation, reward, terminated, truncated, info = env.step([0.0, 0.5])
