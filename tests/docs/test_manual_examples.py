"""Each `jostle` command and Python example of the manual runs as written, on a short budget.

The fenced blocks of a page run in order, in one directory that holds a copy of examples/. A block
whose first line is a comment with a file name, such as `# study.toml`, is saved under that name.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from short_budgets import shorten_budgets

from jostle.tools.cli import jostle

ROOT = Path(__file__).parents[2]
FENCED_BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME_COMMENT = re.compile(r"# ([\w.-]+\.\w+)\n")
# These install software or start the tests. CI runs `pip` and `make` themselves.
SETUP_PROGRAMS = {"pip", "make", "unshare", "examples/trainers/run"}
PAGES = [
    page
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
    if FENCED_BLOCK.search(page.read_text(encoding="utf-8"))
]

pytestmark = pytest.mark.long


@pytest.fixture
def page_directory(tmp_path, monkeypatch):
    """An empty working directory with examples/ in it, whose modules are forgotten afterwards."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("examples", None)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def run_command(arguments):
    """Run one command line in this process, so that its budget is cut, and return its status."""
    try:
        match arguments:
            case ["jostle", *rest]:
                jostle(rest)
            case ["python", "-m", module, *rest]:
                with pytest.MonkeyPatch.context() as monkeypatch:
                    monkeypatch.setattr(sys, "argv", [module, *rest])
                    runpy.run_module(module, run_name="__main__")
            case [program, *_]:
                assert program in SETUP_PROGRAMS, f"this test cannot run {program}"
    except SystemExit as exit_request:
        return exit_request.code
    return 0


@pytest.mark.filterwarnings("ignore:No artists with labels")  # so short a run has no curve yet
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, page_directory, monkeypatch):
    shorten_budgets(monkeypatch)
    for index, (language, code) in enumerate(FENCED_BLOCK.findall(page.read_text("utf-8"))):
        named = FILE_NAME_COMMENT.match(code)
        path = page_directory / (named[1] if named else f"example_{index}.{language}")
        path.write_text(code, encoding="utf-8")
        if language == "python":
            runpy.run_path(path, run_name="__main__")
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                assert run_command(shlex.split(line, comments=True)) == 0, line
