"""`--carry`: outputs that become inputs of the next sample, as the cache of a transformer does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...interpreter.runtime import boundary
from ...schema.errors import InputError
from ...schema.graph.blocks import Tensor
from ...schema.numerics.dtypes import Array
from ..cases.loaded import LoadedCase
from ..tensors.bundles import is_bundle


class Carry:
    """The output that each carried input gets, and the `values` that those have for now."""

    def __init__(self, loaded: LoadedCase, stated: Mapping[str, str] | Sequence[str]) -> None:
        self.loaded = loaded
        self.sources: dict[Tensor, Tensor] = {}
        self.values: dict[str, Array] = {}
        texts = [stated] if isinstance(stated, str) else stated
        for output, name in stated.items() if isinstance(stated, Mapping) else map(_pair, texts):
            source = self._port(output, loaded.outputs, "output")
            port = self._port(name, loaded.engine.inputs, "input")
            if self.sources.setdefault(port, source) is not source:
                raise InputError(f"two outputs are carried to {port.name!r}")
            self._check(source, port)

    def _port(self, name: str, among: Sequence[Tensor], role: str) -> Tensor:
        tensors, name = {t.name: t for t in among}, self.loaded.graph.aliases.get(name, name)
        boundary.check_known([name], list(tensors), role)
        return tensors[name]

    def _check(self, source: Tensor, port: Tensor) -> None:
        ports, pair = self.loaded.ports, (source.name, port.name)
        if ports.as_real(source).dtype is not ports.as_real(port).dtype or not source.may_match(
            port
        ):
            raise InputError(
                f"{source.name!r} is {ports.as_real(source).describe()}, so it cannot feed "
                f"{port.name!r}, which is {ports.as_real(port).describe()}"
            )
        if source.name not in ports.scales and len({*map(ports.recorded.get, pair)} - {None}) > 1:
            raise InputError("{!r} and {!r} have different scales, so add --quantize".format(*pair))

    @property
    def names(self) -> list[str]:
        return [port.name for port in self.sources]

    @property
    def growing(self) -> set[str]:
        """The outputs whose shapes may change from sample to sample, so that they do not stack."""
        return {source.name for source in self.sources.values() if not source.is_static}

    def started(self, files: Sequence[Path]) -> LoadedCase:
        """The test, with a first value for each carried input.

        That is the one given, or its array in the first of the samples' `files` that has named
        arrays, or the test's own, or else real zeros.
        """
        loaded, bundle = self.loaded, next(filter(is_bundle, files), None)
        given: Any = loaded.given or {}
        first: dict[str, Array | Path] = {}
        for port in self.sources:
            if port.name in given:
                continue
            if bundle and loaded.ports.is_in_bundle(port, bundle):
                first[port.name] = bundle
                continue
            if port.name in loaded.case.inputs or loaded.seed is not None:
                continue
            if not port.is_static:
                raise InputError(
                    f"{port.name!r} has no fixed shape, so give its first value with -i"
                )
            known = loaded.ports.scales.get(port.name) or loaded.ports.recorded.get(port.name)
            zeros = np.full(port.shape, known.zero_point if known else 0, np.int64)
            first[port.name] = zeros.astype(port.dtype.numpy)
        return replace(loaded, given={**given, **first}) if first else loaded

    def take(self, outputs: Mapping[str, Array]) -> None:
        ports = self.loaded.ports
        for port, source in self.sources.items():
            value = outputs[source.name]
            if ports.scales.get(source.name) != ports.scales.get(port.name):
                value = ports.quantized(port, ports.real({source.name: value})[source.name])
            self.values[port.name] = value


def _pair(text: str) -> tuple[str, str]:
    output, mark, name = text.partition("=")
    if not mark:
        raise InputError(f"{text!r} should be OUTPUT=INPUT")
    return output, name
