"""Interrupted batches, --rerun and --resume. A function as the implementation needs no worker."""

import itertools
import json
import shlex
import threading

import numpy as np
import pytest
from graphs import addition

import tosapy
from tosapy.conformance.backends.target import choose_target
from tosapy.conformance.batch.jobs import Job, in_shard
from tosapy.conformance.batch.runner import run_batch
from tosapy.conformance.batch.work import Work
from tosapy.conformance.reports.records import Record

SUMS = np.array([11, 22], np.int32)


class Device:
    """It is wrong on `b`."""

    def __init__(self, before=lambda name: None):
        self.before, self.seen = before, []

    def __call__(self, descriptor, out):
        name = descriptor.parent.name
        self.before(name)
        self.seen.append(name)
        np.save(out / "out0.npy", SUMS + (name == "b"))


@pytest.fixture
def suite(tmp_path):
    for name in "abcd":
        addition().write_test(tmp_path / "suite" / name, SUMS)
    return tmp_path / "suite"


def interrupted(suite, at, **options):
    def interrupt(name):
        if name == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        tosapy.conform(suite, sut=Device(interrupt), **options)
    caught.value.report.write(json=suite.parent / "r.json")
    return suite.parent / "r.json"


def test_a_rerun_includes_what_never_ran(suite):
    device = Device()
    report = tosapy.conform(suite, sut=device, rerun=interrupted(suite, at="c"))
    assert (device.seen, report.complete) == (["b", "c", "d"], True)


def test_a_resumed_run_keeps_its_records_and_runs_the_rest(suite):
    device, path = Device(), interrupted(suite, at="c")
    report = tosapy.conform(suite, sut=device, resume=path)
    assert (device.seen, report.complete, len(report.runs)) == (["c", "d"], True, 2)
    assert report.tests[:2] == tosapy.merge([path]).tests
    assert [test.verdict for test in report.tests] == ["passed", "failed", "passed", "passed"]


@pytest.mark.parametrize("flag", ["rerun", "resume"])
def test_carrying_on_stays_within_the_shard(flag, suite):
    device, path = Device(), interrupted(suite, at="c", shard="1/2")
    report = tosapy.conform(suite, sut=device, **{flag: path})
    assert device.seen == ["c"]
    assert report.shard == ("1/2" if flag == "resume" else None)


def test_the_report_of_another_shard_or_suite_cannot_be_resumed(suite):
    path = interrupted(suite, at="c", shard="1/2")
    with pytest.raises(tosapy.InputError, match="not of shard 2/2"):
        tosapy.conform(suite, sut=Device(), resume=path, shard="2/2")
    with pytest.raises(tosapy.InputError, match="'a', which is not under the paths"):
        tosapy.conform(suite / "b", sut=Device(), resume=path)


def test_one_folder_has_its_name_and_the_dot_of_an_old_report_finds_it(suite, tmp_path):
    old = {"format_version": 1, "tests": [{"name": ".", "verdict": "failed"}]}
    (tmp_path / "old.json").write_text(json.dumps(old))
    options = {"sut": Device(), "output_dir": tmp_path / "out"}
    (again,) = tosapy.conform(suite / "a", rerun=tmp_path / "old.json", **options).tests
    (kept,) = tosapy.conform(suite / "a", resume=tmp_path / "old.json", **options).tests
    assert (again.name, again.verdict, kept.name, kept.verdict) == ("a", "passed", "a", "failed")
    assert (tmp_path / "out" / "out0.npy").exists()


def test_what_has_finished_is_saved_while_a_test_hangs(suite):
    saved, has_both = [], threading.Event()

    def checkpoint(report):
        saved.append(report)
        if len(report.tests) == 2:
            has_both.set()

    device = Device(lambda name: name == "c" and has_both.wait(60))
    tosapy.conform(suite, sut=device, checkpoint=checkpoint)
    assert has_both.is_set()
    assert not any(report.complete for report in saved)


def test_a_failure_has_a_command_that_runs_it_again(suite, cli):
    np.save(suite / "b" / "expected.npy", SUMS + 1)
    test = (suite / "b").rename(suite / "it's $b")
    report = tosapy.conform(test, level="8k", jobs=1)
    (record,), (run,) = report.tests, report.runs
    assert shlex.split(record.command) == ["tosapy", "run", str(test), "--level", "8k"]
    assert record.reason.splitlines()[0] in cli(*shlex.split(record.command)[1:], status=1)
    assert (record.cause, run.suite, run.version) == ("wrong", (str(test),), tosapy.__version__)
    assert shlex.split(run.command) == ["tosapy", "conform", str(test), "--level", "8k"]


def test_other_work_runs_from_an_endless_source_until_its_time_is_up():
    def task(job, implementation):
        return Record(job.name, "passed", str(1 / int(job.name)))

    jobs = in_shard((Job(f"{n:09}", "", "") for n in itertools.count()), "1/3")
    report = run_batch(Work(task, choose_target(sut=Device())), jobs, seconds=0.05)
    assert [int(test.name) for test in report.tests] == list(range(0, 3 * len(report.tests), 3))
    assert (report.tests[0].cause, report.complete) == ("crashed", True)


def test_a_report_says_when_it_mixes_implementations(suite, cli):
    def stand_in(descriptor, out):
        np.save(out / "out0.npy", SUMS)

    path, after = interrupted(suite, at="b"), suite.parent / "after.json"
    tosapy.conform(suite, sut=Device(), resume=path).write(json=after)
    assert "implementations" not in cli("merge", after, status=1)
    tosapy.conform(suite, sut=stand_in, resume=path).write(json=after)
    assert "2 implementations: <the function >; <the function stand_in>" in cli("merge", after)


def test_a_bad_output_folder_is_refused_before_any_test(suite):
    device = Device()
    with pytest.raises(tosapy.FormatError, match="is no folder that takes new files"):
        tosapy.conform(suite, sut=device, output_dir=suite / "a" / "desc.json")
    assert not device.seen
