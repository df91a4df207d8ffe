"""Operators whose results are plain enough to write down."""

import numpy as np
import pytest
from graphs import SCALED, Block, one

import tosapy

M = ([[1, 2, 3], [4, 5, 6]], "INT32")
ROWS = ([[[1, 2], [3, 4], [5, 6]]], "INT32")
T, F = True, False


def shapes(*vectors):
    return [(vector, "SHAPE") for vector in vectors]


@pytest.mark.parametrize(
    ("op", "operands", "attribute", "expected"),
    [
        ("CONCAT", [M, ([[7], [8]], "INT32")], {"axis": 1}, [[1, 2, 3, 7], [4, 5, 6, 8]]),
        ("PAD", [M, *shapes([0, 0, 1, 0]), ([9], "INT32")], {}, [[9, 1, 2, 3], [9, 4, 5, 6]]),
        ("RESHAPE", [M, *shapes([3, -1])], {}, [[1, 2], [3, 4], [5, 6]]),
        ("RESHAPE", [([7], "INT32"), *shapes([])], {}, 7),
        ("REVERSE", [M], {"axis": 1}, [[3, 2, 1], [6, 5, 4]]),
        ("SLICE", [M, *shapes([1, 1], [1, 2])], {}, [[5, 6]]),
        ("TILE", [([1, 2], "INT32"), *shapes([2])], {}, [1, 2, 1, 2]),
        ("TRANSPOSE", [M], {"perms": [1, 0]}, [[1, 4], [2, 5], [3, 6]]),
        ("GATHER", [ROWS, ([[2, 2, 0]], "INT32")], {}, [[[5, 6], [5, 6], [1, 2]]]),
        ("ROW_GATHER", [ROWS, ([[1]], "INT64"), ([2], "INT32")], {}, [[[3, 4], [5, 6]]]),
        (
            "SCATTER",
            [ROWS, ([[1]], "INT32"), ([[[8, 9]]], "INT32")],
            {},
            [[[1, 2], [8, 9], [5, 6]]],
        ),
        ("REDUCE_SUM", [M], {"axis": 0}, [[5, 7, 9]]),
        ("REDUCE_MAX", [M], {"axis": 1}, [[3], [6]]),
        ("REDUCE_MIN", [M], {"axis": 1}, [[1], [4]]),
        ("REDUCE_PRODUCT", [([0.5, 3, -4], "FP32")], {"axis": 0}, [-6]),
        ("REDUCE_ALL", [([[T, F], [T, T]], "BOOL")], {"axis": 1}, [[F], [T]]),
        ("REDUCE_ANY", [([[T, F], [F, F]], "BOOL")], {"axis": 1}, [[T], [F]]),
        ("LOGICAL_AND", [([T, T], "BOOL"), ([T, F], "BOOL")], {}, [T, F]),
        ("LOGICAL_OR", [([F, F], "BOOL"), ([T, F], "BOOL")], {}, [T, F]),
        ("LOGICAL_XOR", [([T, T], "BOOL"), ([T, F], "BOOL")], {}, [F, T]),
        ("LOGICAL_NOT", [([T, F], "BOOL")], {}, [F, T]),
        ("SELECT", [([[T], [F]], "BOOL"), M, ([[0]], "INT32")], {}, [[1, 2, 3], [0, 0, 0]]),
        ("POW", [([4, 0, 3], "FP32"), ([0.5, 2, 0], "FP32")], {}, [2, 0, 1]),
        ("ADD_SHAPE", shapes([1, 2], [3, -4]), {}, [4, -2]),
        ("SUB_SHAPE", shapes([1], [3]), {}, [-2]),
        ("MUL_SHAPE", shapes([2], [3]), {}, [6]),
        ("DIV_CEIL_SHAPE", shapes([7, 6, -7], [2, 2, -2]), {}, [4, 3, 4]),
        ("DIV_FLOOR_SHAPE", shapes([7, -7], [2, -2]), {}, [3, 3]),
        ("MOD_SHAPE", shapes([7], [4]), {}, [3]),
        ("MAX_SHAPE", shapes([7], [4]), {}, [7]),
        ("MIN_SHAPE", shapes([7], [4]), {}, [4]),
        ("EXP2_SHAPE", shapes([0, 40]), {}, [1, 2**40]),
        ("LOG2_CEIL_SHAPE", shapes([1, 4, 5]), {}, [0, 2, 3]),
        ("LOG2_FLOOR_SHAPE", shapes([1, 4, 2**60 - 1]), {}, [0, 2, 59]),
        ("CONCAT_SHAPE", shapes([1], [2, 3]), {}, [1, 2, 3]),
        ("SLICE_SHAPE", [*shapes([1, 2, 3]), ([1], "INT32"), ([2], "INT32")], {}, [2, 3]),
        ("DIM", [M], {"axis": 1}, [3]),
    ],
)
def test_operator(op, operands, attribute, expected):
    dtype = {"DIM": "SHAPE", "SELECT": "INT32"}.get(op, operands[0][1])
    assert (
        one(op, operands, dtype, np.shape(expected), "1.1", **attribute).run().tolist() == expected
    )


def test_fully_connected_of_0_60():
    operands = [([[1, 2]], "INT8"), ([[3, 4], [5, 6]], "INT8"), ([100, 200], "INT32")]
    g = one("FULLY_CONNECTED", operands, "INT32", [1, 2], "0.60", input_zp=-1, weight_zp=1)
    assert g.run().tolist() == [[113, 223]]


BLOCKS = np.concatenate([np.resize([48, -8, 4, 0], 32), np.full(32, 0.75)])  # scales 8 and 1/8


def test_block_scaled_tensors_are_two_arrays_outside():
    g = Block("1.1")
    g.add("CAST", [g.input(BLOCKS, "FP32")], [g.tensor("FP4E2M1", [64], "mx", **SCALED)])
    g.add("REVERSE", ["mx"], [g.tensor("FP4E2M1", [64], "reversed", **SCALED)], axis=0)
    g.op("CAST", ["reversed"], "FP32", [64])
    assert g.run().tolist() == BLOCKS[::-1].tolist()
    parts = tosapy.Interpreter(g.load()).run(g.values, outputs=["mx"])
    assert parts["mx_scale"].astype(float).tolist() == [8, 0.125]
    assert parts["mx"].astype(float)[[0, 1, 2, 32]].tolist() == [6, -1, 0.5, 6]


def test_operators_on_separate_values_and_scales():
    g = Block("1.1")
    pair = [g.tensor("FP4E2M1", [1, 1, 64]), g.tensor("FP8UE8M0", [1, 1, 2])]
    size = {"block_size": "BLOCK_SIZE_32"}
    g.add("CAST_TO_BLOCK_SCALED", [g.input([[BLOCKS]], "FP32")], pair, **size)
    image = [g.tensor("FP4E2M1", [1, 1, 1, 64]), g.tensor("FP8UE8M0", [1, 1, 1, 2])]
    g.add("RESHAPE_BLOCK_SCALED", [*pair, g.shape(1, 1, 1, 64)], image, **size)
    window = [g.const([1], "FP32"), g.shape(0, 0, 0, 0), g.shape(1, 1), g.shape(1, 1)]
    g.outputs = [
        g.op("CAST_FROM_BLOCK_SCALED", pair, "FP32", [1, 1, 64], **size),
        g.op("MATMUL_T_BLOCK_SCALED", pair * 2, "FP32", [1, 1, 1], **size),
        g.op("CONV2D_BLOCK_SCALED", image * 2 + window, "FP32", [1] * 4, **size),
    ]
    back, product, convolved = tosapy.Interpreter(g.load()).run(g.values).values()
    assert back.ravel().tolist() == BLOCKS.tolist()
    assert product.item() == convolved.item() - 1 == BLOCKS @ BLOCKS
