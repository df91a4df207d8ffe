"""`tosapy sqnr`."""

from __future__ import annotations

from typing import Any

import click

import tosapy

from ..reports import terminal
from .options import each_option, echo_findings, function_option, jobs_option, with_limits


@click.command()
@click.argument("quantized")
@click.argument("floating", metavar="FLOAT")
@each_option("--each", "A data set for QUANTIZED: a folder of samples, or an array of them.")
@each_option("--float-each", "The same samples for FLOAT.")
@click.option(
    "--map", "names", metavar="FILE", help="Quantized to float names: JSON, or two columns."
)
@click.option("--json", metavar="FILE", help="Write the findings as JSON.")
@click.option("--html", metavar="FILE", help="Draw them in a self-contained page.")
@jobs_option
@function_option
@with_limits
def sqnr(**arguments: Any) -> int:
    """Find where the test QUANTIZED loses accuracy against its twin FLOAT."""
    with terminal.progress_bar() as progress:
        report = tosapy.sqnr(progress=progress, **arguments)
    echo_findings(str(report), arguments)
    return report.failures[0].exit_status if report.failures else 0
