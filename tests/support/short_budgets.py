"""Cut the training and evaluation budgets of documented programs, so that tests can run them."""

from jostle import tools
from jostle.tools.sweeps import sweep
from jostle.tools.sweeps.plan import read_plan

MAX_STEPS = 4000
MAX_MINUTES = 0.01
MAX_EPISODES = 2
MAX_SWEEP_END_S = 60
METADRIVE_AGENTS = 2  # an episode there has a fixed length, and each car adds seconds to it

_LIMITS = {
    "steps": MAX_STEPS,
    "more_steps": MAX_STEPS,
    "minutes": MAX_MINUTES,
    "more_minutes": MAX_MINUTES,
    "episodes": MAX_EPISODES,
}
# For a call that gives none of the arguments in `_LIMITS`.
_DEFAULT_BUDGETS = {"train": {"steps": MAX_STEPS}, "resume": {}, "evaluate": {"episodes": 1}}


def shorten_budgets(monkeypatch):
    """Cap the budget arguments of `train`, `resume` and `evaluate`, and shorten traffic sweeps."""
    for name, default_budget in _DEFAULT_BUDGETS.items():
        monkeypatch.setattr(tools, name, _cap_budget(getattr(tools, name), default_budget))
    monkeypatch.setattr(sweep, "read_plan", _read_short_plan)


def _read_short_plan(path):
    """Read a sweep file. If it simulates a period of traffic, keep one seed and a short period."""
    plan = read_plan(path)
    if not all("world.end" in point.settings for point in plan.evaluations):
        return plan
    for point in plan.evaluations:
        point.settings["world.end"] = MAX_SWEEP_END_S
    return plan._replace(seeds=plan.seeds[:1])


def _cap_budget(command, default_budget):
    def run_command(*arguments, **options):
        budget = {
            name: min(options[name], limit)
            for name, limit in _LIMITS.items()
            if options.get(name) is not None
        }
        budget = budget or default_budget
        if any(str(value).startswith("metadrive:") for value in [*arguments, *options.values()]):
            budget = budget | {"agents": METADRIVE_AGENTS}
        return command(*arguments, **options | budget)

    return run_command
