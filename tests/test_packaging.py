import re
from pathlib import Path

import tosapy

ROOT = Path(__file__).parents[1]


def test_every_source_folder_ships():
    listed = re.search(r"^packages = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    folders = {
        ".".join(["tosapy", *path.parent.relative_to(ROOT).parts])
        for top in ("schema", "interpreter", "conformance")
        for path in (ROOT / top).rglob("*.py")
    }
    assert set(re.findall(r'"(.*?)"', listed[1])) == {"tosapy", *folders}


def test_no_loose_module_would_ship():
    assert {path.name for path in ROOT.glob("*.py")} == {"__init__.py", "cli.py"}


def test_every_public_name_exists_and_is_in_the_manual():
    manual = (ROOT / "docs" / "api.md").read_text()
    for name in tosapy.__all__:
        assert getattr(tosapy, name).__name__ == name
        assert re.search(rf"[`.]{name}\b", manual), name
