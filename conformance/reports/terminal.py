"""What every command prints with: safe text, tables, one test's result and a progress bar."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ..options import Progress
from ..verdicts import UNCHECKED

if TYPE_CHECKING:
    from ..judging.result import Result, Timing

_SLOWEST_SHOWN = 10


def printable(text: str) -> str:
    """Show control characters and stray bytes as escapes, which XML and terminals need."""
    if text.isascii() and text.isprintable():  # spares most runs compiling the pattern
        return text
    unsafe = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], text)


def one_line(name: str) -> str:
    """`printable`, for a name, which must not be able to start a line of its own."""
    return printable(name).replace("\n", "\\n")


def table(rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    """Text columns are set to the left, and the numbers after them to the right."""
    cells = [
        [f"{cell:,}" if isinstance(cell, int) else one_line(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if number < text_columns else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def indented(text: str) -> str:
    return "  " + printable(text).replace("\n", "\n  ")


def result_text(result: Result, name: str) -> str:
    lines = [f"{result.verdict.upper()} {one_line(name)}"]
    lines += [indented(result.reason)] if result.reason else []
    if result.verdict == UNCHECKED:
        for tensor, array in result.outputs.items():
            first = " ".join(str(value) for value in array.reshape(-1)[:8])
            values = f"{first}{' ...' if array.size > 8 else ''}"
            lines.append(indented(f"{tensor}: {array.dtype} {list(array.shape)} = {values}"))
    return "\n".join(lines)


def timings_text(timings: Sequence[Timing]) -> str:
    total = sum(timing.seconds for timing in timings) or 1.0
    by_kind = defaultdict(list)
    for timing in timings:
        by_kind[timing.operators].append(timing.seconds)
    kinds = [
        (kind, len(seconds), f"{sum(seconds) * 1e3:.2f}", f"{sum(seconds) / total:.0%}")
        for kind, seconds in sorted(by_kind.items(), key=lambda item: -sum(item[1]))
    ]
    slowest = sorted(timings, key=lambda timing: -timing.seconds)[:_SLOWEST_SHOWN]
    nodes = [(timing.label, f"{timing.seconds * 1e3:.2f}") for timing in slowest]
    by_type = table([("Operators", "steps", "ms", "share"), *kinds])
    return f"\n{by_type}\n\n{table([('Slowest nodes', 'ms'), *nodes])}"


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """A callback that draws a bar on stderr once it is called, or None if that is no terminal."""

    @functools.cache
    def started() -> Callable[..., None]:
        from rich import console, progress

        columns = (
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
        )
        bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)

        @stack.callback
        def stop() -> None:
            with contextlib.suppress(OSError):  # a terminal that hung up must not cost the report
                bar.stop()

        bar.start()
        return functools.partial(bar.update, bar.add_task(""))

    def show(done: int, total: int | None) -> None:
        started()(completed=done, total=total)

    with contextlib.ExitStack() as stack:
        yield show if sys.stderr.isatty() else None
