"""What a release stored still opens."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from graphs import addition

import tosapy

INPUTS = [[[1, -2], [30, -40]]]
RELEASED = Path(__file__).parent / "released"


def stored(name):
    return json.loads((RELEASED / name).read_text())


def holds(new, old):
    """Whether `new` has all that `old` has. Objects may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize(
    ("file", "version", "inputs", "expected"),
    [
        ("saved.tosa", "1.0", INPUTS, [[6, 4], [35, 34]]),
        ("saved.json", "1.0", INPUTS, [[6, 4], [35, 34]]),
        ("saved_0.80.tosa", "0.80", [[-9, 0, 9]], [-5, 0, 7]),
        ("upgraded.tosa", "1.0", [[-9, 0, 9]], [-5, 0, 7]),
        ("loop.tosa", "1.0", [0], 2),
    ],
)
def test_a_saved_graph_opens_and_runs(file, version, inputs, expected):
    graph = tosapy.load(RELEASED / file)
    (output,) = tosapy.Interpreter(graph).run(inputs).values()
    assert (graph.version, output.tolist()) == (version, expected)


def test_info_keeps_its_fields():
    assert holds(tosapy.info(RELEASED / "saved.tosa"), stored("info.json"))


def test_a_report_opens_whole_and_is_written_with_the_same_fields(tmp_path, cli):
    cli("merge", RELEASED / "report.json", "--json", tmp_path / "again.json", status=1)
    released = stored("report.json")
    del released["format_version"]
    again = json.loads((tmp_path / "again.json").read_text())
    assert holds(again, released)
    assert [test["command"] for test in again["tests"] if "command" in test] == [
        "tosapy run ./fails"
    ]


def test_a_report_names_the_tests_to_run_again(tmp_path):
    for name in ("fails", "passes", "skipped", "stores_nothing"):
        addition().write_test(tmp_path / name, np.array([11, 22], np.int32))

    def device(descriptor, out):
        np.save(out / "out0.npy", np.array([11, 22], np.int32))
        return 0

    report = tosapy.conform(tmp_path, rerun=RELEASED / "report.json", sut=device)
    verdicts = {test.name: test.verdict for test in report.tests}
    assert (verdicts["fails"], verdicts.get("passes", "skipped")) == ("passed", "skipped")


@pytest.mark.parametrize(
    ("dump", "graph", "inputs", "format"),
    [
        ("dump", "saved.tosa", INPUTS, "npy"),
        ("dump_bin", "saved.tosa", INPUTS, "bin"),
        ("loop_dump", "loop.tosa", [0], "npy"),
    ],
)
def test_a_dump_opens_whole_and_is_written_the_same(tmp_path, dump, graph, inputs, format):
    index = stored(f"{dump}/index.json")["tensors"]
    found = tosapy.diff(RELEASED / graph, RELEASED / dump, inputs=inputs)
    assert (len(found.compared), found.differing, list(found.unmatched)) == (len(index), [], [])
    tosapy.run_test(RELEASED / graph, inputs=inputs, dump=tmp_path, format=format)
    assert holds(json.loads((tmp_path / "index.json").read_text())["tensors"], index)
    for file in (entry["file"] for entry in index):
        assert (tmp_path / file).read_bytes() == (RELEASED / dump / file).read_bytes()


def test_an_extracted_test_passes_the_right_result_and_no_other(tmp_path, cli):
    test = shutil.copytree(RELEASED / "extracted", tmp_path / "test")
    assert "PASSED" in cli("run", test)
    assert tosapy.verify(test, [np.array([[6, 4], [35, -34]])])
    assert tosapy.verify(test, [np.array([[6, 4], [35, 34]])]).verdict == "failed"


LATER = RELEASED / "4adfa5a"


def test_a_dump_of_format_2_opens_whole_and_is_written_the_same(tmp_path):
    index, graph = stored("4adfa5a/dump/index.json"), RELEASED / "saved.tosa"
    found = tosapy.diff(graph, LATER / "dump", inputs=INPUTS)
    assert (len(found.compared), found.differing) == (len(index["tensors"]), [])
    tosapy.run_test(graph, inputs=INPUTS, dump=tmp_path, format="hex")
    assert holds(json.loads((tmp_path / "index.json").read_text()), index)


def test_a_generated_test_still_judges():
    test = LATER / "generated" / "seed0-000000"
    assert tosapy.verify(test, sorted(test.glob("expected-*")))
    wrong = [~np.load(path) for path in sorted(test.glob("expected-*"))]
    assert tosapy.verify(test, wrong).verdict == "failed"


def test_a_report_with_runs_opens_whole(tmp_path):
    tosapy.merge([LATER / "report.json"], json=tmp_path / "again.json")
    assert holds(json.loads((tmp_path / "again.json").read_text()), stored("4adfa5a/report.json"))


def test_the_json_of_diff_and_statistics_keeps_its_fields(tmp_path):
    graph = RELEASED / "saved.tosa"
    found = tosapy.diff(graph, LATER / "dump", inputs=[[[1, -2], [30, -41]]])
    assert holds(json.loads(found.as_json()), without_commands(stored("4adfa5a/diff.json")))
    tosapy.run_test(graph, inputs=INPUTS, stats=tmp_path / "stats.json")
    assert holds(json.loads((tmp_path / "stats.json").read_text()), stored("4adfa5a/stats.json"))


def without_commands(findings):
    """They name the folder in which the file was written."""
    tensors = [{k: v for k, v in each.items() if k != "command"} for each in findings["tensors"]]
    return findings | {"tensors": tensors}


def test_the_json_of_sqnr_keeps_its_fields():
    released = stored("4adfa5a/sqnr.json")
    found = tosapy.sqnr(
        LATER / "quantized.tosa",
        LATER / "float.tosa",
        each=LATER / "samples.npy",
        float_each=LATER / "floats.npy",
    )
    written = json.loads(found.as_json())
    assert written.keys() >= released.keys()
    for new, old in zip(written["layers"], released["layers"], strict=True):
        assert new.keys() >= old.keys() and new["tensor"] == old["tensor"]
