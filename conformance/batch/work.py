"""What a batch does with each of its jobs, wherever it runs."""

from __future__ import annotations

import contextlib
import importlib
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Protocol, TypeVar

from ...schema.errors import FormatError, InputError, TosaError
from ..backends.child import ChildEndedError
from ..backends.pool import Pool
from ..backends.target import Target
from ..backends.termination import Implementation
from ..reports.records import Record
from ..verdicts import CRASHED, FAILED, REFUSED, TIMEOUT, UNREADABLE


class Named(Protocol):
    @property
    def name(self) -> str: ...


AnyJob = TypeVar("AnyJob", bound=Named)


@dataclass(frozen=True)
class Work(Generic[AnyJob]):
    """`task(job, implementation)` gives a job's record. It and the jobs are pickled for workers.

    The implementation is the opened `target`, or None. `timeout` is for a whole job, whereas a
    target's own is for each run on it. A worker imports `modules` before any job's clock starts.
    """

    task: Callable[[AnyJob, Implementation | None], Record]
    target: Target | None = None
    timeout: float | None = None
    modules: Sequence[str] = ()

    @contextlib.contextmanager
    def open(self) -> Iterator[Callable[[AnyJob], Record]]:
        for module in self.modules:
            importlib.import_module(module)
        with self.target.open() if self.target else contextlib.nullcontext() as implementation:
            yield partial(self._run, implementation)

    def _run(self, implementation: Implementation | None, job: AnyJob) -> Record:
        started = time.perf_counter()
        try:
            record = self.task(job, implementation)
        except Exception as error:  # one broken test must not end the batch
            record = failure(job.name, error, is_ours=implementation is None)
        return replace(record, seconds=round(time.perf_counter() - started, 6))

    def run_in(self, pool: Pool[AnyJob, Record], job: AnyJob) -> Record:
        started = time.perf_counter()
        try:
            return pool.run(job, self.timeout)
        except ChildEndedError as ended:
            if ended.status is None:
                reason, cause = f"timed out after {self.timeout:g} s", TIMEOUT
            else:
                reason = f"the worker died twice on this test (exit status {ended.status})"
                cause = CRASHED
        return Record(
            job.name, FAILED, reason, round(time.perf_counter() - started, 6), cause=cause
        )


def failure(name: str, error: Exception, is_ours: bool) -> Record:
    """What tosapy rejects is a refusal only if tosapy is the implementation under test."""
    if not isinstance(error, TosaError):
        trace = "".join(traceback.format_exception(error, limit=-4))
        return Record(name, FAILED, f"a bug in tosapy; please report it:\n{trace}", cause=CRASHED)
    is_refusal = is_ours and not isinstance(error, (FormatError, InputError))
    return Record(name, FAILED, str(error), cause=REFUSED if is_refusal else UNREADABLE)
