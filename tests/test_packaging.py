import re
import subprocess
import sys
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


def test_an_integer_run_leaves_the_heavy_libraries_unimported():
    script = "import sys, tosapy.cli; tosapy.run_test(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, ROOT / "examples" / "tiny_cnn"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    assert not {"ml_dtypes", "json5", "rich", "distributed"} & set(loaded)
