"""Programs with fewer operators. They may be illegal: whoever tries them finds out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ...schema.numerics import dtypes
from .program import Data, Program, Step


def without(
    program: Program, gone: Collection[Step], values: Mapping[str, Data], as_constants: bool = False
) -> Program:
    """What the removed steps computed comes from outside, and what they alone read is an output."""
    kept = [step for step in program.steps if step not in gone]
    read = {name for step in kept for name in step.operands}
    constant = _constant_names(program)
    constants, inputs = dict(program.constants), dict(program.inputs)
    for name in (name for step in gone for name in step.outputs if name in read):
        is_constant = as_constants or name in constant or values[name].dtype is dtypes.SHAPE
        (constants if is_constant else inputs)[name] = values[name]
    exposed = {name for step in gone for name in step.operands} - read
    outputs = [
        name
        for step in kept
        for name in step.outputs
        if name in program.outputs or (name in exposed and values[name].dtype is not dtypes.SHAPE)
    ]
    return replace(
        program, steps=tuple(kept), outputs=tuple(outputs), constants=constants, inputs=inputs
    )


def _constant_names(program: Program) -> set[str]:
    constant = set(program.constants)
    for step in program.steps:
        if step.operands and constant.issuperset(step.operands):
            constant.update(step.outputs)
    return constant


def fewer_outputs(program: Program) -> Iterator[Program]:
    outputs = program.outputs
    for name in outputs if len(outputs) > 1 else ():
        yield replace(program, outputs=tuple(other for other in outputs if other != name))


def rewired(program: Program) -> Iterator[Program]:
    """Steps passed by, control flow opened up, and shorter lists of operands."""
    for step in reversed(program.steps):
        for block in step.blocks.values():
            if len(block.outputs) == len(step.outputs):
                yield _inlined(program, step, block)
        for operand in dict.fromkeys(step.operands):
            if len(step.outputs) == 1 and operand not in program.constants:
                yield _renamed(program.with_step(step), {step.outputs[0]: operand})
        if not step.blocks and len(step.operands) > 1 and step.has_list(program.version):
            for at in range(len(step.operands)):
                operands = step.operands[:at] + step.operands[at + 1 :]
                yield program.with_step(step, replace(step, operands=operands))
        for attribute, block in step.blocks.items():
            for smaller in (*_handing_back(block), *rewired(block)):
                yield program.with_step(
                    step, replace(step, blocks={**step.blocks, attribute: smaller})
                )


def _handing_back(block: Program) -> Iterator[Program]:
    """The block with one of its results replaced by an argument."""
    for at, name in enumerate(block.outputs):
        for argument in block.arguments if name not in block.arguments else ():
            yield replace(block, outputs=(*block.outputs[:at], argument, *block.outputs[at + 1 :]))


def _inlined(program: Program, step: Step, block: Program) -> Program:
    """The block's steps, once, in place of the control flow that calls it."""
    own = [*block.constants, *(name for inner in block.steps for name in inner.outputs)]
    taken = {*program.leaves, *(name for outer in program.steps for name in outer.outputs)}
    names = {name: f"{step.outputs[0]}_{name}" if name in taken else name for name in own}
    names |= zip(reversed(block.arguments), reversed(step.operands), strict=False)
    body = _renamed(block, names)
    constants = {names[name]: data for name, data in block.constants.items()}
    opened = replace(
        program.with_step(step, *body.steps), constants={**program.constants, **constants}
    )
    return _renamed(opened, dict(zip(step.outputs, body.outputs, strict=True)))


def _renamed(program: Program, names: Mapping[str, str]) -> Program:
    def renamed(old: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    steps = [
        replace(step, operands=renamed(step.operands), outputs=renamed(step.outputs))
        for step in program.steps
    ]
    return replace(program, steps=tuple(steps), outputs=renamed(program.outputs))
