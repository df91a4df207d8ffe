"""The command `tosapy`: parse arguments, call the library, print."""

from __future__ import annotations

import atexit
import functools
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import tosapy
from tosapy.conformance import console
from tosapy.conformance.report import FAILED, UNCHECKED, printable
from tosapy.schema.errors import plural
from tosapy.schema.limits import parse_amount
from tosapy.schema.versions import LABELS

DIFFERS, INTERRUPTED = 1, 130

Command = Callable[..., Any]


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


def _inputs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> Any:
    files: dict[str, Path] = {}
    for pair in pairs:
        # Names and paths may both hold "=", so prefer the split that leaves a file which exists.
        splits = [(pair[:at], pair[at + 1 :]) for at, mark in enumerate(pair) if mark == "="]
        if not splits:
            raise click.BadParameter(f"{pair!r} should be NAME=FILE")
        name, file = next((split for split in splits if os.path.exists(split[1])), splits[0])  # noqa: PTH110
        if files.setdefault(name, Path(file)) != Path(file):
            raise click.BadParameter(f"{name!r} is given twice")
    return files or None


def with_limits(command: Command) -> Command:
    @options(
        click.option("--max-memory", metavar="BYTES", help="Limit on live tensors. Default: 8G."),
        click.option("--max-nesting", metavar="N", help="Limit on nesting. Default: 64."),
        click.option(
            "--max-iterations", metavar="N", help="Limit on loop iterations. Default: 200000."
        ),
    )
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> Any:
        given = {name: arguments.pop(f"max_{name}") for name in ("memory", "nesting", "iterations")}
        limits = tosapy.Limits(**{name: parse_amount(text) for name, text in given.items() if text})
        return command(limits=limits, **arguments)

    return wrapper


version_option = click.option(
    "--tosa-version",
    "version",
    metavar="V",
    help=f"Override the file's version: {', '.join(LABELS)}.",
)
level_option = click.option(
    "--level",
    type=click.Choice(["none", "8k"], case_sensitive=False),
    default="none",
    help="TOSA level.",
)
fast_option = click.option(
    "--fast/--no-fast", default=True, help="Fuse operators. Results are the same."
)
force_option = click.option(
    "-f", "--force", "overwrite", is_flag=True, help="Replace existing files."
)
input_options = options(
    click.option(
        "-i",
        "--input",
        "inputs",
        metavar="NAME=FILE",
        multiple=True,
        callback=_inputs,
        help="An input: .npy, .json or .bin.",
    ),
    click.option(
        "--random", type=click.IntRange(0), metavar="SEED", help="Draw the other inputs at random."
    ),
)
tolerance_options = options(
    click.option(
        "--rtol", type=click.FloatRange(0), metavar="X", help="Relative tolerance for floats."
    ),
    click.option(
        "--atol", type=click.FloatRange(0), metavar="X", help="Absolute tolerance for floats."
    ),
)
target_options = options(
    click.option(
        "--profile",
        "profiles",
        metavar="NAME",
        multiple=True,
        help="A profile of the target: PRO-INT or PRO-FP.",
    ),
    click.option(
        "--extension",
        "extensions",
        metavar="NAME",
        multiple=True,
        callback=lambda c, p, names: names or None,
        help="An extension of the target, `all` or `none`.",
    ),
)
report_options = options(
    click.option("--json", metavar="FILE", help="Write the report as JSON."),
    click.option("--junit", metavar="FILE", help="Write JUnit XML."),
    click.option("--html", metavar="FILE", help="Write a self-contained page."),
    click.option("--matrix", metavar="FILE", help="Write a CSV of operators and types."),
    click.option(
        "--strict", is_flag=True, help="Exit 1 on unchecked tests or an incomplete report."
    ),
)


class Commands(click.Group):
    """Turns what a command returns or raises into its exit status."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Starts the process. Sweeping it for cycles would take a twentieth of a run."""
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        return super().__call__(*arguments, **options)

    def invoke(self, context: click.Context) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name must print in any locale
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            status = super().invoke(context)
        except tosapy.TosaError as error:
            click.echo(f"tosapy: {printable(str(error))}", err=True)
            status = error.exit_status
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough
        except OSError as error:
            click.echo(f"tosapy: {printable(str(error))}", err=True)
            status = tosapy.FormatError.exit_status
        except KeyboardInterrupt:
            click.echo("tosapy: interrupted", err=True)
            status = INTERRUPTED
        context.exit(status or 0)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tosapy.__version__, prog_name="tosapy")
def main() -> None:
    """Run TOSA graphs exactly, and judge results.

    Exit status: 0 as expected, 1 a difference, 2 bad usage or input, 3 illegal graph,
    4 unpredictable result, 5 not implemented.
    """


@main.command()
@click.argument("test")
@input_options
@click.option("-o", "--output", "output_dir", metavar="DIR", help="Write the outputs here.")
@click.option("--dump", metavar="DIR", help="Write every tensor here.")
@click.option("-k", "--dump-pattern", metavar="PATTERN", help="Dump only the tensors that match.")
@click.option(
    "--format", type=click.Choice(["npy", "bin"]), default="npy", help="Of -o and --dump."
)
@click.option("--keep-going", is_flag=True, help="List every unpredictable value, and finish.")
@click.option("--timings", is_flag=True, help="Show where the time goes.")
@options(level_option, tolerance_options, fast_option, version_option)
@with_limits
def run(test: str, timings: bool, **arguments: Any) -> int:
    """Run TEST (a folder, a desc.json or a graph) and compare with what it stores."""
    if arguments["dump_pattern"] and not arguments["dump"]:
        raise click.UsageError("--dump-pattern needs --dump")
    try:
        result = tosapy.run_test(test, **arguments)
    except tosapy.UnpredictableError as error:
        if not arguments["keep_going"]:
            raise
        click.echo(printable("\n".join(map(str, error.violations))))
        click.echo(
            f"tosapy: unpredictable result: {plural(len(error.violations), 'violation')}", err=True
        )
        return error.exit_status
    click.echo(console.result_text(result, test))
    if timings:
        click.echo(console.timings_text(result.timings))
    return DIFFERS if result.verdict == FAILED else 0


def _finish(report: tosapy.Report, strict: bool, files: dict[str, Any]) -> int:
    try:
        report.write(**files)
    finally:
        click.echo(console.report_text(report))
    is_unproven = report.summary[UNCHECKED] or not report.complete
    return DIFFERS if report.summary[FAILED] or (strict and is_unproven) else 0


@main.command()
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
    from tosapy.conformance.batch.conform import Interrupted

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


@main.command()
@click.argument("reports", metavar="REPORT...", nargs=-1, required=True)
@report_options
def merge(reports: tuple[str, ...], strict: bool, **files: Any) -> int:
    """Join the JSON reports of shards."""
    return _finish(tosapy.merge(reports), strict, files)


@main.command()
@click.argument("graph")
@options(target_options, level_option, version_option)
@with_limits
def check(graph: str, **arguments: Any) -> int:
    """List every rule that GRAPH breaks. It needs no inputs."""
    violations = tosapy.check(graph, **arguments)
    lines = [*map(str, violations), f"{graph}: {plural(len(violations), 'violation')}"]
    click.echo(printable("\n".join(lines)))
    if any(violation.kind in ("ERROR_IF", "TARGET") for violation in violations):
        return tosapy.IllegalGraphError.exit_status
    return tosapy.UnpredictableError.exit_status if violations else 0


@main.command()
@click.argument("graph")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@version_option
@with_limits
def info(graph: str, as_json: bool, **arguments: Any) -> None:
    """Describe GRAPH: its version, tensors, operators, size and needs."""
    facts = tosapy.info(graph, **arguments)
    click.echo(json.dumps(facts, indent=2) if as_json else console.info_text(facts))


@main.command()
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT")
@click.option("--upgrade", is_flag=True, help="Rewrite an older graph or test as TOSA 1.0.")
@options(force_option, version_option)
def convert(**arguments: Any) -> None:
    """Write a graph as .json or .tosa, or a test folder as a new folder."""
    tosapy.convert(**arguments)


@main.command()
@click.argument("test")
@click.argument("folder", metavar="DIR")
@click.option("--map", "names", metavar="FILE", help="Their names to ours: JSON, or two columns.")
@click.option("--isolate", is_flag=True, help="Feed each operator the other side's inputs.")
@click.option("--html", metavar="FILE", help="Draw the errors in a self-contained page.")
@options(input_options, tolerance_options, version_option)
@with_limits
def diff(html: str | None, **arguments: Any) -> int:
    """Compare another implementation's tensors in DIR with a run of TEST."""
    found = tosapy.diff(**arguments)
    click.echo(str(found))
    if html:
        found.write_html(html)
    return DIFFERS if found.differing else 0


@main.command()
@click.argument("test")
@click.option(
    "--tensor", metavar="NAME", required=True, help="An output of the operator to cut out."
)
@click.option("-o", "--output", "folder", metavar="DIR", required=True, help="The new test folder.")
@options(input_options, force_option, version_option)
@with_limits
def extract(**arguments: Any) -> None:
    """Cut one operator out of TEST, with its real inputs, as a test of its own."""
    tosapy.extract(**arguments)
    click.echo(f"Wrote {printable(arguments['folder'])}")


if __name__ == "__main__":
    sys.exit(main())
