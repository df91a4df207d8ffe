"""Reports of batches and facts about graphs, as text for a terminal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...schema.errors import plural
from ...schema.limits import format_bytes
from ..verdicts import (
    CANNOT_READ,
    CUT_SHORT,
    FAILED,
    GUILTY,
    PASSED,
    SKIPPED,
    UNCHANGED,
    UNCHECKED,
    VERDICTS,
    WRONG,
)
from .records import FailureGroup, group_failures, implementations, tally
from .terminal import indented, one_line, table

if TYPE_CHECKING:
    from .report import Report

_FAILURES_SHOWN = 50
_GROUPS_SHOWN = 25
_FIXED_SHOWN = 10
_SCALE = "scale {scale:.9g}, zero point {zero_point}"

_CONFORM = "tosapy conform "


def report_text(report: Report) -> str:
    groups = group_failures(report.tests)
    failures = [record for group in groups for record in group.tests if record.is_new_failure]
    parts = [
        f"FAILED {one_line(record.name)}\n{indented(record.reason)}"
        for record in failures[:_FAILURES_SHOWN]
    ]
    if len(failures) > _FAILURES_SHOWN:
        parts.append(
            f"... and {len(failures) - _FAILURES_SHOWN:,} more; --json or --html has them all"
        )
    by_operator = tally(report.tests, lambda operator, _: operator)
    rows = [(operator, *(counts[v] for v in VERDICTS)) for operator, counts in by_operator.items()]
    parts.append(table([("Operator", *VERDICTS), *rows]))
    if groups:
        parts.append(_groups_text(groups))
    return "\n\n".join([*parts, "\n".join(_ending(report))])


def findings_text(folder: Path, report: Report) -> str:
    """For `fuzz`, whose failed tests are called FINDING/TEST."""
    findings = defaultdict(list)
    for group in group_failures(report.tests):
        for record in group.tests:
            findings[record.name.partition("/")[0]].append(record)
    parts = []
    for name, records in findings.items():
        first, *others = sorted(records, key=lambda record: record.known)
        title = f"{one_line(str(folder / name))} ({plural(1 + len(others), 'test')})"
        if name == first.name:  # the search itself failed, and left no folder
            parts.append(f"FAILED {one_line(name)}\n{indented(first.reason)}")
        elif first.known:  # new failures come first
            parts.append(f"KNOWN {title}")
        else:
            (group,) = group_failures([first])
            lines = first.reason.splitlines()[:2] if first.cause == WRONG else [group.reason]
            lines += [
                line for line in first.reason.splitlines() if line.startswith((GUILTY, CUT_SHORT))
            ]
            parts.append("\n".join([f"FOUND {title}", *map(indented, lines)]))
    total = f"{plural(len(findings), 'finding')} in {plural(len(report.tests), 'test')}"
    return "\n".join([*parts, total, *_ending(report)])


def _groups_text(groups: Sequence[FailureGroup]) -> str:
    lines = ["Failures by reason"]
    width = len(f"{max(len(group.tests) for group in groups):,}")
    for group in groups[:_GROUPS_SHOWN]:
        note = " (known)" if group.is_known else ""
        title = one_line(f"{group.cause or '':10}  {group.reason}{note}")
        lines.append(f"  {len(group.tests):{width},}  {title}")
    if rest := groups[_GROUPS_SHOWN:]:
        lines.append(f"  ... and {plural(len(rest), 'other reason')}; --html has them all")
    return "\n".join(lines)


def _ending(report: Report) -> Iterator[str]:
    summary = report.summary
    yield ", ".join(f"{count} {verdict}" for verdict, count in summary.items())
    if known := sum(record.known for record in report.tests if record.verdict == FAILED):
        yield f"{plural(known, 'known failure')}, {summary[FAILED] - known:,} new."
    if fixed := [one_line(r.name) for r in report.tests if r.known and r.verdict == PASSED]:
        names = ", ".join(fixed[:_FIXED_SHOWN]) + (", ..." if len(fixed) > _FIXED_SHOWN else "")
        yield f"{plural(len(fixed), 'known failure')} passed, and can leave the list: {names}"
    wrong = (r.command or "" for r in report.tests if r.is_new_failure and r.cause == WRONG)
    if command := next((c for c in wrong if " --backend " in c and c.startswith(_CONFORM)), None):
        yield f"To find the wrong operator: tosapy diff {command.removeprefix(_CONFORM)} --isolate"
    if unchanged := sum(record.reason == UNCHANGED for record in report.tests):
        ran = len(report.tests) - summary[SKIPPED]
        changed = (
            f"{ran - unchanged:,} of {ran:,} ({1 - unchanged / ran:.0%})"
            if ran > unchanged
            else "none of them"
        )
        yield f"The command changed {changed}, and left {unchanged:,} unchanged."
    if unread := [r for r in report.tests if r.reason.startswith(CANNOT_READ)]:
        reason = unread[0].reason.removeprefix(CANNOT_READ).partition("\n")[0]
        yield one_line(f"tosapy cannot run {len(unread):,} of them; {unread[0].name}: {reason}")
    unchecked = [r for r in report.tests if r.verdict == UNCHECKED and r.reason != UNCHANGED]
    if unchecked:
        first = unchecked[0]
        count, reason = plural(len(unchecked), "test"), first.reason.partition("\n")[0]
        yield one_line(f"{count} could not be checked; {first.name}: {reason}")
    if len(judged := implementations(report.runs)) > 1:
        yield f"This mixes verdicts on {len(judged)} implementations: {one_line('; '.join(judged))}"
    if report.gap:
        yield f"This is incomplete: {report.gap}."


def info_text(facts: Mapping[str, Any]) -> str:
    if "unsupported" in facts:
        reason = table([("Runs whole", f"no: {facts['unsupported']}")], 2)
        return "\n\n".join([reason, *_program_tables(facts)])
    return "\n\n".join([_graph_text(facts), *_program_tables(facts)])


def _program_tables(facts: Mapping[str, Any]) -> list[str]:
    """The parts of a `.pte` or `.vgf` file, by the names that --function takes."""
    parts = [("Method", name, "") for name in facts.get("methods", ())]
    parts += [("Partition", p["name"], p["kind"]) for p in facts.get("partitions", ())]
    scales = facts.get("host_scales", {})
    parts += [("Host scale", name, _SCALE.format(**scale)) for name, scale in scales.items()]
    tables = [table(parts, 3)] if parts else []
    if calls := facts.get("host_operators"):
        tables.append(table([("Host operator", "count"), *calls.items()]))
    return tables


def _graph_text(facts: Mapping[str, Any]) -> str:
    work = facts["multiply_accumulates"]
    is_dynamic = any(-1 in (tensor["shape"] or ()) for tensor in facts["inputs"])
    work_text = (
        "unknown" if work is None else f"{work:,}{' with each -1 as 1' if is_dynamic else ''}"
    )
    head = [
        ("TOSA version", facts["version"]),
        ("Legal", "yes" if facts["legal"] else "no; `tosapy check` says why"),
        ("Profiles", " and ".join(facts["profiles"]) or "PRO-INT or PRO-FP"),
        ("Extensions", ", ".join(facts["extensions"]) or "none"),
        ("Constants", format_bytes(facts["constant_bytes"])),
        ("Multiply-accumulates", work_text),
    ]
    if "elided_constants" in facts:
        head.append(
            ("Elided", f"{plural(facts['elided_constants'], 'constant')}, so it cannot run")
        )
    tensors = [
        (
            role[:-1].capitalize(),
            t["name"],
            t["type"],
            "[*]" if t["shape"] is None else t["shape"],
            _SCALE.format(**t) if "scale" in t else "",
        )
        for role in ("inputs", "outputs", "variables")
        for t in facts[role]
    ]
    operators = table([("Operator", "count"), *facts["operators"].items()])
    return "\n\n".join(filter(None, [table(head, 2), table(tensors, 5), operators]))
