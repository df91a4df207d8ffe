"""The manual's generated page and its links are current."""

import re

import operator_table
import pytest
from manual import PAGES, ROOT, blocks


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        text = (page.parent / (file or page.name)).read_text("utf-8", "replace")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_ci_runs_the_readmes_two_commands():
    commands = blocks(ROOT / "README.md", "sh")[0].splitlines()
    assert len(commands) == 2
    assert set(commands) <= set((ROOT / ".ci" / "run").read_text().splitlines())
