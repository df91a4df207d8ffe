"""Every operator, in a module for each chapter of the specification."""

from __future__ import annotations

from ..op import Op
from . import (
    activation,
    cast,
    control_flow,
    convolution,
    data_layout,
    elementwise_binary,
    elementwise_unary,
    fft,
    image,
    matmul,
    pooling,
    reduction,
    rescale,
    scatter_gather,
    shape,
    variable,
)

OPS: dict[str, Op] = {
    **convolution.OPS,
    **matmul.OPS,
    **pooling.OPS,
    **fft.OPS,
    **activation.OPS,
    **elementwise_binary.OPS,
    **elementwise_unary.OPS,
    **reduction.OPS,
    **data_layout.OPS,
    **scatter_gather.OPS,
    **image.OPS,
    **cast.OPS,
    **rescale.OPS,
    **control_flow.OPS,
    **variable.OPS,
    **shape.OPS,
}
