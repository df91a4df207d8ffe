"""The text that `dump_intermediates` asks for: each operator, with the values that it made."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from ...interpreter.runtime.executor import Event, Watcher
from ...schema.disk.files import file_errors
from ...schema.errors import InputError
from ...schema.ir.nodes import Literal
from ...schema.numerics.dtypes import Array, Shape
from ...schema.numerics.floats import widen
from ...schema.written.blocks import Tensor
from ...schema.written.parts import split_parts


@contextlib.contextmanager
def intermediates_log(wanted: bool, file: str | None, fp_format: str) -> Iterator[Watcher | None]:
    """A watcher that prints to `file` or to stderr, if one is `wanted`."""
    if wanted and not re.fullmatch(r"[-+0 ]?\d{0,2}(\.\d{1,2})?", fp_format):
        raise InputError(f"fp_format should be a width and precision like 0.5, not {fp_format!r}")
    with contextlib.ExitStack() as opened:
        stream = sys.stderr
        if file:
            with file_errors("write", Path(file)):
                stream = opened.enter_context(Path(file).open("w", encoding="utf-8"))
        yield partial(_print_event, stream, f"%{fp_format}f") if wanted else None


def _print_event(stream: TextIO, float_format: str, event: Event) -> None:
    if event.node is None:
        return
    print(f"Node type: {event.node.written.op} ID: {event.node.position}", file=stream)
    for position, tensor in enumerate(event.node.inputs):
        if not isinstance(tensor, Literal):
            print(f"    Input[{position}]  {_heading(tensor, tensor.shape)}", file=stream)
    made = list(zip(event.tensors, event.outputs, strict=True))
    for position, (tensor, array) in enumerate(made):
        print(f"   Output[{position}]  {_heading(tensor, array.shape)}", file=stream)
    for tensor, whole in made:
        for part, array in split_parts(tensor, whole):
            print(_heading(part, array.shape), file=stream)
            is_float = part.dtype.is_float
            values = widen(array, part.dtype) if is_float else array
            stream.writelines(_rows(values, float_format if is_float else "%d"))
            print(file=stream)


def _heading(tensor: Tensor, shape: Shape) -> str:
    sizes = "".join(f"{size}, " for size in shape)
    facts = f"DType={tensor.dtype.name} isValid=1 Rank={len(shape)} Shape=[{sizes}]"
    return f"Name: {tensor.name} {facts}"


def _rows(values: Array, number_format: str) -> Iterator[str]:
    yield "["
    if values.ndim > 1:
        for row in values:
            yield from _rows(row, number_format)
    else:
        yield "".join(f" {number_format % value} " for value in values.reshape(-1).tolist())
    yield "]\n"
