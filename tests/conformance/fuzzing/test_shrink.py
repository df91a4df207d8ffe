"""`shrink`, on a device with planted faults."""

import json

import numpy as np
import pytest
from planted import buried, device, operators_in

import tosapy

NEGATIONS = "two_negations_cancel"


def test_a_failure_shrinks_to_its_operators_and_its_one_value(tmp_path):
    graph, inputs = buried()
    result = tosapy.shrink(graph, tmp_path, inputs=inputs, sut=device(NEGATIONS))
    assert (result.verdict, result.cause) == ("failed", "wrong")
    assert operators_in(tmp_path) == ["NEGATE", "NEGATE"]
    assert np.load(tmp_path / "input-0.npy").tolist() == -128
    assert "expected -127, actual -128" in (tmp_path / "README.txt").read_text()
    assert tosapy.compare(tmp_path / "test.tosa", tmp_path / "test.mlir", runs=1).passed
    assert tosapy.conform(tmp_path, sut=device(NEGATIONS)).summary["failed"] == 1
    assert tosapy.conform(tmp_path, sut=device()).summary["passed"] == 1


def test_an_interruption_keeps_the_best_so_far(tmp_path):
    def interrupt(line):
        if not line.startswith("7 operators"):
            raise KeyboardInterrupt

    graph, inputs = buried()
    with pytest.raises(KeyboardInterrupt):
        tosapy.shrink(graph, tmp_path, inputs=inputs, sut=device(NEGATIONS), progress=interrupt)
    assert 2 < len(operators_in(tmp_path)) < 7
    assert tosapy.conform(tmp_path, sut=device(NEGATIONS)).summary["failed"] == 1


def test_a_test_that_passes_is_not_shrunk(tmp_path):
    graph, inputs = buried()
    with pytest.raises(tosapy.InputError, match="nothing to shrink"):
        tosapy.shrink(graph, tmp_path / "small", inputs=inputs, sut=device())
    assert not (tmp_path / "small").exists()


@pytest.mark.parametrize(
    ("start", "end"), [(2**63 - 1, 2**62), (2**62 - 1, 2**61), (1 - 2**63, -(2**62))]
)
def test_an_int64_shrinks_to_the_power_of_two_below_it(start, end, tmp_path):
    def narrowing(descriptor, out):
        test = json.loads(descriptor.read_text())
        x = np.load(descriptor.parent / test["ifm_file"][0])
        np.save(out / test["ofm_file"][0], x.astype(np.int32).astype(np.int64))

    b = tosapy.Builder(version="1.1")
    graph = b.build({"y": b.identity(b.input("x", (), "int64"))})
    tosapy.shrink(graph, tmp_path, inputs=[np.array(start)], sut=narrowing)
    assert np.load(tmp_path / "input-0.npy").tolist() == end
