"""MLIR as four releases of LLVM and two converters print it, and the corpus through MLIR."""

import pytest
from material import SHARED, failures
from mlir_suite import positive_graphs, unpacked

import tosapy
from tosapy.interpreter.editing.export import encode

DYNAMIC = SHARED / "faults" / "files"


def test_every_mlir_test_passes(tmp_path):
    report = tosapy.conform(unpacked(tmp_path), jobs=1)
    assert (failures(report), len(report.tests)) == ({}, 573)


def through(graph, suffix):
    return tosapy.load(b"".join(encode(graph, suffix)))


def bits(outputs):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in outputs.items()}


@pytest.mark.parametrize(("version", "count"), [("1.0", 612), ("1.1", 375)])
def test_the_corpus_keeps_its_results_through_mlir_and_back(corpus, version, count):
    graphs = list(positive_graphs(corpus, version))
    for folder, graph in graphs:
        original, as_mlir = tosapy.run_test(folder), through(graph, ".mlir")
        for copy in (as_mlir, through(as_mlir, ".tosa")):
            outputs = tosapy.Interpreter(copy).run(original.inputs)
            assert (copy.version, bits(outputs)) == (graph.version, bits(original.outputs)), folder
    assert len(graphs) == count


def test_a_slice_reaches_to_the_end_of_a_dynamic_batch():
    assert tosapy.run_test(DYNAMIC / "dynamic_batch_slice_to_end").verdict == "passed"
    models = list((DYNAMIC / "dynamic_batch_tflite").glob("*.tosa"))
    for model in models:
        assert tosapy.run_test(model, random=0).outputs
        assert {violation.rule for violation in tosapy.check(model)} == {"slice_to_end"}
    assert len(models) == 4
