"""What a batch does with each of its jobs, wherever it runs."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Protocol, TypeVar

from ...schema.errors import FormatError, InputError, TosaError
from ..backends.target import Target
from ..backends.termination import Implementation
from ..processes.child import ChildEndedError
from ..processes.pool import Pool
from ..reports.records import Record
from ..verdicts import CRASHED, FAILED, REFUSED, TIMEOUT, UNREADABLE

_SECONDS_TO_DESCRIBE = 5


class Named(Protocol):
    @property
    def name(self) -> str: ...


AnyJob = TypeVar("AnyJob", bound=Named)


@dataclass(frozen=True)
class Work(Generic[AnyJob]):
    """What to do with each job. `task(job, implementation)` gives its record.

    The implementation is the opened `target`, or None for tosapy. A worker imports `modules` before
    any job's clock starts. `skipping` makes a job that only describes its test, for the record of
    one that never ends. A worker gets up to `group` jobs at once, for which `prepare` does the work
    that they can share. All of this is pickled for workers.
    """

    task: Callable[[AnyJob, Implementation | None], Record]
    target: Target
    modules: Sequence[str] = ()
    skipping: Callable[[AnyJob], AnyJob] | None = None
    group: int = 1
    prepare: Callable[[Sequence[AnyJob], Implementation | None], Sequence[AnyJob]] | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[Callable[[Sequence[AnyJob]], list[Record]]]:
        for module in self.modules:
            importlib.import_module(module)
        with contextlib.nullcontext() if self.target.is_tosapy else self.target.open() as opened:
            yield partial(self._run_group, opened)

    def groups(self, jobs: Iterable[AnyJob], most: int | None = None) -> Iterator[Sequence[AnyJob]]:
        pending = iter(jobs)
        return iter(
            lambda: tuple(itertools.islice(pending, min(self.group, most or self.group))), ()
        )

    def _run_group(
        self, implementation: Implementation | None, jobs: Sequence[AnyJob]
    ) -> list[Record]:
        started = time.perf_counter()
        if self.prepare:
            with contextlib.suppress(Exception):  # the job at fault meets it again on its own
                jobs = self.prepare(jobs, implementation)
        share = (time.perf_counter() - started) / len(jobs)
        return [self._run(implementation, job, share) for job in jobs]

    def _run(self, implementation: Implementation | None, job: AnyJob, spent: float) -> Record:
        started = time.perf_counter() - spent
        try:
            record = self.task(job, implementation)
        except Exception as error:  # one broken test must not end the batch
            record = failure(job.name, error, is_ours=implementation is None)
        return replace(record, seconds=round(time.perf_counter() - started, 6))

    def run_in(
        self, pool: Pool[Sequence[AnyJob], list[Record]], jobs: Sequence[AnyJob]
    ) -> list[Record]:
        """The records of a group. If it costs a worker, each of its jobs is tried alone."""
        if len(jobs) > 1:
            with contextlib.suppress(ChildEndedError):
                return pool.run(jobs)
        return [self._run_alone(pool, job) for job in jobs]

    def _run_alone(self, pool: Pool[Sequence[AnyJob], list[Record]], job: AnyJob) -> Record:
        """Another implementation has a timeout for each run on it, and tosapy for a whole job."""
        started, limit = time.perf_counter(), self.target.is_tosapy and self.target.time_limit
        try:
            return pool.run([job], limit or None)[0]
        except ChildEndedError as ended:
            if ended.status is None:
                reason, cause = f"timed out after {limit:g} s", TIMEOUT
            else:
                reason = f"the worker died twice on this test (exit status {ended.status})"
                cause = CRASHED
        seconds, record = round(time.perf_counter() - started, 6), Record(job.name, FAILED)
        if self.skipping:
            with contextlib.suppress(ChildEndedError):
                (record,) = pool.run([self.skipping(job)], _SECONDS_TO_DESCRIBE)
        return replace(record, verdict=FAILED, reason=reason, seconds=seconds, cause=cause)


def failure(name: str, error: Exception, is_ours: bool) -> Record:
    """What tosapy rejects is a refusal only if tosapy is the implementation under test."""
    if not isinstance(error, TosaError):
        trace = "".join(traceback.format_exception(error, limit=-4))
        return Record(name, FAILED, f"a bug in tosapy; please report it:\n{trace}", cause=CRASHED)
    is_refusal = is_ours and not isinstance(error, (FormatError, InputError))
    return Record(name, FAILED, str(error), cause=REFUSED if is_refusal else UNREADABLE)
