"""Small TFLite models of one operator each, with the ports that take inputs."""

from functools import partial
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

TYPE_CODES = {"f4": 0, "i4": 2, "u1": 3, "i8": 4, "?": 6, "i2": 7, "i1": 9}
_STORED_CODES = TYPE_CODES | {"f2": 1, "c8": 8}
IMAGE = (1, 8, 8, 4)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


class Port(NamedTuple):
    """A tensor, which is a constant if it has a value. Random values stay in `limits`."""

    dtype: str
    shape: tuple = IMAGE
    scale: float = 0.0
    zero_point: int = 0
    value: object = None
    limits: tuple = ()


def const(value, dtype="i4", scale=0.0, zero_point=0):
    value = np.asarray(value, dtype)
    return Port(dtype, value.shape, scale, zero_point, value)


def model(op, inputs, outputs, options=None, **fields):
    """The bytes of a model whose inputs are x0, x1, ... and whose outputs are y0, y1, ..."""
    outputs = outputs if isinstance(outputs, list) else [outputs]
    names = [f"x{n}" for n in range(len(inputs))] + [f"y{n}" for n in range(len(outputs))]
    whole, graph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
    whole.version, whole.subgraphs, whole.buffers = 3, [graph], [schema.BufferT()]
    graph.name, graph.operators = "main", [operator]
    graph.tensors = [_tensor(*pair, whole) for pair in zip(names, inputs + outputs, strict=True)]
    graph.inputs = [n for n, port in enumerate(inputs) if port.value is None]
    graph.outputs = operator.outputs = list(range(len(inputs), len(names)))
    operator.inputs = list(range(len(inputs)))
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, op)
    code.version = 2 if op == "BROADCAST_TO" else 1
    code.deprecatedBuiltinCode, whole.operatorCodes = min(code.builtinCode, 127), [code]
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
        assert fields.keys() <= vars(operator.builtinOptions).keys()
        vars(operator.builtinOptions).update(fields)
    builder = flatbuffers.Builder()
    builder.Finish(whole.Pack(builder), b"TFL3")
    return bytes(builder.Output()), [inputs[n] for n in graph.inputs]


def _tensor(name, port, whole):
    tensor, buffer = schema.TensorT(), schema.BufferT()
    tensor.name, tensor.shape, tensor.type = name, list(port.shape), _STORED_CODES[port.dtype]
    tensor.buffer, tensor.hasRank = len(whole.buffers), True
    whole.buffers.append(buffer)
    if port.value is not None:
        buffer.data = np.frombuffer(port.value.tobytes(), np.uint8)
    if port.scale:
        tensor.quantization = schema.QuantizationParametersT()
        scales = np.atleast_1d(port.scale).tolist()  # several are along the first such axis
        tensor.quantization.quantizedDimension = [*port.shape, 1].index(len(scales)) * (
            len(scales) > 1
        )
        tensor.quantization.scale = scales
        tensor.quantization.zeroPoint = [port.zero_point] * len(scales)
    return tensor


def _typed(dtype):
    """Makes ports of one type. A scale is that of 8 bits, and a zero point that of int8."""

    def port(shape=IMAGE, scale=0.05, zero_point=-9, **more):
        if dtype == "f4":
            return Port(dtype, shape, **more)
        if dtype == "i4":
            return Port(dtype, shape, **{"limits": (-30000, 30000)} | more)
        if dtype == "i2":
            return Port(dtype, shape, scale / 256, **more)
        return Port(dtype, shape, scale, zero_point + (128 if dtype == "u1" else 0), **more)

    return port


def _elementwise(t):
    x, y, flags = t(), t(scale=0.03, zero_point=20), Port("?")
    other, positive = t(scale=0.11, zero_point=5), t(zero_point=-128, limits=(1, 100))
    for op in [
        "ABS",
        "RELU",
        "RELU6",
        "RELU_N1_TO_1",
        "RELU_0_TO_1",
        "HARD_SWISH",
        "ELU",
        "SIN",
        "COS",
    ]:
        yield op, model(op, [x], y)
    for op in ["NEG", "SQUARE", "SIGN", "ROUND", "CEIL", "FLOOR", "ZEROS_LIKE"]:
        yield op, model(op, [x], x)
    for op in ("SQRT", "RSQRT", "LOG"):
        yield op, model(op, [positive], y)
    yield "EXP", model("EXP", [x], y)
    yield "GELU", model("GELU", [x], y, "Gelu")
    yield "GELU-tanh", model("GELU", [x], y, "Gelu", approximate=True)
    yield (
        "LOGISTIC",
        model("LOGISTIC", [x], t(scale=1 / (128 if x.dtype == "i2" else 256), zero_point=-128)),
    )
    yield "TANH", model("TANH", [x], t(scale=1 / 128, zero_point=0))
    for alpha in (0.2, 1.5, -0.5):
        yield f"LEAKY_RELU-{alpha}", model("LEAKY_RELU", [x], y, "LeakyRelu", alpha=alpha)
    yield "PRELU", model("PRELU", [x, t((1, 1, 4), 0.01)], y)
    for op in ("ADD", "SUB", "MUL"):
        for fused in (0, RELU, RELU_N1_TO_1, RELU6):
            yield (
                f"{op}-{fused}",
                model(op, [x, other], y, op.title(), fusedActivationFunction=fused),
            )
    yield (
        "SQUARED_DIFFERENCE",
        model(
            "SQUARED_DIFFERENCE",
            [*[t(limits=(-9999, 9999)) if x.dtype == "i4" else p for p in (x, other)]],
            y,
        ),
    )
    for fused in (0, RELU6):
        yield f"DIV-{fused}", model("DIV", [x, positive], y, "Div", fusedActivationFunction=fused)
    yield "FLOOR_DIV-whole", model("FLOOR_DIV", [t(limits=(-82, 82)), const([41], x.dtype)], y)
    for op in ("FLOOR_DIV", "FLOOR_MOD"):
        yield op, model(op, [x, positive], y)
        if x.dtype in ("f4", "i4"):
            yield f"{op}-negative", model(op, [x, t(limits=(-100, -1))], y)
    for op in ("MAXIMUM", "MINIMUM", "ADD_N", "ATAN2"):
        yield op, model(op, [x, x], x)
    if x.dtype in ("f4", "i4"):
        for power in (2, 3):
            yield f"POW-{power}", model("POW", [t(limits=(-9, 9)), const([power], x.dtype)], x)
        yield "POW", model("POW", [positive, t(limits=(-3, 3))], x)
    for op in ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]:
        yield op, model(op, [x, x], flags)
        if x.scale:
            yield f"{op}-scales", model(op, [x, other], flags)
    for op in ("SELECT", "SELECT_V2"):
        yield op, model(op, [flags, x, x], x)
    yield "BUCKETIZE", model("BUCKETIZE", [x], Port("i4"), "Bucketize", boundaries=[-1.5, 0, 2])


def _reductions(t):
    x, axes = t(), const([1, 2])
    for op in ("MEAN", "SUM"):
        yield op, model(op, [x, axes], t((1, 4), 0.08, 3), "Reducer")
        yield f"{op}-kept", model(op, [x, const([-1])], t((1, 8, 8, 1)), "Reducer", keepDims=True)
    for op in ("REDUCE_MAX", "REDUCE_MIN"):
        yield op, model(op, [x, axes], t((1, 4)), "Reducer")
    yield (
        "REDUCE_PROD",
        model("REDUCE_PROD", [t(limits=(0, 100)), const([3])], t((1, 8, 8)), "Reducer"),
    )
    for op, options in (("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin")):
        for index in ("i4", "i8"):
            result = Port(index, (1, 8, 8))
            yield (
                f"{op}-{index}",
                model(op, [x, const(3)], result, options, outputType=TYPE_CODES[index]),
            )
    shares = t(scale=1 / (128 if x.dtype == "i2" else 256), zero_point=-128)
    for beta in (1.0, 0.5):
        yield f"SOFTMAX-{beta}", model("SOFTMAX", [x], shares, "Softmax", beta=beta)
    yield "LOG_SOFTMAX", model("LOG_SOFTMAX", [x], t(scale=1 / 16, zero_point=127))
    yield (
        "L2_NORMALIZATION",
        model("L2_NORMALIZATION", [x], t(scale=1 / 128, zero_point=0), "L2Norm"),
    )


def _windows(t):
    x, generator = t(), np.random.default_rng(0)

    def weights(*shape):
        values = generator.integers(-127, 128, shape)
        if not x.scale:
            return const(values / 64, x.dtype)
        return (
            const(values + 128, "u1", 0.004, 128) if x.dtype == "u1" else const(values, "i1", 0.004)
        )

    def bias(count):
        dtype = {"f4": "f4", "i2": "i8"}.get(x.dtype, "i4")
        return const(generator.integers(-99, 99, count), dtype, x.scale * 0.004)

    for padding, size in ((SAME, 4), (VALID, 3)):
        steps = {"padding": padding, "strideH": 2, "strideW": 2}
        y = t((1, size, size, 4), 0.07, 4)
        for fused in (0, RELU6):
            steps["fusedActivationFunction"], case = fused, f"{padding}-{fused}"
            yield (
                f"CONV_2D-{case}",
                model("CONV_2D", [x, weights(4, 3, 3, 4), bias(4)], y, "Conv2D", **steps),
            )
            operands = [x, weights(1, 3, 3, 4), bias(4)]
            yield (
                f"DEPTHWISE_CONV_2D-{case}",
                model(
                    "DEPTHWISE_CONV_2D", operands, y, "DepthwiseConv2D", depthMultiplier=1, **steps
                ),
            )
            for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
                yield (
                    f"{op}-{case}",
                    model(op, [x], t(y.shape), "Pool2D", filterWidth=3, filterHeight=3, **steps),
                )
            shape = (1, 16 + padding, 16 + padding, 4)
            operands = [const(shape), weights(4, 3, 3, 4), x, bias(4)]
            yield (
                f"TRANSPOSE_CONV-{case}",
                model("TRANSPOSE_CONV", operands, t(shape), "TransposeConv", **steps),
            )
    operands = [t((1, 4, 4, 4, 2)), weights(2, 2, 2, 2, 3), bias(3)]
    yield (
        "CONV_3D",
        model("CONV_3D", operands, t((1, 4, 4, 4, 3)), "Conv3D", strideD=1, strideH=1, strideW=1),
    )
    for op, options, shape, more in (
        ("CONV_2D", "Conv2D", (8, 3, 2, 4), {}),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 2, 8), {"depthMultiplier": 2}),
        ("CONV_2D", "Conv2D", (8, 3, 2, 2), {}),
    ):
        steps = {"strideH": 1, "strideW": 1, "dilationHFactor": 2, "dilationWFactor": 3, **more}
        yield (
            f"{op}-dilated-{shape[3]}",
            model(op, [x, weights(*shape), bias(8)], t((1, 8, 8, 8)), options, **steps),
        )
    operands = [t((1, 4, 4, 4, 2)), weights(2, 2, 2, 2, 3), bias(3)]
    steps = {"strideD": 1, "strideH": 1, "strideW": 1, "fusedActivationFunction": RELU6}
    yield "CONV_3D-fused", model("CONV_3D", operands, t((1, 4, 4, 4, 3)), "Conv3D", **steps)
    for fused in (0, RELU, RELU_N1_TO_1):
        operands = [t((8, 16)), weights(5, 16), bias(5)]
        yield (
            f"FULLY_CONNECTED-{fused}",
            model(
                "FULLY_CONNECTED",
                operands,
                t((8, 5)),
                "FullyConnected",
                fusedActivationFunction=fused,
            ),
        )
    yield (
        "BATCH_MATMUL",
        model(
            "BATCH_MATMUL",
            [t((2, 4, 8)), t((2, 5, 8), 0.01)],
            t((2, 4, 5)),
            "BatchMatMul",
            adjY=True,
        ),
    )
    for op, options in (
        ("RESIZE_BILINEAR", "ResizeBilinear"),
        ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    ):
        for mode in ("", "alignCorners", "halfPixelCenters"):
            for size in ((16, 16), (13, 5), (4, 2), (1, 1), (15, 41), (100, 12)):
                fields = {mode: True} if mode else {}
                yield (
                    f"{op}-{mode}-{size[0]}",
                    model(op, [x, const(size)], t((1, *size, 4)), options, **fields),
                )


def _layouts(t):
    x, pads, padded = t(), const([[0, 0], [1, 2], [2, 1], [0, 0]]), t((1, 11, 11, 4))
    filler = const(7, x.dtype, x.scale, x.zero_point)
    yield "PAD", model("PAD", [x, pads], padded)
    yield "PADV2", model("PADV2", [x, pads, filler], padded)
    for mode in (0, 1):
        yield f"MIRROR_PAD-{mode}", model("MIRROR_PAD", [x, pads], padded, "MirrorPad", mode=mode)
    yield "CONCATENATION", model("CONCATENATION", [x, x], t((1, 8, 8, 8)), "Concatenation", axis=-1)
    if x.dtype == "u1":
        yield (
            "CONCATENATION-scales",
            model("CONCATENATION", [x, t(scale=0.1)], t((2, 8, 8, 4)), "Concatenation"),
        )
    yield "SHAPE", model("SHAPE", [x], Port("i4", (4,)), "Shape", outType=TYPE_CODES["i4"])
    yield "RANK", model("RANK", [x], Port("i4", ()))
    yield "RESHAPE", model("RESHAPE", [x, const([-1, 16])], t((16, 16)))
    yield "EXPAND_DIMS", model("EXPAND_DIMS", [x, const(-1)], t((*IMAGE, 1)))
    yield "SQUEEZE", model("SQUEEZE", [x], t(IMAGE[1:]), "Squeeze", squeezeDims=[0])
    yield "TRANSPOSE", model("TRANSPOSE", [x, const([3, 1, 0, 2])], t((4, 8, 1, 8)))
    yield "TILE", model("TILE", [x, const([2, 1, 1, 2])], t((2, 8, 8, 8)))
    yield "BROADCAST_TO", model("BROADCAST_TO", [x, const([3, 8, 8, 4])], t((3, 8, 8, 4)))
    yield "REVERSE_V2", model("REVERSE_V2", [x, const([1])], x)
    yield "SLICE", model("SLICE", [x, const([0, 1, 2, 0]), const([1, 3, -1, 2])], t((1, 3, 6, 2)))
    for name, begin, end, strides, shape in (
        ("forwards", [0, 1, -6, 0], [1, 8, 8, 4], [1, 3, 2, 1], (1, 3, 3, 4)),
        ("backwards", [0, 6, 0, 0], [1, 1, 8, 4], [1, -1, 1, 1], (1, 5, 8, 4)),
    ):
        operands = [x, const(begin), const(end), const(strides)]
        yield f"STRIDED_SLICE-{name}", model("STRIDED_SLICE", operands, t(shape), "StridedSlice")
    operands = [x, const([0, -2, 3, 1]), const([1, -1, 0, 3]), const([1, 1, 2, 1])]
    masks = {"beginMask": 8, "endMask": 4, "shrinkAxisMask": 2}
    yield (
        "STRIDED_SLICE-masks",
        model("STRIDED_SLICE", operands, t((1, 3, 3)), "StridedSlice", **masks),
    )
    operands = [x, const([0] * 4), const([0] * 4), const([1, -1, 1, -2])]
    yield (
        "STRIDED_SLICE-reversed",
        model("STRIDED_SLICE", operands, t((1, 8, 8, 2)), "StridedSlice", beginMask=15, endMask=15),
    )
    yield (
        "GATHER-batches",
        model(
            "GATHER",
            [t((3, 8, 4)), Port("i8", (3, 2), limits=(0, 3))],
            t((3, 8, 2)),
            "Gather",
            axis=-1,
            batchDims=1,
        ),
    )
    yield "SPLIT", model("SPLIT", [const(3), x], [t((1, 8, 8, 2))] * 2, "Split", numSplits=2)
    yield (
        "SPLIT_V",
        model(
            "SPLIT_V",
            [x, const([1, 3]), const(3)],
            [t((1, 8, 8, 1)), t((1, 8, 8, 3))],
            "SplitV",
            numSplits=2,
        ),
    )
    yield "PACK", model("PACK", [x, x], t((1, 8, 2, 8, 4)), "Pack", valuesCount=2, axis=2)
    yield "UNPACK", model("UNPACK", [x], [t((1, 8, 8))] * 4, "Unpack", num=4, axis=3)
    yield (
        "SPACE_TO_DEPTH",
        model("SPACE_TO_DEPTH", [x], t((1, 4, 4, 16)), "SpaceToDepth", blockSize=2),
    )
    yield (
        "DEPTH_TO_SPACE",
        model("DEPTH_TO_SPACE", [x], t((1, 16, 16, 1)), "DepthToSpace", blockSize=2),
    )
    blocks, margins = const([2, 2]), const([[1, 1], [0, 2]])
    yield "SPACE_TO_BATCH_ND", model("SPACE_TO_BATCH_ND", [x, blocks, margins], t((4, 5, 5, 4)))
    yield "BATCH_TO_SPACE_ND", model("BATCH_TO_SPACE_ND", [t((4, 5, 5, 4)), blocks, margins], x)
    indices = Port("i4", (3, 2), limits=(0, 7))
    yield "GATHER", model("GATHER", [x, indices], t((1, 3, 2, 8, 4)), "Gather", axis=1)
    yield "GATHER_ND", model("GATHER_ND", [t((8, 8, 4)), indices], t((3, 4)))
    for name, places in (("", [[4], [0], [2]]), ("-repeats", [[4], [0], [4]])):
        operands = [const(places), t((3, 4), limits=(0, 50)), const([6, 4])]
        yield f"SCATTER_ND{name}", model("SCATTER_ND", operands, t((6, 4)))
    yield "FILL", model("FILL", [const([2, 3]), filler], t((2, 3)), "Fill")
    on, off = const(5, x.dtype), const(1, x.dtype)
    yield (
        "ONE_HOT",
        model(
            "ONE_HOT",
            [Port("i4", (6,), limits=(0, 3)), const(4), on, off],
            Port(x.dtype, (6, 4)),
            "OneHot",
            axis=-1,
        ),
    )
    yield (
        "ONE_HOT-outside",
        model(
            "ONE_HOT",
            [Port("i4", (6,), limits=(-1, 4)), const(4), on, off],
            Port(x.dtype, (6, 4)),
            "OneHot",
            axis=-1,
        ),
    )
    operands = [const([[0, 1], [2, 2]]), const([3, 4]), Port(x.dtype, (2,)), off]
    yield (
        "SPARSE_TO_DENSE",
        model("SPARSE_TO_DENSE", operands, Port(x.dtype, (3, 4)), "SparseToDense"),
    )


def _conversions():
    flags, floats = Port("?"), Port("f4")
    for target in ("i1", "u1", "i2"):
        quantized = _typed(target)(scale=0.5, zero_point=10)
        yield f"QUANTIZE-f4-{target}", model("QUANTIZE", [floats], quantized)
        yield (
            f"QUANTIZE-centred-f4-{target}",
            model("QUANTIZE", [floats], quantized._replace(zero_point=0)),
        )
        yield f"DEQUANTIZE-{target}", model("DEQUANTIZE", [quantized], floats)
        for source in ("i1", "u1", "i2"):
            yield (
                f"QUANTIZE-{source}-{target}",
                model("QUANTIZE", [_typed(source)(scale=0.9)], quantized),
            )
    for source in TYPE_CODES:
        for target in TYPE_CODES.keys() - {source}:
            limits = (
                (0 if target == "u1" else -127, 127) if source == "f4" else ()
            )  # C++ defines no more
            yield (
                f"CAST-{source}-{target}",
                model("CAST", [Port(source, limits=limits)], Port(target)),
            )
    yield (
        "FAKE_QUANT",
        model("FAKE_QUANT", [floats], floats, "FakeQuant", min=-3.0, max=5.0, numBits=8),
    )
    for op in ("LOGICAL_AND", "LOGICAL_OR"):
        yield op, model(op, [flags, flags], flags)
    yield "LOGICAL_NOT", model("LOGICAL_NOT", [flags], flags)
    for op in ("REDUCE_ANY", "REDUCE_ALL"):
        yield op, model(op, [flags, const([3])], Port("?", IMAGE[:3]), "Reducer")
    for dtype in ("i1", "u1", "i4"):
        yield f"BITWISE_XOR-{dtype}", model("BITWISE_XOR", [Port(dtype)] * 2, Port(dtype))
        yield (
            f"RIGHT_SHIFT-{dtype}",
            model("RIGHT_SHIFT", [Port(dtype), Port(dtype, limits=(0, 7))], Port(dtype)),
        )


def _under_int8_weights(x, y, sums):
    """With one scale, and with one for each channel. `x` and `y` make the ports."""
    generator, steps = np.random.default_rng(0), {"strideH": 1, "strideW": 1}
    for name, scales in (("one", (0.004,)), ("channels", (0.004, 0.001, 0.02, 0.0003))):

        def weights(*shape, scales=scales):
            return const(generator.integers(-127, 128, shape), "i1", scales)

        images, rows = x((2, 8, 8, 4)), x((8, 16))
        bias = const([9, -9, 0, 99], sums, rows.scale and tuple(rows.scale * s for s in scales))
        for op, options, operands, more in (
            ("CONV_2D", "Conv2D", [images, weights(4, 3, 3, 4)], {}),
            (
                "DEPTHWISE_CONV_2D",
                "DepthwiseConv2D",
                [images, weights(1, 3, 3, 4)],
                {"depthMultiplier": 1},
            ),
            (
                "TRANSPOSE_CONV",
                "TransposeConv",
                [const(images.shape), weights(4, 3, 3, 4), images],
                {},
            ),
        ):
            yield (
                f"{op}-{name}",
                model(op, [*operands, bias], y(images.shape), options, **steps, **more),
            )
        for is_offset in (False, True):
            more, case = {"asymmetricQuantizeInputs": is_offset}, f"{name}-{is_offset:d}"
            operands = [rows, weights(4, 16), bias]
            made = model("FULLY_CONNECTED", operands, y((8, 4)), "FullyConnected", **more)
            yield f"FULLY_CONNECTED-{case}", made
            if name == "one":
                made = model(
                    "BATCH_MATMUL", [rows, weights(16, 4)], y((8, 4)), "BatchMatMul", **more
                )
                yield f"BATCH_MATMUL-{case}", made


def _mixed_types():
    for dtype, sums in (("i1", "i4"), ("i2", "i8"), ("f4", "f4")):
        y = _typed(dtype)
        # With a range that is even about zero, the last bit of a float would decide ties.
        x = partial(y, limits=(-7001, 9002)) if dtype == "f4" else y
        for name, made in _under_int8_weights(x, y, sums):
            yield f"{name}-int8-weights-{dtype}", made
    yield "DEQUANTIZE-f2", model("DEQUANTIZE", [Port("f2")], Port("f4"))
    yield "RFFT2D", model("RFFT2D", [Port("f4", (2, 4, 8)), const([4, 8])], Port("c8", (2, 4, 5)))
    for op in ("REAL", "IMAG"):
        yield op, model(op, [Port("c8")], Port("f4"))


def catalogue():
    """Each model, with its input ports, by a name such as `ADD-0-i1`."""
    found = dict(_conversions()) | dict(_mixed_types())
    for dtype in ("f4", "i4", "i1", "u1", "i2"):
        for family in (_elementwise, _reductions, _windows, _layouts):
            found |= {f"{name}-{dtype}": made for name, made in family(_typed(dtype))}
    return found
