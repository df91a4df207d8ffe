"""Interrupted batches, --rerun and --resume. A function as the implementation needs no worker."""

import hashlib
import itertools
import json
import shlex
import shutil
import threading
import time

import numpy as np
import pytest
from graphs import addition

import tosapy
from tosapy.conformance.backends.target import Target
from tosapy.conformance.batch.jobs import Job, in_shard
from tosapy.conformance.batch.runner import Batch
from tosapy.conformance.batch.work import Work
from tosapy.conformance.options import BatchOptions
from tosapy.conformance.reports.records import Record
from tosapy.schema.disk.guard import Guard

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


def test_a_shard_resumes_under_its_own_number(suite):
    device, path = Device(), interrupted(suite, at="c", shard="1/2")
    assert tosapy.conform(suite, sut=device, resume=path, shard="1/2").complete
    assert device.seen == ["c"]


def test_the_report_of_another_shard_or_suite_cannot_be_resumed(suite):
    path = interrupted(suite, at="c", shard="1/2")
    with pytest.raises(tosapy.InputError, match="not of shard 2/2"):
        tosapy.conform(suite, sut=Device(), resume=path, shard="2/2")
    with pytest.raises(tosapy.InputError, match="'a', which is not under the paths"):
        shutil.rmtree(suite / "a")
        tosapy.conform(suite, sut=Device(), resume=path)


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
    target = Target(sut=Device())
    batch = Batch(BatchOptions(), target, Guard(), [], [])
    report = batch.finish(Work(task, target), jobs, seconds=0.05)
    assert [int(test.name) for test in report.tests] == list(range(0, 3 * len(report.tests), 3))
    assert (report.tests[0].cause, report.complete) == ("crashed", True)


def stand_in(descriptor, out):
    np.save(out / "out0.npy", SUMS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sut": stand_in}, "on <the function Device>, not on <the function stand_in>"),
        ({}, "not on tosapy"),
        ({"sut": Device(), "atol": 9}, "with no flags, not with --atol 9"),
        ({"sut": Device(), "sut_format": "mlir"}, "not with --sut-format mlir"),
    ],
)
def test_verdicts_on_one_implementation_do_not_resume_on_another(options, cause, suite):
    with pytest.raises(tosapy.InputError, match=cause):
        tosapy.conform(suite, resume=interrupted(suite, at="b"), **options)


def test_nor_do_they_on_another_build_of_it(suite, tmp_path):
    script, path = tmp_path / "device.sh", tmp_path / "r.json"
    script.write_text("exit 3")
    (run,) = tosapy.conform(suite / "a", sut=["sh", script], json=path).runs
    assert run.tools[1] == (str(script), "", hashlib.sha256(b"exit 3").hexdigest())
    assert len(tosapy.conform(suite / "a", sut=["sh", script], resume=path).runs) == 2
    script.write_text("exit 4")
    with pytest.raises(tosapy.InputError, match=r"another build of .*device\.sh"):
        tosapy.conform(suite / "a", sut=["sh", script], resume=path)


@pytest.mark.parametrize("other", [{"sut": stand_in}, {"sut": Device(), "atol": 1000}])
def test_nor_do_they_merge_with_another_ones(other, suite):
    first = tosapy.conform(suite, sut=Device(), shard="1/2")
    with pytest.raises(tosapy.InputError, match="different implementations"):
        tosapy.merge([first, tosapy.conform(suite, shard="2/2", **other)])


def test_a_report_resumes_on_its_own_suite_even_if_that_has_moved(suite, tmp_path):
    path, copy = interrupted(suite, at="c"), shutil.copytree(suite, tmp_path / "copy")
    with pytest.raises(tosapy.InputError, match="another suite"):
        tosapy.conform(copy, sut=Device(), resume=path)
    shutil.rmtree(suite)
    assert tosapy.conform(copy, sut=Device(), resume=path).complete


def test_a_pass_of_an_unnamed_implementation_is_run_again(suite, tmp_path):
    (tmp_path / "old.json").write_text('{"tests": [{"name": "b", "verdict": "passed"}]}')
    report = tosapy.conform(suite, sut=Device(), resume=tmp_path / "old.json")
    assert report.tests[1].verdict == "failed"


def test_a_filtered_rerun_keeps_the_other_failures_and_what_never_ran(suite):
    path = interrupted(suite, at="c")
    report = tosapy.conform(suite, sut=Device(), rerun=path, pattern="c", json=path)
    assert {test.name: test.verdict for test in report.tests if test.verdict != "skipped"} == {
        "b": "failed",
        "c": "passed",
    }
    tosapy.conform(suite, sut=(device := Device()), rerun=path)
    assert device.seen == ["b", "d"]


def test_a_rerun_on_another_implementation_cannot_replace_its_report(suite):
    path = interrupted(suite, at="c")
    with pytest.raises(tosapy.InputError, match="refusing to overwrite"):
        tosapy.conform(suite, sut=stand_in, rerun=path, pattern="c", json=path)


def test_a_refused_run_leaves_the_earlier_report_whole(suite, monkeypatch):
    monkeypatch.setattr("tosapy.conformance.batch.runner._SECONDS_BETWEEN_CHECKPOINTS", 0.001)
    path = interrupted(suite, at="c")
    before, slowly = path.read_bytes(), lambda done, total: time.sleep(0.02)
    with pytest.raises(tosapy.InputError, match="leave none"):
        tosapy.conform(suite, sut=Device(), pattern="typo", json=path, progress=slowly)
    assert path.read_bytes() == before


def test_a_bad_output_folder_is_refused_before_any_test(suite):
    device = Device()
    with pytest.raises(tosapy.FormatError, match="is no folder that takes new files"):
        tosapy.conform(suite, sut=device, output_dir=suite / "a" / "desc.json")
    assert not device.seen
