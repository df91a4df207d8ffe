"""Back ends that run tosapy's own kernels, with a fault that `--backend-flag` places."""

import numpy as np

import tosapy
from tosapy.interpreter.engine import Engine, Settings


def _spoiling(graph, spoil):
    """`spoil(node, result)` gives the result that the device computes."""

    def watcher(event):
        if event.node and len(event.outputs) == 1:
            return [spoil(event.node, event.outputs[0])]
        return None

    engine = Engine(graph, Settings(keep_going=True))
    return lambda inputs: engine.run(inputs, watcher=watcher).outputs


def sound(graph):
    return tosapy.Interpreter(graph).run


def one_channel_off(graph, flags):
    """Adds 0.1, or 1 to integers, in channel 1 of the operator in this place."""

    def spoil(node, result):
        if node.position != int(flags[0]):
            return result
        result = result.copy()
        result[..., 1] += 1 if result.dtype.kind == "i" else 0.1
        return result

    return _spoiling(graph, spoil)


def wrong_when_fused(graph, flags):
    """The Nth CONV2D and its RESCALE make one element too high, unless the sums are an output."""
    sums = [o.outputs[0] for o in graph.operators if o.op == "CONV2D"][int(flags[0])]
    is_fused = sums not in [tensor.name for tensor in graph.outputs]

    def spoil(node, result):
        if is_fused and node.op == "RESCALE" and node.inputs[0].name == sums:
            result = result.copy()
            result.flat[np.where(result < 127, result, -128).argmax()] += 1
        return result

    return _spoiling(graph, spoil)


def nothing(graph):
    return lambda inputs: None


def an_empty_dict(graph):
    return lambda inputs: {}


def only_the_first(graph):
    return lambda inputs: dict([next(iter(sound(graph)(inputs).items()))])


def none_for_the_rest(graph):
    def run(inputs):
        first, *others = sound(graph)(inputs).values()
        return [first, *(None for _ in others)]

    return run


def zeros(graph):
    return lambda inputs: [np.zeros(t.shape, t.dtype.numpy) for t in graph.outputs]


def empty_arrays(graph):
    return lambda inputs: [np.zeros(0, t.dtype.numpy) for t in graph.outputs]


def without_a_batch(graph):
    return lambda inputs: {name: x[0] for name, x in sound(graph)(inputs).items()}


def stale(graph):
    """The results of an earlier input."""
    return lambda inputs: sound(graph)({name: x[:, ::-1] for name, x in inputs.items()})


_runs = []


def once(graph):
    """It works on the first graph, and gives nothing for later ones."""
    _runs.append(graph)
    return sound(graph) if len(_runs) == 1 else an_empty_dict(graph)


def leaves(graph):
    import os

    os._exit(0)
