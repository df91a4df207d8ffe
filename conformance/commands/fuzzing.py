"""`tosapy generate`, `shrink`, `fuzz` and `compare`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

import tosapy

from ...schema.errors import plural
from ..reports import console, terminal
from ..reports.terminal import one_line
from ..verdicts import FAILED
from .batch import batch_flags, run_and_report, target_flags
from .options import (
    DIFFERS,
    fast_option,
    force_option,
    input_options,
    level_option,
    options,
    run_options,
    target_options,
    timeout_option,
    tolerance_options,
    with_limits,
)

_scope_options = options(
    click.option("--seed", type=click.IntRange(0), default=0, metavar="S", help="Default: 0."),
    click.option(
        "--operator", "operators", metavar="NAME", multiple=True, help="Use only these operators."
    ),
    target_options,
    click.option("--size", metavar="MIN-MAX", help="Operators in a test. Default: 1-30."),
    click.option("--dynamic", is_flag=True, help="Leave some sizes to the inputs, as `?`."),
    click.option("--tosa-version", "version", metavar="V", help="1.0 or 1.1. Default: 1.0."),
)
_through_option = click.option(
    "--through", metavar="COMMAND", help="Judge a command that takes MLIR and prints MLIR."
)


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--count", type=click.IntRange(1), default=100, metavar="N", help="Default: 100.")
@options(_scope_options, force_option)
def generate(folder: str, **arguments: Any) -> None:
    """Write random tests of several operators, each in a folder of DIR."""
    with terminal.progress_bar() as progress:
        tests = tosapy.generate(folder, progress=progress, **arguments)
    click.echo(f"Wrote {plural(len(tests), 'test')} in {one_line(folder)}")


@click.command()
@click.argument("test")
@click.option("-o", "--output", "folder", metavar="DIR", required=True, help="The new test.")
@options(target_flags, input_options, tolerance_options, force_option, run_options)
@with_limits
def shrink(test: str, folder: str, **arguments: Any) -> None:
    """Reduce a TEST that an implementation fails, for as long as it fails for the same cause."""
    from ..fuzzing.finding import NOTE_FILE

    lines = []

    def show(line: str) -> None:
        lines.append(line)
        click.echo(line, err=True)

    try:
        tosapy.shrink(test, folder, progress=show, **arguments)
    except KeyboardInterrupt:
        if lines:
            click.echo(f"The smallest test so far is in {one_line(folder)}", err=True)
        raise
    click.echo(f"\n{Path(folder, NOTE_FILE).read_text('utf-8')}", nl=False)


@click.command()
@click.option("-o", "--output", "folder", metavar="DIR", required=True, help="Keep findings here.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after this many tests.")
@click.option(
    "--minutes", type=click.FloatRange(0, min_open=True), metavar="M", help="Stop after this long."
)
@click.option("--resume", metavar="REPORT", help="Keep this report's verdicts, and run the rest.")
@options(target_flags, _through_option, _scope_options, batch_flags)
@options(level_option, tolerance_options, fast_option, force_option)
@with_limits
def fuzz(**arguments: Any) -> int:
    """Run random tests on an implementation, and keep one shrunk test for each kind of failure."""
    describe = partial(console.findings_text, Path(arguments["folder"]))
    return run_and_report(tosapy.fuzz, describe=describe, **arguments)


@click.command()
@click.argument("files", metavar="A B | FILE...", nargs=-1, required=True)
@click.option(
    "--runs", type=click.IntRange(1), default=60, metavar="N", help="Inputs to try. Default: 60."
)
@click.option("--random", type=click.IntRange(0), default=0, metavar="SEED", help="Default: 0.")
@click.option("--sizes", default="", metavar="N,N...", help="Sizes to try for dynamic dimensions.")
@click.option("--range", metavar="LOW:HIGH", help="Only inputs in this range.")
@click.option("--finite", is_flag=True, help="No infinity or NaN among the inputs.")
@click.option("-o", "--output", "output_dir", metavar="DIR", help="Save counterexamples here.")
@options(_through_option, timeout_option, batch_flags, tolerance_options, force_option, run_options)
@with_limits
def compare(files: tuple[str, ...], strict: bool, **arguments: Any) -> int:
    """Say whether graph B may replace graph A, or check a pass on your files."""
    if arguments["through"] is not None:
        return run_and_report(partial(tosapy.compare, files), strict, **arguments)
    with terminal.progress_bar() as progress:
        result = tosapy.compare(files, progress=progress, **arguments)
    click.echo(terminal.result_text(result, " and ".join(files)))
    if result.verdict == FAILED and arguments["output_dir"]:
        click.echo(f"The counterexample is in {one_line(arguments['output_dir'])}")
    return DIFFERS if result.verdict == FAILED or (strict and not result.passed) else 0
