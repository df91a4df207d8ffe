"""`generate`: a folder of random tests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...schema.disk.files import PathLike
from ...schema.disk.guard import Guard
from ...schema.errors import InputError
from ..cases.writer import claim_test, write_test
from .program import to_graph
from .random_program import random_program
from .scope import scope_of


def generate(
    folder: PathLike,
    *,
    count: int = 100,
    seed: int = 0,
    operators: Sequence[str] = (),
    profiles: Sequence[str] = (),
    extensions: Sequence[str] | None = None,
    size: str | int | Sequence[int] | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[Path]:
    """Write `count` random tests, each in a folder of its own, and return those folders.

    `size` is the least and most operators in a test, as a pair or as "MIN-MAX". A test depends on
    the seed, its own number and these choices, and not on `count`.
    """
    scope = scope_of(operators, profiles, extensions, size)
    check_count_and_seed(count, seed)
    folders = [Path(folder, test_name(seed, index)) for index in range(count)]
    guard = Guard(overwrite=overwrite)
    for test in folders:
        claim_test(test, guard)
    for index, test in enumerate(folders):
        program, expected = random_program(scope, seed, index)
        write_test(test, to_graph(program), program.input_arrays(), expected, guard=guard)
        if progress:
            progress(index + 1, count)
    return folders


def check_count_and_seed(count: int, seed: int, what: str = "count") -> None:
    for name, number, least in ((what, count, 1), ("seed", seed, 0)):
        if not isinstance(number, (int, np.integer)) or number < least:
            raise InputError(f"the {name} must be a whole number from {least} up, not {number!r}")


def test_name(seed: int, index: int) -> str:
    return f"seed{seed}-{index:06}"
