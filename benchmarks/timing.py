"""Clocks for the benchmark, and the measurements that need a process of their own.

`python timing.py NAME ARGUMENT...` prints one of those as JSON. They use only what the first
release of tosapy has too, so that it can be measured in the same way.
"""

from __future__ import annotations

import contextlib
import csv
import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tosapy

SETTLE = 0.1  # seconds for the other side's spinning threads to go to sleep
WARM_UP = 4  # runs, after which a plan is final


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median(work: Callable[[], object], budget: float = 0.2, settle: float = SETTLE) -> float:
    time.sleep(settle)
    warm_up = seconds(work)
    times = [warm_up] if warm_up > 2 * budget else []
    while sum(times) < budget:
        times.append(seconds(work))
    return statistics.median(times)


def network(folder: Path) -> tuple[bytes, list[Any]]:
    stated = json.loads((folder / "desc.json").read_text())
    inputs = [np.load(folder / file) for file in stated["ifm_file"]]
    return (folder / stated["tosa_file"]).read_bytes(), inputs


def warmed_up(graph: tosapy.Graph, inputs: list[Any]) -> Callable[[], Any]:
    interpreter = tosapy.Interpreter(graph)
    for _ in range(WARM_UP):
        interpreter.run(inputs)
    gc.collect()
    return lambda: interpreter.run(inputs)


def convolution_rows(shared: Path) -> list[dict[str, int]]:
    lines = (shared / "workloads" / "resnet50_convs.csv").read_text().splitlines()
    return [{key: int(cell) for key, cell in row.items()} for row in csv.DictReader(lines)]


def first_runs(folder: str) -> dict[str, float]:
    """Load, plan and one run: the first in the process, then the best of three more."""
    data, inputs = network(Path(folder))
    load, interpreter = tosapy.load, tosapy.Interpreter  # importing them is not counted

    def first() -> None:
        interpreter(load(data)).run(inputs)

    return {
        "cold": seconds(first),
        "warm": min(seconds(first) for _ in range(3)),
        "steady": median(warmed_up(load(data), inputs)),
    }


def beside_onednn(shared: str) -> dict[str, tuple[float, float | None]]:
    """Seconds for all the layers in tosapy and in oneDNN, which take turns on each."""
    import workloads

    totals: dict[str, tuple[float, float | None]] = {}
    for name, transposed in (("forward", False), ("transposed", True)):
        ours: list[float] = []
        theirs: list[float] = []
        for row in convolution_rows(Path(shared)):
            graph, x = workloads.quantised_layer(row, transposed)
            sides = [warmed_up(graph, [x])]
            with contextlib.suppress(ImportError):
                sides.append(workloads.onednn_layer(row, transposed))
            turns = [[median(side, budget=0.03, settle=0.03) for side in sides] for _ in range(3)]
            for times, total in zip(zip(*turns, strict=True), (ours, theirs), strict=False):
                total.append(statistics.median(times))
        totals[name] = sum(ours), sum(theirs) or None
    return totals


if __name__ == "__main__":
    measures: dict[str, Callable[..., Any]] = {
        "first_runs": first_runs,
        "beside_onednn": beside_onednn,
    }
    print(json.dumps(measures[sys.argv[1]](*sys.argv[2:])))
