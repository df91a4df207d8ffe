"""Files that another program reads for us: TFLite models, MLIR bytecode and VGF containers.

Each runs as a process of its own, because a damaged file can crash it.
"""

from __future__ import annotations

import importlib.util
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import FormatError, TosaError, UnsupportedError, how_to_install
from ..graph.graph import Quantization
from .tflite.model import TfliteModel
from .tflite.repairs import repaired, with_ties_away_from_zero

_TFLITE_PACKAGE = "tosa_converter_for_tflite"
_COMPILED = (
    "this TFLite model is already compiled by Vela for an Ethos-U, so its layers are a command "
    "stream; give the model that Vela was given"
)
# In the converter's text: an operator that it left as it was, and the alias of its location.
_NOT_LOWERED = re.compile(
    rb'^ *(?:%\S+ = )?"?tfl?\.(?!no_value|pseudo_|yield)(\w+)(?:.* loc\((#\w+)\)$)?', re.M
)
_AT_A_LAYER = re.compile(r'loc\([^"]*"([^"]*)"\(.*?\): error: (.*)')
_OPT_NAME = re.compile(r"(tosa-opt|mlir-opt)(?:-(\d+))?(?:\.exe)?")
_OPT_FLAGS = ("--mlir-print-debuginfo", "--allow-unregistered-dialect")


class _ToolError(Exception):
    """What a converter said when it failed."""

    def __init__(self, said: str | None, verb: str = "refuses") -> None:
        super().__init__(said)
        self.verb = verb


def from_tflite(data: memoryview) -> tuple[bytes, dict[str, Quantization]]:
    """MLIR text that computes what TFLite defines, and the scales of the model's ports."""
    try:
        model = TfliteModel(data)
        is_compiled = "ethos-u" in model.custom_operators
        operators = {op.output.name: op.name for op in model.operators()}
        data, ports = repaired(model), model.quantization()
    except (struct.error, LookupError, ValueError, ArithmeticError, TypeError):
        raise FormatError("this TFLite model is truncated or damaged") from None
    if importlib.util.find_spec(_TFLITE_PACKAGE) is None:
        if is_compiled:
            raise UnsupportedError(_COMPILED)
        raise FormatError(
            "this file is a TFLite model, which needs Arm's tosa-converter-for-tflite; "
            + how_to_install("tflite")
        )
    program = f"from {_TFLITE_PACKAGE}.cli import main; main()"
    try:
        text = _convert([sys.executable, "-c", program, "--text", "--emit-debug-info"], data)
    except _ToolError as error:
        failure = _converters_failure(error, operators)
        raise (UnsupportedError(f"{_COMPILED}. {failure}") if is_compiled else failure) from None
    if is_compiled:
        raise UnsupportedError(_COMPILED)
    _refuse_what_is_not_lowered(text)
    return with_ties_away_from_zero(model, text), ports


def _converters_failure(error: _ToolError, operators: dict[str, str]) -> TosaError:
    """The converter names at most a layer, so `operators` gives the operator of each."""
    if (at := _AT_A_LAYER.match(str(error))) and at[1] in operators:
        return UnsupportedError(
            f"Arm's converter cannot lower the TFLite operator {operators[at[1]]} ({at[1]}) "
            f"with the types and options of this model; it says: {at[2]}"
        )
    used = ", ".join(sorted(set(operators.values())))
    hint = f" (the model's operators are {used})" if used else ""
    return FormatError(f"Arm's converter {error.verb} this TFLite model: {error}{hint}")


def _refuse_what_is_not_lowered(text: bytes) -> None:
    layers: dict[str, str] = {}
    for operator, alias in _NOT_LOWERED.findall(text):
        if (name := operator.decode().upper()) not in layers:
            layer = re.search(rb'^%s = loc\([^"\n]*"([^"]+)"\(' % alias, text, re.M)
            layers[name] = f"{name} ({layer[1].decode(errors='replace')})" if layer else name
    if layers:
        raise UnsupportedError(
            f"Arm's converter has no lowering to TOSA for the TFLite "
            f"operator{'s' * (len(layers) > 1)} {', '.join(layers.values())}, "
            "with the types and options of this model"
        )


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


def from_vgf(data: memoryview) -> tuple[Any, memoryview]:
    """The index that `vgf/container.py` writes, and the bytes that it refers to."""
    if importlib.util.find_spec("vgfpy") is None:
        raise FormatError(
            "this is a VGF file, which needs Arm's ai-ml-sdk-vgf-library; " + how_to_install("vgf")
        )
    program = Path(__file__).with_name("vgf") / "container.py"
    try:
        unpacked = _convert([sys.executable, str(program)], data)
    except _ToolError as error:
        raise FormatError(f"Arm's library {error.verb} this VGF file: {error}") from None
    end = unpacked.index(b"\n")
    return json.loads(unpacked[:end]), memoryview(unpacked)[end + 1 :]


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
    if ended.returncode < 0:
        raise _ToolError(f"it was ended by signal {-ended.returncode}", "crashed on")
    lines = ended.stderr.decode(errors="replace").splitlines()
    lines = [line for line in lines if not line.startswith(("[WARNING]", "[INFO]"))]
    said = [line for line in lines if "error" in line.lower()] or lines[-1:]
    raise _ToolError(said[0].strip()[:1000] if said else f"exit status {ended.returncode}")
