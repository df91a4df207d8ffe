"""Time tosapy beside Arm's model in one run, and check that their results agree."""

from __future__ import annotations

import contextlib
import csv
import gc
import json
import os
import platform
import shutil
import statistics
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

# These pin OpenBLAS to a slow kernel on some machines. They must go before NumPy loads.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)

import arm_tools  # noqa: E402
import click  # noqa: E402
import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402
import workloads  # noqa: E402
from tosa_tools import tosa_reference_model  # noqa: E402

import tosapy  # noqa: E402
from tosapy.conformance.reports.console import table  # noqa: E402
from tosapy.schema.formats.load_save import encode  # noqa: E402

TOSAPY = arm_tools.SCRIPTS / "tosapy"
MODEL = arm_tools.native("tosa_reference_model")
SMALL_TEST = 16 << 10  # bytes of graph and inputs
HARNESS_SAMPLE = 20  # Arm's installed commands start so slowly that they get one test in this many
SETTLE = 0.2  # seconds for the other side's spinning threads to go to sleep

# A child's peak memory starts from its parent's, so a small process does the measuring.
MEASURE = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median(work: Callable[[], object], budget: float = 0.25) -> float:
    gc.collect()
    time.sleep(SETTLE)
    warm_up = seconds(work)
    times = [warm_up] if warm_up > 4 * budget else []
    while sum(times) < budget:
        times.append(seconds(work))
    return statistics.median(times)


def process(*command: object, repeats: int = 5) -> tuple[float, float]:
    """The median seconds and the peak megabytes of a whole process, which must succeed."""
    runs = [arm_tools.call(sys.executable, "-c", MEASURE, *command) for _ in range(repeats)]
    times, peaks = zip(*(map(float, run.stdout.split()) for run in runs), strict=True)
    return statistics.median(times), max(peaks)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Arm's model prints version notices from C++."""
    sys.stdout.flush()
    saved = {fd: os.dup(fd) for fd in (1, 2)}
    with Path(os.devnull).open("w") as nowhere:
        for fd in saved:
            os.dup2(nowhere.fileno(), fd)
        try:
            yield
        finally:
            for fd, copy in saved.items():
                os.dup2(copy, fd)
                os.close(copy)


def side_by_side(data: bytes, inputs: Sequence[Any], rounds: int = 3) -> tuple[float, float, float]:
    """Seconds for tosapy's first run, its steady state, and Arm's model."""
    first = min(
        seconds(lambda: tosapy.Interpreter(tosapy.load(data)).run(inputs)) for _ in range(3)
    )
    interpreter = tosapy.Interpreter(tosapy.load(data))
    bits = [x.view(np.uint16) if x.dtype.kind == "V" else x for x in inputs]
    with quiet():
        theirs, _ = tosa_reference_model.run(data, bits)
        sides = (lambda: interpreter.run(inputs)), (lambda: tosa_reference_model.run(data, bits))
        # The sides take turns, so that a machine whose speed drifts treats them alike.
        turns = [[median(side) for side in sides] for _ in range(rounds)]
    steady, arm = map(statistics.median, zip(*turns, strict=True))
    if not (agreement := tosapy.verify(tosapy.load(data), theirs, inputs=inputs)):
        raise click.ClickException(f"the results differ: {agreement.reason}")
    return first, steady, arm


def ms(time_taken: float) -> str:
    return f"{time_taken * 1e3:.1f}"


def networks(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    yield (
        *("Network", "Arm ms", "first ms", "steady ms", "ratio"),
        *("Arm process ms", "MB", "tosapy process ms", "MB", "ratio"),
    )
    ratios = []
    for descriptor in sorted(shared.glob("models/*/desc.json")):
        folder, stated = descriptor.parent, json.loads(descriptor.read_text())
        inputs = [np.load(folder / file) for file in stated["ifm_file"]]
        first, steady, arm = side_by_side((folder / stated["tosa_file"]).read_bytes(), inputs)
        copy = shutil.copytree(folder, scratch / folder.name, copy_function=shutil.copyfile)
        copy.chmod(0o755)
        theirs = process(MODEL, "--test_desc", copy / "desc.json", repeats=3)
        ours = process(TOSAPY, "run", folder)
        ratios.append(arm / steady)
        yield (
            *(folder.name, ms(arm), ms(first), ms(steady), f"{ratios[-1]:.1f}"),
            *(ms(theirs[0]), round(theirs[1]), ms(ours[0]), round(ours[1])),
            f"{theirs[0] / ours[0]:.1f}",
        )
    yield ("geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.1f}", *[""] * 5)


def convolutions(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    text = (shared / "workloads" / "resnet50_convs.csv").read_text()
    rows = [
        {key: int(cell) for key, cell in row.items()} for row in csv.DictReader(text.splitlines())
    ]
    yield f"{len(rows)} convolutions, batch 1", "Arm ms", "tosapy ms", "ratio", "oneDNN ms"
    for transposed in (False, True):
        layers = [workloads.quantised_layer(row, transposed) for row in rows]
        times = [side_by_side(b"".join(encode(graph, ".tosa")), [x], 1) for graph, x in layers]
        _, ours, arm = map(sum, zip(*times, strict=True))
        try:
            limit = ms(
                sum(median(workloads.onednn_layer(row, transposed), budget=0.1) for row in rows)
            )
        except ImportError:
            limit = "no PyTorch"
        yield (
            "transposed" if transposed else "forward",
            ms(arm),
            ms(ours),
            f"{arm / ours:.1f}",
            limit,
        )


def unpacked(shared: Path, name: str, scratch: Path) -> Path:
    with tarfile.open(shared / "corpus" / f"{name}.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    return scratch / name


def first_test(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    folder = unpacked(shared, "first-test", scratch)
    tensors = folder / "input-0.json", folder / "Conformance-result-0.json"
    load = "import json, sys; [json.load(open(name)) for name in sys.argv[1:]]"
    floor = process(sys.executable, "-c", load, *tensors, repeats=9)
    ours = process(TOSAPY, "run", folder, repeats=9)
    yield "The first test", "ms", "MB", "ratio"
    yield "json.load alone", ms(floor[0]), round(floor[1]), ""
    yield "tosapy run", ms(ours[0]), round(ours[1]), f"{ours[0] / floor[0]:.2f}"


def batch(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    """The harness gets freshly generated tests, and tosapy a copy that stores Arm's results."""
    suite, copy = scratch / "suite", scratch / "stored"
    arm_tools.generate(suite, "1.0.2", "--operators", *workloads.SMALL_OPERATORS)
    for path in list(suite.rglob("desc.json")):
        if sum(file.stat().st_size for file in path.parent.iterdir()) > SMALL_TEST:
            shutil.rmtree(path.parent)
    descriptors = sorted(shutil.copytree(suite, copy).rglob("desc.json"))
    for path in descriptors:
        stated = json.loads(path.read_text())
        if not stated["expected_failure"]:
            arm_tools.call(MODEL, "--test_desc", path)
            path.write_text(json.dumps(stated | {"expected_result_file": stated["ofm_file"]}))
    jobs, results = f"-j{os.cpu_count()}", scratch / "results.xml"
    ours, _ = process(TOSAPY, "conform", copy, "--strict", jobs)
    yield f"{len(descriptors)} small tests", "tests/s", "ratio"
    yield "tosapy conform", round(len(descriptors) / ours), ""
    commands = arm_tools.SCRIPTS / MODEL.name, arm_tools.SCRIPTS / "tosa_verify"
    installed = ("--ref-model-path", commands[0], "--verify-path", commands[1])
    folders = [suite / path.parent.relative_to(copy) for path in descriptors]
    module, rate = "tosa_tools.runner.tosa_refmodel_sut_run", len(descriptors) / ours
    for name, flags, tests in (
        ("its commands", installed, folders[::HARNESS_SAMPLE]),
        ("the native programs", (), folders),
    ):
        arm = len(tests) / seconds(partial(arm_tools.harness, tests, results, module, jobs, *flags))
        counts, failures = arm_tools.verdicts(results)
        if counts["passed"] != len(tests):
            raise click.ClickException(f"Arm's harness gave {dict(counts)}: {failures[:1]}")
        yield f"Arm's harness, calling {name}, on {len(tests)}", f"{arm:.1f}", f"{rate / arm:.1f}"


def growth(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    yield "Ten times the work", "ms", "MB", "then ms", "then MB", "time ratio"
    batched = shared / "awkward" / "mlperf_kws_dynamic_batch"
    (tensor,) = tosapy.load(batched / "model.tosa").inputs

    def by_batch(size: int) -> tuple[float, float]:
        np.save(scratch / "x.npy", np.load(batched / "input_0.npy").repeat(size, 0))
        return process(TOSAPY, "run", batched, "-i", f"{tensor.name}={scratch / 'x.npy'}")

    def by_length(length: int) -> tuple[float, float]:
        tosapy.save(workloads.chain(length), scratch / "chain.tosa", overwrite=True)
        return process(TOSAPY, "run", scratch / "chain.tosa", "--random", 0, repeats=1)

    for name, measure, size in (("batch", by_batch, 200), ("operators", by_length, 10_000)):
        small, large = measure(size), measure(10 * size)
        figures = ms(small[0]), round(small[1]), ms(large[0]), round(large[1])
        yield f"{name}: {size:,} then {10 * size:,}", *figures, f"{large[0] / small[0]:.1f}"


PARTS = {part.__name__: part for part in (networks, convolutions, first_test, batch, growth)}


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(shared: Path, parts: tuple[str, ...]) -> None:
    blas = next(pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    click.echo(
        f"Python {platform.python_version()}, NumPy {np.__version__}, {blas['internal_api']} "
        f"{blas['version']} with the {blas.get('architecture')} kernel "
        f"on {blas['num_threads']} threads"
    )
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            click.echo(f"\n{table(list(PARTS[name](shared.resolve(), Path(scratch))))}")


if __name__ == "__main__":
    main()
