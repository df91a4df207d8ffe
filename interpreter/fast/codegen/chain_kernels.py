"""The code of elementwise integer operators.

A chain of them runs a block of elements at a time. Each operation is a small kernel from
*registers* to a register, which holds one block as int32 and stays in cache.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

from .ir import I32, I64, Code, IrType, Register, Variable
from .processors import Processor
from .scaling import Scaler, any_scaler, halves, joined, signed
from .threads import JOB_WORDS

BLOCK = 512  # elements
REGISTER_BYTES = 4 * BLOCK + 64  # filling may write one vector too many
REGISTERS = 16

# Takes the code, then a vector for each of its registers, which are named a, b, c and d.
Operation = Callable[..., Register]


def chain_kernel(target: Processor) -> Code:
    code = Code("task")
    registers, operations = code.stack(REGISTERS * REGISTER_BYTES), code.array("operations")
    start = code["task"] * code["task_size"]
    stop = (start + code["task_size"]).at_most(code["size"])
    with code.loop(start, stop, BLOCK) as first, code.loop(0, code["length"]) as index:
        job, count = operations + index * (8 * JOB_WORDS), (stop - first).at_most(BLOCK)
        code.require_zero(code.call(job, code["arrays"], registers, first, count))
    return code


def _on_a_block() -> Code:
    return Code("registers", "first", "count")


def load_kernel(target: Processor, bits: int) -> Code:
    """Element i of the chain reads element (i // repeat) % period of the source.

    The last vector is filled by going round again, so that no lane holds a value that could fail.
    """
    code, item = _on_a_block(), bits // 8
    source, result = code.array("source"), code["registers"] + code["result"]
    repeat, period = code["repeat"], code["period"]
    count = (code["count"] + (target.lanes - 1)) & -target.lanes
    done, index = Variable(count.like(0)), Variable(code["first"] // repeat % period)
    repeats_left = Variable(repeat - code["first"] % repeat)
    with code.as_long_as(lambda: done.get() < count):
        place, origin = result + done.get() * 4, source + index.get() * item
        in_order = repeat.equals(1)
        length = in_order.select(period - index.get(), repeats_left.get())
        length = length.at_most(count - done.get())

        def copy(at: Register, lanes: int) -> None:
            (place + at * 4).store((origin + at * item).load(IrType(bits, lanes)).resized(32))

        with code.when(in_order):
            code.sweep(length, target.lanes, copy)
        with code.when(repeat > 1):
            same = origin.load(IrType(bits)).resized(32).repeated(target.lanes)
            with code.loop(0, length, target.lanes) as at:
                (place + at * 4).store(same)
        following = index.get() + in_order.select(length, 1)
        index.set((following < period).select(following, 0))
        done.set(done.get() + length)
        repeats_left.set(repeat)
    return code


def store_kernel(target: Processor, bits: int) -> Code:
    code, item = _on_a_block(), bits // 8
    output, source = code.array("output") + code["first"] * item, code["registers"] + code["a"]

    def copy(at: Register, lanes: int) -> None:
        (output + at * item).store((source + at * 4).load(IrType(32, lanes)).resized(bits))

    code.sweep(code["count"], 16, copy)
    return code


def operation_kernel(target: Processor, operation: Operation) -> Code:
    code = _on_a_block()
    names = list(inspect.signature(operation).parameters)[1:]
    *operands, result = (code["registers"] + code[name] for name in (*names, "result"))
    with code.loop(0, code["count"] * 4, target.vector.bytes) as at:
        values = [(operand + at).load(target.vector) for operand in operands]
        (result + at).store(operation(code, *values).resized(32))
    return code


def add(code: Code, a: Register, b: Register) -> Register:
    total = a + b
    code.require_zero((a ^ total) & (b ^ total) & -(1 << 31))
    return total


def subtract(code: Code, a: Register, b: Register) -> Register:
    difference = a - b
    code.require_zero((a ^ b) & (a ^ difference) & -(1 << 31))
    return difference


def multiply(code: Code, a: Register, b: Register) -> Register:
    return a * b


def multiply_and_shift(code: Code, a: Register, b: Register) -> Register:
    results = []
    for x, y in zip(halves(a), halves(b), strict=True):
        result = (((signed(x) * signed(y)) >> (code["shift"] - 1)) + 1) >> 1
        code.require_zero((result + (1 << 31)).logical_right(32))
        results.append(result)
    return joined(*results)


@functools.cache
def rescale_by(scaler: Scaler) -> Operation:
    def rescale(code: Code, a: Register) -> Register:
        fields = (a.like(code[name]) for name in ("multiplier", "shift", "bits"))
        return scaler(code, *fields)(a - code["input_zp"])

    return rescale


def rescale_narrow(code: Code, a: Register) -> Register:
    """With the scale as `whole` + `fraction` / 2**shift, every product fits 32 bits."""
    a -= code["input_zp"]
    part = (a * code["fraction"] + code["half"]) >> code["shift"]
    return clamp(code, a * code["whole"] + part + code["output_zp"])


def rescale_channels(code: Code, a: Register, b: Register, c: Register, d: Register) -> Register:
    return any_scaler(code, multiplier=b, shift=c, bits=d)(a - code["input_zp"])


def clamp(code: Code, a: Register) -> Register:
    return a.at_least(code["low"]).at_most(code["high"])


def low_bits(code: Code, a: Register) -> Register:
    return (a << code["spare"]) >> code["spare"]


def unsigned(code: Code, a: Register) -> Register:
    return a & code["mask"]


def _amount(code: Code, amount: Register) -> Register:
    """`most` is one less than the width."""
    code.require_zero(amount & (code["most"] ^ -1))
    return amount & 31


def shift_left(code: Code, a: Register, b: Register) -> Register:
    return a << _amount(code, b)


def shift_right(code: Code, a: Register, b: Register) -> Register:
    return a.logical_right(_amount(code, b))


def shift_right_signed(code: Code, a: Register, b: Register) -> Register:
    amount = _amount(code, b)
    return (a >> amount) + ((a << 1) >> amount & code["round"])


def absolute(code: Code, a: Register) -> Register:
    code.require_zero(a.equals(-(1 << 31)).resized(32))
    return a.at_least(a.like(0) - a)


def leading_zeros(code: Code, a: Register) -> Register:
    return code.intrinsic(a.type, f"ctlz.{a.type.suffix}", a, code.constant(IrType(1), 0))


def _entries(code: Code, index: Register) -> Register:
    """From the int32 `table`, which has an entry for every `index` from -256 to 255."""
    lanes, table = index.type.lanes, code.array("table") + 4 * 256
    pointers, mask = f"<{lanes} x ptr>", IrType(1, lanes)
    places = code.add(I64, f"getelementptr i32, {table.pointer()}, {(index << 23) >> 23}")
    gather = f"{index.type} @llvm.masked.gather.{index.type.suffix}.v{lanes}p0"
    code.declarations[f"declare {gather}({pointers}, i32, {mask}, {index.type})"] = None
    operands = f"{pointers} {places.name}, {I32} 4, {code.constant(mask, 1)}, {index.like(0)}"
    return code.add(index.type, f"call {gather}({operands})")


def look_up(code: Code, a: Register) -> Register:
    return _entries(code, a)


def interpolate(code: Code, a: Register) -> Register:
    """An entry has its value in its low half, and the slope to the next in its high half."""
    entry = _entries(code, a >> 7)
    return ((entry << 16) >> 9) + (entry >> 16) * (a & 127)


def select(code: Code, a: Register, b: Register, c: Register) -> Register:
    return a.differs(0).select(b, c)


def is_true(code: Code, a: Register) -> Register:
    return a.differs(0)


# The operators that are one operation on their operands, with no parameters.
SIMPLE: dict[str, Operation] = {
    "BITWISE_AND": lambda code, a, b: a & b,
    "BITWISE_NOT": lambda code, a: a ^ -1,
    "BITWISE_OR": lambda code, a, b: a | b,
    "BITWISE_XOR": lambda code, a, b: a ^ b,
    "EQUAL": lambda code, a, b: a.equals(b),
    "GREATER": lambda code, a, b: a > b,
    "GREATER_EQUAL": lambda code, a, b: a >= b,
    "LOGICAL_AND": lambda code, a, b: a.differs(0) & b.differs(0),
    "LOGICAL_NOT": lambda code, a: a.equals(0),
    "LOGICAL_OR": lambda code, a, b: (a | b).differs(0),
    "MAXIMUM": lambda code, a, b: a.at_least(b),
    "MINIMUM": lambda code, a, b: a.at_most(b),
    "SELECT": select,
}
SIMPLE_IN_INT32: dict[str, Operation] = {
    "ABS": absolute,
    "ADD": add,
    "CLZ": leading_zeros,
    "SUB": subtract,
}
