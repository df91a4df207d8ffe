"""The flags that several commands share."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from ...schema.disk.files import standard_stream
from ...schema.limits import Limits, parse_amount
from ...schema.spec.versions import LABELS
from ..options import REPORT_KINDS

DIFFERS = 1  # the exit status

Command = Callable[..., Any]


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


def _name_and_path(pair: str) -> tuple[str, str]:
    """Names and paths may both hold "=", so prefer the split that leaves a file which exists."""
    splits = [(pair[:at], pair[at + 1 :]) for at, mark in enumerate(pair) if mark == "="]
    return next((split for split in splits if os.path.exists(split[1])), splits[0])  # noqa: PTH110


def _named_paths(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    """A path without a name is under None."""
    paths: dict[str | None, Path] = {}
    for text in given:
        is_path = "=" not in text or os.path.exists(text)  # noqa: PTH110
        name, path = (None, text) if is_path else _name_and_path(text)
        if paths.get(name, Path(path)) != Path(path):
            problem = (
                "name each input, as NAME=PATH" if name is None else f"{name!r} is given twice"
            )
            raise click.BadParameter(problem)
        paths[name] = Path(path)
    return paths or None


def each_option(flag: str, help: str) -> Callable[[Command], Command]:
    return click.option(
        flag, metavar="[NAME=]PATH", multiple=True, callback=_named_paths, help=help
    )


def _scales(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    scales: dict[str, tuple[float, int]] = {}
    for text in given:
        name, _, numbers = text.rpartition("=")
        if name in scales:
            raise click.BadParameter(f"{name!r} is given twice")
        try:
            scale, zero_point = numbers.split(",")
            scales[name] = float(scale), int(zero_point)
        except ValueError:
            raise click.BadParameter(f"{text!r} should be like image=0.0078,-1") from None
    return scales or None


def echo_findings(text: str, arguments: Mapping[str, Any]) -> None:
    """Print on stdout, unless a report goes there."""
    paths = [Path(arguments[kind]) for kind in REPORT_KINDS if arguments.get(kind)]
    click.echo(text, err=any(standard_stream(path) == 1 for path in paths))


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
        limits = Limits(**{name: parse_amount(text) for name, text in given.items() if text})
        return command(limits=limits, **arguments)

    return wrapper


version_option = click.option(
    "--tosa-version",
    "version",
    metavar="V",
    help=f"Override the file's version: {', '.join(LABELS)}.",
)
function_option = click.option(
    "--function",
    metavar="NAME",
    help="The function of MLIR, or the method or partition of a .pte or .vgf.",
)
reading_options = options(version_option, function_option)
level_option = click.option(
    "--level",
    type=click.Choice(["none", "8k"], case_sensitive=False),
    default="none",
    help="TOSA level.",
)
fast_option = click.option(
    "--fast/--no-fast", default=True, help="Fuse operators. Results are the same."
)
jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Workers. Default: all cores."
)
force_option = click.option(
    "-f", "--force", "overwrite", is_flag=True, help="Replace existing files."
)
run_options = options(level_option, fast_option, reading_options)
input_options = options(
    click.option(
        "-i",
        "--input",
        "inputs",
        metavar="[NAME=]FILE",
        multiple=True,
        callback=_named_paths,
        help="An input: .npy, .json or .bin. An .npz or .safetensors file may hold several.",
    ),
    click.option(
        "--random",
        type=click.IntRange(0),
        metavar="SEED",
        help="Draw the inputs that -i does not give, in place of a test's own.",
    ),
)
scale_options = options(
    click.option(
        "--quantize",
        is_flag=True,
        help="Take and give floats, by the scales that the file records.",
    ),
    click.option(
        "--scale",
        metavar="NAME=SCALE,ZERO_POINT",
        multiple=True,
        callback=_scales,
        help="Take or give floats at this port.",
    ),
)
tolerance_options = options(
    click.option(
        "--rtol",
        type=click.FloatRange(0),
        metavar="X",
        help="Relative tolerance for floats.",
    ),
    click.option(
        "--atol",
        type=click.FloatRange(0),
        metavar="X",
        help="Absolute tolerance for floats.",
    ),
)
format_option = click.option(
    "--format",
    type=click.Choice(["npy", "bin", "hex", "c"], case_sensitive=False),
    default="npy",
    help="Write tensors as NumPy files, bare bytes, text for $readmemh, or a C header.",
)
layout_options = options(
    click.option(
        "--layout",
        type=click.Choice(["NHWC", "NCHW"], case_sensitive=False),
        metavar="NCHW",
        help="The device's order of axes. Default: NHWC.",
    ),
    click.option(
        "--align-channels",
        type=click.IntRange(1),
        metavar="N",
        help="The device pads channels to a multiple of N.",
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
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="Seconds for each test, or inf.",
)
backend_options = options(
    click.option(
        "--backend",
        metavar="NAME",
        help="Judge arm, iree, mlir, vulkan, or a Python module or file.",
    ),
    click.option(
        "--backend-flag",
        "backend_flags",
        metavar="FLAG",
        multiple=True,
        help="A flag for the back end's compiler.",
    ),
    timeout_option,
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
