"""`sqnr`: running an integer graph beside its float twin."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...interpreter.engine import machine_limits
from ...interpreter.op import Kind
from ...schema.disk.files import PathLike, naming
from ...schema.disk.guard import Guard
from ...schema.errors import InputError, TosaError, suggestion
from ...schema.graph.graph import Graph
from ...schema.limits import format_bytes, past_limit
from ..cases.loaded import open_test
from ..cases.name_maps import read_name_map
from ..datasets.run import FailedSample, job_count
from ..datasets.samples import DataSet, Each, Model, model_of, open_data_set
from ..options import Progress, RunOptions
from ..processes.spread import in_order
from ..reports.files import claim_reports
from .diagnosis import Diagnosis
from .measuring import Fit, Measurement, Measures, Meter, Runs, TwinModels, Watched, fit
from .network import Network, Vertex, network_of
from .pairing import UNRELATED, Probe, Twins, pair_tensors
from .report import Agreement, Layer, Loss, SqnrReport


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
    pairs: Mapping[Vertex, Twins],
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


_MOST_PROBED = 16  # samples, which decide the pairs
_BYTES_PROBED = 1 << 26


@dataclass(frozen=True)
class _Side:
    network: Network
    model: Model
    data: DataSet


def sqnr(
    quantized: PathLike | Graph,
    floating: PathLike | Graph,
    *,
    each: Each | None = None,
    float_each: Each | None = None,
    names: Mapping[str, str] | PathLike | None = None,
    jobs: int | None = None,
    json: PathLike | None = None,
    html: PathLike | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> SqnrReport:
    """Where does the `quantized` test lose accuracy against its `floating` twin?

    They run on their own inputs, or on `each` and `float_each`: the same samples, in each graph's
    type. `names` pairs quantized tensors with float ones, in place of the twins that are found.
    """
    if (each is None) != (float_each is None):
        raise InputError(
            "each graph needs the samples in its own type: give --each and --float-each"
        )
    run, guard = replace(RunOptions(**options), keep_going=True), Guard([names])
    with machine_limits():
        ours, theirs = _open(quantized, each, run, guard), _open(floating, float_each, run, guard)
        claim_reports(guard, json=json, html=html)
        check_alike(ours.network, theirs.network)
        _check_sizes(ours, theirs)
        mapped = mapped_tensors(names, ours.network, theirs.network) if names else {}
        report = _compare(ours, theirs, mapped, job_count(jobs, ours.model, theirs.model), progress)
    report = replace(report, guard=guard)
    report.write(json=json, html=html)
    return report


def _open(test: PathLike | Graph, each: Each | None, options: RunOptions, guard: Guard) -> _Side:
    loaded = open_test(test, options)
    guard.protect(*loaded.case.files())
    with naming(None if isinstance(test, Graph) else test):
        if each is None and loaded.engine.inputs and not loaded.case.inputs:
            raise InputError(
                "it has no inputs of its own; name a test, or give --each and --float-each"
            )
        data = open_data_set([{}] if each is None else each, loaded)
        data.protect(guard)
        model = model_of(loaded, data.names)
    network = network_of(loaded.engine, model.wanted)
    return _Side(network, replace(model, wanted=list(network.by_name)), data)


def _check_sizes(ours: _Side, theirs: _Side) -> None:
    counts = ours.data.count, theirs.data.count
    if None not in counts and counts[0] != counts[1]:
        raise InputError(f"--each has {counts[0]:,} samples, but --float-each has {counts[1]:,}")
    tensors = [vertex.tensor for side in (ours, theirs) for vertex in side.network.vertices]
    needed = sum(
        tensor.size * tensor.dtype.numpy.itemsize for tensor in tensors if tensor.is_static
    )
    if needed > (limit := ours.model.engine.limits.memory):
        found = f"all tensors of both graphs take {format_bytes(needed)}"
        raise past_limit("memory", f"{found}, past the limit of {format_bytes(limit)}")


def _probed(twins: TwinModels, samples: Iterator[tuple[Any, Any]]) -> list[Runs | TosaError]:
    """The first samples, as many as are cheap to hold."""
    probed: list[Runs | TosaError] = []
    held = good = 0
    for sample in samples:
        try:
            probed.append(runs := twins.run(sample))
        except TosaError as error:
            probed.append(error.with_traceback(None))
            continue
        good += 1
        held += sum(array.nbytes for array in (*runs.ours.values(), *runs.theirs.values()))
        if good == _MOST_PROBED or held > _BYTES_PROBED:
            break
    return probed


def _probe_of(probed: list[Runs | TosaError], network: Network) -> Probe:
    def shapes(runs: Runs) -> list[tuple[int, ...]]:
        return [array.shape for array in (*runs.ours.values(), *runs.theirs.values())]

    good = [runs for runs in probed if isinstance(runs, Runs)]
    if not good:
        raise next(error for error in probed if isinstance(error, TosaError))
    good = [runs for runs in good if shapes(runs) == shapes(good[0])]
    return Probe(
        [runs.ours for runs in good], [runs.theirs for runs in good], network.channel_gains
    )


def _meter(
    twins: TwinModels, ours: Network, theirs: Network, pairs: Mapping[Vertex, Twins]
) -> Meter:
    layers = {
        vertex: Measurement(
            Watched.of(vertex),
            Watched.of(pair.twin),
            pair.likeness.axes,
            channels=len(ours.channel_gains.get(vertex, [1])),
        )
        for vertex, pair in pairs.items()
    }
    scores = [layers[v] for v in ours.outputs if v in layers and abs(v.tensor.size) > 1]
    chosen = ([Watched.of(v) for v in side.outputs if v.op == "ARGMAX"] for side in (ours, theirs))
    classes = list(itertools.starmap(Measurement, zip(*chosen, strict=False)))
    return Meter(twins, list(layers.values()), scores, classes)


def _measured(meter: Meter, probed: Runs | TosaError) -> Measures | FailedSample:
    try:
        return meter.measure(probed) if isinstance(probed, Runs) else FailedSample.of(probed)
    except TosaError as error:
        return FailedSample.of(error)


def _compare(
    ours: _Side,
    theirs: _Side,
    mapped: Mapping[Vertex, Vertex],
    jobs: int,
    progress: Progress | None,
) -> SqnrReport:
    twins, network, count = TwinModels(ours.model, theirs.model), ours.network, ours.data.count
    # A stream that ends early gives no inputs, which fails the other's samples by name.
    nothing: Mapping[str, Any] = {}
    samples = itertools.zip_longest(ours.data.samples, theirs.data.samples, fillvalue=nothing)
    if not (probed := _probed(twins, samples)):
        raise InputError("the data set has no samples")
    probe = _probe_of(probed, network)
    pairs = pair_tensors(network, theirs.network, probe, mapped)
    check_related(network, theirs.network, probe, pairs, mapped)
    meter, total, failures = _meter(twins, network, theirs.network, pairs), Measures(), []
    left = None if count is None else count - len(probed)
    with contextlib.closing(in_order(meter, samples, left, jobs)) as later:
        outcomes = itertools.chain((_measured(meter, runs) for runs in probed), later)
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, FailedSample):
                failures.append(outcome.at(index, ours.data))
            else:
                total.add(outcome)
            if progress:
                progress(index + 1, count)
    fits = {v: fit(total.sums[v.name], network.channel_gains.get(v)) for v in pairs}
    found = {pair.twin for pair in pairs.values()}
    return SqnrReport(
        layers=[_layer(pairs[vertex], fitted) for vertex, fitted in fits.items()],
        loss=_loss(Diagnosis(ours.model.engine, network, probe, pairs, fits)),
        outputs=[_agreement(output, total) for output in (*meter.scores, *meter.classes)],
        unpaired=[vertex.name for vertex in network.vertices if vertex not in pairs],
        unpaired_twins=[twin.name for twin in theirs.network.vertices if twin not in found],
        samples=index + 1,
        failures=failures,
        violations=list(total.violations.values()),
        ignored=[*ours.data.ignored, *theirs.data.ignored],
    )


def _operator(vertex: Vertex) -> str:
    return vertex.node.written.op if vertex.node else "INPUT"


def _layer(pair: Twins, fitted: Fit) -> Layer:
    vertex, scales = pair.vertex, fitted.scale.tolist()
    return Layer(
        tensor=vertex.name,
        twin=pair.twin.name,
        operator=_operator(vertex),
        type=str(vertex.dtype),
        location=vertex.location,
        sqnr_db=fitted.sqnr_db,
        cosine=fitted.cosine,
        saturated=fitted.saturated,
        levels=int(fitted.levels) if vertex.dtype.is_integer else None,
        scale=scales if len(scales) > 1 else scales[0],
        zero_point=fitted.zero_point,
    )


def _loss(diagnosis: Diagnosis) -> Loss | None:
    if (found := diagnosis.first_loss()) is None:
        return None
    return Loss(
        tensor=found.cause.vertex.name,
        operator=_operator(found.cause.vertex),
        location=found.cause.vertex.location,
        cause=found.cause.kind,
        reason=found.cause.reason,
        shows_at=found.shows_at.name,
        before_db=found.fall.before,
        after_db=found.fall.after,
    )


def _agreement(output: Measurement, total: Measures) -> Agreement:
    agreed, predictions = total.agreed[output.ours.name].tolist()
    return Agreement(output.ours.name, output.theirs.name, predictions, agreed / predictions)
