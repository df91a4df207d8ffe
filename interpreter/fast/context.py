"""What the parts of the fast pass know about a block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array
from ..op import SUMS
from ..ops import OPS
from ..runtime.executor import Execution
from ..runtime.memory import size_in_bytes
from ..validation.graph import CheckedBlock
from .store import Store


class Context:
    """What the parts of the fast pass know about one block."""

    def __init__(
        self, block: CheckedBlock, constants: dict[Tensor, Array], run: Execution, store: Store
    ) -> None:
        self.block = block
        self.constants = constants
        self.run = run  # for plain kernels at planning time; it raises on any REQUIRE
        self.store = store
        self.outputs = set(block.outputs)

    @cached_property
    def most_rows(self) -> int:
        """The most output positions of any layer of sums."""
        layers = [node for node in self.block.nodes if OPS[node.op].kind in SUMS]
        return max((math.prod(node.output.shape[:-1]) for node in layers), default=0)

    def values(self, tensors: Sequence[Tensor]) -> list[Array] | None:
        """The tensors' values, if they are all constant."""
        if not all(tensor in self.constants for tensor in tensors):
            return None
        return [self.constants[tensor] for tensor in tensors]

    def may_wait(self, node: Node) -> bool:
        """Whether it may run later: its operands take no more memory meanwhile than its result."""
        operands = {tensor for tensor in node.inputs if tensor not in self.constants}
        return sum(map(size_in_bytes, operands)) <= size_in_bytes(node.output)

    @cached_property
    def following(self) -> dict[Node, Node]:
        """The node that runs next, once constants are folded."""
        left = [n for n in self.block.nodes if not (n.outputs and n.output in self.constants)]
        return dict(pairwise(left))

    def sole_consumer(self, node: Node, op: str) -> Node | None:
        """The `op` that alone reads this node's output, as its first operand."""
        consumers = self.block.readers[node.output]
        if len(consumers) != 1 or node.output in self.outputs:
            return None
        (consumer,) = consumers
        fits = consumer.op == op and consumer.inputs[0] is node.output
        return consumer if fits and consumer not in self.block.late else None
