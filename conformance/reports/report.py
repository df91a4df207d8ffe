"""The verdicts of a batch, and the JSON report that stores them."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...schema.disk.files import PathLike, naming, read_file
from ...schema.disk.guard import Guard
from ...schema.disk.json_text import parse_json, read_json_file
from ...schema.disk.text import decode_text, unwrapped
from ...schema.errors import FormatError, InputError
from ..verdicts import FAILED, PASSED, SKIPPED, TOSAPY, VERDICTS, Tool
from . import formats
from .files import Writable, claim_reports
from .known import KnownFailures, parse_known
from .records import FORMAT_VERSION, Record, Run, implementations, summarise

_RECORD_FIELDS = dict.fromkeys(Record.__annotations__, str) | {
    "seconds": int | float,
    "known": bool,
}
_RUN_FIELDS = dict.fromkeys(Run.__annotations__, str) | {"suite": list, "tools": list}


@dataclass(frozen=True)
class Report(Writable):
    """The verdicts of a batch. `complete` is false after an interruption, or without a shard.

    There are several `runs` after a merge or a resumption.
    """

    tests: Sequence[Record]
    complete: bool = True
    shard: str | None = None
    runs: Sequence[Run] = field(default=(), compare=False)

    @property
    def summary(self) -> dict[str, int]:
        return summarise(self.tests)

    @property
    def judged_nothing(self) -> bool:
        """Whether no test passed or failed on another implementation. A shard may be empty."""
        verdicts = {record.verdict for record in self.tests}
        if verdicts & {PASSED, FAILED} or (self.shard and verdicts <= {SKIPPED}):
            return False
        return implementations(self.runs) != [TOSAPY]

    @property
    def gap(self) -> str:
        """Why the report is no evidence for the whole suite, or nothing."""
        if not self.complete:
            return "the run was interrupted, or a shard is missing"
        return "no test was judged" if self.judged_nothing else ""

    def as_json(self) -> str:
        return formats.as_json(self)

    def as_junit(self) -> str:
        return formats.as_junit(self)

    def as_matrix(self) -> str:
        return formats.as_matrix(self)

    def as_html(self) -> str:
        return formats.as_html(self)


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
        return Report(records, bool(stated.get("complete", True)), shard, runs)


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
        runs.append(_with_implementation(Run(**known)))
    return runs


def _with_implementation(run: Run) -> Run:
    """The fuzz reports of tosapy 0.1 name what they judged only in their command."""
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
    report = Report(tests, complete, runs=runs, guard=guard)
    report.write(**files)
    return report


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
    failed = [record for record in read_report(path).tests if record.verdict == FAILED]
    return KnownFailures({record.name: record.cause for record in failed})
