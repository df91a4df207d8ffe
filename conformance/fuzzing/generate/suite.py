"""`generate`: random tests, of operators one after another with control flow and variables."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....interpreter.engine import Engine, Settings
from ....schema.disk.files import PathLike
from ....schema.disk.guard import Guard
from ....schema.errors import InputError, UnpredictableError
from ....schema.numerics import dtypes
from ....schema.numerics.dtypes import Array
from ...cases.writer import claim_test, write_test
from ..program import READ, WRITE, Data, Program, Statement, to_graph
from ..values import Rng
from .draft import Blank, Drawn, ProgramDraft, UnfitError, is_lively
from .motifs import (
    GENERATORS,
    MOTIFS,
    OperatorGenerator,
    new_source,
    of_rank,
    patterns_of,
    pick_form,
    pick_operator,
    then,
)
from .scope import VARIABLE, Form, Scope, scope_of

_ATTEMPTS = 400  # in a row, before a size counts as out of reach
_PATTERN_EVERY, _PATTERN_ATTEMPTS = 3, 8
_LARGE_PRIME = 1_000_003  # so that neighbouring tests have distant patterns
_DYNAMIC_AXES = [(0,), (0,), (1,), (1, 2), (2,), (3,), (0, 1), tuple(range(6))]
_DEEPEST = 2  # control flow inside control flow


def random_program(scope: Scope, seed: int, index: int) -> tuple[Program, dict[str, Array]]:
    """Test number `index` of a seed, and its results. It depends on nothing else."""
    rng = Rng(seed, index)
    is_pattern = index % _PATTERN_EVERY == _PATTERN_EVERY - 1 and scope.size[0] <= 2
    draft = (is_pattern and _pattern(scope, rng, seed + index // _PATTERN_EVERY)) or _grown(
        scope, rng
    )
    program = _with_an_input(draft.program(draft.unseen))
    if scope.is_dynamic:
        program = replace(program, dynamic_axes=rng.pick(_DYNAMIC_AXES))
    return program, {value.name: value.array for value in draft.unseen}


def _pattern(scope: Scope, rng: Rng, number: int) -> ProgramDraft | None:
    """One or two operators on edge values. Successive numbers go through all such patterns."""
    if not (patterns := patterns_of(scope)):
        return None
    form, second = patterns[number * _LARGE_PRIME % len(patterns)]
    for _ in range(_PATTERN_ATTEMPTS):
        draft = ProgramDraft(rng, scope, room=1 + bool(second), is_pattern=True)
        with contextlib.suppress(UnfitError):
            y = GENERATORS[form.op](draft, form, new_source(draft, form))
            if second:
                then(draft, second, y)
            return draft
    return None


def _grown(scope: Scope, rng: Rng) -> ProgramDraft:
    least, most = scope.size
    # Most are small: a fault has less to hide behind, and a device less to refuse.
    size = min(rng.between(least, most) for _ in range(1 if rng.chance(0.1) else 5))
    draft = ProgramDraft(rng, scope.narrowed(rng), room=size)
    failures = 0
    while draft.room > 0 or len(draft.steps) < least:
        count = len(draft.steps)
        # The operators inside blocks count too, unless the main block would be left too small.
        draft.room = max(draft.room, least - count)
        with draft.attempt():
            _grow(draft, starts_anew=failures > 12)
        failures = 0 if len(draft.steps) > count else failures + 1
        if failures > _ATTEMPTS:
            if count >= least:
                break
            if size == most:
                raise InputError(f"these operators make no test of {least} to {most} of them")
            size, failures, draft.room = most, 0, draft.room + most - size
    return draft


def _with_an_input(program: Program) -> Program:
    """Some harnesses run no graph without one."""
    if program.inputs:
        return program
    name, data = next(iter(program.constants.items()))
    constants = {other: value for other, value in program.constants.items() if other != name}
    return replace(program, constants=constants, inputs={name: data})


def _grow(draft: ProgramDraft, *, starts_anew: bool) -> Drawn:
    rng = draft.rng
    if not draft.pool or starts_anew or rng.chance(0.04):
        form = rng.pick(draft.scope.forms[pick_operator(draft, draft.scope.forms)])
        x = new_source(draft, form)
        if rng.chance(0.15) and not x.is_unsigned:
            return rng.weighted(MOTIFS)(draft, x)
        return _GENERATORS[form.op](draft, form, x)
    return _continue(draft, draft.pool[-1] if rng.chance(0.8) else rng.pick(draft.pool))


def _continue(draft: ProgramDraft, x: Drawn) -> Drawn:
    rng = draft.rng
    if x.is_unsigned:
        return then(draft, "RESCALE", x)
    if rng.chance(0.45):
        return rng.weighted(MOTIFS)(draft, x)
    may_reshape, rank = rng.chance(0.3), x.rank
    suitable = [
        op
        for op, forms in draft.scope.forms_by_type.get(x.dtype, {}).items()
        if may_reshape or forms[0].takes_rank(rank)
    ]
    form = pick_form(draft, pick_operator(draft, suitable), x.dtype)
    return _GENERATORS[form.op](draft, form, of_rank(draft, form, x))


def _alike(block: ProgramDraft, x: Drawn) -> Drawn:
    """One or two moves inside a block, to a result with the shape and type of `x`."""
    result, wanted = x, block.rng.between(1, 2)
    for _ in range(16):
        with block.attempt():
            candidate = _continue(block, result)
            is_alike = (candidate.shape, candidate.dtype) == (x.shape, x.dtype)
            if not is_alike or candidate.is_unsigned:
                raise UnfitError
            result = candidate
        if len(block.steps) >= wanted:
            return result
    return _scaffold(block, "IDENTITY", x) if result is x else result


def _scaffold(block: ProgramDraft, op: str, *operands: Drawn) -> Drawn:
    """An operator that control flow needs, whichever operators and size were asked for."""
    scope, block.scope = block.scope, replace(block.scope, operators=frozenset([op]))
    block.room += 1
    result = block.apply(op, *operands, may_be_dull=True)
    block.scope = scope
    return result


def _as_block(block: ProgramDraft, arguments: Sequence[Drawn], results: Sequence[Drawn]) -> Program:
    return replace(block.program(results), arguments=tuple(value.name for value in arguments))


def _room_for_blocks(draft: ProgramDraft, least: int) -> int:
    """How many more operators than the `least` the blocks may hold."""
    spare = draft.room - 1 - least
    is_asked_for = bool(draft.scope.operators) and draft.depth == 0
    if draft.depth >= _DEEPEST or (spare < 0 and not is_asked_for):
        raise UnfitError
    return max(0, spare)


def _call(
    draft: ProgramDraft,
    op: str,
    operands: Sequence[Drawn],
    blocks: Mapping[str, Program],
    like: Sequence[Drawn],
) -> Drawn:
    """Add control flow whose results are `like` these tensors, and return the last of them."""
    names = tuple(value.name for value in operands)
    step = Statement(op, names, tuple(draft.name(op) for _ in like), blocks=blocks)
    inputs = {value.name: Data(value.array, value.dtype) for value in operands}
    alone = Program((step,), step.outputs, {}, inputs, version=draft.scope.version)
    try:
        ran = Engine(to_graph(alone), Settings("8k", fast=False)).run(alone.input_arrays())
    except UnpredictableError:
        raise UnfitError from None
    arrays, types = list(ran.outputs.values()), [value.dtype for value in like]
    is_exact = all(value.is_exact for value in like)
    results = draft.add(step, tuple(operands), arrays, types, is_exact)
    draft.room = max(0, draft.room - sum(1 for block in blocks.values() for _ in block.all_steps()))
    if not is_lively(results[-1]):
        raise UnfitError
    for value in (*operands, *results[:-1]):
        draft.hand_on(value)
    draft.pool[-len(results) :] = results
    return results[-1]


def _cond_if(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, spare = draft.rng, _room_for_blocks(draft, 2)
    known = [v for v in draft.pool if v.dtype is dtypes.BOOL and v.array.size == 1 and v.is_exact]
    if known and rng.chance(0.7):
        condition = rng.pick(known)
    else:
        shape = rng.pick([(), (), (), (), (1,)])
        condition = draft.filled(Blank(shape, dtypes.BOOL, constant_chance=0.25))
    other = rng.pick([value for value in (*draft.pool, x) if not value.is_unsigned])
    operands = [x] if other is x else [x, other]
    blocks, results = {}, []
    for attribute in ("then_graph", "else_graph"):
        block = draft.inner(operands, 1 + spare // 2)
        arguments = list(block.pool)
        results.append(_alike(block, arguments[0]))
        blocks[attribute], draft.names = _as_block(block, arguments, results[-1:]), block.names
    taken = results[0] if condition.array.item() else results[1]
    return _call(draft, form.op, [condition, *operands], blocks, [taken])


def _while_loop(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    rng, spare = draft.rng, _room_for_blocks(draft, 3)
    counter_type = dtypes.INT32 if "PRO-INT" in draft.scope.profiles else dtypes.FP32
    start = rng.between(-2, 2)
    counter = draft.leaf(start, counter_type, is_constant=rng.chance(0.6))
    test = draft.inner([counter, x], 0)
    arguments = list(test.pool)
    end = test.leaf(start + rng.pick([0, 1, 2, 2, 3, 3, 4]), counter_type)
    cond = _as_block(test, arguments, [_scaffold(test, "GREATER", end, arguments[0])])
    draft.names = test.names
    block = draft.inner([counter, x], 1 + spare)
    arguments = list(block.pool)
    del block.pool[0]  # what is drawn on the counter's first value might not suit the next
    result = _alike(block, arguments[1])
    counted = _scaffold(block, "ADD", arguments[0], block.leaf(1, counter_type))
    body, draft.names = _as_block(block, arguments, [counted, result]), block.names
    blocks = {"cond_graph": cond, "body_graph": body}
    return _call(draft, form.op, [counter, x], blocks, [counter, result])


def _variable(draft: ProgramDraft, form: Form, x: Drawn) -> Drawn:
    """It is read before and after `x` is written to it."""
    if draft.depth:
        raise UnfitError
    name, first = draft.name("v"), draft.filled(Blank(x.shape, x.dtype, constant_chance=1))
    draft.variables[name] = draft.constants.pop(first.name)

    def read(value: Drawn) -> Drawn:
        step = Statement(READ, (), (draft.name("read"),), variable=name)
        return draft.add(step, (), [value.array], [value.dtype], value.is_exact)[0]

    if draft.room != 2:
        before = read(first)
        if not draft.room:
            return before
    draft.add(Statement(WRITE, (x.name,), (), variable=name), (x,), [], [], is_exact=True)
    draft.hand_on(x)
    return read(x)


_GENERATORS: Mapping[str, OperatorGenerator] = {
    **GENERATORS,
    "COND_IF": _cond_if,
    "WHILE_LOOP": _while_loop,
    VARIABLE: _variable,
}


def generate(
    folder: PathLike,
    *,
    count: int = 100,
    seed: int = 0,
    operators: Sequence[str] = (),
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    size: str | int | Sequence[int] | None = None,
    dynamic: bool = False,
    version: str | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[Path]:
    """Write `count` random tests, each in a folder of its own, and return those folders.

    `size` is the least and most operators in a test, as a pair or as "MIN-MAX". A test depends on
    the seed, its own number and these choices, and not on `count`.
    """
    scope = scope_of(operators, profiles, extensions, size, dynamic, version)
    check_count_and_seed(count, seed)
    folders = [Path(folder, test_name(seed, index)) for index in range(count)]
    guard = Guard(overwrite=overwrite)
    for test in folders:
        claim_test(test, guard)
    for index, test in enumerate(folders):
        program, expected = random_program(scope, seed, index)
        write_test(test, to_graph(program), program.input_arrays(), expected, guard=guard)
        if progress:
            progress(index + 1, count)
    return folders


def check_count_and_seed(count: int, seed: int, what: str = "count") -> None:
    for name, number, least in ((what, count, 1), ("seed", seed, 0)):
        if not isinstance(number, (int, np.integer)) or number < least:
            raise InputError(f"the {name} must be a whole number from {least} up, not {number!r}")


def test_name(seed: int, index: int) -> str:
    return f"seed{seed}-{index:06}"
