"""The verdicts of a batch, and the JSON report that stores them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...schema.disk.files import PathLike, naming, write_file
from ...schema.disk.json_text import read_json_file
from ...schema.errors import FormatError, InputError
from ..verdicts import SKIPPED, VERDICTS
from .records import Record, summarise

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """`complete` is false after an interruption, or if a merge lacked a shard."""

    tests: Sequence[Record]
    complete: bool = True
    shard: str | None = None

    @property
    def summary(self) -> dict[str, int]:
        return summarise(self.tests)

    def write(
        self,
        *,
        json: PathLike | None = None,
        junit: PathLike | None = None,
        matrix: PathLike | None = None,
        html: PathLike | None = None,
    ) -> None:
        if json is not None:
            write_file(Path(json), _as_json(self))
        if junit or matrix or html:
            from . import formats

            renderers = (formats.as_junit, formats.as_matrix, formats.as_html)
            for path, render in zip((junit, matrix, html), renderers, strict=True):
                if path is not None:
                    write_file(Path(path), render(self.tests, self.complete).encode())


def _as_json(report: Report) -> bytes:
    head = {
        "format_version": FORMAT_VERSION,
        "complete": report.complete,
        "shard": report.shard,
        "summary": report.summary,
    }
    tests = ",\n".join(json.dumps(asdict(record)) for record in report.tests)
    return f'{json.dumps(head)[:-1]}, "tests": [\n{tests}\n]}}\n'.encode()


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
        return Report(records, bool(stated.get("complete", True)), shard)


def _record(entry: Any, position: int) -> Record:
    kinds = {name: (int, float) if name == "seconds" else str for name in Record.__annotations__}
    known = {k: v for k, v in entry.items() if k in kinds} if isinstance(entry, dict) else {}
    is_typed = all(isinstance(value, kinds[name]) for name, value in known.items())
    if not is_typed or "name" not in known or known.get("verdict") not in VERDICTS:
        raise FormatError(f"tests[{position}] is not a test with a name and a verdict")
    return Record(**known)


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"a shard is I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def merge(reports: Iterable[Report | PathLike]) -> Report:
    """Join the reports of shards or of filtered runs. No test may have run twice."""
    parts = [report if isinstance(report, Report) else read_report(report) for report in reports]
    records: dict[str, Record] = {}
    for record in (record for part in parts for record in part.tests):
        earlier = records.get(record.name)
        if earlier is None or earlier.verdict == SKIPPED:
            records[record.name] = record
        elif record.verdict != SKIPPED:
            raise InputError(f"the test {record.name!r} is in more than one of the reports")
    shards = {parse_shard(part.shard) for part in parts if part.shard}
    has_all_shards = all(count == len(shards) for _, count in shards)
    complete = has_all_shards and all(part.complete for part in parts)
    return Report([records[name] for name in sorted(records)], complete)
