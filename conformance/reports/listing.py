"""A graph's operators as lines of text, and as a drawing for Graphviz."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from .terminal import printable

Facts: TypeAlias = Mapping[str, Any]

_LONGEST_VALUE = 60


def operator_lines(rows: Sequence[Facts]) -> str:
    width = len(str(max((row["position"] for row in rows), default=0)))
    lines = []
    for block, group in itertools.groupby(rows, lambda row: row["block"]):
        lines.append(f"Block {block}")
        lines += [f"  {row['position']:>{width}}  {_line(row)}" for row in group]
    return "\n".join(_one_line(line) for line in lines)


def _line(row: Facts) -> str:
    results = ", ".join(f"{tensor['name']}: {_type(tensor)}" for tensor in row["outputs"])
    operands = ", ".join([*map(_operand, row["inputs"]), *_attributes(row)])
    if not operands and row["outputs"] and row["outputs"][0]["values"] is not None:
        operands = _text(row["outputs"][0]["values"])
    location = f"  at {row['location']}" if row["location"] else ""
    return f"{results}{' = ' if results else ''}{row['op']}({operands}){location}"


def _operand(tensor: Facts) -> str:
    """A small constant says more by its values than by its name."""
    if tensor["values"] is not None:
        return _text(tensor["values"])
    return f"{tensor['name']}: {_type(tensor)}"


def _type(tensor: Facts) -> str:
    sizes = "*" if tensor["shape"] is None else ", ".join(map(str, tensor["shape"]))
    return f"{tensor['type']} [{sizes}]"


def _attributes(row: Facts) -> list[str]:
    return [f"{name}={_text(value)}" for name, value in row["attributes"].items()]


def _text(value: object) -> str:
    if isinstance(value, list):
        text = f"[{', '.join(map(_text, value[:_LONGEST_VALUE]))}]"
    else:
        text = f"{value:.8g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def dot_text(rows: Sequence[Facts], inputs: Sequence[Facts], outputs: Sequence[Facts]) -> str:
    """Constants are left out, and a called block is a box of its own.

    Nodes are numbered, so that a name from the graph is only ever inside a label.
    """
    lines = ["digraph tosa {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    lines.append('  edge [fontname="Helvetica", fontsize=10];')
    groups = [(name, list(g)) for name, g in itertools.groupby(rows, lambda row: row["block"])]
    lines += _block_lines("main", groups[0][1] if groups else [], inputs, outputs)
    for number, (name, group) in enumerate(groups[1:]):
        lines += [f"  subgraph cluster_{number} {{", f"  label={_label(name)};"]
        lines += [*_block_lines(f"block{number}", group, (), ()), "  }"]
    return "\n".join([*lines, "}", ""])


def _block_lines(
    prefix: str, rows: Sequence[Facts], inputs: Sequence[Facts], outputs: Sequence[Facts]
) -> Iterator[str]:
    drawn = [row for row in rows if row["inputs"] or not _makes_a_constant(row)]
    nodes = {f"{prefix}_{number}": row for number, row in enumerate(drawn)}
    sources = {t["name"]: node for node, row in nodes.items() for t in row["outputs"]}
    edges = [(t, node) for node, row in nodes.items() for t in row["inputs"]]
    edges = [(t, node) for t, node in edges if t["name"] in sources or not t["constant"]]
    for node, row in nodes.items():
        names = ", ".join(tensor["name"] for tensor in row["outputs"])
        tip = _label(*_attributes(row), row["location"] or "")
        yield f"  {node} [label={_label(row['op'], names)}, tooltip={tip}];"
    for number, tensor in enumerate(outputs):
        edges.append((tensor, f"{prefix}_output{number}"))
        yield f"  {edges[-1][1]} [shape=ellipse, label={_label(tensor['name'])}];"
    for tensor in [*inputs, *(tensor for tensor, _ in edges)]:
        if tensor["name"] not in sources:
            sources[tensor["name"]] = f"{prefix}_input{len(sources)}"
            yield f"  {sources[tensor['name']]} [shape=ellipse, label={_label(tensor['name'])}];"
    for tensor, node in edges:
        yield f"  {sources[tensor['name']]} -> {node} [label={_label(_type(tensor))}];"


def _makes_a_constant(row: Facts) -> bool:
    return any(tensor["constant"] for tensor in row["outputs"])


def _label(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities inside a string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    text = "\\n".join(_one_line(line).translate(escapes) for line in lines if line)
    return f'"{text}"'
