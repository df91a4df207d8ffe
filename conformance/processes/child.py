"""A Python process that answers requests one at a time, and ends with all that it started.

Whichever side ends first, and however, the other ends the child's descendants and removes its
temporary files.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, Generic, TypeAlias, TypeVar

from ...schema.errors import TosaError

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep this process the ancestor of all that it starts, even of a daemon. Only Linux can."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_group(pid: int) -> None:
    """`pid` must have been started in a session of its own."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def end_tree(pid: int) -> None:
    """As `end_group`, and also the descendants that have moved to groups of their own."""
    try:
        if sys.platform != "win32":
            _signal(pid, signal.SIGSTOP)  # it starts no more, and stays to adopt the orphans
            end_descendants(pid)
    finally:
        end_group(pid)


def end_descendants(pid: int) -> None:
    if sys.platform == "win32":
        return  # `end_group` reaches them there
    ended: set[int] = set()
    while found := _descendants(pid) - ended:  # one may fork while the others are being ended
        for descendant in found:
            _signal(descendant, signal.SIGKILL)
        ended |= found


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _descendants(root: int) -> set[int]:
    children = defaultdict(list)
    for pid, parent in _parents():
        children[parent].append(pid)
    found, pending = set(), [root]
    while pending:
        below = children.pop(pending.pop(), [])
        found.update(below)
        pending += below
    return found


def _parents() -> Iterator[tuple[int, int]]:
    """Each process and its parent. A small Linux image has no `ps`."""
    if sys.platform == "linux":
        for entry in Path("/proc").iterdir():
            if entry.name.isdigit():
                with contextlib.suppress(OSError, IndexError):  # it has just ended
                    after_name = (entry / "stat").read_bytes().rpartition(b")")[2]
                    yield int(entry.name), int(after_name.split()[1])
    else:
        with subprocess.Popen(["ps", "-A", "-o", "pid=,ppid="], stdout=subprocess.PIPE) as ps:
            rows = [tuple(map(int, line.split())) for line in ps.communicate()[0].splitlines()]
        yield from ((pid, parent) for pid, parent in rows if pid != ps.pid)


Request = TypeVar("Request")
Reply = TypeVar("Reply")
# It is pickled, and opened in the child.
Service: TypeAlias = Callable[[], AbstractContextManager[Callable[[Request], Reply]]]

_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"
_END_OF_OUTPUT = b"\0tosapy: end of output\0"
_OUTPUT_KEPT = 1 << 16
_SECONDS_TO_EXIT = 5


class ChildEndedError(Exception):
    """The child gave no reply. `status` is its exit status, or None if it ran out of time."""

    def __init__(self, status: int | None) -> None:
        super().__init__(status)
        self.status = status


class _Output:
    """The end of what a child prints for each request. The rest is dropped as it comes."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.finished: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.tail = b""
        threading.Thread(target=self._read, args=[pipe], daemon=True).start()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), _OUTPUT_KEPT):
                *parts, rest = (self.tail + chunk).split(_END_OF_OUTPUT)
                self.tail = rest[-_OUTPUT_KEPT:]
                for part in parts:
                    self.finished.put(part[-_OUTPUT_KEPT:])
        self.finished.put(self.tail)

    def take(self, timeout: float | None) -> str:
        try:
            printed = self.finished.get(timeout=timeout)
        except queue.Empty:  # an orphan holds the pipe open
            printed = self.tail
        return printed.decode(errors="replace").strip()


class Child(Generic[Request, Reply]):
    """A child process that answers requests.

    With `capture`, `output` is the end of what was printed during the last request.
    """

    def __init__(self, environment: Mapping[str, str], capture: bool = False) -> None:
        self.scratch = tempfile.mkdtemp(prefix="tosapy-")
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, self.scratch, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if capture else None,
            env={**os.environ, **environment},
            start_new_session=True,  # Ctrl-C reaches only the parent, which ends its children
        )
        self.output = ""
        self._printed = _Output(self.process.stderr) if self.process.stderr else None
        self._is_busy = self._is_dismissed = False
        self._lock = threading.Lock()  # a pid is ours to kill only until it is waited for

    def start(self, service: Service[Request, Reply], timeout: float | None = None) -> None:
        self._exchange((service, self._printed is not None), timeout)

    def ask(self, request: Request, timeout: float | None) -> Reply:
        """Raises the `TosaError` that the service raises, or `ChildEndedError`."""
        reply: Reply = self._exchange(request, timeout)
        return reply

    def _exchange(self, message: object, timeout: float | None) -> Any:
        assert self.process.stdin and self.process.stdout
        timed_out = threading.Event()

        def time_out() -> None:
            timed_out.set()
            self.kill()

        timer = threading.Timer(timeout or 0, time_out)
        self._is_busy = True
        try:
            if timeout:
                timer.start()
            _send(self.process.stdin, message)
            reply = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            timer.cancel()
            self._wait_to_exit()
            self.close()
            self.output = self._printed.take(timeout=1) if self._printed else ""
            raise ChildEndedError(None if timed_out.is_set() else self.process.returncode) from None
        finally:
            timer.cancel()
        self._is_busy = False
        self.output = self._printed.take(timeout=None) if self._printed else ""
        if timed_out.is_set():
            self.close()
            raise ChildEndedError(None)
        if isinstance(reply, TosaError):
            raise reply
        return reply

    def _wait_to_exit(self) -> None:
        with self._lock, contextlib.suppress(subprocess.TimeoutExpired):
            if self.process.returncode is None:
                self.process.wait(_SECONDS_TO_EXIT)
                end_group(self.process.pid)

    def kill(self) -> None:
        """Any thread may call this. The one that waits for a reply then cleans up."""
        with self._lock:
            if self.process.returncode is None:
                end_tree(self.process.pid)

    def dismiss(self) -> None:
        """Let an idle child run its exit handlers, which might release a device."""
        assert self.process.stdin
        if not (self._is_busy or self._is_dismissed):
            self._is_dismissed = True
            with contextlib.suppress(OSError):
                _send(self.process.stdin, None)

    def close(self) -> None:
        assert self.process.stdin and self.process.stdout
        try:
            self.dismiss()
            if self._is_dismissed:
                self._wait_to_exit()
        finally:
            self.kill()
            with self._lock:
                self.process.wait()
            for pipe in (self.process.stdin, self.process.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()
            shutil.rmtree(self.scratch, ignore_errors=True)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """The child's side. Its first request is the service, and None is its last."""
    tempfile.tempdir = scratch = sys.argv[1]
    del sys.argv[1:]
    incoming, replies, printed = (os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), os.dup(2))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a stray print must not pass for a reply
    if hasattr(os, "register_at_fork"):  # nor must a fork hide this process's death
        os.register_at_fork(after_in_child=replies.close)
    faulthandler.enable(all_threads=False)
    adopt_orphans()
    atexit.register(end_descendants, os.getpid())
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[incoming, requests, scratch], daemon=True).start()
    service, is_captured = requests.get()

    def reply(answer: object) -> None:
        if is_captured:
            sys.stdout.flush()
            sys.stderr.flush()
            os.write(printed, _END_OF_OUTPUT)
        with contextlib.suppress(BrokenPipeError):  # `_listen` sees to a parent that is gone
            _send(replies, answer)

    with contextlib.ExitStack() as stack:
        try:
            answer = stack.enter_context(service())
            reply(None)
        except TosaError as error:
            reply(error)
        for request in iter(requests.get, None):
            try:
                reply(answer(request))
            except TosaError as error:
                reply(error)


def _listen(incoming: IO[bytes], requests: queue.SimpleQueue[Any], scratch: str) -> None:
    """A thread of its own notices the parent's death even while a request hangs."""
    try:
        while (request := pickle.load(incoming)) is not None:
            requests.put(request)
        requests.put(None)
    except BaseException as error:
        if not isinstance(error, EOFError):
            sys.excepthook(type(error), error, error.__traceback__)
        end_descendants(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
        end_group(os.getpid())
        os._exit(1)
