"""Files that another program turns into MLIR text: TFLite models and MLIR bytecode.

Each runs as a process of its own, because a damaged file can crash it.
"""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...errors import FormatError

_TFLITE_PACKAGE = "tosa_converter_for_tflite"
_OPT_NAME = re.compile(r"(tosa-opt|mlir-opt)(?:-(\d+))?(?:\.exe)?")
_OPT_FLAGS = ("--mlir-print-debuginfo", "--allow-unregistered-dialect")


class _ToolError(Exception):
    """What a converter said when it failed."""


def from_tflite(data: memoryview) -> bytes:
    if importlib.util.find_spec(_TFLITE_PACKAGE) is None:
        raise FormatError(
            "this file is a TFLite model, which needs Arm's tosa-converter-for-tflite; "
            'install that with `pip install ".[tflite]"` in a clone of tosapy'
        )
    program = f"from {_TFLITE_PACKAGE}.cli import main; main()"
    try:
        return _convert([sys.executable, "-c", program, "--text", "--emit-debug-info"], data)
    except _ToolError as error:
        raise FormatError(f"Arm's converter refuses this TFLite model: {error}") from None


def from_bytecode(data: memoryview) -> bytes:
    """Bytecode of the dialect is not stable, so every release that is installed gets a try."""
    failures = []
    for tool in _opt_tools():
        try:
            return _convert([str(tool), *_OPT_FLAGS], data)
        except _ToolError as error:
            failures.append(f"{tool.name} says: {error}")
    if failures:
        raise FormatError(
            f"no tool here reads this MLIR bytecode ({'; '.join(failures)}); "
            "print it as text with the release that wrote it"
        )
    raise FormatError(
        "this file is MLIR bytecode, which needs tosa-opt or mlir-opt on the PATH; "
        '`pip install ".[arm]"` in a clone of tosapy brings tosa-opt'
    )


def _opt_tools() -> list[Path]:
    """Beside this Python or on the PATH, under names such as `mlir-opt-22` too."""
    found: dict[str, Path] = {}
    for folder in (Path(sys.executable).parent, *map(Path, filter(None, os.get_exec_path()))):
        for path in folder.glob("*-opt*"):
            if _OPT_NAME.fullmatch(path.name) and os.access(path, os.X_OK):
                found.setdefault(path.name, path.absolute())
    return [found[name] for name in sorted(found, reverse=True)]


def _convert(command: Sequence[str], data: memoryview) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(data)
        try:
            ended = subprocess.run(
                [*command, "model", "-o", "model.mlir"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except OSError as error:
            raise _ToolError(error.strerror) from None
        if ended.returncode == 0 and Path(folder, "model.mlir").exists():
            return Path(folder, "model.mlir").read_bytes()
    lines = ended.stderr.decode(errors="replace").splitlines()
    said = [line for line in lines if "error" in line.lower()] or lines[-1:]
    raise _ToolError(said[0].strip()[:300] if said else f"exit status {ended.returncode}")
