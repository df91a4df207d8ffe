"""Larger graphs made from the shared networks."""

import copy
import json
import tempfile
from pathlib import Path

import numpy as np

import tosapy


def document_of(graph):
    with tempfile.TemporaryDirectory() as folder:
        tosapy.save(graph, Path(folder, "graph.json"))
        document = json.loads(Path(folder, "graph.json").read_text())
    return document, document["regions"][0]["blocks"][0]


def append(block, other, prefix, joints):
    """Add another block's operators, with the tensors in `joints` taken for ours."""

    def renamed(names):
        return [joints.get(name, prefix + name) for name in names]

    for key in ("tensors", "shapes"):
        kept = [each for each in other.get(key, []) if each["name"] not in joints]
        block[key] = block.get(key, []) + [t | {"name": prefix + t["name"]} for t in kept]
    block["operators"] += [
        op | {key: renamed(op.get(key, [])) for key in ("inputs", "outputs")}
        for op in other["operators"]
    ]
    return renamed(other["inputs"]), renamed(other["outputs"])


def in_a_row(graph, count):
    """Copies of a network, each of which takes the output of the one before."""
    document, block = document_of(graph)
    layer = copy.deepcopy(block)
    for number in range(1, count):
        joints = {name: name for name in layer["inputs"]} | {
            layer["inputs"][0]: block["outputs"][0]
        }
        _, block["outputs"] = append(block, layer, f"copy{number}_", joints)
    return tosapy.load(json.dumps(document).encode())


def behind_a_quantize(graph, inputs):
    """The graph with a float input in which one element is at a tie, and both legal roundings."""
    (name, whole), *others = inputs.items()
    scale, b = np.float32(53.7), tosapy.Builder()
    scaled = b.add(b.mul(b.input("x", whole.shape, "fp32"), float(scale)), 3.0)
    _, quantize = document_of(b.build({"q": b.cast(scaled, dtype="int8")}))
    document, block = document_of(graph)
    network, block["operators"] = block["operators"], []
    (block["inputs"][0],), _ = append(block, quantize, "float_", {"q": name})
    block["operators"] += network
    steps = whole + np.random.default_rng(0).uniform(-0.5, 0.5, whole.shape)
    steps.flat[whole.size // 2] = 30.5
    floats = ((steps - 3) / scale).astype(np.float32)
    usual = np.clip(np.rint(floats * scale + np.float32(3)), -128, 127).astype(np.int8)
    choices = [{name: usual.copy(), **dict(others)} for _ in range(2)]
    for choice, value in zip(choices, (30, 31), strict=True):
        choice[name].flat[whole.size // 2] = value
    return tosapy.load(json.dumps(document).encode()), [floats, *dict(others).values()], choices
