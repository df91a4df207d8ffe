"""Faulty rewrites of MLIR, each wrong on few inputs, as scripts for `sed -E`.

`python tests/support/rewrites.py 1500` shows what `fuzz --through` finds of each in so many tests.
"""

import sys
import tempfile
from pathlib import Path

import tosapy

IGNORE = "nan_mode = #tosa.nan_mode<IGNORE>"  # the default, PROPAGATE, is not written
# The operator that each spoils, and its script.
REWRITES = {
    "a strict comparison admits ties": ("GREATER", r's/"tosa.greater"/"tosa.greater_equal"/'),
    "a comparison loses its ties": ("GREATER_EQUAL", r's/"tosa.greater_equal"/"tosa.greater"/'),
    "a maximum drops NaN": ("MAXIMUM", rf"/tosa.maximum/s/\) : \(/) <{{{IGNORE}}}> : (/"),
    "a pool keeps NaN": ("MAX_POOL2D", r"/tosa.max_pool2d/s/IGNORE/PROPAGATE/"),
    "an index passes over NaN": ("ARGMAX", rf"/tosa.argmax/s/i32\}}>/i32, {IGNORE}}}>/"),
    "a clamp misses the highest int8": ("CLAMP", r"s/max_val = 127 : i8/max_val = 126 : i8/"),
    "double rounding is single": ("RESCALE", r"s/DOUBLE_ROUND/SINGLE_ROUND/"),
    "rounding becomes inexact": ("RESCALE", r"s/SINGLE_ROUND/INEXACT_ROUND/"),
    "a shift does not round": ("ARITHMETIC_RIGHT_SHIFT", r"s/round = true/round = false/"),
    "a write is dropped": ("VARIABLE_WRITE", r"/tosa.variable_write/d"),
    "a product forgets one shift": ("MUL", r"s/dense<31> : tensor<1xi8>/dense<32> : tensor<1xi8>/"),
    "an infinite limit is finite": ("CLAMP", r"s/max_val = 0x7F800000/max_val = 0x7F7FFFFF/"),
}


def findings(name, folder, **options):
    """The operators of each wrong finding."""
    report = tosapy.fuzz(folder, through=["sed", "-E", REWRITES[name][1]], **options)
    return {tuple(test.operator.split("+")) for test in report.tests if test.cause == "wrong"}


if __name__ == "__main__":
    for name in REWRITES:
        with tempfile.TemporaryDirectory() as scratch:
            found = findings(name, Path(scratch), count=int(sys.argv[1]), jobs=1)
        print(f"{name}: {sorted(found, key=len)[:3]}", flush=True)
