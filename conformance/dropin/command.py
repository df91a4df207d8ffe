"""`tosapy-refmodel`: a drop-in for the command `tosa_reference_model`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ...schema.disk.json_text import read_json_file
from ...schema.errors import InputError, TosaError
from ..cases.descriptor import case_from
from .run import guard_of, intermediates_log, report_violations, run_like_arm, status_of

# Arm's model aborts on what it cannot read. Any status from 0 to 2 would pass for a verdict.
ABORTED = 134

_LISTS = ("ifm_name", "ifm_file", "ofm_name", "ofm_file", "variable_name", "variable_file")
_REFUSED = {
    "custom_op_lib_path": "register a Python function with Interpreter(custom_ops=...)",
    "input_tensor_file": "use --ifm_name and --ifm_file",
    "debugmask": "use --dump_intermediates, or `tosapy run --dump DIR`",
}


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--test_desc", help="The test's descriptor. Default: desc.json, without --tosa_file.")
@click.option("--flatbuffer_dir", help="Folder of the graph, inputs and variables.")
@click.option("--output_dir", help="Folder for the outputs. Default: the descriptor's.")
@click.option("--tosa_file", help="The graph, JSON or binary, of any TOSA version.")
@click.option("--ifm_name", help="Input names, with commas between.")
@click.option("--ifm_file", help="Input files.")
@click.option("--ofm_name", help="Output names.")
@click.option("--ofm_file", help="Output files.")
@click.option("--variable_name", help="Variable names.")
@click.option("--variable_file", help="Variable files, which are updated in place.")
@click.option("--initialize_variable_tensor_from_numpy", type=bool, help="Read them first (0/1).")
@click.option("--eval", "evaluate", type=bool, default=True, help="Run the graph (0/1).")
@click.option("--validate_only", type=bool, help="Only validate the graph (0/1).")
@click.option("--output_tensors", type=bool, default=True, help="Write the outputs (0/1).")
@click.option(
    "--terminate_early", type=bool, is_flag=False, flag_value="1", help="Stop at the first REQUIRE."
)
@click.option("--tosa_level", default="EIGHTK", help="NONE or EIGHTK, the default.")
@click.option(
    "-p", "--precise_mode", type=bool, help="Keep floats in fp64, and write bounds (0/1)."
)
@click.option("--operator_fbs", help="Not needed: tosapy knows every schema.")
@click.option("--fp_format", help="Width and precision of floats in the log. Default: 0.5.")
@click.option("-l", "--loglevel", help="Not needed: it filters only what --debugmask prints.")
@click.option("--dump_intermediates", type=bool, help="Log the values of every operator (0/1).")
@click.option("--custom_op_lib_path", help="Refused.")
@click.option("-i", "--input_tensor_file", help="Refused.")
@click.option("-o", "--logfile", help="The file of the log. Default: stderr.")
@click.option("-d", "--debugmask", help="Refused.")
@click.version_option("1.1.0d", "-v", "--version", message="Model version %(version)s")
def command(**flags: Any) -> int:
    """Run a TOSA test with the flags, files and exit statuses of tosa_reference_model."""
    for name, advice in _REFUSED.items():
        if flags[name]:
            raise InputError(f"--{name} is not supported: {advice}")
    descriptor = Path(flags["test_desc"] or "desc.json")
    has_descriptor = flags["test_desc"] or not flags["tosa_file"] or descriptor.exists()
    stated = read_json_file(descriptor, "a test descriptor") if has_descriptor else {}
    if isinstance(stated, dict):
        stated.pop("expected_result_file", None)
        stated |= {key: flags[key].split(",") for key in _LISTS if flags[key]}
        stated |= {"tosa_file": flags["tosa_file"]} if flags["tosa_file"] else {}
    folder = Path(flags["flatbuffer_dir"] or descriptor.parent)
    case = case_from(stated, folder, None if flags["variable_file"] else descriptor)
    guard = guard_of(case)
    guard.protect(descriptor if has_descriptor else None)
    if flags["logfile"]:
        guard.claim(flags["logfile"], "--logfile")
    fp_format = flags["fp_format"] or "0.5"
    with intermediates_log(flags["dump_intermediates"], flags["logfile"], fp_format) as watcher:
        violations = run_like_arm(
            case,
            Path(flags["output_dir"] or descriptor.parent),
            flags["tosa_level"],
            precise=bool(flags["precise_mode"]),
            evaluate=flags["evaluate"] and not flags["validate_only"],
            write=flags["output_tensors"],
            writes_anywhere=bool(flags["ofm_file"]),
            read_variables=bool(flags["initialize_variable_tensor_from_numpy"]),
            terminate_early=bool(flags["terminate_early"]),
            watcher=watcher,
            guard=guard,
        )
    report_violations(violations)
    return int(status_of(violations))


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        sys.exit(command.main(arguments, "tosapy-refmodel", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except (TosaError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else error
        click.echo(f"tosapy-refmodel: {message}", err=True)
        sys.exit(ABORTED)
