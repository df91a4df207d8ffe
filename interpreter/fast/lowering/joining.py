"""Neighbouring programs as one. In a small network, the calls cost more than their work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from ....schema.graph.blocks import Tensor
from ...runtime.memory import size_in_bytes
from ...runtime.plan import Step, single
from ..codegen.program import NativeProgram
from ..context import Context

_MOST_STEPS = 512
_MOST_SECONDS = 4e-3  # which also bounds the buffers that a call holds
_BYTE = np.dtype(np.uint8)


def with_joined_programs(steps: Sequence[Step], context: Context) -> list[Step]:
    """A step joins those after it, unless something beyond them reads its output."""
    groups: list[list[Step]] = [[]]
    needed, seconds = set(context.outputs), math.inf
    for step in reversed(steps):
        seconds += (own := _seconds(step, context))
        if seconds > _MOST_SECONDS or len(groups[-1]) >= _MOST_STEPS or step.outputs[0] in needed:
            needed.update(tensor for later in groups[-1] for tensor in later.inputs)
            groups.append([])
            seconds = own if step.shortcut else math.inf  # a call ends with a program
        groups[-1].append(step)
    result: list[Step] = []
    for group in reversed(groups):
        joined = _joined(group[::-1], context) if group[1:] and any(map(_pays, group)) else None
        result += [joined] if joined else map(_alone, reversed(group))
    return result


def _program(step: Step) -> NativeProgram | None:
    return step.shortcut if isinstance(step.shortcut, NativeProgram) else None


def _pays(step: Step) -> bool:
    return bool((program := _program(step)) and program.pays_alone)


def _alone(step: Step) -> Step:
    return single(step.nodes[0]) if _program(step) and not _pays(step) else step


def _seconds(step: Step, context: Context) -> float:
    """Infinite for a step that cannot join. A RESHAPE only gives a buffer another name."""
    if program := _program(step):
        return program.seconds
    node = step.nodes[0]
    if step.shortcut or node.op not in ("RESHAPE", "IDENTITY") or node in context.block.late:
        return math.inf
    is_plain = len(node.outputs) == 1 and node.dtype.is_integer
    return 0.0 if is_plain and context.values(node.inputs[1:]) is not None else math.inf


def _joined(group: Sequence[Step], context: Context) -> Step | None:
    """Frames and inner results share a few buffers, each as large as its largest use."""
    named: dict[Tensor, Tensor] = {}  # what each reshaped tensor stands for
    steps = []
    for step in group:
        read = [named.get(tensor, tensor) for tensor in step.inputs]
        if step.shortcut:
            steps.append(step._replace(inputs=read))
        else:
            named[step.outputs[0]] = read[0]
    programs, output = [cast(NativeProgram, step.shortcut) for step in steps], group[-1].outputs[0]
    last_reader = {tensor: at for at, step in enumerate(steps) for tensor in step.inputs}
    inner = {step.outputs[0] for step in steps}
    constants = [tensor for tensor in last_reader if tensor in context.constants]
    sources = dict.fromkeys([*last_reader, *named.values()])
    inputs = [t for t in sources if t not in inner and t not in context.constants]
    slot_of = {tensor: slot for slot, tensor in enumerate([*inputs, output])}
    buffers: dict[int, int] = {}  # the size of each, by slot
    free: list[int] = []

    def buffer(size: int) -> int:
        slot = free.pop() if free else len(inputs) + 1 + len(buffers)
        buffers[slot] = max(size, buffers.get(slot, 0))
        return slot

    frames = []
    for at, (step, program) in enumerate(zip(steps, programs, strict=True)):
        if step is not steps[-1]:
            slot_of[step.outputs[0]] = buffer(size_in_bytes(step.outputs[0]))
        frames.append([buffer(math.prod(n) * dtype.itemsize) for n, dtype in program.made[1:]])
        spent = [t for t in dict.fromkeys(step.inputs) if t in inner and last_reader[t] == at]
        free += [*(slot_of[tensor] for tensor in spent), *frames[-1]]
    if not context.store.has_room(sum(buffers.values())):
        return None

    operands = [(tensor.shape, tensor.dtype.numpy) for tensor in inputs]
    made = [(output.shape, output.dtype.numpy), *(((size,), _BYTE) for size in buffers.values())]
    whole = NativeProgram(programs[0].target, context.store, operands, made)
    slot_of |= {t: whole.keep(context.constants[t], is_shared=True) for t in constants}
    for step, program, frame in zip(steps, programs, frames, strict=True):
        whole.include(program, [*(slot_of[t] for t in (*step.inputs, *step.outputs)), *frame])
    nodes = [node for step in group for node in step.nodes]
    return Step(nodes, inputs, [output], whole.finished(), is_one_call=True)
