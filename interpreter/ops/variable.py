"""Variable operators. The attribute `variable` is the tensor that declares the variable."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Node
from ...schema.numerics.dtypes import Array
from ..accuracy import exact
from ..op import Call, Kind, Op, declared_shapes
from ..rules import Faults, error_if, require

VARIABLE_OPERAND = error_if("variable_operand", "A variable operator names its variable's tensor")
VARIABLE_DECLARED = require("variable_declared", "A variable is declared, once in a run")
VARIABLE_WRITTEN = require("variable_written", "A variable has a value before it is read")
VARIABLE_MATCHES = require("variable_matches", "A value has its variable's shape and type")


def _check(node: Node) -> Faults:
    if "variable" not in node.attrs:
        yield VARIABLE_OPERAND("it does not name a variable tensor among its operands")


def _usable(call: Call, operand: Tensor) -> bool:
    variable: Tensor = call.attrs["variable"]
    if variable.variable is None:
        call.fail(VARIABLE_DECLARED, "is not declared as a variable", variable)
    elif operand.dtype is not variable.dtype or not operand.may_match(variable):
        problem = f"is {variable.describe()}, but {operand.name!r} is {operand.describe()}"
        call.fail(VARIABLE_MATCHES, problem, variable)
    else:
        return True
    return False


def _declare(call: Call) -> tuple[()]:
    variable = call.attrs["variable"]
    if call.effects.declared_variables.setdefault(variable.variable, call.node) is not call.node:
        call.fail(VARIABLE_DECLARED, "is declared a second time", variable)
    return ()


def _read(call: Call) -> Array:
    variable, output = call.attrs["variable"], call.node.output
    if _usable(call, output):
        if variable.variable in call.effects.variables:
            return call.effects.variables[variable.variable]
        call.fail(VARIABLE_WRITTEN, "is read before it has a value", variable)
    return np.zeros([abs(size) for size in output.shape], output.dtype.numpy)


def _write(call: Call, value: Array) -> tuple[()]:
    if _usable(call, call.node.inputs[0]):
        call.effects.variables[call.attrs["variable"].variable] = value.copy()
    return ()


_variable = partial(
    Op, checks=(_check,), shapes=declared_shapes, kind=Kind.VARIABLE, accuracy=exact
)

OPS = {
    "VARIABLE": _variable(_declare),
    "VARIABLE_READ": _variable(_read),
    "VARIABLE_WRITE": _variable(_write),
}
