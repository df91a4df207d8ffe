import subprocess
import sys
import zipfile

import pytest
from material import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_outside_the_checkout_runs_the_example(source, tmp_path):
    def call(*command, **options):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True, **options
        ).stdout

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call("git", "clone", ROOT, "clone")
        call(sys.executable, "-m", "build", "clone", "--outdir", "dist")
        (requirement,) = (tmp_path / "dist").glob("*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {"tosapy/py.typed", "tosapy/conformance/reports/pages/report.js"} <= set(names)
        assert all(name.startswith("tosapy") and "tests/" not in name for name in names)
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "--no-compile",
        requirement,
    )
    printed = call(tmp_path / "env/bin/tosapy", "conform", ROOT / "examples", "--html", "r.html")
    assert "1 passed, 0 failed" in printed
