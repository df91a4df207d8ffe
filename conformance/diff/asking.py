"""Asking a back end for the tensors of a run, and finding a fault that only fusion shows."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from ...interpreter.catalogue import record_of
from ...interpreter.op import Kind
from ...schema.disk.files import read_file
from ...schema.errors import InputError, UnpredictableError, plural, quoted
from ...schema.formats.mlir.scanner import is_tflite
from ...schema.graph.assembler import with_outputs
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import SHAPE
from ..backends.staging import as_declared, hand_over
from ..backends.target import Target
from ..backends.termination import Implementation, Layers, Termination
from ..cases.descriptor import UNPREDICTABLE, VALID, open_case
from ..cases.loaded import LoadedCase
from ..cases.writer import GRAPH_FILE, write_test
from ..tensors.files import read_tensor, write_stored
from .findings import Diff
from .pairing import TheirFiles

Compare = Callable[[TheirFiles, bool], Diff]  # the files, and whether to isolate


def diff_with_backend(target: Target, loaded: LoadedCase, compare: Compare, isolate: bool) -> Diff:
    """Compare every tensor. If all agree, let the back end fuse operators again."""
    if target.name.lower() == "litert":
        with _layers_of_litert(target, loaded) as files:
            found = compare(files, isolate)
        merged = [unquote(file.removesuffix(".npy")) for file in found.unmatched]
        notes = [f"No single tensor stands for the layers {quoted(merged)}."] if merged else []
        return replace(found, unmatched=(), notes=[*found.notes, *notes])
    main = loaded.engine.validation.main
    inner = _inner_tensors(loaded)
    with target.open() as implementation:

        def without(hidden: Collection[str], isolate: bool = True) -> Diff:
            asked = [name for name in inner if name not in hidden]
            with _results(implementation, loaded, asked) as files:
                return compare(files, isolate)

        found = without((), isolate)
        if found.differing or not inner:
            return found
        # A small fault may fade before the output, so later runs leave less to fuse.
        within_layers = [
            name
            for name in inner
            if not any(map(_is_product, main.readers.get(main.tensors[name], ())))
        ]
        sums = [name for name in inner if _is_product(main.producers[name])]
        for hidden in dict.fromkeys(map(tuple, (inner, within_layers, sums))):
            if hidden and (fused := without(hidden)).differing:
                return _smallest_group(hidden, fused, without)
    note = "The back end also agrees when it is asked for fewer tensors, and so is free to fuse."
    return replace(found, notes=[note, *found.notes])


def _inner_tensors(loaded: LoadedCase) -> list[str]:
    """The results in the main block that the graph could give as outputs, but does not."""
    declared, main = loaded.graph.main, loaded.engine.validation.main
    return [
        tensor.name
        for node in main.nodes
        if record_of(node).kind not in (Kind.CONSTANT, Kind.SHAPE, Kind.VARIABLE)
        for tensor in node.outputs
        if tensor.dtype is not SHAPE and tensor.name not in declared.outputs
        if tensor.name in declared.by_name and declared.by_name[tensor.name].variable is None
    ]


def _is_product(node: Node) -> bool:
    return record_of(node).kind in (Kind.CONVOLUTION, Kind.MATRIX_PRODUCT)


def _smallest_group(
    hidden: Sequence[str], failure: Diff, without: Callable[[Collection[str]], Diff]
) -> Diff:
    """The run that still fails with the fewest of the `hidden` tensors not asked for."""

    def still_fails(fewer: Sequence[str]) -> bool:
        nonlocal failure
        found = without(fewer)
        failure = found if found.differing else failure
        return bool(found.differing)

    for _ in ("the end", "the start"):
        passing, failing = 0, len(hidden)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            passing, failing = (
                (passing, middle) if still_fails(hidden[:middle]) else (middle, failing)
            )
        hidden = hidden[:failing][::-1]
    for name in hidden[1:-1]:  # another branch may run between the operators of the group
        if still_fails(fewer := [other for other in hidden if other != name]):
            hidden = fewer
    note = (
        "Each operator is right when the back end must give its result. It is wrong only without "
        f"{plural(len(hidden), 'tensor')}, first {hidden[0]!r}, which suggests fusion."
    )
    return replace(failure, notes=[note, *failure.notes])


@contextlib.contextmanager
def _results(
    implementation: Implementation, loaded: LoadedCase, asked: Sequence[str]
) -> Iterator[TheirFiles]:
    """The outputs and the `asked` tensors, in a new folder, so that none can be stale."""
    graph = with_outputs(loaded.graph, asked)
    variables = {loaded.engine.variable(name)[1]: x for name, x in loaded.variables.items()}
    with tempfile.TemporaryDirectory(prefix="tosapy-", ignore_cleanup_errors=True) as scratch:
        folder, name = (
            Path(scratch, "asked"),
            "test.mlir" if graph.layout.is_dialect else GRAPH_FILE,
        )
        write_test(folder, graph, loaded.inputs, graph_name=name, variables=variables)
        options = replace(loaded.options.without_scales(), version=None, function=None)
        test = LoadedCase(open_case(folder), graph, options)
        handover = hand_over(test, implementation.graph_formats, Path(scratch))
        _check(implementation.run(handover), loaded, plural(len(graph.outputs), "tensor"))
        paths = test.output_paths(handover.out)
        shapes = test.resolved.main.tensors
        for tensor, path in paths:  # a file may lack its batch axis, but a back end's result not
            stated, found = shapes.get(tensor.name, tensor), read_tensor(path, tensor).shape
            if stated.accepts((1, *found)):
                raise InputError(
                    f"nothing to compare: the back end gave {tensor.name!r} the shape "
                    f"{list(found)}, and not {list(stated.shape)}"
                )
        for tensor, path in paths if handover.is_signless else ():
            if tensor.dtype.numpy.kind == "u":
                write_stored(path, as_declared(read_tensor(path, tensor), tensor))
        yield TheirFiles(handover.out, loaded, {path.name: tensor.name for tensor, path in paths})


@contextlib.contextmanager
def _layers_of_litert(target: Target, loaded: LoadedCase) -> Iterator[TheirFiles]:
    model = loaded.case.graph_file
    if not (model.is_file() and is_tflite(memoryview(read_file(model)))):
        raise InputError("--backend litert runs a TFLite model, so TEST must be a .tflite file")
    inputs = [loaded.inputs[tensor.name] for tensor in loaded.graph.inputs]
    with target.open() as litert, tempfile.TemporaryDirectory(prefix="tosapy-") as scratch:
        request = Layers(model.absolute(), inputs, loaded.graph.main.outputs, Path(scratch))
        _check(litert.run(request), loaded, "its layers")
        yield TheirFiles(request.out, loaded, None)


def _check(termination: Termination, loaded: LoadedCase, wanted: str) -> None:
    if termination.status == UNPREDICTABLE and (violations := loaded.run().violations):
        raise UnpredictableError(violations)
    if termination.status != VALID:
        problem = f"nothing to compare: asked for {wanted}, the back end {termination.account}"
        raise InputError(termination.explained(problem))
