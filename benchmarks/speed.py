"""Time tosapy beside Arm's model in one run, and check that their results agree.

Without PARTS, it measures networks, litert, first_runs, verdicts, convolutions, start and memory.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import re
import shutil
import statistics
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

# These pin OpenBLAS to a slow kernel on some machines. They must go before NumPy loads.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)

import arm_tools  # noqa: E402
import click  # noqa: E402
import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402
import timing  # noqa: E402
import workloads  # noqa: E402
from timing import median, seconds, warmed_up  # noqa: E402
from tosa_tools import tosa_reference_model  # noqa: E402

import tosapy  # noqa: E402
from tosapy.conformance.reports.terminal import table  # noqa: E402
from tosapy.interpreter.fast.codegen.choice import chosen_target  # noqa: E402
from tosapy.interpreter.fast.codegen.threads import thread_count  # noqa: E402
from tosapy.schema.formats.load_save import encode  # noqa: E402

TOSAPY = sys.executable, "-c", "from tosapy.cli import main; main()"  # as its script does
MODEL = arm_tools.native("tosa_reference_model")
TURNS = 5
SMALL_TEST = 16 << 10  # bytes of graph and inputs
HARNESS_SAMPLE = 20  # Arm's installed commands start so slowly that they get one test in this many

# A child's peak memory starts from its parent's, so a small process does the measuring.
MEASURE = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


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


def targets() -> list[str]:
    """The best that the processor has, and AVX2 too if it has more."""
    best = chosen_target()
    names = [best.name if best else "off"]
    return [*names, "avx2"] if names[0].startswith("avx") and names[0] != "avx2" else names


def side_by_side(data: bytes, inputs: list[Any], rounds: int, budget: float) -> list[float]:
    """Seconds for Arm's model, and for tosapy's steady state on each target."""
    bits = [x.view(np.uint16) if x.dtype.kind == "V" else x for x in inputs]
    results: list[Any] = []

    def arm() -> None:
        results[:] = tosa_reference_model.run(data, bits)[0]

    graph = tosapy.load(data)
    sides: list[Callable[[], Any]] = [arm]
    for target in targets():
        with mock.patch.dict(os.environ, TOSAPY_NATIVE=target):
            sides.append(warmed_up(graph, inputs))
    with quiet():
        # The sides take turns, so that a machine whose speed drifts treats them alike.
        turns = [[median(side, budget, budget / 2) for side in sides] for _ in range(rounds)]
    if not (agreement := tosapy.verify(graph, results, inputs=inputs)):
        raise click.ClickException(f"the results differ: {agreement.reason}")
    if all(x.dtype.kind == "i" for x in results):
        for side in sides[1:]:
            if not all(map(np.array_equal, side().values(), results)):
                raise click.ClickException("a steady run differs from Arm's model")
    return list(map(statistics.median, zip(*turns, strict=True)))


def ms(time_taken: float) -> str:
    return f"{time_taken * 1e3:.{1 if time_taken > 0.003 else 2}f}"


def measured_apart(*arguments: object, **variables: str) -> Any:
    with mock.patch.dict(os.environ, variables):
        return json.loads(arm_tools.call(sys.executable, timing.__file__, *arguments).stdout)


def model_folders(shared: Path) -> list[Path]:
    return sorted(descriptor.parent for descriptor in shared.glob("models/*/desc.json"))


@functools.cache
def steady_times(folder: Path) -> list[float]:
    return side_by_side(*timing.network(folder), rounds=TURNS, budget=0.2)


def networks(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    yield "Steady", "Arm ms", *(cell for name in targets() for cell in (f"{name} ms", "ratio"))
    ratios = []
    for folder in model_folders(shared):
        arm, *ours = steady_times(folder)
        ratios.append([arm / each for each in ours])
        yield folder.name, ms(arm), *(x for each in ours for x in (ms(each), f"{arm / each:.1f}"))
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    yield "geometric mean", "", *(cell for mean in means for cell in ("", f"{mean:.1f}"))


def litert(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    """Beside XNNPACK, which is not bit-exact, on as many threads. A steady run keeps its bits."""
    from ai_edge_litert.interpreter import Interpreter

    yield "TFLite models", "LiteRT ms", "tosapy ms", "of LiteRT"
    rng, shares = np.random.default_rng(0), []
    for path in sorted(shared.glob("exports/tflite/*.tflite")):
        graph, theirs = tosapy.load(path), Interpreter(str(path), num_threads=thread_count())
        with quiet():
            theirs.allocate_tensors()
        (port,), results = theirs.get_input_details(), theirs.get_output_details()
        x = rng.integers(0, 128, port["shape"]).astype(port["dtype"])

        def invoke(
            theirs: Any = theirs, x: Any = x, port: Any = port, results: Any = results
        ) -> Any:
            theirs.set_tensor(port["index"], x)
            theirs.invoke()
            return [theirs.get_tensor(result["index"]) for result in results]

        ours, plain = warmed_up(graph, [x]), tosapy.Interpreter(graph, fast=False).run([x])
        if not all(map(np.array_equal, ours().values(), plain.values())):
            raise click.ClickException(f"a steady run of {path.name} differs from the plain one")
        turns = [[median(side) for side in (invoke, ours)] for _ in range(TURNS)]
        share = statistics.median(second / first for first, second in turns)
        shares += [share] if x.dtype.kind in "iu" else []
        times = map(statistics.median, zip(*turns, strict=True))
        yield path.stem, *(f"{time * 1e3:.3g}" for time in times), f"{share:.2f}"
    yield "geometric mean, int8", "", "", f"{statistics.geometric_mean(shares):.2f}"


def first_runs(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    """Load, plan and one run. With a baseline, each time is followed by its share of that one's."""
    baseline = click.get_current_context().params["baseline"]
    versions = [{}, {"PYTHONPATH": str(baseline.resolve().parent)}] if baseline else [{}]
    kinds = {"cold": "first in a process", "warm": "first of a graph", "steady": "steady"}
    heads = [(f"{name} ms", "of baseline")[: len(versions)] for name in kinds.values()]
    yield "First runs", "Arm ms", *(cell for head in heads for cell in head)
    for folder in model_folders(shared):
        turns = [
            [measured_apart("first_runs", folder, **version) for version in versions]
            for _ in range(TURNS)
        ]
        cells = []
        for kind in kinds:
            cells.append(ms(statistics.median(turn[0][kind] for turn in turns)))
            if baseline:
                cells.append(f"{statistics.median(a[kind] / b[kind] for a, b in turns):.2f}")
        yield folder.name, ms(steady_times(folder)[0]), *cells


def convolutions(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    rows = timing.convolution_rows(shared)
    yield f"{len(rows)} convolutions", "Arm ms", "tosapy ms", "ratio", "oneDNN ms", "of oneDNN"
    arm = {}
    for name, transposed in (("forward", False), ("transposed", True)):
        layers = (workloads.quantised_layer(row, transposed) for row in rows)
        times = (side_by_side(b"".join(encode(g, ".tosa")), [x], 1, 0.01) for g, x in layers)
        arm[name] = sum(each[0] for each in times)
    for target in targets():
        # oneDNN is held to the same instructions. Without VNNI its sums saturate, and ours do not.
        limit = {"ONEDNN_MAX_CPU_ISA": "AVX2"} if target == "avx2" else {}
        totals = measured_apart("beside_onednn", shared, TOSAPY_NATIVE=target, **limit)
        for name, (ours, theirs) in totals.items():
            beside = (ms(theirs), f"{ours / theirs:.2f}") if theirs else ("no PyTorch", "")
            yield f"{name}, {target}", ms(arm[name]), ms(ours), f"{arm[name] / ours:.1f}", *beside


def start(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    keywords = shared / "models" / "mlperf_kws_dscnn_int8"
    sides = (sys.executable, "-c", "import numpy"), (*TOSAPY, "run", keywords)
    turns = [[process(*command, repeats=1)[0] for command in sides] for _ in range(31)]
    floor, ours = map(statistics.median, zip(*turns, strict=True))
    ratio = statistics.median(second / first for first, second in turns)
    yield "Starting", "ms", "ratio"
    yield "import numpy", ms(floor), ""
    yield "tosapy run, on the keyword network", ms(ours), f"{ratio:.2f}"


def memory(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    yield "Peak memory", "MB", "MB if planned at once"
    for name, graph in workloads.hungry_graphs().items():
        tosapy.save(graph, scratch / "hungry.tosa", overwrite=True)
        command = *TOSAPY, "run", scratch / "hungry.tosa", "--random", 0
        usual = process(*command, repeats=1)[1]
        with mock.patch.dict(os.environ, TOSAPY_PLAN="always"):
            yield name, round(usual), round(process(*command, repeats=1)[1])


def commands(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    yield "Whole processes", "Arm ms", "MB", "tosapy ms", "MB", "ratio"
    for folder in model_folders(shared):
        copy = shutil.copytree(folder, scratch / folder.name, copy_function=shutil.copyfile)
        copy.chmod(0o755)
        theirs = process(MODEL, "--test_desc", copy / "desc.json", repeats=3)
        ours = process(*TOSAPY, "run", folder, repeats=3)
        figures = ms(theirs[0]), round(theirs[1]), ms(ours[0]), round(ours[1])
        yield folder.name, *figures, f"{theirs[0] / ours[0]:.1f}"


def unpacked(shared: Path, name: str, scratch: Path) -> Path:
    with tarfile.open(shared / "corpus" / f"{name}.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    return scratch / name


def first_test(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    folder = unpacked(shared, "first-test", scratch)
    tensors = folder / "input-0.json", folder / "Conformance-result-0.json"
    load = "import json, sys; [json.load(open(name)) for name in sys.argv[1:]]"
    floor = process(sys.executable, "-c", load, *tensors, repeats=9)
    ours = process(*TOSAPY, "run", folder, repeats=9)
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
    ours, _ = process(*TOSAPY, "conform", copy, "--strict", jobs)
    yield f"{len(descriptors)} small tests", "tests/s", "ratio"
    yield "tosapy conform", round(len(descriptors) / ours), ""
    launchers = arm_tools.SCRIPTS / MODEL.name, arm_tools.SCRIPTS / "tosa_verify"
    installed = ("--ref-model-path", launchers[0], "--verify-path", launchers[1])
    folders = [suite / path.parent.relative_to(copy) for path in descriptors]
    module, rate = "tosa_tools.runner.tosa_refmodel_sut_run", len(descriptors) / ours
    for name, flags, tests in (
        ("its commands", installed, folders[::HARNESS_SAMPLE]),
        ("the native programs", (), folders),
    ):
        arm = len(tests) / seconds(
            functools.partial(arm_tools.harness, tests, results, module, jobs, *flags)
        )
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
        return process(*TOSAPY, "run", batched, "-i", f"{tensor.name}={scratch / 'x.npy'}")

    def by_length(length: int) -> tuple[float, float]:
        tosapy.save(workloads.chain(length), scratch / "chain.tosa", overwrite=True)
        return process(*TOSAPY, "run", scratch / "chain.tosa", "--random", 0, repeats=1)

    for name, measure, size in (("batch", by_batch, 200), ("operators", by_length, 10_000)):
        small, large = measure(size), measure(10 * size)
        figures = ms(small[0]), round(small[1]), ms(large[0]), round(large[1])
        yield f"{name}: {size:,} then {10 * size:,}", *figures, f"{large[0] / small[0]:.1f}"


def verdicts(shared: Path, scratch: Path) -> Iterator[Sequence[object]]:
    """`verify` on Arm's result, and on 1.5 times that, in steady runs of the graph."""
    yield "Verdicts", "steady ms", "pass ms", "runs", "gross failure ms", "runs"
    for name in ("resnet18_trunk_fp32", "minilm2_fp16"):
        data, inputs = timing.network(shared / "models" / name)
        graph, right = tosapy.load(data), np.load(shared / "models" / name / "expected_0.npy")
        results = {"passed": right, "failed": right * right.dtype.type(1.5)}
        judges = [
            functools.partial(tosapy.verify, graph, [x], inputs=inputs) for x in results.values()
        ]
        if [judge().verdict for judge in judges] != list(results):
            raise click.ClickException(f"a verdict on {name} is wrong")
        sides: list[Callable[[], object]] = [warmed_up(graph, inputs), *judges]
        turns = [[median(side, 0.5) for side in sides] for _ in range(TURNS)]
        steady, *times = map(statistics.median, zip(*turns, strict=True))
        yield name, ms(steady), *(x for each in times for x in (ms(each), f"{each / steady:.1f}"))


MAIN_PARTS = networks, litert, first_runs, verdicts, convolutions, start, memory
PARTS = {part.__name__: part for part in (*MAIN_PARTS, commands, first_test, batch, growth)}


def processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "all"]))
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another checkout, in a folder called tosapy, to compare the networks' times with.",
)
def main(shared: Path, parts: tuple[str, ...], baseline: Path | None) -> None:
    if baseline and baseline.resolve().name != "tosapy":
        raise click.BadParameter("the folder must be called tosapy", param_hint="--baseline")
    blas = next(pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    click.echo(
        f"{processor()}, with the target {targets()[0]} on {thread_count()} threads\n"
        f"Python {platform.python_version()}, NumPy {np.__version__}, {blas['internal_api']} "
        f"{blas['version']} with the {blas.get('architecture')} kernel "
        f"on {blas['num_threads']} threads"
    )
    chosen = PARTS.values() if "all" in parts else [PARTS[name] for name in parts] or MAIN_PARTS
    for part in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            click.echo(f"\n{table(list(part(shared.resolve(), Path(scratch))))}")


if __name__ == "__main__":
    main()
