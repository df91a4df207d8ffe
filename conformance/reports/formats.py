"""A report as JSON, JUnit XML, a CSV matrix and a page. Names and messages stay text in each."""

from __future__ import annotations

import csv
import io
import json
import shlex
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from ..verdicts import FAILED, PASSED, VERDICTS
from .groups import group_failures
from .pages import render
from .records import (
    FORMAT_VERSION,
    Record,
    implementations,
    summarise,
    tally,
)
from .terminal import one_line, printable

if TYPE_CHECKING:
    from .report import Report


def as_json(report: Report) -> str:
    """One test on each line. A field that does not apply to a test is left out."""
    head = {
        "format_version": FORMAT_VERSION,
        "complete": report.complete,
        "shard": report.shard,
        "summary": summarise(report.tests),
        "runs": [vars(run) | {"tools": [t._asdict() for t in run.tools]} for run in report.runs],
    }
    tests = ",\n".join(
        json.dumps({k: v for k, v in vars(record).items() if v is not None and v is not False})
        for record in report.tests
    )
    return f'{json.dumps(head)[:-1]}, "tests": [\n{tests}\n]}}\n'


def as_junit(report: Report) -> str:
    """JUnit has no word for unchecked or known to fail, so such a test is skipped, with its reason.

    Nor has it one for incomplete, so that is an error in a test case of its own.
    """
    cases = [_junit_case(record) for record in report.tests]
    if report.gap:
        cases.append(ElementTree.Element("testcase", classname="tosapy", name="incomplete run"))
        ElementTree.SubElement(cases[-1], "error", message=f"incomplete: {report.gap}")

    def count(tag: str) -> str:
        return str(sum(case.find(tag) is not None for case in cases))

    totals = {
        "name": "tosapy",
        "tests": str(len(cases)),
        "failures": count("failure"),
        "errors": count("error"),
        "time": f"{sum(record.seconds for record in report.tests):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    ElementTree.SubElement(root, "testsuite", totals, skipped=count("skipped")).extend(cases)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _junit_case(record: Record) -> ElementTree.Element:
    case = ElementTree.Element(
        "testcase",
        classname=printable(record.operator),
        name=printable(record.name),
        time=f"{record.seconds:.3f}",
    )
    reason = printable(record.reason)
    if record.is_new_failure:
        failure = ElementTree.SubElement(case, "failure", message=reason.partition("\n")[0])
        failure.text = reason
        if record.cause:
            failure.set("type", printable(record.cause))
    elif record.verdict != PASSED:
        word = "known failure" if record.verdict == FAILED else record.verdict
        ElementTree.SubElement(case, "skipped", message=f"{word}: {reason}")
    elif reason:
        ElementTree.SubElement(case, "system-out").text = reason
    return case


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    text = printable(text)
    return (
        f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] == "\t" else text
    )


def as_matrix(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["operator", "type", *VERDICTS])
    if report.gap:
        writer.writerow(["incomplete", report.gap, *[0] * len(VERDICTS)])
    for key, counts in tally(report.tests, lambda record: (record.operator, record.type)).items():
        writer.writerow([*map(spreadsheet_text, key), *(counts[verdict] for verdict in VERDICTS)])
    return text.getvalue()


def as_html(report: Report) -> str:
    groups = group_failures(report.tests)
    group_of = {r.name: number for number, group in enumerate(groups) for r in group.tests}

    def row(record: Record) -> list[object]:
        texts = (record.verdict, record.reason, record.operator, record.type)
        cells = [one_line(record.name), *map(printable, texts), record.seconds]
        if record.verdict == FAILED:
            # A report of tosapy 0.1.0 has no commands. This one works in its suite's folder.
            plain = None if report.runs else f"tosapy run {shlex.quote(f'./{record.name}')}"
            cells += [group_of[record.name], record.known, record.command or plain]
        return cells

    page = {
        "gap": report.gap,
        "origin": _origin(report),
        "summary": summarise(report.tests),
        "groups": [
            {
                "cause": g.cause,
                "reason": one_line(g.reason),
                "size": len(g.tests),
                "known": g.is_known,
            }
            for g in groups
        ],
        "tests": [row(record) for record in report.tests],
    }
    return render("report", page)


def _origin(report: Report) -> dict[str, str]:
    facts = {
        "Suite": [path for run in report.runs for path in run.suite],
        "Command": [run.command for run in report.runs],
        "Judged": implementations(report.runs),
        "Tools": [f"{tool.path} {tool.version}" for run in report.runs for tool in run.tools],
        "Run by": [f"tosapy {run.version}, in {run.folder}" for run in report.runs],
        "Shard": [report.shard] if report.shard else [],
    }
    return {
        title: "\n".join(dict.fromkeys(map(one_line, texts)))
        for title, texts in facts.items()
        if texts
    }
