"""Cutting one operator out of a run, as a test of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...interpreter import values
from ...interpreter.engine import Settings, machine_limits
from ...interpreter.executor import Event
from ...interpreter.ops.control_flow import called_blocks
from ...interpreter.validation import Validation
from ...schema import dtypes
from ...schema.blocks import CONSTANT_OPS, Block, Tensor
from ...schema.builder import BlockBuilder, graph_of
from ...schema.dtypes import Array
from ...schema.errors import InputError, suggestion
from ...schema.files import PathLike
from ...schema.graph import Graph
from ...schema.layout import Document
from ...schema.limits import Limits
from ...schema.nodes import Node
from ..bench import Bench, open_test
from ..case_writer import write_case
from ..descriptor import UNPREDICTABLE, VALID, Case
from ..judge import Judge
from .dump import Labeller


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
        bench = Bench(case, graph, settings, inputs, random)
        small, given = _cut_out(_find(bench, tensor), bench.engine.validation)
        alone = Bench(Case(folder, folder), small, settings, given)
        outcome = alone.run()
        status = UNPREDICTABLE if outcome.violations else VALID
        extra = {"expected_failure": False, "expected_return_code": status}
        files = {
            "ifm_file": [(t, f"input-{n}.npy") for n, t in enumerate(small.inputs)],
            "ofm_file": [(t, f"result-{n}.npy") for n, t in enumerate(small.outputs)],
        }
        if status == VALID:
            files["expected_result_file"] = [(t, f"expected-{f}") for t, f in files["ofm_file"]]
            extra |= Judge(alone).compliance()
    arrays = {"ifm_file": given, "expected_result_file": outcome.outputs}
    write_case(folder, small, "test.tosa", extra, files, arrays, overwrite)


def _find(bench: Bench, name: str) -> Event:
    labeller, seen = Labeller(), set()
    in_main = name in bench.graph.main.by_name

    def watch(event: Event) -> None:
        for item in labeller.label(event):
            seen.add(item.label)
            if item.label == name or (item.tensor.name == name and not in_main):
                if event.node is None or event.node.op.startswith("VARIABLE"):
                    raise InputError(f"{name!r} is an input or a variable, so no operator makes it")
                raise _FoundError(event)

    try:
        bench.run(watcher=watch)
    except _FoundError as found:
        return found.event
    raise InputError(f"this run computes no tensor {name!r}{suggestion(name, seen)}")


def _cut_out(event: Event, validation: Validation) -> tuple[Graph, dict[str, Array]]:
    """The one-operator graph, and its inputs. Constants and parameters stay in the graph."""
    node, graph = event.node, validation.graph
    assert node is not None
    home = next(block for block in graph.blocks if node.written in block.operators)
    constants = {name for o in home.operators if o.op in CONSTANT_OPS for name in o.outputs}
    out = BlockBuilder(graph.layout, "main")

    def concrete(name: str, tensor: Tensor, array: Array) -> Tensor:
        return Tensor(name, array.shape, tensor.dtype)

    inputs: list[str] = []
    given: dict[str, Array] = {}
    operands = zip(node.written.inputs, node.inputs, event.inputs, strict=False)
    for position, (name, declared, array) in enumerate(operands):
        tensor = concrete(name, declared, array)
        if name in out.names:
            continue
        if name in constants or position in node.parameters or tensor.dtype is dtypes.SHAPE:
            out.define(tensor, array)
        else:
            inputs.append(out.declare(tensor))
            given |= {part.name: x for part, x in values.split(tensor, array)}
    if node.op in CONSTANT_OPS:
        outputs = [out.define(node.output, event.outputs[0])]
    else:
        written = graph.written[home]["operators"][node.position]
        results = zip(written.get("outputs", ()), node.outputs, event.outputs, strict=False)
        outputs = [out.declare(concrete(out.fresh(name), t, array)) for name, t, array in results]
        out.operators.append(written | {"outputs": outputs})
    called = []
    for name, block in _called(node, validation).items():
        called.append(graph.written[block] | {"name": name})
        _define_borrowed_constants(block, called[-1], out)
    blocks: list[Document] = [out.finish(inputs, outputs), *called]
    return graph_of(blocks, graph.layout), given


def _define_borrowed_constants(block: Block, written: Document, out: BlockBuilder) -> None:
    """Constants that a called block takes from its caller, which is left behind."""
    for operator in block.operators[len(written.get("operators", ())) :]:
        tensor = block.by_name[operator.outputs[0]]
        if tensor.name not in out.names:
            out.define(tensor, tensor.decode())


def _called(node: Node, validation: Validation) -> dict[str, Block]:
    found, pending = {}, called_blocks(node)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = block = validation.graph.callable_blocks[name]
            pending += [n for inner in validation.blocks[block].nodes for n in called_blocks(inner)]
    return found
