"""The batch runner: any work, on this machine or on a cluster, to its reports."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import tosapy

from ...schema.disk.files import PathLike, is_stream
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError
from ...schema.limits import cores
from ..backends.target import IN_THIS_PROCESS, Target
from ..options import BatchOptions, as_flags, join_command
from ..processes.pool import ClosedError, Pool
from ..reports.files import claim_reports
from ..reports.records import Record, Run
from ..reports.report import Report, parse_shard, read_known, read_report
from ..verdicts import FAILED, PASSED, SKIPPED, UNCHECKED, Tool
from .work import AnyJob, Work

_SECONDS_BETWEEN_CHECKPOINTS = 0.5
_REST_PER_CHECKPOINT = 20  # times as long as it took, so that a large report slows nothing


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a batch. `report` holds the tests that had finished."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


class Batch:
    """One run of `conform` or `fuzz`: what it judges, what it carries on from, and its reports.

    Making one refuses all that can be refused, and writes nothing. `start` then holds the records
    that a resumed run already has.
    """

    def __init__(
        self,
        options: BatchOptions,
        target: Target,
        guard: Guard,
        words: Sequence[str],
        flags: Sequence[str],
        suite: Sequence[PathLike] = (),
    ) -> None:
        """`words` repeat the command after `tosapy`. The verdicts rest on its `flags`."""
        self.options, self.target, self.guard = options, target, guard
        if callable(target.sut) and options.scheduler:
            raise InputError(f"{IN_THIS_PROCESS}, so it takes no scheduler; a back end does")
        if options.shard:
            parse_shard(options.shard)
        guard.protect(options.known_failures, *target.files())
        guard.protect(options.resume, updated_by="--json")
        claim_reports(guard, **options.reports)
        self.files = [options.reports]
        self.known = None if options.known_failures is None else read_known(options.known_failures)
        self.run = Run(
            suite=tuple(os.path.abspath(path) for path in suite),  # noqa: PTH100 (keeps links)
            command=join_command(["tosapy", *words, *target.flags(), *options.flags()]),
            folder=str(Path.cwd()),
            version=tosapy.__version__,
            implementation=target.name,
            tools=self._tools(),
            flags=join_command(
                [
                    *flags,
                    *as_flags(
                        {"--sut-format": target.sut_format, "--backend-flag": target.backend_flags}
                    ),
                ]
            ),
        )
        start = Report([], shard=options.shard) if options.resume is None else self._resumed()
        self.start = replace(start, runs=(*start.runs, self.run), guard=guard)

    def _tools(self) -> list[Tool]:
        if not self.options.scheduler:
            return self.target.tools()
        from .cluster import ask_cluster

        return ask_cluster(self.options.scheduler, self.target.tools)

    def _resumed(self) -> Report:
        """The tests that have run. Whether the others are skipped is for this run's filters to say.

        A pass counts only for what was judged, so those of a report that does not say are dropped.
        """
        path, shard = self.options.resume or "", self.options.shard
        earlier = read_report(path)
        if shard and parse_shard(shard) != parse_shard(earlier.shard or "1/1"):
            part = f"shard {earlier.shard}" if earlier.shard else "a whole suite"
            raise InputError(f"{path} is the report of {part}, not of shard {shard}")
        for run in earlier.runs:
            if other := run.differs_from(self.run):
                raise InputError(f"{path} holds verdicts on {other}; run without --resume")
            before, now = (set(map(os.path.realpath, each.suite)) for each in (run, self.run))
            if any(map(os.path.exists, before - now)):  # or else it has moved
                raise InputError(f"{path} is the report of {run.suite[0]}, another suite")
        is_vouched = bool(earlier.runs) and all(run.implementation for run in earlier.runs)
        kept = (PASSED, FAILED, UNCHECKED) if is_vouched else (FAILED,)
        finished = [record for record in earlier.tests if record.verdict in kept]
        return replace(earlier, tests=finished, shard=shard or earlier.shard, missing_shards=())

    def finish(
        self,
        work: Work[AnyJob],
        jobs: Iterable[AnyJob],
        *,
        seconds: float | None = None,
        amend: Callable[[Record], Record | None] = lambda record: record,
        check: Callable[[Report], None] = lambda report: None,
        note_of: Callable[[str], str] = lambda finding: "",
    ) -> Report:
        """Add a record for each job, and write the reports, also after Ctrl-C.

        `jobs` may be endless, with none handed out after `seconds`. `amend` may change a record, or
        drop it and so leave the report incomplete. `check` may refuse the finished report.
        `note_of` reads what a finding says of itself.
        """
        options, start, began = self.options, self.start, time.monotonic()
        records, lock = list(start.tests), threading.Lock()
        count = len(jobs) if isinstance(jobs, Sized) else None

        def finished(record: Record) -> None:
            with lock:
                records.extend(filter(None, [amend(record)]))
                if options.progress and count is not None:
                    options.progress(len(records), len(start.tests) + count)
                elif options.progress:
                    expected = len(records) * (seconds or 0) / (time.monotonic() - began)
                    options.progress(len(records), max(len(records), int(expected)))

        def report(has_ended: bool = False) -> Report:
            tests = sorted(records, key=lambda record: record.name)
            complete = has_ended if count is None else len(tests) == len(start.tests) + count
            tests = self.known.mark(tests) if self.known else tests
            folders = sorted({record.finding for record in tests if record.finding})
            findings = {folder: note for folder in folders if (note := note_of(folder))}
            return replace(start, tests=tests, complete=complete, findings=findings)

        def checkpoint() -> None:
            """Until some test has run, the batch may yet be refused."""
            if any(record.verdict != SKIPPED for record in records[len(start.tests) :]):
                so_far = replace(report(), complete=False)
                self._write(so_far, streams=False)
                if options.checkpoint:
                    options.checkpoint(so_far)

        if seconds is not None:
            jobs = itertools.takewhile(lambda _: time.monotonic() - began < seconds, jobs)
        try:
            with _checkpoints(checkpoint, lambda: len(records)):
                has_ended = self._spread(work, jobs, count, finished)
        except KeyboardInterrupt:
            with contextlib.suppress(OSError):  # the terminal may be gone
                self._write(report())
            raise Interrupted(report()) from None
        check(whole := report(has_ended))
        self._write(whole)
        return whole

    def _spread(
        self,
        work: Work[AnyJob],
        jobs: Iterable[AnyJob],
        count: int | None,
        finished: Callable[[Record], None],
    ) -> bool:
        """Run the jobs wherever they are to run. False if a cluster was lost on the way."""
        if self.options.scheduler:
            from .cluster import run_on_cluster

            return run_on_cluster(self.options.scheduler, work, jobs, finished)
        if callable(self.target.sut):
            _run_here(work, jobs, finished)
        else:
            most = max(1, self.options.jobs or cores())
            groups = work.groups(jobs, count and math.ceil(count / most))
            _run_in_pool(work, groups, min(most, count or most), finished)
        return True

    def _write(self, report: Report, streams: bool = True) -> None:
        """A pipe or a terminal cannot be rewritten, so it gets only the last report."""
        for files in self.files:
            paths = {kind: Path(path) for kind, path in files.items() if path is not None}
            report.write(**{k: path for k, path in paths.items() if streams or not is_stream(path)})


@contextlib.contextmanager
def _checkpoints(save: Callable[[], None], done: Callable[[], int]) -> Iterator[None]:
    """A thread saves what has finished even while every worker hangs."""
    stop = threading.Event()

    def keep_saving(saved: int) -> None:
        pause = _SECONDS_BETWEEN_CHECKPOINTS
        while not stop.wait(pause):
            if done() > saved:
                saved, began = done(), time.monotonic()
                with contextlib.suppress(TosaError):  # the last write reports a full disk
                    save()
                took = time.monotonic() - began
                pause = max(_SECONDS_BETWEEN_CHECKPOINTS, took * _REST_PER_CHECKPOINT)

    thread = threading.Thread(target=keep_saving, args=[done()])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _run_here(
    work: Work[AnyJob], jobs: Iterable[AnyJob], finished: Callable[[Record], None]
) -> None:
    with work.open() as run:
        for job in jobs:
            finished(*run([job]))


def _run_in_pool(
    work: Work[AnyJob],
    groups: Iterator[Sequence[AnyJob]],
    workers: int,
    finished: Callable[[Record], None],
) -> None:
    pool = Pool(work.open, threads_each=max(1, cores() // workers))
    lock = threading.Lock()

    def take() -> Sequence[AnyJob]:
        with lock:
            return next(groups, ())

    def feed() -> None:
        with contextlib.suppress(ClosedError):
            for group in iter(take, ()):
                for record in work.run_in(pool, group):
                    finished(record)

    with ThreadPoolExecutor(workers) as threads, contextlib.closing(pool):
        feeders = [threads.submit(feed) for _ in range(workers)]
        for feeder in wait(feeders, return_when=FIRST_EXCEPTION).done:
            feeder.result()
