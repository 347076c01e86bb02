"""The import rules of docs/architecture.md."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CONCRETE_WORLDS = [
    f"jostle.worlds.{path.parent.name}"
    for path in ROOT.glob("worlds/*/__init__.py")
    if path.parent.name not in ("common", "migrations")
]
FORBIDDEN = {
    "worlds": [
        "trio",
        "torch",
        "jostle.agents",
        "jostle.learners",
        "jostle.runtime",
        "jostle.tools",
    ],
    "agents": ["torch", "jostle.learners", "jostle.runtime", "jostle.tools"],
    "learners": ["trio", "jostle.worlds", "jostle.runtime", "jostle.tools"],
    "runtime": ["torch", "jostle.learners", "jostle.tools", *CONCRETE_WORLDS],
}
ALLOWED = {("runtime/training/coordinator.py", "jostle.learners")}


def iter_imports(path):
    """Yield every imported name, also those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_a_layer_imports_only_what_it_may(layer):
    violations = {
        (path.relative_to(ROOT).as_posix(), banned)
        for path in (ROOT / layer).rglob("*.py")
        for name in iter_imports(path)
        for banned in FORBIDDEN[layer]
        if f"{name}.".startswith(f"{banned}.")
    }
    assert violations == {pair for pair in ALLOWED if pair[0].startswith(layer)}


@pytest.mark.parametrize(
    ("module", "slow_import"),
    [
        ("runtime.shard", "torch"),
        ("tools.evaluation.evaluate", "torch"),
        ("tools.training.train", "torch"),
        ("tools.cli", "numpy"),
    ],
)
def test_a_start_up_module_avoids_a_slow_import(module, slow_import):
    check = f"import sys, jostle.{module}; sys.exit({slow_import!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0


@pytest.mark.parametrize("layer", ["runtime", "learners"])
def test_the_runtime_and_the_learners_know_nothing_of_driving(layer):
    driving = re.compile(
        r"(?<![a-z])(cars?|vehicles?|lidar|scenes?|roads?|lanes?|driving)(?![a-z])"
    )
    files = list((ROOT / layer).rglob("*.py"))
    assert files
    violations = {
        path.name: driving.findall(path.read_text(encoding="utf-8").lower()) for path in files
    }
    assert {name: words for name, words in violations.items() if words} == {}


def get_module_name(path):
    return ".".join(["jostle", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(
        ".__init__"
    )


def test_no_modules_import_each_other_in_a_cycle():
    paths = {
        get_module_name(path): path
        for layer in [*FORBIDDEN, "tools"]
        for path in (ROOT / layer).rglob("*.py")
    }
    dependencies = {
        module: {name if name in paths else name.rpartition(".")[0] for name in iter_imports(path)}
        & paths.keys()
        for module, path in paths.items()
    }
    # The sort raises CycleError, which lists the modules of the cycle.
    order = list(TopologicalSorter(dependencies).static_order())
    assert order.index("jostle.worlds.protocol") < order.index("jostle.runtime.shard")
