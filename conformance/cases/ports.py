"""A user's data at the graph's ports: which array feeds which input, and reals for integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...interpreter.engine import Engine
from ...interpreter.runtime import boundary
from ...schema.errors import InputError, quoted
from ...schema.graph.blocks import Tensor
from ...schema.graph.graph import Graph, Quantization
from ...schema.limits import Limits
from ...schema.numerics.dtypes import FP32, Array
from ..options import RunOptions
from ..tensors.bundles import Bundle, is_bundle
from ..tensors.files import RAW_SUFFIX, from_stored, read_tensor


def array_names(graph: Graph, name: str) -> list[str]:
    """What a bundle may call an input. `np.savez` numbers the arrays that it gets no names for."""
    aliases = [alias for alias, own in graph.aliases.items() if own == name]
    return [name, *aliases, *(f"arr_{at}" for at, x in enumerate(graph.main.inputs) if x == name)]


def fed_by(source: Any, graph: Graph, free: Sequence[str], flag: str) -> list[str]:
    """Which of the `free` inputs a file without a name is for.

    An array that is no input may be a misspelt one, so it is ignored only if none is left over.
    """
    if isinstance(source, (str, Path)) and is_bundle(Path(source)):
        stored = set(Bundle(Path(source)).names)
        fed = [name for name in free if stored.intersection(array_names(graph, name))]
        spare = stored.difference(*(array_names(graph, name) for name in graph.main.inputs))
        if fed and (len(fed) == len(free) or not spare):
            return fed
        if len(stored) != 1 or len(free) != 1:
            raise InputError(
                f"{source} has the arrays {quoted(sorted(stored)[:20]) or 'none'}, "
                f"but the graph needs {quoted(free) or 'no more inputs'}"
            )
    if not free:
        raise InputError(f"the graph has no input left for data without a name; use {flag}")
    if len(free) > 1:
        raise InputError(
            f"the graph has the inputs {quoted(free)}; say which one is meant, as {flag}"
        )
    return list(free)


@dataclass(frozen=True)
class Ports:
    """Reads a graph's inputs, and converts the ports that have `scales` from and to real numbers.

    It holds no graph, so that a worker can be sent it.
    """

    scales: Mapping[str, Quantization]
    recorded: Mapping[str, Quantization]
    unsigned: frozenset[str]
    array_names: Mapping[str, Sequence[str]]
    limits: Limits

    @staticmethod
    def of(engine: Engine, options: RunOptions) -> Ports:
        graph, stated = engine.graph, engine.graph.with_own_names(options.scale or {})
        ports = {tensor.name: tensor for tensor in (*engine.inputs, *engine.outputs)}
        boundary.check_known(stated, list(ports), "port")
        scales = dict(graph.quantization if options.quantize else {})
        scales |= {name: Quantization(*pair) for name, pair in stated.items()}
        if options.quantize and not scales and any(t.dtype.is_integer for t in ports.values()):
            raise InputError(
                "the graph's file records no scales; give each as --scale NAME=SCALE,ZERO_POINT"
            )
        names = {tensor.name: array_names(graph, tensor.name) for tensor in engine.inputs}
        unsigned = engine.unsigned | graph.unsigned_ports
        found = Ports(scales, graph.quantization, unsigned, names, engine.limits)
        for name in scales.keys() & ports:
            found._check(ports[name])
        return found

    def _check(self, tensor: Tensor) -> None:
        scale, zero_point = self.scales[tensor.name]
        if not tensor.dtype.is_integer:
            raise InputError(f"{tensor.name!r} is {tensor.dtype}, and only integers have a scale")
        low, high = self._range(tensor)
        fits = 0 < scale * (high - low) <= FP32.high
        if not (fits and low <= zero_point <= high and zero_point % 1 == 0):
            raise InputError(
                f"{tensor.name!r} needs a scale above 0 that keeps it within fp32, and a whole "
                f"zero point from {low} to {high}, not {scale} and {zero_point}"
            )

    def _range(self, tensor: Tensor) -> tuple[int, int]:
        dtype = tensor.dtype
        is_unsigned = tensor.name in self.unsigned
        return (0, (1 << dtype.bits) - 1) if is_unsigned else (int(dtype.low), int(dtype.high))

    def read(self, tensor: Tensor, path: Path) -> Array:
        """A file's array, not yet checked."""
        if is_bundle(path):
            return from_stored(self.in_bundle(tensor, path), tensor)
        if (
            path.suffix.lower() == RAW_SUFFIX
            and tensor.name in self.scales
            and not tensor.is_static
        ):
            raise InputError(f"the bytes of {path} could be floats or integers; use .npy")
        return read_tensor(path, tensor)

    def is_in_bundle(self, tensor: Tensor, path: Path) -> bool:
        return not set(Bundle(path).names).isdisjoint(self.array_names[tensor.name])

    def in_bundle(self, tensor: Tensor, path: Path) -> Array:
        return Bundle(path, self.limits).array(self.array_names.get(tensor.name, [tensor.name]))

    def quantized(self, tensor: Tensor, given: Any) -> Any:
        """A user's input as the port takes it.

        At a port with a scale, integers of another type, such as an image's uint8, are ambiguous.
        """
        found, own = _type_of(given), tensor.dtype.numpy
        is_own = found == own or (tensor.name in self.unsigned and found == f"u{own.itemsize}")
        if tensor.name in self.scales and found.kind in "iu" and not is_own:
            raise InputError(
                f"{tensor.name!r} has a scale, so {found} could be real numbers or its own "
                f"integers; save the data as float32 or as {own}"
            )
        return self.rounded(tensor, given)

    def rounded(self, tensor: Tensor, given: Any) -> Any:
        """Floats rounded to the port's integers, with halves to even. Others stay as they are."""
        if not tensor.dtype.is_integer or "float" not in _type_of(given).name:
            return given
        if tensor.name not in self.scales:
            flag = "--quantize" if tensor.name in self.recorded else "--scale NAME=SCALE,ZERO_POINT"
            raise InputError(
                f"{tensor.name!r} should be {tensor.dtype}, not {np.asarray(given).dtype}; "
                f"to quantize real numbers, add {flag}"
            )
        (scale, zero_point), reals = self.scales[tensor.name], np.asarray(given)
        reals = reals.astype(np.float64 if reals.itemsize == 8 else np.float32)
        if np.isnan(reals).any():
            raise InputError(f"{tensor.name!r} has NaN, which no integer stands for")
        low, high = self._range(tensor)
        with np.errstate(all="ignore"):
            steps = np.rint(reals / reals.dtype.type(scale)).astype(np.float64) + zero_point
        integers = np.asarray(np.clip(steps, low, min(high, 2**62))).astype(np.int64)
        return integers.astype(tensor.dtype.numpy)

    def from_result(self, tensor: Tensor, result: Array) -> Array:
        """The integers that a device's dequantized result stands for.

        Rounding must not hide a faulty dequantize, so each float has to lie close to its integer.
        """
        integers: Array = self.rounded(tensor, result)
        if integers is not result:
            exact = self.real({tensor.name: integers})[tensor.name]
            off = np.abs(result.astype(np.float64) - exact) > self.scales[tensor.name].scale / 8
            if (off := off & (result != exact.astype(result.dtype))).any():
                raise InputError(
                    f"{tensor.name!r} has {float(result[off][0]):g}, which no {tensor.dtype} "
                    "stands for at its scale"
                )
        return integers

    def real(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, with fp32 in place of those that have a scale."""
        found = dict(outputs)
        for name in self.scales.keys() & outputs:
            (scale, zero_point), array = self.scales[name], outputs[name]
            steps = array.view(f"u{array.itemsize}") if name in self.unsigned else array
            found[name] = np.asarray((steps.astype(np.float64) - zero_point) * scale, np.float32)
        return found

    def as_real(self, tensor: Tensor) -> Tensor:
        return replace(tensor, dtype=FP32) if tensor.name in self.scales else tensor


def _type_of(given: Any) -> np.dtype[Any]:
    """That of the elements, or `object` if there are none."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError):
        return np.dtype(object)  # whoever takes it says what it is instead
    return array.dtype if array.size else np.dtype(object)
