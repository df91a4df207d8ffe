"""The shared reproducers of faults in batches, and signals, through the real command."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from material import SHARED

FAULTS = SHARED / "faults" / "batch"
TOSAPY = [sys.executable, "-m", "tosapy.cli"]


def run(folder, *words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*TOSAPY, *words], cwd=folder, text=True, timeout=120, **options)


@pytest.fixture
def fault(tmp_path):
    return lambda name: shutil.copytree(FAULTS / name, tmp_path / name)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def have_ended(path):
    pids = path.read_text().split()
    assert pids
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True)
    return all(state.startswith(b"Z") for state in states.stdout.split())


@pytest.mark.parametrize(("flag", "first"), [("--rerun", "skipped"), ("--resume", "passed")])
def test_an_interrupted_report_of_the_release_carries_on(flag, first, fault):
    folder = fault("rerun_incomplete")
    ran = run(folder, "conform", "suite", flag, "interrupted.json", "--json", "interrupted.json")
    report = json.loads((folder / "interrupted.json").read_text())
    assert (ran.returncode, [test["verdict"] for test in report["tests"]]) == (1, [first, "failed"])


@pytest.mark.parametrize("seconds", ["inf", "99999999999"])
def test_an_endless_timeout_is_none(seconds, fault):
    ran = run(fault("odd_options"), "conform", "wrong", "--timeout", seconds)
    assert (ran.returncode, ran.stderr) == (1, "")
    assert "FAILED wrong" in ran.stdout


def test_a_report_on_stdout_is_alone_there(fault):
    folder = fault("report_paths")
    (folder / "stdout").symlink_to("/proc/self/fd/1")
    with (folder / "out.txt").open("w") as out:
        ran = run(folder, "conform", "suite", "--json", "stdout", stdout=out)
    assert json.loads((folder / "out.txt").read_text())["summary"]["passed"] == 1
    assert "1 passed" in ran.stderr
    assert (folder / "stdout").is_symlink()


def test_a_missing_back_end_stops_the_batch_and_keeps_the_old_report(fault):
    folder = fault("report_paths")
    (folder / "r.json").write_text("old")
    (folder / "npu.py").write_text("import the_driver\n")
    ran = run(folder, "conform", "suite", "--backend", "npu", "--json", "r.json")
    assert (ran.returncode, ran.stdout, (folder / "r.json").read_text()) == (2, "", "old")
    assert "cannot load the back end 'npu'" in ran.stderr
    assert "the_driver" in ran.stderr


BACK_END = """
import atexit, pathlib, time, tosapy

atexit.register(pathlib.Path("released").touch)

def prepare(graph):
    if not pathlib.Path("hung").exists():
        pathlib.Path("hung").touch()
        print("waiting for the board")
        time.sleep(600)
    return tosapy.Interpreter(graph).run
"""


def test_a_hang_of_a_back_end_costs_one_test(fault):
    folder = fault("rerun_incomplete")
    (folder / "npu.py").write_text(BACK_END)
    run(folder, "conform", "suite", "-j1", "--backend", "npu", "--timeout", "5", "--json", "r.json")
    hung, wrong = json.loads((folder / "r.json").read_text())["tests"]
    assert (hung["cause"], wrong["cause"]) == ("timeout", "wrong")
    assert hung["reason"].endswith("timed out after 5 s; its output ends:\nwaiting for the board")
    assert (folder / "released").exists()


# A child in a group of its own, and an orphan in a session of its own.
HANG = """
timeout 600 sleep 600 &
echo $$ $PPID $! $(setsid sleep 600 >/dev/null & echo $!) >pids.tmp
mv pids.tmp pids
wait
"""


def test_a_timeout_ends_children_wherever_they_went(fault):
    folder = fault("sut_leftovers")
    (folder / "hang").write_text(HANG)
    ran = run(folder, "conform", "suite", "--timeout", "3", "--sut", "sh hang")
    assert "timed out after 3 s" in ran.stdout
    wait_until(lambda: have_ended(folder / "pids"))


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_a_report_and_nothing_else(number, fault):
    folder = fault("rerun_incomplete")
    (folder / "scratch").mkdir()
    first = "case $1 in *a_good*) exec cp suite/a_good/expected.npy $2/out0.npy;; esac"
    (folder / "hang").write_text(first + HANG)
    batch = subprocess.Popen(
        [*TOSAPY, "conform", "suite", "-j1", "--sut", "sh hang {desc} {out}", "--json", "r.json"],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "scratch")},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    try:
        wait_until((folder / "pids").exists)
        wait_until(lambda: number == signal.SIGHUP or (folder / "r.json").exists())
    finally:
        batch.send_signal(number)
    assert batch.wait(60) == (130 if number == signal.SIGHUP else -number)
    report = json.loads((folder / "r.json").read_text())
    assert ([test["verdict"] for test in report["tests"]], report["complete"]) == (
        ["passed"],
        False,
    )
    wait_until(lambda: have_ended(folder / "pids") and not any((folder / "scratch").iterdir()))
