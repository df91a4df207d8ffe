"""Finding and calling Arm's tools, which must be installed beside tosapy."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections import Counter
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

SCRIPTS = Path(sys.executable).parent


def native(name: str) -> Path:
    """The program itself, without the Python launcher that would add to its time."""
    return Path(str(metadata.distribution("tosa-tools").locate_file(f"tosa_tools/bin/{name}")))


def call(*command: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Arm's model starts gdb on an error if it finds one, so PATH holds only this environment."""
    words, environment = list(map(str, command)), os.environ | {"PATH": str(SCRIPTS)}
    run = subprocess.run(words, capture_output=True, text=True, env=environment)
    if check and run.returncode:
        raise RuntimeError(f"{shlex.join(words)} exited {run.returncode}:\n{run.stderr[-2000:]}")
    return run


def generate(suite: Path, version: str, *flags: object) -> None:
    call(
        *(SCRIPTS / "tosa_verif_conformance_generator", "--tosa-version", version),
        *("--profile", "all", "--extension", "all", "--output-type", "binary"),
        *("--output-directory", suite, "--build-directory", f"{suite}-build"),
        *(f"-j{os.cpu_count()}", *flags),
    )


def harness(tests: list[Path], results: Path, module: str, *flags: object) -> None:
    """Run Arm's harness on the folders, and leave its verdicts in the xUnit file `results`."""
    call(
        *(SCRIPTS / "tosa_verif_run_tests", "-r", "-t", *tests, "--sut-module", module),
        *("--ref-model-path", native("tosa_reference_model")),
        *("--verify-path", native("tosa_verify"), "--xunit-file", results, *flags),
    )


def verdicts(results: Path) -> tuple[Counter[str], list[str]]:
    """Counts for the system under test, and a line for each failure, Arm's reference included."""
    counts: Counter[str] = Counter()
    failures = []
    for case in ElementTree.parse(results).iter("testcase"):
        is_reference = "compliance" in case.get("classname", "")
        failure = case.find("failure")
        if not is_reference:
            skipped = case.find("skipped") is not None
            counts["skipped" if skipped else "passed" if failure is None else "failed"] += 1
        if failure is not None:
            who = "Arm's reference" if is_reference else "tested"
            failures.append(f"{case.get('name')} ({who}): {failure.text or failure.get('message')}")
    return counts, failures
