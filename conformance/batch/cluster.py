"""Running a batch on a Dask cluster.

Each Dask worker runs its tests in a pool of its own, so a test cannot take the worker down, and
Dask repeats the work of a worker that is lost.
"""

from __future__ import annotations

import contextlib
import threading
import uuid
from collections.abc import Callable, Sequence

from ...schema.errors import InputError
from ..reports.records import Record
from ..verdicts import FAILED
from .jobs import Job, Options
from .pool import Pool

_JOBS_PER_TASK = 8
_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_WORKER = 60

_pools: dict[str, Pool] = {}  # on a Dask worker, by batch
_pools_lock = threading.Lock()


def _pool_of(batch: str, options: Options) -> Pool:
    with _pools_lock:
        return _pools.setdefault(batch, Pool(options, threads_each=1))


def _run_task(jobs: Sequence[Job], batch: str, options: Options) -> list[Record]:
    return [_pool_of(batch, options).run(job) for job in jobs]


def _close_pool(batch: str, options: Options) -> None:
    _pool_of(batch, options).close()  # it stays listed, so that a late task starts no new one


def run_on_cluster(
    address: str, jobs: Sequence[Job], options: Options, finished: Callable[[Record], None]
) -> None:
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask; install tosapy with its extra [cluster]"
        ) from None
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    batch = uuid.uuid4().hex
    groups = [tuple(jobs[at : at + _JOBS_PER_TASK]) for at in range(0, len(jobs), _JOBS_PER_TASK)]
    with contextlib.closing(client):
        try:
            client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no workers") from None
        futures = client.map(_run_task, groups, batch=batch, options=options, pure=False)
        group_of = dict(zip(futures, groups, strict=True))
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                try:
                    records = future.result()
                except Exception as error:
                    reason = f"the cluster could not run it: {error!r}"
                    records = [Record(job.name, FAILED, reason) for job in group_of[future]]
                for record in records:
                    finished(record)
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be gone
                client.cancel(futures)
                client.run(_close_pool, batch, options, on_error="ignore")
