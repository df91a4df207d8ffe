"""Worker processes that take one test at a time, so that a death costs at most that test."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from typing import Any

from ..backends.processes import end_group
from ..reports.records import Record
from ..verdicts import FAILED
from .jobs import Job, Options

_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.worker import serve; serve()"
_THREAD_VARIABLES = (
    *("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
)


class ClosedError(Exception):
    """The pool was closed while a test ran, so the test has no verdict."""


class _Worker:
    def __init__(self, options: Options, threads: int) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            start_new_session=True,  # Ctrl-C reaches only the parent, which ends its workers
        )
        self.command: int | None = None  # the process of the implementation under test
        self.timed_out = False
        self.is_ready = False
        self.send(options)

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # a dead worker shows when its reply is read
            print(json.dumps(asdict(message)), file=self.process.stdin, flush=True)

    def run(self, job: Job, timeout: float | None) -> Record | None:
        """None if the worker died."""
        assert self.process.stdout is not None
        self.is_ready = self.is_ready or bool(self.process.stdout.readline())
        timer = threading.Timer(timeout, self.time_out) if timeout else None
        self.send(job)
        try:
            if timer:
                timer.start()
            while (line := self.process.stdout.readline()).endswith("\n"):
                message = json.loads(line)
                self.command = message.get("started")
                if self.command is None:
                    return Record(**message)
            return None
        finally:
            if timer:
                timer.cancel()

    def time_out(self) -> None:
        self.timed_out = True
        self.process.kill()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        if self.command is not None:
            end_group(self.command)
        for pipe in (self.process.stdin, self.process.stdout):
            with contextlib.suppress(OSError):
                assert pipe is not None
                pipe.close()


class Pool:
    """`run` may be called from several threads, each of which gets a worker for the time."""

    def __init__(self, options: Options, threads_each: int) -> None:
        self.options = options
        self.threads_each = threads_each
        self.lock = threading.Lock()
        self.idle: list[_Worker] = []
        self.busy: set[_Worker] = set()
        self.is_closed = False

    def run(self, job: Job) -> Record:
        started = time.perf_counter()
        timeout = None if self.options.command else self.options.timeout
        for _ in range(2):  # a worker may have died through no fault of the test
            worker = self._take()
            record = worker.run(job, timeout)
            self._give_back(worker, is_alive=record is not None)
            if record is not None:
                return record
            if worker.timed_out:
                return Record(job.name, FAILED, f"timed out after {timeout:g} s", timeout or 0)
        reason = f"the worker died twice on this test (exit status {worker.process.returncode})"
        return Record(job.name, FAILED, reason, round(time.perf_counter() - started, 6))

    def _take(self) -> _Worker:
        with self.lock:
            if self.is_closed:
                raise ClosedError
            worker = self.idle.pop() if self.idle else _Worker(self.options, self.threads_each)
            self.busy.add(worker)
            return worker

    def _give_back(self, worker: _Worker, is_alive: bool) -> None:
        with self.lock:
            self.busy.remove(worker)
            if is_alive and not self.is_closed:
                self.idle.append(worker)
                return
        worker.end()
        if self.is_closed and not is_alive:
            raise ClosedError

    def close(self) -> None:
        """End every worker. The threads that wait on busy ones clean up after them."""
        with self.lock:
            self.is_closed = True
            for worker in self.busy:
                if self.options.command:
                    worker.process.terminate()  # it has a command and scratch files to clean up
                else:
                    worker.process.kill()
            while self.idle:
                self.idle.pop().end()
