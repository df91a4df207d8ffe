import json

import numpy as np
import pytest
from graphs import addition, counting_loop, illegal_addition, one

from tosapy.cli import main


@pytest.mark.parametrize("target", ["", "desc.json", "test.json"])
def test_a_test_is_a_folder_a_descriptor_or_its_graph(cli, target, tmp_path):
    addition().write_test(tmp_path, np.array([11, 22]))
    before = sorted(tmp_path.iterdir())
    assert cli("run", tmp_path / target).startswith("PASSED")
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("g", "flags", "status", "message"),
    [
        (addition(), [], 1, "1 of 2 elements differ"),
        (addition(), ["-i", "a=absent.npy"], 2, "cannot read absent.npy"),
        (addition(), ["-i", "a"], 2, "NAME=FILE"),
        (counting_loop(9), ["--max-iterations", "3"], 2, "after 3 loop iterations"),
        (illegal_addition(), [], 3, "'y' is declared [3], but the result is [2]"),
        (addition([2**31 - 1], [1]), [], 4, "'y'[0] = 2147483648 overflows int32"),
        (addition(np.zeros([1] * 7), np.zeros([1] * 7)), ["--level", "8k"], 4, "max_rank"),
        (one("CUSTOM", [], "INT8", [], operator_name="mine"), [], 5, "'mine'"),
    ],
)
def test_exit_statuses(cli, g, flags, status, message, tmp_path):
    g.write_test(tmp_path, np.array([11, 0]))
    assert message in cli("run", tmp_path, *flags, status=status)


def test_a_bare_graph_says_what_it_needs_and_takes_it(cli, tmp_path):
    graph = tmp_path / "bare.json"
    graph.write_text(addition().text())
    printed = cli("run", graph, status=2)
    assert all(part in printed for part in ("-i NAME=FILE", "--random", "b: int32 [2]"))
    np.save(tmp_path / "x=1.npy", np.array([4, 5], np.int32))
    cli("run", graph, "-i", f"a={tmp_path}/x=1.npy", "-i", f"b={tmp_path}/x=1.npy", "-o", tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [8, 10]
    first, again, other = (cli("run", graph, "--random", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_keep_going_lists_every_violation_and_writes_wrapped_results(cli, tmp_path):
    g = addition([2**31 - 1], [1])
    g.op("ABS", ["y"], "INT32", [1])
    printed = cli("run", g.write_test(tmp_path), "--keep-going", "-o", tmp_path / "o", status=4)
    assert printed.count("integer_overflow") == 2
    assert np.load(tmp_path / "o/out0.npy").item() == -(2**31)


def test_timings_and_info(cli, tmp_path):
    addition().write_test(tmp_path)
    assert "ADD 'y' (operator 0)" in cli("run", tmp_path, "--timings")
    assert json.loads(cli("info", tmp_path, "--json"))["operators"] == {"ADD": 1}


def test_help_groups_every_command_and_cuts_no_summary(cli):
    printed = cli("--help")
    assert (
        "Find compiler bugs:\n  compare " in printed and printed.count("...") == 1
    )  # in [ARGS]...
    assert all(f"\n  {name} " in printed for name in main.list_commands(None))
