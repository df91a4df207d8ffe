"""What the parts of the fast pass know about a block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...schema.ir.nodes import Node
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ..arithmetic.integers import extent
from ..runtime.executor import Execution
from ..validation.graph import CheckedBlock

_BLOCK = 1 << 23  # elements


class Context:
    def __init__(self, block: CheckedBlock, constants: dict[Tensor, Array], run: Execution) -> None:
        self.block = block
        self.constants = constants
        self.run = run  # for plain kernels at planning time; it raises on any REQUIRE
        self.outputs = set(block.outputs)
        self.ranges: dict[Tensor, tuple[int, int]] = {}  # that hold even after a failed REQUIRE
        self._spare = np.empty(0, np.float32)
        self.consumers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in block.nodes:
            for tensor in node.inputs:
                self.consumers[tensor].append(node)

    def values(self, tensors: Sequence[Tensor]) -> list[Array] | None:
        """The tensors' values, if they are all constant."""
        if not all(tensor in self.constants for tensor in tensors):
            return None
        return [self.constants[tensor] for tensor in tensors]

    def range_of(self, tensor: Tensor) -> tuple[int, int]:
        """The least and the largest value that an integer tensor can hold."""
        if tensor in self.constants:
            return extent(self.constants[tensor])
        return self.ranges.get(tensor, (tensor.dtype.low, tensor.dtype.high))

    def fp32_copy(self, array: Array) -> Array:
        """Weights share large blocks, which get huge pages and so fill several times as fast."""
        if array.size < _BLOCK // 256:
            return array.astype(np.float32)
        if array.size > len(self._spare):
            self._spare = np.empty(max(_BLOCK, array.size), np.float32)
        copy, self._spare = (
            self._spare[: array.size].reshape(array.shape),
            self._spare[array.size :],
        )
        copy[...] = array
        return copy

    def sole_consumer(self, node: Node, op: str) -> Node | None:
        """The `op` that alone reads this node's output, as its first operand."""
        consumers = self.consumers[node.output]
        if len(consumers) != 1 or node.output in self.outputs:
            return None
        (consumer,) = consumers
        fits = consumer.op == op and consumer.inputs[0] is node.output
        return consumer if fits and consumer not in self.block.late else None
