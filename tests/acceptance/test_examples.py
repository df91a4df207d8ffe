"""The manual's examples run, and print what it shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def call(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return lambda *words: subprocess.run(
        words, cwd=tmp_path, env=os.environ | {"PATH": path}, **options
    )


@pages_with("console")
def test_commands_print_what_the_page_shows(page, call):
    """`...` stands for any text."""
    for example in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        command, _, shown = example.partition("\n")
        run = call(*shlex.split(command, comments=True))
        status = re.search(r"# exits (\d+)", command)
        assert run.returncode == (int(status[1]) if status else 0), run.stdout
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        assert re.fullmatch(pattern, run.stdout, re.S), f"{command}\n{run.stdout}"


@pages_with("python")
def test_python_examples_run(page, call):
    run = call(sys.executable, "-c", "".join(blocks(page, "python")))
    assert run.returncode == 0, run.stdout
