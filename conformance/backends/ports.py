"""The inputs and outputs of a compiled graph, as bare memory."""

from __future__ import annotations

from ...interpreter.engine import Engine, Settings
from ...schema.errors import TosaError
from ...schema.graph.graph import Graph
from ...schema.written.blocks import Tensor
from ..cases.descriptor import VALID
from ..verdicts import UNREADABLE
from .interface import Inputs
from .termination import StoppedError, Termination, UntranslatableError


def static_ports(graph: Graph, inputs: Inputs) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs, with the shapes that these arrays give them."""
    try:
        main = Engine(graph, Settings(keep_going=True)).validation_for(inputs).main
    except TosaError:  # what tosapy finds wrong must not count as found by the compiler
        raise StoppedError(Termination(VALID, "accepted the graph")) from None
    for tensor in (*main.inputs, *main.outputs):
        if tensor.dtype.element or not tensor.is_static:
            raise UntranslatableError(f"{tensor.name!r} ({tensor.describe()}) has no plain buffer")
    return list(main.inputs), list(main.outputs)


def check_size(data: bytes, needed: int, what: str) -> None:
    if len(data) != needed:
        account = f"returned {len(data):,} bytes for {what}, and not {needed:,}"
        raise StoppedError(Termination(None, account, cause=UNREADABLE))
