"""Stacking the outputs of a data set in order, in files or in memory."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...schema.disk.files import file_errors, replacing
from ...schema.errors import InputError
from ...schema.limits import Limits
from ...schema.numerics.dtypes import Array
from ...schema.written.blocks import Tensor
from ..cases.tensor_files import RAW_SUFFIX
from ..cases.vectors import Encoding
from .stacks import StackWriter


class Stacker(ExitStack):
    """Row `i` belongs to sample `i`, so a sample without a result gets a row of zeros.

    The files take their places on leaving, unless that is by an error.
    """

    def __init__(
        self, files: Mapping[Path, Tensor], encoding: Encoding, limits: Limits, in_memory: bool
    ) -> None:
        super().__init__()
        self.files = files
        self.encoding = encoding
        self.limits = limits
        self.in_memory = in_memory
        self.writers: list[tuple[str, StackWriter]] = []
        self.held: dict[str, list[Array]] = {}
        self.zeros: Mapping[str, Array] | None = None
        self.drops_batch = False
        self.skipped = 0  # before the first result, which gives the rows their shape

    def check(self, outputs: Mapping[str, Array]) -> None:
        for name, first in (self.zeros or {}).items():
            if (self.files or self.in_memory) and outputs[name].shape != first.shape:
                raise InputError(
                    f"its output {name!r} is {list(outputs[name].shape)}, which does not stack "
                    f"with the {list(first.shape)} of earlier samples"
                )

    def add(self, outputs: Mapping[str, Array], lacked_batch: bool) -> None:
        if self.zeros is None:
            self.zeros = {name: np.zeros_like(array) for name, array in outputs.items()}
            self.drops_batch = lacked_batch
            self._open()
            for _ in range(self.skipped):
                self._append(self.zeros)
        self._append(outputs)

    def skip(self) -> None:
        if self.zeros is None:
            self.skipped += 1
        else:
            self._append(self.zeros)

    def stacked(self) -> dict[str, Array]:
        return {name: np.stack(rows) for name, rows in self.held.items()}

    def _open(self) -> None:
        for path, tensor in self.files.items():
            format = "bin" if path.suffix.lower() == RAW_SUFFIX else self.encoding.format
            with file_errors("write", path):
                writer = StackWriter(self.enter_context(replacing(path)), tensor.dtype, format)
            self.callback(writer.finish)
            self.writers.append((tensor.name, writer))

    def _append(self, outputs: Mapping[str, Array]) -> None:
        for name, writer in self.writers:
            writer.append(self._row(self.encoding.arranged(name, outputs[name], self.limits)))
        if self.in_memory:
            for name, array in outputs.items():
                self.held.setdefault(name, []).append(self._row(array))

    def _row(self, array: Array) -> Array:
        return array[0, ...] if self.drops_batch and array.shape[:1] == (1,) else array
