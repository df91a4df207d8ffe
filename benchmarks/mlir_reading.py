"""Time the MLIR reader against Arm's translator, each as a whole process.

Usage: python benchmarks/mlir_reading.py SHARED_FOLDER
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import arm_tools

_TURNS = 3
_LOAD = "import sys, tosapy; tosapy.load(sys.argv[1])"
_TYPE = "tensor<1x8xi32>"


def measured(*command: object) -> tuple[float, float]:
    """Seconds of processor time, and the peak megabytes."""
    turns = []
    for _ in range(_TURNS):
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        turns.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000))
    seconds, megabytes = map(statistics.median, zip(*turns, strict=True))
    return seconds, megabytes


def chain(count: int) -> str:
    lines = [f"func.func @main(%0: {_TYPE}) -> {_TYPE} {{"]
    lines += [f"%{n + 1} = tosa.add %{n}, %0 : ({_TYPE}, {_TYPE}) -> {_TYPE}" for n in range(count)]
    return "\n".join([*lines, f"return %{count} : {_TYPE}", "}"])


def main(shared: Path, folder: Path) -> None:
    translate, text = arm_tools.native("tosa-translate"), folder / "resnet50.mlir"
    model = shared / "models" / "resnet50_int8" / "model.tosa"
    arm_tools.call(translate, "--deserialize", model, "-o", text)
    print(f"ResNet-50 is {text.stat().st_size / 1e6:.0f} MB of text")
    commands = {
        "tosa-translate": (translate, "--serialize", text, "-o", folder / "resnet50.tosa"),
        "tosapy": (sys.executable, "-c", _LOAD, text),
    }
    for count in (10_000, 100_000):
        (folder / f"{count}.mlir").write_text(chain(count))
        commands[f"{count:,} operators"] = (sys.executable, "-c", _LOAD, folder / f"{count}.mlir")
    for name, command in commands.items():
        print("{}: {:.2f} s, {:.0f} MB".format(name, *measured(*command)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
