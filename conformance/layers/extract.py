"""Cutting one operator out of a run, as a test of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...interpreter.catalogue import record_of
from ...interpreter.engine import Settings, machine_limits
from ...interpreter.graphs.cut import cut_out
from ...interpreter.op import Kind
from ...interpreter.runtime.executor import Event
from ...schema.disk.files import PathLike
from ...schema.errors import InputError, suggestion
from ...schema.graph.graph import Graph
from ...schema.limits import Limits
from ..cases.descriptor import UNPREDICTABLE, VALID, Case
from ..cases.dump import Labeller
from ..cases.loaded import LoadedCase, open_test
from ..cases.writer import write_case
from ..judging.judge import Judge


class _FoundError(Exception):
    """Ends the run at the wanted operator."""

    def __init__(self, event: Event) -> None:
        self.event = event


def extract(
    test: PathLike | Graph,
    tensor: str,
    folder: PathLike,
    *,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    random: int | None = None,
    overwrite: bool = False,
    version: str | None = None,
    limits: Limits | None = None,
) -> None:
    """Write a test folder for the operator that produces `tensor`, in the graph's own version.

    Inside a loop, `tensor` means the first iteration, and `BLOCK@N/NAME` another.
    """
    case, graph = open_test(test, version)
    folder = Path(folder)
    if case.descriptor and folder.resolve() == case.folder.resolve():
        raise InputError(f"{folder} is the test itself; extract into another folder")
    settings = Settings(keep_going=True, limits=limits)
    with machine_limits():
        loaded = LoadedCase(case, graph, settings, inputs, random)
        small, given = cut_out([_find(loaded, tensor)], loaded.engine.validation)
        alone = LoadedCase(Case(folder, folder), small, settings, given)
        ran = alone.run()
        status = UNPREDICTABLE if ran.violations else VALID
        extra = {"expected_failure": False, "expected_return_code": status}
        files = {
            "ifm_file": [(t, f"input-{n}.npy") for n, t in enumerate(small.inputs)],
            "ofm_file": [(t, f"result-{n}.npy") for n, t in enumerate(small.outputs)],
        }
        if status == VALID:
            files["expected_result_file"] = [(t, f"expected-{f}") for t, f in files["ofm_file"]]
            extra |= Judge(alone).compliance()
    arrays = {"ifm_file": given, "expected_result_file": ran.outputs}
    write_case(folder, small, "test.tosa", extra, files, arrays, overwrite)


def _find(loaded: LoadedCase, name: str) -> Event:
    labeller, seen = Labeller(), set()
    in_main = name in loaded.graph.main.by_name

    def watch(event: Event) -> None:
        for item in labeller.label(event):
            seen.add(item.label)
            if item.label == name or (item.tensor.name == name and not in_main):
                if event.node is None or record_of(event.node).kind is Kind.VARIABLE:
                    raise InputError(f"{name!r} is an input or a variable, so no operator makes it")
                raise _FoundError(event)

    try:
        loaded.run(watcher=watch)
    except _FoundError as found:
        return found.event
    raise InputError(f"this run computes no tensor {name!r}{suggestion(name, seen)}")
