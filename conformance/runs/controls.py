"""Control graphs: tiny legal graphs that show whether an implementation works at all."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

from ...interpreter.engine import Engine, Settings
from ...schema.errors import TosaError
from ...schema.formats.load_save import load
from ...schema.graph.graph import Graph
from ...schema.numerics.dtypes import FP32, INT8, INT32, Array, DType
from ..data.random import random_inputs

# With their numbers of operands. None has attributes, so each is written alike in every version.
_OPERATORS = {"ADD": 2, "IDENTITY": 1, "ABS": 1, "BITWISE_NOT": 1, "LOGICAL_NOT": 1}
_USUAL_TYPES = (INT32, FP32, INT8)


def control_graphs(version: str, dtype: DType | None) -> Iterator[tuple[Graph, dict[str, Array]]]:
    """Several, with their inputs, since an implementation need not have every operator.

    They are of `dtype`, unless none is legal in that type.
    """
    found = list(_of_type(version, dtype)) if dtype else []
    yield from found or (control for usual in _USUAL_TYPES for control in _of_type(version, usual))


def _of_type(version: str, dtype: DType) -> Iterator[tuple[Graph, dict[str, Array]]]:
    for op, count in _OPERATORS.items():
        inputs = ["a", "b"][:count]
        block = {
            "name": "main",
            "operators": [{"op": op, "inputs": inputs, "outputs": ["y"]}],
            "tensors": [{"name": n, "type": dtype.name, "shape": [2, 4]} for n in [*inputs, "y"]],
            "inputs": inputs,
            "outputs": ["y"],
        }
        document = {"regions": [{"name": "main", "blocks": [block]}]}
        with contextlib.suppress(TosaError):  # the operator does not take this type
            graph = load(json.dumps(document).encode(), version=version)
            yield graph, random_inputs(Engine(graph, Settings()), {}, seed=0)
