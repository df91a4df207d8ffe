"""Coverage-guided fuzzing with atheris, outside CI.

Usage: PYTHONPATH=tests/support python tests/tools/fuzz.py READER SEEDS [libFuzzer flags]
The reader is json, binary, mlir, pte or vgf.
"""

import random
import sys

import atheris

with atheris.instrument_imports(include=["tosapy"]):
    import tosapy.conformance.runs.inspect
    import tosapy.conformance.runs.single
    import tosapy.interpreter.fast.planner
    import tosapy.schema.formats.pte.reader
    import tosapy.schema.formats.vgf.reader  # noqa: F401

from mutating import exercise, mutate

IDENTIFIERS = {"binary": (4, b"TOSA"), "pte": (4, b"ET12"), "vgf": (0, b"VGF1")}


def main(reader, *flags):
    def try_one(data):
        at, identifier = IDENTIFIERS.get(reader, (0, b""))
        exercise(data[:at] + identifier + data[at + len(identifier) :])

    def mutator(data, max_size, seed):
        """Blind changes mostly break the syntax, so half of them know the format."""
        if len(data) > 8 and seed % 2:
            return mutate(data, random.Random(seed))[:max_size]
        return atheris.Mutate(data, max_size)

    atheris.Setup([sys.argv[0], *flags], try_one, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
