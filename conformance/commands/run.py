"""`tosapy run` and `tosapy sqnr`."""

from __future__ import annotations

from typing import Any

import click

import tosapy

from ...schema.errors import plural
from ..reports import terminal
from ..reports.terminal import printable
from ..verdicts import FAILED
from .options import (
    DIFFERS,
    each_option,
    echo_findings,
    format_option,
    function_option,
    input_options,
    jobs_option,
    layout_options,
    options,
    run_options,
    scale_options,
    tolerance_options,
    with_limits,
)


@click.command()
@click.argument("test")
@options(input_options, scale_options)
@click.option("-o", "--output", "output_dir", metavar="DIR", help="Write the outputs here.")
@click.option("--dump", metavar="DIR", help="Write every tensor here.")
@click.option("-k", "--dump-pattern", metavar="PATTERN", help="Only these, in --dump and --stats.")
@each_option("--each", "Run a data set: a folder of samples, or an array of them.")
@click.option(
    "--carry", metavar="OUTPUT=INPUT", multiple=True, help="Feed an output to the next sample."
)
@click.option("--labels", metavar="FILE", help="The samples' classes, for top-1 and top-5.")
@click.option("--stats", metavar="FILE", help="Write each tensor's range, as .json or .csv.")
@jobs_option
@options(format_option, layout_options)
@click.option("--keep-going", is_flag=True, help="List every unpredictable value, and finish.")
@click.option("--timings", is_flag=True, help="Show where the time goes.")
@options(tolerance_options, run_options)
@with_limits
def run(test: str, timings: bool, **arguments: Any) -> int:
    """Run TEST (a folder, a desc.json or a graph) and compare with what it stores."""
    if arguments["dump_pattern"] and not (arguments["dump"] or arguments["stats"]):
        raise click.UsageError("--dump-pattern needs --dump or --stats")
    if arguments["each"]:
        if timings:
            raise click.UsageError("--timings applies to one test, so not with --each")
        return _run_each(test, arguments)
    try:
        result = tosapy.run_test(test, timings=timings, **arguments)
    except tosapy.UnpredictableError as error:
        if not arguments["keep_going"]:
            raise
        click.echo(printable("\n".join(map(str, error.violations))))
        click.echo(
            f"tosapy: unpredictable result: {plural(len(error.violations), 'violation')}", err=True
        )
        return error.exit_status
    click.echo(terminal.result_text(result, test))
    if timings:
        click.echo(terminal.timings_text(result.timings))
    return DIFFERS if result.verdict == FAILED else 0


def _run_each(test: str, arguments: dict[str, Any]) -> int:
    with terminal.progress_bar() as progress:
        result = tosapy.run_test(test, keep_outputs=False, progress=progress, **arguments)
    assert isinstance(result, tosapy.DataSetResult)
    click.echo(str(result))
    return result.failures[0].exit_status if result.failures else 0


@click.command()
@click.argument("quantized")
@click.argument("floating", metavar="FLOAT")
@each_option("--each", "A data set for QUANTIZED: a folder of samples, or an array of them.")
@each_option("--float-each", "The same samples for FLOAT.")
@scale_options
@click.option(
    "--map", "names", metavar="FILE", help="Quantized to float names: JSON, or two columns."
)
@click.option("--output", metavar="NAME", help="The output whose loss counts. Default: the first.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="List the N costliest layers.")
@click.option("--json", metavar="FILE", help="Write the findings as JSON.")
@click.option("--html", metavar="FILE", help="Draw them in a self-contained page.")
@jobs_option
@function_option
@with_limits
def sqnr(**arguments: Any) -> int:
    """Find the layers that cost QUANTIZED its accuracy, against its twin FLOAT."""
    with terminal.progress_bar() as progress:
        report = tosapy.sqnr(progress=progress, **arguments)
    echo_findings(str(report), arguments)
    return report.failures[0].exit_status if report.failures else 0
