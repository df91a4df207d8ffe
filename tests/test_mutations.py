import contextlib
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from graphs import accumulator, addition, counting_loop, one
from mutating import both_encodings, exercise, mutate

import tosapy

EXAMPLE = Path(__file__).parents[1] / "examples" / "tiny_cnn" / "model.json"


def test_a_damaged_graph_gives_a_result_or_a_tosa_error():
    image = (np.zeros((1, 2, 2, 1)), "INT8")
    graphs = [
        counting_loop(3),
        counting_loop(3, version="0.60"),
        accumulator(),
        one(
            "RESIZE",
            [image],
            "INT8",
            [1, 3, 3, 1],
            "0.80",
            scale=[2, 1, 2, 1],
            offset=[0, 0],
            border=[0, 0],
            mode="NEAREST",
        ),
        one("TILE", [image, ([1, 2, 1, 1], "SHAPE")], "INT8", [1, 4, 2, 1], "1.1"),
    ]
    seeds = [
        data
        for graph in (tosapy.load(EXAMPLE), *(g.load() for g in graphs))
        for data in both_encodings(graph)
    ]
    generator = random.Random(0)
    outcomes = Counter(exercise(mutate(data, generator)) for data in seeds * 120)
    assert outcomes.keys() >= {"ran", "FormatError", "IllegalGraphError"}


def test_a_damaged_descriptor_or_tensor_gives_a_result_or_a_tosa_error(tmp_path):
    meta = {"compliance": {"tensors": {"y": {"mode": "ULP", "ulp_info": {"ulp": 1}}}}}
    addition(dtype="FP32").write_test(tmp_path, np.array([11, 22], "f4"), meta=meta)
    (tmp_path / "in1.npy").unlink()
    (tmp_path / "in1.json").write_text('{"type": "float32", "data": [10, 20]}')
    generator, verdicts = random.Random(0), set()
    for name in ("desc.json", "in0.npy", "in1.json", "expected.npy") * 200:
        clean = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(mutate(clean, generator))
        with contextlib.suppress(tosapy.TosaError):
            verdicts.add(tosapy.run_test(tmp_path).verdict)
        (tmp_path / name).write_bytes(clean)
    assert verdicts >= {"passed", "failed"}


@pytest.mark.parametrize("failing_route", [True, False])
def test_an_error_of_one_route_alone_is_noticed(failing_route, monkeypatch):
    def run_test(graph, fast, real=tosapy.run_test, **options):
        if fast == failing_route:
            raise tosapy.LimitError("only here")
        return real(graph, fast=fast, **options)

    monkeypatch.setattr(tosapy, "run_test", run_test, raising=False)
    with pytest.raises(AssertionError):
        exercise(addition().text().encode())
