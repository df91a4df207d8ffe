"""Carrying on from an earlier report: `--rerun` and `--resume`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...schema.disk.files import PathLike
from ...schema.errors import InputError
from ..reports.report import Report, parse_shard, read_report
from ..verdicts import FAILED, SKIPPED
from .jobs import Job, in_shard


def to_rerun(path: PathLike, found: Sequence[Job]) -> list[Job]:
    """The jobs, with all skipped but those that failed, or that the earlier run never reached."""
    earlier = _read(path, found)
    failed = {record.name for record in earlier.tests if record.verdict == FAILED}
    _check_found(failed, found, f"{path} lists the failed test")
    listed = {record.name for record in earlier.tests}
    due = set() if earlier.complete else {job.name for job in in_shard(found, earlier.shard)}
    wanted = failed | (due - listed)

    def why_skipped(job: Job) -> str:
        return "it did not fail before" if job.name in listed else "it was not in the earlier run"

    return [job if job.name in wanted else replace(job, skip=why_skipped(job)) for job in found]


def to_resume(path: PathLike, found: Sequence[Job], shard: str | None) -> Report:
    """The tests that have run. Whether the others are skipped is for this run's filters to say."""
    earlier = _read(path, found)
    shard = shard or earlier.shard
    if shard and parse_shard(shard) != parse_shard(earlier.shard or "1/1"):
        part = f"shard {earlier.shard}" if earlier.shard else "a whole suite"
        raise InputError(f"{path} is the report of {part}, not of shard {shard}")
    finished = [record for record in earlier.tests if record.verdict != SKIPPED]
    _check_found({record.name for record in finished}, found, f"{path} lists the test")
    return replace(earlier, tests=finished, shard=shard)


def _read(path: PathLike, found: Sequence[Job]) -> Report:
    """tosapy 0.1.0 calls a test that is the whole suite "."."""
    report = read_report(path)
    top = next((job.name for job in found if job.place == "."), ".")
    return replace(
        report, tests=[replace(r, name=top) if r.name == "." else r for r in report.tests]
    )


def _check_found(names: set[str], found: Sequence[Job], source: str) -> None:
    if lost := names - {job.name for job in found}:
        raise InputError(f"{source} {min(lost)!r}, which is not under the paths")
