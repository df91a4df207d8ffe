"""A program written against the release keeps working, and what the release stored still opens."""

import copy
import json
import shutil

import numpy as np
import pytest
from graphs import addition
from surface import RELEASED, surface

import tosapy

INPUTS = [[[1, -2], [30, -40]]]
POSITIONAL = "POSITIONAL_OR_KEYWORD"


def stored(name):
    return json.loads((RELEASED / name).read_text())


def broken_calls(old, new):
    """How a call that suits the `old` parameters could fail, or change meaning, with the `new`."""
    current = {parameter["name"]: parameter for parameter in new}
    positions = [parameter["name"] for parameter in new if parameter["kind"] == POSITIONAL]
    for position, parameter in enumerate(old):
        name = parameter["name"]
        if name not in current:
            yield f"has lost the argument {name}"
        elif parameter["kind"] == POSITIONAL and positions[position : position + 1] != [name]:
            yield f"has moved the argument {name}"
        elif "default" in parameter and parameter["default"] != current[name].get("default"):
            yield f"has changed the default of {name}"
    for name in current.keys() - {parameter["name"] for parameter in old}:
        if "default" not in current[name] and not current[name]["kind"].startswith("VAR_"):
            yield f"requires the new argument {name}"


def broken_member(old, new):
    if isinstance(old, list) and isinstance(new, list):
        yield from broken_calls(old, new)
    elif old != new and old != "object":
        yield f"was {old}, and is {new}"


def broken_flag(old, new):
    for fact in ("takes a value", "default"):
        if old[fact] != new[fact]:
            yield f"has changed: {fact}"
    if old["repeats"] and not new["repeats"]:
        yield "cannot be repeated"
    if new["required"] and not old["required"]:
        yield "is required"
    if new["choices"] and not set(old["choices"]) <= set(new["choices"]):
        yield "has lost a choice"


def breaks(old, new):
    for section, broken in (("python", broken_member), ("commands", broken_flag)):
        for owner, members in old[section].items():
            current = new[section].get(owner, {})
            for name, member in members.items():
                found = broken(member, current[name]) if name in current else ["is gone"]
                yield from (f"{owner}: {name} {how}" for how in found)
    for command, flags in old["commands"].items():
        for name, flag in new["commands"].get(command, {}).items():
            if flag["required"] and name not in flags:
                yield f"{command}: requires the new {name}"
    if not old["exit statuses"].items() <= new["exit statuses"].items():
        yield "an exit status has changed"


def test_every_released_name_argument_and_flag_remains():
    assert list(breaks(stored("surface.json"), surface())) == []


@pytest.mark.parametrize(
    "edit",
    [
        lambda s: s["python"]["tosapy"].pop("verify"),
        lambda s: s["python"]["Result.timings[0]"].pop("label"),
        lambda s: s["python"]["Result"].update(passed=[]),
        lambda s: s["python"]["tosapy"]["load"].pop(),
        lambda s: s["python"]["tosapy"]["save"].reverse(),
        lambda s: s["python"]["tosapy"]["load"][1].update(default="'1.0'"),
        lambda s: s["python"]["tosapy"]["merge"].append({"name": "to", "kind": "KEYWORD_ONLY"}),
        lambda s: s["commands"]["conform"].pop("-j"),
        lambda s: s["commands"]["run"]["--format"].update(choices=["npy"]),
        lambda s: s["commands"]["run"].update({"--new": {"required": True}}),
        lambda s: s["exit statuses"].update(LimitError=6),
    ],
)
def test_each_kind_of_break_is_noticed(edit):
    released = stored("surface.json")
    changed = copy.deepcopy(released)
    edit(changed)
    assert list(breaks(released, changed))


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
    assert holds(json.loads((tmp_path / "again.json").read_text()), released)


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
