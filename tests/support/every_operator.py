"""One use of each operator, written with the public builder."""

import numpy as np

import tosapy
from tosapy.schema.spec.layouts import V1_1
from tosapy.schema.spec.signatures import signature_for
from tosapy.schema.spec.versions import parse_version


class Inputs:
    """Calling it adds an input with seeded values."""

    def __init__(self, b, floats):
        self.floats = floats
        self.b, self.values, self.random = b, {}, np.random.default_rng(0)

    def __call__(self, dtype, *shape, low=1, high=7):
        dtype = "fp32" if self.floats and dtype.startswith("int") else dtype
        value = self.b.input(f"x{len(self.values)}", shape or (2, 3), dtype)
        if value.dtype.is_float:
            array = self.random.uniform(low, high, value.shape)
        else:
            array = self.random.integers(
                0 if dtype == "bool" else low, 2 if dtype == "bool" else high, value.shape
            )
        self.values[value.name] = array.astype(value.dtype.numpy)
        return value

    def blocks(self, *shape):
        return self.b.cast_to_block_scaled(self("fp32", *shape), dtype="fp8e4m3")

    def weights(self, *shape):
        return self.random.integers(-9, 9, shape)


def _each(names, use):
    return {name: lambda b, x, name=name: use(getattr(b, name), x) for name in names.split()}


def _branches(b, x):
    return b.cond_if(
        b.greater(x("int32", 1), 2),
        [x("int32"), x("int32")],
        then_graph=lambda b, p, q: b.add(p, q),
        else_graph=lambda b, p, q: b.sub(p, q),
    )


def _loop(b, x):
    return b.while_loop(
        [0, x("int32")],
        cond_graph=lambda b, i, total: b.greater(3, i),
        body_graph=lambda b, i, total: (b.add(i, 1), b.add(total, total)),
    )


def _accumulator(b, x):
    state = b.variable("state", np.full((2, 3), 100))
    total = b.add(b.variable_read(state), x("int32"))
    b.variable_write(total, state)
    return total


def _tiled(shape):
    """A shape operator's result, seen through the size of a TILE."""
    return lambda b, x: b.tile(x("int8"), shape(b))


def _each_shape(stems, *operands):
    names = [f"{stem}_shape" for stem in stems.split()]
    return {name: _tiled(lambda b, name=name: b.call(name, *operands)) for name in names}


def _asserted(b, x):
    b.assert_equal_shape((2, 1), (2, 3), allow_broadcast=True)
    return b.identity(x("int8"))


_POOL = {"kernel": (2, 2), "stride": (2, 1), "pad": (1, 1, 0, 1)}
_ROWS = [[2, 0]]

USES = {
    **_each("argmax argmin reduce_max reduce_min reverse", lambda op, x: op(x("int8"), axis=1)),
    **_each("reduce_sum reduce_product", lambda op, x: op(x("fp32"), axis=0)),
    **_each("reduce_all reduce_any", lambda op, x: op(x("bool"), axis=0)),
    **_each(
        "erf sigmoid tanh abs ceil cos exp floor log reciprocal rsqrt sin identity",
        lambda op, x: op(x("fp32")),
    ),
    **_each("bitwise_not clz", lambda op, x: op(x("int32"))),
    **_each(
        "add sub mul intdiv maximum minimum bitwise_and bitwise_or bitwise_xor equal greater "
        "greater_equal arithmetic_right_shift logical_left_shift logical_right_shift",
        lambda op, x: op(x("int32", high=99), x("int32", 1, 3)),
    ),
    **_each("logical_and logical_or logical_xor", lambda op, x: op(x("bool"), x("bool"))),
    **_each(
        "avg_pool2d max_pool2d avg_pool2d_adaptive max_pool2d_adaptive",
        lambda op, x: op(x("int8", 1, 4, 4, 2), **_POOL),
    ),
    "logical_not": lambda b, x: b.logical_not(x("bool")),
    "pow": lambda b, x: b.pow(x("fp32"), 1.5),
    "negate": lambda b, x: b.negate(x("int8"), input1_zp=3, output_zp=-2),
    "clamp": lambda b, x: b.clamp(x("fp16"), min_val=2.1, max_val=5),
    "table": lambda b, x: b.table(x("int8"), x.weights(256)),
    "select": lambda b, x: b.select(x("bool"), x("int16"), -1),
    "conv2d": lambda b, x: b.conv2d(
        x("int8", 1, 5, 5, 2), x.weights(3, 3, 3, 2), [1, 2, 3], -3, pad=(1, 1, 0, 0), stride=(2, 1)
    ),
    "conv3d": lambda b, x: b.conv3d(x("int16", 1, 3, 3, 3, 2), x.weights(2, 2, 2, 2, 2), [5, 6]),
    "depthwise_conv2d": lambda b, x: b.depthwise_conv2d(
        x("fp32", 1, 5, 5, 2), x.weights(2, 2, 2, 2), 0.5, dilation=(2, 1)
    ),
    "transpose_conv2d": lambda b, x: b.transpose_conv2d(
        x("int8", 1, 3, 3, 2), b.const(np.full((1, 2, 2, 2), -7), "int4"), [9], stride=(2, 2)
    ),
    "matmul": lambda b, x: b.matmul(x("int8", 1, 2, 3), x("int8", 1, 3, 4), A_zp=1, B_zp=-1),
    "matmul_t": lambda b, x: b.matmul_t(x("int8", 1, 2, 3), x("int8", 1, 4, 3)),
    "fft2d": lambda b, x: b.fft2d(x("fp32", 1, 2, 4), x("fp32", 1, 2, 4), inverse=True),
    "rfft2d": lambda b, x: b.rfft2d(x("fp32", 1, 2, 4)),
    "concat": lambda b, x: b.concat([x("int8"), x("int8", 1, 3), [[7, 8, 9]]], axis=0),
    "pad": lambda b, x: b.pad(x("int8"), (1, 0, 0, 2), pad_const=-5),
    "reshape": lambda b, x: b.reshape(x("bf16"), (3, 2)),
    "slice": lambda b, x: b.slice(x("int8"), start=(1, 1), size=(1, 2)),
    "tile": lambda b, x: b.tile(x("bool"), (2, 1)),
    "transpose": lambda b, x: b.transpose(x("int16"), perms=(1, 0)),
    "gather": lambda b, x: b.gather(x("int8", 1, 4, 2), _ROWS),
    "scatter": lambda b, x: b.scatter(x("int8", 1, 4, 2), _ROWS, x("int8", 1, 2, 2)),
    "row_gather": lambda b, x: b.row_gather(x("int8", 1, 4, 2), _ROWS, 2),
    "resize": lambda b, x: b.resize(x("int8", 1, 3, 3, 1), (2, 1, 2, 1), mode="BILINEAR"),
    "cast": lambda b, x: b.cast(x("fp32"), dtype="int8"),
    "rescale": lambda b, x: b.rescale(
        x("int8", high=99),
        [1 << 30, 3 << 28, 5 << 27],
        30,
        0,
        200,
        output_unsigned=True,
        dtype="int8",
    ),
    "const": lambda b, x: b.add(x("int32"), b.const([[1, 2, 3]])),
    "const_shape": _tiled(lambda b: b.const_shape((1, 2))),
    "custom": lambda b, x: b.custom(x("int8"), operator_name="twice", outputs=[((2, 3), "int8")]),
    "cond_if": _branches,
    "while_loop": _loop,
    **dict.fromkeys(["variable", "variable_read", "variable_write"], _accumulator),
    "cast_to_block_scaled": lambda b, x: x.blocks(2, 64),
    "cast_from_block_scaled": lambda b, x: b.cast_from_block_scaled(*x.blocks(2, 32), dtype="fp32"),
    "matmul_t_block_scaled": lambda b, x: b.matmul_t_block_scaled(
        *x.blocks(1, 2, 32), *x.blocks(1, 3, 32)
    ),
    "conv2d_block_scaled": lambda b, x: b.conv2d_block_scaled(
        *x.blocks(1, 3, 3, 32), *x.blocks(2, 2, 2, 32), [0.5, 1.5]
    ),
    "reshape_block_scaled": lambda b, x: b.reshape_block_scaled(*x.blocks(2, 32), (1, 64)),
    "row_gather_block_scaled": lambda b, x: b.row_gather_block_scaled(
        *x.blocks(1, 4, 32), _ROWS, 2
    ),
    **_each_shape("add sub mul mod max min div_ceil div_floor", (5, 7), (3, 4)),
    **_each_shape("exp2 log2_ceil log2_floor", (2, 3)),
    "concat_shape": _tiled(lambda b: b.concat_shape([(2,), (3,)])),
    "slice_shape": _tiled(lambda b: b.slice_shape((4, 3, 2), start=1, size=2)),
    "dim": lambda b, x: b.tile(x("int8", 2), b.dim(x("int8"), axis=1)),
    "assert_equal_shape": _asserted,
}

CASES = [
    (version, op.lower())
    for version in ("1.0", "1.1")
    for op in V1_1.attribute_of
    if signature_for(op, parse_version(version), 0)
]


def built(version, name, floats=False):
    """The graph, and inputs for it. With `floats` they are fp32, where the operator allows."""
    b = tosapy.Builder(version)
    x = Inputs(b, floats)
    try:
        return b.build(USES[name](b, x)), x.values
    except tosapy.TosaError:
        if not floats:
            raise
        return built(version, name)
