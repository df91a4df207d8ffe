"""Running a batch on a Dask cluster.

Each Dask worker runs its tests in a pool of its own, so a test cannot take the worker down, and
Dask repeats the work of a worker that is lost.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence, Sized
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, TypeVar

from ...schema.errors import InputError
from ..processes.pool import Pool
from ..reports.records import Record
from .work import AnyJob, Work

if TYPE_CHECKING:
    import distributed

Answer = TypeVar("Answer")

_JOBS_PER_TASK = 8
_TASKS_PER_THREAD = 2  # in flight, when there is no end to the jobs
_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_WORKER = 60

_pools: dict[str, Pool[Any, list[Record]]] = {}  # on a Dask worker, by batch
_pools_lock = threading.Lock()


def _pool_of(batch: str, work: Work[AnyJob]) -> Pool[Sequence[AnyJob], list[Record]]:
    with _pools_lock:
        return _pools.setdefault(batch, Pool(work.open, threads_each=1))


def _run_task(jobs: Sequence[AnyJob], batch: str, work: Work[AnyJob]) -> list[Record]:
    pool = _pool_of(batch, work)
    return [record for group in work.groups(jobs) for record in work.run_in(pool, group)]


def _close_pool(batch: str, work: Work[AnyJob]) -> None:
    _pool_of(batch, work).close()  # it stays listed, so that a late task starts no new one


def _connect(address: str) -> distributed.Client:
    try:
        import distributed
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install ".[cluster]"') from None
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
    except (TimeoutError, asyncio.TimeoutError):  # two classes on Python 3.10
        client.close()
        raise InputError(f"the Dask scheduler at {address} has no workers") from None
    return client


def ask_cluster(address: str, question: Callable[[], Answer]) -> Answer:
    """Call a function of tosapy's on a worker, which shows that the cluster can run a batch."""
    with _connect(address) as client:
        try:
            answer: Answer = client.submit(question, pure=False).result()
        except Exception as error:
            raise _setup_error(error) from None
    return answer


def _setup_error(error: Exception) -> InputError:
    """What the cluster lacks is no test's fault."""
    if isinstance(error, InputError):
        return InputError(f"on a worker of the cluster: {error}")
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return InputError(
        f"the cluster cannot run tosapy, which its scheduler and each worker must have: {cause}"
    )


def run_on_cluster(
    address: str, work: Work[AnyJob], jobs: Iterable[AnyJob], finished: Callable[[Record], None]
) -> bool:
    """False if some jobs have no record, because the scheduler or their workers were lost."""
    client = _connect(address)
    from distributed import KilledWorker, as_completed

    losses = (CancelledError, asyncio.CancelledError, KilledWorker, OSError)
    batch, pending, is_finite = uuid.uuid4().hex, iter(jobs), isinstance(jobs, Sized)
    size = max(work.group, _JOBS_PER_TASK if is_finite else 1)
    groups = iter(lambda: tuple(itertools.islice(pending, size)), ())
    running: dict[Any, Sequence[AnyJob]] = {}
    completed = as_completed(loop=client.loop)

    def top_up() -> None:
        room = None
        if not is_finite:
            threads = max(1, sum(client.nthreads().values()))
            room = max(0, _TASKS_PER_THREAD * threads - len(running))
        if more := list(itertools.islice(groups, room)):
            futures = client.map(_run_task, more, batch=batch, work=work, pure=False)
            running.update(zip(futures, more, strict=True))
            completed.update(futures)

    is_whole = True
    try:
        top_up()
        for future in completed:
            del running[future]
            try:
                records = future.result()
                top_up()
            except losses:
                is_whole, records = False, []
            except Exception as error:
                if client.status == "running":
                    raise _setup_error(error) from None
                is_whole, records = False, []
            for record in records:
                finished(record)
    finally:
        with contextlib.suppress(Exception):  # the scheduler may be gone
            client.cancel(list(running))
            client.run(_close_pool, batch, work, on_error="ignore")
        client.close()
    return is_whole
