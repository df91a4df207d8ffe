"""`tosapy diff` and `tosapy extract`."""

from __future__ import annotations

from typing import Any

import click

import tosapy

from ..reports import terminal
from ..reports.terminal import printable
from .options import (
    DIFFERS,
    backend_options,
    echo_findings,
    force_option,
    format_option,
    input_options,
    layout_options,
    options,
    run_options,
    scale_options,
    tolerance_options,
    with_limits,
)


@click.command()
@click.argument("test")
@click.argument("folder", metavar="[DIR]", required=False)
@click.option("--map", "names", metavar="FILE", help="Their names to ours: JSON, or two columns.")
@click.option(
    "--isolate", is_flag=True, help="Judge each operator or group on the other side's inputs."
)
@click.option("--json", metavar="FILE", help="Write the findings for scripts.")
@click.option("--html", metavar="FILE", help="Draw the errors in a self-contained page.")
@options(
    backend_options, layout_options, input_options, scale_options, tolerance_options, run_options
)
@with_limits
def diff(**arguments: Any) -> int:
    """Compare another implementation's tensors with a run of TEST.

    They are the files in DIR, one file, or all that a --backend gives. For a TFLite model, the back
    end may be litert.
    """
    with terminal.progress_bar() as progress:
        found = tosapy.diff(progress=progress, **arguments)
    echo_findings(str(found), arguments)
    return DIFFERS if found.differing or found.is_unchecked else 0


@click.command()
@click.argument("test")
@click.option(
    "--tensor", metavar="OUT", required=True, multiple=True, help="An output of the new test."
)
@click.option(
    "--from",
    "from_",
    metavar="IN",
    multiple=True,
    help="Take all operators back to this tensor. Default: only those that make the outputs.",
)
@click.option("-o", "--output", "folder", metavar="DIR", required=True, help="The new test folder.")
@options(format_option, layout_options, input_options, scale_options, force_option, run_options)
@with_limits
def extract(**arguments: Any) -> None:
    """Cut operators out of TEST, with their real inputs, as a test of their own."""
    tosapy.extract(**arguments)
    click.echo(f"Wrote {printable(arguments['folder'])}")
