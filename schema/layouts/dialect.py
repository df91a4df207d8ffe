"""The layouts of graphs that were read from MLIR, whose dialect is wider than the specification."""

from __future__ import annotations

from dataclasses import replace

from . import current, old

DIALECT_LAYOUTS = {
    layout.version: replace(layout, is_dialect=True)
    for layout in (old.V1_0_PRE, current.V1_0, current.V1_1)
}
