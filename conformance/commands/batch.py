"""`tosapy conform` and `tosapy merge`, and what any command that runs a batch needs."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Any

import click

import tosapy

from ..backends.target import GRAPH_FORMATS
from ..batch.runner import Interrupted
from ..reports import console, terminal
from ..reports.files import ReportFiles
from ..verdicts import UNCHECKED
from .options import (
    DIFFERS,
    fast_option,
    jobs_option,
    level_option,
    options,
    report_options,
    target_options,
    tolerance_options,
    version_option,
    with_limits,
)

_REPORTS = ("json", "junit", "html", "matrix")

target_flags = options(
    click.option(
        "--sut", metavar="COMMAND", help="Judge this command, with {desc}, {graph} and {out}."
    ),
    click.option(
        "--sut-format",
        type=click.Choice(GRAPH_FORMATS, case_sensitive=False),
        help="Give the command its graph in this form.",
    ),
    click.option(
        "--backend", metavar="NAME", help="Judge arm, iree, mlir, or a Python module or file."
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="S",
        help="Seconds for each test, or inf.",
    ),
)
_known_flag = click.option(
    "--known-failures", metavar="FILE", help="A report, or names, whose failures are no news."
)
batch_flags = options(
    jobs_option,
    click.option("--shard", metavar="I/N", help="Run the I-th of N parts, counted from 1."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    _known_flag,
    report_options,
)


@contextlib.contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """A cancelled CI job and a closed terminal deserve the same whole reports as Ctrl-C."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.getsignal(number) for number in numbers}
    before = {number: old for number, old in before.items() if old != signal.SIG_IGN}  # nohup

    def interrupt(*_: object) -> None:
        for number in before:  # a shell repeats SIGHUP, which must not cut the reports short
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in before:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run_and_report(
    batch: Callable[..., tosapy.Report],
    strict: bool,
    describe: Callable[[tosapy.Report], str] = console.report_text,
    **arguments: Any,
) -> int:
    """Call `batch` with the arguments that are not about reports, and give the exit status."""
    files = ReportFiles({kind: arguments.pop(kind) for kind in _REPORTS})
    checkpoint = files.checkpoint if files.regular else None
    with signals_as_interrupts():
        try:
            with terminal.progress_bar() as progress:
                report = batch(progress=progress, checkpoint=checkpoint, **arguments)
        except Interrupted as interruption:
            with contextlib.suppress(OSError):  # the terminal may be gone
                _finish(interruption.report, strict, files, describe)
            raise
        return _finish(report, strict, files, describe)


def _finish(
    report: tosapy.Report,
    strict: bool,
    files: ReportFiles,
    describe: Callable[[tosapy.Report], str] = console.report_text,
) -> int:
    try:
        files.write(report)
    finally:
        click.echo(describe(report), err=files.uses_stdout)
    has_news = any(record.is_new_failure for record in report.tests)
    is_unproven = report.summary[UNCHECKED] or not report.complete
    return DIFFERS if has_news or (strict and is_unproven) else 0


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("-k", "pattern", metavar="PATTERN", help="Only tests whose name matches.")
@click.option(
    "--operator", "operators", metavar="NAME", multiple=True, help="Only tests of this operator."
)
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only tests with this tag.")
@target_options
@click.option("--positive", is_flag=True, help="Only positive tests.")
@click.option("--negative", is_flag=True, help="Only negative tests.")
@click.option("--rerun", metavar="REPORT", help="Only what failed or never ran in this report.")
@click.option("--resume", metavar="REPORT", help="Keep this report's verdicts, and run the rest.")
@click.option("-o", "--output", "output_dir", metavar="DIR", help="Write each test's outputs here.")
@options(target_flags, batch_flags, level_option, tolerance_options, fast_option, version_option)
@with_limits
def conform(positive: bool, negative: bool, **arguments: Any) -> int:
    """Run every test under the paths, on tosapy or on another implementation."""
    kind = None if positive == negative else "positive" if positive else "negative"
    return run_and_report(tosapy.conform, kind=kind, **arguments)


@click.command()
@click.argument("reports", metavar="REPORT...", nargs=-1, required=True)
@options(_known_flag, report_options)
def merge(reports: tuple[str, ...], known_failures: str | None, strict: bool, **paths: Any) -> int:
    """Join the JSON reports of shards."""
    files = ReportFiles(paths)
    return _finish(tosapy.merge(reports, known_failures=known_failures), strict, files)
