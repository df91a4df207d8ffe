"""The verdicts of a batch, and their files: JSON, JUnit XML, a CSV matrix and a page.

Names and messages stay text in each."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...schema.disk.files import PathLike, naming, read_file
from ...schema.disk.guard import Guard
from ...schema.disk.json_text import parse_json, read_json_file
from ...schema.disk.text import decode_text, unwrapped
from ...schema.errors import FormatError, InputError
from ..verdicts import FAILED, PASSED, SKIPPED, TOSAPY, UNCHANGED, UNCHECKED, VERDICTS, Tool
from .files import Writable, claim_reports
from .known import KnownFailures, parse_known
from .pages import render
from .records import FORMAT_VERSION, Record, Run, group_failures, implementations, summarise, tally
from .terminal import one_line, printable

_RECORD_FIELDS = dict.fromkeys(Record.__annotations__, str) | {
    "seconds": int | float,
    "known": bool,
}
_RUN_FIELDS = dict.fromkeys(Run.__annotations__, str) | {"suite": list, "tools": list}
_SHARDS_NAMED = 10


@dataclass(frozen=True)
class Report(Writable):
    """The verdicts of a batch. `complete` is false after an interruption, or without a shard.

    There are several `runs` after a merge or a resumption. `findings` has the note of each finding,
    by its folder.
    """

    tests: Sequence[Record]
    complete: bool = True
    shard: str | None = None
    runs: Sequence[Run] = field(default=(), compare=False)
    findings: Mapping[str, str] = field(default_factory=dict, repr=False)
    missing_shards: Sequence[str] = ()

    @property
    def summary(self) -> dict[str, int]:
        return summarise(self.tests)

    @property
    def judged_nothing(self) -> bool:
        """Whether no test passed or failed on another implementation.

        A shard may be empty, and a command of `--through` may have had nothing to change.
        """
        verdicts = {record.verdict for record in self.tests}
        if verdicts & {PASSED, FAILED} or (self.shard and verdicts <= {SKIPPED}):
            return False
        unchanged = {r.reason == UNCHANGED for r in self.tests if r.verdict == UNCHECKED}
        return unchanged != {True} and implementations(self.runs) != [TOSAPY]

    @property
    def gap(self) -> str:
        """Why the report is no evidence for the whole suite, or nothing."""
        if missing := self.missing_shards:
            listed = ", ".join(missing[:_SHARDS_NAMED]) + ", ..." * (len(missing) > _SHARDS_NAMED)
            return (
                f"shard {listed} is missing"
                if len(missing) == 1
                else f"shards {listed} are missing"
            )
        if not self.complete:
            return "the run was interrupted, or a shard is missing"
        return "no test was judged" if self.judged_nothing else ""

    def as_json(self) -> str:
        return as_json(self)

    def as_junit(self) -> str:
        return as_junit(self)

    def as_matrix(self) -> str:
        return as_matrix(self)

    def as_html(self) -> str:
        return as_html(self)


def read_report(path: PathLike) -> Report:
    stated = read_json_file(Path(path), "a report")
    with naming(path):
        if not isinstance(stated, dict) or not isinstance(stated.get("tests"), list):
            raise FormatError("not a report of `tosapy conform --json`: it has no list of tests")
        if stated.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise FormatError(
                f"the report has format version {stated['format_version']}, "
                f"but this tosapy reads up to {FORMAT_VERSION}"
            )
        shard = stated.get("shard")
        if shard is not None:
            parse_shard(str(shard))
        records = [_record(entry, position) for position, entry in enumerate(stated["tests"])]
        runs = _runs(stated.get("runs", []))
        more = _fields(stated, {"findings": dict, "missing_shards": list})
        if more is None:
            raise FormatError("`findings` should be an object, and `missing_shards` a list")
        findings = {folder: str(note) for folder, note in more.get("findings", {}).items()}
        missing = tuple(map(str, more.get("missing_shards", ())))
        complete = bool(stated.get("complete", True))
        report = Report(records, complete, shard, runs, findings, missing)
        return _migrated(report, is_first="runs" not in stated)


def _record(entry: Any, position: int) -> Record:
    known = _fields(entry, _RECORD_FIELDS)
    if known is None or "name" not in known or known.get("verdict") not in VERDICTS:
        raise FormatError(f"tests[{position}] is not a test with a name and a verdict")
    return Record(**known)


def _runs(entries: Any) -> list[Run]:
    runs = []
    for entry in entries if isinstance(entries, list) else [None]:
        known = _fields(entry, _RUN_FIELDS)
        if known is None:
            raise FormatError("`runs` should list objects with a suite, a command and a version")
        known["suite"] = tuple(map(str, known.get("suite", ())))
        tools = [_fields(tool, dict.fromkeys(Tool._fields, str)) for tool in known.get("tools", ())]
        if not all(tool and len(tool) == len(Tool._fields) for tool in tools):
            raise FormatError("`tools` should list objects with a path, a version and a sha256")
        known["tools"] = tuple(Tool(**tool) for tool in tools if tool)
        runs.append(Run(**known))
    return runs


def _migrated(report: Report, is_first: bool) -> Report:
    """An earlier release's report, with what today's state. The first had no commands."""

    def with_command(record: Record) -> Record:
        if not is_first or record.verdict != FAILED or record.command:
            return record
        return replace(record, command=f"tosapy run {shlex.quote(f'./{record.name}')}")

    tests, runs = map(with_command, report.tests), map(_with_implementation, report.runs)
    return replace(report, tests=list(tests), runs=list(runs))


def _with_implementation(run: Run) -> Run:
    """A fuzz run of tosapy 0.1 names what it judged only in its command."""
    with contextlib.suppress(ValueError):
        words = shlex.split(run.command)
        if not run.implementation and words[1:3] in (["fuzz", "--sut"], ["fuzz", "--backend"]):
            return replace(run, implementation=words[3])
    return run


def _fields(entry: Any, kinds: Mapping[str, Any]) -> dict[str, Any] | None:
    """The entry's known fields, or None if one has another type."""
    if not isinstance(entry, dict):
        return None
    known = {name: value for name, value in entry.items() if name in kinds and value is not None}
    return known if all(isinstance(known[name], kinds[name]) for name in known) else None


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"a shard is I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def merge(
    reports: Iterable[Report | PathLike],
    *,
    known_failures: PathLike | None = None,
    **files: PathLike | None,
) -> Report:
    """Join the reports of shards or of filtered runs, and write the `files`, such as `html=`.

    No test may have run twice, and all must have run on one implementation.
    """
    reports = list(reports)
    guard = Guard([*reports, known_failures])
    claim_reports(guard, **files)
    parts = [report if isinstance(report, Report) else read_report(report) for report in reports]
    latest = [run for part in parts for run in part.runs[-1:] if run.implementation]
    for run in latest[1:]:
        if other := _on_any_machine(latest[0]).differs_from(_on_any_machine(run)):
            raise InputError(f"the reports are of different implementations: one is on {other}")
    records: dict[str, Record] = {}
    for record in (record for part in parts for record in part.tests):
        earlier = records.get(record.name)
        if earlier is None or earlier.verdict == SKIPPED:
            records[record.name] = record
        elif record.verdict != SKIPPED:
            raise InputError(f"the test {record.name!r} is in more than one of the reports")
    shards = {parse_shard(part.shard) for part in parts if part.shard}
    has_all_shards = all(count == len(shards) for _, count in shards)
    complete = bool(parts) and has_all_shards and all(part.complete for part in parts)
    tests = [records[name] for name in sorted(records)]
    if known_failures is not None:
        tests = read_known(known_failures).mark(tests)
    runs = [run for part in parts for run in part.runs]
    findings = {folder: note for part in parts for folder, note in part.findings.items()}
    missing = _missing(shards) if all(part.shard for part in parts) else ()
    report = Report(tests, complete, None, runs, findings, missing, guard=guard)
    report.write(**files)
    return report


def _missing(shards: set[tuple[int, int]]) -> tuple[str, ...]:
    """The first of the shards that these lack, if they are all of one split."""
    counts = {count for _, count in shards}
    if len(counts) != 1:
        return ()
    (count,) = counts
    absent = (f"{n}/{count}" for n in range(1, count + 1) if (n, count) not in shards)
    return tuple(itertools.islice(absent, _SHARDS_NAMED + 1))


def _on_any_machine(run: Run) -> Run:
    """Shards may run on different processors, so only a script must be the very same file."""
    tools = [tool if tool.path.endswith(".py") else tool._replace(sha256="") for tool in run.tools]
    return replace(run, tools=tools)


def read_known(path: PathLike) -> KnownFailures:
    """The failures of a JSON report, or a list of names as JSON or as lines."""
    data = read_file(Path(path))
    with naming(path):
        text = unwrapped(decode_text(data))
        if re.match(r'\s*\[\s*["\]]', text):
            return parse_known(map(str, parse_json(data)))
        if text.lstrip().startswith("<") or "\0" in text:
            raise FormatError("known failures are a JSON report, or a test's name on each line")
        if not re.search(r"(?m)^\s*\{", text):
            return parse_known(text.splitlines())
    tests = read_report(path).tests
    failed = {record.name: record.cause for record in tests if record.verdict == FAILED}
    return KnownFailures(failed, passed=[r for r in tests if r.verdict in (PASSED, UNCHECKED)])


def as_json(report: Report) -> str:
    """One test on each line. A field that does not apply to a test is left out."""
    head: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "complete": report.complete,
        "shard": report.shard,
        "summary": summarise(report.tests),
        "runs": [vars(run) | {"tools": [t._asdict() for t in run.tools]} for run in report.runs],
    }
    head |= {"findings": report.findings} if report.findings else {}
    head |= {"missing_shards": report.missing_shards} if report.missing_shards else {}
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
    for key, counts in tally(report.tests, lambda *kind: kind).items():
        writer.writerow([*map(spreadsheet_text, key), *(counts[verdict] for verdict in VERDICTS)])
    return text.getvalue()


def as_html(report: Report) -> str:
    groups = group_failures(report.tests)
    group_of = {r.name: number for number, group in enumerate(groups) for r in group.tests}

    finding_of = {folder: number for number, folder in enumerate(report.findings)}

    def row(record: Record) -> list[object]:
        tried = [] if record.reason == UNCHANGED else record.kinds
        kinds = [list(map(printable, kind)) for kind in tried]
        texts = one_line(record.name), record.verdict, printable(record.reason)
        cells = [*texts, kinds, record.seconds, record.known]
        if record.verdict == FAILED:
            cells += [group_of[record.name], record.command, finding_of.get(record.finding or "")]
        return cells

    page = {
        "gap": report.gap,
        "origin": _origin(report),
        "findings": [
            {"folder": one_line(folder), "note": printable(note)}
            for folder, note in report.findings.items()
        ],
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
