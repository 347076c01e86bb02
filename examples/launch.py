"""Train, evaluate and report from a script: `python launch.py DIRECTORY`."""

import sys
from pathlib import Path

from jostle.tools import evaluate, report, train

WORLD = "python:own_world.Pond"  # or "traffic:intersection", "grid:room", ...

output_directory = Path(sys.argv[1])
run = output_directory / "run"
trace = output_directory / "trace.jsonl"

settings = {"replicas": 8, "policy": {"hidden": [32, 32]}, "ppo": {"epochs": 4, "minibatch": 256}}
trained = train(WORLD, run, algo="ippo", steps=50_000, config=settings)
print(f"trained for {trained['agent_steps']:,} agent-steps in {trained['seconds']:.1f} s")

scores = evaluate(run, WORLD, episodes=20, seed=1, trace=trace)
print(f"success {scores['success_rate']:.0%}")

print("see", report([run], output_directory / "report.html", trace=trace)["page"])
