import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from graphs import addition, counting_loop, illegal_addition, one

import tosapy

HOSTILE = "=1+1 <b>&'\"$(touch x) {out}"
SUMS = np.array([11, 22], np.int32)


@pytest.fixture
def suite(tmp_path):
    root = tmp_path / "suite"
    addition().write_test(root / "add" / "good", SUMS, tag=["quick"])
    addition().write_test(root / "add" / HOSTILE, SUMS + 1)
    addition().write_test(root / "add" / "broken")
    (root / "add" / "broken" / "desc.json").write_text("{")
    illegal_addition().write_test(root / "negative", expected_failure=True)
    one("ABS", [([1], "BF16")], "BF16", [1]).write_test(root / "abs")
    (root / "add" / "loop").symlink_to(root)
    return root


def verdicts(report):
    return {record.name: record.verdict for record in report.tests}


def ran(report):
    return sorted(record.name for record in report.tests if record.verdict != "skipped")


def test_a_batch_survives_broken_tests_and_writes_every_report(cli, suite, tmp_path):
    files = {kind: tmp_path / kind for kind in ("json", "junit", "matrix", "html")}
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    printed = cli("conform", suite, "-o", tmp_path / "out", *flags, status=1)
    assert "2 passed, 2 failed, 0 skipped, 1 unchecked" in printed
    report = json.loads(files["json"].read_text())
    assert (report["format_version"], report["summary"]["failed"]) == (1, 2)
    assert {test["name"]: test["verdict"] for test in report["tests"]} == {
        "abs": "unchecked",
        f"add/{HOSTILE}": "failed",
        "add/broken": "failed",
        "add/good": "passed",
        "negative": "passed",
    }
    assert np.load(tmp_path / "out/add/good/out0.npy").tolist() == [11, 22]
    failed = ElementTree.parse(files["junit"]).findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == [f"add/{HOSTILE}", "add/broken"]
    assert ["ADD", "int32", "2", "1", "0", "0"] in list(
        csv.reader(files["matrix"].read_text().splitlines())
    )
    assert "<b>" not in files["html"].read_text()


def test_text_stays_text_in_xml_and_spreadsheets(tmp_path):
    record = {
        "name": "\0\udc80",
        "verdict": "failed",
        "reason": "]]>\x1b",
        "operator": "=cmd()",
        "type": "@x",
    }
    (tmp_path / "r.json").write_text(json.dumps({"tests": [record]}))
    tosapy.merge([tmp_path / "r.json"]).write(junit=tmp_path / "r.xml", matrix=tmp_path / "r.csv")
    assert ElementTree.parse(tmp_path / "r.xml").find(".//failure").text == "]]>\\x1b"
    assert (tmp_path / "r.csv").read_text().splitlines()[1].startswith("'=cmd(),'@x,")


def test_unchecked_tests_fail_only_when_strict(cli, suite):
    assert "could not be checked" in cli("conform", suite / "abs")
    cli("conform", suite / "abs", "--strict", status=1)


def test_nothing_to_run_is_an_error(cli, suite, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no tests under" in cli("conform", suite, tmp_path / "empty", status=2)
    assert "leave none" in cli("conform", suite, "-k", "absent", status=2)
    assert "did you mean 'ADD'" in cli("conform", suite, "--operator", "addd", status=2)


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"pattern": "g*d"}, ["add/good"]),
        ({"kind": "negative"}, ["add/broken", "negative"]),
        ({"operators": ["abs"]}, ["abs", "add/broken"]),
        ({"tags": ["quick"]}, ["add/broken", "add/good"]),
        ({"pattern": "a?s", "profiles": ["fp"], "extensions": ["tosa-ext-bf16"]}, ["abs"]),
        ({"kind": "positive", "profiles": ["int"]}, [f"add/{HOSTILE}", "add/broken", "add/good"]),
        (
            {"kind": "positive", "extensions": ["none"]},
            [f"add/{HOSTILE}", "add/broken", "add/good"],
        ),
    ],
)
def test_filters(filters, names, suite):
    """A test that cannot be read might be one of those wanted, so it is never filtered out."""
    assert ran(tosapy.conform(suite, sut=lambda *paths: 2, **filters)) == names  # needs no worker


def test_shards_merge_into_the_whole_and_failures_rerun(cli, suite, tmp_path):
    parts = [tmp_path / "1.json", tmp_path / "2.json"]
    for number, path in enumerate(parts, 1):
        tosapy.conform(suite, shard=f"{number}/2").write(json=path)
    cli("merge", *parts, "--json", tmp_path / "all.json", status=1)
    assert verdicts(tosapy.merge([tmp_path / "all.json"])) == verdicts(tosapy.conform(suite))
    assert not tosapy.merge(parts[:1]).complete
    assert "more than one" in cli("merge", parts[0], parts[0], status=2)
    assert "I/N" in cli("conform", suite, "--shard", "0/2", status=2)
    assert ran(tosapy.conform(suite, rerun=tmp_path / "all.json")) == [
        f"add/{HOSTILE}",
        "add/broken",
    ]


DEVICE = """
import json, os, pathlib, signal, subprocess, sys, time
import numpy as np
desc, out = map(pathlib.Path, sys.argv[1:])
stated = json.loads(desc.read_text())
fault = stated.get("fault")
print("device says hello", flush=True)
if fault == "hang":
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    pathlib.Path(stated["pids"]).write_text(f"{os.getpid()} {child.pid} {os.getppid()}")
    time.sleep(600)
if fault == "crash":
    os.kill(os.getpid(), signal.SIGKILL)
if fault == "kills its worker":
    os.kill(os.getppid(), signal.SIGKILL)
total = sum(np.load(desc.parent / name) for name in stated["ifm_file"]) + (fault == "wrong")
if fault != "silent":
    np.save(out / stated["ofm_file"][0], total)
if fault == "garbage":
    (out / "out0.npy").write_bytes(b"garbage")
sys.exit(fault if isinstance(fault, int) else 0)
"""


@pytest.fixture
def device(tmp_path):
    (tmp_path / "device.py").write_text(DEVICE)
    return shlex.join([sys.executable, str(tmp_path / "device.py"), "{desc}", "{out}"])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def have_ended(pids):
    states = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True, check=False
    )
    return all(state.startswith(b"Z") for state in states.stdout.split())


def test_each_fault_of_an_implementation_fails_its_own_test(device, tmp_path):
    reasons = {
        "wrong": "2 of 2 elements differ",
        "crash": "killed by SIGKILL; its output ends:\ndevice says hello",
        "silent": "missing or malformed",
        "garbage": "missing or malformed",
        "kills its worker": "worker died",
        1: "status 1 (unpredictable)",
        2: "status 2 (error)",
    }
    root = tmp_path / "suite"
    for fault in reasons:
        addition().write_test(root / str(fault), fault=fault)
        np.save(root / str(fault) / "out0.npy", SUMS)  # stale
    addition().write_test(root / "ok" / HOSTILE)
    illegal_addition().write_test(root / "ok" / "refused", expected_failure=True, fault=2)
    illegal_addition().write_test(root / "accepted", expected_failure=True)
    as_json = addition().write_test(root / "ok" / "json", SUMS)
    (as_json / "in0.npy").unlink()
    (as_json / "in0.json").write_text('{"type": "int32", "data": [1, 2]}')
    before = sorted(root.rglob("*"))
    records = {record.name: record for record in tosapy.conform(root, sut=device).tests}
    assert all((r.verdict == "passed") == name.startswith("ok/") for name, r in records.items())
    assert all(reason in records[str(fault)].reason for fault, reason in reasons.items())
    assert sorted(root.rglob("*")) == before


def test_a_timeout_ends_the_commands_children_too(device, tmp_path):
    addition().write_test(tmp_path / "t", fault="hang", pids=str(tmp_path / "pids"))
    (record,) = tosapy.conform(tmp_path / "t", sut=device, timeout=3).tests
    assert "timed out after 3 s" in record.reason
    wait_until(lambda: have_ended((tmp_path / "pids").read_text().split()))


def test_a_timeout_applies_to_tosapy_too(tmp_path):
    counting_loop(1, step=0).write_test(tmp_path)
    (record,) = tosapy.conform(tmp_path, timeout=0.2, limits=tosapy.Limits(iterations=10**9)).tests
    assert (record.verdict, record.reason) == ("failed", "timed out after 0.2 s")
    assert record.operator == "WHILE_LOOP"
    assert record.command.endswith(f"conform {tmp_path} --timeout 0.2 --max-iterations {10**9}")


def test_an_implementation_may_be_a_function(suite):
    report = tosapy.conform(suite / "add", sut=lambda desc, out: np.save(out / "out0.npy", SUMS))
    assert verdicts(report)["good"] == "passed"
    assert verdicts(report)[HOSTILE] == "failed"
    (record,) = tosapy.conform(suite / "abs", sut=lambda desc, out: 1 / 0).tests
    assert "ZeroDivisionError" in record.reason


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_a_whole_report_and_no_process(interruption, device, tmp_path):
    pids = tmp_path / "pids"
    addition().write_test(tmp_path / "suite" / "a")
    addition().write_test(tmp_path / "suite" / "b", fault="hang", pids=str(pids))
    command = [Path(sys.executable).with_name("tosapy"), "conform", "suite", "-j1", "--sut", device]
    batch = subprocess.Popen(
        [*command, "--json", "r.json"],
        cwd=tmp_path,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: pids.exists() and pids.read_text())
    for _ in range(5):  # `timeout` sends two
        os.killpg(batch.pid, interruption)
        time.sleep(0.002)
    assert batch.wait(60) == 130
    report = tosapy.merge([tmp_path / "r.json"])
    assert (verdicts(report), report.complete) == ({"a": "passed"}, False)
    wait_until(lambda: have_ended(pids.read_text().split()))
