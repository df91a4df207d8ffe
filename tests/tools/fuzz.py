"""Coverage-guided fuzzing with atheris, outside CI.

Usage: PYTHONPATH=tests/support python tests/tools/fuzz.py json|binary|mlir SEEDS [libFuzzer flags]
"""

import random
import sys

import atheris

with atheris.instrument_imports(include=["tosapy"]):
    import tosapy.conformance.runs.inspect
    import tosapy.conformance.runs.single
    import tosapy.interpreter.fast.planner  # noqa: F401

from mutating import exercise, mutate


def main(reader, *flags):
    def try_one(data):
        exercise(data[:4] + b"TOSA" + data[8:] if reader == "binary" else data)

    def mutator(data, max_size, seed):
        """Blind changes mostly break the syntax, so half of them know the format."""
        if len(data) > 8 and seed % 2:
            return mutate(data, random.Random(seed))[:max_size]
        return atheris.Mutate(data, max_size)

    atheris.Setup([sys.argv[0], *flags], try_one, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
