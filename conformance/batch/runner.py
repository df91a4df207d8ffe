"""The batch runner: any work, on this machine or on a cluster, to a report."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace

from ...schema.errors import TosaError
from ..backends.pool import ClosedError, Pool, cores
from ..reports.known import KnownFailures
from ..reports.records import Record
from ..reports.report import Report
from .work import AnyJob, Work

_SECONDS_BETWEEN_CHECKPOINTS = 0.5
_REST_PER_CHECKPOINT = 20  # times as long as it took, so that a large report slows nothing


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a batch. `report` holds the tests that had finished."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


def run_batch(
    work: Work[AnyJob],
    jobs: Iterable[AnyJob],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    seconds: float | None = None,
    start: Report | None = None,
    known: KnownFailures | None = None,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: Callable[[Report], None] | None = None,
) -> Report:
    """Add a record for each job to the report `start`.

    `jobs` may be endless, with no job handed out after `seconds`. `progress(done, total)` follows
    each job; without a length, `total` is an estimate. `checkpoint` gets the report so far, every
    half second or so.
    """
    base, began = start or Report([]), time.monotonic()
    records, lock = list(base.tests), threading.Lock()
    count = len(jobs) if isinstance(jobs, Sized) else None

    def finished(record: Record) -> None:
        with lock:
            records.append(record)
            if progress and count is not None:
                progress(len(records), len(base.tests) + count)
            elif progress:
                time_over_spent = (seconds or 0) / (time.monotonic() - began)
                progress(len(records), max(len(records), int(len(records) * time_over_spent)))

    def report(complete: bool) -> Report:
        tests = sorted(records, key=lambda record: record.name)
        return replace(base, tests=known.mark(tests) if known else tests, complete=complete)

    if seconds is not None:
        jobs = itertools.takewhile(lambda _: time.monotonic() - began < seconds, jobs)
    try:
        with _checkpoints(checkpoint, lambda: report(complete=False), lambda: len(records)):
            if work.target and work.target.function:
                _run_here(work, jobs, finished)
            elif scheduler:
                from .cluster import run_on_cluster

                run_on_cluster(scheduler, work, jobs, finished)
            else:
                most = max(1, workers or cores())
                _run_in_pool(work, jobs, min(most, count or most), finished)
    except KeyboardInterrupt:
        raise Interrupted(report(complete=len(records) - len(base.tests) == count)) from None
    return report(complete=True)


@contextlib.contextmanager
def _checkpoints(
    save: Callable[[Report], None] | None, report: Callable[[], Report], done: Callable[[], int]
) -> Iterator[None]:
    """A thread saves what has finished even while every worker hangs."""
    stop = threading.Event()

    def keep_saving(saved: int) -> None:
        pause = _SECONDS_BETWEEN_CHECKPOINTS
        while save and not stop.wait(pause):
            if done() > saved:
                saved, began = done(), time.monotonic()
                with contextlib.suppress(TosaError):  # the last write reports a full disk
                    save(report())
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
            finished(run(job))


def _run_in_pool(
    work: Work[AnyJob], jobs: Iterable[AnyJob], workers: int, finished: Callable[[Record], None]
) -> None:
    pool = Pool(work.open, threads_each=max(1, cores() // workers))
    pending, lock = iter(jobs), threading.Lock()

    def take() -> AnyJob | None:
        with lock:
            return next(pending, None)

    def feed() -> None:
        with contextlib.suppress(ClosedError):
            while (job := take()) is not None:
                finished(work.run_in(pool, job))

    with ThreadPoolExecutor(workers) as threads, contextlib.closing(pool):
        feeders = [threads.submit(feed) for _ in range(workers)]
        for feeder in wait(feeders, return_when=FIRST_EXCEPTION).done:
            feeder.result()
