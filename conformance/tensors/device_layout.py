"""How a device keeps a feature map: its order of axes, and its padding of channels."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ...schema.errors import InputError
from ...schema.numerics.dtypes import Array, Shape

ORDERS = ("NHWC", "NCHW")
LARGEST_ALIGNMENT = 1024
MAP_RANKS = (4, 5)  # of feature maps


@dataclass(frozen=True)
class DeviceLayout:
    """The last axis of a tensor of rank 4 or 5 is its channels. The default is TOSA's layout."""

    order: str = "NHWC"
    align: int = 1

    def __post_init__(self) -> None:
        if self.order not in ORDERS:
            raise InputError(f"unknown layout {self.order!r}; choose {' or '.join(ORDERS)}")
        if not isinstance(self.align, Integral) or not 1 <= self.align <= LARGEST_ALIGNMENT:
            raise InputError(
                f"channels align to a number from 1 to {LARGEST_ALIGNMENT}, not {self.align!r}"
            )

    @property
    def flags(self) -> list[str]:
        order = [] if self.order == "NHWC" else ["--layout", self.order]
        return order if self.align == 1 else [*order, "--align-channels", str(self.align)]

    def _moves_channels(self, rank: int) -> bool:
        return self.order == "NCHW" and rank in MAP_RANKS

    def shape_of(self, shape: Shape) -> Shape:
        """The shape in this layout, with the last axis padded whatever the rank."""
        if not shape:
            return shape
        channels = shape[-1] + -shape[-1] % self.align
        if self._moves_channels(len(shape)):
            return (shape[0], channels, *shape[1:-1])
        return (*shape[:-1], channels)

    def arranged(self, array: Array) -> Array:
        """A feature map as the device keeps it, padded with zero bits. Other tensors stay."""
        if array.ndim not in MAP_RANKS or self == DeviceLayout():
            return array
        stored = np.zeros(self.shape_of(array.shape), array.dtype)
        self.restored(stored, array.shape)[...] = array
        return stored

    def restored(self, stored: Array, shape: Shape) -> Array:
        """A view of the tensor of `shape` within the device's array."""
        if self._moves_channels(len(shape)):
            stored = np.moveaxis(stored, 1, -1)
        return stored[..., : shape[-1]] if shape else stored


def chosen_layout(layout: str | None, align_channels: int | None) -> DeviceLayout:
    """From the arguments of a public function."""
    order = "NHWC" if layout is None else str(layout).upper()
    return DeviceLayout(order, 1 if align_channels is None else align_channels)
