"""Worker processes that take one request at a time, so that a death costs at most that request.

It is written by hand because the libraries, Pebble included, leave a worker's own children running
when they end it.
"""

from __future__ import annotations

import threading
from typing import Generic

from ...schema.limits import THREAD_VARIABLES
from .child import Child, ChildEndedError, Reply, Request, Service


class ClosedError(Exception):
    """The pool was closed while a request ran, so it has no reply."""


class Pool(Generic[Request, Reply]):
    """Worker processes, started as they are needed.

    `run` may be called from several threads, each of which gets a worker for the time.
    """

    def __init__(self, service: Service[Request, Reply], threads_each: int) -> None:
        self.service = service
        self.environment = dict.fromkeys(THREAD_VARIABLES, str(threads_each))
        self.lock = threading.Lock()
        self.idle: list[Child[Request, Reply]] = []
        self.busy: set[Child[Request, Reply]] = set()
        self.is_closed = False

    def run(self, request: Request, timeout: float | None = None) -> Reply:
        """Raises `ChildEndedError` if the request times out, or if two workers die on it."""
        try:
            return self._run_once(request, timeout)
        except ChildEndedError as ended:
            if ended.status is None:
                raise
        return self._run_once(request, timeout)  # a worker may die through no fault of the request

    def _run_once(self, request: Request, timeout: float | None) -> Reply:
        with self.lock:
            if self.is_closed:
                raise ClosedError
            is_new = not self.idle
            worker = Child(self.environment) if is_new else self.idle.pop()
            self.busy.add(worker)
        is_sound = False
        try:
            if is_new:
                worker.start(self.service)
            reply = worker.ask(request, timeout)
            is_sound = True
            return reply
        except ChildEndedError:
            if self.is_closed:
                raise ClosedError from None
            raise
        finally:
            self._give_back(worker, is_sound)

    def _give_back(self, worker: Child[Request, Reply], is_sound: bool) -> None:
        with self.lock:
            self.busy.remove(worker)
            if is_sound and not self.is_closed:
                self.idle.append(worker)
                return
        worker.close()

    def close(self) -> None:
        """End every worker. The threads that wait on busy ones clean up after them.

        It is done in a thread because a second Ctrl-C would leave a worker stopped but alive.
        """
        closing = threading.Thread(target=self._close)
        closing.start()
        closing.join()

    def _close(self) -> None:
        with self.lock:
            self.is_closed = True
            for worker in self.busy:
                worker.kill()
            for worker in self.idle:
                worker.dismiss()  # all at once, as each takes a while to exit
            while self.idle:
                self.idle.pop().close()
