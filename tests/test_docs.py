"""The manual's examples run, and its generated page and its links are current."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import operator_table
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?<!-->\n)^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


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


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.M)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_ci_runs_the_readmes_two_commands():
    commands = blocks(ROOT / "README.md", "sh")[0].splitlines()
    assert len(commands) == 2
    assert set(commands) <= set((ROOT / ".ci" / "run").read_text().splitlines())
