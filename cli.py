"""The command `tosapy`: it finds a subcommand, and gives its outcome an exit status."""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import os
import signal
import sys
import time
from typing import Any

import click

import tosapy

from .conformance.reports.terminal import printable
from .schema.limits import THREAD_VARIABLES, cores, visible_cores

INTERRUPTED = 130
_SECONDS_TO_CLEAN_UP = 10

# The commands by job, each with its module in `conformance.commands`, which is imported on use.
_JOBS = {
    "Run and judge": {"run": "run", "conform": "batch", "merge": "batch"},
    "Look at a graph": {"info": "graphs", "check": "graphs", "convert": "graphs"},
    "Find the layer at fault": {"diff": "diff", "extract": "diff", "sqnr": "run"},
    "Find compiler bugs": dict.fromkeys(["compare", "fuzz", "generate", "shrink"], "fuzzing"),
}
_HOMES = {name: home for homes in _JOBS.values() for name, home in homes.items()}


def _stop_on_signals() -> None:
    """Treat a cancelled CI job and a closed terminal as Ctrl-C, which leaves whole reports.

    `timeout` and shells send a signal twice, and the second must not cut the clean-up short.
    """
    deaf_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            raise KeyboardInterrupt

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)


class Commands(click.Group):
    """Turns what a command returns or raises into its exit status."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Starts the process. Sweeps for cycles, on the way and at exit, measure 8% of a run."""
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        _stop_on_signals()
        if (granted := cores()) < visible_cores():  # BLAS counts cores, and knows of no quota
            for variable in THREAD_VARIABLES:
                os.environ.setdefault(variable, os.environ.get("OMP_NUM_THREADS", str(granted)))
        return super().__call__(*arguments, **options)

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted(_HOMES)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _HOMES))
        for job, names in _JOBS.items():
            commands = filter(None, (self.get_command(context, name) for name in names))
            with formatter.section(job):
                formatter.write_dl(
                    [(f"{it.name:{width}}", it.get_short_help_str(sys.maxsize)) for it in commands]
                )

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _HOMES:
            return None
        home = importlib.import_module(f"tosapy.conformance.commands.{_HOMES[name]}")
        command: click.Command = getattr(home, name)
        return command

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


if __name__ == "__main__":
    sys.exit(main())
