import dataclasses
import shlex

import pytest

import tosapy
from tosapy.cli import main
from tosapy.conformance.options import RunOptions

EVERY_OPTION = {
    "version": "1.0",
    "function": "f",
    "level": "8k",
    "rtol": 0.5,
    "atol": 0.0,
    "fast": False,
    "limits": tosapy.Limits(memory=1 << 20, nesting=3, iterations=7),
}


def test_flags_give_back_every_option_that_a_batch_takes(monkeypatch):
    not_for_a_batch = {"custom_ops", "keep_going", "quantize", "scale"}
    assert {f.name for f in dataclasses.fields(RunOptions)} == {*EVERY_OPTION, *not_for_a_batch}
    given = {}
    monkeypatch.setattr(tosapy, "conform", lambda **k: given.update(k) or tosapy.Report([]), False)
    with pytest.raises(SystemExit):
        main.main(["conform", "t", *RunOptions(**EVERY_OPTION).flags()])
    assert given.items() >= EVERY_OPTION.items()


def test_a_finding_is_run_again_with_the_options_that_found_it(tmp_path):
    options = {"level": "8k", "limits": tosapy.Limits(memory=1 << 28), "timeout": 9}
    report = tosapy.fuzz(tmp_path, sut="false", count=1, size=1, operators="abs, clz", **options)
    flags = {"--sut": "false", "--timeout": "9", "--level": "8k", "--max-memory": str(1 << 28)}
    for command in (report.tests[0].command, report.runs[0].command):
        words = shlex.split(command)
        assert {flag: words[words.index(flag) + 1] for flag in flags} == flags
    assert report.runs[0].implementation == "false"
