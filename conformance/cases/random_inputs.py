"""Drawing inputs at random, so that the graph has a defined result on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...interpreter.catalogue import domains_of, record_of
from ...interpreter.engine import Engine
from ...interpreter.op import Domain, Kind
from ...interpreter.runtime.memory import check_memory, size_in_bytes
from ...interpreter.runtime.tiling import TILE
from ...interpreter.validation.graph import CheckedBlock, Validation
from ...schema.errors import InputError, TosaError, UnpredictableError, Violation
from ...schema.graph.blocks import Tensor
from ...schema.graph.nodes import Literal, Node
from ...schema.limits import Limits
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import Array, DType, Shape
from ...schema.numerics.floats import round_to, widen
from .sizes import Shapes, SizeSearch

# Tried in turn on the inputs behind a rule that fails although each operand is in its domain.
_NARROWER = (Domain(0, 127), Domain(1, 7), Domain(1, 2), Domain(0, 1), Domain(1, 1), Domain(0, 0))
_TRIALS = 24
_CHEAP_NODES, _CHEAP_ELEMENTS = 256, 1 << 20  # of a graph that is worth a trial run in any case


def random_inputs(
    engine: Engine, given: Mapping[str, Array], seed: int, shapes: Shapes | None = None
) -> dict[str, Array]:
    """Every input of the graph, in its order: those that are `given`, and the others drawn.

    Dynamic dimensions take their sizes from `shapes`, or else the smallest that suit the graph.
    """
    if shapes is None:
        shapes = SizeSearch(engine, {name: x.shape for name, x in given.items()}).smallest()
    generator = np.random.default_rng(seed)
    missing = [tensor for tensor in engine.inputs if tensor.name not in given]
    sized = [replace(tensor, shape=shapes.get(tensor.name, tensor.shape)) for tensor in missing]
    plain = {tensor.name: _plain(tensor, generator, engine.limits) for tensor in sized}
    inputs = {t.name: plain[t.name] if t in missing else given[t.name] for t in engine.inputs}
    validation = engine.validation_for(inputs)
    domains = input_domains(validation)

    def drawn(narrowed: Mapping[str, int]) -> dict[str, Array]:
        result = dict(inputs)
        for tensor in missing:
            domain = domains.get(tensor.name)
            if tensor.name in narrowed:
                narrower = _NARROWER[narrowed[tensor.name]] & (domain or Domain())
                domain = domain if narrower.is_empty else narrower
            if domain is not None:
                result[tensor.name] = _inside(domain, plain[tensor.name], tensor.dtype, generator)
        return result

    first = candidate = drawn({})
    narrowed: dict[str, int] = {}
    for _ in range(_TRIALS if _is_worth_a_trial(validation) else 0):
        violation = _first_violation(engine, candidate)
        if violation is None:
            return candidate
        suspects = _inputs_behind(violation, validation.main) & plain.keys()
        suspects = {name for name in suspects if narrowed.get(name, 0) + 1 < len(_NARROWER)}
        if not suspects:
            break
        narrowed |= {name: narrowed.get(name, -1) + 1 for name in suspects}
        candidate = drawn(narrowed)
    return first


def input_domains(validation: Validation) -> dict[str, Domain]:
    """What operators ask of the graph's inputs, directly or through others that only move them."""
    asked: dict[str, Domain] = {}
    for node in reversed(validation.main.nodes):
        demands = [(node.inputs[at], domain) for at, domain in domains_of(node).items()]
        if _passes_values_on(node) and node.output.name in asked:
            demands += [(tensor, asked[node.output.name]) for tensor in node.data_inputs]
        for tensor, domain in demands:
            both = domain & asked.get(tensor.name, domain)
            if not both.is_empty:
                asked[tensor.name] = both
    return {t.name: asked[t.name] for t in validation.main.inputs if t.name in asked}


def _passes_values_on(node: Node) -> bool:
    kind = record_of(node).kind
    return kind is Kind.DATA_LAYOUT or (kind is Kind.CONVERSION and len(node.inputs) == 1)


def _plain(tensor: Tensor, generator: np.random.Generator, limits: Limits) -> Array:
    if not tensor.ranked:
        raise InputError(f"{tensor.name!r} has no declared shape to draw; give it as -i NAME=FILE")
    shape, dtype = tuple(abs(size) for size in tensor.shape), tensor.dtype
    tensor = replace(tensor, shape=shape)
    check_memory(size_in_bytes(tensor), tensor, limits)
    values = np.empty(tensor.size, dtype.numpy)
    for start in range(0, tensor.size, TILE):  # the generator's numbers have 64 bits
        piece = values[start : start + TILE]
        piece[:] = _drawn(len(piece), dtype, generator)
    return values.reshape(shape)


def _drawn(count: int, dtype: DType, generator: np.random.Generator) -> Array:
    if dtype is dtypes.FP8UE8M0:
        return round_to(np.exp2(generator.integers(-2, 3, count).astype(np.float64)), dtype)
    if dtype.is_float:
        return round_to(generator.standard_normal(count), dtype)
    return generator.integers(*_usual_range(dtype), count, endpoint=True)


def _usual_range(dtype: DType) -> tuple[int, int]:
    """Wide integers stay within 16 bits, so that a few operators on them do not overflow."""
    return (lowest(dtype), dtype.high) if dtype.bits <= 16 else (-(1 << 15), (1 << 15) - 1)


def lowest(dtype: DType) -> int:
    """The specification keeps int4 symmetric, without -8."""
    return -dtype.high if dtype is dtypes.INT4 else int(dtype.low)


def _holds(domain: Domain, values: Array) -> bool:
    """Whether all the values, which are integers or fp64, lie in the domain."""
    inside = (values >= domain.low) & (values <= domain.high)
    if not inside.all() or (domain.nonzero and not values.all()):
        return False
    return not (domain.distinct and values.ndim) or bool(np.diff(np.sort(values)).all())


def _inside(domain: Domain, plain: Array, dtype: DType, generator: np.random.Generator) -> Array:
    """The plain draw if it will do, and otherwise another."""
    values = widen(plain, dtype) if dtype.is_float else plain.astype(np.int64)
    if _holds(domain, values):
        return plain
    if dtype.is_float:
        values = np.abs(values) + domain.low if domain.low >= 0 else values
        if domain.nonzero:
            values = np.where(np.abs(values) < 0.125, 1.0, values)
        return round_to(np.clip(values, domain.low, domain.high), dtype)
    narrowed = domain & Domain(dtype.low, dtype.high)
    if narrowed.is_empty:
        return plain
    if not (usual := narrowed & Domain(*_usual_range(dtype))).is_empty and not domain.distinct:
        narrowed = usual
    return _integers(narrowed, plain.shape, generator).astype(dtype.numpy)


def _integers(domain: Domain, shape: Shape, generator: np.random.Generator) -> Array:
    low, high = int(domain.low), int(domain.high)
    if domain.distinct and shape and shape[-1] <= high - low + 1:
        rows = np.ndindex(*shape[:-1])
        chosen = [generator.choice(high - low + 1, shape[-1], replace=False) for _ in rows]
        return np.reshape(chosen, shape) + low
    values = np.asarray(generator.integers(low, high, shape, endpoint=True))
    return np.where(values == 0, high or low, values) if domain.nonzero else values


def _is_worth_a_trial(validation: Validation) -> bool:
    """A trial doubles the time of a run, so a large graph needs a computed operand at risk."""
    nodes, main = validation.nodes, validation.main
    if any(record_of(node).kind is Kind.CUSTOM for node in nodes):
        return False  # the user's own function is not called behind their back
    elements = sum(abs(tensor.size) for tensor in main.tensors.values())
    if len(nodes) <= _CHEAP_NODES and elements <= _CHEAP_ELEMENTS:
        return True
    stated = {*main.inputs, *main.constants}
    return any(
        not (isinstance(tensor := node.inputs[at], Literal) or tensor in stated)
        for node in main.nodes
        for at, domain in domains_of(node).items()
        if domain.nonzero or domain.low == 0
    )


def _first_violation(engine: Engine, inputs: Mapping[str, Array]) -> Violation | None:
    try:
        return next(iter(engine.run(inputs).violations), None)
    except UnpredictableError as error:
        return error.violations[0]
    except TosaError:
        return None  # other values would not help, and the real run will report it
    finally:
        engine.reset()


def _inputs_behind(violation: Violation, main: CheckedBlock) -> set[str]:
    if violation.tensor not in main.tensors:  # it is inside control flow
        return {tensor.name for tensor in main.inputs}
    name = violation.tensor or ""
    return {name, *(tensor.name for node in main.upstream([name]) for tensor in node.inputs)}
