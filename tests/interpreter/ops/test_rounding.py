"""Integer rounding at every shift, on values either side of each threshold."""

import loops
import pytest
from graphs import Block, one


def near_thresholds(shift, multiplier):
    """Values whose product lies around a half, and around a half moved by double rounding."""
    half = 1 << (shift - 1)
    products = {half + nudge for nudge in (0, 1 << 30, -(1 << 30))} | {3 * half}
    sizes = {product // multiplier + step for product in products for step in (-1, 0, 1)}
    largest = min(half, 1 << 31) - 1
    return [sign * size for size in sorted(sizes) for sign in (1, -1) if 0 <= size <= largest]


def channels():
    for shift in range(2, 63):
        for multiplier in (1 << min(shift - 2, 30), (1 << min(shift - 1, 31)) - 1):
            yield from ((x, multiplier, shift) for x in near_thresholds(shift, multiplier))


def rescale(version, double, values, multipliers, shifts):
    if version == "1.0":
        g, mode = Block(), "DOUBLE_ROUND" if double else "SINGLE_ROUND"
        x = g.input(values, "INT32")
        g.rescale(x, "INT32", "INT32", [len(values)], multipliers, shifts, rounding_mode=mode)
        return g
    operands = [(values, "INT32")]
    attribute = {"scale32": True, "double_round": double, "per_channel": len(shifts) > 1}
    if version == "1.0-pre":
        operands += [(multipliers, "INT32"), (shifts, "INT8")]
    else:
        attribute |= {"multiplier": multipliers, "shift": shifts}
    return one("RESCALE", operands, "INT32", [len(values)], version, **attribute)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("version", ["0.60", "0.90", "1.0-pre", "1.0"])
def test_rescale_by_channel(version, double):
    cases = list(channels())
    g = rescale(version, double, *map(list, zip(*cases, strict=True)))
    assert g.run().tolist() == [loops.scale(*case, double) for case in cases]


@pytest.mark.parametrize("shift", [30, 31, 32, 33, 61])
def test_rescale_of_a_whole_tensor(shift):
    values = near_thresholds(shift, 1 << 30)
    found = rescale("1.0", True, values, [1 << 30], [shift]).run().tolist()
    assert found == [loops.scale(x, 1 << 30, shift, double_round=True) for x in values]


def test_the_cases_tell_double_rounding_from_single_at_each_shift_where_they_differ():
    differing = {case[2] for case in channels() if loops.scale(*case) != loops.scale(*case, True)}
    assert differing == set(range(32, 63))
