"""The test harness around TOSA: what it prints or checks becomes an output of the graph.

That covers the library of `mlir-runner`, and IREE's `check` dialect. Scalars and buffers belong to
the host program. No operator may take one, so a timer cannot change a result and is skipped.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph.blocks import Filling, Tensor
from ...graph.graph import Expectation
from ...numerics.dtypes import BOOL
from .blocks import BlockDraft, Declarations
from .syntax import BUFFER_OPERATIONS, SCALAR_ARITHMETIC, Elements, Operation
from .translation import Translation

_ALMOST_EQUAL = {"atol": 1e-4, "rtol": 0.0}  # IREE's defaults


class _Observed(NamedTuple):
    """A tensor that is printed or, if it has an `expectation`, checked."""

    tensor: Tensor
    step: Translation
    expectation: Expectation | None = None
    is_in_branch: bool = False


class Harness:
    """Reads the operations of a harness, and keeps what they observe in each block."""

    def __init__(self, declared: Declarations) -> None:
        self.declared = declared
        self.shared = declared.shared
        self.observed: dict[BlockDraft, list[_Observed]] = defaultdict(list)

    def takes(self, operation: Operation) -> bool:
        name = operation.name
        if name in ("arith.constant", "util.unfoldable_constant"):
            return not isinstance(operation.attributes.get("value"), Elements)
        if name == "func.call":
            return self.declared.module.calls_the_runner(operation)
        return name.startswith("check.") or name in (
            *BUFFER_OPERATIONS,
            *SCALAR_ARITHMETIC,
            "vector.print",
        )

    def read(self, operation: Operation, operands: list[Tensor], block: BlockDraft) -> list[Tensor]:
        shared, name = self.shared, operation.name
        step = Translation(
            "", operation, self.declared.scanner, operands, [], dict(operation.attributes)
        )
        shared.depart("test_harness", operation, "it belongs to a test harness")
        number = None
        if name.startswith("check."):
            self._check(step, block)
        elif name == "func.call" and "Memref" in self.declared.module.symbol(operation, "callee"):
            self.observed[block].append(_Observed(self._tensor(step, 0, 1), step))
        elif name.endswith("constant"):
            number = step.number("value", step.take("value"))
        elif name not in BUFFER_OPERATIONS and not all(x in shared.host for x in operands):
            raise step.unsupported("takes a tensor here, and is not a TOSA operation")
        results = [Tensor(name, (), stated.dtype) for stated in operation.result_types]
        shared.host |= dict.fromkeys(results, number)
        if name in BUFFER_OPERATIONS:
            shared.cast_from |= dict(zip(results, operands, strict=False))
        return results

    def _tensor(self, step: Translation, position: int, count: int) -> Tensor:
        """The tensor behind an operand. Casts that nothing else uses are left out."""
        if len(step.inputs) != count:
            raise step.error(f"has {len(step.inputs)} operands, but takes {count}")
        tensor = step.inputs[position]
        while tensor in self.shared.cast_from:
            self.shared.absorbed.add(tensor)
            tensor = self.shared.cast_from[tensor]
        if tensor in self.shared.host:
            raise step.unsupported("takes a value that is no tensor")
        return tensor

    def _check(self, step: Translation, block: BlockDraft) -> None:
        kind = step.operation.name.removeprefix("check.expect_")
        atol, rtol = (self._tolerance(step, n) if "almost" in kind else 0.0 for n in _ALMOST_EQUAL)
        if kind in ("true", "false", "all_true"):
            actual = self._truth(step, block, is_scalar=kind != "all_true")
            data = memoryview(bytes([kind != "false"]))
            wanted = Tensor("", actual.shape, BOOL, data=data, filling=Filling.SPLAT)
        elif kind.endswith("_const"):
            actual, literal = self._tensor(step, 0, 1), step.take("value")
            if not isinstance(literal, Elements):
                raise step.error("needs a value such as dense<1> : tensor<2xi8>")
            wanted = self.declared.holding(step.inputs[0], literal, step.operation)
        else:
            actual, wanted = self._tensor(step, 0, 2), self._tensor(step, 1, 2)
            if actual is wanted or actual.dtype is not wanted.dtype:
                raise step.error("needs two different values of one type")
            if actual in self.shared.constants and wanted not in self.shared.constants and not rtol:
                actual, wanted = wanted, actual
            self.shared.used.add(wanted)
        if actual.dtype.element:
            raise step.unsupported("cannot compare block-scaled tensors")
        expectation = Expectation("", wanted, atol, rtol, self.shared.where(step.operation))
        self.observed[block].append(_Observed(actual, step, expectation))

    def _tolerance(self, step: Translation, name: str) -> float:
        value = step.number(name, step.take(name)) if name in step.stated else _ALMOST_EQUAL[name]
        if not 0 <= value < math.inf:
            raise step.error(f"has the {name} {value}, which must be from 0 up, and finite")
        return value

    def _truth(self, step: Translation, block: BlockDraft, is_scalar: bool) -> Tensor:
        """Whether each element of the operand is other than zero."""
        if is_scalar:
            numbers = [self.shared.host.get(operand) for operand in step.inputs]
            if len(numbers) != 1 or numbers[0] is None:
                raise step.unsupported("needs one scalar, and only a constant one can be read")
            return block.constant(step, "operand", np.array(bool(numbers[0])), BOOL)
        tensor = self._tensor(step, 0, 1)
        if not tensor.is_static:
            raise step.unsupported("needs a tensor of a fixed shape")
        if tensor.dtype is BOOL:
            return tensor
        return block.implied(step, "CAST", [tensor], Tensor("operand", tensor.shape, BOOL))

    def leave_regions(
        self,
        step: Translation,
        outer: BlockDraft,
        regions: Sequence[tuple[BlockDraft, list[Tensor]]],
    ) -> None:
        """Make each check in a branch one more result, which the other branch gives as expected."""
        for block, _ in regions:
            for seen in self.observed.pop(block, ()):
                wanted = seen.expectation and seen.expectation.value
                if step.op != "COND_IF" or not (wanted and wanted.has_value):
                    raise seen.step.unsupported(f"cannot be read inside {step.operation.name}")
                for other, results in regions:
                    is_own = other is block
                    results.append(
                        seen.tensor if is_own else other.implied(seen.step, "CONST", [], wanted)
                    )
                name = self.shared.reserved.fresh(f"check_line{seen.step.operation.line}")
                step.outputs.append(Tensor(name, wanted.shape, wanted.dtype))
                self.observed[outer].append(
                    seen._replace(tensor=step.outputs[-1], is_in_branch=True)
                )

    def outputs(
        self, main: BlockDraft, returned: list[Tensor]
    ) -> tuple[list[Tensor], list[Expectation]]:
        """The function's results, and then what it observes. Each check has an output to itself."""
        outputs, expectations = dict.fromkeys(returned), {}
        checks = [seen for seen in self.observed[main] if seen.expectation]
        if checks and all(seen.is_in_branch for seen in checks):
            raise checks[0].step.unsupported("may never run, and no check outside a branch would")
        for tensor, step, expectation, _ in self.observed[main]:
            if expectation and tensor in expectations:
                copy = Tensor("again", tensor.shape, tensor.dtype, tensor.ranked)
                tensor = main.implied(step, "IDENTITY", [tensor], copy)
            outputs[tensor] = None
            if expectation:
                expectations[tensor] = expectation._replace(output=tensor.name)
        return [*returned, *list(outputs)[len(set(returned)) :]], list(expectations.values())
