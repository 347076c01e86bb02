"""The entry point of the process that runs one sweep job."""

import os
import traceback
from pathlib import Path
from typing import Any

import trio

from jostle import tools
from jostle.agents.population import pin_populations
from jostle.runtime.ipc.channel import Channel
from jostle.runtime.processes.child import serve_parent
from jostle.tools.config.defaults import PLACEHOLDER_SETTINGS, list_user_imports
from jostle.tools.config.settings import RunSettings
from jostle.tools.sweeps.inputs import read_inputs
from jostle.tools.training.preparation import prepare_training
from jostle.tools.training.run_directory import RunDirectory
from jostle.tools.training.train import resume, start_run
from jostle.worlds.common.validation import validate_options


async def serve_job(parent: Channel) -> None:
    """Receive one job from `parent`, run it with its output logged, and send the result."""
    request = await parent.receive()
    with Path(request.pop("log")).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        # In a thread, because each command starts its own event loop.
        await parent.send(await trio.to_thread.run_sync(_run_job, request))
    except Exception:
        traceback.print_exc()
        raise


def _run_job(request: dict[str, Any]) -> dict[str, Any]:
    """Evaluate, resume or train, depending on `request` and on whether the run exists."""
    inputs = read_inputs(Path(request["directory"]), request["inputs"])
    world_name = request["world"]
    config = inputs.apply_to(request["config"])
    with pin_populations(inputs.populations):
        if "population" in request:
            return tools.evaluate(request["population"], world_name, config=config)
        run = RunDirectory(request["out"])
        if not run.settings_path.exists():
            return start_run(prepare_training(world_name, config, inputs.evaluation), run)
        # Allow the imports that the sweep file names, but none that only the run directory names.
        requested = validate_options(RunSettings, PLACEHOLDER_SETTINGS | config)
        return resume(run.path, imports=list_user_imports(world_name, requested))


if __name__ == "__main__":
    serve_parent(serve_job)
