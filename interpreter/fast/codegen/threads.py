"""Running a list of jobs, with helper threads that take tasks from a shared board.

Tasks write separate results, so it never matters which thread takes one. The caller takes tasks
too, and waits only for those that a helper has begun. Between jobs a helper spins for a moment,
since waking it takes as long as a small layer does.

The caller starts at the first task and the helpers at the last. A core then mostly reads what it
wrote in the job before, which matters where cores share no cache.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import TypeAlias

from ....schema.limits import cores
from ....schema.numerics.dtypes import Array
from .compiler import compiled
from .ir import I64, ITEMS_OFFSET, Code, Register, Variable
from .processors import Processor, pause

JOB_WORDS = 32
Arrays: TypeAlias = tuple[Array, ...]

# The words of the board. Helpers watch the first, so it has a cache line to itself.
_UNCLAIMED, _LAST, _JOB, _ARRAYS, _UNFINISHED, _FAILED = 0, 8, 16, 17, 32, 33
_BOARD_WORDS = 48
_SPINS = 1 << 13
_WORK_FOR_A_HELPER = 40e-6  # seconds


def _atomic(board: Register, word: int, change: str, value: Register) -> Register:
    place = (board + 8 * word).pointer()
    return board.code.add(I64, f"atomicrmw {change} {place}, {value} seq_cst")


def _peek(board: Register, word: int) -> Register:
    return board.code.add(I64, f"load atomic i64, {(board + 8 * word).pointer()} seq_cst, align 8")


def _take_tasks(code: Code, board: Register, next_task: Callable[[], Register]) -> None:
    """A job stays on the board until its tasks are finished, so it is read after the claim."""
    one = code.constant(I64, 1)
    with code.as_long_as(lambda: _peek(board, _UNCLAIMED) > 0):
        left = _atomic(board, _UNCLAIMED, "sub", one)
        with code.when(left > 0):
            status = code.call(board.load(I64, _JOB), board.load(I64, _ARRAYS), next_task())
            with code.when(status.differs(0)):
                _atomic(board, _FAILED, "or", status)
            _atomic(board, _UNFINISHED, "sub", one)


def _leader(target: Processor) -> Code:
    code = Code("count", "board")
    board = code["board"]
    with code.loop(0, code["count"]) as index:
        job = code["job"] + index * (8 * JOB_WORDS)
        tasks, arrays = job.load(I64, 1), code["arrays"] + ITEMS_OFFSET + job.load(I64, 2) * 8
        is_shared = board.differs(0) & (tasks > 1)
        with code.loop(0, is_shared.select(tasks.like(0), tasks)) as task:
            code.require_zero(code.call(job, arrays, task))
        with code.when(is_shared):
            for word, value in ((_JOB, job), (_ARRAYS, arrays), (_UNFINISHED, tasks)):
                board.store(value, word)
            board.store(tasks - 1, _LAST)
            _atomic(board, _UNCLAIMED, "xchg", tasks)
            _take_tasks(code, board, Variable(tasks.like(0)).counted)
            with code.as_long_as(lambda: _peek(board, _UNFINISHED) > 0):
                pause(target, code)
            code.require_zero(_atomic(board, _FAILED, "xchg", tasks.like(0)))
    return code


def _helper(target: Processor) -> Code:
    code = Code("count", "board")
    board, spins = code["board"], Variable(code["count"])
    with code.as_long_as(lambda: spins.get() > 0):
        spins.set(spins.get() - 1)
        pause(target, code)
        with code.when(_peek(board, _UNCLAIMED) > 0):
            _take_tasks(code, board, lambda: _atomic(board, _LAST, "sub", board.like(1)))
            spins.set(code["count"])
    return code


def _function(target: Processor, write: Callable[[Processor], Code]) -> Callable[..., int]:
    """Calls to it release the interpreter's lock."""
    address = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, address, ctypes.py_object, ctypes.c_int64, address)
    return signature(compiled(target, write).address)


def thread_count() -> int:
    """All the cores that the process may use, or fewer by the variable that a batch sets too."""
    with contextlib.suppress(KeyError, ValueError):
        return max(1, min(cores(), int(os.environ["OMP_NUM_THREADS"].partition(",")[0])))
    return cores()


class ThreadPool:
    """The helpers of a process. They serve one caller at a time, and others work alone."""

    def __init__(self, target: Processor) -> None:
        self._target = target
        self._lead = _function(target, _leader)
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.most_helpers = thread_count() - 1
        self._board = (ctypes.c_int64 * _BOARD_WORDS)()
        self._gates: list[threading.Lock] = []
        self._in_use = threading.Lock()

    def runner(self, jobs: int, count: int, seconds: float) -> Callable[[Arrays], int]:
        """From the arrays to the status of `count` jobs at an address, which take `seconds`."""
        lead, helpers = self._lead, int(seconds / _WORK_FOR_A_HELPER)
        if helpers:
            return functools.partial(self._run_shared, jobs, count, helpers)
        return lambda arrays: lead(jobs, arrays, count, None)

    def _run_shared(self, jobs: int, count: int, helpers: int, arrays: Arrays) -> int:
        helpers = min(self.most_helpers, helpers)
        if not helpers or not self._in_use.acquire(blocking=False):
            return self._lead(jobs, arrays, count, None)
        try:
            if len(self._gates) < helpers:
                self._start_helpers(helpers)
            for gate in self._gates[:helpers]:
                if gate.locked():
                    gate.release()
            return self._lead(jobs, arrays, count, self._board)
        finally:
            self._in_use.release()

    def _start_helpers(self, helpers: int) -> None:
        serve, board = _function(self._target, _helper), self._board

        def help_out(gate: threading.Lock) -> None:
            while gate.acquire():
                serve(None, None, _SPINS, board)

        try:
            while len(self._gates) < helpers:
                gate = threading.Lock()
                threading.Thread(target=help_out, args=[gate], name="tosapy", daemon=True).start()
                self._gates.append(gate)
        except RuntimeError:  # the system allows no more threads
            self.most_helpers = len(self._gates)


thread_pool = functools.cache(ThreadPool)
