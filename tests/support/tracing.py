"""How much memory a piece of a test takes."""

import contextlib
import tracemalloc
import types


@contextlib.contextmanager
def traced():
    """Yields an object that gets the bytes still `kept` at the end, and their `peak`."""
    memory = types.SimpleNamespace()
    tracemalloc.start()
    try:
        yield memory
        memory.kept, memory.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
