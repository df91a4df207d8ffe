"""What each operator's record claims is held against what its kernel does."""

import numpy as np
import pytest
from every_operator import CASES, built

import tosapy
from tosapy.interpreter.catalogue import record_of
from tosapy.interpreter.op import Kind
from tosapy.interpreter.ops import OPS
from tosapy.interpreter.rules import LEVELS
from tosapy.interpreter.validation.graph import validate
from tosapy.schema.spec.signatures import SIGNATURES

SUMS = (Kind.CONVOLUTION, Kind.MATRIX_PRODUCT, Kind.FOURIER)


def test_every_operator_has_a_signature_and_a_record():
    assert set(SIGNATURES) == set(OPS)


@pytest.mark.parametrize("name", [name for version, name in CASES if version == "1.1"])
def test_an_operator_that_rounds_is_not_called_exact_and_a_sum_has_terms(name):
    graph, inputs = built("1.1", name, floats=True)
    node = validate(graph, LEVELS["none"], tosapy.Limits()).main.nodes[-1]
    record = record_of(node)
    assert record.kind not in SUMS or record.terms(node) > 1
    if not record.has_effects and node.output.dtype.is_float:
        tensors = [node.output, *node.data_inputs]
        precise = tosapy.Interpreter(graph, precise=True).run(inputs, [t.name for t in tensors])
        fits = [np.array_equal(x := precise[t.name], x.astype(t.dtype.numpy)) for t in tensors]
        rounds = all(fits[1:]) and not fits[0]
        assert not (rounds and record.accuracy(node).mode == "EXACT")
