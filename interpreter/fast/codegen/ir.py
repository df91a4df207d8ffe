"""Just enough to write LLVM IR with Python's operators. An address is an integer too."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias

# The places of `data` in a NumPy array and of the items in a tuple. Both are binary interfaces.
DATA_OFFSET, ITEMS_OFFSET = object.__basicsize__, tuple.__basicsize__
# A job starts with the address of its kernel, the number of its tasks, and its first slot.
HEADER_WORDS = 3


class IrType(NamedTuple):
    bits: int
    lanes: int = 0  # none in a scalar
    is_float: bool = False

    def __str__(self) -> str:
        name = {32: "float", 64: "double"}[self.bits] if self.is_float else f"i{self.bits}"
        return f"<{self.lanes} x {name}>" if self.lanes else name

    @property
    def bytes(self) -> int:
        return self.bits * max(self.lanes, 1) // 8

    @property
    def suffix(self) -> str:
        """As the names of intrinsics spell it."""
        return f"v{self.lanes}i{self.bits}" if self.lanes else f"i{self.bits}"


I32, I64 = IrType(32), IrType(64)
Operand: TypeAlias = "Register | int"


def _operator(instruction: str) -> Callable[[Register, Operand], Register]:
    def apply(self: Register, other: Operand) -> Register:
        result = IrType(1, self.type.lanes) if "cmp" in instruction else self.type
        return self.code.add(result, f"{instruction} {self}, {self.like(other).name}")

    return apply


class Register:
    """A register or a constant. Arithmetic wraps, and is signed unless a name says otherwise."""

    def __init__(self, code: Code, type: IrType, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")  # of sizes and indices only
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    logical_right = _operator("lshr")
    __lt__, __gt__, __ge__ = _operator("icmp slt"), _operator("icmp sgt"), _operator("icmp sge")
    equals, differs = _operator("icmp eq"), _operator("icmp ne")

    float_add, float_multiply, float_below = map(_operator, ("fadd", "fmul", "fcmp olt"))

    def converted(self, instruction: str, result: IrType) -> Register:
        return self.code.add(result, f"{instruction} {self} to {result}")

    def like(self, other: Operand) -> Register:
        """A number or a scalar, in this value's type."""
        if isinstance(other, int):
            return self.code.constant(self.type, other)
        if other.type.lanes == self.type.lanes:
            return other.resized(self.type.bits)
        return other.resized(self.type.bits).repeated(self.type.lanes)

    def resized(self, bits: int) -> Register:
        """The same number with more bits, or its low bits. A truth value becomes 0 or 1."""
        if bits == self.type.bits:
            return self
        widening = "zext" if self.type.bits == 1 else "sext"
        instruction = "trunc" if bits < self.type.bits else widening
        return self.converted(instruction, IrType(bits, self.type.lanes))

    def viewed(self, bits: int) -> Register:
        """The same bytes in lanes of another width."""
        return self.converted("bitcast", IrType(bits, 8 * self.type.bytes // bits))

    def repeated(self, lanes: int) -> Register:
        return self.viewed(self.type.bits).picked([0] * lanes)

    def picked(self, lanes: Iterable[int], other: Register | None = None) -> Register:
        """Some lanes of this vector, counting on into `other`."""
        indices = [f"i32 {lane}" for lane in lanes]
        mask = f"{IrType(32, len(indices))} <{', '.join(indices)}>"
        result = IrType(self.type.bits, len(indices))
        return self.code.add(result, f"shufflevector {self}, {other or self}, {mask}")

    def select(self, chosen: Register, otherwise: Operand) -> Register:
        return self.code.add(chosen.type, f"select {self}, {chosen}, {chosen.like(otherwise)}")

    def at_least(self, low: Operand) -> Register:
        return self.code.intrinsic(self.type, f"smax.{self.type.suffix}", self, self.like(low))

    def at_most(self, high: Operand) -> Register:
        return self.code.intrinsic(self.type, f"smin.{self.type.suffix}", self, self.like(high))

    def pointer(self) -> str:
        return f"ptr {self.code.add(I64, f'inttoptr {self} to ptr').name}"

    def load(self, type: IrType, index: Operand = 0) -> Register:
        """An element of the array of `type` at this address."""
        return self.code.add(type, f"load {type}, {self._element(type, index)}, align 1")

    def store(self, value: Register, index: Operand = 0) -> None:
        self.code.lines.append(f"store {value}, {self._element(value.type, index)}, align 1")

    def _element(self, type: IrType, index: Operand) -> str:
        offset = index * type.bytes
        return (self + offset if offset else self).pointer()


class Variable:
    """A value that changes. It ends up in a register."""

    def __init__(self, initial: Register) -> None:
        self.code, self.type = initial.code, initial.type
        with self.code.at_entry():
            self.place = self.code.add(I64, f"alloca {self.type}").name
        self.set(initial)

    def get(self) -> Register:
        return self.code.add(self.type, f"load {self.type}, ptr {self.place}")

    def set(self, value: Register) -> None:
        self.code.lines.append(f"store {value}, ptr {self.place}")

    def counted(self) -> Register:
        """Its value, after which it is one more."""
        value = self.get()
        self.set(value + 1)
        return value


class Code:
    """A function of a job, the arrays of one call, and further `parameters`.

    It returns 0, unless it has met a value that `require_zero` refuses.
    """

    def __init__(self, *parameters: str) -> None:
        self.parameters = {name: Register(self, I64, f"%{name}") for name in ("job", "arrays")}
        self.parameters |= {name: Register(self, I64, f"%{name}") for name in parameters}
        self.fields: dict[str, Register] = {}
        self.declarations: dict[str, None] = {}
        self.lines: list[str] = []
        self._entry: list[str] = []
        self._names = 0
        self._failures: dict[IrType, Variable] = {}

    def __getitem__(self, name: str) -> Register:
        """A parameter, or else a field of the job. Fields lie in the order of their first use."""
        if name not in self.parameters and name not in self.fields:
            with self.at_entry():
                self.fields[name] = self["job"].load(I64, HEADER_WORDS + len(self.fields))
        return self.parameters.get(name) or self.fields[name]

    def array(self, field: str) -> Register:
        """The address of the data of the array whose slot is in a field."""
        return (self["arrays"].load(I64, self[field]) + DATA_OFFSET).load(I64)

    def frame(self) -> Register:
        """The array `frame`, moved up by at most `slack` bytes to the start of a cache line."""
        return (self.array("frame") + self["slack"]) & (self["slack"] ^ -1)

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def add(self, type: IrType, instruction: str) -> Register:
        value = Register(self, type, f"%{self._name()}")
        self.lines.append(f"{value.name} = {instruction}")
        return value

    def constant(self, type: IrType, number: int) -> Register:
        return Register(self, type, f"splat (i{type.bits} {number})" if type.lanes else str(number))

    def intrinsic(self, type: IrType, name: str, *operands: Register) -> Register:
        types = ", ".join(str(operand.type) for operand in operands)
        self.declarations[f"declare {type} @llvm.{name}({types})"] = None
        return self.add(type, f"call {type} @llvm.{name}({', '.join(map(str, operands))})")

    def call(self, job: Register, *operands: Register) -> Register:
        """Run the kernel of a job."""
        kernel = job.load(I64).pointer().removeprefix("ptr ")
        return self.add(I64, f"call i64 {kernel}({', '.join(map(str, (job, *operands)))})")

    def stack(self, size: int) -> Register:
        with self.at_entry():
            memory = self.add(I64, f"alloca [{size} x i8], align 64")
            return self.add(I64, f"ptrtoint ptr {memory.name} to i64")

    def require_zero(self, value: Register) -> None:
        if value.type not in self._failures:
            with self.at_entry():
                self._failures[value.type] = Variable(self.constant(value.type, 0))
        failures = self._failures[value.type]
        failures.set(failures.get() | value)

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self.lines = self.lines, self._entry
        yield
        self.lines = lines

    @contextlib.contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        label = self._name()
        self.lines += [f"br {condition}, label %{label}, label %{label}end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}end", f"{label}end:"]

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Register]) -> Iterator[None]:
        label = self._name()
        with self.when(condition()):
            self.lines += [f"br label %{label}", f"{label}:"]
            yield
            self.lines += [f"br {condition()}, label %{label}, label %{label}end", f"{label}end:"]

    @contextlib.contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Register]:
        index = Variable(self["job"].like(start))
        with self.as_long_as(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def sweep(self, count: Register, lanes: int, body: Callable[[Register, int], None]) -> None:
        """`body(index, lanes)` over exactly `count` elements: whole vectors, then one at a time."""
        whole = count & -lanes
        with self.loop(0, whole, lanes) as index:
            body(index, lanes)
        with self.loop(whole, count) as index:
            body(index, 0)

    def cover(self, count: Register, lanes: int, body: Callable[[Register, int], None]) -> None:
        """As `sweep`, for a body that may meet an element twice. The last vector then overlaps."""
        has_a_vector = count >= lanes
        with self.loop(0, has_a_vector.select(count, 0), lanes) as index:
            body(index.at_most(count - lanes), lanes)
        with self.loop(0, has_a_vector.select(count.like(0), count)) as index:
            body(index, 0)

    def task_loop(self) -> AbstractContextManager[Register]:
        """Over the items of this task, in a job that `NativeProgram.add_split` has added."""
        first = self["task"] * self["task_items"]
        return self.loop(first, (first + self["task_items"]).at_most(self["items"]))

    def text(self) -> str:
        """Ends the function, and returns its module."""
        status = self.constant(I64, 0)
        for type, failures in self._failures.items():
            found = failures.get()
            if type.lanes:
                found = self.intrinsic(IrType(type.bits), f"vector.reduce.or.{type.suffix}", found)
            status |= found
        parameters = ", ".join(map(str, self.parameters.values()))
        # A large frame must touch its pages in order, or it could step over the stack's guard.
        head = f'define i64 @kernel({parameters}) nounwind "probe-stack"="inline-asm" {{'
        return "\n".join(
            [*self.declarations, head, *self._entry, *self.lines, f"ret {status}", "}"]
        )
