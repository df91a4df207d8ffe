import ml_dtypes
import numpy as np
import pytest

from tosapy.schema.numerics import dtypes
from tosapy.schema.numerics.floats import as_wider, round_to, single_to_half, widen
from tosapy.schema.numerics.packing import pack, unpack


@pytest.mark.parametrize(
    ("dtype", "data", "values"),
    [
        (dtypes.INT4, "f8 07", [-8, -1, 7]),
        (dtypes.INT48, "000000000080 feffffffff7f", [-(2**47), 2**47 - 2]),
        (dtypes.INT16, "0180", [-32767]),
        (dtypes.BOOL, "00 01", [False, True]),
        (dtypes.BF16, "c03f", [1.5]),
        (dtypes.FP4E2M1, "f1", [0.5, -6]),
        (dtypes.FP6E2M3, "c8 17 a0", [1, 7.5, 0.125, -1]),
        (dtypes.FP8UE8M0, "7f 82", [1, 8]),
    ],
)
def test_constants(dtype, data, values):
    data = bytes.fromhex(data)
    array = unpack(data + b"padding", dtype, (len(values),))
    assert array.tolist() == values
    assert pack(array, dtype) == data


@pytest.mark.parametrize(
    "name", ["FP16", "BF16", "FP8E4M3", "FP8E5M2", "FP6E2M3", "FP6E3M2", "FP4E2M1"]
)
def test_every_tie_and_its_neighbours_round_once(name):
    dtype = dtypes.DTYPES[name]
    patterns = np.arange(1 << (dtype.bits - 1), dtype=f"u{dtype.numpy.itemsize}")
    grid = widen(patterns.view(dtype.numpy), dtype)
    grid = grid[np.isfinite(grid)]
    lower, upper = grid[:-1], grid[1:]
    ties, even = (lower + upper) / 2, np.where(np.arange(len(lower)) % 2, upper, lower)
    for x, expected in (
        (np.nextafter(ties, 0), lower),
        (ties, even),
        (np.nextafter(ties, np.inf), upper),
    ):
        for sign in (1, -1):
            assert (widen(round_to(sign * x, dtype), dtype) == sign * expected).all()


@pytest.mark.parametrize("dtype", [t for t in dtypes.DTYPES.values() if "float" in t.storage])
def test_the_facts_of_each_float_match_its_array_type(dtype):
    dtype = dtype.element or dtype
    info = ml_dtypes.finfo(dtype.numpy)
    facts = dtype.low, dtype.high, dtype.normal_min, dtype.fraction_bits, dtype.bits
    assert facts == (*map(float, (info.min, info.max, info.smallest_normal)), info.nmant, info.bits)


def test_fp16_by_integer_arithmetic_matches_numpy():
    patterns = np.arange(65536, dtype=np.uint16).view(np.float16)
    finite = patterns[np.isfinite(patterns)]
    for halves in (finite, finite[::-3], patterns):
        assert as_wider(halves, np.float32).tobytes() == halves.astype(np.float32).tobytes()
    exact = finite.astype(np.float32).view(np.int32)
    ties = (np.sort(finite)[1:].astype(np.float32) + np.sort(finite)[:-1]) / 2
    random = np.random.default_rng(0).integers(0, 0x477F_F000, 100_000, np.int32)
    near = np.concatenate([exact, np.abs(ties[ties != 0]).view(np.int32) - 1, random])
    singles = np.add.outer(near, np.arange(3, dtype=np.int32)).view(np.float32)
    for values in (singles, -singles.T, np.append(singles, np.float32([65520, np.nan]))):
        with np.errstate(over="ignore"):
            assert single_to_half(values).tobytes() == values.astype(np.float16).tobytes()


@pytest.mark.parametrize("count", [2048, 65536])
def test_fp16_nans_keep_their_bits_at_any_size(count):
    patterns = np.resize(np.arange(0x7C00, 0x8000, dtype=np.uint16), count).view(np.float16)
    with np.errstate(invalid="ignore"):
        expected = patterns.astype(np.float64).astype(np.float16)
    assert round_to(widen(patterns, dtypes.FP16), dtypes.FP16).tobytes() == expected.tobytes()
