"""`tosapy conform` and `tosapy merge`."""

from __future__ import annotations

import signal
from typing import Any

import click

import tosapy

from ..reports import console
from ..verdicts import FAILED, UNCHECKED
from .options import (
    DIFFERS,
    fast_option,
    level_option,
    options,
    report_options,
    target_options,
    tolerance_options,
    version_option,
    with_limits,
)


def _finish(report: tosapy.Report, strict: bool, files: dict[str, Any]) -> int:
    try:
        report.write(**files)
    finally:
        click.echo(console.report_text(report))
    is_unproven = report.summary[UNCHECKED] or not report.complete
    return DIFFERS if report.summary[FAILED] or (strict and is_unproven) else 0


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Workers. Default: all cores."
)
@click.option("-k", "pattern", metavar="PATTERN", help="Only tests whose name matches.")
@click.option(
    "--operator", "operators", metavar="NAME", multiple=True, help="Only tests of this operator."
)
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only tests with this tag.")
@target_options
@click.option("--positive", is_flag=True, help="Only positive tests.")
@click.option("--negative", is_flag=True, help="Only negative tests.")
@click.option("--rerun", metavar="REPORT", help="Only the failures of this JSON report.")
@click.option("--sut", metavar="COMMAND", help="Judge this command, with {desc} and {out}.")
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="S", help="Seconds for each test."
)
@click.option("--shard", metavar="I/N", help="Run the I-th of N parts, counted from 1.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("-o", "--output", "output_dir", metavar="DIR", help="Write each test's outputs here.")
@options(report_options, level_option, tolerance_options, fast_option, version_option)
@with_limits
def conform(strict: bool, positive: bool, negative: bool, **arguments: Any) -> int:
    """Run every test under the paths, on tosapy or on another implementation."""
    from ..batch.conform import Interrupted

    files = {name: arguments.pop(name) for name in ("json", "junit", "html", "matrix")}
    kind = None if positive == negative else "positive" if positive else "negative"
    # CI cancels a job with SIGTERM, which deserves the same whole reports as Ctrl-C.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with console.progress_bar() as progress:
            report = tosapy.conform(kind=kind, progress=progress, **arguments)
    except Interrupted as interruption:
        _finish(interruption.report, strict, files)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
    return _finish(report, strict, files)


@click.command()
@click.argument("reports", metavar="REPORT...", nargs=-1, required=True)
@report_options
def merge(reports: tuple[str, ...], strict: bool, **files: Any) -> int:
    """Join the JSON reports of shards."""
    return _finish(tosapy.merge(reports), strict, files)
