"""The `jostle` commands as Python functions, and the interfaces that step a world.

Each name is imported on first use, which keeps `jostle --help` fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jostle.tools.ego import ego_env
    from jostle.tools.evaluation.evaluate import evaluate
    from jostle.tools.plan import draw_plan
    from jostle.tools.reports.page import report
    from jostle.tools.simulation import Simulation
    from jostle.tools.sweeps.sweep import sweep
    from jostle.tools.trace_replay import replay
    from jostle.tools.training.train import resume, train

__all__ = [
    "Simulation",
    "draw_plan",
    "ego_env",
    "evaluate",
    "replay",
    "report",
    "resume",
    "sweep",
    "train",
]
_MODULES = {
    "Simulation": "simulation",
    "draw_plan": "plan",
    "ego_env": "ego",
    "evaluate": "evaluation.evaluate",
    "replay": "trace_replay",
    "report": "reports.page",
    "resume": "training.train",
    "sweep": "sweeps.sweep",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
