"""The arguments of the builder's methods: their names, their defaults, and their help."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...schema.errors import IllegalGraphError, InputError, quoted, suggestion
from ...schema.graph.lower import attribute_fields
from ...schema.numerics import dtypes
from ...schema.numerics.dtypes import DType
from ...schema.spec.signatures import SIGNATURES, Operand, Signature, parse_rows
from ...schema.spec.versions import Version
from ..ops import OPS
from ..validation.node import OPERATOR_VERSION


class ArgumentError(InputError, TypeError):
    """A call that Python itself would refuse, if the method were written out."""


# Attributes whose default follows from the operands.
_INFERRED = ("acc_type", "scale32", "per_channel", "block_size", "min_val", "max_val")
_PLAINEST = {
    "nan_mode": "PROPAGATE",
    "rounding_mode": "SINGLE_ROUND",
    "mode": "NEAREST",
    "pad_const": 0,
    "offset": (0, 0),
    "border": (0, 0),
}


def _forms(op: str, version: Version) -> list[Signature]:
    """Two operators have a longer form for block-scaled data. It comes second."""
    return [form for form in SIGNATURES[op] if form.since <= version <= form.until]


def _defaults(op: str, signature: Signature) -> dict[str, Any]:
    """For operands and attributes. None is left to be inferred."""
    fields = attribute_fields(op)
    axes = max(0, signature.inputs[0].min_rank - 2) if signature.inputs else 0
    window = {"stride": (1,) * axes, "dilation": (1,) * axes}
    window |= dict.fromkeys(("pad", "out_pad"), (0, 0) * axes)
    plainest = _PLAINEST | window
    names = [*(operand.name for operand in signature.inputs), *fields]
    defaults: dict[str, Any] = {}
    for name in names:
        if name in _INFERRED:
            defaults[name] = None
        elif name in plainest:
            defaults[name] = plainest[name]
        elif name.endswith("_zp") or (name == "shift" and "multiplier" not in names):
            defaults[name] = 0
        elif name in fields and fields[name].type == "bool":
            defaults[name] = False
    return defaults


def bind(
    op: str, version: Version, positional: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Signature, list[tuple[Operand, Any]], dict[str, Any]]:
    """The form that is meant, each input with its place in it, and the attributes."""
    if not (forms := _forms(op, version)):
        found = f'TOSA {version.label} has no {op}; use Builder(version="1.1")'
        raise IllegalGraphError([OPERATOR_VERSION(found).at(None)])
    # The builder itself gives the attributes of operators that call blocks or functions.
    fields = {} if OPS[op].has_effects else attribute_fields(op)
    count = len(positional) + sum(name not in fields for name in named)
    signature = next((form for form in forms if count <= len(form.inputs)), forms[-1])
    places = {operand.name: operand for operand in signature.inputs}
    given = _by_place(op, signature, positional)
    for name, value in named.items():
        if name not in places and name not in fields:
            known = [*places, *fields, "dtype", "name"]
            hint = suggestion(name, known) or f"; it takes {quoted(known)}"
            raise ArgumentError(f"{op.lower()} has no argument {name!r}{hint}")
        if name in given:
            raise ArgumentError(f"{op.lower()} got {name!r} twice: by its place and by its name")
        given[name] = value
    given = _defaults(op, signature) | {k: v for k, v in given.items() if v is not None}
    if missing := [name for name in (*places, *fields) if name not in given]:
        raise ArgumentError(f"{op.lower()} needs {quoted(missing)}")
    if given.get("acc_type") is not None:
        given["acc_type"] = parse_dtype(given["acc_type"]).name
    operands = [
        (operand, value)
        for name, operand in places.items()
        for value in (as_list(given[name]) if operand.is_list else [given[name]])
    ]
    return signature, operands, {name: given[name] for name in fields if given[name] is not None}


def _by_place(op: str, signature: Signature, positional: Sequence[Any]) -> dict[str, Any]:
    names = [operand.name for operand in signature.inputs]
    if len(positional) > len(names):
        if not (names and signature.inputs[-1].is_list):
            others = ", ".join(f"{name}=" for name in (*attribute_fields(op), "dtype", "name"))
            raise ArgumentError(
                f"{op.lower()} got {len(positional)} operands, but takes {quoted(names)}; "
                f"attributes go by name: {others}"
            )
        positional = [*positional[: len(names) - 1], positional[len(names) - 1 :]]
    return dict(zip(names, positional, strict=False))


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple)) else [given]


def parse_dtype(given: Any) -> DType:
    """A TOSA name such as "fp16" in any case, or a NumPy type or its name."""
    if isinstance(given, DType):
        return given
    name = given if isinstance(given, str) else _numpy_name(given)
    found = dtypes.DTYPES.get(name.upper()) or natural_type(name.lower())
    if found is None or found is dtypes.UNKNOWN:
        known = [str(dtype) for dtype in dtypes.DTYPES.values() if dtype is not dtypes.UNKNOWN]
        hint = suggestion(name, known) or f"; choose from {', '.join(known)}"
        raise InputError(f"{name!r} is not a TOSA type{hint}")
    return found


def _numpy_name(given: Any) -> str:
    try:
        return str(np.dtype(given).name)
    except TypeError:
        return repr(given)


def natural_type(numpy_name: str) -> DType | None:
    """The TOSA type that an array of this NumPy type has, unless it is told otherwise."""
    if numpy_name.upper() in dtypes.DTYPES:
        return dtypes.DTYPES[numpy_name.upper()]
    return next((t for t in dtypes.DTYPES.values() if t.storage == numpy_name), None)


def document(method: Callable[..., Any], op: str, version: Version) -> None:
    """Give `method` the name, signature and text that `help` shows."""
    version = version if _forms(op, version) else Version.V1_1
    signature = _forms(op, version)[-1]
    defaults = _defaults(op, signature) | {"dtype": None, "name": None}
    operands = [operand.name for operand in signature.inputs]
    parameters: list[inspect.Parameter] = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for name in [*operands, *attribute_fields(op), "dtype", "name"]:
        follows_default = any(earlier.name in defaults for earlier in parameters)
        if name not in operands or (follows_default and name not in defaults):
            kind = inspect.Parameter.KEYWORD_ONLY
        default = defaults.get(name, inspect.Parameter.empty)
        parameters.append(inspect.Parameter(name, kind, default=default))
    lines = [f"Add the operator {op}, and return {_returned(signature)}.", "", "Operands:"]
    lines += [f"    {operand.name}: {_described(operand)}" for operand in signature.inputs]
    lines += _paragraph("Attributes", attribute_fields(op))
    rows = [" ".join(map(str, row)) for row in parse_rows(signature.rows, version) if row]
    lines += _paragraph(f"Types ({' '.join(signature.variables)})", rows)
    lines += ["", "None is inferred. `dtype` is the type of the result, and `name` its name."]
    method.__name__ = method.__qualname__ = op.lower()
    method.__doc__ = "\n".join(lines)
    method.__dict__["__signature__"] = inspect.Signature(parameters)


def _returned(signature: Signature) -> str:
    return " and ".join(f"{o.name} ({_described(o)})" for o in signature.outputs) or "nothing"


def _described(operand: Operand) -> str:
    parts = ["a list" if operand.is_list else "", operand.type.removesuffix(".zp").lower()]
    if operand.shape:
        parts.append(f"shape {list(operand.shape)}")
    elif operand.min_rank == operand.max_rank:
        parts.append(f"rank {operand.min_rank}")
    return ", ".join(filter(None, parts))


def _paragraph(title: str, items: Iterable[str]) -> list[str]:
    text = ", ".join(items)
    return ["", *textwrap.wrap(f"{title}: {text}", 92, subsequent_indent="    ")] if text else []
