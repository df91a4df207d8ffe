"""A report as JUnit XML, as a CSV matrix and as a page. Names and messages stay text in each."""

from __future__ import annotations

import csv
import io
from xml.etree import ElementTree

from .pages import render
from .report import FAILED, PASSED, VERDICTS, Report, printable, tally


def as_junit(report: Report) -> str:
    """JUnit has no word for unchecked, so such a test is skipped, with its reason."""
    summary = report.summary
    totals = {
        "name": "tosapy",
        "tests": str(len(report.tests)),
        "failures": str(summary[FAILED]),
        "errors": "0",
        "time": f"{sum(record.seconds for record in report.tests):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    skipped = len(report.tests) - summary[PASSED] - summary[FAILED]
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(skipped))
    for record in report.tests:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=printable(record.operator),
            name=printable(record.name),
            time=f"{record.seconds:.3f}",
        )
        reason = printable(record.reason)
        if record.verdict == FAILED:
            ElementTree.SubElement(case, "failure", message=reason.partition("\n")[0]).text = reason
        elif record.verdict != PASSED:
            ElementTree.SubElement(case, "skipped", message=f"{record.verdict}: {reason}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    text = printable(text)
    return (
        f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] == "\t" else text
    )


def as_matrix(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["operator", "type", *VERDICTS])
    for key, counts in tally(report.tests, lambda record: (record.operator, record.type)).items():
        writer.writerow([*map(_cell, key), *(counts[verdict] for verdict in VERDICTS)])
    return text.getvalue()


def as_html(report: Report) -> str:
    tests = [
        [*map(printable, (r.name, r.verdict, r.reason, r.operator, r.type)), r.seconds]
        for r in report.tests
    ]
    return render(
        "report", {"complete": report.complete, "summary": report.summary, "tests": tests}
    )
