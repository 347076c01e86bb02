"""Build run and sweep directories with known metrics, without training."""

import json
import shutil

from scripted_world import UNSAFE_TEXT

from jostle.agents.population import FILE_NAME, SHIPPED_DIRECTORY
from jostle.tools.sweeps.directory import MANIFEST_FILE_NAME
from jostle.tools.sweeps.jobs import WORLD_FILES_KEY
from jostle.tools.sweeps.results import write_results


def make_run(directory, seed=0, gain=1.0, world="metadrive:intersection", updates=10, **settings):
    """Write a run whose success rate rises linearly to `gain` / 2 at 1,000 steps."""
    directory.mkdir(parents=True)
    defaults = {"algo": "copo", "replicas": 1, "shards": 1, "threads": 1, "fragment_steps": 1}
    settings = defaults | {"seed": seed, "agents": 4} | settings
    stored_settings = {"format": "run", "version": 1, "world": world, "settings": settings}
    (directory / "settings.json").write_text(json.dumps(stored_settings))
    lines = [f"{100 * n},{n},{gain * n / 20},{30 + n}\n" for n in range(1, updates + 1)]
    header = "agent_steps,seconds,success_rate,lcf_mean_deg\n"
    (directory / "metrics.csv").write_text("".join([header, *lines]))
    if updates == 10:
        (directory / "result.json").write_text("{}")
    shutil.copy(SHIPPED_DIRECTORY / "intersection.safetensors", directory / FILE_NAME)
    return directory


def make_sweep(directory):
    """Write a sweep in which success falls as a group's share rises; the group scores 0.1 less."""
    rows = []
    for seed in (0, 1, 2):
        make_run(directory / f"runs/<b>$^$,seed={seed}", seed, gain=1 + seed / 10)
        for fraction in (0.5, 0, 0.25):
            success = 0.9 - fraction + seed / 100
            groups = {"main": {"success_rate": success}}
            groups |= {UNSAFE_TEXT: {"success_rate": success - 0.1}} if fraction else {}
            scores = {
                "world": "traffic:intersection",
                "repairs": ["respawn repaired"],
                "episodes": 2,
            }
            scores |= {"success_rate": success, "groups": groups}
            row = {"name": f"{seed},{fraction}", "seed": seed, "run": f"runs/<b>$^$,seed={seed}"}
            row |= {"train": {}, "eval": {"share": fraction}, "training": {}, "scores": scores}
            rows.append(row | {"status": "done", "error": None})
    job_settings = {"world": "traffic:intersection", "agents": 2, WORLD_FILES_KEY: "0" * 64}
    job = f"{rows[0]['run']}/scores/default.json"
    (directory / job).parent.mkdir()
    (directory / job).write_text("{}")
    (directory / MANIFEST_FILE_NAME).write_text(
        json.dumps({"format": "sweep", "version": 1, "made_from": {job: job_settings}})
    )
    rows.append(rows[0] | {"status": "failed", "error": UNSAFE_TEXT, "scores": None})
    write_results(directory, UNSAFE_TEXT, rows)
    return directory
