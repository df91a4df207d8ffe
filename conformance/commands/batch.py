"""`tosapy conform` and `tosapy merge`, and what any command that runs a batch needs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import click

import tosapy

from ..backends.target import GRAPH_FORMATS
from ..batch.runner import Interrupted
from ..reports import console, terminal
from ..verdicts import SKIPPED, UNCHECKED
from .options import (
    DIFFERS,
    backend_options,
    echo_findings,
    jobs_option,
    options,
    report_options,
    run_options,
    target_options,
    tolerance_options,
    with_limits,
)

target_flags = options(
    click.option(
        "--sut", metavar="COMMAND", help="Judge this command, with {desc}, {graph} and {out}."
    ),
    click.option(
        "--sut-format",
        type=click.Choice(GRAPH_FORMATS, case_sensitive=False),
        help="Give the command its graph in this form.",
    ),
    backend_options,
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


def run_and_report(
    batch: Callable[..., tosapy.Report],
    strict: bool,
    describe: Callable[[tosapy.Report], str] = console.report_text,
    **arguments: Any,
) -> int:
    """Call `batch`, print its summary, and give the exit status."""
    try:
        with terminal.progress_bar() as progress:
            report = batch(progress=progress, **arguments)
    except Interrupted as interruption:
        with contextlib.suppress(OSError):  # the terminal may be gone
            echo_findings(describe(interruption.report), arguments)
        raise
    echo_findings(describe(report), arguments)
    return _status(report, strict) if report.complete else DIFFERS


def _status(report: tosapy.Report, strict: bool) -> int:
    has_news = any(record.is_new_failure for record in report.tests)
    is_unproven = report.summary[UNCHECKED] or not report.complete
    return DIFFERS if has_news or report.judged_nothing or (strict and is_unproven) else 0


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
@options(target_flags, batch_flags, tolerance_options, run_options)
@with_limits
def conform(positive: bool, negative: bool, **arguments: Any) -> int:
    """Run every test under the paths, on tosapy or on another implementation."""
    kind = None if positive == negative else "positive" if positive else "negative"
    return run_and_report(tosapy.conform, kind=kind, **arguments)


@click.command()
@click.argument("reports", metavar="REPORT...", nargs=-1, required=True)
@options(_known_flag, report_options)
def merge(reports: tuple[str, ...], strict: bool, **arguments: Any) -> int:
    """Join the JSON reports of shards."""
    report = tosapy.merge(reports, **arguments)
    echo_findings(console.report_text(report), arguments)
    if report.summary[SKIPPED] == len(report.tests):
        click.echo("tosapy: no test has run in any of the reports", err=True)
        return DIFFERS
    return _status(report, strict)
