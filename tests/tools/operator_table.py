"""Run this to write docs/operators.md from the signatures and rules."""

from pathlib import Path

import tosapy.interpreter.engine  # noqa: F401 - importing it registers every rule
from tosapy.interpreter.rules import RULES
from tosapy.schema.spec import layouts, old_layouts
from tosapy.schema.spec.signatures import SIGNATURES, parse_rows
from tosapy.schema.spec.versions import Version

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
HEAD = """# Operators and rules

`python tests/tools/operator_table.py` generates this page from the code.

## Operators

Types are those of the main operand: `-` means that the version lacks the operator, and `any` that
it takes every type. `tosapy check` says whether one combination of types is legal, and
`tosapy info` which profiles and extensions it needs.

| Operator | Versions | Types in 1.0 | Added in 1.1 |
|---|---|---|---|"""


def span(versions):
    if len(versions) == len(Version):
        return "all"
    runs = []
    for version in sorted(versions):
        if runs and runs[-1][-1] == version - 1:
            runs[-1][1:] = [version]
        else:
            runs.append([version])
    return ", ".join(" to ".join(version.label for version in run) for run in runs)


def forms(op, version):
    layout = vars(layouts if version >= Version.V1_0 else old_layouts)[version.name]
    is_stored = op in layout.enums["Op"].numbers
    return [form for form in SIGNATURES[op] if is_stored and form.since <= version <= form.until]


def types(op, version):
    found = []
    for form in forms(op, version):
        rows = parse_rows(form.rows, version) if form.variables else ()
        fixed = [o.type.lower() for o in (*form.inputs, *form.outputs)][-1:] or ["any"]
        found += [str(row[0]) for row in rows] or fixed
    return list(dict.fromkeys(found))


def page():
    lines = [HEAD]
    for op in sorted(SIGNATURES):
        released = types(op, Version.V1_0)
        added = [name for name in types(op, Version.V1_1) if name not in released]
        known = span([version for version in Version if forms(op, version)])
        lines.append(f"| {op} | {known} | {', '.join(released) or '-'} | {', '.join(added)} |")
    lines.append("\n## Rules\n\nA message ends with the kind and the name of its rule.\n")
    lines.append("| Kind | Name | Versions | What must hold |\n|---|---|---|---|")
    for rule in sorted(RULES.values(), key=lambda rule: (rule.kind, rule.name)):
        versions = span([version for version in Version if rule.applies_to(version)])
        lines.append(f"| {rule.kind} | `{rule.name}` | {versions} | {rule.text} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
