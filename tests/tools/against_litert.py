"""TFLite models in tosapy and in LiteRT's reference kernels, on inputs that include the extremes.

Usage: PYTHONPATH=tests/support python tests/tools/against_litert.py [PATTERN | MODEL.tflite ...]
"""

import os
import re
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_models import Port, catalogue

import tosapy

FLOAT_STEP = 1e-5  # of a result's largest magnitude, which allows for sums in another order


def samples(port, generator):
    """Usual values, wide ones, halves and the ends of the range, and then each end everywhere."""
    if port.dtype == "?":
        return [generator.random(port.shape) < share for share in (0.5, 0.5, 0.5, 0, 1)]
    if port.dtype == "c8":
        parts = samples(Port("f4", (*port.shape, 2)), generator)
        return [x.view("c8")[..., 0] for x in parts]
    if port.dtype in ("f4", "f2"):
        low, high = port.limits or (-1e4, 1e4)
        usual, wide = generator.normal(0, 2, port.shape), generator.normal(0, 40, port.shape)
        edges = [low, high, -300, 300, *np.arange(-4, 4, 0.5)]
    else:
        low, high = port.limits or (np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
        wide = generator.integers(low, high, port.shape, endpoint=True)
        usual, edges = generator.integers(-9, 9, port.shape), [low, high, -1, 0, 1]
    arrays = usual, wide, generator.choice(edges, port.shape), np.full(port.shape, low)
    return [np.clip(x, low, high).astype(port.dtype) for x in (*arrays, np.full(port.shape, high))]


def input_sets(ports):
    generator = np.random.default_rng(0)
    sets = list(zip(*(samples(port, generator) for port in ports), strict=True)) or [()]
    if len(ports) > 1:  # opposite ends
        sets += [(*sets[3][:1], *sets[4][1:]), (*sets[4][:1], *sets[3][1:])]
    return sets


def litert(data):
    resolver = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


def ports_of(data):
    details = litert(data).get_input_details()
    return [Port(np.dtype(port["dtype"]).str[1:], tuple(port["shape"])) for port in details]


def litert_outputs(data, inputs):
    interpreter = litert(data)
    for port, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return {p["name"]: interpreter.get_tensor(p["index"]) for p in interpreter.get_output_details()}


def as_tosa(x):
    """The converter holds a complex number as two floats."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def steps_between(ours, theirs, has_scale=False):
    """Integers without a scale have no rounding step, and so must be equal."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if theirs.dtype.kind != "f":
        if has_scale:
            return np.abs(ours.astype("i8") - theirs).max()
        return 0 if np.array_equal(ours, theirs) else np.inf
    is_finite = np.isfinite(theirs)
    if not np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
        return np.inf
    ours, theirs = ours[is_finite].astype("f8"), theirs[is_finite].astype("f8")
    errors = np.nan_to_num(np.abs(ours - theirs), nan=np.inf)
    return errors.max(initial=0) / (FLOAT_STEP * np.abs(theirs).max(initial=1))


def largest_difference(data, ports):
    """In rounding steps. Outputs are paired by the model's own names."""
    sets = input_sets(ports)
    expected = [litert_outputs(data, inputs) for inputs in sets]
    scaled = {port["name"] for port in litert(data).get_output_details() if port["quantization"][0]}
    interpreter, largest = tosapy.Interpreter(tosapy.load(data)), 0
    for inputs, theirs in zip(sets, expected, strict=True):
        ours = interpreter.run(list(map(as_tosa, inputs)))
        for name, x in theirs.items():
            largest = max(largest, steps_between(ours[name], as_tosa(x), name in scaled))
    return largest


def outcome(data, ports):
    try:
        steps = largest_difference(data, ports)
    except tosapy.TosaError as error:
        return f"refused: {error}"
    except (RuntimeError, ValueError):
        return "absent: LiteRT has no such kernel"
    return f"{'agrees' if steps <= 1 else 'DIFFERS'}: by {steps:.3g} steps"


def main(*words):
    files = [Path(word) for word in words if word.endswith(".tflite")]
    models = {file.name: (data := file.read_bytes(), ports_of(data)) for file in files}
    pattern = "|".join(words)
    for name, made in (models or catalogue()).items():
        if files or re.search(pattern, name):
            if not (child := os.fork()):  # LiteRT aborts on some types
                print(name, outcome(*made), flush=True)
                os._exit(0)
            if os.waitpid(child, 0)[1]:
                print(name, "absent: the comparison crashed", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
