"""Arm's lazy form, with a stand-in for its generator. The real one is in the acceptance tests."""

import json
import sys

import numpy as np
import pytest
from graphs import Block, addition

import tosapy
from tosapy.conformance.cases import lazy

VALUES = {"x": np.array([5, -7], np.int8), "in_zp": np.array([1], np.int8)}
VALUES["out_zp"] = np.array([10], np.int8)


def negation(**stated_in_zp):
    g = Block()
    operands = [g.input(VALUES["x"], "INT8", "x"), g.input([1], "INT8", "in_zp", **stated_in_zp)]
    operands.append(g.input([10], "INT8", "out_zp"))
    g.add("CONST", [], ["in_zp"]).add("CONST", [], ["out_zp"])
    g.op("NEGATE", operands, "INT8", [2], "y")
    return g


def recipes(values, constants=()):
    kinds = {name: "CONSTANT" if name in constants else "VARIABLE" for name in values}
    tensors = {n: {"shape": list(np.shape(values[n])), "input_type": kinds[n]} for n in values}
    return {"data_gen": {"tensors": tensors}}


@pytest.fixture
def test(tmp_path):
    meta = recipes(VALUES, ("in_zp", "out_zp"))
    folder = negation().write_test(tmp_path / "test", np.array([6, 18], np.int8), meta=meta)
    for path in folder.glob("in?.npy"):
        path.unlink()
    return folder


@pytest.fixture
def generator(monkeypatch):
    class Generator:
        def get_tensor_data(self, name, config):
            return VALUES[name]

    monkeypatch.setattr(lazy, "_library", Generator)


@pytest.fixture
def no_generator(monkeypatch):
    lazy._library.cache_clear()
    monkeypatch.setitem(sys.modules, "tosa_tools.conformance", None)


def test_a_lazy_constant_is_legal_and_needs_no_extension():
    assert tosapy.check(negation().load(), profiles=["PRO-INT"], extensions=[]) == []


def test_a_constant_with_data_cannot_be_an_input_too():
    assert [found.rule for found in tosapy.check(negation(data=[1]).load())] == ["single_source"]


def test_inputs_are_generated_and_the_folder_is_untouched(test, generator):
    before = sorted(test.iterdir())
    assert tosapy.run_test(test).passed
    assert sorted(test.iterdir()) == before


def test_a_file_that_exists_is_read(test, generator):
    np.save(test / "in0.npy", np.array([0, 0], np.int8))
    assert tosapy.run_test(test).outputs["y"].tolist() == [11, 11]


def test_stored_results_belong_only_to_the_generated_inputs(test, generator):
    assert tosapy.run_test(test, inputs={"x": VALUES["x"]}).passed
    assert tosapy.run_test(test, inputs={"x": [0, 0]}).verdict == "unchecked"


def test_random_replaces_a_tests_inputs_but_not_its_lazy_constants(test, generator):
    result = tosapy.run_test(test, inputs={"x": [0, 1]}, random=0)
    assert (result.verdict, result.outputs["y"].tolist()) == ("unchecked", [11, 10])
    assert tosapy.run_test(test, random=0).outputs["y"].tolist() != [6, 18]


def test_without_the_generator_the_error_says_how_to_install_it(test, no_generator):
    with pytest.raises(tosapy.InputError, match=r'in0\.npy does not exist.*install "\.\[arm\]"'):
        tosapy.run_test(test)


@pytest.mark.parametrize("constants", [(), ("baked",)])
def test_a_lost_file_is_not_blamed_on_the_generator(tmp_path, constants, no_generator):
    g = addition()
    g.write_test(tmp_path, meta=recipes(g.values | dict.fromkeys(constants, 0), constants))
    for file in ["in0.npy", "in1.npy"] if constants else ["in0.npy"]:
        (tmp_path / file).unlink()
    with pytest.raises(tosapy.FormatError, match=r"in0\.npy: no such file or directory$"):
        tosapy.run_test(tmp_path)


@pytest.mark.parametrize(("shape", "cause"), [([1 << 40], "max-memory"), ("2", "list of sizes")])
def test_a_bad_recipe_is_refused(test, generator, shape, cause):
    stated = json.loads((test / "desc.json").read_text())
    stated["meta"]["data_gen"]["tensors"]["x"]["shape"] = shape
    (test / "desc.json").write_text(json.dumps(stated))
    with pytest.raises(tosapy.TosaError, match=cause):
        tosapy.run_test(test)


def test_a_shape_in_the_graph_does_not_make_a_test_any_less_lazy(tmp_path, generator):
    g = Block()
    g.op("RESHAPE", [g.input(VALUES["x"], "INT8", "x"), g.shape(2, 1)], "INT8", [2, 1])
    meta = recipes(g.values | {"shape": [2, 1]}, ["shape"])
    meta["data_gen"]["tensors"]["shape"]["data_type"] = "SHAPE"
    g.write_test(tmp_path, VALUES["x"][:, None], meta=meta)
    (tmp_path / "in0.npy").unlink()
    assert tosapy.run_test(tmp_path).passed


def test_generated_inputs_are_staged_for_a_device(test, generator):
    def device(descriptor, out):
        files = json.loads(descriptor.read_text())["ifm_file"]
        x, in_zp, out_zp = (np.load(descriptor.parent / file) for file in files)
        np.save(out / "out0.npy", in_zp - x + out_zp)
        return 0

    assert tosapy.conform(test, sut=device).summary["passed"] == 1
    assert not list(test.glob("in?.npy"))
