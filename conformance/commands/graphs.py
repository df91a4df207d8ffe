"""`tosapy check`, `tosapy info` and `tosapy convert`."""

from __future__ import annotations

import json
from typing import Any

import click

import tosapy

from ...schema.errors import plural
from ..reports import console
from ..reports.listing import operator_lines
from ..reports.terminal import one_line, printable
from .options import (
    force_option,
    level_option,
    options,
    reading_options,
    target_options,
    with_limits,
)


@click.command()
@click.argument("graph")
@options(target_options, level_option, reading_options)
@with_limits
def check(graph: str, **arguments: Any) -> int:
    """List every rule that GRAPH breaks. It needs no inputs."""
    violations = tosapy.check(graph, **arguments)
    broken = [violation for violation in violations if violation.kind != "OUTSIDE"]
    summary = f"{one_line(graph)}: {plural(len(broken), 'violation')}"
    if outside := len(violations) - len(broken):
        summary += f", and {plural(outside, 'use')} outside the specification"
    lines = [*map(str, violations), summary]
    click.echo(printable("\n".join(lines)))
    if any(violation.kind in ("ERROR_IF", "TARGET") for violation in violations):
        return tosapy.IllegalGraphError.exit_status
    return tosapy.UnpredictableError.exit_status if broken else 0


@click.command()
@click.argument("graph")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--operators", is_flag=True, help="List every operator, with shapes and attributes.")
@click.option("--dot", metavar="FILE", help="Draw the graph for Graphviz.")
@reading_options
@with_limits
def info(graph: str, as_json: bool, **arguments: Any) -> None:
    """Describe GRAPH: its version, tensors, operators, size and needs."""
    facts = tosapy.info(graph, **arguments)
    click.echo(json.dumps(facts, indent=2) if as_json else console.info_text(facts))
    if "listing" in facts and not as_json:
        click.echo(f"\n{operator_lines(facts['listing'])}")


@click.command()
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT")
@click.option("--upgrade", is_flag=True, help="Rewrite an older graph or test as TOSA 1.0.")
@options(force_option, reading_options)
def convert(**arguments: Any) -> None:
    """Write a graph as .json, .tosa or .mlir, or a test folder as a new folder."""
    tosapy.convert(**arguments)
