"""A report as JUnit XML, as a CSV matrix and as a page. Names and messages stay text in each."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from xml.etree import ElementTree

from ..verdicts import FAILED, PASSED, VERDICTS
from .pages import render
from .records import Record, printable, summarise, tally


def as_junit(records: Sequence[Record], complete: bool) -> str:
    """JUnit has no word for unchecked, so such a test is skipped, with its reason."""
    summary = summarise(records)
    totals = {
        "name": "tosapy",
        "tests": str(len(records)),
        "failures": str(summary[FAILED]),
        "errors": "0",
        "time": f"{sum(record.seconds for record in records):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    skipped = len(records) - summary[PASSED] - summary[FAILED]
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(skipped))
    for record in records:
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


def as_matrix(records: Sequence[Record], complete: bool) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["operator", "type", *VERDICTS])
    for key, counts in tally(records, lambda record: (record.operator, record.type)).items():
        writer.writerow([*map(_cell, key), *(counts[verdict] for verdict in VERDICTS)])
    return text.getvalue()


def as_html(records: Sequence[Record], complete: bool) -> str:
    tests = [
        [*map(printable, (r.name, r.verdict, r.reason, r.operator, r.type)), r.seconds]
        for r in records
    ]
    return render("report", {"complete": complete, "summary": summarise(records), "tests": tests})
