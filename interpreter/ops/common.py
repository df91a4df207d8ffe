"""Checks and small kernels that several chapters use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...schema.graph.nodes import Node
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, Shape
from ...schema.numerics.floats import as_wider, widen
from ..accuracy import AccuracyRule
from ..op import Call, Check, Kind, Op
from ..rules import Faults, error_if

ZERO_POINT = error_if("zero_point", "Only int8 tensors have a zero point other than 0")
AXIS_RANGE = error_if("axis_range", "The axis is one of the input's")
ENUM_VALUE = error_if("enum_value", "A mode or block size is one that the operator defines")
SHAPES_AGREE = error_if("shapes_agree", "Operands agree on each dimension that they share")
BROADCAST = error_if("broadcast", "Broadcast operands have equal ranks; only size 1 stretches")
WHOLE_BLOCKS = error_if("whole_blocks", "The last axis of block-scaled data holds whole blocks")


def real(call: Call, operand: int, array: Array) -> Array:
    """A float operand as fp64."""
    return widen(array, call.node.inputs[operand].dtype)


class FloatFunction:
    """The kernel of an elementwise function, which is evaluated in fp64."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function = function

    def __call__(self, call: Call, x: Array) -> Any:
        return self.function(real(call, 0, x))


def at_least_fp32(call: Call, array: Array) -> Array:
    """Floats in a type that NumPy compares quickly and exactly. Integers stay as they are."""
    if array.dtype.itemsize < 4 and call.node.dtype.is_float:
        return as_wider(array, np.float32)
    return array


def extreme(call: Call, largest: bool) -> np.ufunc:
    """The maximum or minimum under the node's NaN mode."""
    if call.node.dtype.is_float and call.attrs["nan_mode"] == "IGNORE":
        return np.fmax if largest else np.fmin
    return np.maximum if largest else np.minimum


def zero_points(*operands: int) -> Check:
    def check(node: Node) -> Faults:
        for operand in operands:
            tensor, value = node.inputs[operand], node.values.get(operand)
            if value is not None and tensor.dtype is not dtypes.INT8 and value[0] != 0:
                yield ZERO_POINT(
                    f"zero point {tensor.name!r} is {value[0]}, but must be 0 for {tensor.dtype}",
                    tensor.name,
                )

    return check


def check_enum(node: Node, name: str, *allowed: object) -> Faults:
    if node.attrs[name] not in allowed:
        choices = " or ".join(map(str, allowed))
        yield ENUM_VALUE(f"{name} is {node.attrs[name]}, but must be {choices}")


def check_nan_mode(node: Node) -> Faults:
    if node.dtype.is_float and node.attrs["nan_mode"] not in ("NEVER_WINS", "RESTARTS"):
        yield from check_enum(node, "nan_mode", "PROPAGATE", "IGNORE")


def check_axis(node: Node) -> Faults:
    if not 0 <= node.attrs["axis"] < node.rank():
        yield AXIS_RANGE(f"axis {node.attrs['axis']} is not an axis of a rank {node.rank()} input")


def agree(node: Node, what: str, *places: tuple[int, int]) -> Faults:
    """The (operand, axis) places all have one size."""
    if len({node.shape(operand)[axis] for operand, axis in places}) > 1:
        sizes = ", ".join(
            f"{node.shape(operand)[axis]} in {node.inputs[operand].name!r}"
            for operand, axis in places
        )
        yield SHAPES_AGREE(f"the {what} differs: {sizes}")


def broadcast(shapes: list[Shape]) -> Shape | None:
    """The common shape, or None. Ranks must be equal."""
    if len(set(shapes)) == 1:
        return shapes[0]
    if len(set(map(len, shapes))) > 1:
        return None
    common = tuple(map(max, zip(*shapes, strict=True)))
    fits = all(size in (1, common[axis]) for shape in shapes for axis, size in enumerate(shape))
    return common if fits else None


def scaled_pairs(*pairs: tuple[int, int]) -> Check:
    """For operators that take values and their scales as two operands."""

    def check(node: Node) -> Faults:
        yield from check_enum(node, "block_size", dtypes.BLOCK_SIZE)
        for values, scales in pairs:
            yield from check_whole_blocks(node.inputs[values].name, node.shape(values))
            if node.shape(scales) != (wanted := dtypes.scale_shape(node.shape(values))):
                yield SHAPES_AGREE(
                    f"scales {node.inputs[scales].name!r} are {list(node.shape(scales))}, "
                    f"but their values need {list(wanted)}"
                )

    return check


def check_optional_scales(node: Node) -> Faults:
    """For operators that take one plain operand, or values and scales, and return the same."""
    if len(node.outputs) == 2:
        return scaled_pairs((0, 1))(node)
    return check_enum(node, "block_size", 1)


def check_whole_blocks(name: str, shape: Shape) -> Faults:
    if not shape or shape[-1] % dtypes.BLOCK_SIZE:
        yield WHOLE_BLOCKS(
            f"{name!r} is {list(shape)}, but its last axis must be a multiple of "
            f"{dtypes.BLOCK_SIZE}",
            name,
        )


def apply_scales(call: Call, operand: int, values: Array, scales: Array) -> Array:
    repeated = np.repeat(real(call, operand + 1, scales), dtypes.BLOCK_SIZE, axis=-1)
    return np.asarray(real(call, operand, values) * repeated)


def float_function(
    function: Callable[[Array], Any],
    accuracy: AccuracyRule,
    bounds: Callable[[Array], Any] | None = None,
) -> Op:
    return Op(
        FloatFunction(function),
        kind=Kind.ELEMENTWISE,
        accuracy=accuracy,
        bounds=bounds and FloatFunction(bounds),
    )
