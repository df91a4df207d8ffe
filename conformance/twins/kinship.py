"""Refusing graphs that are not twins, and maps that do not suit them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...interpreter.op import Kind
from ...schema.disk.files import PathLike, naming
from ...schema.errors import InputError, suggestion
from ..cases.name_maps import read_name_map
from .likeness import Probe
from .network import Network, Vertex
from .pairing import UNRELATED, Pair


def _not_twins(why: str) -> InputError:
    return InputError(f"the graphs are not twins: {why}")


def _listed(vertices: Sequence[Vertex]) -> str:
    return ", ".join(vertex.tensor.describe() for vertex in vertices) or "none"


def _may_match(ours: Vertex, theirs: Vertex) -> bool:
    is_known = ours.tensor.is_static and theirs.tensor.is_static
    return not is_known or ours.tensor.size == theirs.tensor.size


def check_alike(ours: Network, theirs: Network) -> None:
    """What the declarations show."""
    is_float = [any(v.dtype.is_float for v in side.vertices) for side in (ours, theirs)]
    if not is_float[1]:
        hint = "; give the quantized graph first" if is_float[0] else ""
        raise InputError(f"the second graph computes no floats, so it is no float twin{hint}")
    ends = {"inputs": (ours.inputs, theirs.inputs), "outputs": (ours.outputs, theirs.outputs)}
    for what, (left, right) in ends.items():
        if (left or right) and not any(_may_match(a, b) for a in left for b in right):
            raise _not_twins(f"their {what} are {_listed(left)} and {_listed(right)}")


def check_related(
    ours: Network,
    theirs: Network,
    probe: Probe,
    pairs: Mapping[Vertex, Pair],
    mapped: Mapping[Vertex, Vertex],
) -> None:
    """What the values show. A user who maps tensors vouches for the graphs."""
    for vertex, twin in mapped.items():
        shapes = probe.shapes(vertex, twin)
        if probe.ours[0][vertex.name].size != probe.theirs[0][twin.name].size:
            found = f"{list(shapes[0])} and {list(shapes[1])}"
            raise InputError(
                f"the map pairs {vertex.name!r} with {twin.name!r}, but they are {found}"
            )
    if mapped:
        return
    if not pairs:
        raise InputError(
            "no tensors can be paired: it takes inputs with four or more varied values"
        )
    related = [vertex for vertex, pair in pairs.items() if pair.likeness.correlation >= UNRELATED]
    if any(vertex in pairs for vertex in ours.inputs) and not any(v.node is None for v in related):
        raise InputError("the two graphs' inputs do not correlate: they must be the same samples")
    working = [v for v in ours.vertices if v.operands and not v.only_moves and probe.can_fit(v)]
    deciding = [vertex for vertex in working if vertex.kind is Kind.CONVOLUTION] or working
    if deciding and not set(deciding).intersection(related):
        raise _not_twins("their inputs agree, but no layer's results correlate")
    twins = {pair.twin for pair in pairs.values()}
    for side, paired in ((ours, set(pairs)), (theirs, twins)):
        products = [vertex for vertex in side.vertices if vertex.is_product]
        lone = [vertex for vertex in products if not _is_found(vertex, side, paired)]
        if lone and len(lone) >= min(len(products), max(2, len(products) / 3)):
            count = f"{len(lone)} of one's {len(products)} convolutions and matrix products"
            raise _not_twins(f"{count} have no twin, such as {lone[0].name!r}")


def _is_found(vertex: Vertex, side: Network, found: set[Vertex]) -> bool:
    """Itself, or with the bias or the normalisation that follows it."""
    followers = (r for r in side.readers[vertex] if len(r.operands) == 1 and not r.is_product)
    return vertex in found or any(_is_found(reader, side, found) for reader in followers)


def mapped_tensors(
    names: Mapping[str, str] | PathLike, ours: Network, theirs: Network
) -> dict[Vertex, Vertex]:
    rows = read_name_map(names, ours.by_name, theirs.by_name).items()
    with naming(None if isinstance(names, Mapping) else names):
        return {_named(ours, a, "quantized"): _named(theirs, b, "float") for a, b in rows}


def _named(network: Network, name: str, side: str) -> Vertex:
    vertex = network.by_name.get(name)
    if vertex is None or not vertex.is_number:
        hint = suggestion(name, network.by_name) if vertex is None else ""
        raise InputError(f"the {side} graph computes no numbers named {name!r}{hint}")
    return vertex
