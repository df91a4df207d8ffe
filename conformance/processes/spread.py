"""Applying one function to a stream of samples on all cores, with the results in order.

Threads gain nothing on a small network, whose time goes to Python, so the helpers are processes.
This process works on while they start, so a short data set never waits for them.
"""

from __future__ import annotations

import contextlib
import itertools
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, TypeVar

from ...schema.errors import TosaError
from .child import ChildEndedError
from .pool import ClosedError, Pool

Outcome = TypeVar("Outcome")
Runner = Callable[[list[Any]], tuple[list[Outcome], float]]

_WARM_UP = 2  # runs, which pay for the plan and its machine code
_SECONDS_ALONE = 0.1  # to find the pace
_SECONDS_WORTH_HELP = 1.0  # a helper takes about half of this to start
_SECONDS_WORTH_THREADS = 0.005  # of a sample; below it, a kernel's threads only wait
_SECONDS_A_CHUNK = 0.04
_LONGEST_CHUNK = 128
_CANNOT_PICKLE = (pickle.PicklingError, TypeError, AttributeError)


def in_order(
    function: Callable[[Any], Outcome], samples: Iterable[Any], count: int | None, jobs: int
) -> Generator[Outcome, None, None]:
    """`map(function, samples)`. With several `jobs`, the function and its data must pickle."""
    stream = iter(samples)
    yield from map(function, itertools.islice(stream, _WARM_UP))
    started, own, all_threads = time.perf_counter(), time.thread_time(), time.process_time()
    for done, sample in enumerate(stream, 1):
        yield function(sample)
        spent = time.perf_counter() - started
        expected = spent if count is None else (count - _WARM_UP - done) * spent / done
        if jobs > 1 and spent > _SECONDS_ALONE and expected > _SECONDS_WORTH_HELP:
            is_threaded = time.process_time() - all_threads > 1.2 * (time.thread_time() - own)
            with contextlib.closing(_Workers(function, jobs)) as team:
                takes_part = not is_threaded or spent / done < _SECONDS_WORTH_THREADS
                team.recruit(jobs - 1 if takes_part else jobs, sample)
                yield from team.outcomes(stream, spent / done)


def _timed(function: Callable[[Any], Outcome], chunk: list[Any]) -> tuple[list[Outcome], float]:
    started = time.perf_counter()
    return list(map(function, chunk)), time.perf_counter() - started


@contextlib.contextmanager
def _service(function: Callable[[Any], Outcome]) -> Iterator[Runner[Outcome]]:
    yield partial(_timed, function)


class _Workers(Generic[Outcome]):
    """This process and its helpers. Whoever is idle takes the next chunk.

    If this process's kernels use several threads, they would crowd the helpers, so it stops working
    once they have all started.
    """

    def __init__(self, function: Callable[[Any], Outcome], jobs: int) -> None:
        self.jobs = jobs
        self.here: Runner[Outcome] = partial(_timed, function)
        self.pool = Pool(partial(_service, function), threads_each=1)
        self.idle: queue.SimpleQueue[Runner[Outcome]] = queue.SimpleQueue()
        self.idle.put(self.here)
        self.threads = ThreadPoolExecutor(2 * jobs)
        self.helpers: list[Runner[Outcome]] = []

    def recruit(self, count: int, sample: Any) -> None:
        for _ in range(count):
            self.threads.submit(self._start_helper, sample)

    def _start_helper(self, sample: Any) -> None:
        """It joins once it is up to speed. The work goes on without one that cannot start."""
        with contextlib.suppress(ChildEndedError, ClosedError, TosaError, OSError, *_CANNOT_PICKLE):
            self.pool.run([sample] * _WARM_UP)
            self.helpers.append(self.pool.run)
            self.idle.put(self.pool.run)

    def _run(self, runner: Runner[Outcome], chunk: list[Any]) -> tuple[list[Outcome], float]:
        try:
            return runner(chunk)
        except (ChildEndedError, *_CANNOT_PICKLE):
            return self.here(chunk)
        finally:
            if runner is not self.here or len(self.helpers) < self.jobs:
                self.idle.put(runner)

    def outcomes(self, samples: Iterator[Any], pace: float) -> Iterator[Outcome]:
        running: deque[Future[tuple[list[Outcome], float]]] = deque()
        while chunk := list(itertools.islice(samples, _chunk_length(pace))):
            running.append(self.threads.submit(self._run, self.idle.get(), chunk))
            while running and (running[0].done() or len(running) > 4 * self.jobs):
                outcomes, seconds = running.popleft().result()
                pace = seconds / len(outcomes)
                yield from outcomes
        for future in running:
            yield from future.result()[0]

    def close(self) -> None:
        self.pool.close()
        self.threads.shutdown(cancel_futures=True)


def _chunk_length(pace: float) -> int:
    return max(1, int(_SECONDS_A_CHUNK / max(pace, _SECONDS_A_CHUNK / _LONGEST_CHUNK)))
